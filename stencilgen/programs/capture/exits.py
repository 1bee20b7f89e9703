"""What a captured segment leaves behind in Python: attributes, items, variables and its result."""

import contextlib
import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from stencilgen.errors import CaptureError
from stencilgen.ir.nodes import Literal, Scalar
from stencilgen.ir.program import Atom
from stencilgen.programs.capture import heap, timing
from stencilgen.programs.capture.buffers import is_scratch, unmark_scratch
from stencilgen.programs.capture.guards import path
from stencilgen.programs.capture.ndarrays import complexes
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Failure, Trace, is_current
from stencilgen.programs.capture.values import (
    LOST,
    NO_CALL,
    TRACERS,
    Array,
    Complex,
    Ephemeral,
    Flavour,
    Kind,
    Location,
    Mixed,
    NewContainer,
    NotTransferable,
    Number,
    Object,
    Selection,
    Store,
    Unsupported,
    Value,
)
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.buffers import sliced
from stencilgen.runtime.arrays.complex_parts import as_complex, as_pairs, joined


class FinishedCall(Protocol):
    """A call, once its plan has run."""

    values: Sequence[Any]
    """What the guards read."""
    made: dict[object, Any]
    times: tuple[float, float]
    """When the plan began and ended, by `time.perf_counter`."""

    def array(self, slot: int) -> Any: ...

    def number(self, variable: Scalar) -> Any: ...


Maker = Callable[[FinishedCall], Any]
"""Makes the real value that a tracer stood for."""
WriteBack = tuple[Callable[[Any, Any, Any], None], int, Any, Maker]
"""A function such as `setattr`, the owner's place among the guards' values, the key, and the value."""


UNCHANGED = object()
"""Made for a place that need not be written."""


class Exit(NamedTuple):
    """One way for a plan to end: what it writes to Python's places, and its result."""

    writes: list[WriteBack]
    result: Maker

    def take(self, state: FinishedCall) -> Any:
        for write, owner, key, make in self.writes:
            if (value := make(state)) is not UNCHANGED:
                write(state.values[owner], key, value)
        return self.result(state)


class Exits:
    """Makes exits, and notes what they need. They hold none of the objects that the capture saw."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.wanted: dict[Object, int] = {}
        self.slots: set[int] = set()
        self.variables: dict[Scalar, None] = {}
        self.shown: set[Location] = set()
        """The places that pauses may have written before an exit."""

    def index(self, found: Object) -> int:
        """Where an object is among the values that the guards return."""
        return self.wanted.setdefault(found, len(self.wanted))

    def exit(self, store: Store, skipped: set[Location], result: Maker) -> Exit:
        writes = []
        for place, value in store.items():
            if not place.is_outside or place in skipped or self._is_scratch_in_place(place, value):
                continue
            if value is LOST:
                name = path(place.owner, place.key)
                raise Unsupported(f"what it leaves in `{name}` differs between trips or branches")
            if place not in self.trace.own_cells and (given := self._given(value)):
                unmark_scratch(given.value)
            write = setattr if place.kind is Kind.ATTRIBUTE else type(place.owner.value).__setitem__
            make = self._unless_unchanged(place, value, self.maker(value, store))
            writes.append((write, self.index(place.owner), place.key, make))
        for place in (place for place in store if place.kind is Kind.TIMED_CALL):
            writes.append((timing.fill, self.index(place.owner), place.key, self._report(place, store)))
        return Exit(writes, result)

    def _report(self, place: Location, store: Store) -> Maker:
        """Makes what `timing.fill` needs of the latest call that an `exec_info` was given to."""
        latest, calls = store[place], dict(enumerate(self.trace.timed_calls[place.owner]))
        number = self.maker(latest, store)
        if not isinstance(latest, Number):
            calls = {latest: calls[latest]} if latest != NO_CALL else {}
        makers = {n: [self._reported(each) for each in call] for n, call in calls.items()}

        def make(state: FinishedCall) -> Any:
            found = makers.get(number(state))
            return UNCHANGED if found is None else (*state.times, *(each(state) for each in found))

        return make

    def _reported(self, value: Value) -> Maker:
        return self.maker(value, {}) if isinstance(value, Object) else lambda state: copy.copy(value)

    def _unless_unchanged(self, place: Location, value: Value, make: Maker) -> Maker:
        """Skips writing a number that has not changed, which could undo another thread's write."""
        if not isinstance(value, Number) or place in self.shown or place in self.trace.own_cells:
            return make
        if (read := self.trace.guards.earlier_read(heap.template_of(place), place.owner, place.key)) is None:
            return make
        index = self.index(read)

        def make_if_new(state: FinishedCall) -> Any:
            new, old = make(state), state.values[index]
            is_same = type(new) is type(old) and scalars.is_number(new) and new == old
            return UNCHANGED if is_same and repr(new) == repr(old) else new

        return make_if_new

    def _given(self, value: Value) -> Object | None:
        return self.trace.origins[value.view.slot].given if isinstance(value, Array) else None

    def _is_scratch_in_place(self, place: Location, value: Value) -> bool:
        """Whether scratch is put back where it was, as by `self.work += 1`. Elsewhere it is state."""
        given = self._given(value)
        with contextlib.suppress(Unsupported):
            return bool(given and is_scratch(given.value) and heap.original(self.trace, place) == value)
        return False

    def failure(self, failure: Failure) -> Maker:
        """Has Python repeat the operation that failed in the plan, so that it raises Python's own error."""
        function, span = failure.function, failure.span
        makers = [self.maker(each, failure.store) for each in failure.arguments]

        def fail(state: FinishedCall) -> None:
            result = function(*(make(state) for make in makers))
            hint = "Its powers must be real, and its integers within 2**62, or 2**52 in a division."
            raise CaptureError(f"a program cannot go on with the result {result!r}", span, hint)

        return fail

    def maker(self, value: Value, store: Store) -> Maker:
        if isinstance(value, Object):
            index = self.index(value)
            return lambda state: state.values[index]
        if isinstance(value, Array):
            return self._array(value, store)
        if isinstance(value, Selection) and not value.is_slice:
            return self._selection(value, store)
        if isinstance(value, Complex):
            return self._complex(value, store)
        if isinstance(value, Number):
            return self._number(value)
        if isinstance(value, NewContainer):
            content = store.get(Location(Kind.CONTENT, value), LOST)
            make = self.maker(content, store)
            return make if isinstance(content, Object) else once(value, value.kind, make)
        if isinstance(value, Mixed):
            is_high, low, high = (self._number(part) for part in value.parts)
            return lambda state: high(state) if is_high(state) else low(state)
        if type(value) is tuple:
            parts = [self.maker(each, store) for each in value]
            return lambda state: tuple(make(state) for make in parts)
        if value is LOST:
            raise Unsupported("what it leaves in a list or a dict differs between trips or branches")
        if isinstance(value, TRACERS):
            problem = NotTransferable(f"it leaves {heap.described(value)} to the lines after it")
            problem.statement = value.statement if isinstance(value, Ephemeral) else None
            raise problem
        return lambda state: value

    def _selection(self, selection: Selection, store: Store) -> Maker:
        if selection.made_by:
            function, arguments = selection.made_by.function, selection.made_by.arguments
            return once(selection, lambda given: function(*given), self.maker(arguments, store))
        leading = (slice(None),) * selection.axis
        operands = self.maker((selection.data, selection.mask.array), store)
        return once(selection, lambda given: given[0][(*leading, given[1])], operands)

    def _array(self, array: Array, store: Store) -> Maker:
        slot, origin = array.view.slot, self.trace.origins[array.view.slot]
        if indirect := origin.indirect:
            function, operands = indirect.function, self.maker((indirect.base, *indirect.arguments), store)
            return once(array, lambda given: sliced(function(*given), array.view), operands)
        whole = self._whole(array, store)
        if origin.complex_slots:
            part = origin.complex_slots.index(slot)
            return once(array, lambda base: sliced(as_pairs(base)[..., part], array.view), whole)
        if array.is_whole:
            return whole
        if origin.local_buffer:
            return once(array, lambda field: field._viewed(array.view), whole)
        return once(array, lambda base: sliced(as_pairs(base), array.view), whole)

    def _whole(self, array: Array, store: Store) -> Maker:
        """Makes the array that a view is of. For a part of a complex array, that is the complex one."""
        slot, origin = array.view.slot, self.trace.origins[array.view.slot]
        is_original = origin.given and array.version == 0
        if not is_current(array, store) and not is_original:
            raise Unsupported("it leaves an array that a swap in a loop or a branch has moved")
        self.slots.update(origin.complex_slots or [slot])
        if is_original:
            return self.maker(origin.given, store)
        if slots := origin.complex_slots:
            return once(slots, lambda parts: joined(*parts), lambda state: map(state.array, slots))
        if origin.is_interleaved:
            return once((slot,), as_complex, lambda state: state.array(slot))
        return lambda state: state.array(slot)

    def _complex(self, value: Complex, store: Store) -> Maker:
        if not isinstance(value.real, Array):
            return once(value, lambda parts: joined(*parts), self.maker(value.parts, store))
        real, imag = (self.trace.origins[part.view.slot].indirect for part in value.parts)
        if real and imag:
            base = Complex(real.base, imag.base, is_whole=False)
            function, operands = real.function, self.maker((base, *real.arguments), store)
            return once(value, lambda given: sliced(function(*given), value.real.view), operands)
        whole, view = self._whole(value.real, store), complexes.view_of_whole(self.trace, value)
        return whole if value.is_whole else once(value, lambda base: sliced(base, view), whole)

    def _number(self, number: Number) -> Maker:
        read, read_flavour, dtype = self.atom(number.atom), self.atom(number.flavour), number.dtype
        if len(number.flavours) == 1 and Flavour.CUPY not in number.flavours:
            kind = scalars.python_type(dtype, min(number.flavours))
            return once((repr(number.atom), kind), kind, read)  # a key that is quick to hash

        def make(state: FinishedCall) -> Any:
            flavour = Flavour(read_flavour(state))
            value = scalars.python_type(dtype, flavour)(read(state))
            return cuda.cupy().asarray(value) if flavour is Flavour.CUPY else value

        return once(number, lambda value: value, make)

    def atom(self, atom: Atom) -> Maker:
        if isinstance(atom, Literal):
            return lambda state: atom.value
        self.variables[atom] = None
        return lambda state: state.number(atom)


def once(key: object, finish: Callable[[Any], Any], make: Maker) -> Maker:
    """Makes a value only once for a call, so that two places that held one object still do."""

    def make_once(state: FinishedCall) -> Any:
        if key not in state.made:
            state.made[key] = finish(make(state))
        return state.made[key]

    return make_once
