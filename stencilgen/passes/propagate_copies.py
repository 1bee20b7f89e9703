from dataclasses import replace

from stencilgen.analysis.definitions import Definitions, Site, sites
from stencilgen.ir.nodes import Access, Assign, Call, Expr, Stencil, Stmt
from stencilgen.ir.traversal import Rewrite, bottom_up, in_regions, map_expressions


def propagate_copies(stencil: Stencil, tidy: Rewrite) -> Stencil:
    """t = q[1, 0, 0]; x = t[0, 1, 0]  ->  t = q[1, 0, 0]; x = q[1, 1, 0]

    `tidy` rewrites each expression once its copies are in, so a chain of constants folds in one pass.
    """
    definitions = Definitions(stencil)
    copies: dict[str, Expr] = {}

    def rewritten(site: Site) -> Stmt:
        def substitute(expr: Expr) -> Expr:
            if not isinstance(expr, Access) or (value := copies.get(expr.name)) is None:
                return expr
            return (
                definitions.moved(value, expr.offset) if definitions.may_replace(expr, site, value) else expr
            )

        return map_expressions(site.stmt, lambda expr: tidy(bottom_up(substitute)(expr)))

    bodies: list[list[Stmt]] = [[] for _ in stencil.blocks]
    for site in sites(stencil):
        stmt = rewritten(site)
        if isinstance(stmt, Assign) and definitions.defines(stmt) and _is_copy(stmt.value):
            copies[stmt.target.name] = stmt.value
        bodies[site.index].append(in_regions(site.boxes, stmt))
    blocks = (replace(block, body=tuple(body)) for block, body in zip(stencil.blocks, bodies, strict=True))
    return replace(stencil, blocks=tuple(blocks))


def _is_copy(value: Expr) -> bool:
    return value.is_static if isinstance(value, Access) else not isinstance(value, Call)
