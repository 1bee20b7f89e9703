"""Lets arrays take turns in two or three buffers, so that a time step need not copy them.

A model that updates an array from its own neighbours copies all of it, in one of these ways:

    u[1:-1] = f(u)                        `copies_back.py`: the result has to wait in a temporary
    old = u.copy(); u[1:-1] = f(old)      `rotation.py`, and likewise for `new[1:-1] = f(u); u[:] = new`

Both only rename slots, and a loop does as many trips in one round as bring each array home. So Python finds
every array in its own memory at each pause, and on every way out.
"""

import collections
import itertools
from collections.abc import Sequence
from dataclasses import replace

from stencilgen.ir.program import ProgramIR, Repeat, Step, map_bodies
from stencilgen.ir.renaming import Placement, renamed
from stencilgen.programs.planning.double_buffering.copies_back import alternate, find_copies_back
from stencilgen.programs.planning.double_buffering.idle_swaps import without_idle_swaps
from stencilgen.programs.planning.double_buffering.rotation import find_rotation
from stencilgen.programs.planning.double_buffering.rounds import count_in_rounds
from stencilgen.programs.planning.slots import Slots, shows_arrays

_MOST_STEPS = 100
"""In a trip, for each copy that a longer round saves."""


def double_buffer(program: ProgramIR) -> ProgramIR:
    # Ranks must count their trips alike, so a grid does this before it shares a program.
    return program if program.is_share else with_twins(program)[0]


def with_twins(program: ProgramIR) -> tuple[ProgramIR, dict[int, int]]:
    """The rewritten program, and for each new slot the earlier one that it is like."""
    program = without_idle_swaps(program)
    slots = Slots(program)
    body = _rewritten(program.body, slots)
    return replace(program, buffers=tuple(slots.buffers), body=body), slots.models


def _rewritten(body: Sequence[Step], slots: Slots) -> tuple[Step, ...]:
    places = [_in_rounds(step, slots) or [_inside(step, slots)] for step in body]
    alternate(places, find_copies_back(body, slots), slots)
    return tuple(itertools.chain(*places))


def _inside(step: Step, slots: Slots) -> Step:
    return map_bodies(step, lambda body: _rewritten(body, slots))


def _in_rounds(loop: Step, slots: Slots) -> list[Step]:
    """The steps of a loop that does several trips in a round. Empty if that would save no copy."""
    if not isinstance(loop, Repeat) or any(map(shows_arrays, loop.body)):
        return []
    copies = find_copies_back(loop.body, slots)
    rotation = find_rotation(loop.body, slots, {slot for each in copies for slot in each.slots})
    counts = collections.Counter(each.array for each in copies if each.array_life is None)
    unpaired = sum(count % 2 for count in counts.values())
    saved = unpaired + len(rotation.copies)
    if not saved or len(loop.body) > _MOST_STEPS * saved:
        return []
    period = max(rotation.period, 2 if unpaired else 1)
    counting = count_in_rounds(loop, period, slots.names)
    trip = [_inside(step, slots) for step in loop.body]
    temporaries = slots.lives(loop.body).keys() - rotation.slots

    places: list[list[Step]] = []
    all_copies = list(copies)
    for number in range(period):
        # Each trip has temporaries of its own, so that their lives stay short.
        own = {slot: Placement(slots.add_like(slot, "again")) for slot in temporaries} if number else {}
        all_copies += [each.repeated(len(places), own) for each in copies] if number else []
        places += [[renamed(step, own)] for step in trip]
        places.append(counting.between if number < period - 1 else counting.after)
    alternate(places, all_copies, slots)
    rotation.apply(places, len(trip) + 1, slots)
    return [*counting.before, replace(counting.loop, body=tuple(itertools.chain(*places)), period=period)]
