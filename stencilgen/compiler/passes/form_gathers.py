"""Turns the selects of a read at run-time offsets in I and J into one gather."""

from stencilgen.ir.nearby import as_nearby, is_reach_check, parts_of
from stencilgen.ir.nodes import Expr, Stencil
from stencilgen.ir.traversal import expressions, map_expressions, map_operands, map_statements, written


def form_gathers(stencil: Stencil) -> Stencil:
    """select(n <= -2, q[-2], select(n <= -1, q[-1], ...))  ->  nearby(q[-2], q[2], n)

    Applies to inputs, since a temporary may be a ring of rows, or not in memory at all. A choice of three is
    faster as it is. The stencil has its guards, so the marks of what they check are dropped too.
    """
    body = [stmt for block in stencil.blocks for stmt in block.body]
    if not any(map(is_reach_check, expressions(body))):
        return stencil
    inputs = stencil.arguments().keys() - written(body)

    def rewrite(expr: Expr) -> Expr:
        if is_reach_check(expr):
            return rewrite(expr.args[0])
        if read := as_nearby(expr):
            centre, _, reach = parts_of(read)
            expr = read if centre.name in inputs and sum(reach) > 1 else expr
        return map_operands(expr, rewrite)

    return map_statements(stencil, lambda stmt: map_expressions(stmt, rewrite))
