"""repeat: old[...] = u; u[1:-1] = f(old)  ->  repeat: b[...] = a; b[1:-1] = f(a); a[...] = b; a[1:-1] = f(b)

After a copy of a whole array, the two buffers can trade names. The copy then goes to the array that is about
to be overwritten, so most of it is dead.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.ir import views
from stencilgen.ir.program import (
    Control,
    Copy,
    Step,
    View,
    cycles,
)
from stencilgen.ir.renaming import Placement
from stencilgen.programs.planning.slots import (
    Places,
    Slots,
    before_ways_out,
    moved,
    writes_of,
)

_LONGEST_PERIOD = 3


class Rotation(NamedTuple):
    """By their places in a trip, the target and the source of each copy after which names are traded."""

    copies: dict[int, tuple[int, int]]

    @property
    def slots(self) -> set[int]:
        return {slot for pair in self.copies.values() for slot in pair}

    @property
    def period(self) -> int:
        """The trips after which each array is in its own buffer again."""
        holders = {slot: slot for slot in self.slots}
        for target, source in self.copies.values():
            holders[target], holders[source] = holders[source], holders[target]
        return math.lcm(*map(len, cycles(holders.items())))

    def apply(self, body: Places, trip: int, slots: Slots) -> None:
        """Renames the slots in a round, each of whose trips has so many places."""
        holders = {slot: slot for slot in sorted(self.slots)}
        equal: list[tuple[int, int]] = []
        for place, own in enumerate(body):
            written = {part.slot for part in writes_of(own)}
            equal = [pair for pair in equal if written.isdisjoint(pair)]
            if pair := self.copies.get(place % trip):
                target, source = pair
                holders[target], holders[source] = holders[source], holders[target]
                body[place] = [replace(_copy(holders[source], holders[target], slots), span=own[0].span)]
                equal.append(pair)
            elif away := {slot: holder for slot, holder in holders.items() if slot != holder}:
                own = moved(own, {slot: Placement(holder) for slot, holder in away.items()})
                if any(isinstance(step, Control) for step in own):
                    own = list(before_ways_out(own, _going_home(away, equal, slots)))
                body[place] = own


def find_rotation(trip: Sequence[Step], slots: Slots, taken: set[int]) -> Rotation:
    """The copies of whole arrays whose sources the trip mostly overwrites. Slots in `taken` are left out."""
    overwritten = {part.slot for part in writes_of(trip) if slots.is_most(part)}
    found = Rotation({})
    for place, step in enumerate(trip):
        if (pair := _whole_copy(step, slots)) and pair[1] in overwritten:
            longer = Rotation(found.copies | {place: pair})
            if (taken | slots.fixed).isdisjoint(pair) and longer.period <= _LONGEST_PERIOD:
                found = longer
    return found


def _whole_copy(step: Step, slots: Slots) -> tuple[int, int] | None:
    """Its target and source, if it copies one whole buffer to another."""
    if not (isinstance(step, Copy) and isinstance(step.source, View)):
        return None
    is_whole = slots.is_whole(step.target) and slots.is_whole(step.source)
    return (step.target.slot, step.source.slot) if is_whole else None


def _copy(target: int, source: int, slots: Slots) -> Copy:
    shape = slots.buffers[target].shape
    return Copy(views.whole(target, shape), views.whole(source, shape))


def _going_home(holders: Mapping[int, int], equal: Iterable[tuple[int, int]], slots: Slots) -> list[Step]:
    """Copies each array from its holder to its own buffer.

    The last copy between two arrays that are still `equal` is made again here, so that this way out does not
    keep the one in the trip alive.
    """
    found: list[Step] = []
    for target, source in equal:
        found.append(_copy(holders.get(source, source), holders.get(target, target), slots))
    pairs = [set(pair) for pair in equal]
    for cycle in cycles(holders.items()):
        if set(cycle) not in pairs:
            spare = slots.add_like(cycle[0], "spare")
            order = [spare, *cycle, spare]
            found += [_copy(target, source, slots) for target, source in itertools.pairwise(order)]
    return found
