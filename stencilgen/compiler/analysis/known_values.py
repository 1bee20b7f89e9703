"""The values of expressions that no argument of a call can change."""

from typing import Any

import numpy as np

from stencilgen.ir.nodes import Call, Expr, K, Level, Literal
from stencilgen.ir.operators import evaluate
from stencilgen.ir.types import Op


def known_value(expr: Expr, level: int | None = None) -> Any:
    """The NumPy scalar that `expr` always has, on `level` if that is given, or else None."""
    if isinstance(expr, Literal):
        return expr.dtype.numpy.type(expr.value)
    if isinstance(expr, Level) and expr.axis == K and level is not None:
        return expr.dtype.numpy.type(level)
    if not isinstance(expr, Call):
        return None
    values = [known_value(arg, level) for arg in expr.args]
    known = [value for value in values if value is not None]
    if len(known) == len(values):
        with np.errstate(all="ignore"):
            return evaluate(expr.op, values, expr.dtype)
    if expr.op in (Op.AND, Op.OR) and known and bool(known[0]) == (expr.op is Op.OR):
        return known[0]
    return None
