"""Moves what an adjoint on a padded domain computes only for the call's own columns into those columns.

    a = 0; region: a = q; d = 0; region: d = d_out; s = d * a  ->  region: s = d_out * q

There it reads the arguments themselves, and needs no padded copy of them. A temporary counts as zero
wherever nothing has assigned it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from stencilgen.compiler.analysis.definitions import Definitions, Site, plus, sites
from stencilgen.compiler.analysis.ranges import never_after, shifted
from stencilgen.derivatives.activity import reachable
from stencilgen.ir.nodes import Access, Assign, Expr, I, J, Range, RegionBox, Stencil, Stmt
from stencilgen.ir.traversal import in_regions, map_expressions, on_accesses, uses, with_bodies, written


def narrowed(stencil: Stencil, columns: RegionBox, adjoints: Collection[str]) -> Stencil:
    """The fields in `adjoints` are linear in each other, so each is zero wherever its operands are."""
    everything = list(sites(stencil))
    zero_outside = _zero_outside(stencil, everything, columns, adjoints)
    moved = zero_outside | _needed_only_inside(stencil, everything, columns, adjoints, zero_outside)
    loads = dict(_padded_loads(stencil))

    bodies: list[list[Stmt]] = [[] for _ in stencil.blocks]
    for site in everything:
        boxes = (columns,) if not site.boxes and written([site.stmt]) <= moved else site.boxes
        stmt = _reading_directly(site.stmt, columns, loads) if columns in boxes else site.stmt
        bodies[site.index].append(in_regions(boxes, stmt))
    return with_bodies(stencil, bodies)


def _zero_outside(
    stencil: Stencil, everything: Iterable[Site], columns: RegionBox, adjoints: Collection[str]
) -> set[str]:
    """The adjoints that are zero beyond the columns."""
    spreading, users = set(stencil.arguments()), dict[str, set[str]]()
    for site in everything:
        if columns in site.boxes:
            continue
        targets = written([site.stmt])
        if not isinstance(site.stmt, Assign):
            spreading |= targets
        for access, is_write, _ in uses([site.stmt]):
            if access.name in adjoints and not is_write:
                users.setdefault(access.name, set()).update(targets)
                spreading |= targets if access.is_sideways else set()
    return set(adjoints) - reachable(users, spreading)


def _needed_only_inside(
    stencil: Stencil,
    everything: Iterable[Site],
    columns: RegionBox,
    adjoints: Collection[str],
    zero_outside: set[str],
) -> set[str]:
    """The other temporaries, as far as nothing reads them beyond the columns."""
    values = {each.name for each in stencil.temporaries} - set(adjoints)
    needed, sources = set[str](), dict[str, set[str]]()
    for site in everything:
        targets = written([site.stmt])
        found = [use.access for use in uses([site.stmt]) if not use.is_write]
        needed |= {access.name for access in found if access.is_sideways}
        if site.boxes or not isinstance(site.stmt, Assign):
            needed |= targets
        if columns in site.boxes or targets <= zero_outside:
            continue
        for name in targets:
            sources.setdefault(name, set()).update(access.name for access in found)
        needed |= targets - values
    return values - reachable(sources, needed)


def _padded_loads(stencil: Stencil) -> Iterator[tuple[str, tuple[RegionBox, Access]]]:
    """Each `t = 0; region: t = q` of an input, by the name of `t`."""
    writers, arguments = Definitions(stencil).writers, stencil.arguments()
    for name, own in writers.items():
        match own:
            case [Site(boxes=(), stmt=Assign()), Site(boxes=(box,), stmt=Assign(target, Access() as source))]:
                is_input = source.name in arguments and source.name not in writers
                is_adjacent = own[1].position == own[0].position + 1 and own[1].index == own[0].index
                is_whole = target.is_plain and arguments.get(name) is None and source.is_static
                if is_input and is_adjacent and is_whole:
                    yield name, (box, source)


def _reading_directly(stmt: Stmt, columns: RegionBox, loads: Mapping[str, tuple[RegionBox, Access]]) -> Stmt:
    def direct(access: Access) -> Expr:
        if access.name not in loads or access.is_vertical:
            return access
        box, source = loads[access.name]
        if not all(_holds(box[axis], shifted(columns[axis], access.offset[axis])) for axis in (I, J)):
            return access
        return replace(source, offset=plus(source.offset, access.offset))

    return map_expressions(stmt, on_accesses(direct))


def _holds(outer: Range, inner: Range) -> bool:
    return (outer.start is None or never_after(outer.start, inner.start, 1)) and (
        outer.stop is None or never_after(inner.stop, outer.stop, 1)
    )
