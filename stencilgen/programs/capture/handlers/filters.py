"""Handlers for SciPy's convolutions with small kernels. Each is a weighted sum of views of a padded array."""

import functools
import operator
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Call
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.handlers import neighbours
from stencilgen.programs.capture.ndarrays import arrays, creation, reading
from stencilgen.programs.capture.numbers.terms import Term, select
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Handler, Unsupported, Value

_MOST_WEIGHTS = 49
_PAD_MODES = {
    "constant": "constant",
    "nearest": "edge",
    "wrap": "wrap",
    "reflect": "symmetric",
    "mirror": "reflect",
}
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "reflect"}
"""For those of `scipy.signal`, the modes of `scipy.ndimage`."""


def _neighbours(
    trace: Trace, image: Value, sizes: tuple[int, ...], mode: Value, fill: Value
) -> dict[tuple[int, ...], Term]:
    """For each place in a kernel of these sizes, what it covers when its centre is on each element."""
    shape, pad_mode = arrays.required(image).view.shape, _PAD_MODES.get(str(heap.plain(trace, mode)))
    fits = len(sizes) == len(shape) and all(n % 2 and n <= m for n, m in zip(sizes, shape, strict=True))
    if not (
        fits and pad_mode and heap.plain(trace, fill) == 0 and arrays.device_of(trace, image) is Device.CPU
    ):
        raise Unsupported("a filter is fused for a kernel of odd sizes, and with 0 for a constant boundary")
    trace.require_quiet()
    padded = neighbours.pad(trace, image, tuple((n // 2, n // 2) for n in sizes), pad_mode)

    def shifted(place: tuple[int, ...]) -> Term:
        key = tuple(slice(start, start + size) for start, size in zip(place, shape, strict=True))
        return Term(reading.expression_of(trace, arrays.index(trace, padded, key)[0]))

    return {place: shifted(place) for place in np.ndindex(sizes)}


def _kernel(trace: Trace, weights: Value) -> Array:
    kernel = creation.as_array(trace, Device.CPU, weights)
    if not 0 < kernel.view.size <= _MOST_WEIGHTS or not kernel.view.shape:
        raise Unsupported(f"a filter is fused for up to {_MOST_WEIGHTS} weights")
    return kernel


def _weights(trace: Trace, kernel: Array, dtype: DType) -> Iterator[Term]:
    for place in np.ndindex(kernel.view.shape):
        yield Term(arrays.given(trace, arrays.get_item(trace, kernel, place), dtype))


def _image(trace: Trace, name: str, value: Term, like: Array) -> Array:
    return arrays.computed(trace, name, value.expr, like.view.shape, Device.CPU)


def _correlate(
    is_flipped: bool,
    trace: Trace,
    input: Value,
    weights: Value,
    *,
    mode: Value = "reflect",
    cval: Value = 0.0,
) -> Array:
    """`ndimage` adds in double precision, and skips the weights that are next to nothing."""
    kernel, dtype = _kernel(trace, weights), arrays.dtype_of(trace, arrays.required(input))
    if dtype is DType.BOOL:
        raise Unsupported("a filter is not fused for truths")
    values = _neighbours(trace, input, kernel.view.shape, mode, cval).values()
    factors = list(_weights(trace, kernel, DType.FLOAT64))[:: -1 if is_flipped else 1]
    total = factors[0].constant(0)
    for value, factor in zip(values, factors, strict=True):
        # Unlike a select, this leaves a weight of zero its derivative.
        counts = select(abs(factor) > sys.float_info.epsilon, factor, 0)
        total += Term(
            Call(Op.IF_SEEDED, (counts.expr, (value.astype(DType.FLOAT64) * factor).expr), total.dtype)
        )
    return _image(trace, "convolve" if is_flipped else "correlate", total.astype(dtype), input)


def _laplace(trace: Trace, input: Value, *, mode: Value = "reflect", cval: Value = 0.0) -> Array:
    rank, dtype = len(arrays.required(input).view.shape), arrays.dtype_of(trace, input)
    if not (dtype.is_float and 0 < rank <= 3):
        raise Unsupported("`laplace` is fused for floats, in up to three dimensions")
    values = _neighbours(trace, input, (3,) * rank, mode, cval)

    def along(axis: int) -> Term:
        places = ((*[1] * axis, n, *[1] * (rank - axis - 1)) for n in range(3))
        before, centre, after = (values[place].astype(DType.FLOAT64) for place in places)
        return (centre * -2 + (before + after)).astype(dtype)

    return _image(trace, "laplace", functools.reduce(operator.add, map(along, range(rank))), input)


def _convolve_2d(
    trace: Trace, in1: Value, in2: Value, mode: Value = "full", boundary: Value = "fill", fillvalue: Value = 0
) -> Array:
    kernel = _kernel(trace, in2)
    given = (arrays.dtype_of(trace, each).numpy for each in (arrays.required(in1), kernel))
    dtype = arrays.named_dtype(trace, np.result_type(*given))
    if heap.plain(trace, mode) != "same" or len(kernel.view.shape) != 2 or dtype is DType.BOOL:
        raise Unsupported("`convolve2d` is fused for matrices of numbers, in the mode 'same'")
    edges = _BOUNDARIES.get(str(heap.plain(trace, boundary)))
    values = reversed(_neighbours(trace, in1, kernel.view.shape, edges, fillvalue).values())
    terms = (
        value.astype(dtype) * factor
        for value, factor in zip(values, _weights(trace, kernel, dtype), strict=True)
    )
    return _image(trace, "convolve2d", functools.reduce(operator.add, terms), in1)


_HANDLERS: dict[tuple[str, str], Handler] = {
    ("scipy.ndimage", "correlate"): functools.partial(_correlate, False),
    ("scipy.ndimage", "convolve"): functools.partial(_correlate, True),
    ("scipy.ndimage", "laplace"): _laplace,
    ("scipy.signal", "convolve2d"): _convolve_2d,
}


def handler_of(function: Any) -> Handler | None:
    """Looks only in modules that the model has imported."""
    found = (
        h for (home, name), h in _HANDLERS.items() if getattr(sys.modules.get(home), name, None) is function
    )
    return next(found, None)
