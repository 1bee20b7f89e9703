"""`name_axes`, which says which of xarray's dimensions are I, J and K."""

from collections.abc import Hashable
from typing import Any

from stencilgen.errors import ArgumentError, ArgumentTypeError, shown
from stencilgen.runtime.arrays.foreign import CF_AXES

Dimensions = Hashable | list[Hashable]


def name_axes(data: Any, /, *, I: Dimensions = (), J: Dimensions = (), K: Dimensions = ()) -> Any:  # noqa: E741
    """A `DataArray` or a `Dataset` that shares the memory of `data`, and whose dimensions stencils know.

    Each keyword takes the name of a dimension, or several for a staggered grid. The names stay: their
    coordinates get the CF conventions' attribute `axis`, which many files have already.
    """
    if not hasattr(data, "assign_coords"):
        raise ArgumentTypeError(f"`name_axes` takes xarray's `DataArray` or `Dataset`, not {shown(data)}")
    marked = {}
    for mark, given in zip(CF_AXES, (I, J, K), strict=True):
        for name in given if isinstance(given, tuple | list) else [given]:
            if name in marked or name not in data.dims:
                hint = f"Give each of these to at most one axis: {', '.join(map(str, data.dims))}."
                raise ArgumentError(f"{shown(name)} cannot be the axis {CF_AXES[mark]}", hint=hint)
            marked[name] = data[name].variable.copy(deep=False)
            marked[name].attrs = {**marked[name].attrs, "axis": mark}
    return data.assign_coords(marked)
