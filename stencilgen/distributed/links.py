"""Carries a plan's messages by MPI."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stencilgen.distributed.communicator import Communicator
from stencilgen.ir.modes import Device
from stencilgen.ir.program import Post
from stencilgen.ir.types import Op
from stencilgen.runtime import cuda

_LONGEST = 2**30
"""Bytes in one message, since MPI counts them in an `int`."""
_MOST_PREPARED = 1024
_Call = tuple[Callable[[Any, int], Any], Any, int]
"""The function that starts a message, with its memory and its peer."""
_ANSWERS_TRULY_FROM = {"Open MPI": 5, "MVAPICH": 3}
"""Earlier versions say only whether they were built for CUDA, and not whether that is switched on."""


class MpiLink:
    """Sends and receives straight from the mailboxes, which MPI must be able to reach."""

    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self._requests: list[Any] = []
        self._prepared: dict[tuple[int, int, int], tuple[Post, list[_Call]]] = {}

    def post(self, step: Post, outbox: int, inbox: int) -> None:
        key = id(step), outbox, inbox  # an entry keeps its step alive
        if key not in self._prepared:
            if len(self._prepared) > _MOST_PREPARED:
                self._prepared.clear()
            self._prepared[key] = step, list(self._calls(step, outbox, inbox))
        self._requests = [start(memory, peer) for start, memory, peer in self._prepared[key][1]]

    def _calls(self, step: Post, outbox: int, inbox: int) -> Iterator[_Call]:
        mpi, comm = self._communicator.mpi, self._communicator.comm
        for start, box, messages in ((comm.Irecv, inbox, step.receives), (comm.Isend, outbox, step.sends)):
            for peer, offset, size in messages:
                for done in range(0, size, _LONGEST):
                    memory = mpi.buffer.fromaddress(box + offset + done, min(size - done, _LONGEST))
                    yield start, [memory, mpi.BYTE], peer

    def wait(self) -> None:
        self._communicator.mpi.Request.Waitall(self._requests)

    def combine(self, op: Op, value: np.generic) -> np.generic:
        return self._communicator.combine(op, value)


class DirectGpuLink(MpiLink):
    """A link for an MPI that takes a GPU's addresses. It waits first, since MPI knows no streams."""

    def post(self, step: Post, outbox: int, inbox: int) -> None:
        cuda.cupy().cuda.get_current_stream().synchronize()
        super().post(step, outbox, inbox)


class StagedGpuLink(MpiLink):
    """A link that copies a GPU's messages through pinned memory of the host."""

    def __init__(self, communicator: Communicator) -> None:
        super().__init__(communicator)
        self._pinned: Any = None
        self._arriving = 0, 0, 0

    def post(self, step: Post, outbox: int, inbox: int) -> None:
        library = cuda.cupy().cuda
        stream = library.get_current_stream()
        sent, received = (sum(each.bytes for each in side) for side in (step.sends, step.receives))
        if self._pinned is None or self._pinned.size() < sent + received:
            stream.synchronize()  # the last copy from the old memory may be under way
            self._pinned = library.alloc_pinned_memory(sent + received)
        host = self._pinned.ptr
        library.runtime.memcpyAsync(host, outbox, sent, library.runtime.memcpyDeviceToHost, stream.ptr)
        stream.synchronize()
        self._arriving = inbox, host + sent, received
        super().post(step, host, host + sent)

    def wait(self) -> None:
        super().wait()
        library = cuda.cupy().cuda
        stream = library.get_current_stream()
        library.runtime.memcpyAsync(*self._arriving, library.runtime.memcpyHostToDevice, stream.ptr)


def start_device(device: Device) -> None:
    """Starts CUDA before MPI, since only then does Open MPI 5 copy straight between GPUs."""
    if device is Device.GPU and "mpi4py.MPI" not in sys.modules:
        with cuda.reported("starting"):
            cuda.cupy().cuda.Device().synchronize()


def make_link(communicator: Communicator, device: Device) -> MpiLink:
    if device is Device.CPU or not communicator.comm:
        return MpiLink(communicator)
    return DirectGpuLink(communicator) if is_cuda_aware(communicator.mpi) else StagedGpuLink(communicator)


def is_cuda_aware(mpi: Any) -> bool:
    """True if MPI says that it takes a GPU's addresses, through an extension of Open MPI and MPICH."""
    if setting := os.environ.get("STENCILGEN_CUDA_AWARE_MPI"):
        return setting != "0"
    vendor, version = mpi.get_vendor()
    if version[0] < _ANSWERS_TRULY_FROM.get(vendor, 0):
        return False
    query = getattr(ctypes.CDLL(mpi.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())
