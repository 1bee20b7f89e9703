"""Replays a launch plan on the CPU, through the native machine."""

import ctypes
import functools
import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stencilgen.ir.launches import KernelSpec, Launch
from stencilgen.ir.plan import LaunchPlan
from stencilgen.runtime import recording
from stencilgen.runtime.arrays.memory import address
from stencilgen.runtime.cpu.launch import CpuVariant, States, pause_at_fork
from stencilgen.runtime.faults import plan_error
from stencilgen.runtime.plans import native_loops
from stencilgen.runtime.plans.assembler import NATIVE_FUNCTION
from stencilgen.runtime.plans.cpu_driver import CpuCode
from stencilgen.runtime.plans.executable import Allocation, Executable, Finish, Link, Watcher
from stencilgen.runtime.plans.instructions import Interrupt, Opcode, Register
from stencilgen.runtime.plans.interpreter import Reals
from stencilgen.runtime.plans.memory import ALIGNMENT

_SECONDS_BETWEEN_SIGNALS = 0.2
_EVENT = struct.Struct("qdd")  # as in cpu_driver.cpp
_EVENTS_AT_ONCE = 1024


def open_machine(library: Path | str) -> ctypes.CDLL:
    """Loads what was compiled from `write_machine`, and declares its function."""
    machine = ctypes.CDLL(str(library))
    machine.sg_replay.argtypes = [ctypes.c_void_p] * 3
    machine.sg_replay.restype = ctypes.c_int64
    pause_at_fork(machine)
    return machine


class Workspace:
    """Keeps the blocks of a program's plans from call to call. Each serves one call at a time."""

    def __init__(self) -> None:
        self._idle: list[Allocation] = []

    def take(self, size: int) -> Allocation:
        try:
            block = self._idle.pop()
            if len(block[0]) >= size:
                return block
            del block  # before a larger one is made
        except IndexError:
            pass
        memory = np.empty(size + ALIGNMENT, np.uint8)
        aligned = memory[-address(memory) % ALIGNMENT :]
        return aligned, address(aligned)

    def give_back(self, block: Allocation) -> None:
        self._idle.append(block)


class CpuPlan(Executable):
    """A plan with its compiled CPU kernels. `load_loops` builds the source of its native loops."""

    def __init__(
        self,
        plan: LaunchPlan,
        kernels: Mapping[KernelSpec, CpuVariant],
        machine: ctypes.CDLL,
        threads: int,
        workspace: Workspace,
        load_loops: Callable[[str], ctypes.CDLL],
    ) -> None:
        scratch = {spec: kernel.scratch for spec, kernel in kernels.items()}
        self._code = code = CpuCode(plan, scratch, {spec: each.arguments for spec, each in kernels.items()})
        super().__init__(code.assembly, code.encoder, threads)
        self._kernels, self._workspace = kernels, workspace
        self._states = []  # the registers point into them
        for spec, (function, idle_states) in code.kernels.items():
            kernel = kernels[spec]
            self._states.append(States(kernel.library, threads) if spec.is_windowed else kernel.states({}))
            self._initial[function] = kernel.entry_point
            self._initial[idle_states] = ctypes.addressof(self._states[-1].idle)
        if source := native_loops.loops_source(code.assembly):
            self._loops = load_loops(source)
            entry = ctypes.cast(self._loops[native_loops.FUNCTION], ctypes.c_void_p).value
            self._initial[code.assembly.registers.given[NATIVE_FUNCTION]] = entry or 0
        self._has_loops = any(each.opcode is Opcode.REPEAT for each in code.assembly.code)
        self._machine = functools.partial(machine.sg_replay, _start(code.instructions), _start(code.tasks))

    def run(
        self,
        addresses: Mapping[int, int],
        inputs: Sequence[Any],
        link: Link | None = None,
        is_profiled: bool = False,
        watcher: Watcher | None = None,
    ) -> Finish:
        def resume(words: "array[int]", reals: Reals) -> int:
            if self._has_loops:
                reals[Register.SIGNAL_DEADLINE] = soon = recording.now() + _SECONDS_BETWEEN_SIGNALS
                deadlines = watcher.deadlines if watcher else (soon, soon)
                reals[Register.OUTER_DEADLINE], reals[Register.INNER_DEADLINE] = deadlines
            status: int = self._logged(words) if is_profiled else self._machine(_start(words))
            if status == Interrupt.FAILED:
                if words[Register.FAULT]:
                    raise plan_error(self._kernels, words[Register.FAULT])
                raise MemoryError("no memory to start a kernel")
            return status

        block = self._workspace.take(self._bytes)
        finish = self._replay(resume, block, addresses, inputs, link, watcher)
        if not finish.local:  # or Python goes on with arrays that lie in it
            self._workspace.give_back(block)
        return finish

    def _paused_block(self, memory: Any) -> Any:
        return memory

    def _logged(self, words: "array[int]") -> int:
        """Runs the machine for a profile. It returns only between trips, so the log has room for one more."""
        log = array("b", bytes((_EVENTS_AT_ONCE + len(self._jobs)) * _EVENT.size))
        words[Register.LOG] = _start(log)
        words[Register.LOG_END] = _start(log) + _EVENTS_AT_ONCE * _EVENT.size
        status: int = self._machine(_start(words))
        for place, start, end in _EVENT.iter_unpack(log[: words[Register.LOG] - _start(log)]):
            recording.record(self._jobs[place], start, end)
        return status

    @functools.cached_property
    def _jobs(self) -> dict[int, recording.PlanJob]:
        """What a profile calls the task at each place. The launches of one loop share their `tiles`."""
        tiled = [work for work in self._code.works.values() if isinstance(work, Launch) and work.tiles]
        jobs = {}
        for place, work in self._code.works.items():
            together = tuple(each for each in tiled if each.tiles is getattr(work, "tiles", None))
            jobs[place] = recording.PlanJob(work, self._assembly.program, together)
        return jobs


def _start(numbers: "array[int]") -> int:
    return numbers.buffer_info()[0]
