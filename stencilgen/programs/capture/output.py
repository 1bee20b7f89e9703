"""Captures what a model's loop puts out: items that it appends to a list, and lines that it prints.

Each is a callback within the plan, so the loop stays there. A list that the captured code has made is
*opened* before the loop: the guards make a real one at each call, and its content is unknown from then on.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from stencilgen.ir import views
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import Callback
from stencilgen.programs.capture import heap, regions
from stencilgen.programs.capture.ndarrays import reading
from stencilgen.programs.capture.numbers import aliases, scalars
from stencilgen.programs.capture.positions import DeclaredCall, PythonCall
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    LOST,
    Array,
    Instance,
    Kind,
    Location,
    Mixed,
    NewContainer,
    NotStatic,
    Number,
    Object,
    Selection,
    Unsupported,
    Value,
    held_by,
)

Text = tuple[Value, ...]
"""An argument of `print`: the function that formats it, and then that function's operands."""


class GrowingList(NotStatic):
    """A loop appends to a list that was made before it. The outermost loop may open that, and try again."""

    def __init__(self, made: NewContainer) -> None:
        super().__init__("it appends to a list on each trip")
        self.made = made


def can_call_back(trace: Trace) -> bool:
    return trace.has_python and not trace.distribution


def stays_in_plan(trace: Trace) -> bool:
    """Whether output is a callback here. Outside long loops, a program's second plan costs no more."""
    return trace.is_in_long_loop or bool(trace.derivatives)


def call_back(
    trace: Trace,
    name: str,
    call: PythonCall,
    read: Iterable[Array] = (),
    written: Iterable[Array] = (),
    may_raise: bool = True,
) -> None:
    """Adds the step at which Python makes a call of ours. If it may raise, attributes are written first."""
    reads, writes = (
        tuple(views.part_of(trace.view(reading.root_of(trace, each))) for each in given if each.view.size)
        for given in (read, written)
    )
    trace.takes_grids = False
    trace.changes += 1
    trace.array_writes += 1
    trace.declared_calls.append(
        DeclaredCall(call, dict(trace.store), trace.guards.statement, may_raise, True)
    )
    seen = () if written else variables_seen(trace, call)
    trace.emit(Callback(name, len(trace.declared_calls) - 1, reads + writes, writes, seen, span=trace.span))


def variables_seen(trace: Trace, given: Value) -> tuple[Scalar, ...]:
    """The variables that a derivative must take a callback to read. A plan learns the real ones later.

    They are those among its arguments and, unless it is in a function with rules, among all attributes.
    """
    if not trace.derivatives:
        return ()
    shared = [value for place, value in (trace.originals | trace.store).items() if place.is_outside]
    found = list(held_by((given, () if trace.shows_own_arrays else tuple(shared)), trace.store))
    numbers = [part for each in found for part in (each.parts if isinstance(each, Mixed) else [each])]
    atoms = (each.atom for each in numbers if isinstance(each, Number))
    return tuple(dict.fromkeys(each for each in atoms if isinstance(each, Scalar)))


def extend(trace: Trace, target: Value, items: Sequence[Value]) -> None:
    """`target.extend(items)`"""
    if isinstance(target, NewContainer):
        content = heap.load(trace, place := Location(Kind.CONTENT, target))
        if not isinstance(content, Object):
            if trace.loop_depth and not target.is_made_in_loop:
                raise GrowingList(target)
            heap.keep(trace, place, (*content, *items))
            return
        target = content
    elif not stays_in_plan(trace):
        raise Unsupported("it appends to a list that existed before the plan")
    if not can_call_back(trace):
        raise Unsupported("it appends to a list, and no plan for a bundle or a grid can")
    heap.note_growth(trace, target)
    if items:
        _hand_over(trace, target, tuple(items))
        trace.store[heap.last_item(target)] = items[-1] if scalars.is_number(items[-1]) else LOST


def open_list(trace: Trace, made: NewContainer) -> None:
    """Has a real list stand for one that the captured code has made, and hands it the items so far."""
    items, guards = heap.items(trace, made), trace.guards
    read = "{}({})", _new_list, next(trace.versions)
    guards.unwatch(*read)
    trace.store[Location(Kind.CONTENT, made)] = guards.read(*read, name="list")
    extend(trace, made, items)


def _new_list(number: int) -> list[Any]:
    """`number` tells it from the guards' other lists."""
    return []


def _hand_over(trace: Trace, target: Object, items: tuple[Value, ...]) -> None:
    inside = list(held_by(items, trace.store))
    containers = [each for each in inside if isinstance(each, NewContainer)]
    if any(isinstance(each, Selection | Instance) for each in inside):
        raise Unsupported("it appends a new object, or what a mask has picked")
    aliases.note_shared(trace, *inside)
    given = [each for each in inside if isinstance(each, Array)]
    for each in given:
        trace.origins[reading.root_of(trace, each).view.slot].is_listed = True
    call_back(trace, "append", (list.extend, (target, items), ()), given, may_raise=False)
    for made in containers:  # only Python's copy exists from here on
        trace.store[Location(Kind.CONTENT, made)] = LOST


def print_line(trace: Trace, texts: Sequence[Text], keywords: dict[str, Value]) -> None:
    """`print(*texts, **keywords)`, of numbers and strings."""
    regions.require_unnoticed(trace, (Exception,), "`print`")
    if keywords.keys() - {"sep", "end", "flush"}:
        raise Unsupported("it prints to a file")
    for function, *operands in texts:  # a format that does not suit its type is left to Python, to raise
        heap.constant_call(function, *map(_sample, operands))
    options = tuple((name, heap.plain(trace, each)) for name, each in keywords.items())
    call_back(trace, "print", (_print, tuple(texts), options))


def _sample(value: Value) -> Any:
    if type(value) is tuple:
        return tuple(map(_sample, value))
    if isinstance(value, Number | Mixed):
        number = value.high if isinstance(value, Mixed) else value
        return scalars.python_type(number.dtype, min(number.flavours))(1)
    if not (value is None or scalars.is_number(value) or heap.type_of(value) is str):
        raise Unsupported(f"it prints {heap.described(value)}")
    return value.value if isinstance(value, Object) else value


def _print(*texts: Text, **options: Any) -> None:
    print(*(operator.call(*text) for text in texts), **options)


def joined_fields(*fields: tuple[Any, int, str]) -> str:
    """The text of an f-string, from each part's value, conversion and format."""
    conversions = {ord("r"): repr, ord("s"): str, ord("a"): ascii}
    return "".join(format(value if how < 0 else conversions[how](value), form) for value, how, form in fields)
