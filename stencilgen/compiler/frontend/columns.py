"""Reads `column_sum`, `column_min` and `column_max`, which become a sweep after their computation."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from stencilgen.compiler.frontend import operators
from stencilgen.compiler.frontend.scope import Context, Scope
from stencilgen.compiler.frontend.source import nodes_in
from stencilgen.errors import GTScriptSyntaxError
from stencilgen.ir import build
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Block,
    Bound,
    Expr,
    Field,
    I,
    J,
    K,
    Level,
    Order,
    Range,
    Stmt,
    source_name,
    unnamed,
)
from stencilgen.ir.traversal import block_uses, expressions, uses, written
from stencilgen.ir.types import Op

REDUCTIONS: dict[str | None, Op] = {"column_sum": Op.ADD, "column_min": Op.MIN, "column_max": Op.MAX}
PLACE = "Write `total = column_sum(q)` directly in an interval: under no `if`, `while`, region or function."
_BOTTOM = Range(Bound(0), Bound(1))


def is_reduction(stmt: ast.stmt, scope: Scope) -> bool:
    calls = (node for node in nodes_in(stmt) if isinstance(node, ast.Call))
    is_assignment = isinstance(stmt, ast.Assign | ast.AugAssign | ast.AnnAssign)
    return is_assignment and any(scope.word(call.func) in REDUCTIONS for call in calls)


@dataclass
class ColumnReductions:
    """The reductions of one computation. `finals` are the statements that hold them."""

    context: Context
    starts: list[Stmt] = field(default_factory=list)
    sweeps: list[Block] = field(default_factory=list)
    finals: list[Stmt] = field(default_factory=list)
    _steps: list[Stmt] = field(default_factory=list)

    @contextmanager
    def statement(self, stmt: ast.stmt, scope: Scope) -> Iterator[None]:
        """Surrounds a statement with reductions. All but their arguments runs once for each column."""
        context, first, terms = self.context, len(self.finals), set(self.context.temporaries.fields)
        levels, order = context.output, context.order

        def reduce(op: Op, read: Callable[[], Expr]) -> Expr:
            outer, context.output, context.order, context.reduce = context.output, levels, order, None
            term = context.store(unnamed("term"), _counted(read(), op, context), scope.span(stmt))
            context.output, context.order, context.reduce = outer, Order.FORWARD, reduce
            name = context.temporaries.fresh_name(unnamed("column"))
            total = Field(name, term.dtype, (I, J), span=term.span)
            so_far = Access(context.temporaries.add(total).name, term.dtype, span=term.span)
            self.starts.append(Assign(so_far, build.neutral(op, term.dtype), span=term.span))
            folded = operators.apply(op, [so_far, term], context.settings, scope.span(stmt))
            self._steps.append(Assign(so_far, folded, span=term.span))
            return so_far

        context.output, context.order, context.reduce = self.finals, Order.FORWARD, reduce
        yield
        context.output, context.order, context.reduce = levels, order, None
        own = written(self.finals[first:]) - terms
        for node in expressions(self.finals[first:]):
            reads_levels = isinstance(node, Access) and node.name not in own and _has_levels(node, scope)
            if reads_levels or (isinstance(node, Level) and node.axis == K):
                message = "this has a value on each level, and stands beside a reduction of the column"
                raise GTScriptSyntaxError(message, node.span, "Use the reduction in the next computation.")

    def end_interval(self, block: Block) -> None:
        """Makes a block of the steps that the reductions take in the interval that has been read."""
        if self._steps and block.limits != (None, None):
            message = "a reduction of the column needs an interval with constant bounds"
            raise GTScriptSyntaxError(message, block.span, "Write `column_sum(q if K < top else 0.0)`.")
        if self._steps:
            self.sweeps.append(Block(Order.FORWARD, block.interval, tuple(self._steps), span=block.span))
        self._steps = []

    def blocks(self, computation: Sequence[Block]) -> list[Block]:
        """The blocks that start, sweep and finish the reductions, to run after their computation."""
        if not self.finals:
            return []
        results = written(self.finals)
        for access, _, _ in (use for block in computation for use in block_uses(block)):
            if access.name in results:
                message = f"`{source_name(access.name)}` is set only when this computation ends"
                hint = "Give it a first value in an earlier computation, and use it in the next computation."
                raise GTScriptSyntaxError(message, access.span, hint)
        changed = written(stmt for block in computation for stmt in block.body)
        for access, _, _ in uses(self.finals):
            if access.name in changed:
                message = f"`{source_name(access.name)}` stands beside a reduction, and changes here"
                raise GTScriptSyntaxError(message, access.span, "Combine them in the next computation.")
        start = Block(Order.FORWARD, _BOTTOM, tuple(self.starts), span=self.starts[0].span)
        finish = Block(Order.FORWARD, _BOTTOM, tuple(self.finals), span=self.finals[0].span)
        return [start, *self.sweeps, finish]


def _counted(term: Expr, op: Op, context: Context) -> Expr:
    """Widens a sum's term, so that truth values are counted and narrow integers do not wrap so soon."""
    return build.cast(term, max(term.dtype, context.settings.int_type)) if op is Op.ADD else term


def _has_levels(access: Access, scope: Scope) -> bool:
    known = scope.context.temporaries.fields.get(access.name) or scope.names.get(access.name)
    return isinstance(known, Field) and K in known.axes and access.level is None
