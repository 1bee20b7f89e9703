"""Moves steps to other slots and variables, so that a copy of them can run beside the original."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from stencilgen.derivatives.programs.ruled_calls import RuledCall
from stencilgen.ir.nodes import Node, Scalar
from stencilgen.ir.program import BufferPart, Step, Swap, View


def renamed(
    body: Iterable[Step], slots: Mapping[int, int], variables: Mapping[Scalar, Scalar]
) -> tuple[Step, ...]:
    """The steps with other slots and variables for these. It goes by types, so any step will do."""

    def rename(part: Any) -> Any:
        if isinstance(part, Scalar):
            return variables.get(part, part)
        if isinstance(part, View | BufferPart):
            return part._replace(slot=slots.get(part.slot, part.slot))
        if isinstance(part, Swap):
            moves = tuple((slots.get(a, a), slots.get(b, b)) for a, b in part.moves)
            return dataclasses.replace(part, moves=moves)
        if isinstance(part, tuple):
            return getattr(type(part), "_make", tuple)(map(rename, part))
        if isinstance(part, Node):
            changes = {each.name: rename(getattr(part, each.name)) for each in dataclasses.fields(part)}
            if isinstance(part, RuledCall):
                changes["is_repeated"] = True
            return dataclasses.replace(part, **changes)
        return part

    return tuple(map(rename, body))
