"""What a plan shows to Python when it pauses between two trips, and what Python needs to take over there."""

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from stencilgen.compiler.frontend.files import code_objects
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import Callback, Pause, Step, swapped_slots
from stencilgen.ir.span import Span
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.exits import Exits, FinishedCall, Maker, WriteBack, once
from stencilgen.programs.capture.frames import Frame
from stencilgen.programs.capture.positions import (
    Calling,
    CallLevel,
    LaterItems,
    Position,
    Rest,
    RestOfItems,
    RestOfIterator,
    numbered,
    resumable_calls,
)
from stencilgen.programs.capture.source import definition_of
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    LOST,
    Array,
    ArrayIterator,
    BoundFunction,
    Closure,
    Kind,
    Location,
    Method,
    Store,
    TracedRange,
    Unsupported,
    Value,
)
from stencilgen.programs.capture.variables import bound_by, names_read

UNSET = object()


class Resumption(NamedTuple):
    """How one function goes on: at a statement's number, and there within a call's, or else at a loop's head.

    The outermost function is running already, so it has neither `function` nor `variables`.
    """

    function: Maker | None
    variables: dict[str, Maker]
    statement: int
    call: int | None
    rests: dict[int, Maker]
    """For each `for` loop that it is in, the values to come."""


class Stop(NamedTuple):
    """One loop's pause. `shown` is written at each, and `handed` too when Python takes over.

    A callback within the plan has one too, with the maker of its function, arguments and keywords in `call`.
    """

    shown: list[WriteBack]
    handed: list[WriteBack]
    resumptions: list[Resumption]
    variables: tuple[Scalar, ...]
    slots: frozenset[int]
    call: Maker | None = None


class Watched(NamedTuple):
    """How to tell, from the guards' values, whether other code has changed what a running plan relies on."""

    is_unchanged: Callable[[Any], bool]
    places: dict[tuple[int, Any], tuple[Kind, int]]
    """Those that the plan writes, by owner and key, and where among the values their first content is."""
    flags: list[tuple[int, bool]]
    """Such contents that the plan replaces with a constant before a loop, as in `self.stop = False`."""


def held(kind: Kind, owner: Any, key: Any) -> Any:
    """What a place holds now, or `UNSET`."""
    try:
        return getattr(owner, key) if kind is Kind.ATTRIBUTE else owner[key]
    except (AttributeError, LookupError, ValueError):
        return UNSET


def set_cell(cell: Any, key: str, value: Any) -> None:
    if value is not UNSET:
        cell.cell_contents = value
    else:
        del cell.cell_contents


class Pauses:
    """Makes the stops of one capture, whose outermost function has `frame`."""

    def __init__(self, exits: Exits, frame: Frame) -> None:
        self._exits, self._trace = exits, exits.trace
        self._listed: dict[int, tuple[int, Span | None]] = {}
        """The slots whose arrays are appended to lists, each with a statement's number and its line."""
        self._copied: set[int] = set()
        self._variables = {place: name for name, place in frame.own.items()}
        self._shared: dict[Location, Value] = {}
        self.stops: dict[int, Stop] = {}

    def completed(self, pause: Pause) -> Pause:
        """Makes the stop for a loop's pause, and gives the pause that stop's status and variables."""
        position = self._trace.positions[pause.exit]
        status = len(self._trace.failures) + 1 + pause.exit
        try:
            self.stops[status] = self._stop(position)
        except Unsupported as problem:
            refusal = Unsupported(f"Python could not take over in this loop: {problem}")
            refusal.statement, refusal.span = position.statement, position.span
            raise refusal from None
        return pause._replace(exit=status, variables=self.stops[status].variables)

    def completed_callback(self, step: Callback) -> Callback:
        """The same for a callback, before which the attributes are written as at a pause."""
        trace = self._trace
        call, store, statement, sees_attributes, _ = trace.declared_calls[step.exit]
        status = len(trace.failures) + len(trace.positions) + 1 + step.exit
        makers = Exits(trace) if sees_attributes else _ItemMakers(trace, self._copied)
        makers.wanted = self._exits.wanted
        seen = store if sees_attributes else {}
        makers.shown = self._exits.shown = self._exits.shown | seen.keys()
        try:
            shown, make_call = makers.exit(seen, trace.own_cells, makers.maker(call, store))
        except Unsupported as problem:
            refusal = Unsupported(f"the callback `{step.name}` cannot be given its state: {problem}")
            refusal.statement, refusal.span = statement, step.span
            raise refusal from None
        slots = makers.slots | {part.slot for part in step.reads}
        if sees_attributes:
            self._exits.slots |= slots
        else:
            self._listed |= dict.fromkeys(slots, (statement, step.span))
        self._share(seen)
        self.stops[status] = stop = Stop(shown, [], [], tuple(makers.variables), frozenset(), make_call)
        return replace(step, exit=status, variables=stop.variables)

    def settle_lists(self, body: Sequence[Step]) -> None:
        """Decides which arrays go into lists as copies, once all exits are made.

        Those are the complex ones, and those whose memory a later trip uses again. A copy is as good as the
        array only if nothing writes that afterwards, and Python does not get it in another way.
        """
        origins, circles = self._trace.origins, swapped_slots(body)
        for slot, (statement, span) in self._listed.items():
            circle = circles.get(slot, frozenset([slot]))
            if origins[slot].complex_slots or any(origins[each].is_recycled for each in circle):
                if circle & self._exits.slots or any(origins[each].is_updated for each in circle):
                    refusal = Unsupported(
                        "it appends an array that is also changed in place, or kept elsewhere"
                    )
                    refusal.statement, refusal.span = statement, span
                    raise refusal
                self._copied.add(slot)
        self._exits.slots.update(self._listed)

    def _share(self, store: Store) -> None:
        """Notes the places that other code may see while the plan runs."""
        for place, value in store.items():
            if place.is_outside and place not in self._trace.own_cells:
                self._shared.setdefault(place, value)

    def _stop(self, position: Position) -> Stop:
        store, makers = position.store, _Makers(self._exits, position)
        makers.shown = self._exits.shown = self._exits.shown | store.keys()
        shown = makers.exit(store, set(self._variables), lambda state: None).writes
        self._exits.slots |= makers.slots
        live, handed = _live(position.levels[0], position.loop), list[WriteBack]()
        for place, value in store.items():
            name = self._variables.get(place)
            if name in live:
                make = makers.variable(value, store, depth=0)
                handed.append((set_cell, makers.index(place.owner), place.key, make))
        self._share(store)
        resumptions = [makers.resumption(depth) for depth in range(len(position.levels))]
        return Stop(shown, handed, resumptions, tuple(makers.variables), frozenset(makers.slots))

    def watched(self) -> Watched:
        """What a running plan must watch. It is made last, to cover all that the guards have read."""
        guards, index = self._trace.guards, self._exits.index
        places, flags = {}, []
        for place, value in self._shared.items():
            first = index(guards.peek("{}({}, {}, {})", held, *place))
            places[index(place.owner), place.key] = place.kind, first
            if type(value) is bool and place not in self._variables:
                flags.append((first, value))
            guards.unwatch(heap.template_of(place), place.owner, place.key)
        return Watched(guards.compile_watch(index), places, flags)


def _live(level: CallLevel, loop: ast.stmt) -> set[str]:
    """The variables that the function may read once it goes on."""
    liveness = level.frame.definition.liveness
    if level.calling is None:
        return set(liveness.always | liveness.at_head[loop])
    stmt, call, _ = level.calling
    inside = set(ast.walk(call))
    later = set() if isinstance(stmt, ast.Return) else liveness.after[stmt]
    later = later.difference(*map(bound_by, getattr(stmt, "targets", ())))
    names = (node for node in ast.walk(stmt) if isinstance(node, ast.Name) and node not in inside)
    updated = bound_by(stmt.target) if isinstance(stmt, ast.AugAssign) else set()
    return set(liveness.always | later | names_read(names) | updated)


class _ItemMakers(Exits):
    """Makes the items for a list. An array in one of the `copied` slots is a copy."""

    def __init__(self, trace: Trace, copied: set[int]) -> None:
        super().__init__(trace)
        self._copied = copied

    def _whole(self, array: Array, store: Store) -> Maker:
        make, slot, copied = super()._whole(array, store), array.view.slot, self._copied
        if self.trace.origins[slot].complex_slots:  # which is joined into a new array in any case
            return make
        return once(("copy", slot), lambda found: found.copy("K") if slot in copied else found, make)


class _Makers(Exits):
    """The exits of one stop. It has slots and variables of its own, and also makes functions and ranges."""

    def __init__(self, exits: Exits, position: Position) -> None:
        super().__init__(exits.trace)
        self.wanted, self._position = exits.wanted, position
        self._depth = -1
        """Of the innermost function that exists when a value is made."""

    def variable(self, value: Value, store: Store, depth: int) -> Maker:
        self._depth = depth
        return (lambda state: UNSET) if value is LOST else self.maker(value, store)

    def resumption(self, depth: int) -> Resumption:
        position, store = self._position, self._position.store
        frame, calling, rests = level = position.levels[depth]
        if (calling is None) != (depth == len(position.levels) - 1):
            raise Unsupported("a property or a special method leads to it")
        if isinstance(frame.callee, Closure):
            _read_source(frame.callee)
        numbers = {stmt: n for n, stmt in enumerate(numbered(frame.definition.source.tree.body))}
        names = sorted(_live(level, position.loop) & frame.definition.names) if depth else []
        return Resumption(
            self.variable(frame.callee, store, depth - 1) if depth else None,
            {name: self.variable(store.get(frame.places[name](), LOST), store, depth) for name in names},
            numbers[calling.statement if calling else position.loop],
            calling and self._number_of(calling),
            {numbers[loop]: self._rest(rest, depth) for loop, rest in rests.items()},
        )

    def _number_of(self, calling: Calling) -> int:
        """Which of its statement's calls this is. Python evaluates all before it again, to the same end."""
        calls, store = resumable_calls(calling.statement), self._position.store
        if calling.node not in calls or calling.loaded is None:
            raise Unsupported("its function is called in the middle of a statement")
        if any(place in store and store[place] is not value for place, value in calling.loaded):
            raise Unsupported("its function changes what the calling statement has read")
        return calls.index(calling.node)

    def _rest(self, rest: Rest, depth: int) -> Maker:
        store = self._position.store
        if isinstance(rest, RestOfIterator):
            whole, trips = self.variable(rest.iterator, store, depth), self._rest(rest.trips, depth)
            return lambda state: replace(whole(state), start=trips(state).start)
        if isinstance(rest, RestOfItems):
            begun = rest.begun
            if heap.type_of(rest.source) is not list:
                return self.variable(rest.values[begun:], store, depth)
            source = self.variable(rest.source, store, depth)
            return lambda state: itertools.islice(source(state), begun, None)
        start, stop = (self.maker(end, store) for end in (rest.start, rest.stop))
        rounds, left = (self.atom(each) if each else lambda state: 0 for each in (rest.rounds, rest.left))
        step, begun, period = rest.step, rest.begun, rest.period

        def make(state: FinishedCall) -> range:
            trips = begun + period * (int(rounds(state)) - int(left(state)))
            return range(operator.index(start(state)) + trips * step, stop(state), step)

        return make

    def maker(self, value: Value, store: Store) -> Maker:
        if isinstance(value, TracedRange):
            ends = self.maker((value.start, value.stop, value.step), store)
            return lambda state: range(*ends(state))
        if isinstance(value, ArrayIterator):
            function, operands = value.function, self.maker(value.operands, store)
            return lambda state: LaterItems(function, operands(state))
        if isinstance(value, Method):
            member = self.maker((value.owner, value.name), store)
            return lambda state: getattr(*member(state))
        if isinstance(value, BoundFunction):
            leading = self.maker((value.function, *value.arguments), store)
            keywords = self.maker(value.keywords, store)
            return lambda state: functools.partial(*leading(state), **dict(keywords(state)))
        return self._closure(value, store) if isinstance(value, Closure) else super().maker(value, store)

    def _closure(self, closure: Closure, store: Store) -> Maker:
        tree, code = closure.definition.source.tree, _code_of(closure)
        cells = [self._cell(closure.places[name](), name) for name in code.co_freevars]
        namespace = self.index(self.trace.guards.read("{}.__globals__", closure.frame.function))
        defaults = self.maker(tuple(closure.defaults.items()), store)
        keywords = {each.arg for each in tree.args.kwonlyargs}

        def make(state: FinishedCall) -> FunctionType:
            given = defaults(state)
            positional = tuple(value for name, value in given if name not in keywords)
            enclosed = tuple(cell(state) for cell in cells)
            function = FunctionType(code, state.values[namespace], None, positional or None, enclosed)
            function.__kwdefaults__ = {name: value for name, value in given if name in keywords} or None
            return function

        return once(closure.token, lambda function: function, make)

    def _cell(self, place: Location, name: str) -> Maker:
        if place.is_outside:
            return self.maker(place.owner, {})
        for depth, (frame, _, _) in enumerate(self._position.levels[: self._depth + 1]):
            if depth and name in frame.definition.names and frame.places[name]() == place:
                return functools.partial(_entered_cell, depth, name)
        raise Unsupported("it holds a function that another has returned")


def _entered_cell(depth: int, name: str, state: FinishedCall) -> Any:
    return state.made[depth, name]


def _read_source(closure: Closure) -> None:
    """Reads a closure's source now: Python needs it to take over, and the file may be edited by then."""
    code, namespace = _code_of(closure), closure.frame.function.value.__globals__
    sample = FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))
    if isinstance(reason := definition_of(sample), str):
        raise Unsupported(f"it lies in `{code.co_name}`, and {reason}")


def _code_of(closure: Closure) -> CodeType:
    tree = closure.definition.source.tree
    on_line = [code for code in code_objects(closure.frame.code) if code.co_firstlineno == tree.lineno]
    found = [code for code in on_line if code.co_name in (tree.name, "<lambda>")]
    if len(found) != 1:
        raise Unsupported("it holds a function that shares its line with another")
    return found[0]
