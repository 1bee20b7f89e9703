"""Gets and sets the attributes of any tracer, by handing it to the module that knows its kind."""

from stencilgen.programs.capture import attributes, heap, instances
from stencilgen.programs.capture.attributes import Invoke
from stencilgen.programs.capture.handlers import library, quiet_calls, random_numbers, type_tests
from stencilgen.programs.capture.ndarrays import arrays, complexes, grids
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, BoundFunction, Instance, Method, Object, Raised, Value


def get_attribute(trace: Trace, owner: Value, name: str, call: Invoke) -> Value:
    if (known := attributes.read_again(trace, owner, name)) is not attributes.ABSENT:
        return known
    if isinstance(owner, Instance):
        return instances.get_attribute(trace, owner, name, call)
    if library.has_methods(owner):
        return library.attribute(trace, owner, name)
    if isinstance(owner, Object) and random_numbers.is_draw(owner.value, name):
        return Method(owner, name)
    if isinstance(owner, Object) and trace.has_python and quiet_calls.is_rank_member(owner.value, name):
        return heap.adopt(trace, trace.guards.attribute(owner, name))
    if name in library.UFUNC_METHODS and library.is_universal(owner):
        return Method(owner, name)
    if type(owner) is tuple and not hasattr(owner, name):
        raise Raised(AttributeError, f"a tuple has no `{name}`")
    return attributes.get_attribute(trace, owner, name, call)


def get_or_default(trace: Trace, owner: Value, name: str, call: Invoke, default: Value) -> Value:
    if grids.is_field(trace, owner) and name in ("dims", "__gt_dims__"):
        return default
    try:
        return get_attribute(trace, owner, name, call)
    except Raised as raised:
        if raised.kind and issubclass(raised.kind, AttributeError):
            return default
        raise


def has_attribute(trace: Trace, owner: Value, name: str, call: Invoke) -> bool:
    if isinstance(owner, Array) and not grids.is_field(trace, owner) and not name.startswith("_"):
        (kind,) = type_tests.possible_types(trace, owner)
        if name != "mT":  # which raises for a vector
            return hasattr(kind, name)
    missing = object()
    return get_or_default(trace, owner, name, call, missing) is not missing


def set_attribute(trace: Trace, owner: Value, name: str, value: Value, call: Invoke) -> None:
    if isinstance(owner, Instance):
        instances.set_attribute(trace, owner, name, value)
    elif complexes.is_array(owner) and name in ("real", "imag"):
        arrays.assign(trace, getattr(owner, name), value)
    else:
        attributes.set_attribute(trace, owner, name, value, call)


def special_method(trace: Trace, owner: Value, name: str) -> BoundFunction | None:
    """A method such as `__call__`, if the object's class has written it in Python."""
    if isinstance(owner, Instance):
        return instances.method_of(trace, owner, name)
    return attributes.special_method(trace, owner, name)
