"""What is known of the content of an array, until it is written.

The facts lie in the store, so a branch or a loop keeps only those that hold on all of its paths.
"""

from typing import Any

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.ir.program import BufferPart
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import LOST, Array, Kind, Location


def _place(array: Array, subject: object) -> Location:
    return Location(Kind.LOCAL, (array.view.slot, array.version), subject)


def remember(trace: Trace, array: Array, subject: object, fact: object) -> None:
    """Notes a fact, which must be no tracer and no number, since a join would merge those."""
    trace.store[place := _place(array, subject)] = fact
    trace.facts.setdefault(array.view.slot, set()).add(place)


def recall(trace: Trace, array: Array, subject: object) -> Any:
    """The fact, or None."""
    fact = trace.store.get(_place(array, subject), LOST)
    return None if fact is LOST else fact


def forget(trace: Trace, written: BufferPart) -> None:
    """Drops all that a write may have made untrue."""
    for slot, places in trace.facts.items():
        if overlap(trace.buffers, written, BufferPart(slot, tuple(map(range, trace.buffers[slot].shape)))):
            for place in places:
                trace.store.pop(place, None)
