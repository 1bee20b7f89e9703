"""Lays out a plan's local arrays and its kernels' scratch in one block, for any number of threads."""

import functools
import itertools
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from stencilgen.ir.launches import KernelSpec, Launch, Task
from stencilgen.ir.modes import Device
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Reduce, Role
from stencilgen.runtime.backends import PAGE

ScratchArrays = Mapping[str, tuple[int, int]]
"""The arrays that a kernel borrows. Each has some bytes in all, and some for each thread."""

MOST_PARTIAL_RESULTS = 1056
"""Of a reduction on a GPU, which keeps them in scratch."""
ALIGNMENT = 256


class ByteCount(NamedTuple):
    """A number of bytes that grows with the number of threads."""

    fixed: int = 0
    per_thread: int = 0

    def at(self, threads: int) -> int:
        return self.fixed + self.per_thread * threads

    def then(self, other: tuple[int, int]) -> "ByteCount":
        """The aligned end of `other` bytes that start here."""
        fixed, per_thread = (-(-part // ALIGNMENT) * ALIGNMENT for part in other)
        return ByteCount(self.fixed + fixed, self.per_thread + per_thread)


class BlockLayout:
    """Where each thing starts in the block. What is never in use at the same time shares an area of it."""

    def __init__(self, plan: LaunchPlan, scratch: Mapping[KernelSpec, ScratchArrays]) -> None:
        self._scratch = scratch
        self._has_streams = plan.program.device is Device.GPU
        buffers = {slot: plan.program.buffers[slot] for slot in plan.slots()}
        buffers = {slot: buffer for slot, buffer in buffers.items() if buffer.role is Role.LOCAL}
        needs: list[tuple[Hashable, ByteCount]] = [
            (buffer.memory, ByteCount(buffer.offset + buffer.bytes)) for buffer in buffers.values()
        ]
        for graph in plan.graphs():
            needs += [(self._area(task), self._needs(task)) for task in graph.tasks]
        areas: dict[Hashable, ByteCount] = {}
        for area, size in needs:
            areas[area] = ByteCount(*map(max, size, areas.get(area, size)))
        self._starts: dict[Hashable, ByteCount] = {}
        self.size = ByteCount()
        for area, size in areas.items():
            self._starts[area] = self.size
            self.size = self.size.then(size)
            # Arrays a whole number of pages apart would compete for the same cache sets.
            if any(size) and ByteCount().then(size).fixed % PAGE == 0:
                self.size = self.size.then(ByteCount(ALIGNMENT))
        self.locals = {slot: self._starts[each.memory].fixed + each.offset for slot, each in buffers.items()}

    def _area(self, task: Task) -> Hashable:
        """Names a task's scratch. A stream's tasks share theirs, except windowed ones, which run at once."""
        if isinstance(task.work, Launch) and task.work.spec.is_windowed:
            return task.work.spec
        return "stream", task.stream if self._has_streams else 0

    def _needs(self, task: Task) -> ByteCount:
        """The scratch that a task uses."""
        if isinstance(task.work, Launch):
            return functools.reduce(ByteCount.then, self._scratch[task.work.spec].values(), ByteCount())
        if isinstance(task.work, Reduce) and self._has_streams:
            return ByteCount(8 * MOST_PARTIAL_RESULTS)
        return ByteCount()

    def scratch_start(self, task: Task) -> ByteCount:
        """Where the area that a task may use starts."""
        return self._starts[self._area(task)]

    def scratch_arrays(self, task: Task) -> dict[str, ByteCount]:
        """Where each array that a launch borrows starts."""
        assert isinstance(task.work, Launch)
        arrays = self._scratch[task.work.spec]
        starts = itertools.accumulate(arrays.values(), ByteCount.then, initial=self.scratch_start(task))
        return dict(zip(arrays, starts, strict=False))
