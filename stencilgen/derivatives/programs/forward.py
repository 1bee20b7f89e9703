"""Forward mode for a program: each step that changes something active changes its tangent too."""

import functools
from collections.abc import Iterable
from dataclasses import replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.derivatives import rules
from stencilgen.derivatives.programs import library_rules, points
from stencilgen.derivatives.programs.reductions import at_extremes, count_ties, masked
from stencilgen.derivatives.programs.renaming import renamed
from stencilgen.derivatives.programs.ruled_calls import RuledCall
from stencilgen.derivatives.programs.shadows import Shadows, refusal
from stencilgen.derivatives.programs.writing import StepWriter, with_stencil
from stencilgen.derivatives.stencils.shadows import shadow_names
from stencilgen.derivatives.stencils.tangent import tangent_of
from stencilgen.ir.nodes import Call, Expr
from stencilgen.ir.program import (
    Branch,
    Collect,
    Compute,
    Copy,
    LibraryCall,
    Reduce,
    Repeat,
    Routine,
    Run,
    Step,
    Swap,
    View,
    map_bodies,
)
from stencilgen.ir.types import Op
from stencilgen.programs.capture.numbers.terms import Term


def with_tangents(body: Iterable[Step], shadows: Shadows) -> list[Step]:
    """The steps, with those that update the shadows."""
    writer = StepWriter(shadows.allocator)
    for step in body:
        writer.span = step.span
        if shadows.are_changed_by(step):
            _linearise(step, shadows, writer)
        else:
            writer.emit(step)
    return writer.steps


def _linearise(step: Step, shadows: Shadows, writer: StepWriter) -> None:
    match step:
        case Branch() | Repeat():
            writer.emit(map_bodies(step, functools.partial(with_tangents, shadows=shadows)))
        case Run() if points.is_scatter(step, writer.allocator) or points.is_gather(step, writer.allocator):
            writer.emit(step)
            points.write_tangent(step, shadows, writer)
        case Collect(target, View() as source) if step.op is not Op.ADD and shadows.has(source):
            shares = at_extremes(step, source, shadows.view(source), writer)
            writer.emit(step, replace(step, target=shadows.view(target), source=shares, op=Op.ADD))
        case Run():
            writer.emit(_tangent_run(step, shadows))
        case Swap():
            moves = tuple(move for move in step.moves if move[0] in shadows.slots)
            writer.emit(step, *renamed([replace(step, moves=moves)], shadows.slots, {}))
        case Copy(_, source) if shadows.has(source):
            writer.emit(step, *renamed([step], shadows.slots, shadows.variables))
        case Copy(target):
            writer.emit(step)
            writer.clear(shadows.view(target))
        case Compute(result, value):
            writer.set(shadows.variables[result], _tangent_of_number(value, shadows, writer) or 0)
            writer.emit(step)
        case Reduce(result, _, source):
            writer.emit(step)
            tangent = _tangent_of_reduction(step, shadows.view(source), writer) if shadows.has(source) else 0
            writer.set(shadows.variables[result], tangent)
        case LibraryCall():
            writer.emit(step)
            library_rules.write_tangent(step, shadows, writer)
        case RuledCall() if step.rules.tangent:
            writer.emit(step)
            writer.emit(*step.rules.tangent(step.arrays, step.numbers, shadows.for_rule(step, writer)))
        case _:
            raise refusal(step, "tangent")


def _tangent_of_number(value: Expr, shadows: Shadows, writer: StepWriter) -> Expr | None:
    if not isinstance(value, Call):
        return shadows.variable(value)
    tangents = ((n, shadows.variable(value.args[n])) for n in rules.differentiable_operands(value))
    return rules.total([rules.tangent_share(value, value, n, each) for n, each in tangents if each])


def _tangent_of_reduction(step: Reduce, tangents: View, writer: StepWriter) -> Term:
    if step.op is Op.ADD or step.source.size == 1:
        return Term(writer.reduce(Op.ADD, tangents))
    chosen = writer.allocator.like(tangents, "{}_chosen")
    writer.store("at_extreme", chosen, masked, step.source, step.result, tangents)
    return Term(writer.reduce(Op.ADD, chosen)) / count_ties(writer, step.source, step.result)


def _tangent_run(run: Run, shadows: Shadows) -> Run:
    _, chosen = shadows.chosen(run)
    names = shadow_names(run.routine.stencil, chosen)
    arrays, scalars = {each.field.name: (each.view, each.origin) for each in run.operands}, dict(run.scalars)
    for name, shadow in names.items():
        if name in arrays:
            arrays[shadow] = shadows.view(arrays[name][0]), arrays[name][1]
        elif variable := shadows.variable(scalars[name]):
            scalars[shadow] = variable
    return make_run(_tangent_routine(run.routine, chosen), run.domain, arrays, scalars, run.span)


@functools.lru_cache(maxsize=1024)
def _tangent_routine(routine: Routine, chosen: frozenset[str]) -> Routine:
    return with_stencil(routine, tangent_of(routine.stencil, chosen))
