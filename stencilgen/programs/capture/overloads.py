"""Captures arithmetic on the user's own objects, as calls of methods such as `__add__`."""

import sys
from typing import Any

from stencilgen.programs.capture import heap, members
from stencilgen.programs.capture.attributes import ABSENT, Invoke, lookup
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Flavour, Instance, Object, Unsupported, Value

_SEEN_BY_NUMPY = ("__array_ufunc__", "__array_priority__", "__array__", "__len__")


def is_users(value: Value) -> bool:
    """Whether it is an object that may have such methods."""
    if not isinstance(value, Object):
        return isinstance(value, Instance)
    package = type(value.value).__module__.partition(".")[0]
    is_number = isinstance(value.value, int | float | complex)  # which the other operand's method takes
    return not (is_number or package in sys.stdlib_module_names or heap.is_library(type(value.value)))


def operate(
    trace: Trace, function: Any, operands: list[Value], call: Invoke, in_place: bool = False
) -> Value:
    """The result of one of Python's operators, or `ABSENT` if no method in Python gives it."""
    name, (left, *right) = function.__name__.strip("_"), operands
    kinds = [heap.class_of(each) for each in operands]
    if all(isinstance(each, type) for each in kinds) and kinds[0] in kinds[-1].__mro__[1:]:
        return ABSENT  # a subclass on the right may come first
    attempts = [(left, f"__i{name}__", right)] * in_place + [(left, f"__{name}__", right)]
    if right and kinds[0] is not kinds[1] and is_users(right[0]):
        attempts.append((right[0], f"__r{name}__", [_as_pythons(trace, left, kinds[1])]))
    for owner, method, given in attempts:
        if found := is_users(owner) and members.special_method(trace, owner, method):
            result = call(found, given)
            if (result.value if isinstance(result, Object) else result) is not NotImplemented:
                return result
        elif not scalars.is_number(owner) and not _lacks(trace, owner, method):
            break
    return ABSENT


def _lacks(trace: Trace, owner: Value, name: str) -> bool:
    kind = heap.class_of(owner)
    return isinstance(kind, type) and trace.guards.holds(
        "{}({}.__mro__, {}) is {}", lookup, kind, name, ABSENT
    )


def _as_pythons(trace: Trace, left: Value, other: Any) -> Value:
    """One of NumPy's numbers hands a reflected method the Python number that it holds."""
    if not scalars.is_number(left) or scalars.kind_of(left)[1] == {Flavour.PYTHON}:
        return left
    is_seen = any(hasattr(other, name) for name in _SEEN_BY_NUMPY)
    if is_seen or not scalars.kind_of(left)[0].is_float or scalars.is_cupy_number(left):
        raise Unsupported("an array library decides what its number makes of this object")
    return scalars.apply(trace, float, [left])
