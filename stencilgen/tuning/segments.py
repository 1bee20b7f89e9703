"""Tunes the compiled segments of a program, on the data of their latest calls."""

import math
import time
import warnings
from collections.abc import Sequence
from typing import Any

from stencilgen.ir.program import ProgramIR, Run, steps
from stencilgen.programs.running.compiled import CompiledSegment
from stencilgen.runtime.arrays.memory import is_plain_array
from stencilgen.tuning.session import Tuning, automatic_budget, combined, deadline_after


def tune_segments(
    name: str, segments: Sequence[CompiledSegment], deadline: float, seed: int = 0, only_once: bool = False
) -> Tuning:
    """Tunes each in turn, for a share of the time that is left, by the points that its calls cover."""
    from stencilgen.tuning.plans import tune_plan

    jobs = [(segment, data) for segment in segments if (data := segment.trial_data())]
    sizes = [max(_points(segment.program), 1) for segment, _ in jobs]
    results: list[Tuning] = []
    for number, (segment, data) in enumerate(jobs):
        now = time.monotonic()
        if now < deadline or not results:
            share = sizes[number] / sum(sizes[number:])
            results.append(tune_plan(segment.program, *data, now + (deadline - now) * share, seed, only_once))
    for segment, _ in jobs:
        segment.end_tuning()
    return combined(name, results)


def _points(program: ProgramIR) -> int:
    return sum(math.prod(step.domain) for step in steps(program.body) if isinstance(step, Run))


def tune_automatically(segment: CompiledSegment, values: Sequence[Any]) -> None:
    """Tunes a segment that is about to be built, if the environment asks for that."""
    # A rank builds its plans unknown to the others, which would have to take part.
    if (budget := automatic_budget()) and not segment.captured.distribution:
        segment.remember(values)
        tune_segments("", [segment], deadline_after(budget), only_once=True)


def warn_of_other_arrays(segments: Sequence[CompiledSegment], arguments: Sequence[Any]) -> None:
    """Warns if `tune` is given arrays of new shapes: with callbacks, it takes those of earlier calls."""
    shapes = {each.shape for each in arguments if is_plain_array(each) and each.ndim}
    is_new = shapes and shapes.isdisjoint(buffer.shape for segment in segments for buffer in segment.given)
    if is_new or all(segment.has_lost_data for segment in segments):
        message = "this program has callbacks, and is not tuned for these arrays: call it with them first"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
