"""Writes the derivative of a library call, as more library calls. `derivatives/library` has their rules.

Where a function is linear in an array, its tangent is the function itself, and its adjoint is again linear
in each such array. Only those derivatives have derivatives in turn.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stencilgen.derivatives.library.calls import Derivative, Transpose, is_linear
from stencilgen.derivatives.library.jacobians import NoRuleError
from stencilgen.derivatives.programs.shadows import Shadows, refusal
from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import Atom, LibraryArray, LibraryCall, View
from stencilgen.ir.types import Op
from stencilgen.programs.capture.handlers.invocations import Invocation
from stencilgen.programs.capture.numbers.terms import Term

Source = LibraryArray | Atom
_SUFFIX = "_derivative"


def write_tangent(call: LibraryCall, shadows: Shadows, writer: StepWriter) -> None:
    """The steps that follow the call, and set the tangent of its result."""
    _clear_results(call, shadows, writer)
    with writer.when(Term(call.succeeded)) if call.succeeded else contextlib.nullcontext():
        for place, change, is_straight in _varied(call, shadows, "tangent"):
            result = _result_shadow(call, shadows)
            if is_straight:
                _add(call, call.invoke, _with(call.sources, place, change), result, writer)
            else:
                _add(call, Derivative(_original(call), place, False), [*call.sources, change], result, writer)


def write_adjoint(
    call: LibraryCall,
    shadows: Shadows,
    writer: StepWriter,
    saved_view: Callable[[View], View],
    saved_atom: Callable[[Atom], Atom],
) -> None:
    def saved(source: Source) -> Source:
        return (
            source._replace(view=saved_view(source.view))
            if isinstance(source, LibraryArray)
            else saved_atom(source)
        )

    for place, shadow, is_straight in _varied(call, shadows, "adjoint"):
        seed = _result_shadow(call, shadows)
        invoke: Any = Derivative(_original(call), place, True)
        sources = [seed if is_straight and n == place else saved(x) for n, x in enumerate(call.sources)]
        if not is_straight:
            sources.append(seed)
        elif isinstance(call.invoke, Transpose):  # the seed stands for the array that this one gives
            free = call.invoke.place
            sources[free], sources[place] = sources[place], sources[free]
            invoke = call.invoke.invocation if place == free else replace(call.invoke, place=place)
        else:
            invoke = Transpose(_original(call), place)
        _add(call, invoke, sources, shadow, writer)
    _clear_results(call, shadows, writer)


def _result_shadow(call: LibraryCall, shadows: Shadows) -> LibraryArray:
    """A call with a rule has one result of floats, which is its first."""
    return call.targets[0]._replace(view=shadows.view(call.targets[0].view))


def _clear_results(call: LibraryCall, shadows: Shadows, writer: StepWriter) -> None:
    for target in call.targets:
        if shadows.has(target.view):
            writer.clear(shadows.view(target.view))


def _original(call: LibraryCall) -> Invocation:
    found = getattr(call.invoke, "invocation", call.invoke)
    assert isinstance(found, Invocation)
    return found


def _varied(call: LibraryCall, shadows: Shadows, mode: str) -> Iterator[tuple[int, Source, bool]]:
    """The places of the active sources, each with its shadow, and with whether the call is linear in it."""
    for place, source in enumerate(call.sources):
        if (shadow := _shadow(source, shadows)) is None:
            continue
        try:
            is_straight = not isinstance(call.invoke, Derivative) and is_linear(_original(call), place)
        except NoRuleError as lack:
            raise refusal(call, f"{mode} {lack}".rstrip()) from None
        if not (is_straight or isinstance(call.invoke, Invocation)):
            raise refusal(replace(call, name=call.name.removesuffix(_SUFFIX)), "second derivative")
        yield place, shadow, is_straight


def _shadow(source: Source, shadows: Shadows) -> Source | None:
    if not isinstance(source, LibraryArray):
        return shadows.variable(source)
    return source._replace(view=shadows.view(source.view)) if shadows.has(source.view) else None


def _with(sources: Sequence[Source], place: int, other: Source) -> list[Source]:
    return [*sources[:place], other, *sources[place + 1 :]]


def _add(
    call: LibraryCall, invoke: Any, sources: Sequence[Source], target: Source, writer: StepWriter
) -> None:
    """Adds what `invoke` gives to an array or a variable."""
    if isinstance(target, LibraryArray):
        shape, dtype, is_complex = target.view.shape, writer.dtype_of(target.view), target.is_complex
    else:
        shape, dtype, is_complex = (1,), target.dtype, False
    share = LibraryArray(
        writer.allocator.dense(call.name, dtype, shape, range(len(shape), 0, -1)), is_complex
    )
    name = call.name.removesuffix(_SUFFIX) + _SUFFIX
    settings = repr(
        (
            call.settings,
            type(invoke).__name__,
            *(getattr(invoke, x, None) for x in ("place", "is_transposed")),
        )
    )
    writer.emit(LibraryCall(name, settings, invoke, tuple(sources), (share,), span=call.span))
    if isinstance(target, LibraryArray):
        writer.add(target.view, share.view)
    else:
        assert isinstance(target, Scalar)
        writer.increase(target, writer.reduce(Op.ADD, share.view))
