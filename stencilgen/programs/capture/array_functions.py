"""Handlers for NumPy's functions and methods, and for those of `storage`. CuPy's go by the same names."""

import operator
from functools import partial
from typing import Any

import numpy as np

from stencilgen import storage
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import arrays, elementwise, heap, scalars
from stencilgen.programs.capture.trace import Origin, Trace
from stencilgen.programs.capture.values import Array, Handler, Number, Unsupported, Value


def _array(value: Value) -> Array:
    if not isinstance(value, Array):
        raise Unsupported(f"{heap.described(value)} stands for an array")
    return value


def _dtype(trace: Trace, value: Value) -> DType:
    dtype = DType.of(heap.constant_call(np.dtype, heap.plain(trace, value)))
    if dtype is None:
        raise Unsupported("it makes an array of a type that stencils lack")
    return dtype


def _order(trace: Trace, order: Value, rank: int, like: Array | None) -> tuple[int, ...]:
    letter = heap.plain(trace, order)
    if letter == "K" and like:
        return arrays.order_of(trace, like.view)
    if letter not in ("C", "F"):
        raise Unsupported(f"it asks for the order {letter!r}")
    return tuple(range(rank)[:: 1 if letter == "C" else -1])


def _filled(trace: Trace, array: Array, fill: Value) -> Array:
    if fill is not None:
        arrays.assign(trace, array, fill)
    return array


def _new(
    fill: Value, trace: Trace, device: Device, shape: Value, dtype: Value = None, order: Value = "C"
) -> Array:
    sizes = heap.constant_call(np.broadcast_shapes, heap.plain(trace, shape))
    if len(sizes) > heap.MOST_DIMENSIONS:
        raise Unsupported("the array has too many dimensions")
    kind, axes = _dtype(trace, dtype), _order(trace, order, len(sizes), None)
    return _filled(trace, arrays.allocate(trace, "work", kind, sizes, axes, device), fill)


def _full(
    trace: Trace, device: Device, shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C"
) -> Array:
    own = scalars.lift(trace, fill_value).dtype.numpy
    return _new(fill_value, trace, device, shape, own if dtype is None else dtype, order)


def _like(fill: Value, trace: Trace, like: Value, /, dtype: Value = None, order: Value = "K") -> Array:
    shape, device = _array(like).view.shape, arrays.device_of(trace, like)
    kind = arrays.dtype_of(trace, like) if dtype is None else _dtype(trace, dtype)
    name = f"{trace.buffers[like.view.slot].name}_like"
    axes = _order(trace, order, len(shape), like)
    return _filled(trace, arrays.allocate(trace, name, kind, shape, axes, device), fill)


def _full_like(trace: Trace, like: Value, /, fill_value: Value, dtype: Value = None) -> Array:
    scalars.lift(trace, fill_value)
    return _like(fill_value, trace, like, dtype)


def _storage(fill: Value, trace: Trace, shape: Value, dtype: Value = np.float64, **layout: Value) -> Array:
    settings = {name: heap.plain(trace, each) for name, each in layout.items()}
    kind = _dtype(trace, dtype)
    sample = heap.constant_call(storage.empty, heap.plain(trace, shape), kind.numpy, **settings)
    if sample.ndim > heap.MOST_DIMENSIONS:
        raise Unsupported("the array has too many dimensions")
    origin = Origin(Device.CPU if isinstance(sample, np.ndarray) else Device.GPU)
    strides = tuple(n // kind.size for n in sample.strides)
    array = trace.add_buffer("work", kind, sample.shape, strides, origin)
    trace.view(array)
    return _filled(trace, array, fill)


def _storage_full(
    trace: Trace, shape: Value, fill_value: Value, dtype: Value = np.float64, **layout: Value
) -> Array:
    scalars.lift(trace, fill_value)
    return _storage(fill_value, trace, shape, dtype, **layout)


def _copy(default: str, trace: Trace, array: Value, /, order: Value = None) -> Array:
    rank = len(_array(array).view.shape)
    return arrays.copy_of(trace, array, _order(trace, default if order is None else order, rank, array))


def _copy_to(trace: Trace, dst: Value, src: Value) -> None:
    if isinstance(src, Array):
        elementwise.store(trace, dst, src)
    elif arrays.dtype_of(trace, _array(dst)).is_float:
        arrays.assign(trace, dst, src)
    else:
        raise Unsupported("it may raise TypeError")


def _fill(trace: Trace, array: Array, value: Value, /) -> None:
    scalars.lift(trace, value)
    arrays.assign(trace, array, value)


def transpose(trace: Trace, array: Value, /, *axes: Value) -> Array:
    rank = len(_array(array).view.shape)
    probe = np.empty(range(1, rank + 1))  # whose sizes show where each axis goes
    probe = heap.constant_call(probe.transpose, *(heap.plain(trace, each) for each in axes))
    order = [size - 1 for size in probe.shape]
    return Array(views.rearranged(array.view, order), array.version, is_whole=False)


def _reduce(op: Op, trace: Trace, array: Value, /) -> Number:
    return arrays.reduce(trace, op, _array(array))


def _test(op: Op, trace: Trace, array: Value, /) -> Number:
    is_truth = arrays.dtype_of(trace, _array(array)) is DType.BOOL
    return arrays.reduce(trace, op, array if is_truth else elementwise.convert(trace, array, DType.BOOL))


def _mean(trace: Trace, array: Value, /) -> Value:
    if not arrays.dtype_of(trace, _array(array)).is_float:
        raise Unsupported("`mean` is captured only for floats")
    return scalars.apply(trace, operator.truediv, [arrays.reduce(trace, Op.ADD, array), array.view.size])


def _as_array(trace: Trace, device: Device, array: Value, /) -> Array:
    if arrays.device_of(trace, given := _array(array)) is not device:
        raise Unsupported("it moves an array between devices")
    return given


def item(trace: Trace, value: Value, /) -> Value:
    value = elementwise.number_if_element(trace, value)
    dtype = scalars.lift(trace, value).dtype
    return scalars.apply(trace, float if dtype.is_float else int if dtype.is_int else bool, [value])


_FILLS = {"empty": None, "zeros": 0, "ones": 1}
_EITHER: dict[str, Handler] = {
    "sum": partial(_reduce, Op.ADD),
    "min": partial(_reduce, Op.MIN),
    "max": partial(_reduce, Op.MAX),
    "all": partial(_test, Op.MIN),
    "any": partial(_test, Op.MAX),
    "mean": _mean,
    "transpose": transpose,
}
MAKERS: dict[Any, Handler] = {
    **{getattr(np, name): partial(_new, fill) for name, fill in _FILLS.items()},
    np.full: _full,
    np.asarray: _as_array,
}
"""These are also told whose function it is, by its device."""
FUNCTIONS: dict[Any, Handler] = {
    **{getattr(np, name): handler for name, handler in _EITHER.items()},
    **{getattr(np, f"{name}_like"): partial(_like, fill) for name, fill in _FILLS.items()},
    **{getattr(storage, name): partial(_storage, fill) for name, fill in _FILLS.items()},
    np.amin: _EITHER["min"],
    np.amax: _EITHER["max"],
    np.full_like: _full_like,
    storage.full: _storage_full,
    np.copy: partial(_copy, "K"),
    np.copyto: _copy_to,
    np.where: elementwise.where,
}
METHODS: dict[str, Handler] = _EITHER | {
    "copy": partial(_copy, "C"),
    "fill": _fill,
    "item": item,
    "astype": lambda trace, array, dtype: elementwise.convert(trace, array, _dtype(trace, dtype)),
}
