"""Fills the halo of an array, or the halo beyond the walls of a grid's field.

`halo` is one width for I and J, or a width for each of the first axes. A width of 0 leaves its axis alone.
Axes are filled in order, so a corner takes its values from the later one's rule.

`staggered` names the axes along which a field lies on the cells' faces, and so has points on the walls:

    "I"    The interior has one point more than there are cells. Its first and its last are on the walls.
    "-I"   Each cell has its lower face. The upper wall is the first point of the halo.
    "+I"   Each cell has its upper face. The lower wall is the last point of the halo.

These are plain slice assignments, which a program captures as it does the user's own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.errors import ArgumentError, ArgumentTypeError, shown
from stencilgen.programs.distribution import DistributedArray
from stencilgen.runtime.arrays.foreign import dimension_names, unwrap

__all__ = ["antisymmetric", "fixed", "mirror", "periodic", "zero_gradient"]

_FACES = {
    sign + axis: (axis, below, above)
    for axis in "IJK"
    for sign, below, above in (("", 0, 0), ("-", 0, 1), ("+", 1, 0))
}
"""For each entry of `staggered`: its axis, and whether the lower and the upper wall lie in the halo."""
_Span = tuple[int, int, int, int]
"""An axis to fill: its number, the points before its interior, those of the interior, and those after it."""


def periodic(field: Any, halo: int | Sequence[int], *, staggered: str | Sequence[str] = ()) -> None:
    """Each side continues with the opposite one. A grid does this itself, along its periodic axes."""
    array, axes, faces = _located(field, halo, staggered)
    if axes and axes[0][0] < 2 and isinstance(field, DistributedArray):
        raise ArgumentError("the grid has walls along this axis", hint="Make it with `periodic=True`.")
    for axis, low, inner, high in axes:
        size = inner - (axis in faces)  # the two walls are one place
        for done in range(0, max(low, high + inner - size), size):  # a halo may be wider than the interior
            stop, start = low - done, low + size + done
            if (count := min(size, stop)) > 0:
                array[_at(axis, stop - count, stop)] = array[_at(axis, stop + size - count, stop + size)]
            if (count := min(size, low + inner + high - start)) > 0:
                array[_at(axis, start, start + count)] = array[_at(axis, start - size, start - size + count)]


def fixed(
    field: Any, halo: int | Sequence[int], value: Any = 0, *, staggered: str | Sequence[str] = ()
) -> None:
    """Sets the halo to one value, and the points on the walls too."""
    if not isinstance(value, (int, float, np.number, np.bool_)) and getattr(value, "shape", None) != ():
        raise ArgumentTypeError(f"the value of a halo must be one number, not {shown(value)}")
    array, axes, faces = _located(field, halo, staggered)
    for axis, low, inner, _ in axes:
        wall = int(axis in faces)
        array[_at(axis, 0, low + wall)] = value
        array[_at(axis, low + inner - wall, None)] = value


def zero_gradient(field: Any, halo: int | Sequence[int]) -> None:
    """Repeats the outermost point of the interior."""
    array, axes, _ = _located(field, halo, ())
    for axis, low, inner, _high in axes:
        array[_at(axis, 0, low)] = array[_at(axis, low, low + 1)]
        array[_at(axis, low + inner, None)] = array[_at(axis, low + inner - 1, low + inner)]


def mirror(field: Any, halo: int | Sequence[int], *, staggered: str | Sequence[str] = ()) -> None:
    """Reflects the interior in its walls. Unless it is staggered, they lie beyond its outermost points."""
    array, axes, faces = _located(field, halo, staggered)
    _check_reflections(axes, faces, halo)
    for span in axes:
        for target, source in _reflections(span, span[0] in faces):
            array[target] = array[source]


def antisymmetric(field: Any, halo: int | Sequence[int], *, staggered: str | Sequence[str] = ()) -> None:
    """Reflects the interior with the opposite sign, so that the field is 0 on the walls."""
    array, axes, faces = _located(field, halo, staggered)
    _check_reflections(axes, faces, halo)
    if array.dtype == np.bool_:
        raise ArgumentTypeError("a field of bools has no sign", hint="Use `mirror` or `fixed`.")
    for span in axes:
        axis, low, inner, _ = span
        if axis in faces:
            array[_at(axis, low, low + 1)] = 0
            array[_at(axis, low + inner - 1, low + inner)] = 0
        for target, source in _reflections(span, axis in faces):
            array[target] = -array[source]


def _check_reflections(axes: list[_Span], faces: list[int], halo: Any) -> None:
    if [axis for axis, low, inner, high in axes if max(low, high) > inner - (axis in faces)]:
        raise ArgumentError(f"a halo of {halo} is wider than the interior that it would mirror")


def _reflections(span: _Span, has_walls: bool) -> list[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """For each side that has a halo: its index, and that of its mirror image."""
    axis, low, inner, high = span
    first, last = low + has_walls, low + inner - 1 - has_walls  # of the points that are reflected
    sides = []
    if low:
        sides.append((_at(axis, 0, low), _at(axis, first + low - 1, first - 1, -1)))
    if high:
        stop = last - high if last >= high else None
        sides.append((_at(axis, low + inner, None), _at(axis, last, stop, -1)))
    return sides


def _at(axis: int, start: int, stop: int | None, step: int = 1) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(start, stop, step),)


def _located(field: Any, halo: Any, staggered: Any) -> tuple[Any, list[_Span], list[int]]:
    """The array with just this halo, the axes to fill, and those whose interiors end on the walls."""
    if not hasattr(field, "shape"):
        raise ArgumentTypeError(f"a `{type(field).__name__}` is no array, and has no halo to fill")
    order, labels = list(range(len(field.shape))), ["I", "J", "K"]
    if hasattr(field, "__gt_dims__") or hasattr(field, "dims"):
        if (names := dimension_names(field)) is not None:
            order, labels = _named_order(names, len(order)), [name for name in labels if name in names]
        field = unwrap(field)
    across_count = len([name for name in labels[: len(order)] if name != "K"])
    widths = list(halo) if isinstance(halo, (tuple, list)) else [halo] * across_count
    if len(widths) > len(field.shape) or [n for n in widths if not isinstance(n, (int, np.integer)) or n < 0]:
        hint = "Give a width for I and J, or one for each of the first axes."
        raise ArgumentError(f"Invalid halo for the shape {field.shape}: {shown(halo)}", hint=hint)
    walls = _walls_in_halo(staggered, labels[: len(order)])
    if isinstance(field, DistributedArray):
        grid, across = field.grid, [*widths, 0, 0]
        if across[0] > grid.halo[0] or across[1] > grid.halo[1]:
            raise ArgumentError(f"a halo of {halo} is wider than the grid's, which is {grid.halo}")
        i, j = grid.halo[0] - across[0], grid.halo[1] - across[1]
        padded = field.padded
        field = padded[i : padded.shape[0] - i, j : padded.shape[1] - j]
        widths = [0 if axis < 2 and grid.periodic[axis] else width for axis, width in enumerate(widths)]
    axes = []
    for place, width in enumerate(widths):
        if width:
            below, above = walls.get(place, (0, 0))
            size = field.shape[order[place]] - 2 * width
            if size < 1 or (place in walls and size + below + above < 2):
                raise ArgumentError(f"a halo of {halo} leaves no interior in the shape {field.shape}")
            axes.append((order[place], width - below, size + below + above, width - above))
    return field, axes, [order[place] for place in walls]


def _walls_in_halo(staggered: Any, labels: list[str]) -> dict[int, tuple[int, int]]:
    """For the staggered axes, by their places among `labels`: whether each wall lies in the halo."""
    walls = {}
    for entry in staggered if isinstance(staggered, (tuple, list)) else [staggered]:
        axis, below, above = _FACES.get(entry, ("", 0, 0)) if isinstance(entry, str) else ("", 0, 0)
        places = [place for place, label in enumerate(labels) if label == axis]
        if not places or places[0] in walls:
            hint = 'Give "I", "-I" or "+I", the same for J or K, or a tuple of them with each axis once.'
            raise ArgumentError(f"Invalid `staggered` for this field: {shown(staggered)}", hint=hint)
        walls[places[0]] = (below, above)
    return walls


def _named_order(names: list[str], ndim: int) -> list[int]:
    """Where I, J, K and the other dimensions are, in that order."""
    known = ["I", "J", "K", *map(str, range(len(names)))]
    others = [name for name in names if name not in known]
    if len(set(names)) != ndim or len(names) != ndim or (others and not {"I", "J"} <= set(names)):
        raise ArgumentError(
            f"the dimensions {', '.join(names)} do not say where the halo is",
            hint="Use `stencilgen.name_axes`, or pass the bare array to match them by position.",
        )
    return [names.index(name) for name in (*known, *others) if name in names]
