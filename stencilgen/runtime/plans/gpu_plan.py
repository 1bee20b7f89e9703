"""Replays a launch plan on a GPU. Each graph is a CUDA graph, and the host does what lies between."""

import functools
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stencilgen.ir.launches import Graph, KernelSpec, title_of
from stencilgen.ir.modes import Device
from stencilgen.ir.plan import LaunchPlan
from stencilgen.runtime import cuda, recording
from stencilgen.runtime.cuda import graphs, nvtx
from stencilgen.runtime.faults import Mailbox, check_earlier_calls, plan_error
from stencilgen.runtime.plans.arguments import ArgumentEncoder
from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.executable import Executable, Finish, Link, Watcher
from stencilgen.runtime.plans.gpu_driver import GraphLauncher
from stencilgen.runtime.plans.gpu_loops import PlanKernels, device_loops
from stencilgen.runtime.plans.instructions import Interrupt, Register
from stencilgen.runtime.plans.interpreter import Interpreter, LaunchGraph, Reals, Words
from stencilgen.runtime.runners.gpu import GpuVariant


class GpuPlan(Executable):
    """A plan with its compiled GPU kernels. It runs on CuPy's current stream, and `waits` for it or not."""

    def __init__(
        self, plan: LaunchPlan, kernels: Mapping[KernelSpec, GpuVariant], helpers: GpuVariant, waits: bool
    ) -> None:
        graphs.driver()  # if it is missing, that shows before any work is done
        assembly = Assembly(plan)
        encoder = ArgumentEncoder(plan, assembly.registers, {spec: k.scratch for spec, k in kernels.items()})
        self._launcher = functools.partial(GraphLauncher, encoder=encoder, kernels=kernels, helpers=helpers)
        self._graphs = [self._whole(graph) for graph in assembly.graphs]
        super().__init__(assembly, encoder, threads=0)
        self._interpreter = Interpreter(assembly.code)
        loaded = PlanKernels(kernels, helpers, encoder)
        self._loops = {} if nvtx.is_watched() else device_loops(assembly, loaded)
        self._waits, self._lock, self._device = waits, threading.Lock(), cuda.current_gpu().number
        self._mailbox = None
        if any(kernel.reports_faults for kernel in kernels.values()):
            self._mailbox = Mailbox(functools.partial(plan_error, kernels))
            self._initial[Register.MAILBOX] = self._mailbox.address

    def _whole(self, graph: Graph) -> LaunchGraph:
        name = ", ".join(title_of(task.work) for task in graph.tasks if task.work)
        launch = self._launcher(graph.tasks).launch
        return nvtx.named(name, launch) if nvtx.is_watched() else launch

    def _task_by_task(self, graph: Graph) -> LaunchGraph:
        """For a profile, each task is a graph of its own, since the kernels inside one cannot be timed."""
        parts = [
            (recording.PlanJob(task.work, self._assembly.program), self._launcher([replace(task, waits=())]))
            for task in graph.tasks
            if task.work
        ]

        def launch(words: Words, stream: Any) -> None:
            for job, launcher in parts:
                with recording.timed(job, Device.GPU):
                    launcher.launch(words, stream)

        return launch

    @functools.cached_property
    def _profiled_graphs(self) -> list[LaunchGraph]:
        return [self._task_by_task(graph) for graph in self._assembly.graphs]

    def run(
        self,
        addresses: Mapping[int, int],
        inputs: Sequence[Any],
        link: Link | None = None,
        is_profiled: bool = False,
        watcher: Watcher | None = None,
    ) -> Finish:
        latest_place = 0

        def resume(words: Words, reals: Reals) -> int:
            nonlocal latest_place
            place, status = words[Register.PLACE], int(Interrupt.BETWEEN_TRIPS)
            is_first, latest_place = place != latest_place, place
            if is_profiled or not self._advance_on_gpu(words, is_first, watcher, stream):
                status = self._interpreter.resume(words, reals, launches, stream)
            if self._mailbox and status == Interrupt.BETWEEN_TRIPS:
                self._mailbox.check()  # or a loop that tests a faulty result might never end
            return status

        library = cuda.cupy().cuda
        with self._lock, cuda.reported(f"running `{self._assembly.program.name}`"), np.errstate(all="ignore"):
            library.runtime.setDevice(self._device)  # which gives a new thread its context
            check_earlier_calls()
            launches = self._profiled_graphs if is_profiled else self._graphs
            stream = library.get_current_stream()
            memory = library.alloc(self._bytes)  # CuPy's pool keeps each stream's memory apart
            finish = self._replay(resume, (memory, memory.ptr), addresses, inputs, link, watcher)
            if self._mailbox:
                self._mailbox.check_after(stream, self._waits)
            if self._waits:
                stream.synchronize()
                check_earlier_calls()
        return finish

    def _advance_on_gpu(self, words: Words, is_first: bool, watcher: Watcher | None, stream: Any) -> bool:
        """After a trip of a small loop, lets the GPU do more. True if it has stopped between two trips."""
        loop = self._loops.get(words[Register.PLACE])
        if loop is None:
            return False
        loop.note_trip(is_first)
        pause = self._assembly.pauses.get(words[Register.PLACE])
        most = watcher.trips_until_due(pause) if watcher and pause else math.inf
        trips, is_between_trips = loop.advance(words, most, stream)
        if watcher and pause and trips:
            watcher.count_trips(pause, trips - is_between_trips)
        return is_between_trips

    def _paused_block(self, memory: Any) -> Any:
        if self._waits:  # so that the host is never far ahead
            cuda.cupy().cuda.get_current_stream().synchronize()
        return cuda.cupy().ndarray((self._bytes,), np.uint8, memory)
