from collections.abc import Mapping
from dataclasses import replace

from stencilgen.compiler.analysis.cost import is_expensive, node_cost
from stencilgen.compiler.analysis.definitions import Definitions, Site, sites
from stencilgen.ir.nodes import Access, Assign, Call, Expr, Field, I, J, K, Level, RegionBox, Stencil, Stmt
from stencilgen.ir.traversal import (
    Rewrite,
    bottom_up,
    expressions,
    in_regions,
    map_expressions,
    reads,
    walk,
    with_bodies,
)
from stencilgen.ir.types import DType

_SHORT_COST = 6


def propagate_copies(stencil: Stencil, tidy: Rewrite) -> Stencil:
    """Replaces the reads of a temporary that is only a copy with what it copies.

    t = q[1, 0, 0]; x = t[0, 1, 0]  ->  t = q[1, 0, 0]; x = q[1, 1, 0]

    `tidy` rewrites each expression once its copies are in, so a chain of constants folds in one pass.
    In a block with library calls, a value that an earlier temporary holds becomes a copy of that: physics
    calls its functions again and again with the same arguments.
    """
    definitions = Definitions(stencil)
    copies: dict[str, Expr] = {}

    holders: dict[tuple[int, tuple[RegionBox, ...], Expr], Access] = {}
    is_costly = [any(map(is_expensive, expressions(block.body))) for block in stencil.blocks]

    def reused(stmt: Assign, site: Site) -> Assign:
        key = (site.index, site.boxes, stmt.value)
        if (holder := holders.get(key)) and definitions.may_replace(holder, site, stmt.value):
            return replace(stmt, value=holder)
        holders[key] = stmt.target
        return stmt

    def rewritten(site: Site) -> Stmt:
        def substitute(expr: Expr) -> Expr:
            if not isinstance(expr, Access) or (value := copies.get(expr.name)) is None:
                return expr
            may_replace = definitions.may_replace(expr, site, value)
            return definitions.moved(value, expr.offset) if may_replace else expr

        return map_expressions(site.stmt, lambda expr: tidy(bottom_up(substitute)(expr)))

    bodies: list[list[Stmt]] = [[] for _ in stencil.blocks]
    for site in sites(stencil):
        stmt = rewritten(site)
        if isinstance(stmt, Assign) and definitions.defines(stmt):
            if is_costly[site.index] and isinstance(stmt.value, Call):
                stmt = reused(stmt, site)
            value = stmt.value
            if _is_copy(value) or _is_short_profile(value, definitions.fields):
                copies[stmt.target.name] = value
        bodies[site.index].append(in_regions(site.boxes, stmt))
    return with_bodies(stencil, bodies)


def _is_copy(value: Expr) -> bool:
    return value.is_static if isinstance(value, Access) else not isinstance(value, Call)


def _is_short_profile(value: Expr, fields: Mapping[str, Field]) -> bool:
    """True for a cheap test that is the same in every column, which then needs no buffer between loops."""
    if value.dtype is not DType.BOOL or sum(map(node_cost, walk(value))) > _SHORT_COST:
        return False
    if any(isinstance(node, Level) and node.axis != K for node in walk(value)):
        return False
    return all(access.is_static and not {I, J} & set(fields[access.name].axes) for access in reads(value))
