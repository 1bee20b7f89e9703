"""Forward mode for a stencil: each active assignment gets that of its tangent just before it."""

import functools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from stencilgen.derivatives import rules
from stencilgen.derivatives.activity import active, differentiable_leaves, flows_in
from stencilgen.derivatives.stencils.shadows import shadow_names, with_shadows
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Assign, Call, Expr, If, Scalar, Stencil, Stmt, unnamed
from stencilgen.ir.traversal import Temporaries, operands, with_bodies, written
from stencilgen.ir.types import Op


def tangent_of(stencil: Stencil, chosen: Collection[str]) -> Stencil:
    """The stencil with shadows of the `chosen` parameters, which it updates along with them.

    out = q * q  ->  d_out = d_q * q + d_q * q; out = q * q
    """
    body = [stmt for block in stencil.blocks for stmt in block.body]
    outputs = written(body).intersection(chosen)
    names = shadow_names(stencil, chosen)
    parameters = {p.name: replace(p, name=names[p.name]) for p in stencil.parameters if p.name in names}
    temporaries = Temporaries(stencil.temporaries)
    carried = active(flows_in(body), chosen, outputs)
    for name, field in stencil.fields().items():
        if name in carried and name not in names:
            assert name in temporaries.fields, f"the output {name} passes changes on, and needs a shadow"
            names[name] = temporaries.add(replace(field, name=temporaries.fresh_name(f"d_{name}"))).name

    writer = _TangentWriter(names, temporaries)
    derived = with_bodies(stencil, [writer.body(block.body) for block in stencil.blocks])
    return replace(
        derived,
        name=f"{stencil.name}_tangent",
        parameters=tuple(with_shadows(stencil.parameters, parameters)),
        temporaries=temporaries.declared(),
    )


class _TangentWriter:
    def __init__(self, shadows: dict[str, str], temporaries: Temporaries) -> None:
        self.shadows, self.temporaries = shadows, temporaries
        self.pending: list[Stmt] = []
        """The temporaries that the next statement needs."""

    def body(self, body: Iterable[Stmt]) -> tuple[Stmt, ...]:
        return tuple(new for stmt in body for new in self._statement(stmt))

    def _statement(self, stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, If):
            yield replace(stmt, body=self.body(stmt.body), otherwise=self.body(stmt.otherwise))
        elif not isinstance(stmt, Assign):
            yield replace(stmt, body=self.body(stmt.body))
        elif shadow := self.shadows.get(stmt.target.name):
            self.pending = []
            is_atomic = isinstance(stmt.value, Call) and stmt.value.op is Op.ATOMIC_ADD
            value, tangent = self._linearised(operands(stmt.value)[1] if is_atomic else stmt.value)
            tangent = tangent or build.literal(0, value.dtype)
            if is_atomic:  # it must stay whole, in the statement that stores it
                value = Call(Op.ATOMIC_ADD, (stmt.target, value), value.dtype)
                tangent = Call(Op.ATOMIC_ADD, (replace(stmt.target, name=shadow), tangent), value.dtype)
            yield from self.pending
            yield Assign(replace(stmt.target, name=shadow), tangent, span=stmt.span)
            yield replace(stmt, value=value)
        else:
            yield stmt

    def _is_varied(self, expr: Expr) -> bool:
        return any(leaf.name in self.shadows for leaf in differentiable_leaves(expr))

    def _linearised(self, expr: Expr) -> tuple[Expr, Expr | None]:
        """The value and its tangent, if it has one. Their operations go to `pending`, one at a time."""
        # A long sum is deep on its left, so that side is followed in a loop.
        chain = []
        while (
            isinstance(expr, Call) and expr.op is not Op.SELECT and 0 in rules.differentiable_operands(expr)
        ):
            chain.append(expr)
            expr = expr.args[0]
        pair = self._start(expr)
        for call in reversed(chain):
            pair = self._operation(call, [pair, *map(self._linearised, call.args[1:])])
        return pair

    def _start(self, expr: Expr) -> tuple[Expr, Expr | None]:
        if not self._is_varied(expr):
            return expr, None
        if isinstance(expr, Call):
            return self._operation(expr, list(map(self._linearised, expr.args)))
        assert isinstance(expr, Access | Scalar)
        return expr, replace(expr, name=self.shadows[expr.name])

    def _operation(self, call: Call, operands: list[tuple[Expr, Expr | None]]) -> tuple[Expr, Expr | None]:
        tangents = {n: tangent for n in rules.differentiable_operands(call) if (tangent := operands[n][1])}
        if not tangents:
            return replace(call, args=tuple(value for value, _ in operands)), None
        keep = functools.partial(self._keep, call)
        call = replace(call, args=tuple(keep(value) for value, _ in operands))
        result = keep(call)
        shares = [rules.tangent_share(call, result, n, tangent) for n, tangent in tangents.items()]
        tangent = rules.total(shares)
        assert tangent is not None
        return result, keep(tangent)

    def _keep(self, source: Call, value: Expr) -> Expr:
        if not isinstance(value, Call):
            return value
        target = self.temporaries.new(unnamed("term"), value.dtype, source.span)
        self.pending.append(Assign(target, value, span=source.span))
        return target
