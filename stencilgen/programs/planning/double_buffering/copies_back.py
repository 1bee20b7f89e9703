"""t = f(u); u[1:-1] = t; s = f(u); u[1:-1] = s  ->  v[1:-1] = f(u); v[edges] = u[edges]; u[1:-1] = f(v)

Of two results that would be copied back to an array, the first goes to a twin and the second straight home.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from stencilgen.ir import views
from stencilgen.ir.boxes import Box, box_hull, outside, shift, volume, without
from stencilgen.ir.nodes import ALL_LEVELS, Access, Assign, K
from stencilgen.ir.program import BufferPart, Copy, Run, Step, View
from stencilgen.ir.renaming import Placement
from stencilgen.ir.span import Span
from stencilgen.programs.planning.slots import (
    Places,
    Slots,
    before_ways_out,
    moved,
    shows_arrays,
    writes_of,
)

_MOST_BOXES = 8
_FURTHEST = 200
"""Steps that are searched for what a value is computed from."""


class CopyBack(NamedTuple):
    """A `temporary` is in use at the places in `life`. At the last it is copied to `box` of `array`.

    If that array is a temporary too, it has an `array_life`.
    """

    array: int
    temporary: int
    box: Box
    life: range
    array_life: range | None

    @property
    def slots(self) -> tuple[int, int]:
        return self.array, self.temporary

    def repeated(self, distance: int, places: Mapping[int, Placement]) -> "CopyBack":
        """The same in a later trip, whose steps stand so much further on and have these slots."""
        array, temporary = (places[slot].slot if slot in places else slot for slot in self.slots)
        array_life = self.array_life and shift(self.array_life, distance)
        return CopyBack(array, temporary, self.box, shift(self.life, distance), array_life)


def find_copies_back(body: Sequence[Step], slots: Slots) -> list[CopyBack]:
    """Those of one array do not overlap in time, and the array of one is never the temporary of another."""
    found: list[CopyBack] = []
    ends, temporaries = dict[int, int](), set[int]()
    lives = slots.lives(body)
    may_vanish = lives.keys() | slots.scratch
    for place, step in enumerate(body):
        if not (copied := _copied(step)):
            continue
        target, source = copied
        life, part = lives.get(source.slot), views.part_of(target)
        if not life or life[-1] != place or life.start < ends.get(target.slot, 0):
            continue
        if target.slot in slots.fixed or target.slot in temporaries or source.slot in ends:
            continue
        if not (_is_shifted_whole(source, target, slots) and slots.is_most(part)):
            continue
        earlier = body[max(0, place - _FURTHEST) : place]
        if isinstance(step, Copy) or _needs_other_columns(earlier, source, part, may_vanish):
            found.append(CopyBack(target.slot, source.slot, part.box, life, lives.get(target.slot)))
            ends[target.slot] = life.stop
            temporaries.add(source.slot)
    return found


def _copied(step: Step) -> tuple[View, View] | None:
    """The target and the source of a copy, or of a call that does nothing else."""
    if isinstance(step, Copy):
        return (step.target, step.source) if isinstance(step.source, View) else None
    if not (isinstance(step, Run) and step.routine.is_array_operation and len(step.operands) == 2):
        return None
    (block, *others), (source, target) = step.routine.stencil.blocks, step.operands
    plain = Assign(
        Access(target.field.name, target.field.dtype), Access(source.field.name, target.field.dtype)
    )
    is_plain = not others and block.body == (plain,) and block.interval == ALL_LEVELS
    return (target.view, source.view) if is_plain and target.view.shape == source.view.shape else None


def _is_shifted_whole(source: View, target: View, slots: Slots) -> bool:
    """Whether each element of the source's buffer goes to its own index in the target's, plus a constant."""
    is_whole = views.part_of(source).box == slots.box(source.slot) and not views.repeats(source)
    ways = [[(dim.step, dim.axis) for dim in view.dims] for view in (source, target)]
    return is_whole and ways[0] == ways[1] and all(step == 1 or axis is None for step, axis in ways[0])


def _needs_other_columns(
    earlier: Sequence[Step], value: View, target: BufferPart, may_vanish: set[int]
) -> bool:
    """Whether calls that could fuse compute a value from other columns of its target.

    If not, the call that copies it fuses with them, and writes in place.
    """
    needed, stored = {value.slot}, set[int]()
    for step in reversed(earlier):
        written = {part.slot for part in writes_of([step])}
        if target.slot in written:
            return False
        for operand in step.operands if isinstance(step, Run) and written & needed - stored else ():
            if not (read := operand.reads):
                continue
            is_table = bool(operand.field.data_dims)
            if read.slot == target.slot:
                pairs = zip(operand.view.dims, read.box, target.box, strict=True)
                if is_table or any(dim.axis != K and own != other for dim, own, other in pairs):
                    return True
            (needed if read.slot in may_vanish and not is_table else stored).add(read.slot)
    return False


def alternate(body: Places, copies: Iterable[CopyBack], slots: Slots) -> None:
    """Pairs each array's copies, where Python does not come between them. A temporary need not go home."""

    def is_unseen(start: int, stop: int) -> bool:
        return not any(map(shows_arrays, itertools.chain(*body[start:stop])))

    waiting: dict[int, CopyBack] = {}
    for copy in copies:
        first = waiting.pop(copy.array, None)
        if first and is_unseen(first.life.start, copy.life.stop):
            _go_and_return(body, first, copy, slots)
        else:
            waiting[copy.array] = copy
    for last in waiting.values():
        if last.array_life and is_unseen(last.life.start, last.array_life.stop):
            _go_to_twin(body, last, last.array_life.stop, slots)


def _go_to_twin(body: Places, copy: CopyBack, stop: int, slots: Slots) -> int:
    """Moves an array to a new slot, from this copy up to the place `stop`. Returns that slot."""
    home, twin, departure = copy.array, slots.add_like(copy.array, "twin"), copy.life[-1]
    _move(body, home, Placement(twin), range(departure + 1, stop))
    _move(body, copy.temporary, Placement(twin, _corner(copy.box)), copy.life)
    body[departure] = _copies(twin, home, without(slots.box(home), copy.box), body[departure][0].span)
    return twin


def _go_and_return(body: Places, first: CopyBack, second: CopyBack, slots: Slots) -> None:
    home, arrival = first.array, second.life[-1]
    span, away = body[arrival][0].span, range(first.life.stop, arrival)
    # Only what the program writes goes home. The rest may be another thread's.
    writes = writes_of(step for place in away for step in body[place])
    changed = [first.box, *(part.box for part in writes if part.slot == home)]
    twin = _go_to_twin(body, first, arrival, slots)
    _move(body, second.temporary, Placement(home, _corner(second.box)), second.life)
    body[arrival] = _copies(home, twin, outside(_disjoint(changed), [second.box]), span)
    going_home = _copies(home, twin, _disjoint([*changed, second.box]), span)
    for place in away:
        body[place] = list(before_ways_out(body[place], going_home))


def _move(body: Places, slot: int, place: Placement, where: range) -> None:
    for number in where:
        body[number] = moved(body[number], {slot: place})


def _copies(target: int, source: int, boxes: Iterable[Box], span: Span | None) -> list[Step]:
    return [Copy(views.of_box(target, box), views.of_box(source, box), span=span) for box in boxes]


def _corner(box: Box) -> tuple[int, ...]:
    return tuple(indices.start for indices in box)


def _disjoint(boxes: Iterable[Box]) -> list[Box]:
    """A few boxes without gaps or overlaps that hold all of these."""
    solid = [tuple(range(indices[0], indices[-1] + 1) for indices in box) for box in boxes if volume(box)]
    found: list[Box] = []
    for box in sorted(solid, key=volume, reverse=True):
        found += outside([box], found)
        if len(found) > _MOST_BOXES:
            return [tuple(range(indices.start, indices.stop) for indices in box_hull(solid))]
    return found
