"""What a program needs of its caller's arrays, and which of their elements it leaves unspecified."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from stencilgen.ir.boxes import Box, any_meet, outside, volume
from stencilgen.ir.launches import effects
from stencilgen.ir.program import Control, Exchange, ProgramIR, Repeat, Role, steps, swapped_slots
from stencilgen.programs.planning.liveness import live_at_entry, live_at_loop_heads
from stencilgen.runtime.checks.unspecified import BufferUse, Leftover


def find_uses(program: ProgramIR) -> dict[int, BufferUse]:
    """How a call uses each slot's buffer. Only the steps before any control flow are sure to fill it."""
    opening = tuple(itertools.takewhile(lambda step: not isinstance(step, Control), program.body))
    reads, fills = live_at_entry(program).boxes, _written(replace(program, body=opening))[1]
    return {
        slot: BufferUse(buffer, reads.get(slot, ()), tuple(fills.get(slot, ())))
        for slot, buffer in enumerate(program.buffers)
    }


def needed_scratch(program: ProgramIR) -> set[int]:
    """The scratch that must be written all the same.

    The next call would read it, no element is sure enough to be written to be a witness, or it shares
    memory or swaps with an array that must be.
    """
    buffers, circles, at_entry = program.buffers, swapped_slots(program.body), live_at_entry(program)
    writes, fills = _written(program)
    written = (part for step in steps(program.body) for part in effects(step).writes)
    needed = {slot for slot, buffer in enumerate(buffers) if buffer.role is Role.GIVEN}
    needed |= writes.keys() - fills.keys()
    for part in written:
        for slot in circles.get(part.slot, [part.slot]):
            needed |= {slot} if at_entry.meeting(part._replace(slot=slot)) else set()
    scratch = {slot for slot, buffer in enumerate(buffers) if buffer.role is Role.SCRATCH}
    memories = {buffers[slot].memory for slot in needed}
    return {s for s in scratch if buffers[s].memory in memories or not needed.isdisjoint(circles.get(s, ()))}


def find_leftovers(program: ProgramIR, status: int) -> dict[int, Leftover]:
    """What is unspecified of each slot's buffer, when the program has ended with this status.

    At a pause that includes local arrays, and spares what the next trips would read.
    """
    loops = (step for step in steps(program.body) if isinstance(step, Repeat))
    paused = next((loop for loop in loops if loop.pause and loop.pause.exit == status), None)
    live = live_at_loop_heads(program)[id(paused)].boxes if paused else {}
    (writes, fills), found = _written(program), {}
    for slot, buffer in enumerate(program.buffers):
        if slot in writes and (buffer.role is Role.SCRATCH or (paused and buffer.role is Role.LOCAL)):
            boxes = _clear_of(writes[slot], live.get(slot, ()))
            sure = _clear_of(fills.get(slot, ()), live.get(slot, ()))
            if sure:
                witnesses = sure if paused else _middle_and_corner(max(sure, key=volume))
                found[slot] = Leftover(buffer, boxes, witnesses, program.name, program.span)
    return found


def _clear_of(boxes: Iterable[Box], live: Sequence[Box]) -> tuple[Box, ...]:
    """Parts of the boxes without any live element. Where steps interleave, `outside` leaves some in."""
    return tuple(box for box in outside(boxes, live) if not any_meet([box], live))


def _middle_and_corner(box: Box) -> tuple[Box, ...]:
    return tuple(indices[len(indices) // 2 :][:1] for indices in box), tuple(indices[:1] for indices in box)


def _written(program: ProgramIR) -> tuple[dict[int, dict[Box, None]], dict[int, dict[Box, None]]]:
    """By slot, what steps may write of the buffers that pass through it, and what they surely do."""
    circles = swapped_slots(program.body)
    writes, fills = dict[int, dict[Box, None]](), dict[int, dict[Box, None]]()
    for step in steps(program.body):
        if isinstance(step, Exchange):  # it copies only what other ranks own
            continue
        for found, parts in zip((writes, fills), effects(step)[1:], strict=True):
            for part in (part for part in parts if volume(part.box)):
                for slot in circles.get(part.slot, [part.slot]):
                    found.setdefault(slot, {})[part.box] = None
    return writes, fills
