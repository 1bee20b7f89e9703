"""Reasoning about ranges whose ends move with the domain's size."""

import itertools
import math
from collections.abc import Collection, Iterable

from stencilgen.ir.boxes import Halo
from stencilgen.ir.nodes import ALL_LEVELS, Bound, I, J, Range, RegionBox
from stencilgen.ir.traversal import Use

_EDGE_WIDTH = 16


def shifted(limits: Range, shift: int, growth: int = 0) -> Range:
    """Moves a range by `shift`, and its bounds that count from the end by a further `growth`."""

    def moved(end: Bound | None) -> Bound | None:
        return end and Bound(end.offset + shift + growth * end.from_end, end.from_end)

    return Range(moved(limits.start), moved(limits.stop))


def accessed_ranges(use: Use, halo: Halo, axis: int) -> list[Range]:
    """Along I or J, the ranges whose common part an access touches if its statement runs on `halo`."""
    low, high = halo[axis]
    ranges = [Range(Bound(low), Bound(high, from_end=True)), *(box[axis] for box in use.boxes)]
    return [shifted(each, use.access.offset[axis]) for each in ranges]


def may_meet(ranges: Iterable[Range], min_size: int = 1) -> bool:
    """True if, on some axis of at least `min_size` points, one point lies in all of the ranges."""
    ranges = list(ranges)
    smallest, largest = max(min_size, 1), math.inf
    for start in (each.start for each in ranges if each.start):
        for stop in (each.stop for each in ranges if each.stop):
            if start.from_end == stop.from_end and start.offset >= stop.offset:
                return False
            if stop.from_end and not start.from_end:
                smallest = max(smallest, start.offset - stop.offset + 1)
            if start.from_end and not stop.from_end:
                largest = min(largest, stop.offset - start.offset - 1)
    return smallest <= largest


def never_after(first: Bound | None, second: Bound | None, min_size: int) -> bool:
    """True if `first <= second` on every axis of at least `min_size` points."""
    assert first and second
    smallest = max(min_size, 1)
    return first.from_end <= second.from_end and first.at(smallest) <= second.at(smallest)


def covers_levels(outer: Range, inner: Range, min_levels: int) -> bool:
    """True if each level of the domain that lies in `inner` always lies in `outer`."""
    return (outer.start == ALL_LEVELS.start or never_after(outer.start, inner.start, min_levels)) and (
        outer.stop == ALL_LEVELS.stop or never_after(inner.stop, outer.stop, min_levels)
    )


def pieces_of(ranges: Collection[Range], min_size: int) -> dict[Range, set[Range]] | None:
    """Cuts each range at the ends of all the others, if those have one order on every axis."""
    ends = sorted({end for each in ranges for end in (each.start, each.stop)}, key=_rank)
    is_inverted = any(_rank(each.start) > _rank(each.stop) for each in ranges)
    if is_inverted or not all(never_after(*pair, min_size) for pair in itertools.pairwise(ends)):
        return None
    pieces = list(itertools.starmap(Range, itertools.pairwise(ends)))
    return {each: set(pieces[ends.index(each.start) : ends.index(each.stop)]) for each in ranges}


def rejoined(pieces: Iterable[Range]) -> list[Range]:
    """Some of those pieces in rising order, with neighbours made one."""
    joined: list[Range] = []
    for each in in_rising_order(pieces):
        is_next = joined and joined[-1].stop == each.start
        joined.append(Range(joined.pop().start, each.stop) if is_next else each)
    return joined


def in_rising_order(pieces: Iterable[Range]) -> list[Range]:
    return sorted(pieces, key=lambda each: _rank(each.start))


def _rank(end: Bound | None) -> tuple[bool, int]:
    assert end
    return end.from_end, end.offset


def may_leave_domain(levels: Range, shift: int) -> bool:
    """True unless these levels, moved by `shift`, surely lie in the domain."""
    moved = shifted(levels, shift)
    start, stop = moved.start, moved.stop
    assert start and stop
    if shift < 0:
        return start.from_end or start.offset < 0
    return shift > 0 and (not stop.from_end or stop.offset > 0)


def is_at_edge(limits: Range) -> bool:
    """True for a range that stays within a few points of one edge, however large the domain is."""
    start, stop = limits.start, limits.stop
    is_low = stop is not None and not stop.from_end and stop.offset <= _EDGE_WIDTH
    is_high = start is not None and start.from_end and start.offset >= -_EDGE_WIDTH
    return is_low or is_high


def edge_axes(boxes: Iterable[RegionBox]) -> frozenset[int]:
    """The axes along which nested regions keep to an edge: one for a side, and both for a corner."""
    return frozenset(axis for box in boxes for axis in (I, J) if is_at_edge(box[axis]))


def is_thin(limits: Range, most: int = 2) -> bool:
    """True for a range of at most so many points, whatever the domain."""
    start, stop = limits.start, limits.stop
    return bool(start and stop and start.from_end == stop.from_end and stop.offset - start.offset <= most)
