"""The part of the arrays' strides that compiled code is specialised on."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stencilgen.compiler.analysis.axes import axes_of
from stencilgen.ir.nodes import Field, I, J, K

_SHORT, _LONG = 3, 16
"""An axis of up to so few points cannot fill a vector, and gives way to one of at least so many."""
_MOST_PACKED = 64
"""Elements of short axes and data dimensions that lie between neighbours, for which code is specialised."""


@dataclass(frozen=True)
class Layout:
    """How a call's arrays lie in memory. `order` lists the axes of most, from the largest stride down.

    `strides` are those that the code may rely on: (field, dimension, stride in elements).
    """

    order: tuple[int, ...]
    strides: tuple[tuple[str, str, int], ...]
    is_huge: bool = True
    is_column: bool = False
    """The arrays are long only along K."""


def find_layout(
    arrays: Mapping[Field, tuple[Sequence[int], Sequence[int]]], usual: tuple[int, ...]
) -> Layout:
    """The layout that most fields have, from each one's shape and its strides in elements."""
    votes: Counter[tuple[int, ...]] = Counter()
    known: list[tuple[str, str, int]] = []
    largest = [0, 0, 0]
    for field, (shape, strides) in arrays.items():
        sizes = dict(zip(field.axes, shape, strict=False))
        steps = {axis: abs(stride) for axis, stride in zip(field.axes, strides, strict=False)}
        ordered = _axis_order(sizes, steps, usual)
        if field.data_dims and any(sizes[axis] > 1 and not step for axis, step in steps.items()):
            pass  # its run-time indices go along that axis
        elif len(ordered) == 3:
            votes[ordered] += 2
        elif set(ordered) == {I, J}:
            votes[(K, *ordered) if ordered == (J, I) else (*ordered, K)] += not votes
        elif len(ordered) == len(axes_of(arrays)) == 2:  # a vertical slice
            votes[(I + J + K - sum(ordered), *ordered)] += 1
        if ordered:
            known += _inner_strides(field, shape, strides, ordered[-1])
        largest = [max(size, sizes.get(axis, 0)) for axis, size in enumerate(largest)]
    is_column = max(largest[I], largest[J]) <= _SHORT and largest[K] >= _LONG
    return Layout(votes.most_common(1)[0][0] if votes else usual, tuple(known), is_column=is_column)


def _axis_order(
    sizes: Mapping[int, int], steps: Mapping[int, int], usual: tuple[int, ...]
) -> tuple[int, ...]:
    """One array's axes from the largest stride down, but with a short one ahead of those that are long."""
    order = sorted(steps, key=lambda axis: (-steps[axis], sizes[axis] == 1, usual.index(axis)))
    long = [axis for axis in order if sizes[axis] >= _LONG]
    horizontal = [axis for axis in order if axis != K]
    if len(horizontal) == 2 and sizes[horizontal[1]] <= _SHORT and horizontal[0] in long:
        order.remove(horizontal[1])
        order.insert(order.index(horizontal[0]), horizontal[1])
    if long == [K] and sizes[order[-1]] <= _SHORT:
        return *horizontal, K
    if long and order[-1] == K and sizes[K] <= _SHORT:
        return K, *order[:-1]
    return tuple(order)


def _inner_strides(
    field: Field, shape: Sequence[int], strides: Sequence[int], inner: int
) -> list[tuple[str, str, int]]:
    """The stride of the innermost axis and all below it, if the elements lie densely along them."""
    labels = ["IJK"[axis] for axis in field.axes] + [str(n) for n in range(len(field.data_dims))]
    place = field.axes.index(inner)
    below = [n for n, stride in enumerate(strides) if 0 < stride < strides[place] and shape[n] > 1]
    is_dense = strides[place] == math.prod(shape[n] for n in below) <= _MOST_PACKED
    return [(field.name, labels[n], strides[n]) for n in (place, *below)] if is_dense else []


def dense_layout(fields: Iterable[Field], order: tuple[int, ...]) -> Layout:
    """The layout of large arrays that all have their axes in this order."""
    size = 2 * _MOST_PACKED
    arrays = {}
    for field in fields:
        inner_first = sorted(field.axes, key=order.index, reverse=True)
        strides = [size ** inner_first.index(axis) for axis in field.axes]
        arrays[field] = [size] * len(strides), strides
    return find_layout(arrays, order)


def unit_strides(fields: Iterable[Field], order: Sequence[int]) -> tuple[tuple[str, str, int], ...]:
    """The `strides` of a `Layout` whose arrays all have their axes in this order."""
    return tuple((f.name, "IJK"[max(f.axes, key=order.index)], 1) for f in fields if f.axes)


def needs_wide_indices(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return sum(size * abs(stride) for size, stride in zip(shape, strides, strict=True)) >= 2**31


def element_strides(array: Any) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]
