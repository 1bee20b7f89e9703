"""Estimates how long captured steps take uncompiled, to tell whether a plan or a callback in one pays."""

import math
from collections.abc import Iterable

from stencilgen.ir.boxes import volume
from stencilgen.ir.launches import effects
from stencilgen.ir.modes import Device
from stencilgen.ir.program import Callback, Copy, LibraryCall, Reduce, Run, Step, steps

PLAN_START = 30e-6
"""Seconds that it takes to start a plan, and to write its results back."""
CALLBACK = 8e-6
"""Seconds that a running plan takes to call Python."""
_A_CALL = {Device.CPU: 1e-6, Device.GPU: 10e-6}
_AN_ELEMENT = 0.3e-9


def seconds_in_numpy(body: Iterable[Step], device: Device) -> float:
    """What NumPy or CuPy would take for each step once. It is infinite if one calls a user's stencil."""
    total = 0.0
    for step in steps(body):
        if isinstance(step, Run) and not step.routine.is_array_operation:
            return math.inf
        if isinstance(step, Run | Copy | Reduce | LibraryCall | Callback):
            reads, writes, _ = effects(step)
            total += _A_CALL[device] + _AN_ELEMENT * sum(volume(part.box) for part in (*reads, *writes))
    return total
