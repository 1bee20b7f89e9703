"""How a grid is cut among ranks, and which rank holds each piece of a halo."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from stencilgen.errors import ArgumentError
from stencilgen.ir.boxes import Box, shift, within
from stencilgen.ir.nodes import I, J

ROW_COST = 8
"""A halo across the unit stride takes a cache line for each of its rows."""
RankCoordinates = tuple[int, int]
"""A rank's numbers along I and J."""


@dataclass(frozen=True)
class AxisSplit:
    """One axis, cut into parts. Points count from the grid's first, so the halo below it is negative."""

    size: int
    halo: int
    is_periodic: bool
    parts: int

    def interior(self, part: int) -> range:
        width, wider = divmod(self.size, self.parts)
        start, stop = (n * width + min(n, wider) for n in (part, part + 1))
        return range(start, stop)

    def is_wall(self, part: int, side: int) -> bool:
        return not self.is_periodic and not 0 <= part + side < self.parts

    def owned(self, part: int) -> range:
        """The interior, and the halo beyond a wall, which no other rank computes."""
        inside = self.interior(part)
        below, above = (self.halo * self.is_wall(part, side) for side in (-1, 1))
        return range(inside.start - below, inside.stop + above)

    def first(self, part: int) -> int:
        """The point at index 0 of the part's arrays."""
        return self.interior(part).start - self.halo

    def supply(self, part: int, layers: range) -> tuple[range, int, range]:
        """For one range of a `Patch`: its indices, the part that owns them, and its indices for them."""
        width, side = len(self.interior(part)), side_of(layers)
        start = self.halo + (layers.start if side <= 0 else width + layers.start - 1)
        here = range(start, start + (len(layers) if side else width))
        if not side or self.is_wall(part, side):
            return here, part, here
        owner = (part + side) % self.parts
        distance = -width if side > 0 else len(self.interior(owner))
        return here, owner, shift(here, distance)


def side_of(layers: range) -> int:
    return (layers.start > 0) - (layers.start < 0)


Patch = Box
"""A side or a corner of every rank's halo. Along I and J, 0 stands for the whole interior, and the layers of
the halo count outward from it. The ranges for further dimensions hold plain indices."""


class HaloPiece(NamedTuple):
    """What one rank needs of a patch. Both boxes hold indices of local arrays."""

    target: Box
    owner: int
    source: Box


@dataclass(frozen=True)
class Decomposition:
    axes: tuple[AxisSplit, AxisSplit]

    @property
    def shape(self) -> tuple[int, int]:
        return self.axes[I].size, self.axes[J].size

    @property
    def size(self) -> int:
        return self.axes[I].parts * self.axes[J].parts

    def place(self, rank: int) -> RankCoordinates:
        j, i = divmod(rank, self.axes[I].parts)
        return i, j

    def rank(self, place: RankCoordinates) -> int:
        return place[J] * self.axes[I].parts + place[I]

    def slices(self, rank: int) -> tuple[slice, slice]:
        i, j = (axis.interior(part) for axis, part in zip(self.axes, self.place(rank), strict=True))
        return slice(i.start, i.stop), slice(j.start, j.stop)

    def owned(self, rank: int) -> Box:
        """The columns that a rank computes: its interior, and the halo beyond its walls."""
        return tuple(map(AxisSplit.owned, self.axes, self.place(rank)))

    def owners(self, box: Box) -> list[int]:
        """The ranks that own some of these columns, in rising order."""
        i, j = (
            [part for part in range(axis.parts) if within(axis.owned(part), points.start, points.stop)]
            for axis, points in zip(self.axes, box, strict=False)
        )
        return sorted(map(self.rank, itertools.product(i, j)))

    def neighbours(self, rank: int) -> list[int]:
        near = [
            {(part + side) % axis.parts for side in (-1, 0, 1) if not axis.is_wall(part, side)}
            for axis, part in zip(self.axes, self.place(rank), strict=True)
        ]
        return sorted({self.rank((i, j)) for i, j in itertools.product(*near)} - {rank})

    def piece(self, rank: int, patch: Patch) -> HaloPiece | None:
        """Where a rank gets a patch from; None beyond a wall, where the rank owns it."""
        i, j = (self.axes[n].supply(part, patch[n]) for n, part in enumerate(self.place(rank)))
        piece = HaloPiece((i[0], j[0], *patch[2:]), self.rank((i[1], j[1])), (i[2], j[2], *patch[2:]))
        return None if (piece.owner, piece.source) == (rank, piece.target) else piece

    def patches(self, place: RankCoordinates, box: Box) -> Iterator[Patch]:
        """The patches that hold what a rank does not own of `box`, which is in the grid's points."""

        def layers(axis: AxisSplit, part: int, points: range) -> Iterator[tuple[range, bool]]:
            inside = axis.interior(part)
            if points[0] < inside.start:
                yield range(points[0] - inside.start, 0), not axis.is_wall(part, -1)
            if points[0] < inside.stop and points[-1] >= inside.start:
                yield range(1), False
            if points[-1] >= inside.stop:
                yield range(1, points[-1] - inside.stop + 2), not axis.is_wall(part, 1)

        for i, j in itertools.product(*map(layers, self.axes, place, box)):
            if i[1] or j[1]:
                yield i[0], j[0], *box[2:]


def decompose(
    shape: tuple[int, int],
    halo: tuple[int, int],
    periodic: tuple[bool, bool],
    ranks: int,
    parts: RankCoordinates | None,
    row_cost: int,
) -> Decomposition:
    """Cuts a grid into `parts`, or else by the shortest cuts. One through rows counts `row_cost` times."""
    if parts and parts[I] * parts[J] != ranks:
        raise ArgumentError(f"`parts={parts}` needs {parts[I] * parts[J]} ranks, and there are {ranks}")
    options = [parts] if parts else [(n, ranks // n) for n in range(1, ranks + 1) if ranks % n == 0]
    fitting = [each for each in options if all(shape[n] // each[n] >= max(halo[n], 1) for n in (I, J))]
    if not fitting:
        raise ArgumentError(
            f"{shape[I]}x{shape[J]} columns on {ranks} ranks leave a subdomain narrower than its halo {halo}",
            hint="Use fewer ranks, a larger grid or a narrower halo.",
        )
    best = min(fitting, key=lambda p: (p[I] - 1) * shape[J] * row_cost + (p[J] - 1) * shape[I])
    i, j = map(AxisSplit, shape, halo, periodic, best)
    return Decomposition((i, j))
