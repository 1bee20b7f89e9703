"""Brings a captured program into the form that is differentiated."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from stencilgen.compiler.analysis.buffer_overlap import any_overlap
from stencilgen.compiler.analysis.usage import make_run
from stencilgen.compiler.compose import compose
from stencilgen.compiler.pipeline import routine_of
from stencilgen.compiler.schedule import plan_choices
from stencilgen.derivatives.programs.trips import surely_leaves, without_leaving
from stencilgen.derivatives.programs.writing import Allocator, StepWriter
from stencilgen.errors import DerivativeError
from stencilgen.ir import views
from stencilgen.ir.launches import KernelSpec, Launch
from stencilgen.ir.program import ProgramIR, Reduce, Repeat, Routine, Run, Step, map_bodies
from stencilgen.programs.planning.forward_copies import forward_copies
from stencilgen.programs.planning.fuse_calls import fuse_calls
from stencilgen.programs.planning.groups import Grouper
from stencilgen.programs.planning.launches import make_launch
from stencilgen.programs.planning.liveness import Live
from stencilgen.programs.planning.order_slabs import order_slabs
from stencilgen.programs.planning.remove_dead_work import remove_dead_work


def fused(program: ProgramIR) -> tuple[Step, ...]:
    """The program's steps, with each kernel that the planner would make as one call.

    Its adjoint then gathers what the parts would each add, and stores nothing that passes between them.
    """
    grouper, everything = Grouper(program.buffers), Live.at_exit(program)
    everything.add(views.part_of(views.whole(slot, each.shape)) for slot, each in enumerate(program.buffers))

    def with_tables_apart(body: Iterable[Step]) -> Iterator[Step]:
        """On a padded domain, the adjoint would copy each element of a table that is written."""
        for step in body:
            if isinstance(step, Run) and any(each.writes and each.field.data_dims for each in step.operands):
                step = make_launch(grouper.alone(step, everything), program.buffers)
            yield map_bodies(step, with_tables_apart)

    program = remove_dead_work(forward_copies(order_slabs(program), keeps_updates=True))  # see updates.py
    program = replace(program, body=tuple(with_tables_apart(program.body)))
    return tuple(_as_calls(fuse_calls(program, plan_choices.DEFAULTS).body))


def _as_calls(body: Iterable[Step]) -> Iterator[Step]:
    for step in body:
        if isinstance(step, Launch):
            arrays = {each.field.name: (each.view, each.origin) for each in step.operands}
            step = make_run(_composed(step.spec), step.spec.domain, arrays, dict(step.scalars), step.span)
        yield map_bodies(step, _as_calls)


@functools.lru_cache(maxsize=1024)
def _composed(spec: KernelSpec) -> Routine:
    return replace(routine_of(compose(spec), spec.strict), vector_math=spec.vector_math)


def simplified(body: Iterable[Step], allocator: Allocator) -> tuple[Step, ...]:
    """The steps with no loop of one trip, no reduction of absolute values, and no input within an output."""
    writer = StepWriter(allocator)
    for step in body:
        writer.span = step.span
        if isinstance(step, Repeat) and step.trips is None and surely_leaves(step.body):
            writer.emit(*simplified(without_leaving(step.body, writer), allocator))
            continue
        if isinstance(step, Reduce) and step.absolute:
            writer.store("absolute", sizes := allocator.like(step.source, "{}_size"), abs, step.source)
            step = replace(step, source=sizes, absolute=False)
        elif isinstance(step, Run):
            step = _with_inputs_apart(step, writer)
        writer.emit(map_bodies(step, functools.partial(simplified, allocator=allocator)))
    return tuple(writer.steps)


def _with_inputs_apart(run: Run, writer: StepWriter) -> Run:
    arrays, copies = {each.field.name: (each.view, each.origin) for each in run.operands}, {}
    for operand in run.operands:
        others = [each.writes for each in run.operands if each.writes and each is not operand]
        if not any_overlap(writer.allocator.buffers, [views.part_of(operand.view)], others):
            continue
        if operand.writes:
            message = f"`{run.routine.stencil.name}` has two outputs in one part of an array"
            raise DerivativeError(message, run.span, "Write them in two calls.")
        writer.copy(copy := writer.allocator.like(operand.view, "{}_copy"), operand.view)
        copies[operand.field.name] = copy, operand.origin
    return make_run(run.routine, run.domain, arrays | copies, dict(run.scalars), run.span) if copies else run
