"""Refuses the stencils whose result would depend on the order in which points are visited."""

import itertools
from collections.abc import Iterable, Iterator

from stencilgen.compiler.analysis.extents import find_extents, halo_reached, nested
from stencilgen.compiler.analysis.footprint import all_uses
from stencilgen.compiler.analysis.ranges import is_thin
from stencilgen.errors import GTScriptSyntaxError, IllegalStencilError
from stencilgen.ir.boxes import NO_HALO
from stencilgen.ir.nodes import Access, Assign, Block, Order, Stencil, Stmt, While, source_name
from stencilgen.ir.sizes import OPEN_SIZES, Sizes
from stencilgen.ir.traversal import statements, uses, written

_ELSEWHERE = "Points are updated in no fixed order. Write the result to another field."


def check_races(stencil: Stencil) -> None:
    older = set(stencil.arguments())
    for block in stencil.blocks:
        _check_self_assignments(block.body)
        targets = written(block.body)
        _check_neighbours(block.body, targets & older, "in the interval that writes it")
        for stmt in statements(block.body):
            if isinstance(stmt, While):
                _check_neighbours([stmt], written(stmt.body), "in the loop that writes it")
        if block.order is Order.PARALLEL and not is_thin(block.interval, 1):
            _check_levels(block, targets)
        older |= targets
    _check_regions(stencil)


def _reads(body: Iterable[Stmt]) -> Iterable[Access]:
    return (use.access for use in uses(body) if not use.is_write)


def _check_self_assignments(body: Iterable[Stmt]) -> None:
    for stmt in statements(body):
        for access in _reads([stmt]) if isinstance(stmt, Assign) else ():
            if access.is_sideways and access.name in written([stmt]):
                what = f"`{source_name(access.name)}` reads its neighbours"
                message = f"Self-assignment with offset in I or J is illegal. {what}"
                raise IllegalStencilError(message, access.span, _ELSEWHERE)


def _check_neighbours(body: Iterable[Stmt], names: set[str], where: str) -> None:
    for access in _reads(body):
        if access.name in names and access.is_sideways:
            name = source_name(access.name)
            message = f"Illegal write and read with horizontal offset: `{name}` is read at an offset {where}"
            raise IllegalStencilError(message, access.span, _ELSEWHERE)


def _check_levels(block: Block, targets: set[str]) -> None:
    for access in _reads(block.body):
        if access.name in targets and access.is_vertical:
            how = "k-offsets" if access.level is None else "`VariableKOffset` and/or `AbsoluteKIndex`"
            raise IllegalStencilError(
                f"`{source_name(access.name)}`: cannot write and read with {how} in PARALLEL",
                access.span,
                "Levels are updated in no fixed order. Use FORWARD or BACKWARD, or a second computation.",
            )


def _check_regions(stencil: Stencil) -> None:
    assigned_outside: set[str] = set()
    for block in stencil.blocks:
        for access, is_write, boxes in uses(block.body):
            if is_write and not boxes:
                assigned_outside.add(access.name)
            elif boxes and access.is_sideways and access.name in assigned_outside:
                raise GTScriptSyntaxError(
                    f"`{source_name(access.name)}` is written before being referenced with an offset "
                    "in a horizontal region",
                    access.span,
                    "Compute it in an earlier stencil, or copy the shifted value before the region.",
                )


def check_output_halos(stencil: Stencil) -> None:
    find_extents(stencil, None)  # raises if the halo of a tile would grow without end
    for access, _ in outputs_in_halo(stencil, OPEN_SIZES):
        raise IllegalStencilError(
            f"Found non-zero read extent on written fields: `{access.name}` is written, "
            "and needed in the halo",
            access.span,
            "One tile's halo is another's output. Write to a second field, or split the stencil in two.",
        )


def can_tile(stencil: Stencil) -> bool:
    """False where a region needs an output beside its own point, which another tile may write."""
    return next(outputs_in_halo(stencil, None), None) is None


def outputs_in_halo(stencil: Stencil, sizes: Sizes | None) -> Iterator[tuple[Access, bool]]:
    """Uses of outputs beyond the domain, or with None beyond a tile, and whether a write precedes each."""
    outputs = {name for block in stencil.blocks for name in written(block.body)} & set(stencil.arguments())
    extents, changed = find_extents(stencil, sizes), set()
    for _, use, halo in all_uses(stencil, extents):
        name = use.access.name
        if use.is_write:
            changed.add(name)
        elif name in outputs and halo_reached(use, halo, sizes) not in (None, NO_HALO):
            yield use.access, name in changed
    # A loop runs as one, so it cannot compute a temporary in the halo and leave an output alone there.
    for placed, _ in nested(itertools.chain(*extents.blocks)):
        if isinstance(placed.stmt, While) and placed.halo != NO_HALO:
            for access, is_write, _ in uses([placed.stmt]):
                if is_write and access.name in outputs:
                    yield access, True
