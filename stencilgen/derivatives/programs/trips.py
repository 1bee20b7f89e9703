"""Takes the jumps out of a loop's body, so that one trip is a sequence of steps that can be reversed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.ir import build
from stencilgen.ir.program import Branch, Compute, Leave, Step
from stencilgen.ir.types import DType


def without_leaving(body: Sequence[Step], writer: StepWriter) -> tuple[Step, ...]:
    """One trip of a loop, in which a flag skips what would follow a `Leave`."""
    has_left = writer.allocator.variable("has_left", DType.BOOL)

    def rewritten(some: Sequence[Step]) -> tuple[Step, ...]:
        for place, step in enumerate(some):
            if isinstance(step, Leave):
                return *some[:place], Compute(has_left, build.literal(True, DType.BOOL), span=step.span)
            if isinstance(step, Branch) and _may_leave([step]):
                rest = tuple(some[place + 1 :])
                if surely_leaves(step.then) or surely_leaves(step.otherwise):
                    then, otherwise = (rewritten((*arm, *rest)) for arm in (step.then, step.otherwise))
                    return *some[:place], replace(step, then=then, otherwise=otherwise)
                step = replace(step, then=rewritten(step.then), otherwise=rewritten(step.otherwise))
                return *some[:place], step, Branch(has_left, (), rewritten(rest), span=step.span)
        return tuple(some)

    return (Compute(has_left, build.literal(False, DType.BOOL)), *rewritten(body))


def _may_leave(body: Iterable[Step]) -> bool:
    arms = (step.then + step.otherwise for step in body if isinstance(step, Branch))
    return surely_leaves(body) or any(map(_may_leave, arms))


def surely_leaves(body: Iterable[Step]) -> bool:
    return any(isinstance(step, Leave) for step in body)
