"""Runs plans, and single kernels of them, on copies of a program's arrays."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from stencilgen.building.executables import make_executable, start_executable
from stencilgen.building.service import Pending
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.ir import build
from stencilgen.ir.launches import Graph, KernelSpec, Launch
from stencilgen.ir.nodes import Scalar, While
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Branch, Compute, Repeat, Role, Step, swapped_slots
from stencilgen.ir.traversal import statements
from stencilgen.ir.types import DType, Op
from stencilgen.programs.planning.graphs import make_plan
from stencilgen.runtime.arrays.buffers import allocate_buffer
from stencilgen.runtime.arrays.copies import copies_of
from stencilgen.runtime.arrays.memory import address
from stencilgen.runtime.plans.cpu_plan import Workspace
from stencilgen.runtime.plans.executable import Executable, Link
from stencilgen.tuning.trials import Candidate, Trials

Variation = tuple[LaunchPlan, Callable[[KernelSpec], Choices]]


class PlanCall(NamedTuple):
    """A plan, with the array in each slot that is not local, and the value of each input.

    For a rank's share of a plan, `link` gives what stands for the other ranks in one run.
    """

    plan: LaunchPlan
    arrays: Mapping[int, Any]
    inputs: Mapping[Scalar, Any]
    link: Callable[[], Link | None] = lambda: None


def make_job(plan: LaunchPlan, given: Mapping[int, Any], inputs: Mapping[Scalar, Any]) -> PlanCall:
    """A call of the plan on these arrays, with zeros for the results that were not given."""
    arrays, program = dict(given), plan.program
    for slot, buffer in enumerate(program.buffers):
        if buffer.role is Role.RESULT and slot not in arrays:
            arrays[slot] = allocate_buffer(buffer, program.device)
            arrays[slot][...] = 0
    return PlanCall(plan, arrays, inputs)


def plan_trials(job: PlanCall, vary: Callable[[Any], Variation], seed: int) -> Trials[int]:
    """The judge of a search on this call. `vary` says which plan and kernels a form stands for."""
    program, workspace = job.plan.program, Workspace()

    def make(form: Any, arrays: Mapping[int, Any]) -> Pending[Candidate]:
        plan, choose = vary(form)
        addresses = {slot: address(array) for slot, array in arrays.items()}
        inputs = [job.inputs[variable] for variable in plan.program.inputs]

        def run(executable: Executable) -> list[object]:
            finish = executable.run(addresses, inputs, job.link())
            return [finish.status, *finish.outputs]

        building = start_executable(plan, workspace, False, choose)
        return building.then(lambda executable: functools.partial(run, executable))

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
        is_exact=all(spec.strict and not spec.vector_math for spec in job.plan.specs()),
        seed=seed,
    )


def kernel_jobs(job: PlanCall) -> dict[KernelSpec, tuple[int, PlanCall]]:
    """Runs the plan once. For each kernel that ran, returns how often, and a job in which to time it."""
    program = job.plan.program
    launches: dict[KernelSpec, Launch] = {}
    notes: dict[tuple[KernelSpec, str], Scalar] = {}

    def note(spec: KernelSpec, name: str, dtype: DType) -> Scalar:
        return notes.setdefault((spec, name), Scalar(f"#note{len(notes)}", dtype))

    def noting(body: Iterable[Step]) -> Iterator[Step]:
        for step in body:
            if isinstance(step, Branch):
                step = replace(step, then=tuple(noting(step.then)), otherwise=tuple(noting(step.otherwise)))
            elif isinstance(step, Repeat):
                step = replace(step, body=tuple(noting(step.body)))
            for work in (task.work for task in step.tasks) if isinstance(step, Graph) else ():
                if isinstance(work, Launch):
                    count = note(work.spec, "#count", DType.INT64)
                    scalars = tuple((name, note(work.spec, name, atom.dtype)) for name, atom in work.scalars)
                    launches[work.spec] = replace(work, scalars=scalars)
                    yield Compute(count, build.binary(Op.ADD, count, build.literal(1, DType.INT64)))
                    yield from (Compute(notes[work.spec, name], atom) for name, atom in work.scalars)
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
        job.link(),
    )
    values: dict[Scalar, Any] = dict(zip(variables, finish.outputs, strict=True))
    whole = tuple(replace(b, role=Role.GIVEN) if b.role is Role.SCRATCH else b for b in buffers)

    def alone(launch: Launch) -> PlanCall:
        inputs = tuple(atom for _, atom in launch.scalars if isinstance(atom, Scalar))
        plan = make_plan(replace(survey, buffers=whole, inputs=inputs, outputs=(), body=(launch,)))
        return PlanCall(plan, {slot: arrays[slot] for slot in plan.slots()}, values)

    return {
        spec: (int(count), job if _needs_its_plan(spec) else alone(launch))
        for spec, launch in launches.items()
        if (count := values[notes[spec, "#count"]])
    }


def _needs_its_plan(spec: KernelSpec) -> bool:
    """Whether a kernel cannot be timed alone. A `while` might not end on what the plan leaves behind."""
    blocks = (block for member in spec.members for block in member.routine.stencil.blocks)
    return spec.is_windowed or any(isinstance(s, While) for block in blocks for s in statements(block.body))
