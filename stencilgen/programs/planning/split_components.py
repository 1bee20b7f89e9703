"""Splits operations on a stacked state into one for each component, if others work on those one by one.

    rate[0] = f(y[0], y[1]); rate[1] = g(y[0], y[1]); z = y + rate   ->   ...; z[0] = ...; z[1] = ...

They then have one domain, and can fuse.
"""

import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stencilgen.ir.nodes import I, J, K, Order, Scalar
from stencilgen.ir.program import Dim, ProgramIR, Run, Step, map_bodies, steps, swapped_slots
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.stencils import ArrayOperation, assignment_of, on_domain

_MOST_COMPONENTS = 8
_FEWEST_POINTS = 64
"""Of one component."""


_Stacking = tuple[int, int]
"""A slot, and the dimension of its buffer that goes through the components."""


def split_components(program: ProgramIR) -> ProgramIR:
    runs = [step for step in steps(program.body) if isinstance(step, Run) and step.routine.is_array_operation]
    candidates = {
        (id(run), axis): found for run in runs for axis in (I, J, K) if (found := _along(run, axis))
    }
    stacked = _taken_apart(program, runs) if candidates else set()
    circles, chosen = swapped_slots(program.body), dict[int, int]()
    while True:  # what is computed from a stacked array is stacked too
        stacked |= {(other, dimension) for slot, dimension in stacked for other in circles.get(slot, ())}
        found_now = {
            key: axis for (key, axis), each in candidates.items() if key not in chosen and each & stacked
        }
        if not found_now:
            break
        chosen |= found_now
        stacked = stacked.union(*(candidates[each] for each in found_now.items()))

    def rewritten(body: Sequence[Step]) -> Iterator[Step]:
        for step in body:
            if isinstance(step, Run) and id(step) in chosen:
                yield from _split(step, chosen[id(step)])
            else:
                yield map_bodies(step, rewritten)

    return replace(program, body=tuple(rewritten(program.body))) if chosen else program


def _along(run: Run, axis: int) -> set[_Stacking]:
    """If a call can be split along an axis, the dimensions that go along that."""
    count = run.domain[axis]
    if not 1 < count <= _MOST_COMPONENTS or math.prod(run.domain) < count * _FEWEST_POINTS:
        return set()
    parts = assignment_of(run)
    if not parts or parts[0].index or run.routine.stencil.blocks[0].order is not Order.PARALLEL:
        return set()
    used = (on_domain(operand, run) for operand in run.operands)
    found = {(view.slot, n) for view in used for n, dim in enumerate(view.dims) if dim.axis == axis}
    return found if any(slot == parts[0].view.slot for slot, _ in found) else set()


def _taken_apart(program: ProgramIR, runs: Sequence[Run]) -> set[_Stacking]:
    """The dimensions of which every component is used by itself somewhere."""
    used = collections.defaultdict[_Stacking, set[int]](set)
    for view in (
        each.view for run in runs if math.prod(run.domain) >= _FEWEST_POINTS for each in run.operands
    ):
        for n, dim in enumerate(view.dims):
            if dim.axis is None:
                used[view.slot, n].add(dim.start)
    return {
        (slot, n) for (slot, n), indices in used.items() if len(indices) == program.buffers[slot].shape[n]
    }


def _split(run: Run, axis: int) -> Iterator[Step]:
    parts, shape = assignment_of(run), run.domain[:axis] + run.domain[axis + 1 :]
    assert parts
    operation = ArrayOperation(run.routine.stencil.name, shape, run.span, Scalar)
    for component in range(run.domain[axis]):
        subscripts = expressions.same_axes(len(shape))
        subscripts.insert(axis, Dim(component))
        yield from operation.assign(*(expressions.reindexed(part, shape, subscripts) for part in parts))
