"""`stencilgen.profile()`: times kernels, and shows them as a table, a timeline or a roofline plot."""

import functools
import os
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from stencilgen.building import records
from stencilgen.building.toolchain.compiler import find_compiler
from stencilgen.compiler import pipeline
from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.schedule.cost.work import KernelWork
from stencilgen.errors import ArgumentError
from stencilgen.explain import roofline, trace
from stencilgen.explain.calling_lines import CallingLines
from stencilgen.explain.files import output_path, write_file
from stencilgen.explain.kernel_profile import KernelProfile
from stencilgen.explain.profile_text import describe_profile
from stencilgen.explain.text import MOST_ROWS
from stencilgen.explain.work import stencil_work, task_work
from stencilgen.ir.launches import Launch, title_of
from stencilgen.ir.modes import Device
from stencilgen.ir.span import Span
from stencilgen.runtime import recording
from stencilgen.runtime.recording import HostJob, PlanJob, RecordedJob, StencilJob
from stencilgen.runtime.runners.base import Runner
from stencilgen.tuning.hardware import find_hardware


class _Row(NamedTuple):
    name: str
    file: str
    line: int
    device: Device


def profile() -> "Profile":
    """Times the kernels that run inside a `with` block, on any thread. `print` shows the result."""
    return Profile()


class Profile:
    """The times of the kernels that ran inside it. It may be entered again, and then adds to them."""

    def __init__(self) -> None:
        self._recorder, self._seconds, self._started = recording.Recorder(), 0.0, 0.0

    def __enter__(self) -> Self:
        if self._recorder in recording.active:
            raise ArgumentError("this profile is open already", hint="Make another with `profile()`.")
        recording.active.append(self._recorder)
        _drop_fast_paths()
        self._started = recording.now()
        return self

    def __exit__(self, *_: object) -> None:
        if self._recorder in recording.active:  # which it is not in a forked child
            self._seconds += recording.now() - self._started
            recording.active.remove(self._recorder)
        _drop_fast_paths()

    @property
    @pipeline.without_collection()
    def kernels(self) -> list[KernelProfile]:
        """A row for each kernel, the slowest in total first. A machine's first use measures its bandwidth."""
        with self._recorder.lock:
            totals = dict(self._recorder.totals)
        jobs: dict[_Row, list[RecordedJob]] = {}
        for job in totals:
            jobs.setdefault(_row(job), []).append(job)
        machines = _machines(row.device for row in jobs)
        lines = CallingLines(map(_spans, totals))
        kernels = []
        for row, own in jobs.items():
            works = [(totals[job][0], _work(job)) for job in own]
            seconds = max(sum(totals[job][1] for job in own), 1e-9)  # a clock may be too coarse
            moved = sum(calls * (work.read + work.written) for calls, work in works)
            flops = sum(calls * work.flops for calls, work in works)
            share = moved / seconds / machines[row.device].bandwidths[-1] if row.device in machines else None
            on_host = own[0] if isinstance(own[0], HostJob) else None
            kinds = (on_host.is_between_ranks, not on_host.is_between_ranks) if on_host else (False, False)
            count = sum(calls for calls, _ in works)
            at, is_in_program = lines.choose(*_spans(own[0])), not isinstance(own[0], StencilJob)
            kernels.append(
                KernelProfile(*row, count, seconds, moved, flops, share, at, is_in_program, *kinds)
            )
        return sorted(kernels, key=lambda kernel: -kernel.seconds)

    def __str__(self) -> str:
        return self._text(MOST_ROWS)

    def full(self) -> str:
        """The report with a row for every kernel. `str` has only the slowest."""
        return self._text(None)

    def _text(self, most_rows: int | None) -> str:
        if not (kernels := self.kernels):
            return "No kernel has run in this profile."
        elapsed = self._seconds
        if self._recorder in recording.active:
            elapsed += recording.now() - self._started
        machines = _machines(each.device for each in kernels)
        return describe_profile(kernels, machines, elapsed, most_rows or len(kernels))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def write_trace(self, file: str | os.PathLike[str]) -> None:
        """Writes the timeline as JSON, which Perfetto opens."""
        path, row = output_path(file), functools.cache(_row)
        with self._recorder.lock:
            slices, calls = list(self._recorder.slices), sum(n for n, _ in self._recorder.totals.values())
        events = []
        for job, thread, start, end in slices:
            is_tiled = isinstance(job, PlanJob) and bool(job.tiled_with)
            events.append(trace.Slice(*row(job), thread, start, end, is_tiled))
        write_file(path, trace.to_json(events, left_out=calls - len(slices)).encode())

    def write_roofline(self, file: str | os.PathLike[str]) -> None:
        """Plots each kernel's speed against its flops a byte, as PNG, SVG or PDF. It needs Matplotlib."""
        path = output_path(file)
        kind, kernels = roofline.check_format(path), self.kernels
        write_file(path, roofline.plot(kernels, _machines(each.device for each in kernels), kind))


def _drop_fast_paths() -> None:
    """Makes runners forget their calls. The next is prepared anew, and timed if a profile is open."""
    for follower in list(records.followers):
        if isinstance(follower, Runner):
            follower.forget()


def _row(job: RecordedJob) -> _Row:
    if isinstance(job, StencilJob):
        return _Row(job.interface.stencil.name, job.file, job.line, job.device)
    if isinstance(job, HostJob):
        return _Row(job.name, job.span.file, job.span.line, job.device)
    works = job.tiled_with or (job.work,)
    name = ", ".join(dict.fromkeys(map(title_of, works))) + " in time tiles" * bool(job.tiled_with)
    span = _spans(job)[0] or Span("?", 0, 0, 0)
    return _Row(name, span.file, span.line, job.program.device)


def _spans(job: RecordedJob) -> tuple[Span | None, Span | None]:
    """Where a job was called, and where its stencil, or the last of them, is defined."""
    if isinstance(job, StencilJob):
        return Span(job.file, job.line, 0, 0), job.interface.stencil.span
    if isinstance(job, HostJob):
        return job.span, None
    work = job.tiled_with[0] if job.tiled_with else job.work
    definition = work.spec.members[-1].routine.stencil.span if isinstance(work, Launch) else None
    return work.span or job.program.span, definition


def _work(job: RecordedJob) -> KernelWork:
    if isinstance(job, StencilJob):
        return stencil_work(pipeline.routine_of(job.interface.without_limits, False), job.domain)
    if isinstance(job, HostJob):
        return KernelWork(job.bytes, 0, 0)
    return task_work(job.work, job.program.buffers)


def _machines(devices: Iterable[Device]) -> dict[Device, Machine]:
    """The speeds of those devices that can be measured."""
    usable = (device for device in dict.fromkeys(devices) if device is Device.GPU or find_compiler())
    return {device: find_hardware(device, {}) for device in usable}
