"""Handlers for NumPy's elementwise functions that are not universal functions of one result."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.handlers import python_functions
from stencilgen.programs.capture.ndarrays import arrays, elementwise, layouts, shapes
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.operations import Formula
from stencilgen.programs.capture.numbers.terms import Term, call, select
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Flavour, Handler, Number, Unsupported, Value

_MOST_DECIMALS = 22
"""Larger powers of ten are not exact."""
_MOST_CHOICES = 12


def _dtype(trace: Trace, value: Value) -> DType:
    if isinstance(value, Array):
        return arrays.dtype_of(trace, value)
    if not scalars.is_number(value):
        raise Unsupported(f"{heap.described(value)} stands for an array or a number")
    return scalars.kind_of(value)[0]


def _as_numpys(trace: Trace, value: Value) -> Value:
    """What `np.asarray` does to a type: one of Python's numbers no longer adapts to other operands."""
    dtype = _dtype(trace, value)
    if isinstance(value, Array) or scalars.is_cupy_number(value):
        return elementwise.number_if_element(trace, value)
    return scalars.apply(trace, dtype.numpy.type, [value])


def _of_floats(
    trace: Trace, formula: Formula, x: Value, *others: Value, result: DType | None = None
) -> Value:
    """A formula whose first operand is a float, and gives its type to the others."""
    dtype = _dtype(trace, x)
    if not dtype.is_float:
        raise Unsupported(f"`{formula.name}` is captured only for floats")
    operands = [elementwise.number_if_element(trace, each) for each in (x, *others)]
    return elementwise.evaluate(trace, formula, operands, [dtype] * len(operands), result or dtype)


def _unary(function: Any, formula: Formula, result: DType | None, trace: Trace, x: Value, /) -> Value:
    if not isinstance(x, Array | Number):  # then the guards can compute it
        return scalars.apply(trace, function, [x])
    return _of_floats(trace, formula, x, result=result)


def _sinc(x: Term) -> Term:
    angle = x * math.pi
    series = 1 - angle * angle / 6  # gives it its derivatives at 0
    return select(angle.equals(0), series, call(Op.SIN, angle) / angle)


def _equals(value: float, x: Term) -> Term:
    return x.equals(value)


def _rounded(decimals: int, x: Term) -> Term:
    if decimals == 0:
        return call(Op.ROUND, x)
    scale = 10.0 ** abs(decimals)
    return call(Op.ROUND, x * scale) / scale if decimals > 0 else call(Op.ROUND, x / scale) * scale


def _round(trace: Trace, x: Value, /, decimals: Value = 0, out: Value = None) -> Value:
    places = heap.constant_call(operator.index, heap.plain(trace, decimals))
    if not isinstance(x, Array | Number) and out is None:
        return scalars.apply(trace, np.round, [x, places])
    if abs(places) > _MOST_DECIMALS:
        raise Unsupported("it rounds to too many places")
    if out is not None and _dtype(trace, out) is not _dtype(trace, x):
        raise Unsupported("it rounds into an array of another type")
    result = _of_floats(trace, Formula("round", _rounded, (places,)), x)
    if places and isinstance(x, Array) and not arrays.is_contiguous(trace, shapes.transpose(trace, x)):
        result = layouts.in_c_order(trace, result)
    return result if out is None else elementwise.store(trace, out, result)


def _clip(
    trace: Trace,
    x: Value,
    /,
    a_min: Value = ...,
    a_max: Value = ...,
    out: Value = None,
    *,
    min: Value = None,
    max: Value = None,
) -> Value:
    limits = (min, max) if a_min is ... and a_max is ... else (a_min, a_max, min, max)
    low, high, *others = limits
    if low is ... or high is ... or any(each is not None for each in others) or low is high is None:
        raise Unsupported("`clip` lacks a limit, or has limits under both names")
    result = _as_numpys(trace, x)
    for function, limit in ((np.maximum, low), (np.minimum, high)):
        result = result if limit is None else elementwise.operate(trace, function, [result, limit])
    return result if out is None else elementwise.store(trace, out, result)


def _clip_method(trace: Trace, x: Value, /, min: Value = None, max: Value = None, out: Value = None) -> Value:
    return _clip(trace, x, min, max, out)


def _finite(x: Term, nan: Term, highest: Term, lowest: Term) -> Term:
    return select(call(Op.ISFINITE, x), x, select(x > 0, highest, select(x < 0, lowest, nan)))


def _nan_to_num(
    trace: Trace,
    x: Value,
    /,
    copy: Value = True,
    nan: Value = 0.0,
    posinf: Value = None,
    neginf: Value = None,
) -> Value:
    if not _dtype(trace, x).is_float or any(isinstance(each, Array) for each in (nan, posinf, neginf)):
        raise Unsupported("`nan_to_num` is captured only for floats, and with numbers to put in")
    largest = float(np.finfo(_dtype(trace, x).numpy).max)
    limits = largest if posinf is None else posinf, -largest if neginf is None else neginf
    result = _of_floats(trace, Formula("nan_to_num", _finite), x, nan, *limits)
    return result if heap.plain(trace, copy) else elementwise.store(trace, x, result)


def _is_close(
    trace: Trace, a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False
) -> Value:
    def apply(function: Any, *operands: Value) -> Value:
        return elementwise.operate(trace, function, operands)

    if not _dtype(trace, b).is_float:
        b = apply(operator.mul, b, 1.0)
    tolerance = apply(operator.add, atol, apply(operator.mul, rtol, apply(abs, b)))
    is_near = apply(np.less_equal, apply(abs, apply(operator.sub, a, b)), tolerance)
    result = apply(
        np.logical_or, apply(np.logical_and, is_near, apply(np.isfinite, b)), apply(np.equal, a, b)
    )
    if heap.plain(trace, equal_nan):
        result = apply(np.logical_or, result, apply(np.logical_and, apply(np.isnan, a), apply(np.isnan, b)))
    return result


def _all_close(
    trace: Trace, a: Value, b: Value, rtol: Value = 1e-5, atol: Value = 1e-8, equal_nan: Value = False
) -> Value:
    result = _is_close(trace, a, b, rtol, atol, equal_nan)
    result = arrays.reduce(trace, Op.MIN, result) if isinstance(result, Array) else result
    return result if scalars.is_cupy_number(result) else scalars.apply(trace, bool, [result])


def _first_that_holds(*terms: Term) -> Term:
    """Takes conditions, each followed by its choice, and then the default."""
    return select(terms[0], terms[1], _first_that_holds(*terms[2:])) if terms[1:] else terms[0]


def _common_type(trace: Trace, values: Sequence[Value]) -> DType:
    def sample(value: Value) -> Any:
        dtype = _dtype(trace, value)
        flavours = {Flavour.NUMPY} if isinstance(value, Array) else scalars.kind_of(value)[1]
        if len(flavours) > 1:
            raise Unsupported("the type of the result depends on the data")
        return scalars.python_type(dtype, min(flavours))(0)

    dtype = DType.of(np.result_type(*map(sample, values)))
    assert dtype is not None
    return dtype


def _select(trace: Trace, condlist: Value, choicelist: Value, default: Value = 0) -> Value:
    conditions, choices = heap.items(trace, condlist), heap.items(trace, choicelist)
    if not 0 < len(conditions) == len(choices) <= _MOST_CHOICES:
        raise Unsupported(f"`select` is captured for 1 to {_MOST_CHOICES} conditions, each with its choice")
    is_mask = [isinstance(each, Array) and _dtype(trace, each) is DType.BOOL for each in conditions]
    if not all(is_mask) or not all(each.view.shape for each in conditions):
        raise Unsupported("`select` is captured only for arrays of truths")
    dtype = _common_type(trace, [*choices, default])
    pairs = zip(conditions, choices, strict=True)
    operands = [elementwise.number_if_element(trace, each) for pair in (*pairs, [default]) for each in pair]
    dtypes = [DType.BOOL, dtype] * len(conditions) + [dtype]
    result = elementwise.evaluate(trace, Formula("select", _first_that_holds), operands, dtypes, dtype)
    return layouts.in_c_order(trace, result)


def _polynomial(trace: Trace, p: Value, x: Value) -> Value:
    """`np.polyval`, by Horner's rule."""
    coefficients = [_as_numpys(trace, each) for each in python_functions.iterate(trace, p)]
    if not 0 < len(coefficients) <= 64 or any(isinstance(each, Array) for each in coefficients):
        raise Unsupported("`polyval` is captured for 1 to 64 numbers")
    dtype, x = _common_type(trace, coefficients), _as_numpys(trace, x)
    result: Value = _dtype(trace, x).numpy.type(0)
    for each in coefficients:
        coefficient = each if _dtype(trace, each) is dtype else scalars.apply(trace, dtype.numpy.type, [each])
        product = elementwise.operate(trace, np.multiply, [result, x])
        result = elementwise.operate(trace, np.add, [product, coefficient])
    return result


def _divide_with_rest(trace: Trace, dividend: Value, divisor: Value, /) -> tuple[Value, Value]:
    quotient = elementwise.operate(trace, np.floor_divide, [dividend, divisor])
    return quotient, elementwise.operate(trace, np.remainder, [dividend, divisor])


def _divmod(trace: Trace, dividend: Value, divisor: Value, /) -> Value:
    """Python's own. Its error for a divisor of zero is not that of `//`, so that must be ruled out."""
    operands = [dividend, divisor]
    if not any(isinstance(each, Array | Number) for each in operands):
        return scalars.apply(trace, divmod, operands)
    if any(isinstance(each, Array) for each in operands):
        return _divide_with_rest(trace, *operands)
    if isinstance(divisor, Number) or not scalars.truth(trace, divisor):
        return scalars.apply(trace, divmod, operands)
    return tuple(scalars.apply(trace, function, operands) for function in (operator.floordiv, operator.mod))


def _fraction(x: Term) -> Term:
    fraction = call(Op.COPYSIGN, select(call(Op.ISINF, x), 0, x - call(Op.TRUNC, x)), x)
    return select(x.equals(0), x, fraction)  # for its derivative at 0


def _fraction_and_whole(trace: Trace, x: Value, /) -> tuple[Value, Value]:
    return _of_floats(trace, Formula("modf", _fraction), x), elementwise.operate(trace, np.trunc, [x])


FUNCTIONS: dict[Any, Handler] = {
    np.sinc: partial(_unary, np.sinc, Formula("sinc", _sinc), None),
    np.isposinf: partial(_unary, np.isposinf, Formula("isposinf", _equals, (math.inf,)), DType.BOOL),
    np.isneginf: partial(_unary, np.isneginf, Formula("isneginf", _equals, (-math.inf,)), DType.BOOL),
    np.fix: lambda trace, x: elementwise.operate(trace, np.trunc, [x]),
    np.round: _round,
    np.around: _round,
    np.clip: _clip,
    np.nan_to_num: _nan_to_num,
    np.isclose: _is_close,
    np.allclose: _all_close,
    np.select: _select,
    np.polyval: _polynomial,
    np.divmod: _divide_with_rest,
    divmod: _divmod,
    np.modf: _fraction_and_whole,
}
METHODS: dict[str, Handler] = {"round": _round, "clip": _clip_method}
