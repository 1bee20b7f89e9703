"""Runs plans, and single kernels of them, on copies of a program's arrays."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from stencilgen.building.executables import make_executable
from stencilgen.ir import build
from stencilgen.ir.nodes import Scalar, While
from stencilgen.ir.program import Branch, Compute, Repeat, Role, Step, swapped_slots
from stencilgen.ir.traversal import statements
from stencilgen.ir.types import DType, Op
from stencilgen.planning.graphs import make_plan
from stencilgen.planning.plan import Graph, LaunchPlan
from stencilgen.planning.work import Launch, Recipe
from stencilgen.runtime.arrays import address, allocate_buffer
from stencilgen.runtime.copies import copies_of
from stencilgen.runtime.cpu_plan import Workspace
from stencilgen.schedule.choices import Choices
from stencilgen.tuning.trials import Candidate, Trials

Variation = tuple[LaunchPlan, Callable[[Recipe], Choices]]


class Job(NamedTuple):
    """A plan, with the array in each slot that is not local, and the value of each input."""

    plan: LaunchPlan
    arrays: Mapping[int, Any]
    inputs: Mapping[Scalar, Any]


def make_job(plan: LaunchPlan, given: Mapping[int, Any], inputs: Mapping[Scalar, Any]) -> Job:
    arrays, program = dict(given), plan.program
    for slot, buffer in enumerate(program.buffers):
        if buffer.role is Role.RESULT and slot not in arrays:
            arrays[slot] = allocate_buffer(buffer, program.device)
            arrays[slot][...] = 0
    return Job(plan, arrays, inputs)


def plan_trials(job: Job, vary: Callable[[Any], Variation], seed: int) -> Trials[int]:
    """`vary` says which plan and which kernels a form of the search stands for."""
    program, workspace = job.plan.program, Workspace()

    def make(form: Any, arrays: Mapping[int, Any]) -> Candidate:
        plan, choose = vary(form)
        executable = make_executable(plan, workspace, False, choose)
        addresses = {slot: address(array) for slot, array in arrays.items()}
        inputs = [job.inputs[variable] for variable in plan.program.inputs]

        def run() -> list[object]:
            finish = executable.run(addresses, inputs)
            return [finish.status, *finish.outputs]

        return run

    written = {slot for graph in job.plan.graphs() for task in graph.tasks for slot in task.writes}
    written = (written | swapped_slots(program.body).keys()) & job.arrays.keys()
    # Another plan may store in scratch what this one holds in its kernels.
    scratch = {slot for slot in job.arrays if program.buffers[slot].role is Role.SCRATCH}
    return Trials(
        job.arrays,
        make,
        program.device,
        written=written | scratch,
        carried=written | scratch,
        results=written - scratch,
        is_exact=all(recipe.strict for recipe in job.plan.recipes()),
        seed=seed,
    )


def kernel_jobs(job: Job) -> dict[Recipe, tuple[int, Job]]:
    """Runs the plan once. For each kernel that ran, returns how often, and a job in which to time it."""
    program = job.plan.program
    launches: dict[Recipe, Launch] = {}
    notes: dict[tuple[Recipe, str], Scalar] = {}

    def note(recipe: Recipe, name: str, dtype: DType) -> Scalar:
        return notes.setdefault((recipe, name), Scalar(f"#note{len(notes)}", dtype))

    def noting(body: Iterable[Step]) -> Iterator[Step]:
        for step in body:
            if isinstance(step, Branch):
                step = replace(step, then=tuple(noting(step.then)), otherwise=tuple(noting(step.otherwise)))
            elif isinstance(step, Repeat):
                step = replace(step, body=tuple(noting(step.body)))
            for work in (task.work for task in step.tasks) if isinstance(step, Graph) else ():
                if isinstance(work, Launch):
                    count = note(work.recipe, "#count", DType.INT64)
                    scalars = tuple(
                        (name, note(work.recipe, name, atom.dtype)) for name, atom in work.scalars
                    )
                    launches[work.recipe] = replace(work, scalars=scalars)
                    yield Compute(count, build.binary(Op.ADD, count, build.literal(1, DType.INT64)))
                    yield from (Compute(notes[work.recipe, name], atom) for name, atom in work.scalars)
            yield step

    body = tuple(noting(program.body))
    used = job.plan.slots()
    buffers = tuple(
        replace(buffer, role=Role.RESULT, memory=slot)
        if buffer.role is Role.LOCAL and slot in used
        else buffer
        for slot, buffer in enumerate(program.buffers)
    )
    variables = tuple(notes.values())
    survey = replace(
        program, buffers=buffers, inputs=program.inputs + variables, outputs=variables, body=body
    )
    arrays = make_job(LaunchPlan(survey), copies_of(job.arrays, program.device), {}).arrays
    finish = make_executable(LaunchPlan(survey), Workspace(), True).run(
        {slot: address(array) for slot, array in arrays.items()},
        [job.inputs.get(variable, 0) for variable in survey.inputs],
    )
    values: dict[Scalar, Any] = dict(zip(variables, finish.outputs, strict=True))
    whole = tuple(replace(b, role=Role.GIVEN) if b.role is Role.SCRATCH else b for b in buffers)

    def alone(launch: Launch) -> Job:
        inputs = tuple(atom for _, atom in launch.scalars if isinstance(atom, Scalar))
        plan = make_plan(replace(survey, buffers=whole, inputs=inputs, outputs=(), body=(launch,)))
        return Job(plan, {slot: arrays[slot] for slot in plan.slots()}, values)

    return {
        recipe: (int(count), job if _needs_its_plan(recipe) else alone(launch))
        for recipe, launch in launches.items()
        if (count := values[notes[recipe, "#count"]])
    }


def _needs_its_plan(recipe: Recipe) -> bool:
    """A `while` might not end on the values that the arrays have after the plan."""
    blocks = (block for member in recipe.members for block in member.routine.stencil.blocks)
    return recipe.is_windowed or any(isinstance(s, While) for block in blocks for s in statements(block.body))
