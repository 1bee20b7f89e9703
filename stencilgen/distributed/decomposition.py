"""How a grid is cut among ranks, and which rank holds each piece of a halo."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencilgen.errors import ArgumentError
from stencilgen.ir.boxes import Box, shift, within
from stencilgen.ir.nodes import I, J

ROW_COST = 8
"""A halo across the unit stride takes a cache line for each of its rows."""
_MOST_TRIMMED = 4
"""Points that slices of a grid whose step is a power of two are expected to leave out."""
_COARSE, _FEW_ELEMENTS = 4, 20_000
"""One rank works through so many elements in less time than an exchange takes."""
RankCoordinates = tuple[int, int]
"""A rank's numbers along I and J."""


@dataclass(frozen=True)
class AxisSplit:
    """One axis, cut into parts. Points count from the grid's first, so the halo below it is negative."""

    size: int
    halo: int
    is_periodic: bool
    parts: int
    cuts: tuple[int, ...] = ()
    """Where each part starts, and the last ends. Without them, the parts differ by at most one point."""

    def resized(self, size: int) -> "AxisSplit":
        """The cuts for an array of another size, such as a slice's or a coarser grid's.

        It is taken to lie in the middle of every first, second or further point of this axis, as most do. Its
        points then stay on their ranks, and as it shrinks, some ranks are left with none.
        """
        if size == self.size:
            return self
        step = 2 ** max(round(math.log2(self.size / size)), 0)
        if abs(math.ceil(self.size / step) - size) > _MOST_TRIMMED:
            step = max(round(self.size / size), 1)
        trimmed = (math.ceil(self.size / step) - size) // 2
        starts = (math.ceil(self.interior(part).start / step) - trimmed for part in range(1, self.parts))
        cuts = 0, *(min(max(start, 0), size) for start in starts), size
        has_room = all(stop - start >= self.halo for start, stop in itertools.pairwise(cuts))
        return AxisSplit(size, self.halo * has_room, False, self.parts, cuts)

    @property
    def is_cut(self) -> bool:
        """Whether several parts have points."""
        return sum(bool(self.interior(part)) for part in range(self.parts)) > 1

    def interior(self, part: int) -> range:
        if self.cuts:
            return range(*self.cuts[part : part + 2])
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

    def reach(self, part: int, points: range) -> int:
        """How far some points lie beyond a part's interior."""
        inside = self.interior(part)
        return max(inside.start - points[0], points[-1] + 1 - inside.stop)

    def situation(self, part: int, points: range) -> tuple[int, ...]:
        """A key that is equal for the parts that need the same of their halos."""
        inside, walls = self.interior(part), (self.is_wall(part, side) for side in (-1, 1))
        return points.start - inside.start, points.stop - inside.stop, len(inside), *walls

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

    def resized(self, shape: Sequence[int]) -> "Decomposition":
        """The cuts for a field of this shape. One of a much coarser grid lies on one rank, if it is small."""
        is_coarse = all(
            size <= axis.size // _COARSE + 1 < axis.size for size, axis in zip(shape, self.axes, strict=False)
        )
        if is_coarse and math.prod(shape) <= _FEW_ELEMENTS:
            i, j = (
                AxisSplit(n, 0, False, axis.parts, (0, *[n] * axis.parts))
                for n, axis in zip(shape, self.axes, strict=False)
            )
        else:
            i, j = map(AxisSplit.resized, self.axes, shape)
        return Decomposition((i, j))

    def with_walls(self) -> "Decomposition":
        i, j = (replace(axis, is_periodic=False) for axis in self.axes)
        return Decomposition((i, j))

    def walls(self) -> Iterator[tuple[str, Box]]:
        """The halo beyond each wall, with its name. West and east include the corners."""
        i, j = self.axes
        if i.halo and not i.is_periodic:
            along = range(j.size) if j.is_periodic else range(-j.halo, j.size + j.halo)
            yield "west", (range(-i.halo, 0), along)
            yield "east", (range(i.size, i.size + i.halo), along)
        if j.halo and not j.is_periodic:
            yield "south", (range(i.size), range(-j.halo, 0))
            yield "north", (range(i.size), range(j.size, j.size + j.halo))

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
        is_own = (piece.owner, piece.source) == (rank, piece.target)
        return None if is_own or not all(piece.target) else piece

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
