"""How much memory checkpoints may take."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from stencilgen.ir.modes import Device
from stencilgen.runtime import cuda

_SHARE = 4
"""Checkpoints take one part in so many of the free memory."""


class Budget(NamedTuple):
    """The most bytes that checkpoints may take, and the most states that one loop may keep.

    With 48 states, no trip of a loop of a thousand runs more than three times before it is reversed.
    """

    bytes: int
    states: int = 48

    def share(self, parts: int) -> "Budget":
        return self._replace(bytes=self.bytes // max(parts, 1))


FEW_STATES = 4
"""For a backward sweep that is itself reversed, since each checkpoint of that reversal holds all of these."""


def default_bytes(device: Device) -> int:
    return (_free_on_gpu() if device is Device.GPU else _free_on_host()) // _SHARE


def _free_on_gpu() -> int:
    cupy = cuda.cupy()
    free: int = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
    return free


def _free_on_host() -> int:
    """The least of what the system has, what Linux says is available, and a container's limit."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError, ValueError, IndexError):
        sizes.append(1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    with contextlib.suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)
