"""Captures loops. To stay a loop, one must end each trip with things in places much as it found them."""

import ast
import contextlib
import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from stencilgen.ir import build
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Literal, Scalar
from stencilgen.ir.program import Atom, Branch, Callback, Compute, Leave, Pause, Repeat, Run, Step, steps
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import heap, joins, output, python_cost, regions
from stencilgen.programs.capture.expressions import Expressions
from stencilgen.programs.capture.handlers import python_functions
from stencilgen.programs.capture.keys import array_iterators
from stencilgen.programs.capture.linear import FEW_TRIPS, LoopCounter
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.positions import (
    LaterItems,
    Position,
    Rest,
    RestOfItems,
    RestOfIterator,
    RestOfRange,
)
from stencilgen.programs.capture.rebinding import Rebinding
from stencilgen.programs.capture.trace import Placeholder, Trace
from stencilgen.programs.capture.values import (
    LOST,
    NO_CALL,
    ArrayIterator,
    FasterInPython,
    Flavour,
    Kind,
    Location,
    NewContainer,
    NotStatic,
    Number,
    Object,
    Relay,
    Store,
    TracedRange,
    Unsupported,
    Value,
)
from stencilgen.programs.capture.variables import has_break, in_scope, names_read

_SHORT = 8
"""A loop over so few constants is unrolled, so that its trips can fuse."""
_LONGEST_UNROLLED = 256
_MOST_UNROLLED_OPERATIONS = 512
_MOST_NESTED_TRIPS = 1024
"""Of all the loops over ranges that are unrolled within a long one."""
_FARTHEST = 2**31
_MOST_ROUNDS = 8
_LARGE = 200
"""Steps in one trip."""


class _Dispreferred(NotStatic):
    """A form of a loop has worked, but a later one is better."""


class Outcome(enum.Enum):
    NEXT = enum.auto()
    CONTINUE = enum.auto()
    BREAK = enum.auto()
    RETURN = enum.auto()
    LEFT = enum.auto()
    """Every path has left the loop, in the running program."""
    YIELD = enum.auto()


RunBlock = Callable[[Sequence[ast.stmt], set[str]], Outcome]
"""Captures statements, after which the given names are live."""


class Resumed(NamedTuple):
    """What a `for` has yet to go through: a range, and for a loop through arrays the items that it counts."""

    trips: TracedRange
    items: ArrayIterator | None = None


def rest_of_loop(trace: Trace, rest: Value) -> Resumed:
    """Reads what a plan has left of a loop, when a signal or another thread interrupted it."""
    guards = trace.guards
    if heap.type_of(rest) is LaterItems:
        items = _iterator_again(trace, rest)
        return Resumed(TracedRange(guards.attribute(rest, "start"), items.count, 1), items)
    if heap.type_of(rest) is not range:
        raise Unsupported("a signal or another thread has interrupted this loop")
    first, stop, step = (guards.attribute(rest, name) for name in ("start", "stop", "step"))
    return Resumed(TracedRange(first, stop, heap.plain(trace, step)))


def _traced(trace: Trace, numbers: Value) -> TracedRange:
    constant = heap.plain(trace, numbers)
    return TracedRange(constant.start, constant.stop, constant.step)


def _iterator_again(trace: Trace, value: Value) -> Value:
    """The tracer for `LaterItems` from its first item on, or for one of its operands."""
    if heap.type_of(value) is range:
        return _traced(trace, value)
    if heap.type_of(value) is not LaterItems:
        return value
    function = heap.plain(trace, trace.guards.attribute(value, "function"))
    operands = [
        _iterator_again(trace, each) for each in heap.items(trace, trace.guards.attribute(value, "operands"))
    ]
    found = operands[0] if function is iter else python_functions.FUNCTIONS[function](trace, *operands)
    if (iterator := array_iterators.of(trace, found)) is None:
        raise Unsupported("the arrays of an interrupted loop have changed")
    return iterator


class LoopCapture:
    """Captures one loop, or what is `resumed` of it if a plan has left it half done."""

    def __init__(
        self, expressions: Expressions, block: RunBlock, stmt: ast.For | ast.While, resumed: Resumed | None
    ) -> None:
        self.expressions, self.block, self.stmt = expressions, block, stmt
        self.trace, self.frame = expressions.trace, expressions.frame
        self.first_iterator = len(self.trace.iterated)
        source, self.items = resumed or self._goes_through()
        """If it goes through arrays, `items` is what it takes at each value of `source`."""
        self.source: Value = source
        self.live = self.frame.definition.liveness.at_head[stmt]
        self.after = self.frame.definition.liveness.after[stmt] | (self.live if stmt.orelse else set())
        self.is_exhausted = Location(Kind.LOCAL, object(), "exhausted")
        """For a loop with `else`, holds false once `break` has run."""
        self.breaks: list[tuple[Placeholder, Store]] = []
        self.growing: list[NewContainer] = []
        """The lists that must be opened if it is to stay a loop."""
        self.is_last_resort = False
        """Within a derivative, every form has failed with its lists closed."""
        self.rebinding = Rebinding(self.trace.store)
        self.is_short = False
        """If so, it has no pause, and stays a loop only if that loses nothing."""
        self.can_break = isinstance(stmt, ast.While) or has_break(stmt)

    def _goes_through(self) -> tuple[Value, ArrayIterator | None]:
        source = self.expressions.value(self.stmt.iter) if isinstance(self.stmt, ast.For) else None
        while isinstance(source, Relay):
            source = source.source
        if items := array_iterators.of(self.trace, source):
            return TracedRange(0, items.count, 1), items
        return _traced(self.trace, source) if heap.type_of(source) is range else source, None

    def capture(self) -> Outcome:
        """Tries one form of the loop after another, from the one that takes any number of trips."""
        trace = self.trace
        if self.stmt.orelse:
            heap.keep(trace, self.is_exhausted, True)
        before, mark, span = trace.store, trace.guards.mark(), trace.span
        untouched = dict(before) if trace.derivatives else before
        problems: list[Unsupported] = []
        key = self.stmt, getattr(self.source, "stop", None), self.frame.caller
        forms = list(self._forms())
        number = min(trace.loop_forms.get(key, 0), len(forms) - 1)
        while number < len(forms):
            form = forms[number]
            trace.store, self.breaks = before if form is forms[-1] else dict(before), []
            run_time_forms = trace.run_time_forms
            try:
                outcome = self._capture_as(form)
                trace.loop_forms[key] = number
                return outcome
            except Unsupported as problem:
                if not isinstance(problem, NotStatic) and trace.run_time_forms == run_time_forms:
                    raise
                if isinstance(problem, output.GrowingList) and trace.loop_depth:
                    raise
                trace.span = span
                trace.guards.retract(mark)
                is_last = form is forms[-1]
                if (
                    isinstance(problem, output.GrowingList)
                    and not is_last
                    and self._can_open(problem.made, before)
                ):
                    self.growing.append(problem.made)
                    continue
                problems += [] if isinstance(problem, _Dispreferred) else [problem]
                number += 1
                has_list = any(isinstance(each, output.GrowingList) for each in problems)
                if is_last and has_list and trace.derivatives and not self.is_last_resort:
                    number, self.is_last_resort, before = 0, True, untouched
            finally:
                self.frame.rests.pop(self.stmt, None)
        raise problems[0]

    def _can_open(self, made: NewContainer, before: Store) -> bool:
        """Whether Python should hold a list that grows. After a few trips, the plan may well read it."""
        trace, source = self.trace, self.source
        if (
            Location(Kind.CONTENT, made) not in before
            or made in self.growing
            or not output.can_call_back(trace)
        ):
            return False
        if trace.derivatives:  # Python cannot read the list afterwards, so unrolling comes first
            return self.is_last_resort
        if self.can_break or any(isinstance(end, Number) for end in (source.start, source.stop)):
            return True
        ends = source.start, source.stop, source.step
        return trace.guards.holds("range({}, {}, {})[{}:]", *ends, FEW_TRIPS)

    @contextlib.contextmanager
    def _staying_a_loop(self) -> Iterator[None]:
        """Surrounds a form that is not unrolled, with the trips that it takes apart."""
        trace, outer = self.trace, self.trace.is_in_long_loop
        for made in self.growing:
            output.open_list(trace, made)
        trace.is_in_long_loop = True
        try:
            yield
        finally:
            trace.is_in_long_loop = outer

    def _capture_as(self, form: Callable[[], Outcome]) -> Outcome:
        trace = self.trace
        span, first_new = trace.span, len(trace.buffers)
        with trace.writing([]) as written:
            outcome = form()
            if self.breaks and outcome is Outcome.RETURN:
                raise Unsupported("whether it returns from the loop depends on the data")
            if self.breaks and outcome is not Outcome.LEFT:
                self.leave()
        if self.breaks:  # from trips that stand apart, which need a loop round them to leave
            self._meet(first_new)
            written = [Repeat(None, tuple(written), span=span)]
        trace.emit(*written)
        return Outcome.RETURN if outcome is Outcome.RETURN else Outcome.NEXT

    def _forms(self) -> Iterator[Callable[[], Outcome]]:
        """The ways to capture the loop, from the best.

        A first trip apart settles tests of the counter, and values that only a trip gives their type.
        Two or three trips as one undo a swap of whole objects, or of arrays that are laid out differently.
        """
        source, stmt = self.source, self.stmt
        if isinstance(stmt, ast.While):
            yield from (self._staying_a_loop()(partial(self._while, peeled)) for peeled in range(3))
            yield partial(self._while, _LONGEST_UNROLLED, is_unrolled=True)
            return
        if not isinstance(source, TracedRange):
            yield self._unrolled
            return
        is_constant = not any(isinstance(end, Object | Number) for end in (source.start, source.stop))
        is_short = is_constant and not range(source.start, source.stop, source.step)[_SHORT:]
        self.is_short = is_short and not self.can_break  # what makes it break may be set while it runs
        if self.is_short:
            yield self._unrolled_if_small
        is_single = isinstance(source.stop, Object) and source.stop.value == 1
        if is_single and self.trace.is_running:  # a graph or a bundle cannot be captured again
            yield self._only_trip
        tests = [node.test for node in in_scope(stmt.body) if isinstance(node, ast.If | ast.IfExp)]
        names = (node for node in in_scope([stmt]) if isinstance(node, ast.Name))
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        is_first_special = getattr(stmt.target, "id", "") in names_read(tests)
        is_first_special |= any(map(self._is_unset, assigned & self.after))
        for peeled, period in ((0, 1), (1, 1), (2, 1), (1, 2), (1, 3))[is_first_special:]:
            yield self._staying_a_loop()(partial(self._counted, peeled, period))
        yield self._unrolled

    def _is_unset(self, name: str) -> bool:
        try:
            self.frame.load(name)
        except Unsupported:
            return True
        return False

    def leave(self) -> None:
        """Ends the current path with a `break`. `_meet` adds the steps that join it to the others."""
        self._settle(self.after)
        arrival = Placeholder()
        self.breaks.append((arrival, self.trace.store))
        self.trace.emit(arrival, Leave(span=self.trace.span))

    def _settle(self, live: set[str]) -> None:
        """Drops from the state what would needlessly differ between trips."""
        self.frame.forget(live)
        self.trace.store = self.rebinding.applied(self.trace.store)

    def _meet(self, first_new: int) -> None:
        met = joins.join(self.trace, [store for _, store in self.breaks], first_new, mixes_types=True)
        for arrival, store in self.breaks:
            arrival.steps.extend(joins.arrive(self.trace, met, store, first_new))
        self.trace.store = met.store

    def _trip(self, value: Value = None, rest: Rest | None = None) -> Outcome:
        if isinstance(self.stmt, ast.For):
            assert rest is not None
            self.frame.rests[self.stmt] = RestOfIterator(self.items, rest) if self.items else rest
            value = array_iterators.item(self.trace, self.items, value) if self.items else value
            self.expressions.assign(self.stmt.target, value)
        outcome = self.block(self.stmt.body, self.live)
        self.trace.span = self.frame.span(self.stmt)
        return Outcome.NEXT if outcome is Outcome.CONTINUE else outcome

    def _goes_on(self, condition: bool | Atom) -> bool:
        if not isinstance(condition, bool):
            staying = self.trace.store
            with self.trace.writing([]) as written:
                self.trace.store = dict(staying)
                self.leave()
            self.trace.store = staying
            self.trace.emit(Branch(condition, (), tuple(written), span=self.trace.span))
        return condition is not False

    def _unrolled_if_small(self) -> Outcome:
        """Large trips that are all alike would gain little by fusing, and take long to plan."""
        assert isinstance(self.stmt, ast.For)
        is_alike = getattr(self.stmt.target, "id", "") not in names_read(self.stmt.body) and not self.items
        return self._unrolled(_LARGE if is_alike and len(heap.plain(self.trace, self.source)) > 2 else None)

    def _unrolled(self, largest_trip: int | None = None) -> Outcome:
        trace, source = self.trace, self.source
        longest = heap.MOST_ITEMS if self.items else _LONGEST_UNROLLED
        if isinstance(source, TracedRange) and heap.plain(trace, source)[longest:]:
            raise NotStatic("the loop is too long to unroll")
        values = python_functions.lazily(trace, source)
        iterators = trace.iterated[self.first_iterator :] if not isinstance(source, TracedRange) else []
        earlier_trips = trace.unrolled_trips
        for begun, value in enumerate(values, 1):
            if isinstance(source, TracedRange):
                trace.unrolled_trips += 1
                is_large = not self.is_short and trace.unrolled_trips - earlier_trips > _MOST_NESTED_TRIPS
                if is_large and not self.items and _python_may_run(trace):
                    raise NotStatic("the loop is too long to unroll")
            rest = (
                RestOfRange(source.start, source.stop, 1, begun)
                if self.items
                else RestOfItems(source, values, begun)
            )
            if (outcome := self._trip(value, rest)) is not Outcome.NEXT:
                return outcome
            if not all(is_unchanged(begun) for is_unchanged in iterators):
                raise Unsupported("the loop may change what it goes through")
            if begun == 1 and largest_trip and len(trace.steps) > largest_trip:
                raise _Dispreferred
            self._require_few_operations(begun)
        return Outcome.NEXT

    def _require_few_operations(self, trips: int) -> None:
        """Leaves a long loop to Python, if it can: a plan for one trip is far quicker to build."""
        if trips > 1 and trips % FEW_TRIPS == 1:
            runs = (step for step in steps(self.trace.steps) if isinstance(step, Run))
            is_long = sum(run.routine.is_array_operation for run in runs) > _MOST_UNROLLED_OPERATIONS
            if is_long and _python_may_run(self.trace):
                raise NotStatic("the loop is too long to unroll")

    def _only_trip(self) -> Outcome:
        """Captures a large loop for a setting that gives it one trip, which is much less work."""
        outcome = self._unrolled()
        if sum(1 for _ in steps(self.trace.steps)) < _LARGE:
            raise _Dispreferred
        return outcome

    def _while(self, peeled: int, is_unrolled: bool = False) -> Outcome:
        def trip() -> Outcome:
            assert isinstance(self.stmt, ast.While)
            condition = self.expressions.condition(self.stmt.test)
            if is_unrolled and not isinstance(condition, bool):
                raise NotStatic("the loop's end depends on the data")
            return self._trip() if self._goes_on(condition) else Outcome.BREAK

        for begun in range(1, peeled + 1):
            if (outcome := trip()) is not Outcome.NEXT:
                return outcome
            self._require_few_operations(begun)
        if is_unrolled:
            raise NotStatic("the loop is too long to unroll")
        self._allow_no_pause(None)
        return self._repeat(None, trip, self.trace.variable("left", DType.INT64), bool(peeled))

    def _counted(self, peeled: int, period: int) -> Outcome:
        """A `for` over a range: `peeled` trips apart, and then a loop that does `period` trips a round."""
        trace, source = self.trace, self.source

        def apply(function: object, *arguments: Value) -> Value:
            return scalars.apply(trace, function, arguments)

        ends = source.start, source.stop
        start, stop = (end if heap.type_of(end) is int else apply(int, end) for end in ends)
        for end in (start, stop):
            if not isinstance(end, Number):
                scalars.require_range(trace, end, (-_FARTHEST, _FARTHEST))
        step = source.step
        trips = stop if start == 0 else apply(operator.sub, stop, start)
        if step != 1:
            trips = apply(operator.floordiv, apply(operator.add, trips, step - (1 if step > 0 else -1)), step)

        def at(number: Value) -> Value:
            return apply(operator.add, start, apply(operator.mul, number, step))

        def apart(number: int) -> Outcome:
            return self._trip(at(number), RestOfRange(start, stop, step, number + 1))

        self._allow_no_pause(trips)
        for number in range(peeled):
            if not self._goes_on(scalars.truth(trace, apply(operator.gt, trips, number))):
                return Outcome.NEXT
            if (outcome := apart(number)) is not Outcome.NEXT:
                return outcome
        rounds = apply(operator.sub, trips, peeled) if peeled else trips
        extra = heap.plain(trace, apply(operator.mod, rounds, period)) if period > 1 else 0
        for number in range(peeled, peeled + extra):
            if (outcome := apart(number)) is not Outcome.NEXT:
                return outcome
        rounds = apply(operator.floordiv, rounds, period) if period > 1 else rounds
        first = at(peeled + extra)
        is_known = not isinstance(start, Number) and not isinstance(stop, Number)
        last = (
            at(apply(operator.sub, trips, 1))
            if is_known
            else apply(operator.sub, stop, 1 if step > 0 else -1)
        )
        return self._count(first, last, stop, scalars.lift(trace, rounds).atom, period, bool(peeled))

    def _allow_no_pause(self, trips: Value) -> None:
        """Python cannot take over within a captured `try` or `with`, so a loop there must be short."""
        trace = self.trace
        if self.frame.code is None or not (region := next(regions.enclosing(trace), None)):
            return
        is_known = trips is not None and not isinstance(trips, Number) and not self.can_break
        if not is_known or not scalars.truth(trace, scalars.apply(trace, operator.le, [trips, _SHORT])):
            raise Unsupported(f"the loop may be long, and Python could not take over within {region}")
        trace.must_finish = True

    def _known(self, first: Value, last: Value, period: int, trip: int) -> LoopCounter:
        """What holds for the loop's variable in this trip of a round. Its residue settles `n % period`."""
        step = self.source.step
        ends = (first, last) if step > 0 else (last, first)
        if period == 1 or isinstance(first, Number):
            return LoopCounter(*ends, modulus=1, residue=0)
        residue = heap.plain(self.trace, scalars.apply(self.trace, operator.mod, [first, period]))
        return LoopCounter(*ends, period, residue + trip * step)

    def _count(
        self, start: Value, last: Value, stop: Value, rounds: Atom, period: int, is_peeled: bool
    ) -> Outcome:
        trace, step, name = self.trace, self.source.step, getattr(self.stmt, "target", None)
        first = scalars.lift(trace, start).atom
        counter, end = trace.compute(first, "counter"), scalars.lift(trace, stop).atom
        low, high = (first, end) if step > 0 else (end, first)
        is_far = isinstance(stop, Number) or isinstance(self.source.start, Number)
        limit = scalars.LARGEST_INT if is_far else _FARTHEST
        least = int(low.value) + (step < 0) if isinstance(low, Literal) else -limit
        most = int(high.value) - (step > 0) if isinstance(high, Literal) else limit

        left = trace.variable("left", DType.INT64)

        def rest(begun: int) -> Rest:
            """The trips to come. Without `break` the counter may be dead, so the plan's own count serves."""
            if self.can_break:
                return RestOfRange(scalars.number(counter, Flavour.PYTHON), stop, step)
            return RestOfRange(
                scalars.number(first, Flavour.PYTHON), stop, step, begun - period, period, rounds, left
            )

        def trip() -> Outcome:
            for begun in range(1, period + 1):
                value = trace.compute(counter, getattr(name, "id", "n"))
                trace.bounds[value] = (least, most) if least <= most else (-limit, limit)
                trace.integers.counters[value] = self._known(start, last, period, begun - 1)
                trace.emit(Compute(counter, build.binary(Op.ADD, value, Literal(step, DType.INT64))))
                if self.can_break:
                    self._goes_on(trace.compute(build.binary(Op.LT if step > 0 else Op.GT, value, end)))
                outcome = self._trip(scalars.number(value, Flavour.PYTHON), rest(begun))
                if outcome is not Outcome.NEXT:
                    return outcome
            return Outcome.NEXT

        return self._repeat(None if self.can_break else rounds, trip, left, is_peeled)

    def _repeat(
        self, trips: Atom | None, trip: Callable[[], Outcome], left: Scalar, is_peeled: bool
    ) -> Outcome:
        """Captures a trip, and again with whatever it changed as unknown, until nothing more changes."""
        trace, span, earlier_breaks = self.trace, self.trace.span, self.breaks
        self._settle(self.live)
        stores, mark, first_new = [trace.store], trace.guards.mark(), len(trace.buffers)
        # A trip is likely to make another call the latest of an `exec_info`. Expecting so saves a round.
        if timed := {place: NO_CALL for place in trace.store if place.kind is Kind.TIMED_CALL}:
            stores.append(trace.store | timed)
        for _ in range(_MOST_ROUNDS):
            head, self.breaks = joins.join(trace, stores, first_new), []
            if any(value is LOST and place.kind is Kind.ITEM for place, value in head.store.items()):
                raise NotStatic("an attribute or an item holds something else after each trip")
            trace.store, trace.loop_depth = dict(head.store), trace.loop_depth + 1
            outer_first, trace.first_of_trip = trace.first_of_trip, len(trace.buffers)
            try:
                with trace.writing([]) as body:
                    outcome = trip()
                    if outcome is Outcome.BREAK:
                        self.leave()
            finally:
                trace.loop_depth, trace.first_of_trip = trace.loop_depth - 1, outer_first
            if outcome is Outcome.RETURN:
                raise NotStatic("it returns from a loop")
            carry: list[Step] | None = []
            if outcome is Outcome.NEXT:
                self._settle(self.live)
                carry = joins.steps_to(trace, head, trace.store, first_new)
            if carry is not None:
                break
            stores.append(trace.store)
            trace.guards.retract(mark)
        else:
            raise NotStatic("what the loop changes does not settle")
        if self.is_short and head.has_lost:
            raise NotStatic("a value differs between trips")
        if trips is None and not self.breaks:
            raise Unsupported("the loop never ends")
        if outcome is Outcome.NEXT and not is_peeled and self._has_lost_number(head.store):
            raise NotStatic("a number is unset before the first trip")
        if not (trace.loop_depth or trace.derivatives):
            self._require_enough_work(body)
        pause = self._pause(head.store, left, span) if outcome is Outcome.NEXT else None
        trace.emit(*joins.arrive(trace, head, stores[0], first_new))
        trace.emit(Repeat(trips, (*body, *carry), pause, span=span))
        trace.store = head.store
        if self.breaks:
            self._meet(first_new)
        self.breaks = earlier_breaks
        return Outcome.NEXT

    def _require_enough_work(self, body: Sequence[Step]) -> None:
        """Python is faster at a loop that does little but append, print or draw numbers."""
        calls = self.trace.declared_calls
        count = sum(calls[each.exit].is_ours for each in _on_every_trip(body))
        device = self.trace.device or Device.CPU
        if count and count * python_cost.CALLBACK > python_cost.seconds_in_numpy(body, device):
            raise FasterInPython("a trip does too little work on arrays to pay for its calls of Python")

    def _has_lost_number(self, head: Store) -> bool:
        """Whether only a trip sets some live number, which Python may read if it takes over."""
        places = (place for name, place in self.frame.own.items() if name in self.live)
        return any(head.get(p) is LOST and scalars.is_number(self.trace.store.get(p)) for p in places)

    def _pause(self, head: Store, left: Scalar, span: Span | None) -> Pause | None:
        """Where the running loop may pause. For now, its exit is the number of its position."""
        trace = self.trace
        if self.frame.code is None or self.is_short or any(regions.enclosing(trace)):
            return None
        position = Position(self.stmt, self.frame.levels(), dict(head), trace.guards.statement, span)
        trace.positions.append(position)
        return Pause(len(trace.positions) - 1, left, is_inner=trace.loop_depth > 0)


def _python_may_run(trace: Trace) -> bool:
    """Whether a loop may be left to Python."""
    return output.can_call_back(trace) and not trace.derivatives


def _on_every_trip(body: Sequence[Step]) -> Iterator[Callback]:
    """The callbacks that lie in no branch."""
    for step in body:
        if isinstance(step, Repeat):
            yield from _on_every_trip(step.body)
        elif type(step) is Callback:
            yield step
