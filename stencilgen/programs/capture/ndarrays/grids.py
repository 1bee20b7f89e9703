"""What a capture does otherwise for a grid's fields, which take only some of an array's operations."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from stencilgen.ir import build
from stencilgen.ir.nodes import Expr, K
from stencilgen.ir.program import Copy, View
from stencilgen.ir.traversal import walk
from stencilgen.programs import distribution, field_functions
from stencilgen.programs.arrays.expressions import Read
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import reading
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Method, NotStatic, Object, Value, left_to_raise
from stencilgen.programs.distribution import is_at_points, keeps_columns

ATTRIBUTES = {"shape", "ndim", "size", "dtype", "T", *distribution.METHODS}
"""Those that a field shares with an array."""
_RUNNING = {np.cumsum: np.add, np.cumprod: np.multiply}


def is_field(trace: Trace, value: Value) -> bool:
    if not (trace.distribution and isinstance(value, Array)):
        return False
    return trace.origins[reading.root_of(trace, value).view.slot].local_buffer is not None


def has_columns(trace: Trace, array: Array) -> bool:
    """True for a view of a field from which NumPy's operations make fields."""
    return is_field(trace, array) and gives_field(trace, reading.expression_of(trace, array))


def cut_axes(trace: Trace, array: Array) -> set[int | None]:
    """The axes of an array along which it is cut among ranks."""
    reads = _fields_read(trace, reading.expression_of(trace, array)) if is_field(trace, array) else ()
    return {dim.axis for read in reads for dim in read.view.dims[:K]}


def written_out(
    trace: Trace, callee: Value, arguments: list[Value], keywords: dict[str, Value]
) -> tuple[Value, list[Value], dict[str, Value]] | None:
    """If a call of NumPy's on a field is one of `field_functions`, that function with its arguments."""
    if not trace.distribution:
        return None
    function = callee.value if isinstance(callee, Object) else callee
    if isinstance(callee, Method):
        function, arguments = getattr(np, callee.name, None), [callee.owner, *arguments]
    if not (
        arguments and isinstance(function, Hashable) and function in distribution.FUNCTIONS | {np.matmul}
    ):
        return None
    first, *rest = arguments
    operands = heap.items(trace, first) if heap.is_sequence(first) else arguments
    if not any(is_field(trace, each) for each in operands):
        return None
    if isinstance(callee, Object):
        heap.plain(trace, callee)
    if function in _RUNNING and len(axes := [*rest, *keywords.values()]) == 1 and keywords.keys() <= {"axis"}:
        rank, axis = len(first.view.shape), heap.plain(trace, axes[0])
        if has_columns(trace, first) and axis in (0, 1, -rank, 1 - rank):
            return field_functions.running, [_RUNNING[function], first, axis % rank], {}
    if function in (np.dot, np.matmul):
        has_matrix = any(isinstance(each, Array) and len(each.view.shape) > 1 for each in arguments)
        return (field_functions.dot, arguments, keywords) if has_matrix else None
    found = field_functions.FUNCTIONS.get(function)
    return (found, arguments, keywords) if found else None


def _fields_read(trace: Trace, value: Expr) -> list[Read]:
    reads = (node for node in walk(value) if isinstance(node, Read)) if trace.distribution else ()
    return [read for read in reads if trace.origins[read.view.slot].local_buffer]


def gives_field(trace: Trace, value: Expr) -> bool:
    """Whether the array that holds an expression is a field."""
    return any(keeps_columns(read.view) and not is_at_points(read) for read in _fields_read(trace, value))


def reads_points(trace: Trace, value: Expr) -> bool:
    """Whether an expression reads a field at run-time indices along I or J. That is a step of its own."""
    return any(map(is_at_points, _fields_read(trace, value)))


def make_field(trace: Trace, array: Array) -> None:
    """Turns a new array into a field. As in any new field, the halo beyond a wall is zeros."""
    assert trace.distribution
    slot = array.view.slot
    buffer = trace.buffers[slot] = replace(trace.buffers[slot], strides=(0,) * len(array.view.shape))
    trace.origins[slot].local_buffer = trace.distribution.local_buffer(buffer.dtype, buffer.shape)
    zero = build.literal(0, buffer.dtype)
    trace.steps += (
        Copy(wall, zero, span=trace.span) for wall in trace.distribution.wall_halos(slot, buffer.shape)
    )


def padded(trace: Trace, view: View) -> View:
    """A field's view, with the halo."""
    assert trace.distribution
    if trace.origins[view.slot].indirect:
        raise NotStatic("it needs the halo of a view that a run-time index has made")
    with left_to_raise():
        return trace.distribution.with_halo(view, trace.buffers[view.slot].shape)
