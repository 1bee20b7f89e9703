"""Builds and runs the plan of one captured segment."""

import functools
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from stencilgen.building import records
from stencilgen.building.executables import make_executable
from stencilgen.building.record_keys import plan_choices
from stencilgen.building.toolchain.compiler import find_compiler
from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import ProgramIR, Role
from stencilgen.ir.types import DType
from stencilgen.programs.capture.buffers import overlaps
from stencilgen.programs.capture.pauses import Resumption
from stencilgen.programs.capture.segments import Captured
from stencilgen.programs.planning.leftovers import find_leftovers, find_uses
from stencilgen.programs.planning.pipeline import plan_program
from stencilgen.programs.planning.sweeps import inputs_for_sweeps, with_constants
from stencilgen.programs.running.endings import PlanEnding
from stencilgen.programs.running.signals import Deferral
from stencilgen.programs.running.watching import StateAt, Watch
from stencilgen.runtime import cuda, recording
from stencilgen.runtime.arrays.buffers import allocate_buffer
from stencilgen.runtime.arrays.memory import address
from stencilgen.runtime.checks import unspecified
from stencilgen.runtime.checks.unspecified import BufferUse, Leftover
from stencilgen.runtime.plans.cpu_plan import Workspace
from stencilgen.runtime.plans.executable import Executable, Finish, Link

_MOST_ADDRESSES = 64


class Handover(NamedTuple):
    """The result of a plan that has stopped in a loop: how each function, from the outermost, goes on."""

    resumptions: Sequence[Resumption]
    ending: PlanEnding


class _Built(NamedTuple):
    """By their places in the guards' values, it has the plan's `inputs`, and the `constants` built in."""

    plan: LaunchPlan
    executable: Executable
    inputs: list[int]
    constants: dict[int, int]


class CompiledSegment:
    """The plan of a captured segment. Its methods take the `values` that the guards have read."""

    def __init__(self, captured: Captured, workspace: Workspace) -> None:
        self.captured, self._workspace = captured, workspace
        self._built: _Built | None = None
        self._constants: dict[Scalar, int] | None = None
        """The inputs that are built into the plan, for as long as they keep the first call's values."""
        self._latest: tuple[dict[int, weakref.ref[Any]], dict[Scalar, Any]] | None = None
        buffers = captured.program.buffers
        self.given = [buffers[slot] for slot in captured.arrays]
        slots = list(captured.arrays)
        self._overlaps = [(slots.index(buffer.memory), buffer.offset) for buffer in self.given]
        self._results = [slot for slot, buffer in enumerate(buffers) if buffer.role is Role.RESULT]
        self._link: Link | None = None
        self._checked: set[tuple[int, ...]] = set()
        self._has_scratch = any(buffer.role is Role.SCRATCH for buffer in self.given)
        self._leftovers: dict[int, dict[int, Leftover]] = {}
        self._trips: dict[int, int] = {}
        has_writes = any(each.writes for each in captured.exits.values())
        self.defers = bool(captured.stops) or has_writes or captured.must_finish
        """Whether a signal handler could find its arrays ahead of its attributes and variables."""
        records.followers.add(self)

    @property
    def plan(self) -> LaunchPlan:
        return (self._built or self._build()).plan

    def forget(self) -> None:
        self._built = None

    @property
    def program(self) -> ProgramIR:
        """The IR that this process runs. On a grid, that is its share."""
        return with_constants(self.captured.program, self._constants or {})

    @functools.cached_property
    def _uses(self) -> list[BufferUse]:
        uses = find_uses(self.program)
        return [uses[slot] for slot in self.captured.arrays]

    def _choices(self) -> PlanChoices:
        return plan_choices(self.program)

    def make_plan(self) -> LaunchPlan:
        return plan_program(self.program, self._choices(), accesses_elements=True)

    def make_open_plan(self) -> LaunchPlan:
        """The plan for a graph, which takes every input and writes its scratch."""
        program = self.captured.program
        buffers = (replace(b, role=Role.GIVEN) if b.role is Role.SCRATCH else b for b in program.buffers)
        return plan_program(replace(program, buffers=tuple(buffers)), plan_choices(program))

    def objection(self, values: Sequence[Any]) -> str:
        """Why this call must be left to Python, if it must."""
        return ""

    def _arrays(self, values: Sequence[Any]) -> list[Any]:
        return [values[index] for index in self.captured.arrays.values()]

    def _allocate(self, slot: int) -> tuple[Any, Any]:
        """What Python gets for one of the plan's own buffers, and the array in that."""
        array = allocate_buffer(self.captured.program.buffers[slot], self.captured.program.device)
        return array, array

    def _watch(self, values: Sequence[Any], state_at: StateAt, signals: Deferral | None) -> Watch:
        return Watch(self.captured, values, state_at, signals, self._trips)

    def _finished(self, values: Sequence[Any], finish: Finish) -> None:
        """Is called after the plan, and before Python sees what it has done."""

    def _build(self) -> _Built:
        """Plans and builds."""
        places = dict(zip(self.captured.program.inputs, self.captured.inputs, strict=True))
        constants = {places[variable]: value for variable, value in (self._constants or {}).items()}
        plan = self.make_plan()
        executable = make_executable(plan, self._workspace, self.captured.waits)
        self._built = built = _Built(
            plan, executable, [places[each] for each in plan.program.inputs], constants
        )
        return built

    def remember(self, values: Sequence[Any]) -> None:
        """Notes a call's data to plan for and to tune on, without keeping its arrays alive."""
        captured = self.captured
        arrays = {slot: weakref.ref(values[index]) for slot, index in captured.arrays.items()}
        numbers = [values[index] for index in captured.inputs]
        self._latest = arrays, dict(zip(captured.program.inputs, numbers, strict=True))
        if self._constants is None:
            integers = {each: int(n) for each, n in self._latest[1].items() if each.dtype is DType.INT64}
            self._constants = inputs_for_sweeps(self.program, integers)

    @property
    def has_lost_data(self) -> bool:
        return self._latest is not None and any(array() is None for array in self._latest[0].values())

    def data(self) -> tuple[dict[int, Any], dict[Scalar, Any]] | None:
        """The arrays and the inputs to tune on; None if they are gone, or there is no kernel to build."""
        program = self.captured.program
        if self._latest is None or not self.captured.needs_kernels:
            return None
        arrays = {slot: reference() for slot, reference in self._latest[0].items()}
        can_build = program.device is Device.GPU or find_compiler()
        return (arrays, self._latest[1]) if can_build and not self.has_lost_data else None

    def trial_data(self) -> tuple[dict[int, Any], dict[Scalar, Any], Callable[[], Link | None]] | None:
        """The `data` as a plan takes them, and what gives each trial its link to other ranks."""
        return (*data, lambda: None) if (data := self.data()) else None

    def end_tuning(self) -> None:
        """Is called after a search on its `trial_data`."""

    def addresses(self, values: Sequence[Any]) -> tuple[int, ...] | None:
        """The addresses of the arrays, or None unless they overlap just as they did when captured."""
        found = tuple(map(address, self._arrays(values)))
        if found not in self._checked:
            if overlaps(self.given, found) != self._overlaps:
                return None
            if len(self._checked) >= _MOST_ADDRESSES:
                self._checked.clear()
            self._checked.add(found)
            self.remember(values)
        return found

    @property
    def is_built(self) -> bool:
        return self._built is not None

    def build(self) -> None:
        self._build()

    def run(self, values: Sequence[Any], given: tuple[int, ...], signals: Deferral | None) -> Any:
        """Runs the plan, and writes its effects back to Python. Returns its result, or a `Handover`."""
        captured, watch = self.captured, None
        _, executable, inputs, constants = self._built or self._build()
        if constants and any(values[place] != value for place, value in constants.items()):
            self._constants = {}
            _, executable, inputs, _ = self._build()
        if unspecified.records and any(map(unspecified.is_recorded, arrays := self._arrays(values))):
            unspecified.claim(captured.program.name, zip(arrays, self._uses, strict=True))
        addresses = dict(zip(self.captured.arrays, given, strict=True))
        results = {slot: self._allocate(slot) for slot in self._results}
        addresses |= {slot: address(array) for slot, (_, array) in results.items()}
        state_at = functools.partial(
            PlanEnding, captured, values, results, self._allocate, time.perf_counter()
        )
        if captured.stops:
            watch = self._watch(values, state_at, signals)

        numbers = [values[index] for index in inputs]
        finish = executable.run(addresses, numbers, self._link, bool(recording.active), watch)
        self._finished(values, finish)

        ending = state_at(finish)
        if self._has_scratch or finish.local:
            self._leave_unspecified(ending, results, finish)
        if watch is None:
            return captured.exits[finish.status].take(ending)
        if stop := captured.stops.get(finish.status):
            watch.write([*stop.shown, *stop.handed], ending)
            return Handover(stop.resumptions, ending)
        watch.write(captured.exits[finish.status].writes, ending)
        return captured.exits[finish.status].result(ending)

    def _leave_unspecified(self, ending: PlanEnding, results: dict[int, Any], finish: Finish) -> None:
        captured, values = self.captured, ending.values
        if finish.status not in self._leftovers:
            self._leftovers[finish.status] = find_leftovers(self.program, finish.status)
        arrays = dict(zip(captured.arrays, self._arrays(values), strict=True))
        if finish.local:
            for slot in captured.stops[finish.status].slots:
                ending.array(slot)
            arrays |= {slot: array for slot, (_, array) in results.items()}
        for slot, leftover in self._leftovers[finish.status].items():
            if (array := arrays.get(finish.slots.get(slot, slot))) is not None:
                unspecified.leave(array, leftover)
        if captured.waits and captured.program.device is Device.GPU:
            cuda.cupy().cuda.get_current_stream().synchronize()
