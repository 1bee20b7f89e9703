"""Spares a backward sweep the reading of shadows that are known to be zero.

    d = 0; ...; d += f(x)  ->  d = 0; ...; d = 0 + f(x)

The planner then finds the fill dead, and often the whole array, since the call can fuse with its readers.
A shadow that is zero but for its edges is treated alike, and the edges are added afterwards.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.usage import find_usage, make_run
from stencilgen.derivatives.programs.slicing import Data
from stencilgen.derivatives.programs.writing import Allocator, StepWriter, as_addition, with_stencil
from stencilgen.derivatives.stencils.statements import assign, zero
from stencilgen.ir import views
from stencilgen.ir.boxes import NO_HALO, Interval, outside, volume, without
from stencilgen.ir.launches import effects, slots_used
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import (
    FIRST_LEVEL,
    Access,
    Assign,
    Block,
    Bound,
    Call,
    K,
    Literal,
    Order,
    Range,
    Region,
    Stmt,
)
from stencilgen.ir.program import (
    Branch,
    BufferPart,
    Copy,
    Leave,
    Repeat,
    Routine,
    Run,
    RunOperand,
    Step,
    Swap,
    View,
    steps,
)
from stencilgen.ir.traversal import statements, uses
from stencilgen.ir.types import Op

_FEWEST_FOR_EDGES = 2**18
"""Elements of a shadow. A smaller one is in a near cache, where reading it costs less than more steps."""
_EDGE_SHARE = 16
"""Edges are at most one part in so many."""


def fold_zeros(body: Sequence[Step], allocator: Allocator) -> tuple[Step, ...]:
    cleared = {step.target.slot for step in steps(body) if isinstance(step, Copy) and _is_clearing(step)}
    nonzero = Data(allocator.buffers)
    nonzero.add(nonzero.whole(slot) for step in steps(body) for slot in slots_used(step))
    return _Folder(cleared, allocator).body(body, nonzero, nonzero.copy())


def _is_clearing(step: Copy) -> bool:
    return isinstance(step.source, Literal) and repr(step.source.value) == "0.0"


class _Folder:
    def __init__(self, cleared: set[int], allocator: Allocator) -> None:
        self.cleared, self.allocator, self.is_rewriting = cleared, allocator, True

    def body(self, body: Sequence[Step], nonzero: Data, on_leaving: Data) -> tuple[Step, ...]:
        """Rewrites steps, and makes what may be `nonzero` before them what may be so afterwards."""
        result: list[Step] = []
        for step in body:
            folded = self._run(step, nonzero) if isinstance(step, Run) and self.is_rewriting else [step]
            result += [self._step(each, nonzero, on_leaving) for each in folded]
        return tuple(result)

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

    def _run(self, run: Run, nonzero: Data) -> list[Step]:
        """The call, which itself clears those of its outputs that are zero and lie within its domain."""
        if copy := self._as_copy(run, nonzero):
            return [copy]
        usage, routine = find_usage(run.routine, run.domain), run.routine
        before, after = (StepWriter(self.allocator, run.span) for _ in range(2))
        for operand in run.operands:
            if not (operand.writes and operand.reads) or operand.view.slot not in self.cleared:
                continue
            used = usage.fields[operand.field.name]
            ends = [(low, high - size) for (low, high), size in zip(used.touched, run.domain, strict=True)]
            is_plain = all(low >= 0 >= high for low, high in ends) and not used.is_clamped
            if not is_plain or operand.field.data_dims:
                continue
            if nonzero.meets([views.part_of(operand.view)]):
                if not (edges := self._edges(run, operand, nonzero)):
                    continue
                for edge in edges:
                    before.copy(kept := self.allocator.like(edge, "{}_edge"), edge)
                    after.add(edge, kept)
            routine = _clearing(routine, operand.field.name, tuple(ends))
        if routine is run.routine:
            return [run]
        arrays = {each.field.name: (each.view, each.origin) for each in run.operands}
        folded = make_run(routine, run.domain, arrays, dict(run.scalars), run.span)
        return [*before.steps, folded, *after.steps]

    def _as_copy(self, run: Run, nonzero: Data) -> Copy | None:
        """An addition to zeros as a copy, whose readers the planner can send to its source."""
        if (pair := as_addition(run)) is None:
            return None
        target, source = pair
        if target.slot == source.slot or nonzero.meets([views.part_of(target)]):
            return None
        strides = {views.strides_of(each, self.allocator.buffers[each.slot]) for each in pair}
        is_plain = len(strides) == 1 and not any(self.allocator.is_field(each.slot) for each in pair)
        return Copy(target, source, span=run.span) if is_plain else None

    def _edges(self, run: Run, operand: RunOperand, nonzero: Data) -> list[View]:
        """The thin parts outside which an output is zero, if it pays to add them after the call."""
        slot, box = views.part_of(operand.view)
        is_shared = views.repeats(operand.view) or sum(each.view.slot == slot for each in run.operands) > 1
        if volume(box) < _FEWEST_FOR_EDGES or is_shared:
            return []
        if self.allocator.device() is not Device.CPU or self.allocator.is_field(slot):
            return []
        zeros = [
            each
            for each in outside([box], nonzero.boxes[slot])
            if not nonzero.meets([BufferPart(slot, each)])
        ]
        edges = without(box, max(zeros, key=volume)) if zeros else [box]
        is_thin = _EDGE_SHARE * sum(map(volume, edges)) <= volume(box)
        is_added_to = is_thin and _only_adds_to(run.routine, operand.field.name)
        return [views.of_box(slot, each) for each in edges] if is_added_to else []


def _only_adds_to(routine: Routine, name: str) -> bool:
    """Whether a field is used only as in `d = d + a + b`."""
    body = [stmt for block in routine.stencil.blocks for stmt in block.body]
    sums = 0
    for stmt in statements(body):
        if isinstance(stmt, Assign) and stmt.target.name == name:
            first = stmt.value
            while isinstance(first, Call) and first.op is Op.ADD:
                first = first.args[0]
            if first != stmt.target:
                return False
            sums += 1
    return sum(use.access.name == name for use in uses(body)) == 2 * sums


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
