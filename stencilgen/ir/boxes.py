"""Boxes of indices and their algebra: hulls, intersections, shifts, differences and containment.

A `Box` is the form to compute with. `Window` and `Halo` give a box by its ends alone, because a kernel's
JSON stores halos so, and because bundles find footprints on symbolic sizes, which a `range` cannot hold.
"""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from stencilgen.ir.nodes import I, J, RegionBox
from stencilgen.ir.sizes import AxisPosition

Interval = tuple[int, int]
"""The points `start <= n < stop`."""
Box = tuple[range, ...]
"""Rising indices along each axis. They may have steps."""
Window = tuple[Interval, Interval, Interval]
"""For I, J and K, an interval that counts from the domain's first point."""
Halo = tuple[Interval, Interval]
"""For I and J, `(low, high)` stands for the points `low <= n < size + high`."""
NO_HALO: Halo = ((0, 0), (0, 0))

_End = TypeVar("_End", int, AxisPosition)


def hull(intervals: Iterable[tuple[_End, _End]]) -> tuple[_End, _End]:
    starts, stops = zip(*intervals, strict=True)
    return min(starts), max(stops)


def merged(intervals: Iterable[tuple[_End, _End]]) -> list[tuple[_End, _End]]:
    """The same points, in rising intervals that do not touch."""
    joined: list[tuple[_End, _End]] = []
    for start, stop in sorted(intervals):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


def covered(whole: tuple[_End, _End], parts: Iterable[tuple[_End, _End]]) -> bool:
    """True if each point of `whole` lies in one of `parts`."""
    return whole[0] >= whole[1] or any(a <= whole[0] and whole[1] <= b for a, b in merged(parts))


def window_hull(windows: Iterable[Window]) -> Window:
    along_i, along_j, along_k = map(hull, zip(*windows, strict=True))
    return along_i, along_j, along_k


def join(first: Halo, second: Halo) -> Halo:
    """The hull of two halos. It is spelled out, since finding extents spends much of its time here."""
    (a, b), (c, d) = first
    (e, f), (g, h) = second
    return (min(a, e), max(b, f)), (min(c, g), max(d, h))


def moved(halo: Halo, offset: Sequence[int]) -> Halo:
    (a, b), (c, d) = halo
    return (a + offset[I], b + offset[I]), (c + offset[J], d + offset[J])


def columns_in(
    halo: Halo, regions: Iterable[RegionBox], sizes: Sequence[int]
) -> tuple[Interval, Interval] | None:
    """Along I and J, the part of a domain and its halo that lies in all the regions, if there is one."""
    along_i = halo[I][0], sizes[I] + halo[I][1]
    along_j = halo[J][0], sizes[J] + halo[J][1]
    for region in regions:
        along_i = region[I].clip(*along_i, sizes[I])
        along_j = region[J].clip(*along_j, sizes[J])
    return (along_i, along_j) if along_i[0] < along_i[1] and along_j[0] < along_j[1] else None


def as_box(window: Iterable[Interval]) -> Box:
    return tuple(range(start, stop) for start, stop in window)


def volume(box: Box) -> int:
    return math.prod(map(len, box))


def shift(indices: range, distance: int) -> range:
    return range(indices.start + distance, indices.stop + distance, indices.step)


def within(indices: range, start: int, stop: int) -> range:
    """Those of the indices that lie in `start:stop`."""
    first, last = (max(0, -((indices.start - end) // indices.step)) for end in (start, stop))
    return indices[first:last]


def boxes_meet(first: Box, second: Box) -> bool:
    for a, b in zip(first, second, strict=True):
        if a.start >= b.stop or b.start >= a.stop or not (a and b):
            return False
        if a.step * b.step > 1 and not any(n in b for n in within(a, b.start, b.stop)[: b.step]):
            return False
    return True


def any_meet(first: Sequence[Box], second: Sequence[Box]) -> bool:
    return any(boxes_meet(a, b) for a in first for b in second)


def covers(outer: Box, inner: Box) -> bool:
    return all(map(_holds, outer, inner))


def _holds(outer: range, inner: range) -> bool:
    return not inner or (inner[0] in outer and inner[-1] in outer and (len(inner) == 1 or inner[1] in outer))


def without(box: Box, other: Box) -> list[Box]:
    """Boxes that hold all of `box` outside `other`, and nothing more unless their steps interleave."""
    if not boxes_meet(box, other):
        return [box]
    core = tuple(within(a, b.start, b.stop) for a, b in zip(box, other, strict=True))
    if not covers(other, core):
        return [box]
    pieces = []
    for n, (a, b) in enumerate(zip(box, other, strict=True)):
        for rest in (within(a, a.start, b.start), within(a, b.stop, a.stop)):
            pieces += [(*core[:n], rest, *box[n + 1 :])] if rest else []
    return pieces


def outside(boxes: Iterable[Box], others: Iterable[Box]) -> tuple[Box, ...]:
    """As `without`, for several boxes on each side."""
    rest = tuple(boxes)
    for other in others:
        rest = tuple(piece for box in rest for piece in without(box, other))
    return rest


def box_hull(boxes: Iterable[Box]) -> Box:
    """The smallest box that holds them all."""

    def along(ranges: Sequence[range]) -> range:
        start = min(r.start for r in ranges)
        step = math.gcd(*(r.step * (len(r) > 1) for r in ranges), *(r.start - start for r in ranges))
        return range(start, max(r[-1] for r in ranges) + 1, step or 1)

    return tuple(map(along, zip(*boxes, strict=True)))
