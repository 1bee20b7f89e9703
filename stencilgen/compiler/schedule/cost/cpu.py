"""The time that a kernel is expected to take on a CPU."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stencilgen.compiler.analysis.cost import body_cost, is_expensive
from stencilgen.compiler.analysis.geometry import points_touched
from stencilgen.compiler.analysis.ranges import is_thin
from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.schedule.cost.roofline import roofline_seconds
from stencilgen.compiler.schedule.cost.work import extent_of, live_values
from stencilgen.compiler.schedule.interior import find_interior_steps
from stencilgen.compiler.schedule.kernel import CpuSchedule, Kernel, Loop, Stage, Sweep
from stencilgen.ir.nodes import Access, Domain, I, J, K, Offset
from stencilgen.ir.traversal import expressions, uses

# In the time of one addition of vectors:
_LOAD, _SPLIT_LOAD, _STORE, _SPILL, _TRIP, _ROW, _POINTER = 1.0, 2.0, 2.0, 2.0, 1.5, 40.0, 3.0
_RUN_BYTES = 600
"""Memory loses the time of so many bytes at each jump, and twice that unless we prefetch."""
_USABLE = 0.75
"""The share of a cache that a working set can count on."""

_Accesses = dict[str, set[tuple[Offset, bool]]]
"""For each field, the offsets at which it is used, and whether each use writes."""


class _InnerLoop(NamedTuple):
    """A loop as it is compiled: it does `block` levels at once, and holds the names in `own` in registers."""

    stage: Stage
    loop: Loop
    block: int = 1
    own: frozenset[str] = frozenset()


def _inner_loops(kernel: Kernel, sweep: Sweep, schedule: CpuSchedule) -> Iterator[_InnerLoop]:
    merged: set[int] = set()
    for interior in find_interior_steps(kernel, sweep, schedule)[:1]:
        for loop, parts, own in interior.loops:
            merged.update(id(part) for _, part, _ in parts)
            yield _InnerLoop(parts[0][0], loop, interior.block, frozenset(own))
    for stage in sweep.stages:
        yield from (_InnerLoop(stage, loop) for loop in stage.loops if id(loop) not in merged)


class CpuModel:
    """A kernel as a nest of loops: over tiles, over a tile's rows, and over a row's levels."""

    def __init__(self, kernel: Kernel, schedule: CpuSchedule, domain: Domain, cpu: Machine) -> None:
        self.kernel, self.schedule, self.domain, self.cpu = kernel, schedule, domain, cpu
        self.operands = {operand.field.name: operand for operand in kernel.operands}
        self.fields = {buffer.field.name: buffer.field for buffer in kernel.buffers}
        self.fields |= {name: operand.field for name, operand in self.operands.items()}
        sweeps = [list(_inner_loops(kernel, sweep, schedule)) for sweep in kernel.sweeps]
        self.loops = [inner for loops in sweeps for inner in loops]
        self.in_kernel = self._accesses(self.loops)
        self.in_sweeps = [self._accesses(loops) for loops in sweeps]
        # What one trip of each loop of the nest covers.
        self.tile = list(domain)
        self.tile[schedule.cross] = _even_part(domain[schedule.cross], schedule.width)
        self.tile[K] = _even_part(domain[K], schedule.levels)
        self.row = [1 if axis == schedule.march else size for axis, size in enumerate(self.tile)]
        self.line = [size if axis == schedule.vector else 1 for axis, size in enumerate(self.tile)]

    def seconds(self, resident: float, is_chained: bool = False) -> float:
        """A chain keeps all threads busy, however small one of its kernels is."""
        workers = self.cpu.workers if is_chained else self._workers()
        occupancy = workers / self.cpu.workers
        traffic = [self._traffic(level, resident / workers) for level in range(len(self.cpu.caches))]
        traffic[-1] /= self._memory_use()
        operations = sum(map(self._operations, self.loops))
        return roofline_seconds(self.cpu, [size / occupancy for size in traffic], operations / occupancy)

    def _workers(self) -> int:
        schedule, domain = self.schedule, self.domain
        shares = domain[schedule.march] if schedule.width or schedule.band else domain[K] // self.tile[K]
        return min(self.cpu.workers, shares) if self.kernel.points(domain) > schedule.parallel_above else 1

    def _accesses(self, loops: Iterable[_InnerLoop]) -> _Accesses:
        found: _Accesses = {}
        for stage, loop, block, own in loops:
            if (is_thin(stage.interval) or loop.boxes) and len(self.loops) > 1:
                continue
            for access, is_write, _ in uses(loop.body):
                if access.name in self.fields and access.name not in own:
                    at = list(access.offset)
                    at[self.schedule.march] += loop.lead
                    found.setdefault(access.name, set()).add(((at[I], at[J], at[K] // block), is_write))
        return found

    def _touched(self, accesses: _Accesses, name: str, shape: list[int]) -> int:
        """The bytes of a field that the points of a box touch."""
        field = self.fields[name]
        i, j, k = (size if axis in field.axes else 1 for axis, size in enumerate(shape))
        return field.point_bytes * points_touched((at for at, _ in accesses[name]), (i, j, k))

    def _traffic(self, level: int, resident: float) -> float:
        """The bytes that refill one cache. It misses what the outermost loop that fits in it touches."""
        capacity = self.cpu.cache_shares[level] * _USABLE
        operands = {name: at for name, at in self.in_kernel.items() if name in self.operands}
        # What must stay in the cache, for the lines that one trip brings in to serve the next.
        for_row = sum(self._touched(operands, name, self.row) for name in operands)
        for buffer in self.kernel.buffers:
            sizes = (extent.size.at(size) for extent, size in zip(buffer.extents, self.domain, strict=True))
            for_row += buffer.field.point_bytes * math.prod(sizes)
        for_line = max(sum(self._touched(each, name, self.line) for name in each) for each in self.in_sweeps)
        nest = [
            (self.tile, [operands], for_row),
            (self.row if self.schedule.width else self.tile, self.in_sweeps, for_line),
            (self.line, self.in_sweeps, 0),
        ]
        total, missing = 0.0, 1 - _kept(resident, capacity)
        for shape, groups, working_set in nest:
            share = missing * _kept(working_set, capacity)
            trips = math.prod(self.domain) / math.prod(shape)
            total += share * trips * sum(self._moved(accesses, shape, level) for accesses in groups)
            missing -= share
        return total

    def _moved(self, accesses: _Accesses, shape: list[int], level: int) -> int:
        """The bytes that a box of points moves. A written line comes in and goes out, unless it streams."""
        streams = math.prod(self.domain) > self.schedule.stream_above
        total = 0
        for name, found in accesses.items():
            transfers = 1 + any(is_write for _, is_write in found)
            if streams and name in self.operands and self.operands[name].reads is None:
                transfers = level == len(self.cpu.caches) - 1
            total += transfers * self._touched(accesses, name, shape)
        return total

    def _memory_use(self) -> float:
        """The share of memory's bandwidth that a tile's runs of consecutive bytes reach."""
        schedule, tile = self.schedule, self.tile
        is_whole = tile[schedule.vector] == self.domain[schedule.vector]
        is_one_run = is_whole and (schedule.vector == K or tile[K] == 1)
        run = 8 * (math.prod(tile) if is_one_run else tile[schedule.vector])
        return run / (run + _RUN_BYTES * (1 if schedule.prefetch else 2))

    def _repeats(self, inner: _InnerLoop) -> float:
        """How many times a point is computed, since tiles overlap."""
        repeats = 1.0
        reaches, halos = (*inner.loop.reach, inner.stage.reach), (*inner.loop.halo, (0, 0))
        for (low, high), halo, size, part in zip(reaches, halos, self.domain, self.tile, strict=True):
            repeats *= (size + (high - low) * (size // part)) / (size + halo[1] - halo[0])
        return repeats

    def _operations(self, inner: _InnerLoop) -> float:
        """The time that a loop takes to compute all its points, in float64 additions."""
        schedule, cpu, body = self.schedule, self.cpu, inner.loop.body
        found, vector = list(uses(body)), schedule.vector
        loads, stores = set[Access](), set[Access]()
        for access, is_write, _ in found:
            if access.name in self.fields and access.name not in inner.own and access not in stores:
                (stores if is_write else loads).add(access)
        width = min(schedule.vector_bytes, cpu.vector_bytes)
        widest = max(4, *(use.access.dtype.size for use in found))
        lanes = width // widest
        memory = _STORE * len(stores) + _SPILL * max(0, live_values(body) - cpu.registers)
        for access in loads:
            memory += lanes if not access.is_static else _SPLIT_LOAD if access.offset[vector] else _LOAD
        arithmetic = body_cost(body) - sum(not use.access.is_plain for use in found)
        if sum(map(is_expensive, expressions(body))) > 1:  # long iterations do not overlap in the processor
            arithmetic += arithmetic // 10
        # Narrow vectors are somewhat quicker each.
        trip = (arithmetic + 0.5 * memory) * math.sqrt(width / cpu.vector_bytes) + _TRIP / schedule.unroll
        extent = extent_of(inner.stage.interval, inner.loop.halo, inner.loop.boxes, self.domain)
        length = max(1, min(self.tile[vector], extent[vector]))
        overlap = 0 if vector == K else sum(map(abs, inner.loop.reach[vector]))
        row = math.ceil((length + overlap) / lanes) * trip + _ROW + _POINTER * (len(loads) + len(stores))
        rows = math.prod(extent) * self._repeats(inner) / length / inner.block
        return rows * row * cpu.vector_bytes / 8


def _even_part(whole: int, most: int | None) -> int:
    """The size of the fewest equal parts that are no larger than `most`."""
    return math.ceil(whole / math.ceil(whole / (most or whole)))


def _kept(working_set: float, capacity: float) -> float:
    """The share of the lines that are still in a cache when they are used again."""
    return min(1.0, capacity / max(working_set, 1)) ** 2
