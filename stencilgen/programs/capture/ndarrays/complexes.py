"""Complex arrays and numbers, which a program holds as pairs of real ones, so that the IR stays real.

The caller's arrays and a library's are *interleaved*: one buffer has both parts along its last axis.
Any other has a buffer for each part, which suits vectors, and the two are joined if Python needs the array.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.program import Dim, View
from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    Complex,
    Object,
    Selection,
    Unsupported,
    Value,
    interleaved,
)
from stencilgen.runtime.arrays.complex_parts import COMPLEX_TYPES

NUMBER_TYPES = (complex, np.complex64, np.complex128)


def is_complex(value: Value) -> bool:
    return isinstance(value, Complex) or heap.type_of(value) in NUMBER_TYPES


def is_array(value: Value) -> bool:
    """True for a complex array."""
    return isinstance(value, Complex) and isinstance(value.real, Array)


def part_of(trace: Trace, value: Value, name: str) -> Value:
    """`real` or `imag` of a complex value. The guards read that of a number which they know."""
    return trace.guards.attribute(value, name) if isinstance(value, Object) else getattr(value, name)


def parts_of(trace: Trace, value: Value) -> tuple[Value, Value]:
    """Both parts of a complex value, as arrays or as numbers of the running program."""
    if isinstance(value, Complex):
        return value.parts
    real, imag = (scalars.lift(trace, part_of(trace, value, name)) for name in ("real", "imag"))
    return real, imag


def dtype_of(trace: Trace, value: Complex) -> np.dtype[Any]:
    return COMPLEX_TYPES[arrays.dtype_of(trace, value.real) if is_array(value) else value.real.dtype]


def paired(trace: Trace, real: Value, imag: Value) -> Complex:
    """The complex value whose parts one operation has given, such as two new arrays or two views."""
    if isinstance(real, Selection):
        return Complex(real, imag)
    if not isinstance(real, Array):
        return Complex(scalars.lift(trace, real), scalars.lift(trace, imag))
    if arrays.dtype_of(trace, real) is not arrays.dtype_of(trace, imag):
        raise Unsupported("the parts of a complex array would have different types")
    slots = real.view.slot, imag.view.slot
    for origin in (trace.origins[slot] for slot in slots if slots[0] != slots[1]):
        if origin.given or origin.complex_slots not in (None, slots):
            raise Unsupported("the parts of a complex array would lie in unrelated arrays")
        origin.complex_slots = slots
    return Complex(real, imag, real.is_whole)


def allocate_interleaved(
    trace: Trace, like: str, part: DType, shape: tuple[int, ...], order: Sequence[int], device: Device
) -> Complex:
    if len(shape) >= heap.MOST_DIMENSIONS:
        raise Unsupported("the array has too many dimensions")
    pairs = arrays.allocate(trace, like, part, (*shape, 2), (*order, len(shape)), device)
    origin = trace.origins[pairs.view.slot]
    origin.is_interleaved = origin.keeps_layout = True
    return interleaved(pairs)


def is_interleaved(trace: Trace, array: Complex) -> bool:
    view: View = array.real.view
    return trace.origins[view.slot].is_interleaved


def is_contiguous(trace: Trace, array: Complex) -> bool:
    """Whether NumPy would have its elements without gaps in C's order."""
    root = reading.root_of(trace, array.real).view.slot
    return arrays.is_spaced(trace, array.real, 2 if trace.origins[root].is_interleaved else 1)


def view_of_pairs(trace: Trace, array: Complex) -> View:
    """The view of an interleaved array that has both parts, along one more axis."""
    real, _ = (trace.view(part) for part in array.parts)
    return View(real.slot, (*real.dims[:-1], Dim(0, 1, len(real.shape))), (*real.shape, 2))


def view_of_whole(trace: Trace, array: Complex) -> View:
    """Which elements it has of the whole complex array that Python is given."""
    view: View = array.real.view
    return view._replace(dims=view.dims[:-1]) if is_interleaved(trace, array) else view
