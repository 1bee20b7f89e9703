"""Runs a call that must be one plan, as a derivative's must. It leaves no statement to Python."""

import functools
import threading
from collections.abc import Callable, Hashable
from types import CellType
from typing import Any

from stencilgen.compiler import pipeline
from stencilgen.distributed.segments import GridSegment
from stencilgen.errors import CaptureError
from stencilgen.ir.plan import LaunchPlan
from stencilgen.programs.capture.exits import Exits, Maker, once
from stencilgen.programs.capture.guards import Guards
from stencilgen.programs.capture.intrinsics import interceptor_of
from stencilgen.programs.capture.segments import Captured, Start, capture_statements
from stencilgen.programs.capture.source import definition_of
from stencilgen.programs.capture.trace import IndexValues, Trace
from stencilgen.programs.capture.values import BoundFunction, Instance, NotStatic, Store, Unsupported, Value
from stencilgen.programs.running.compiled import CompiledSegment
from stencilgen.runtime.arrays.recycling import recycled_buffer
from stencilgen.runtime.plans.cpu_plan import Workspace

_MOST_VARIANTS = 16
_workspace = Workspace()
"""Shared by all, since nobody holds the plans of `jvp` and `vjp` to let go of their memory."""


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What is captured."""
    return function(*args, **kwargs)


class WholeCalls:
    """The plans for some calls, each with the guards that say which calls it serves."""

    def __init__(self) -> None:
        self._variants: list[tuple[Callable[[Any, Any], Any], CompiledSegment]] = []
        self._indices: IndexValues = {}
        self._lock = threading.RLock()

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        compiled, values, addresses = self._match(function, args, kwargs)
        if isinstance(compiled, GridSegment):
            compiled.insist(values)
        return compiled.run(values, addresses, None)

    def plan(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> LaunchPlan:
        compiled = self._match(function, args, kwargs)[0]
        return compiled.plan if compiled.is_built else compiled.make_plan()

    def _match(self, *call: Any) -> tuple[CompiledSegment, Any, tuple[int, ...]]:
        cells = [CellType(each) for each in call]
        if found := self._known(cells):
            return found
        with self._lock, pipeline.without_collection():
            self._variants = [_captured(cells, self._indices), *self._variants[: _MOST_VARIANTS - 1]]
        if found := self._known(cells):
            return found
        hint = "Something that it reads is new at each read. Read that once, and pass it as an argument."
        raise CaptureError("the function cannot be differentiated: no call of it is like another", hint=hint)

    def _known(self, cells: list[CellType]) -> tuple[CompiledSegment, Any, tuple[int, ...]] | None:
        for guards, compiled in self._variants:
            values = guards(cells, _call)
            if type(values) is not int and (addresses := compiled.addresses(values)) is not None:
                return compiled, values, addresses
        return None


@functools.lru_cache(maxsize=128)
def calls_of(subject: Hashable) -> WholeCalls:
    return WholeCalls()


def _captured(
    cells: list[CellType], indices: IndexValues
) -> tuple[Callable[[Any, Any], Any], CompiledSegment]:
    definition = definition_of(_call)  # type: ignore[arg-type]
    if isinstance(definition, str):
        raise CaptureError(f"derivatives need the source of stencilgen: {definition}")
    body = definition.source.tree.body
    start = Start(definition, ("function", "args", "kwargs"), body, is_guarded=False, is_outermost=True)

    def attempt(with_stand_ins: bool) -> tuple[Trace, Exits, Captured]:
        trace = Trace(Guards(cells, _call), is_running=True, takes_grids=True)  # type: ignore[arg-type]
        trace.earlier_indices, trace.stand_ins = indices, {} if with_stand_ins else None
        return trace, (exits := _RichExits(trace)), capture_statements(start, len(body), trace, exits)

    try:
        trace, exits, captured = attempt(False)
    except NotStatic as problem:
        try:
            trace, exits, captured = attempt(True)
        except Unsupported:
            raise _refusal(problem) from None
    except Unsupported as problem:
        raise _refusal(problem) from None
    indices |= trace.indices
    kind = GridSegment if captured.distribution else _RecyclingSegment
    return trace.guards.compile(list(exits.wanted)), kind(captured, _workspace)


def _refusal(problem: Unsupported) -> CaptureError:
    hint = problem.hint or (
        "A derivative needs the whole function in one plan. "
        "Move this out of it, or declare it with `stencilgen.callback`."
    )
    if str(problem).startswith("it raises"):
        hint = "Check that a plain call of the function works."
    span = None if problem.span and problem.span.file == __file__ else problem.span
    return CaptureError(
        f"this {'statement' if span else 'call'} cannot be differentiated: {problem}", span, hint
    )


class _RecyclingSegment(CompiledSegment):
    def _allocate(self, slot: int) -> tuple[Any, Any]:
        array = recycled_buffer(self.program.buffers[slot], self.program.device)
        return array, array


class _RichExits(Exits):
    """Also makes the dataclasses that hold derivatives, and pull-backs."""

    def maker(self, value: Value, store: Store) -> Maker:
        if isinstance(value, Instance) and isinstance(value.kind, type):
            return once(value, functools.partial(_instance, value.kind), self.maker(value.namespace, store))
        if isinstance(value, BoundFunction) and callable(value.function) and interceptor_of(value.function):
            arguments, function = self.maker(value.arguments, store), value.function
            return lambda state: functools.partial(function, *arguments(state))
        return super().maker(value, store)


def _instance(kind: type, attributes: dict[str, Any]) -> Any:
    """An object with these attributes. Its `__init__` has been captured, or must not judge a derivative."""
    if issubclass(kind, tuple):
        return kind._make(attributes.values())  # type: ignore[attr-defined]
    made: Any = object.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made
