"""The GPU's scheduler. A stencil becomes one kernel, where a block takes a tile and a thread a column."""

import math
from dataclasses import replace

from stencilgen.compiler.analysis.cost import body_cost
from stencilgen.compiler.analysis.ranges import edge_axes, is_at_edge, is_thin
from stencilgen.compiler.hardware.machine import Machine, scaled_from_h100
from stencilgen.compiler.schedule.batches import find_batches
from stencilgen.compiler.schedule.buffers import COLUMN, Visit, find_stored, level_ring, reach_along
from stencilgen.compiler.schedule.choices import MOST_THREADS
from stencilgen.compiler.schedule.cost.estimate import cheapest
from stencilgen.compiler.schedule.fusion import Fused, fuse, is_deep_parallel
from stencilgen.compiler.schedule.kernel import Buffer, Extent, GpuSchedule, Place, Sweep, shared_edges
from stencilgen.compiler.schedule.lowered import USUAL_DOMAIN, Lowered, Target
from stencilgen.ir.boxes import Interval, hull
from stencilgen.ir.nodes import Bound, Domain, Field, I, J, K, Order, Range, Stencil
from stencilgen.ir.sizes import PartialDomain
from stencilgen.ir.traversal import written

_WARP = 32
_ROW_THREADS = 128
"""Of a block, where the domain is one row."""
_USUAL_REGISTERS = 64
_RECOMPUTE_BUDGET, _BUDGET_WITH_BARRIERS, _LEAST_SAVING = 200, 40, 60
"""Where threads share temporaries anyway, one more costs little. All must save so many additions."""
_ENOUGH_THREADS = 96
"""On one multiprocessor. Columns in shared memory that allow fewer leave device memory partly idle."""
_RING_BYTES = 40 * 1024
"""Of shared memory, which a block has on every GPU."""
_PRIVATE_ELEMENTS = 32
_WIDE_MARGIN, _FEW_STORED = 6, 24
_LONGEST_BODY = 1500
_LONGEST_KERNEL, _LOOP_LENGTH = 1200, 10
"""In statements; a loop's bounds and branches count as several."""
_LONGEST_SPLIT_SWEEP = 48
"""In additions. Blocks with several threads a column take turns on a GPU, and so repeat a sweep's latency."""
_FEW_COLUMNS = 128 * 128
"""On so small a domain, one thread a column leaves most of an H100 idle."""


def schedule_gpu(stencil: Stencil, target: Target) -> Lowered:
    """Whole columns of temporaries go to shared memory, unless that leaves room for too few threads."""
    fused = fuse(stencil, target, _RECOMPUTE_BUDGET, split_expensive=False)
    if not fused.stages:
        return Lowered(fused.stencil, target)
    scheduler = _Scheduler(fused)
    if any(map(_is_shared, scheduler.stored.values())):
        leaner = fuse(stencil, target, _BUDGET_WITH_BARRIERS, split_expensive=False)
        scheduler = _Scheduler(leaner) if _work(fused) - _work(leaner) > _LEAST_SAVING else scheduler
    columns = scheduler.fitting_columns()
    useful = columns * scheduler.useful_share(columns) if columns >= _WARP else columns
    if useful * scheduler.level_threads >= _ENOUGH_THREADS:
        return scheduler.lowered(columns)
    off_chip, is_worth_a_try = scheduler.lowered(0), columns >= _WARP and 2 * useful >= columns
    return cheapest([off_chip, scheduler.lowered(columns)]) if is_worth_a_try else off_chip


def _work(fused: Fused) -> int:
    deep = (stage for stage in fused.stages if not is_thin(stage.interval))
    return sum(body_cost(loop.body) for stage in deep for loop in stage.loops if not edge_axes(loop.boxes))


def size_class(domain: Domain, gpu: Machine) -> Domain | None:
    """A domain that stands for all that are about as far from filling a GPU; None for those that fill it."""
    if _fills(domain, gpu):
        return None
    columns = 32 * 32 if math.prod(domain) <= _running_threads(gpu) else 96 * 96
    side = math.isqrt(scaled_from_h100(columns, gpu))
    return side, side, USUAL_DOMAIN[K]


def _fills(domain: PartialDomain, gpu: Machine) -> bool:
    """Whether one thread for each column keeps a GPU busy."""
    ni, nj, _ = domain
    return ni is None or nj is None or ni * nj > scaled_from_h100(_FEW_COLUMNS, gpu)


def _running_threads(gpu: Machine) -> int:
    """About what a GPU runs at once. Scratch in device memory is sized for so many, whatever the domain."""
    return gpu.workers * min(gpu.resident_threads, gpu.registers // _USUAL_REGISTERS)


class _Scheduler:
    """What all of a stencil's schedules share. `on_chip` is how many columns fit in shared memory, or 0."""

    def __init__(self, fused: Fused) -> None:
        self.fused, self.target = fused, fused.target
        self.choices, self.gpu = fused.target.choices, fused.target.machine
        self.slow = next(axis for axis in self.target.order if axis != K)
        self.depth = self.target.planned_domain[K]
        self.likely = self.target.likely_domain or self.target.domain
        self.reach = _reach(fused)
        self.margins = [high - low for low, high in self.reach]
        self.has_halo = any(self.margins)
        outputs = set(fused.stencil.arguments())
        self.storing = [loop for loop in fused.loops if written(loop.body) & outputs]
        self.edges = shared_edges(self.storing) or frozenset()
        # The plane of a block whose columns have several threads each.
        with_halo = (_WARP, 4) if self.target.likely_domain else (16, 6)
        self.split_shape = with_halo if self.has_halo else (_WARP, 1)
        self.level_threads = self._level_threads()
        self.sweeps = fused.sweeps(keep_parallel=self.level_threads > 1)
        self.stored = find_stored(self.sweeps, fused.temporaries)
        self.levels = {field: _live_levels(field, visits) for field, visits in self.stored.items()}

    def fitting_columns(self) -> int:
        level_bytes = sum(field.point_bytes for field, extent in self.levels.items() if extent == COLUMN)
        if not level_bytes or not self.choices.columns_on_chip:
            return 0
        return self.gpu.block_shared_bytes // (level_bytes * self.depth)

    def useful_share(self, on_chip: int) -> float:
        """Of a block's threads, those whose columns are in its tile and not in the halo."""
        schedule = self._tiles(on_chip)
        is_tiled = schedule.tile and schedule.owns_column and self.level_threads == 1
        return math.prod(schedule.tile or ()) / math.prod(schedule.plane) if is_tiled else 1

    def lowered(self, on_chip: int) -> Lowered:
        schedule = self._tiles(on_chip)
        if self.edges and schedule.tile:
            ends = (self._edge_tiles(n, schedule.tile[n]) if n in self.edges else (0, 0) for n in (I, J))
            schedule = replace(schedule, edge_tiles=tuple(ends))
        room = self.gpu.block_shared_bytes if on_chip else 0
        placed = self._place(schedule, room)
        if any(buffer.place is Place.MEMORY for buffer in placed):
            blocks = _running_threads(self.gpu) // (math.prod(schedule.threads) * schedule.columns)
            schedule = replace(schedule, most_blocks=blocks)
        if schedule.owns_column:
            schedule = self._with_batches(schedule, placed)
        lowered = self.fused.finish(self.sweeps, placed, schedule)
        fixed, per_level = lowered.kernels[0].shared_bytes()
        if not per_level:
            return lowered
        return replace(lowered, most_levels=min((room - fixed) // per_level, 2 * self.depth))

    def _edge_tiles(self, axis: int, span: int) -> tuple[int, int]:
        """The tiles at each end of an axis that may store anything. The last may hold just one point."""
        below = above = 0
        for loop in self.storing:
            limits = next(box[axis] for box in loop.boxes if is_at_edge(box[axis]))
            if limits.stop and is_at_edge(Range(None, limits.stop)):
                below = max(below, limits.stop.offset, 1)
            else:
                assert limits.start
                above = max(above, -limits.start.offset, 1)
        return math.ceil(below / span), above and 1 + math.ceil((above - 1) / span)

    def _level_threads(self) -> int:
        """Threads that share the PARALLEL blocks of one column, while one of them does its sweeps."""
        fused, blocks = self.fused, self.fused.stencil.blocks
        can_split = any(map(is_deep_parallel, blocks)) and max(self.margins) <= 2 and fused.can_tile
        if fused.has_independent_levels or not can_split:
            return 1
        usual = 1 if _fills(self.likely, self.gpu) else 4 if self.has_halo else 16
        sweeping = sum(body_cost(block.body) for block in blocks if block.order is not Order.PARALLEL)
        if self.target.likely_domain and sweeping > _LONGEST_SPLIT_SWEEP:
            usual = 1
        plane = self.choices.threads or self.split_shape
        return min(self.choices.level_threads or usual, MOST_THREADS // math.prod(plane))

    def _thread_levels(self) -> int:
        """The levels that a thread does in turn. They had better run at once if points are few, or long."""
        fused, (ni, nj, nk) = self.fused, self.likely
        if self.edges or not fused.can_tile or sum(body_cost(x.body) for x in fused.loops) > _LONGEST_BODY:
            return 1
        most = min(16 if fused.reads_other_levels else 8, self.depth)
        return min(most, max(1, ni * nj * nk // _running_threads(self.gpu))) if ni and nj and nk else most

    def _block_shape(self, on_chip: int) -> tuple[int, int]:
        """Threads along the faster horizontal axis, and across it."""
        if self.level_threads > 1 or (on_chip and not self.has_halo):
            return self.split_shape
        if self.target.domain[self.slow] == 1 and not self.margins[self.slow] and not on_chip:
            return (_WARP if self.target.domain[1 - self.slow] == 1 else _ROW_THREADS), 1
        if not self.has_halo and 1 - self.slow in self.edges:
            return 8, 8  # long rows would have only a few threads at work
        if not self.has_halo:
            return (_WARP, 4) if self.target.likely_domain else (64, 2)
        margin = self.margins[self.slow]
        rows = 8 if margin <= 2 else 16
        if not on_chip and COLUMN in self.levels.values() and _fills(self.likely, self.gpu):
            # Columns in device memory make a halo's threads cost as much as any others.
            return (_WARP, 16) if margin else (64, 1)
        if not on_chip and self._thread_columns() > 1:
            return _WARP, 24
        if not on_chip:
            return _WARP, rows
        # Two blocks on a multiprocessor, if the halo allows: one runs while the other is at a barrier.
        fitting = on_chip // _WARP
        return _WARP, min(rows, fitting // 2 if fitting // 2 > 3 * margin else fitting)

    def _thread_columns(self) -> int:
        """Two let a block span more of a wide halo, if a thread has the registers for both."""
        is_wide = self.margins[self.slow] >= _WIDE_MARGIN and _fills(self.likely, self.gpu)
        is_light = 0 < len(self.stored) <= _FEW_STORED and self.fused.has_independent_levels
        return 2 if is_wide and is_light and not self.choices.threads else 1

    def _tiles(self, on_chip: int) -> GpuSchedule:
        """The block's threads, and the points that it takes."""
        order, columns = self.target.order, self.choices.thread_columns or self._thread_columns()
        along, across = self.choices.threads or self._block_shape(on_chip)
        if not self.choices.threads:
            across = max(1, across // columns)  # the block keeps about as many columns
        block = (across, along) if self.slow == I else (along, across)
        low = (self.reach[I][0], self.reach[J][0])
        schedule = GpuSchedule(order, (*block, self.level_threads), None, low, is_wide=self.target.is_huge)
        if self.fused.has_independent_levels:
            schedule = replace(schedule, levels=self.choices.levels or self._thread_levels())
        if not self.fused.can_tile:
            return replace(schedule, threads=(_WARP, 8, 1), owns_column=False)
        plane = replace(schedule, columns=columns).plane
        tile = tuple(count - margin for count, margin in zip(plane, self.margins, strict=True))
        if min(tile) < 1 or 4 * math.prod(tile) < math.prod(plane):  # the halo would take most of the threads
            return replace(schedule, threads=(_WARP, 8, 1), tile=(_WARP, _WARP), owns_column=False)
        if schedule.levels and order[-1] == K and not self.stored and not self.has_halo:
            counts = {K: _ROW_THREADS} if self.target.domain[order[1]] == 1 else {order[1]: 8, K: 16}
            threads = tuple(counts.get(axis, 1) for axis in (I, J, K))
            return replace(schedule, threads=threads, tile=threads[:K], levels=1)
        return replace(schedule, tile=tile, columns=columns)

    def _place(self, schedule: GpuSchedule, room: int) -> list[Buffer]:
        """Puts a thread's own few levels in registers, and other buffers in shared memory while it lasts."""
        along_i, along_j = (
            Extent(low, Bound(high - low + schedule.tile[axis]) if schedule.tile else Bound(high - low, True))
            for axis, (low, high) in enumerate(self.reach)
        )
        placed, used, ring_room = [], 0, max(_RING_BYTES, 0 if room else self.gpu.block_shared_bytes)
        for field, extent in sorted(self.levels.items(), key=lambda item: item[1] == COLUMN):
            size = field.point_bytes * extent.size.at(self.depth) * along_i.size.offset * along_j.size.offset
            is_small = extent.is_ring and extent.size.offset * math.prod(field.data_dims) <= _PRIVATE_ELEMENTS
            is_own = not _is_shared(self.stored[field]) and (K in field.axes or self.level_threads == 1)
            place = Place.MEMORY
            if schedule.owns_column and is_small and is_own:
                place = Place.PRIVATE
            elif schedule.tile and used + size <= (ring_room if extent.is_ring else room):
                place, used = Place.SHARED, used + size
            placed.append(Buffer(field, (along_i, along_j, extent), place))
        return placed

    def _with_batches(self, schedule: GpuSchedule, placed: list[Buffer]) -> GpuSchedule:
        """Adds how many levels' operands a thread loads at once, and how far ahead it fetches them."""
        columns = {buffer.field.name: buffer.place for buffer in placed if buffer.extents[K] == COLUMN}
        batched = {name for name, place in columns.items() if place is Place.MEMORY}
        batched |= {name for name, field in self.fused.stencil.arguments().items() if K in field.axes}
        # Few threads, or few levels at once, do not keep enough loads in flight by themselves.
        is_sparse = Place.SHARED in columns.values()
        most = self.choices.unroll or (16 if is_sparse else 8)
        # Compile time grows faster than a kernel's length, so a long one is not unrolled.
        length = sum(_LOOP_LENGTH + len(loop.body) for loop in self.fused.loops)
        most = min(most, schedule.levels or most, max(1, _LONGEST_KERNEL // (length * schedule.columns)))
        registers = 64 if is_sparse or self.choices.unroll else 24 // schedule.columns
        unrolls = tuple(_unroll(sweep, batched, most, registers) for sweep in self.sweeps)
        if self.choices.prefetch is not None:
            prefetch = self.choices.prefetch
        elif is_sparse:
            prefetch = 8 if self.has_halo else 16
        elif self.has_halo and columns:  # whose barriers keep a thread from running ahead
            prefetch = 2
        else:
            prefetch = 2 if max(unrolls) == 1 and (schedule.levels or 0) > 2 else 0
        return replace(schedule, unrolls=unrolls, prefetch=prefetch)


def _reach(fused: Fused) -> list[Interval]:
    """How far beyond a tile any temporary is computed or read, along I and J."""
    stored = find_stored((Sweep(Order.PARALLEL, tuple(fused.stages)),), fused.temporaries)
    reaches = [(reach_along(visits, I), reach_along(visits, J)) for visits in stored.values()]
    reaches += [loop.reach for loop in fused.loops]
    return [hull([(0, 0), *(reach[axis] for reach in reaches)]) for axis in (I, J)]


def _live_levels(field: Field, visits: list[Visit]) -> Extent:
    """The levels of a temporary that a block keeps: a ring, or the whole column."""
    ring = level_ring(field, visits)
    if ring is None or K not in field.axes:
        return ring or COLUMN
    # In a PARALLEL sweep a column's threads are at different levels, so only their registers can be a ring.
    is_local = not any(any(visit.access.offset) for visit in visits)
    is_private = is_local and math.prod(field.data_dims) <= _PRIVATE_ELEMENTS
    if visits[0].sweep.order is Order.PARALLEL and not is_private:
        return COLUMN
    # A level more lets a thread run one step ahead of its neighbours.
    return replace(ring, size=Bound(ring.size.offset + _is_shared(visits)))


def _is_shared(visits: list[Visit]) -> bool:
    return any(visit.access.is_sideways for visit in visits)


def _unroll(sweep: Sweep, batched: set[str], most: int, registers: int) -> int:
    """As many levels at once as the loaded values have room for; 0 if not even one level's have."""
    if sweep.order is Order.PARALLEL:
        return 0
    batches = find_batches(sweep, batched)
    cost = sum(len(loop.body) + body_cost(loop.body) for stage in sweep.stages for loop in stage.loops)
    for count in (16, 8, 4, 2, 1):
        is_short = count == 1 or count * cost <= _LONGEST_BODY
        if count <= most and is_short and sum(count + batch.spread for batch in batches) <= registers:
            return count
    return 0
