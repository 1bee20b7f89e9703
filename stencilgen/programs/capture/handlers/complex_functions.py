"""NumPy's functions, methods and attributes on complex values. Most just apply a real one to each part."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.handlers import complex_arithmetic, library_calls
from stencilgen.programs.capture.keys import indexing
from stencilgen.programs.capture.ndarrays import arrays, complexes, elementwise, shapes
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.operations import UFUNCS, Formula
from stencilgen.programs.capture.numbers.terms import select
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    Complex,
    Handler,
    Kind,
    Location,
    NewContainer,
    Number,
    Object,
    Unsupported,
    Value,
)
from stencilgen.runtime.arrays.complex_parts import PART_TYPES

RealCall = Callable[[list[Value], dict[str, Value]], Value]
"""Captures the same function or method, for real arguments."""

_LINEAR = {
    **dict.fromkeys(("copy", "sum", "mean", "cumsum", "flip", "squeeze", "flatten", "tile"), 1),
    **dict.fromkeys(("expand_dims", "broadcast_to", "fliplr", "flipud"), 1),
    "array": 0,
    **dict.fromkeys(("roll", "diff", "take", "repeat", "swapaxes", "moveaxis", "pad"), 2),
    **dict.fromkeys(("transpose", "reshape", "gradient"), heap.MOST_DIMENSIONS),
}
"""Those that act on each part by itself, with the most arguments after the array for which they do."""
_JOINING = ("stack", "concatenate", "vstack", "hstack", "array")
_LINEAR_KEYWORDS = {
    "axis",
    "axes",
    "keepdims",
    "order",
    "shift",
    "n",
    "shape",
    "edge_order",
    "mode",
    "pad_width",
}
_LINEAR_MODES = ("constant", "edge", "wrap", "reflect", "symmetric", "raise", "clip")
_MAKERS = {
    **{name + like: 1 for name in ("empty", "zeros", "ones") for like in ("", "_like")},
    "full": 2,
    "full_like": 2,
}
"""The place of `dtype` among the arguments of each."""
METHODS = (
    *_LINEAR,
    "ravel",
    "astype",
    "conj",
    "conjugate",
    "fill",
    "item",
    "dot",
    "var",
    "std",
    "prod",
    "trace",
)


def is_involved(trace: Trace, value: Value) -> bool:
    """True for a complex value or type, and for a list or a tuple with such a value."""
    if isinstance(value, NewContainer) and value.kind is list:
        value = trace.store.get(Location(Kind.CONTENT, value))
    if type(value) is tuple:
        return any(is_involved(trace, each) for each in value)
    found = value.value if isinstance(value, Object) else value
    if isinstance(value, Object) and type(found) in (list, tuple):
        return any(getattr(each, "dtype", None) in PART_TYPES for each in found[:1])
    is_type = any(found is each for each in complexes.NUMBER_TYPES)
    is_dtype = isinstance(found, np.dtype) and found in PART_TYPES
    return is_type or is_dtype or complexes.is_complex(value)


def call_function(
    trace: Trace, function: Any, arguments: list[Value], keywords: dict[str, Value], on_reals: RealCall
) -> Value:
    """A call in which something `is_involved`. `function` is NumPy's, also where CuPy's was called."""
    name = function.__name__
    if function in UFUNCS or isinstance(function, np.ufunc):
        return _universal(trace, function, arguments, keywords)
    if function in complexes.NUMBER_TYPES and not keywords:
        return _number(trace, function, arguments)
    if function is np.where and len(arguments) == 3 and not keywords:
        return _where(trace, *arguments)
    if getattr(np, name, None) is function and arguments:
        if name in _MAKERS:
            return _new(trace, name, arguments, keywords, on_reals)
        if name == "ravel" and len(arguments) == 1 and not keywords and complexes.is_array(arguments[0]):
            return _ravel(trace, arguments[0])
        if name in _LINEAR or name in _JOINING:
            return _linear(trace, name, arguments, keywords, on_reals)
        if name == "asarray" and len(arguments) == 1 and not keywords and complexes.is_array(arguments[0]):
            on_reals([arguments[0].real], {})  # which refuses a move to another device
            return arguments[0]
    if library_calls.is_known(function):
        return library_calls.call(trace, function, arguments, keywords)
    raise Unsupported(f"`{name}` is not captured for complex values")


def call_method(
    trace: Trace, name: str, arguments: list[Value], keywords: dict[str, Value], on_reals: RealCall
) -> Value:
    """Likewise for a method, whose owner is the first of the arguments."""
    owner, *others = given = [*arguments, *keywords.values()]
    if name in ("conj", "conjugate") and not others:
        return _conjugate(trace, owner)
    if name == "ravel" and not others and complexes.is_array(owner):
        return _ravel(trace, owner)
    if name == "item" and not others:
        return _number(trace, complex, [owner])
    if name == "astype" and len(others) == 1 and keywords.keys() <= {"dtype"}:
        return _converted(trace, owner, others[0])
    if name == "fill" and complexes.is_array(owner) and len(arguments) == len(given) == 2:
        return complex_arithmetic.assign(trace, owner, others[0], lambda own, part: on_reals([own, part], {}))
    if name in _LINEAR:
        return _linear(trace, name, arguments, keywords, on_reals)
    if library_calls.is_known(function := getattr(np, name, None)):
        return library_calls.call(trace, function, arguments, keywords)
    raise Unsupported(f"`{name}` is not captured for complex values")


def _ravel(trace: Trace, array: Complex) -> Complex:
    """A view if the complex array is contiguous, which its parts never are."""
    if complexes.is_contiguous(trace, array):
        return complexes.paired(trace, *(shapes.reshape(trace, part, -1) for part in array.parts))
    return complexes.paired(trace, *(shapes.METHODS["flatten"](trace, part) for part in array.parts))


def update_at(trace: Trace, function: np.ufunc, array: Value, key: Value, value: Value, /) -> None:
    """`np.add.at` and its like, on an array that may be complex."""
    if not (complexes.is_array(array) and function in (np.add, np.subtract)):
        return indexing.update_at(trace, function, array, key, value)
    complex_arithmetic.assign(
        trace, array, value, lambda own, part: indexing.update_at(trace, function, own, key, part)
    )


def _conjugate(trace: Trace, value: Value) -> Value:
    """The method, which keeps the kind of a number."""
    if complexes.is_array(value):
        return complex_arithmetic.operate(trace, np.conjugate, [value])
    real, imag = complexes.parts_of(trace, value)
    return complexes.paired(trace, real, scalars.apply(trace, operator.neg, [imag]))


def _universal(trace: Trace, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    count = UFUNCS.get(function, function).nin
    operands, outputs = arguments[:count], [*arguments[count:], *keywords.values()]
    if (
        keywords.keys() - {"out"}
        or len(outputs) > 1
        or len(operands) < count
        or function in vars(math).values()
    ):
        raise Unsupported(f"`{function.__name__}` is given arguments that are not captured")
    operate = complex_arithmetic.operate if any(map(complexes.is_complex, operands)) else elementwise.operate
    result = operate(trace, function, operands)
    return complex_arithmetic.store(trace, outputs[0], result) if outputs else result


def of_known_numbers(trace: Trace, function: Any, arguments: Sequence[Value]) -> Value:
    """A function, such as those of `cmath`, that only Python computes."""
    if not all(heap.type_of(each) in (*scalars.CASTS, *complexes.NUMBER_TYPES) for each in arguments):
        raise Unsupported(f"`{function.__name__}` is captured only for numbers that no plan computes")
    return complex_arithmetic.on_known_numbers(trace, function, arguments)


def _number(trace: Trace, kind: type, arguments: Sequence[Value]) -> Value:
    """`complex(z)`, `complex(x, y)`, and the same with NumPy's types."""
    if not any(isinstance(each, Array | Number | Complex) for each in arguments):
        return of_known_numbers(trace, kind, arguments)
    if len(arguments) > 2:
        raise Unsupported("it raises TypeError")
    parts = complex_arithmetic.split(trace, arguments) if len(arguments) == 1 else arguments
    convert = float if kind is complex else PART_TYPES[np.dtype(kind)].numpy.type
    return complexes.paired(trace, *(scalars.apply(trace, convert, [part]) for part in parts))


def _where(trace: Trace, condition: Value, then: Value, otherwise: Value) -> Complex:
    if not (isinstance(condition, Array) and condition.view.shape):
        raise Unsupported("`where` is captured for complex values only with an array of conditions")
    part, _ = complex_arithmetic.common_types(trace, np.add, [then, otherwise])
    real_arms = complex_arithmetic.split(trace, [then, otherwise])[::2]
    imag_arms = [_imaginary_part(trace, each) for each in (then, otherwise)]

    def chosen(arms: Sequence[Value]) -> Value:
        dtypes = [DType.BOOL, part, part]
        return elementwise.evaluate(trace, Formula("where", select), [condition, *arms], dtypes, part)

    return complexes.paired(trace, chosen(real_arms), chosen(imag_arms))


def _part_type(trace: Trace, dtype: Value) -> DType | None:
    """The type of the parts, if this is a complex type."""
    return PART_TYPES.get(heap.constant_call(np.dtype, heap.plain(trace, dtype)))


def _filled_like(trace: Trace, like: Array, value: Value) -> Array:
    dtype, order = arrays.dtype_of(trace, like), arrays.order_of(trace, like.view)
    made = arrays.allocate(trace, "imag", dtype, like.view.shape, order, arrays.device_of(trace, like))
    if value is not None:
        arrays.assign(trace, made, value)
    return made


def _imaginary_part(trace: Trace, value: Value) -> Value:
    if complexes.is_complex(value):
        return complexes.parts_of(trace, value)[1]
    return _filled_like(trace, value, 0) if isinstance(value, Array) else 0.0


def _new(
    trace: Trace, name: str, arguments: list[Value], keywords: dict[str, Value], on_reals: RealCall
) -> Value:
    """`zeros`, `full_like` and their kin."""
    place = _MAKERS[name]
    if not place <= len(arguments) <= place + ("dtype" not in keywords):
        raise Unsupported(f"`{name}` is given arguments that are not captured")
    dtype = arguments[place] if arguments[place:] else keywords.get("dtype")
    model, *fills = arguments[:place]
    source = model if name.endswith("_like") else (fills or [None])[0]
    part = None if dtype is None else _part_type(trace, dtype)
    is_complex = complexes.is_complex(source) if dtype is None else part is not None
    if not is_complex and any(map(complexes.is_complex, fills)):
        raise Unsupported("it stores a complex number in a real array")
    real_fill, imag_fill = (
        complex_arithmetic.split(trace, fills) if fills else (None, None if "empty" in name else 0)
    )
    leading = [model.real if isinstance(model, Complex) else model, *[real_fill] * len(fills)]
    real = on_reals(leading, keywords | {"dtype": part.numpy if part else dtype})
    return complexes.paired(trace, real, _filled_like(trace, real, imag_fill)) if is_complex else real


def _converted(trace: Trace, array: Value, dtype: Value) -> Complex:
    part = _part_type(trace, dtype)
    if part is None or not (isinstance(array, Array) or complexes.is_array(array)):
        raise Unsupported("`astype` is captured for complex values only from an array to a complex one")
    parts = array.parts if isinstance(array, Complex) else (array, _imaginary_part(trace, array))
    return complexes.paired(trace, *(elementwise.convert(trace, each, part) for each in parts))


def _linear(
    trace: Trace, name: str, arguments: list[Value], keywords: dict[str, Value], on_reals: RealCall
) -> Value:
    first, *others = arguments
    settings = [*others, *keywords.values()]
    modes = [heap.plain(trace, each) for each in settings if name == "pad" and heap.type_of(each) is str]
    is_linear = len(others) <= _LINEAR.get(name, 1) and keywords.keys() <= _LINEAR_KEYWORDS
    is_linear &= set(modes) <= set(_LINEAR_MODES) and not is_involved(trace, tuple(settings))
    is_array = isinstance(first, Complex) and not isinstance(first.real, Number)
    if not is_linear or not (is_array or (name in _JOINING and heap.is_sequence(first))):
        raise Unsupported(f"`{name}` is not captured for complex values with these arguments")
    if isinstance(first, Complex):
        operands: Sequence[Value] = first.parts
    else:
        items = heap.items(trace, first)
        reals = tuple(
            complexes.part_of(trace, each, "real") if complexes.is_complex(each) else each for each in items
        )
        operands = reals, tuple(_imaginary_part(trace, each) for each in items)
    real, imag = (on_reals([each, *others], dict(keywords)) for each in operands)
    if heap.is_sequence(real):  # of `gradient`
        pairs = zip(heap.items(trace, real), heap.items(trace, imag), strict=True)
        return tuple(complexes.paired(trace, *pair) for pair in pairs)
    return first if real is operands[0] else complexes.paired(trace, real, imag)


def real_part(trace: Trace, value: Value, /) -> Value:
    if not complexes.is_complex(value):
        return value if isinstance(value, Array) else scalars.apply(trace, operator.pos, [value])
    return _viewed(complexes.part_of(trace, value, "real"))


def imaginary_part(trace: Trace, value: Value, /) -> Value:
    if not complexes.is_complex(value):
        raise Unsupported("it takes the imaginary part of a real value")
    return _viewed(complexes.part_of(trace, value, "imag"))


def _viewed(part: Value) -> Value:
    return replace(part, is_whole=False) if isinstance(part, Array) else part


def _angle(trace: Trace, z: Value, deg: Value = False) -> Value:
    real, imag = complexes.parts_of(trace, z) if complexes.is_complex(z) else (z, 0)
    angle = elementwise.operate(trace, np.arctan2, [imag, real])
    return (
        elementwise.operate(trace, operator.mul, [angle, 180 / math.pi]) if heap.plain(trace, deg) else angle
    )


FUNCTIONS: dict[Any, Handler] = {np.real: real_part, np.imag: imaginary_part, np.angle: _angle}
"""These take real values too."""
METHODS_OF_REALS: dict[str, Handler] = {"conj": real_part, "conjugate": real_part}
