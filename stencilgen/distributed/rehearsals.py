"""Lets each rank tune its own share alone.

The ranks run a plan together once, and each records what it receives. Its trials then get that again, so they
take the same branches and trips as the real run, and wait for no other rank.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.building import records
from stencilgen.distributed.communicator import Communicator
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.program import LibraryArray, Post, ProgramBuffer, Role
from stencilgen.ir.types import DType, Op
from stencilgen.runtime.plans.executable import Link
from stencilgen.runtime.plans.library_calls import borrowed_array
from stencilgen.tuning.session import take_new_records


def _inbox(step: Post, address: int, device: Device) -> Any:
    """The bytes that an exchange receives, or None if there are none."""
    if not (size := sum(message.bytes for message in step.receives)):
        return None
    buffer = ProgramBuffer("inbox", DType.INT8, (size,), (1,), Role.LOCAL, 0)
    return borrowed_array(LibraryArray(views.whole(0, (size,))), buffer, address, device)


class RecordingLink:
    """A link that keeps all that arrives through another."""

    def __init__(self, link: Link, device: Device) -> None:
        self._link, self._device = link, device
        self._inbox: Any = None
        self._arrivals: list[Any] = []

    def post(self, step: Post, outbox: int, inbox: int) -> None:
        self._link.post(step, outbox, inbox)
        self._inbox = _inbox(step, inbox, self._device)

    def wait(self) -> None:
        self._link.wait()
        if self._inbox is not None:
            self._arrivals.append(self._inbox.copy())

    def combine(self, op: Op, value: np.generic) -> np.generic:
        self._arrivals.append(result := self._link.combine(op, value))
        return result

    def replay(self) -> Link:
        """A link for one more run of the plan."""
        return _ReplayingLink(self._arrivals, self._device)


class _ReplayingLink:
    def __init__(self, arrivals: Sequence[Any], device: Device) -> None:
        self._arrivals, self._device = iter(arrivals), device

    def post(self, step: Post, outbox: int, inbox: int) -> None:
        if (target := _inbox(step, inbox, self._device)) is not None:
            target[...] = next(self._arrivals)

    def wait(self) -> None:
        pass

    def combine(self, op: Op, value: np.generic) -> np.generic:
        result: np.generic = next(self._arrivals)
        return result


def share_records(communicator: Communicator) -> None:
    """Ends a tuning. Where ranks have searched for the same plan or kernel, all take one rank's result."""
    communicator.agree("it has tuned its share")
    if communicator.comm:
        with communicator.together():
            own = take_new_records()
            found = communicator.comm.allgather({key: record for (_, key), record in own.items()})
            chosen = {key: record for each in reversed(found) for key, record in each.items()}
            for folder, key in own:
                records.adopt(folder, chosen[key])
