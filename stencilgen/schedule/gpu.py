"""The GPU's scheduler. A stencil becomes one kernel, where a block takes a tile and a thread a column."""

import math
from dataclasses import replace

from stencilgen.analysis.cost import body_cost
from stencilgen.analysis.ranges import LARGE, Interval, hull
from stencilgen.ir.nodes import Bound, Field, I, J, K, Stencil
from stencilgen.schedule import buffers
from stencilgen.schedule.batches import find_batches
from stencilgen.schedule.fusion import fuse
from stencilgen.schedule.kernel import Buffer, Extent, GpuSchedule, Place, Sweep, loops_of
from stencilgen.schedule.lowered import USUAL_LEVELS, Lowered, Target

_WARP = 32
_COLUMN = Extent(0, Bound(0, from_end=True))
_RESIDENT_THREADS = 132 * 1024
"""About what a large GPU runs at once. Scratch in device memory is sized for so many, whatever the domain."""
_FEWEST_COLUMNS = 96
"""In the shared memory of one multiprocessor. With fewer, too few threads run to keep memory busy."""
_RING_BYTES = 40 * 1024
_PRIVATE_ELEMENTS = 32
_LONGEST_BODY = 1500

_Stored = dict[Field, list[buffers.Visit]]


def schedule_gpu(stencil: Stencil, target: Target) -> Lowered:
    choices = target.choices.gpu
    fused = fuse(stencil, target, choices.recompute_budget, split_dear=False)
    if not fused.stencil.blocks:
        return Lowered(fused.stencil, target, (), frozenset())
    sweeps = fused.sweeps()
    visits = buffers.find_visits(sweeps, fused.temporaries)
    stored = {field: each for field, each in visits.items() if not buffers.fits_register(field, each)}
    reach = [
        hull(
            [
                (0, 0),
                *(buffers.reach_along(each, axis) for each in visits.values()),
                *(loop.reach[axis] for _, _, loop in loops_of(sweeps)),
            ]
        )
        for axis in (I, J)
    ]
    levels = {field: _levels(field, each) for field, each in stored.items()}
    column_bytes = sum(_bytes(field) for field, extent in levels.items() if extent == _COLUMN)
    depth = USUAL_LEVELS if target.domain[K] == LARGE else target.domain[K]
    room = target.cache_bytes if choices.columns_on_chip else 0
    is_on_chip = 0 < column_bytes * depth * _FEWEST_COLUMNS <= room

    is_shared = any(_is_shared(each) for each in stored.values()) or reach != [(0, 0), (0, 0)]
    along, across = choices.threads or _block_shape(
        reach, target, is_shared, room // (column_bytes * depth) if is_on_chip else None
    )
    schedule = _tiled(along, across, reach, target, fused.can_tile)
    if fused.has_independent_levels:
        schedule = replace(schedule, levels=choices.levels or (16 if fused.reads_other_levels else 8))
        if target.order[-1] == K and not stored and not is_shared and schedule.owns_column:
            threads = tuple({target.order[1]: 8, K: 16}.get(axis, 1) for axis in (I, J, K))
            schedule = replace(schedule, threads=threads, tile=threads[:K], levels=1)

    placed = _place(stored, levels, reach, schedule, room if is_on_chip else 0, depth)
    is_on_chip = any(b.place is Place.SHARED and b.extents[K] == _COLUMN for b in placed)
    in_memory = {b.field.name for b in placed if b.place is Place.MEMORY and b.extents[K] == _COLUMN}
    if any(buffer.place is Place.MEMORY for buffer in placed):
        schedule = replace(schedule, most_blocks=_RESIDENT_THREADS // math.prod(schedule.threads))
    if schedule.owns_column:
        batched = in_memory | {name for name, field in fused.stencil.arguments().items() if K in field.axes}
        most = min(choices.unroll or 8, schedule.levels or LARGE)
        unrolls = tuple(
            _unroll(sweep, batched, most, 64 if is_on_chip or choices.unroll else 24) for sweep in sweeps
        )
        # Few threads, or few levels at once, do not keep enough loads in flight by themselves.
        prefetch = (
            (8 if is_shared else 16) if is_on_chip else 2 * (max(unrolls) == 1 and not fused.has_sweeps)
        )
        prefetch = prefetch if choices.prefetch is None else choices.prefetch
        schedule = replace(schedule, unrolls=unrolls, prefetch=prefetch)
    lowered = fused.finish(sweeps, placed, schedule, target)
    if not is_on_chip:
        return lowered
    fixed, per_level = lowered.kernels[0].shared_bytes()
    return replace(lowered, most_levels=max(depth, min((room - fixed) // per_level, 2 * depth)))


def _bytes(field: Field) -> int:
    return field.dtype.size * math.prod(field.data_dims)


def _is_shared(visits: list[buffers.Visit]) -> bool:
    return any(visit.access.is_sideways for visit in visits)


def _levels(field: Field, visits: list[buffers.Visit]) -> Extent:
    if K not in field.axes:
        return Extent(0, Bound(1), is_ring=True)
    ring = buffers.level_ring(visits)
    if ring and _is_shared(visits):  # a level more, so that a thread may run one step ahead of its neighbours
        return replace(ring, size=Bound(ring.size.offset + 1))
    return ring or _COLUMN


def _block_shape(
    reach: list[Interval], target: Target, is_shared: bool, columns: int | None
) -> tuple[int, int]:
    """Threads along the faster horizontal axis, and across it. So many `columns` fit on chip, if any."""
    if not is_shared:
        return (64, 2) if columns is None else (_WARP, 1)
    low, high = reach[next(axis for axis in target.order if axis != K)]
    rows = 8 if high - low <= 2 else 16
    if columns is None:
        return _WARP, rows
    # Two blocks on a multiprocessor, if the halo allows: one then runs while the other waits at a barrier.
    fitting = columns // _WARP
    return _WARP, min(rows, fitting // 2 if fitting // 2 > 3 * (high - low) else fitting)


def _tiled(along: int, across: int, reach: list[Interval], target: Target, can_tile: bool) -> GpuSchedule:
    slow = next(axis for axis in target.order if axis != K)
    threads = (across, along, 1) if slow == I else (along, across, 1)
    tile = tuple(count - (high - low) for count, (low, high) in zip(threads, reach, strict=False))
    schedule = GpuSchedule(target.order, threads, tile, (reach[I][0], reach[J][0]), is_wide=target.is_huge)
    if not can_tile:
        return replace(schedule, threads=(_WARP, 8, 1), tile=None, owns_column=False)
    if min(tile) < 1 or 4 * math.prod(tile) < along * across:  # the halo would take most of the threads
        return replace(schedule, threads=(_WARP, 8, 1), tile=(_WARP, _WARP), owns_column=False)
    return schedule


def _place(
    stored: _Stored,
    levels: dict[Field, Extent],
    reach: list[Interval],
    schedule: GpuSchedule,
    room: int,
    depth: int,
) -> list[Buffer]:
    """Registers where only a thread's own few levels are needed; then shared memory, as far as it goes."""
    along_i, along_j = (
        Extent(
            low,
            Bound(high - low + schedule.tile[axis]) if schedule.tile else Bound(high - low, from_end=True),
        )
        for axis, (low, high) in enumerate(reach)
    )
    placed, used = [], 0
    for field in sorted(stored, key=lambda field: levels[field] == _COLUMN):
        extent, place = levels[field], Place.MEMORY
        size = _bytes(field) * extent.size.at(depth) * along_i.size.offset * along_j.size.offset
        is_small = extent.is_ring and extent.size.offset * math.prod(field.data_dims) <= _PRIVATE_ELEMENTS
        if schedule.owns_column and is_small and not _is_shared(stored[field]):
            place = Place.PRIVATE
        elif schedule.tile and used + size <= (_RING_BYTES if extent.is_ring else room):
            place, used = Place.SHARED, used + size
        placed.append(Buffer(field, (along_i, along_j, extent), place))
    return placed


def _unroll(sweep: Sweep, batched: set[str], most: int, registers: int) -> int:
    """As many levels at once as the loaded values have room for; 0 if not even one level's have."""
    batches = find_batches(sweep, batched)
    cost = sum(len(loop.body) + body_cost(loop.body) for _, _, loop in loops_of((sweep,)))
    for count in (16, 8, 4, 2, 1):
        is_short = count == 1 or count * cost <= _LONGEST_BODY
        if count <= most and is_short and sum(count + batch.spread for batch in batches) <= registers:
            return count
    return 0
