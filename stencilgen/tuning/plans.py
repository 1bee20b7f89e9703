"""Tunes a program's plan: first what is fused and tiled, and then each of the kernels that this leaves."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from stencilgen.building import records
from stencilgen.building.executables import lower_kernel
from stencilgen.building.record_keys import kernel_choices, plan_choices, plan_key, spec_key
from stencilgen.building.workers.cores import job_count
from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.merge_axes import kernel_domain
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule import plan_choices as planner
from stencilgen.compiler.schedule.cost.estimate import expected_seconds, plan_seconds
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.ir.launches import KernelSpec
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import ProgramIR, Run, steps
from stencilgen.programs.planning.pipeline import plan_program, ready_to_fuse
from stencilgen.runtime.plans.executable import Link
from stencilgen.tuning.hardware import find_hardware
from stencilgen.tuning.kernels import kernel_search
from stencilgen.tuning.plan_trials import PlanCall, Variation, kernel_jobs, make_job, plan_trials
from stencilgen.tuning.search import BeamSearch
from stencilgen.tuning.session import LOCK, Tuning, changed, run_search, was_tuned

_PLAN_SHARE, _KERNEL_SHARE = 0.45, 0.45
"""Of the budget. The rest goes to timing the result."""
_LEAST_SECONDS = 4.0
"""For one kernel. Less would go mostly to building its default."""


class _Planned(NamedTuple):
    choices: PlanChoices
    plan: LaunchPlan


def tune_plan(
    program: ProgramIR,
    given: Mapping[int, Any],
    inputs: Mapping[Scalar, Any],
    link: Callable[[], Link | None],
    deadline: float,
    seed: int = 0,
    only_once: bool = False,
) -> Tuning:
    """Searches until `deadline`, and records what wins. With `only_once`, a tuned plan is left alone."""
    with LOCK:
        folder = records.folder_of({})
        if only_once and was_tuned(folder, plan_key(program), PlanChoices):
            return Tuning(program.name)
        hardware = find_hardware(program.device, {})
        started = time.monotonic()
        job = make_job(plan_program(program, planner.DEFAULTS), given, inputs)._replace(link=link)
        until = started + (deadline - started) * _PLAN_SHARE
        search = _plan_search(program, job, hardware, seed)
        results = [run_search(search, program.name, planner.DEFAULTS, folder, plan_key(program), until)]
        best = job._replace(plan=plan_program(program, plan_choices(program)))
        until = started + (deadline - started) * (_PLAN_SHARE + _KERNEL_SHARE)
        results += _tune_kernels(best, hardware, until - 2 * search.seconds, seed)
        changes = tuple(f"{each.name}: {change}" for each in results for change in each.changes)
        speedup = results[0].speedup
        if any(each.changes for each in results[1:]):
            trials = plan_trials(job, lambda variation: variation, seed)
            rivals = (job.plan, lambda spec: choices.DEFAULTS), (best.plan, kernel_choices(program.device))
            race = trials.race([trials.build(rival).result() for rival in rivals], 15, deadline)
            speedup = race.ratio(0, 1) if race.rounds else speedup
        tried = sum(each.tried for each in results)
        return Tuning(program.name, search.seconds / speedup, speedup, changes, tried)


def _plan_search(
    program: ProgramIR, job: PlanCall, hardware: Machine, seed: int
) -> BeamSearch[PlanChoices, _Planned]:
    """The search over what is fused, split and tiled in time."""
    choose = kernel_choices(program.device)
    lower = functools.cache(lambda spec: lower_kernel(spec, program.device, choose(spec)))
    calls = sum(isinstance(step, Run) for step in steps(ready_to_fuse(program).body))

    def clean(chosen: PlanChoices) -> tuple[str, _Planned]:
        plan = plan_program(program, chosen)
        return plan.fingerprint, _Planned(chosen, plan)

    def flips(name: str, other: str) -> Callable[[_Planned], Iterable[tuple[str, PlanChoices]]]:
        def changes(chosen: PlanChoices) -> Iterator[dict[str, Any]]:
            for number in range(calls):
                yield {
                    name: tuple(sorted({*getattr(chosen, name), number})),
                    other: tuple(n for n in getattr(chosen, other) if n != number),
                }

        return lambda form: changed(form.choices, changes(form.choices))

    def among(name: str, *values: int) -> Callable[[_Planned], Iterable[tuple[str, PlanChoices]]]:
        return lambda form: changed(form.choices, ({name: value} for value in values))

    moves = {"fuse": flips("fused", "split"), "split": flips("split", "fused")}
    if program.device is Device.CPU:
        moves["time tiling"] = among("tile_steps", 8, 4, 16, 0, 12, 6, 2)
        moves["time tiles' width"] = among("tile_rows", 8, 16, 32, 2, 64)
        moves["time tiles' advance"] = among("tile_levels", 4, 1, 8, 2)
        moves["chains' levels"] = among("chain_levels", 0, 1, 4)
    trials = plan_trials(job, lambda form: (form.plan, choose), seed)
    return BeamSearch(
        moves, clean, lambda form: plan_seconds(form.plan, lower, hardware), trials, seed, job_count()
    )


def _tune_kernels(job: PlanCall, hardware: Machine, deadline: float, seed: int) -> Iterator[Tuning]:
    """Tunes the plan's kernels, from the most expensive, each with its share of the time that is left."""
    device = job.plan.program.device
    if time.monotonic() > deadline:
        return
    jobs = kernel_jobs(job)
    groups: dict[records.RecordKey, tuple[float, KernelSpec]] = {}
    for spec, (count, _) in jobs.items():
        if time.monotonic() > deadline:
            return
        lowered, key = lower_kernel(spec, device, choices.DEFAULTS), spec_key(spec, device)
        if lowered.kernels:
            seconds, first = groups.get(key, (0.0, spec))
            groups[key] = seconds + count * expected_seconds(lowered, kernel_domain(spec), hardware), first
    left = sum(seconds for seconds, _ in groups.values())
    for key, (seconds, spec) in sorted(groups.items(), key=lambda item: -item[1][0]):
        if (now := time.monotonic()) + _LEAST_SECONDS / 4 > deadline:
            return
        until = min(deadline, now + max(_LEAST_SECONDS, (deadline - now) * seconds / left))
        own, left = jobs[spec][1], left - seconds
        trials = plan_trials(own, functools.partial(_varied, own.plan, spec), seed)
        lower = functools.partial(lower_kernel, spec, device)
        search = kernel_search(lower, kernel_domain(spec), device, hardware, trials, seed)
        yield run_search(search, spec.name, choices.DEFAULTS, records.folder_of({}), key, until)


def _varied(plan: LaunchPlan, varied: KernelSpec, lowered: Lowered) -> Variation:
    """The plan, with one of its kernels scheduled as `lowered` is."""
    choose = kernel_choices(plan.program.device)
    return plan, lambda spec: lowered.target.choices if spec == varied else choose(spec)
