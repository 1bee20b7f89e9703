"""The time that a kernel or a whole plan is expected to take, and the choice among schedules by it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.merge_axes import kernel_domain
from stencilgen.compiler.schedule.cost.cpu import CpuModel
from stencilgen.compiler.schedule.cost.gpu import gpu_seconds
from stencilgen.compiler.schedule.cost.roofline import roofline_seconds
from stencilgen.compiler.schedule.cost.work import operand_bytes, transfer_work
from stencilgen.compiler.schedule.kernel import CpuSchedule
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.ir.launches import ChainLink, Copies, Graph, KernelSpec, Launch
from stencilgen.ir.nodes import Domain, K, Literal, Scalar
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Branch, Leave, Reduce, Repeat, Step

_CLEAR_GAIN = 1.25
"""The model cannot tell smaller differences between two schedules of one stencil."""
_USUAL_TRIPS = 10
_WINDOW_SECONDS = 1e-7
"""What starting a kernel on one time tile, or on some levels of a chain, takes."""


def expected_seconds(
    lowered: Lowered, domain: Domain, machine: Machine, resident: float = 0, is_chained: bool = False
) -> float:
    """The time of one call.

    `resident` is the bytes that pass between two uses of an operand's element: by default, the call's own.
    """
    seconds = 0.0
    for kernel in lowered.kernels:
        between = resident or operand_bytes(kernel, domain)
        if isinstance(kernel.schedule, CpuSchedule):
            seconds += CpuModel(kernel, kernel.schedule, domain, machine).seconds(between, is_chained)
        else:
            seconds += gpu_seconds(kernel, domain, machine, between)
    return seconds


def cheapest(candidates: list[Lowered]) -> Lowered:
    """Chooses a default schedule. The first is the usual best, and stays unless another is clearly faster."""
    usual, *others = candidates

    def seconds(lowered: Lowered) -> float:
        expected = expected_seconds(lowered, usual.target.planned_domain, usual.target.machine)
        return expected if lowered is usual else expected * _CLEAR_GAIN

    return min(candidates, key=seconds) if others else usual


class TaskTime(NamedTuple):
    """How often a task is expected to run in one run of its plan, and the seconds of all those times."""

    work: Launch | Copies | Reduce
    runs: float
    seconds: float


def plan_seconds(plan: LaunchPlan, lower: Callable[[KernelSpec], Lowered], machine: Machine) -> float:
    """The time of one run of a plan."""
    return machine.launch + sum(task.seconds for task in task_times(plan, lower, machine, {}))


def task_times(
    plan: LaunchPlan, lower: Callable[[KernelSpec], Lowered], machine: Machine, inputs: Mapping[Scalar, Any]
) -> Iterator[TaskTime]:
    """The time of each task, if each branch is taken half the time. `inputs` may tell the loops' trips."""
    buffers = plan.program.buffers
    resident = sum(abs(buffers[slot].bytes) for slot in plan.slots())

    def seconds(task: Launch | Copies | Reduce) -> float:
        if isinstance(task, Launch):
            return _launch_seconds(task, lower(task.spec), machine, resident)
        work = transfer_work(task, buffers)
        return roofline_seconds(machine, [work.read + 2 * work.written])  # a written line is read first

    def visit(body: Iterable[Step], runs: float) -> Iterator[TaskTime]:
        for step in body:
            if isinstance(step, Graph):
                works = (task.work for task in step.tasks if task.work)
                yield from (TaskTime(work, runs, runs * seconds(work)) for work in works)
            elif isinstance(step, Branch):
                yield from visit(step.then + step.otherwise, runs / 2)
            elif isinstance(step, Repeat):
                yield from visit(step.body, runs * expected_trips(step, inputs))

    return visit(plan.program.body, 1)


def expected_trips(loop: Repeat, inputs: Mapping[Scalar, Any]) -> int:
    """The trips of a loop if they are a constant or among the `inputs`, and else a guess."""
    guess = math.ceil(_USUAL_TRIPS / loop.period)
    if loop.trips is None:
        return 1 if runs_once(loop) else guess
    trips = loop.trips.value if isinstance(loop.trips, Literal) else inputs.get(loop.trips, guess)
    return max(int(trips), 0)


def runs_once(loop: Repeat) -> bool:
    """Whether it is a loop only so that its steps can leave it early."""
    return loop.trips is None and any(isinstance(step, Leave) for step in loop.body)


def _launch_seconds(launch: Launch, lowered: Lowered, machine: Machine, resident: int) -> float:
    """The time of one launch. In time tiles, only the first of a tile's steps waits for memory."""
    domain, tiles = kernel_domain(launch.spec), launch.tiles
    if launch.link:
        return _chained_seconds(launch.link, lowered, domain, machine, resident)
    untiled = expected_seconds(lowered, domain, machine, resident)
    if tiles is None:
        return untiled
    rows = tiles.rows + tiles.reach * (tiles.steps - 1)
    windows = max(1, domain[tiles.across] / rows)
    share = 1 / windows
    if tiles.along is not None:
        windows *= math.ceil(domain[tiles.along] / tiles.levels)
        share *= min(1, (2 * tiles.steps * tiles.lag + tiles.levels) / domain[tiles.along])
    held = share * machine.workers * sum(operand_bytes(kernel, domain) for kernel in lowered.kernels)
    in_cache = expected_seconds(lowered, domain, machine, held)
    return in_cache + (untiled - in_cache) / tiles.steps + windows * _WINDOW_SECONDS / machine.workers


def _chained_seconds(
    link: ChainLink, lowered: Lowered, domain: Domain, machine: Machine, resident: int
) -> float:
    """The time of a launch in a chain, whose threads start once for all of its kernels."""
    windows = math.ceil(domain[K] / link.levels)
    seconds = expected_seconds(lowered, domain, machine, resident, is_chained=True)
    return seconds - machine.launch * (not link.is_last) + windows * _WINDOW_SECONDS / machine.workers
