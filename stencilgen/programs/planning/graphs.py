"""Cuts a program into graphs, and gives their tasks an order, streams and events."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from stencilgen.ir.launches import (
    MOST_COPIES,
    Copies,
    Graph,
    Launch,
    Load,
    Store,
    Task,
    effects,
    variables_read,
    variables_set,
)
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import (
    Communication,
    Compute,
    Control,
    Copy,
    ProgramBuffer,
    ProgramIR,
    Reduce,
    Step,
    map_bodies,
)
from stencilgen.programs.planning.coalesce import coalesce
from stencilgen.programs.planning.hazards import find_hazards

MOST_STREAMS = 8
_LARGE_KERNEL = 2**22
"""In points. Each such kernel fills a GPU, so two that run at once can only get in each other's way."""
_OUTSIDE_GRAPHS = Control | Communication | Load | Store


Arrange = Callable[[Sequence[Step]], Sequence[Step]]
"""Has the last word on the work of one graph."""


def make_plan(program: ProgramIR, arrange: Arrange = tuple) -> LaunchPlan:
    def planned(body: Sequence[Step]) -> Iterator[Step]:
        for is_cut, run in itertools.groupby(body, lambda step: isinstance(step, _OUTSIDE_GRAPHS)):
            for step in run if is_cut else _cut(program, list(run), arrange):
                yield map_bodies(step, planned)

    return LaunchPlan(replace(program, body=tuple(planned(program.body))))


def _cut(program: ProgramIR, straight: Sequence[Step], arrange: Arrange) -> Iterator[Step]:
    """Makes graphs, with arithmetic before them if it can be. One ends where a step needs its number,
    or sets one that is still in use.
    """
    work: list[Step] = []
    later: list[Step] = []
    used: set[Scalar] = set()
    pending: set[Scalar] = set()
    for step in straight:
        reads, sets = variables_read(step), variables_set(step)
        must_wait = reads & pending or sets & (used | pending)
        if isinstance(step, Compute) and not must_wait:
            yield step
            continue
        if not isinstance(step, Compute) and must_wait:
            yield make_graph(program.buffers, arrange(work), program.device)
            yield from later
            work, later, used, pending = [], [], set(), set()
        (later if isinstance(step, Compute) else work).append(step)
        used |= reads
        pending |= sets
    yield from [make_graph(program.buffers, arrange(work), program.device), *later] if work else later


def make_graph(buffers: Sequence[ProgramBuffer], work: Sequence[Step], device: Device) -> Graph:
    batched: list[Launch | Copies | Reduce] = []
    for is_chained, group in itertools.groupby(work, _is_chained):
        run = list(group)
        batched += (
            (step for step in run if isinstance(step, Launch)) if is_chained else _batched(buffers, run)
        )
    tasks, ancestors = list[Task](), list[int]()
    orders = find_hazards(buffers, batched)
    large = (n for n, each in enumerate(batched) if device is Device.GPU and _is_large(each))
    for first, second in itertools.pairwise(large):
        orders[second].add(first)
    for number, (each, hazards) in enumerate(zip(batched, orders, strict=True)):
        after, implied = [], 0
        for earlier in sorted(hazards, reverse=True):
            if not implied >> earlier & 1:
                after.append(earlier)
                implied |= ancestors[earlier] | 1 << earlier
        ancestors.append(implied)
        reads, writes = (tuple(sorted({part.slot for part in parts})) for parts in effects(each)[:2])
        tasks.append(Task(number, each, reads, writes, tuple(sorted(after))))
    last = set(range(len(tasks))).difference(*(task.after for task in tasks))
    tasks.append(Task(len(tasks), None, (), (), tuple(sorted(last))))
    issued = tasks  # nothing may come between the launches of a chain
    if not any(map(_is_chained, work)):
        issued = [tasks[number] for level in _by_depth(task.after for task in tasks) for number in level]
    return Graph(_on_streams(issued, [*ancestors, (1 << len(ancestors)) - 1]))


def _is_large(step: Step) -> bool:
    return isinstance(step, Launch) and math.prod(step.spec.domain) >= _LARGE_KERNEL


def _is_chained(step: Step) -> bool:
    return isinstance(step, Launch) and step.link is not None


def _batched(buffers: Sequence[ProgramBuffer], work: Sequence[Step]) -> list[Launch | Copies | Reduce]:
    """The work by depth, with the copies of one depth gathered into few tasks."""
    batched: list[Launch | Copies | Reduce] = []
    for numbers in _by_depth(find_hazards(buffers, work)):
        level = [work[number] for number in numbers]
        batched += (step for step in level if isinstance(step, Launch | Reduce))
        copies = coalesce(step for step in level if isinstance(step, Copy))
        for first in range(0, len(copies), MOST_COPIES):
            batched.append(Copies(tuple(copies[first : first + MOST_COPIES]), span=copies[first].span))
    return batched


def _by_depth(dependences: Iterable[Iterable[int]]) -> list[list[int]]:
    """Sorts steps by the longest chain that leads to each. Those of one depth do not depend on each other."""
    depths: list[int] = []
    levels: dict[int, list[int]] = {}
    for number, earlier in enumerate(dependences):
        depths.append(1 + max((depths[each] for each in earlier), default=0))
        levels.setdefault(depths[-1], []).append(number)
    return list(levels.values())


def _on_streams(order: Sequence[Task], ancestors: Sequence[int]) -> tuple[Task, ...]:
    """Gives each task a stream, and events to wait for. `ancestors` has a bit for each that it follows."""
    latest: dict[int, int] = {}  # by stream, from the one that was used longest ago
    streams: dict[int, int] = {}
    placed = []
    for task in order:
        direct = (stream for stream, last in latest.items() if last in task.after)
        finished = (stream for stream, last in latest.items() if ancestors[task.number] >> last & 1)
        fresh = [len(latest)] if len(latest) < MOST_STREAMS else latest
        stream = 0 if task.work is None else next(itertools.chain(sorted(direct), finished, fresh))
        latest.pop(stream, None)
        latest[stream], streams[task.number] = task.number, stream
        waits = tuple(n for n in task.after if streams[n] != stream)
        placed.append(replace(task, stream=stream, waits=waits))
    awaited = {number for task in placed for number in task.waits}
    return tuple(replace(task, signals=task.number in awaited) for task in placed)
