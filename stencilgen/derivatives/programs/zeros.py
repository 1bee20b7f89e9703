"""Spares a backward sweep the reading of shadows that are known to be zero.

    d = 0; ...; d += f(x)  ->  d = 0; ...; d = 0 + f(x)

The planner then finds the fill dead, and often the whole array, since the call can fuse with its readers.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.usage import find_usage, make_run
from stencilgen.derivatives.programs.slicing import Data
from stencilgen.derivatives.programs.writing import with_stencil
from stencilgen.derivatives.stencils.statements import assign, zero
from stencilgen.ir import views
from stencilgen.ir.boxes import NO_HALO, Interval
from stencilgen.ir.launches import effects, slots_used
from stencilgen.ir.nodes import FIRST_LEVEL, Access, Block, Bound, K, Literal, Order, Range, Region, Stmt
from stencilgen.ir.program import Branch, Copy, Leave, ProgramBuffer, Repeat, Routine, Run, Step, Swap, steps


def fold_zeros(body: Sequence[Step], buffers: Sequence[ProgramBuffer]) -> tuple[Step, ...]:
    cleared = {step.target.slot for step in steps(body) if isinstance(step, Copy) and _is_clearing(step)}
    nonzero = Data(buffers)
    nonzero.add(nonzero.whole(slot) for step in steps(body) for slot in slots_used(step))
    return _Folder(cleared).body(body, nonzero, nonzero.copy())


def _is_clearing(step: Copy) -> bool:
    return isinstance(step.source, Literal) and repr(step.source.value) == "0.0"


class _Folder:
    def __init__(self, cleared: set[int]) -> None:
        self.cleared, self.is_rewriting = cleared, True

    def body(self, body: Sequence[Step], nonzero: Data, on_leaving: Data) -> tuple[Step, ...]:
        """Rewrites steps, and makes what may be `nonzero` before them what may be so afterwards."""
        return tuple(self._step(step, nonzero, on_leaving) for step in body)

    def _step(self, step: Step, nonzero: Data, on_leaving: Data) -> Step:
        match step:
            case Leave():
                on_leaving.join(nonzero)
            case Swap(moves):
                nonzero.boxes |= {target: nonzero.boxes.get(source, ()) for target, source in moves}
            case Branch():
                other = nonzero.copy()
                then, otherwise = (
                    self.body(step.then, nonzero, on_leaving),
                    self.body(step.otherwise, other, on_leaving),
                )
                nonzero.join(other)
                return replace(step, then=then, otherwise=otherwise)
            case Repeat():
                return self._loop(step, nonzero)
            case Copy(target) if _is_clearing(step):
                nonzero.remove([views.part_of(target)])
            case _:
                step = self._run(step, nonzero) if isinstance(step, Run) and self.is_rewriting else step
                nonzero.add(effects(step).writes)
        return step

    def _loop(self, loop: Repeat, nonzero: Data) -> Repeat:
        was_rewriting, self.is_rewriting = self.is_rewriting, False
        left = Data(nonzero.buffers)
        while True:
            self.body(loop.body, after := nonzero.copy(), left)
            if not nonzero.join(after):
                break
        self.is_rewriting = was_rewriting
        if was_rewriting:
            loop = replace(loop, body=self.body(loop.body, nonzero.copy(), left))
        nonzero.join(left)
        return loop

    def _run(self, run: Run, nonzero: Data) -> Run:
        """The call, which itself clears those of its outputs that are zero and lie within its domain."""
        usage, routine = find_usage(run.routine, run.domain), run.routine
        for operand in run.operands:
            if not (operand.writes and operand.reads) or operand.view.slot not in self.cleared:
                continue
            used = usage.fields[operand.field.name]
            ends = [(low, high - size) for (low, high), size in zip(used.touched, run.domain, strict=True)]
            is_plain = all(low >= 0 >= high for low, high in ends) and not used.is_clamped
            if is_plain and not operand.field.data_dims and not nonzero.meets([views.part_of(operand.view)]):
                routine = _clearing(routine, operand.field.name, tuple(ends))
        if routine is run.routine:
            return run
        arrays = {each.field.name: (each.view, each.origin) for each in run.operands}
        return make_run(routine, run.domain, arrays, dict(run.scalars), run.span)


@functools.lru_cache(maxsize=4096)
def _clearing(routine: Routine, name: str, margins: tuple[Interval, ...]) -> Routine:
    """The routine, which first clears a field on its domain with these margins."""
    stencil = routine.stencil
    field = stencil.arguments()[name]
    i, j, k = (Range(Bound(low), Bound(high, from_end=True)) for low, high in margins)
    clear: Stmt = assign(target := Access(name, field.dtype), zero(target))
    if margins[:K] != NO_HALO:
        clear = Region((i, j), (clear,))
    block = (
        Block(Order.PARALLEL, k, (clear,)) if K in field.axes else Block(Order.FORWARD, FIRST_LEVEL, (clear,))
    )
    return with_stencil(routine, replace(stencil, blocks=(block, *stencil.blocks)))
