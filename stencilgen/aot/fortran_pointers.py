"""Finds how a Fortran pointer can describe an array of a new state. Its strides can only rise."""

import itertools
from typing import NamedTuple

from stencilgen.aot.manifest import Parameter


class PointerLayout(NamedTuple):
    """A section of an array of these `extents`, with `steps`. Its dimensions are the example's in `order`."""

    order: tuple[int, ...]
    extents: tuple[int, ...]
    steps: tuple[int, ...]

    @property
    def is_permuted(self) -> bool:
        return list(self.order) != sorted(self.order)


def pointer_layout(array: Parameter) -> PointerLayout | None:
    """None for strides that no section has, as of some reversed or repeated views."""
    shape, strides, axes = array.shape, array.strides, range(len(array.shape))
    if array.is_on_grid or not all(shape):
        return PointerLayout(tuple(axes), shape, (1,) * len(shape))
    solid = sorted((axis for axis in axes if shape[axis] > 1), key=strides.__getitem__)
    order = axes if solid == sorted(solid) else sorted(axes, key=lambda axis: (strides[axis], -axis))
    extents, steps, below = dict.fromkeys(axes, 1), dict.fromkeys(axes, 1), 1
    for axis, above in itertools.zip_longest(solid, solid[1:]):
        steps[axis] = strides[axis] // below
        reach = (shape[axis] - 1) * steps[axis] + 1
        extents[axis], rest = (reach, 0) if above is None else divmod(strides[above], below)
        if steps[axis] < 1 or rest or extents[axis] < reach:
            return None
        below *= extents[axis]
    return PointerLayout(
        tuple(order), tuple(map(extents.__getitem__, order)), tuple(map(steps.__getitem__, order))
    )
