"""Fetches a field once for steps in a row that read much the same of it.

u[::2] += e; u[1::2] += e[1:] + e[:-1]    one message brings a rank what it needs of `e`, and not three
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.distributed.reads import Fetch
from stencilgen.distributed.shares import Share, Sharer
from stencilgen.ir.boxes import Box, box_hull, volume
from stencilgen.ir.program import Branch, Control, Repeat, Step


class _Group(NamedTuple):
    """One `fetch` for all those of its field by the steps at these places."""

    fetch: Fetch
    places: range


def find_shares(body: Sequence[Step], sharer: Sharer) -> Iterator[tuple[int, Share]]:
    """A rank's share of each step at any depth that is no control flow, with the step's `id`."""
    for is_control, group in itertools.groupby(body, lambda step: isinstance(step, Control)):
        row = list(group)
        if not is_control:
            yield from zip(map(id, row), _shares_in_a_row(row, sharer), strict=True)
        for step in row:
            if isinstance(step, Branch):
                yield from itertools.chain(
                    find_shares(step.then, sharer), find_shares(step.otherwise, sharer)
                )
            elif isinstance(step, Repeat):
                yield from find_shares(step.body, sharer)


def _shares_in_a_row(row: Sequence[Step], sharer: Sharer) -> list[Share]:
    reader, shares, fetches = sharer.reader, [], []
    for step in row:
        known = len(reader.fetches)
        shares.append(sharer.share(step))
        fetches.append(reader.fetches[known:])
    groups = list(_groups(shares, fetches))
    for place, step in enumerate(row):
        active = [group for group in groups if place in group.places]
        starting = (group.fetch for group in active if place == group.places[0])
        exchanges = [replace(each, span=step.span) for fetch in starting for each in reader.prefetch(fetch)]
        if any(fetch.slot in reader.held for fetch in fetches[place]):
            share = sharer.share(step)
            shares[place] = share._replace(steps=(*exchanges, *share.steps))
        for group in (group for group in active if place == group.places[-1]):
            del reader.held[group.fetch.slot]
    return shares


def _groups(shares: Sequence[Share], fetches: Sequence[Sequence[Fetch]]) -> Iterator[_Group]:
    """Joins fetches of a field until it is written, as long as no rank gets more for it."""
    growing: dict[int, _Group] = {}
    counts = Counter[int]()

    def ended(slot: int) -> Iterator[_Group]:
        group, count = growing.pop(slot, None), counts.pop(slot, 0)
        if group and count > 1:
            yield group

    for place, (share, own) in enumerate(zip(shares, fetches, strict=True)):
        for slot in dict.fromkeys(fetch.slot for fetch in own):
            new = [fetch for fetch in own if fetch.slot == slot]
            if (group := growing.get(slot)) and (joined := _joined([group.fetch, *new])):
                growing[slot] = _Group(joined, range(group.places.start, place + 1))
            else:
                yield from ended(slot)
                if not (joined := _joined(new)):
                    continue
                growing[slot] = _Group(joined, range(place, place + 1))
            counts[slot] += len(new)
        for slot in sorted(share.writes):
            yield from ended(slot)
    for slot in list(growing):
        yield from ended(slot)


def _joined(fetches: Sequence[Fetch]) -> Fetch | None:
    """One fetch of boxes without gaps for all of these, unless it would be larger on some rank."""
    hulls: list[Box | None] = []
    for given in zip(*(fetch.boxes for fetch in fetches), strict=True):
        boxes = [box for box in given if box]
        solid = [tuple(range(indices[0], indices[-1] + 1) for indices in box) for box in boxes]
        hulls.append(hull := box_hull(solid) if boxes else None)
        if hull and volume(hull) > sum(map(volume, boxes)):
            return None
    return Fetch(fetches[0].slot, hulls)
