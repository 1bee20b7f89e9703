"""Captures slices whose length changes while the program runs, such as `u[:n]` and `u[k:]`.

Such a slice is the longest that it can be, under a mask. Two are alike if they grow from the same end, and
their lengths are the same sum of variables.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from stencilgen.ir.types import DType
from stencilgen.programs.arrays import expressions
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, index_ranges
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.terms import Term
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Mask, NotStatic, Number, TracedSlice, Value

_CHANGING = "the length of a slice changes while the program runs"


class OpenSlice(NamedTuple):
    """`parts` is the key with the longest slice, which becomes this `axis` of the result."""

    parts: tuple[Value, ...]
    axis: int
    mask: Mask


def find(trace: Trace, array: Array, parts: Sequence[Value]) -> OpenSlice | None:
    """The slice in a key that has just one run-time end, if there is one."""
    places = [
        n for n, part in enumerate(parts) if isinstance(part, TracedSlice) and _has_one_moving_end(part)
    ]
    if not places:
        return None
    place, part = places[0], parts[places[0]]
    if places[1:] or part.step not in (None, 1) or any(isinstance(each, Array) for each in parts):
        raise NotStatic(_CHANGING)
    before = [each for each in parts[:place] if each is not ...]
    indexed = sum(each is not None and each is not ... for each in parts)
    skipped = len(array.view.shape) - indexed if len(before) < place else 0  # by a `...` before the slice
    along = skipped + sum(each is not None for each in before)
    if not 0 <= along < len(array.view.shape):
        raise NotStatic(_CHANGING)
    longest, mask = _masked(trace, array, part, array.view.shape[along])
    axis = skipped + sum(each is None or isinstance(each, slice | TracedSlice) for each in before)
    trace.run_time_forms += 1
    return OpenSlice((*parts[:place], longest, *parts[place + 1 :]), axis, mask)


def _has_one_moving_end(part: TracedSlice) -> bool:
    return isinstance(part.start, Number) != isinstance(part.stop, Number)


def _masked(trace: Trace, array: Array, part: TracedSlice, size: int) -> tuple[slice, Mask]:
    grows_up = isinstance(part.stop, Number)
    moving = part.stop if grows_up else part.start
    fixed = heap.plain(trace, part.start if grows_up else part.stop)
    is_integer = moving.dtype is DType.INT64 and not scalars.is_cupy_number(moving)
    if not is_integer or not index_ranges.lies_in(trace, moving, 0, scalars.LARGEST_INT):
        raise NotStatic(_CHANGING)  # a negative end would count from the back
    farthest = heap.plain(trace, index_ranges.extreme(trace, moving, 1 if grows_up else -1))
    ends = (fixed, farthest) if grows_up else (farthest, fixed)
    indices = heap.constant_call(range(size).__getitem__, slice(*ends))
    if not indices:
        raise NotStatic(_CHANGING)
    start, stop = (indices.start, moving) if grows_up else (moving, indices.stop)
    count = scalars.apply(trace, operator.sub, [stop, start])
    place, length = Term(expressions.position(0)), Term(expressions.given(count.atom))
    truths = place < length if grows_up else place + length >= len(indices)
    made = arrays.computed(trace, "inside", truths.expr, (len(indices),), arrays.device_of(trace, array))
    source = (grows_up, len(indices), trace.integers.form(count.atom)), None
    return slice(indices.start, indices.stop), Mask(made, source, truths.expr, trace.moment())
