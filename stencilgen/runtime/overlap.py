"""Finds arguments that share memory, so that a call gives the result of separate arrays or is refused."""

import itertools
from typing import Any

import numpy as np

from stencilgen.analysis.boxes import phantom, share_memory
from stencilgen.analysis.footprint import Footprint, Window
from stencilgen.errors import ArgumentError
from stencilgen.ir.nodes import K
from stencilgen.reference.memory import Located
from stencilgen.runtime.arguments import CheckedCall
from stencilgen.runtime.arrays import address, byte_span


def spans_overlap(call: CheckedCall, outputs: set[str]) -> list[tuple[str, str]]:
    """Pairs (other field, output) whose arrays lie in overlapping ranges of addresses."""
    spans = {}
    for name, located in call.fields.items():
        start, (low, high) = address(located.array), byte_span(located.array)
        spans[name] = (start + low, start + high)
    return [
        (other, output)
        for output, other in itertools.product(sorted(outputs), spans)
        if other != output and spans[other][0] < spans[output][1] and spans[output][0] < spans[other][1]
    ]


def shared_inputs(call: CheckedCall, outputs: set[str], footprint: Footprint) -> list[tuple[str, str]]:
    """Pairs (input, output) where the output's writes would land on what the input reads."""
    for name in outputs & set(footprint.writes):
        if overlaps_itself(call.fields[name].array):
            raise ArgumentError(
                f"Field '{name}' is written, but some of its elements share memory",
                hint="A broadcast array cannot be an output. Pass a copy.",
            )
    pairs = []
    for other, output in spans_overlap(call, outputs):
        touched, changed = footprint.touched(other), footprint.writes.get(output)
        if touched is None or changed is None:
            continue
        views = (
            _view(call.fields[name], window, footprint)
            for name, window in ((other, touched), (output, changed))
        )
        if share_memory(*views):
            if other in outputs:
                raise ArgumentError(
                    f"Fields '{other}' and '{output}' share memory, and the stencil writes both",
                    hint="Pass separate arrays.",
                )
            pairs.append((other, output))
    return pairs


def are_same_points(first: Located, second: Located) -> bool:
    """True if both fields keep each point of the domain at the same address."""

    def description(located: Located) -> tuple[Any, ...]:
        array, field = located.array, located.field
        start = address(array) + sum(
            n * stride for n, stride in zip(located.origin, array.strides, strict=False)
        )
        return start, array.strides, field.dtype, field.axes, field.data_dims

    return description(first) == description(second)


def _view(located: Located, window: Window, footprint: Footprint) -> np.ndarray[Any, Any]:
    """The window as a NumPy array that is never read, so it may describe a GPU's memory too."""
    array = located.array
    whole = phantom(address(array), array.itemsize, array.shape, array.strides)
    return whole[window_slices(located, window, footprint)]


def window_slices(located: Located, window: Window, footprint: Footprint) -> tuple[slice, ...]:
    is_clamped = located.field.name in footprint.clamped
    return tuple(
        slice(None) if axis == K and is_clamped else slice(origin + window[axis][0], origin + window[axis][1])
        for axis, origin in zip(located.field.axes, located.origin, strict=True)
    )


def overlaps_itself(array: Any) -> bool:
    steps = sorted(
        (abs(stride), size) for stride, size in zip(array.strides, array.shape, strict=True) if size > 1
    )
    if steps and steps[0][0] < array.itemsize:
        return True
    reach = array.itemsize
    for stride, size in steps:
        if stride < reach:
            break
        reach += stride * (size - 1)
    else:
        return False
    # Interleaved axes, as `as_strided` can make: only counting tells.
    offsets = np.sort(sum(np.ix_(*(np.arange(size) * stride for stride, size in steps))), axis=None)
    return bool((np.diff(offsets) < array.itemsize).any())
