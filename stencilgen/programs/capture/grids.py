"""Tracers for a grid's fields. Each is an `Array` over the whole grid, which takes only some operations."""

import itertools

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.ir import views
from stencilgen.ir.elementwise import RESULT, negation
from stencilgen.ir.nodes import I, J, K
from stencilgen.ir.program import Step, View
from stencilgen.ir.types import DType
from stencilgen.programs.capture.trace import Origin, Trace
from stencilgen.programs.capture.values import Array, Object, Unsupported, Value, left_to_raise
from stencilgen.programs.distribution import DistributedArray

ATTRIBUTES = {"shape", "ndim", "size", "dtype", "sum", "min", "max", "mean"}
"""Those that a field shares with an array."""


def adopt_field(trace: Trace, found: Object, most_dimensions: int) -> Value:
    """The tracer for a field that the guards have read. One of a second grid stays a plain `Object`."""
    field: DistributedArray = found.value
    distribution = field._distribution
    if not trace.takes_grids or trace.distribution not in (None, distribution):
        return found
    trace.guards.require("{}._form == {}", found, field._form)
    if max(len(field._view.dims), len(field.shape)) > most_dimensions:
        return found
    if field._whole is not None:
        whole = adopt_field(trace, trace.guards.read("{}._whole", found, name=found.name), most_dimensions)
        return Array(field._view._replace(slot=whole.view.slot), is_whole=False)
    if found not in trace.arrays:
        trace.distribution = distribution
        local, at = field._local_part()
        origin = Origin(distribution.device, found, local_buffer=local)
        strides = (0,) * len(field.shape)  # which keep it clear of all other arrays, as it is in truth
        trace.arrays[found] = trace.add_buffer(found.name, local.dtype, field.shape, strides, origin, at)
    return trace.arrays[found]


def is_field(trace: Trace, value: Value) -> bool:
    return isinstance(value, Array) and trace.origins[value.view.slot].local_buffer is not None


def padded(trace: Trace, view: View) -> View:
    """A field's view, with the halo."""
    assert trace.distribution
    with left_to_raise():
        return trace.distribution.with_halo(view)


def negate(trace: Trace, field: Array) -> None:
    """Captures `GridField.negate`, as a call of a stencil for each element of the data dimensions."""
    view, dtype = trace.view(field, takes_fields=True), trace.buffers[field.view.slot].dtype
    if dtype is DType.BOOL or [dim[1:] for dim in view.dims[:2]] != [(1, I), (1, J)]:
        raise Unsupported("it negates bools, or a view that does not follow I and J")
    view = view._replace(shape=(*view.shape, 1)) if len(view.shape) == 2 else view
    for element in itertools.product(*map(range, view.shape[3:])) if view.size else ():
        part = views.select(view, (*map(range, view.shape[:3]), *element))
        domain = part.shape[I], part.shape[J], part.shape[K]
        emit(trace, make_run(negation(dtype), domain, {RESULT: (part, (0, 0, 0))}, {}, trace.span))


def emit(trace: Trace, step: Step) -> None:
    """Adds a step that may work on fields, if the ranks can share it."""
    if trace.distribution:
        with left_to_raise():
            trace.distribution.check_step(step, trace.local_buffers().keys())
    trace.emit(step)
