"""Turns a Python loop over levels into one sweep, in which each column runs through the whole loop.

    for k in range(1, 40):                                  with computation(FORWARD), interval(...):
        x[..., k] = x[..., k - 1] * a[..., k] + dz[k]   ->      x = x[0, 0, -1] * a + dz

It applies to a loop with a known number of trips that does array operations on one plane, and arithmetic,
where no column uses what another writes. A loop over single elements is a sweep of one column.
"""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from stencilgen.ir.boxes import volume
from stencilgen.ir.launches import slots_used, variables_read
from stencilgen.ir.nodes import Literal, Scalar
from stencilgen.ir.program import Compute, ProgramIR, Repeat, Step, map_bodies, steps
from stencilgen.programs.planning.slots import Slots
from stencilgen.programs.planning.sweeps.columns import NoSweep
from stencilgen.programs.planning.sweeps.counters import (
    Counter,
    Counters,
    as_counter,
    at_start_of_trip,
    follow,
    kept_by,
)
from stencilgen.programs.planning.sweeps.statements import SweepWriter, plane_of

_MOST_STEPS = 400
_MOST_OPERATIONS = 2**30
"""A sweep cannot pause, so a time loop that might take over a second stays a loop."""
_FEWEST_LANES = 64
"""A smaller plane takes no less time."""


def sweep_loops(program: ProgramIR) -> ProgramIR:
    if not any(isinstance(step, Repeat) for step in steps(program.body)):
        return program
    sweeper = _Sweeper(program)
    body = sweeper.body(program.body, {})
    return replace(program, buffers=tuple(sweeper.slots.buffers), body=body)


def inputs_for_sweeps(program: ProgramIR, integers: Mapping[Scalar, int]) -> dict[Scalar, int]:
    """Those of a call's integers, such as `nz`, that must be constants for its loops to become sweeps."""
    if not any(isinstance(step, Repeat) and isinstance(step.trips, Scalar) for step in steps(program.body)):
        return {}
    sweeper = _Sweeper(program)
    sweeper.body(program.body, {variable: Counter(value) for variable, value in integers.items()})
    computes = [step for step in steps(program.body) if isinstance(step, Compute)]
    needed = sweeper.counted
    for step in reversed(computes):
        needed |= variables_read(step) if step.result in needed else set()
    return {variable: value for variable, value in integers.items() if variable in needed}


def with_constants(program: ProgramIR, values: Mapping[Scalar, int]) -> ProgramIR:
    """The program, which sets these of its inputs itself."""
    settings = (Compute(variable, Literal(value, variable.dtype)) for variable, value in values.items())
    inputs = tuple(variable for variable in program.inputs if variable not in values)
    return replace(program, inputs=inputs, body=(*settings, *program.body)) if values else program


class _Sweeper:
    def __init__(self, program: ProgramIR) -> None:
        self.slots, self._is_share = Slots(program), program.is_share
        self._reads = _reads(program.body) + collections.Counter(program.outputs)
        self.counted: set[Scalar] = set()
        """The trips and the counters of the sweeps that go along a whole axis."""

    def body(self, body: Sequence[Step], before: Counters) -> tuple[Step, ...]:
        """`before` has the integers that are known when the steps start."""
        result, known = list[Step](), dict(before)
        for step in body:
            try:
                result += (
                    self._swept(step, known) if isinstance(step, Repeat) else [self._inside(step, known)]
                )
            except NoSweep:
                result.append(self._inside(step, known))
            follow(step, known)
        return tuple(result)

    def _inside(self, step: Step, known: Counters) -> Step:
        return map_bodies(step, lambda body: self.body(body, kept_by([step], known)))

    def _swept(self, loop: Repeat, known: Counters) -> list[Step]:
        count, trips = sum(1 for _ in steps(loop.body)), loop.trips and as_counter(loop.trips, known)
        if not trips or trips.first < 2 or count > _MOST_STEPS:
            raise NoSweep
        plane = plane_of(loop.body)
        used = (slot for step in steps(loop.body) for slot in slots_used(step))
        fills_an_array = any(trips.first * math.prod(plane) <= volume(self.slots.box(slot)) for slot in used)
        is_long = trips.first * count * max(math.prod(plane), _FEWEST_LANES) > _MOST_OPERATIONS
        if (is_long and not fills_an_array) or (loop.pause and self._is_share):  # ranks pause together
            raise NoSweep
        counters = at_start_of_trip(loop.body, known)
        read_elsewhere = set(self._reads - _reads([loop]))
        writer = SweepWriter(loop, (*plane, trips.first), dict(counters), read_elsewhere, self.slots)
        swept = writer.steps()
        if writer.spans_an_axis:
            self.counted |= variables_read(loop) | {
                variable for variable, each in counters.items() if each.step
            }
        return swept


def _reads(body: Iterable[Step]) -> collections.Counter[Scalar]:
    found = collections.Counter[Scalar]()
    for step in steps(body):
        found.update(variables_read(step))
        found.update(step.pause.variables if isinstance(step, Repeat) and step.pause else ())
    return found
