"""Which rank holds each element of a field. That follows from the field's shape alone."""

from dataclasses import dataclass

from stencilgen.distributed.decomposition import Decomposition
from stencilgen.errors import ArgumentError
from stencilgen.ir import views
from stencilgen.ir.program import View
from stencilgen.ir.types import DType


@dataclass(frozen=True)
class FieldLayout:
    """A field's cuts, and its shape after I and J. `order` has its axes from the largest stride down."""

    grid: Decomposition
    column: tuple[int, ...]
    dtype: DType
    order: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.grid.shape, *self.column

    def local_shape(self, rank: int) -> tuple[int, ...]:
        """That of a rank's array, with the halo."""
        places = zip(self.grid.axes, self.grid.place(rank), strict=True)
        return *(len(axis.interior(part)) + 2 * axis.halo for axis, part in places), *self.column

    def local(self, rank: int, view: View) -> View:
        """The same view, with the indices of a rank's array."""
        places = zip(view.dims, self.grid.axes, self.grid.place(rank), strict=False)
        moved = (dim._replace(start=dim.start - axis.first(part)) for dim, axis, part in places)
        return view._replace(dims=(*moved, *view.dims[2:]))

    def selection(self, rank: int, view: View) -> list[range] | None:
        """The part of each of a view's axes that a rank owns; None if that is nothing."""
        owned = self.grid.owned(rank)
        return views.selection_within(view, owned) if all(owned) and view.size else None

    def check_owned(self, view: View) -> None:
        """Refuses a view with points that no rank owns."""
        for axis, points in zip(self.grid.axes, views.part_of(view).box, strict=False):
            if axis.is_periodic and points and not 0 <= points[0] <= points[-1] < axis.size:
                raise ArgumentError("a periodic halo has no values of its own", hint="Leave out `padded`.")
