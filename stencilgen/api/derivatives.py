"""`grad`, `value_and_grad`, `jvp`, `vjp` and `differentiable`.

Within a capture, `derivatives/tracing` takes their calls. Called from Python, each has just its own
call captured and run, by `api/whole_calls.py`. So they compose, and may stand in programs.
"""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeVar

from stencilgen.api.whole_calls import WholeCalls, calls_of
from stencilgen.derivatives.tracing.modes import capture_gradient, capture_jvp, capture_vjp
from stencilgen.derivatives.tracing.pull_backs import capture_pull_back
from stencilgen.derivatives.tracing.user_rules import UserRules
from stencilgen.errors import ArgumentTypeError, shown
from stencilgen.ir.plan import LaunchPlan
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.intrinsics import CallSite, intercept
from stencilgen.programs.capture.values import BoundFunction, Value

Marked = TypeVar("Marked")
Places = int | Sequence[int]


def grad(
    function: Callable[..., Any], argnums: Places = 0, has_aux: bool = False, *, memory: int | None = None
) -> "Gradient":
    """The gradient of a function that returns one number, with respect to the arguments in `argnums`.

    With `has_aux` the function returns `(number, aux)`, and this gives `(gradient, aux)`. The checkpoints of
    its loops take at most `memory` bytes, or by default a quarter of what is free.
    """
    return Gradient(function, argnums, has_aux, memory, with_value=False)


def value_and_grad(
    function: Callable[..., Any], argnums: Places = 0, has_aux: bool = False, *, memory: int | None = None
) -> "Gradient":
    """As `grad`, but its calls give `(result, gradient)`."""
    return Gradient(function, argnums, has_aux, memory, with_value=True)


def jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False
) -> Any:
    """Calls `function(*primals)`. Gives its result, and the result's change for the change `tangents`.

    An argument whose tangent is None is not varied. With `has_aux`, it gives `(result, tangent, aux)`.
    """
    return _calls_of(function).run(jvp, (function, primals, tangents), {"has_aux": has_aux})


def vjp(
    function: Callable[..., Any],
    /,
    *primals: Any,
    argnums: Places | None = None,
    has_aux: bool = False,
    memory: int | None = None,
) -> Any:
    """Calls `function(*primals)`. Gives its result, and a pull-back, and with `has_aux` also the aux.

    The pull-back takes a cotangent with the result's structure, and gives a tuple with that of each argument.
    `argnums` chooses fewer, as for `grad`.
    """
    keywords = {"argnums": argnums, "has_aux": has_aux, "memory": memory}
    return _calls_of(function).run(vjp, (function, *primals), keywords)


def differentiable(
    function: Marked, *, tangent: Callable[..., Any] | None = None, adjoint: Callable[..., Any] | None = None
) -> Marked:
    """Gives derivatives rules for a function that updates arrays, in place of its body. Returns the function.

    A rule takes the function's arguments as its call has left them, each float array followed by its shadow.
    `tangent` updates the shadows of the outputs. `adjoint` adds to those of the inputs, and clears those of
    the outputs that are overwritten.
    """
    if not isinstance(function, FunctionType):
        hint = "Give a `def` or a lambda. For a method, take it from its class."
        raise ArgumentTypeError(
            f"`differentiable` takes a Python function, and not {shown(function)}", hint=hint
        )
    for rule in filter(None, (tangent, adjoint)):
        _require_callable(rule)
    intercept(function, UserRules(function.__name__, tangent, adjoint))
    return function


class Gradient:
    """What `grad` and `value_and_grad` return. It takes the function's arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        argnums: Places,
        has_aux: bool,
        memory: int | None,
        with_value: bool,
    ) -> None:
        self._calls = _calls_of(function)
        self._settings = function, argnums, has_aux, memory, with_value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._calls.run(_gradient, (*self._settings, *args), kwargs)

    def plan(self, /, *args: Any, **kwargs: Any) -> LaunchPlan:
        """The launch plan for a call with these arguments. Nothing is run."""
        return self._calls.plan(_gradient, (*self._settings, *args), kwargs)

    def __repr__(self) -> str:
        return f"<gradient of {shown(self._settings[0])}>"


def _gradient(*args: Any, **kwargs: Any) -> Any:
    """Stands for a gradient's call, after its settings."""
    return _calls_of(args[0]).run(_gradient, args, kwargs)


def _pull_back(*args: Any) -> Any:
    """Stands for a pull-back's call, after its backward sweep and its residuals."""
    return calls_of(args[0]).run(_pull_back, args, {})


def _require_callable(function: object) -> None:
    if not callable(function):
        raise ArgumentTypeError(
            f"{shown(function)} is not a function", hint="Pass the function, and do not call it."
        )


def _calls_of(function: Any) -> WholeCalls:
    """The plans for a function's derivatives. Functions with one code share them, if the guards allow."""
    _require_callable(function)
    while not isinstance(function, FunctionType):
        inner = (getattr(function, name, None) for name in ("__func__", "func", "__wrapped__"))
        if (
            found := function._settings[0]
            if isinstance(function, Gradient)
            else next(filter(None, inner), None)
        ) is None:
            return calls_of(type(function).__qualname__)
        function = found
    return calls_of(function.__code__)


def _capture_settings(
    with_value: bool,
    site: CallSite,
    function: Value,
    argnums: Value = 0,
    has_aux: Value = False,
    *,
    memory: Value = None,
) -> Value:
    return BoundFunction(_gradient, (function, argnums, has_aux, memory, with_value))


def _capture_call(site: CallSite, gradient: Value, /, *arguments: Value, **keywords: Value) -> Value:
    trace = site.frame.trace
    settings = heap.items(trace, trace.guards.attribute(gradient, "_settings"))
    return capture_gradient(site, *settings, *arguments, **keywords)


intercept(grad, functools.partial(_capture_settings, False))
intercept(value_and_grad, functools.partial(_capture_settings, True))
intercept(Gradient.__call__, _capture_call)
intercept(_gradient, capture_gradient)
intercept(jvp, capture_jvp)
intercept(vjp, functools.partial(capture_vjp, _pull_back))
intercept(_pull_back, capture_pull_back)
