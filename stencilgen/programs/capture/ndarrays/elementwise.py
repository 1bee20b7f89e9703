"""Operations on whole arrays. Each becomes a stencil of one statement, and planning fuses them."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stencilgen.compiler.passes.unfold_powers import unfold_powers
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, index_ranges, layouts, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.operations import UFUNCS, Formula, formula_of, loop_types, same
from stencilgen.programs.capture.numbers.terms import Term, call, select
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Flavour, Mixed, Number, Object, Unsupported, Value

_DIVISIONS = {np.remainder: Op.MOD, np.floor_divide: Op.FLOOR_DIV}


def operate(trace: Trace, function: Any, operands: Sequence[Value]) -> Value:
    """An operator or one of NumPy's functions, on arrays, numbers or both."""
    operands = _with_numbers(trace, operands)
    if not any(isinstance(each, Array) for each in operands):
        return scalars.apply(trace, function, operands)
    ufunc = UFUNCS.get(function)
    if ufunc is None or len(operands) != ufunc.nin:
        raise Unsupported(f"`{function.__name__}` is not captured for arrays")
    dtype, result = types_of(trace, ufunc, operands)
    formula = formula_of(ufunc, dtype)
    if formula is None:
        raise Unsupported(f"`{ufunc.__name__}` is not captured for {dtype}")
    if ufunc is np.power and dtype.is_int:
        _require_natural(trace, operands)
    if ufunc is np.power and _is_special_exponent(trace, operands[1], dtype):
        scalars.converted(trace, operands[1], dtype)  # which must fit
        exponent, operands = heap.plain(trace, operands[1]), operands[:1]
        formula = Formula("power", _constant_power, (exponent,))
        if exponent == 0.5 and function is operator.pow and trace.device is not Device.GPU:
            formula = Formula("power", call, (Op.SQRT,))  # as NumPy does
    if ufunc in _DIVISIONS and dtype.is_int and _is_fixed_divisor(trace, operands[1]):
        scalars.converted(trace, operands[1], dtype)  # which must fit
        formula = Formula(
            formula.name, _by_constant, (_DIVISIONS[ufunc], int(heap.plain(trace, operands[1])))
        )
        operands = operands[:1]
    return evaluate(trace, formula, operands, [dtype] * len(operands), result)


def _is_fixed_divisor(trace: Trace, divisor: Value) -> bool:
    """Whether an integer goes into its kernel, where the compiler multiplies in place of dividing."""
    is_setting = (
        isinstance(divisor, Object) and trace.has_python and not index_ranges.is_changing(trace, divisor)
    )
    return is_setting or type(divisor) is int


def _by_constant(op: Op, divisor: int, dividend: Term) -> Term:
    return call(op, dividend, divisor)


def _constant_power(exponent: float, base: Term) -> Term:
    """A small whole power is a product, whose roundings are within a library's error."""
    if exponent in (-3, -2, *range(3, 9)) and base.dtype.is_float:
        return Term(unfold_powers(call(Op.POW, base, exponent).expr, strict=False))
    return call(Op.POW, base, exponent)


def _require_natural(trace: Trace, operands: Sequence[Value]) -> None:
    """NumPy raises for a negative power of an integer. CuPy truncates it, as the operator does."""
    given = [each for each in operands if isinstance(each, Array)]
    if arrays.device_of(trace, given[0]) is Device.CPU and all(each.view.size for each in given):
        exponent = operands[1]
        least = arrays.reduce(trace, Op.MIN, exponent) if isinstance(exponent, Array) else exponent
        scalars.require_natural_exponent(trace, least)


def _is_special_exponent(trace: Trace, exponent: Value, dtype: DType) -> bool:
    """Whether an exponent gets a kernel of its own. Others may change from call to call."""
    if isinstance(exponent, Object) and dtype.is_float:
        return trace.guards.holds("{} in (-1, 0.5, 1, 2, 3, 4, 5)", exponent)
    return not isinstance(exponent, Array | Number | Mixed)


def number_if_element(trace: Trace, value: Value) -> Value:
    return arrays.element(trace, value) if isinstance(value, Array) and not value.view.shape else value


def _with_numbers(trace: Trace, operands: Sequence[Value]) -> list[Value]:
    """Makes numbers of arrays without dimensions. Beside a larger one on a GPU they stay, to save a wait."""
    if any(
        isinstance(a, Array) and a.view.shape and arrays.device_of(trace, a) is Device.GPU for a in operands
    ):
        return list(operands)
    return [number_if_element(trace, each) for each in operands]


def with_an_axis(array: Array) -> Array:
    """A view that has at least one dimension, so that arithmetic on it gives an array."""
    return (
        array
        if array.view.shape
        else replace(array, view=views.rearranged(array.view, [None]), is_whole=False)
    )


def where(trace: Trace, *operands: Value) -> Array:
    given = _with_numbers(trace, operands)
    if len(given) != 3 or not any(isinstance(each, Array) for each in given):
        raise Unsupported("`where` is captured for three operands, with an array among them")
    dtype = types_of(trace, np.maximum, given[1:])[0]
    return _run(trace, Formula("where", select), given, [DType.BOOL, dtype, dtype], dtype)


def convert(trace: Trace, array: Array, dtype: DType) -> Array:
    return _run(trace, Formula("convert", same), [array], [dtype], dtype)


def evaluate(
    trace: Trace, formula: Formula, operands: Sequence[Value], dtypes: Sequence[DType], result: DType
) -> Value:
    """A formula of arrays and numbers, each converted to its one of `dtypes`. Numbers alone give a number."""
    if any(isinstance(each, Array) for each in operands):
        return _run(trace, formula, operands, dtypes, result)
    return scalars.evaluate(trace, formula, operands, dtypes, result)


def store(trace: Trace, target: Value, result: Value) -> Array:
    """Copies a result into an existing array, as `out=` and `+=` do."""
    if not isinstance(target, Array) or not isinstance(result, Array):
        raise Unsupported("it changes an array without dimensions")
    given, wanted = (arrays.dtype_of(trace, each).numpy for each in (result, target))
    if not np.can_cast(given, wanted, "same_kind"):
        raise Unsupported("it raises TypeError")
    arrays.assign(trace, target, result)
    return target


def types_of(trace: Trace, ufunc: np.ufunc, operands: Sequence[Value]) -> tuple[DType, DType]:
    """The type that NumPy computes a function in, and that of its result."""
    options = []
    for operand in operands:
        if isinstance(operand, Array):
            options.append({(arrays.dtype_of(trace, operand), False)})
        elif scalars.is_any_number(operand):
            kinds = map(
                scalars.kind_of, (operand.low, operand.high) if isinstance(operand, Mixed) else [operand]
            )
            options.append(
                {(dtype, each is Flavour.PYTHON) for dtype, flavours in kinds for each in flavours}
            )
        else:
            raise Unsupported(f"it combines an array with {heap.described(operand)}")
    first, *others = {loop_types(ufunc, mix) for mix in itertools.product(*options)}
    if others:
        raise Unsupported("the type of the result depends on the data")
    return first


def _run(
    trace: Trace,
    formula: Formula,
    operands: Sequence[Value],
    dtypes: Sequence[DType],
    result: DType,
) -> Array:
    given = [each for each in operands if isinstance(each, Array)]
    shape = heap.constant_call(np.broadcast_shapes, *(each.view.shape for each in given))
    device = arrays.device_of(trace, given[0])
    if device is Device.CPU:
        trace.require_quiet()

    def term(operand: Value, dtype: DType) -> Term:
        if isinstance(operand, Array):
            return Term(reading.over(trace, operand, shape)).astype(dtype)
        return Term(expressions.given(scalars.converted(trace, operand, dtype)))

    value = formula.of(*map(term, operands, dtypes)).astype(result)
    orders = {arrays.order_of(trace, each.view) for each in given if each.view.shape == shape}
    keeps_order = device is Device.CPU or all(_has_fortran_order(trace, each.view) for each in given)
    order = orders.pop() if keeps_order and len(orders) == 1 else range(len(shape))
    order = layouts.of_elementwise(trace, given, shape, order)
    return arrays.computed(trace, formula.name, value.expr, shape, device, order)


def _has_fortran_order(trace: Trace, view: Any) -> bool:
    """The one order that CuPy's results keep. For any other they get C's."""
    fortran = views.dense_strides(view.shape, range(len(view.shape))[::-1])
    return views.strides_of(view, trace.buffers[view.slot]) == fortran
