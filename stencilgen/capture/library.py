"""The functions and methods of Python, NumPy and CuPy that a capture knows."""

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen import storage
from stencilgen.capture import arrays, elementwise, heap, scalars
from stencilgen.capture.operations import BY_FUNCTION
from stencilgen.capture.trace import Origin, Trace
from stencilgen.capture.values import (
    Array,
    Counting,
    Flavour,
    Fresh,
    Items,
    Kind,
    Method,
    Number,
    Object,
    Place,
    Unsupported,
    Value,
)
from stencilgen.ir import views
from stencilgen.ir.types import DType, Op
from stencilgen.modes import Device

Handler = Callable[..., Value]
_OF_NUMBERS = {*scalars.CASTS, round, divmod, pow, *(f for f in vars(math).values() if callable(f))}
_OF_CONSTANTS = {str, slice, sorted, np.dtype, math.prod}
_MOST_DIMENSIONS = 5


def call_function(trace: Trace, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    library, function = _as_numpy(function)
    if (
        library is Device.GPU
        and not any(_is_on_gpu(trace, each) for each in arguments)
        and function not in _MAKERS
    ):
        raise Unsupported(f"CuPy's `{function.__name__}` is given no array")
    if function in _MAKERS:
        return _checked(_MAKERS[function], trace, library, *arguments, **keywords)
    if function in _HANDLERS:
        return _checked(_HANDLERS[function], trace, *arguments, **keywords)
    if function in _OF_CONSTANTS and not (function is str and arguments and heap.is_sequence(arguments[0])):
        return _on_constants(trace, function, arguments, keywords)
    if function in _OF_NUMBERS and not keywords:
        return scalars.apply(
            trace, function, [elementwise.number_if_element(trace, each) for each in arguments]
        )
    if function in BY_FUNCTION or isinstance(function, np.ufunc):
        out = keywords.pop("out", None)
        if not keywords and len(arguments) == getattr(function, "nin", len(arguments)):
            result = elementwise.operate(trace, function, arguments)
            return result if out is None else elementwise.store(trace, out, result)
    raise Unsupported(f"it calls `{getattr(function, '__name__', type(function).__name__)}`")


def _as_numpy(function: Any) -> tuple[Device, Any]:
    cupy, name = sys.modules.get("cupy"), str(getattr(function, "__name__", "")).removeprefix("cupy_")
    if cupy and getattr(cupy, name, None) is function and getattr(np, name, function) is not function:
        return Device.GPU, getattr(np, name)
    return Device.CPU, function


def _is_on_gpu(trace: Trace, value: Value) -> bool:
    if isinstance(value, Number):
        return value.flavours == {Flavour.CUPY}
    return isinstance(value, Array) and arrays.device_of(trace, value) is Device.GPU


def _checked(handler: Handler, /, *arguments: Any, **keywords: Any) -> Value:
    try:
        _signature(handler).bind(*arguments, **keywords)
    except TypeError:
        raise Unsupported("the call has arguments that are not captured") from None
    return handler(*arguments, **keywords)


_signature = functools.cache(inspect.signature)


def _on_constants(trace: Trace, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    given = [heap.plain(trace, each) for each in arguments]
    named = {name: heap.plain(trace, each) for name, each in keywords.items()}
    if any(inspect.isfunction(each) for each in (*given, *named.values())):
        raise Unsupported("it passes a function to a library")
    return heap.constant(trace, heap.constant_call(function, *given, **named))


def iterate(trace: Trace, value: Value) -> tuple[Value, ...]:
    if isinstance(value, Array) and value.view.shape and value.view.shape[0] <= heap.MOST_ITEMS:
        return tuple(arrays.get_item(trace, value, n) for n in range(value.view.shape[0]))
    return heap.items(trace, value)


def attribute(trace: Trace, owner: Value, name: str) -> Value:
    """Of an array, a number, a container or a string."""
    if isinstance(owner, Array):
        view, rank = owner.view, len(owner.view.shape)
        facts = {
            "shape": view.shape,
            "ndim": rank,
            "size": view.size,
            "dtype": arrays.dtype_of(trace, owner).numpy,
        }
        if name == "T":
            return _transpose(trace, owner)
        if name in facts:
            return facts[name]
    if name not in _methods(owner):
        raise Unsupported(f"it uses `{name}` of {heap.described(owner)}")
    return Method(owner, name)


def has_methods(value: Value) -> bool:
    return isinstance(value, Array) or scalars.is_number(value) or heap.type_of(value) in (list, dict, str)


def _methods(owner: Value) -> dict[str, Handler]:
    if isinstance(owner, Array):
        return _ARRAY_METHODS
    if scalars.is_number(owner):
        return {} if Flavour.PYTHON in scalars.kind_of(owner)[1] else {"item": _item}
    if heap.type_of(owner) is list:
        return _LIST_METHODS if isinstance(owner, Fresh) else {}
    return _DICT_METHODS if heap.type_of(owner) is dict else _STRING_METHODS


def call_method(trace: Trace, method: Method, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    return _checked(_methods(method.owner)[method.name], trace, method.owner, *arguments, **keywords)


def _array(value: Value) -> Array:
    if not isinstance(value, Array):
        raise Unsupported(f"{heap.described(value)} stands for an array")
    return value


def _dtype(trace: Trace, value: Value) -> DType:
    dtype = DType.of(heap.constant_call(np.dtype, heap.plain(trace, value)))
    if dtype is None:
        raise Unsupported("it makes an array of a type that stencils lack")
    return dtype


def _order(trace: Trace, order: Value, rank: int, like: Array | None) -> tuple[int, ...]:
    letter = heap.plain(trace, order)
    if letter == "K" and like:
        return arrays.order_of(trace, like.view)
    if letter not in ("C", "F"):
        raise Unsupported(f"it asks for the order {letter!r}")
    return tuple(range(rank)[:: 1 if letter == "C" else -1])


def _filled(trace: Trace, array: Array, fill: Value) -> Array:
    if fill is not None:
        arrays.assign(trace, array, fill)
    return array


def _new(
    fill: Value, trace: Trace, device: Device, shape: Value, dtype: Value = None, order: Value = "C"
) -> Array:
    sizes = heap.constant_call(np.broadcast_shapes, heap.plain(trace, shape))
    if len(sizes) > _MOST_DIMENSIONS:
        raise Unsupported("the array has too many dimensions")
    array = arrays.allocate(
        trace, "work", _dtype(trace, dtype), sizes, _order(trace, order, len(sizes), None), device
    )
    return _filled(trace, array, fill)


def _full(
    trace: Trace, device: Device, shape: Value, fill_value: Value, dtype: Value = None, order: Value = "C"
) -> Array:
    own = scalars.lift(trace, fill_value).dtype.numpy
    return _new(fill_value, trace, device, shape, own if dtype is None else dtype, order)


def _like(fill: Value, trace: Trace, like: Value, /, dtype: Value = None, order: Value = "K") -> Array:
    shape, device = _array(like).view.shape, arrays.device_of(trace, like)
    kind = arrays.dtype_of(trace, like) if dtype is None else _dtype(trace, dtype)
    name = f"{trace.buffers[like.view.slot].name}_like"
    return _filled(
        trace, arrays.allocate(trace, name, kind, shape, _order(trace, order, len(shape), like), device), fill
    )


def _full_like(trace: Trace, like: Value, /, fill_value: Value, dtype: Value = None) -> Array:
    scalars.lift(trace, fill_value)
    return _like(fill_value, trace, like, dtype)


def _storage(fill: Value, trace: Trace, shape: Value, dtype: Value = np.float64, **layout: Value) -> Array:
    settings = {name: heap.plain(trace, each) for name, each in layout.items()}
    kind = _dtype(trace, dtype)
    sample = heap.constant_call(storage.empty, heap.plain(trace, shape), kind.numpy, **settings)
    if sample.ndim > _MOST_DIMENSIONS:
        raise Unsupported("the array has too many dimensions")
    origin = Origin(Device.CPU if isinstance(sample, np.ndarray) else Device.GPU)
    array = trace.add_buffer(
        "work", kind, sample.shape, tuple(n // kind.size for n in sample.strides), origin
    )
    trace.view(array)
    return _filled(trace, array, fill)


def _storage_full(
    trace: Trace, shape: Value, fill_value: Value, dtype: Value = np.float64, **layout: Value
) -> Array:
    scalars.lift(trace, fill_value)
    return _storage(fill_value, trace, shape, dtype, **layout)


def _copy(default: str, trace: Trace, array: Value, /, order: Value = None) -> Array:
    rank = len(_array(array).view.shape)
    return arrays.copy_of(trace, array, _order(trace, default if order is None else order, rank, array))


def _copy_to(trace: Trace, dst: Value, src: Value) -> None:
    if isinstance(src, Array):
        elementwise.store(trace, dst, src)
    elif arrays.dtype_of(trace, _array(dst)).is_float:
        arrays.assign(trace, dst, src)
    else:
        raise Unsupported("it may raise TypeError")


def _fill(trace: Trace, array: Array, value: Value, /) -> None:
    scalars.lift(trace, value)
    arrays.assign(trace, array, value)


def _transpose(trace: Trace, array: Value, /, *axes: Value) -> Array:
    rank = len(_array(array).view.shape)
    probe = heap.constant_call(
        np.empty(range(1, rank + 1)).transpose, *(heap.plain(trace, each) for each in axes)
    )
    return Array(
        views.rearranged(array.view, [size - 1 for size in probe.shape]), array.version, is_whole=False
    )


def _reduce(op: Op, trace: Trace, array: Value, /) -> Number:
    return arrays.reduce(trace, op, _array(array))


def _test(op: Op, trace: Trace, array: Value, /) -> Number:
    is_truth = arrays.dtype_of(trace, _array(array)) is DType.BOOL
    return arrays.reduce(trace, op, array if is_truth else elementwise.convert(trace, array, DType.BOOL))


def _mean(trace: Trace, array: Value, /) -> Value:
    if not arrays.dtype_of(trace, _array(array)).is_float:
        raise Unsupported("`mean` is captured only for floats")
    return scalars.apply(trace, operator.truediv, [arrays.reduce(trace, Op.ADD, array), array.view.size])


def _clip(trace: Trace, value: Value, low: Value, high: Value, /, out: Value = None) -> Value:
    if low is None or high is None:
        raise Unsupported("`clip` is captured only with both limits")
    result = elementwise.operate(
        trace, np.minimum, [elementwise.operate(trace, np.maximum, [_array(value), low]), high]
    )
    return result if out is None else elementwise.store(trace, out, result)


def _item(trace: Trace, value: Value, /) -> Value:
    value = elementwise.number_if_element(trace, value)
    dtype = scalars.lift(trace, value).dtype
    return scalars.apply(trace, float if dtype.is_float else int if dtype.is_int else bool, [value])


def _extreme(pick: Any, trace: Trace, *arguments: Value) -> Value:
    """As Python does it: a later value wins only if it is strictly better."""
    values = iterate(trace, arguments[0]) if len(arguments) == 1 else arguments
    if not values:
        raise Unsupported("it raises ValueError")
    best, *others = values
    for other in others:
        if not isinstance(best, Number) and not isinstance(other, Number):
            best = scalars.apply(trace, pick, [best, other])
            continue
        wins = scalars.truth(
            trace, scalars.apply(trace, operator.lt if pick is min else operator.gt, [other, best])
        )
        best = (
            (other if wins else best) if isinstance(wins, bool) else scalars.select(trace, wins, other, best)
        )
    return best


def _sum(trace: Trace, values: Value, /, start: Value = 0) -> Value:
    terms = (start, *iterate(trace, values))
    # From Python 3.12, a sum of its own floats is compensated.
    if sum(scalars.is_number(t) and scalars.kind_of(t) == scalars.kind_of(0.0) for t in terms) > 2:
        return scalars.apply(trace, _sum_of, terms)
    return functools.reduce(lambda a, b: elementwise.operate(trace, operator.add, [a, b]), terms)


def _sum_of(start: Any, *terms: Any) -> Any:
    return sum(terms, start)


def _range(trace: Trace, *ends: Value) -> Counting:
    if not 1 <= len(ends) <= 3 or not all(
        scalars.is_number(e) and scalars.kind_of(e)[0].is_int for e in ends
    ):
        raise Unsupported("it raises TypeError")
    if any(Flavour.CUPY in scalars.kind_of(end)[1] for end in ends):
        raise Unsupported("`range` is given a CuPy array")
    start, stop, step = (0, ends[0], 1) if len(ends) == 1 else (*ends, 1)[:3]
    return Counting(start, stop, heap.constant_call(range, 0, 0, heap.plain(trace, step)).step)


def lazily(trace: Trace, value: Value, with_values: bool = False) -> tuple[Value, ...]:
    """For an iterator that a loop may go through, while its body changes the list, the dict or the array."""
    if heap.type_of(value) in (list, dict):
        read = functools.partial(heap.entries if with_values else heap.items, trace, value)
        before = read()
        trace.iterated.append(lambda: read() == before)
    if isinstance(value, Array) and len(value.view.shape) == 1:
        raise Unsupported("it makes an iterator over the numbers in an array")
    return iterate(trace, value)


def _zip(trace: Trace, *iterables: Value, strict: Value = False) -> Items:
    columns = [lazily(trace, each) for each in iterables]
    return Items(heap.constant_call(lambda: tuple(zip(*columns, strict=heap.plain(trace, strict)))))


def _enumerate(trace: Trace, iterable: Value, start: Value = 0) -> Items:
    return Items(
        heap.constant_call(
            lambda *given: tuple(enumerate(*given)), lazily(trace, iterable), heap.plain(trace, start)
        )
    )


def _reversed(trace: Trace, sequence: Value, /) -> Items:
    if isinstance(sequence, Items):
        raise Unsupported("it reverses an iterator")
    return Items(lazily(trace, sequence)[::-1])


def _dict(trace: Trace, source: Value = (), /, **named: Value) -> Fresh:
    if heap.type_of(source) is dict:
        return heap.new_dict(trace, heap.entries(trace, source) | named)
    pairs = [heap.items(trace, pair) for pair in heap.items(trace, source)]
    if any(len(pair) != 2 for pair in pairs):
        raise Unsupported("it raises ValueError")
    return heap.new_dict(trace, {heap.key_of(trace, key): value for key, value in pairs} | named)


def _vars(trace: Trace, owner: Value, /) -> Object:
    if not isinstance(owner, Object) or type(getattr(owner.value, "__dict__", None)) is not dict:
        raise Unsupported(f"it takes `vars` of {heap.described(owner)}")
    return trace.guards.read("{}.__dict__", owner, name=owner.name)


def _is_instance(trace: Trace, value: Value, classes: Value, /) -> bool:
    kinds = {heap.type_of(value)}
    if isinstance(value, Array):
        kinds = {np.ndarray if arrays.device_of(trace, value) is Device.CPU else sys.modules["cupy"].ndarray}
    elif isinstance(value, Number) and Flavour.CUPY not in value.flavours:
        kinds = {scalars.python_type(value.dtype, flavour) for flavour in value.flavours}
    answers = {kind and heap.constant_call(issubclass, kind, heap.plain(trace, classes)) for kind in kinds}
    if answers not in ({True}, {False}):
        raise Unsupported(f"it tests the type of {heap.described(value)}")
    return True in answers


def _get(trace: Trace, mapping: Value, key: Value, default: Value = None, /) -> Value:
    return (
        heap.get_item(trace, mapping, key)
        if heap.has_key(trace, mapping, heap.key_of(trace, key))
        else default
    )


def _view(pick: Callable[[Any, Value], Value], trace: Trace, mapping: Value, /) -> Items:
    lazily(trace, mapping, with_values=True)
    return Items(tuple(pick(key, value) for key, value in heap.entries(trace, mapping).items()))


def _update(trace: Trace, mapping: Value, other: Value = (), /, **named: Value) -> None:
    for key, value in heap.entries(trace, _dict(trace, other, **named)).items():
        heap.set_item(trace, mapping, key, value)


def _extend(trace: Trace, made: Fresh, values: Value, /) -> None:
    heap.keep(trace, Place(Kind.CONTENT, made), (*heap.items(trace, made), *iterate(trace, values)))


def _string_method(name: str, trace: Trace, text: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return _on_constants(trace, getattr(str, name), [text, *arguments], keywords)


_partial = functools.partial
_FILLS = {"empty": None, "zeros": 0, "ones": 1}
_MAKERS: dict[Any, Handler] = {getattr(np, name): _partial(_new, fill) for name, fill in _FILLS.items()}
_MAKERS[np.full] = _full
_ARRAY_METHODS: dict[str, Handler] = {
    "sum": _partial(_reduce, Op.ADD),
    "min": _partial(_reduce, Op.MIN),
    "max": _partial(_reduce, Op.MAX),
    "all": _partial(_test, Op.MIN),
    "any": _partial(_test, Op.MAX),
    "mean": _mean,
    "clip": _clip,
    "transpose": _transpose,
}
_HANDLERS: dict[Any, Handler] = {
    **{getattr(np, name): handler for name, handler in _ARRAY_METHODS.items()},
    **{getattr(np, f"{name}_like"): _partial(_like, fill) for name, fill in _FILLS.items()},
    **{getattr(storage, name): _partial(_storage, fill) for name, fill in _FILLS.items()},
    np.amin: _ARRAY_METHODS["min"],
    np.amax: _ARRAY_METHODS["max"],
    np.full_like: _full_like,
    storage.full: _storage_full,
    np.copy: _partial(_copy, "K"),
    np.copyto: _copy_to,
    np.where: elementwise.where,
    min: _partial(_extreme, min),
    max: _partial(_extreme, max),
    sum: _sum,
    len: heap.length,
    range: _range,
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
    tuple: lambda trace, values=(), /: iterate(trace, values),
    list: lambda trace, values=(), /: heap.new_list(trace, iterate(trace, values)),
    dict: _dict,
    vars: _vars,
    isinstance: _is_instance,
}
_ARRAY_METHODS |= {
    "copy": _partial(_copy, "C"),
    "fill": _fill,
    "item": _item,
    "astype": lambda trace, array, dtype: elementwise.convert(trace, array, _dtype(trace, dtype)),
}
_LIST_METHODS: dict[str, Handler] = {
    "append": lambda trace, made, value, /: _extend(trace, made, (heap.kept(value),)),
    "extend": _extend,
}
_DICT_METHODS: dict[str, Handler] = {
    "keys": _partial(_view, lambda key, value: key),
    "values": _partial(_view, lambda key, value: value),
    "items": _partial(_view, lambda key, value: (key, value)),
    "get": _get,
    "update": _update,
    "copy": lambda trace, mapping, /: _dict(trace, mapping),
}
_STRING_METHODS: dict[str, Handler] = {
    name: _partial(_string_method, name)
    for name in ("startswith", "endswith", "lower", "upper", "split", "join")
}
