"""Tells whether a number that is one of CuPy's arrays may have a second name.

`t += dt` changes such an array in place. If nothing else holds it, that is the same as giving `t` a new one.
"""

from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    BoundFunction,
    Closure,
    Complex,
    Flavour,
    Number,
    Store,
    Unsupported,
    Value,
)


def is_shared(trace: Trace, value: Value, store: Store) -> bool:
    if not (isinstance(value, Number) and Flavour.CUPY in value.flavours):
        return False
    return value in trace.shared_numbers or _count(value, tuple(store.values())) > 1


def _count(number: Number, holder: Value) -> int:
    """How often a value holds the number."""
    if isinstance(holder, BoundFunction):
        holder = holder.arguments, holder.keywords
    elif isinstance(holder, Closure | Complex):
        holder = holder.parts if isinstance(holder, Complex) else tuple(holder.defaults.values())
    if type(holder) is tuple:
        return sum(_count(number, each) for each in holder)
    return isinstance(holder, Number) and holder == number


def note_shared(trace: Trace, *values: Value) -> None:
    """Notes numbers that may be one array, as the result of `min` and its operands may."""
    for each in values:
        if isinstance(each, Number):
            trace.shared_numbers.setdefault(each, trace.guards.statement)


def require_unshared(trace: Trace, number: Number) -> None:
    """If it fails, Python must also run the statement that shares the number, since only it can."""
    if is_shared(trace, number, trace.store):
        problem = Unsupported("it changes one of CuPy's numbers, which may have another name")
        problem.statement = trace.shared_numbers.get(number)
        raise problem
