"""What `program.explain()` returns: one screen of text, with methods that give the detail."""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from stencilgen.building import graphs
from stencilgen.building.record_keys import plan_choices
from stencilgen.compiler.compose import compose
from stencilgen.compiler.merge_axes import kernel_domain
from stencilgen.compiler.pipeline import without_collection
from stencilgen.compiler.schedule.cost.estimate import expected_trips, runs_once
from stencilgen.errors import ArgumentError, counted, shown
from stencilgen.explain.calling_lines import CallingLines
from stencilgen.explain.files import output_path, write_file
from stencilgen.explain.forecast import ExpectedKernel, Forecast
from stencilgen.explain.fusion_text import why_apart
from stencilgen.explain.kernel_text import describe_kernel
from stencilgen.explain.launch_picture import draw_plans, draw_summary
from stencilgen.explain.limits import describe_limit
from stencilgen.explain.stencil_text import describe_graph
from stencilgen.explain.text import (
    MOST_ROWS,
    advice,
    listed,
    place,
    printable,
    section,
    short_place,
    short_title,
    sizes,
    table,
)
from stencilgen.ir.launches import Copies, Launch, effects
from stencilgen.ir.nodes import Literal, Scalar
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.program import Callback, LibraryCall, Repeat, Run, steps
from stencilgen.ir.span import Span
from stencilgen.programs.capture.segments import Obstacle
from stencilgen.programs.planning.scratch_advice import advise_scratch
from stencilgen.programs.running.compiled import CompiledSegment

_NOTABLE_GAIN, _NOTABLE_SHARE = 0.02, 0.2
_MOST_ARRAYS = 4


class ProgramReport(str):
    """Text that says where a program's time should go, and what to do. `kernel` and `full` give detail."""

    _forecast: Forecast
    _lines: CallingLines
    _work_arrays: list[str]

    @without_collection()
    def __new__(cls, name: str, segments: Sequence[CompiledSegment], obstacles: Sequence[Obstacle]) -> Self:
        forecast = Forecast(segments)
        all_steps = (step for segment in segments for step in steps(segment.captured.program.body))
        lines = CallingLines(
            (run.span, run.routine.stencil.span) for run in all_steps if isinstance(run, Run)
        )
        work_arrays, gain = _scratch_to_gain(name, segments)
        sections = [
            "\n".join(_heading(name, forecast)),
            section("Where the time goes, by the cost model", _rows(forecast.kernels, lines, MOST_ROWS)),
            advice(_advice(forecast, obstacles, work_arrays, gain)),
        ]
        report = super().__new__(cls, "\n\n".join(sections))
        report._forecast, report._lines, report._work_arrays = forecast, lines, work_arrays
        return report

    def kernel(self, which: int | str, *, ir: bool = False, sdfg: bool = False, code: bool = False) -> str:
        """The detail of the kernel with this number, or of each that holds the stencil of this name."""
        kernels = self._forecast.kernels
        numbers = [n for n, kernel in enumerate(kernels, 1) if which == n or which in _names(kernel)]
        if not numbers:
            hint = f"Give a number up to {len(kernels)}, or the name of a stencil that the program calls."
            raise ArgumentError(f"there is no kernel {shown(which)}", hint=hint)
        return "\n\n".join(self._detail(number, ir, sdfg, code) for number in numbers)

    @without_collection()
    def full(self, *, ir: bool = False, sdfg: bool = False, code: bool = False) -> str:
        """This text, and then the whole table, the launch plans and each kernel's detail."""
        kernels, sections = self._forecast.kernels, [str(self)]
        if len(kernels) > MOST_ROWS:
            sections.append(section("All kernels", _rows(kernels, self._lines, len(kernels))))
        if len(self._work_arrays) > _MOST_ARRAYS:
            sections.append(section("All arrays that would gain as scratch", self._work_arrays))
        sections += map(str, self._forecast.plans)
        sections += (self._detail(n, ir, sdfg, code) for n in range(1, len(kernels) + 1))
        return "\n\n".join(sections)

    def write_picture(self, file: str | os.PathLike[str], *, full: bool = False) -> None:
        """Writes the picture that Jupyter shows as SVG, or with `full` the launch graph of any size."""
        if (path := output_path(file)).suffix.lower() != ".svg":
            raise ArgumentError(f"cannot write a picture to {path}", hint="End its name in .svg.")
        picture = draw_plans(self._forecast.plans) if full else draw_summary(self._forecast)
        write_file(path, str(picture).encode())

    def __reduce__(self) -> Any:
        """A copy is only the text, since plans cannot be pickled."""
        return str, (str(self),)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    @functools.cached_property
    def _reasons(self) -> list[tuple[Span | None, str]]:
        # A rank's share is planned from another program than the captured one.
        programs = (segment.program for segment in self._forecast.segments if not segment.program.is_share)
        return [reason for program in programs for reason in why_apart(program, self._lines)]

    def _detail(self, number: int, ir: bool, sdfg: bool, code: bool) -> str:
        kernel = self._forecast.kernels[number - 1]
        places = (place(self._lines.choose(work.span, _definition(kernel))) for work in kernel.works)
        title = f"Kernel {number}: {printable(kernel.title)}"
        details = [f"{kernel.share:.0%} of the time, at {', '.join(dict.fromkeys(places))}"]
        if (spec := kernel.spec) is None:
            return section(title, details)

        calls = {work.span for work in kernel.works}
        if reasons := dict.fromkeys(reason for call, reason in self._reasons if call in calls):
            details.append(section("Why it ends there", reasons))
        if any(plan_choices(segment.program).split for segment in self._forecast.segments):
            details.append("The tuner found some of the program's calls to be faster apart.")
        source, lowered = compose(spec), self._forecast.lower(spec, kernel.device)
        details.append(describe_limit(source, lowered, kernel_domain(spec)))
        details += describe_kernel(source, lowered, kernel_domain(spec))
        if ir:
            details.append(section("IR, optimised", [format_stencil(lowered.stencil)]))
        if sdfg or code:
            with graphs.DACE_LOCK:
                graph = graphs.spec_graph(spec, lowered)
                details += describe_graph(graph, kernel.device, sdfg=sdfg, code=code)
        return section(title, details)


def _heading(name: str, forecast: Forecast) -> Iterator[str]:
    """What one call does, and what the shares take for granted."""
    kernels = [kernel for kernel in forecast.kernels if kernel.spec]
    calls = sum(kernel.launches * len(kernel.spec.members) for kernel in kernels if kernel.spec)
    launches = round(sum(kernel.launches for kernel in kernels))
    devices = " and ".join(dict.fromkeys(plan.program.device.name for plan in forecast.plans))
    yield (
        f"{printable(name)} on the {devices} makes {counted(round(calls), 'stencil call')}, "
        f"in {launches} {'launch' if launches == 1 else 'launches'} of {counted(len(kernels), 'kernel')}."
    )
    loops = [
        _trips(step, inputs)
        for plan, inputs in zip(forecast.plans, forecast.inputs, strict=True)
        for step in steps(plan.program.body)
        if isinstance(step, Repeat) and not runs_once(step)
    ]
    if loops:
        yield f"That takes the trips of its loops to be {listed(loops, 2)}."
    all_steps = (step for plan in forecast.plans for step in steps(plan.program.body))
    if called := {f"`{printable(s.name)}`": None for s in all_steps if isinstance(s, Callback | LibraryCall)}:
        yield f"It also calls {listed(list(called), 3)}, whose time only a profile shows."
    if len(forecast.plans) > 1:
        yield f"It has {len(forecast.plans)} plans with Python between them, and each is counted once."


def _trips(loop: Repeat, inputs: Mapping[Scalar, Any]) -> str:
    is_known = isinstance(loop.trips, Literal) or loop.trips in inputs
    trips = expected_trips(loop, inputs) * loop.period
    count = f"{trips} (a guess)" if not is_known else f"about {trips}" if loop.period > 1 else trips
    return f"{count} at {short_place(loop.span)}"


def _rows(kernels: Sequence[ExpectedKernel], lines: CallingLines, most: int) -> list[str]:
    """The table of the slowest kernels, and one row for the rest."""
    rows = [("", "kernel", "at", "domain", "launches", "share")]
    for number, kernel in enumerate(kernels[:most], 1):
        at = short_place(lines.choose(kernel.works[0].span, _definition(kernel)))
        domain = sizes(kernel.spec.domain) if kernel.spec else ""
        rows.append((str(number), short_title(kernel.title), at, domain, *_totals([kernel])))
    if rest := kernels[most:]:
        rows.append(("", f"{len(rest)} more", "", "", *_totals(rest)))
    return table(rows, right=(0, 4, 5))


def _totals(kernels: Sequence[ExpectedKernel]) -> tuple[str, str]:
    launches = sum(each.launches for each in kernels)  # of which a branch has halves
    return f"{round(launches) if launches > 1 else launches:.9g}", f"{sum(k.share for k in kernels):.0%}"


def _advice(
    forecast: Forecast, obstacles: Sequence[Obstacle], work_arrays: Sequence[str], gain: float
) -> Iterator[str]:
    if obstacles:
        span, reason = obstacles[0]
        yield (
            f"Python runs {counted(len(obstacles), 'statement')}, and nothing fuses across one. "
            f"`report()` lists them. The first is at {short_place(span)}: {printable(reason)}."
        )
    if work_arrays:
        arrays = listed(work_arrays, _MOST_ARRAYS)
        yield (
            f"If nothing needs {arrays} after a call, `stencilgen.scratch` "
            f"would save {gain:.0%} of the plan's memory traffic."
        )
    copies = sum(kernel.share for kernel in forecast.kernels if isinstance(kernel.works[0], Copies))
    if copies >= _NOTABLE_SHARE:
        yield f"Copies take {copies:.0%}. Where you copy a whole array, try a swap: `a, b = b, a`."
    for number, kernel in enumerate(forecast.kernels, 1):
        if isinstance(kernel.works[0], Launch):
            yield f"For detail, ask this report for `.kernel({number})` or `.full()`."
            break
    yield "`stencilgen.profile()` measures the times, and `tune()` searches for a faster plan."


def _scratch_to_gain(function_name: str, segments: Sequence[CompiledSegment]) -> tuple[list[str], float]:
    """The arrays that are worth marking as scratch, and the share of their plan's traffic that this saves.

    Only the segment that ends the function can gain, since a callback may look at any array.
    """
    for segment in segments:
        captured, program = segment.captured, segment.program
        if captured.returns and program.name == function_name and not program.is_share:
            # An array that is only written is a result, and no work array.
            read = {part.slot for step in steps(program.body) for part in effects(step).reads}
            arrays = dict.fromkeys(read & captured.arrays.keys())
            found = advise_scratch(program, arrays, captured.kept, plan_choices(program))
            gain = 1 - found.bytes_after / found.bytes_before if found.candidates else 0
            if gain >= _NOTABLE_GAIN:
                return [f"`{printable(each.name)}`" for each in found.candidates], gain
    return [], 0


def _names(kernel: ExpectedKernel) -> list[str]:
    return [member.routine.stencil.name for member in kernel.spec.members] if kernel.spec else []


def _definition(kernel: ExpectedKernel) -> Span | None:
    """That of its last stencil, whose call is the kernel's place."""
    return kernel.spec.members[-1].routine.stencil.span if kernel.spec else None
