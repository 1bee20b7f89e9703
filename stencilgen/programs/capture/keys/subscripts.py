"""Works out what a key in square brackets picks from an array, by NumPy's rules."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stencilgen.ir import build, views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Expr
from stencilgen.ir.program import Dim
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Shape, Subscript
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, creation, grids, index_ranges, selections
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.terms import Term
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    NotStatic,
    Number,
    Object,
    Selection,
    TracedSlice,
    Unsupported,
    Value,
)


@dataclass
class Picked:
    """The result of indexing: its shape, and for each axis of the array the index at each of its points.

    `advanced` has the axes of the result that come from arrays of integers, or from the `mask`.
    """

    shape: Shape
    subscripts: list[Subscript] = field(default_factory=list)
    advanced: range | None = None
    mask: Array | None = None
    is_element: bool = False


def parts_of(trace: Trace, array: Array, key: Value) -> tuple[Value, ...]:
    """The parts of a key. Each is a constant, unless it must be left to run time."""
    if isinstance(key, Object) and heap.is_index_tuple(key.value):
        return tuple(heap.plain(trace, key))
    parts = heap.items(trace, key) if heap.is_tuple(key) else (key,)
    parts = tuple(_with_masks(trace, parts))
    fixed = _across_ranks(trace, array, parts)
    return tuple(_settled(trace, array, part, n in fixed) for n, part in enumerate(parts))


def _across_ranks(trace: Trace, array: Array, parts: Sequence[Value]) -> set[int]:
    """The parts that say which ranks hold a view of a grid's field. For one element, any rank may."""
    rank, cut = len(array.view.shape), grids.cut_axes(trace, array)
    if not cut or (len(parts) == rank and all(map(_is_integer, parts))):
        return set()
    numbers = [n for n, part in _expanded(trace, parts, rank) for _ in range(_axes_taken(trace, part))]
    return {number for axis, number in enumerate(numbers) if axis in cut}


def is_static(parts: Sequence[Value]) -> bool:
    return not any(isinstance(part, Array | Number | Object | TracedSlice) for part in parts)


def _with_masks(trace: Trace, parts: Sequence[Value]) -> list[Value]:
    """Puts the mask in the place of the indices that `nonzero` has given for it."""
    result, pending = [], list(parts)
    while pending:
        if isinstance(first := pending[0], Selection):
            rank = len(first.mask.array.view.shape)
            if not selections.are_from_nonzero(trace, pending[:rank], first.mask):
                raise Unsupported("what a mask has picked is the index of an array")
            pending[:rank] = [first.mask.array]
        result.append(pending.pop(0))
    return result


def _settled(trace: Trace, array: Array, part: Value, is_fixed: bool) -> Value:
    if heap.is_sequence(part):
        return creation.from_values(trace, arrays.device_of(trace, array), part)
    if isinstance(part, Array):
        is_number = not part.view.shape and arrays.device_of(trace, part) is Device.CPU
        if is_number and arrays.dtype_of(trace, part).is_int:
            raise Unsupported("an array without dimensions is the index of an array")
        return part
    ends = (part.start, part.stop) if isinstance(part, TracedSlice) else (part,)
    if isinstance(part, Number) and _is_left_on_host(trace, array):
        return heap.plain(trace, part)  # only the guards can read it, so its loop is unrolled
    is_changing = [index_ranges.is_changing(trace, each) for each in ends]
    is_traced = all(is_changing) or any(isinstance(end, Number) for end in ends)
    if is_traced and any(is_changing) and not is_fixed:
        return part
    if isinstance(part, TracedSlice):
        return slice(heap.plain(trace, part.start), heap.plain(trace, part.stop), part.step)
    return heap.plain(trace, part)


def _is_left_on_host(trace: Trace, array: Array) -> bool:
    """Whether it is one of NumPy's arrays, in a plan that is or may become a GPU's."""
    devices = {trace.device} if trace.device is not None else {origin.device for origin in trace.origins}
    return arrays.device_of(trace, array) is Device.CPU and Device.GPU in devices


def pick(trace: Trace, array: Array, parts: Sequence[Value]) -> Picked:
    """Also adds the steps that check the indices."""
    shape, device = array.view.shape, arrays.device_of(trace, array)
    first_advanced = _first_advanced(parts)
    sizes: list[int] = []
    place_of_advanced = 0
    sliced: dict[int, tuple[Expr | int, int, int | None]] = {}
    advanced: dict[int, Value] = {}
    axis = 0
    for number, part in _expanded(trace, parts, len(shape)):
        place_of_advanced = len(sizes) if number == first_advanced else place_of_advanced
        if isinstance(part, slice | TracedSlice):
            start, step, count = _slice(trace, part, shape[axis])
            sliced[axis] = start, step, len(sizes)
            sizes.append(count)
        elif _is_advanced(part):
            advanced[axis] = part
        elif part is None:
            sizes.append(1)
        else:
            sliced[axis] = _integer(trace, part, shape, axis), 0, None
        axis += _axes_taken(trace, part)

    inserted = _advanced_shape(trace, shape, advanced)
    sizes[place_of_advanced:place_of_advanced] = inserted
    if len(sizes) > heap.MOST_DIMENSIONS:
        raise Unsupported("the array has too many dimensions")
    picked = Picked(tuple(sizes), is_element=not sizes and not any(part is ... for part in parts))
    subscripts: dict[int, Subscript] = {}
    for axis, (start, step, place) in sliced.items():
        if place is not None and place >= place_of_advanced:
            place += len(inserted)
        subscripts[axis] = _from(start, step, place)
    if advanced:
        picked.advanced = range(place_of_advanced, place_of_advanced + len(inserted))
    for axis, part in advanced.items():
        assert picked.advanced is not None
        if _is_mask(trace, part):
            picked.mask = part
            subscripts |= {axis + n: Dim(0, 1, place) for n, place in enumerate(picked.advanced)}
        else:
            subscripts[axis] = _gathered(trace, part, shape, axis, picked, wraps=device is Device.GPU)
    picked.subscripts = [subscripts[axis] for axis in range(len(shape))]
    return picked


def _is_advanced(part: Value) -> bool:
    return isinstance(part, Array) or scalars.is_cupy_number(part)


def _is_mask(trace: Trace, part: Value) -> bool:
    return isinstance(part, Array) and arrays.dtype_of(trace, part) is DType.BOOL


def _axes_taken(trace: Trace, part: Value) -> int:
    return len(part.view.shape) if _is_mask(trace, part) else int(part is not None and part is not ...)


def _first_advanced(parts: Sequence[Value]) -> int | None:
    """The part in whose place the axes of index arrays go. They go first if those arrays stand apart."""
    basic = slice | TracedSlice | type(None) | type(...)
    numbers = [n for n, part in enumerate(parts) if not isinstance(part, basic)]  # integers count too
    return numbers[0] if numbers and numbers[-1] - numbers[0] == len(numbers) - 1 else None


def _expanded(trace: Trace, parts: Sequence[Value], rank: int) -> list[tuple[int, Value]]:
    """The parts with their numbers, and with whole slices for the axes that they leave out."""
    dots = [n for n, part in enumerate(parts) if part is ...]
    missing = rank - sum(_axes_taken(trace, part) for part in parts)
    if missing < 0 or len(dots) > 1:
        raise Unsupported("it raises IndexError: too many indices")
    numbered = list(enumerate(parts))
    at = dots[0] if dots else len(parts)
    numbered[at : at + 1] = [(at, slice(None))] * missing
    return numbered


def _slice(trace: Trace, part: slice | TracedSlice, size: int) -> tuple[Expr | int, int, int]:
    """The start, the step and the length."""
    if isinstance(part, slice):
        indices = heap.constant_call(range(size).__getitem__, part)
        return indices.start, indices.step if len(indices) > 1 else 1, len(indices)
    step = heap.constant_call(range, 0, 0, 1 if part.step is None else part.step).step
    if not all(map(_is_integer, (part.start, part.stop))):
        raise NotStatic("the length of a slice changes while the program runs")
    span = index_ranges.difference(trace, part.start, part.stop)
    # Both ends must be inside. NumPy would cut the slice short, or count an end from the back.
    greatest = size if step > 0 else size - 1
    if not index_ranges.lies_in(trace, part.start, max(0, -span), min(greatest, greatest - span)):
        raise NotStatic("a slice may reach beyond its array")
    return expressions.given(index_ranges.wide(trace, part.start)), step, len(range(0, span, step))


def _is_integer(value: Value) -> bool:
    return scalars.is_number(value) and scalars.kind_of(value)[0].is_int


def _integer(trace: Trace, part: Value, shape: Shape, axis: int) -> Expr | int:
    if not _is_integer(part) or not shape[axis]:
        raise NotStatic(f"{heap.described(part)} is the index of an array")
    if isinstance(part, Number | Object):
        return index_ranges.checked_index(trace, part, shape, axis)
    index: int = heap.constant_call(operator.getitem, range(shape[axis]), part)
    return index


def _from(start: Expr | int, step: int, axis: int | None) -> Subscript:
    if isinstance(start, int):
        return Dim(start, step, axis)
    return start if axis is None else build.binary(Op.ADD, start, expressions.as_index(Dim(0, step, axis)))


def _advanced_shape(trace: Trace, shape: Shape, advanced: dict[int, Value]) -> Shape:
    for axis, part in advanced.items():
        dtype = arrays.dtype_of(trace, part) if isinstance(part, Array) else part.dtype
        if _is_mask(trace, part):
            own: Shape = part.view.shape
            if len(advanced) > 1 or not own or own != shape[axis : axis + len(own)]:
                raise Unsupported("a mask does not fit its array, or stands beside another array")
        elif not dtype.is_int or not shape[axis]:
            raise Unsupported("it raises IndexError")
    shapes = (part.view.shape for part in advanced.values() if isinstance(part, Array))
    return tuple(heap.constant_call(np.broadcast_shapes, *shapes))


def _gathered(trace: Trace, part: Value, shape: Shape, axis: int, picked: Picked, wraps: bool) -> Expr:
    """An array of indices, over the shape of the result."""
    if not isinstance(part, Array):
        return (Term(expressions.given(index_ranges.wide(trace, part))) % shape[axis]).expr
    assert picked.advanced is not None
    if not all(picked.shape[n] for n in picked.advanced):
        return expressions.position(0)  # there is no point to take it at
    index = index_ranges.checked_indices(trace, part, shape, axis, wraps)
    own = views.whole(0, part.view.shape)
    padded = views.rearranged(
        own, [*range(len(own.shape)), *[None] * (len(picked.shape) - picked.advanced.stop)]
    )
    return expressions.seen_through(index, views.broadcast(padded, picked.shape))


def spelled(parts: Sequence[Value]) -> tuple[Value, ...]:
    """The parts as `sliced_by` takes them: a tuple stands for a slice, so that an exit can make its ends."""
    return tuple(
        (each.start, each.stop, each.step) if isinstance(each, TracedSlice) else each for each in parts
    )


def sliced_by(base: Any, *parts: Any) -> Any:
    """Indexes a real array. It always gives a view."""
    key = tuple(slice(*part) if type(part) is tuple else part for part in parts)
    return base[key if any(part is ... for part in key) else (*key, ...)]
