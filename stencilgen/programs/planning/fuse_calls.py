"""Fuses a program's stencil calls into kernels, so that arrays between them stay out of memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stencilgen.compiler.analysis.buffer_overlap import any_overlap
from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.ir.launches import effects, variables_read, variables_set
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import BufferPart, ProgramIR, Run, Step, steps
from stencilgen.programs.planning.cost import is_worth_fusing
from stencilgen.programs.planning.groups import Group, Grouper
from stencilgen.programs.planning.launches import make_launch
from stencilgen.programs.planning.liveness import Live, rewrite_backward

_FURTHEST = 32
"""Steps that a call may move past."""
_MOST_TRIALS = 4


@dataclass
class _PlacedStep:
    """A step or a group, with what is live after it."""

    content: Step | Group
    live: Live
    reads: list[BufferPart]
    writes: list[BufferPart]
    sets: set[Scalar]


Witness = Callable[[Run, Step | Group | None, Live], None]
"""Is told of each obstacle that a call meets, with what is live after that, and of None once it is fused."""


def fuse_calls(
    program: ProgramIR,
    choices: PlanChoices,
    witness: Witness = lambda *_: None,
    target: Machine | None = None,
    numbered: ProgramIR | None = None,
) -> ProgramIR:
    """f(a, t); g(t, b); h(a, c)  ->  one kernel, in which `t` is a temporary if nothing reads it later

    Works backward. Each call moves down to the nearest group that it is legal and worth while to join.
    `numbered` has the calls that the choices count, if some of them are no longer in the program.
    """
    grouper = Grouper(program.buffers)
    runs = (step for step in steps((numbered or program).body) if isinstance(step, Run))
    numbers = {id(run): n for n, run in enumerate(runs)}

    def sink(run: Run, alone: Group, entries: list[_PlacedStep]) -> bool:
        """Moves a call down into the nearest group that takes it. False if there is none."""
        if numbers[id(run)] in choices.split:
            return False
        is_forced = numbers[id(run)] in choices.fused
        reads, writes, _ = effects(run)
        used, trials = {program.buffers[part.slot].memory for part in (*reads, *writes)}, 0
        for passed, entry in enumerate(reversed(entries[-_FURTHEST:])):
            is_related = any(program.buffers[p.slot].memory in used for p in (*entry.reads, *entry.writes))
            if isinstance(entry.content, Group) and is_related:
                fused = grouper.prepended(run, entry.content, entry.live)
                if fused and (
                    is_forced or is_worth_fusing(alone, entry.content, fused, program.device, target)
                ):
                    entry.content = fused
                    entry.reads += reads
                    entry.writes += writes
                    for earlier in entries[len(entries) - passed :]:
                        earlier.live.add(reads)
                    witness(run, None, entry.live)
                    return True
                witness(run, entry.content, entry.live)
                trials += 1
            is_last = trials == _MOST_TRIALS or entry.sets & variables_read(run)
            hazards = ((writes, entry.reads), (writes, entry.writes), (reads, entry.writes))
            if is_last or (is_related and any(any_overlap(program.buffers, *each) for each in hazards)):
                witness(run, entry.content, entry.live)
                return False
        return False

    def fuse(straight: Sequence[Step], live: Live) -> Sequence[Step]:
        entries: list[_PlacedStep] = []  # from the last to run
        for step in reversed(straight):
            content = grouper.alone(step, live) if isinstance(step, Run) else step
            if not (isinstance(step, Run) and isinstance(content, Group) and sink(step, content, entries)):
                reads, writes, _ = effects(step)
                entries.append(
                    _PlacedStep(content, live.copy(), list(reads), list(writes), variables_set(step))
                )
            live.step_back(step)
        contents = (entry.content for entry in reversed(entries))
        return [make_launch(each, program.buffers) if isinstance(each, Group) else each for each in contents]

    return rewrite_backward(program, fuse)
