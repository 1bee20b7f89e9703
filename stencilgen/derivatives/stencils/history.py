"""Steps a `while` loop back through its passes, though a point has no stack to keep them on.

The states of the last few passes are kept in temporaries that shift along. When those are used up, the loop
runs again from its start. So n passes cost about n² / 12 more, and a loop of up to 6 costs nothing more.
"""

from stencilgen.derivatives.stencils.assignments import Passes, instructions, names_read
from stencilgen.derivatives.stencils.statements import (
    FieldUse,
    assign,
    loop_statements,
    one_pass,
    started,
    zero,
)
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Expr, If, Stmt, While, unnamed
from stencilgen.ir.traversal import Temporaries
from stencilgen.ir.types import DType, Op

_REMEMBERED = 6


class History:
    """Writes the statements. `left` counts the passes that are not yet undone, and `known` those at hand."""

    def __init__(self, loop: Passes, memory: FieldUse, temporaries: Temporaries) -> None:
        self.loop, self.memory = loop, memory
        roles = ("left", "known", "done")
        self.left, self.known, self.done = (
            temporaries.new(unnamed(n), DType.INT64, loop.span) for n in roles
        )
        used = {name for each in instructions(loop.body) for name in names_read(each)}
        state = [variable.inside for variable in loop.variables if variable.inside.name in used]
        self.chains = [
            [each, *(temporaries.new(each.name, each.dtype, loop.span) for _ in range(_REMEMBERED))]
            for each in state
        ]
        """Each variable that a pass reads, and then its earlier values."""

    def _remembering(self) -> list[Stmt]:
        return [stmt for chain in self.chains for stmt in map(assign, chain[:0:-1], chain[-2::-1])]

    def first_run(self) -> list[Stmt]:
        cleared = (self.left, *(earlier for chain in self.chains for earlier in chain[1:]))
        run = loop_statements(self.loop, self.memory, [*self._remembering(), _step(self.left, 1)])
        return [*(assign(each, zero(each)) for each in cleared), *run, _set(self.known, _REMEMBERED)]

    def has_passes(self) -> Expr:
        return build.binary(Op.GT, self.left, zero(self.left))

    def step_back(self) -> list[Stmt]:
        """Gives the variables the values with which the last pass that is left began."""
        loop = self.loop
        recall = [stmt for chain in self.chains for stmt in map(assign, chain[:-1], chain[1:])]
        again = (*self._remembering(), *one_pass(loop, self.memory), _step(self.done, 1))
        rerun = (
            *started(loop.variables),
            _set(self.done, 1),
            While(build.binary(Op.LT, self.done, self.left), again, span=loop.span),
            _set(self.known, _REMEMBERED + 1),
        )
        is_spent = build.binary(Op.EQ, self.known, zero(self.known))
        return [
            If(is_spent, rerun, tuple(recall), span=loop.span),
            _step(self.known, -1),
            _step(self.left, -1),
        ]


def _set(counter: Access, value: int) -> Stmt:
    return assign(counter, build.literal(value, counter.dtype))


def _step(counter: Access, by: int) -> Stmt:
    return assign(counter, build.binary(Op.ADD, counter, build.literal(by, counter.dtype)))
