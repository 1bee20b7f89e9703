"""Handlers for the functions that reshape, turn or join arrays. They give a view wherever NumPy does."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stencilgen.compiler.analysis.buffer_overlap import sample_array
from stencilgen.ir import build, views
from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Shape
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, creation, grids, layouts, reading
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Handler, Unsupported, Value


def operand(trace: Trace, value: Value) -> Array:
    """An array, or the one that NumPy makes of a list."""
    return (
        creation.from_values(trace, Device.CPU, value) if heap.is_sequence(value) else arrays.required(value)
    )


def _plainly(trace: Trace, function: Callable[..., Any], sample: Any, arguments: Any, keywords: Any) -> Any:
    given = [heap.plain(trace, each) for each in arguments]
    return heap.constant_call(
        function, sample, *given, **{n: heap.plain(trace, v) for n, v in keywords.items()}
    )


def _turned(
    function: Callable[..., Any], trace: Trace, array: Value, /, *arguments: Value, **keywords: Value
) -> Array:
    """A function that only moves, flips, adds or drops axes. NumPy does it to a probe, whose strides tell."""
    view = arrays.required(array).view
    probe = views.probe(view)
    turned = _plainly(trace, function, probe, arguments, keywords)
    if not isinstance(turned, np.ndarray) or turned.ndim > heap.MOST_DIMENSIONS or not view.size:
        raise Unsupported("it turns an array that is empty, or has too few or too many dimensions")
    if turned is probe:
        return arrays.required(array)
    return Array(views.turned(view, turned), array.version, is_whole=False)


def reshape(trace: Trace, a: Value, /, *sizes: Value, shape: Value = None) -> Array:
    old = arrays.required(a).view.shape
    given = sizes if shape is None else (*sizes, shape)
    new: Shape = _plainly(trace, np.ndarray.reshape, sample_array(np.dtype(bool), old), given, {}).shape
    if len(new) > heap.MOST_DIMENSIONS or not a.view.size:
        raise Unsupported("it reshapes an array that is empty, or into too many dimensions")
    if grids.is_field(trace, a):
        return _flat_field(trace, a, new)
    base = before_reshape(trace, a)
    if _reshapes_in_place(trace, base, new):
        return arrays.view_by(trace, base, new, expressions.reshaping(base.view.shape, new), _reshaped, new)
    return _reshaped_copy(trace, base, new)


def _flat_field(trace: Trace, field: Array, shape: Shape) -> Array:
    """A grid's field as a vector, which only products and norms take. A part of a field is copied first."""
    if len(shape) != 1 or not grids.has_columns(trace, field):
        raise Unsupported("it reshapes a grid's field")
    is_all = field.view == views.whole(field.view.slot, trace.buffers[field.view.slot].shape)
    base = field if is_all and not reading.is_indirect(trace, field) else arrays.snapshot(trace, field)
    subscripts = expressions.reshaping(base.view.shape, shape)
    return arrays.view_by(trace, base, shape, subscripts, _reshaped, shape, is_read_only=True)


def _reshaped(base: Any, *shape: int) -> Any:
    return base.reshape(shape)


def _reshaped_copy(trace: Trace, array: Array, shape: Shape) -> Array:
    value = reading.expression_of(trace, array, inlines=True)
    value = expressions.reindexed(value, shape, expressions.reshaping(array.view.shape, shape))
    return arrays.computed(trace, "reshape", value, shape, arrays.device_of(trace, array))


def _reshapes_in_place(trace: Trace, array: Array, new: Shape) -> bool:
    """Whether the axes that merge lie one after another in memory."""
    shape, strides = array.view.shape, views.strides_of(array.view, trace.buffers[array.view.slot])
    pairs = (pair for old, _ in expressions.axis_groups(shape, new) for pair in itertools.pairwise(old))
    return all(strides[outer] == strides[inner] * shape[inner] for outer, inner in pairs)


def before_reshape(trace: Trace, array: Array) -> Array:
    """The same elements in the same order, in their earlier shape, which is cheaper to go through."""
    indirect = trace.origins[array.view.slot].indirect
    is_whole = array.view == views.whole(array.view.slot, trace.buffers[array.view.slot].shape)
    return indirect.base if indirect and is_whole and indirect.function is _reshaped else array


def _ravel(trace: Trace, a: Value) -> Array:
    may_be_view = grids.is_field(trace, a) or arrays.is_contiguous(trace, arrays.required(a))
    return reshape(trace, a, -1) if may_be_view else _flatten(trace, a)


def _flatten(trace: Trace, array: Array, /) -> Array:
    if not array.view.size:
        raise Unsupported("it reshapes an array that is empty")
    if grids.is_field(trace, array):
        return reshape(trace, arrays.snapshot(trace, array), -1)
    return _reshaped_copy(trace, array, (array.view.size,))


def _broadcast_to(trace: Trace, array: Value, shape: Value) -> Array:
    old = arrays.required(array).view.shape
    new = _plainly(trace, np.broadcast_to, sample_array(np.dtype(bool), old), [shape], {}).shape
    if len(new) > heap.MOST_DIMENSIONS or arrays.device_of(trace, array) is Device.GPU:
        raise Unsupported("`broadcast_to` is captured on the CPU, in up to five dimensions")
    subscripts = views.broadcast(views.whole(0, old), new).dims
    return arrays.view_by(trace, array, new, subscripts, np.broadcast_to, (new,), is_read_only=True)


def _parts(trace: Trace, values: Value) -> list[Array]:
    if not heap.is_sequence(values) or not (items := heap.items(trace, values)):
        raise Unsupported("it joins something other than a list of arrays")
    devices = (arrays.device_of(trace, each) for each in items if isinstance(each, Array))
    device = next(devices, Device.CPU)
    if device is Device.GPU and not all(isinstance(each, Array) for each in items):
        raise Unsupported("CuPy joins only arrays")
    return [creation.as_array(trace, device, each) for each in items]


def concatenate(trace: Trace, parts: Sequence[Array], axis: Value) -> Array:
    if axis is None:
        return concatenate(trace, [_ravel(trace, each) for each in parts], 0)
    shape, device = parts[0].view.shape, arrays.device_of(trace, parts[0])
    along = arrays.axis_of(trace, axis, len(shape))
    others = {(len(p.view.shape), p.view.shape[:along], p.view.shape[along + 1 :]) for p in parts}
    if len(others) > 1:
        raise Unsupported("it raises ValueError: the arrays differ along other axes")
    dtype = arrays.named_dtype(trace, np.result_type(*(arrays.dtype_of(trace, each).numpy for each in parts)))
    shape = (*shape[:along], sum(each.view.shape[along] for each in parts), *shape[along + 1 :])
    solid = {arrays.order_of(trace, each.view) for each in parts if min(each.view.shape) > 1}
    order = solid.pop() if len(solid) == 1 and device is Device.CPU else range(len(shape))
    order = layouts.of_concatenation(trace, parts, along, shape, order)
    result, start = arrays.allocate(trace, "joined", dtype, shape, order, device), 0
    for part in parts:
        length = part.view.shape[along]
        is_flat = length == 1 and len(shape) > 1  # without that axis, it has the axes of what computes it
        target = arrays.index_along(trace, result, along, start if is_flat else slice(start, start + length))
        arrays.assign(trace, target, arrays.index_along(trace, part, along, 0) if is_flat else part)
        start += length
    return result


def _concatenate(trace: Trace, values: Value, /, axis: Value = 0) -> Array:
    return concatenate(trace, _parts(trace, values), axis)


def _stack(trace: Trace, values: Value, /, axis: Value = 0) -> Array:
    parts = _parts(trace, values)
    if len({each.view.shape for each in parts}) > 1:
        raise Unsupported("it raises ValueError: the arrays have different shapes")
    along = arrays.axis_of(trace, axis, len(parts[0].view.shape) + 1)
    return concatenate(trace, [_turned(np.expand_dims, trace, each, along) for each in parts], along)


def _stack_as(widen: Callable[[Any], Any], axis: int, trace: Trace, values: Value, /) -> Array:
    parts = [_turned(widen, trace, each) for each in _parts(trace, values)]
    return concatenate(trace, parts, min(axis, len(parts[0].view.shape) - 1))


def _as_column(probe: Any) -> Any:
    return np.atleast_2d(probe).T if probe.ndim < 2 else probe


def _append(trace: Trace, arr: Value, values: Value, axis: Value = None) -> Array:
    return concatenate(trace, _parts(trace, (arr, values)), axis)


def joined_row(trace: Trace, parts: Sequence[Value]) -> Array:
    """`r_[parts]`, for floats of 64 bits, beside which it does not matter what type a number has."""
    made = [creation.as_array(trace, Device.CPU, each) for each in parts]
    if not any(isinstance(each, Array) and arrays.dtype_of(trace, each) is DType.FLOAT64 for each in parts):
        raise Unsupported("`r_` is captured only with an array of float64 in it")
    return concatenate(trace, [_turned(np.atleast_1d, trace, each) for each in made], 0)


def _split(function: Any, trace: Trace, ary: Value, indices_or_sections: Value, axis: Value = 0) -> Value:
    shape = arrays.required(ary).view.shape
    along = arrays.axis_of(trace, axis, len(shape))
    pieces = _plainly(trace, function, np.arange(shape[along]), [indices_or_sections], {})
    slices = (slice(piece[0], piece[-1] + 1) if len(piece) else slice(0) for piece in pieces)
    return heap.new_list(trace, [arrays.index_along(trace, ary, along, each) for each in slices])


def _windows(trace: Trace, x: Value, window_shape: Value, axis: Value = None) -> Array:
    old, arguments = arrays.required(x).view.shape, (heap.plain(trace, window_shape), heap.plain(trace, axis))
    new = heap.constant_call(sliding_window_view, sample_array(np.dtype(bool), old), *arguments).shape
    if len(new) > heap.MOST_DIMENSIONS or arrays.device_of(trace, x) is Device.GPU:
        raise Unsupported("`sliding_window_view` is captured on the CPU, in up to five dimensions")
    subscripts = expressions.same_axes(len(old))
    for within, along in enumerate(arrays.axes_of(trace, axis, len(old)), len(old)):
        subscripts[along] = build.binary(Op.ADD, expressions.position(along), expressions.position(within))
    return arrays.view_by(
        trace, x, new, subscripts, sliding_window_view, heap.constant(trace, arguments), True
    )


def _fact(name: str, trace: Trace, a: Value, /) -> Value:
    return getattr(sample_array(np.dtype(bool), arrays.required(a).view.shape), name)


def transpose(trace: Trace, array: Value, /, *axes: Value) -> Array:
    rank = len(arrays.required(array).view.shape)
    probe = np.empty(range(1, rank + 1))  # whose sizes show where each axis goes
    probe = heap.constant_call(probe.transpose, *(heap.plain(trace, each) for each in axes))
    order = [size - 1 for size in probe.shape]
    return Array(views.rearranged(array.view, order), array.version, is_whole=False)


_TURNS: tuple[Callable[..., Any], ...] = (
    *(np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.flip, np.flipud, np.fliplr, np.rot90),
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d),
)
FUNCTIONS: dict[Any, Handler] = {
    **{function: functools.partial(_turned, function) for function in _TURNS},
    **{getattr(np, name): functools.partial(_fact, name) for name in ("shape", "ndim", "size")},
    np.transpose: lambda trace, a, axes=None: transpose(trace, a, axes),
    np.reshape: lambda trace, a, /, shape: reshape(trace, a, shape),
    np.ravel: _ravel,
    np.broadcast_to: _broadcast_to,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: functools.partial(_stack_as, np.atleast_1d, 1),
    np.vstack: functools.partial(_stack_as, np.atleast_2d, 0),
    np.dstack: functools.partial(_stack_as, np.atleast_3d, 2),
    np.column_stack: functools.partial(_stack_as, _as_column, 1),
    np.append: _append,
    np.split: functools.partial(_split, np.split),
    np.array_split: functools.partial(_split, np.array_split),
    sliding_window_view: _windows,
}
METHODS: dict[str, Handler] = {
    "transpose": transpose,
    "reshape": lambda trace, array, /, *sizes: reshape(trace, array, *sizes),
    "ravel": _ravel,
    "flatten": _flatten,
    "swapaxes": FUNCTIONS[np.swapaxes],
    "squeeze": FUNCTIONS[np.squeeze],
}
