"""What the passes that rewrite loops know of a program's buffers, and where Python may look at them."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence

from stencilgen.compiler.codegen.names import Names
from stencilgen.ir import views
from stencilgen.ir.boxes import Box, any_meet, outside, volume
from stencilgen.ir.launches import effects, slots_used, variables_set
from stencilgen.ir.program import (
    Branch,
    BufferPart,
    Callback,
    Check,
    Leave,
    LibraryCall,
    ProgramBuffer,
    ProgramIR,
    Repeat,
    Role,
    Step,
    View,
    map_bodies,
    steps,
    swapped_slots,
)
from stencilgen.ir.renaming import Placement, renamed
from stencilgen.ir.types import DType

Places = list[list[Step]]
"""For each place in a body, the steps that have come to stand there."""


class Slots:
    """A program's buffers, to which more can be added."""

    def __init__(self, program: ProgramIR) -> None:
        self.buffers = list(program.buffers)
        self.names = Names(_names_in(program))
        sharers = collections.Counter(buffer.memory for buffer in program.buffers)
        shared = {slot for slot, buffer in enumerate(program.buffers) if sharers[buffer.memory] > 1}
        circles = swapped_slots(program.body)
        self.fixed = shared | circles.keys()
        """Those whose memory goes by other slots too."""
        self.scratch = {slot for slot, buffer in enumerate(program.buffers) if buffer.role is Role.SCRATCH}
        given = {
            slot for slot, buffer in enumerate(program.buffers) if buffer.role is Role.GIVEN
        } | self.scratch
        self.callers = given.union(*(circles.get(slot, ()) for slot in given))
        """Those that may hold an array of the caller's."""
        self.models: dict[int, int] = {}
        """For each slot that `add_like` has made, the one that it is like."""
        self.uses = collections.Counter(slot for step in steps(program.body) for slot in slots_used(step))

    def box(self, slot: int) -> Box:
        return tuple(map(range, self.buffers[slot].shape))

    def is_whole(self, view: View) -> bool:
        return view == views.whole(view.slot, self.buffers[view.slot].shape)

    def is_most(self, part: BufferPart) -> bool:
        return 2 * volume(part.box) > volume(self.box(part.slot))

    def add_like(self, slot: int, suffix: str) -> int:
        """A new local array. It has the same strides, so that one kernel serves both, but for wide gaps."""
        like = self.buffers[slot]
        strides = like.strides
        if min(strides, default=1) <= 0 or like.bytes > 2 * volume(self.box(slot)) * like.dtype.size:
            order = sorted(range(len(strides)), key=lambda axis: -abs(like.strides[axis]))
            strides = views.dense_strides(like.shape, order)
        self.models[len(self.buffers)] = slot
        return self.add(f"{like.name}_{suffix}", like.dtype, like.shape, strides)

    def add(self, like: str, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
        slot = len(self.buffers)
        self.buffers.append(ProgramBuffer(self.names.fresh(like), dtype, shape, strides, Role.LOCAL, slot))
        return slot

    def lives(self, body: Sequence[Step]) -> dict[int, range]:
        """The places at which each temporary is in use. It is local to these steps, which first fill it."""
        places = collections.defaultdict[int, list[int]](list)
        for place, step in enumerate(body):
            for slot in (slot for each in steps([step]) for slot in slots_used(each)):
                places[slot].append(place)
        return {
            slot: range(own[0], own[-1] + 1)
            for slot, own in places.items()
            if self.buffers[slot].role is Role.LOCAL and slot not in self.fixed
            if len(own) == self.uses[slot] and self._is_filled_first(slot, (body[place] for place in own))
        }

    def _is_filled_first(self, slot: int, users: Iterable[Step]) -> bool:
        unset: tuple[Box, ...] = (self.box(slot),)
        for step in users:
            reads, _, fills = ([part.box for part in parts if part.slot == slot] for parts in effects(step))
            if isinstance(step, Branch | Repeat) or any_meet(reads, unset):
                return False
            if not (unset := outside(unset, fills)):
                return True
        return False


def _names_in(program: ProgramIR) -> Iterator[str]:
    yield from (buffer.name for buffer in program.buffers)
    yield from (variable.name for variable in program.inputs)
    for step in steps(program.body):
        yield from (variable.name for variable in variables_set(step))
        if isinstance(step, Repeat) and step.pause:
            yield step.pause.left.name


def shows_arrays(step: Step) -> bool:
    """Whether Python may run during a step, and so must find each array in its own memory."""
    return any(isinstance(each, Repeat | Callback | LibraryCall) for each in steps([step]))


def writes_of(body: Iterable[Step]) -> list[BufferPart]:
    return [part for step in steps(body) for part in effects(step).writes]


def moved(body: Iterable[Step], places: Mapping[int, Placement]) -> list[Step]:
    """As `renamed`, which is spared the steps that use none of the slots."""

    def is_touched(step: Step) -> bool:
        return any(places.keys() & slots_used(each) for each in steps([step]))

    return [renamed(step, places) if is_touched(step) else step for step in body]


def before_ways_out(body: Iterable[Step], last: Sequence[Step]) -> Iterator[Step]:
    """The steps, which run `last` before they leave their loop or stop the program."""
    for step in body:
        if isinstance(step, Leave):
            yield from last
        elif isinstance(step, Check):
            yield Branch(step.condition, (), tuple(last), span=step.span)
        yield map_bodies(step, lambda arm: before_ways_out(arm, last))
