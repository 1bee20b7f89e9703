"""What a pointwise call on one level writes to an output, as one array expression."""

from collections.abc import Iterator
from typing import NamedTuple

from stencilgen.compiler.analysis.buffer_overlap import any_overlap
from stencilgen.derivatives.programs.writing import Allocator
from stencilgen.ir.nodes import Access, Assign, Call, Expr, K, Level, Scalar
from stencilgen.ir.program import Run
from stencilgen.ir.traversal import uses
from stencilgen.programs.arrays.expressions import given, parts_read, read
from stencilgen.programs.arrays.stencils import on_domain

_MOST_NODES = 48
"""A longer formula costs more to compute twice than to store."""


class OutputFormula(NamedTuple):
    """`value` reads the arrays as the call leaves them, or else as it finds them."""

    value: Expr
    is_after: bool


class _NoFormulaError(Exception):
    pass


def formula_of(run: Run, output: str, allocator: Allocator) -> OutputFormula | None:
    """It does not read the output itself."""
    blocks = [block for block in run.routine.stencil.blocks if block.interval.clip(0, 1, 1) == (0, 1)]
    body = [stmt for block in blocks for stmt in block.body if isinstance(stmt, Assign)]
    is_straight = len(body) == sum(len(block.body) for block in blocks) and run.domain[K] == 1
    if not is_straight or not all(use.access.is_plain for use in uses(body)):
        return None
    if any(any(each.origin) or each.view.shape != _sizes(each.field.axes, run) for each in run.operands):
        return None
    for operand in run.operands:
        others = [each.writes for each in run.operands if each.writes and each is not operand]
        if any_overlap(allocator.buffers, [x for x in (operand.reads, operand.writes) if x], others):
            return None
    slot = next(each.view.slot for each in run.operands if each.field.name == output)
    for is_after in (True, False):
        try:
            value = _traced_back(run, body, output, is_after)
        except _NoFormulaError:
            continue
        return (
            None if any(part.slot == slot for part in parts_read(value)) else OutputFormula(value, is_after)
        )
    return None


def _sizes(axes: tuple[int, ...], run: Run) -> tuple[int, ...]:
    return tuple(run.domain[axis] for axis in axes)


def _traced_back(run: Run, body: list[Assign], output: str, is_after: bool) -> Expr:
    views, atoms = {each.field.name: on_domain(each, run) for each in run.operands}, dict(run.scalars)
    budget: Iterator[int] = iter(range(_MOST_NODES))

    def value(expr: Expr, place: int) -> Expr:
        """An expression of the statement at `place`."""
        if isinstance(expr, Access):
            writes = [n for n, stmt in enumerate(body) if stmt.target.name == expr.name]
            earlier = [n for n in writes if n < place]
            is_in_memory = earlier == writes and expr.name != output if is_after else not earlier
            if expr.name in views and is_in_memory:
                return read(views[expr.name], expr.dtype)
            if not earlier:
                raise _NoFormulaError
            return value(body[earlier[-1]].value, earlier[-1])
        if isinstance(expr, Level) or next(budget, None) is None:
            raise _NoFormulaError
        if isinstance(expr, Call):
            return Call(expr.op, tuple(value(arg, place) for arg in expr.args), expr.dtype)
        return given(atoms[expr.name]) if isinstance(expr, Scalar) else expr

    target = next(stmt.target for stmt in body if stmt.target.name == output)
    return value(target, len(body))
