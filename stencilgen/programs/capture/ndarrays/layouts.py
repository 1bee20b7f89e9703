"""Finds the order in memory that NumPy gives a new array, by asking it about tiny arrays of the same orders.

That order decides whether a later `reshape` or `ravel` is a view or a copy.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.programs.arrays.expressions import Shape
from stencilgen.programs.capture.ndarrays import arrays, reading
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, TracedSlice, Value

Order = tuple[int, ...] | range
"""An array's axes, from the largest stride down."""


def of_elementwise(trace: Trace, operands: Sequence[Array], shape: Shape, usual: Order) -> Order:
    def result(*probes: Any) -> Any:
        return np.nditer([*probes, None]).operands[-1]

    return _order(trace, result, operands, shape, usual)


def of_concatenation(trace: Trace, parts: Sequence[Array], axis: int, shape: Shape, usual: Order) -> Order:
    return _order(trace, lambda *probes: np.concatenate(probes, axis), parts, shape, usual)


def of_gather(trace: Trace, array: Array, key: Sequence[Value], shape: Shape) -> Order:
    """That of `array[key]`, where the key has arrays of integers."""

    def result(probe: Any, *indices: Any) -> Any:
        remaining = iter(indices)

        def simplified(part: Value) -> Any:
            if isinstance(part, Array | slice | TracedSlice):
                return next(remaining) if isinstance(part, Array) else slice(None)
            return part if part is None or part is ... else 0

        return probe[tuple(map(simplified, key))]

    operands = [array, *(part for part in key if isinstance(part, Array))]
    return _order(trace, result, operands, shape, range(len(shape)))


def in_c_order(trace: Trace, value: Value) -> Value:
    """A number, or a new array with the same values in C's order."""
    if not isinstance(value, Array) or (value.is_whole and arrays.is_contiguous(trace, value)):
        return value
    elements = reading.expression_of(trace, value, inlines=True)
    return arrays.computed(trace, "copy", elements, value.view.shape, arrays.device_of(trace, value))


def _order(
    trace: Trace, function: Callable[..., Any], operands: Sequence[Array], shape: Shape, usual: Order
) -> Order:
    """That of the function's result. It is the `usual` one if they differ only in axes of one point."""
    long = [axis for axis in usual if shape[axis] > 1]
    is_empty = not all(each.view.size for each in operands)
    if len(long) < 2 or is_empty or arrays.device_of(trace, operands[0]) is Device.GPU:
        return usual
    strides = function(*(_probe(trace, each) for each in operands)).strides
    order = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
    return usual if [axis for axis in order if shape[axis] > 1] == long else order


def _probe(trace: Trace, array: Array) -> Any:
    """Zeros with at most two points along each axis, which repeat where the array does."""
    shape = tuple(min(size, 2) for size in array.view.shape)
    dense = views.dense_strides(shape, arrays.order_of(trace, array.view))
    own = views.strides_of(array.view, trace.buffers[array.view.slot])
    memory = np.zeros(2 ** len(shape), np.intp)
    strides = [memory.itemsize * stride * bool(moves) for stride, moves in zip(dense, own, strict=True)]
    return np.ndarray(shape, memory.dtype, memory, 0, strides)
