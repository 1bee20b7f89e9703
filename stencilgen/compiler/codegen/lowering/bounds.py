"""The points that a stage or a loop covers in a tile, and their places in a buffer."""

import functools
import operator
from collections.abc import Iterable

from stencilgen.compiler.codegen.loop_ir import (
    ONE,
    TRUE,
    ZERO,
    Constant,
    Convert,
    Define,
    ForLoop,
    IfElse,
    LoopExpr,
    Variable,
    intrinsic,
)
from stencilgen.compiler.schedule.kernel import Extent, Loop, Stage, Sweep
from stencilgen.ir.nodes import ALL_LEVELS, Bound, K, Range

POINT = tuple(Variable(axis) for axis in "ijk")
SIZES = tuple(Variable(f"n{axis}") for axis in "ijk")
"""Of the domain."""
TILE_START = tuple(Variable(f"{axis}0") for axis in "ijk")
TILE_STOP = tuple(Variable(f"{axis}1") for axis in "ijk")
ROW_START, ROW_STOP = Variable("start"), Variable("stop")
STEP = Variable("step")
"""Of a sweep."""
Ends = tuple[LoopExpr, LoopExpr]


def position(bound: Bound, axis: int) -> LoopExpr:
    return (SIZES[axis] if bound.from_end else ZERO) + bound.offset


def within(value: LoopExpr, ends: Ends) -> LoopExpr:
    """The test `start <= value < stop`."""
    return (value >= ends[0]) & (value < ends[1])


def counting(counter: Variable, ends: Ends, step: LoopExpr = ONE, unrolls: bool | None = None) -> ForLoop:
    """The loop over `start <= counter < stop`."""
    return ForLoop(counter, ends[0], counter < ends[1], step, unrolls)


def counting_down(counter: Variable, ends: Ends, step: int = 1, unrolls: bool | None = None) -> ForLoop:
    """The loop over the same from the top. Its counter is the lowest of the `step` values of each trip."""
    return ForLoop(counter, ends[1] - step, counter + step > ends[0], Constant(-step), unrolls)


def all_of(tests: Iterable[LoopExpr]) -> LoopExpr:
    distinct = list(dict.fromkeys(tests))
    return functools.reduce(operator.and_, distinct) if distinct else TRUE


def least(*values: LoopExpr) -> LoopExpr:
    first, *rest = dict.fromkeys(values)
    return intrinsic("lesser<Index>", first, least(*rest)) if rest else first


def greatest(*values: LoopExpr) -> LoopExpr:
    first, *rest = dict.fromkeys(values)
    return intrinsic("greater<Index>", first, greatest(*rest)) if rest else first


def stage_levels(stage: Stage) -> Ends:
    is_limited = stage.interval != ALL_LEVELS or any(stage.reach)
    return _clipped_tile(K, stage.reach, [stage.interval] if is_limited else [])


def sweep_steps(sweep: Sweep) -> Ends:
    """The first step at which some stage may have work, and the one after the last."""
    if len(sweep.stages) == 1:
        (stage,) = sweep.stages
        start, stop = stage_levels(stage)
        return start - stage.shift, stop - stage.shift
    # The stages' own tests do the rest.
    below = min(stage.reach[0] - stage.shift for stage in sweep.stages)
    above = max(stage.reach[1] - stage.shift for stage in sweep.stages)
    return TILE_START[K] + below, TILE_STOP[K] + above


def if_stage_runs(stage: Stage, *tests: LoopExpr) -> IfElse:
    """Defines k for this step of the sweep, and is taken if the stage runs at it."""
    condition = all_of([within(POINT[K], stage_levels(stage)), *tests])
    return IfElse(condition, given=(Define(POINT[K], STEP + stage.shift),))


def interior_levels(steps: Range, least_shift: int, greatest_shift: int) -> Ends:
    """Those of `steps` at which stages with these shifts all lie in the tile."""
    return _clipped_tile(K, (-least_shift, -greatest_shift), [steps])


def loop_columns(loop: Loop, axis: int) -> Ends:
    ranges = [box[axis] for box in loop.boxes]
    if loop.halo[axis] != loop.reach[axis]:
        low, high = loop.halo[axis]
        ranges.append(Range(Bound(low), Bound(high, from_end=True)))
    return _clipped_tile(axis, loop.reach[axis], ranges)


def buffer_index(extent: Extent, axis: int, offset: int) -> LoopExpr:
    """Where a buffer holds the current point plus `offset`."""
    in_tile = POINT[axis] - TILE_START[axis] + (offset - extent.low)
    if not extent.is_ring:
        return in_tile
    if extent.size == Bound(1):
        return ZERO
    return Convert(Convert(in_tile, type="unsigned") % extent.size.offset)


def _clipped_tile(axis: int, reach: tuple[int, int], ranges: list[Range]) -> Ends:
    starts = (position(each.start, axis) for each in ranges if each.start)
    stops = (position(each.stop, axis) for each in ranges if each.stop)
    return greatest(TILE_START[axis] + reach[0], *starts), least(TILE_STOP[axis] + reach[1], *stops)
