from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.compiler.analysis.ranges import pieces_of, rejoined, shifted
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    Access,
    Assign,
    Block,
    K,
    Literal,
    Order,
    Range,
    Scalar,
    Stencil,
    Stmt,
)
from stencilgen.ir.traversal import map_targets, peel_regions, uses, without_empty_blocks

_Users = dict[int, list[Access]]
"""The accesses to one field, by the number of their block."""


class _Place(NamedTuple):
    """Where some levels are filled: at `offset` in a block, or if that is None, just before it."""

    number: int
    levels: Range
    offset: int | None = None


def sink_fills(stencil: Stencil) -> Stencil:
    """Moves a constant's assignment to where each level is first used, so that it costs no pass of its own.

    parallel: d = 0; forward: ...; backward: d = d + a  ->  forward: ...; backward: d = 0; d = d + a

    A temporary then often needs only a ring. An adjoint starts all its sums in this way.
    """
    fields, arguments = stencil.fields(), stencil.arguments()
    users: dict[str, _Users] = defaultdict(dict)
    for number, block in enumerate(stencil.blocks):
        for access, _, _ in uses(block.body):
            users[access.name].setdefault(number, []).append(access)

    def places(stmt: Stmt, number: int) -> list[_Place] | None:
        fill = peel_regions(stmt)[1]
        if not (
            isinstance(fill, Assign) and fill.target.is_plain and isinstance(fill.value, Literal | Scalar)
        ):
            return None
        name = fill.target.name
        later = {other: accesses for other, accesses in users[name].items() if other > number}
        is_read_beside = any(each.is_sideways for accesses in later.values() for each in accesses)
        if not later or len(users[name][number]) > 1 or K not in fields[name].axes:
            return None
        is_output = name in arguments
        return None if is_read_beside and is_output else _first_uses(stencil, number, later, is_output)

    before: dict[int, list[Block]] = defaultdict(list)
    bodies: dict[int, list[Stmt]] = defaultdict(list)
    for number, block in enumerate(stencil.blocks):
        for stmt in block.body:
            if (found := places(stmt, number)) is None:
                bodies[number].append(stmt)
            for place in found or ():
                if place.offset is None:
                    before[place.number].append(Block(Order.PARALLEL, place.levels, (stmt,), span=block.span))
                else:
                    bodies[place.number].append(_at_offset(stmt, place.offset))
    blocks = (
        each
        for number, block in enumerate(stencil.blocks)
        for each in (*before[number], replace(block, body=tuple(bodies[number])))
    )
    return without_empty_blocks(replace(stencil, blocks=tuple(blocks)))


def _at_offset(stmt: Stmt, offset: int) -> Stmt:
    return map_targets(stmt, lambda target: replace(target, offset=(0, 0, offset)))


def _first_uses(stencil: Stencil, number: int, later: _Users, is_output: bool) -> list[_Place] | None:
    """The places for a fill in one block. There are none if they would depend on the number of levels."""
    blocks, filled = stencil.blocks, stencil.blocks[number].interval
    touched = {other: set(_levels(blocks[other], accesses)) for other, accesses in later.items()}
    intervals = (ALL_LEVELS, filled, *(blocks[other].interval for other in later))
    pieces = pieces_of({*intervals}.union(*touched.values()), stencil.min_levels)
    if pieces is None:
        return None
    left, found = set(pieces[filled]), list[_Place]()
    for other, accesses in later.items():
        block, offset = blocks[other], _leading_offset(blocks[other], accesses)
        if offset is not None and left >= pieces[shifted(block.interval, offset)]:
            left -= pieces[shifted(block.interval, offset)]
            found.append(_Place(other, block.interval, offset))
        reached = left & set().union(*(pieces[each] for each in touched[other]))
        found += (_Place(other, levels) for levels in rejoined(reached))
        left -= reached
    kept = (_Place(number + 1, levels) for levels in rejoined(left) if is_output)
    return [*kept, *found] if found else None


def _levels(block: Block, accesses: Iterable[Access]) -> Iterator[Range]:
    return (ALL_LEVELS if each.level else shifted(block.interval, each.offset[K]) for each in accesses)


def _leading_offset(block: Block, accesses: Sequence[Access]) -> int | None:
    """The offset at which a block first meets each level of a field, if it could fill the level there."""
    if block.order is Order.PARALLEL:
        return None if any(each.is_vertical for each in accesses) else 0
    if any(each.is_sideways or each.level for each in accesses):
        return None
    return max(each.offset[K] * block.order for each in accesses) * block.order
