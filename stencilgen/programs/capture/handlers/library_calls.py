"""Captures FFTs, dense linear algebra and the like, as steps that call the library itself.

A trial on sample arrays tells the shape, type and layout of the result, so no function needs its own rule.
"""

import functools
import operator
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.program import Atom, LibraryArray, LibraryCall
from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap, regions
from stencilgen.programs.capture.handlers.invocations import (
    ArraySpec,
    Constant,
    Invocation,
    NumberSpec,
    SequenceSpec,
)
from stencilgen.programs.capture.ndarrays import arrays, complexes
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Failure, Trace
from stencilgen.programs.capture.values import (
    Array,
    Complex,
    NotStatic,
    Number,
    Object,
    Selection,
    Unsupported,
    Value,
)
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.complex_parts import PART_TYPES
from stencilgen.runtime.arrays.memory import is_plain_array
from stencilgen.runtime.plans.library_calls import raise_latest_error

_TRANSFORMS = """
    fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn
    dct idct dst idst dctn idctn dstn idstn fftshift ifftshift
"""
_PRODUCTS = "dot vdot inner outer tensordot einsum kron cross convolve correlate trace"
_OF_SERIES = """
    sort argsort searchsorted interp median prod cumsum cumprod var std trapezoid triu tril
    nansum nanmean nanmin nanmax nanstd
"""
_FILTERS = """
    convolve correlate convolve1d correlate1d laplace sobel gaussian_filter gaussian_filter1d
    uniform_filter uniform_filter1d median_filter minimum_filter maximum_filter map_coordinates
"""
_NEVER_RAISE = frozenset(f"{_TRANSFORMS} {_PRODUCTS} {_OF_SERIES} laplace convolve2d norm det".split())
"""Whatever their arrays hold."""
_MODULES = {
    ("numpy", "cupy"): f"{_PRODUCTS} {_OF_SERIES} eye identity",
    ("numpy",): "average percentile quantile unwrap cov corrcoef diag logspace hanning hamming",
    ("scipy.ndimage",): _FILTERS,
    ("scipy.signal",): "convolve correlate convolve2d correlate2d fftconvolve",
    ("scipy.integrate",): "trapezoid cumulative_trapezoid simpson",
    (
        "numpy.fft",
        "scipy.fft",
        "scipy.fftpack",
        "cupy.fft",
        "cupyx.scipy.fft",
    ): f"{_TRANSFORMS} fftfreq rfftfreq",
    ("numpy.linalg", "cupy.linalg"): "solve inv pinv det cholesky norm matrix_power eigvalsh",
    ("scipy.linalg", "cupyx.scipy.linalg"): """
        solve solve_banded solve_triangular lu_factor lu_solve cho_solve cholesky inv det expm
    """,
}
"""The functions that change nothing, and whose results' shapes and types do not depend on the data."""
_HOMES: dict[str, list[str]] = {}
for _modules, _names in _MODULES.items():
    for _name in _names.split():
        _HOMES.setdefault(_name, []).extend(_modules)
_HOMES_OF_UFUNCS = ("numpy", "cupy", "scipy.special")
_REFUSED_KEYWORDS = ("out", "where", "plan", "overwrite")


def is_known(function: Any) -> bool:
    """Whether it is one of those functions, or a universal function of NumPy, CuPy or SciPy."""
    return home_of(function) is not None


def home_of(function: Any) -> str | None:
    """The module that has such a function."""
    name = str(getattr(function, "__name__", "")).removeprefix("cupy_")
    homes = _HOMES_OF_UFUNCS if _is_universal(function) else _HOMES.get(name, ())
    return next((each for each in homes if getattr(sys.modules.get(each), name, None) is function), None)


def _is_universal(function: Any) -> bool:
    return type(function).__name__ == "ufunc"


def is_matrix_product(function: Any, operands: Sequence[Value]) -> bool:
    has_matrix = any(isinstance(each, Array) and len(each.view.shape) > 1 for each in operands)
    return has_matrix and function in (operator.matmul, np.matmul, np.dot)


class _Trial(NamedTuple):
    results: tuple[ArraySpec, ...]
    is_tuple: bool
    takes_out: bool


def call(trace: Trace, function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    name = function.__name__.removeprefix("cupy_")
    if _is_universal(function) and not keywords and all(map(_is_known_number, arguments)):
        return scalars.apply(trace, function, arguments)
    if not trace.has_python or trace.distribution:
        raise Unsupported(f"it calls `{name}`, and no plan for a bundle or a grid can call a library")
    # A flag without its name may be one that lets the function overwrite an argument.
    has_flag = any(heap.type_of(each) is bool for each in arguments) and not _is_universal(function)
    if has_flag or any(
        key.startswith(_REFUSED_KEYWORDS) and each is not False for key, each in keywords.items()
    ):
        raise Unsupported(f"`{name}` is given arguments that are not captured")
    trace.takes_grids = False
    is_elementwise = _is_universal(function) or function in (operator.pow, operator.matmul)
    operands = _Operands(trace, takes_integers=is_elementwise)
    positional = tuple(map(operands.spec_of, arguments))
    invocation = Invocation(
        function, positional, tuple((k, operands.spec_of(v)) for k, v in keywords.items())
    )
    trial = _try_out(invocation)
    if not operands.sources and not trial.is_tuple and not trial.results[0].shape:  # as `np.prod(shape)`
        return heap.constant(trace, invocation.result(()))
    on_cpu = trial.results[0].device is Device.CPU
    if on_cpu:
        trace.require_quiet()
    # CuPy's solvers do not wait for the device, and so raise nothing.
    may_raise = on_cpu and not is_elementwise and name not in _NEVER_RAISE
    if may_raise:
        regions.require_unnoticed(trace, (Exception,), f"`{name}`")

    results = [_allocate(trace, name, spec) for spec in trial.results]
    targets = tuple(_library_array(trace, each) for each in results)
    succeeded = trace.variable("succeeded", DType.BOOL) if may_raise else None
    invoke = replace(invocation, takes_out=trial.takes_out, results=trial.results)
    settings = repr((getattr(function, "__module__", ""), invocation.arguments, invocation.keywords))
    trace.emit(
        LibraryCall(name, settings, invoke, tuple(operands.sources), targets, succeeded, span=trace.span)
    )
    if succeeded:
        regions.stop_unless(trace, succeeded, Failure(dict(trace.store), raise_latest_error, (), trace.span))
    values = [
        each if spec.shape else _only_element(trace, each)
        for each, spec in zip(results, trial.results, strict=True)
    ]
    return tuple(values) if trial.is_tuple else values[0]


def _is_known_number(value: Value) -> bool:
    return scalars.is_number(value) and not isinstance(value, Number)


class _Operands:
    """Collects the sources of a call. An integer may set the result's shape, unless it `takes_integers`."""

    def __init__(self, trace: Trace, takes_integers: bool) -> None:
        self.sources: list[LibraryArray | Atom] = []
        self._trace, self._takes_integers = trace, takes_integers

    def spec_of(self, value: Value) -> Any:
        trace = self._trace
        if isinstance(value, Array) or complexes.is_array(value):
            return self._array(value)
        if heap.is_sequence(value):
            kind = list if heap.type_of(value) is list else tuple
            return SequenceSpec(kind, tuple(map(self.spec_of, heap.items(trace, value))))
        if complexes.is_complex(value) and not isinstance(getattr(value, "real", None), Selection):
            return self._number(complexes.parts_of(trace, value))
        if isinstance(value, Number | Object) and scalars.is_number(value):
            is_float = scalars.kind_of(value)[0].is_float
            if is_float or (self._takes_integers and isinstance(value, Number)):
                return self._number([scalars.lift(trace, value)])
        constant = heap.flat(trace, value)
        if isinstance(constant, slice) or (callable(constant) and not isinstance(constant, type)):
            raise Unsupported(f"it passes {heap.described(value)} to a library")
        return Constant(repr(constant), constant)

    def _number(self, parts: Sequence[Number]) -> NumberSpec:
        flavour, *others = parts[0].flavours
        if others:
            raise NotStatic("the type of a number depends on the data")
        self.sources += [part.atom for part in parts]
        return NumberSpec(parts[0].dtype, flavour, len(parts) == 2)

    def _array(self, array: Value) -> ArraySpec:
        trace = self._trace
        array = array if isinstance(array, Complex) else arrays.direct(trace, array)
        real = array.real if isinstance(array, Complex) else array
        view, part, device = real.view, arrays.dtype_of(trace, real), arrays.device_of(trace, real)
        if not view.size:
            raise Unsupported("it passes an empty array to a library")
        order = arrays.order_of(trace, view)
        if isinstance(array, Complex) and not complexes.is_interleaved(trace, array):
            made = complexes.allocate_interleaved(trace, "operand", part, view.shape, order, device)
            for target, source in zip(made.parts, array.parts, strict=True):
                arrays.assign(trace, target, source)
            array = made
        self.sources.append(_library_array(trace, array))
        dtype = complexes.dtype_of(trace, array) if isinstance(array, Complex) else part.numpy
        return ArraySpec(dtype, view.shape, order, device)


def _allocate(trace: Trace, name: str, spec: ArraySpec) -> Value:
    """An array for a result. A number gets one of one element."""
    shape, order = (spec.shape, spec.order) if spec.shape else ((1,), (0,))
    if spec.dtype in PART_TYPES:
        return complexes.allocate_interleaved(trace, name, PART_TYPES[spec.dtype], shape, order, spec.device)
    dtype = DType.of(spec.dtype)
    if dtype is None or len(shape) > heap.MOST_DIMENSIONS:
        raise Unsupported(f"`{name}` gives an array that a program cannot hold")
    made = arrays.allocate(trace, name, dtype, shape, order, spec.device)
    trace.origins[made.view.slot].keeps_layout = True
    return made


def _library_array(trace: Trace, array: Value) -> LibraryArray:
    if isinstance(array, Complex):
        return LibraryArray(complexes.view_of_pairs(trace, array), is_complex=True)
    return LibraryArray(trace.view(array))


def _only_element(trace: Trace, array: Value) -> Value:
    if isinstance(array, Complex):
        return complexes.paired(trace, *(arrays.get_item(trace, part, 0) for part in array.parts))
    return arrays.get_item(trace, array, 0)


@functools.lru_cache(maxsize=256)
def _try_out(invocation: Invocation) -> _Trial:
    """Calls the function on samples. If it raises for those, Python makes the real call."""
    samples = invocation.samples()
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        found = heap.constant_call(invocation.result, samples)
        results = found if type(found) is tuple else (found,)
        specs = tuple(_spec_of_result(each, samples) for each in results)
        return _Trial(specs, type(found) is tuple, _takes_out(invocation, samples, found))


def _spec_of_result(result: Any, samples: Sequence[Any]) -> ArraySpec:
    if isinstance(result, np.generic):
        return ArraySpec(result.dtype, (), (), Device.CPU)
    is_on_cpu = isinstance(result, np.ndarray)
    if not is_plain_array(result) or not result.size or (is_on_cpu and not result.shape):
        raise Unsupported(f"the library gives a `{type(result).__name__}` that a program cannot hold")
    library = np if is_on_cpu else cuda.cupy()
    if any(library.may_share_memory(result, each) for each in samples if type(each) is type(result)):
        raise Unsupported("the library gives a view of its argument")
    order = sorted(range(result.ndim), key=lambda axis: -abs(result.strides[axis]))
    return ArraySpec(result.dtype, result.shape, tuple(order), Device.CPU if is_on_cpu else Device.GPU)


def _takes_out(invocation: Invocation, samples: Sequence[Any], expected: Any) -> bool:
    """Whether the function can write its result in place, which saves a copy."""
    if not isinstance(expected, np.ndarray):
        return False
    out = np.zeros_like(expected)
    try:
        invocation.result(samples, out=out)
    except (TypeError, ValueError):
        return False
    return bool(out.any()) and np.array_equal(out, expected)
