"""Copies the inputs that are read several times into temporaries, which the scheduler lays out for vectors.

x = q[0, 0, 1] - q[0, 0, -1]  ->  q#1 = q; x = q#1[0, 0, 1] - q#1[0, 0, -1]

In a sweep over C-ordered arrays a vector's lanes are columns, so every read of an argument gathers its lanes
one by one. A copy gathers them once. An output that several blocks update is likewise stored only once.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stencilgen.compiler.analysis.ranges import never_after, shifted
from stencilgen.ir.boxes import covered, hull
from stencilgen.ir.faults import is_report
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    Access,
    Assign,
    Block,
    Bound,
    Call,
    Field,
    I,
    J,
    K,
    Order,
    Range,
    Stencil,
)
from stencilgen.ir.traversal import (
    Temporaries,
    expressions,
    fields_used,
    has_regions,
    map_expressions,
    map_statements,
    on_accesses,
    renamed,
    uses,
    written,
)
from stencilgen.ir.types import Op

_MOST_STAGED = 8
"""Each takes a buffer, and a stencil with many inputs is bound by its arithmetic."""


class _Read(NamedTuple):
    block: int
    access: Access
    levels: Range


def stage_inputs(stencil: Stencil) -> Stencil:
    """The stencil is flat. No copy reads beyond the box of what the stencil reads anyway."""
    nodes = (node for block in stencil.blocks for node in expressions(block.body))
    if has_regions(stencil) or any(isinstance(node, Call) and node.op is Op.NEARBY for node in nodes):
        return stencil
    outputs = {name for block in stencil.blocks for name in written(block.body)}
    reads: dict[str, list[_Read]] = {name: [] for name in stencil.arguments() if name not in outputs}
    for read in dict.fromkeys(_reads_in_domain(stencil)):
        reads.get(read.access.name, []).append(read)
    fields = (field for field in stencil.arguments().values() if field.name in reads)
    whole = [field for field in fields if field.axes == (I, J, K) and not field.data_dims]
    by_gain = sorted(whole, key=lambda field: -_reads_at_each_point(reads[field.name]))
    temporaries, copies = Temporaries(stencil.temporaries), dict[int, list[Block]]()
    staged: dict[tuple[int, Access], Access] = {}
    for field in by_gain[:_MOST_STAGED]:
        levels = _surely_read(stencil, reads[field.name])
        own = [x for x in reads[field.name] if levels and _lies_in(x.levels, levels, stencil)]
        if levels and _reads_at_each_point(own) > 1:
            copy = temporaries.new(field.name, field.dtype, field.span)
            staged |= {(read.block, read.access): replace(read.access, name=copy.name) for read in own}
            copies.setdefault(own[0].block, []).append(_copy(field, copy, levels))
    blocks: list[Block] = []
    for number, block in enumerate(stencil.blocks):
        blocks += [*copies.get(number, ()), _reading(block, number, staged)]
    stencil = replace(stencil, blocks=tuple(blocks), temporaries=temporaries.declared())
    for field in stencil.arguments().values():
        if field.name in outputs and field.axes == (I, J, K) and not is_report(field.name):
            stencil = _with_staged_output(stencil, field)
    return stencil


def _with_staged_output(stencil: Stencil, field: Field) -> Stencil:
    """q = q + a; ...; q = q + b  ->  q#1 = q; q#1 = q#1 + a; ...; q#1 = q#1 + b; q = q#1"""
    found = [
        (number, use)
        for number, block in enumerate(stencil.blocks)
        for use in uses(block.body)
        if use.access.name == field.name
    ]
    numbers = [number for number, _ in found]
    is_whole = all(_lies_in(ALL_LEVELS, stencil.blocks[number].interval, stencil) for number in numbers)
    passes = {(number, use.is_write) for number, use in found}
    if len(passes) <= 2 or not is_whole or not all(use.access.is_plain for _, use in found):
        return stencil
    temporaries, first, last = Temporaries(stencil.temporaries), numbers[0], numbers[-1]
    copy, own = temporaries.new(field.name, field.dtype, field.span), found[0][1].access
    blocks = map_statements(stencil, lambda stmt: renamed(stmt, {field.name: copy.name})).blocks
    start = next(stmt for stmt in stencil.blocks[first].body if field.name in fields_used([stmt]))
    is_set_first = isinstance(start, Assign) and found[0][1].is_write
    loading = [] if is_set_first else [_copy(field, copy, ALL_LEVELS)]
    storing = Block(Order.PARALLEL, ALL_LEVELS, (Assign(own, copy, span=own.span),), span=own.span)
    blocks = (*blocks[:first], *loading, *blocks[first : last + 1], storing, *blocks[last + 1 :])
    return replace(stencil, blocks=blocks, temporaries=temporaries.declared())


def _reads_in_domain(stencil: Stencil) -> Iterator[_Read]:
    """The reads at known offsets that stay on the domain's levels, as a temporary's must."""
    for number, block in enumerate(stencil.blocks):
        for access, is_write, _ in uses(block.body):
            levels = shifted(block.interval, access.offset[K])
            if not is_write and access.is_static and _lies_in(levels, ALL_LEVELS, stencil):
                yield _Read(number, access, levels)


def _lies_in(inner: Range, outer: Range, stencil: Stencil) -> bool:
    fewest = stencil.min_levels
    return never_after(outer.start, inner.start, fewest) and never_after(inner.stop, outer.stop, fewest)


def _reads_at_each_point(reads: list[_Read]) -> int:
    """Those that go from near the bottom to near the top."""
    ends = ((read.levels.start, read.levels.stop) for read in reads)
    return sum(bool(start and stop and stop.from_end and not start.from_end) for start, stop in ends)


def _surely_read(stencil: Stencil, reads: list[_Read]) -> Range | None:
    """The hull of the levels that are read, unless an array may lack some where an interval is empty."""
    bounds = [(start, stop) for read in reads if (start := read.levels.start) and (stop := read.levels.stop)]
    starts = [start.offset for start, _ in bounds if not start.from_end]
    stops = [stop.offset for _, stop in bounds if stop.from_end]
    if not (starts and stops):
        return None
    tall = 2 * max(abs(end.offset) for ends in bounds for end in ends) + 1  # from here on, none is empty
    for levels in range(max(stencil.min_levels, 1), max(stencil.min_levels, tall) + 1):
        read = [(a.at(levels), b.at(levels)) for a, b in bounds if a.at(levels) < b.at(levels)]
        if not covered((min(starts), levels + max(stops)), [hull(read)] if read else []):
            return None
    return Range(Bound(min(starts)), Bound(max(stops), from_end=True))


def _copy(field: Field, copy: Access, levels: Range) -> Block:
    assignment = Assign(copy, Access(field.name, field.dtype, span=field.span), span=field.span)
    return Block(Order.PARALLEL, levels, (assignment,), span=field.span)


def _reading(block: Block, number: int, staged: dict[tuple[int, Access], Access]) -> Block:
    rewrite = on_accesses(lambda access: staged.get((number, access), access))
    return replace(block, body=tuple(map_expressions(stmt, rewrite) for stmt in block.body))
