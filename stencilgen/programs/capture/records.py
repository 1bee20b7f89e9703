"""Makes instances of dataclasses and named tuples, whose constructors Python generates without source."""

import collections
import dataclasses
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from stencilgen.programs.capture import heap, instances, members
from stencilgen.programs.capture.attributes import ABSENT, lookup
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Instance, Raised, Unsupported, Value

Call = Callable[[Value, list[Value], dict[str, Value]], Value]
_REPLACE_CODE = collections.namedtuple("Any", "")._replace.__code__  # type: ignore[attr-defined]


def constructor_of(kind: object) -> FunctionType | None:
    """The generated function that takes a record's fields, unless code of the user's could intervene."""
    if not isinstance(kind, type) or type(kind) is not type or (names := instances.field_names(kind)) is None:
        return None
    is_tuple = issubclass(kind, tuple)
    found = kind.__new__ if is_tuple else lookup(kind.__mro__, "__init__")
    if not isinstance(found, FunctionType) or found.__code__.co_filename != "<string>":
        return None
    owner = next(each for each in kind.__mro__ if "__init__" in vars(each))
    if getattr(owner, "__dataclass_fields__", None) is not getattr(kind, "__dataclass_fields__", None):
        return None
    own = {"__new__"} if is_tuple else {"__setattr__"} if is_frozen(kind) else set()
    hooks = {*instances.HOOKS, "__init__"} if is_tuple else set(instances.HOOKS)
    bases = tuple(each for each in kind.__mro__ if each not in (tuple, object))
    if any(lookup(bases, name) is not ABSENT for name in hooks - own):
        return None
    has_only_fields = set(list(inspect.signature(found).parameters)[1:]) <= set(names)  # and no `InitVar`
    members_of_fields = (lookup(kind.__mro__, name) for name in names)
    has_descriptor = any(
        hasattr(each, "__get__") and not instances.is_field(each) for each in members_of_fields
    )
    return found if has_only_fields and not has_descriptor else None


def is_frozen(kind: Any) -> bool:
    return bool(kind.__dataclass_params__.frozen)


def construct(
    trace: Trace, kind: Any, arguments: list[Value], keywords: dict[str, Value], call: Call
) -> Instance:
    """`kind(*arguments, **keywords)`"""
    guards, constructor = trace.guards, constructor_of(kind)
    assert constructor
    guards.require("{}({}) is {}", constructor_of, kind, constructor)
    try:
        given = inspect.signature(constructor).bind(None, *arguments, **keywords).arguments
    except TypeError as error:
        raise Raised(TypeError, f"`{kind.__name__}`: {error}") from None
    values = {}
    for name in instances.field_names(kind) or ():
        field = getattr(kind, "__dataclass_fields__", {}).get(name)
        if name in given:
            values[name] = heap.kept(given[name])
        elif field is None:
            values[name] = heap.adopt(trace, guards.read("{}._field_defaults[{}]", kind, name, name=name))
        elif field.default is not dataclasses.MISSING:
            if field.init or instances.is_field(lookup(kind.__mro__, name)):  # or else the class has it
                values[name] = heap.adopt(trace, guards.read("{}.default", field, name=name))
        elif field.default_factory is not dataclasses.MISSING:
            values[name] = heap.kept(call(guards.read("{}.default_factory", field), [], {}))
    made = Instance(kind.__name__, guards.statement, kind, heap.new_dict(trace, values))
    if "__post_init__" in constructor.__code__.co_names:
        call(members.get_attribute(trace, made, "__post_init__", _positional(call)), [], {})
    return made


def is_replace(function: object) -> bool:
    """True for `dataclasses.replace`, and for a named tuple's `_replace`."""
    return function is dataclasses.replace or getattr(function, "__code__", None) is _REPLACE_CODE


def replaced(trace: Trace, function: Any, record: Value, changes: dict[str, Value], call: Call) -> Instance:
    """`function(record, **changes)`, if that `is_replace`."""
    kind = heap.class_of(record)
    if not (constructor := constructor_of(kind)) or issubclass(kind, tuple) == (
        function is dataclasses.replace
    ):
        raise Unsupported(f"it replaces fields of {heap.described(record)}")
    names = list(inspect.signature(constructor).parameters)[1:]
    if changes.keys() - set(names):  # the error's class depends on Python's release
        raise Unsupported(f"it replaces what is no parameter of `{kind.__name__}`")
    kept = {x: members.get_attribute(trace, record, x, _positional(call)) for x in names if x not in changes}
    return construct(trace, kind, [], kept | changes, call)


def _positional(call: Call) -> Callable[[Value, list[Value]], Value]:
    return lambda function, given: call(function, given, {})
