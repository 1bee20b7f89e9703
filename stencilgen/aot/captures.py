"""Captures a program once and for all calls, since a bundle has neither its guards nor its Python objects.

Numbers that are passed in, or that the program changes, are unknown to the capture from the start, so nothing
is assumed of them. All others are settings. What the program leaves behind must be state like that which it
found: numbers of the same types, and the same arrays in some order.
"""

import inspect
import re
import types
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stencilgen.api.program import Program
from stencilgen.compiler import pipeline
from stencilgen.compiler.frontend.source import plain_signature
from stencilgen.errors import ArgumentTypeError, CaptureError
from stencilgen.ir.launches import variables_read
from stencilgen.ir.program import steps, swapped_slots
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.exits import Exit, Exits, FinishedCall, Maker
from stencilgen.programs.capture.guards import Guards
from stencilgen.programs.capture.ndarrays import grids
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.segments import Captured, Start, capture_statements
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    Kind,
    Location,
    NewContainer,
    Number,
    Object,
    Store,
    Unsupported,
    Value,
)


class ExitValues(NamedTuple):
    """What the places of the state hold at an exit, and the result."""

    moves: dict[Location, Value]
    result: Value


@dataclass(frozen=True)
class Exported:
    """A program as captured for a bundle. In `parameters`, numbers that had to be constants are objects."""

    trace: Trace
    captured: Captured
    parameters: dict[inspect.Parameter, Value]
    numbers: dict[Location, Number]
    """The numbers of the state."""
    endings: dict[int, ExitValues]
    cells: list[types.CellType]
    """The cells of the function's own variables."""


class _Address(NamedTuple):
    """A place, in a form that outlives one capture."""

    kind: Kind
    owner: Any
    owner_name: str
    key: Any

    def place(self, trace: Trace) -> Location:
        return Location(self.kind, trace.guards.read("{}", self.owner, name=self.owner_name), self.key)


@dataclass(frozen=True)
class _Made:
    make: Maker
    value: Value

    def __call__(self, state: FinishedCall) -> Any:
        return self.make(state)


def _ending(taken: Exit) -> ExitValues:
    def value(maker: Maker) -> Value:
        return maker.value if isinstance(maker, _Made) else None

    return ExitValues({place: value(maker) for _, _, place, maker in taken.writes}, value(taken.result))


def capture_for_export(program: Program[Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Exported:
    function = program._function
    signature = plain_signature(function)
    try:
        bound = signature.bind(*program._leading, *args, **program._keywords | kwargs)
    except TypeError as problem:
        raise ArgumentTypeError(
            f"the program `{function.__name__}` needs the arguments of an example call: {problem}",
            program._definition().source.span(program._definition().source.tree),
            "Export `functools.partial(program, arguments...)`, or leave the program out.",
        ) from None
    bound.apply_defaults()
    values = {signature.parameters[name]: value for name, value in bound.arguments.items()}
    numbers = [parameter for parameter, value in values.items() if scalars.is_number(value)]
    with pipeline.without_collection():
        try:
            return _with_state(program, values, numbers)
        except CaptureError:  # perhaps one of them sets a slice, an origin or a domain
            exported, variable = _with_state(program, values, []), list[inspect.Parameter]()
        for parameter in numbers:
            try:
                exported = _with_state(program, values, [*variable, parameter])
                variable.append(parameter)
            except CaptureError:
                continue
    return exported


def _with_state(
    program: Program[Any], values: dict[inspect.Parameter, Any], variable: list[inspect.Parameter]
) -> Exported:
    """Captures the program again and again, until no capture finds another number that it changes."""
    changed: list[_Address] = []
    while True:
        exported = _capture_once(program, values, variable, changed)
        places = {
            place: None
            for ending in exported.endings.values()
            for place in ending.moves
            if place not in exported.numbers and scalars.is_number(heap.original(exported.trace, place))
        }
        if not places:
            _check_arguments(exported)
            _check_numbers(exported)
            return exported
        changed += [_Address(kind, owner.value, owner.name, key) for kind, owner, key in places]


def _capture_once(
    program: Program[Any],
    values: dict[inspect.Parameter, Any],
    variable: list[inspect.Parameter],
    changed: list[_Address],
) -> Exported:
    function, definition = program._function, program._definition()
    own = {name: types.CellType() for name in definition.names if name not in function.__code__.co_freevars}
    own |= {parameter.name: types.CellType(value) for parameter, value in values.items()}
    cells = own | dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    body = definition.source.tree.body
    trace = Trace(Guards(list(cells.values()), function), is_running=False, takes_grids=True)
    trace.reads_elements = trace.has_python = False
    exits = _StateExits(trace, own.values())

    def unknown(place: Location) -> Number:
        trace.store[place] = number = scalars.lift(trace, heap.original(trace, place))
        return number

    try:
        parameters = {}
        for parameter in values:
            cell = _Address(Kind.ATTRIBUTE, own[parameter.name], parameter.name, "cell_contents")
            place = cell.place(trace)
            trace.own_cells |= {place} if parameter.name not in definition.liveness.always else set()
            value = unknown(place) if parameter in variable else heap.original(trace, place)
            # Only the library knows the sizes of a rank's share, so a grid's field is always in the state.
            if (isinstance(value, Array) and not grids.is_field(trace, value)) or scalars.is_number(value):
                parameters[parameter] = value
        numbers = {place: unknown(place) for place in (address.place(trace) for address in changed)}
        # Nothing could stop the caller from reading scratch, so it is written as it is for a callback.
        start = Start(definition, tuple(cells), body, is_guarded=False, is_outermost=False)
        captured = capture_statements(start, len(body), trace, exits)
        endings = {status: _ending(taken) for status, taken in captured.exits.items()}
        for ending in endings.values():
            _check_arrays(trace, captured, ending.moves)
    except (Unsupported, RecursionError) as problem:
        raise CaptureError(
            f"`{function.__name__}` needs a Python callback here, which a bundle cannot make: {problem}",
            getattr(problem, "span", None) or definition.source.span(body[trace.guards.statement]),
            "Move this statement to the caller, or split the program round it.",
        ) from None
    return Exported(trace, captured, parameters, numbers, endings, list(own.values()))


class _StateExits(Exits):
    """Exits that only move the state's arrays and numbers. Their writes have places for keys."""

    def __init__(self, trace: Trace, own_cells: Iterable[types.CellType]) -> None:
        super().__init__(trace)
        self._own = set(map(id, own_cells))

    def maker(self, value: Value, store: Store) -> Maker:
        return _Made(super().maker(value, store), value)

    def exit(self, store: Store, skipped: set[Location], result: Maker) -> Exit:
        written = {
            place: value
            for place, value in store.items()
            if place.is_outside and id(place.owner.value) not in self._own
        }
        moves = _Moves(self.trace, store).of(written)
        return Exit([(setattr, 0, place, self.maker(value, store)) for place, value in moves.items()], result)


class _Moves:
    """Finds where an exit moves the state. It is known by path, so objects swap member by member."""

    def __init__(self, trace: Trace, store: Store) -> None:
        self._trace, self._store = trace, store
        self._members: dict[Location, Value] = {}
        self._displaced: set[Object] = set()
        self._placed: list[Object] = []

    def of(self, written: dict[Location, Value]) -> dict[Location, Value]:
        replaced = [place for place, value in written.items() if self._replace(place, value)]
        if set(replaced) & self._members.keys() or Counter(self._placed) - Counter(self._displaced):
            raise Unsupported("it rearranges objects other than by a plain swap")
        moves = {}
        for place, value in (written | self._members).items():
            old = self._original(place)
            if scalars.is_number(old) or (isinstance(old, Array) and old != value):
                moves[place] = value
        return moves

    def _original(self, place: Location) -> Value:
        try:
            return heap.original(self._trace, place)
        except Unsupported:
            raise Unsupported(f"it sets `{place.key}`, which does not exist before the call") from None

    def _replace(self, place: Location, new: Value) -> bool:
        """True if a container takes the place of another."""
        old = self._original(place)
        if isinstance(old, Array) or scalars.is_number(old) or new is old:
            return False
        are_texts = heap.type_of(old) is str and heap.type_of(new) is str
        if are_texts and old.value == heap.plain(self._trace, new):
            return False
        places, values = self._places(old), self._values(new)
        if not places or heap.type_of(old) is not heap.type_of(new) or places.keys() != values.keys():
            raise Unsupported(f"it replaces what is in `{place.key}`, which is no array and no number")
        _require_one_path(self._trace, old)
        self._displaced.add(old)
        self._placed += [new] if isinstance(new, Object) else []
        for key, member in places.items():
            if member in self._members:
                raise Unsupported("it swaps objects that refer to each other")
            self._members[member] = values[key]
            self._replace(member, values[key])
        return True

    def _places(self, container: Value) -> dict[Any, Location]:
        kind = heap.type_of(container)
        if not isinstance(container, Object) or callable(container.value):
            return {}
        if kind not in (dict, list, tuple):
            if hasattr(kind, "__slots__") or not hasattr(container.value, "__dict__"):
                return {}
            container = self._trace.guards.read("{}.__dict__", container, name=container.name)
        keys = container.value if type(container.value) is dict else range(len(container.value))
        return {key: Location(Kind.ITEM, container, key) for key in keys}

    def _values(self, container: Value) -> dict[Any, Value]:
        if isinstance(container, NewContainer):
            content = self._store[Location(Kind.CONTENT, container)]
            return dict(content if container.kind is dict else enumerate(content))
        if type(container) is tuple:
            return dict(enumerate(container))
        places = self._places(container).items()
        return {key: self._store[p] if p in self._store else self._original(p) for key, p in places}


def _require_one_path(trace: Trace, moved: Object) -> None:
    """Refuses to swap what has a second path, which would then lead elsewhere. Its own methods do not."""
    reads = trace.guards._reads
    own = [re.escape(found.source) for text, found in reads.items() if text.startswith(f"{moved.source}.")]
    harmless = re.compile("|".join([r"c\d+", *(rf"{source}\.__self__" for source in own)]))
    if sum(found is moved and not harmless.fullmatch(text) for text, found in reads.items()) > 1:
        raise Unsupported(f"it swaps `{moved.name}`, which it also reaches under another name")


def _check_arrays(trace: Trace, captured: Captured, moves: dict[Location, Value]) -> None:
    """Refuses moves of the state's arrays other than swaps among separate arrays of one layout."""
    buffers, circles = captured.program.buffers, swapped_slots(captured.program.body)
    pairs = [(heap.original(trace, place), new) for place, new in moves.items()]
    pairs = [(old, new) for old, new in pairs if isinstance(old, Array)]
    displaced = Counter(old.view.slot for old, _ in pairs)
    placed = Counter(new.view.slot if isinstance(new, Array) and new.is_whole else None for _, new in pairs)
    unsettled = {new.view.slot for _, new in pairs if isinstance(new, Array) and new.version}
    for old, new in pairs:
        first, given = buffers[old.view.slot], trace.origins[old.view.slot].given
        if placed != displaced or (new.version and not circles.get(new.view.slot, set()) <= unsettled):
            raise Unsupported(f"it rebinds `{first.name}` other than by a swap among the state's arrays")
        second = buffers[new.view.slot]
        is_alike = (first.dtype, first.shape, first.strides) == (second.dtype, second.shape, second.strides)
        if not is_alike or sum(buffer.memory == first.memory for buffer in buffers) > 1:
            reason = f"it swaps `{first.name}`, which overlaps an array or is unlike `{second.name}`"
            raise Unsupported(reason)
        assert given is not None
        _require_one_path(trace, given)


def _check_arguments(exported: Exported) -> None:
    """Refuses an argument that is also in the state: it would stand for both in every later call."""
    trace, given = exported.trace, list(exported.parameters.values())
    paths = Counter(trace.guards._reads.values())
    for found, array in trace.arrays.items():
        if 0 < given.count(array) < paths[found]:
            raise CaptureError(
                f"the example's `{found.name}` is an array that the program also reaches under another name",
                exported.captured.program.span,
                "Give the example an array of its own.",
            )


def _check_numbers(exported: Exported) -> None:
    """Refuses a number of the state that changes its type or, if it is read, how it is promoted."""
    program = exported.captured.program
    read = set[object]().union(*map(variables_read, steps(program.body)))
    for ending in exported.endings.values():
        read |= {
            v.atom for p, v in ending.moves.items() if isinstance(v, Number) and v != exported.numbers.get(p)
        }
    for ending in exported.endings.values():
        for place, old in exported.numbers.items():
            new = ending.moves.get(place, old)
            kind = scalars.kind_of(new) if scalars.is_number(new) else None
            if kind and kind[0] is old.dtype and (kind[1] == old.flavours or old.atom not in read):
                continue
            found = heap.original(exported.trace, place)
            kinds = [scalars.python_type(kind[0], flavour) for flavour in sorted(kind[1])] if kind else []
            raise CaptureError(
                f"`{found.name}` is {_type_name(type(found.value))} before a call, and may be "
                f"{' or '.join(map(_type_name, kinds)) or heap.described(new)} after it",
                program.span,
                "A bundle's state keeps its types. Start it with that type, or convert what is stored in it.",
            )


def _type_name(kind: type) -> str:
    return f"`{'np.' * issubclass(kind, np.generic)}{kind.__name__}`"
