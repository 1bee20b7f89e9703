"""Spares the adjoint of an update from an array's own neighbours, `u[1:-1] = f(u)`, two passes over memory.

    d_t += d_u[1:-1]; d_u[1:-1] = 0; d_u += g(d_t); d_t = 0  ->  new = edges(d_u) + g(d_u[1:-1]); d_u = new

The planner then lets `d_u` and `new` take turns, as it does with the arrays of the update itself.
"""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.derivatives.programs.ruled_calls import all_steps
from stencilgen.derivatives.programs.shadows import Shadows
from stencilgen.derivatives.programs.writing import StepWriter, with_stencil
from stencilgen.derivatives.stencils.statements import assign, zero
from stencilgen.ir import views
from stencilgen.ir.boxes import covers, volume
from stencilgen.ir.launches import slots_used
from stencilgen.ir.nodes import ALL_LEVELS, Access, Block, Bound, I, J, K, Order, Range, Region
from stencilgen.ir.program import Copy, Routine, Run, RunOperand, Step, View
from stencilgen.ir.renaming import Placement, renamed


def find_passing(body: Iterable[Step], shadows: Shadows) -> set[int]:
    """The shadows of the arrays that only pass a value from one step to one other."""
    counts = Counter(slot for step in all_steps(body) for slot in slots_used(step))
    return {
        shadow for slot, shadow in shadows.slots.items() if counts[slot] == 2 and slot not in shadows.ends
    }


def joined_adjoint(
    run: Step, copy: Step, adjoint: Sequence[Step], passing: Collection[int], shadows: Shadows
) -> Sequence[Step] | None:
    """The adjoint of a call and of the copy of its result, given the call's own. None if it is no update."""
    if not (isinstance(run, Run) and type(copy) is Copy and isinstance(source := copy.source, View)):
        return None
    allocator, target = shadows.allocator, copy.target
    if not (shadows.has(target) and shadows.slots.get(source.slot) in passing) or allocator.is_field(
        target.slot
    ):
        return None
    d_source, d_target = shadows.view(source), shadows.view(target)
    whole, box = views.part_of(allocator.whole(source.slot)), views.part_of(target).box
    ways = [[(dim.step, dim.axis) for dim in view.dims] for view in (source, target)]
    is_shifted = ways[0] == ways[1] and views.part_of(source) == whole and all(each.step == 1 for each in box)
    if not is_shifted or not any(whole in each.fills and not each.reads for each in run.operands):
        return None

    users = [step for step in adjoint if slots_used(step) & {d_source.slot, d_target.slot}]
    match users:
        case [Run() as call, Copy() as clearing] if clearing.target.slot == d_source.slot:
            own = [each for each in call.operands if each.view.slot == d_target.slot]
        case _:
            return None
    if len(own) != 1 or not _fills_domain(updated := own[0], call):
        return None
    window = views.part_of(updated.view).box
    if not covers(window, box) or 2 * volume(box) < volume(window):
        return None

    writer, buffer = StepWriter(allocator, call.span), allocator.buffers[d_target.slot]
    new = allocator.dense(f"{buffer.name}_new", buffer.dtype, tuple(map(len, window)), buffer.strides)
    places = {
        d_source.slot: Placement(d_target.slot, [each.start for each in box]),
        d_target.slot: Placement(new.slot, [-each.start for each in window]),
    }
    moved, cleared = renamed(call, places), views.selection_within(updated.view, box)
    assert isinstance(moved, Run)
    assert cleared
    i, j, k = (
        Range(Bound(each.start), Bound(each.stop - size, from_end=True))
        for each, size in zip(cleared, call.domain, strict=True)
    )
    routine, old = _starting_from_old(call.routine, updated.field.name, (i, j, k))
    arrays = {each.field.name: (each.view, each.origin) for each in moved.operands}
    arrays[old] = updated.view, updated.origin
    for step in adjoint:
        if step is call:
            writer.emit(make_run(routine, call.domain, arrays, dict(call.scalars), call.span))
            writer.copy(views.of_box(d_target.slot, window), new)
        elif step is not clearing:
            writer.emit(step)
    return writer.steps


def _fills_domain(operand: RunOperand, call: Run) -> bool:
    """Whether an output has one element for each point of the domain, and no gaps between them."""
    is_plain = operand.field.axes == (I, J, K) and not views.repeats(operand.view)
    is_dense = all(each.step == 1 for each in views.part_of(operand.view).box)
    is_placed = operand.view.shape == call.domain and not any(operand.origin)
    return bool(operand.writes) and is_plain and is_dense and is_placed


@functools.lru_cache(maxsize=1024)
def _starting_from_old(routine: Routine, name: str, cleared: tuple[Range, ...]) -> tuple[Routine, str]:
    """The routine in which an output starts as a new input, but for a box of zeros, and the input's name."""
    stencil = routine.stencil
    field, old = stencil.arguments()[name], f"{name}_old"
    while old in (each.name for each in stencil.parameters):
        old += "_"
    element = Access(name, field.dtype)
    blocks = (
        Block(Order.PARALLEL, ALL_LEVELS, (assign(element, Access(old, field.dtype)),)),
        Block(
            Order.PARALLEL, cleared[K], (Region((cleared[I], cleared[J]), (assign(element, zero(element)),)),)
        ),
    )
    parameters = (*stencil.parameters, replace(field, name=old))
    return with_stencil(
        routine, replace(stencil, parameters=parameters, blocks=(*blocks, *stencil.blocks))
    ), old
