"""Makes one stencil of a long row of elementwise operations, as a physical formula of many lines is.

    t = a * b; u = t + c; ...; y = t / u   ->   one call, in which `t` and `u` are temporaries

Fusion takes one call at a time. Half way through a formula many values are live, and it would stop there.
"""

import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.compiler.analysis.usage import make_run
from stencilgen.ir import views
from stencilgen.ir.launches import effects, variables_read
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    Access,
    Assign,
    Block,
    Expr,
    Field,
    I,
    J,
    K,
    Order,
    Scalar,
    Stencil,
)
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.program import Atom, Compute, ProgramBuffer, ProgramIR, Routine, Run, Step, View, steps
from stencilgen.ir.traversal import bottom_up
from stencilgen.programs.arrays.stencils import on_domain
from stencilgen.programs.planning.liveness import Live, rewrite_backward

_FEWEST_OPERATIONS = 40
"""Fusion does as well with fewer, and can weigh each of them."""
_MOST_NUMBERS = 320
"""Each is an argument of the kernel."""
_MOST_OPERATIONS = 512
_FEW_ARRAYS, _MOST_ARRAYS, _OPERATIONS_PER_ARRAY = 16, 64, 4


def join_formulas(program: ProgramIR) -> ProgramIR:
    if sum(map(_is_elementwise, steps(program.body))) < _FEWEST_OPERATIONS:
        return program

    def rewrite(straight: Sequence[Step], live: Live) -> Sequence[Step]:
        result: list[Step] = []
        for row in reversed(list(_rows(program.buffers, straight))):
            for step in reversed(row.joined(live)):
                live.step_back(step)
                result.append(step)
        return result[::-1]

    return rewrite_backward(program, rewrite)


def _is_elementwise(step: Step) -> bool:
    if not (isinstance(step, Run) and step.routine.is_array_operation):
        return False
    stencil = step.routine.stencil
    (block, *others), written = stencil.blocks, [each for each in step.operands if each.writes]
    is_plain = not (others or stencil.temporaries) and (block.order, block.interval) == (
        Order.PARALLEL,
        ALL_LEVELS,
    )
    has_tables = any(each.field.data_dims or any(each.origin) for each in step.operands)
    are_whole = all(each.field.axes == (I, J, K) and not views.repeats(each.view) for each in written)
    return is_plain and are_whole and not has_tables and all(isinstance(stmt, Assign) for stmt in block.body)


def _rows(buffers: Sequence[ProgramBuffer], straight: Sequence[Step]) -> Iterator["_Row"]:
    row = _Row(buffers)
    for step in straight:
        if not row.takes(step):
            yield row
            row = _Row(buffers)
            row.takes(step)
    yield row


class _Row:
    """Consecutive steps: operations on one domain, and smaller work that can go before them all."""

    def __init__(self, buffers: Sequence[ProgramBuffer]) -> None:
        self._buffers = buffers
        self._steps: list[Step] = []
        self._operations: list[Run] = []
        self._before: list[Step] = []
        self._used = collections.defaultdict[int, dict[View, bool]](dict)
        """By their memory, the operations' views, and whether each is written."""
        self._variables: set[Scalar] = set()
        self._numbers = 0

    def takes(self, step: Step) -> bool:
        """Adds the next step if it can. The first is always taken."""
        if isinstance(step, Run) and _is_elementwise(step) and self._is_alike(step):
            places = [(on_domain(each, step), bool(each.writes)) for each in step.operands]
            is_full = len(self._operations) >= _MOST_OPERATIONS or self._numbers >= _MOST_NUMBERS
            if is_full or any(
                other != view for view, writes in places for other in self._rivals(view, writes)
            ):
                return False
            for view, writes in places:
                used = self._used[self._buffers[view.slot].memory]
                used[view] = writes or used.get(view, False)
            self._operations.append(step)
            self._variables |= variables_read(step)
            self._numbers += len(step.scalars)
        elif not self._operations or self._can_go_before(step):
            self._before.append(step)
        else:
            return False
        self._steps.append(step)
        return True

    def _is_alike(self, run: Run) -> bool:
        return all((first.domain, first.slab) == (run.domain, run.slab) for first in self._operations[:1])

    def _rivals(self, view: View, is_written: bool) -> Iterator[View]:
        """The operations' views that overlap this one, where either of the two is written."""
        part = views.part_of(view)
        for other, writes in self._used[self._buffers[view.slot].memory].items():
            if (writes or is_written) and overlap(self._buffers, part, views.part_of(other)):
                yield other

    def _can_go_before(self, step: Step) -> bool:
        if isinstance(step, Compute):
            return step.result not in self._variables
        if not (isinstance(step, Run) and _is_elementwise(step)):
            return False
        reads, writes, _ = effects(step)
        is_smaller = math.prod(step.domain) < math.prod(self._operations[0].domain)
        return is_smaller and not any(
            any(self._rivals(views.of_box(*part), part in writes)) for part in (*reads, *writes)
        )

    def joined(self, live: Live) -> list[Step]:
        """The steps with one call for the operations, if that pays. `live` is what is live after them."""
        if len(self._operations) < _FEWEST_OPERATIONS:
            return self._steps
        formula = self._formula(live)
        arrays = sum(each.field.axes == (I, J, K) for each in formula.operands)
        allowed = max(_FEW_ARRAYS, len(self._operations) // _OPERATIONS_PER_ARRAY)
        is_narrow = arrays <= allowed and len(formula.operands) <= _MOST_ARRAYS
        return [*self._before, formula] if is_narrow else self._steps

    def _formula(self, live: Live) -> Run:
        fields: dict[View, Field] = {}
        arrays: dict[str, tuple[View, tuple[int, ...]]] = {}
        atoms: dict[str, Atom] = {}
        body: list[Assign] = []
        for run in self._operations:
            names = {}
            for operand in run.operands:
                if (view := on_domain(operand, run)) not in fields:
                    fields[view] = field = replace(operand.field, name=f"a{len(fields)}")
                    if operand.reads or not operand.writes or live.meeting(operand.writes):
                        arrays[field.name] = operand.view, operand.origin
                names[operand.field.name] = fields[view].name
            for name, atom in run.scalars:
                names[name] = f"s{len(atoms)}"
                atoms[names[name]] = atom
            body += _renamed(run.routine.stencil, names)
        parameters = [field for field in fields.values() if field.name in arrays]
        numbers = (Scalar(name, atom.dtype) for name, atom in atoms.items())
        temporaries = tuple(field for field in fields.values() if field.name not in arrays)
        block = Block(Order.PARALLEL, ALL_LEVELS, tuple(body))
        stencil = Stencil("formula", (*parameters, *numbers), temporaries, (block,))
        first, is_strict = self._operations[0], any(run.routine.strict for run in self._operations)
        routine = Routine(format_stencil(stencil), is_strict, stencil, vector_math=True)
        return replace(
            make_run(routine, first.domain, arrays, atoms, self._operations[-1].span), slab=first.slab
        )


def _renamed(stencil: Stencil, names: dict[str, str]) -> Iterator[Assign]:
    @bottom_up
    def renamed(node: Expr) -> Expr:
        return replace(node, name=names[node.name]) if isinstance(node, Access | Scalar) else node

    for stmt in stencil.blocks[0].body:
        assert isinstance(stmt, Assign)
        yield replace(
            stmt, target=replace(stmt.target, name=names[stmt.target.name]), value=renamed(stmt.value)
        )
