"""The keys of tuning records, and the choices that a build takes from them."""

import functools
from collections.abc import Callable

from stencilgen import pipeline
from stencilgen.analysis.footprint import Domain
from stencilgen.building import records
from stencilgen.ir.program import Program, Repeat, Routine, Run, steps
from stencilgen.modes import Device
from stencilgen.planning import choices as planner
from stencilgen.planning.choices import PlanChoices
from stencilgen.planning.work import Recipe
from stencilgen.schedule import choices
from stencilgen.schedule.choices import Choices


def stencil_key(routine: Routine, order: tuple[int, ...], domain: Domain, device: Device) -> records.Key:
    return records.make_key("kernel", [routine.key, routine.strict, order], domain, device)


def recipe_key(recipe: Recipe, device: Device) -> records.Key:
    """A kernel that is just one stencil shares that stencil's record."""
    order = pipeline.recipe_order(recipe)
    if len(recipe.members) == 1 and not recipe.temporaries and not recipe.is_windowed:
        return stencil_key(recipe.members[0].routine, order, recipe.domain, device)
    members = [(member.routine.key, member.shift, sorted(member.fields)) for member in recipe.members]
    content = [members, sorted(field.name for field in recipe.temporaries), recipe.is_windowed]
    return records.make_key("kernel", [content, recipe.strict, order], recipe.domain, device)


def plan_key(program: Program) -> records.Key:
    runs = [step for step in steps(program.body) if isinstance(step, Run)]
    # In the order of use, since a bundle's capture meets the arrays in another order than a call's.
    slots = list(dict.fromkeys(operand.view.slot for run in runs for operand in run.operands))
    calls = [(run.routine.key, [slots.index(operand.view.slot) for operand in run.operands]) for run in runs]
    loops = [
        sum(isinstance(s, Run) for s in steps(x.body)) for x in steps(program.body) if isinstance(x, Repeat)
    ]
    buffers = (program.buffers[slot] for slot in slots)
    orders = [sorted(range(len(b.strides)), key=lambda n: abs(b.strides[n])) for b in buffers]
    largest = [max(sizes) for sizes in zip((1, 1, 1), *(run.domain for run in runs), strict=True)]
    return records.make_key("plan", [calls, loops, orders], largest, program.device)


def kernel_choices(device: Device) -> Callable[[Recipe], Choices]:
    folder = records.folder_of({})
    return lambda recipe: (
        records.find(folder, functools.partial(recipe_key, recipe, device), Choices) or choices.DEFAULTS
    )


def plan_choices(program: Program) -> PlanChoices:
    return records.find(records.folder_of({}), lambda: plan_key(program), PlanChoices) or planner.DEFAULTS
