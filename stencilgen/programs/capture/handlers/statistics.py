"""Handlers for NumPy's sums, extremes, means, variances, norms and dot products."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import heap, regions
from stencilgen.programs.capture.ndarrays import arrays, elementwise, layouts, reductions, selections, shapes
from stencilgen.programs.capture.ndarrays.reductions import Reduced
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Failure, Trace
from stencilgen.programs.capture.values import Array, Handler, Number, Selection, Unsupported, Value

_COUNTS_IN_PYTHON = not isinstance(np.count_nonzero([]), np.generic)
"""Before NumPy 2.3, `count_nonzero` gives one of Python's integers."""


def _operand(trace: Trace, value: Value) -> Array | Selection:
    return value if isinstance(value, Selection) else shapes.operand(trace, value)


def _dtype_of(trace: Trace, value: Array | Selection) -> DType:
    return arrays.dtype_of(trace, value.data if isinstance(value, Selection) else value)


def _as_type(trace: Trace, value: Array | Selection, dtype: DType) -> Any:
    if _dtype_of(trace, value) is dtype:
        return value
    if isinstance(value, Selection):
        return selections.mapped(trace, lambda whole: elementwise.convert(trace, whole[0], dtype), [value])
    return elementwise.convert(trace, value, dtype)


def _in_floats(trace: Trace, value: Value, dtype: Value = None) -> Any:
    """The operand of a mean, in the type of that mean."""
    value = _operand(trace, value)
    wanted = _dtype_of(trace, value) if dtype is None else arrays.named_dtype(trace, dtype)
    if dtype is not None and not wanted.is_float:
        raise Unsupported("it takes a mean in integers")
    return _as_type(trace, value, wanted if wanted.is_float else DType.FLOAT64)


def _reduce(
    op: Op, trace: Trace, a: Value, axis: Value = None, out: Value = None, keepdims: Value = False
) -> Value:
    is_float = scalars.is_number(a) and scalars.kind_of(a)[0].is_float and not scalars.is_cupy_number(a)
    if is_float and op is Op.ADD and axis is out is None and keepdims is False:
        return scalars.apply(trace, operator.add, [scalars.kind_of(a)[0].numpy.type(0), a])
    a, keeps = _operand(trace, a), bool(heap.plain(trace, keepdims))
    dtype = _dtype_of(trace, a)
    dtype = max(dtype, DType.INT64) if op in (Op.ADD, Op.MUL) else dtype
    if isinstance(a, Selection):
        has_one_axis = len(a.mask.array.view.shape) == 1
        axes = arrays.axes_of(trace, axis, len(a.data.view.shape)) if has_one_axis else None
        is_whole = axis is None or (axes is not None and len(axes) == len(a.data.view.shape))
        if out is not None or not a.data.view.size or (keeps if is_whole else a.axis not in (axes or ())):
            raise Unsupported("what a mask has picked can be reduced only along its length")
        return _reduce_selection(trace, op, a, dtype, None if is_whole else axes, keeps)
    axes = arrays.axes_of(trace, axis, len(a.view.shape))
    if len(axes) == len(a.view.shape) and not (keeps and axes) and out is None:
        return reductions.total_of(trace, op, a)
    result = reductions.along(trace, op, Reduced.of(trace, a), axes, dtype)
    return _stored(trace, out, result if keeps else reductions.without_axes(trace, result, axes))


def _stored(trace: Trace, out: Value, result: Array) -> Array:
    if out is None:
        return result
    described = [(each.view.shape, arrays.dtype_of(trace, each)) for each in (arrays.required(out), result)]
    if described[0] != described[1]:
        raise Unsupported("`out` has another shape or type than the result")
    return elementwise.store(trace, out, result)


def _reduce_selection(
    trace: Trace,
    op: Op,
    selection: Selection,
    dtype: DType,
    axes: Sequence[int] | None = None,
    keeps: bool = False,
    may_be_empty: bool = False,
) -> Value:
    source = Reduced.of(trace, selection.data).with_value(selections.filled(trace, selection, op, dtype))
    if axes is None:
        result: Value = reductions.total(trace, op, source, dtype)
    else:
        result = reductions.along(trace, op, source, axes, dtype)
        result = result if keeps else reductions.without_axes(trace, result, axes)
    if op in (Op.MIN, Op.MAX) and not may_be_empty:
        regions.require_unnoticed(trace, (ValueError,), f"`{reductions.NAMES[op]}`")
        is_any = arrays.reduce(trace, Op.MAX, selection.mask.array).atom
        attempt = np.min if op is Op.MIN else np.max
        failure = Failure(
            dict(trace.store), attempt, ((),), trace.span, "a mask has picked nothing to reduce"
        )
        regions.stop_unless(trace, is_any, failure)
    return result


def _sum(
    op: Op,
    trace: Trace,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
) -> Value:
    if dtype is not None:
        if (wanted := arrays.named_dtype(trace, dtype)) < DType.INT64:
            raise Unsupported(f"it sums in {wanted}")
        a = _as_type(trace, _operand(trace, a), wanted)
    return _reduce(op, trace, a, axis, out, keepdims)


def _test(op: Op, trace: Trace, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    truths = _as_type(trace, _operand(trace, a), DType.BOOL)
    if isinstance(truths, Selection):
        if axis is not None or keepdims is not False or not truths.data.view.size:
            raise Unsupported("what a mask has picked can be tested only as a whole")
        return _reduce_selection(trace, op, truths, DType.BOOL, may_be_empty=True)
    return _reduce(op, trace, truths, axis, None, keepdims)


def _count_nonzero(trace: Trace, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    found = _reduce(Op.ADD, trace, _as_type(trace, _operand(trace, a), DType.BOOL), axis, None, keepdims)
    is_pythons = isinstance(found, Number) and axis is None and _COUNTS_IN_PYTHON
    return scalars.apply(trace, int, [found]) if is_pythons and not scalars.is_cupy_number(found) else found


def _count(trace: Trace, a: Array | Selection, axis: Value) -> Value:
    """How many elements go into each result."""
    shape = selections.shape_of(trace, a) if isinstance(a, Selection) else a.view.shape
    count: Value = 1
    for along in arrays.axes_of(trace, axis, len(shape)):
        count = scalars.apply(trace, operator.mul, [count, shape[along]])
    return count


def _mean(
    trace: Trace,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    out: Value = None,
    keepdims: Value = False,
) -> Value:
    a = _in_floats(trace, a, dtype)
    total = _reduce(Op.ADD, trace, a, axis, None, keepdims)
    mean = elementwise.operate(trace, operator.truediv, [total, _count(trace, a, axis)])
    return mean if out is None else _stored(trace, out, arrays.required(mean))


def _variance(
    trace: Trace,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    *,
    ddof: Value = 0,
    keepdims: Value = False,
) -> Value:
    a = _in_floats(trace, a, dtype)
    mean = _mean(trace, a, axis, keepdims=axis is not None)
    squares = selections.operate(trace, np.square, [selections.operate(trace, operator.sub, [a, mean])])
    total = _reduce(Op.ADD, trace, squares, axis, None, keepdims)
    count, lost = _count(trace, a, axis), heap.plain(trace, ddof)
    if lost and (isinstance(count, Number) or count <= lost):
        raise Unsupported("`ddof` may leave no degree of freedom")
    return elementwise.operate(trace, operator.truediv, [total, count - lost if lost else count])


def _deviation(
    trace: Trace,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    *,
    ddof: Value = 0,
    keepdims: Value = False,
) -> Value:
    return elementwise.operate(
        trace, np.sqrt, [_variance(trace, a, axis, dtype, ddof=ddof, keepdims=keepdims)]
    )


def _peak_to_peak(trace: Trace, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    ends = [_reduce(op, trace, a, axis, None, keepdims) for op in (Op.MAX, Op.MIN)]
    return elementwise.operate(trace, np.subtract, ends)


def _place(op: Op, trace: Trace, a: Value, axis: Value = None, *, keepdims: Value = False) -> Value:
    a, keeps = shapes.operand(trace, a), heap.plain(trace, keepdims)
    rank = len(a.view.shape)
    axes = range(rank) if axis is None else [arrays.axis_of(trace, axis, rank)]
    found = reductions.place_of(trace, op, a, axes, gives_number=len(axes) == rank and not (keeps and rank))
    found = found if keeps or isinstance(found, Number) else reductions.without_axes(trace, found, axes)
    return layouts.in_c_order(trace, found)


def _running(
    op: Op, trace: Trace, a: Value, axis: Value = None, dtype: Value = None, out: Value = None
) -> Array:
    a = shapes.operand(trace, a)
    a = shapes.reshape(trace, a, -1) if axis is None else a
    wanted = (
        max(arrays.dtype_of(trace, a), DType.INT64) if dtype is None else arrays.named_dtype(trace, dtype)
    )
    if wanted is DType.BOOL:
        raise Unsupported("it sums in bool")
    along = arrays.axis_or_first(trace, axis, len(a.view.shape))
    return _stored(trace, out, reductions.running(trace, op, a, along, wanted))


def dot(trace: Trace, a: Value, b: Value, /) -> Value:
    """The dot product of two vectors."""
    if not selections.is_among([a, b]):
        shape, other = (arrays.required(each).view.shape for each in (a, b))
        if len(shape) != 1 or shape != other:
            raise Unsupported("the operands of the dot product are no vectors of one length")
    elif not all(isinstance(each, Selection) and selections.is_vector(each) for each in (a, b)):
        raise Unsupported("the operands of the dot product are no vectors of one length")
    return _sum_of_products(trace, a, b)


def _vdot(trace: Trace, a: Value, b: Value, /) -> Value:
    if selections.is_among([a, b]):
        return dot(trace, a, b)
    shape, other = (arrays.required(each).view.shape for each in (a, b))
    if math.prod(shape) != math.prod(other):
        raise Unsupported("it raises ValueError")
    return _sum_of_products(trace, a, b if shape == other else shapes.reshape(trace, b, shape))


def _sum_of_products(trace: Trace, a: Value, b: Value) -> Number:
    if isinstance(a, Array) and isinstance(b, Array):
        bases = [shapes.before_reshape(trace, each) for each in (a, b)]
        a, b = bases if bases[0].view.shape == bases[1].view.shape else (a, b)
    products = selections.operate(trace, np.multiply, [a, b])
    total: Number = _reduce(Op.ADD, trace, products)
    return Number(scalars.cast(trace, total.atom, _dtype_of(trace, products)), total.flavour, total.flavours)


def _norm(trace: Trace, x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Value:
    x, kind = _in_floats(trace, x), heap.plain(trace, ord)
    if isinstance(x, Selection):
        rank = 1 if selections.is_vector(x) else 3
    else:
        rank = len(arrays.axes_of(trace, axis, len(x.view.shape)))
    is_euclidean = (kind is None and (axis is None or rank in (1, 2))) or (kind, rank) in ((2, 1), ("fro", 2))
    if not is_euclidean and (rank != 1 or kind not in (1, math.inf, -math.inf)):
        raise Unsupported(f"the norm {kind!r} of {rank} axes is not captured")
    if isinstance(x, Array) and axis is None and keepdims is False:
        x = shapes.before_reshape(trace, x)
    sizes = selections.operate(trace, np.square if is_euclidean else np.absolute, [x])
    if isinstance(x, Selection) and kind == math.inf:
        raise Unsupported("the norm of nothing differs between NumPy's releases")
    op = {math.inf: Op.MAX, -math.inf: Op.MIN}.get(kind, Op.ADD)
    total = _reduce(op, trace, sizes, axis, None, keepdims)
    return elementwise.operate(trace, np.sqrt, [total]) if is_euclidean else total


def _average(trace: Trace, a: Value, axis: Value = None, weights: Value = None) -> Value:
    if weights is None:
        return _mean(trace, a, axis)
    a, weights = _in_floats(trace, a), _in_floats(trace, weights)
    shape, other = (arrays.required(each).view.shape for each in (a, weights))
    if shape != other or axis is not None or _dtype_of(trace, a) is not _dtype_of(trace, weights):
        raise Unsupported("`average` is captured for a whole array, with weights of its shape and type")
    total = _reduce(Op.ADD, trace, weights)
    regions.require_unnoticed(trace, (ZeroDivisionError,), "`average`")
    failure = Failure(
        dict(trace.store), np.average, ((0.0,), None, (0.0,)), trace.span, "the weights sum to zero"
    )
    regions.stop_unless(trace, scalars.cast(trace, total.atom, DType.BOOL), failure)
    return elementwise.operate(trace, operator.truediv, [_sum_of_products(trace, a, weights), total])


def _array_equal(trace: Trace, a1: Value, a2: Value) -> Value:
    if arrays.device_of(trace, arrays.required(a1)) is Device.GPU:
        raise Unsupported("`array_equal` is captured on the CPU")
    if a1.view.shape != arrays.required(a2).view.shape:
        return False
    return scalars.apply(trace, bool, [_test(Op.MIN, trace, elementwise.operate(trace, np.equal, [a1, a2]))])


def _reduce_by(
    trace: Trace, function: Any, array: Value, /, axis: Value = 0, *, keepdims: Value = False
) -> Value:
    if function not in _REDUCED_BY:
        raise Unsupported(f"`{function.__name__}.reduce` is not captured")
    return _EITHER[_REDUCED_BY[function]](trace, array, axis, keepdims=keepdims)


def _accumulate_by(trace: Trace, function: Any, array: Value, /, axis: Value = 0) -> Value:
    op = {np.add: Op.ADD, np.multiply: Op.MUL, np.minimum: Op.MIN, np.maximum: Op.MAX}.get(function)
    if op is None or axis is None:
        raise Unsupported(f"`{function.__name__}.accumulate` is not captured")
    dtype = arrays.dtype_of(trace, arrays.required(array)).numpy if op in (Op.MIN, Op.MAX) else None
    return _running(op, trace, array, axis, dtype)


def _outer_by(trace: Trace, function: Any, a: Value, b: Value, /) -> Value:
    own, other = (len(arrays.required(each).view.shape) for each in (a, b))
    if own + other > heap.MOST_DIMENSIONS:
        raise Unsupported("the array has too many dimensions")
    return elementwise.operate(trace, function, [arrays.index(trace, a, (..., *[None] * other))[0], b])


def _outer(trace: Trace, a: Value, b: Value) -> Value:
    if any(len(arrays.required(each).view.shape) != 1 for each in (a, b)):
        raise Unsupported("`outer` is fused only for vectors")
    return _outer_by(trace, np.multiply, a, b)


_REDUCED_BY: dict[Any, str] = {np.add: "sum", np.multiply: "prod", np.minimum: "min", np.maximum: "max"}
_REDUCED_BY |= {np.logical_and: "all", np.logical_or: "any"}
UFUNC_METHODS: dict[str, Handler] = {"reduce": _reduce_by, "accumulate": _accumulate_by, "outer": _outer_by}
"""These are also given the universal function."""
_EITHER: dict[str, Handler] = {
    "sum": partial(_sum, Op.ADD),
    "prod": partial(_sum, Op.MUL),
    "min": partial(_reduce, Op.MIN),
    "max": partial(_reduce, Op.MAX),
    "all": partial(_test, Op.MIN),
    "any": partial(_test, Op.MAX),
    "mean": _mean,
    "var": _variance,
    "std": _deviation,
    "argmin": partial(_place, Op.MIN),
    "argmax": partial(_place, Op.MAX),
    "cumsum": partial(_running, Op.ADD),
    "cumprod": partial(_running, Op.MUL),
    "dot": dot,
}
FUNCTIONS: dict[Any, Handler] = {
    **{getattr(np, name): handler for name, handler in _EITHER.items()},
    np.amin: _EITHER["min"],
    np.amax: _EITHER["max"],
    np.average: _average,
    np.array_equal: _array_equal,
    np.ptp: _peak_to_peak,
    np.count_nonzero: _count_nonzero,
    np.inner: dot,
    np.outer: _outer,
    np.vdot: _vdot,
    np.linalg.norm: _norm,
}
METHODS = _EITHER
