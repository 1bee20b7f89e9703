"""What both bridges share: a function that changes none of its arguments, and its plans."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencilgen.api.whole_calls import WholeCalls
from stencilgen.bridges import captured
from stencilgen.building.stencils import StencilHandle, unwrap_stencil
from stencilgen.errors import ArgumentError, ArgumentTypeError, shown
from stencilgen.info import AccessKind
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.intrinsics import CallSite, intercept
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.values import Array, Value


class ResultTypes(NamedTuple):
    """The shape and type of each result. `kind` is the sequence that holds them, unless there is just one."""

    arrays: list[tuple[tuple[int, ...], np.dtype[Any]]]
    kind: type | None


class _ResultsKnownError(Exception):
    """Ends a capture, with the `ResultTypes`."""


class Operation:
    """A user's function, or a stencil as a function from its inputs to its outputs."""

    def __init__(self, subject: Callable[..., Any], placement: Mapping[str, Any]) -> None:
        is_stencil = isinstance(subject, StencilHandle)
        if not callable(subject):
            raise ArgumentTypeError(f"{shown(subject)} is neither a function nor a stencil")
        if unknown := sorted(placement.keys() - ({"origin", "domain"} if is_stencil else set())):
            raise ArgumentTypeError(
                f"unexpected argument '{unknown[0]}'", hint="A stencil takes `origin` and `domain`."
            )
        self.function = _as_function(subject, placement) if is_stencil else subject
        self._calls = WholeCalls()

    def run(self, wrapper: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Has `wrapper(function, *arguments)` captured and run."""
        return self._calls.run(wrapper, (self.function, *arguments), keywords)

    def result_types(self, arguments: Sequence[Any]) -> ResultTypes:
        """What a call would return. The arrays are not read."""
        try:
            self.run(captured.shapes_of, *arguments)
        except _ResultsKnownError as found:
            types: ResultTypes = found.args[0]
        return types


def _as_function(stencil: Any, placement: Mapping[str, Any]) -> Callable[..., Any]:
    """It takes the parameters that the stencil reads, in their order, and returns those that it writes."""
    interface = unwrap_stencil(stencil)[0].interface
    infos = interface.field_info | interface.parameter_info
    used = [each.name for each in interface.stencil.parameters if infos[each.name].access]
    inputs = tuple(name for name in used if infos[name].access & AccessKind.READ)
    outputs: dict[str, Any] = {}
    for name in (name for name in used if name in interface.outputs):
        field = interface.fields[name]
        alike = (
            each for each in inputs if each in interface.fields and interface.fields[each].axes == field.axes
        )
        model = next((each for each in alike if interface.fields[each].data_dims == field.data_dims), None)
        if model is None:
            hint = "Write a function that makes the output and calls the stencil, and pass that."
            raise ArgumentError(f"no input has the dimensions of the output `{name}`", field.span, hint)
        outputs[name] = model, field.dtype.numpy
    return functools.partial(captured.stencil_outputs, stencil, inputs, outputs, dict(placement))


def _require_unchanged(site: CallSite, arguments: Value) -> None:
    trace = site.frame.trace
    for place, each in enumerate(heap.items(trace, arguments)):
        if isinstance(each, Array) and each.view.slot in trace.written:
            hint = "The framework's arrays must stay as they are. Have the function work on a copy."
            raise ArgumentError(f"the function changes its argument {place}", hint=hint)


def _report_shapes(site: CallSite, results: Value) -> None:
    trace, kind = site.frame.trace, heap.type_of(results) if heap.is_sequence(results) else None
    arrays = []
    for each in heap.items(trace, results) if kind else [results]:
        if isinstance(each, Array):
            arrays.append((each.view.shape, trace.buffers[each.view.slot].dtype.numpy))
        elif scalars.is_number(each):
            arrays.append(((), scalars.kind_of(each)[0].numpy))
        else:
            hint = "Return an array or a number, or a tuple of them."
            raise ArgumentTypeError(f"the function returns {heap.described(each)}", hint=hint)
    raise _ResultsKnownError(ResultTypes(arrays, kind))


intercept(captured.require_unchanged, _require_unchanged)
intercept(captured.report_shapes, _report_shapes)
