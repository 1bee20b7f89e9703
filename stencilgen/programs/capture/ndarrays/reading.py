"""Reads an array tracer as an array expression, and finds the bounds of one that holds integers."""

import functools
import itertools

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.ir import views
from stencilgen.ir.boxes import Interval
from stencilgen.ir.nodes import Expr, I, J
from stencilgen.ir.program import Dim, View
from stencilgen.ir.traversal import bottom_up, reads, walk
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Given, Read, Shape
from stencilgen.programs.arrays.stencils import ArrayOperation
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import facts
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace, version_of
from stencilgen.programs.capture.values import Array, Value

_LARGEST_INLINED = 120
"""Nodes of an expression."""
_DEEPEST_INLINED = 8


def operation(trace: Trace, name: str, shape: Shape) -> ArrayOperation:
    return ArrayOperation(name, shape, trace.span, trace.variable, uncut=2 if trace.distribution else 0)


def is_indirect(trace: Trace, value: Value) -> bool:
    return isinstance(value, Array) and trace.origins[value.view.slot].indirect is not None


def root_of(trace: Trace, array: Array) -> Array:
    """The array that holds the elements of this one, which may be an indirect view."""
    indirect = trace.origins[array.view.slot].indirect
    return root_of(trace, indirect.base) if indirect else array


def expression_of(trace: Trace, array: Array, inlines: bool = False) -> Expr:
    """The elements of an array, over its own shape.

    With `inlines`, a result that has no name is computed again in place, so that it fuses with an operation
    that has other axes. It may then read any array, so what it is assigned to must be new.
    """
    slot = array.view.slot
    origin, buffer = trace.origins[slot], trace.buffers[slot]
    if indirect := origin.indirect:
        base = expression_of(trace, indirect.base, inlines)
        whole = expressions.reindexed(base, buffer.shape, indirect.subscripts)
        return expressions.seen_through(whole, array.view)
    value = expressions.read(trace.view(array), buffer.dtype)
    return _inlined(trace, value) if inlines else value


def over(trace: Trace, array: Array, shape: Shape, inlines: bool = False) -> Expr:
    """The same, broadcast to a shape that it fits."""
    repeated = Array(views.broadcast(array.view, shape), array.version, is_whole=False)
    return expression_of(trace, repeated, inlines)


def _inlined(trace: Trace, value: Expr) -> Expr:
    """The expression with the unnamed results that it reads in their place, unless it grows too large."""

    @functools.cache  # a formula may read one result many times
    def definition_of(slot: int, depth: int) -> Expr | None:
        origin = trace.origins[slot]
        if origin.is_named or not origin.definition or not trace.is_unchanged_since(origin.definition.moment):
            return None
        return expanded(origin.definition.value, depth - 1)

    def in_place(depth: int, node: Expr) -> Expr:
        if isinstance(node, Read) and not node.index and (found := definition_of(node.view.slot, depth)):
            return expressions.seen_through(found, node.view)
        return node

    def expanded(expr: Expr, depth: int) -> Expr:
        result = bottom_up(functools.partial(in_place, depth))(expr) if depth else expr
        is_too_large = any(itertools.islice(walk(result), _LARGEST_INLINED, None))
        return expr if is_too_large else result

    return expanded(value, _DEEPEST_INLINED)


def needs_other_points(trace: Trace, result: Array, target: View) -> bool:
    """Whether an unnamed result is computed from elements of `target` in other columns than their own."""
    pending, seen, part = [result.view.slot], set[int](), views.part_of(target)
    while pending:
        origin = trace.origins[pending.pop()]
        for read in reads(origin.definition.value) if origin.definition and not origin.is_named else ():
            assert isinstance(read, Read)
            is_elsewhere = read.index or _columns(read.view) != _columns(target)
            if is_elsewhere and overlap(trace.buffers, views.part_of(read.view), part):
                return True
            pending += {read.view.slot} - seen
            seen.add(read.view.slot)
    return False


def _columns(view: View) -> list[Dim]:
    return [dim for dim in view.dims if dim.axis in (I, J)]


def _array_of(trace: Trace, read: Read) -> Array:
    return Array(read.view, version_of(read.view.slot, trace.store), is_whole=False)


def note_bounds(trace: Trace, array: Array, bounds: Interval) -> None:
    if not is_indirect(trace, array):
        facts.remember(trace, array, views.part_of(array.view).box, range(bounds[0], bounds[1] + 1))


def bounds_of(trace: Trace, array: Array) -> Interval:
    """The least and the greatest that the integers in an array may be."""
    return bounds_of_expression(trace, expression_of(trace, array), array.view.shape)


def bounds_of_expression(trace: Trace, value: Expr, shape: Shape) -> Interval:
    def of_leaf(leaf: Expr, is_limit: bool) -> Interval | None:
        if isinstance(leaf, Given):
            found = trace.object_of(leaf.atom) if is_limit else None  # a size, which seldom changes
            return (int(heap.plain(trace, found)),) * 2 if found else scalars.bounds_of(trace, leaf.atom)
        assert isinstance(leaf, Read)
        whole = tuple(map(range, trace.buffers[leaf.view.slot].shape))
        for box in (views.part_of(leaf.view).box, whole):
            if known := facts.recall(trace, _array_of(trace, leaf), box):
                return known.start, known.stop - 1
        return None

    return expressions.integer_bounds(value, shape, of_leaf)
