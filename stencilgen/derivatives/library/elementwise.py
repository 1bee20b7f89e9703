"""The slopes of the universal functions that a plan leaves to the library: complex ones, and SciPy's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.derivatives.library.jacobians import Call, Jacobian, NoRuleError, Rule, weighted

Slope = Callable[..., Any]
"""Takes the module that has the function, its result, and its arguments."""

_BELL, _NORMAL = 2 / math.sqrt(math.pi), 1 / math.sqrt(2 * math.pi)


def _of_base(xp: Any, result: Any, x: Any, y: Any) -> Any:
    return xp.where(y == 0, 0, y * x ** (y - 1.0))


def _of_exponent(xp: Any, result: Any, x: Any, y: Any) -> Any:
    return xp.where(x == 0, 0, result * xp.log(x + 0 * result))


_OF_NUMPY: dict[str, tuple[Slope | None, ...]] = {
    "sqrt": (lambda xp, f, z: 0.5 / f,),
    "reciprocal": (lambda xp, f, z: -f * f,),
    "exp2": (lambda xp, f, z: math.log(2) * f,),
    "expm1": (lambda xp, f, z: xp.exp(z),),
    "log": (lambda xp, f, z: 1 / z,),
    "log2": (lambda xp, f, z: 1 / (math.log(2) * z),),
    "log10": (lambda xp, f, z: 1 / (math.log(10) * z),),
    "log1p": (lambda xp, f, z: 1 / (1 + z),),
    "sin": (lambda xp, f, z: xp.cos(z),),
    "cos": (lambda xp, f, z: -xp.sin(z),),
    "tan": (lambda xp, f, z: 1 + f * f,),
    "sinh": (lambda xp, f, z: xp.cosh(z),),
    "cosh": (lambda xp, f, z: xp.sinh(z),),
    "tanh": (lambda xp, f, z: 1 - f * f,),
    "arcsin": (lambda xp, f, z: 1 / xp.cos(f),),
    "arccos": (lambda xp, f, z: -1 / xp.sin(f),),
    "arctan": (lambda xp, f, z: 1 / (1 + z * z),),
    "arcsinh": (lambda xp, f, z: 1 / xp.cosh(f),),
    "arccosh": (lambda xp, f, z: 1 / xp.sinh(f),),
    "arctanh": (lambda xp, f, z: 1 / (1 - z * z),),
    "ldexp": (lambda xp, f, x, n: xp.ldexp(1.0, n), None),
    "frexp": (lambda xp, f, x: xp.ldexp(1.0, -f[1]),),
    "nextafter": (lambda xp, f, x, y: 1, lambda xp, f, x, y: 0),
    "pow": (_of_base, _of_exponent),
    "power": (_of_base, _of_exponent),
    "float_power": (_of_base, _of_exponent),
}
_SPECIAL: dict[str, tuple[Slope | None, ...]] = {
    "erf": (lambda s, f, z: _BELL * math.e ** (-z * z),),
    "erfc": (lambda s, f, z: -_BELL * math.e ** (-z * z),),
    "erfcx": (lambda s, f, z: 2 * z * f - _BELL,),
    "erfi": (lambda s, f, z: _BELL * math.e ** (z * z),),
    "erfinv": (lambda s, f, x: math.e ** (f * f) / _BELL,),
    "erfcinv": (lambda s, f, x: -(math.e ** (f * f)) / _BELL,),
    "dawsn": (lambda s, f, z: 1 - 2 * z * f,),
    "wofz": (lambda s, f, z: 1j * _BELL - 2 * z * f,),
    "ndtr": (lambda s, f, z: _NORMAL * math.e ** (-z * z / 2),),
    "log_ndtr": (lambda s, f, z: 2 * _NORMAL / s.erfcx(-z / math.sqrt(2)),),
    "ndtri": (lambda s, f, x: math.e ** (f * f / 2) / _NORMAL,),
    "expit": (lambda s, f, x: f * s.expit(-x),),
    "log_expit": (lambda s, f, x: s.expit(-x),),
    "logit": (lambda s, f, x: 1 / (x * (1 - x)),),
    "gamma": (lambda s, f, z: f * s.psi(z),),
    "gammaln": (lambda s, f, x: s.psi(x),),
    "loggamma": (lambda s, f, z: s.psi(z),),
    "psi": (lambda s, f, x: s.polygamma(1, x),),
    "gammainc": (None, lambda s, f, a, x: math.e ** (s.xlogy(a - 1, x) - x - s.gammaln(a))),
    "gammaincc": (None, lambda s, f, a, x: -(math.e ** (s.xlogy(a - 1, x) - x - s.gammaln(a)))),
    "beta": (
        lambda s, f, a, b: f * (s.psi(a) - s.psi(a + b)),
        lambda s, f, a, b: f * (s.psi(b) - s.psi(a + b)),
    ),
    "xlogy": (lambda s, f, x, y: s.xlogy(1, y), lambda s, f, x, y: x / (y + (x == 0) * (y == 0))),
    "exp1": (lambda s, f, z: -(math.e**-z) / z,),
    "expi": (lambda s, f, z: math.e**z / z,),
    "expn": (None, lambda s, f, n, x: ((n - 1) * f - math.e**-x) / x),
    "cbrt": (lambda s, f, x: 1 / (3 * f * f),),
    "exp10": (lambda s, f, x: math.log(10) * f,),
    "exp2": (lambda s, f, x: math.log(2) * f,),
    "expm1": (lambda s, f, z: math.e**z,),
    "log1p": (lambda s, f, z: 1 / (1 + z),),
    "j0": (lambda s, f, x: -s.j1(x),),
    "y0": (lambda s, f, x: -s.y1(x),),
    "i0": (lambda s, f, x: s.i1(x),),
    "k0": (lambda s, f, x: -s.k1(x),),
    "j1": (lambda s, f, x: s.jvp(1, x),),
    "y1": (lambda s, f, x: s.yvp(1, x),),
    "i1": (lambda s, f, x: s.ivp(1, x),),
    "k1": (lambda s, f, x: s.kvp(1, x),),
    "jv": (None, lambda s, f, v, z: s.jvp(v, z)),
    "yv": (None, lambda s, f, v, z: s.yvp(v, z)),
    "yn": (None, lambda s, f, v, z: s.yvp(v, z)),
    "iv": (None, lambda s, f, v, z: s.ivp(v, z)),
    "kv": (None, lambda s, f, v, z: s.kvp(v, z)),
    "kn": (None, lambda s, f, v, z: s.kvp(v, z)),
    "hankel1": (None, lambda s, f, v, z: s.h1vp(v, z)),
    "hankel2": (None, lambda s, f, v, z: s.h2vp(v, z)),
}
"""By the functions' own names, as `psi` is that of `digamma`."""


def _universal(call: Call, /, *arguments: Any) -> Jacobian:
    is_special = call.home == "scipy.special"
    slopes = (_SPECIAL if is_special else _OF_NUMPY)[call.name]
    if (slope := slopes[call.which(*arguments)]) is None:
        raise NoRuleError("by that argument")
    given = list(map(call.xp.asarray, arguments))
    if not is_special:
        return weighted(call, slope(call.xp, call.result, *given))
    # Some slopes are differences that single precision would lose.
    given = [each if each.dtype.kind in "ib" else each.astype(np.result_type(each, float)) for each in given]
    return weighted(call, slope(call.module, call.function(*given), *given))


RULES: dict[str, Rule] = {
    **{f"{home}.{name}": _universal for home in ("numpy", "cupy", "operator") for name in _OF_NUMPY},
    **{f"scipy.special.{name}": _universal for name in _SPECIAL},
}
