"""Operators and universal functions on complex values, as a formula for each part of the result."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.handlers import library_calls
from stencilgen.programs.capture.ndarrays import arrays, complexes, elementwise, selections
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.operations import UFUNCS, Formula
from stencilgen.programs.capture.numbers.terms import Term, call, select
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    Complex,
    Flavour,
    NotStatic,
    Number,
    Object,
    Selection,
    Unsupported,
    Value,
)
from stencilgen.runtime.arrays.complex_parts import COMPLEX_TYPES, PART_TYPES

Parts = tuple[Term, ...]
"""Those of a complex result, or just one for a real result."""


def _product(a: Term, b: Term, c: Term, d: Term) -> Parts:
    return a * c - b * d, a * d + b * c


def _quotient(a: Term, b: Term, c: Term, d: Term) -> Parts:
    """(a + ib) / (c + id) by Smith's method, which squares nothing that could overflow."""
    is_flat = abs(c) >= abs(d)
    larger, smaller = select(is_flat, c, d), select(is_flat, d, c)
    ratio = smaller / larger
    is_by_zero = c.equals(0) & d.equals(0)
    scale = 1 / select(is_by_zero, 0, larger + smaller * ratio)
    real = select(is_by_zero, a, select(is_flat, a + b * ratio, a * ratio + b))
    imag = select(is_by_zero, b, select(is_flat, b - a * ratio, b * ratio - a))
    return real * scale, imag * scale


def _exponential(a: Term, b: Term) -> Parts:
    # A size that would overflow by itself is applied in two halves.
    is_large = a > 80
    size = call(Op.EXP, select(is_large, a * 0.5, a))
    rest = select(is_large, size, 1)
    has_no_angle = call(Op.ISINF, a) & ~call(Op.ISFINITE, b)
    real = select(has_no_angle, size, size * call(Op.COS, b) * rest)
    imag = select(has_no_angle & (a < 0), 0, size * call(Op.SIN, b) * rest)
    return real, select(b.equals(0) & call(Op.ISNAN, imag), b, imag)


_FORMULAS: dict[np.ufunc, Callable[..., Parts]] = {
    np.add: lambda a, b, c, d: (a + c, b + d),
    np.subtract: lambda a, b, c, d: (a - c, b - d),
    np.multiply: _product,
    np.divide: _quotient,
    np.negative: lambda a, b: (-a, -b),
    np.positive: lambda a, b: (a, b),
    np.conjugate: lambda a, b: (a, -b),
    np.square: lambda a, b: _product(a, b, a, b),
    np.exp: _exponential,
    np.absolute: lambda a, b: (call(Op.HYPOT, a, b),),
    np.equal: lambda a, b, c, d: (a.equals(c) & b.equals(d),),
    np.not_equal: lambda a, b, c, d: (a.differs(c) | b.differs(d),),
    np.isnan: lambda a, b: (call(Op.ISNAN, a) | call(Op.ISNAN, b),),
    np.isinf: lambda a, b: (call(Op.ISINF, a) | call(Op.ISINF, b),),
    np.isfinite: lambda a, b: (call(Op.ISFINITE, a) & call(Op.ISFINITE, b),),
}


def _one_part(function: Callable[..., Parts], part: int, *terms: Term) -> Term:
    return function(*terms)[part]


def operate(trace: Trace, function: Any, operands: Sequence[Value]) -> Value:
    """One of Python's operators or NumPy's universal functions, with a complex operand."""
    if not all(
        isinstance(each, Array | Selection) or scalars.is_number(each) or complexes.is_complex(each)
        for each in operands
    ):
        raise Unsupported(f"`{function.__name__}` is given something other than arrays and numbers")
    if not any(isinstance(each, Array | Selection | Number | Complex) for each in operands):
        return on_known_numbers(trace, function, operands)
    ufunc = UFUNCS.get(function, function)
    is_pythons = function is not ufunc and _are_pythons(trace, operands)
    if ufunc is np.power and not is_pythons and _is_two(trace, operands[1]):
        ufunc, operands = np.square, operands[:1]
    if is_pythons:
        _require_no_error(trace, ufunc, operands)
    if ufunc not in _FORMULAS:
        return library_calls.call(trace, function, operands, {})
    part, result = common_types(trace, ufunc, operands)
    values = evaluate(trace, ufunc.__name__, _FORMULAS[ufunc], split(trace, operands), part, result)
    if is_pythons:
        values = [scalars.number(each.atom, Flavour.PYTHON) for each in values]
    return complexes.paired(trace, *values) if result in PART_TYPES else values[0]


def evaluate(
    trace: Trace,
    name: str,
    function: Callable[..., Parts],
    operands: Sequence[Value],
    part: DType,
    result: np.dtype[Any],
) -> list[Value]:
    """Each part of a result, from real operands that are converted to `part`."""
    dtype, dtypes = PART_TYPES.get(result) or DType.of(result), [part] * len(operands)
    assert dtype is not None
    formulas = [Formula(name, _one_part, (function, n)) for n in range(2 if result in PART_TYPES else 1)]
    parts = (
        functools.partial(elementwise.evaluate, trace, each, dtypes=dtypes, result=dtype) for each in formulas
    )
    is_masked = selections.is_among(operands)
    return [selections.mapped(trace, each, operands) if is_masked else each(operands) for each in parts]


def split(trace: Trace, operands: Sequence[Value]) -> list[Value]:
    """The real and the imaginary part of each operand."""
    pairs = (
        complexes.parts_of(trace, each) if complexes.is_complex(each) else (each, 0.0) for each in operands
    )
    return [elementwise.number_if_element(trace, part) for pair in pairs for part in pair]


def on_known_numbers(trace: Trace, function: Any, operands: Sequence[Value]) -> Value:
    """Calls a function now, or in the guards."""
    if not any(isinstance(each, Object) for each in operands):
        return heap.constant(trace, heap.constant_call(function, *operands))
    found = trace.guards.read("{}(" + "{}, " * len(operands) + ")", function, *operands)
    if not (scalars.is_number(found) or complexes.is_complex(found)):
        raise Unsupported(f"it makes {heap.described(found)}")
    return found


def _is_two(trace: Trace, exponent: Value) -> bool:
    return (
        heap.type_of(exponent) in (int, float)
        and scalars.truth(trace, scalars.apply(trace, operator.eq, [exponent, 2])) is True
    )


def _real_of(trace: Trace, value: Value) -> Value:
    """The array or the number that has the type of a value's real part."""
    real = complexes.part_of(trace, value, "real") if complexes.is_complex(value) else value
    return real.data if isinstance(real, Selection) else real


def _flavours(trace: Trace, value: Value) -> frozenset[Flavour]:
    real = _real_of(trace, value)
    return frozenset({Flavour.NUMPY}) if isinstance(real, Array) else scalars.kind_of(real)[1]


def _are_pythons(trace: Trace, operands: Sequence[Value]) -> bool:
    """Whether all are Python's own numbers, so that an operator gives one too."""
    mixes = itertools.product(*(_flavours(trace, each) for each in operands))
    answer, *others = {max(mix) is Flavour.PYTHON for mix in mixes}
    if others:
        raise NotStatic("the type of a number depends on the data")
    return answer


def _require_no_error(trace: Trace, ufunc: np.ufunc, operands: Sequence[Value]) -> None:
    """Python's own complex numbers raise where NumPy's give infinity."""
    is_safe = ufunc in _FORMULAS
    if ufunc is np.divide:
        divisor = operands[1]
        is_safe = not isinstance(divisor, Number | Complex) and scalars.truth(trace, divisor) is True
    if not is_safe:
        raise NotStatic(
            f"`{ufunc.__name__}` may raise for a complex number that only the running program knows"
        )


def common_types(trace: Trace, ufunc: np.ufunc, operands: Sequence[Value]) -> tuple[DType, np.dtype[Any]]:
    """The type of the parts that NumPy computes in, and that of its result."""

    def options(value: Value) -> Sequence[Any]:
        is_complex, real = complexes.is_complex(value), _real_of(trace, value)
        dtype = arrays.dtype_of(trace, real) if isinstance(real, Array) else scalars.kind_of(real)[0]
        strong = COMPLEX_TYPES[dtype] if is_complex else dtype.numpy
        weak = complex if is_complex else float  # beside a complex value, integers act as floats do
        return [weak if flavour is Flavour.PYTHON else strong for flavour in _flavours(trace, value)]

    def resolved(mix: tuple[Any, ...]) -> tuple[np.dtype[Any], ...]:
        types: tuple[np.dtype[Any], ...] = heap.constant_call(ufunc.resolve_dtypes, (*mix, None))
        return types

    types, *others = set(map(resolved, itertools.product(*map(options, operands))))
    if others:
        raise NotStatic("the type of the result depends on the data")
    return PART_TYPES[types[0]], types[-1]


def assign(trace: Trace, target: Complex, value: Value, set_part: Callable[[Array, Value], None]) -> None:
    """Stores a real or a complex value, by storing each of its parts."""
    parts = complexes.parts_of(trace, value) if complexes.is_complex(value) else (value, 0.0)
    for own, part in zip(target.parts, parts, strict=True):
        set_part(own, part)


def store(trace: Trace, target: Value, result: Value) -> Value:
    """Copies a result into an existing array, as `out=` and `+=` do. Either may be real."""
    if not isinstance(target, Complex):
        return elementwise.store(trace, target, result)
    if (
        isinstance(target.real, Selection)
        and isinstance(result, Complex)
        and selections.is_among(result.parts)
    ):
        for own, part in zip(target.parts, result.parts, strict=True):
            elementwise.store(trace, own.data, part.data)
        return target
    if not complexes.is_array(target) or not (isinstance(result, Array) or complexes.is_array(result)):
        raise Unsupported("it changes an array without dimensions")
    assign(trace, target, result, lambda own, part: arrays.assign(trace, own, part))
    return target
