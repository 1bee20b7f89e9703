"""Lets the plan machine itself read and write the arrays in a loop that works on single elements.

    t[()] = x[p]; value = max(t); ...; kernel(rho[i] = w)   ->   value = x[p]; ...; rho[i] = w

What a sweep cannot take is left so: a `while`, a `break`, or an index that depends on the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from stencilgen.ir import views
from stencilgen.ir.launches import Load, Store, effects
from stencilgen.ir.nodes import Call, Expr, Level, Literal, Scalar
from stencilgen.ir.program import (
    Atom,
    Branch,
    Compute,
    Copy,
    Dim,
    ProgramIR,
    Reduce,
    Repeat,
    Role,
    Run,
    Step,
    View,
    map_bodies,
    steps,
)
from stencilgen.ir.traversal import walk
from stencilgen.ir.types import Op
from stencilgen.programs.arrays.expressions import Given, Read
from stencilgen.programs.arrays.stencils import assignment_of
from stencilgen.programs.planning.slots import Slots
from stencilgen.programs.planning.sweeps.statements import SWEEP

_OPERATORS = {Op.CAST, Op.SELECT, Op.ADD, Op.SUB, Op.MUL, Op.MOD, Op.FLOOR_DIV, Op.MIN, Op.MAX, Op.LT}
"""Those that indices are made of."""


def access_elements(program: ProgramIR) -> ProgramIR:
    if not any(isinstance(step, Repeat) for step in steps(program.body)):
        return program
    return replace(program, body=tuple(_Rewriter(program).body(program.body, False)))


def _own_steps(body: Sequence[Step]) -> Iterator[Step]:
    """Those of a trip, without what its inner loops hold."""
    for step in body:
        yield from _own_steps(step.then + step.otherwise) if isinstance(step, Branch) else [step]


def _is_on_elements(step: Step) -> bool:
    if type(step) is Copy:
        return step.target.size == 1
    if type(step) is Reduce:
        return step.source.size == 1 and step.op is not Op.ADD and not step.absolute
    if not (isinstance(step, Run) and step.domain == (1, 1, 1) and (parts := assignment_of(step))):
        return False
    return all(
        node.op in _OPERATORS if isinstance(node, Call) else not getattr(node, "may_stray", False)
        for part in parts
        for node in walk(part)
    )


def _is_sweep(step: Step) -> bool:
    return isinstance(step, Run) and step.routine.stencil.name == SWEEP


def _element(view: View) -> View:
    return View(view.slot, tuple(Dim(dim.start) for dim in view.dims), ())


class _Rewriter:
    def __init__(self, program: ProgramIR) -> None:
        self._slots = Slots(program)

    def body(self, body: Sequence[Step], is_chosen: bool) -> Iterator[Step]:
        """With `is_chosen`, the steps are in a loop that has no larger work than sweeps."""
        written: list[Step] = []
        for step in body:
            if isinstance(step, Repeat):
                work = (each for each in _own_steps(step.body) if any(effects(each)))
                is_small = all(_is_on_elements(each) or _is_sweep(each) for each in work)
                written.append(replace(step, body=tuple(self.body(step.body, is_small))))
            elif is_chosen and _is_on_elements(step):
                self._write(step, written)
            else:
                written.append(map_bodies(step, lambda arm: self.body(arm, is_chosen)))
        return iter(written)

    def _write(self, step: Step, written: list[Step]) -> None:
        def atom_for(expr: Expr) -> Atom:
            if isinstance(expr, Given):
                return expr.atom
            if isinstance(expr, Literal | Level):
                return expr if isinstance(expr, Literal) else Literal(0, expr.dtype)
            result = Scalar(self._slots.names.fresh("element"), expr.dtype)
            if isinstance(expr, Read):
                written.append(Load(result, *place_of(expr), span=step.span))
            else:
                assert isinstance(expr, Call)
                written.append(Compute(result, replace(expr, args=tuple(map(atom_for, expr.args)))))
            return result

        def place_of(read: Read) -> tuple[View, tuple[Atom, ...]]:
            table = views.select(read.view, [0, 0, 0, *map(range, read.view.shape[3:])])
            return table, tuple(map(atom_for, read.index))

        if isinstance(step, Reduce):
            source, last = _element(step.source), written[-1] if written else None
            if isinstance(last, Store) and last.target == source and self._is_passing(source.slot):
                written[-1] = Compute(step.result, last.value, span=step.span)
            else:
                written.append(Load(step.result, source, (), span=step.span))
        elif isinstance(step, Copy):
            value = step.source
            if isinstance(value, View):
                loaded = Scalar(self._slots.names.fresh("element"), self._slots.buffers[value.slot].dtype)
                written.append(Load(loaded, _element(value), (), span=step.span))
                value = loaded
            written.append(Store(_element(step.target), (), value, span=step.span))
        else:
            parts = assignment_of(step) if isinstance(step, Run) else None
            assert parts
            value = atom_for(parts[1])
            written.append(Store(*place_of(parts[0]), value, span=step.span))

    def _is_passing(self, slot: int) -> bool:
        """Whether a buffer only takes one number from a step to the next."""
        slots = self._slots
        return (
            slots.buffers[slot].role is Role.LOCAL and slots.uses[slot] == 2 and not slots.buffers[slot].shape
        )
