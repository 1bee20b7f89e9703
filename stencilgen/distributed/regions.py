"""A stencil as it is on one part of its domain. Its regions, and its I and J, count from the whole."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stencilgen.compiler import pipeline
from stencilgen.compiler.analysis.extents import StatementHalo, find_extents, meets, nested, widest_halo
from stencilgen.compiler.analysis.ranges import shifted
from stencilgen.ir import build
from stencilgen.ir.boxes import Halo
from stencilgen.ir.nodes import (
    Assign,
    Expr,
    If,
    K,
    Level,
    Range,
    Region,
    RegionBox,
    Scalar,
    Stmt,
    While,
    unnamed,
)
from stencilgen.ir.program import Routine
from stencilgen.ir.traversal import (
    has_regions,
    indexed_axes,
    map_regions,
    map_statements,
    rewrite_everywhere,
    statements,
    with_bodies,
    without_empty_blocks,
)
from stencilgen.ir.types import DType, Op

Margins = tuple[tuple[int, int], tuple[int, int]]
"""For I and J, the points of the domain that lie below the part, and above it."""


@functools.lru_cache(maxsize=4096)
def on_part(routine: Routine, margins: Margins, sizes: tuple[int, int]) -> Routine:
    """The routine for a part of the domain, of these sizes.

    Bounds that the part does not reach are left out, so that parts alike get the same routine.
    """
    if not has_regions(routine.stencil):
        return routine

    def moved(limits: Range, axis: int) -> Range:
        below, above = margins[axis]
        return shifted(limits, -below, below + above)

    stencil = map_statements(routine.stencil, lambda stmt: map_regions(stmt, moved))
    cut = with_bodies(stencil, (_cut(body, (), sizes) for body in find_extents(stencil, sizes).blocks))
    return pipeline.routine_of(without_empty_blocks(cut), routine.strict)


@functools.lru_cache(maxsize=4096)
def counting_from_corner(routine: Routine) -> tuple[Routine, dict[int, Scalar]]:
    """The routine with new scalars added to its I and J, and those scalars by axis.

    They hold the part's first column. As constants, they would give each rank a kernel of its own.
    """
    axes = sorted(indexed_axes(routine.stencil) - {K})
    corner = {axis: Scalar(unnamed(f"first_{'ij'[axis]}"), DType.INT64) for axis in axes}
    if not corner:
        return routine, corner

    def counted(expr: Expr) -> Expr:
        if isinstance(expr, Level) and expr.axis in corner:
            return build.binary(Op.ADD, expr, build.cast(corner[expr.axis], expr.dtype))
        return expr

    stencil = rewrite_everywhere(routine.stencil, counted)
    stencil = replace(stencil, parameters=(*stencil.parameters, *corner.values()))
    return pipeline.routine_of(stencil, routine.strict), corner


@functools.lru_cache(maxsize=4096)
def region_range(routine: Routine) -> int:
    """Parts that are further than this from an edge of the domain meet none of that edge's regions."""
    stencil = routine.stencil
    regions = [s for block in stencil.blocks for s in statements(block.body) if isinstance(s, Region)]
    if not regions:
        return 0
    halos = map(widest_halo, find_extents(stencil, None).blocks)
    reach = max(abs(n) for halo in halos for ends in halo for n in ends)
    bounds = (end for region in regions for along in region.box for end in (along.start, along.stop) if end)
    return 1 + reach + max((abs(bound.offset) for bound in bounds), default=0)


def _cut(
    body: Iterable[StatementHalo], boxes: tuple[RegionBox, ...], sizes: tuple[int, int]
) -> Iterator[Stmt]:
    """The statements without those whose regions miss the part."""
    for placed in body:
        stmt = placed.stmt
        inner = (*boxes, stmt.box) if isinstance(stmt, Region) else boxes
        is_met = meets(placed.halo, inner, sizes)
        if isinstance(stmt, Assign):
            yield from [stmt] * is_met
            continue
        stmt = replace(stmt, body=tuple(_cut(placed.body, inner, sizes)))
        if isinstance(stmt, Region):
            # An inlined function may run further out than the statement that holds it.
            halo = widest_halo(each for each, _ in nested([placed]))
            stmt = replace(stmt, box=_opened(stmt.box, halo, sizes))
        elif isinstance(stmt, If):
            stmt = replace(stmt, otherwise=tuple(_cut(placed.otherwise, inner, sizes)))
        if stmt.body or getattr(stmt, "otherwise", ()) or (is_met and isinstance(stmt, While)):
            yield stmt


def _opened(box: RegionBox, halo: Halo, sizes: tuple[int, int]) -> RegionBox:
    """The region without those bounds that cut nothing off the domain and its halo."""
    i, j = (
        Range(
            along.start if along.start and along.start.at(size) > low else None,
            along.stop if along.stop and along.stop.at(size) < size + high else None,
        )
        for along, (low, high), size in zip(box, halo, sizes, strict=True)
    )
    return i, j
