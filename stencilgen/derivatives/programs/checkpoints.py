"""Runs a loop's trips from the last to the first, with room for only so many copies of its state.

While the loop first runs, most of the room takes evenly spaced states. When that is full, every other one is
dropped, so the number of trips need not be known. The trips after each are then reversed with all the room
that is free, by the binomial schedule of Griewank and Walther's Revolve.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from stencilgen.derivatives.programs.slicing import Data
from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.ir import views
from stencilgen.ir.boxes import box_hull, volume
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Literal, Scalar
from stencilgen.ir.program import Atom, Branch, BufferPart, ProgramBuffer, Repeat, Step, Swap, View, cycles
from stencilgen.ir.types import Op
from stencilgen.programs.capture.numbers.terms import Term, call


class WorkingCopy(NamedTuple):
    """The slots and variables that stand for the state's own. The rest stand for themselves."""

    slots: Mapping[int, int]
    variables: Mapping[Scalar, Scalar]

    def view(self, part: BufferPart) -> View:
        return views.of_box(self.slots.get(part.slot, part.slot), part.box)


_ORIGINAL = WorkingCopy({}, {})


def parts_to_keep(state: Data) -> Iterator[BufferPart]:
    """What a checkpoint holds of each array: all of it, or else the few boxes that are needed."""
    for slot in sorted(state.slots()):
        boxes, whole = state.boxes[slot], state.whole(slot)
        if 2 * sum(map(volume, boxes)) < volume(hull := box_hull(boxes)):
            yield from (BufferPart(slot, box) for box in boxes)
        else:
            yield whole if 2 * volume(hull) > volume(whole.box) else BufferPart(slot, hull)


class Checkpoints:
    """A stack of a loop's states. Its top is the first of its slots and variables, which move round.

    `count` is the number of trips that have begun. A loop whose `trips` are few may keep every state.
    """

    def __init__(self, state: Data, capacity: int, trips: Atom | None, writer: StepWriter) -> None:
        allocator = writer.allocator
        most_trips = int(trips.value) if isinstance(trips, Literal) else None
        self.keeps_all = most_trips is not None and most_trips <= capacity
        self.capacity = max(most_trips or 0, 1) if self.keeps_all else capacity
        self.spaced = capacity * 5 // 12 * 2
        """The most that the first run keeps, unless it keeps all. With 0, that is only the first state."""
        places = range(self.capacity)
        self.arrays = {
            part: [allocator.like(_ORIGINAL.view(part), "{}_checkpoint").slot for _ in places]
            for part in parts_to_keep(state)
        }
        self.count, self.depth = writer.variable("trips", 0), writer.variable("checkpoints", 0)
        self.variables = {
            each: [writer.set(allocator.variable(f"{each.name}_checkpoint", each.dtype), 0) for _ in places]
            for each in (self.count, *sorted(state.variables, key=lambda each: each.name))
        }
        self.spacing = writer.variable("spacing", 1)
        if trips and self.spaced and not self.keeps_all:  # then none need be dropped
            writer.set(self.spacing, call(Op.FLOOR_DIV, call(Op.MAX, Term(trips) - 1, 0), self.spaced) + 1)

    def data(self, buffers: Sequence[ProgramBuffer]) -> Data:
        """All that the first run leaves for the reversal."""
        data = Data(buffers, {}, {self.count, self.depth}.union(*self.variables.values()))
        data.add(data.whole(slot) for own in self.arrays.values() for slot in own)
        return data

    def keep_some(self, writer: StepWriter) -> None:
        """The steps at the start of each trip of the first run."""
        count, depth, spacing = map(Term, (self.count, self.depth, self.spacing))
        if self.keeps_all:
            self._push(writer, _ORIGINAL)
            return
        with writer.when((count % spacing if self.spaced else count).equals(0)):
            if self.spaced:
                with writer.when(depth.equals(self.spaced)):
                    kept = range(1, self.spaced, 2)
                    self._permute(writer, [*kept, *(n for n in range(self.capacity) if n not in kept)])
                    writer.set(self.depth, self.spaced // 2)
                    writer.set(self.spacing, spacing * 2)
            self._push(writer, _ORIGINAL)

    def reverse(
        self, writer: StepWriter, advance: Sequence[Step], turn: Sequence[Step], copy: WorkingCopy
    ) -> None:
        """Runs `turn` on each trip's state in `copy`, from the last. `advance` makes the next state."""
        trip, at = writer.variable("trip", self.count), writer.variable("at", 0)
        copy = copy._replace(variables={**copy.variables, self.count: at})

        def fetch(is_at_hand: bool) -> None:
            if is_at_hand:
                self._restore(writer, copy, pops=True)
            else:
                self._advance(writer, advance, copy, trip)

        with writer.repeat(self.count):
            writer.set(trip, Term(trip) - 1)
            if self.keeps_all:
                self._restore(writer, copy, pops=True)
            else:
                is_at_hand = Term(self.variables[self.count][0]).equals(Term(trip))
                writer.either(is_at_hand, fetch)
            writer.emit(*turn)

    def _advance(self, writer: StepWriter, advance: Sequence[Step], copy: WorkingCopy, trip: Scalar) -> None:
        """Goes from the latest checkpoint to the state of a later trip, and leaves more on the way.

        If it can, it hands its arrays over to each, and copies them back just before the next trip.
        The planner then lets that trip read the checkpoint itself, and little is left of the copy.
        """
        is_straight = not any(isinstance(step, Branch | Repeat) for step in advance)
        hands_over = is_straight and any(_may_swap(writer, copy.view(part)) for part in self.arrays)
        if not hands_over:
            self._restore(writer, copy, pops=False)
        at, latest = copy.variables[self.count], Term(self.variables[self.count][0])
        with writer.repeat(None):
            stride = _stride(writer, Term(trip) - latest + 1, self.capacity + 1 - Term(self.depth))
            if hands_over:
                self._restore(writer, copy, pops=False)
                writer.emit(*advance)
            with writer.repeat(writer.atom(Term(stride) - 1) if hands_over else stride):
                writer.emit(*advance)
            writer.increase(at, stride)
            writer.leave_if(Term(at).equals(Term(trip)))
            self._push(writer, copy, hands_over)

    def _permute(self, writer: StepWriter, order: Sequence[int]) -> None:
        """Gives each place the state that is now in the place that `order` has for it."""
        moves = [(target, source) for target, source in enumerate(order) if target != source]
        if pairs := tuple((own[to], own[source]) for own in self.arrays.values() for to, source in moves):
            writer.emit(Swap(pairs, span=writer.span))
        for own in self.variables.values():
            for cycle in cycles(moves):
                first = writer.variable("moved", own[cycle[0]])
                for target, source in zip(cycle, [*(own[n] for n in cycle[1:]), first], strict=True):
                    writer.set(own[target], source)

    def _push(self, writer: StepWriter, copy: WorkingCopy, hands_over: bool = False) -> None:
        self._permute(writer, [self.capacity - 1, *range(self.capacity - 1)])
        for own, top in self._swap_with_top(writer, copy, hands_over):
            writer.copy(top, own)
        for variable, (latest, *_) in self.variables.items():
            writer.set(latest, copy.variables.get(variable, variable))
        writer.set(self.depth, Term(self.depth) + 1)

    def _restore(self, writer: StepWriter, copy: WorkingCopy, pops: bool) -> None:
        """Brings the latest state back. If it `pops` that too, whole arrays can change places."""
        for own, top in self._swap_with_top(writer, copy, pops):
            writer.copy(own, top)
        for variable, (latest, *_) in self.variables.items():
            writer.set(copy.variables[variable], latest)
        if pops:
            self._permute(writer, [*range(1, self.capacity), 0])
            writer.set(self.depth, Term(self.depth) - 1)

    def _swap_with_top(
        self, writer: StepWriter, copy: WorkingCopy, is_wanted: bool
    ) -> list[tuple[View, View]]:
        """Swaps what it may of a state with the latest checkpoint. Gives the pairs that are left to copy."""
        pairs = [(copy.view(part), writer.allocator.whole(top)) for part, (top, *_) in self.arrays.items()]
        swapped = [(own, top) for own, top in pairs if is_wanted and _may_swap(writer, own)]
        if moves := tuple((a.slot, b.slot) for pair in swapped for a, b in (pair, pair[::-1])):
            writer.emit(Swap(moves, span=writer.span))
        return [pair for pair in pairs if pair not in swapped]


def _may_swap(writer: StepWriter, view: View) -> bool:
    """On a GPU, each new set of addresses would need CUDA graphs of its own."""
    return writer.allocator.device() is Device.CPU and view == writer.allocator.whole(view.slot)


def _stride(writer: StepWriter, length: Term, room: Term) -> Scalar:
    """How far to advance before the next checkpoint, to reverse `length` trips with `room` for so many.

    With s checkpoints, and r runs of each trip, C(s + r, r) trips can be reversed.
    """
    length, room = Term(writer.variable("length", length)), Term(writer.variable("room", room))
    runs, reach = writer.variable("runs", 0), writer.variable("reach", 1)
    with writer.repeat(None):
        further = writer.atom(call(Op.FLOOR_DIV, Term(reach) * (room + Term(runs) + 1), Term(runs) + 1))
        writer.leave_if(Term(further) >= length)
        writer.set(reach, further)
        writer.set(runs, Term(runs) + 1)
    with_one_less = call(Op.FLOOR_DIV, Term(reach) * room, room + Term(runs))
    return writer.variable("stride", call(Op.MIN, Term(reach), length - with_one_less))
