"""Finds reads of temporaries that nothing has assigned: an error where certain, a warning where likely."""

import itertools
import warnings
from collections.abc import Iterable

from stencilgen.analysis.extents import Halo, find_extents, placed_uses
from stencilgen.analysis.footprint import find_boundaries
from stencilgen.analysis.ranges import may_meet, shifted
from stencilgen.errors import IllegalStencilError
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    Access,
    Assign,
    Block,
    Bound,
    Box,
    Field,
    I,
    If,
    J,
    K,
    Order,
    Range,
    Stencil,
    Stmt,
    While,
    source_name,
)
from stencilgen.ir.traversal import Use, reads, statements, uses

_Place = tuple[Range, tuple[Box, ...]]
"""Levels, and the regions that hold the columns."""


def check_initialisation(stencil: Stencil) -> None:
    temporaries = {temporary.name: temporary for temporary in stencil.temporaries}
    _check_top_and_bottom(stencil, temporaries)
    assigned: dict[str, dict[_Place, None]] = {name: {} for name in temporaries}
    for block, body in zip(stencil.blocks, find_extents(stencil).blocks, strict=True):
        anywhere: dict[str, set[_Place]] = {}
        for use in uses(block.body):
            if use.is_write and use.access.name in temporaries:
                anywhere.setdefault(use.access.name, set()).add(_place(block, use, temporaries))
        repeated = _repeated(block, temporaries)
        for use, halo in placed_uses(body):
            access, name = use.access, use.access.name
            if name not in temporaries:
                continue
            if use.is_write:
                assigned[name][_place(block, use, temporaries)] = None
                continue
            looks_back = access.level is not None or access.offset[K] * block.order < 0
            # The latest assignment is the likeliest to match, which keeps the search short.
            later = anywhere.get(name, ()) if looks_back or name in repeated else ()
            writers = itertools.chain(reversed(assigned[name]), later)
            levels = _place(block, use, temporaries)[0]
            if not any(_may_supply(writer, levels, use, halo) for writer in writers):
                raise IllegalStencilError(
                    f"`{source_name(name)}` is read where nothing assigns it",
                    access.span,
                    "Assign it in those levels and columns first; a temporary starts out undefined.",
                )
    _warn_of_branches([stmt for block in stencil.blocks for stmt in block.body], set(temporaries))


def _check_top_and_bottom(stencil: Stencil, temporaries: dict[str, Field]) -> None:
    outside = {name for name, window in find_boundaries(stencil).items() if max(window[K]) > 0}
    for block in stencil.blocks:
        for access, is_write, _ in uses(block.body):
            if access.name in temporaries and access.name in outside and block.limits == (None, None):
                levels = shifted(block.interval, access.offset[K])
                assert levels.start and levels.stop
                below = not levels.start.from_end and levels.start.offset < 0
                if below or (levels.stop.from_end and levels.stop.offset > 0):
                    raise IllegalStencilError(
                        f"the temporary `{source_name(access.name)}` is {'written' if is_write else 'read'} "
                        + ("below level 0" if below else "above the top level"),
                        access.span,
                        "Temporaries have no halo in K. Give that level an interval of its own.",
                    )


def _place(block: Block, use: Use, temporaries: dict[str, Field]) -> _Place:
    access = use.access
    if access.level is not None or K not in temporaries[access.name].axes or block.limits != (None, None):
        return ALL_LEVELS, use.boxes
    return shifted(block.interval, access.offset[K]), use.boxes


def _repeated(block: Block, temporaries: dict[str, Field]) -> set[str]:
    """Names whose assignments may reach reads on earlier lines, through a sweep or a loop."""
    loops = [stmt for stmt in statements(block.body) if isinstance(stmt, While)]
    names = {use.access.name for use in uses(loops) if use.is_write}
    if block.order is not Order.PARALLEL:
        for access, is_write, _ in uses(block.body):
            field = temporaries.get(access.name)
            if is_write and field and (access.is_vertical or K not in field.axes):
                names.add(access.name)
    return names


def _may_supply(writer: _Place, levels: Range, read: Use, halo: Halo) -> bool:
    if not may_meet([writer[0], levels]):
        return False
    for axis in (I, J):
        extent = Range(Bound(halo[axis][0]), Bound(halo[axis][1], from_end=True))
        columns = [
            shifted(part, read.access.offset[axis]) for part in (extent, *(b[axis] for b in read.boxes))
        ]
        if may_meet(columns) and not may_meet(columns + [box[axis] for box in writer[1]]):
            return False
    return True


def _warn_of_branches(body: Iterable[Stmt], temporaries: set[str]) -> None:
    doubtful: dict[str, Access] = {}

    def visit(stmts: Iterable[Stmt], unset: set[str]) -> set[str]:
        """Returns the names that every path through `stmts` assigns, and takes them out of `unset`."""
        settled: set[str] = set()
        for stmt in stmts:
            if isinstance(stmt, Assign | If | While):
                for access in reads(stmt.value if isinstance(stmt, Assign) else stmt.condition):
                    if access.name in unset and not access.is_vertical:
                        doubtful.setdefault(access.name, access)
            if isinstance(stmt, Assign):
                now = {stmt.target.name} & unset
            elif isinstance(stmt, If):
                unset |= (first := visit(stmt.body, unset))
                unset |= (second := visit(stmt.otherwise, unset))
                now = first & second
            else:
                now = visit(stmt.body, unset)
            unset -= now
            settled |= now
        return settled

    visit(body, set(temporaries))
    for name, access in doubtful.items():
        message = f"`{source_name(name)}` may be uninitialized: only some branches assign it"
        file, line = (access.span.file, access.span.line) if access.span else ("<stencil>", 0)
        warnings.warn_explicit(f"{message}. Give it a value before the `if`.", UserWarning, file, line)
