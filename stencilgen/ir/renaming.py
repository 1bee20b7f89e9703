"""Rewrites the variables and the memory that a program's steps name."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from stencilgen.ir.boxes import shift
from stencilgen.ir.nodes import Node, Scalar
from stencilgen.ir.program import BufferPart, Dim, Step, Swap, View


class Placement(NamedTuple):
    """Where a buffer's elements are instead: in another slot, and from these indices if there are any."""

    slot: int
    corner: Sequence[int] = ()


def renamed(
    step: Step,
    places: Mapping[int, Placement],
    variables: Mapping[Scalar, Scalar] | None = None,
    finish: Callable[[Node], Node] = lambda node: node,
) -> Step:
    """The step with these slots and variables replaced. It goes by types, so any step will do.

    `finish` has the last word on the step, and on each one in it.
    """

    def slot_for(slot: int) -> int:
        return places[slot].slot if slot in places else slot

    def rename(part: Any) -> Any:
        if isinstance(part, Scalar):
            return variables.get(part, part) if variables else part
        if isinstance(part, View | BufferPart):
            return _placed(part, places[part.slot]) if part.slot in places else part
        if isinstance(part, Swap):
            return dataclasses.replace(part, moves=tuple((slot_for(a), slot_for(b)) for a, b in part.moves))
        if isinstance(part, tuple):
            return getattr(type(part), "_make", tuple)(map(rename, part))
        if isinstance(part, Node):
            changes = {each.name: rename(getattr(part, each.name)) for each in dataclasses.fields(part)}
            return finish(dataclasses.replace(part, **changes))
        return part

    result: Step = rename(step)
    return result


def _placed(part: View | BufferPart, place: Placement) -> View | BufferPart:
    if not place.corner:
        return part._replace(slot=place.slot)
    if isinstance(part, BufferPart):
        return BufferPart(place.slot, tuple(map(shift, part.box, place.corner)))
    pairs = zip(part.dims, place.corner, strict=True)
    return View(
        place.slot, tuple(Dim(dim.start + first, dim.step, dim.axis) for dim, first in pairs), part.shape
    )
