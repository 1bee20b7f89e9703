"""Captures calls: of stencils, of functions that are inlined, and of those that the library knows."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from stencilgen.building.stencils import StencilHandle
from stencilgen.programs.capture import attributes, callbacks, heap, instances, members, records
from stencilgen.programs.capture.frames import Frame
from stencilgen.programs.capture.handlers import library, library_calls, quiet_calls, random_numbers
from stencilgen.programs.capture.intrinsics import CallSite, interceptor_of
from stencilgen.programs.capture.ndarrays import grids
from stencilgen.programs.capture.source import FunctionSource, definition_of, is_library_code, is_relay
from stencilgen.programs.capture.stencils import call_stencil
from stencilgen.programs.capture.values import (
    BoundFunction,
    Closure,
    GeneratorManager,
    Instance,
    Kind,
    Location,
    Method,
    NewClass,
    Object,
    ProgramHandle,
    Relay,
    Unsupported,
    Value,
)
from stencilgen.programs.capture.variables import positional_parameters

_DEEPEST = 40
_ARGUMENT_COUNTS: dict[Any, tuple[int, ...]] = {getattr: (2, 3), hasattr: (2,), setattr: (3,)}
_MANAGER_CODE = contextlib.contextmanager(lambda: iter(())).__code__
"""That of every function under `contextlib.contextmanager`."""


def call(
    run_body: Callable[[Frame], Value],
    frame: Frame,
    callee: Value,
    arguments: list[Value],
    keywords: dict[str, Value],
    is_intercepted: bool = True,
) -> Value:
    """Unwraps the callee until it is one of those three. `run_body` captures a function's statements."""
    trace, guards = frame.trace, frame.trace.guards
    again = functools.partial(call, run_body, frame)

    def member(name: str) -> Value:
        return heap.adopt(trace, guards.attribute(callee, name))

    if written_out := grids.written_out(trace, callee, arguments, keywords):
        return again(*written_out)
    if isinstance(callee, Method):
        if isinstance(callee.owner, Object) and random_numbers.is_draw(callee.owner.value, callee.name):
            return random_numbers.draw(trace, callee.owner, callee.name, arguments, keywords)
        return library.call_method(trace, callee, arguments, keywords)
    if isinstance(callee, BoundFunction):
        return again(callee.function, [*callee.arguments, *arguments], dict(callee.keywords) | keywords)
    if isinstance(callee, Closure):
        inner = _frame(frame, callee.definition, callee.frame.function)
        inner.callee, inner.code, inner.places = callee, callee.frame.code, dict(callee.places)
        inner.declare(callee.definition.names)
        inner.bind(arguments, keywords, lambda name: heap.constant_call(callee.defaults.__getitem__, name))
        return run_body(inner)
    if isinstance(callee, Instance) and (method := members.special_method(trace, callee, "__call__")):
        return again(method, arguments, keywords)
    if any(callee is each for each in _ARGUMENT_COUNTS):
        if keywords:
            raise Unsupported("it raises TypeError")
        return _reflect(frame, callee, arguments, lambda function, given: again(function, given, {}))
    found = callee.value if isinstance(callee, Object) else callee
    if isinstance(callee, Object) and library_calls.is_known(found):
        guards.holds("{} is {}", callee, found)
        return library.call_function(trace, found, arguments, keywords)
    if found is functools.partial and arguments and heap.plain(trace, callee):
        pairs = tuple((name, heap.kept(value)) for name, value in keywords.items())
        return BoundFunction(arguments[0], tuple(map(heap.kept, arguments[1:])), pairs)
    if isinstance(found, types.MethodType) and records.is_replace(found.__func__):
        return again(member("__func__"), [member("__self__"), *arguments], keywords)
    if records.is_replace(found) and len(arguments) == 1:
        guards.require("{} is {}", callee, found)
        frame.calling = None
        return records.replaced(trace, found, arguments[0], keywords, again)
    if records.constructor_of(found):
        frame.calling = None  # what `__post_init__` returns is not this call's result
        return records.construct(trace, heap.plain(trace, callee), arguments, keywords, again)
    if isinstance(found, types.FunctionType):
        function = guards.read("{}", callee) if not isinstance(callee, Object) else callee
        if is_intercepted and (interceptor := interceptor_of(found)):
            guards.require("{}({}) is {}", interceptor_of, function, interceptor)
            if not frame.outer and is_library_code(frame.function.value):
                trace.span = None  # Python has called it, and no error should name a line of ours
            return interceptor(CallSite(frame, again, function), *arguments, **keywords)
        if callbacks.declaration_of(found):
            select = functools.partial(again, arguments=arguments, keywords=keywords)
            return callbacks.call_back(frame, function, arguments, keywords, select)
        if found.__code__ is _MANAGER_CODE:
            return _manager(frame, function, arguments, keywords)
        if len(arguments) == 1 and not keywords and is_relay(found):
            guards.require("{}.__code__ is {}", function, found.__code__)
            return Relay(arguments[0])
        if not is_library_code(found):
            return run_body(_enter(frame, function, arguments, keywords))
    if isinstance(found, NewClass) or (isinstance(found, type) and instances.is_plain_class(found)):
        frame.calling = None  # what `__init__` returns is not this call's result
        made = instances.new_instance(trace, found if found is callee else heap.plain(trace, callee))
        initialise = members.special_method(trace, made, "__init__")
        result = again(initialise, arguments, keywords) if initialise else None
        if result is not None or (not initialise and (arguments or keywords)):
            raise Unsupported("it raises TypeError")
        return made
    if isinstance(callee, Object):
        if trace.has_python and quiet_calls.is_logging(found):
            return quiet_calls.skip_logging(trace, callee, arguments)
        if trace.has_python and quiet_calls.is_rank_query(found) and not arguments and not keywords:
            return quiet_calls.ask_rank(trace, callee)
        if inspect.isroutine(found) and random_numbers.is_draw(
            getattr(found, "__self__", None), getattr(found, "__name__", "")
        ):
            guards.require("{}.__name__ == {}", callee, found.__name__)
            return random_numbers.draw(trace, member("__self__"), found.__name__, arguments, keywords)
        if isinstance(found, StencilHandle) and callable(found) and _is_stencil_method(found.__call__):
            return call_stencil(trace, callee, arguments, keywords, is_run=False)
        if isinstance(found, ProgramHandle):
            return again(member("__wrapped__"), arguments, keywords)
        if type(found) is functools.partial:
            named = heap.entries(trace, member("keywords")) | keywords
            return again(member("func"), [*heap.items(trace, member("args")), *arguments], named)
        if _is_stencil_method(found) and found.__name__ == "run":
            guards.require("{}.__func__ is {}", callee, found.__func__)
            return call_stencil(trace, member("__self__"), arguments, keywords, is_run=True)
        if isinstance(found, types.MethodType) and not _is_library_method(found):
            return again(member("__func__"), [member("__self__"), *arguments], keywords)
        is_users = not heap.is_library(type(found))
        if is_users and (method := attributes.special_method(trace, callee, "__call__")):
            return again(method, arguments, keywords)
        owner = getattr(found, "__self__", None) if inspect.isroutine(found) else None
        is_known = isinstance(found, types.FunctionType | types.BuiltinFunctionType | type) or not is_users
        if not isinstance(owner, types.ModuleType | None) or not is_known:
            raise Unsupported(f"it calls `{getattr(found, '__qualname__', type(found).__name__)}`")
    return library.call_function(trace, heap.plain(trace, callee), arguments, keywords)


def _is_stencil_method(found: object) -> bool:
    """True for a method of a stencil, unless a user's subclass has replaced it."""
    if not isinstance(found, types.MethodType):
        return False
    return isinstance(found.__self__, StencilHandle) and _is_library_method(found)


def _is_library_method(method: types.MethodType) -> bool:
    function = method.__func__
    if not inspect.isfunction(function) or function.__code__ is _MANAGER_CODE:
        return False
    return is_library_code(function) and not (callbacks.declaration_of(function) or interceptor_of(function))


def _frame(outer: Frame, definition: FunctionSource, function: Object) -> Frame:
    span = outer.trace.span
    if span and len(span.callers()) > _DEEPEST:
        raise Unsupported("its calls nest too deeply")
    frame = Frame(outer.trace, definition, function, span)
    frame.outer = outer
    return frame


def _manager(outer: Frame, helper: Object, arguments: list[Value], keywords: dict[str, Value]) -> Value:
    """A call of a function under `contextlib.contextmanager`. Its body starts when a `with` enters it."""
    trace = outer.trace
    trace.guards.require("{}.__code__ is {}", helper, _MANAGER_CODE)
    function = trace.guards.read("{}.__closure__[0].cell_contents", helper)
    if not inspect.isfunction(function.value) or is_library_code(function.value):
        raise Unsupported(f"it calls `{helper.value.__name__}`")
    frame = _enter(outer, function, arguments, keywords, may_yield=True)
    made = GeneratorManager(function.value.__name__, trace.guards.statement, frame)
    trace.store[Location(Kind.CONTENT, made)] = "unused"
    return made


def _enter(
    outer: Frame,
    function: Object,
    arguments: list[Value],
    keywords: dict[str, Value],
    may_yield: bool = False,
) -> Frame:
    trace, code = outer.trace, function.value.__code__
    trace.guards.require("{}.__code__ is {}", function, code)
    if isinstance(definition := definition_of(function.value, may_yield), str):
        raise Unsupported(f"it calls `{code.co_name}`, and {definition}")
    frame = _frame(outer, definition, function)
    frame.code = outer.code and code
    frame.bind_cells(code.co_freevars, "{}.__closure__[{}]", function)
    frame.declare(definition.names)
    signature = definition.source.tree.args
    positional = positional_parameters(signature)

    def default(name: str) -> Value:
        if name not in positional:
            return heap.adopt(trace, trace.guards.read("{}.__kwdefaults__[{}]", function, name, name=name))
        from_end = positional.index(name) - len(positional)
        return heap.adopt(trace, trace.guards.read("{}.__defaults__[{}]", function, from_end, name=name))

    frame.bind(arguments, keywords, default)
    return frame


def _reflect(frame: Frame, function: Any, arguments: list[Value], call: attributes.Invoke) -> Value:
    """A call of `getattr`, `hasattr` or `setattr`."""
    trace = frame.trace
    name = heap.plain(trace, arguments[1]) if len(arguments) in _ARGUMENT_COUNTS[function] else None
    if type(name) is not str:
        raise Unsupported("it raises TypeError")
    owner, _, *rest = arguments
    frame.calling = None  # what a property returns need not be this call's result
    if function is setattr:
        return members.set_attribute(trace, owner, name, rest[0], call)
    if function is hasattr:
        return members.has_attribute(trace, owner, name, call)
    if rest:
        return members.get_or_default(trace, owner, name, call, rest[0])
    return members.get_attribute(trace, owner, name, call)
