"""Makes a 2D or a 1D stencil a three-dimensional one, which is all that passes and planners need know."""

from collections.abc import Collection
from dataclasses import replace

from stencilgen.ir.nodes import ALL_LEVELS, Field, K, Stencil


def lifted(stencil: Stencil, absent: Collection[int]) -> Stencil:
    """Gives every field but the tables the `absent` axes, along which the domain has one point.

    q: float64[IJ]  ->  q: float64[IJK]
    """

    def with_axes(field: Field) -> Field:
        return replace(field, axes=tuple(sorted({*field.axes, *absent}))) if field.axes else field

    parameters = tuple(with_axes(each) if isinstance(each, Field) else each for each in stencil.parameters)
    blocks = stencil.blocks
    if K in absent:
        running = (block for block in blocks if range(*block.interval.clip(0, 1, 1)))
        blocks = tuple(replace(block, interval=ALL_LEVELS) for block in running)
    temporaries = tuple(map(with_axes, stencil.temporaries))
    return replace(stencil, parameters=parameters, temporaries=temporaries, blocks=blocks)
