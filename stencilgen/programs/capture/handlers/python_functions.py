"""Handlers for Python's built-in functions, and for the methods of its lists, dicts and strings."""

import contextlib
import functools
import inspect
import itertools
import math
import operator
import typing
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stencilgen.ir.program import Atom
from stencilgen.programs.capture import heap, output, regions
from stencilgen.programs.capture.keys import array_iterators
from stencilgen.programs.capture.ndarrays import complexes, elementwise, selections
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Failure, Trace
from stencilgen.programs.capture.values import (
    ArrayIterator,
    Complex,
    Flavour,
    Handler,
    Kind,
    Location,
    Mixed,
    NewContainer,
    NotStatic,
    Number,
    Object,
    Raised,
    Relay,
    Selection,
    Suppressor,
    TracedIterator,
    TracedRange,
    Unsupported,
    Value,
    is_same,
)

_MOST_SELECTED = 512


def on_constants(function: Any, trace: Trace, /, *arguments: Value, **keywords: Value) -> Value:
    given = [heap.flat(trace, each) for each in arguments]
    named = {name: heap.flat(trace, each) for name, each in keywords.items()}
    if any(inspect.isfunction(each) for each in (*given, *named.values())):
        raise Unsupported("it passes a function to a library")
    return heap.constant(trace, heap.constant_call(function, *given, **named))


def iterate(trace: Trace, value: Value) -> tuple[Value, ...]:
    if isinstance(value, Relay):
        return iterate(trace, value.source)
    if isinstance(value, Complex):
        rows = zip(*(iterate(trace, part) for part in value.parts), strict=True)
        return tuple(complexes.paired(trace, *parts) for parts in rows)
    if (iterator := array_iterators.of(trace, value)) and iterator.count <= heap.MOST_ITEMS:
        return tuple(array_iterators.item(trace, iterator, n) for n in range(iterator.count))
    return heap.items(trace, value)


def _extreme(pick: Any, trace: Trace, *arguments: Value) -> Value:
    """`min` or `max`, as Python does it: a later value wins only if it is strictly better."""
    values = iterate(trace, arguments[0]) if len(arguments) == 1 else arguments
    if not values:
        raise Unsupported("it raises ValueError")
    best, *others = values
    for other in others:
        if not any(isinstance(each, Number | Mixed) for each in (best, other)):
            best = scalars.apply(trace, pick, [best, other])
            continue
        is_better = operator.lt if pick is min else operator.gt
        wins = scalars.truth(trace, scalars.apply(trace, is_better, [other, best]))
        if isinstance(wins, bool):
            best = other if wins else best
        else:
            best = scalars.select(trace, wins, other, best)
    return best


def number_at(trace: Trace, sequence: Value, index: Number) -> Value:
    """`sequence[index]`, for an index that only the running program knows. It selects among all the items."""
    count = heap.length(trace, sequence)
    items = heap.items(trace, sequence) if count <= _MOST_SELECTED else ()
    if not items or not all(map(scalars.is_number, items)):
        raise NotStatic(f"it indexes a list at run time, which must hold 1 to {_MOST_SELECTED} numbers")
    trace.run_time_forms += 1

    index = scalars.apply(trace, int, [index])

    def holds(test: Any, value: Value, limit: int) -> Atom:
        return scalars.lift(trace, scalars.apply(trace, test, [value, limit])).atom

    low, high = scalars.bounds_of(trace, index.atom)
    if low < -count or high >= count:
        regions.require_unnoticed(trace, (IndexError,), "the index")
        sample = (list if heap.type_of(sequence) is list else tuple)(range(count))
        failure = Failure(
            dict(trace.store), sample.__getitem__, (index,), trace.span, "an index is out of range"
        )
        regions.stop_unless(trace, holds(operator.ge, index, -count), failure)
        regions.stop_unless(trace, holds(operator.lt, index, count), failure)
    place = scalars.apply(trace, operator.mod, [index, count]) if low < 0 else index
    found = items[0]
    for number, item in enumerate(items[1:], 1):
        found = scalars.select(trace, holds(operator.eq, place, number), item, found)
    return found


def _sum(trace: Trace, values: Value, /, start: Value = 0) -> Value:
    terms = (start, *iterate(trace, values))
    if any(isinstance(each, Mixed) for each in terms):
        raise NotStatic("the type of a number depends on the data")
    # From Python 3.12, a sum of its own floats is compensated.
    if sum(scalars.is_number(t) and scalars.kind_of(t) == scalars.kind_of(0.0) for t in terms) > 2:
        return scalars.apply(trace, _sum_of, terms)
    return functools.reduce(lambda a, b: elementwise.operate(trace, operator.add, [a, b]), terms)


def _sum_of(start: Any, *terms: Any) -> Any:
    return sum(terms, start)


def _length(trace: Trace, value: Value, /) -> Value:
    return selections.shape_of(trace, value)[0] if isinstance(value, Selection) else heap.length(trace, value)


def _range(trace: Trace, *ends: Value) -> TracedRange:
    are_integers = all(scalars.is_number(end) and scalars.kind_of(end)[0].is_int for end in ends)
    if not 1 <= len(ends) <= 3 or not are_integers:
        raise Unsupported("it raises TypeError")
    if any(map(scalars.is_cupy_number, ends)):
        raise Unsupported("`range` is given a CuPy array")
    start, stop, step = (0, ends[0], 1) if len(ends) == 1 else (*ends, 1)[:3]
    return TracedRange(start, stop, heap.constant_call(range, 0, 0, heap.plain(trace, step)).step)


def lazily(trace: Trace, value: Value, with_values: bool = False, step: int = 1) -> tuple[Value, ...]:
    """The values of an iterator. It notes a test that a loop's body has not changed those still to come."""
    if isinstance(value, Relay):
        return lazily(trace, value.source)
    if isinstance(value, Complex) and complexes.is_array(value) and len(value.real.view.shape) == 1:
        raise Unsupported("it makes an iterator over the numbers in an array")
    if heap.type_of(value) in (list, dict):

        def read() -> tuple[Value, ...]:
            found = tuple(heap.entries(trace, value).items()) if with_values else heap.items(trace, value)
            return found[::step]

        def is_unchanged(given: int) -> bool:
            now = read()
            return len(now) == len(before) and all(map(is_same, now[given:], before[given:]))

        before = read()
        trace.iterated.append(is_unchanged)
    if (iterator := array_iterators.of(trace, value)) and array_iterators.reads_numbers(iterator):
        changes = trace.changes  # they are all read now
        trace.iterated.append(lambda given: given >= iterator.count or trace.changes == changes)
    return iterate(trace, value)


def _zip(trace: Trace, *iterables: Value, strict: Value = False) -> Value:
    if zipped := array_iterators.zipped(trace, iterables, heap.plain(trace, strict)):
        return zipped
    columns = [lazily(trace, each) for each in iterables]
    return TracedIterator(heap.constant_call(lambda: tuple(zip(*columns, strict=heap.plain(trace, strict)))))


def _enumerate(trace: Trace, iterable: Value, start: Value = 0) -> Value:
    if (iterator := array_iterators.of(trace, iterable)) and heap.type_of(start) is int:
        return ArrayIterator(enumerate, (iterator, start), iterator.count)
    values, first = lazily(trace, iterable), heap.plain(trace, start)
    return TracedIterator(heap.constant_call(lambda: tuple(enumerate(values, first))))


def _reversed(trace: Trace, sequence: Value, /) -> Value:
    if isinstance(sequence, TracedIterator | ArrayIterator | Relay):
        raise Unsupported("it reverses an iterator")
    if iterator := array_iterators.of(trace, sequence):
        return ArrayIterator(reversed, iterator.operands, iterator.count)
    if isinstance(sequence, TracedRange) and abs(step := sequence.step) == 1:
        start, stop = (
            scalars.apply(trace, operator.sub, [end, step]) for end in (sequence.stop, sequence.start)
        )
        return Relay(TracedRange(start, stop, -step))
    return TracedIterator(lazily(trace, sequence, step=-1)[::-1])


def _product(trace: Trace, *iterables: Value, repeat: Value = 1) -> TracedIterator:
    pools = [iterate(trace, each) for each in iterables]
    made = heap.constant_call(itertools.product, *pools, repeat=heap.plain(trace, repeat))
    values = tuple(itertools.islice(made, heap.MOST_ITEMS + 1))
    if len(values) > heap.MOST_ITEMS:
        raise Unsupported(f"it goes through more than {heap.MOST_ITEMS} items")
    return TracedIterator(values)


def _any_or_all(function: Any, trace: Trace, values: Value, /) -> Value:
    """`any` or `all` of numbers. Those that only the running program knows are all tested."""
    if isinstance(values, TracedIterator) and values.may_fail:
        raise Unsupported(f"`{function.__name__}` may skip a value whose computation raises")
    decisive, unknown = function is any, []
    for value in iterate(trace, values):
        if not (value is None or scalars.is_number(value)):
            raise Unsupported(f"`{function.__name__}` is given {heap.described(value)}")
        if (truth := scalars.truth(trace, value)) is decisive:
            return decisive
        unknown += [] if isinstance(truth, bool) else [scalars.number(truth, Flavour.PYTHON)]
    combine = operator.or_ if decisive else operator.and_
    return functools.reduce(lambda a, b: scalars.apply(trace, combine, [a, b]), unknown, not decisive)


def _null_context(trace: Trace, enter_result: Value = None) -> Suppressor:
    return Suppressor("nullcontext", trace.guards.statement, target=heap.kept(enter_result))


def _suppress(trace: Trace, *kinds: Value) -> Suppressor:
    return Suppressor("suppress", trace.guards.statement, exception_kinds(trace, kinds))


def exception_kinds(trace: Trace, value: Value) -> tuple[type[BaseException], ...]:
    """The classes that an `except` names."""
    named = heap.plain(trace, value)
    kinds = named if type(named) is tuple else (named,)
    if not all(type(kind) is type and issubclass(kind, BaseException) for kind in kinds):
        raise Unsupported("it catches something other than plain classes of exceptions")
    return kinds


def _dict(trace: Trace, source: Value = (), /, **named: Value) -> NewContainer:
    if heap.type_of(source) is dict:
        return heap.new_dict(trace, heap.entries(trace, source) | named)
    pairs = [heap.items(trace, pair) for pair in iterate(trace, source)]
    if any(len(pair) != 2 for pair in pairs):
        raise Unsupported("it raises ValueError")
    return heap.new_dict(trace, {heap.key_of(trace, key): value for key, value in pairs} | named)


def _vars(trace: Trace, owner: Value, /) -> Object:
    if not isinstance(owner, Object) or type(getattr(owner.value, "__dict__", None)) is not dict:
        raise Unsupported(f"it takes `vars` of {heap.described(owner)}")
    return trace.guards.read("{}.__dict__", owner, name=owner.name)


def _get(trace: Trace, mapping: Value, key: Value, default: Value = None, /) -> Value:
    is_there = heap.has_key(trace, mapping, heap.key_of(trace, key))
    return heap.get_item(trace, mapping, key) if is_there else default


def _view(pick: Callable[[Any, Value], Value], trace: Trace, mapping: Value, /) -> TracedIterator:
    lazily(trace, mapping, with_values=True)
    return TracedIterator(tuple(pick(key, value) for key, value in heap.entries(trace, mapping).items()))


def _keys(trace: Trace, mapping: Value, /) -> TracedIterator:
    return TracedIterator(lazily(trace, mapping), dict_of_keys=mapping)


def _set_default(trace: Trace, mapping: Value, key: Value, default: Value = None, /) -> Value:
    if not heap.has_key(trace, mapping, heap.key_of(trace, key)):
        heap.set_item(trace, mapping, key, default)
    return heap.get_item(trace, mapping, key)


def _pop_key(trace: Trace, mapping: Value, key: Value, /, *default: Value) -> Value:
    name = heap.key_of(trace, key)
    if len(default) > 1:
        raise Unsupported("it raises TypeError")
    if not heap.has_key(trace, mapping, name):
        if not default:
            raise Raised(KeyError, repr(name))
        return default[0]
    if not isinstance(mapping, NewContainer):
        raise Unsupported("it takes an item out of a dict that existed before the plan")
    entries = heap.entries(trace, mapping)
    value = entries.pop(name)
    heap.keep(trace, Location(Kind.CONTENT, mapping), tuple(entries.items()))
    return value


def _rearrange(method: Any, trace: Trace, made: NewContainer, /, *arguments: Value) -> Value:
    """A method of a list that moves its items. Its first argument, if it has one, is an index."""
    items = list(heap.items(trace, made))
    index = [heap.plain(trace, each) for each in arguments[:1]]
    result = heap.constant_call(method, items, *index, *map(heap.kept, arguments[1:]))
    heap.keep(trace, Location(Kind.CONTENT, made), tuple(items))
    return result


def _update(trace: Trace, mapping: Value, other: Value = (), /, **named: Value) -> None:
    for key, value in heap.entries(trace, _dict(trace, other, **named)).items():
        heap.set_item(trace, mapping, key, value)


def extend(trace: Trace, target: Value, values: Value, /) -> None:
    output.extend(trace, target, iterate(trace, values))


FUNCTIONS: dict[Any, Handler] = {
    **{each: partial(on_constants, each) for each in (str, repr, format, slice, sorted, np.dtype, math.prod)},
    np.result_type: partial(on_constants, np.result_type),
    min: partial(_extreme, min),
    max: partial(_extreme, max),
    sum: _sum,
    len: _length,
    range: _range,
    zip: _zip,
    itertools.product: _product,
    enumerate: _enumerate,
    reversed: _reversed,
    tuple: lambda trace, values=(), /: iterate(trace, values),
    list: lambda trace, values=(), /: heap.new_list(trace, iterate(trace, values)),
    dict: _dict,
    vars: _vars,
    any: partial(_any_or_all, any),
    all: partial(_any_or_all, all),
    typing.cast: lambda trace, typ, val: val,
    contextlib.nullcontext: _null_context,
    contextlib.suppress: _suppress,
}
GROWING_METHODS: dict[str, Handler] = {
    "append": lambda trace, target, value, /: output.extend(trace, target, [heap.kept(value)]),
    "extend": extend,
}
"""These also take a list that existed before the plan."""
LIST_METHODS: dict[str, Handler] = {
    **GROWING_METHODS,
    "copy": FUNCTIONS[list],
    **{name: partial(_rearrange, getattr(list, name)) for name in ("insert", "pop", "reverse")},
}
DICT_METHODS: dict[str, Handler] = {
    "keys": _keys,
    "setdefault": _set_default,
    "pop": _pop_key,
    "values": partial(_view, lambda key, value: value),
    "items": partial(_view, lambda key, value: (key, value)),
    "get": _get,
    "update": _update,
    "copy": lambda trace, mapping, /: _dict(trace, mapping),
}
STRING_METHODS: dict[str, Handler] = {
    name: partial(on_constants, getattr(str, name))
    for name in ("startswith", "endswith", "lower", "upper", "split", "join", "strip", "replace")
}
