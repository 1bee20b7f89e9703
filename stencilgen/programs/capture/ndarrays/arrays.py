"""Captures new arrays, views, copies and reductions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from stencilgen.compiler.analysis.buffer_overlap import any_overlap, overlap
from stencilgen.ir import build, views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Call, Expr
from stencilgen.ir.program import Copy, Dim, Reduce, View
from stencilgen.ir.traversal import walk
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Read, Shape, Subscript
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import facts, grids, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Definition, IndirectView, Origin, Trace, is_current
from stencilgen.programs.capture.values import Array, Flavour, NotStatic, Number, Unsupported, Value
from stencilgen.runtime.checks.overlap import overlaps_itself

_MOST_PARTS = 300
_DEEPEST_VIEWS = 5
"""Each reshape on the way to an array multiplies the size of its indices."""


def required(value: Value) -> Array:
    if not isinstance(value, Array):
        raise Unsupported(f"{heap.described(value)} stands for an array")
    return value


def named_dtype(trace: Trace, value: Value) -> DType:
    """The type that an argument such as `dtype=float` names."""
    dtype = DType.of(heap.constant_call(np.dtype, heap.plain(trace, value)))
    if dtype is None:
        raise Unsupported("it makes an array of a type that stencils lack")
    return dtype


def axis_of(trace: Trace, axis: Value, rank: int) -> int:
    return int(heap.constant_call(normalize_axis_index, heap.plain(trace, axis), rank))


def axis_or_first(trace: Trace, axis: Value, rank: int) -> int:
    """The same for a function that has flattened its array if `axis` is None."""
    return axis_of(trace, 0 if axis is None else axis, rank)


def axes_of(trace: Trace, axis: Value, rank: int) -> tuple[int, ...]:
    """The axes that an `axis` argument names: one, several, or with None all."""
    given = heap.plain(trace, axis)
    return tuple(range(rank) if given is None else heap.constant_call(normalize_axis_tuple, given, rank))


def dtype_of(trace: Trace, array: Array) -> DType:
    return trace.buffers[array.view.slot].dtype


def device_of(trace: Trace, array: Array) -> Device:
    return trace.origins[array.view.slot].device


def order_of(trace: Trace, view: View) -> tuple[int, ...]:
    """Its axes, from the largest stride down."""
    strides = views.strides_of(view, trace.buffers[view.slot])
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def is_contiguous(trace: Trace, array: Array) -> bool:
    """Whether its elements lie without gaps in C's order. To NumPy, a complex array's part has gaps."""
    is_part = trace.origins[reading.root_of(trace, array).view.slot].complex_slots is not None
    return is_spaced(trace, array, 1) and not (is_part and array.view.size > 1)


def is_spaced(trace: Trace, array: Array, spacing: int) -> bool:
    """Whether its elements lie so far apart, in C's order."""
    shape, strides = array.view.shape, views.strides_of(array.view, trace.buffers[array.view.slot])
    wanted = (spacing * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return all(size == 1 or own == other for size, own, other in zip(shape, strides, wanted, strict=True))


def allocate(
    trace: Trace,
    like: str,
    dtype: DType,
    shape: tuple[int, ...],
    order: Sequence[int],
    device: Device,
    is_field: bool = False,
) -> Array:
    array = trace.add_buffer(like, dtype, shape, views.dense_strides(shape, order), Origin(device))
    trace.view(array)
    if is_field:
        grids.make_field(trace, array)
    return array


def computed(
    trace: Trace, name: str, value: Expr, shape: Shape, device: Device, order: Sequence[int] | None = None
) -> Array:
    """A new array that holds an expression. Reports call the operation by `name`."""
    made = allocate(
        trace,
        "value",
        value.dtype,
        shape,
        order or range(len(shape)),
        device,
        grids.gives_field(trace, value),
    )
    if made.view.size:
        trace.emit(*reading.operation(trace, name, shape).assign(reading.expression_of(trace, made), value))
        if not grids.reads_points(trace, value):
            trace.origins[made.view.slot].definition = Definition(value, trace.moment())
        if value.dtype.is_int:
            reading.note_bounds(trace, made, reading.bounds_of_expression(trace, value, shape))
    return made


def snapshot(trace: Trace, array: Array) -> Array:
    """A copy that can fuse with what reads it."""
    value = reading.expression_of(trace, array, inlines=True)
    return computed(
        trace, "copy", value, array.view.shape, device_of(trace, array), order_of(trace, array.view)
    )


def direct(trace: Trace, array: Array) -> Array:
    """The array, or a copy if it is an indirect view, for a step that only reads it."""
    return snapshot(trace, array) if reading.is_indirect(trace, array) else array


def view_by(
    trace: Trace,
    base: Array,
    shape: Shape,
    subscripts: Sequence[Subscript],
    function: Callable[..., Any],
    arguments: tuple[Value, ...],
    is_read_only: bool = False,
) -> Array:
    """The view with these subscripts, which Python makes by `function(base, *arguments)`."""
    slot, dtype = base.view.slot, dtype_of(trace, base)
    if all(isinstance(each, Dim) for each in subscripts) and not is_read_only:
        moved = expressions.reindexed(expressions.read(base.view, dtype), shape, subscripts)
        assert isinstance(moved, Read)
        return Array(moved.view, base.version, is_whole=False)
    if _depth_of(trace, base) >= _DEEPEST_VIEWS:
        raise Unsupported("it makes too many views of views by reshapes or run-time indices")
    trace.view(root := reading.root_of(trace, base))
    trace.origins[root.view.slot].keeps_layout = True
    old = views.strides_of(base.view, trace.buffers[slot])
    strides = tuple(expressions.stride_along(axis, subscripts, old) for axis in range(len(shape)))
    indirect = IndirectView(base, tuple(subscripts), function, arguments, is_read_only)
    made = trace.add_buffer("view", dtype, shape, strides, Origin(device_of(trace, base), indirect=indirect))
    return Array(made.view, is_whole=False)


def _depth_of(trace: Trace, array: Array) -> int:
    """Through how many indirect views its elements are reached."""
    indirect = trace.origins[array.view.slot].indirect
    return 1 + _depth_of(trace, indirect.base) if indirect else 0


def copy_of(
    trace: Trace, array: Array, order: Sequence[int] | None = None, parts: Sequence[tuple[slice, ...]] = ((),)
) -> Array:
    """A new array like this one, into which its `parts` are copied."""
    view = trace.view(direct(trace, array))
    name = f"{trace.buffers[view.slot].name}_copy"
    order = order_of(trace, view) if order is None else order
    made = allocate(
        trace,
        name,
        dtype_of(trace, array),
        view.shape,
        order,
        device_of(trace, array),
        grids.has_columns(trace, array),
    )
    for part in parts if view.size else ():
        target, source = (views.indexed(each, part)[0] for each in (made.view, view))
        trace.emit(Copy(target, source, span=trace.span))
    return made


def index(trace: Trace, array: Array, key: Value) -> tuple[Array, bool]:
    """Basic indexing. Also says whether NumPy would give a number for it."""
    view, is_element = heap.constant_call(views.indexed, array.view, heap.plain(trace, key))
    return Array(view, array.version, is_whole=False), is_element


def index_along(trace: Trace, array: Array, axis: int, key: int | slice) -> Array:
    """The view that indexes one axis, and leaves the others whole."""
    return index(trace, array, (*[slice(None)] * axis, key))[0]


def get_item(trace: Trace, array: Array, key: Value) -> Value:
    found, is_element = index(trace, array, key)
    return element(trace, found) if is_element and gives_numbers(trace, array) else found


def gives_numbers(trace: Trace, array: Array) -> bool:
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
    """Has the plan machine reduce a whole array, as it lies in memory."""
    dtype, absolute = dtype_of(trace, array), False
    flavour = Flavour.NUMPY if gives_numbers(trace, array) else Flavour.CUPY
    if not array.view.size:
        if op is not Op.ADD:
            raise Unsupported("it reduces an empty array")
        return scalars.number(build.literal(0, max(dtype, DType.INT64)), flavour)
    view = trace.view(direct(trace, array))
    match None if grids.is_field(trace, array) else reading.expression_of(trace, array, inlines=True):
        case Call(Op.ABS, (Read(index=()) as source,)) if dtype.is_float:
            view, absolute = source.view, True
    if op is Op.ADD and dtype.is_float and trace.device is Device.CPU:
        trace.require_quiet()
    name = {Op.ADD: "total", Op.MIN: "least", Op.MAX: "greatest"}[op]
    total = trace.variable(name, max(dtype, DType.INT64) if op is Op.ADD else dtype)
    trace.emit(Reduce(total, op, view, absolute, span=trace.span))
    return scalars.number(total, flavour)


def writable(trace: Trace, array: Array) -> View:
    view, origin = trace.view(array), trace.origins[array.view.slot]
    if origin.given:
        require_writable(trace, view.slot)
    origin.is_updated |= origin.is_listed or array.version != 0 or view.slot < trace.first_of_trip
    parts = trace.written.setdefault(view.slot, set())
    parts.add(views.part_of(view))
    if len(parts) > _MOST_PARTS:
        raise Unsupported("it writes an array in too many pieces")
    trace.changes += 1
    trace.array_writes += 1
    facts.forget(trace, views.part_of(view))
    return view


def note_write(trace: Trace, array: Array) -> None:
    """Notes a write to an array that may be an indirect view."""
    indirect = trace.origins[array.view.slot].indirect
    if indirect and indirect.is_read_only:
        raise NotStatic("the array is read-only")
    if indirect:
        note_write(trace, indirect.base)
    else:
        writable(trace, array)


def require_writable(trace: Trace, slot: int) -> None:
    origin = trace.origins[slot]
    assert origin.given
    if origin.local_buffer:
        return
    if origin.device is Device.CPU:
        trace.guards.require("{}.flags.writeable", origin.given, otherwise="the array is read-only")
    if overlaps_itself(origin.given.value):
        raise Unsupported("elements of the array share memory")


def given(trace: Trace, number: Value, dtype: DType) -> Expr:
    """A number in an array expression, converted as NumPy would store it."""
    if scalars.is_cupy_number(number) and trace.device is Device.CPU:
        raise Unsupported("it copies from the GPU")
    return expressions.given(scalars.converted(trace, number, dtype))


def reads_from(trace: Trace, array: Array, value: Expr) -> bool:
    """Whether an expression may read any of an array."""
    own = views.part_of(reading.root_of(trace, array).view)
    return any_overlap(trace.buffers, expressions.parts_read(value), [own])


def source_for(
    trace: Trace, target: Array | None, value: Value, shape: Shape, dtype: DType, inlines: bool = False
) -> Expr:
    """What is stored in `dtype`, over `shape`. If it may overlap the target, it is copied first."""
    if not isinstance(value, Array):
        return given(trace, value, dtype)
    if not views.can_broadcast(value.view.shape, shape):
        raise Unsupported("the shapes do not fit")
    if dtype_of(trace, value) > dtype and trace.device is Device.CPU:
        trace.require_quiet()
    for is_inlined in dict.fromkeys((inlines, False)):
        source = reading.over(trace, value, shape, is_inlined)
        if not (target and reads_from(trace, target, source)):
            return build.cast(source, dtype)
    return build.cast(reading.over(trace, snapshot(trace, value), shape), dtype)


def assign(trace: Trace, target: Array, value: Value) -> None:
    """`target[...] = value`"""
    shape, dtype = target.view.shape, dtype_of(trace, target)
    value = scalars.narrowed(trace, value, dtype) if device_of(trace, target) is Device.CPU else value
    if _is_plain_copy(trace, target, value):
        _copy(trace, target, value)
        return
    # As a stencil, the assignment can fuse with what computes its value.
    place = reading.expression_of(trace, target)
    stays_alone = isinstance(place, Read) and expressions.scatters(place)
    # On a grid, an unnamed result may lie on other ranks than the target and its operands.
    inlines = stays_alone or grids.is_field(trace, target)
    source = _in_place(trace, target, value) or source_for(
        trace, target, value, shape, dtype, inlines=inlines
    )
    bounds = reading.bounds_of_expression(trace, source, shape) if dtype.is_int else None
    note_write(trace, target)
    if all(shape):
        trace.emit(*reading.operation(trace, "copy", shape).assign(place, source))
    if bounds:
        reading.note_bounds(trace, target, bounds)


def _in_place(trace: Trace, target: Array, value: Value) -> Expr | None:
    """For `field[...] += x` and its like, one expression, which the target's ranks then compute."""
    if not grids.has_columns(trace, target) or reading.is_indirect(trace, target):
        return None
    shape, dtype = target.view.shape, dtype_of(trace, target)
    source, own = (
        source_for(trace, None, value, shape, dtype, inlines=True),
        reading.expression_of(trace, target),
    )
    others = (node for node in walk(source) if isinstance(node, Read) and node != own)
    return None if any(reads_from(trace, target, node) for node in others) else source


def _is_plain_copy(trace: Trace, target: Array, value: Value) -> bool:
    if reading.is_indirect(trace, target) or reading.is_indirect(trace, value):
        return False
    if not isinstance(value, Array):
        return True
    is_computed = trace.origins[value.view.slot].definition is not None and value.view != target.view
    # Where a result cannot be stored as it is computed, a stencil here would cut its kernel at any place.
    can_fuse = is_computed and not reading.needs_other_points(trace, value, target.view)
    return dtype_of(trace, value) is dtype_of(trace, target) and not can_fuse


def _copy(trace: Trace, target: Array, value: Value) -> None:
    view = writable(trace, target)
    if not isinstance(value, Array):
        fill = given(trace, value, dtype_of(trace, target))
        assert isinstance(fill, expressions.Given)
        if view.size:
            trace.emit(Copy(view, fill.atom, span=trace.span))
        return
    source = trace.view(value)
    if not views.can_broadcast(source.shape, view.shape):
        raise Unsupported("the shapes do not fit")
    if source == view or not view.size:
        return
    if overlap(trace.buffers, views.part_of(source), views.part_of(view)):
        source = copy_of(trace, value).view
    trace.emit(Copy(view, views.broadcast(source, view.shape), span=trace.span))
