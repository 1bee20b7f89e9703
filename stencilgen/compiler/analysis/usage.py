"""What one call of a stencil does to each field: all that planning needs to know without its statements."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stencilgen.compiler.analysis.cost import body_cost, is_expensive
from stencilgen.compiler.analysis.extents import find_extents, placed_uses
from stencilgen.compiler.analysis.footprint import Footprint, use_window
from stencilgen.compiler.analysis.races import outputs_in_halo
from stencilgen.ir import views
from stencilgen.ir.boxes import NO_HALO, Halo, Interval, Window, as_box, covered, covers, merged, shift
from stencilgen.ir.nodes import Assign, Domain, Field, If, K, Order, Stencil, Stmt
from stencilgen.ir.program import Atom, BufferPart, Routine, Run, RunOperand, View
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import expressions, has_regions, peel_regions, uses, written


@dataclass(frozen=True)
class FieldUsage:
    """What a call does to one field. `exposed` bounds the reads of values that it has not written itself.

    The levels in `filled` are sure to be written, in every column, and so are the `patches` that regions
    assign. It is read `reach` beyond a tile.
    """

    touched: Window
    exposed: Window | None
    written: Window | None
    filled: tuple[Interval, ...]
    reach: Halo
    is_clamped: bool
    is_vertical: bool
    patches: tuple[Window, ...]


@dataclass(frozen=True)
class Usage:
    """A call's summary. `fields` has the arguments that it reaches; `work` counts additions in one column."""

    fields: Mapping[str, FieldUsage]
    work: int
    has_ordered_levels: bool
    orders: frozenset[Order]
    has_expensive_calls: bool
    can_tile: bool
    indexes_temporaries: bool


@functools.lru_cache(maxsize=4096)
def find_usage(routine: Routine, domain: Domain) -> Usage:
    stencil, arguments = routine.stencil, routine.stencil.arguments()
    body = [stmt for block in stencil.blocks for stmt in block.body]
    extents = find_extents(stencil, domain[:2])
    reaches = find_extents(stencil, None).needs
    everything, outside, work = Footprint(), Footprint(), 0
    filled: dict[str, list[Interval]] = {name: [] for name in arguments}
    patches: dict[str, list[Window]] = {name: [] for name in arguments}
    for block, placed_body in zip(stencil.blocks, extents.blocks, strict=True):
        levels = block.interval.clip(0, domain[K], domain[K])
        if levels[0] >= levels[1]:
            continue
        work += (levels[1] - levels[0]) * (len(block.body) + body_cost(block.body))
        ever, so_far = _surely_written(block.body), set[str]()
        for placed in placed_body:
            boxes, inner = peel_regions(placed.stmt)
            for use, halo in placed_uses([placed]):
                access, name = use.access, use.access.name
                if access.level is not None:
                    everything.clamped.add(name)
                window = use_window(block, use, NO_HALO if use.is_write else halo, domain)
                if name not in arguments or window is None:
                    continue
                everything.add(name, use.is_write, window)
                looks_back = access.offset[K] * block.order < 0
                is_own = name in so_far if access.offset[K] == 0 else looks_back and name in ever
                known = [*filled[name], levels] if is_own else filled[name]
                is_known = covered(window[K], known) if K in arguments[name].axes else bool(known)
                if access.is_plain and any(covers(as_box(each), as_box(window)) for each in patches[name]):
                    continue
                if use.is_write and boxes and access.is_plain and isinstance(inner, Assign):
                    patches[name].append(window)
                if not use.is_write and (access.level is not None or access.is_sideways or not is_known):
                    outside.add(name, False, window)
            so_far |= _surely_written([placed.stmt])
        for name in ever & arguments.keys():
            filled[name] = merged([*filled[name], levels])
    vertical = {use.access.name for use in uses(body) if use.access.is_vertical}
    fields = {
        name: FieldUsage(
            touched,
            outside.reads.get(name),
            everything.writes.get(name),
            tuple(filled[name]),
            reaches.get(name, NO_HALO),
            name in everything.clamped and K in arguments[name].axes,
            name in vertical,
            tuple(patches[name]),
        )
        for name in arguments
        if (touched := everything.touched(name))
    }
    reaches_all = fields.keys() == {use.access.name for use in uses(body)} & arguments.keys()
    return Usage(
        fields,
        work,
        has_ordered_levels(stencil),
        frozenset(block.order for block in stencil.blocks),
        any(map(is_expensive, expressions(body))),
        reaches_all and not (has_regions(stencil) and any(outputs_in_halo(stencil, None))),
        bool(everything.clamped - arguments.keys()),
    )


def has_ordered_levels(stencil: Stencil) -> bool:
    """True if some level needs what the stencil computes on another."""
    body = [stmt for block in stencil.blocks for stmt in block.body]
    targets, has_sweeps = written(body), any(block.order is not Order.PARALLEL for block in stencil.blocks)
    return has_sweeps or any(access.name in targets and access.is_vertical for access, _, _ in uses(body))


def _surely_written(body: Iterable[Stmt]) -> set[str]:
    names = set()
    for stmt in body:
        if isinstance(stmt, Assign) and stmt.target.is_plain:
            names.add(stmt.target.name)
        elif isinstance(stmt, If):
            names |= _surely_written(stmt.body) & _surely_written(stmt.otherwise)
    return names


def make_run(
    routine: Routine,
    domain: Domain,
    arrays: Mapping[str, tuple[View, tuple[int, ...]]],
    scalars: Mapping[str, Atom],
    span: Span | None,
) -> Run:
    """The step that calls a stencil. `arrays` has each field's view and origin."""
    usage, fields = find_usage(routine, domain), routine.stencil.arguments()
    operands = (_operand(fields[name], *arrays[name], usage.fields.get(name), domain) for name in arrays)
    return Run(routine, domain, tuple(operands), tuple(scalars.items()), span=span)


def _operand(
    field: Field, view: View, origin: tuple[int, ...], usage: FieldUsage | None, domain: Domain
) -> RunOperand:
    if usage is None:
        return RunOperand(field, view, origin, None, None, ())

    def ranges(window: Window, is_clamped: bool) -> list[range]:
        chosen = list(map(range, view.shape))
        for place, axis in enumerate(field.axes):
            if not (is_clamped and axis == K):
                chosen[place] = shift(range(*window[axis]), origin[place])
        return chosen

    def part(window: Window, is_clamped: bool = usage.is_clamped) -> BufferPart:
        return views.part_of(views.select(view, ranges(window, is_clamped)))

    touched = ranges(usage.touched, usage.is_clamped)
    planes = (((0, domain[0]), (0, domain[1]), levels) for levels in usage.filled)
    return RunOperand(
        field,
        views.select(view, touched),
        tuple(at - indices.start for at, indices in zip(origin, touched, strict=False)),
        usage.exposed and part(usage.exposed),
        usage.written and part(usage.written),
        tuple(part(window, False) for window in (*planes, *usage.patches)),
    )
