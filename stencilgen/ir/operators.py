"""The table of operators: what each one computes and costs, and what Python, NumPy and C++ call it."""

import enum
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stencilgen.ir.types import DType, Op


class Family(enum.Enum):
    """Operators that follow the same typing rule."""

    ARITHMETIC = enum.auto()
    COMPARISON = enum.auto()
    LOGICAL = enum.auto()
    NUMERIC = enum.auto()
    """Functions that take integers and floats alike."""
    EXACT = enum.auto()
    """Float functions that give the same bits everywhere."""
    LIBRARY = enum.auto()
    """Float functions whose last bits depend on the math library."""
    CLASSIFIER = enum.auto()
    """Tests of a float."""
    BITWISE = enum.auto()
    """Operators on the bits of two integers."""
    SPECIAL = enum.auto()
    """Those with a rule of their own."""


class Operator(NamedTuple):
    """One row of the table."""

    family: Family
    ufunc: np.ufunc | None = None
    """NumPy's function for it, which programs capture."""
    python: Callable[..., Any] | None = None
    """Python's own, which they capture too."""
    compute: Callable[..., Any] | None = None
    """Its value on NumPy's scalars and arrays, where the ufunc gives another, or takes longer."""
    cost: int = 1
    """In additions."""
    cpp: str | None = None
    """C++'s symbol, or the function in `scalar.h` and `simd.h`, where that is not the `Op`'s own value."""


LIBRARY_COST = 40
"""An operator that costs this much is a call of a routine, and worth a branch to avoid."""


def _power(base: Any, exponent: Any) -> Any:
    if not exponent.ndim and exponent == 2:
        return base * base
    # An array of exponents keeps NumPy from taking x ** 0.5 for sqrt(x), which differs at -inf.
    operands = np.broadcast_arrays(base, exponent)
    return np.power(*(np.array(each, ndmin=1) for each in operands)).reshape(operands[0].shape)[()]


def _select(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.bool_):
        return then if condition else otherwise
    return np.where(condition, then, otherwise)


def _if_seeded(seed: Any, share: Any) -> Any:
    return _select(seed == 0, share.dtype.type(0), share)


def _integer_power(base: Any, exponent: Any) -> Any:
    """A negative exponent gives the true power, truncated: 0, unless the base is 1 or -1."""
    negative = exponent < 0
    power = np.power(base, _select(negative, exponent & exponent.dtype.type(1), exponent))
    return _select(negative & (base != 1) & (base != -1), base.dtype.type(0), power)


def _round_away_from_zero(x: Any) -> Any:
    whole = np.trunc(x)
    return _select(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _gamma(x: float) -> float:
    """As in C, where Python raises."""
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:
        return math.copysign(math.inf, x) if x == 0 else math.nan


def _elementwise(function: Callable[[float], float]) -> Callable[[Any], Any]:
    vectorised = np.vectorize(function, otypes=[np.float64])
    return lambda x: vectorised(x).astype(x.dtype)[()]


def _minimum(a: Any, b: Any) -> Any:
    """NaN wins. Spelled out, since NumPy's choice between 0.0 and -0.0 depends on the processor."""
    return _select((b < a) | (b != b), b, a)


def _maximum(a: Any, b: Any) -> Any:
    return _select((b > a) | (b != b), b, a)


def _infix(family: Family, ufunc: np.ufunc, python: Callable[..., Any], **others: Any) -> Operator:
    return Operator(family, ufunc, python, compute=python, **others)


def _library(
    ufunc: np.ufunc | None, python: Callable[..., Any], compute: Callable[..., Any] | None = None
) -> Operator:
    return Operator(Family.LIBRARY, ufunc, python, compute, LIBRARY_COST)


OPERATORS: dict[Op, Operator] = {
    Op.ADD: _infix(Family.ARITHMETIC, np.add, operator.add),
    Op.SUB: _infix(Family.ARITHMETIC, np.subtract, operator.sub),
    Op.MUL: _infix(Family.ARITHMETIC, np.multiply, operator.mul),
    Op.DIV: _infix(Family.ARITHMETIC, np.divide, operator.truediv, cost=8),
    Op.MOD: Operator(Family.ARITHMETIC, np.remainder, operator.mod, cost=LIBRARY_COST, cpp="mod"),
    Op.FLOOR_DIV: Operator(
        Family.ARITHMETIC, np.floor_divide, operator.floordiv, cost=LIBRARY_COST, cpp="floor_div"
    ),
    Op.POW: Operator(Family.ARITHMETIC, np.power, operator.pow, _power, LIBRARY_COST, "pow"),
    Op.LT: _infix(Family.COMPARISON, np.less, operator.lt),
    Op.LE: _infix(Family.COMPARISON, np.less_equal, operator.le),
    Op.GT: _infix(Family.COMPARISON, np.greater, operator.gt),
    Op.GE: _infix(Family.COMPARISON, np.greater_equal, operator.ge),
    Op.EQ: _infix(Family.COMPARISON, np.equal, operator.eq),
    Op.NE: _infix(Family.COMPARISON, np.not_equal, operator.ne),
    Op.AND: _infix(Family.LOGICAL, np.bitwise_and, operator.and_, cpp="&&"),
    Op.OR: _infix(Family.LOGICAL, np.bitwise_or, operator.or_, cpp="||"),
    Op.NOT: Operator(Family.LOGICAL, np.invert, operator.invert, np.logical_not),
    Op.NEG: Operator(Family.NUMERIC, np.negative, operator.neg),
    Op.ABS: Operator(Family.NUMERIC, np.absolute, abs),
    Op.SIGN: Operator(Family.NUMERIC, np.sign),
    Op.MIN: Operator(Family.NUMERIC, np.minimum, compute=_minimum),
    Op.MAX: Operator(Family.NUMERIC, np.maximum, compute=_maximum),
    Op.CAST: Operator(Family.SPECIAL),
    Op.SELECT: Operator(Family.SPECIAL, compute=_select),
    Op.STRAYS: Operator(Family.SPECIAL),
    Op.WITHIN_REACH: Operator(Family.SPECIAL, compute=lambda offset, _: offset),
    Op.NEARBY: Operator(Family.SPECIAL, cost=4),
    Op.ATOMIC_ADD: Operator(Family.SPECIAL, compute=operator.add),
    Op.IF_SEEDED: Operator(Family.SPECIAL, compute=_if_seeded),
    Op.SQRT: Operator(Family.EXACT, np.sqrt, math.sqrt, cost=10),
    Op.FLOOR: Operator(Family.EXACT, np.floor),
    Op.CEIL: Operator(Family.EXACT, np.ceil),
    Op.TRUNC: Operator(Family.EXACT, np.trunc),
    Op.ROUND: Operator(Family.EXACT, np.rint),
    Op.ROUND_AWAY: Operator(Family.EXACT, compute=_round_away_from_zero),
    Op.ISFINITE: Operator(Family.CLASSIFIER, np.isfinite, math.isfinite),
    Op.ISINF: Operator(Family.CLASSIFIER, np.isinf, math.isinf),
    Op.ISNAN: Operator(Family.CLASSIFIER, np.isnan, math.isnan),
    Op.SIN: _library(np.sin, math.sin),
    Op.COS: _library(np.cos, math.cos),
    Op.TAN: _library(np.tan, math.tan),
    Op.ASIN: _library(np.arcsin, math.asin),
    Op.ACOS: _library(np.arccos, math.acos),
    Op.ATAN: _library(np.arctan, math.atan),
    Op.ATAN2: _library(np.arctan2, math.atan2),
    Op.SINH: _library(np.sinh, math.sinh),
    Op.COSH: _library(np.cosh, math.cosh),
    Op.TANH: _library(np.tanh, math.tanh),
    Op.ASINH: _library(np.arcsinh, math.asinh),
    Op.ACOSH: _library(np.arccosh, math.acosh),
    Op.ATANH: _library(np.arctanh, math.atanh),
    Op.CBRT: _library(np.cbrt, math.cbrt),
    Op.EXP: _library(np.exp, math.exp),
    Op.LOG: _library(np.log, math.log),
    Op.LOG10: _library(np.log10, math.log10),
    Op.GAMMA: _library(None, math.gamma, _elementwise(_gamma)),
    Op.ERF: _library(None, math.erf, _elementwise(math.erf)),
    Op.ERFC: _library(None, math.erfc, _elementwise(math.erfc)),
}
ONLY_IN_PROGRAMS: dict[Op, Operator] = {
    Op.EXP2: _library(np.exp2, math.exp2),
    Op.EXPM1: _library(np.expm1, math.expm1),
    Op.LOG2: _library(np.log2, math.log2),
    Op.LOG1P: _library(np.log1p, math.log1p),
    Op.HYPOT: _library(np.hypot, math.hypot),
    Op.COPYSIGN: Operator(Family.EXACT, np.copysign, math.copysign),
    # NumPy's functions for these two stand in the rows of AND and OR, which take truth values.
    Op.BIT_AND: Operator(Family.BITWISE, compute=np.bitwise_and),
    Op.BIT_OR: Operator(Family.BITWISE, compute=np.bitwise_or),
    Op.BIT_XOR: Operator(Family.BITWISE, np.bitwise_xor, operator.xor),
    Op.LEFT_SHIFT: Operator(Family.BITWISE, np.left_shift, operator.lshift),
    Op.RIGHT_SHIFT: Operator(Family.BITWISE, np.right_shift, operator.rshift),
}
"""Those that NumPy has, and GTScript has no word for."""
OPERATORS |= ONLY_IN_PROGRAMS


def members(*families: Family) -> frozenset[Op]:
    return frozenset(op for op, row in OPERATORS.items() if row.family in families)


ARITHMETIC = members(Family.ARITHMETIC)
COMPARISONS = members(Family.COMPARISON)
CLASSIFIERS = members(Family.CLASSIFIER)
EXACT_FUNCTIONS = members(Family.EXACT)
LIBRARY_FUNCTIONS = members(Family.LIBRARY)
FUNCTIONS_OF_TWO = frozenset({Op.ATAN2, Op.HYPOT, Op.COPYSIGN})
"""The exact and the library functions that take two floats."""


def function_of(op: Op, dtype: DType) -> Callable[..., Any]:
    """What computes `op` with a result of `dtype`. Callers silence NumPy's warnings."""
    if op is Op.CAST:
        return operator.methodcaller("astype", dtype.numpy)
    if op is Op.POW and dtype.is_int:
        return _integer_power
    row = OPERATORS[op]
    function = row.compute or row.ufunc
    assert function is not None, "STRAYS and NEARBY depend on the array, and not on values"
    return function


def evaluate(op: Op, args: list[Any], dtype: DType) -> Any:
    return function_of(op, dtype)(*args)
