"""Lets derivatives treat a grid's fields as arrays. Their steps are shared among ranks later.

A field's view reaches its halo by indices outside its shape, and a periodic halo reads as the opposite side.
Derivatives know neither. So each such field gets a padded slot that holds the halo too, and copies fill
what is periodic. Shadows and checkpoints are then plain fields of that larger shape.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from stencilgen.derivatives.programs import points
from stencilgen.derivatives.programs.ruled_calls import all_steps
from stencilgen.derivatives.programs.shadows import Leaf
from stencilgen.derivatives.programs.slicing import Data
from stencilgen.derivatives.programs.writing import Allocator
from stencilgen.ir import views
from stencilgen.ir.boxes import Box, shift, within
from stencilgen.ir.launches import effects, slots_used
from stencilgen.ir.nodes import K
from stencilgen.ir.program import BufferPart, Copy, Step, View, map_bodies
from stencilgen.ir.renaming import Placement, renamed
from stencilgen.ir.span import Span
from stencilgen.programs.distribution import Distribution


class PaddedFields:
    """The padded slots for the fields that some steps use, or that are among some leaves."""

    def __init__(
        self,
        distribution: Distribution,
        allocator: Allocator,
        body: Sequence[Step],
        leaves: Iterable[Leaf | None],
    ) -> None:
        grid, self._allocator = distribution.grid, allocator
        self._axes = list(zip(grid.shape, grid.halo, grid.periodic, strict=False))
        used = {slot for step in all_steps(body) for slot in slots_used(step)}
        used |= {leaf.slot for leaf in leaves if isinstance(leaf, View)}
        self._there: dict[int, Placement] = {}
        self._back: dict[int, Placement] = {}
        for slot in sorted(filter(allocator.is_field, used)):
            buffer = allocator.buffers[slot]
            if buffer.shape[:K] == grid.shape[:K]:
                corner = (*grid.halo, *[0] * len(buffer.shape[K:]))
                shape = tuple(size + 2 * halo for size, halo in zip(buffer.shape, corner, strict=True))
                padded = allocator.dense(buffer.name, buffer.dtype, shape, buffer.strides, is_field=True).slot
                self._there[slot] = Placement(padded, corner)
                self._back[padded] = Placement(slot, [-halo for halo in corner])

    @property
    def slots(self) -> Iterable[int]:
        return self._back

    def leaf(self, leaf: Leaf | None) -> Leaf | None:
        if not isinstance(leaf, View):
            return leaf
        moved = renamed(Copy(leaf, leaf), self._there)
        assert isinstance(moved, Copy)
        return moved.target

    def prepared(self, body: Sequence[Step], results: Iterable[Leaf | None]) -> tuple[Step, ...]:
        """The steps on the padded slots. `results` are in those already."""
        body = points.with_values_apart([renamed(step, self._there) for step in body], self._allocator)
        changes = Data(self._allocator.buffers)
        changes.add_changes(body)
        changed, first = changes.slots(), dict[Copy, None]()

        def filled(inner: Sequence[Step]) -> Iterator[Step]:
            for step in inner:
                for copy in self._wraps(effects(step).reads, step.span):
                    if copy.target.slot in changed:
                        yield copy
                    else:
                        first[copy] = None
                yield map_bodies(step, filled)

        body = tuple(filled(body))
        last = self._wraps((views.part_of(each) for each in results if isinstance(each, View)), None)
        return (*first, *body, *last)

    def restored(self, body: Iterable[Step]) -> Iterator[Step]:
        """Derived steps on the fields themselves, whose periodic halos need no copies."""

        def without_wraps(inner: Iterable[Step]) -> Iterator[Step]:
            for step in inner:
                if not (type(step) is Copy and self._is_periodic(views.part_of(step.target))):
                    yield map_bodies(step, without_wraps)

        return (renamed(step, self._back) for step in without_wraps(body))

    def _is_periodic(self, part: BufferPart) -> bool:
        """Whether all of a part lies in a periodic halo."""
        return part.slot in self._back and any(
            is_periodic and not within(indices, halo, halo + size)
            for indices, (size, halo, is_periodic) in zip(part.box, self._axes, strict=False)
        )

    def _wraps(self, parts: Iterable[BufferPart], span: Span | None) -> Iterator[Copy]:
        """The copies that fill what these parts have of periodic halos."""
        for slot, box in dict.fromkeys(part for part in parts if part.slot in self._back):
            for pieces in itertools.product(*map(_pieces, box, self._axes)):
                target: Box = (*(indices for indices, _ in pieces), *box[K:])
                source: Box = (*itertools.starmap(shift, pieces), *box[K:])
                if all(target) and source != target:
                    yield Copy(views.of_box(slot, target), views.of_box(slot, source), span=span)


def _pieces(indices: range, axis: tuple[int, int, bool]) -> list[tuple[range, int]]:
    """The indices along one padded axis, in pieces, each with the distance to where its values are."""
    size, halo, is_periodic = axis
    if not is_periodic:
        return [(indices, 0)]
    return [(within(indices, halo - by, halo + size - by), by) for by in (size, 0, -size)]
