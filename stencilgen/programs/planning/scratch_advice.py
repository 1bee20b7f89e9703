"""Finds the arrays that a program could treat as scratch, and the memory traffic that this would save."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.errors import counted
from stencilgen.ir.boxes import volume
from stencilgen.ir.launches import effects
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import ProgramIR, Role, Step
from stencilgen.programs.planning.leftovers import needed_scratch
from stencilgen.programs.planning.pipeline import plan_program

_MOST_SHOWN = 20


@dataclass(frozen=True)
class ScratchCandidate:
    """An array that the program writes before it reads it, and whose mark would save so many bytes."""

    name: str
    array: Any = field(repr=False, compare=False)
    saved_bytes: int


@dataclass(frozen=True)
class ScratchAdvice:
    """The candidates, from the best, and the plan's traffic and tasks as it is and with all of them marked.

    Bytes and tasks count each step of the plan once, however often a loop repeats it.
    """

    candidates: tuple[ScratchCandidate, ...]
    bytes_before: int
    bytes_after: int
    tasks_before: int
    tasks_after: int

    def __str__(self) -> str:
        if not self.candidates:
            return "No further array would save memory traffic as scratch."
        share = 1 - self.bytes_after / self.bytes_before
        fewer = self.tasks_before - self.tasks_after
        shown = self.candidates[:_MOST_SHOWN]
        width = max(len(each.name) for each in shown)
        lines = [
            f"{counted(len(self.candidates), 'array')} could be scratch. That saves {share:.0%} of the "
            f"plan's {_size(self.bytes_before)} of memory traffic, and {fewer} of its "
            f"{counted(self.tasks_before, 'task')}.",
            *(f"  {each.name:{width}}  {_size(each.saved_bytes):>9}" for each in shown),
        ]
        if hidden := len(self.candidates) - len(shown):
            lines.append(f"  and {hidden} more, in `candidates`")
        return "\n".join([*lines, "Mark only those that nothing reads once the program has returned."])


def advise_scratch(
    program: ProgramIR,
    arrays: Mapping[int, Any],
    kept: Collection[int],
    choices: PlanChoices,
    names: Mapping[int, str] | None = None,
) -> ScratchAdvice:
    """Plans the program as it is, and as if the caller's `arrays` were marked, but for the `kept` slots."""
    names = names or {slot: program.buffers[slot].name for slot in arrays}
    unmarked = {slot for slot in arrays if program.buffers[slot].role is Role.GIVEN and slot not in kept}
    before = plan_program(program, choices)
    chosen = unmarked - needed_scratch(_marked(program, unmarked))
    while True:  # until only those are marked that save something
        after = plan_program(_marked(program, chosen), choices) if chosen else before
        saved = _traffic(before) - _traffic(after)
        useful = chosen & saved.keys()
        useful -= needed_scratch(_marked(program, useful))
        if useful == chosen:
            break
        chosen = useful

    ranked = sorted(chosen, key=lambda slot: (-saved[slot], slot))
    candidates = (ScratchCandidate(names[n], arrays[n], saved[n]) for n in ranked)
    bytes_before, bytes_after = (_traffic(plan).total() for plan in (before, after))
    tasks_before, tasks_after = (len(_work_in(plan)) for plan in (before, after))
    return ScratchAdvice(tuple(candidates), bytes_before, bytes_after, tasks_before, tasks_after)


def _marked(program: ProgramIR, slots: Collection[int]) -> ProgramIR:
    buffers = (replace(b, role=Role.SCRATCH) if n in slots else b for n, b in enumerate(program.buffers))
    return replace(program, buffers=tuple(buffers))


def _work_in(plan: LaunchPlan) -> list[Step]:
    return [task.work for graph in plan.graphs() for task in graph.tasks if task.work]


def _traffic(plan: LaunchPlan) -> Counter[int]:
    """The bytes that are read and written in each slot. A plan may have more slots than its program had."""
    traffic = Counter[int]()
    for reads, writes, _ in map(effects, _work_in(plan)):
        for slot, box in (*reads, *writes):
            traffic[slot] += volume(box) * plan.program.buffers[slot].dtype.size
    return traffic


def _size(count: int) -> str:
    power = min(3, (len(str(count)) - 1) // 3)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB')[power]}"
