"""The steps of a CPU sweep that are clear of a tile's ends. There, its stages can share loops."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.compiler.analysis.cost import is_expensive
from stencilgen.compiler.analysis.definitions import plus
from stencilgen.compiler.schedule.kernel import CpuSchedule, Kernel, Loop, Stage, Sweep, loops_of
from stencilgen.compiler.schedule.loops import LONGEST_LOOP
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Bound, Expr, I, J, K, Level, Offset, Order, Range, Stmt
from stencilgen.ir.traversal import bottom_up, expressions, map_expressions, map_targets, uses, written

_LONG_KERNEL = 150
"""In statements."""

StageLoop = tuple[Stage, Loop]


class Joined(NamedTuple):
    """A loop that does all its `parts`, each at an offset from the point. `own` buffers stay in registers."""

    loop: Loop
    parts: list[tuple[Stage, Loop, Offset]]
    own: set[str]


class InteriorSteps(NamedTuple):
    """On `steps`, the same stages are all at work. The k of `loops` is the step, and they do `block` at once.

    It holds only on the rows where each of the loops in `busy` has work.
    """

    steps: Range
    shifts: tuple[int, int]
    loops: list[Joined]
    busy: list[Loop]
    block: int = 1


def find_interior_steps(kernel: Kernel, sweep: Sweep, schedule: CpuSchedule) -> list[InteriorSteps]:
    """The ways to do a step that are better than one loop after another, from the best."""
    if not schedule.width or schedule.vector == K or is_long(kernel):
        return []
    first, last, runs = [], [], list[list[StageLoop]]()
    for stage in sweep.stages:
        start, stop = stage.interval.start, stage.interval.stop
        assert start and stop
        if start.from_end or not stop.from_end:
            last += [start.offset - stage.shift] * start.from_end
            first += [stop.offset - stage.shift] * (not start.from_end)
            continue
        first.append(start.offset - stage.shift)
        last.append(stop.offset - stage.shift)
        for loop in stage.loops:
            if runs and schedule.merge_loops and _can_join([each for _, each in runs[-1]], loop, schedule):
                runs[-1].append((stage, loop))
            else:
                runs.append([(stage, loop)])
    if not runs:
        return []
    loops = [_joined(run, schedule, _own_buffers(kernel, sweep, run, runs)) for run in runs]
    shifts = [stage.shift for run in runs for stage, _ in run]
    rows = [{replace(loop, body=()): None for _, loop in run} for run in runs]
    interior = InteriorSteps(
        Range(Bound(max(first)), Bound(min(last), from_end=True)),
        (min(shifts), max(shifts)),
        loops,
        [loop for each in rows if len(each) > 1 for loop in each],
    )
    ways = [interior] if any(len(run) > 1 for run in runs) else []
    loop, count = loops[0].loop, min(schedule.block, schedule.levels or schedule.block)
    if count > 1 and len(runs) == 1 and not loop.boxes and _can_join([loop] * (count - 1), loop, schedule):
        ways.insert(0, _blocked(interior, count, -1 if sweep.order is Order.BACKWARD else 1, schedule))
    return ways


def is_long(kernel: Kernel) -> bool:
    """Each loop is then a function of its own, to keep compile time linear."""
    return sum(len(loop.body) for _, _, loop in loops_of(kernel.sweeps)) > _LONG_KERNEL


def _blocked(interior: InteriorSteps, count: int, direction: int, schedule: CpuSchedule) -> InteriorSteps:
    ((_, parts, own),), start, stop = interior.loops, interior.steps.start, interior.steps.stop
    assert start and stop
    run = [(replace(s, shift=s.shift + n * direction), loop) for n in range(count) for s, loop, _ in parts]
    below, above = sorted((0, (count - 1) * direction))
    return interior._replace(
        steps=Range(Bound(start.offset - below), Bound(stop.offset - above, from_end=True)),
        shifts=(interior.shifts[0] + below, interior.shifts[1] + above),
        loops=[_joined(run, schedule, own)],
        block=count,
    )


def _can_join(earlier: Sequence[Loop], loop: Loop, schedule: CpuSchedule) -> bool:
    """A lane then does all the loops before the next lane does any, so none may look along the row."""
    body, cross = [stmt for each in earlier for stmt in each.body], schedule.cross
    one, other = (
        replace(each, body=()) if each.boxes else (each.halo[cross], each.reach[cross])
        for each in (earlier[0], loop)
    )
    if one != other or not (earlier[0].is_straight and loop.is_straight):
        return False
    are_expensive = all(any(map(is_expensive, expressions(each))) for each in (body, loop.body))
    if len(body) + len(loop.body) > LONGEST_LOOP or are_expensive:
        return False
    changed = written([*body, *loop.body])
    return not any(a.name in changed and a.offset[cross] for a, _, _ in uses([*body, *loop.body]))


def _joined(run: Sequence[StageLoop], schedule: CpuSchedule, own: set[str]) -> Joined:
    leader, parts = run[0][1], []
    for stage, loop in run:
        i, j = ((loop.lead - leader.lead) * (axis == schedule.march) for axis in (I, J))
        parts.append((stage, loop, (i, j, stage.shift)))
    body = (_shifted(stmt, offset) for _, loop, offset in parts for stmt in loop.body)
    return Joined(replace(leader, body=tuple(body)), parts, own)


def _shifted(stmt: Stmt, offset: Offset) -> Stmt:
    def moved(access: Access) -> Access:
        return replace(
            access, offset=plus(access.offset, offset if access.level is None else (*offset[:2], 0))
        )

    def rewrite(expr: Expr) -> Expr:
        if isinstance(expr, Level):
            return build.index_at(expr, offset)
        return moved(expr) if isinstance(expr, Access) else expr

    return map_targets(map_expressions(stmt, bottom_up(rewrite)), moved) if any(offset) else stmt


def _own_buffers(kernel: Kernel, sweep: Sweep, run: list[StageLoop], runs: list[list[StageLoop]]) -> set[str]:
    """Those whose values never outlive their step and their point, and that no other loop uses in it."""
    places: dict[str, set[tuple[int, int] | None]] = {}
    for other, stage, loop in loops_of(kernel.sweeps):
        for access, _, _ in uses(loop.body):
            is_local = other is sweep and access.level is None and not access.is_sideways and not access.index
            place = (loop.lead, stage.shift + access.offset[K]) if is_local else None
            places.setdefault(access.name, set()).add(place)
    outside = {a.name for each in runs if each is not run for _, loop in each for a, _, _ in uses(loop.body)}
    is_set_first: dict[str, bool] = {}
    for access, is_write, _ in (use for _, loop in run for use in uses(loop.body)):
        is_set_first.setdefault(access.name, is_write)
    return {
        name
        for buffer in kernel.buffers
        if K in buffer.field.axes and is_set_first.get(name := buffer.field.name) and name not in outside
        if run[0][1].is_straight and len(places[name]) == 1 and None not in places[name]
    }
