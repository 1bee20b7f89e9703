"""Reads `computation(...)`, `interval(...)` and `horizontal(region[...])`."""

import ast
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stencilgen.compiler.frontend.constants import constant, is_constant, is_integer, position
from stencilgen.compiler.frontend.scope import Scope
from stencilgen.compiler.frontend.source import nodes_in
from stencilgen.compiler.frontend.words import Axis, AxisIndex
from stencilgen.errors import IllegalStencilError
from stencilgen.ir import build
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    Access,
    Bound,
    Expr,
    Field,
    I,
    K,
    Order,
    Range,
    RegionBox,
    source_name,
)
from stencilgen.ir.sizes import common_part
from stencilgen.ir.traversal import reads
from stencilgen.ir.types import DType

_END = Bound(0, from_end=True)


@dataclass(frozen=True)
class ParsedInterval:
    """An `interval(...)`. Its `levels` hold every level that the run-time `limits` could allow."""

    levels: Range
    limits: tuple[Expr | None, Expr | None]
    node: ast.Call

    @property
    def is_constant(self) -> bool:
        return self.limits == (None, None)


def _bind(node: ast.Call, names: list[str], scope: Scope, usage: str) -> dict[str, ast.expr]:
    given = dict(zip(names, node.args, strict=False))
    given |= {keyword.arg or "": keyword.value for keyword in node.keywords}
    if len(given) != len(node.args) + len(node.keywords) or names[0] not in given or set(given) - set(names):
        raise scope.error(node, f"wrong arguments for `{scope.word(node.func)}`", f"Write {usage}.")
    return given


def read_order(node: ast.Call, scope: Scope) -> Order:
    usage = "`computation(PARALLEL)`, `computation(FORWARD)` or `computation(BACKWARD)`"
    given = _bind(node, ["order"], scope, usage)["order"]
    order = constant(given, scope, "the order of a computation")
    if not is_integer(order) or order not in (-1, 0, 1):
        raise scope.error(node, f"`{scope.spelling(given)}` is not an order", f"Write {usage}.")
    return Order(int(order))


def read_interval(node: ast.Call, scope: Scope, expression: Callable[[ast.expr], Expr]) -> ParsedInterval:
    usage = "`interval(...)`, `interval(start, end)` or `interval(level)`"
    given = _bind(node, ["start", "end"], scope, usage)
    if "end" not in given:
        return ParsedInterval(_single_level(given["start"], scope), (None, None), node)
    bounds: list[Bound] = []
    limits: list[Expr | None] = []
    for part, widest in ((given["start"], Bound(0)), (given["end"], _END)):
        if not is_constant(part, scope):
            bounds.append(widest)
            limits.append(_limit(part, scope, expression))
            continue
        value = constant(part, scope, "an interval's bound")
        if value is None and not bounds:
            raise scope.error(part, "an interval cannot start at None", "The lowest level is 0.")
        bounds.append(_END if value is None else _bound(value, "K", part, scope))
        limits.append(None)
    start, stop = bounds
    interval = ParsedInterval(Range(start, stop), (limits[0], limits[1]), node)
    if start.from_end and not stop.from_end:
        message = "the interval starts from the top but ends at a level counted from the bottom"
        raise scope.error(node, message, "End it with a negative number or None.")
    if start.from_end == stop.from_end and start.offset >= stop.offset and interval.is_constant:
        hint = "Its end is exclusive: one level is `interval(0, 1)`."
        raise scope.error(node, "the interval is empty", hint)
    if any(bound.offset > 0 if bound.from_end else bound.offset < 0 for bound in bounds):
        raise scope.error(node, "the interval lies outside the domain", "Levels run from K[0] to K[-1].")
    return interval


def _single_level(node: ast.expr, scope: Scope) -> Range:
    value = constant(node, scope, "the level of `interval(level)`")
    if value is Ellipsis:
        return ALL_LEVELS
    level = None if value is None else _bound(value, "K", node, scope)
    if level is None or level.from_end or level.offset < 0:
        hint = "For the top level write `interval(-1, None)`, and for all levels `interval(...)`."
        raise scope.error(node, "`interval(level)` needs a level of 0 or more", hint)
    return Range(level, Bound(level.offset + 1))


def _limit(node: ast.expr, scope: Scope, expression: Callable[[ast.expr], Expr]) -> Expr:
    for part in nodes_in(node):
        if isinstance(field := scope.variable(part), Field) and K in field.axes:
            message = f"`{source_name(field.name)}` has a K axis, so it cannot bound an interval"
            raise scope.error(part, message, "Use a scalar or an IJ field.", IllegalStencilError)
    with scope.context.collect(scope.span(node)) as prelude:
        value = expression(node)
    mentions_axis = any(isinstance(scope.peek(part), Axis) for part in nodes_in(node))
    if prelude or mentions_axis or any(isinstance(a, Access) and a.is_sideways for a in reads(value)):
        raise scope.error(node, "this cannot bound an interval", "Compute it into an IJ temporary first.")
    if value.dtype is DType.BOOL:
        message = "an interval's bound must be a number, not a bool"
        raise scope.error(node, message, "Convert it with `int(...)`.", IllegalStencilError)
    scope.context.widening.note_index(value)
    return build.cast(value, DType.INT64)


def _bound(value: Any, axis: str, node: ast.expr, scope: Scope) -> Bound:
    if not isinstance(value, AxisIndex):
        offset = position(value, node, scope, "a bound")
        return Bound(offset, from_end=offset < 0)
    if value.axis != axis:
        message = f"a position in {value.axis} is given for {axis}"
        raise scope.error(node, message, f"Use {axis}[0] or {axis}[-1].")
    return Bound(position(value.index + value.offset, node, scope, "a bound"), from_end=value.index < 0)


def check_sequence(intervals: list[ParsedInterval], order: Order, scope: Scope) -> int:
    """Refuses intervals that overlap or are out of order. Returns the fewest levels that keep them apart."""
    known = [interval for interval in intervals if interval.is_constant]
    for earlier, later in itertools.pairwise(known):
        first, second = (common_part([each.levels], None) for each in (earlier, later))
        if common_part([earlier.levels, later.levels], None):
            raise scope.error(later.node, "Overlapping intervals", "Give each level to one interval only.")
        if first and second and (second < first) != (order is Order.BACKWARD):
            way = "from the top down" if order is Order.BACKWARD else "from level 0 up"
            raise scope.error(later.node, "the intervals are not in order of execution", f"List them {way}.")
    if len(known) < 2:
        return 0
    bounds = [bound for interval in known for bound in (interval.levels.start, interval.levels.stop) if bound]
    from_bottom = max((abs(bound.offset) for bound in bounds if not bound.from_end), default=0)
    from_top = max((abs(bound.offset) for bound in bounds if bound.from_end), default=0)
    return from_bottom + from_top


def read_regions(node: ast.Call, scope: Scope) -> list[RegionBox]:
    usage = "Write `horizontal(region[I[0], :], ...)`, with an I and a J entry in each region."
    if node.keywords or not node.args:
        raise scope.error(node, "`horizontal` takes one or more regions", usage)
    horizontal = [axis for axis in scope.context.axes if axis != K]
    boxes = []
    for region in node.args:
        match region:
            case ast.Subscript(word, ast.Tuple([along_i, along_j])) if scope.word(word) == "region":
                boxes.append((_entry(along_i, "I", scope), _entry(along_j, "J", scope)))
            case ast.Subscript(word, entry) if scope.word(word) == "region" and len(horizontal) == 1:
                limits = _entry(entry, "IJ"[horizontal[0]], scope)
                boxes.append((limits, Range()) if horizontal == [I] else (Range(), limits))
            case _:
                raise scope.error(region, "this is not a region", usage)
    return boxes


def _entry(node: ast.expr, axis: str, scope: Scope) -> Range:
    def bound(part: ast.expr | None) -> Bound | None:
        value = None if part is None else constant(part, scope, "a region's bound")
        return None if part is None or value is None else _bound(value, axis, part, scope)

    if not isinstance(node, ast.Slice):
        point = _bound(constant(node, scope, "a region's position"), axis, node, scope)
        return Range(point, Bound(point.offset + 1, point.from_end))
    if node.step is not None:
        raise scope.error(node, "a region cannot have a step", "Write `start:stop`.")
    start, stop = bound(node.lower), bound(node.upper)
    if start and stop and (start.from_end, start.offset) > (stop.from_end, stop.offset):
        hint = "Put the lower end first."
        raise scope.error(node, "the region's slice is reversed", hint, IllegalStencilError)
    return Range(start, stop)
