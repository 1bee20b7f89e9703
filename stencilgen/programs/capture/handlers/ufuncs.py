"""Captures calls of NumPy's universal functions, with their `out`, `where` and `dtype`."""

from collections.abc import Sequence

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, elementwise
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Unsupported, Value


def call(trace: Trace, ufunc: np.ufunc, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    operands, outputs = list(arguments[: ufunc.nin]), tuple(arguments[ufunc.nin :])
    if "out" in keywords and not outputs:
        out = keywords.pop("out")
        outputs = heap.items(trace, out) if heap.type_of(out) is tuple else (out,)
    mask, dtype = keywords.pop("where", True), keywords.pop("dtype", None)
    if keywords or len(operands) < ufunc.nin or len(outputs) > 1 or ufunc.nout > 1:
        raise Unsupported(f"`{ufunc.__name__}` is given arguments that are not captured")
    if dtype is not None:
        operands = _in_type(trace, ufunc, operands, dtype)
    target = outputs[0] if outputs else None
    if mask is not True:
        return _where(trace, ufunc, operands, target, mask)
    result = elementwise.operate(trace, ufunc, operands)
    return result if target is None else elementwise.store(trace, target, result)


def _where(trace: Trace, ufunc: np.ufunc, operands: list[Value], target: Value, mask: Value) -> Array:
    """Changes only the elements of `target` where `mask` holds."""
    are_arrays = isinstance(target, Array) and isinstance(mask, Array)
    if not are_arrays or arrays.device_of(trace, target) is not Device.CPU:
        raise Unsupported("`where` is captured only as one of NumPy's arrays, and with `out`")
    if arrays.dtype_of(trace, mask) is not DType.BOOL:
        raise Unsupported("it raises TypeError")
    if ufunc is np.power and elementwise.types_of(trace, ufunc, operands)[0].is_int:
        raise Unsupported("an integer power may raise")
    result, dtype = elementwise.operate(trace, ufunc, operands), arrays.dtype_of(trace, target)
    if not isinstance(result, Array) or not np.can_cast(
        arrays.dtype_of(trace, result).numpy, dtype.numpy, "same_kind"
    ):
        raise Unsupported("`where` is captured only for a result that `out` can take as it is")
    merged = elementwise.where(trace, mask, elementwise.convert(trace, result, dtype), target)
    return elementwise.store(trace, target, merged)


def _in_type(trace: Trace, function: np.ufunc, operands: list[Value], dtype: Value) -> list[Value]:
    """The operands of a call with `dtype=`, converted so that it computes the same without that."""
    wanted = DType.of(heap.constant_call(np.dtype, heap.plain(trace, dtype)))
    letter = wanted.numpy.char if wanted else ""
    if not (wanted and wanted.is_float and f"{letter * function.nin}->{letter}" in function.types):
        raise Unsupported(f"`{function.__name__}` is captured with `dtype` only for floats")

    def converted(operand: Value) -> Value:
        operand = elementwise.number_if_element(trace, operand)
        if not isinstance(operand, Array):
            return scalars.apply(trace, wanted.numpy.type, [operand])
        return elementwise.convert(trace, operand, wanted)

    return list(map(converted, operands))
