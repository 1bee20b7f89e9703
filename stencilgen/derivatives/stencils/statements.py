"""Writes single-assignment instructions as statements again, for an adjoint that computes them anew.

In these statements a temporary holds zero until it is assigned. `adjoint.py` adds the fills for that.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from stencilgen.compiler.analysis.cost import holds_expensive
from stencilgen.compiler.analysis.ranges import shifted
from stencilgen.derivatives.stencils.assignments import (
    Carried,
    Evaluate,
    Fetch,
    Inside,
    Instruction,
    Passes,
    Shift,
    Store,
)
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Assign, Expr, I, If, J, RegionBox, Stmt, While
from stencilgen.ir.traversal import in_regions
from stencilgen.ir.types import DType


def assign(target: Access, value: Expr) -> Assign:
    return Assign(target, value, span=value.span or target.span)


def zero(like: Expr) -> Expr:
    return build.literal(0, like.dtype)


def only_when(when: Expr | None, value: Expr) -> Expr:
    """A value that matters only under a condition. If it is expensive, kernels then branch round it."""
    return build.select(when, value, zero(value)) if when and holds_expensive(value) else value


@dataclass(frozen=True)
class FieldUse:
    """Says how fields may be read and written, in whatever column and at whatever run-time index.

    `columns` has the region in which each argument may be used, if that is not the whole domain.
    `bounds` names the array whose ends count for a temporary that stands in for it.
    """

    columns: Mapping[str, RegionBox]
    bounds: Mapping[str, str]

    def _boxes(self, access: Access) -> tuple[RegionBox, ...]:
        if (box := self.columns.get(access.name)) is None:
            return ()
        return ((shifted(box[I], -access.offset[I]), shifted(box[J], -access.offset[J])),)

    def _bounded(self, access: Access) -> Access:
        return replace(access, name=self.bounds.get(access.name, access.name))

    def _confined(self, access: Access, stmt: Stmt) -> Stmt:
        """A statement that uses an element, in the columns in which that exists."""
        return in_regions(self._boxes(access if access.is_static else self._bounded(access)), stmt)

    def load(self, value: Access, source: Access, asks: bool = False) -> Iterator[Stmt]:
        """Reads an element. Where there is none, the value is zero."""
        formula: Expr = source
        if asks:
            formula = build.strays(self._bounded(source))
        elif source.may_stray:
            formula = build.select(build.strays(self._bounded(source)), zero(source), source)
        stmt = self._confined(source, assign(value, formula))
        if not isinstance(stmt, Assign):
            yield assign(value, zero(value))
        yield stmt

    def store(self, target: Access, value: Expr) -> Stmt:
        """Writes an element, where there is one."""
        stmt: Stmt = assign(target, value)
        if target.may_stray:
            stmt = If(build.negation(build.strays(self._bounded(target))), (stmt,), span=stmt.span)
        return self._confined(target, stmt)


Substitute = Callable[[Instruction], Iterable[Stmt] | None]
"""Gives other statements for an instruction, or None to have it written as it is."""


def written_out(
    body: Iterable[Instruction], memory: FieldUse, substitute: Substitute = lambda _: None
) -> list[Stmt]:
    result: list[Stmt] = []
    for each in body:
        other = substitute(each)
        result += _statements(each, memory) if other is None else other
    return result


def _statements(instruction: Instruction, memory: FieldUse) -> Iterator[Stmt]:
    match instruction:
        case Evaluate(value, formula, when):
            yield assign(value, only_when(when, formula))
        case Shift(value, source):
            yield assign(value, source)
        case Inside(value, boxes):
            yield assign(value, zero(value))
            yield in_regions(boxes, assign(value, build.literal(True, DType.BOOL)))
        case Fetch(value, source, asks):
            yield from memory.load(value, source, asks)
        case Store(target, atom):
            yield memory.store(target, atom)
        case Passes():
            yield from loop_statements(instruction, memory)


def loop_statements(loop: Passes, memory: FieldUse, each_pass: Sequence[Stmt] = ()) -> Iterator[Stmt]:
    """Runs a loop to its end, with more statements at the start of each pass."""
    yield from started(loop.variables)
    yield While(loop.variables[0].inside, (*each_pass, *one_pass(loop, memory)), span=loop.span)
    yield from (assign(variable.final, variable.inside) for variable in loop.variables)


def started(variables: Iterable[Carried]) -> list[Stmt]:
    return [assign(variable.inside, variable.initial) for variable in variables]


def one_pass(loop: Passes, memory: FieldUse) -> list[Stmt]:
    carries = (assign(variable.inside, variable.next) for variable in loop.variables)
    return [*written_out(loop.body, memory), *carries]
