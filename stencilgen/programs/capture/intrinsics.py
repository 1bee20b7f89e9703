"""Functions whose calls a higher layer captures in its own way, such as `stencilgen.jvp`."""

import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from stencilgen.programs.capture.frames import Frame
from stencilgen.programs.capture.values import Value


class CallSite(NamedTuple):
    """Where an intrinsic is called. `call` captures another call there, and takes what `calls.call` does."""

    frame: Frame
    call: Callable[..., Value]
    function: Value


Interceptor = Callable[..., Value]
"""Captures a call. It takes the `CallSite`, and then the tracers of the call's arguments."""

_interceptors: "weakref.WeakKeyDictionary[Any, Interceptor]" = weakref.WeakKeyDictionary()


def intercept(function: Callable[..., Any], interceptor: Interceptor) -> None:
    _interceptors[function] = interceptor


def interceptor_of(function: FunctionType) -> Interceptor | None:
    return _interceptors.get(function)
