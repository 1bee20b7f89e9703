"""Settles a capture's buffers: which overlap, which outlive the program, and their layouts."""

import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.program import ProgramBuffer, ProgramIR, Role, Step, swapped_slots
from stencilgen.programs.capture.ndarrays.arrays import order_of
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Unsupported
from stencilgen.programs.planning.leftovers import needed_scratch
from stencilgen.runtime.arrays.memory import byte_span_of

_scratch: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def mark_scratch(array: Any) -> None:
    _scratch[id(array)] = array


def unmark_scratch(array: Any) -> None:
    _scratch.pop(id(array), None)


def is_scratch(array: Any) -> bool:
    return _scratch.get(id(array)) is array


def overlaps(buffers: Sequence[ProgramBuffer], addresses: Sequence[int]) -> list[tuple[int, int]]:
    """For each array, the number of the lowest one that its bytes interlock with, and its distance from that.

    An array that is not aligned gets a distance that no capture has seen.
    """
    spans = []
    for number, (buffer, at) in enumerate(zip(buffers, addresses, strict=True)):
        if all(buffer.shape):
            size = buffer.dtype.size
            low, high = byte_span_of(buffer.shape, [size * stride for stride in buffer.strides], size)
            spans.append((at + low, number, at + high))
    found = [(number, 0) for number in range(len(buffers))]
    leader = reached = 0
    for low, number, high in sorted(spans):
        leader = leader if low < reached else number
        reached = max(reached, high)
        distance = addresses[number] - addresses[leader]
        found[number] = (leader, distance) if addresses[number] % buffers[number].dtype.size == 0 else (-1, 0)
    return found


def settle(trace: Trace, body: Sequence[Step], kept: set[int], is_last: bool) -> tuple[ProgramBuffer, ...]:
    """Gives each buffer its final role, memory and strides.

    `kept` has the slots that Python sees afterwards. Unless `is_last`, it may look at scratch too.
    """
    buffers, circles = list(trace.buffers), swapped_slots(body)
    given = [slot for slot, origin in enumerate(trace.origins) if origin.given]
    found = overlaps([buffers[n] for n in given], [buffers[n].offset for n in given])
    for slot, (leader, distance) in zip(given, found, strict=True):
        buffers[slot] = replace(buffers[slot], memory=given[leader], offset=distance)
    sharers = Counter(buffer.memory for buffer in buffers)
    solid = (n for n in given if min(buffers[n].shape, default=0) > 1 and not trace.origins[n].is_interleaved)
    orders = Counter(order_of(trace, views.whole(n, buffers[n].shape)) for n in solid)
    for slot, (buffer, origin) in enumerate(zip(list(buffers), trace.origins, strict=True)):
        circle = circles.get(slot, frozenset([slot]))
        has_given = any(trace.origins[other].given for other in circle)
        if slot in circles and (sharers[buffer.memory] > 1 or (has_given and origin.is_recycled)):
            problem = Unsupported("it swaps arrays that overlap others, or the caller's with new ones")
            problem.statement, problem.span = origin.swapped_by or (0, None)
            raise problem
        if origin.given:
            if is_last and is_scratch(origin.given.value) and not circle & kept:
                trace.guards.require("{}({})", is_scratch, origin.given)
                buffers[slot] = replace(buffer, role=Role.SCRATCH)
        elif circle & kept:
            buffers[slot] = replace(buffer, role=Role.RESULT)
        elif not has_given and not any(trace.origins[other].keeps_layout for other in circle):
            # Nothing can see its layout, so it takes that of the others.
            fitting = (order for order, _ in orders.most_common() if len(order) == len(buffer.shape))
            usual = next(fitting, None)
            if usual and usual != order_of(trace, views.whole(slot, buffer.shape)):
                buffers[slot] = replace(buffer, strides=views.dense_strides(buffer.shape, usual))
    if any(buffer.role is Role.SCRATCH for buffer in buffers):
        for slot in needed_scratch(ProgramIR("", Device.CPU, tuple(buffers), (), (), tuple(body))):
            buffers[slot] = replace(buffers[slot], role=Role.GIVEN)
    return tuple(buffers)
