"""The CPU's scheduler. A whole stencil becomes one kernel, whose temporaries stay in cache."""

import math
from dataclasses import replace

from stencilgen.compiler.analysis.cost import body_cost, is_expensive
from stencilgen.compiler.analysis.ranges import edge_axes
from stencilgen.compiler.analysis.usage import has_ordered_levels
from stencilgen.compiler.passes.trim_fills import trim_fills
from stencilgen.compiler.schedule import buffers
from stencilgen.compiler.schedule.cost.estimate import cheapest
from stencilgen.compiler.schedule.fusion import Fused, fuse
from stencilgen.compiler.schedule.kernel import (
    ONE_LANE,
    Buffer,
    CpuSchedule,
    Extent,
    Loop,
    Sweep,
    shared_edges,
)
from stencilgen.compiler.schedule.leads import with_leads
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.compiler.schedule.slabs import find_level_reaches
from stencilgen.ir.boxes import hull
from stencilgen.ir.nodes import Access, Bound, Field, I, J, K, Level, Order, Stencil
from stencilgen.ir.traversal import expressions, uses, walk

LANE_MULTIPLE = 16
"""Tiles start on multiples of this along the vector axis, which keeps aligned rows aligned."""
_CACHE_LINE = 64
_FEW_LANES = 2
"""Rows so short run point by point."""
_FEW_COLUMNS = 256
_LONG_ROW_BYTES = 2 * 2**20
_MOST_CACHED_BYTES = 32 * 2**20
"""Of the last cache. A larger one is mostly that of other cores, or of other machines on the same host."""
_SLAB_POINTS = 2560
_WIDEST = 1024
_BAND = 8
"""Rows that a thread takes at once where they depend on each other both ways, so that it cannot march."""
_NEVER = 2**62
_ELEMENT_COST, _LINE_COST = 4, 32
"""Of bringing in an element of a row, and a lone cache line, in additions."""
_MANY_STREAMS = 6
"""So many long runs of memory keep the processor's own prefetcher busy, and ours would be in its way."""


def schedule_cpu(stencil: Stencil, target: Target) -> Lowered:
    """Threads take tiles, and march along the horizontal axis that has the larger stride."""
    choices = target.choices
    inner = _lone_axis_of_scatter(stencil, target) if choices.vector_axis is None else choices.vector_axis
    order = tuple(sorted(target.order, key=lambda axis: axis == inner))
    target = replace(target, order=order)
    march = next(axis for axis in order if axis != K)
    has_sweeps = any(block.order is not Order.PARALLEL for block in stencil.blocks)
    vector = K if order[-1] == K and not has_sweeps else 1 - march
    is_short = target.planned_domain[vector] <= _FEW_LANES
    is_scalar = target.domain[vector] == 1 or (is_short and not choices.vector_bytes)
    # Where tiles are whole columns, a ring of rows is too large for the nearest cache.
    budget = 64 if has_ordered_levels(stencil) else 16
    gathers_lanes = order[-1] == K and vector != K and not is_scalar
    stages_inputs = gathers_lanes and choices.stage_inputs
    fused = fuse(trim_fills(stencil), target, budget, choices.split_expensive, stages_inputs)
    if not fused.stages:
        return Lowered(fused.stencil, target)
    orders = [block.order for block in fused.stencil.blocks]
    has_free_levels = vector != K and fused.has_independent_levels

    # A march would pass every row to find the few that have work, where a plane's loops go straight there.
    is_sparse = has_free_levels and shared_edges(fused.loops) is not None
    can_march = fused.can_tile and not is_sparse
    stages = with_leads(orders, fused.stages, fused.fields, march) if can_march else None
    may_overlap = stages and order[0] == K and not fused.has_independent_levels
    reaches = find_level_reaches(fused.stencil) if may_overlap else None
    if stages and reaches:
        stages = [replace(stage, reach=reach) for stage, reach in zip(stages, reaches, strict=True)]
    fused = replace(fused, stages=stages or fused.stages)
    has_slabs = fused.has_independent_levels or reaches is not None
    if vector == K:
        sweeps = tuple(Sweep(Order.PARALLEL, (stage,)) for stage in fused.stages)
    else:
        sweeps = fused.sweeps(keep_parallel=not choices.merge_sweeps and not has_slabs)
    stored = buffers.find_stored(sweeps, fused.temporaries)

    used = {use.access.name for loop in fused.loops for use in uses(loop.body)}
    streams = [f for f in fused.stencil.arguments().values() if f.name in used and f.axes == (I, J, K)]
    point_bytes = sum(field.dtype.size for field in streams)
    usual = CpuSchedule(
        march,
        vector,
        width=None,
        levels=1 if has_free_levels else _column_levels(fused, vector),
        prefetch=0 if target.is_windowed else 1,  # a time tile is in cache already
        stream_above=_cached_points(fused, point_bytes),
        parallel_above=choices.parallel_work // _point_cost(fused.loops, len(streams)),
        refetch=order[-1] != K and not has_slabs,
        merge_loops=choices.merge_loops,
        block=choices.block or 1,
        unroll=choices.unroll or 1,
        vector_bytes=ONE_LANE if is_scalar else choices.vector_bytes or 64,
        is_windowed=target.is_windowed,
        band=_BAND if fused.can_tile and not (stages or has_free_levels or target.is_windowed) else None,
    )

    def finish(schedule: CpuSchedule) -> Lowered:
        if stages:
            schedule = replace(schedule, width=choices.width or _width(schedule, stored, point_bytes, target))
        if choices.prefetch is not None:
            schedule = replace(schedule, prefetch=choices.prefetch)
        elif stages and schedule.levels == 1 and len(streams) >= _MANY_STREAMS:
            schedule = replace(schedule, prefetch=0)
        return fused.finish(sweeps, [_buffer(*each, schedule) for each in stored.items()], schedule)

    if not (stages and has_slabs and vector != K):
        return finish(usual)
    # A deep slab loads and computes the levels at its ends less often, and a shallow one fits a nearer cache.
    if choices.levels:
        depths = [choices.levels]
    elif fused.reads_other_levels:
        depths = [16, 8] if reaches else [8, 4]
    else:
        depths = [1 if order[0] == K else 8]
    block = choices.block or (2 if fused.reads_other_levels else 1)
    return cheapest([finish(replace(usual, levels=depth, block=block)) for depth in depths])


def _lone_axis_of_scatter(stencil: Stencil, target: Target) -> int | None:
    """The axis of one point, if a few columns each scatter, each in its own way. Threads share those."""
    ni, nj, _ = target.domain
    if not (ni and nj) or min(ni, nj) > 1 or not 1 < ni * nj <= _FEW_COLUMNS:
        return None
    lone = I if ni == 1 else J
    stores = [use.access for block in stencil.blocks for use in uses(block.body) if use.is_write]
    nodes = (node for access in stores for index in access.index for node in walk(index))
    return lone if any(isinstance(node, Level) and node.axis == I + J - lone for node in nodes) else None


def _column_levels(fused: Fused, vector: int) -> int | None:
    """The levels of a tile whose rows are columns. Threads can share a lone column only by its levels."""
    target = fused.target
    if vector != K or not fused.has_independent_levels:
        return None
    is_lone = max(target.planned_domain[:K]) <= _FEW_LANES
    return target.choices.levels or (_WIDEST if is_lone else None)


def _cached_points(fused: Fused, point_bytes: int) -> int:
    """The most points for which outputs go through the cache. Above them, stores stream."""
    target = fused.target
    if target.is_windowed or target.choices.stream is not None:
        return 0 if target.choices.stream and not target.is_windowed else _NEVER
    # The math library gathers from tables, and on Ice Lake a gather waits for all streaming stores to drain.
    nodes = (node for loop in fused.loops for node in expressions(loop.body))
    if any(is_expensive(node) or (isinstance(node, Access) and not node.is_static) for node in nodes):
        return _NEVER
    return min(target.machine.caches[-1], _MOST_CACHED_BYTES) // max(point_bytes, 1)


def _point_cost(loops: list[Loop], streams: int) -> int:
    """Additions that take as long as one of the points that `Kernel.points` counts."""
    if shared_edges(loops) is not None:  # each access then has a cache line to itself
        return sum(body_cost(loop.body) + _LINE_COST * len(list(uses(loop.body))) for loop in loops)
    return 1 + _ELEMENT_COST * streams + sum(body_cost(x.body) for x in loops if not edge_axes(x.boxes))


def _width(schedule: CpuSchedule, stored: buffers.Visits, point_bytes: int, target: Target) -> int:
    """The widest tile whose rings, and the rows that are read twice, stay in cache."""
    depth = schedule.levels or target.planned_domain[K]
    if schedule.vector_bytes == ONE_LANE and schedule.vector != K:
        return max(1, target.planned_domain[schedule.vector])
    if target.order[-1] == K:  # a few columns are a long run of memory already
        return min(_WIDEST, max(2, _SLAB_POINTS // depth // LANE_MULTIPLE) * LANE_MULTIPLE)
    column_bytes = point_bytes * depth
    for field, visits in stored.items():
        extents = _buffer(field, visits, replace(schedule, width=LANE_MULTIPLE)).extents
        column_bytes += field.point_bytes * extents[schedule.march].size.offset * extents[K].size.at(depth)
    # Short rows waste more than the next cache costs, so a core's own cache counts only if it is large.
    own_cache = target.machine.caches[1]
    budget = own_cache * 3 // 4 if own_cache >= _LONG_ROW_BYTES else _LONG_ROW_BYTES
    widest = min(_WIDEST, max(1, budget // max(column_bytes, 1) // LANE_MULTIPLE) * LANE_MULTIPLE)
    columns = target.domain[schedule.cross] or widest
    return _round_up(columns / math.ceil(columns / widest), LANE_MULTIPLE)


def _buffer(field: Field, visits: list[buffers.Visit], schedule: CpuSchedule) -> Buffer:
    """The part of a temporary that a thread keeps: a ring where it can, and else its tile and the reach."""
    extents: dict[int, Extent] = {}
    for axis in (I, J):
        low, high = buffers.reach_along(visits, axis)
        if schedule.band and axis == schedule.march:
            extents[axis] = Extent(low, Bound(max(schedule.band + high - low, 1)))
        elif schedule.width is None:
            extents[axis] = Extent(low, Bound(max(high - low, 0), from_end=True))
        elif axis == schedule.march:
            rows = (visit.loop.lead + visit.access.offset[axis] for visit in visits)
            extents[axis] = replace(buffers.ring(rows), low=low)
        else:
            multiple = (
                _CACHE_LINE // field.dtype.size
                if axis == schedule.vector and schedule.vector_bytes != ONE_LANE
                else 1
            )
            extents[axis] = Extent(low, Bound(_round_up(schedule.width + high - low, multiple)))
    low, high = hull([(0, 0), buffers.reach_along(visits, K)]) if schedule.levels else (0, 0)
    levels = Extent(low, Bound(schedule.levels + high - low)) if schedule.levels else buffers.COLUMN
    is_one_row = schedule.width is None or extents[schedule.march].size == Bound(1)
    if K not in field.axes or (is_one_row and schedule.vector != K):
        levels = replace(buffers.level_ring(field, visits) or levels, low=low)
    return Buffer(field, (extents[I], extents[J], levels))


def _round_up(number: float, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
