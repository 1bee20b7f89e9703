"""Brings a rank what it reads of a field. A halo does where the points are near, and messages else.

b[1:] = a[:-1]    a's halo is exchanged, and stays fresh until `a` is written
b[0] = a[-1]      the owners of a[-1] send it to a temporary on the owners of b[0]
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.distributed.layouts import FieldLayout
from stencilgen.errors import ArgumentError
from stencilgen.ir import views
from stencilgen.ir.boxes import Box
from stencilgen.ir.nodes import I, J
from stencilgen.ir.program import BufferPart, Copy, Dim, Exchange, ProgramBuffer, Role, Transfer, View
from stencilgen.ir.types import DType

_NO_CORE = range(0), range(0)


class Reading(NamedTuple):
    """This rank's `view` of a source, once any rank's `halos` are fresh and the `exchanges` are done."""

    view: View | None
    halos: Sequence[BufferPart] = ()
    exchanges: Sequence[Exchange] = ()


class Fetch(NamedTuple):
    """The box of a field that each rank is sent, or None for one that needs nothing."""

    slot: int
    boxes: Sequence[Box | None]


def is_wide(view: View) -> bool:
    """True if a view of a field has several rows and several columns, so that no rank may hold it whole."""
    return min(map(len, views.part_of(view).box[:2])) > 1


class Reader:
    """Plans one rank's reads. The slots in `fields` hold fields, and the others ordinary arrays.

    The `temporaries` that it needs get the slots from `first_temporary` on.
    """

    def __init__(self, rank: int, fields: Mapping[int, FieldLayout], first_temporary: int) -> None:
        self.rank, self.fields, self._first_temporary = rank, fields, first_temporary
        self.temporaries: list[ProgramBuffer] = []
        self.fetches: list[Fetch] = []
        """Those planned so far, but for any that reaches into a periodic halo."""
        self.held: dict[int, tuple[View, Box] | None] = {}
        """For the fields that need no fetch, the temporary and the box that it holds. See `prefetch`."""

    def temporary(self, dtype: DType, shape: tuple[int, ...], order: Sequence[int] | None = None) -> View:
        slot = self._first_temporary + len(self.temporaries)
        strides = views.dense_strides(shape, order or range(len(shape)))
        self.temporaries.append(ProgramBuffer(f"fetched_{slot}", dtype, shape, strides, Role.LOCAL, slot))
        return views.whole(slot, shape)

    def selection(self, target: View, rank: int) -> list[range] | None:
        """What a rank computes of a target: its own part of a field, and all of an ordinary array."""
        layout = self.fields.get(target.slot)
        return layout.selection(rank, target) if layout else list(map(range, target.shape))

    def local(self, view: View) -> View:
        layout = self.fields.get(view.slot)
        return layout.local(self.rank, view) if layout else view

    def own_part(self, target: View) -> View | None:
        chosen = self.selection(target, self.rank)
        return None if chosen is None else self.local(views.select(target, chosen))

    def check_aligned(self, targets: Iterable[View]) -> None:
        """Refuses a step whose results at one point belong to several ranks."""

        def cuts(view: View) -> Iterator[object]:
            layout = self.fields.get(view.slot)
            for axis, dim in zip(layout.grid.axes if layout else (), view.dims, strict=False):
                yield dim[1:], tuple(axis.interior(part).start - dim.start for part in range(1, axis.parts))

        if len({tuple(cuts(view)) for view in targets}) > 1:
            raise ArgumentError("on a grid, all outputs of a call must have the same origin along I and J")

    def read(self, target: View, source: View) -> Reading:
        """What goes with this rank's part of a target. The source has its axes, and then perhaps more."""

        def needed(rank: int) -> View | None:
            chosen, rest = self.selection(target, rank), source.shape[len(target.shape) :]
            return None if chosen is None else views.select(source, [*chosen, *map(range, rest)])

        own, layout = needed(self.rank), self.fields.get(source.slot)
        if layout is None:
            return Reading(own)
        if target.slot in self.fields and (halos := self._halos(target, source)) is not None:
            return Reading(own and self.local(own), halos)
        is_cut = target.slot in self.fields and _follows_cuts(source, target)
        if is_wide(source) and not is_cut:
            hint = "Keep I and J as the first two axes of a field. `gather` and `local` give ordinary arrays."
            raise ArgumentError(
                "all of a grid's field would go to one rank, as to an ordinary array", hint=hint
            )
        return self.fetch(source, list(map(needed, range(layout.grid.size))))

    def fetch(self, source: View, needed: Sequence[View | None]) -> Reading:
        """Brings each rank the part of a field's view that it needs, wherever that lies."""
        layout = self.fields[source.slot]
        # A periodic halo is sent by the rank that holds it, once that has been exchanged.
        walled = replace(layout, grid=layout.grid.with_walls())
        if halos := list(_periodic_halos(layout, walled, source)):
            return self._send(walled, source.slot, needed)._replace(halos=halos)
        if source.slot not in self.held:
            self.fetches.append(
                Fetch(source.slot, [views.part_of(view).box if view else None for view in needed])
            )
            return self._send(walled, source.slot, needed)
        if (own := needed[self.rank]) and (held := self.held[source.slot]):
            dims = (
                dim._replace(start=dim.start - each.start)
                for dim, each in zip(own.dims, held[1], strict=True)
            )
            return Reading(View(held[0].slot, tuple(dims), own.shape))
        return Reading(None)

    def prefetch(self, fetch: Fetch) -> Sequence[Exchange]:
        """Sends each rank a box without gaps. While that is `held`, it serves all fetches of its field."""
        layout, own = self.fields[fetch.slot], fetch.boxes[self.rank]
        needed = [views.of_box(fetch.slot, box) if box else None for box in fetch.boxes]
        view, _, exchanges = self._send(replace(layout, grid=layout.grid.with_walls()), fetch.slot, needed)
        self.held[fetch.slot] = (view, own) if view and own else None
        return exchanges

    def _halos(self, target: View, source: View) -> list[BufferPart] | None:
        """The patches that the ranks need, or None if one would read beyond its halo."""
        box, grid = views.part_of(source).box, self.fields[source.slot].grid
        kinds: list[Iterable[tuple[int, range]]] = []
        for n, (axis, dim) in enumerate(zip(grid.axes, source.dims, strict=False)):
            is_moving, found = len(box[n]) > 1, {}
            if is_moving and dim.axis != target.dims[n].axis:
                return None
            for part in range(axis.parts):
                owned = self.fields[target.slot].grid.axes[n].owned(part)
                if indices := owned and views.indices_within(target.dims[n], target, owned):
                    ends = [dim.start + at * dim.step * is_moving for at in (indices[0], indices[-1])]
                    points = range(min(ends), max(ends) + 1)
                    if axis.reach(part, points) > axis.halo:
                        return None
                    found[axis.situation(part, points)] = part, points
            kinds.append(found.values())
        return [
            BufferPart(source.slot, patch)
            for (i, along_i), (j, along_j) in itertools.product(*kinds)
            for patch in grid.patches((i, j), (along_i, along_j, *box[2:]))
        ]

    def _send(self, layout: FieldLayout, slot: int, needed: Sequence[View | None]) -> Reading:
        """Sends each rank the elements of the view that it needs, into a temporary without gaps."""
        boxes = [view and views.of_box(slot, views.part_of(view).box) for view in needed]
        sends, receives, copies = [], [], []
        for reader, wanted in enumerate(boxes):
            if wanted and reader != self.rank and (chosen := layout.selection(self.rank, wanted)):
                sends.append(Transfer(reader, layout.local(self.rank, views.select(wanted, chosen))))
        own, wanted = needed[self.rank], boxes[self.rank]
        if own and wanted:
            held = self.temporary(layout.dtype, wanted.shape, layout.order)
            for owner in range(layout.grid.size):
                if not (chosen := layout.selection(owner, wanted)):
                    continue
                if owner == self.rank:
                    source = layout.local(owner, views.select(wanted, chosen))
                    copies.append(Copy(views.select(held, chosen), source))
                else:
                    receives.append(Transfer(owner, views.select(held, chosen)))
            own = View(held.slot, tuple(map(_among, own.dims, wanted.dims)), own.shape)
        exchange = Exchange(tuple(sends), tuple(receives), tuple(copies), _NO_CORE)
        return Reading(own, exchanges=[exchange] if sends or receives or copies else [])

    def share_all(self, slot: int, boxes: Sequence[Box | None]) -> Exchange:
        """Completes an ordinary array, of which each rank has filled its own box."""
        own = boxes[self.rank]
        others = [(rank, box) for rank, box in enumerate(boxes) if rank != self.rank]
        sends = tuple(Transfer(rank, views.of_box(slot, own)) for rank, _ in others if own)
        receives = tuple(Transfer(rank, views.of_box(slot, box)) for rank, box in others if box)
        return Exchange(sends, receives, (), _NO_CORE)


def _periodic_halos(layout: FieldLayout, walled: FieldLayout, view: View) -> Iterator[BufferPart]:
    """The patches of a view that lie in a periodic halo."""
    for rank in range(layout.grid.size) if walled != layout else ():
        if chosen := walled.selection(rank, view):
            box = views.part_of(views.select(view, chosen)).box
            yield from (
                BufferPart(view.slot, patch) for patch in layout.grid.patches(layout.grid.place(rank), box)
            )


def _follows_cuts(source: View, target: View) -> bool:
    """Whether the source's I and J run along axes that are cut in the target."""
    return {source.dims[n].axis for n in (I, J)} == {target.dims[n].axis for n in (I, J)}


def _among(dim: Dim, held: Dim) -> Dim:
    """A dimension of a view, counted among the points of `held`."""
    step = 0 if dim.axis is None else 1 if dim.step > 0 else -1
    return Dim((dim.start - held.start) // held.step, step, dim.axis)
