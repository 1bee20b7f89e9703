"""Finds an object's attributes as Python would. One that runs foreign code is left to Python."""

import collections
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.building.stencils import StencilHandle
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.source import definition_of, is_library_code, returned_path
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    BoundFunction,
    Kind,
    Location,
    Object,
    ProgramHandle,
    Raised,
    Transient,
    Unsupported,
    Value,
)
from stencilgen.runtime.arrays.foreign import unwrap
from stencilgen.runtime.arrays.memory import is_plain_array

Invoke = Callable[[Value, list[Value]], Value]

ABSENT = object()
_ORDINARY = (object, type, types.ModuleType, types.SimpleNamespace, tuple, functools.partial)
_CONSTANTS = (np.dtype, enum.Enum, enum.EnumType, slice, range, StencilHandle)
_LAZY_PACKAGES = ("numpy", "scipy", "stencilgen")
"""Their `__getattr__` only imports, as for `np.fft`."""
_HARMLESS = (
    *(types.FunctionType, staticmethod, classmethod, types.MemberDescriptorType, ProgramHandle),
    type(vars(collections.namedtuple("Sample", "field"))["field"]),
)


def lookup(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(each)[name] for each in classes if name in vars(each)), ABSENT)


def _is_ordinary(kind: type, hook: str) -> bool:
    return next(each for each in kind.__mro__ if hook in vars(each)) in _ORDINARY


def _place(trace: Trace, owner: Object, name: str, member: Any) -> Location | None:
    """Where an attribute is kept. Most are items of `__dict__`, so that `vars` and globals see them too."""
    if isinstance(member, types.MemberDescriptorType):
        return Location(Kind.ATTRIBUTE, owner, name)
    if type(owner.value).__dictoffset__ and not isinstance(owner.value, type):
        namespace = trace.guards.read("{}.__dict__", owner, name=owner.name)
        return Location(Kind.ITEM, namespace, name) if type(namespace.value) is dict else None
    return None


def _as_object(trace: Trace, owner: Value) -> Object:
    if heap.type_of(owner) is None or type(owner) is tuple:
        raise Unsupported(f"it uses an attribute of {heap.described(owner)}")
    return owner if isinstance(owner, Object) else trace.guards.read("{}", owner)


def _accessor(trace: Trace, owner: Object, name: str, member: property, which: str) -> Object:
    trace.guards.require("getattr(type({}), {}) is {}", owner, name, member)
    return trace.guards.attribute(member, which)


def get_attribute(trace: Trace, owner: Value, name: str, call: Invoke) -> Value:
    owner = _as_object(trace, owner)
    found, kind, guards = owner.value, type(owner.value), trace.guards
    if isinstance(found, _CONSTANTS) and not _is_set(trace, owner, name):
        is_stored = not isinstance(found, enum.Enum) or name in ("name", "value") or name in vars(found)
        if is_stored:
            return _read(trace, owner, name)
    if is_plain_array(found):
        raise Unsupported(f"it uses {heap.described(owner)} here")
    if name in ("data", "values") and unwrap(found) is not found and not heap.has_changed_objects(trace):
        array = heap.adopt(trace, guards.read("{}({})", unwrap, owner, name=owner.name))
        if name == "data" or type(unwrap(found)) is np.ndarray:
            return array
    if not _is_ordinary(kind, "__getattribute__") and not isinstance(found, enum.Enum):
        raise Unsupported(f"it reads `{name}` of {heap.described(owner)}")
    member = lookup(kind.__mro__, name)
    if isinstance(found, type) and member is ABSENT:
        member = lookup(found.__mro__, name)
    elif type(member) is property:
        return _get_property(trace, owner, name, member, call)
    _require_no_property(trace, owner, name)
    place = _place(trace, owner, name, member)
    if place is not None and place.kind is Kind.ITEM and name in place.owner.value:
        if not hasattr(type(member), "__set__"):
            trace.attribute_places[owner, name] = place
            return heap.load(trace, place)
    elif place in trace.store:
        return heap.load(trace, place, name)
    if name == "__getattribute__" and member is object.__getattribute__ and not _has_fallback(found):
        guards.require("type({}).__getattribute__ is {}", owner, member)
        return BoundFunction(getattr, (owner,))
    is_harmless = isinstance(member, _HARMLESS) or name in ("__dict__", "__class__", "__name__")
    if hasattr(type(member), "__get__") and not is_harmless:
        problem = Transient if isinstance(member, functools.cached_property) else Unsupported
        raise problem(f"`{name}` is a `{type(member).__name__}`")
    is_lazy_import = isinstance(found, types.ModuleType) and found.__name__ in _LAZY_PACKAGES
    if member is ABSENT and _has_fallback(found) and not is_lazy_import:
        raise Unsupported(f"`{name}` comes from `__getattr__`")
    return _read(trace, owner, name)


def read_again(trace: Trace, owner: Value, name: str) -> Value:
    """The value of an attribute whose guards are all there already, or else `ABSENT`."""
    if type(owner) is not Object:
        return ABSENT
    if place := trace.attribute_places.get((owner, name)):
        return heap.load(trace, place)
    if (path := trace.property_paths.get((owner, name))) is None:
        return ABSENT
    for step in path:
        owner = read_again(trace, owner, step)
    return owner


def _get_property(trace: Trace, owner: Object, name: str, member: property, call: Invoke) -> Value:
    getter = _accessor(trace, owner, name, member, "fget")
    try:
        value = call(getter, [owner])
    except Raised as raised:
        if _has_fallback(owner.value):  # which Python may ask next
            raised.kind = None
        raise
    if isinstance(getter.value, types.FunctionType) and not is_library_code(getter.value):
        definition = definition_of(getter.value)
        if not isinstance(definition, str) and (path := returned_path(definition)):
            trace.property_paths[owner, name] = path
    return value


def _has_fallback(found: Any) -> bool:
    """Whether `__getattr__` answers for the attributes that an object or a module lacks."""
    in_class = lookup(type(found).__mro__, "__getattr__") is not ABSENT
    return in_class or "__getattr__" in getattr(found, "__dict__", ())


def _read(trace: Trace, owner: Object, name: str) -> Value:
    """Has the guards read an attribute that runs none of the user's code."""
    guards = trace.guards
    is_there = heap.constant_call(hasattr, owner.value, name)
    if not is_there and not guards.holds("hasattr({}, {})", owner, name):
        raise Raised(AttributeError, f"{heap.described(owner)} has no `{name}`")
    return heap.adopt(trace, guards.attribute(owner, name))


def _require_no_property(trace: Trace, owner: Object, name: str) -> None:
    """Guards against the class being given a property of this name later."""
    if not isinstance(owner.value, type | types.ModuleType | types.SimpleNamespace):
        trace.guards.require("type(getattr({}, {}, None)) is not property", type(owner.value), name)


def _is_set(trace: Trace, owner: Object, name: str) -> bool:
    return isinstance(owner.value, enum.Enum) and _place(trace, owner, name, ABSENT) in trace.store


def set_attribute(trace: Trace, owner: Value, name: str, value: Value, call: Invoke) -> None:
    owner = _as_object(trace, owner)
    kind = type(owner.value)
    member = lookup(kind.__mro__, name)
    is_ordinary = _is_ordinary(kind, "__setattr__") and not isinstance(owner.value, (type, *_CONSTANTS))
    if is_ordinary and type(member) is property:
        call(_accessor(trace, owner, name, member, "fset"), [owner, value])
        return
    is_slot = isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(member.__objclass__)
    place = _place(trace, owner, name, member)
    if not is_ordinary or place is None or (hasattr(type(member), "__set__") and not is_slot):
        raise Unsupported(f"it sets `{name}` of {heap.described(owner)}")
    _require_no_property(trace, owner, name)
    trace.guards.require("type({}).__setattr__ is {}", owner, kind.__setattr__)
    heap.keep(trace, place, value)


def special_method(trace: Trace, owner: Value, name: str) -> BoundFunction | None:
    """A method such as `__call__`, if the object's class has written it in Python."""
    if isinstance(owner, Object) and isinstance(lookup(type(owner.value).__mro__, name), types.FunctionType):
        return BoundFunction(trace.guards.read("getattr(type({}), {})", owner, name), (owner,))
    return None


def inherited(trace: Trace, base: Value, owner: Value, name: str) -> BoundFunction:
    """`super().name`, in a method of `base`."""
    classes = type(_as_object(trace, owner).value).__mro__
    start = heap.plain(trace, base)
    later = classes[classes.index(start) + 1 :] if start in classes else ()
    if not isinstance(lookup(later, name), types.FunctionType):
        raise Unsupported(f"`super().{name}` is no plain method")
    function = trace.guards.read("getattr(super({}, {}), {}).__func__", start, owner, name)
    return BoundFunction(function, (owner,))
