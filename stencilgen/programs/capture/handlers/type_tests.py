"""Answers what Python asks about a value's type: `isinstance`, `type`, `callable` and the like."""

import dataclasses
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, grids
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    Closure,
    Complex,
    Flavour,
    Handler,
    Instance,
    Number,
    Object,
    Selection,
    TracedRange,
    Unsupported,
    Value,
)

_COMPLEX_KINDS: dict[type, type] = {float: complex, np.float32: np.complex64, np.float64: np.complex128}


def possible_types(trace: Trace, value: Value) -> set[type]:
    """The types that a value may have. Only a number can have several."""
    value = value.data if isinstance(value, Selection) else value
    if grids.is_field(trace, value) and trace.distribution:
        return {trace.distribution.field_type}
    if isinstance(value, Complex):
        return {_COMPLEX_KINDS.get(kind, kind) for kind in possible_types(trace, value.real)}
    if isinstance(value, Array):
        return {np.ndarray if arrays.device_of(trace, value) is Device.CPU else sys.modules["cupy"].ndarray}
    if isinstance(value, Number):
        on_host = {scalars.python_type(value.dtype, each) for each in value.flavours - {Flavour.CUPY}}
        return on_host | ({sys.modules["cupy"].ndarray} if Flavour.CUPY in value.flavours else set())
    if isinstance(value, Instance) and isinstance(value.kind, type):
        return {value.kind}
    if kind := {Closure: types.FunctionType, TracedRange: range}.get(type(value)) or heap.type_of(value):
        return {kind}
    raise Unsupported(f"it tests the type of {heap.described(value)}")


def _by_type(trace: Trace, value: Value, answer: Callable[[type], Any]) -> Any:
    first, *others = {heap.constant_call(answer, kind) for kind in possible_types(trace, value)}
    if others:
        raise Unsupported("it tests the type of a number, which depends on the data")
    return first


def _is_instance(trace: Trace, value: Value, classes: Value, /) -> Any:
    wanted = heap.plain(trace, classes)
    return _by_type(trace, value, lambda kind: issubclass(kind, wanted))


def _is_subclass(trace: Trace, kind: Value, classes: Value, /) -> Any:
    return heap.constant_call(issubclass, heap.plain(trace, kind), heap.plain(trace, classes))


def _type(trace: Trace, value: Value, /) -> Value:
    if isinstance(value, Object):  # of a stencil, the guards fix only the base
        return trace.guards.read("type({})", value)
    return _by_type(trace, value, lambda kind: kind)


def _callable(trace: Trace, value: Value, /) -> Any:
    return _by_type(trace, value, lambda kind: any("__call__" in vars(each) for each in kind.__mro__))


def _is_dataclass(trace: Trace, value: Value, /) -> Any:
    if isinstance(value, Object | type):
        return trace.guards.holds("{}({})", dataclasses.is_dataclass, value)
    return _by_type(trace, value, dataclasses.is_dataclass)


def _is_scalar(trace: Trace, value: Value, /) -> Any:
    if isinstance(value, Object):
        return trace.guards.holds("{}({})", np.isscalar, value)
    return _by_type(trace, value, lambda kind: kind in np.ScalarType)


FUNCTIONS: dict[Any, Handler] = {
    isinstance: _is_instance,
    issubclass: _is_subclass,
    type: _type,
    callable: _callable,
    dataclasses.is_dataclass: _is_dataclass,
    np.isscalar: _is_scalar,
}
