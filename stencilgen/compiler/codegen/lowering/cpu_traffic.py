"""Chooses the rows that a CPU kernel prefetches, and the outputs that may bypass the cache."""

import itertools
from dataclasses import dataclass, field, replace

from stencilgen.compiler.analysis import geometry
from stencilgen.compiler.analysis.axes import axes_of
from stencilgen.compiler.analysis.ranges import edge_axes, is_thin, may_meet
from stencilgen.compiler.schedule.kernel import CpuSchedule, Kernel, Loop, Stage, loops_of
from stencilgen.ir.nodes import ALL_LEVELS, Access, Field, I, J, K, Level, Offset, Range
from stencilgen.ir.traversal import uses, walk

_MANY_LEVELS = 32
"""On fewer, the intervals at the bottom and the top may overlap, but streaming is then only slower."""
LoopKey = tuple[int, Range, Loop]
"""A loop, after the number of its sweep and the interval of its stage."""


def find_streamable(kernel: Kernel, schedule: CpuSchedule) -> list[str]:
    """The outputs that are never read, and whose rows are written once and whole, but for an edge's."""
    writes: dict[str, list[tuple[Stage, Loop]]] = {}
    read = set()
    for _, stage, loop in loops_of(kernel.sweeps):
        if any(is_thin(box[schedule.march]) for box in loop.boxes):
            continue
        for access, is_write, _ in uses(loop.body):
            if is_write:
                writes.setdefault(access.name, []).append((stage, loop))
            else:
                read.add(access.name)
    plain = (field.name for field in _largest_fields(kernel, schedule) if not field.data_dims)
    return [
        name for name in plain if name in writes and name not in read and _fill_rows(writes[name], schedule)
    ]


def _largest_fields(kernel: Kernel, schedule: CpuSchedule) -> list[Field]:
    """The operands that have all the kernel's axes. The others are reused, and so stay in cache."""
    fields = [operand.field for operand in kernel.operands]
    axes = {schedule.vector, *axes_of(fields)}
    return [field for field in fields if axes == set(field.axes)]


def find_repeatable_stores(kernel: Kernel, loop: Loop) -> list[Access]:
    """A loop's stores, if they go to arguments that it does not read, and it uses no aligned buffer."""
    operands = {operand.field.name for operand in kernel.operands}
    in_memory = operands | {buffer.field.name for buffer in kernel.buffers}
    found = [use for use in uses(loop.body) if use.access.name in in_memory]
    stores = [use.access for use in found if use.is_write]
    read = {use.access.name for use in found if not use.is_write}
    is_plain = all(store.is_plain and store.name in operands - read for store in stores)
    return stores if loop.is_straight and is_plain and read <= operands else []


def _fill_rows(writes: list[tuple[Stage, Loop]], schedule: CpuSchedule) -> bool:
    if any(loop.boxes or not loop.is_straight for _, loop in writes):
        return False
    intervals = [stage.interval for stage, _ in writes]
    if any(may_meet(pair, _MANY_LEVELS) for pair in itertools.combinations(intervals, 2)):
        return False
    return schedule.vector != K or intervals[0] == ALL_LEVELS


@dataclass
class _Stream:
    """The accesses to one run of memory, by their place along the `direction` in which the kernel moves."""

    direction: Offset
    accesses: dict[Offset, tuple[LoopKey, Access]] = field(default_factory=dict)


def find_first_touches(kernel: Kernel, schedule: CpuSchedule) -> dict[LoopKey, list[Access]]:
    """By loop, the accesses that bring a row into the nearest caches."""
    march, refetch = schedule.march, schedule.refetch
    distant = {field.name for field in _largest_fields(kernel, schedule)}
    if refetch:
        distant |= {buffer.field.name for buffer in kernel.buffers if buffer.extents[K].size.from_end}
    streams: dict[object, _Stream] = {}
    for number, sweep in enumerate(kernel.sweeps):
        direction = (int(march == I), int(march == J), sweep.order * refetch)
        for _, stage, loop in loops_of((sweep,)):
            if edge_axes(loop.boxes) or is_thin(stage.interval):
                continue
            for access in _predictable(loop, distant):
                i, j, k = (n * bool(step) for n, step in zip(access.offset, direction, strict=True))
                at = (i + loop.lead * direction[I], j + loop.lead * direction[J], (k + stage.shift) * refetch)
                key = (access.name, access.index, (number, at[march]) if refetch else None)
                touch = (number, stage.interval, loop), replace(access, offset=(i, j, k))
                streams.setdefault(key, _Stream(direction)).accesses.setdefault(at, touch)
    fetches: dict[LoopKey, list[Access]] = {}
    for stream in streams.values():
        loop_key, access = stream.accesses[geometry.leading(stream.accesses, stream.direction)]
        fetches.setdefault(loop_key, []).append(access)
    return fetches


def _predictable(loop: Loop, names: set[str]) -> list[Access]:
    """A loop's accesses to these fields whose rows are known. A run-time K offset is mostly a small one."""
    found = []
    for access, _, _ in uses(loop.body):
        parts = () if access.level is None else walk(access.level)
        is_offset = any(isinstance(part, Level) and part.axis == K for part in parts)
        near = replace(access, level=None) if is_offset and loop.is_straight else access
        if near.name in names and near.is_static:
            found.append(near)
    return found
