"""Handlers for the functions that read an array at shifted places: `roll`, `pad`, `diff` and `gradient`.

Most are one expression whose indices turn at the edges, so they fuse with what uses them.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Expr, I, J
from stencilgen.ir.program import Copy
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Shape
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import (
    arrays,
    creation,
    elementwise,
    grids,
    index_ranges,
    reading,
    shapes,
)
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.terms import Term, call, select
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Handler, Unsupported, Value
from stencilgen.programs.distribution import roll_pieces

_NEAREST = 8
"""A roll by no more is built into its kernel. Other shifts are arguments, so that one kernel serves all."""


def _position(axis: int) -> Term:
    return Term(expressions.position(axis))


def _at(value: Expr, rank: int, shape: Shape, indices: dict[int, Term]) -> Term:
    """An expression at other indices along some axes."""
    subscripts = expressions.same_axes(rank)
    for axis, index in indices.items():
        subscripts[axis] = index.expr
    return Term(expressions.reindexed(value, shape, subscripts))


def _like(trace: Trace, name: str, value: Term, shape: Shape, model: Array) -> Array:
    device = arrays.device_of(trace, model)
    return arrays.computed(trace, name, value.expr, shape, device, arrays.order_of(trace, model.view))


def _listed(trace: Trace, value: Value) -> Sequence[Value]:
    return heap.items(trace, value) if heap.is_sequence(value) else (value,)


def _roll(trace: Trace, a: Value, shift: Value, axis: Value = None) -> Array:
    shape = arrays.required(a).view.shape
    if axis is None and len(shape) != 1:
        if grids.is_field(trace, a):
            raise Unsupported("it rolls a grid's field along no axis")
        rolled = _roll(trace, shapes.reshape(trace, a, -1), shift, 0)
        return arrays.snapshot(trace, shapes.reshape(trace, rolled, shape))
    shifts, axes = _listed(trace, shift), _listed(trace, 0 if axis is None else axis)
    (count,) = heap.constant_call(np.broadcast_shapes, len(shifts), len(axes))
    totals: dict[int, Value] = {}
    for n in range(count):
        along, distance = arrays.axis_of(trace, axes[n % len(axes)], len(shape)), shifts[n % len(shifts)]
        if not scalars.is_number(distance) or not scalars.kind_of(distance)[0].is_int:
            raise Unsupported(f"it rolls by {heap.described(distance)}")
        distance = scalars.apply(trace, int, [distance])
        total = scalars.apply(trace, operator.add, [totals.get(along, 0), distance])
        totals[along] = scalars.apply(trace, operator.mod, [total, max(shape[along], 1)])
    if grids.has_columns(trace, a):
        across = {along: heap.plain(trace, totals.pop(along, 0)) for along in (I, J)}
        a = _rolled_by_copies(trace, arrays.direct(trace, a), across) if any(across.values()) else a
    indices = {}
    for along, total in totals.items():
        known = None if index_ranges.is_changing(trace, total) else heap.plain(trace, total)
        if known != 0:
            is_near = known is not None and min(known, shape[along] - known) <= _NEAREST
            given = Term(expressions.given(index_ranges.wide(trace, total)))
            index = _position(along) - (known if known and is_near else given)
            indices[along] = select(index < 0, index + shape[along], index)
    value = _at(reading.expression_of(trace, a, inlines=True), len(shape), shape, indices)
    return _like(trace, "roll", value, shape, a)


def _rolled_by_copies(trace: Trace, field: Array, shifts: dict[int, int]) -> Array:
    """On a grid, what turns round an edge comes from a far rank, and the rest through the halo."""
    shape, dtype, device = field.view.shape, arrays.dtype_of(trace, field), arrays.device_of(trace, field)
    rolled = arrays.allocate(trace, "roll", dtype, shape, range(len(shape)), device, is_field=True)
    for target, source in roll_pieces(shape, shifts):
        pieces = views.indexed(rolled.view, target)[0], views.indexed(trace.view(field), source)[0]
        trace.emit(Copy(*pieces, span=trace.span))
    return rolled


def _nearest(index: Term, size: int) -> Term:
    return call(Op.MIN, call(Op.MAX, index, 0), size - 1)


def _mirrored(index: Term, size: int, repeats_edge: bool) -> Term:
    period = max(2 * size if repeats_edge else 2 * size - 2, 1)
    index %= period
    return select(index < size, index, -index + (period - repeats_edge))


_PADDINGS: dict[str, Callable[[Term, int], Term]] = {
    "constant": _nearest,
    "edge": _nearest,
    "wrap": operator.mod,
    "reflect": lambda index, size: _mirrored(index, size, repeats_edge=False),
    "symmetric": lambda index, size: _mirrored(index, size, repeats_edge=True),
}


def pad(
    trace: Trace, array: Value, pad_width: Value, mode: Value = "constant", *, constant_values: Value = None
) -> Array:
    old, kind = arrays.required(array).view.shape, heap.plain(trace, mode)
    given = heap.constant_call(np.asarray, heap.plain(trace, pad_width))
    widths = heap.constant_call(np.broadcast_to, given, (len(old), 2))
    is_plain = kind in _PADDINGS and (constant_values is None or kind == "constant")
    if not is_plain or given.dtype.kind != "i" or not array.view.size or not old or widths.min() < 0:
        raise Unsupported(f"`pad` is not captured for this array, these widths, or the mode {kind!r}")
    shape = tuple(int(before + size + after) for (before, after), size in zip(widths, old, strict=True))
    inner = {
        axis: _position(axis) - int(widths[axis, 0]) for axis in range(len(old)) if shape[axis] > old[axis]
    }
    indices = {axis: _PADDINGS[kind](index, old[axis]) for axis, index in inner.items()}
    value = _at(reading.expression_of(trace, array, inlines=True), len(old), shape, indices)
    if kind == "constant":
        fill = Term(arrays.given(trace, 0 if constant_values is None else constant_values, value.dtype))
        for axis, index in inner.items():
            value = select(index.equals(indices[axis]), value, fill)
    turned = shapes.transpose(trace, array)
    is_fortran = arrays.is_contiguous(trace, turned) and not arrays.is_contiguous(trace, array)
    order = range(len(old))[:: -1 if is_fortran else 1]
    return arrays.computed(trace, "pad", value.expr, shape, arrays.device_of(trace, array), order)


def _extended(trace: Trace, array: Array, axis: int, end: Value) -> Array:
    """What `prepend` or `append` puts beside an array."""
    made = creation.as_array(trace, arrays.device_of(trace, array), end)
    if made.view.shape:
        return made
    shape = array.view.shape
    return Array(
        views.broadcast(made.view, (*shape[:axis], 1, *shape[axis + 1 :])), made.version, is_whole=False
    )


def _diff(
    trace: Trace, a: Value, n: Value = 1, axis: Value = -1, prepend: Value = ..., append: Value = ...
) -> Value:
    along, count = arrays.axis_of(trace, axis, len(arrays.required(a).view.shape)), heap.plain(trace, n)
    if type(count) is not int or count < 0:
        raise Unsupported("it raises an error")
    if count and (prepend is not ... or append is not ...):
        before, after = ([] if end is ... else [_extended(trace, a, along, end)] for end in (prepend, append))
        a = shapes.concatenate(trace, [*before, a, *after], along)
    function = np.not_equal if arrays.dtype_of(trace, a) is DType.BOOL else np.subtract
    for _ in range(count):
        later, earlier = (arrays.index_along(trace, a, along, part) for part in (slice(1, None), slice(-1)))
        a = elementwise.operate(trace, function, [later, earlier])
    return a


def _gradient(trace: Trace, f: Value, *spacings: Value, axis: Value = None, edge_order: Value = 1) -> Value:
    shape, order = arrays.required(f).view.shape, heap.plain(trace, edge_order)
    axes = arrays.axes_of(trace, axis, len(shape))
    if len(spacings) < 2 and not any(isinstance(each, Array) and each.view.shape for each in spacings):
        spacings = (spacings or (1.0,)) * len(axes)
    is_numeric = arrays.dtype_of(trace, f) is not DType.BOOL
    has_enough_points = order in (1, 2) and all(shape[n] > order for n in axes)
    if len(spacings) != len(axes) or not is_numeric or not has_enough_points:
        raise Unsupported("it raises an error")
    if arrays.device_of(trace, f) is Device.CPU:
        trace.require_quiet()
    slopes = tuple(
        _slope(trace, f, along, spacing, order) for along, spacing in zip(axes, spacings, strict=True)
    )
    if len(slopes) == 1:
        return slopes[0]
    return slopes if arrays.device_of(trace, f) is Device.CPU else heap.new_list(trace, slopes)  # as in CuPy


def _slope(trace: Trace, array: Array, axis: int, spacing: Value, edge_order: int) -> Array:
    """The derivative of the parabola through three points. With `edge_order` 1, the ends take two."""
    shape, own = array.view.shape, arrays.dtype_of(trace, array)
    dtype, size, place = own if own.is_float else DType.FLOAT64, shape[axis], _position(axis)
    values = reading.expression_of(trace, array)

    def at(index: Term) -> Term:
        return _at(values, len(shape), shape, {axis: index}).astype(dtype)

    below, above = call(Op.MAX, place - 1, 0), call(Op.MIN, place + 1, size - 1)
    is_inner = (place > 0) & (place < size - 1)
    middle = call(Op.MIN, call(Op.MAX, place, 1), max(size - 2, 0))
    three = middle - 1, middle, middle + 1
    spacing = elementwise.number_if_element(trace, spacing)
    if not isinstance(spacing, Array):
        step = Term(arrays.given(trace, spacing, dtype))
        slope = (at(above) - at(below)) / select(is_inner, step * 2.0, step)
        coordinates = [(each - place).astype(dtype) * step for each in three]
    elif spacing.view.shape == (size,):
        points = reading.expression_of(trace, spacing)

        def distance(start: Term, stop: Term) -> Term:
            first, last = (_at(points, 1, shape, {0: each}).astype(DType.FLOAT64) for each in (start, stop))
            return last - first

        slope = ((at(above) - at(below)).astype(DType.FLOAT64) / distance(below, above)).astype(dtype)
        coordinates = [distance(place, each) for each in three]
    else:
        raise Unsupported("it raises ValueError: the coordinates do not fit the axis")
    is_even = not isinstance(spacing, Array)
    if size > 2 and (edge_order == 2 or not is_even):
        heights = [at(each).astype(coordinates[0].dtype) for each in three]
        curved = _parabola_slope(coordinates, heights).astype(dtype)
        inner = slope
        if not is_even:  # only the parabola has the right derivative by the coordinates
            inner = select(_is_evenly_spaced(trace, spacing) & ~call(Op.ISFINITE, curved), slope, curved)
        slope = select(is_inner, inner, curved if edge_order == 2 else slope)
    return _like(trace, "gradient", slope, shape, array)


def _is_evenly_spaced(trace: Trace, points: Array) -> Term:
    """If so, NumPy takes central differences, which a NaN at the centre does not reach."""
    steps = _diff(trace, points)
    are_equal = elementwise.operate(trace, np.equal, [steps, arrays.index_along(trace, steps, 0, slice(1))])
    return Term(expressions.given(arrays.reduce(trace, Op.MIN, are_equal).atom))


def _parabola_slope(x: Sequence[Term], y: Sequence[Term]) -> Term:
    """The slope at 0 of the parabola through three points, from Newton's divided differences."""
    first, second = ((y[n + 1] - y[n]) / (x[n + 1] - x[n]) for n in range(2))
    return first - (second - first) / (x[2] - x[0]) * (x[0] + x[1])


def _tile(trace: Trace, array: Value, /, reps: Value) -> Array:
    counts = heap.constant_call(np.broadcast_shapes, heap.plain(trace, reps))
    rank = max(len(counts), len(arrays.required(array).view.shape))
    old, counts = ((1,) * (rank - len(each)) + each for each in (array.view.shape, counts))
    if rank > heap.MOST_DIMENSIONS or not array.view.size:
        raise Unsupported("it tiles an array that is empty, or into too many dimensions")
    shape = tuple(size * count for size, count in zip(old, counts, strict=True))
    indices = {axis: _position(axis) % old[axis] for axis in range(rank) if counts[axis] != 1}
    value = _at(reading.over(trace, array, old), rank, shape, indices)
    return arrays.computed(trace, "tile", value.expr, shape, arrays.device_of(trace, array))


def _repeat(trace: Trace, a: Value, repeats: Value, axis: Value = None) -> Array:
    a = shapes.reshape(trace, a, -1) if axis is None else arrays.required(a)
    old, count = a.view.shape, heap.plain(trace, repeats)
    along = arrays.axis_or_first(trace, axis, len(old))
    if not isinstance(count, int | np.integer) or count < 1:
        raise Unsupported("`repeat` is captured for one positive count")
    shape = (*old[:along], old[along] * int(count), *old[along + 1 :])
    index = call(Op.FLOOR_DIV, _position(along), int(count))
    value = _at(reading.expression_of(trace, a), len(old), shape, {along: index})
    return arrays.computed(trace, "repeat", value.expr, shape, arrays.device_of(trace, a))


FUNCTIONS: dict[Any, Handler] = {
    np.roll: _roll,
    np.pad: pad,
    np.diff: _diff,
    np.gradient: _gradient,
    np.tile: _tile,
    np.repeat: _repeat,
}
METHODS: dict[str, Handler] = {"repeat": _repeat}
