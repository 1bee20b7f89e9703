"""How far into the halo each statement is computed, and each name needed."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from stencilgen.errors import IllegalStencilError
from stencilgen.ir.boxes import NO_HALO, Halo, join, moved
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Block,
    Call,
    Expr,
    Field,
    I,
    If,
    J,
    K,
    Order,
    Region,
    RegionBox,
    Stencil,
    Stmt,
    Unmasked,
    While,
    source_name,
)
from stencilgen.ir.sizes import OPEN_SIZES, Sizes, common_part
from stencilgen.ir.traversal import Use, has_regions, limit_reads, operands, reads, uses, written
from stencilgen.ir.types import Op

FAR = 1000
"""Regions this far from an edge are there to be switched off."""


def meets(halo: Halo, boxes: Sequence[RegionBox], sizes: Sizes) -> bool:
    """True if some point of the domain and its `halo` lies in every box."""
    return all(common_part((box[axis] for box in boxes), sizes[axis], halo[axis]) for axis in (I, J))


def halo_reached(use: Use, halo: Halo, sizes: Sizes | None) -> Halo | None:
    """The halo that an access needs if its statement runs on `halo`, or None if its regions miss that.

    With `sizes=None` regions clip nothing.
    """
    offset = use.access.offset
    if not use.boxes or sizes is None:
        return join(moved(halo, offset), NO_HALO)
    reached = []
    for axis, size in enumerate(sizes):
        part = common_part([box[axis] for box in use.boxes], size, halo[axis], offset[axis])
        if part is None:
            return None
        # On an open axis, a region that keeps to one edge needs nothing beyond the other.
        (starts_at_end, start), (stops_at_end, stop) = part
        low = 0 if starts_at_end else start
        high = 0 if size is None and not stops_at_end else stop - (size or 0)
        reached.append((min(low, 0), max(high, 0)))
    return reached[I], reached[J]


@dataclass(frozen=True, slots=True)
class StatementHalo:
    """A statement with the halo on which it runs, before any region clips that."""

    stmt: Stmt
    halo: Halo
    body: tuple["StatementHalo", ...] = ()
    otherwise: tuple["StatementHalo", ...] = ()


@dataclass(frozen=True)
class Extents:
    """The statements of each block with their halos, and the halo in which each name is read."""

    blocks: tuple[tuple[StatementHalo, ...], ...]
    needs: Mapping[str, Halo]

    @functools.cached_property
    def margins(self) -> dict[str, Halo]:
        """How far each name is used. Under an `if`, whose statements share a halo, writes may pass reads."""
        margins = dict(self.needs)
        for body in self.blocks:
            for use, halo in placed_uses(body):
                if use.is_write:
                    margins[use.access.name] = join(halo, margins.get(use.access.name, NO_HALO))
        return margins

    def halos(self) -> list[list[Halo]]:
        return [[placed.halo for placed in block] for block in self.blocks]


def find_extents(stencil: Stencil, sizes: Sizes | None = OPEN_SIZES) -> Extents:
    """Works out the halos, from the last statement to the first.

    With `sizes=None` regions clip nothing, which gives the halo round any tile of the domain.
    """
    return _find_extents(_Same(stencil), sizes if has_regions(stencil) else None)


def clear_size(stencil: Stencil, axis: int, farthest: float = math.inf) -> int:
    """The size beyond which nothing that starts within `farthest` of one edge comes near the other."""
    boxes = {box for block in stencil.blocks for use in uses(block.body) for box in use.boxes}
    if not boxes:
        return 0
    needs = find_extents(stencil, None).needs.values()
    ends = (abs(end.offset) for box in boxes for end in (box[axis].start, box[axis].stop) if end)
    reach = max((abs(n) for halo in needs for n in halo[axis]), default=0)
    return 2 * (max((end for end in ends if end < farthest), default=0) + reach)


@dataclass(frozen=True)
class _Same:
    """A key that stands for one stencil object, which is much quicker to compare than its content."""

    stencil: Stencil

    def __hash__(self) -> int:
        return id(self.stencil)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.stencil is self.stencil


@functools.lru_cache(maxsize=1024)
def _find_extents(key: _Same, sizes: Sizes | None) -> Extents:
    walk = _BackwardWalk(key.stencil.fields(), sizes)
    blocks = [walk.block(block) for block in reversed(key.stencil.blocks)]
    return Extents(tuple(reversed(blocks)), walk.needs)


def nested(
    body: Iterable[StatementHalo], boxes: tuple[RegionBox, ...] = ()
) -> Iterator[tuple[StatementHalo, tuple[RegionBox, ...]]]:
    """The statements at every depth, in source order, each with the regions round it."""
    for placed in body:
        yield placed, boxes
        if inner := placed.body + placed.otherwise:
            yield from nested(inner, (*boxes, placed.stmt.box) if isinstance(placed.stmt, Region) else boxes)


def placed_uses(body: Iterable[StatementHalo]) -> Iterator[tuple[Use, Halo]]:
    """Every read and write in the order of execution, with the halo of its statement."""
    for placed, boxes in nested(body):
        for root in _roots(placed.stmt):
            for access in reads(root):
                yield Use(access, False, boxes), placed.halo
        if isinstance(placed.stmt, Assign):
            yield Use(placed.stmt.target, True, boxes), placed.halo


def _roots(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions that a statement itself evaluates."""
    if isinstance(stmt, Assign):
        return stmt.value, *operands(stmt.target)
    return (stmt.condition,) if isinstance(stmt, If | While) else ()


def _loads(stmt: Stmt) -> Iterator[tuple[Access, bool]]:
    """Each read of the statement itself, and whether it needs a value. To ask if it strays needs none."""
    pending = list(_roots(stmt)[::-1])
    while pending:
        node = pending.pop()
        is_asked = isinstance(node, Call) and node.op is Op.STRAYS
        node = operands(node)[0] if is_asked else node
        if isinstance(node, Access):
            yield node, not is_asked or node.is_sideways
        pending += operands(node)[::-1]


class _BackwardWalk:
    def __init__(self, fields: dict[str, Field], sizes: Sizes | None) -> None:
        self.fields = fields
        self.sizes = sizes
        self.needs: dict[str, Halo] = {}

    def block(self, block: Block) -> tuple[StatementHalo, ...]:
        """Finds a block's halos. In a sweep, reads of earlier levels widen even the statements below them."""
        targets = written(block.body)
        after = {name: self.needs.get(name, NO_HALO) for name in targets}
        carried: set[str] = set()
        for rounds in itertools.count():
            self.needs |= after
            body = tuple(self._place(stmt, self._halo_of(stmt), ()) for stmt in reversed(block.body))[::-1]
            grown = None
            for access, halo in self._carried_reads(block, body, targets):
                if (wider := join(after[access.name], halo)) != after[access.name]:
                    after[access.name], grown = wider, access
                    carried.add(access.name)
            if grown is None:
                halo = widest_halo(body)
                for access in limit_reads(block):
                    self._need(Use(access, False, ()), halo)
                return body
            if rounds > len(carried):  # a need has come round to where it started
                break
        assert grown is not None
        raise IllegalStencilError(
            f"Illegal write and read with horizontal offset: `{source_name(grown.name)}` "
            "depends on its neighbours at earlier levels",
            grown.span,
            "Each level would need a wider halo than the next. Use one stencil call a level.",
        )

    def _carried_reads(
        self, block: Block, body: tuple[StatementHalo, ...], targets: set[str]
    ) -> Iterator[tuple[Access, Halo]]:
        """The reads of what earlier levels of a sweep have written, each with the halo that it needs."""
        if block.order is Order.PARALLEL:
            return
        scattered = {use.access.name for use in uses(block.body) if use.is_write and use.access.is_vertical}
        overwritten: set[str] = set()

        def is_carried(access: Access) -> bool:
            looks_back = access.level is not None or access.offset[K] * block.order < 0
            is_flat = K not in self.fields[access.name].axes and access.name not in overwritten
            return looks_back or is_flat or access.name in scattered

        for placed in body:
            for inner, boxes in nested([placed]):
                for access, is_needed in _loads(inner.stmt):
                    if is_needed and access.name in targets and is_carried(access):
                        reach = halo_reached(Use(access, False, boxes), inner.halo, self.sizes)
                        yield access, reach or NO_HALO
            if isinstance(placed.stmt, Assign) and placed.stmt.target.is_plain:
                overwritten.add(placed.stmt.target.name)

    def _halo_of(self, stmt: Stmt) -> Halo:
        return functools.reduce(join, [self.needs.get(name, NO_HALO) for name in written([stmt])], NO_HALO)

    def _place(self, stmt: Stmt, least: Halo, boxes: tuple[RegionBox, ...]) -> StatementHalo:
        """Finds a statement's halo. `least` is that of the top-level statement, which all in it share."""
        if isinstance(stmt, Assign | While):
            least = join(least, self._halo_of(stmt))
        if isinstance(stmt, Assign):
            self._need_all(stmt, boxes, least)
            return StatementHalo(stmt, least)
        inner = (*boxes, stmt.box) if isinstance(stmt, Region) else boxes
        branches = [stmt.otherwise if isinstance(stmt, If) else (), stmt.body]
        otherwise, body = (tuple(self._place(s, least, inner) for s in reversed(b))[::-1] for b in branches)
        halo = least if isinstance(stmt, Unmasked) else join(least, widest_halo(body + otherwise))
        self._need_all(stmt, boxes, halo)
        return StatementHalo(stmt, halo, body, otherwise)

    def _need_all(self, stmt: Stmt, boxes: tuple[RegionBox, ...], halo: Halo) -> None:
        for access, is_needed in _loads(stmt):
            self._need(Use(access, False, boxes), halo if is_needed else NO_HALO)

    def _need(self, use: Use, halo: Halo) -> None:
        if reach := halo_reached(use, halo, self.sizes):
            self.needs[use.access.name] = join(self.needs.get(use.access.name, NO_HALO), reach)


def widest_halo(body: Iterable[StatementHalo]) -> Halo:
    return functools.reduce(join, [placed.halo for placed in body], NO_HALO)
