"""Reads and writes variables, attributes and containers. A write changes only the trace's store."""

import enum
import operator
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Literal
from stencilgen.ir.types import DType
from stencilgen.programs.capture.given_fields import adopt_field
from stencilgen.programs.capture.guards import path
from stencilgen.programs.capture.trace import Origin, Trace
from stencilgen.programs.capture.values import (
    LOST,
    TRACERS,
    Array,
    ArrayIterator,
    BoundFunction,
    Closure,
    Complex,
    Ephemeral,
    FlatIterator,
    Flavour,
    Instance,
    Kind,
    Location,
    Method,
    Mixed,
    NewContainer,
    NotStatic,
    Number,
    Object,
    Raised,
    Relay,
    Selection,
    TracedIterator,
    TracedRange,
    Transient,
    Unsupported,
    Value,
    interleaved,
)
from stencilgen.programs.distribution import DistributedArray
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.complex_parts import PART_TYPES, as_pairs
from stencilgen.runtime.arrays.memory import address, is_aligned, is_plain_array
from stencilgen.runtime.plans import spans

MOST_ITEMS = 4096
MOST_DIMENSIONS = spans.RANK
_SEQUENCE_METHODS = ("__iter__", "__getitem__", "__len__", "__contains__", "__bool__", "__reversed__")
_GROWN = "it reads a list that the plan appends to"
_BY_VALUE = (bool, int, str, bytes, slice, range)
_BY_IDENTITY = (type, enum.Enum, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc)


def adopt(trace: Trace, found: Object) -> Value:
    """The tracer for an object that the guards have read. An array gets a slot."""
    array = found.value
    if array is None:
        return None
    if isinstance(array, DistributedArray):
        return adopt_field(trace, found, MOST_DIMENSIONS)
    if not is_plain_array(array):
        return found
    if found not in trace.arrays:
        layout = (array.shape, array.strides, array.dtype)
        trace.guards.require("({0}.shape, {0}.strides, {0}.dtype) == {1}", found, layout)
        is_complex = array.dtype in PART_TYPES and array.ndim > 0 and trace.has_python
        real = as_pairs(array) if is_complex else array
        dtype, size = DType.of(real.dtype), real.itemsize
        if dtype is None or real.ndim > MOST_DIMENSIONS or not is_aligned(array):
            return found
        device = Device.CPU if type(array) is np.ndarray else Device.GPU
        if device is Device.GPU:
            here = found, cuda.cupy().cuda.runtime.getDevice, array.data.device_id
            problem = "the array is on another GPU"
            trace.guards.require("{0}.data.device_id == {1}() == {2}", *here, otherwise=problem)
        strides = tuple(stride // size for stride in real.strides)
        origin, at = Origin(device, found, is_interleaved=is_complex), address(array)
        trace.arrays[found] = trace.add_buffer(found.name, dtype, real.shape, strides, origin, at)
    return interleaved(trace.arrays[found]) if array.dtype in PART_TYPES else trace.arrays[found]


def template_of(place: Location) -> str:
    """How the guards read a place outside the program, from its owner and its key."""
    if place.kind is Kind.ATTRIBUTE:
        return "{}.cell_contents" if isinstance(place.owner.value, types.CellType) else "getattr({}, {})"
    return "{}[{}]"


def original(trace: Trace, place: Location, name: str = "") -> Value:
    """What a place outside the program holds when it starts."""
    if place not in trace.originals:
        name = name or path(place.owner, place.key)
        found = trace.guards.read(template_of(place), place.owner, place.key, name=name)
        trace.originals[place] = adopt(trace, found)
    return trace.originals[place]


def load(trace: Trace, place: Location, name: str = "") -> Value:
    if place.kind is Kind.ITEM:
        _require_untimed(trace, place.owner)
    if place not in trace.store and place.is_outside:
        value = original(trace, place, name)
    elif (value := trace.store.get(place, LOST)) is LOST:
        subject = f"`{name}`" if name else "a value"
        hint = "Update it in place, as in `u[...] = new`, where a branch or a loop now rebinds it."
        raise NotStatic(f"{subject} is unset, or differs between trips or branches").hinted(hint)
    trace.loaded.append((place, value))
    return value


def keep(trace: Trace, place: Location, value: Value) -> None:
    if place.is_outside:
        _require_untimed(trace, place.owner)
        trace.changed.add(place.owner)
    trace.store[place] = kept(value)
    trace.changes += place.kind is not Kind.LOCAL


def _require_untimed(trace: Trace, owner: Object) -> None:
    """An `exec_info` is filled when the plan has ended, so nothing in the plan can use it."""
    if owner in trace.timed_calls and Location(Kind.TIMED_CALL, owner, "run") in trace.store:
        raise Unsupported("it uses an `exec_info`, which is filled only when the plan has ended")


def has_changed_objects(trace: Trace) -> bool:
    """Whether an object has been changed. Foreign code in the guards would not see that."""
    return any(place.is_outside and place not in trace.own_cells for place in trace.store)


def kept(value: Value) -> Value:
    if isinstance(value, TracedIterator | ArrayIterator | FlatIterator | Relay):
        raise Unsupported("it keeps an iterator")
    return value


def new_list(trace: Trace, values: Iterable[Value]) -> NewContainer:
    made = NewContainer(list, trace.loop_depth > 0)
    trace.store[Location(Kind.CONTENT, made)] = tuple(map(kept, values))
    return made


def new_dict(trace: Trace, entries: dict[Any, Value]) -> NewContainer:
    made = NewContainer(dict, trace.loop_depth > 0)
    trace.store[Location(Kind.CONTENT, made)] = tuple((key, kept(value)) for key, value in entries.items())
    return made


def type_of(value: Value) -> type | None:
    """The Python type of a constant, an object or a container. None for other tracers."""
    if isinstance(value, Object):
        return type(value.value)
    if isinstance(value, NewContainer):
        return value.kind
    return None if isinstance(value, TRACERS) else type(value)


def class_of(value: Value) -> Any:
    """As `type_of`, but an instance that the program made gives its class too."""
    return value.kind if isinstance(value, Instance) else type_of(value)


def is_sequence(value: Value) -> bool:
    kind = class_of(value)
    if isinstance(kind, type) and issubclass(kind, tuple):
        return all(getattr(kind, name, None) is getattr(tuple, name, None) for name in _SEQUENCE_METHODS)
    return kind is list


def is_tuple(value: Value) -> bool:
    """True for a named one too, which NumPy takes as any other."""
    return is_sequence(value) and type_of(value) is not list


def described(value: Value) -> str:
    if isinstance(value, Complex):
        return "a complex array" if isinstance(value.real, Array) else "a complex number"
    if isinstance(value, Array | Number):
        return "an array" if isinstance(value, Array) else "a number"
    if isinstance(value, Mixed):
        return "a number whose type depends on the data"
    if isinstance(value, Selection):
        return "what a mask has picked, whose length depends on the data,"
    if isinstance(value, BoundFunction | Closure | Method):
        return "a function"
    if isinstance(value, Ephemeral):
        return f"a new `{value.name}`"
    if isinstance(value, TracedIterator | ArrayIterator | FlatIterator | Relay):
        return "an iterator"
    if isinstance(value, Object) and is_plain_array(value.value):
        array = value.value
        return f"an array of {array.dtype} in {array.ndim} dimensions, which a program cannot hold,"
    return f"a `{(type_of(value) or type(value)).__name__}`"


def note_growth(trace: Trace, target: Object) -> None:
    """Notes that the running plan appends to a real list."""
    if target in trace.measured_lists:
        raise Unsupported("it appends to a list whose length has been used")
    trace.grown_lists.add(target)


def last_item(target: Object) -> Location:
    """Holds the number that was last appended to a real list."""
    return Location(Kind.LOCAL, target, "last")


def length(trace: Trace, value: Value) -> int:
    value = value.real if isinstance(value, Complex) else value
    if isinstance(value, Object) and is_sequence(value):
        if value in trace.grown_lists:
            raise Unsupported(_GROWN)
        trace.measured_lists.add(value)
        trace.guards.holds("len({}) == {}", value, len(value.value))
        return len(value.value)
    if isinstance(value, Array) and value.view.shape:
        return value.view.shape[0]
    if isinstance(value, TracedIterator | ArrayIterator | Relay):
        raise Unsupported("an iterator has no length")
    return len(items(trace, value))


def items(trace: Trace, value: Value) -> tuple[Value, ...]:
    """The tracers that iterating over a value gives."""
    if isinstance(value, TracedIterator):
        return value.values
    if isinstance(value, Relay):
        return items(trace, value.source)
    if type_of(value) is dict:
        return tuple(keys(trace, value))
    if isinstance(value, NewContainer):
        content: tuple[Value, ...] | Object = load(trace, Location(Kind.CONTENT, value))
        if isinstance(content, Object):
            raise NotStatic(_GROWN)
        return content
    if type(value) is tuple:
        return value
    if isinstance(value, Instance) and is_sequence(value):
        return tuple(entries(trace, value.namespace).values())
    if isinstance(value, Object) and trace.is_running and _is_name_tuple(value.value):  # in one test
        trace.guards.holds("{0} is {1} or {2}({0}) and {0} == {1}", value, value.value, _is_name_tuple)
        names: tuple[str, ...] = value.value
        return names
    if isinstance(value, Object) and is_sequence(value):
        count = _limited(length(trace, value))
        return tuple(load(trace, Location(Kind.ITEM, value, n)) for n in range(count))
    if isinstance(value, TracedRange) or type_of(value) in (range, str):
        constant = plain(trace, value)
        _limited(len(constant[: MOST_ITEMS + 1]))
        return tuple(constant)
    raise Unsupported(f"it iterates over {described(value)}")


def _limited(count: int) -> int:
    if count > MOST_ITEMS:
        raise Unsupported(f"it goes through more than {MOST_ITEMS} items")
    return count


def keys(trace: Trace, value: Value) -> list[Any]:
    if isinstance(value, NewContainer):
        return [key for key, _ in load(trace, Location(Kind.CONTENT, value))]
    _require_untimed(trace, value)
    known = list(value.value)
    _limited(len(known))
    if not all(map(_is_key, known)):
        raise Unsupported("the keys of a dict are not constants")
    if all(type(key) is str for key in known):
        trace.guards.holds("[*{}] == {}", value, trace.guards.shared(known))
    else:  # where 1, 1.0 and True are equal
        trace.guards.holds("repr(list({})) == {}", value, repr(known))
    if value not in trace.changed:
        return known
    added = [p.key for p in trace.store if p.owner is value and p.key not in value.value]
    return known + [key for key in added if load(trace, Location(Kind.ITEM, value, key)) is not LOST]


def _is_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_key, key))
    return type(key) in (str, int) or isinstance(key, enum.Enum)


def key_of(trace: Trace, value: Value) -> Any:
    if not _is_key(key := plain(trace, value)):
        raise Unsupported(f"a `{type(key).__name__}` is the key of a dict")
    return key


def entries(trace: Trace, value: Value) -> dict[Any, Value]:
    if type_of(value) is not dict:
        raise Unsupported(f"{described(value)} stands for a dict")
    if isinstance(value, NewContainer):
        return dict(load(trace, Location(Kind.CONTENT, value)))
    return {key: load(trace, Location(Kind.ITEM, value, key)) for key in keys(trace, value)}


def has_key(trace: Trace, value: Value, key: Any) -> bool:
    if isinstance(value, NewContainer):
        return key in keys(trace, value)
    _require_untimed(trace, value)
    if (place := Location(Kind.ITEM, value, key)) in trace.store:
        return load(trace, place) is not LOST
    return trace.guards.holds("{} in {}", key, value)


def get_item(trace: Trace, container: Value, index: Value) -> Value:
    if type_of(container) is dict:
        key = key_of(trace, index)
        is_there = isinstance(container, Object) and key in container.value
        if not is_there and not has_key(trace, container, key):
            raise Raised(KeyError, repr(key))
        if isinstance(container, Object):
            return load(trace, Location(Kind.ITEM, container, key))
        return entries(trace, container)[key]
    if not is_sequence(container):
        return constant(trace, constant_call(lambda a, b: a[b], plain(trace, container), plain(trace, index)))
    index = plain(trace, index)
    if isinstance(index, slice):
        found = constant_call(tuple.__getitem__, items(trace, container), index)
        return new_list(trace, found) if type_of(container) is list else found
    real = (
        trace.store.get(Location(Kind.CONTENT, container))
        if isinstance(container, NewContainer)
        else container
    )
    if type(index) is int and index == -1 and isinstance(real, Object) and last_item(real) in trace.store:
        return load(trace, last_item(real))
    position = _position(trace, container, index)
    if isinstance(container, Object):
        return load(trace, Location(Kind.ITEM, container, position))
    return items(trace, container)[position]


def set_item(trace: Trace, container: Value, index: Value, value: Value) -> None:
    kind = type_of(container)
    if kind not in (list, dict):
        raise Unsupported(f"it sets an item of {described(container)}")
    key = key_of(trace, index) if kind is dict else _position(trace, container, plain(trace, index))
    if isinstance(container, Object):
        keep(trace, Location(Kind.ITEM, container, key), value)
    elif kind is dict:
        updated = entries(trace, container) | {key: kept(value)}
        keep(trace, Location(Kind.CONTENT, container), tuple(updated.items()))
    else:
        old = items(trace, container)
        keep(trace, Location(Kind.CONTENT, container), (*old[:key], kept(value), *old[key + 1 :]))


def _position(trace: Trace, sequence: Value, index: Any) -> int:
    if not isinstance(index, int | np.integer):
        raise Unsupported(f"a `{type(index).__name__}` is the index of a list")
    is_from_start = isinstance(sequence, Object) and index >= 0
    if is_from_start and trace.guards.holds("len({}) > {}", sequence, int(index)):
        return int(index)
    count = length(trace, sequence)
    if not -count <= index < count:
        raise Raised(IndexError, f"there is no item {index} among {count}")
    return int(index) % count


def constant_call(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Calls a function now. If it raises, the statement is left to Python, to raise the same."""
    try:
        return function(*arguments, **keywords)
    except Exception as problem:
        raise Transient(f"it raises {type(problem).__name__}: {problem}") from None


def constant(trace: Trace, value: Any) -> Value:
    """The tracer for the result of a call on plain values."""
    if type(value) is list:
        return new_list(trace, (constant(trace, item) for item in value))
    if type(value) is tuple:
        return tuple(constant(trace, item) for item in value)
    if value is None or isinstance(
        value, (*_BY_VALUE, *_BY_IDENTITY, float, complex, np.generic, np.dtype, types.UnionType)
    ):
        return value
    raise Unsupported(f"it makes a `{type(value).__name__}`")


def plain(trace: Trace, value: Value) -> Any:
    """The real value of a tracer, which the guards then require of later calls. Containers are copies."""
    kind, guards = type_of(value), trace.guards
    if kind is dict:
        return {key: plain(trace, item) for key, item in entries(trace, value).items()}
    if isinstance(value, Object) and trace.is_running and is_index_tuple(value.value):  # in one test
        guards.holds("{0} is {1} or {2}({0}) and {0} == {1}", value, value.value, is_index_tuple)
        return value.value
    if is_sequence(value):
        return (list if kind is list else tuple)(plain(trace, item) for item in items(trace, value))
    if isinstance(value, Object) and kind is types.UnionType:
        guards.holds("{} == {}", value, value.value)
        return value.value
    if isinstance(value, TracedRange):
        return constant_call(range, plain(trace, value.start), plain(trace, value.stop), value.step)
    if isinstance(value, Number) and isinstance(value.atom, Literal) and value.flavours == {Flavour.PYTHON}:
        return value.atom.value
    if isinstance(value, Number | Mixed):
        raise NotStatic("it needs a number that only the running program knows")
    if not isinstance(value, TRACERS):
        return value
    found = value.value if isinstance(value, Object) else value
    if kind in _BY_VALUE or isinstance(found, np.integer | np.bool_ | np.dtype):
        guards.holds("{} == {}", value, found)
    elif kind in (float, complex) or isinstance(found, np.floating):
        guards.holds("repr({}) == {}", value, repr(found))
    elif isinstance(found, _BY_IDENTITY) or found is ... or (callable(found) and is_library(kind)):
        guards.holds("{} is {}", value, found)
    else:
        raise Unsupported(f"it needs the value of {described(value)}")
    return found


def is_index_tuple(value: Any) -> bool:
    return type(value) is tuple and all(type(item) is int for item in value)


def _is_name_tuple(value: Any) -> bool:
    return type(value) is tuple and 0 < len(value) <= MOST_ITEMS and all(type(item) is str for item in value)


def plain_origin(trace: Trace, value: Value) -> Any:
    """As `plain`, but with one test for a dict of index tuples. A model has thousands of these tuples."""
    is_untouched = isinstance(value, Object) and value not in trace.changed
    if not (is_untouched and trace.is_running and _is_origin_dict(value.value)):
        return plain(trace, value)
    if value not in trace.origin_dicts:
        trace.origin_dicts[value] = dict(value.value)
    template = "{0} == {1} and (all(map({2}, {0}.values(), {1}.values())) or {3}({0}))"
    trace.guards.holds(template, value, trace.origin_dicts[value], operator.is_, _is_origin_dict)
    return dict(value.value)


def _is_origin_dict(value: Any) -> bool:
    return type(value) is dict and all(type(k) is str and is_index_tuple(v) for k, v in value.items())


def flat(trace: Trace, value: Value, is_outermost: bool = True) -> Any:
    """As `plain`, for a call whose result may hold its operands, or depend on their classes."""
    kind = type_of(value)
    if kind is dict or (is_sequence(value) and kind is not tuple and not (kind is list and is_outermost)):
        raise Unsupported(f"it passes on {described(value)}")
    if kind in (tuple, list):
        return kind(flat(trace, item, False) for item in items(trace, value))
    return plain(trace, value)


def is_library(kind: type | None) -> bool:
    return kind is not None and kind.__module__.partition(".")[0] in ("numpy", "cupy")
