"""Objects and classes that the captured code makes for its own use, such as a timer's context manager."""

import abc
import ast
import collections
import dataclasses
import types
from collections.abc import Callable

from stencilgen.programs.capture import heap
from stencilgen.programs.capture.attributes import ABSENT, Invoke, lookup
from stencilgen.programs.capture.source import is_docstring, is_library_code, is_private
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    BoundFunction,
    Closure,
    Instance,
    NewClass,
    Object,
    Raised,
    Unsupported,
    Value,
)
from stencilgen.programs.capture.variables import names_read

HOOKS = ("__new__", "__del__", "__getattr__", "__getattribute__", "__setattr__")
"""A class that has one of its own is left to Python."""


_FIELD_TYPES = types.MemberDescriptorType, type(vars(collections.namedtuple("Any", "item"))["item"])


def field_names(kind: type) -> tuple[str, ...] | None:
    """Those of a dataclass or a named tuple."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def is_field(member: object) -> bool:
    """Whether a member of a class only gives access to a slot, or to an item of a named tuple."""
    return isinstance(member, _FIELD_TYPES)


def define_class(trace: Trace, stmt: ast.ClassDef, define: Callable[[ast.FunctionDef], Value]) -> NewClass:
    """Captures a `class` statement that holds only methods. `define` captures a `def`."""
    body = [each for each in stmt.body if not is_docstring(each) and not isinstance(each, ast.Pass)]
    functions = [each for each in body if isinstance(each, ast.FunctionDef)]
    if stmt.bases or stmt.keywords or stmt.decorator_list or len(functions) < len(body):
        raise Unsupported(f"the local class `{stmt.name}` has a base, a decorator, or more than methods")

    own = {each.name for each in functions}
    read_by_class = names_read(node for each in functions for node in (each.args, *each.decorator_list))
    spelled = {getattr(node, field, None) for node in ast.walk(stmt) for field in ("id", "attr", "name")}
    has_private_names = any(is_private(name) for name in spelled if name)
    if has_private_names or own & {*HOOKS, *read_by_class} or spelled & {"super", "__class__"}:
        raise Unsupported(f"the local class `{stmt.name}` has private names or hooks, or refers to itself")

    methods = {each.name: define(each) for each in functions}
    if not all(isinstance(method, Closure) for method in methods.values()):
        raise Unsupported(f"a decorator replaces a method of the local class `{stmt.name}`")
    return NewClass(stmt.name, trace.guards.statement, methods)


def is_plain_class(kind: object) -> bool:
    """Whether calling it only makes an object with a `__dict__`, and runs the user's `__init__`."""
    if type(kind) not in (type, abc.ABCMeta):
        return False
    assert isinstance(kind, type)
    if not kind.__dictoffset__ or getattr(kind, "__abstractmethods__", None):
        return False
    initialise = lookup(kind.__mro__, "__init__")
    is_users = isinstance(initialise, types.FunctionType) and not is_library_code(initialise)
    has_hooks = any(lookup(kind.__mro__[:-1], name) is not ABSENT for name in HOOKS)
    return not has_hooks and (is_users or initialise is object.__init__)


def new_instance(trace: Trace, kind: type | NewClass) -> Instance:
    """An object before its `__init__`."""
    if isinstance(kind, type):
        trace.guards.require("{}({})", is_plain_class, kind)
    name = kind.__name__ if isinstance(kind, type) else kind.name
    return Instance(name, trace.guards.statement, kind, heap.new_dict(trace, {}))


def _member(trace: Trace, instance: Instance, name: str) -> Value:
    """What its class has under this name, or `ABSENT`."""
    if isinstance(instance.kind, NewClass):
        if name not in instance.kind.methods and name in dir(type("Empty", (), {})):
            raise Unsupported(f"it uses `{name}` of {heap.described(instance)}")
        return instance.kind.methods.get(name, ABSENT)
    if trace.guards.holds("{}({}.__mro__, {}) is {}", lookup, instance.kind, name, ABSENT):
        return ABSENT
    return trace.guards.read("{}({}.__mro__, {})", lookup, instance.kind, name, name=name)


def method_of(trace: Trace, instance: Instance, name: str) -> BoundFunction | None:
    """A method that its class has written in Python, such as `__enter__`."""
    if isinstance(instance.kind, NewClass):
        member = instance.kind.methods.get(name)
    else:
        member = _member(trace, instance, name)
    is_function = isinstance(member, Closure) or heap.type_of(member) is types.FunctionType
    return BoundFunction(member, (instance,)) if is_function else None


def get_attribute(trace: Trace, instance: Instance, name: str, call: Invoke) -> Value:
    member = _member(trace, instance, name)
    kind = heap.type_of(member)
    if kind is property:
        return call(trace.guards.attribute(member, "fget"), [instance])
    is_function = isinstance(member, Closure) or kind is types.FunctionType
    if isinstance(member, Object) and is_field(member.value):
        member = ABSENT
    elif not is_function and hasattr(kind, "__get__"):
        raise Unsupported(f"`{name}` is {heap.described(member)}")
    if heap.has_key(trace, instance.namespace, name):
        return heap.get_item(trace, instance.namespace, name)
    if member is ABSENT:
        raise Raised(AttributeError, f"{heap.described(instance)} has no `{name}`")
    return BoundFunction(member, (instance,)) if is_function else heap.adopt(trace, member)


def set_attribute(trace: Trace, instance: Instance, name: str, value: Value) -> None:
    member = _member(trace, instance, name)
    is_slot = heap.type_of(member) is types.MemberDescriptorType
    if isinstance(kind := instance.kind, type):
        has_room = (is_slot or kind.__dictoffset__) and not issubclass(kind, tuple)
        if not has_room or lookup(kind.__mro__[:-1], "__setattr__") is not ABSENT:
            raise Unsupported(f"it sets `{name}` of {heap.described(instance)}, which may be frozen")
    if isinstance(member, Object) and hasattr(type(member.value), "__set__") and not is_slot:
        raise Unsupported(f"it sets `{name}`, which is {heap.described(member)}")
    heap.set_item(trace, instance.namespace, name, value)
