"""Python's operators and NumPy's functions, and the formulas of the IR's operators that they stand for."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencilgen.ir import operators
from stencilgen.ir.operators import COMPARISONS, Family
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture.numbers.terms import Term, call, select
from stencilgen.programs.capture.values import Unsupported


class Formula(NamedTuple):
    """`function(*constants, *terms)` gives an element of a result. Reports call it by `name`."""

    name: str
    function: Callable[..., Term]
    constants: tuple[Any, ...] = ()

    def of(self, *terms: Term) -> Term:
        return self.function(*self.constants, *terms)


def same(x: Term) -> Term:
    return x


def zero(x: Term) -> Term:
    return x.constant(0)


def _always(truth: bool, x: Term) -> Term:
    return x.astype(DType.BOOL).constant(truth)


def _logical(op: Op, *terms: Term) -> Term:
    return call(op, *(each.astype(DType.BOOL) for each in terms))


def _scaled(numerator: float, denominator: float, x: Term) -> Term:
    """NumPy rounds the factor to the type of `x` at each step."""
    kind = x.dtype.numpy.type
    return x * float(kind(numerator) / kind(denominator))


def _ignoring_nan(op: Op, a: Term, b: Term) -> Term:
    return select(call(op, a, b) | call(Op.ISNAN, b), a, b)


def _float_fmod(a: Term, b: Term) -> Term:
    """The first case gives it its derivative at 0."""
    return select(abs(a) < abs(b), a, call(Op.COPYSIGN, abs(a) % abs(b), a))


def _integer_fmod(a: Term, b: Term) -> Term:
    rest = a % b
    return select(rest.differs(0) & (a < 0).differs(b < 0), rest - b, rest)


def _heaviside(x: Term, at_zero: Term) -> Term:
    return select(x.equals(0), at_zero, select(call(Op.ISNAN, x), x, (x > 0).astype(x.dtype)))


def _log_of_sum(power: Op, per_nat: float, a: Term, b: Term) -> Term:
    """log(power(a) + power(b)), without overflow. Two equal infinities have no difference."""
    high, low = select(a > b, a, b), select(a > b, b, a)  # `max` and `abs` would put a kink at a tie
    gap = select(a.equals(b) & call(Op.ISINF, a), 0, low - high)
    return high + call(Op.LOG1P, call(power, gap)) * per_nat


def signbit(x: Term) -> Term:
    return call(Op.COPYSIGN, 1, x) < 0


_Entry = tuple[Any, ...]
"""A formula's function, and its constants."""
_ROWS: dict[np.ufunc, Op] = {row.ufunc: op for op, row in operators.OPERATORS.items() if row.ufunc}
_NOT_FOR_INTEGERS = operators.members(Family.LOGICAL, Family.EXACT, Family.LIBRARY, Family.CLASSIFIER)

_FOR_ALL: dict[np.ufunc, _Entry] = {
    **{ufunc: (call, op) for ufunc, op in _ROWS.items() if op in COMPARISONS},
    np.logical_and: (_logical, Op.AND),
    np.logical_or: (_logical, Op.OR),
    np.logical_xor: (_logical, Op.NE),
    np.logical_not: (_logical, Op.NOT),
    np.positive: (same,),
    np.conjugate: (same,),
    np.square: (lambda x: x * x,),
}
_FOR_WHOLE_NUMBERS: dict[np.ufunc, _Entry] = {
    **dict.fromkeys((np.floor, np.ceil, np.trunc), (same,)),
    **dict.fromkeys((np.isnan, np.isinf), (_always, False)),
    np.isfinite: (_always, True),
}
_FOR_TRUTHS: dict[np.ufunc, _Entry] = {
    **_FOR_ALL,
    **_FOR_WHOLE_NUMBERS,
    **dict.fromkeys((np.bitwise_and, np.multiply, np.minimum, np.fmin), (call, Op.AND)),
    **dict.fromkeys((np.bitwise_or, np.add, np.maximum, np.fmax), (call, Op.OR)),
    np.bitwise_xor: (call, Op.NE),
    np.invert: (call, Op.NOT),
    np.absolute: (same,),
}
_FOR_INTEGERS: dict[np.ufunc, _Entry] = {
    **{ufunc: (call, op) for ufunc, op in _ROWS.items() if op not in _NOT_FOR_INTEGERS},
    **_FOR_ALL,
    **_FOR_WHOLE_NUMBERS,
    np.bitwise_and: (call, Op.BIT_AND),
    np.bitwise_or: (call, Op.BIT_OR),
    np.invert: (lambda x: call(Op.BIT_XOR, x, -1),),
    np.fmin: (call, Op.MIN),
    np.fmax: (call, Op.MAX),
    np.fmod: (_integer_fmod,),
}
_FOR_FLOATS: dict[np.ufunc, _Entry] = {
    **{ufunc: (call, op) for ufunc, op in _ROWS.items()},
    **_FOR_ALL,
    **dict.fromkeys((np.deg2rad, np.radians), (_scaled, math.pi, 180.0)),
    **dict.fromkeys((np.rad2deg, np.degrees), (_scaled, 180.0, math.pi)),
    np.fabs: (call, Op.ABS),
    np.float_power: (call, Op.POW),
    np.reciprocal: (lambda x: 1 / x,),
    np.fmin: (_ignoring_nan, Op.LE),
    np.fmax: (_ignoring_nan, Op.GE),
    np.fmod: (_float_fmod,),
    np.heaviside: (_heaviside,),
    np.signbit: (signbit,),
    np.logaddexp: (_log_of_sum, Op.EXP, 1.0),
    np.logaddexp2: (_log_of_sum, Op.EXP2, math.log2(math.e)),
}

UFUNCS: dict[Any, np.ufunc] = {
    **{ufunc: ufunc for ufunc in (*_FOR_TRUTHS, *_FOR_INTEGERS, *_FOR_FLOATS)},
    **{row.python: row.ufunc for row in operators.OPERATORS.values() if row.python and row.ufunc},
    operator.pos: np.positive,
    math.fabs: np.fabs,
    math.pow: np.power,
    math.fmod: np.fmod,
    math.radians: np.radians,
    math.degrees: np.degrees,
}
"""NumPy's function for each function that has a formula."""


def formula_of(ufunc: np.ufunc, dtype: DType) -> Formula | None:
    """What computes a function of operands that have been converted to `dtype`."""
    table = _FOR_FLOATS if dtype.is_float else _FOR_INTEGERS if dtype.is_int else _FOR_TRUTHS
    if ufunc not in table:
        return None
    function, *constants = table[ufunc]
    return Formula(ufunc.__name__, function, tuple(constants))


def operator_of(formula: Formula) -> Op | None:
    """The operator, if the formula is just one."""
    return formula.constants[0] if formula.function is call else None


def loop_types(ufunc: np.ufunc, operands: Sequence[tuple[DType, bool]]) -> tuple[DType, DType]:
    """The type that NumPy computes in, and that of its result. An operand may be one of Python's numbers."""
    given = (
        (float if dtype.is_float else int) if is_python and dtype is not DType.BOOL else dtype.numpy
        for dtype, is_python in operands
    )
    try:
        *inputs, result = map(DType.of, ufunc.resolve_dtypes((*given, None)))
    except TypeError as problem:
        raise Unsupported(f"it raises TypeError: {problem}") from None
    dtype = inputs[0]
    if dtype is None or result is None or len(set(inputs)) > 1:
        raise Unsupported(f"`{ufunc.__name__}` would compute in a type that stencils lack")
    return dtype, result
