"""Takes lists, tuples, dicts and dataclasses of tracers apart, and builds others with the same structure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from stencilgen.programs.capture import heap, members
from stencilgen.programs.capture.attributes import Invoke
from stencilgen.programs.capture.instances import field_names
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Instance, Kind, Location, NewContainer, Object, Value


@dataclass(frozen=True)
class Structure:
    """The containers round some leaves. A leaf has no `kind`. `path` is how a user would write it."""

    path: str
    kind: type | None = None
    keys: tuple[Any, ...] = ()
    parts: tuple["Structure", ...] = ()

    def paths(self) -> list[str]:
        """Those of the leaves."""
        return [path for part in self.parts for path in part.paths()] if self.kind else [self.path]


def _kind_of(value: Value) -> type | None:
    kind = heap.class_of(value)
    if not isinstance(kind, type):
        return None
    return kind if kind in (tuple, list, dict) or field_names(kind) is not None else None


def is_float(trace: Trace, leaf: Value) -> bool:
    if isinstance(leaf, Array):
        return trace.buffers[leaf.view.slot].dtype.is_float
    return scalars.is_number(leaf) and scalars.kind_of(leaf)[0].is_float


class Structures:
    """Reads and makes containers in one trace. `call` captures a call, should a field be a property."""

    def __init__(self, trace: Trace, call: Invoke) -> None:
        self.trace, self.call = trace, call
        self._originals: dict[Location, Value] = {}

    def _parts(self, value: Value, kind: type) -> dict[Any, Value]:
        if kind is dict:
            return heap.entries(self.trace, value)
        if (names := field_names(kind)) is None:
            return dict(enumerate(heap.items(self.trace, value)))
        return {name: members.get_attribute(self.trace, value, name, self.call) for name in names}

    def flatten(
        self, value: Value, path: str, is_closed: Callable[[Object], bool] = lambda _: False
    ) -> tuple[Structure, list[Value]]:
        """A list of the caller's that `is_closed` counts as a leaf."""
        kind = _kind_of(value)
        if kind is None or (kind is list and isinstance(value, Object) and is_closed(value)):
            return Structure(path), [value]
        parts, leaves = [], []
        content = self._parts(value, kind)
        for key, part in content.items():
            own = f"{path}.{key}" if field_names(kind) else f"{path}[{key!r}]"
            inner, found = self.flatten(part, own, is_closed)
            parts.append(inner)
            leaves += found
        return Structure(path, kind, tuple(content), tuple(parts)), leaves

    def leaves_like(self, structure: Structure, value: Value) -> list[Value] | str:
        """The leaves of a value with the given structure, or else the path at which it has another.

        None stands for None in every leaf, and lists and tuples stand for each other.
        """
        if structure.kind is None or value is None:
            return [value] * len(structure.paths())
        kind = _kind_of(value)
        content = self._parts(value, kind) if kind else {}
        is_alike = kind is structure.kind or {kind, structure.kind} == {list, tuple}
        if not is_alike or content.keys() != set(structure.keys):
            return structure.path
        leaves = []
        for key, part in zip(structure.keys, structure.parts, strict=True):
            if isinstance(found := self.leaves_like(part, content[key]), str):
                return found
            leaves += found
        return leaves

    def build(self, structure: Structure, leaves: Iterator[Value]) -> Value:
        if (kind := structure.kind) is None:
            return next(leaves)
        parts = [self.build(part, leaves) for part in structure.parts]
        if kind in (tuple, list):
            return tuple(parts) if kind is tuple else heap.new_list(self.trace, parts)
        entries = heap.new_dict(self.trace, dict(zip(structure.keys, parts, strict=True)))
        return (
            entries if kind is dict else Instance(kind.__name__, self.trace.guards.statement, kind, entries)
        )

    def with_floats(self, value: Value, substitute: Callable[[Value], Value]) -> Value:
        """The value with a substitute for each float. The caller's objects hold them until `restore`."""
        if (kind := _kind_of(value)) is None:
            return (
                substitute(value) if not isinstance(value, Array) and is_float(self.trace, value) else value
            )
        parts = {
            key: (old, self.with_floats(old, substitute)) for key, old in self._parts(value, kind).items()
        }
        if type(value) is tuple:
            return tuple(new for _, new in parts.values())
        for key, (old, new) in parts.items():
            if new is not old:
                self._replace(value, kind, key, new)
        return value

    def _replace(self, container: Value, kind: type, key: Any, value: Value) -> None:
        trace = self.trace
        if isinstance(container, NewContainer | Instance):
            heap.set_item(trace, getattr(container, "namespace", container), key, value)
            return
        assert isinstance(container, Object)
        place = Location(Kind.ITEM, container, key)
        if names := field_names(kind):
            is_tuple = issubclass(kind, tuple)
            own = place._replace(key=names.index(key)) if is_tuple else place._replace(kind=Kind.ATTRIBUTE)
            place = trace.attribute_places.setdefault((container, key), own)
        if place in trace.store:
            trace.store[place] = value
        else:  # as if it had been there all along, so that nothing is written back
            self._originals.setdefault(place, heap.original(trace, place))
            trace.originals[place] = value

    def restore(self) -> None:
        self.trace.originals |= self._originals
