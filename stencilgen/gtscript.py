"""GTScript: the decorators, and the words that stencils are written in."""

import sys
import types as types  # NDSL imports this and `Sequence` from here
from collections.abc import Callable, Mapping
from collections.abc import Sequence as Sequence
from typing import Any, TypeVar, overload

from numpy import float32, float64, int8, int16, int32, int64

from stencilgen.api.definition import define, function_of
from stencilgen.api.lazy import DeferredDefinition, LazyStencil
from stencilgen.api.stencil import StencilObject
from stencilgen.compiler.frontend import definition as _definition
from stencilgen.compiler.frontend import words as _words
from stencilgen.compiler.frontend.vocabulary import *  # noqa: F403
from stencilgen.compiler.frontend.vocabulary import __INLINED

# These two are not in `__all__`: models have functions of their own by such names, which `*` would hide.
from stencilgen.compiler.frontend.vocabulary import atan2 as atan2
from stencilgen.compiler.frontend.vocabulary import sign as sign
from stencilgen.compiler.frontend.words import Axis, AxisIndex
from stencilgen.compiler.options import Options, check_keywords, make_options
from stencilgen.errors import ArgumentError, GTScriptDefinitionError, shown
from stencilgen.runtime.backends import Backend, find_backend

# ruff: noqa: F405
__all__ = [
    "BACKWARD",
    "FORWARD",
    "IJ",
    "IJK",
    "IK",
    "JK",
    "PARALLEL",
    "__INLINED",
    "Axis",
    "AxisIndex",
    "Field",
    "GlobalTable",
    "I",
    "J",
    "K",
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cbrt",
    "ceil",
    "column_max",
    "column_min",
    "column_sum",
    "compile_assert",
    "computation",
    "cos",
    "cosh",
    "enum",
    "erf",
    "erfc",
    "exp",
    "externals",
    "float32",
    "float64",
    "floor",
    "function",
    "gamma",
    "horizontal",
    "int8",
    "int16",
    "int32",
    "int64",
    "interval",
    "isfinite",
    "isinf",
    "isnan",
    "lazy_function",
    "lazy_stencil",
    "log",
    "log10",
    "max",
    "min",
    "mod",
    "region",
    "round",
    "round_away_from_zero",
    "sin",
    "sinh",
    "sqrt",
    "stencil",
    "tan",
    "tanh",
    "trunc",
]

_Marked = TypeVar("_Marked")
_FieldDescriptor = _words.FieldDescriptor


@overload
def stencil(
    backend: str | None = ..., definition: None = ..., **options: Any
) -> Callable[[Any], StencilObject]: ...
@overload
def stencil(backend: Callable[..., Any], **options: Any) -> StencilObject: ...
@overload
def stencil(
    backend: str | None = ..., *, definition: Callable[..., Any], **options: Any
) -> StencilObject: ...
@overload
def stencil(backend: str | None, definition: Callable[..., Any], **options: Any) -> StencilObject: ...
def stencil(backend: Any = None, definition: Any = None, **options: Any) -> Any:
    """Makes a stencil of a function, or returns a decorator that does.

    The source is read and checked now, and compiled at the first call. The main options are `externals`
    (compile-time values), `dtypes`, `name` and `strict`; docs/api.md lists them all.
    """
    return _decorate(backend, definition, check_keywords(options), define)


@overload
def lazy_stencil(
    backend: str | None = ...,
    definition: None = ...,
    *,
    eager: bool = ...,
    check_syntax: bool = ...,
    **options: Any,
) -> Callable[[Any], LazyStencil | StencilObject]: ...
@overload
def lazy_stencil(
    backend: Any = ..., definition: Any = ..., *, eager: bool = ..., check_syntax: bool = ..., **options: Any
) -> Any: ...
def lazy_stencil(
    backend: Any = None,
    definition: Any = None,
    *,
    eager: bool = False,
    check_syntax: bool = True,
    **options: Any,
) -> Any:
    """Like `stencil`. With `check_syntax=False`, even reading the source waits for the first use."""
    for keyword, value in (("eager", eager), ("check_syntax", check_syntax)):
        if not isinstance(value, bool):
            raise ArgumentError(f"`{keyword}` must be True or False, not {shown(value)}")

    def defer(definition: Any, backend: Backend, options: Options) -> LazyStencil | StencilObject:
        lazy = LazyStencil(DeferredDefinition(definition, backend, options))
        if check_syntax:
            lazy.check_syntax()
        return lazy.implementation if eager else lazy

    return _decorate(backend, definition, check_keywords(options), defer)


def _decorate(
    backend: Any, definition: Any, keywords: Mapping[str, Any], make: Callable[[Any, Backend, Options], Any]
) -> Any:
    """Sorts out the forms of the decorator, and gives `make` the function, its backend and its options."""
    if callable(backend) and definition is None:  # the decorator, without parentheses
        backend, definition = None, backend
    chosen = find_backend(backend)
    module = sys._getframe(2).f_globals.get("__name__", "__main__")

    def decorator(target: Any) -> Any:
        if isinstance(target, LazyStencil):
            target = target.builder.definition
        target = target.definition_func if isinstance(target, StencilObject) else target
        if target is None:
            hint = "A stencil from a pickle or a bundle has no function. Pass the function itself."
            raise GTScriptDefinitionError("None cannot define a stencil", hint=hint)
        if isinstance(target, type | classmethod):
            hint = "Pass a function, a bound method or a callable object."
            raise GTScriptDefinitionError(f"{shown(target)} cannot define a stencil", hint=hint)
        name = function_of(target).__name__
        options = make_options(keywords, type(target).__name__ if name == "__call__" else name, module)
        return make(target, chosen, options)

    return decorator if definition is None else decorator(definition)


def function(func: _Marked) -> _Marked:
    """Marks a helper that stencils may call. It is inlined, with its constants as they are now."""
    _definition.mark(func)
    return func


def lazy_function(
    before_annotation: Callable[[Any], object] | None = None,
    after_annotation: Callable[[Any], object] | None = None,
) -> Callable[[_Marked], _Marked]:
    """Like `function`, but takes the constants only when a stencil that calls the helper is defined."""
    for hook in (before_annotation, after_annotation):
        if hook is not None and not callable(hook):
            raise ArgumentError(f"a hook of `lazy_function` must be callable, not {shown(hook)}")

    def decorator(func: _Marked) -> _Marked:
        _definition.mark(func, _definition.Postponed(before_annotation, after_annotation))
        return func

    return decorator


def enum(cls: _Marked) -> _Marked:
    """Lets stencils use an `IntEnum`: its members as constants, and the class as a scalar's type."""
    _definition.register_enum(cls)
    return cls
