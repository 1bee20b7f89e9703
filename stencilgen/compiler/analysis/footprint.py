"""Which elements of each field a stencil touches."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from stencilgen.compiler.analysis.extents import (
    Extents,
    find_extents,
    halo_reached,
    placed_uses,
    widest_halo,
)
from stencilgen.ir.boxes import NO_HALO, Halo, Window, columns_in, join, moved, window_hull
from stencilgen.ir.nodes import Block, Domain, I, J, K, Stencil
from stencilgen.ir.sizes import OPEN_SIZES, AxisPosition, PartialDomain, common_part
from stencilgen.ir.traversal import Use, limit_reads


@dataclass
class Footprint:
    """For each name, the hull of its reads and that of its writes.

    Fields in `clamped` have run-time K indices, which may point to any level of their array.
    """

    reads: dict[str, Window] = field(default_factory=dict)
    writes: dict[str, Window] = field(default_factory=dict)
    clamped: set[str] = field(default_factory=set)

    def add(self, name: str, is_write: bool, window: Window) -> None:
        side = self.writes if is_write else self.reads
        if (known := side.setdefault(name, window)) != window:
            side[name] = window_hull([window, known])

    def touched(self, name: str) -> Window | None:
        windows = [side[name] for side in (self.reads, self.writes) if name in side]
        return window_hull(windows) if windows else None


def all_uses(stencil: Stencil, extents: Extents) -> Iterator[tuple[Block, Use, Halo]]:
    """Every access, with the halo on which it is made. No argument is written beyond the domain."""
    arguments = stencil.arguments()
    for block, body in zip(stencil.blocks, extents.blocks, strict=True):
        for access in limit_reads(block):
            yield block, Use(access, False, ()), widest_halo(body)
        for use, halo in placed_uses(body):
            yield block, use, NO_HALO if use.is_write and use.access.name in arguments else halo


def is_clamped(block: Block, use: Use) -> bool:
    return use.access.level is not None or (use.access.is_vertical and block.limits != (None, None))


def use_window(block: Block, use: Use, halo: Halo, domain: Domain) -> Window | None:
    """The points that an access touches, if any. A run-time K index counts as the point's own level."""
    start, stop = block.interval.clip(0, domain[K], domain[K])
    columns = columns_in(halo, use.boxes, domain)
    if columns is None or start >= stop:
        return None
    shift = 0 if is_clamped(block, use) else use.access.offset[K]
    return *moved(columns, use.access.offset), (start + shift, stop + shift)


def use_ends(
    block: Block, use: Use, halo: Halo, domain: PartialDomain
) -> list[tuple[AxisPosition, AxisPosition]] | None:
    """As `use_window`, on a domain whose sizes may be open."""
    i, j = (
        common_part([box[axis] for box in use.boxes], domain[axis], halo[axis], use.access.offset[axis])
        for axis in (I, J)
    )
    k = common_part([block.interval], domain[K], shift=0 if is_clamped(block, use) else use.access.offset[K])
    return [i, j, k] if i and j and k else None


def find_footprint(stencil: Stencil, domain: Domain) -> Footprint:
    footprint = Footprint()
    for block, use, halo in all_uses(stencil, find_extents(stencil, domain[:2])):
        name = use.access.name
        if window := use_window(block, use, halo, domain):
            footprint.add(name, use.is_write, window)
            if is_clamped(block, use):
                footprint.clamped.add(name)
    return footprint


def find_boundaries(stencil: Stencil) -> dict[str, Window]:
    """The halo `(below, above)` that each name needs on a large domain. It may be negative."""
    halos: dict[str, Halo] = {}
    below: dict[str, list[int]] = {}
    above: dict[str, list[int]] = {}
    for block, use, halo in all_uses(stencil, find_extents(stencil)):
        name, start, stop = use.access.name, block.interval.start, block.interval.stop
        if use.boxes:
            reach = halo_reached(use, halo, OPEN_SIZES) or NO_HALO
        else:
            reach = moved(halo, use.access.offset)
        halos[name] = join(reach, halos.get(name, reach))
        if use.access.level is None and block.limits == (None, None):
            if start and not start.from_end:
                below.setdefault(name, []).append(-start.offset - use.access.offset[K])
            if stop and stop.from_end:
                above.setdefault(name, []).append(stop.offset + use.access.offset[K])
    return {
        name: ((-low_i, high_i), (-low_j, high_j), (max(below.get(name, [0])), max(above.get(name, [0]))))
        for name, ((low_i, high_i), (low_j, high_j)) in halos.items()
    }


def levels_for_all_intervals(stencil: Stencil) -> int:
    """The fewest levels on which the bottom's intervals stay clear of the top's, and none is empty."""
    bottom, top, spanning = 0, 0, 0
    for block in stencil.blocks:
        start, stop = block.interval.start, block.interval.stop
        if start is None or stop is None or block.limits != (None, None):
            continue
        if not stop.from_end:
            bottom = max(bottom, stop.offset)
        elif start.from_end:
            top = max(top, -start.offset)
        elif start.offset or stop.offset:
            spanning = max(spanning, start.offset - stop.offset + 1)
    return max(bottom + top, spanning, stencil.min_levels)
