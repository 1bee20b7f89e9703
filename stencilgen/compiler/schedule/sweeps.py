"""Fuses blocks into one pass over the levels, each lagging as far as its reads require."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.compiler.analysis.ranges import is_thin
from stencilgen.compiler.schedule.kernel import Stage, Sweep, level_offset
from stencilgen.ir.nodes import Block, Field, K, Order, Range, Stencil
from stencilgen.ir.traversal import fields_used, uses, written

_LONGEST_LAG = 8
_MOST_MOVED = 8
"""Blocks that may change sides at a turn."""
_COLUMN_COST = 0.25
"""Of a temporary's whole column, in passes over one, if only a few of its levels are used."""


class _LevelUse(NamedTuple):
    """An access at `offset` along K, or at any level if that is None, by a block that runs `lag` behind."""

    is_write: bool
    offset: int | None
    interval: Range
    lag: int = 0


def fuse_sweeps(
    stencil: Stencil, part: range, stages: Sequence[Stage], fields: Mapping[str, Field]
) -> list[Sweep]:
    """Cuts some of a stencil's blocks into sweeps, and shifts each block's stage by its lag.

    Where the direction turns, PARALLEL blocks go with the side on which less passes through whole columns.
    """
    blocks = stencil.blocks

    def longest(start: int, stop: int) -> list[Sweep]:
        return _longest_sweeps(blocks[start:stop], stages[start:stop], fields, stencil.min_levels)

    sweeps, start = longest(part.start, part.stop), part.start
    names = [fields_used(block.body) for block in blocks] if len(sweeps) > 1 else []
    for number in range(len(sweeps) - 1):
        first, second = sweeps[number : number + 2]
        turn = start + len(first.stages)
        stop = turn + len(second.stages)
        if first.order != second.order and (cuts := _cuts_near(blocks, start, turn, stop)):
            lasting = set(stencil.arguments()).union(*names[:start], *names[stop:])
            costs = {n: _passes(blocks[start:n], blocks[n:stop], lasting, fields) for n in (turn, *cuts)}
            for cut in sorted((each for each in cuts if costs[each] < costs[turn]), key=costs.__getitem__):
                pair = longest(start, cut) + longest(cut, stop)
                if [each.order for each in pair] == [first.order, second.order]:
                    sweeps[number : number + 2] = pair
                    break
        start += len(sweeps[number].stages)
    return sweeps


def _cuts_near(blocks: Sequence[Block], start: int, turn: int, stop: int) -> list[int]:
    """The other places at which two sweeps could meet."""
    near = range(max(start + 1, turn - _MOST_MOVED), min(stop, turn + _MOST_MOVED + 1))
    moved = {cut: blocks[min(cut, turn) : max(cut, turn)] for cut in near if cut != turn}
    return [cut for cut, some in moved.items() if all(each.order is Order.PARALLEL for each in some)]


def _passes(
    first: Sequence[Block], second: Sequence[Block], lasting: set[str], fields: Mapping[str, Field]
) -> float:
    """How often two sweeps load or store a column. The `lasting` fields are used outside them too."""
    one, other = (fields_used(stmt for block in side for stmt in block.body) for side in (first, second))
    columns = {name for name in one & other | (one | other) & lasting if K in fields[name].axes}
    return _COLUMN_COST * len(columns) + sum(
        len(columns & each) for x in (first, second) for each in _moved(x)
    )


def _moved(blocks: Iterable[Block]) -> tuple[set[str], set[str]]:
    """The fields that a sweep loads on most levels, and those that it stores there."""
    found = list(uses(stmt for block in blocks if not is_thin(block.interval) for stmt in block.body))
    stored = {use.access.name for use in found if use.is_write}
    is_loaded: dict[str, bool] = {}
    for access, is_write, _ in found:
        if is_write or not (access.is_vertical and access.name in stored):  # the sweep's own last levels
            is_loaded.setdefault(access.name, not is_write)
    return {name for name in is_loaded if is_loaded[name]}, stored


def _longest_sweeps(
    blocks: Sequence[Block], stages: Sequence[Stage], fields: Mapping[str, Field], min_levels: int
) -> list[Sweep]:
    """Each takes all the blocks that it can."""
    sweeps: list[Sweep] = []
    earlier: dict[str, set[_LevelUse]] = {}
    for index, (block, stage) in enumerate(zip(blocks, stages, strict=True)):
        own = {
            (access.name, _LevelUse(is_write, level_offset(access, fields), block.interval))
            for access, is_write, _ in uses(block.body)
        }
        lag = None
        if sweeps and _may_join(blocks[index:], sweeps[-1].order):
            pairs = ((first, second) for name, second in own for first in earlier.get(name, ()))
            lag = max([0, *(_least_lag(*pair, sweeps[-1].order, min_levels) for pair in pairs)])
        if lag is None or lag > _LONGEST_LAG:
            directions = (later.order for later in blocks[index:] if later.order is not Order.PARALLEL)
            sweeps.append(Sweep(next(directions, Order.FORWARD), ()))
            lag, earlier = 0, {}
        last = sweeps[-1]
        sweeps[-1] = replace(last, stages=(*last.stages, replace(stage, shift=-lag * last.order)))
        for name, use in own:
            earlier.setdefault(name, set()).add(use._replace(lag=lag))
    return sweeps


def _may_join(blocks: Sequence[Block], direction: Order) -> bool:
    """Whether the first block may end a sweep. The first level of a sweep the other way belongs with that."""
    turns = len(blocks) > 1 and blocks[1].order == -direction
    opens_next = turns and written(blocks[0].body) & written(blocks[1].body)
    return blocks[0].order in (Order.PARALLEL, direction) and not opens_next


def _least_lag(first: _LevelUse, second: _LevelUse, direction: Order, min_levels: int) -> int:
    """The lag at which `second` finds that the block of `first` has finished, or has passed its level."""
    if not (first.is_write or second.is_write):
        return 0
    lower, upper = (first, second) if direction is Order.FORWARD else (second, first)
    stop, start, fewest = lower.interval.stop, upper.interval.start, max(min_levels, 1)
    assert stop and start
    grows_with_levels = stop.from_end and not start.from_end
    wait = _LONGEST_LAG + 1 if grows_with_levels else stop.at(fewest) - 1 - start.at(fewest)
    if first.offset is not None and second.offset is not None:
        wait = min(wait, (second.offset - first.offset) * direction)
    return first.lag + wait
