"""The part of the arrays' strides that compiled code is specialised on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stencilgen.ir.nodes import Field, I, J, K


@dataclass(frozen=True)
class Layout:
    """`order` lists the axes of most fields from the largest stride down. `unit` has (field, axis) pairs."""

    order: tuple[int, ...]
    unit: tuple[tuple[str, int], ...]


def find_layout(
    arrays: Mapping[Field, tuple[Sequence[int], Sequence[int]]], usual: tuple[int, ...]
) -> Layout:
    """From each field's shape and its strides in elements."""
    votes: Counter[tuple[int, ...]] = Counter()
    unit = []
    for field, (shape, strides) in arrays.items():
        steps = {axis: abs(stride) for axis, stride in zip(field.axes, strides, strict=False)}
        sizes = dict(zip(field.axes, shape, strict=False))
        ordered = tuple(sorted(steps, key=lambda axis: (-steps[axis], sizes[axis] == 1, usual.index(axis))))
        if len(ordered) == 3:
            votes[ordered] += 2
        elif set(ordered) == {I, J}:
            votes[(K, *ordered) if ordered == (J, I) else (*ordered, K)] += not votes
        if ordered and strides[field.axes.index(ordered[-1])] == 1:
            unit.append((field.name, ordered[-1]))
    return Layout(votes.most_common(1)[0][0] if votes else usual, tuple(unit))


def element_strides(array: Any) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]
