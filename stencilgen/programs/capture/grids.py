"""Tracers for a grid's fields. Each is an `Array` over the whole grid, which takes only some operations."""

from dataclasses import replace

from stencilgen.ir import build
from stencilgen.ir.nodes import Expr
from stencilgen.ir.program import Copy, View
from stencilgen.ir.traversal import walk
from stencilgen.programs import distribution
from stencilgen.programs.arrays.expressions import Read
from stencilgen.programs.capture.trace import Origin, Trace
from stencilgen.programs.capture.values import Array, Object, Value, left_to_raise
from stencilgen.programs.distribution import DistributedArray, keeps_columns

ATTRIBUTES = {"shape", "ndim", "size", "dtype", *distribution.METHODS}
"""Those that a field shares with an array."""


def adopt_field(trace: Trace, found: Object, most_dimensions: int) -> Value:
    """The tracer for a field that the guards have read. One of a second grid stays a plain `Object`."""
    field: DistributedArray = found.value
    if not trace.takes_grids or trace.distribution not in (None, field._distribution):
        return found
    trace.guards.require("{}._form == {}", found, field._form)
    if max(len(field._view.dims), len(field.shape)) > most_dimensions:
        return found
    if field._whole is not None:
        whole = adopt_field(trace, trace.guards.read("{}._whole", found, name=found.name), most_dimensions)
        return Array(field._view._replace(slot=whole.view.slot), is_whole=False)
    if found not in trace.arrays:
        trace.distribution = field._distribution
        local, at = field._local_part()
        origin = Origin(trace.distribution.device, found, local_buffer=local)
        strides = (0,) * len(field.shape)  # which keep it clear of all other arrays, as it is in truth
        trace.arrays[found] = trace.add_buffer(found.name, local.dtype, field.shape, strides, origin, at)
    return trace.arrays[found]


def is_field(trace: Trace, value: Value) -> bool:
    return isinstance(value, Array) and trace.origins[value.view.slot].local_buffer is not None


def has_columns(trace: Trace, array: Array) -> bool:
    """True for a view of a field from which NumPy's operations make fields."""
    return is_field(trace, array) and keeps_columns(array.view)


def _fields_read(trace: Trace, value: Expr) -> list[Read]:
    reads = (node for node in walk(value) if isinstance(node, Read)) if trace.distribution else ()
    return [read for read in reads if trace.origins[read.view.slot].local_buffer]


def gives_field(trace: Trace, value: Expr) -> bool:
    """Whether the array that holds an expression is a field."""
    return any(keeps_columns(read.view) and not _is_at_points(read) for read in _fields_read(trace, value))


def reads_points(trace: Trace, value: Expr) -> bool:
    """Whether an expression reads a field at run-time indices along I or J. That is a step of its own."""
    return any(map(_is_at_points, _fields_read(trace, value)))


def _is_at_points(read: Read) -> bool:
    first_index = len(read.view.shape) - len(read.index)
    return any(dim.axis is not None and dim.axis >= first_index for dim in read.view.dims[:2])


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
    with left_to_raise():
        return trace.distribution.with_halo(view, trace.buffers[view.slot].shape)
