"""Where paths meet. A number that differs becomes a variable, and arrays that have changed places a swap."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from stencilgen.ir.nodes import Literal, Scalar
from stencilgen.ir.program import Atom, Compute, Step, Swap
from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, complexes
from stencilgen.programs.capture.numbers import aliases, scalars
from stencilgen.programs.capture.trace import Trace, is_current, version_of
from stencilgen.programs.capture.values import (
    LOST,
    NO_CALL,
    Array,
    Complex,
    Kind,
    Location,
    Mixed,
    NotStatic,
    Number,
    Store,
    Unsupported,
    Value,
    held_by,
    is_same,
)


@dataclass
class Join:
    """The state after a meeting, which has made the numbers in `carried` and the versions in `moved`."""

    store: Store = field(default_factory=dict)
    carried: set[Number] = field(default_factory=set)
    moved: dict[int, int] = field(default_factory=dict)
    has_lost: bool = False


def join(trace: Trace, stores: Sequence[Store], first_new_slot: int, mixes_types: bool = False) -> Join:
    """Merges the states of several paths into the one that holds after them.

    The arrays from `first_new_slot` on were made on the paths. With `mixes_types`, numbers of two types
    become a mixed one, and are otherwise lost.
    """
    added = ([p for p in store if p.kind is Kind.ITEM and _is_new_key(p)] for store in stores)
    if len({tuple(places) for places in added if places}) > 1:
        raise NotStatic("the paths add different attributes or keys")
    attempt = functools.partial(_join, trace, stores, first_new_slot, mixes_types)
    result = attempt(carries_arrays=True) or attempt(carries_arrays=False)
    assert result is not None
    return result


def _is_new_key(place: Location) -> bool:
    return type(place.owner.value) is dict and place.key not in place.owner.value


def _join(
    trace: Trace, stores: Sequence[Store], first_new_slot: int, mixes_types: bool, carries_arrays: bool
) -> Join | None:
    result, places = Join(), dict.fromkeys(place for store in stores for place in store)

    def merge(values: Sequence[Value], name: str) -> Value:
        first = values[0]
        if all(is_same(first, other) for other in values[1:]):
            return first
        if all(type(each) is tuple and len(each) == len(first) for each in values):
            parts = tuple(merge(column, name) for column in zip(*values, strict=True))
            return LOST if any(part is LOST for part in parts) else parts
        if all(map(complexes.is_complex, values)) and len(set(map(_is_whole, values))) == 1:
            parts = merge([complexes.parts_of(trace, each) for each in values], name)
            return LOST if parts is LOST else Complex(parts[0], parts[1], _is_whole(first))
        may_mix = mixes_types or any(isinstance(each, Mixed) for each in values)
        if may_mix and (alike := scalars.all_mixed(trace, values)):
            return Mixed(*merge([each.parts for each in alike], name))
        if all(map(scalars.is_number, values)) and len({scalars.kind_of(each)[0] for each in values}) == 1:
            made = _variable_for(trace, values, name)
            result.carried.add(made)
            if any(aliases.is_shared(trace, *each) for each in zip(values, stores, strict=True)):
                aliases.note_shared(trace, made, *values)
            return made
        on_paths = zip(values, stores, strict=True)
        if carries_arrays and all(_can_move(trace, value, store, first) for value, store in on_paths):
            return replace(first, version=result.moved.setdefault(first.view.slot, next(trace.versions)))
        result.has_lost |= not any(each is LOST for each in values)
        return LOST

    for place in places:
        if place in stores[0] and all(store.get(place, LOST) is stores[0][place] for store in stores):
            result.store[place] = stores[0][place]
        elif place.kind is not Kind.VERSION:
            name = place.owner.name if place.key == "cell_contents" else str(place.key or "item")
            result.store[place] = merge([_held(trace, store, place) for store in stores], name)
        elif len({version_of(place.owner, store) for store in stores}) > 1:
            result.moved.setdefault(place.owner, next(trace.versions))
        else:
            result.store[place] = stores[0][place]
    for store in stores:
        if (moves := _moves(trace, result, store, first_new_slot)) is None:
            return None
        for slot in moves:
            result.moved.setdefault(slot, next(trace.versions))
    result.store |= {Location(Kind.VERSION, slot): version for slot, version in result.moved.items()}
    return result


def _is_whole(value: Value) -> bool:
    return not complexes.is_array(value) or value.is_whole


def _variable_for(trace: Trace, numbers: Sequence[Value], name: str) -> Number:
    """A new number that can hold any of these, which have one type."""
    flavours = frozenset().union(*(scalars.kind_of(each)[1] for each in numbers))
    is_mixed = len(flavours) > 1
    flavour = trace.variable("kind", DType.INT8) if is_mixed else Literal(int(min(flavours)), DType.INT8)
    dtype, _ = scalars.kind_of(numbers[0])
    return Number(trace.variable(f"{name}_now", dtype), flavour, flavours)


def steps_to(trace: Trace, target: Join, store: Store, first_new_slot: int) -> list[Step] | None:
    """What a path must do to arrive in the joined state; None if it cannot."""
    assignments: dict[Scalar, Atom] = {}
    for place, version in store.items():
        is_old = place.kind is Kind.VERSION and place.owner not in target.moved
        has_moved = is_old and version != version_of(place.owner, target.store)
        if has_moved and (place.owner < first_new_slot or trace.origins[place.owner].given):
            return None
    for wanted, value in _pairs(trace, target, store):
        if isinstance(wanted, Number) and wanted in target.carried:
            if not scalars.is_number(value):
                return None
            if aliases.is_shared(trace, value, store) and wanted not in trace.shared_numbers:
                return None
            given = scalars.lift(trace, value)
            if given.dtype is not wanted.dtype or not given.flavours <= wanted.flavours:
                return None
            pairs = ((wanted.atom, given.atom), (wanted.flavour, given.flavour))
            assignments |= {new: old for new, old in pairs if isinstance(new, Scalar) and new != old}
        elif not (_is_moved(target, wanted) or wanted is LOST or is_same(wanted, value)):
            return None
    moves = _moves(trace, target, store, first_new_slot)
    movable = {*target.moved, *range(first_new_slot, len(trace.buffers))}
    if moves is None or not moves.keys() <= movable:
        return None
    with trace.writing([]) as steps:
        # All are assigned at once, so a value that is about to change is saved first.
        saved = {new: trace.compute(old) if old in assignments else old for new, old in assignments.items()}
        trace.emit(*(Compute(new, old, span=trace.span) for new, old in saved.items()))
        for slot in moves:
            if trace.origins[slot].given:
                arrays.require_writable(trace, slot)
            trace.origins[slot].swapped_by = trace.guards.statement, trace.span
        if moves:
            trace.emit(Swap(tuple(sorted(moves.items())), span=trace.span))
    return steps


def arrive(trace: Trace, target: Join, store: Store, first_new_slot: int) -> list[Step]:
    """The steps that bring one of the joined paths into the joined state."""
    if (steps := steps_to(trace, target, store, first_new_slot)) is None:
        raise NotStatic("the paths leave arrays in places that no swap can match")
    return steps


def _held(trace: Trace, store: Store, place: Location) -> Value:
    if place in store or not place.is_outside:
        return store.get(place, NO_CALL if place.kind is Kind.TIMED_CALL else LOST)
    try:
        return heap.original(trace, place)
    except Unsupported:
        return LOST


def _pairs(trace: Trace, target: Join, store: Store) -> Iterator[tuple[Value, Value]]:
    def leaves(wanted: Value, value: Value) -> Iterator[tuple[Value, Value]]:
        if type(wanted) is tuple and type(value) is tuple and len(wanted) == len(value):
            for pair in zip(wanted, value, strict=True):
                yield from leaves(*pair)
        elif (
            isinstance(wanted, Complex)
            and complexes.is_complex(value)
            and _is_whole(value) == wanted.is_whole
        ):
            yield from leaves(wanted.parts, complexes.parts_of(trace, value))
        elif isinstance(wanted, Mixed) and (alike := scalars.as_mixed(trace, value, wanted)):
            yield from leaves(wanted.parts, alike.parts)
        else:
            yield wanted, value

    for place in target.store | store:
        is_shared = place in store and place in target.store and store[place] is target.store[place]
        if is_shared and not target.moved:
            continue
        exists_at_start = place.is_outside or place.kind is Kind.TIMED_CALL
        is_wanted = target.store[place] is not LOST if place in target.store else exists_at_start
        if is_wanted and place.kind is not Kind.VERSION:
            wanted = _held(trace, target.store, place)
            # What is first set on this path must be lost in the joined state too, and not just missing.
            yield from leaves(object() if wanted is LOST else wanted, _held(trace, store, place))


def _is_moved(target: Join, value: Value) -> bool:
    return isinstance(value, Array) and target.moved.get(value.view.slot) == value.version


def _can_move(trace: Trace, value: Value, store: Store, wanted: Value) -> bool:
    if not (isinstance(value, Array) and isinstance(wanted, Array) and is_current(value, store)):
        return False
    is_same_view = (value.view[1:], value.is_whole) == (wanted.view[1:], wanted.is_whole)
    is_same_layout = _layout(trace, value.view.slot) == _layout(trace, wanted.view.slot)
    return is_same_view and is_same_layout and all(trace.buffers[value.view.slot].shape)


def _layout(trace: Trace, slot: int) -> object:
    """All that two buffers must have in common to be swapped."""
    buffer, origin = trace.buffers[slot], trace.origins[slot]
    return (
        buffer.dtype,
        buffer.shape,
        buffer.strides,
        origin.device,
        origin.local_buffer,
        origin.indirect and slot,
    )


def _is_held(slot: int, store: Store) -> bool:
    """Whether a variable or a container has an array in this slot. If not, its buffer is free for another."""
    found = held_by(tuple(store.values()), {})
    return any(isinstance(each, Array) and each.view.slot == slot for each in found)


def _moves(trace: Trace, target: Join, store: Store, first_new_slot: int) -> dict[int, int] | None:
    """For each slot that changes, the slot whose buffer it takes."""
    moves: dict[int, int] = {}
    for wanted, value in _pairs(trace, target, store) if target.moved else ():
        if _is_moved(target, wanted):
            if not _can_move(trace, value, store, wanted):
                return None
            if moves.setdefault(wanted.view.slot, value.view.slot) != value.view.slot:
                return None
    if len(set(moves.values())) < len(moves):
        return None
    moves = {slot: source for slot, source in moves.items() if slot != source}
    # A new array takes the place of an old one, whose memory can then serve for the next new one.
    for spare in sorted(moves.keys() - moves.values()):
        new = spare
        while new in moves:
            if trace.origins[new].given:
                return None
            new = moves[new]
        if trace.origins[new].given or (new < first_new_slot and _is_held(new, target.store)):
            return None
        moves[new] = spare
    return moves
