"""Runs a loop's trips from the last to the first, with room for only so many copies of its state.

While the loop first runs, half of the room takes evenly spaced states. When that is full, every other one is
dropped, so the number of trips need not be known. The stretch after each is then reversed with all the room
that is free, by the binomial schedule of Griewank and Walther (ACM TOMS 26, 2000).
"""

from collections.abc import Mapping, Sequence

from stencilgen.derivatives.programs.slicing import Data
from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.ir import views
from stencilgen.ir.boxes import Box, box_hull, volume
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import ProgramBuffer, Step, Swap, cycles
from stencilgen.ir.types import Op
from stencilgen.programs.capture.terms import Term, call


class Checkpoints:
    """A stack of a loop's states. Its top is the first of its slots and variables, which move round.

    `count` is the number of trips that have begun. A loop with at most `most_trips` may keep every state.
    """

    def __init__(self, state: Data, capacity: int, most_trips: int | None, writer: StepWriter) -> None:
        allocator = writer.allocator
        self.keeps_all = most_trips is not None and most_trips <= capacity
        self.capacity = max(most_trips or 0, 1) if self.keeps_all else capacity
        self.spaced = self.capacity if self.keeps_all else capacity // 4 * 2
        """The most that the first run keeps. Below two, that is only the first state."""
        self.boxes = {slot: _to_copy(state.boxes[slot]) for slot in sorted(state.slots())}
        self.slots = {
            slot: [allocator.like(allocator.whole(slot), "{}_checkpoint").slot for _ in range(self.capacity)]
            for slot in self.boxes
        }
        self.count, self.depth = writer.variable("trips", 0), writer.variable("checkpoints", 0)
        self.variables = {
            variable: [
                writer.set(allocator.variable(f"{variable.name}_checkpoint", variable.dtype), 0)
                for _ in range(self.capacity)
            ]
            for variable in (self.count, *sorted(state.variables, key=lambda each: each.name))
        }
        self.spacing = writer.variable("spacing", 1)

    def data(self, buffers: Sequence[ProgramBuffer]) -> Data:
        """All that the first run leaves for the reversal."""
        boxes = {slot: tuple(self.boxes[state]) for state, own in self.slots.items() for slot in own}
        return Data(buffers, boxes, {self.count, self.depth}.union(*self.variables.values()))

    def keep_some(self, writer: StepWriter) -> None:
        """The steps at the start of each trip of the first run."""
        count, depth, spacing = map(Term, (self.count, self.depth, self.spacing))
        if self.keeps_all:
            self._push(writer, {}, {})
            return
        with writer.when((count % spacing if self.spaced else count).equals(0)):
            if self.spaced:
                with writer.when(depth.equals(self.spaced)):
                    kept = range(1, self.spaced, 2)
                    self._permute(writer, [*kept, *(n for n in range(self.capacity) if n not in kept)])
                    writer.set(self.depth, self.spaced // 2)
                    writer.set(self.spacing, spacing * 2)
            self._push(writer, {}, {})

    def reverse(
        self,
        writer: StepWriter,
        advance: Sequence[Step],
        turn: Sequence[Step],
        slots: Mapping[int, int],
        variables: Mapping[Scalar, Scalar],
    ) -> None:
        """Runs `turn` on each trip's state, from the last. `advance` makes the next state from one.

        Both work on a copy of the state, in `slots` and `variables`.
        """
        trip = writer.variable("trip", self.count)
        at = writer.variable("at", 0)
        variables = {**variables, self.count: at}
        with writer.repeat(self.count):
            writer.set(trip, Term(trip) - 1)
            if self.keeps_all:
                self._take(writer, slots, variables)
            else:
                is_at_hand = Term(writer.atom(Term(self.variables[self.count][0]).equals(Term(trip))))
                with writer.when(is_at_hand):
                    self._take(writer, slots, variables)
                with writer.when(~is_at_hand):
                    self._restore(writer, slots, variables)
                with writer.repeat(None):
                    writer.leave_if(Term(at).equals(Term(trip)))
                    stride = _stride(writer, Term(trip) - Term(at) + 1, self.capacity + 1 - Term(self.depth))
                    with writer.repeat(stride):
                        writer.emit(*advance)
                    writer.increase(at, stride)
                    with writer.when(Term(at) < Term(trip)):
                        self._push(writer, slots, variables)
            writer.emit(*turn)

    def _permute(self, writer: StepWriter, order: Sequence[int]) -> None:
        """Gives each place the state that is now in the place that `order` has for it."""
        moves = [(target, source) for target, source in enumerate(order) if target != source]
        if pairs := tuple(
            (own[target], own[source]) for own in self.slots.values() for target, source in moves
        ):
            writer.emit(Swap(pairs, span=writer.span))
        for own in self.variables.values():
            for cycle in cycles(moves):
                first = writer.variable("moved", own[cycle[0]])
                for target, source in zip(cycle, [*(own[n] for n in cycle[1:]), first], strict=True):
                    writer.set(own[target], source)

    def _push(self, writer: StepWriter, slots: Mapping[int, int], variables: Mapping[Scalar, Scalar]) -> None:
        self._permute(writer, [self.capacity - 1, *range(self.capacity - 1)])
        for slot, (top, *_) in self.slots.items():
            for box in self.boxes[slot]:
                writer.copy(views.of_box(top, box), views.of_box(slots.get(slot, slot), box))
        for variable, (latest, *_) in self.variables.items():
            writer.set(latest, variables.get(variable, variable))
        writer.set(self.depth, Term(self.depth) + 1)

    def _restore(
        self, writer: StepWriter, slots: Mapping[int, int], variables: Mapping[Scalar, Scalar]
    ) -> None:
        for slot, (top, *_) in self.slots.items():
            for box in self.boxes[slot] if slot in slots else ():
                writer.copy(views.of_box(slots[slot], box), views.of_box(top, box))
        for variable, (latest, *_) in self.variables.items():
            writer.set(variables[variable], latest)

    def _take(self, writer: StepWriter, slots: Mapping[int, int], variables: Mapping[Scalar, Scalar]) -> None:
        """Restores the latest state, and drops it from the stack."""
        # On a GPU, each new set of addresses would need CUDA graphs of its own.
        if writer.allocator.device() is Device.CPU and self.slots:
            pairs = [(slots[slot], top) for slot, (top, *_) in self.slots.items()]
            writer.emit(Swap((*pairs, *((b, a) for a, b in pairs)), span=writer.span))
            self._restore(writer, {}, variables)
        else:
            self._restore(writer, slots, variables)
        self._permute(writer, [*range(1, self.capacity), 0])
        writer.set(self.depth, Term(self.depth) - 1)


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


def _to_copy(boxes: Sequence[Box]) -> Sequence[Box]:
    """The boxes, or their hull if that is hardly more."""
    hull = box_hull(boxes)
    return boxes if 2 * sum(map(volume, boxes)) < volume(hull) else [hull]
