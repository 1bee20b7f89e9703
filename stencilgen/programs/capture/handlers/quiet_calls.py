"""Calls of libraries that have no effect, which the guards can answer: a muted logger, and MPI's ranks."""

import inspect
import logging
import sys
import types
from typing import Any

from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Object, Unsupported, Value

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_METHODS = {getattr(logging.Logger, name): level for name, level in _LEVELS.items()}
_FUNCTIONS = {getattr(logging, name): level for name, level in _LEVELS.items()}


def is_logging(function: Any) -> bool:
    if isinstance(function, types.MethodType):
        return isinstance(function.__func__, types.FunctionType) and function.__func__ in _METHODS
    return isinstance(function, types.FunctionType) and function in _FUNCTIONS


def skip_logging(trace: Trace, callee: Object, arguments: list[Value]) -> None:
    """Captures a call that logs nothing, for as long as its level is off."""
    guards, function = trace.guards, callee.value
    if isinstance(function, types.MethodType):
        guards.require("{}.__func__ is {}", callee, function.__func__)
        logger, level = guards.attribute(callee, "__self__"), _METHODS[function.__func__]
    else:
        guards.require("{} is {}", callee, function)
        logger, level = guards.attribute(logging, "root"), _FUNCTIONS[function]
        guards.require("{}.handlers", logger, otherwise="it sets up logging")
    is_changed = any(owner.value is vars(logger.value) for owner in trace.changed)
    if is_changed or not arguments or guards.holds("{}.isEnabledFor({})", logger, level):
        raise Unsupported(f"it logs at the level {logging.getLevelName(level)}, which is on")


def is_rank_member(owner: Any, name: str) -> bool:
    """Whether it is the attribute or the method that gives the rank or the size of mpi4py's communicator."""
    mpi = sys.modules.get("mpi4py.MPI") if name in ("rank", "size", "Get_rank", "Get_size") else None
    return mpi is not None and type(owner).__module__ == mpi.__name__ and isinstance(owner, mpi.Comm)


def is_rank_query(function: Any) -> bool:
    if not inspect.isroutine(function):
        return False
    return is_rank_member(getattr(function, "__self__", None), getattr(function, "__name__", ""))


def ask_rank(trace: Trace, callee: Object) -> Value:
    trace.guards.require("{}({})", is_rank_query, callee)
    return trace.guards.read("{}()", callee, name="rank")
