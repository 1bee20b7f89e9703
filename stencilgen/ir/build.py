"""Constructors that keep expressions well typed."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stencilgen.ir.nodes import Access, Call, Expr, I, J, K, Level, Literal
from stencilgen.ir.operators import COMPARISONS
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType, Op


def literal(value: object, dtype: DType, span: Span | None = None) -> Literal:
    """`value`, rounded to `dtype`."""
    with np.errstate(all="ignore"):
        return Literal(np.asarray(value).astype(dtype.numpy).item(), dtype, span=span)


def cast(expr: Expr, dtype: DType) -> Expr:
    return expr if expr.dtype == dtype else Call(Op.CAST, (expr,), dtype, span=expr.span)


def binary(op: Op, left: Expr, right: Expr, span: Span | None = None) -> Call:
    """An operator on two operands, which are converted to the higher of their types."""
    dtype = max(left.dtype, right.dtype)
    result = DType.BOOL if op in COMPARISONS else dtype
    return Call(op, (cast(left, dtype), cast(right, dtype)), result, span=span or left.span)


def select(condition: Expr, then: Expr, otherwise: Expr, span: Span | None = None) -> Call:
    """`then if condition else otherwise`, with the higher of the two types."""
    dtype = max(then.dtype, otherwise.dtype)
    args = condition, cast(then, dtype), cast(otherwise, dtype)
    return Call(Op.SELECT, args, dtype, span=span or then.span)


def negation(condition: Expr) -> Call:
    return Call(Op.NOT, (condition,), DType.BOOL, span=condition.span)


def both(first: Expr | None, second: Expr) -> Expr:
    """`first and second`, where a `first` of None always holds."""
    return second if first is None else binary(Op.AND, first, second)


def level_plus(shift: Expr) -> Expr:
    """The level that a variable K offset points to."""
    return binary(Op.ADD, Level(DType.INT64, span=shift.span), shift)


def index_at(index: Level, offset: Sequence[int]) -> Expr:
    """What a point's index is at an offset from it."""
    shift = offset[index.axis]
    return binary(Op.ADD, index, literal(shift, index.dtype)) if shift else index


def at_run_time(access: Access) -> Access:
    """The same element, with its K offset as a run-time level, which may then point outside the array."""
    if access.offset[K] == 0:
        return access
    level = level_plus(Literal(access.offset[K], DType.INT64, span=access.span))
    return replace(access, offset=(access.offset[I], access.offset[J], 0), level=level)


def strays(access: Access) -> Call:
    """Whether an access's run-time subscripts point outside its array."""
    return Call(Op.STRAYS, (access,), DType.BOOL, span=access.span)


def neutral(op: Op, dtype: DType) -> Literal:
    """The sum, product, minimum or maximum of nothing."""
    low, high = (-math.inf, math.inf) if dtype.is_float else (False, True)
    if dtype.is_int:
        low, high = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
    return literal({Op.ADD: 0, Op.MUL: 1, Op.MIN: high, Op.MAX: low}[op], dtype)
