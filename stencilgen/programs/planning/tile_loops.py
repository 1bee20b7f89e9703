import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.analysis.races import outputs_in_halo
from stencilgen.compiler.analysis.usage import has_ordered_levels
from stencilgen.compiler.compose import compose
from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.ir.boxes import NO_HALO, Interval, hull
from stencilgen.ir.launches import Launch, Load, Store, TimeTiles
from stencilgen.ir.nodes import I, J, K, Stencil
from stencilgen.ir.program import (
    Callback,
    Copy,
    LibraryCall,
    ProgramIR,
    Reduce,
    Repeat,
    Step,
    map_bodies,
    steps,
    swapped_slots,
)
from stencilgen.ir.traversal import uses

_USUAL_ROWS, _USUAL_LEVELS = 16, 2


def tile_loops(program: ProgramIR, choices: PlanChoices, threads: int) -> ProgramIR:
    """repeat: f(a, b); swap a, b  ->  the same, with several trips done on one tile while it is in cache

    Applies to the loops that do nothing to arrays but run kernels and swap, where each kernel needs only
    nearby results of the earlier ones.
    """

    def rewrite(body: Sequence[Step], tiles: TimeTiles | None) -> Iterator[Step]:
        for step in body:
            if isinstance(step, Launch) and tiles:
                step = replace(step, spec=replace(step.spec, is_windowed=True), tiles=tiles)
            inner = tiles or _find_tiles(program, step, choices, threads)
            yield map_bodies(step, functools.partial(rewrite, tiles=inner))

    return replace(program, body=tuple(rewrite(program.body, None))) if choices.tile_steps else program


def _find_tiles(program: ProgramIR, loop: Step, choices: PlanChoices, threads: int) -> TimeTiles | None:
    if not isinstance(loop, Repeat):
        return None
    launches = [step for step in steps(loop.body) if isinstance(step, Launch)]
    if not launches or any(
        isinstance(step, Copy | Reduce | Callback | LibraryCall | Load | Store) for step in steps(loop.body)
    ):
        return None
    reaches = _find_reaches(program, loop, launches)
    axes = [axis for axis in _axis_order(launches)[:2] if axis in reaches]
    across = next((axis for axis in axes if axis != K), None)
    if across is None:
        return None
    along = next((axis for axis in axes if axis != across), None)
    reach, size = reaches[across], max(launch.spec.domain[across] for launch in launches)
    count = choices.tile_steps
    # Every thread gets the same number of tiles, if that leaves them wide enough.
    slope, least = reach * (count - 1), max(choices.tile_rows or _USUAL_ROWS, reach)
    tiles = size // (2 * (least + slope)) // threads * threads
    rows = math.ceil(size / (2 * tiles)) - slope if tiles else least
    lag = 0 if along is None else reaches[along]
    return TimeTiles(count, across, reach, rows, along, lag, choices.tile_levels or _USUAL_LEVELS)


def _axis_order(launches: Sequence[Launch]) -> list[int]:
    """The axes from the largest stride down, in the operand that has the most axes."""
    arguments = (argument for launch in launches for argument in launch.spec.arguments)
    field, _, strides, _ = max(arguments, key=lambda argument: len(argument.field.axes))
    return sorted(field.axes, key=lambda axis: -abs(strides[field.axes.index(axis)]))


def _find_reaches(program: ProgramIR, loop: Repeat, launches: Sequence[Launch]) -> dict[int, int]:
    """For each axis that can be cut, how far from a point another may use what it writes."""
    circles = swapped_slots([loop])
    operands = [operand for launch in launches for operand in launch.operands]

    def array(slot: int) -> int:
        return min(circles.get(slot, [slot]))

    changing = {array(operand.view.slot) for operand in operands if operand.writes}
    slots = {operand.view.slot for operand in operands} | circles.keys()
    memories = [program.buffers[slot].memory for slot in slots]
    if any(memories.count(program.buffers[slot].memory) > 1 for slot in slots if array(slot) in changing):
        return {}
    axes = {I, J, K}
    dimensions: dict[tuple[int, int], int] = {}
    used: dict[tuple[int, int], list[Interval]] = {}
    written: dict[tuple[int, int], list[Interval]] = {}
    for launch in launches:
        stencil = compose(launch.spec)
        if any(outputs_in_halo(stencil, None)):
            return {}
        axes -= {K} if has_ordered_levels(stencil) else set()
        for field, view, origin, _, writes, _ in launch.operands:
            for axis in sorted(axes) if array(view.slot) in changing else ():
                key, offsets = (array(view.slot), axis), _offsets(stencil, field.name, axis)
                place = field.axes.index(axis) if axis in field.axes else -1
                number = next((n for n, dim in enumerate(view.dims) if dim[1:] == (1, place)), None)
                if number is None or offsets is None or dimensions.setdefault(key, number) != number:
                    axes.remove(axis)
                    continue
                first = view.dims[number].start + origin[place]
                used.setdefault(key, []).append((first + offsets[0], first + offsets[1]))
                written.setdefault(key, []).extend([(first, first)] if writes else [])
    reaches = dict.fromkeys(axes, 0)
    for key, places in written.items():
        if key[1] in axes:
            (low, high), (first, last) = hull(used[key]), hull(places)
            reaches[key[1]] = max(reaches[key[1]], high - first, last - low)
    return reaches


def _offsets(stencil: Stencil, name: str, axis: int) -> Interval | None:
    """The least and the greatest offset at which a tile uses a field; None if only a run knows."""
    if axis != K:
        return find_extents(stencil, None).needs.get(name, NO_HALO)[axis]
    accesses = [use.access for block in stencil.blocks for use in uses(block.body) if use.access.name == name]
    if any(access.level is not None for access in accesses):
        return None
    return hull([(0, 0), *((access.offset[K], access.offset[K]) for access in accesses)])
