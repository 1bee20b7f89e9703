"""Makes the tracer for a grid's field that a capture is given. It is an `Array` over the whole grid."""

from stencilgen.programs.capture.trace import Origin, Trace
from stencilgen.programs.capture.values import Array, Object, Value
from stencilgen.programs.distribution import DistributedArray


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
