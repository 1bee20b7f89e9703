"""One rank's share of a step on whole fields. A rank computes what it owns.

Every rank also works out what all the others read, so they agree on each exchange and on each refusal.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.analysis.footprint import all_uses, use_window
from stencilgen.compiler.analysis.races import outputs_in_halo
from stencilgen.compiler.analysis.usage import find_usage, make_run
from stencilgen.distributed.array_shares import share_collection, share_copy, share_operation
from stencilgen.distributed.decomposition import Decomposition, Patch, RankCoordinates, side_of
from stencilgen.distributed.layouts import FieldLayout
from stencilgen.distributed.reads import Reader
from stencilgen.distributed.reductions import shared_reduction
from stencilgen.distributed.regions import counting_from_corner, on_part, region_range
from stencilgen.errors import ArgumentError
from stencilgen.ir import build, views
from stencilgen.ir.boxes import Box, as_box, box_hull, hull, shift, within
from stencilgen.ir.launches import effects, slots_used
from stencilgen.ir.nodes import Domain, I, J, K
from stencilgen.ir.program import (
    BufferPart,
    Collect,
    Copy,
    Dim,
    Exchange,
    Reduce,
    Routine,
    Run,
    RunOperand,
    Step,
    View,
)
from stencilgen.ir.traversal import block_uses

Halos = frozenset[BufferPart]
"""Each part's box is a `Patch`."""
Placed = tuple[View, tuple[int, ...]]
"""An array, and the index in it of a domain's first point."""


class Share(NamedTuple):
    """One rank's `steps`, with the halos that any rank reads and the slots that any writes."""

    steps: tuple[Step, ...]
    reads: Halos = frozenset()
    writes: frozenset[int] = frozenset()


def merged(halos: Iterable[BufferPart]) -> Halos:
    """One patch for each side and corner of each slot."""
    groups: dict[tuple[int, ...], list[Patch]] = {}
    for slot, patch in halos:
        groups.setdefault((slot, side_of(patch[I]), side_of(patch[J])), []).append(patch)
    return frozenset(BufferPart(key[0], box_hull(patches)) for key, patches in groups.items())


@dataclass(frozen=True)
class Sharer:
    """Finds a rank's shares. Views of the reader's fields count the grid's points; others are whole."""

    grid: Decomposition
    reader: Reader
    prints: bool = False
    """Then a call that writes nothing still has work to do."""
    strict: bool = False
    """Then a sum does not depend on the cuts."""
    fetches: bool = True
    """Then a stencil may read beyond the halo, as an adjoint does, which computes its call again."""

    @property
    def rank(self) -> int:
        return self.reader.rank

    @property
    def fields(self) -> Mapping[int, FieldLayout]:
        return self.reader.fields

    def share(self, step: Step) -> Share:
        if slots_used(step).isdisjoint(self.fields) or not isinstance(step, Run | Copy | Reduce):
            return Share((step,))
        if isinstance(step, Reduce):
            self.fields[step.source.slot].check_owned(step.source)
            part = self.reader.own_part(step.source)
            return Share(tuple(shared_reduction(step, part, self.grid.size, self.strict)))
        if isinstance(step, Collect):
            return Share(tuple(share_collection(self.reader, step, self.strict)))
        writes = frozenset(part.slot for part in effects(step).writes)
        own: Sequence[Step]
        if isinstance(step, Copy):
            own, reads = share_copy(self.reader, step)
        elif step.routine.is_array_operation:
            own, reads = share_operation(self.reader, step)
        elif writes <= self.fields.keys():
            own, reads = self._run(step)
        else:
            hint = "Write a field of the grid. `gather` and `local` give ordinary arrays."
            raise ArgumentError("values of a grid's field cannot be written to an ordinary array", hint=hint)
        own = [replace(each, span=step.span) if isinstance(each, Exchange) else each for each in own]
        return Share(tuple(own), merged(reads), writes)

    def _run(self, run: Run) -> tuple[list[Step], list[BufferPart]]:
        on_grid = [each for each in run.operands if each.view.slot in self.fields]
        outputs = [each for each in on_grid if each.writes] or on_grid[: self.prints]
        self.reader.check_aligned(map(_from_start, outputs))
        if not outputs:
            return [], []
        lead, distance = outputs[0], region_range(run.routine)

        def columns(n: int, part: int) -> range:
            owned = self._grid_of(lead).axes[n].owned(part)
            return within(shift(owned, -_start(lead)[n]), 0, run.domain[n])

        def columns_of(rank: int) -> list[range]:
            return [columns(n, part) for n, part in enumerate(self.grid.place(rank))]

        def kinds(n: int) -> Iterable[int]:
            found = {}
            for part in range(self.grid.axes[n].parts):
                if own := columns(n, part):
                    axes = ((self._grid_of(each).axes[n], _start(each)[n]) for each in on_grid)
                    situations = tuple(axis.situation(part, shift(own, start)) for axis, start in axes)
                    edges = min(own.start, distance), min(run.domain[n] - own.stop, distance)
                    found[situations, edges] = part
            return found.values()

        parts = {(i, j): (columns(I, i), columns(J, j)) for i, j in itertools.product(kinds(I), kinds(J))}
        for each in parts.values():
            _check_outputs(run, each)
        steps, reads, fetched = list[Step](), list[BufferPart](), dict[str, Placed]()
        for operand in on_grid:
            if (halos := self._halos(run, operand, parts)) is None:
                needed = [_needed(run, operand, columns_of(rank)) for rank in range(self.grid.size)]
                held, halos, exchanges = self.reader.fetch(operand.view, needed)  # type: ignore[assignment]
                steps += exchanges
                if held and (wanted := needed[self.rank]):
                    i, j = (at - dim.start for at, dim in zip(_start(operand), wanted.dims, strict=False))
                    fetched[operand.field.name] = held, (i, j, *operand.origin[K:])
            reads += halos or ()
        own = columns_of(self.rank)
        return [*steps, *(self._restricted(run, own, fetched) if all(own) else ())], reads

    def _grid_of(self, operand: RunOperand) -> Decomposition:
        return self.fields[operand.view.slot].grid

    def _halos(
        self, run: Run, operand: RunOperand, parts: Mapping[RankCoordinates, Sequence[range]]
    ) -> list[BufferPart] | None:
        """The patches that ranks with these columns read of an operand. None if it must be fetched."""
        grid, halos = self._grid_of(operand), list[BufferPart]()
        for place, columns in parts.items():
            for box in _boxes_read(run, operand, columns):
                for name, axis, part, points in zip("IJ", grid.axes, place, box, strict=False):
                    if (reach := axis.reach(part, points)) <= axis.halo:
                        continue
                    if self.fetches and not operand.writes:
                        return None
                    raise ArgumentError(
                        f"`{run.routine.stencil.name}`, in `{operand.field.name}`, reads {reach} points "
                        f"beyond a rank's own along {name}, and the halo has {axis.halo}",
                        hint="Give the grid a wider halo. To join opposite edges, make the axis periodic.",
                    )
                halos += (BufferPart(operand.view.slot, patch) for patch in grid.patches(place, box))
        return halos

    def _restricted(
        self, run: Run, columns: Sequence[range], fetched: Mapping[str, Placed]
    ) -> tuple[Step, ...]:
        routine, domain = _on_columns(run, columns)
        used = {use.access.name for block in routine.stencil.blocks for use in block_uses(block)}
        corner, arrays = (columns[I].start, columns[J].start, 0), {}
        for field, view, origin, *_ in run.operands:
            view, origin = fetched.get(field.name, (view, origin))
            moved = [at + corner[axis] for axis, at in zip(field.axes, origin, strict=True)]
            if view.slot in self.fields:
                view, sizes = self.reader.local(view), self.fields[view.slot].local_shape(self.rank)[:K]
                moved[:K] = (at + dim.start for at, dim in zip(moved[:K], view.dims, strict=False))
                dims = Dim(0, 1, I), Dim(0, 1, J), *view.dims[2:]
                view = View(view.slot, dims, (*sizes, *view.shape[2:]))
            if field.name in used or self.prints:
                arrays[field.name] = view, tuple(moved)
        routine, firsts = counting_from_corner(routine)
        places = {first.name: build.literal(corner[axis], first.dtype) for axis, first in firsts.items()}
        own = make_run(routine, domain, arrays, dict(run.scalars) | places, run.span)
        return (own,) if self.prints or effects(own).writes else ()


def _check_outputs(run: Run, columns: Sequence[range]) -> None:
    routine, domain = _on_columns(run, columns)
    for access, is_changed in outputs_in_halo(routine.stencil, domain[:2]):
        if is_changed:
            name = routine.stencil.name
            message = f"`{name}` reads its output `{access.name}` across the edge of a rank's subdomain"
            raise ArgumentError(message, access.span, "Split the stencil in two, or use fewer ranks.")


def _boxes_read(run: Run, operand: RunOperand, columns: Sequence[range]) -> Iterator[Box]:
    """What a call on these columns reads of a field, in that field's points."""
    routine, domain = _on_columns(run, columns)
    field, view, start = operand.field, operand.view, _start(operand)
    for window in _windows(routine, domain).get(field.name, ()):
        chosen = list(map(range, view.shape))
        if K in field.axes and not find_usage(routine, domain).fields[field.name].is_clamped:
            chosen[K] = shift(window[K], operand.origin[K])
        i, j = (shift(window[n], start[n] + columns[n].start) for n in (I, J))
        yield i, j, *views.part_of(views.select(view, chosen)).box[2:]


def _needed(run: Run, operand: RunOperand, columns: Sequence[range]) -> View | None:
    """The columns of an operand's view that hold all which a call on these columns reads."""
    if not (all(columns) and (boxes := list(_boxes_read(run, operand, columns)))):
        return None
    (i, j), view = (hull((box[n].start, box[n].stop) for box in boxes) for n in (I, J)), operand.view
    dims = Dim(i[0], 1, I), Dim(j[0], 1, J), *view.dims[K:]
    return View(view.slot, dims, (i[1] - i[0], j[1] - j[0], *view.shape[K:]))


def _from_start(operand: RunOperand) -> View:
    return operand.view._replace(dims=views.advanced(operand.view.dims, operand.origin[:K]))


def _start(operand: RunOperand) -> tuple[int, int]:
    """The point of the grid at which the domain starts."""
    return operand.view.dims[I].start + operand.origin[I], operand.view.dims[J].start + operand.origin[J]


def _on_columns(run: Run, columns: Sequence[range]) -> tuple[Routine, Domain]:
    i, j = ((own.start, size - own.stop) for own, size in zip(columns, run.domain, strict=False))
    domain = len(columns[I]), len(columns[J]), run.domain[K]
    return on_part(run.routine, (i, j), domain[:2]), domain


@functools.lru_cache(maxsize=4096)
def _windows(routine: Routine, domain: Domain) -> dict[str, set[Box]]:
    """The box of each read, by field. Their hull would have corners that none of them may have."""
    stencil, found = routine.stencil, dict[str, set[Box]]()
    for block, use, halo in all_uses(stencil, find_extents(stencil, domain[:2])):
        if not use.is_write and (window := use_window(block, use, halo, domain)):
            found.setdefault(use.access.name, set()).add(as_box(window))
    return found
