"""Finds runs of kernels that a CPU's threads can take level by level, so that each level stays in cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.compiler.analysis.usage import find_usage
from stencilgen.compiler.passes.guard import may_fault
from stencilgen.compiler.pipeline import spec_order
from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.ir.launches import ChainLink, KernelSpec, Launch
from stencilgen.ir.nodes import I, J, K
from stencilgen.ir.program import ProgramBuffer, RunOperand, Step

_SHORTEST = 8
"""Fewer kernels in a row gain little from a chain, and lose their own prefetching and streaming."""
_FEWEST_LEVELS = 8
_LARGEST_LEVEL = 2**15
"""In points. The few fields that pass between neighbouring kernels must fit a core's cache on one level."""
_TILE_POINTS = 2**12
"""A thread takes several small levels at once, so that starting the kernels costs little."""


class _Place(NamedTuple):
    """Says that an operand has a chain's level n at the index n of this dimension of a slot."""

    slot: int
    dimension: int


class _Candidate(NamedTuple):
    """A launch whose levels are independent. Its first is the level `first` of a chain.

    `places` has each block of memory that it uses, with None for one that it uses on other levels too.
    """

    launch: Launch
    first: int
    places: dict[int, _Place | None]
    written: set[int]


def chain_levels(buffers: Sequence[ProgramBuffer], choices: PlanChoices, work: Sequence[Step]) -> list[Step]:
    """f(a, b); g(b, c); h(c, d)  ->  for each level: f, g and h on that level

    Applies where no kernel uses another level of an array that one of them writes. Horizontal offsets
    do not matter, since one thread has the whole level.
    """
    result: list[Step] = []
    chain: list[_Candidate] = []
    places: dict[int, _Place | None] = {}
    written: set[int] = set()
    for step in work:
        candidate = _candidate(buffers, choices, step) if isinstance(step, Launch) else None
        joined = candidate and _joined(places, written, candidate)
        if not joined:
            result += _linked(chain, choices)
            chain, written = [], set()
        if candidate is None:
            result.append(step)
            places = {}
        else:
            chain.append(candidate)
            places = joined or candidate.places
            written |= candidate.written
    return [*result, *_linked(chain, choices)]


def _joined(
    places: dict[int, _Place | None], written: set[int], candidate: _Candidate
) -> dict[int, _Place | None] | None:
    """The places of a chain with one more launch, or None if one level would then depend on another."""
    joined = dict(places)
    for memory, place in candidate.places.items():
        joined[memory] = place if places.get(memory, place) == place else None
        if joined[memory] is None and (memory in written or memory in candidate.written):
            return None
    return joined


def _candidate(buffers: Sequence[ProgramBuffer], choices: PlanChoices, launch: Launch) -> _Candidate | None:
    spec = launch.spec
    outputs = [operand for operand in launch.operands if operand.writes]
    if launch.tiles or not outputs or choices.chain_levels == 0:
        return None
    if choices.chain_levels is None and not _has_small_levels(spec):
        return None
    vertical, start = _vertical_fields(spec), _first_level(outputs[0])
    if vertical is None or start is None:
        return None

    _, first = start
    places: dict[int, _Place | None] = {}
    for operand in launch.operands:
        own = None if operand.field.name in vertical else _first_level(operand)
        place = _Place(operand.view.slot, own[0]) if own and own[1] == first else None
        memory = buffers[operand.view.slot].memory
        places[memory] = place if places.get(memory, place) == place else None
    written = {buffers[operand.view.slot].memory for operand in outputs}
    if any(places[memory] is None for memory in written):
        return None
    return _Candidate(launch, first, places, written)


def _has_small_levels(spec: KernelSpec) -> bool:
    """Whether each level of the kernel's arrays is a short run of memory of its own."""
    for field, _, strides, _ in spec.arguments:
        if field.axes == (I, J, K) and abs(strides[K]) < max(map(abs, strides[:K])):
            return False
    return math.prod(spec.domain[:K]) <= _LARGEST_LEVEL


def _vertical_fields(spec: KernelSpec) -> set[str] | None:
    """The fields that a kernel reads on other levels. None if its levels must run together or in order."""
    vertical = set()
    for member in spec.members:
        usage = find_usage(member.routine, member.domain)
        # A fault must stop the plan before any later kernel has run.
        if usage.has_ordered_levels or may_fault(member.routine):
            return None
        for own, name, offset in member.fields:
            if offset[K] or (own in usage.fields and usage.fields[own].is_vertical):
                vertical.add(name)
    return None if any(field.name in vertical for field in spec.temporaries) else vertical


def _first_level(operand: RunOperand) -> tuple[int, int] | None:
    """The dimension of its buffer along which an operand's levels rise, and the index of the first."""
    if K not in operand.field.axes:
        return None
    place = operand.field.axes.index(K)
    for number, dim in enumerate(operand.view.dims):
        if (dim.step, dim.axis) == (1, place):
            return number, dim.start + operand.origin[place]
    return None


def _linked(chain: Sequence[_Candidate], choices: PlanChoices) -> Iterator[Launch]:
    """The launches as a chain, or as they are if that would not pay."""
    specs = [each.launch.spec for each in chain]
    is_chosen = choices.chain_levels is not None and len(chain) > 1
    is_long = len(chain) >= _SHORTEST and max(spec.domain[K] for spec in specs) >= _FEWEST_LEVELS
    if not (is_chosen or is_long):
        yield from (each.launch for each in chain)
        return
    points = max(math.prod(spec.domain[:K]) for spec in specs)
    levels = choices.chain_levels or max(1, _TILE_POINTS // points)
    for number, (launch, first, _, _) in enumerate(chain, 1):
        spec = launch.spec
        can_tile = all(find_usage(member.routine, member.domain).can_tile for member in spec.members)
        row_axis = next(axis for axis in spec_order(spec) if axis != K) if can_tile else None
        link = ChainLink(first, levels, row_axis, is_last=number == len(chain))
        yield replace(launch, spec=replace(spec, is_windowed=True), link=link)
