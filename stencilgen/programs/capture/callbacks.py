"""Captures calls of functions that have declared which arrays they use. Each is a step of the plan."""

import ast
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.program import Callback
from stencilgen.programs.capture import heap, regions
from stencilgen.programs.capture.frames import Frame
from stencilgen.programs.capture.ndarrays import arrays, grids, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.output import variables_seen
from stencilgen.programs.capture.positions import DeclaredCall
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    Complex,
    Object,
    Unsupported,
    Value,
)
from stencilgen.runtime.arrays.foreign import as_array, is_on_gpu, unwrap

Selector = Callable[..., Any]
"""Takes the arguments of a call, and gives arrays."""


class Declaration(NamedTuple):
    """Which arrays a function uses. With neither selector, it may write all among its arguments."""

    reads: Selector | None
    writes: Selector | None


_declarations: "weakref.WeakKeyDictionary[FunctionType, Declaration]" = weakref.WeakKeyDictionary()


def declare(function: FunctionType, declaration: Declaration) -> None:
    _declarations[function] = declaration


def declaration_of(function: FunctionType) -> Declaration | None:
    return _declarations.get(function)


def call_back(
    frame: Frame,
    function: Object,
    arguments: list[Value],
    keywords: dict[str, Value],
    select: Callable[[Value], Value],
) -> None:
    """Adds the step that calls a declared function. `select` captures the call of a selector."""
    trace, name, calling = frame.trace, function.value.__name__, frame.calling
    declaration = _declarations[function.value]
    trace.guards.require("{}({}) is {}", declaration_of, function, declaration)
    if not trace.has_python or trace.distribution:
        raise Unsupported(f"it calls `{name}`, and no plan for a bundle or a grid can call back")
    if not (calling and isinstance(calling.statement, ast.Expr) and calling.statement.value is calling.node):
        raise Unsupported(f"it may use what the callback `{name}` returns")
    regions.require_unnoticed(trace, (Exception,), f"the callback `{name}`")
    trace.takes_grids, frame.calling = False, None

    given = (*arguments, *keywords.values())
    if declaration.reads or declaration.writes:
        selected = [selector and select(trace.guards.read("{}", selector)) for selector in declaration]
    else:
        selected = [None, given]
    read, written = (list(_arrays_in(trace, name, each)) for each in selected)
    reads = tuple(views.part_of(trace.view(array)) for array in (*read, *written) if array.view.size)
    writes = tuple(views.part_of(arrays.writable(trace, array)) for array in written if array.view.size)

    call = function, tuple(arguments), tuple(keywords.items())
    trace.declared_calls.append(DeclaredCall(call, dict(trace.store), trace.guards.statement))
    seen = variables_seen(trace, given)
    trace.emit(Callback(name, len(trace.declared_calls) - 1, reads, writes, seen, span=trace.span))


def _arrays_in(trace: Trace, name: str, value: Value) -> Iterator[Array]:
    """The arrays in a value, and in its lists, tuples and dicts."""
    if isinstance(value, Object) and _wraps_array(value.value) and not heap.has_changed_objects(trace):
        device = Device.GPU if is_on_gpu(unwrap(value.value)) else Device.CPU
        inner = trace.guards.read("{}({}, {}, {})", as_array, name, value, device, name=value.name)
        value = heap.adopt(trace, inner)
    if isinstance(value, Complex):
        yield from _arrays_in(trace, name, value.parts)
    elif isinstance(value, Array) and not grids.is_field(trace, value):
        root = reading.root_of(trace, value)  # a view at a run-time index may be any part of it
        is_given = trace.origins[root.view.slot].given is not None
        if not (is_given or trace.shows_own_arrays):
            problem = Unsupported(f"the callback `{name}` uses an array that the plan has made")
            raise problem.hinted("Copy it into an array that the function is given, and pass that.")
        yield root if is_given else value
    elif (is_dict := heap.type_of(value) is dict) or heap.is_sequence(value):
        inside = heap.entries(trace, value).values() if is_dict else heap.items(trace, value)
        for each in inside:
            yield from _arrays_in(trace, name, each)
    elif not (value is None or scalars.is_number(value) or heap.type_of(value) is str):
        raise Unsupported(f"the callback `{name}` has {heap.described(value)} among its arrays")


def _wraps_array(value: object) -> bool:
    interfaces = ("__array_interface__", "__cuda_array_interface__")
    is_number = scalars.is_number(value)
    return not is_number and any(hasattr(type(unwrap(value)), name) for name in interfaces)
