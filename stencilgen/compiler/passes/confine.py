"""Confines a stencil to the columns that it changes.

Models patch their corners through functions, which copy the whole field in and out, and they compute
coefficients everywhere that only a corner uses. Either would make a call on a few columns visit them all.
"""

from collections import Counter
from collections.abc import Iterator

from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.analysis.ranges import edge_axes
from stencilgen.ir.boxes import NO_HALO
from stencilgen.ir.faults import is_report
from stencilgen.ir.nodes import Assign, I, J, K, RegionBox, Stencil, Stmt, While
from stencilgen.ir.traversal import (
    as_copy,
    block_uses,
    fields_used,
    has_regions,
    in_regions,
    reads,
    renamed,
    statements,
    uses,
    with_bodies,
    written,
)

_MOST_COPIES = 8
"""Of one statement, each in another region."""

_Demand = dict[tuple[RegionBox, ...], None]
"""The nests of regions in which a value is read, in a fixed order. An empty nest is the whole domain."""


def confine(stencil: Stencil) -> Stencil:
    """Moves work that only regions need into those regions.

    t = q; region: t = a; q = t  ->  region: q = a

    t = a; region: q = t  ->  region: t = a; region: q = t

    The stencil has no run-time interval bounds.
    """
    if not has_regions(stencil):
        return stencil
    needs = find_extents(stencil, None).needs
    whole = {
        name
        for name, field in stencil.fields().items()
        if field.axes == (I, J, K) and not field.data_dims and needs.get(name, NO_HALO) == NO_HALO
        if not is_report(name)  # each store to which counts, even one that is overwritten
    }
    local = _local_temporaries(stencil) & whole
    bodies = (_patch_in_place(list(block.body), local, whole) for block in stencil.blocks)
    return with_bodies(stencil, (_narrow(body, local) for body in bodies))


def _local_temporaries(stencil: Stencil) -> set[str]:
    """The temporaries that one block uses, only at the current point, and that no loop assigns."""
    accesses = [[use.access for use in block_uses(block)] for block in stencil.blocks]
    blocks_using = Counter(name for each in accesses for name in {access.name for access in each})
    shifted = {access.name for each in accesses for access in each if not access.is_plain}
    loops = [stmt for block in stencil.blocks for stmt in statements(block.body) if isinstance(stmt, While)]
    local = {field.name for field in stencil.temporaries if blocks_using[field.name] == 1}
    return local - shifted - written(loops)


def _patch_in_place(body: list[Stmt], local: set[str], whole: set[str]) -> list[Stmt]:
    """A temporary that regions patch, and whose last use is a copy, is computed in that copy's target."""
    names = [fields_used([stmt]) for stmt in body]
    patched = {use.access.name for use in uses(body) if use.is_write and use.boxes}
    for last in range(len(body)):
        target, source = as_copy(body[last]) or ("", "")
        if source not in patched or source not in local or target not in whole:
            continue
        visits = [n for n, used in enumerate(names) if source in used]
        first = visits[0]
        is_free = not any(target in used for used in names[first + 1 : last])
        if visits[-1] != last or not is_free or not _sets_afresh(body[first], source, target):
            continue
        for n in visits:
            body[n] = renamed(body[n], {source: target})
            names[n] = names[n] - {source} | {target}
        patched.add(target)
    return [stmt for stmt in body if not ((copy := as_copy(stmt)) and copy[0] == copy[1])]


def _sets_afresh(stmt: Stmt, name: str, other: str) -> bool:
    """True if `stmt` assigns all of `name` without reading it, and reads `other` only at the point."""
    if not isinstance(stmt, Assign) or stmt.target.name != name:
        return False
    return all(read.name != name and (read.name != other or read.is_plain) for read in reads(stmt.value))


def _narrow(body: list[Stmt], local: set[str]) -> tuple[Stmt, ...]:
    """A temporary that is read only at edges is computed only there."""
    demands: dict[str, _Demand] = {}
    backward: list[Stmt] = []
    for stmt in reversed(body):
        copies = [stmt]
        if isinstance(stmt, Assign) and stmt.target.name in local:
            copies = list(_copies(stmt, demands.pop(stmt.target.name, {})))
        for access, is_write, boxes in uses(copies):
            if not is_write and access.name in local:
                demands.setdefault(access.name, {})[boxes] = None
        backward += copies
    return tuple(reversed(backward))


def _copies(stmt: Assign, demand: _Demand) -> Iterator[Stmt]:
    """The statement in each region that demands it, or else as it is.

    Regions may overlap, so a statement that reads its own target must not run in two.
    """
    sources = {read.name for read in reads(stmt.value)}
    most = 1 if stmt.target.name in sources else _MOST_COPIES
    if not sources:  # a constant is better assigned once, and then takes the place of its reads
        most = 0
    if len(demand) <= most and all(map(edge_axes, demand)):
        yield from (in_regions(boxes, stmt) for boxes in demand)
    else:
        yield stmt
