"""Notes when each kernel runs, while a profile is open. Otherwise no fast path comes here."""

import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple

from stencilgen.ir.launches import Copies, Launch
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Domain
from stencilgen.ir.program import Callback, Combine, LibraryCall, Post, ProgramIR, Reduce, Wait
from stencilgen.ir.span import Span
from stencilgen.runtime import cuda
from stencilgen.runtime.checks.interface import Interface

MOST_SLICES = 500_000
"""The length of one profile's timeline. Its totals go on beyond that."""
_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")

now = functools.partial(time.clock_gettime, time.CLOCK_MONOTONIC)
"""The clock of the plan machine, in seconds."""


class StencilJob(NamedTuple):
    """A stencil on one domain, called from one line."""

    interface: Interface
    domain: Domain
    device: Device
    file: str
    line: int


@dataclass(frozen=True, eq=False)
class PlanJob:
    """A task of a plan. The launches in `tiled_with` take turns on each tile, so they have only one time."""

    work: Launch | Copies | Reduce
    program: ProgramIR
    tiled_with: tuple[Launch, ...] = ()


class HostJob(NamedTuple):
    """A step that is no kernel. It calls a Python function, or else starts or awaits a grid's messages."""

    name: str
    bytes: int
    device: Device
    span: Span
    is_between_ranks: bool


RecordedJob = StencilJob | PlanJob | HostJob


class Recorder:
    """The times that one profile has collected."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.totals: dict[RecordedJob, tuple[int, float]] = {}
        """Calls and seconds."""
        self.slices: list[tuple[RecordedJob, int, float, float]] = []
        """The timeline: each run's job, thread, start and end."""


active: list[Recorder] = []
if hasattr(os, "register_at_fork"):  # a child has nobody to report to, and might inherit a held lock
    os.register_at_fork(after_in_child=active.clear)


def record(job: RecordedJob, start: float, end: float) -> None:
    """Adds one run of a job to every open profile."""
    for recorder in tuple(active):
        with recorder.lock:
            calls, seconds = recorder.totals.get(job, (0, 0.0))
            recorder.totals[job] = calls + 1, seconds + (end - start)
            if len(recorder.slices) < MOST_SLICES:
                recorder.slices.append((job, threading.get_ident(), start, end))


def stencil_job(interface: Interface, domain: Domain, device: Device) -> StencilJob:
    """The job of the call that is under way."""
    span = calling_line()
    return StencilJob(interface, domain, device, span.file, span.line)


def calling_line() -> Span:
    """The innermost line outside stencilgen that is under way."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Span(frame.f_code.co_filename, frame.f_lineno, 0, 0)


def messages(step: Post | Wait | Combine, device: Device) -> contextlib.AbstractContextManager[None]:
    """Records the host's time for a step with other ranks, if a profile is open."""
    if not active:
        return contextlib.nullcontext()
    if isinstance(step, Post):
        name, size = "start messages", sum(message.bytes for message in (*step.sends, *step.receives))
    elif isinstance(step, Combine):
        name, size = "reduce over ranks", step.result.dtype.size
    else:
        name, size = "wait for messages", 0
    return timed(HostJob(name, size, device, step.span or calling_line(), True), Device.CPU)


def python_call(step: Callback | LibraryCall, device: Device) -> contextlib.AbstractContextManager[None]:
    """Records the time of a function that a plan has Python call, if a profile is open."""
    if not active:
        return contextlib.nullcontext()
    return timed(HostJob(step.name, 0, device, step.span or calling_line(), False), device)


@contextlib.contextmanager
def timed(job: RecordedJob, device: Device) -> Iterator[None]:
    """Records the time of the block. On a GPU, that is the time of what it queues, for which this waits."""
    if device is Device.CPU:
        start = now()
        yield
        record(job, start, now())
        return
    library = cuda.cupy().cuda
    first, last = library.Event(), library.Event()
    start = now()
    first.record()
    yield
    last.record()
    last.synchronize()
    record(job, start, start + 1e-3 * library.get_elapsed_time(first, last))
