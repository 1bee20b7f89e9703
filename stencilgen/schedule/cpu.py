"""The CPU's scheduler. A whole stencil becomes one kernel, whose temporaries stay in cache."""

import math
from dataclasses import dataclass, replace

from stencilgen.analysis.cost import body_cost
from stencilgen.analysis.extents import NO_HALO, find_extents
from stencilgen.analysis.ranges import LARGE
from stencilgen.ir.nodes import Bound, Field, I, J, K, Order, Stencil
from stencilgen.ir.traversal import Temporaries, uses, written
from stencilgen.passes.recompute import recompute
from stencilgen.passes.remove_dead_code import remove_dead_code
from stencilgen.passes.share_subexpressions import share_subexpressions
from stencilgen.schedule import buffers
from stencilgen.schedule.aliasing import find_in_place
from stencilgen.schedule.kernel import Buffer, CpuSchedule, Extent, Kernel, Loop, Stage, Sweep, loops_of
from stencilgen.schedule.leads import find_leads
from stencilgen.schedule.loops import fuse_loops
from stencilgen.schedule.lowered import Lowered, Target
from stencilgen.schedule.operands import find_operands, find_scalars
from stencilgen.schedule.recomputation import choose_recomputed
from stencilgen.schedule.sweeps import fuse_sweeps

LANE_MULTIPLE = 16
"""Tiles start on multiples of this along the vector axis, which keeps aligned rows aligned."""
_USUAL_LEVELS = 80
_CACHE_LINE = 64


@dataclass(frozen=True)
class CpuChoices:
    """The scheduler's knobs. Every setting gives the same results; None leaves a choice to it."""

    recompute_budget: int = 16
    width: int | None = None
    levels: int | None = None
    prefetch: bool = True
    stream_above: int | None = None
    parallel_work: int = 200_000
    """Additions in a call below which starting threads costs more than it saves."""


DEFAULTS = CpuChoices()


def schedule_cpu(stencil: Stencil, target: Target) -> Lowered:
    choices = DEFAULTS
    stencil = remove_dead_code(recompute(stencil, choose_recomputed(stencil, choices.recompute_budget)))
    if not stencil.blocks:
        return Lowered(stencil, target, (), {}, frozenset())
    arguments, temporaries = stencil.arguments(), Temporaries(stencil.temporaries)
    outputs = {name for block in stencil.blocks for name in written(block.body)} & set(arguments)
    halos, reaches = find_extents(stencil, target.domain[:2]), find_extents(stencil, None)
    loops = [
        [
            replace(loop, body=share_subexpressions(loop.body, temporaries))
            for loop in fuse_loops(*placed, outputs)
        ]
        for placed in zip(halos.blocks, reaches.blocks, strict=True)
    ]
    fields = arguments | temporaries.fields

    march = next(axis for axis in target.order if axis != K)
    has_sweeps = any(block.order is not Order.PARALLEL for block in stencil.blocks)
    vector = K if target.order[-1] == K and not has_sweeps else 1 - march
    leads = find_leads(
        [(b.order, each) for b, each in zip(stencil.blocks, loops, strict=True)], fields, march
    )
    # A region may read an output beside its own point, which another tile could be writing.
    can_tile = leads is not None and all(reaches.needs.get(name, NO_HALO) == NO_HALO for name in outputs)
    if leads is not None and can_tile:
        remaining = iter(leads)
        loops = [[replace(loop, lead=next(remaining)) for loop in each] for each in loops]
    sweeps = _arrange(stencil, loops, fields, vector)

    visits = buffers.find_visits(sweeps, temporaries.declared())
    stored = {field: each for field, each in visits.items() if not buffers.fits_register(field, each)}
    operands = find_operands(sweeps, arguments, target.domain)
    bytes_per_point = sum(operand.field.dtype.size for operand in operands if K in operand.field.axes)
    work = len(operands) + sum(body_cost(loop.body) for _, _, loop in loops_of(sweeps) if not loop.boxes)
    schedule = CpuSchedule(
        march,
        vector,
        width=None,
        levels=None,
        prefetch=choices.prefetch,
        stream_above=choices.stream_above or target.shared_cache_bytes // max(bytes_per_point, 1),
        parallel_above=choices.parallel_work // work,
    )
    if can_tile:
        schedule = _tiled(schedule, sweeps, stored, bytes_per_point, has_sweeps, target, choices)
    kernel = Kernel(
        stencil.name,
        operands,
        *find_scalars(sweeps, stencil),
        tuple(field for field in visits if field not in stored),
        tuple(_buffer(field, each, schedule) for field, each in stored.items()),
        sweeps,
        schedule,
        target.strict,
        span=stencil.span,
    )
    return Lowered(stencil, target, (kernel,), {}, find_in_place(stencil, (kernel,)))


def _arrange(
    stencil: Stencil, loops: list[list[Loop]], fields: dict[str, Field], vector: int
) -> tuple[Sweep, ...]:
    stages = (
        Stage(block.interval, 0, tuple(each)) for block, each in zip(stencil.blocks, loops, strict=True)
    )
    if vector == K:
        return tuple(Sweep(Order.PARALLEL, (stage,)) for stage in stages)
    return tuple(
        Sweep(direction, tuple(replace(next(stages), shift=shift) for shift in shifts))
        for direction, shifts in fuse_sweeps(stencil.blocks, fields, stencil.min_levels)
    )


def _tiled(
    schedule: CpuSchedule,
    sweeps: tuple[Sweep, ...],
    stored: dict[Field, list[buffers.Visit]],
    bytes_per_point: int,
    has_sweeps: bool,
    target: Target,
    choices: CpuChoices,
) -> CpuSchedule:
    """The widest tile whose rings, and the rows that are read twice, fit in a core's own cache."""
    body = [stmt for _, _, loop in loops_of(sweeps) for stmt in loop.body]
    targets = written(body)
    found = [use.access for use in uses(body)]
    levels = None
    if (
        schedule.vector != K
        and not has_sweeps
        and not any(a.name in targets and a.is_vertical for a in found)
    ):
        levels = choices.levels or 8
    depth = levels or (_USUAL_LEVELS if target.domain[K] == LARGE else target.domain[K])
    unit = replace(schedule, width=LANE_MULTIPLE, levels=levels)
    column = bytes_per_point * depth
    for field, visits in stored.items():
        rows, _, column_levels = (
            _buffer(field, visits, unit).extents[axis] for axis in (schedule.march, I, K)
        )
        column += (
            field.dtype.size * math.prod(field.data_dims) * rows.size.offset * column_levels.size.at(depth)
        )
    width = max(1, target.cache_bytes // max(column, 1) // LANE_MULTIPLE) * LANE_MULTIPLE
    return replace(schedule, width=choices.width or min(width, 1024), levels=levels)


def _buffer(field: Field, visits: list[buffers.Visit], schedule: CpuSchedule) -> Buffer:
    extents: dict[int, Extent] = {}
    for axis in (I, J):
        low, high = buffers.reach_along(visits, axis)
        if schedule.width is None:
            extents[axis] = Extent(low, Bound(max(high - low, 0), from_end=True))
        elif axis == schedule.march:
            extents[axis] = buffers.row_ring(visits, axis)
        else:
            multiple = _CACHE_LINE // field.dtype.size if axis == schedule.vector else 1
            extents[axis] = Extent(low, Bound(-(-(schedule.width + high - low) // multiple) * multiple))
    is_one_row = schedule.width is None or extents[schedule.march].size == Bound(1)
    ring = buffers.level_ring(visits) if is_one_row and schedule.vector != K else None
    if K not in field.axes:
        ring = Extent(0, Bound(1), is_ring=True)
    column = Extent(0, Bound(schedule.levels) if schedule.levels else Bound(0, from_end=True))
    return Buffer(field, (extents[I], extents[J], ring or column))
