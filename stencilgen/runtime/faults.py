"""Turns the fault that a kernel reports into an error, at once or when the GPU has come to it."""

import atexit
import ctypes
import threading
from collections.abc import Callable, Iterable
from typing import Any

from stencilgen.compiler.compose import compose
from stencilgen.compiler.passes.guard import Guarded, guard
from stencilgen.errors import CheckError
from stencilgen.ir.faults import AFTERMATH, SITE_BITS
from stencilgen.ir.launches import KernelSpec, Member
from stencilgen.ir.traversal import uses
from stencilgen.runtime import cuda

Explain = Callable[[int], CheckError]
"""Makes the error for the number that a kernel has reported."""

_LATE = "It happened in an earlier call on the GPU, which did not wait."


def fault_error(guarded: Guarded, number: int, members: Iterable[Member] = ()) -> CheckError:
    """The error for a number that the kernel of `guarded` has reported. It may be fused from `members`."""
    fault = guarded.faults[number % 2**SITE_BITS - 1]
    message = fault.message
    for member in members:
        fused_names = {own: name for own, name, _ in member.fields}
        for access, _, _ in uses(stmt for block in member.routine.stencil.blocks for stmt in block.body):
            if access.span == fault.span and f"`{fused_names.get(access.name)}`" in fault.message:
                message = fault.message.replace(f"`{fused_names[access.name]}`", f"`{access.name}`")
    return CheckError(message, fault.span, f"{fault.hint} {AFTERMATH}")


def plan_error(specs: Iterable[KernelSpec], number: int) -> CheckError:
    """The error for a number in the mailbox that a plan's kernels share. Its high bits tell the kernel."""
    for spec in specs:
        guarded = guard(compose(spec), (field.name for field in spec.temporaries))
        if guarded.faults and guarded.base == number >> SITE_BITS << SITE_BITS:
            return fault_error(guarded, number, spec.members)
    raise AssertionError(f"no kernel has the fault {number}")


class Mailbox:
    """A word of the host's memory that GPU kernels write to."""

    def __init__(self, explain: Explain) -> None:
        self._memory, self._explain = cuda.cupy().cuda.alloc_pinned_memory(8), explain
        self.address: int = self._memory.ptr
        self._word = ctypes.c_int64.from_address(self.address)
        self._word.value = 0

    def check(self) -> None:
        """Raises the fault that has been reported, if any, and empties the mailbox."""
        if number := self._word.value:
            self._word.value = 0
            raise self._explain(number)

    def check_after(self, stream: Any, waits: bool) -> None:
        """Checks when the work on `stream` is done: now if it `waits`, or else at this thread's next call."""
        if waits:
            stream.synchronize()
            self.check()
            return
        event = _unread.events.get(self) or cuda.cupy().cuda.Event(disable_timing=True)
        event.record(stream)
        _unread.events[self] = event
        _in_flight[self] = event


class _Unread(threading.local):
    """The mailboxes of this thread's calls that did not wait, each with an event after its last kernel."""

    def __init__(self) -> None:
        self.events: dict[Mailbox, Any] = {}


_unread = _Unread()
_in_flight: dict[Mailbox, Any] = {}
"""Keeps a mailbox's memory from being reused while a kernel may write it, even if its thread has ended."""


def check_earlier_calls() -> None:
    """Raises the fault of any call of this thread that did not wait, if the GPU has come to it."""
    if _in_flight:
        _check(_unread.events)


def _check(events: dict[Mailbox, Any]) -> None:
    for mailbox, event in list(events.items()):
        if event.done:
            del events[mailbox]
            if _in_flight.get(mailbox) is event:
                del _in_flight[mailbox]
        try:
            mailbox.check()
        except CheckError as error:
            error.add_note(_LATE)
            raise


def is_late(error: CheckError) -> bool:
    """True for the fault of an earlier call."""
    return _LATE in getattr(error, "__notes__", ())


def synchronize() -> None:
    """Waits for the current GPU, and raises `CheckError` for a fault in any call that did not wait."""
    with cuda.reported("waiting for the GPU"):
        cuda.cupy().cuda.runtime.deviceSynchronize()
    _check(_in_flight)


@atexit.register
def _report_at_exit() -> None:
    """Reports a fault in the last calls of a run, which have no next call to do so."""
    for event in list(_in_flight.values()):
        event.synchronize()
    _check(_in_flight)
