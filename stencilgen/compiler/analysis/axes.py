"""The axes of a stencil. A 2D or a 1D one lacks some, and its domain has one point along those."""

from collections.abc import Iterable

from stencilgen.ir.nodes import Field, I, J, K, Order, Scalar, Stencil
from stencilgen.ir.traversal import written


def axes_of(parameters: Iterable[Field | Scalar]) -> tuple[int, ...]:
    """The axes that some field has. A stencil without such fields counts as three-dimensional."""
    found = {axis for each in parameters if isinstance(each, Field) for axis in each.axes}
    return tuple(sorted(found)) or (I, J, K)


def absent_axes(stencil: Stencil) -> tuple[int, ...]:
    """The axes along which a domain must have just one point, since more would all write the same element.

    Sweeps over IJ fields visit their levels in turn, and so may have any number.
    """
    lacking = tuple(axis for axis in (I, J, K) if axis not in axes_of(stencil.parameters))
    if not lacking:
        return ()
    if lacking == (K,):
        flat = {name for name, field in stencil.fields().items() if K not in field.axes}
        races = any(flat & written(block.body) for block in stencil.blocks if block.order is Order.PARALLEL)
    else:
        races = any(stencil.arguments().keys() & written(block.body) for block in stencil.blocks)
    return lacking if races else ()
