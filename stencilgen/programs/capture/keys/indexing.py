"""Captures `a[key]`, `a[key] = value` and `np.add.at`, for any key."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.ir import build
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Expr, Literal
from stencilgen.ir.program import Dim
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Shape
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.keys import open_slices, subscripts
from stencilgen.programs.capture.keys.subscripts import Picked
from stencilgen.programs.capture.ndarrays import (
    arrays,
    creation,
    elementwise,
    grids,
    index_ranges,
    layouts,
    reading,
    selections,
    shapes,
)
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    BoundFunction,
    Handler,
    NotStatic,
    Selection,
    Unsupported,
    Value,
)

_ATOMIC = (DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64)
_UPDATES: dict[Any, Op] = {
    np.add: Op.ADD,
    np.subtract: Op.SUB,
    np.multiply: Op.MUL,
    np.minimum: Op.MIN,
    np.maximum: Op.MAX,
}


def get_item(trace: Trace, array: Array, key: Value) -> Value:
    parts = subscripts.parts_of(trace, array, key)
    if found := open_slices.find(trace, array, parts):
        return Selection(get_item(trace, array, found.parts), found.mask, found.axis)
    if subscripts.is_static(parts):
        return arrays.get_item(trace, array, parts)
    picked = subscripts.pick(trace, array, parts)
    if picked.advanced is not None and not picked.mask:
        value = expressions.reindexed(reading.expression_of(trace, array), picked.shape, picked.subscripts)
        order = layouts.of_gather(trace, array, parts, picked.shape)
        return arrays.computed(trace, "take", value, picked.shape, arrays.device_of(trace, array), order)
    view = _view(trace, array, picked, parts)
    if picked.mask and picked.advanced:
        return selections.select(trace, view, picked.mask, picked.advanced.start)
    return arrays.element(trace, view) if picked.is_element and arrays.gives_numbers(trace, array) else view


def item_of_selection(trace: Trace, selection: Selection, key: Value) -> Selection:
    """`picked[:, key]`, which takes the same of each element that the mask has picked."""
    first, *rest = subscripts.parts_of(trace, selection.data, key) or [None]
    is_whole = isinstance(first, slice) and first == slice(None)
    if selection.axis or not is_whole or (len(rest) > 1 and not subscripts.is_static(rest)):
        raise Unsupported(f"it takes a part of {heap.described(selection)} along that length")
    data = get_item(trace, selection.data, (*[slice(None)] * len(selection.mask.array.view.shape), *rest))
    if arrays.required(data).is_whole:  # a copy
        return Selection(data, selection.mask, 0)
    made_by = BoundFunction(subscripts.sliced_by, (selection, *subscripts.spelled([first, *rest])))
    return Selection(data, selection.mask, 0, made_by)


def set_item(trace: Trace, array: Array, key: Value, value: Value) -> None:
    parts = subscripts.parts_of(trace, array, key)
    if heap.is_sequence(value):
        value = creation.from_values(
            trace, arrays.device_of(trace, array), value, arrays.dtype_of(trace, array)
        )
    if found := open_slices.find(trace, array, parts):
        selections.store(trace, Selection(get_item(trace, array, found.parts), found.mask, found.axis), value)
        return
    if subscripts.is_static(parts):
        arrays.assign(trace, arrays.index(trace, array, parts)[0], value)
        return
    picked = subscripts.pick(trace, array, parts)
    if picked.advanced is None:
        arrays.assign(trace, _view(trace, array, picked, parts), value)
    elif picked.mask:
        selections.assign(
            trace, _view(trace, array, picked, parts), picked.mask, picked.advanced.start, value
        )
    else:
        _scatter(trace, array, picked, None, value, arrays.dtype_of(trace, array))


def flat_view(trace: Trace, array: Array, key: Value) -> Array:
    """The vector that `array.flat[key]` indexes. Its errors have other words, so the key must be inside."""
    size = array.view.size
    is_integer = scalars.is_number(key) and scalars.kind_of(key)[0].is_int
    is_inside = (
        index_ranges.lies_in(trace, key, -size, size - 1) if is_integer else heap.type_of(key) is slice
    )
    if not (
        is_inside and arrays.is_contiguous(trace, array) and arrays.device_of(trace, array) is Device.CPU
    ):
        raise NotStatic("`flat` is captured for a contiguous array, with a slice or an index that is inside")
    return shapes.reshape(trace, array, -1)


def _view(trace: Trace, array: Array, picked: Picked, parts: Sequence[Value]) -> Array:
    key = subscripts.spelled(parts)
    return arrays.view_by(trace, array, picked.shape, picked.subscripts, subscripts.sliced_by, key)


def update_at(trace: Trace, function: np.ufunc, array: Value, key: Value, value: Value, /) -> None:
    """`np.add.at` and its like, which count each of several equal indices."""
    array = arrays.required(array)
    op, own = _UPDATES.get(function), arrays.dtype_of(trace, array)
    picked = subscripts.pick(trace, array, subscripts.parts_of(trace, array, key))
    if op is None or picked.advanced is None or picked.mask or own is DType.BOOL:
        raise Unsupported(f"`{function.__name__}.at` is not captured for these operands")
    other = arrays.dtype_of(trace, value) if isinstance(value, Array) else scalars.lift(trace, value).dtype
    dtype = DType.of(np.result_type(own.numpy, other.numpy))
    if dtype is None or dtype.is_float != own.is_float:
        raise Unsupported("it stores floats in integers")
    if arrays.device_of(trace, array) is Device.CPU:
        trace.require_quiet()
    elif op is not Op.ADD or own not in _ATOMIC:
        raise Unsupported(f"a GPU has no `{function.__name__}.at` for {own}")
    else:
        dtype = own
    _scatter(trace, array, picked, op, value, dtype)


def _scatter(trace: Trace, array: Array, picked: Picked, op: Op | None, value: Value, dtype: DType) -> None:
    """Writes at arrays of indices, in their order. Those of several dimensions are taken as one."""
    shape, axes = picked.shape, picked.advanced
    assert axes is not None
    source = arrays.source_for(trace, array, value, shape, dtype)
    target = expressions.reindexed(reading.expression_of(trace, array), shape, picked.subscripts)
    if any(arrays.reads_from(trace, array, index) for index in getattr(target, "index", ())):
        raise Unsupported("it writes an array at indices that lie in that array")
    arrays.note_write(trace, array)
    if not all(shape):
        return
    flat = (*shape[: axes.start], math.prod(shape[axes.start : axes.stop]), *shape[axes.stop :])
    merged = expressions.reshaping(shape, flat)
    target, source = (
        expressions.reindexed(each, flat, merged) for each in (target, build.cast(source, dtype))
    )
    device = arrays.device_of(trace, array)
    may_race = device is Device.GPU and not op and flat[axes.start] > 1 and not isinstance(source, Literal)
    if may_race and dtype.is_float and trace.derivatives and not trace.distribution:
        # The adjoint of a write would give its share to each of several equal indices.
        zero, wins = build.literal(-0.0, dtype), _winners(trace, array, picked, flat)
        won = arrays.computed(trace, "winners", build.select(wins, source, zero), flat, device)
        trace.emit(*reading.operation(trace, "put", flat).scatter(target, None, zero, axes.start, device))
        op, source = Op.ADD, reading.expression_of(trace, won)
    operation = reading.operation(trace, "add_at" if op else "put", flat)
    trace.emit(*operation.scatter(target, op, source, axes.start, device))


def _winners(trace: Trace, array: Array, picked: Picked, flat: Shape) -> Expr:
    """True for one of the points that a GPU would write to each element. They race to leave their numbers."""
    assert picked.advanced is not None
    computed = [axis for axis, each in enumerate(picked.subscripts) if not isinstance(each, Dim)]
    sizes, axis = tuple(array.view.shape[each] for each in computed), picked.advanced.start
    table = arrays.allocate(trace, "owners", DType.INT32, sizes, range(len(sizes)), Device.GPU)
    arrays.assign(trace, table, 0)  # or a loop's checkpoints would have to keep it
    subscripts = [picked.subscripts[each] for each in computed]
    owner = expressions.reindexed(reading.expression_of(trace, table), picked.shape, subscripts)
    owner = expressions.reindexed(owner, flat, expressions.reshaping(picked.shape, flat))
    number = build.cast(expressions.position(axis), DType.INT32)
    arrays.note_write(trace, table)
    trace.emit(*reading.operation(trace, "put", flat).scatter(owner, None, number, axis, Device.GPU))
    return build.binary(Op.EQ, owner, number)


def _take(trace: Trace, a: Value, indices: Value, axis: Value = None) -> Value:
    rank = len(arrays.required(a).view.shape)
    if heap.plain(trace, axis) is None and rank != 1:
        raise Unsupported("`take` is captured only along an axis")
    is_mask = isinstance(indices, Array) and arrays.dtype_of(trace, indices) is DType.BOOL
    if is_mask or heap.is_sequence(indices):
        indices = creation.as_array(trace, arrays.device_of(trace, a), indices, np.int64)
    leading = [slice(None)] * arrays.axis_or_first(trace, axis, rank)
    return layouts.in_c_order(trace, get_item(trace, a, (*leading, indices)))


def _take_along_axis(trace: Trace, arr: Value, indices: Value, axis: Value = -1) -> Value:
    shape, device = arrays.required(arr).view.shape, arrays.device_of(trace, arr)
    if len(arrays.required(indices).view.shape) != len(shape) or not arrays.dtype_of(trace, indices).is_int:
        raise Unsupported("it raises an error")
    if grids.is_field(trace, arr):
        return _take_in_columns(trace, arr, indices, arrays.axis_of(trace, axis, len(shape)))
    key = list(creation.open_grid(trace, device, shape))
    key[arrays.axis_of(trace, axis, len(shape))] = indices
    return get_item(trace, arr, tuple(key))


def _take_in_columns(trace: Trace, field: Array, indices: Array, axis: int) -> Array:
    """`take_along_axis` for a grid's field, whose other axes must not become arrays of indices."""
    shape, device = indices.view.shape, arrays.device_of(trace, field)
    if not all(shape) or (*field.view.shape[:axis], shape[axis], *field.view.shape[axis + 1 :]) != shape:
        raise Unsupported("the indices do not have the field's other axes")
    places = expressions.same_axes(len(shape))
    places[axis] = index_ranges.checked_indices(trace, indices, field.view.shape, axis, wraps=False)
    value = expressions.reindexed(reading.expression_of(trace, field), shape, places)
    return arrays.computed(trace, "take", value, shape, device)


def _bincount(trace: Trace, x: Value, /, weights: Value = None, minlength: Value = 0) -> Array:
    length = heap.constant_call(operator.index, heap.plain(trace, minlength))
    shape = arrays.required(x).view.shape
    is_list = arrays.dtype_of(trace, x).is_int and len(shape) == 1 and shape[0] > 0
    if not is_list or (weights is not None and arrays.required(weights).view.shape != shape):
        raise Unsupported("`bincount` is not captured for these operands")
    low, high = reading.bounds_of(trace, x)
    if low < 0 or high >= length:
        raise Unsupported("the length of `bincount` depends on the data, unless `%` or `clip` bounds it")
    dtype = DType.INT64 if weights is None else DType.FLOAT64
    counts = arrays.allocate(trace, "counts", dtype, (length,), (0,), arrays.device_of(trace, x))
    arrays.assign(trace, counts, 0)
    update_at(trace, np.add, counts, x, 1 if weights is None else weights)
    return counts


def _put_mask(trace: Trace, a: Value, /, mask: Value, values: Value) -> None:
    if arrays.required(a).view.shape != arrays.required(mask).view.shape or not scalars.is_number(values):
        raise Unsupported("`putmask` is captured for a number, and a mask of the array's shape")
    selections.assign(trace, a, elementwise.convert(trace, mask, DType.BOOL), 0, values)


def _open_mesh(trace: Trace, *vectors: Value) -> tuple[Array, ...]:
    given = [shapes.operand(trace, each) for each in vectors]
    if any(len(each.view.shape) != 1 or not arrays.dtype_of(trace, each).is_int for each in given):
        raise Unsupported("`ix_` is captured for vectors of integers")
    keys = ([slice(None) if n == axis else None for n in range(len(given))] for axis in range(len(given)))
    return tuple(arrays.index(trace, each, tuple(key))[0] for each, key in zip(given, keys, strict=True))


def _fill_diagonal(trace: Trace, a: Value, val: Value) -> None:
    shape = arrays.required(a).view.shape
    if len(shape) != 2 or not scalars.is_number(val):
        raise Unsupported("`fill_diagonal` is captured for a matrix and a number")
    (places,) = creation.open_grid(trace, arrays.device_of(trace, a), (min(shape),))
    set_item(trace, a, (places, places), val)


FUNCTIONS: dict[Any, Handler] = {
    np.flatnonzero: lambda trace, a: selections.nonzero(trace, shapes.reshape(trace, a, -1))[0],
    np.take: _take,
    np.take_along_axis: _take_along_axis,
    np.bincount: _bincount,
    np.putmask: _put_mask,
    np.ix_: _open_mesh,
    np.fill_diagonal: _fill_diagonal,
}
METHODS: dict[str, Handler] = {"take": _take}
