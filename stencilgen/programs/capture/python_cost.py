"""Estimates how long captured steps take uncompiled, to tell whether a plan or a callback in one pays."""

import math
from collections.abc import Iterable

from stencilgen.ir.boxes import volume
from stencilgen.ir.launches import effects
from stencilgen.ir.modes import Device
from stencilgen.ir.program import Callback, Copy, LibraryCall, Reduce, Run, Step, steps

PLAN_START = 50e-6
"""Seconds that it takes to start a small plan, to run it, and to write its results back."""
CALLBACK = 8e-6
"""Seconds that a running plan takes to call Python."""
_A_CALL = {Device.CPU: 1e-6, Device.GPU: 10e-6}
_A_LONE_ELEMENT = 0.1e-6
_AN_ELEMENT = 0.15e-9


def seconds_in_numpy(body: Iterable[Step], device: Device) -> float:
    """What NumPy or CuPy would take for each step once. It is infinite if one calls a user's stencil."""
    total = 0.0
    for step in steps(body):
        if isinstance(step, Run) and not step.routine.is_array_operation:
            return math.inf
        if isinstance(step, Run | Copy | Reduce | LibraryCall | Callback):
            total += _seconds_for(step, device)
    return total


def _seconds_for(step: Step, device: Device) -> float:
    reads, writes, _ = effects(step)
    if isinstance(step, Run):  # a run-time index reaches a whole axis, and yet takes only one element of it
        points, operands = math.prod(step.domain), len(step.operands)
    else:
        sizes = [volume(part.box) for part in (*reads, *writes)]
        points, operands = max(sizes, default=1), len(sizes)
    if points == 1 and device is Device.CPU:
        return _A_LONE_ELEMENT
    return _A_CALL[device] + _AN_ELEMENT * points * operands
