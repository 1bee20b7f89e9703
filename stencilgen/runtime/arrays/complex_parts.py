"""Turns complex arrays into the real ones that programs work on, and back. Any may be NumPy's or CuPy's."""

from typing import Any

import numpy as np

from stencilgen.ir.types import DType
from stencilgen.runtime import cuda

COMPLEX_TYPES: dict[DType, np.dtype[Any]] = {
    DType.FLOAT32: np.dtype(np.complex64),
    DType.FLOAT64: np.dtype(np.complex128),
}
PART_TYPES = {whole: part for part, whole in COMPLEX_TYPES.items()}


def as_pairs(array: Any) -> Any:
    """A view of a complex array with one more axis, for the two parts. A real array stays as it is."""
    if array.dtype not in PART_TYPES:
        return array
    part = PART_TYPES[array.dtype]
    if isinstance(array, np.ndarray):
        return array[..., None].view(part.numpy)
    return cuda.cupy().ndarray((*array.shape, 2), part.numpy, array.data, (*array.strides, part.size))


def as_complex(pairs: Any) -> Any:
    """The reverse of `as_pairs`."""
    if pairs.dtype in PART_TYPES:
        return pairs
    dtype = _complex_type(pairs)
    if isinstance(pairs, np.ndarray):
        return pairs.view(dtype)[..., 0]
    return cuda.cupy().ndarray(pairs.shape[:-1], dtype, pairs.data, pairs.strides[:-1])


def joined(real: Any, imag: Any) -> Any:
    """A new complex array or number with these parts. An array is laid out as they are."""
    if type(real) is float:
        return complex(real, imag)
    if isinstance(real, np.generic):
        return _complex_type(real).type(complex(float(real), imag))
    library = np if isinstance(real, np.ndarray) else cuda.cupy()
    made = library.empty_like(real, dtype=_complex_type(real))
    pairs = as_pairs(made)
    pairs[..., 0], pairs[..., 1] = real, imag
    return made


def _complex_type(part: Any) -> np.dtype[Any]:
    return np.result_type(part.dtype, np.complex64)
