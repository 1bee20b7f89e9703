"""Reduces a field over all ranks. A strict sum has the same bits however the field is cut.

Floating-point sums depend on their order only because they round. A strict one first finds the largest
magnitude, and cuts every element into bands of bits below that. A band is so narrow that its sum never
rounds. The bands' sums are then added in a fixed order.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stencilgen.distributed.communicator import Communicator
from stencilgen.ir import build
from stencilgen.ir.nodes import Call, Expr, Literal, Scalar
from stencilgen.ir.operators import function_of
from stencilgen.ir.program import Combine, Compute, Reduce, Step, SumBand, View
from stencilgen.ir.types import DType, Op
from stencilgen.runtime.arrays.buffers import sliced

_PRECISION = 53
_SLAB = 2**16
"""About so many elements are cut into bands at once, outside a plan."""


def shared_reduction(reduce: Reduce, own: View | None, ranks: int, strict: bool) -> list[Step]:
    """One rank's steps for a reduction. `own` is its part of the source, if it has one."""

    def own_step(whole: Reduce) -> Step:
        if own is None:
            return Compute(whole.result, build.neutral(whole.op, whole.result.dtype))
        return replace(whole, source=own)

    def over_ranks(*reductions: Reduce) -> list[Step]:
        combined = [Combine(each.result, each.op, span=each.span) for each in reductions if ranks > 1]
        return [*map(own_step, reductions), *combined]

    result, source, span = reduce.result, reduce.source, reduce.span
    if not (strict and reduce.op is Op.ADD and result.dtype.is_float):
        return over_ranks(reduce)

    def variable(role: str) -> Scalar:
        return Scalar(f"{result.name}.{role}", DType.FLOAT64)

    largest = variable("largest")
    band_of = functools.partial(SumBand, op=Op.ADD, source=source, absolute=reduce.absolute, span=span)
    bands = [band_of(variable(f"bits{bits[0]}"), largest=largest, bits=bits) for bits in _bands(source.size)]
    total = bands[-1].result
    additions = [Compute(total, build.binary(Op.ADD, total, band.result)) for band in reversed(bands[:-1])]
    return [
        *over_ranks(Reduce(largest, Op.MAX, source, absolute=True, span=span)),
        *over_ranks(*bands),
        *additions,
        Compute(result, build.cast(total, result.dtype)),
    ]


def _bands(count: int) -> list[tuple[int, int]]:
    """The bits of each band for a sum of so many elements, counted down from the largest one's first."""
    # All the bits that are dropped together weigh less than the last one of the largest element.
    carries = count.bit_length()
    width = _PRECISION - carries
    return [(start, start + width) for start in range(0, _PRECISION + carries, width)]


def band_sums(part: Any, largest: Any, axes: tuple[int, ...], count: int) -> Any:
    """A rank's sums of each band along some axes, on a new last axis. Each whole sum has `count` elements.

    `largest` has the greatest magnitude in each sum, over all ranks.
    """
    values, is_finite = part.astype(float, copy=False), np.isfinite(largest)
    with np.errstate(all="ignore"):
        bands = (np.where(is_finite, _band(values, largest, bits), values) for bits in _bands(count))
        return np.stack([band.sum(axes, keepdims=True) for band in bands], -1)


class ReductionRunner:
    """Runs the steps of `shared_reduction` one by one, with NumPy or CuPy."""

    def __init__(self, arrays: Mapping[int, Any], communicator: Communicator) -> None:
        self._arrays, self._communicator = arrays, communicator
        self.values: dict[Expr, Any] = {}

    def run(self, step: Reduce | Combine | Compute) -> None:
        with np.errstate(all="ignore"):
            if isinstance(step, Combine):
                value = self._communicator.combine(step.op, self.values[step.result])
            elif isinstance(step, Compute):
                value = self._evaluate(step.value)
            else:
                value = self._reduce(step).item()
            self.values[step.result] = step.result.dtype.numpy.type(value)

    def _evaluate(self, expr: Expr) -> Any:
        if isinstance(expr, Call):
            return function_of(expr.op, expr.dtype)(*map(self._evaluate, expr.args))
        return expr.value if isinstance(expr, Literal) else self.values[expr]

    def _reduce(self, step: Reduce) -> Any:
        part = sliced(self._arrays[step.source.slot], step.source)
        if isinstance(step, SumBand) and math.isfinite(largest := self.values[step.largest]):
            part = part.reshape(1) if not part.ndim else part
            rows = math.ceil(len(part) * _SLAB / part.size)
            slabs = (part[start : start + rows].astype(float) for start in range(0, len(part), rows))
            return sum(_band(slab, largest, step.bits).sum() for slab in slabs)
        if step.op is Op.ADD:
            return part.sum(dtype=float if step.result.dtype.is_float else np.int64)
        if step.absolute:
            return max(abs(part.min()), abs(part.max()))
        return part.min() if step.op is Op.MIN else part.max()


def _band(values: Any, largest: Any, bits: tuple[int, int]) -> Any:
    """As `band` in spans.h."""

    def exponent(words: Any) -> Any:
        return (words >> 52 & 2047).clip(1, None)

    words = values.view(np.int64)
    below = exponent(largest.view(np.int64)) - exponent(words)

    def leading(count: int) -> Any:
        dropped = (below + _PRECISION - count).clip(0, _PRECISION)
        return ((words >> dropped << dropped) * (dropped < _PRECISION)).view(np.float64)

    return leading(bits[1]) - leading(bits[0])
