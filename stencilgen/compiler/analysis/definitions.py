"""The temporaries that one statement defines, and where that statement could replace a read of them."""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from stencilgen.compiler.analysis.ranges import covers_levels, shifted
from stencilgen.ir import build
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Block,
    Expr,
    I,
    J,
    K,
    Level,
    Offset,
    Order,
    RegionBox,
    Stencil,
    Stmt,
)
from stencilgen.ir.traversal import bottom_up, peel_regions, reads, uses


@dataclass(frozen=True)
class Site:
    """A flat statement and its place. `position` counts through the whole stencil, `index` its blocks."""

    position: int
    index: int
    block: Block
    boxes: tuple[RegionBox, ...]
    stmt: Stmt


def sites(stencil: Stencil) -> Iterator[Site]:
    position = itertools.count()
    for index, block in enumerate(stencil.blocks):
        for stmt in block.body:
            yield Site(next(position), index, block, *peel_regions(stmt))


def plus(first: Offset, second: Offset) -> Offset:
    return first[I] + second[I], first[J] + second[J], first[K] + second[K]


class Definitions:
    """Knows where a flat stencil assigns each name, and so where a read may be replaced by its value."""

    def __init__(self, stencil: Stencil) -> None:
        self.fields = stencil.fields()
        self.min_levels = stencil.min_levels
        self.writers: dict[str, list[Site]] = {}
        self.scattered: set[str] = set()
        for site in sites(stencil):
            for access, is_write, _ in uses([site.stmt]):
                if is_write:
                    self.writers.setdefault(access.name, []).append(site)
                    if access.is_vertical:
                        self.scattered.add(access.name)
        self._arguments = stencil.arguments()

    def defines(self, stmt: Stmt) -> bool:
        """True if `stmt` is the only assignment to an IJK temporary."""
        if not isinstance(stmt, Assign) or not stmt.target.is_plain:
            return False
        name = stmt.target.name
        return name not in self._arguments and K in self.fields[name].axes and len(self.writers[name]) == 1

    def may_replace(self, access: Access, reader: Site, value: Expr) -> bool:
        """True if `value`, which defines `access`, is still the same when moved to `reader`."""
        (writer,) = self.writers[access.name]
        if access.level is not None or writer.position >= reader.position:
            return False
        if writer.boxes and (writer.boxes != reader.boxes or access.is_sideways):
            return False
        levels = shifted(reader.block.interval, access.offset[K])
        if not covers_levels(writer.block.interval, levels, self.min_levels):
            return False
        return all(self._is_unchanged(source, access, writer, reader) for source in reads(value))

    def _is_unchanged(self, source: Access, access: Access, writer: Site, reader: Site) -> bool:
        writers = self.writers.get(source.name, [])
        after = bisect.bisect_left(writers, writer.position, key=lambda site: site.position)
        if writer.index == reader.index and access.offset[K] == 0:
            # A plain assignment reads before it writes, so it may itself change the source.
            is_local = isinstance(reader.stmt, Assign) and source.is_plain and access.is_plain
            return after == len(writers) or writers[after].position >= reader.position + (not is_local)
        if after < len(writers):
            return False
        if not writers or writers[-1].index != writer.index:
            return True
        if writer.block.order is Order.PARALLEL:
            return writer.index != reader.index
        # The sweep went on writing after this level read it.
        looks_ahead = source.level is not None or source.offset[K] * writer.block.order > 0
        keeps_levels = K in self.fields[source.name].axes and source.name not in self.scattered
        return keeps_levels and not looks_ahead and writer.index != reader.index

    def moved(self, value: Expr, offset: Offset) -> Expr:
        """The expression that gives, at each point, what `value` is at `offset` from it."""

        def move(expr: Expr) -> Expr:
            if isinstance(expr, Level):
                return build.index_at(expr, offset)
            if not isinstance(expr, Access):
                return expr
            axes = set(self.fields[expr.name].axes) - ({K} if expr.level is not None else set())
            i, j, k = (offset[axis] if axis in axes else 0 for axis in (I, J, K))
            return replace(expr, offset=plus(expr.offset, (i, j, k)))

        return bottom_up(move)(value) if any(offset) else value
