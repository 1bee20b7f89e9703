"""Handlers for the functions that make, fill and copy arrays. CuPy's go by the same names as NumPy's."""

import math
import operator
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from stencilgen import storage
from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, elementwise, grids, selections
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Origin, Trace
from stencilgen.programs.capture.values import Array, Flavour, Handler, Number, Suppressor, Unsupported, Value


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
    kind, axes = arrays.named_dtype(trace, dtype), _order(trace, order, len(sizes), None)
    return _filled(trace, arrays.allocate(trace, "work", kind, sizes, axes, device), fill)


def _full(
    trace: Trace, device: Device, shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C"
) -> Array:
    own = scalars.lift(trace, fill_value).dtype.numpy
    return _new(fill_value, trace, device, shape, own if dtype is None else dtype, order)


def _like(
    fill: Value, trace: Trace, like: Value, /, dtype: Value = None, order: Value = "K", *, shape: Value = None
) -> Array:
    own, device = arrays.required(like).view.shape, arrays.device_of(trace, like)
    sizes = own if shape is None else heap.constant_call(np.broadcast_shapes, heap.plain(trace, shape))
    if len(sizes) > heap.MOST_DIMENSIONS:
        raise Unsupported("the array has too many dimensions")
    kind = arrays.dtype_of(trace, like) if dtype is None else arrays.named_dtype(trace, dtype)
    name = f"{trace.buffers[like.view.slot].name}_like"
    keeps_order = len(sizes) == len(own) or heap.plain(trace, order) != "K"
    axes = _order(trace, order if keeps_order else "C", len(sizes), like)
    is_field = grids.has_columns(trace, like) and len(sizes) > 1 and all(sizes)
    return _filled(trace, arrays.allocate(trace, name, kind, sizes, axes, device, is_field), fill)


def _full_like(
    trace: Trace, like: Value, /, fill_value: Value, dtype: Value = None, *, shape: Value = None
) -> Array:
    scalars.lift(trace, fill_value)
    return _like(fill_value, trace, like, dtype, shape=shape)


def _storage(fill: Value, trace: Trace, shape: Value, dtype: Value = np.float64, **layout: Value) -> Array:
    settings = {name: heap.plain(trace, each) for name, each in layout.items()}
    kind = arrays.named_dtype(trace, dtype)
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
    rank = len(arrays.required(array).view.shape)
    return arrays.copy_of(trace, array, _order(trace, default if order is None else order, rank, array))


def _copy_to(trace: Trace, dst: Value, src: Value, *, where: Value = True) -> None:
    if where is not True:
        if arrays.dtype_of(trace, arrays.required(where)) is not DType.BOOL:
            raise Unsupported("it raises TypeError")
        _copy_to(trace, whole := arrays.snapshot(trace, arrays.required(dst)), src)
        arrays.assign(trace, dst, elementwise.where(trace, where, whole, dst))
    elif isinstance(src, Array):
        elementwise.store(trace, dst, src)
    elif arrays.dtype_of(trace, arrays.required(dst)).is_float:
        arrays.assign(trace, dst, src)
    else:
        raise Unsupported("it may raise TypeError")


def _fill(trace: Trace, array: Array, value: Value, /) -> None:
    scalars.lift(trace, value)
    arrays.assign(trace, array, value)


def _where(trace: Trace, *operands: Value) -> Value:
    return selections.nonzero(trace, *operands) if len(operands) == 1 else elementwise.where(trace, *operands)


def _unravel_index(trace: Trace, indices: Value, shape: Value) -> tuple[Value, ...]:
    sizes = heap.constant_call(np.broadcast_shapes, heap.plain(trace, shape))
    if not isinstance(indices, Number) or not indices.dtype.is_int or Flavour.PYTHON in indices.flavours:
        raise Unsupported("`unravel_index` is captured for the result of `argmin` or `argmax`")
    scalars.require_range(trace, indices, (0, math.prod(sizes) - 1))
    rest, places = scalars.apply(trace, operator.add, [indices, np.int64(0)]), []
    for size in reversed(sizes):
        places.append(scalars.apply(trace, operator.mod, [rest, size]))
        rest = scalars.apply(trace, operator.floordiv, [rest, size])
    return tuple(reversed(places))


def _as_type(trace: Trace, array: Array, /, dtype: Value, *, copy: Value = True) -> Array:
    wanted = arrays.named_dtype(trace, dtype)
    is_kept = wanted is arrays.dtype_of(trace, array) and not heap.plain(trace, copy)
    return array if is_kept else elementwise.convert(trace, array, wanted)


def _limits(trace: Trace, dtype: Value) -> Value:
    """`finfo`, as an object whose attributes the guards can read."""
    kind = arrays.named_dtype(trace, dtype)
    return trace.guards.read("{}", heap.constant_call(_float_limits, kind), name=str(kind))


@cache
def _float_limits(dtype: DType) -> SimpleNamespace:
    limits = np.finfo(dtype.numpy)
    return SimpleNamespace(**{name: getattr(limits, name) for name in ("eps", "tiny", "min", "max")})


def _error_state(trace: Trace, **settings: Value) -> Suppressor:
    """A plan gives no warnings in any case."""
    names = {"all", "divide", "over", "under", "invalid"}
    if settings.keys() - names or any(heap.plain(trace, each) != "ignore" for each in settings.values()):
        raise Unsupported("`errstate` is captured only where it ignores errors")
    return Suppressor("errstate", trace.guards.statement)


def item(trace: Trace, value: Value, /) -> Value:
    value = elementwise.number_if_element(trace, value)
    dtype = scalars.lift(trace, value).dtype
    return scalars.apply(trace, float if dtype.is_float else int if dtype.is_int else bool, [value])


_FILLS = {"empty": None, "zeros": 0, "ones": 1}
MAKERS: dict[Any, Handler] = {
    **{getattr(np, name): partial(_new, fill) for name, fill in _FILLS.items()},
    np.full: _full,
    np.ndarray: lambda trace, device, shape, dtype=None, *, order="C": _new(
        None, trace, device, shape, dtype, order
    ),
}
"""These are also told whose function it is, by its device."""
FUNCTIONS: dict[Any, Handler] = {
    **{getattr(np, f"{name}_like"): partial(_like, fill) for name, fill in _FILLS.items()},
    **{getattr(storage, name): partial(_storage, fill) for name, fill in _FILLS.items()},
    np.full_like: _full_like,
    storage.full: _storage_full,
    np.copy: partial(_copy, "K"),
    np.copyto: _copy_to,
    np.where: _where,
    np.finfo: _limits,
    np.errstate: _error_state,
    np.nonzero: selections.nonzero,
    np.unravel_index: _unravel_index,
}
METHODS: dict[str, Handler] = {
    "copy": partial(_copy, "C"),
    "fill": _fill,
    "nonzero": selections.nonzero,
    "item": item,
    "astype": _as_type,
}
