"""Reads at run-time offsets in I and J, in their two forms.

The front end writes selects among all the neighbours within reach, so every analysis sees each point that may
be read. For an array in memory, a kernel has one `NEARBY` instead, which is a gather.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Call, Expr, I, J, K, Literal
from stencilgen.ir.types import DType, Op

NO_SHIFT = Literal(0, DType.INT64)


def nearby(centre: Access, shifts: Sequence[Expr], reach: Sequence[int]) -> Call:
    """The element at `shifts` from `centre` along I and J. Each is clamped to its reach."""
    corners = (_moved(centre, sign * reach[I], sign * reach[J]) for sign in (-1, 1))
    return Call(Op.NEARBY, (*corners, *shifts), centre.dtype, span=centre.span)


def parts_of(read: Call) -> tuple[Access, tuple[Expr, ...], tuple[int, ...]]:
    """The centre, the shifts and the reach that `nearby` was given."""
    low, high, *shifts = read.args
    assert isinstance(low, Access) and isinstance(high, Access)
    reach = tuple((high.offset[axis] - low.offset[axis]) // 2 for axis in (I, J))
    return _moved(low, *reach), tuple(shifts), reach


def as_selects(expr: Expr) -> Expr:
    """nearby(q[-1], q[1], n)  ->  select(n <= -1, q[-1], select(n <= 0, q, q[1]))

    Any other node stays as it is.
    """
    if not (isinstance(expr, Call) and expr.op is Op.NEARBY):
        return expr
    centre, shifts, reach = parts_of(expr)
    along_i, along_j = (range(-n, n + 1) for n in reach)
    rows = [_choice(shifts[J], [_moved(centre, i, j) for j in along_j]) for i in along_i]
    return _choice(shifts[I], rows)


def as_nearby(expr: Expr) -> Call | None:
    """Undoes `as_selects`. None for any other expression."""
    conditions, low, high = [], expr, expr
    while _is_choice(low):
        conditions.append(low.args[0])
        low = low.args[1]
    while _is_choice(high):
        high = high.args[2]
    if not (conditions and isinstance(low, Access) and isinstance(high, Access)):
        return None
    axes = [axis for axis in (I, J) if high.offset[axis] - low.offset[axis] >= 2]
    if len(axes) != len(conditions) or any(high.offset[axis] < low.offset[axis] for axis in (I, J)):
        return None
    shifts: list[Expr] = [NO_SHIFT, NO_SHIFT]
    for axis, condition in zip(axes, conditions, strict=True):
        assert isinstance(condition, Call)
        shifts[axis] = condition.args[0]
    read = Call(Op.NEARBY, (low, high, *shifts), expr.dtype, span=expr.span)
    return read if as_selects(read) == expr else None


def is_reach_check(expr: Expr) -> TypeGuard[Call]:
    return isinstance(expr, Call) and expr.op is Op.WITHIN_REACH


def _is_choice(expr: Expr) -> TypeGuard[Call]:
    match expr:
        case Call(Op.SELECT, (Call(Op.LE, (_, Literal(dtype=DType.INT64))), _, _)):
            return True
    return False


def _choice(shift: Expr, values: Sequence[Expr]) -> Expr:
    """The value that lies `shift` from the middle one."""
    *others, chosen = values
    for place, value in reversed(list(enumerate(others, -(len(values) // 2)))):
        chosen = build.select(build.binary(Op.LE, shift, Literal(place, DType.INT64)), value, chosen)
    return chosen


def _moved(access: Access, i: int, j: int) -> Access:
    return replace(access, offset=(access.offset[I] + i, access.offset[J] + j, access.offset[K]))
