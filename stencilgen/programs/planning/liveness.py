"""Which elements may still be read, at each place in a program."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.ir.boxes import Box, box_hull, covers, outside
from stencilgen.ir.launches import effects
from stencilgen.ir.program import (
    Branch,
    BufferPart,
    Check,
    Control,
    Leave,
    ProgramIR,
    Repeat,
    Role,
    Step,
    Swap,
    cycles,
    swapped_slots,
)

_MOST_BOXES = 32
_LONGEST_CYCLE = 5


class Live:
    """A set of elements, which errs on the side of holding more."""

    def __init__(self, program: ProgramIR, sharers: dict[int, list[int]], boxes: dict[int, tuple[Box, ...]]):
        self._program, self._sharers, self.boxes = program, sharers, boxes

    @staticmethod
    def at_exit(program: ProgramIR) -> "Live":
        sharers: dict[int, list[int]] = {}
        boxes, circles = {}, swapped_slots(program.body)
        for slot, buffer in enumerate(program.buffers):
            sharers.setdefault(buffer.memory, []).append(slot)
            roles = {program.buffers[other].role for other in circles.get(slot, [slot])}
            if roles & {Role.GIVEN, Role.RESULT} and all(buffer.shape):
                boxes[slot] = (tuple(map(range, buffer.shape)),)
        return Live(program, sharers, boxes)  # type: ignore[arg-type]

    def copy(self) -> "Live":
        return Live(self._program, self._sharers, dict(self.boxes))

    def parts(self) -> list[BufferPart]:
        return [BufferPart(slot, box) for slot, boxes in self.boxes.items() for box in boxes]

    def meeting(self, part: BufferPart) -> list[BufferPart]:
        buffers = self._program.buffers
        sharers = self._sharers[buffers[part.slot].memory]
        others = (BufferPart(slot, box) for slot in sharers for box in self.boxes.get(slot, ()))
        return [other for other in others if overlap(buffers, part, other)]

    def add(self, parts: Iterable[BufferPart]) -> bool:
        """Adds the parts, and says whether the set has grown."""
        has_grown = False
        for slot, box in parts:
            known = self.boxes.get(slot, ())
            if box not in known and not any(covers(other, box) for other in known):
                known = (*(other for other in known if not covers(box, other)), box)
                self.boxes[slot] = known if len(known) <= _MOST_BOXES else (box_hull(known),)
                has_grown = True
        return has_grown

    def join(self, other: "Live") -> bool:
        """Adds another set, and says whether this one has grown."""
        return self.add(differing_parts(other.boxes, self.boxes))

    def step_back(self, step: Step) -> None:
        """Turns what is live after a step that is no control flow into what is live before it."""
        reads, _, fills = effects(step)
        for slot, filled in fills:
            rest = outside(self.boxes.get(slot, ()), [filled])
            if len(rest) <= _MOST_BOXES:
                self.boxes[slot] = rest
        self.add(reads)


def differing_parts(boxes: dict[int, tuple[Box, ...]], known: dict[int, tuple[Box, ...]]) -> list[BufferPart]:
    """The parts in those slots of which something else is known. Two paths mostly agree."""
    return [BufferPart(slot, box) for slot, own in boxes.items() if own != known.get(slot) for box in own]


def step_back_over(swap: Swap, boxes: dict[int, tuple[Box, ...]]) -> None:
    """Turns the boxes that are live in each slot after a swap into those before it.

    The slots of a long cycle all get the same, or a loop would need a round of analysis for each of them.
    """
    boxes |= {source: boxes.get(target, ()) for target, source in swap.moves}
    for cycle in cycles(swap.moves):
        if len(cycle) > _LONGEST_CYCLE:
            found = [box for slot in cycle for box in boxes[slot]]
            boxes |= dict.fromkeys(cycle, (box_hull(set(found)),) if found else ())


StepRewrite = Callable[[Sequence[Step], Live], Sequence[Step]]
"""Takes steps without control flow, and what is live after them, which it makes what is live before."""


def _unchanged(straight: Sequence[Step], live: Live) -> Sequence[Step]:
    for step in reversed(straight):
        live.step_back(step)
    return straight


def rewrite_backward(program: ProgramIR, rewrite: StepRewrite) -> ProgramIR:
    return replace(program, body=_Walk(program).body(program.body, Live.at_exit(program), None, rewrite)[0])


def live_at_loop_heads(program: ProgramIR) -> dict[int, Live]:
    """What is live when a trip of each `Repeat` starts, by its `id`."""
    walk = _Walk(program)
    walk.body(program.body, Live.at_exit(program), None, _unchanged)
    return walk.heads


def live_at_entry(program: ProgramIR) -> Live:
    """What the program's own steps may read of the values that it is given."""
    walk, nothing = _Walk(program), Live.at_exit(program)
    walk.at_exit, nothing.boxes = [], {}
    return walk.body(program.body, nothing, None, _unchanged)[1]


class _Walk:
    def __init__(self, program: ProgramIR) -> None:
        self.at_exit = Live.at_exit(program).parts()
        self.heads: dict[int, Live] = {}

    def body(
        self, body: Sequence[Step], live: Live, left: Live | None, rewrite: StepRewrite
    ) -> tuple[tuple[Step, ...], Live]:
        """The new steps, and what is live before them. `left` is what is live after the innermost loop."""
        live, result = live.copy(), list[Step]()
        for is_control, run in itertools.groupby(reversed(body), lambda step: isinstance(step, Control)):
            if not is_control:
                result += reversed(rewrite(list(run)[::-1], live))
                continue
            for step in run:
                step, live = self._control(step, live, left, rewrite)
                result.append(step)
        return tuple(reversed(result)), live

    def _control(self, step: Step, live: Live, left: Live | None, rewrite: StepRewrite) -> tuple[Step, Live]:
        match step:
            case Leave():
                assert left is not None
                return step, left.copy()
            case Check():
                live.add(self.at_exit)
            case Swap():
                step_back_over(step, live.boxes)
            case Branch():
                then, first = self.body(step.then, live, left, rewrite)
                otherwise, live = self.body(step.otherwise, live, left, rewrite)
                live.join(first)
                return replace(step, then=then, otherwise=otherwise), live
            case Repeat():
                head = live.copy()
                head.boxes = head.boxes if step.trips is not None else {}
                head.add(self.at_exit if step.pause else ())
                while head.join(self.body(step.body, head, live, _unchanged)[1]):
                    pass
                self.heads[id(step)] = head.copy()
                if rewrite is not _unchanged:
                    step = replace(step, body=self.body(step.body, head, live, rewrite)[0])
                return step, head
        return step, live
