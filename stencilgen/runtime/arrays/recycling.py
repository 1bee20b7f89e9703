"""Large result arrays whose memory is used again once their user has let go of them.

The first touch of new pages costs about as much as a simple kernel, and an optimiser asks for a gradient of
the same size again and again.
"""

import weakref
from collections import deque
from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.program import ProgramBuffer
from stencilgen.runtime.arrays.buffers import allocate_buffer, array_at
from stencilgen.runtime.arrays.memory import allocate

_FEWEST_BYTES = 4 << 20
_idle: deque[Any] = deque(maxlen=8)


class _BlockInUse:
    """The base of every view of a block that is in use."""

    def __init__(self, block: Any) -> None:
        self.__array_interface__ = block.__array_interface__
        weakref.finalize(self, _idle.append, block).atexit = False


def recycled_buffer(buffer: ProgramBuffer, device: Device) -> Any:
    """A new array for a buffer. On a GPU, CuPy's pool does the same."""
    if device is Device.GPU or buffer.bytes < _FEWEST_BYTES:
        return allocate_buffer(buffer, device)
    return array_at(np.asarray(_BlockInUse(_block(buffer.bytes))), buffer)


def _block(size: int) -> Any:
    for _ in range(len(_idle)):  # each step is atomic, so threads and finalisers need no lock
        try:
            block = _idle.popleft()
        except IndexError:
            break
        if len(block) == size:
            return block
        _idle.append(block)
    return allocate(size, Device.CPU)
