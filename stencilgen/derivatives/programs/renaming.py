"""Moves steps to other slots and variables, so that a copy of them can run beside the original."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from stencilgen.derivatives.programs.ruled_calls import RuledCall
from stencilgen.ir import renaming
from stencilgen.ir.nodes import Node, Scalar
from stencilgen.ir.program import Step


def renamed(
    body: Iterable[Step], slots: Mapping[int, int], variables: Mapping[Scalar, Scalar]
) -> tuple[Step, ...]:
    """The steps with other slots and variables for these."""
    places = {slot: renaming.Placement(other) for slot, other in slots.items()}
    return tuple(renaming.renamed(step, places, variables, _repeated) for step in body)


def _repeated(node: Node) -> Node:
    return replace(node, is_repeated=True) if isinstance(node, RuledCall) else node
