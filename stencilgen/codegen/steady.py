"""The steps of a CPU sweep that are clear of the top and the bottom. There, its stages can share loops."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.analysis.cost import is_dear
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Bound, Expr, I, J, K, Level, Range, Stmt
from stencilgen.ir.traversal import bottom_up, expressions, map_expressions, map_targets, uses, written
from stencilgen.ir.types import Op
from stencilgen.schedule.kernel import Kernel, Loop, Stage, Sweep, loops_of
from stencilgen.schedule.loops import LONGEST_LOOP


class Steady(NamedTuple):
    """On `steps`, the same stages are all at work. The k of `loops` is the step itself.

    Each loop lists those that it is made of, and the buffers that need not leave its registers.
    """

    steps: Range
    shifts: tuple[int, int]
    loops: list[tuple[Loop, list[tuple[Stage, Loop]], set[str]]]


def find_steady(kernel: Kernel, sweep: Sweep, cross: int) -> Steady | None:
    """None if no two loops could be one."""
    first, last, runs, shifts = [], [], list[list[tuple[Stage, Loop]]](), []
    for stage in sweep.stages:
        start, stop = stage.interval.start, stage.interval.stop
        assert start and stop
        if start.from_end or not stop.from_end:
            last += [start.offset - stage.shift] * start.from_end
            first += [stop.offset - stage.shift] * (not start.from_end)
            continue
        first.append(start.offset - stage.shift)
        last.append(stop.offset - stage.shift)
        shifts.append(stage.shift)
        for loop in stage.loops:
            if runs and _can_join([each for _, each in runs[-1]], loop, cross):
                runs[-1].append((stage, loop))
            else:
                runs.append([(stage, loop)])
    if all(len(run) == 1 for run in runs):
        return None
    loops = [(_joined(run), run, _own_buffers(kernel, sweep, run, runs)) for run in runs]
    return Steady(
        Range(Bound(max(first)), Bound(min(last), from_end=True)), (min(shifts), max(shifts)), loops
    )


def _can_join(earlier: Sequence[Loop], loop: Loop, cross: int) -> bool:
    """A lane then does all the loops before the next lane does any, so none may look along the row."""
    body = [stmt for each in earlier for stmt in each.body]
    if replace(earlier[0], body=()) != replace(loop, body=()) or not (
        earlier[0].is_straight and loop.is_straight
    ):
        return False
    if len(body) + len(loop.body) > LONGEST_LOOP or all(
        any(map(is_dear, expressions(b))) for b in (body, loop.body)
    ):
        return False
    changed = written([*body, *loop.body])
    return not any(
        access.name in changed and access.offset[cross] for access, _, _ in uses([*body, *loop.body])
    )


def _joined(run: Sequence[tuple[Stage, Loop]]) -> Loop:
    return replace(
        run[0][1], body=tuple(_shifted(stmt, stage.shift) for stage, loop in run for stmt in loop.body)
    )


def _shifted(stmt: Stmt, shift: int) -> Stmt:
    def moved(access: Access) -> Access:
        offset = (access.offset[I], access.offset[J], access.offset[K] + shift)
        return replace(access, offset=offset) if access.level is None else access

    def rewrite(expr: Expr) -> Expr:
        if isinstance(expr, Level):
            return build.binary(Op.ADD, expr, build.literal(shift, expr.dtype))
        return moved(expr) if isinstance(expr, Access) else expr

    return map_targets(map_expressions(stmt, bottom_up(rewrite)), moved) if shift else stmt


def _own_buffers(
    kernel: Kernel, sweep: Sweep, run: list[tuple[Stage, Loop]], runs: list[list[tuple[Stage, Loop]]]
) -> set[str]:
    """Those whose values never outlive their step and their point, and that no other loop uses in it."""
    levels: dict[str, set[int | None]] = {}
    for other, stage, loop in loops_of(kernel.sweeps):
        for access, _, _ in uses(loop.body):
            is_local = other is sweep and access.level is None and not access.is_sideways and not access.index
            levels.setdefault(access.name, set()).add(stage.shift + access.offset[K] if is_local else None)
    outside = {a.name for each in runs if each is not run for _, loop in each for a, _, _ in uses(loop.body)}
    is_set_first: dict[str, bool] = {}
    for access, is_write, _ in (use for _, loop in run for use in uses(loop.body)):
        is_set_first.setdefault(access.name, is_write)
    return {
        name
        for buffer in kernel.buffers
        if K in buffer.field.axes and is_set_first.get(name := buffer.field.name) and name not in outside
        if run[0][1].is_straight and len(levels[name]) == 1 and None not in levels[name]
    }
