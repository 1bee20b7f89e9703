"""Splits operations on a stacked state into one for each component, if others work on those one by one.

    rate[0] = f(y[0], y[1]); rate[1] = g(y[0], y[1]); z = y + rate   ->   ...; z[0] = ...; z[1] = ...

They then have one domain, and can fuse.
"""

import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stencilgen.ir.nodes import I, Order, Scalar
from stencilgen.ir.program import Dim, ProgramIR, Run, Step, map_bodies, steps, swapped_slots
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.stencils import ArrayOperation, assignment_of, on_domain

_MOST_COMPONENTS = 8
_FEWEST_POINTS = 64
"""Of one component."""


def split_components(program: ProgramIR) -> ProgramIR:
    runs = [step for step in steps(program.body) if isinstance(step, Run) and step.routine.is_array_operation]
    candidates = {id(run): slots for run in runs if (slots := _stacked_slots(program, run))}
    stacked = _taken_apart(program, runs) if candidates else set()
    circles, chosen = swapped_slots(program.body), set[int]()
    while True:  # what is computed from a stacked array is stacked too
        stacked = stacked.union(*(circles.get(slot, ()) for slot in stacked))
        found = {key for key, slots in candidates.items() if slots & stacked} - chosen
        if not found:
            break
        chosen |= found
        stacked = stacked.union(*(candidates[key] for key in found))

    def rewritten(body: Sequence[Step]) -> Iterator[Step]:
        for step in body:
            if isinstance(step, Run) and id(step) in chosen:
                yield from _split(step)
            else:
                yield map_bodies(step, rewritten)

    return replace(program, body=tuple(rewritten(program.body))) if chosen else program


def _stacked_slots(program: ProgramIR, run: Run) -> set[int]:
    """If a call can be split along I, the slots whose first and slowest dimension goes along that."""
    count, *rest = run.domain
    if not 1 < count <= _MOST_COMPONENTS or math.prod(rest) < _FEWEST_POINTS:
        return set()
    parts = assignment_of(run)
    if not parts or parts[0].index or run.routine.stencil.blocks[0].order is not Order.PARALLEL:
        return set()
    slots = set()
    for view in (on_domain(operand, run) for operand in run.operands):
        strides = [abs(stride) for stride in program.buffers[view.slot].strides]
        if view.dims and view.dims[0].axis == I and strides[0] == max(strides):
            slots.add(view.slot)
    return slots if parts[0].view.slot in slots else set()


def _taken_apart(program: ProgramIR, runs: Sequence[Run]) -> set[int]:
    """The slots of which every component is used by itself somewhere."""
    used = collections.defaultdict[int, set[int]](set)
    for view in (
        each.view for run in runs if math.prod(run.domain) >= _FEWEST_POINTS for each in run.operands
    ):
        if view.dims and view.dims[0].axis is None:
            used[view.slot].add(view.dims[0].start)
    return {slot for slot, indices in used.items() if len(indices) == program.buffers[slot].shape[0]}


def _split(run: Run) -> Iterator[Step]:
    parts, shape = assignment_of(run), run.domain[1:]
    assert parts
    operation = ArrayOperation(run.routine.stencil.name, shape, run.span, Scalar)
    for component in range(run.domain[I]):
        subscripts = [Dim(component), *expressions.same_axes(len(shape))]
        yield from operation.assign(*(expressions.reindexed(part, shape, subscripts) for part in parts))
