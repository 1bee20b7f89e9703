"""The domain of an adjoint, which is the call's own, grown to hold every point that receives a share."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from stencilgen.compiler.analysis.extents import FAR, StatementHalo, clear_size, find_extents
from stencilgen.compiler.analysis.footprint import find_boundaries, find_footprint, levels_for_all_intervals
from stencilgen.compiler.analysis.ranges import shifted
from stencilgen.ir import build
from stencilgen.ir.boxes import Interval, Window, columns_in, window_hull
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Bound,
    Domain,
    Expr,
    Field,
    I,
    If,
    J,
    K,
    Level,
    Range,
    Region,
    RegionBox,
    Stencil,
    Stmt,
)
from stencilgen.ir.traversal import (
    map_regions,
    map_statements,
    map_targets,
    rewrite_everywhere,
    without_empty_blocks,
)
from stencilgen.ir.types import Op

Margins = Window
"""For I, J and K, `(low, high)` stands for the points `low <= n < size + high` of the call's domain."""
NO_MARGINS: Margins = ((0, 0), (0, 0), (0, 0))


@dataclass(frozen=True)
class GrownDomain:
    """A call's domain with these `margins`. Its methods translate positions from the one to the other."""

    margins: Margins

    def size(self, domain: Domain) -> Domain:
        i, j, k = (size + high - low for size, (low, high) in zip(domain, self.margins, strict=True))
        return i, j, k

    def origin(self, axes: Iterable[int], origin: Iterable[int]) -> tuple[int, ...]:
        return tuple(at + self.margins[axis][0] for axis, at in zip(axes, origin, strict=True))

    def range(self, limits: Range, axis: int) -> Range:
        low, high = self.margins[axis]
        return shifted(limits, -low, low - high)

    def between(self, ends: Interval, axis: int) -> Range:
        """The points of the call's domain with these margins along one axis."""
        return self.range(Range(Bound(ends[0]), Bound(ends[1], from_end=True)), axis)

    def box(self, columns: Iterable[Interval], axes: Collection[int] = (I, J)) -> RegionBox:
        """The region of the call's domain with these margins. It is open along all but `axes`."""
        i, j = (
            self.between(ends, n) if n in axes else Range() for n, ends in zip((I, J), columns, strict=False)
        )
        return i, j

    def stencil(self, stencil: Stencil) -> Stencil:
        """The stencil on this domain. It uses the same levels, but still runs in every column."""

        def moved(expr: Expr, axis: int, sign: int) -> Expr:
            distance = sign * self.margins[axis][0]
            return build.binary(Op.ADD, expr, build.literal(distance, expr.dtype)) if distance else expr

        def relevelled(access: Access) -> Access:
            return replace(access, level=moved(access.level, K, -1)) if access.level else access

        def rule(expr: Expr) -> Expr:
            if isinstance(expr, Level):
                return moved(expr, expr.axis, 1)
            return relevelled(expr) if isinstance(expr, Access) else expr

        stencil = rewrite_everywhere(stencil, rule)
        stencil = map_statements(stencil, lambda stmt: map_regions(map_targets(stmt, relevelled), self.range))
        blocks = tuple(replace(block, interval=self.range(block.interval, K)) for block in stencil.blocks)
        low, high = self.margins[K]
        return replace(stencil, blocks=blocks, min_levels=stencil.min_levels + high - low)


def grown_to_hold(windows: Iterable[Margins], is_wider: bool) -> GrownDomain:
    """The least domain with all these windows. Unless it `is_wider`, it grows only along K."""
    i, j, k = window_hull([NO_MARGINS, *windows])
    return GrownDomain((i, j, k) if is_wider else ((0, 0), (0, 0), k))


def find_windows(
    stencil: Stencil, domain: Domain | None, levels: Mapping[str, Interval]
) -> dict[str, Margins]:
    """The part of each field that a call uses. A run-time index may reach the given `levels`."""
    fields = stencil.arguments()
    windows: dict[str, Margins] = {}
    if domain is None:
        for name, boundary in find_boundaries(stencil).items():
            i, j, k = ((-below, above) for below, above in boundary)
            windows[name] = i, j, k
    else:
        footprint = find_footprint(stencil, domain)
        for name in fields:
            if touched := footprint.touched(name):
                ends = touched[I], touched[J], levels.get(name, touched[K])
                i, j, k = ((start, stop - size) for (start, stop), size in zip(ends, domain, strict=True))
                windows[name] = i, j, k
    return {name: _on_own_levels(fields[name], windows[name]) for name in fields if name in windows}


def fewest_columns(stencil: Stencil, windows: Mapping[str, Margins]) -> tuple[int, int]:
    """The sizes in I and J from which a call keeps to the `windows` that it has on a large domain.

    On a narrow one, a region at one edge may read past the other.
    """
    fields, fewest = stencil.arguments(), list(stencil.min_columns)

    def keeps_to_windows(domain: Domain) -> bool:
        for name, touched in find_windows(stencil, domain, {}).items():
            for axis in set(fields[name].axes) - {K}:
                (low, high), (first, last) = touched[axis], windows[name][axis]
                if low < first or high > last:
                    return False
        return True

    for axis in (I, J):
        for size in range(clear_size(stencil, axis, FAR), fewest[axis], -1):
            sizes = (size, FAR) if axis == I else (FAR, size)
            if not keeps_to_windows((*sizes, max(stencil.min_levels, 1))):
                fewest[axis] = size + 1
                break
    return fewest[I], fewest[J]


def _on_own_levels(field: Field, window: Margins) -> Margins:
    return window if K in field.axes else (window[I], window[J], (0, 0))


def specialised(stencil: Stencil, domain: Domain | None) -> Stencil:
    """The stencil without what a call on this domain never runs, and with no interval that leaves it."""
    if domain is None:
        return replace(stencil, min_levels=levels_for_all_intervals(stencil))
    depth, blocks = domain[K], []
    for block, placed in zip(stencil.blocks, find_extents(stencil, domain[:2]).blocks, strict=True):
        start, stop = block.interval.clip(0, depth, depth)
        body = tuple(_reached(placed, (), domain)) if start < stop else ()
        ends = zip((block.interval.start, block.interval.stop), (start, stop), strict=True)
        levels = Range(*(Bound(at - depth, True) if end and end.from_end else Bound(at) for end, at in ends))
        blocks.append(replace(block, interval=levels, body=body))
    return without_empty_blocks(replace(stencil, blocks=tuple(blocks), min_levels=depth))


def _reached(body: Iterable[StatementHalo], boxes: tuple[RegionBox, ...], domain: Domain) -> Iterator[Stmt]:
    for placed in body:
        stmt = placed.stmt
        inner = (*boxes, stmt.box) if isinstance(stmt, Region) else boxes
        if columns_in(placed.halo, inner, domain) is None:
            continue
        if isinstance(stmt, If):
            stmt = replace(stmt, otherwise=tuple(_reached(placed.otherwise, inner, domain)))
        if not isinstance(stmt, Assign):
            stmt = replace(stmt, body=tuple(_reached(placed.body, inner, domain)))
        yield stmt
