"""Brings together the calls that work on one slab of arrays with many dimensions, so that they can fuse."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stencilgen.ir.program import ProgramBuffer, ProgramIR, Run, Step, map_bodies
from stencilgen.programs.planning.hazards import find_hazards


def order_slabs(program: ProgramIR) -> ProgramIR:
    """f(a[0]); f(a[1]); g(a[0]); g(a[1])  ->  f(a[0]); g(a[0]); f(a[1]); g(a[1])"""

    def ordered(body: Sequence[Step]) -> Iterator[Step]:
        for are_runs, group in itertools.groupby(body, lambda step: isinstance(step, Run)):
            found = [map_bodies(step, ordered) for step in group]
            runs = [step for step in found if isinstance(step, Run)]
            yield from _by_slab(program.buffers, runs) if are_runs and any(r.slab for r in runs) else found

    return replace(program, body=tuple(ordered(program.body)))


def _by_slab(buffers: Sequence[ProgramBuffer], runs: Sequence[Run]) -> Iterator[Run]:
    """Of the calls that wait for no other, takes the first on the lowest slab."""
    awaited = find_hazards(buffers, runs)
    followers: list[list[int]] = [[] for _ in runs]
    for number, earlier in enumerate(awaited):
        for each in earlier:
            followers[each].append(number)
    ready = sorted((run.slab, number) for number, run in enumerate(runs) if not awaited[number])
    while ready:
        _, number = heapq.heappop(ready)
        yield runs[number]
        for follower in followers[number]:
            awaited[follower].remove(number)
            if not awaited[follower]:
                heapq.heappush(ready, (runs[follower].slab, follower))
