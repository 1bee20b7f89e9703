"""Iterators over arrays. A loop takes each item at a run-time index, when its trip begins."""

import operator
from collections.abc import Sequence

from stencilgen.programs.capture import heap
from stencilgen.programs.capture.keys import indexing
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, ArrayIterator, TracedRange, Value


def of(trace: Trace, value: Value) -> ArrayIterator | None:
    """The iterator that a loop through this value uses, if it goes through an array."""
    if isinstance(value, Array) and value.view.shape:
        return ArrayIterator(iter, (value,), value.view.shape[0])
    return value if isinstance(value, ArrayIterator) else None


def zipped(trace: Trace, iterables: Sequence[Value], is_strict: bool) -> ArrayIterator | None:
    """`zip` of arrays, and perhaps of ranges."""
    is_range = [isinstance(each, TracedRange) for each in iterables]
    if all(is_range) or not all(is_range[n] or of(trace, each) for n, each in enumerate(iterables)):
        return None
    operands = tuple(of(trace, each) or heap.plain(trace, each) for each in iterables)
    counts = {len(each) if isinstance(each, range) else each.count for each in operands}
    return None if is_strict and len(counts) > 1 else ArrayIterator(zip, operands, min(counts))


def reads_numbers(iterator: ArrayIterator | range) -> bool:
    """Whether an item holds an element's value, and not just views."""
    operands = () if isinstance(iterator, range) else iterator.operands
    is_vector = any(isinstance(each, Array) and len(each.view.shape) == 1 for each in operands)
    return is_vector or any(reads_numbers(each) for each in operands if isinstance(each, ArrayIterator))


def item(trace: Trace, iterator: ArrayIterator | range, number: Value) -> Value:
    """The item with this number, counted from 0."""
    if isinstance(iterator, range):
        distance = scalars.apply(trace, operator.mul, [number, iterator.step])
        return scalars.apply(trace, operator.add, [iterator.start, distance])
    first, *others = iterator.operands
    if iterator.function is zip:
        return tuple(item(trace, each, number) for each in iterator.operands)
    if iterator.function is enumerate:
        return scalars.apply(trace, operator.add, [number, *others]), item(trace, first, number)
    if iterator.function is reversed:
        number = scalars.apply(trace, operator.sub, [iterator.count - 1, number])
    return indexing.get_item(trace, first, number)
