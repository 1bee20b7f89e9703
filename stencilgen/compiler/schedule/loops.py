"""Fuses the statements of a block into as few loops as their dependences allow."""

from collections.abc import Sequence

from stencilgen.compiler.analysis import cost
from stencilgen.compiler.analysis.extents import StatementHalo
from stencilgen.compiler.schedule.kernel import Loop, is_straight
from stencilgen.ir.boxes import NO_HALO, Halo, join
from stencilgen.ir.nodes import I, J, Range, RegionBox, Stmt
from stencilgen.ir.traversal import expressions, peel_regions, uses, written

LONGEST_LOOP = 120
"""Statements; C++ compilers need more than linear time for a longer body."""


def fuse_loops(
    halos: Sequence[StatementHalo],
    reaches: Sequence[StatementHalo],
    outputs: set[str],
    split_expensive: bool,
    mixes_loops: bool,
) -> tuple[Loop, ...]:
    """Groups a block's statements in loops. Each goes as late as it can, to land with its readers.

    With `mixes_loops`, a `while` or a write at a run-time index may share a loop with plain assignments.
    """
    loops: list[Loop] = []  # last to run first
    similar: dict[tuple[object, ...], list[int]] = {}
    expensive: set[int] = set()
    # For each name, the first loop to run that writes it, reads it, and reads it sideways.
    writer: dict[str, int] = {}
    reader: dict[str, int] = {}
    neighbour: dict[str, int] = {}
    for placed, reached in zip(reversed(halos), reversed(reaches), strict=True):
        boxes, stmt = peel_regions(placed.stmt)
        found, least = list(uses([stmt])), 0
        for access, is_write, _ in found:
            least = max(least, writer.get(access.name, -1) + access.is_sideways)
            if is_write:
                least = max(least, reader.get(access.name, 0), neighbour.get(access.name, -1) + 1)
        halo, reach = (NO_HALO, NO_HALO) if written([stmt]) & outputs else (placed.halo, reached.halo)
        halo = _clipped_by(boxes, halo, reach)
        is_elastic = mixes_loops and _may_run_further(boxes, stmt, outputs)
        kind = (boxes,) if is_elastic else (boxes, halo, reach, mixes_loops or is_straight(stmt))
        candidates = similar.setdefault(kind, [])
        is_expensive = split_expensive and any(map(cost.is_expensive, expressions([stmt])))
        allowed = (n for n in candidates if n >= least and not (is_expensive and n in expensive))
        index = next((n for n in allowed if len(loops[n].body) < LONGEST_LOOP), len(loops))
        if index == len(loops):
            loops.append(Loop((), boxes, halo, reach))
            candidates.append(index)
        loop = loops[index]
        loops[index] = Loop((stmt, *loop.body), boxes, join(loop.halo, halo), join(loop.reach, reach))
        if is_expensive:
            expensive.add(index)
        for access, is_write, _ in found:
            first = writer if is_write else neighbour if access.is_sideways else reader
            first[access.name] = max(index, first.get(access.name, 0))
    return tuple(reversed(loops))


def _may_run_further(boxes: Sequence[RegionBox], stmt: Stmt, outputs: set[str]) -> bool:
    """Whether a statement may take a wider reach than it needs, to share a loop.

    In a region within the domain it then reads no more of any argument, and nothing uses its extra values.
    """
    accesses = [use.access for use in uses([stmt])]
    is_private = all(each.is_static and each.name not in outputs for each in accesses)
    return is_private and is_straight(stmt) and _is_within(boxes, I) and _is_within(boxes, J)


def _clipped_by(boxes: Sequence[RegionBox], halo: Halo, reach: Halo) -> Halo:
    """A halo that gives the same points. In a region within the domain, any does, and so the reach."""
    i, j = (reach[axis] if _is_within(boxes, axis) else halo[axis] for axis in (I, J))
    return i, j


def _is_within(boxes: Sequence[RegionBox], axis: int) -> bool:
    def is_within(limits: Range) -> bool:
        start, stop = limits.start, limits.stop
        if not (start and stop) or start.from_end or not stop.from_end:
            return False
        return start.offset >= 0 and stop.offset <= 0

    return any(is_within(box[axis]) for box in boxes)
