"""Captures the longest run of statements, from a given one, that needs no Python."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from stencilgen.compiler.pipeline import without_collection
from stencilgen.ir.modes import Device
from stencilgen.ir.program import (
    Branch,
    Callback,
    Check,
    Copy,
    ProgramBuffer,
    ProgramIR,
    Reduce,
    Repeat,
    Run,
    Step,
    steps,
)
from stencilgen.ir.span import Span
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.buffers import settle
from stencilgen.programs.capture.exits import Exit, Exits
from stencilgen.programs.capture.frames import Frame
from stencilgen.programs.capture.guards import Guards
from stencilgen.programs.capture.loops import Outcome, rest_of_loop
from stencilgen.programs.capture.pauses import Pauses, Stop, Watched
from stencilgen.programs.capture.positions import REST
from stencilgen.programs.capture.source import FunctionSource
from stencilgen.programs.capture.stand_ins import require_unwritten
from stencilgen.programs.capture.statements import Statements
from stencilgen.programs.capture.trace import IndexValues, Placeholder, Trace
from stencilgen.programs.capture.values import (
    LOST,
    FasterInPython,
    Location,
    NotTransferable,
    Transient,
    Unsupported,
    Value,
)
from stencilgen.programs.distribution import Distribution

Obstacle = tuple[Span | None, str]
"""Where a statement is that cannot be captured, and why."""


class Start(NamedTuple):
    """A place in a function that Python is running. Its variables, in `names`, are in cells.

    `body` has the statements up to the end of their block. `is_guarded` is true within `try` or `with`.
    """

    definition: FunctionSource
    names: tuple[str, ...]
    body: Sequence[ast.stmt]
    is_guarded: bool
    is_outermost: bool
    code: CodeType | None = None
    """The function's, if Python can take over from the plan. Only then do loops pause."""
    is_resumed: bool = False
    """The first statement is a `for`, which has what is in `REST` to go."""
    is_in_loop: bool = False


@dataclass(frozen=True)
class Captured:
    """The IR of a segment, and what joins it to Python.

    `inputs` and `arrays` say where in the guards' values each input variable and each given slot is.
    """

    program: ProgramIR
    inputs: tuple[int, ...]
    arrays: dict[int, int]
    exits: dict[int, Exit]
    has_work: bool
    returns: bool
    waits: bool
    must_finish: bool
    stencils: frozenset[str]
    distribution: Distribution | None
    local_buffers: dict[int, ProgramBuffer]
    """For each slot with a grid's field, the array that this rank holds of it."""
    paths: dict[int, str]
    """How the user would write the array in each given slot. A capture that is to run has none."""
    kept: frozenset[int]
    """The slots whose arrays Python is handed, which therefore cannot be scratch."""
    stops: dict[int, Stop]
    watched: Watched | None

    @property
    def needs_kernels(self) -> bool:
        return any(isinstance(step, Run) for step in steps(self.program.body))


@dataclass(frozen=True)
class Segment:
    """`count` statements, for calls that pass the guards. `obstacle` is what keeps the next one out."""

    count: int
    guards: Callable[[Any, Any], Any]
    captured: Captured | None
    obstacle: Obstacle | None
    is_transient: bool = False
    is_incidental: bool = False
    """The obstacle only makes a value for a later callback, so reports leave it out."""


@without_collection()
def capture(
    start: Start,
    cells: Sequence[CellType],
    function: FunctionType,
    limit: int,
    is_running: bool,
    indices: IndexValues | None = None,
) -> Segment:
    """Captures up to `limit` statements. At an obstacle, it starts again with those before that.

    `indices` keeps, from one capture to the next, what shows that an index changes between calls.
    """
    count = min(limit, len(start.body))
    obstacle, is_transient = None, False
    while True:
        trace = Trace(Guards(cells, function), is_running, takes_grids=True)
        trace.earlier_indices = earlier = {} if indices is None else indices
        try:
            exits = Exits(trace)
            captured = capture_statements(start, count, trace, exits)
            earlier |= trace.indices
            return Segment(count, trace.guards.compile(list(exits.wanted)), captured, obstacle, is_transient)
        except (Unsupported, RecursionError) as problem:
            blamed = getattr(problem, "statement", None)
            count = min(trace.guards.statement if blamed is None else blamed, count - 1)
            span = getattr(problem, "span", None) or start.definition.source.span(start.body[count])
            obstacle = span, str(problem)
            is_transient |= isinstance(problem, Transient)
            if not count:
                is_incidental = isinstance(problem, NotTransferable) and not trace.steps
                is_slow_loop = isinstance(problem, FasterInPython) and isinstance(
                    start.body[0], ast.For | ast.While
                )
                count = 1 if is_slow_loop else 0  # which Python then runs whole, without asking for plans
                return Segment(count, trace.guards.compile([]), None, obstacle, is_transient, is_incidental)


def capture_statements(start: Start, count: int, trace: Trace, exits: Exits) -> Captured:
    """Captures just `count` statements, or raises `Unsupported`."""
    body = start.body[:count]
    frame = Frame(trace, start.definition, trace.guards.function, None)
    frame.code = start.code
    frame.bind_cells(start.names, "{}[{}]", trace.guards.cells)
    statements = Statements(frame)
    statements.numbers = {stmt: number for number, stmt in enumerate(body)}
    if start.is_resumed:
        statements.resumed[body[0]] = rest_of_loop(trace, frame.load(REST))
    returns = statements.block(body, start.definition.liveness.after[body[-1]]) is Outcome.RETURN

    pauses = Pauses(exits, frame)
    found = tuple(_resolved([*trace.prelude, *trace.steps], pauses))
    result = heap.load(trace, statements.result) if returns else None
    by_status = _exits(start, body[-1], frame, exits, found, returns, result)
    pauses.settle_lists(found)

    ends_the_program = start.is_outermost and returns and not start.is_guarded
    buffers = settle(trace, found, exits.slots, ends_the_program)
    require_unwritten(trace, found, buffers)
    name, device = start.definition.source.tree.name, trace.device or Device.CPU
    inputs, outputs = tuple(trace.inputs), tuple(exits.variables)
    given = {slot: origin.given for slot, origin in enumerate(trace.origins) if origin.given}
    paths = {} if trace.is_running else trace.guards.paths()
    return Captured(
        ProgramIR(name, device, buffers, inputs, outputs, found, span=frame.span(body[0])),
        inputs=tuple(map(exits.index, trace.inputs.values())),
        arrays={slot: exits.index(found) for slot, found in given.items()},
        exits=by_status,
        has_work=any(isinstance(step, Run | Copy | Reduce) for step in steps(found)),
        returns=returns,
        waits=trace.waits,
        must_finish=trace.must_finish,
        stencils=frozenset(trace.stencils),
        distribution=trace.distribution,
        local_buffers=trace.local_buffers(),
        paths={slot: paths[found] for slot, found in given.items() if found in paths},
        kept=frozenset(exits.slots),
        stops=pauses.stops,
        watched=pauses.watched() if pauses.stops else None,
    )


def _exits(
    start: Start,
    last: ast.stmt,
    frame: Frame,
    exits: Exits,
    body: Sequence[Step],
    returns: bool,
    result: Value,
) -> dict[int, Exit]:
    """The exit for the plan's normal end, under the status 0, and one for each check that may fail."""
    trace, liveness = frame.trace, start.definition.liveness
    # Inner functions that Python has made, or will make, may read variables at any time.
    is_whole_function = returns and start.body[0] is start.definition.source.tree.body[0]
    always = set() if is_whole_function else liveness.always
    live_at_failure = always | liveness.after[last] if start.is_guarded else always
    live_at_end = live_at_failure if returns else always | liveness.after[last]

    def dead(live: set[str]) -> set[Location]:
        return {place for name, place in frame.own.items() if name not in live}

    make_result = exits.maker(result, trace.store)
    found = {0: exits.exit(trace.store, dead(live_at_end), make_result)}
    for check in (step for step in steps(body) if isinstance(step, Check)):
        failure = trace.failures[check.exit - 1]
        lost = {place for place in frame.own.values() if failure.store.get(place) is LOST}
        found[check.exit] = exits.exit(failure.store, dead(live_at_failure) | lost, exits.failure(failure))
    return found


def _resolved(body: Sequence[Step], pauses: Pauses) -> Iterator[Step]:
    """The steps with their placeholders filled, and their pauses completed."""
    for step in body:
        if isinstance(step, Placeholder):
            yield from step.steps
        elif isinstance(step, Branch):
            then, otherwise = (tuple(_resolved(arm, pauses)) for arm in (step.then, step.otherwise))
            yield replace(step, then=then, otherwise=otherwise)
        elif isinstance(step, Repeat):
            pause = step.pause and pauses.completed(step.pause)
            yield replace(step, body=tuple(_resolved(step.body, pauses)), pause=pause)
        elif isinstance(step, Callback):
            yield pauses.completed_callback(step)
        else:
            yield step
