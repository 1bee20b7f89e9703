"""Slicing views, as NumPy does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.ir.boxes import Box
from stencilgen.ir.program import BufferPart, Dim, ProgramBuffer, View


def whole(slot: int, shape: tuple[int, ...]) -> View:
    return View(slot, tuple(Dim(0, 1, axis) for axis in range(len(shape))), shape)


def of_box(slot: int, box: Box) -> View:
    dims = (Dim(indices.start, indices.step, axis) for axis, indices in enumerate(box))
    return View(slot, tuple(dims), tuple(map(len, box)))


def indexed(view: View, key: object) -> tuple[View, bool]:
    """Basic indexing. Also says whether NumPy would give a number for it."""
    parts: list[Any] = list(key) if type(key) is tuple else [key]
    for part in parts:
        is_basic = part is None or part is ... or isinstance(part, slice | int | np.integer)
        if not is_basic or isinstance(part, bool):
            raise TypeError(f"a `{type(part).__name__}` is the index of an array")
    dots = [n for n, part in enumerate(parts) if part is ...]
    missing = len(view.shape) - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or len(dots) > 1:
        raise IndexError("too many indices")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * missing
    taken = [part for part in parts if part is not None]
    try:
        chosen = [range(size)[part] for size, part in zip(view.shape, taken, strict=True)]
    except IndexError:
        raise IndexError(f"the index {key} is out of bounds for the shape {view.shape}") from None
    kept = iter(range(len(view.shape)))
    axes = [None if part is None else next(kept) for part in parts if part is None or isinstance(part, slice)]
    found = rearranged(select(view, chosen), axes)
    return found, not found.shape and not dots


def select(view: View, chosen: Sequence[range | int]) -> View:
    """Takes a range of each axis, or one point, which drops the axis."""
    kept = {axis: place for place, axis in enumerate(n for n, c in enumerate(chosen) if isinstance(c, range))}

    def cut(dim: Dim) -> Dim:
        if dim.axis is None:
            return dim
        if isinstance(part := chosen[dim.axis], range):
            step = dim.step * part.step if len(part) > 1 else dim.step
            return Dim(dim.start + part.start * dim.step, step, kept[dim.axis])
        return Dim(dim.start + part * dim.step)

    return View(view.slot, tuple(map(cut, view.dims)), tuple(len(c) for c in chosen if isinstance(c, range)))


def advanced(dims: Sequence[Dim], points: Sequence[int]) -> tuple[Dim, ...]:
    """The dimensions of a view that starts so many points further along its first axes."""
    by_axis: dict[int | None, int] = dict(enumerate(points))
    return tuple(Dim(start + step * by_axis.get(axis, 0), step, axis) for start, step, axis in dims)


def indices_within(dim: Dim, view: View, points: range) -> range:
    """The indices along a view's axis at which `dim` lies between the first and the last of `points`."""
    if dim.axis is None:
        return range(dim.start in points)
    near, far = (points[0], points[-1]) if dim.step > 0 else (points[-1], points[0])
    first, last = -((dim.start - near) // dim.step), (far - dim.start) // dim.step
    return range(max(first, 0), min(last + 1, view.shape[dim.axis]))


def selection_within(view: View, box: Box) -> list[range] | None:
    """What to `select` of a view to keep the first dimensions within `box`; None if nothing is left."""
    chosen = list(map(range, view.shape))
    for dim, points in zip(view.dims, box, strict=False):
        if not (indices := indices_within(dim, view, points)):
            return None
        if dim.axis is not None:
            chosen[dim.axis] = indices
    return chosen


def rearranged(view: View, axes: Sequence[int | None]) -> View:
    """Puts the axes in this order. None adds an axis of one point, and one that is left out is dropped."""
    places = {axis: place for place, axis in enumerate(axes) if axis is not None}
    dims = (Dim(d.start, d.step, places[d.axis]) if d.axis in places else Dim(d.start) for d in view.dims)
    return View(view.slot, tuple(dims), tuple(1 if axis is None else view.shape[axis] for axis in axes))


def probe(view: View) -> Any:
    """An array of a view's shape, whose strides number its axes. It has no elements to read."""
    return np.lib.stride_tricks.as_strided(np.empty(0, np.int8), view.shape, range(1, len(view.shape) + 1))


def turned(view: View, result: Any) -> View:
    """The view with its axes moved, flipped, added or dropped, as those of its `probe` are in `result`."""
    strides = [stride if size > 1 else 0 for size, stride in zip(result.shape, result.strides, strict=True)]
    sources = [abs(stride) - 1 if stride else None for stride in strides]
    if result.shape[:2] == view.shape[:2] and result.strides[:2] == (1, 2) and {0, 1}.isdisjoint(sources[2:]):
        sources[:2] = 0, 1  # a grid's field keeps its I and J, even if they have one point
    flipped = {-stride - 1 for stride in strides if stride < 0}
    chosen = [range(size)[:: -1 if axis in flipped else 1] for axis, size in enumerate(view.shape)]
    return rearranged(select(view, chosen), sources)


def can_broadcast(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(wanted), strict=False)
    return len(shape) <= len(wanted) and all(size in (1, other) for size, other in pairs)


def broadcast(view: View, shape: tuple[int, ...]) -> View:
    """Repeats a view to fill `shape`, which it must fit."""
    extra = len(shape) - len(view.shape)
    kept = {extra + n: n for n, size in enumerate(view.shape) if size == shape[extra + n]}
    axes = [kept.get(n) for n in range(len(shape))]
    return rearranged(view, axes)._replace(shape=shape)


def repeats(view: View) -> bool:
    """Whether several of its points have the same element."""
    followed = {dim.axis for dim in view.dims}
    return any(size > 1 and axis not in followed for axis, size in enumerate(view.shape))


def part_of(view: View) -> BufferPart:
    """The elements of its buffer that a view has."""

    def indices(dim: Dim) -> range:
        count = 1 if dim.axis is None else view.shape[dim.axis]
        if count <= 1:
            return range(dim.start, dim.start + count)
        first, last = sorted((dim.start, dim.start + (count - 1) * dim.step))
        return range(first, last + 1, abs(dim.step))

    return BufferPart(view.slot, tuple(map(indices, view.dims)))


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array without gaps. `order` has its axes from the largest stride down."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], size = size, size * max(shape[axis], 1)
    return tuple(strides)


def offset_of(view: View, buffer: ProgramBuffer) -> int:
    """The number of elements from the buffer's first to the view's."""
    return sum(dim.start * stride for dim, stride in zip(view.dims, buffer.strides, strict=True))


def strides_of(view: View, buffer: ProgramBuffer) -> tuple[int, ...]:
    strides = [0] * len(view.shape)
    for dim, stride in zip(view.dims, buffer.strides, strict=True):
        if dim.axis is not None:
            strides[dim.axis] = dim.step * stride
    return tuple(strides)


def format_view(view: View, name: str) -> str:
    def index(dim: Dim) -> str:
        if dim.axis is None:
            return str(dim.start)
        stop = dim.start + view.shape[dim.axis] * dim.step
        return f"{dim.start}:{stop if stop >= 0 else ''}" + (f":{dim.step}" if dim.step != 1 else "")

    axes = [dim.axis for dim in view.dims if dim.axis is not None]
    order = "" if axes == list(range(len(view.shape))) else f" as axes {tuple(axes)} of {view.shape}"
    return f"{name}[{', '.join(map(index, view.dims))}]{order}"
