"""NumPy's functions on fields, outside a plan. Each rank calls NumPy, or CuPy, on its own part.

A result that keeps I and J as its first axes is a field. Any other is an ordinary array on every rank.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from stencilgen.distributed.fields import DistributedField, element_type, is_plain, on_device
from stencilgen.distributed.masks import MaskPlaces
from stencilgen.distributed.reductions import band_sums
from stencilgen.errors import ArgumentError
from stencilgen.ir import build, views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import K
from stencilgen.ir.types import DType, Op
from stencilgen.programs import field_functions
from stencilgen.programs.distribution import TURNS, keeps_columns, roll_pieces
from stencilgen.runtime.arrays.foreign import is_on_gpu

_UFUNCS = {Op.ADD: np.add, Op.MIN: np.minimum, Op.MAX: np.maximum}
_METHODS = {Op.ADD: "sum", Op.MIN: "min", Op.MAX: "max"}


def elementwise(function: Callable[..., Any], /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
    """Calls a function that takes each element by itself. Some operand, or `out`, is a field."""
    given = [*arguments, *keywords.values()]
    device = next(each for each in (*given, out) if isinstance(each, DistributedField))._own.device
    operands = [each if is_plain(each) else _operand(each, device) for each in given]
    shape = np.broadcast_shapes(*(each.shape for each in operands if not is_plain(each)))

    def call(*values: Any, **more: Any) -> Any:
        named = dict(zip(keywords, values[len(arguments) :], strict=True))
        return function(*values[: len(arguments)], **named, **more)

    # NumPy raises here for the wrong types, on all ranks and before anything is written.
    samples = [each if is_plain(each) else np.zeros(0, each.dtype) for each in operands]
    name = function.__name__

    def write(part: Any, *values: Any) -> None:
        # NumPy 2.4's `negative` misreads an operand with a stride of 8 doubles, if `out` has gaps.
        if isinstance(function, np.ufunc) and function is not np.negative:
            call(*values, out=part)
        else:
            own = dict(zip(keywords, values[len(arguments) :], strict=True))
            where = {"where": own.pop("where")} if "where" in own else {}
            np.copyto(part, function(*values[: len(arguments)], **own), "unsafe", **where)

    if isinstance(out, DistributedField):
        call(*samples, out=np.zeros(0, out.dtype))
        out._fill(name, operands, write)
        return out
    fields = (each for each in operands if isinstance(each, DistributedField))
    model = next((each for each in fields if keeps_columns(views.broadcast(each._view, shape))), None)
    if model is None or out is not None:
        return call(*map(_ordinary, operands), **({} if out is None else {"out": out}))
    result = model._new(call(*samples).dtype, shape)
    result._fill(name, operands, write)
    return result


def _operand(value: Any, device: Device) -> Any:
    return value if isinstance(value, DistributedField) else on_device(value, None, device)


def _ordinary(value: Any) -> Any:
    return value._replicated() if isinstance(value, DistributedField) else value


def on_columns(field: DistributedField, name: str, function: Callable[[Any], Any]) -> Any:
    """Calls a function that takes each column by itself, and leaves I and J first."""
    if not keeps_columns(field._view):
        return function(field._replicated())
    with np.errstate(all="ignore"):
        sample = function(on_device(np.zeros((1, 1, *field.shape[K:]), field.dtype), None, field._own.device))
    result = field._new(sample.dtype, (*field.shape[:K], *sample.shape[K:]))
    result._fill(name, [field], lambda part, own: operator.setitem(part, ..., function(own)), shared_axes=2)
    return result


def like(
    fill: Any, field: DistributedField, /, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Any:
    """A new field, or for a row an ordinary array. Its layout is the backend's, whatever the `order`."""
    dtype = np.dtype(field.dtype if dtype is None else dtype)
    shape = field.shape if shape is None else np.broadcast_shapes(shape)
    if keeps_columns(field._view) and len(shape) > 1 and all(shape):
        result: Any = field._new(dtype, shape)
    else:
        result = on_device(np.zeros(shape, dtype), None, field._own.device)
    result[...] = fill
    return result


def converted(field: DistributedField, dtype: Any = None, order: str = "K") -> Any:
    return like(field if keeps_columns(field._view) else field._replicated(), field, dtype)


def _axes(field: DistributedField, axis: Any) -> tuple[int, ...]:
    return tuple(range(field.ndim) if axis is None else normalize_axis_tuple(axis, field.ndim))


def reduction(op: Op, field: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    """A sum, a minimum or a maximum. Along I or J, its result is an ordinary array."""
    axes, method = _axes(field, axis), _METHODS[op]
    if not field.size:
        return getattr(field._replicated(), method)(axis, keepdims=keepdims)
    if len(axes) == field.ndim:
        total = field._reduce(op)
        return on_device(np.full((1,) * field.ndim, total), None, field._own.device) if keepdims else total
    is_strict = field._own.strict and op is Op.ADD and field.dtype.kind == "f"
    if min(axes, default=K) >= K or not keeps_columns(field._view):
        if is_strict:
            return on_columns(field, method, functools.partial(_sum_in_order, axes=axes, keepdims=keepdims))
        return on_columns(field, method, operator.methodcaller(method, axes, keepdims=keepdims))
    result = _strict_sums(field, axes) if is_strict else _across_ranks(op, field, axes)
    return on_device(result if keepdims else result.squeeze(axes), None, field._own.device)


def _sum_in_order(values: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """Adds one layer after another. NumPy's order would depend on the shape of a rank's part."""
    total = values.astype(float, copy=False)
    for axis in axes:
        total = np.expand_dims(functools.reduce(np.add, np.moveaxis(total, axis, 0)), axis)
    return (total if keepdims else total.squeeze(axes)).astype(values.dtype)


def _across_ranks(op: Op, field: DistributedField, axes: tuple[int, ...]) -> Any:
    own = field._layout.dtype
    wide = own if op is not Op.ADD else DType.FLOAT64 if own.is_float else DType.INT64
    keywords = {"dtype": wide.numpy} if op is Op.ADD else {}
    partial_result = operator.methodcaller(_METHODS[op], axes, keepdims=True, **keywords)
    total = _combined(op, field, axes, lambda part, _: partial_result(part))
    return total.astype(own.numpy) if own.is_float else total


def _strict_sums(field: DistributedField, axes: tuple[int, ...]) -> Any:
    """Sums along I or J that do not depend on the cuts. Each has bands below its own largest element."""
    largest = np.maximum(*(abs(_across_ranks(op, field, axes)) for op in (Op.MIN, Op.MAX))).astype(float)

    def partial_result(part: Any, place: tuple[slice, ...]) -> Any:
        return band_sums(part, on_device(largest[place], None, field._own.device), axes, _count(field, axes))

    bands = np.moveaxis(_combined(Op.ADD, field, axes, partial_result), -1, 0)
    return functools.reduce(np.add, bands[::-1]).astype(field.dtype)


def _combined(
    op: Op, field: DistributedField, axes: tuple[int, ...], reduce: Callable[[Any, tuple[slice, ...]], Any]
) -> Any:
    """Each rank reduces its own points. All get those partial results, and reduce them in one order.

    `reduce` is given a rank's part, and its place in the result. It may add axes at the end.
    """

    def place_of(chosen: list[range]) -> tuple[slice, ...]:
        return tuple(slice(None) if n in axes else slice(r.start, r.stop) for n, r in enumerate(chosen))

    name = f"{_METHODS[op]} along {axes}"
    partials = field._from_all(name, lambda part, chosen: reduce(part, place_of(chosen)))
    sample = partials[0][1]
    shape = *(1 if n in axes else size for n, size in enumerate(field.shape)), *sample.shape[field.ndim :]
    total = np.full(shape, build.neutral(op, element_type(sample.dtype)).value, sample.dtype)
    for chosen, partial in partials:
        place = total[place_of(chosen)]
        _UFUNCS[op](place, partial, out=place)
    return total


def _test(op: Op, field: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`any` or `all`."""
    truths = field if field.dtype == bool else field != 0
    return getattr(truths, _METHODS[op])(axis, keepdims=keepdims)


def _count_nonzero(field: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return (field != 0).sum(axis, keepdims=keepdims)


def _count(field: Any, axis: Any) -> int:
    return math.prod(field.shape[n] for n in _axes(field, axis))


def _mean(field: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return field.sum(axis, keepdims=keepdims) / _count(field, axis)


def _variance(field: Any, /, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = np.square(field - field.mean(axis, keepdims=True))
    return squares.sum(axis, keepdims=keepdims) / max(_count(field, axis) - ddof, 0)


def _deviation(field: Any, /, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(_variance(field, axis, ddof=ddof, keepdims=keepdims))


def _peak_to_peak(field: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return field.max(axis, keepdims=keepdims) - field.min(axis, keepdims=keepdims)


def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return a.mean(axis)
    weights = _operand(weights, a._own.device) if isinstance(a, DistributedField) else weights
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise ArgumentError(f"the weights of shape {weights.shape} fit neither the field nor its `axis`")
        weights = weights[(..., *[None] * (a.ndim - axis % a.ndim - 1))]
    total = weights.sum(axis) if weights.shape == a.shape else weights.sum()
    if np.any(total == 0):
        raise ZeroDivisionError("the weights sum to zero")
    return (a * weights).sum(axis) / total


def _place(op: Op, field: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`argmin` or `argmax`: the first place of the extreme, or of a NaN."""
    is_extreme = (field == reduction(op, field, axis, keepdims=axis is not None)) | (field != field)

    def first_along(along: int, **settings: Any) -> Any:
        places = np.arange(field.shape[along]).reshape(-1, *[1] * (field.ndim - along - 1))
        places = on_device(places, None, field._own.device)
        return np.where(is_extreme, places, field.shape[along]).min(**settings)

    if axis is not None:
        return first_along(normalize_axis_index(axis, field.ndim), axis=axis, keepdims=keepdims)
    place = np.int64(0)
    for along, size in enumerate(field.shape):
        first = int(first_along(along))
        place = place * size + first
        is_extreme = is_extreme & on_device(
            (np.arange(size) == first).reshape(-1, *[1] * (field.ndim - along - 1)), None, field._own.device
        )
    return on_device(np.full((1,) * field.ndim, place), None, field._own.device) if keepdims else place


def vdot(a: Any, b: Any, /) -> Any:
    if a.shape != b.shape:
        raise ArgumentError(f"on a grid, `vdot` takes operands of one shape, and not {a.shape} and {b.shape}")
    products = a * b
    return products.dtype.type(products.sum().item())


def dot(a: Any, b: Any, /) -> Any:
    return vdot(a, b) if len(a.shape) == len(b.shape) == 1 else field_functions.dot(a, b)


def norm(field: Any, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    rank = len(_axes(field, axis))
    if ord is not None and (ord, rank) not in ((2, 1), ("fro", 2), (1, 1), (math.inf, 1), (-math.inf, 1)):
        raise ArgumentError(
            f"a grid's field has no norm {ord!r} of {rank} axes", hint="Take that of `ravel()`."
        )
    return norm_of_elements(field, ord, axis, keepdims)


def norm_of_elements(field: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The norm of all the elements along the axes, as of one vector."""
    floats = field if field.dtype.kind == "f" else field.astype(float)
    if op := {1: Op.ADD, math.inf: Op.MAX, -math.inf: Op.MIN}.get(ord):
        return getattr(abs(floats), _METHODS[op])(axis, keepdims=keepdims)
    if ord not in (None, 2, "fro"):
        raise ArgumentError(f"a grid's field has no norm {ord!r}")
    return np.sqrt(np.square(floats).sum(axis, keepdims=keepdims))


def _running(ufunc: Any, name: str, field: DistributedField, /, axis: Any = None) -> Any:
    """`cumsum` or `cumprod`."""
    if keeps_columns(field._view) and axis is None:
        raise ArgumentError(f"`{name}` of a grid's field needs an `axis`")
    if keeps_columns(field._view) and (along := normalize_axis_index(axis, field.ndim)) < K:
        return field_functions.running(ufunc, field, along)
    return on_columns(field, name, operator.methodcaller(name, axis))


def accumulate(ufunc: Any, field: DistributedField, axis: int) -> Any:
    """The running results of a universal function other than `add` and `multiply`."""
    along = normalize_axis_index(axis, field.ndim)
    if along >= K or not keeps_columns(field._view):
        return on_columns(field, "accumulate", functools.partial(ufunc.accumulate, axis=along))
    if ufunc not in (np.minimum, np.maximum):
        raise ArgumentError(f"`{ufunc.__name__}.accumulate` would run across the ranks in turn")
    return field_functions.running(ufunc, field, along).astype(field.dtype, copy=False)


def _product(field: DistributedField, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    if keeps_columns(field._view) and min(_axes(field, axis), default=K) < K:
        raise ArgumentError("`prod` would run across the ranks in turn", hint="Give K or a later `axis`.")
    return on_columns(field, "prod", operator.methodcaller("prod", axis, keepdims=keepdims))


def turned(function: Callable[..., Any], field: DistributedField, /, *arguments: Any, **keywords: Any) -> Any:
    """Calls a function that moves, flips, adds or drops axes."""
    result = function(views.probe(field._view), *arguments, **keywords)
    return field._viewed(views.turned(field._view, result))


def _split(function: Callable[..., Any], ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    before = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    pieces = function(np.arange(ary.shape[axis]), indices_or_sections)
    return [ary[(*before, slice(piece[0], piece[-1] + 1) if len(piece) else slice(0))] for piece in pieces]


def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    if not isinstance(a, DistributedField) or axis is None:
        raise ArgumentError("on a grid, `take` takes from a field, along an `axis`")
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), indices)]


def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    along, fields = normalize_axis_index(axis, arr.ndim), (arr, indices)
    if along < K or not all(
        isinstance(each, DistributedField) and keeps_columns(each._view) for each in fields
    ):
        raise ArgumentError("on a grid, `take_along_axis` takes two fields, and K or a later `axis`")
    if indices.shape != (*arr.shape[:along], *indices.shape[along : along + 1], *arr.shape[along + 1 :]):
        raise ArgumentError(f"indices of shape {indices.shape} do not fit a field of shape {arr.shape}")
    for index in (indices.min(), indices.max()):  # so that all ranks raise
        np.empty((0,) * along + (arr.shape[along],))[..., index]
    result = arr._new(arr.dtype, indices.shape)

    def take(part: Any, values: Any, places: Any) -> None:
        part[...] = np.take_along_axis(values, places, along)

    result._fill("take_along_axis", fields, take, shared_axes=2)
    return result


def _roll(field: Any, /, shift: Any, axis: Any = None) -> Any:
    if axis is None or not keeps_columns(field._view):
        return np.roll(field._replicated(), shift, axis)
    shifts: dict[int, int] = {}
    for distance, along in np.broadcast(shift, axis):
        along = normalize_axis_index(along, field.ndim)
        shifts[along] = shifts.get(along, 0) + operator.index(distance)
    result = field._new(field.dtype, field.shape)
    for target, source in roll_pieces(field.shape, shifts):
        result[target] = field[source]
    return result


def _copy_to(dst: Any, src: Any, /, *, where: Any = True) -> None:
    np.copyto(np.zeros(0, dst.dtype), src if is_plain(src) else np.zeros(0, src.dtype))  # checks the cast
    dst[...] = src if where is True else np.where(where, src, dst)


def _put_mask(a: Any, /, mask: Any, values: Any) -> None:
    if not is_plain(values) or mask.shape != a.shape:
        raise ArgumentError("on a grid, `putmask` takes a number, and a mask of the field's shape")
    a[...] = np.where(mask, a.dtype.type(values), a)


def _where(condition: Any, /, *choices: Any) -> Any:
    return elementwise(np.where, condition, *choices) if choices else MaskPlaces(condition)


def _interpolate(x: Any, xp: Any, fp: Any, *ends: Any, **named: Any) -> Any:
    """Looks each element up in a table that every rank has whole."""

    def interp(part: Any) -> Any:
        device = Device.GPU if is_on_gpu(part) else Device.CPU
        return np.interp(part, *(on_device(each, None, device) for each in table), *ends, **named)

    table = [*map(_ordinary, (xp, fp))]
    return elementwise(interp, x) if isinstance(x, DistributedField) else interp(x)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    def select(*operands: Any) -> Any:
        return np.select(operands[: len(condlist)], operands[len(condlist) : -1], operands[-1])

    return elementwise(select, *condlist, *choicelist, default)


def _polynomial(p: Any, x: DistributedField) -> Any:
    def polyval(part: Any) -> Any:
        return np.polyval(on_device(p, None, Device.GPU if is_on_gpu(part) else Device.CPU), part)

    return elementwise(polyval, x)


def _nan_to_num(x: Any, /, copy: bool = True, *values: Any, **named: Any) -> Any:
    result = elementwise(np.nan_to_num, x, True, *values, **named)
    if not copy:
        x[...] = result
    return result if copy else x


def _full_like(field: DistributedField, /, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return like(fill_value, field, dtype, shape=shape)


def _with_dtype_and_out(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a reduction these two keywords."""

    def reduce(field: Any, /, *args: Any, dtype: Any = None, out: Any = None, **kwargs: Any) -> Any:
        result = handler(field if dtype is None else field.astype(dtype, copy=False), *args, **kwargs)
        result = result if dtype is None or result.dtype == dtype else result.astype(dtype)
        if out is None:
            return result
        if out.shape != result.shape:
            raise ArgumentError(f"`out` has the shape {out.shape}, and the result has {result.shape}")
        out[...] = result
        return out

    own, added = (inspect.signature(each).parameters for each in (handler, reduce))
    reduce.__signature__ = inspect.Signature([*own.values(), added["dtype"], added["out"]])  # type: ignore[attr-defined]
    return reduce


_ON_ELEMENTS: Sequence[Any] = (
    *(np.clip, np.round, np.around, np.fix),
    *(np.isclose, np.sinc, np.isposinf, np.isneginf),
)
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(reduction, op) for op, name in _METHODS.items()},
    "cumsum": functools.partial(_running, np.add, "cumsum"),
    "cumprod": functools.partial(_running, np.multiply, "cumprod"),
    "prod": _product,
    "mean": _mean,
    "var": _variance,
    "std": _deviation,
}
METHODS: dict[str, Callable[..., Any]] = {
    **{name: _with_dtype_and_out(handler) for name, handler in _REDUCTIONS.items()},
    "argmin": functools.partial(_place, Op.MIN),
    "argmax": functools.partial(_place, Op.MAX),
    "round": functools.partial(elementwise, np.round),
    "dot": dot,
    "take": _take,
    "repeat": field_functions.repeat,
    "swapaxes": functools.partial(turned, np.swapaxes),
    "squeeze": functools.partial(turned, np.squeeze),
    "any": functools.partial(_test, Op.MAX),
    "all": functools.partial(_test, Op.MIN),
}
"""Those that are NumPy's functions too."""
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): handler for name, handler in METHODS.items()},
    **{function: functools.partial(elementwise, function) for function in _ON_ELEMENTS},
    **{function: functools.partial(turned, function) for function in TURNS},
    **{function: functools.partial(_split, function) for function in (np.split, np.array_split)},
    **field_functions.FUNCTIONS,
    np.amin: METHODS["min"],
    np.amax: METHODS["max"],
    np.count_nonzero: _count_nonzero,
    np.ptp: _peak_to_peak,
    np.average: _average,
    np.allclose: lambda *arguments, **keywords: bool(np.isclose(*arguments, **keywords).all()),
    np.array_equal: lambda a1, a2: np.shape(a1) == np.shape(a2) and bool((a1 == a2).all()),
    np.vdot: vdot,
    np.linalg.norm: norm,
    np.take_along_axis: _take_along_axis,
    np.putmask: _put_mask,
    np.select: _select,
    np.polyval: _polynomial,
    np.nan_to_num: _nan_to_num,
    np.where: _where,
    np.nonzero: MaskPlaces,
    np.interp: _interpolate,
    np.empty_like: functools.partial(like, 0),
    np.zeros_like: functools.partial(like, 0),
    np.ones_like: functools.partial(like, 1),
    np.full_like: _full_like,
    np.copy: lambda field, order="K": converted(field),
    np.copyto: _copy_to,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.ravel: lambda a: a.ravel(),
    np.reshape: lambda a, /, shape: a.reshape(shape),
    np.roll: _roll,
}
