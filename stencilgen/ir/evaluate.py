"""The value of each operator, on NumPy scalars and arrays alike. Callers silence NumPy's warnings."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.ir.types import DType, Op


def evaluate(op: Op, args: list[Any], dtype: DType) -> Any:
    if op is Op.CAST:
        return args[0].astype(dtype.numpy)
    if op is Op.POW and dtype.is_int:
        return _integer_power(*args)
    return _FUNCTIONS[op](*args)


def _select(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.bool_):
        return then if condition else otherwise
    return np.where(condition, then, otherwise)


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


_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.ADD: lambda a, b: a + b,
    Op.SUB: lambda a, b: a - b,
    Op.MUL: lambda a, b: a * b,
    Op.DIV: lambda a, b: a / b,
    Op.MOD: np.mod,
    # An array of exponents keeps NumPy from taking x ** 0.5 for sqrt(x), which differs at -inf.
    Op.POW: lambda a, b: np.power(*(np.array(x, ndmin=1) for x in np.broadcast_arrays(a, b))).reshape(
        np.broadcast(a, b).shape
    )[()],
    Op.LT: lambda a, b: a < b,
    Op.LE: lambda a, b: a <= b,
    Op.GT: lambda a, b: a > b,
    Op.GE: lambda a, b: a >= b,
    Op.EQ: lambda a, b: a == b,
    Op.NE: lambda a, b: a != b,
    Op.AND: lambda a, b: a & b,
    Op.OR: lambda a, b: a | b,
    Op.NOT: np.logical_not,
    Op.NEG: np.negative,
    Op.SELECT: _select,
    Op.ABS: np.abs,
    # NaN wins. Spelled out, since NumPy's choice between 0.0 and -0.0 depends on the processor.
    Op.MIN: lambda a, b: _select((b < a) | (b != b), b, a),
    Op.MAX: lambda a, b: _select((b > a) | (b != b), b, a),
    Op.SQRT: np.sqrt,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.TRUNC: np.trunc,
    Op.ROUND: np.rint,
    Op.ROUND_AWAY: _round_away_from_zero,
    Op.ISFINITE: np.isfinite,
    Op.ISINF: np.isinf,
    Op.ISNAN: np.isnan,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.ASIN: np.arcsin,
    Op.ACOS: np.arccos,
    Op.ATAN: np.arctan,
    Op.SINH: np.sinh,
    Op.COSH: np.cosh,
    Op.TANH: np.tanh,
    Op.ASINH: np.arcsinh,
    Op.ACOSH: np.arccosh,
    Op.ATANH: np.arctanh,
    Op.CBRT: np.cbrt,
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.LOG10: np.log10,
    Op.GAMMA: _elementwise(_gamma),
    Op.ERF: _elementwise(math.erf),
    Op.ERFC: _elementwise(math.erfc),
}
