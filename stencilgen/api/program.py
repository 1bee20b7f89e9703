"""`program`, `scratch` and `callback`. A call goes on in `programs/running`; methods show or tune plans."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from stencilgen.api import pickling
from stencilgen.api.orchestration import Orchestrable
from stencilgen.building import graphs
from stencilgen.building.record_keys import plan_choices
from stencilgen.compiler.frontend.files import adopt_source
from stencilgen.compiler.frontend.source import plain_signature
from stencilgen.distributed.segments import GridSegment
from stencilgen.errors import ArgumentError, ArgumentTypeError, CaptureError, shown
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Callback, LibraryCall, steps
from stencilgen.ir.span import Span
from stencilgen.programs.capture.buffers import mark_scratch
from stencilgen.programs.capture.callbacks import Declaration, Selector, declare
from stencilgen.programs.capture.segments import Captured, Start, capture
from stencilgen.programs.capture.source import FunctionSource, definition_of
from stencilgen.programs.capture.values import ProgramHandle
from stencilgen.programs.distribution import DistributedArray
from stencilgen.programs.planning.scratch_advice import ScratchAdvice, advise_scratch
from stencilgen.programs.running.compiled import CompiledSegment
from stencilgen.programs.running.functions import HookedFunctions
from stencilgen.programs.running.sites import ProgramContext
from stencilgen.runtime.arrays.memory import is_plain_array
from stencilgen.runtime.plans.cpu_plan import Workspace
from stencilgen.tuning.segments import tune_automatically, tune_segments, warn_of_other_arrays
from stencilgen.tuning.session import DEFAULT_BUDGET, Tuning, deadline_after

if TYPE_CHECKING:
    from dace import SDFG

    from stencilgen.explain.program_text import ProgramReport

Returned = TypeVar("Returned")
Marked = TypeVar("Marked")
_TWIN = "._twin"


def program(function: Callable[..., Returned]) -> "Program[Returned]":
    """Compiles a function or a method whole. Calling the result has the effect of calling the function."""
    return Program(function)


def scratch(array: Marked) -> Marked:
    """Marks a work array, and returns it. What a program writes there is unspecified once it has returned."""
    if not (is_plain_array(array) or isinstance(array, DistributedArray)):
        kind = type(array).__name__
        raise ArgumentTypeError(f"only a NumPy or CuPy array can be scratch, and not a {kind}")
    mark_scratch(array)
    return array


def callback(function: Marked, *, reads: Selector | None = None, writes: Selector | None = None) -> Marked:
    """Declares which arrays a function uses, so that a plan can call it without ending. Returns the function.

    `reads` and `writes` take its arguments, and give arrays. By default it may write all among its arguments.
    """
    for each in (function, *filter(None, (reads, writes))):
        if not isinstance(each, FunctionType):
            hint = "Give a `def` or a lambda. For a method, take it from its class. Wrap any other callable."
            raise ArgumentTypeError(f"`callback` takes Python functions, and not {shown(each)}", hint=hint)
    assert isinstance(function, FunctionType)
    declare(function, Declaration(reads, writes))
    return function


class Program(ProgramHandle, Generic[Returned]):
    """A compiled function. Its first call builds it."""

    def __init__(self, function: Callable[..., Returned]) -> None:
        self.__wrapped__ = function.__wrapped__ if isinstance(function, Program) else function
        self._function, self._leading, self._keywords = _resolved(function)
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(self, name, getattr(self._function, name))
        self._functions = HookedFunctions(ProgramContext(_compile_segment, tune_automatically))
        self._definition()

    def _definition(self) -> FunctionSource:
        code = self._function.__code__
        if isinstance(found := definition_of(self._function), str):
            span = Span(code.co_filename, code.co_firstlineno, 0, 0)
            raise CaptureError(f"`{code.co_name}` cannot be a program: {found}", span)
        return found

    def __get__(self, instance: Any, owner: type | None = None) -> "Program[Returned]":
        """Binds it as a method. All instances share what it has built."""
        if instance is None or type(self.__wrapped__) is not FunctionType:
            return self
        bound: Program[Returned] = object.__new__(type(self))
        vars(bound).update(vars(self), __wrapped__=MethodType(self._function, instance), _leading=(instance,))
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Returned:
        hooked = self._functions.hooked(self._function)
        result: Returned = hooked(*self._leading, *args, **self._keywords | kwargs)
        return result

    def __repr__(self) -> str:
        return f"<program {self._function.__qualname__}>"

    def __reduce__(self) -> Any:
        """Copies or pickles it, so that a copy of a model gets programs that are bound to the copy."""
        function = self._function
        found = _named_as(function)
        if found is self and function.__module__ != "__main__":
            return function.__qualname__
        if found is self:
            return _restored_from_twin, (self._twin, pickling.sources_for(function))
        if isinstance(found, Program) and found._functions is self._functions:  # a bound method
            return getattr, (*self._leading, function.__name__)
        return _restored, (self.__wrapped__, pickling.sources_for(function))

    @functools.cached_property
    def _twin(self) -> object:
        """The function of a script's program, under a name that leads to it: its own leads to the program.

        `pickle` then sends that name, and cloudpickle sends the code.
        """
        return _renamed(self._function, f"{self._function.__qualname__}{_TWIN}")

    def plan(self, /, *args: Any, **kwargs: Any) -> LaunchPlan:
        """The launch plan for a call with these arguments, or else for the latest call. Nothing is run."""
        compiled = self._whole_segment(args, kwargs)
        return compiled.plan if compiled.is_built else compiled.make_plan()

    def scratch_advice(self, /, *args: Any, **kwargs: Any) -> ScratchAdvice:
        """Which arrays of such a call could be `scratch`, and what that would save. Nothing is run."""
        captured, values = self._capture(args, kwargs, is_running=False)
        program, given = captured.program, captured.arrays.items()
        arrays = {slot: values[index] for slot, index in given if slot not in captured.local_buffers}
        return advise_scratch(program, arrays, captured.kept, plan_choices(program), captured.paths)

    def _whole_segment(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CompiledSegment:
        latest = None if args or kwargs or self._needs_no_arguments() else self._latest_segment()
        return latest or self._new_segment(args, kwargs)

    def _new_segment(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CompiledSegment:
        """The whole of a call that is not made."""
        captured, values = self._capture(args, kwargs, is_running=False)
        segment = _compile_segment(captured, Workspace())
        if not isinstance(values, int):  # which is a guard that has failed at once
            segment.remember(values)
        return segment

    def tune(self, /, *args: Any, budget_s: float = DEFAULT_BUDGET, seed: int = 0, **kwargs: Any) -> Tuning:
        """Searches for a faster plan and faster kernels, and keeps them. No array or attribute is changed.

        A function with callbacks must have been called: then the plans that have run are tuned.
        """
        deadline = deadline_after(budget_s, seed)
        segments = [compiled for site in self._functions.sites() for _, compiled in site.variants if compiled]
        if args or kwargs or self._needs_no_arguments() or not segments:
            try:
                captured, values = self._capture(args, kwargs, is_running=True)
            except CaptureError as error:
                if not segments:
                    hint = "Call the program once. `tune` then takes the plans that have run."
                    raise CaptureError(error.message, error.span, hint) from None
                warn_of_other_arrays(segments, [*args, *kwargs.values()])
            else:
                segments = [_compile_segment(captured, Workspace())]
                segments[0].remember(values)
        return tune_segments(self._function.__name__, segments, deadline, seed)

    def _needs_no_arguments(self) -> bool:
        try:
            self._bind((), {})
        except ArgumentTypeError:
            return False
        return True

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        signature = plain_signature(self._function)
        try:
            return signature.bind(*self._leading, *args, **self._keywords | kwargs)
        except TypeError as problem:
            hint = "Give the arguments of a call."
            raise ArgumentTypeError(f"{self._function.__name__}: {problem}", hint=hint) from None

    def _capture(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], is_running: bool
    ) -> tuple[Captured, Any]:
        """Captures the whole function, and gives what its guards read too."""
        function, definition, bound = self._function, self._definition(), self._bind(args, kwargs)
        bound.apply_defaults()
        cells = {name: CellType() for name in definition.names}
        cells |= {name: CellType(value) for name, value in bound.arguments.items()}
        cells |= dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        body = definition.source.tree.body
        start = Start(definition, tuple(cells), body, is_guarded=False, is_outermost=True)
        segment = capture(start, list(cells.values()), function, len(body), is_running)
        if segment.obstacle or not segment.captured:
            span, reason = segment.obstacle or (None, "")
            raise _refusal(span, reason)
        return segment.captured, segment.guards(list(cells.values()), function)

    def _latest_segment(self) -> CompiledSegment | None:
        """The segment of the latest call, which must have been captured whole."""
        site = next(self._functions.sites(), None)
        if site and site.latest and site.latest.captured.returns:
            return site.latest
        if site and site.latest_obstacle:
            raise _refusal(*site.latest_obstacle)
        return None

    def to_sdfg(self, /, *args: Any, **kwargs: Any) -> "SDFG":
        """The plan as one unexpanded graph, in `Mode.ORCHESTRATED`. Its caller may read even scratch."""
        parameters = plain_signature(self._function).parameters
        segment = self._whole_segment(args, kwargs)
        if segment.captured.distribution:
            hint = "`plan()` gives its launch plan."
            raise ArgumentError("a program on a grid's fields has no graph", hint=hint)
        plan = segment.make_open_plan()
        for step in steps(plan.program.body):
            if isinstance(step, Callback):
                raise CaptureError(f"a graph cannot hold the callback `{step.name}`", step.span)
            if isinstance(step, LibraryCall):
                raise CaptureError(f"a graph cannot hold a call of `{step.name}`", step.span)
        return graphs.program_to_sdfg(plan, list(parameters))

    def explain(self, /, *args: Any, **kwargs: Any) -> "ProgramReport":
        """Says where the time should go, and what to do. Without arguments, for the latest call."""
        from stencilgen.explain.program_text import ProgramReport

        obstacles = dict.fromkeys(each for site in self._functions.sites() for each in site.obstacles)
        in_python = [] if args or kwargs else list(obstacles)
        return ProgramReport(self._function.__name__, self._segments(args, kwargs), in_python)

    def _segments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[CompiledSegment]:
        """What is captured for these arguments, or else what each statement ran last."""
        segments = [] if args or kwargs else [site.latest for site in self._functions.sites() if site.latest]
        return segments or [self._new_segment(args, kwargs)]

    def _repr_svg_(self) -> str | None:
        """Jupyter shows the launch graph or its slowest kernels, if they can be known without arguments."""
        from stencilgen.explain.forecast import Forecast
        from stencilgen.explain.launch_picture import draw_summary

        try:
            return str(draw_summary(Forecast(self._segments((), {}))))
        except (ArgumentTypeError, CaptureError):
            return None

    def report(self) -> str:
        """The plans that calls have run so far, and each statement that ran in Python, with the reason."""
        lines: dict[str, None] = {}
        for site in self._functions.sites():
            if not site.limit:
                lines[f"python {site.span}: what it is specialised on changes too often"] = None
            for segment, compiled in site.variants:
                if compiled:
                    last = site.start.body[segment.count - 1].end_lineno
                    end = ", and stops at {}: {}".format(*segment.obstacle) if segment.obstacle else ""
                    lines[f"compiled {site.span} to line {last}{end}\n{compiled.plan}"] = None
            lines |= {f"python {span}: {reason}": None for span, reason in site.obstacles}
        return "\n".join(lines)


def _named_as(function: FunctionType) -> object:
    """What the function's module has under the name that it was defined with."""
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.removesuffix(_TWIN).split("."):
        found = getattr(found, name, None)
    return found


def _renamed(function: FunctionType, qualified_name: str) -> FunctionType:
    parts = (
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    twin = FunctionType(*parts)
    twin.__kwdefaults__, twin.__doc__ = function.__kwdefaults__, function.__doc__
    twin.__module__, twin.__qualname__ = function.__module__, qualified_name
    return twin


def _restored(target: Callable[..., Any], sources: pickling.SourceLines) -> Program[Any]:
    for lines in sources:
        adopt_source(lines)
    return Program(target)


def _restored_from_twin(twin: FunctionType, sources: pickling.SourceLines) -> Program[Any]:
    if isinstance(found := _named_as(twin), Program) and found._twin is twin:
        return found
    twin.__qualname__ = twin.__qualname__.removesuffix(_TWIN)  # it came by value
    return _restored(twin, sources)


def _compile_segment(captured: Captured, workspace: Workspace) -> CompiledSegment:
    """Makes what plans, builds and runs a captured segment. One on a grid's fields exchanges halos too."""
    kind = GridSegment if captured.distribution else CompiledSegment
    return kind(captured, workspace)


def _refusal(span: Span | None, reason: str) -> CaptureError:
    hint = "The program runs, with this statement in Python. `report()` shows the plans round it."
    return CaptureError(f"this statement has no place in a plan or a graph: {reason}", span, hint)


def _resolved(target: Any) -> tuple[FunctionType, tuple[Any, ...], dict[str, Any]]:
    """The `def` behind a callable, and the arguments that it is always given."""
    if isinstance(target, FunctionType):
        return target, (), {}
    if isinstance(target, Program):
        return _resolved(target.__wrapped__)
    if isinstance(target, MethodType):
        function, leading, keywords = _resolved(target.__func__)
        return function, (*leading, target.__self__), keywords
    if isinstance(target, functools.partial):
        function, leading, keywords = _resolved(target.func)
        return function, (*leading, *target.args), keywords | target.keywords
    is_callable_object = callable(target) and isinstance(target.__call__, MethodType)
    if is_callable_object and not isinstance(target, type | Orchestrable):
        return _resolved(target.__call__)
    hint = "Pass a Python function or a method. Put `@staticmethod` and `@classmethod` above `@program`."
    raise ArgumentTypeError(f"{shown(target)} cannot be a program", hint=hint)
