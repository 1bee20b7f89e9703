"""Slicing views, as NumPy does."""

from collections.abc import Sequence

from stencilgen.ir.program import Buffer, Dim, Part, View


def whole(slot: int, shape: tuple[int, ...]) -> View:
    return View(slot, tuple(Dim(0, 1, axis) for axis in range(len(shape))), shape)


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


def rearranged(view: View, axes: Sequence[int | None]) -> View:
    """Puts the axes in this order. None adds an axis of one point, and one that is left out is dropped."""
    places = {axis: place for place, axis in enumerate(axes) if axis is not None}
    dims = (Dim(d.start, d.step, places[d.axis]) if d.axis in places else Dim(d.start) for d in view.dims)
    return View(view.slot, tuple(dims), tuple(1 if axis is None else view.shape[axis] for axis in axes))


def broadcast(view: View, shape: tuple[int, ...]) -> View:
    """The shapes must fit."""
    extra = len(shape) - len(view.shape)
    axes = [
        n - extra if n >= extra and view.shape[n - extra] == size else None for n, size in enumerate(shape)
    ]
    return rearranged(view, axes)._replace(shape=shape)


def part_of(view: View) -> Part:
    def indices(dim: Dim) -> range:
        count = 1 if dim.axis is None else view.shape[dim.axis]
        if count <= 1:
            return range(dim.start, dim.start + count)
        first, last = sorted((dim.start, dim.start + (count - 1) * dim.step))
        return range(first, last + 1, abs(dim.step))

    return Part(view.slot, tuple(map(indices, view.dims)))


def offset_of(view: View, buffer: Buffer) -> int:
    """In elements, from the buffer's first to the view's."""
    return sum(dim.start * stride for dim, stride in zip(view.dims, buffer.strides, strict=True))


def strides_of(view: View, buffer: Buffer) -> tuple[int, ...]:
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
