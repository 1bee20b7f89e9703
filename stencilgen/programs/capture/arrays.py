"""Captures new arrays, views, copies and reductions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.compiler.analysis.usage import make_run
from stencilgen.ir import views
from stencilgen.ir.elementwise import RESULT, assignment
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Field, I, J, K
from stencilgen.ir.program import Copy, Reduce, View
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import grids, heap, scalars
from stencilgen.programs.capture.trace import Origin, Trace, is_current
from stencilgen.programs.capture.values import Array, Flavour, Number, Unsupported, Value
from stencilgen.runtime.checks.overlap import overlaps_itself
from stencilgen.runtime.checks.refusals import LARGEST_SIZE

_MOST_PARTS = 300


def dtype_of(trace: Trace, array: Array) -> DType:
    return trace.buffers[array.view.slot].dtype


def device_of(trace: Trace, array: Array) -> Device:
    return trace.origins[array.view.slot].device


def order_of(trace: Trace, view: View) -> tuple[int, ...]:
    """Its axes, from the largest stride down."""
    strides = views.strides_of(view, trace.buffers[view.slot])
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def allocate(
    trace: Trace, like: str, dtype: DType, shape: tuple[int, ...], order: Sequence[int], device: Device
) -> Array:
    array = trace.add_buffer(like, dtype, shape, views.dense_strides(shape, order), Origin(device))
    trace.view(array)
    return array


def copy_of(
    trace: Trace, array: Array, order: Sequence[int] | None = None, parts: Sequence[tuple[slice, ...]] = ((),)
) -> Array:
    """A new array like this one, into which its `parts` are copied."""
    view = trace.view(array)
    name = f"{trace.buffers[view.slot].name}_copy"
    order = order_of(trace, view) if order is None else order
    made = allocate(trace, name, dtype_of(trace, array), view.shape, order, device_of(trace, array))
    for part in parts if view.size else ():
        target, source = (views.indexed(each, part)[0] for each in (made.view, view))
        trace.emit(Copy(target, source, span=trace.span))
    return made


def index(trace: Trace, array: Array, key: Value) -> tuple[Array, bool]:
    """Basic indexing. Also says whether NumPy would give a number for it."""
    view, is_element = heap.constant_call(views.indexed, array.view, heap.plain(trace, key))
    return Array(view, array.version, is_whole=False), is_element


def get_item(trace: Trace, array: Array, key: Value) -> Value:
    found, is_element = index(trace, array, key)
    return element(trace, found) if is_element and _gives_numbers(trace, array) else found


def _gives_numbers(trace: Trace, array: Array) -> bool:
    """Whether an element of it is a number. CuPy gives arrays without dimensions."""
    return device_of(trace, array) is Device.CPU or grids.is_field(trace, array)


def element(trace: Trace, array: Array) -> Value:
    """The number in an array of one element. The guards read it, if the program cannot have changed it."""
    view, origin = array.view, trace.origins[array.view.slot]
    if view.shape:
        raise Unsupported("an array with dimensions stands for a number")
    is_readable = trace.reads_elements and origin.device is Device.CPU and not origin.local_buffer
    is_readable &= not origin.is_interleaved
    if origin.given and is_readable and array.version == 0 and is_current(array, trace.store):
        part = views.part_of(view)
        written = (other for parts in trace.written.values() for other in parts)
        is_changed = any(overlap(trace.buffers, part, other) for other in written)
        if trace.device is Device.GPU or not (is_changed or trace.loop_depth):
            template = "{}[" + repr(tuple(dim.start for dim in view.dims)) + "]"
            # Before any loop, it has been read by the first pause, and the loop may well change it.
            is_past = trace.device is not Device.GPU and not trace.positions
            (trace.guards.unwatch if is_past else trace.guards.watch)(template, origin.given)
            return trace.guards.read(template, origin.given, name=origin.given.name)
    return reduce(trace, Op.MAX, array)


def reduce(trace: Trace, op: Op, array: Array) -> Number:
    view, dtype, absolute = trace.view(array, takes_fields=True), dtype_of(trace, array), False
    if not view.size:
        raise Unsupported("it reduces an empty array")
    run = trace.origins[view.slot].formula
    if run and trace.steps and trace.steps[-1] is run and run.routine.stencil.name in ("absolute", "fabs"):
        source = run.operands[0]
        if dtype.is_float and source.field.dtype is dtype and run.operands[-1].writes == views.part_of(view):
            view, absolute = source.view, True
    if op is Op.ADD and dtype.is_float and trace.device is Device.CPU:
        trace.require_quiet()
    name = {Op.ADD: "total", Op.MIN: "least", Op.MAX: "greatest"}[op]
    total = trace.variable(name, max(dtype, DType.INT64) if op is Op.ADD else dtype)
    grids.emit(trace, Reduce(total, op, view, absolute, span=trace.span))
    return scalars.number(total, Flavour.NUMPY if _gives_numbers(trace, array) else Flavour.CUPY)


def writable(trace: Trace, array: Array) -> View:
    view, origin = trace.view(array, takes_fields=True), trace.origins[array.view.slot]
    if origin.given:
        require_writable(trace, view.slot)
    parts = trace.written.setdefault(view.slot, set())
    parts.add(views.part_of(view))
    if len(parts) > _MOST_PARTS:
        raise Unsupported("it writes an array in too many pieces")
    trace.changes += 1
    return view


def require_writable(trace: Trace, slot: int) -> None:
    origin = trace.origins[slot]
    assert origin.given
    if origin.local_buffer:
        return
    if origin.device is Device.CPU:
        trace.guards.require("{}.flags.writeable", origin.given, otherwise="the array is read-only")
    if overlaps_itself(origin.given.value):
        raise Unsupported("elements of the array share memory")


def assign(trace: Trace, target: Array, value: Value) -> None:
    """`target[...] = value`"""
    view, dtype = writable(trace, target), dtype_of(trace, target)
    if not isinstance(value, Array):
        if scalars.is_cupy_number(value) and trace.device is Device.CPU:
            raise Unsupported("it copies from the GPU")
        atom = scalars.converted(trace, value, dtype)
        if view.size:
            grids.emit(trace, Copy(view, atom, span=trace.span))
        return
    source, own = trace.view(value, takes_fields=True), dtype_of(trace, value)
    is_on_grid = grids.is_field(trace, target) or grids.is_field(trace, value)
    if heap.constant_call(np.broadcast_shapes, source.shape, view.shape) != view.shape:
        raise Unsupported("the shapes do not fit")
    if (source == view and not is_on_grid) or not view.size:
        return
    if overlap(trace.buffers, views.part_of(source), views.part_of(view)):
        source = copy_of(trace, value).view
    if own is dtype and (is_on_grid or not (trace.origins[source.slot].formula and can_be_field(view.shape))):
        grids.emit(trace, Copy(view, views.broadcast(source, view.shape), span=trace.span))
        return
    if is_on_grid:
        raise Unsupported("it converts the values of a grid's field")
    if own > dtype and trace.device is Device.CPU:
        trace.require_quiet()
    # As a stencil, the assignment can fuse with what computes its value.
    field, operand = as_field("source", own, source, view.shape)
    arrays: dict[str, Any] = {field.name: operand, RESULT: as_field(RESULT, dtype, view, view.shape)[1]}
    trace.emit(make_run(assignment(field, dtype), domain_of(view.shape), arrays, {}, trace.span))


def can_be_field(shape: tuple[int, ...]) -> bool:
    return len(shape) <= 3 and max(shape, default=1) <= LARGEST_SIZE


def domain_of(shape: tuple[int, ...]) -> tuple[int, int, int]:
    if not can_be_field(shape):
        raise Unsupported("arithmetic is captured only on arrays of up to three dimensions")
    i, j, k = (*shape, 1, 1, 1)[:3]
    return i, j, k


def as_field(
    name: str, dtype: DType, view: View, shape: tuple[int, ...]
) -> tuple[Field, tuple[View, tuple[int, ...]]]:
    """An operand of an operation whose result has `shape`. It lacks the axes along which it repeats."""
    domain = domain_of(shape)
    view = views.broadcast(view, shape)._replace(shape=domain)
    followed = {dim.axis for dim in view.dims}
    axes = tuple(axis for axis in (I, J, K) if axis in followed or domain[axis] == 1) or (I, J, K)
    return Field(name, dtype, axes), (views.rearranged(view, axes), (0,) * len(axes))
