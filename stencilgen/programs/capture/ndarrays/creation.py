"""Handlers for the functions that make an array of numbers: `array`, `arange`, `linspace` and the like."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Shape
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, elementwise, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.terms import Term, select
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Handler, Unsupported, Value

_MOST_VALUES = 256
"""Of a list that becomes an array. Each takes a step of its own."""


def from_values(trace: Trace, device: Device, values: Value, dtype: DType | None = None) -> Array:
    """The array of nested lists or tuples, which hold numbers or arrays."""
    leaves = dict(_leaves(trace, values, ()))
    shape = _shape_of(trace, values)
    if not leaves or len(leaves) > _MOST_VALUES or len(shape) > heap.MOST_DIMENSIONS:
        raise Unsupported(f"it makes an array of no values, or of more than {_MOST_VALUES}")
    if dtype is None:
        kinds = (_dtype_of(trace, each).numpy for each in leaves.values())
        dtype = arrays.named_dtype(trace, np.result_type(*set(kinds)))
    result = arrays.allocate(trace, "array", dtype, shape, range(len(shape)), device)
    for place, value in leaves.items():
        arrays.assign(trace, arrays.index(trace, result, place)[0], value)
    if dtype.is_int and all(type(each) is int for each in leaves.values()):
        reading.note_bounds(trace, result, (min(leaves.values()), max(leaves.values())))
    return result


def _leaves(trace: Trace, values: Value, place: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Value]]:
    if not heap.is_sequence(values):
        yield place, values
    elif len(place) <= heap.MOST_DIMENSIONS:
        for n, each in enumerate(heap.items(trace, values)):
            yield from _leaves(trace, each, (*place, n))


def _shape_of(trace: Trace, values: Value, depth: int = 0) -> Shape:
    if not heap.is_sequence(values) or depth > heap.MOST_DIMENSIONS:
        return values.view.shape if isinstance(values, Array) else ()
    inner = [_shape_of(trace, each, depth + 1) for each in heap.items(trace, values)]
    if len(set(inner)) > 1:
        raise Unsupported("it raises ValueError: the lists have different lengths")
    return len(inner), *(inner[0] if inner else ())


def _dtype_of(trace: Trace, value: Value) -> DType:
    return arrays.dtype_of(trace, value) if isinstance(value, Array) else scalars.lift(trace, value).dtype


def as_array(trace: Trace, device: Device, a: Value, dtype: Value = None) -> Array:
    wanted = None if dtype is None else arrays.named_dtype(trace, dtype)
    if not isinstance(a, Array):
        return from_values(trace, device, a, wanted)
    if arrays.device_of(trace, a) is not device:
        raise Unsupported("it moves an array between devices")
    return (
        a if wanted is None or wanted is arrays.dtype_of(trace, a) else elementwise.convert(trace, a, wanted)
    )


def _array(
    trace: Trace, device: Device, values: Value, /, dtype: Value = None, *, copy: Value = True
) -> Array:
    if heap.plain(trace, copy) is not True:
        raise Unsupported("`array` is captured only where it copies")
    made = as_array(trace, device, values, dtype)
    return arrays.copy_of(trace, made) if made is values else made


def _contiguous(trace: Trace, device: Device, a: Value, dtype: Value = None) -> Array:
    made = as_array(trace, device, a, dtype)
    if not (shape := made.view.shape):
        raise Unsupported("it gives an array without dimensions an axis")
    return made if arrays.is_contiguous(trace, made) else arrays.copy_of(trace, made, range(len(shape)))


def _arange(trace: Trace, device: Device, *ends: Value, step: Value = None, dtype: Value = None) -> Array:
    options = {"step": step, "dtype": dtype}
    given = {name: heap.plain(trace, each) for name, each in options.items() if each is not None}
    sample = heap.constant_call(np.arange, *(heap.plain(trace, each) for each in ends), **given)
    kind = arrays.named_dtype(trace, sample.dtype)
    if len(sample) < 2 or kind is DType.BOOL:
        empty = arrays.allocate(trace, "range", kind, (0,), (0,), device)
        return from_values(trace, device, tuple(sample), kind) if len(sample) else empty
    first, second, step = (arrays.given(trace, each, kind) for each in (*sample[:2], np.diff(sample[:2])[0]))
    place = Term(expressions.position(0))
    value = Term(first) + place.astype(kind) * Term(step)
    value = select(place.equals(1), Term(second), value) if kind.is_float else value  # as NumPy rounds
    return arrays.computed(trace, "arange", value.expr, sample.shape, device)


def _linspace(
    trace: Trace,
    device: Device,
    start: Value,
    stop: Value,
    num: Value = 50,
    endpoint: Value = True,
    retstep: Value = False,
    dtype: Value = None,
) -> Value:
    count, has_end = heap.constant_call(operator.index, heap.plain(trace, num)), heap.plain(trace, endpoint)
    is_single = any(scalars.lift(trace, each).dtype is DType.FLOAT32 for each in (start, stop))
    if count < 2 or is_single or any(map(scalars.is_cupy_number, (start, stop))):
        raise Unsupported("`linspace` is captured for two or more points, between numbers of 64 bits")
    ends = [scalars.apply(trace, np.float64, [each]) for each in (stop, start)]
    step = scalars.apply(
        trace, operator.truediv, [scalars.apply(trace, operator.sub, ends), count - bool(has_end)]
    )
    last, first, spacing = (Term(arrays.given(trace, each, DType.FLOAT64)) for each in (*ends, step))
    place = Term(expressions.position(0))
    value = place.astype(DType.FLOAT64) * spacing + first
    value = select(place.equals(count - 1), last, value) if has_end else value
    result = arrays.computed(trace, "linspace", value.expr, (count,), device)
    if dtype is not None and arrays.named_dtype(trace, dtype).is_int:
        result = elementwise.operate(trace, np.floor, [result])
    result = as_array(trace, device, result, dtype)
    return (result, step) if heap.plain(trace, retstep) else result


def open_grid(trace: Trace, device: Device, shape: Shape) -> tuple[Array, ...]:
    """For each axis its indices, in an array that has one point along the others."""
    return tuple(
        arrays.computed(
            trace,
            "arange",
            expressions.position(axis),
            tuple(size if n == axis else 1 for n in range(len(shape))),
            device,
        )
        for axis, size in enumerate(shape)
    )


def _indices(trace: Trace, device: Device, dimensions: Value, *, sparse: Value = False) -> Value:
    shape = heap.constant_call(np.broadcast_shapes, heap.constant_call(tuple, heap.plain(trace, dimensions)))
    axes = open_grid(trace, device, shape)
    if heap.plain(trace, sparse):
        return axes
    repeated = (Array(views.broadcast(each.view, shape), is_whole=False) for each in axes)
    return from_values(trace, device, tuple(repeated))


def _meshgrid(
    trace: Trace, *vectors: Value, sparse: Value = False, indexing: Value = "xy"
) -> tuple[Array, ...]:
    given, order = list(map(arrays.required, vectors)), heap.plain(trace, indexing)
    if (
        order not in ("xy", "ij")
        or len(given) > heap.MOST_DIMENSIONS
        or any(len(v.view.shape) != 1 for v in given)
    ):
        raise Unsupported("`meshgrid` is captured for up to five vectors")
    places = list(range(len(given)))
    places[:2] = places[:2] if order == "ij" else places[:2][::-1]
    shape = tuple(given[place].view.size for place in places)

    def spread(vector: Array, place: int) -> Array:
        view = views.rearranged(vector.view, [0 if n == place else None for n in range(len(given))])
        view = view if heap.plain(trace, sparse) else views.broadcast(view, shape)
        value = reading.expression_of(trace, Array(view, vector.version, is_whole=False), inlines=True)
        return arrays.computed(trace, "meshgrid", value, view.shape, arrays.device_of(trace, vector))

    return tuple(map(spread, given, places))


def _grid_points(trace: Trace, device: Device, part: slice, dtype: DType) -> Array:
    """What a slice stands for in a grid. An imaginary step is a count of points.

    They are the start plus multiples of the step, which `arange` and `linspace` round in other ways.
    """
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    span = heap.constant_call(operator.sub, part.stop, start)
    if isinstance(step, complex):
        count = int(abs(step))
        step = span / max(count - 1, 1)
    else:
        count = heap.constant_call(lambda: math.ceil(span / step))
    if count < 1:
        raise Unsupported("the grid is empty")
    first, spacing = (Term(arrays.given(trace, each, dtype)) for each in (start, step))
    value = Term(expressions.position(0)).astype(dtype) * spacing + first
    return arrays.computed(trace, "arange", value.expr, (count,), device)


def grid_of(trace: Trace, parts: Sequence[Value], device: Device, is_sparse: bool) -> Value:
    """`mgrid[parts]`, or if sparse `ogrid[parts]`."""
    ends = [end for part in parts if isinstance(part, slice) for end in (part.start, part.stop, part.step)]
    if len(parts) < 2 or len(ends) < 3 * len(parts) or any(isinstance(end, np.generic) for end in ends):
        raise Unsupported("a grid is captured for two or more slices of Python's numbers")
    dtype = DType.FLOAT64 if any(isinstance(end, float | complex) for end in ends) else DType.INT64
    vectors = (_grid_points(trace, device, part, dtype) for part in parts)
    axes = _meshgrid(trace, *vectors, sparse=is_sparse, indexing="ij")
    if not is_sparse:
        return from_values(trace, device, axes)
    return axes if device is Device.CPU else heap.new_list(trace, axes)  # as in CuPy


MAKERS: dict[Any, Handler] = {
    np.array: _array,
    np.asarray: as_array,
    np.ascontiguousarray: _contiguous,
    np.arange: _arange,
    np.linspace: _linspace,
    np.indices: _indices,
}
"""These are also told whose function it is, by its device."""
FUNCTIONS: dict[Any, Handler] = {np.meshgrid: _meshgrid}
