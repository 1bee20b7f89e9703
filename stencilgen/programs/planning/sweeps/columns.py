"""Makes the fields of a sweep from the views that its loop uses, if no column uses what another writes.

Each view is over the sweep's domain, and then over the data dimensions that are indexed at run time.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.ir import build, views
from stencilgen.ir.boxes import hull
from stencilgen.ir.nodes import Access, Domain, Expr, Field, I, J, K, Level, Literal
from stencilgen.ir.program import Dim, ProgramBuffer, View
from stencilgen.ir.types import DType, Op

_FIRST_INDEXED = 3
"""The first axis of a view that is a data dimension."""


class NoSweep(Exception):
    """A loop cannot become a sweep."""


class SweptField(NamedTuple):
    """An argument of the sweep. If it `is_table`, its data dimensions hold a column's part of the buffer."""

    field: Field
    view: View
    origin: tuple[int, ...]
    owner: View
    is_table: bool = False

    def access(self, view: View, access: Access) -> Access:
        """An access through one of this field's views, as an access of the field."""
        if not self.is_table:
            return replace(access, name=self.field.name, offset=(0, 0, _levels_apart(view, self.owner)))
        index = tuple(_index(dim, access) for dim in view.dims if dim.axis not in (I, J))
        return replace(access, name=self.field.name, index=index, is_inside=True)


def over_domain(dims: Sequence[Dim], domain: Domain, data_dims: Sequence[int] = ()) -> tuple[Dim, ...]:
    """The dimensions in one form, in which none follows an axis that it does not move along."""
    sizes = (*domain, *data_dims)
    return tuple(
        dim if dim.axis is not None and dim.step and sizes[dim.axis] > 1 else Dim(dim.start) for dim in dims
    )


def swept_fields(
    used: Sequence[View], written: set[View], buffers: Sequence[ProgramBuffer]
) -> dict[View, SweptField]:
    """The field of each view. Those that overlap a written one have the same."""
    groups: list[list[View]] = []
    for view in used:
        rivals = set(used) if view in written else written
        meets = {each for each in rivals if overlap(buffers, views.part_of(view), views.part_of(each))}
        joined = [each for group in groups if meets.intersection(group) for each in group]
        groups = [group for group in groups if group[0] not in joined] + [[*joined, view]]
    found: dict[View, SweptField] = {}
    for number, group in enumerate(groups):
        owner, *others = [view for view in group if view in written] or group
        field = Field(f"a{number}", buffers[owner.slot].dtype)
        if owner not in written:
            swept = _by_levels(field, owner, group)
        elif any(_column(view) != _column(owner) for view in group) or not _has_own_columns(owner):
            raise NoSweep
        elif others or any(
            len(view.shape) > _FIRST_INDEXED or not _is_on_a_level(view, owner) for view in group
        ):
            swept = _as_table(field, owner, buffers[owner.slot])
        else:
            swept = _by_levels(field, owner, group)
        found |= dict.fromkeys(group, swept)
    return found


def _column(view: View) -> tuple[int, list[Dim | None]]:
    """What decides which elements a column has."""
    return view.slot, [dim if dim.axis in (I, J) else None for dim in view.dims]


def _has_own_columns(view: View) -> bool:
    followed = {dim.axis for dim in view.dims}
    return all(view.shape[axis] == 1 or axis in followed for axis in (I, J))


def _levels_apart(view: View, owner: View) -> int:
    pairs = zip(view.dims, owner.dims, strict=True)
    return next(((own.start - other.start) // other.step for own, other in pairs if other.axis == K), 0)


def _is_on_a_level(view: View, owner: View) -> bool:
    """Whether a view is the other at an offset in K."""
    return view == owner._replace(dims=views.advanced(owner.dims, (0, 0, _levels_apart(view, owner))))


def _by_levels(field: Field, owner: View, group: Sequence[View]) -> SweptField:
    (ni, nj, nk, *data_dims), followed = owner.shape, {dim.axis for dim in owner.dims}
    axes = tuple(axis for axis in (I, J, K) if axis in followed or owner.shape[axis] == 1)
    axes = axes if axes or data_dims else (I, J)
    low, high = hull((offset, offset) for offset in (_levels_apart(view, owner) for view in group))
    levels = View(owner.slot, views.advanced(owner.dims, (0, 0, low)), (ni, nj, nk + high - low, *data_dims))
    view = views.rearranged(levels, (*axes, *range(_FIRST_INDEXED, len(owner.shape))))
    origin = tuple(-low if axis == K else 0 for axis in axes)
    return SweptField(replace(field, axes=axes, data_dims=tuple(data_dims)), view, origin, owner)


def _as_table(field: Field, owner: View, buffer: ProgramBuffer) -> SweptField:
    dims, sizes = [], list(owner.shape[:K])
    for dim, size in zip(owner.dims, buffer.shape, strict=True):
        dims.append(dim if dim.axis in (I, J) else Dim(0, 1, len(sizes)))
        sizes += [] if dim.axis in (I, J) else [size]
    table = replace(field, axes=(I, J), data_dims=tuple(sizes[K:]))
    return SweptField(table, View(owner.slot, tuple(dims), tuple(sizes)), (0, 0), owner, is_table=True)


def _index(dim: Dim, access: Access) -> Expr:
    start, step = (Literal(each, DType.INT64) for each in dim[:2])
    if dim.axis is None:
        return start
    along = Level(DType.INT64) if dim.axis == K else access.index[dim.axis - _FIRST_INDEXED]
    return build.binary(Op.ADD, build.binary(Op.MUL, along, step), start)
