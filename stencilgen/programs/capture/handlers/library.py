"""Finds the handler that captures a function or a method of Python, NumPy or CuPy."""

import cmath
import functools
import inspect
import math
import operator
import sys
import time
from collections.abc import Hashable
from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.handlers import (
    array_functions,
    complex_arithmetic,
    complex_functions,
    filters,
    formulas,
    library_calls,
    neighbours,
    python_functions,
    statistics,
    type_tests,
    ufuncs,
)
from stencilgen.programs.capture.keys import indexing
from stencilgen.programs.capture.ndarrays import (
    arrays,
    complexes,
    creation,
    elementwise,
    grids,
    selections,
    shapes,
)
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.operations import UFUNCS
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    Complex,
    FlatIterator,
    Flavour,
    Handler,
    Method,
    NewContainer,
    Number,
    Object,
    Raised,
    Selection,
    Unsupported,
    Value,
)
from stencilgen.programs.distribution import FUNCTIONS as TAKE_FIELDS

_FUNCTIONS = array_functions.FUNCTIONS | python_functions.FUNCTIONS | type_tests.FUNCTIONS
_FUNCTIONS |= formulas.FUNCTIONS | complex_functions.FUNCTIONS | creation.FUNCTIONS | indexing.FUNCTIONS
_FUNCTIONS |= neighbours.FUNCTIONS | shapes.FUNCTIONS | statistics.FUNCTIONS | {np.matmul: statistics.dot}
_MAKERS = array_functions.MAKERS | creation.MAKERS
_ARRAY_METHODS = array_functions.METHODS | formulas.METHODS | complex_functions.METHODS_OF_REALS
_ARRAY_METHODS |= indexing.METHODS | neighbours.METHODS | shapes.METHODS | statistics.METHODS
_ON_ELEMENTS = {np.where, np.copy, *formulas.FUNCTIONS} - {np.allclose, np.select, np.polyval}
"""Besides the universal functions, those that take each element by itself."""
_METHODS_ON_ELEMENTS = ("astype", "copy", *formulas.METHODS)
_TAKE_ANY_VALUE = {*python_functions.FUNCTIONS, *type_tests.FUNCTIONS, *complex_functions.FUNCTIONS}
_TAKE_FIELDS = {*TAKE_FIELDS, dict, len, *type_tests.FUNCTIONS}
_PRODUCTS = (operator.matmul, np.matmul)
UFUNC_METHODS: dict[str, Handler] = statistics.UFUNC_METHODS | {"at": complex_functions.update_at}
_CLOCKS = {
    getattr(time, name + unit) for name in ("time", "perf_counter", "monotonic") for unit in ("", "_ns")
}
_OF_COMPLEX_NUMBERS = {each for each in vars(cmath).values() if callable(each)}
_NUMPY_TYPES = {*scalars.CASTS} - {bool, int, float}
_OF_NUMBERS = {*scalars.CASTS, round, pow, *(f for f in vars(math).values() if callable(f))}


def call_function(trace: Trace, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    called, (library, function) = function, _as_numpy(function)
    name = getattr(function, "__name__", type(function).__name__)
    if not isinstance(function, Hashable):
        raise Unsupported(f"it calls a `{name}`")
    is_on_grid = any(grids.is_field(trace, each) for each in (*arguments, *keywords.values()))
    takes_fields = function in _TAKE_FIELDS or function in UFUNCS or isinstance(function, np.ufunc)
    if is_on_grid and not takes_fields:
        raise Unsupported(f"it calls `{name}` on a grid's field")
    if function in _OF_COMPLEX_NUMBERS and not keywords:
        return complex_functions.of_known_numbers(trace, function, arguments)
    is_complex = complex_functions.is_involved(trace, (function, *arguments, *keywords.values()))
    if is_complex and function not in _TAKE_ANY_VALUE:
        on_reals = functools.partial(call_function, trace, called)
        return complex_functions.call_function(trace, function, arguments, keywords, on_reals)
    if handler := filters.handler_of(called):
        return _handled(trace, called, handler, arguments, keywords)
    is_libraries = function not in _FUNCTIONS and function not in UFUNCS and library_calls.is_known(called)
    if is_libraries or library_calls.is_matrix_product(function, arguments):
        return library_calls.call(trace, called, arguments, keywords)
    if isinstance(function, np.ufunc) and library is Device.CPU:
        arguments = [*_lists_as_arrays(trace, arguments[: function.nin]), *arguments[function.nin :]]
    is_elementwise = function in _ON_ELEMENTS or function in UFUNCS or isinstance(function, np.ufunc)
    if is_elementwise and function not in _PRODUCTS and selections.is_among(arguments):
        return selections.call(trace, functools.partial(call_function, trace, called), arguments, keywords)
    if function in _MAKERS:
        return _checked(_MAKERS[function], trace, library, *arguments, **keywords)
    is_of_numbers = function in UFUNCS and not keywords and all(map(scalars.is_number, arguments))
    if library is Device.GPU and is_of_numbers:  # CuPy puts the result on the GPU, wherever they were
        return scalars.number(
            scalars.lift(trace, ufuncs.call(trace, UFUNCS[function], arguments, {})).atom, Flavour.CUPY
        )
    if library is Device.GPU and not _is_on_gpu(trace, tuple(arguments)):
        raise Unsupported(f"CuPy's `{name}` is given no array")
    if function in _FUNCTIONS:
        return _handled(trace, called, _FUNCTIONS[function], arguments, keywords)
    if function in scalars.CASTS and list(map(heap.type_of, arguments)) == [str]:
        return python_functions.on_constants(function, trace, *arguments, **keywords)
    if function in _NUMPY_TYPES and not keywords and len(arguments) == 1 and _has_dimensions(arguments[0]):
        return creation.as_array(trace, Device.CPU, arguments[0], function)
    if function is round and len(arguments) == 2 and not keywords and _is_numpys_float(arguments[0]):
        return formulas.METHODS["round"](trace, *arguments)
    if function in _OF_NUMBERS and not keywords:
        return scalars.apply(trace, function, [elementwise.number_if_element(trace, a) for a in arguments])
    if getattr(np, name, None) is function and isinstance(function, np.ufunc):
        return ufuncs.call(trace, function, arguments, keywords)
    if function in UFUNCS and not keywords:
        return elementwise.operate(trace, function, arguments)
    if function in _CLOCKS:
        raise Unsupported(f"it reads the clock with `{name}`, so the work before it must have ended")
    raise Unsupported(f"it calls `{name}`")


def _has_dimensions(value: Value) -> bool:
    return isinstance(value, Array) and bool(value.view.shape)


def _is_numpys_float(value: Value) -> bool:
    return isinstance(value, Number) and value.dtype.is_float and value.flavours == {Flavour.NUMPY}


def _lists_as_arrays(trace: Trace, operands: list[Value]) -> list[Value]:
    return [shapes.operand(trace, each) if heap.is_sequence(each) else each for each in operands]


def _handled(
    trace: Trace, called: Any, handler: Handler, arguments: list[Value], keywords: dict[str, Value]
) -> Value:
    """Calls a handler. What it lacks, such as the norm of a matrix, a plan may ask of the library."""
    try:
        return _checked(handler, trace, *arguments, **keywords)
    except Unsupported as problem:
        is_lacking = type(problem) is Unsupported and not selections.is_among(arguments)
        if is_lacking and trace.has_python and not trace.distribution and library_calls.is_known(called):
            return library_calls.call(trace, called, arguments, keywords)
        raise


def operate(trace: Trace, function: Any, operands: list[Value]) -> Value:
    """One of Python's operators, on arrays and numbers of any kind."""
    if any(map(complexes.is_complex, operands)):
        return complex_arithmetic.operate(trace, function, operands)
    if library_calls.is_matrix_product(function, operands):
        return library_calls.call(trace, function, operands, {})
    if any(isinstance(each, Array) and arrays.device_of(trace, each) is Device.CPU for each in operands):
        operands = _lists_as_arrays(trace, operands)
    if function is operator.matmul:
        return statistics.dot(trace, *operands)
    return selections.operate(trace, function, operands)


def _as_numpy(function: Any) -> tuple[Device, Any]:
    cupy, name = sys.modules.get("cupy"), str(getattr(function, "__name__", "")).removeprefix("cupy_")
    for own, numpys in ((cupy, np), (cupy.linalg, np.linalg)) if cupy else ():
        if getattr(own, name, None) is function and getattr(numpys, name, function) is not function:
            return Device.GPU, getattr(numpys, name)
    return Device.CPU, function


def index_trick(found: object) -> Handler | None:
    """The handler for what is in the brackets of `mgrid`, `ogrid` or `r_`, if this is one of them."""
    for library, device in ((np, Device.CPU), (sys.modules.get("cupy"), Device.GPU)):
        for name in ("mgrid", "ogrid"):
            if getattr(library, name, ...) is found:
                return functools.partial(creation.grid_of, device=device, is_sparse=name == "ogrid")
    return shapes.joined_row if found is np.r_ else None


def is_universal(value: Value) -> bool:
    """True for a universal function of NumPy's or CuPy's."""
    return isinstance(value, Object) and isinstance(_as_numpy(value.value)[1], np.ufunc)


def _is_on_gpu(trace: Trace, value: Value) -> bool:
    """Whether it is, or holds, one of CuPy's arrays."""
    if heap.is_sequence(value):
        return any(_is_on_gpu(trace, each) for each in heap.items(trace, value))
    value = (
        value.real if isinstance(value, Complex) else value.data if isinstance(value, Selection) else value
    )
    if isinstance(value, Number):
        return value.flavours == {Flavour.CUPY}
    return isinstance(value, Array) and arrays.device_of(trace, value) is Device.GPU


def _checked(handler: Handler, /, *arguments: Any, **keywords: Any) -> Value:
    if not _takes(handler, len(arguments), tuple(keywords)):
        raise Unsupported("the call has arguments that are not captured")
    return handler(*arguments, **keywords)


@functools.lru_cache(maxsize=1024)
def _takes(handler: Handler, count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(handler).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def attribute(trace: Trace, owner: Value, name: str) -> Value:
    """An attribute of an array, a number, a container or a string."""
    if grids.is_field(trace, owner) and name not in grids.ATTRIBUTES:
        if name == "grid" and trace.distribution:
            return trace.guards.read("{}", trace.distribution.grid, name=name)
        if name != "padded":
            raise Unsupported(f"it uses `{name}` of a grid's field")
        return Array(grids.padded(trace, owner.view), owner.version, is_whole=False)
    if name in ("real", "imag") and (isinstance(owner, Array | Number) or complexes.is_complex(owner)):
        return complex_functions.FUNCTIONS[getattr(np, name)](trace, owner)
    if complexes.is_complex(owner):
        return _complex_attribute(trace, owner, name)
    if isinstance(owner, Array):
        view, dtype = owner.view, arrays.dtype_of(trace, owner).numpy
        facts = {"shape": view.shape, "ndim": len(view.shape), "size": view.size, "dtype": dtype}
        if name == "T":
            return shapes.transpose(trace, owner)
        if name == "flat":
            return FlatIterator(owner)
        if name in facts:
            return facts[name]
    if isinstance(owner, Selection) and name in ("size", "shape"):
        return (selections.size if name == "size" else selections.shape_of)(trace, owner)
    if name not in _methods(owner):
        if not any(hasattr(kind, name) for kind in type_tests.possible_types(trace, owner)):
            raise Raised(AttributeError, f"{heap.described(owner)} has no `{name}`")
        raise Unsupported(f"it uses `{name}` of {heap.described(owner)}")
    return Method(owner, name)


def _complex_attribute(trace: Trace, owner: Value, name: str) -> Value:
    kinds = type_tests.possible_types(trace, owner)
    if name in complex_functions.METHODS and all(hasattr(kind, name) for kind in kinds):
        return Method(owner, name)
    if complexes.is_array(owner) and name in ("shape", "ndim", "size"):
        return attribute(trace, owner.real, name)
    if complexes.is_array(owner) and name == "T":
        return complexes.paired(trace, *(attribute(trace, part, name) for part in owner.parts))
    if complexes.is_array(owner) and name == "dtype":
        return complexes.dtype_of(trace, owner)
    raise Unsupported(f"it uses `{name}` of {heap.described(owner)}")


def has_methods(value: Value) -> bool:
    if complexes.is_complex(value):
        return True
    return (
        isinstance(value, Array | Selection)
        or scalars.is_number(value)
        or heap.type_of(value) in (list, dict, str)
    )


def _methods(owner: Value) -> dict[str, Handler]:
    if isinstance(owner, Array):
        return _ARRAY_METHODS
    if isinstance(owner, Selection):
        return statistics.METHODS | {name: _ARRAY_METHODS[name] for name in _METHODS_ON_ELEMENTS}
    if scalars.is_number(owner):
        is_pythons = Flavour.PYTHON in scalars.kind_of(owner)[1]
        return {} if is_pythons else {"item": array_functions.item} | formulas.METHODS
    if heap.type_of(owner) is list:
        is_new = isinstance(owner, NewContainer)
        return python_functions.LIST_METHODS if is_new else python_functions.GROWING_METHODS
    return python_functions.DICT_METHODS if heap.type_of(owner) is dict else python_functions.STRING_METHODS


def call_method(trace: Trace, method: Method, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    def on_reals(given: list[Value], named: dict[str, Value]) -> Value:
        return call_method(trace, attribute(trace, given[0], method.name), given[1:], named)

    if is_universal(method.owner):
        return _checked(
            UFUNC_METHODS[method.name],
            trace,
            _as_numpy(heap.plain(trace, method.owner))[1],
            *arguments,
            **keywords,
        )
    if isinstance(method.owner, Selection) and method.name in _METHODS_ON_ELEMENTS:
        return selections.call(trace, on_reals, [method.owner, *arguments], keywords)
    if isinstance(method.owner, Array) and method.name == "dot":
        library = np if arrays.device_of(trace, method.owner) is Device.CPU else sys.modules["cupy"]
        return call_function(trace, library.dot, [method.owner, *arguments], keywords)
    is_of_array = isinstance(method.owner, Array) or complexes.is_complex(method.owner)
    if is_of_array and complex_functions.is_involved(trace, (method.owner, *arguments, *keywords.values())):
        return complex_functions.call_method(
            trace, method.name, [method.owner, *arguments], keywords, on_reals
        )
    return _checked(_methods(method.owner)[method.name], trace, method.owner, *arguments, **keywords)
