"""A new state of a bundle's program: where its arrays lie in one block, and what they start with."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stencilgen.aot.kernels import embedded
from stencilgen.distributed.fields import DistributedField, on_device
from stencilgen.errors import describe
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.program import ProgramBuffer, ProgramIR
from stencilgen.programs.capture.buffers import is_scratch
from stencilgen.programs.planning.liveness import live_at_entry
from stencilgen.runtime.arrays.memory import address, byte_span_of
from stencilgen.runtime.backends import PAGE
from stencilgen.runtime.plans.memory import ALIGNMENT, ByteCount

MOST_BYTES = 2**28
"""Of first values in one program. A library cannot hold much more than 2 GiB."""
_KEPT_ALIGNMENT = {Device.CPU: 64, Device.GPU: 128}


class FirstValues(NamedTuple):
    """An array's values in the library, under `symbol`, in Fortran's order. `declaration` embeds them."""

    symbol: str
    strides: tuple[int, ...]
    declaration: str


def embed_values(
    program: ProgramIR, examples: Mapping[int, Any], stem: str, folder: Path
) -> dict[int, FirstValues]:
    """Writes a file for each slot whose example is not all zeros, and whose values may matter."""
    found, room, needed = {}, MOST_BYTES, live_at_entry(program).boxes
    for slot, example in sorted(examples.items(), key=lambda item: item[1].size):
        if is_scratch(example) and not needed.get(slot):
            continue
        values = on_device(_held(example), None, Device.CPU)
        content = values.tobytes(order="F")
        if not np.frombuffer(content, np.uint8).any():
            continue
        if len(content) > room:
            message = (
                f"`{program.buffers[slot].name}` is too large for the bundle, so a new state has zeros in it"
            )
            warnings.warn(describe(message, program.span), RuntimeWarning, stacklevel=1)
            continue
        room -= len(content)
        symbol = f"sg_values_{stem}_{slot}"
        (folder / f"{symbol}.values").write_bytes(content)
        strides = views.dense_strides(values.shape, range(values.ndim)[::-1])
        found[slot] = FirstValues(symbol, strides, embedded(symbol, f"{symbol}.values"))
    return found


def _held(example: Any) -> Any:
    """The array itself, or that of a field, with its halo."""
    return example._local_array.array if isinstance(example, DistributedField) else example


def lay_out(program: ProgramIR, examples: Mapping[int, Any]) -> tuple[dict[int, int], int]:
    """The byte of the block at which each slot's first element lies, and the block's size."""
    places, end = dict[int, int](), 0
    for slots in _overlapping(program.buffers, examples):
        spans = [_span(program.buffers[slot]) for slot in slots]
        low, high = min(low for low, _ in spans), max(high for _, high in spans)
        first = program.buffers[slots[0]]
        wanted = _misalignment(examples[slots[0]], program.device) - first.offset
        start = end - low + (wanted - (end - low)) % ALIGNMENT
        places |= {slot: start + program.buffers[slot].offset for slot in slots}
        size = ByteCount().then((start + high - end, 0)).fixed
        # Arrays a whole number of pages apart would compete for the same cache sets.
        end += size + ALIGNMENT * (size % PAGE == 0)
    return places, end


def _overlapping(buffers: Sequence[ProgramBuffer], slots: Collection[int]) -> Iterator[list[int]]:
    for memory in sorted({buffers[slot].memory for slot in slots}):
        yield [slot for slot in slots if buffers[slot].memory == memory]


def _span(buffer: ProgramBuffer) -> tuple[int, int]:
    """A buffer's bytes, counted from the start of its memory."""
    if not all(buffer.shape):
        return buffer.offset, buffer.offset
    size = buffer.dtype.size
    low, high = byte_span_of(buffer.shape, [stride * size for stride in buffer.strides], size)
    return buffer.offset + low, buffer.offset + high


def _misalignment(example: Any, device: Device) -> int:
    """An array from `storage` starts off a cache line, so that its origin starts one. A new one does too."""
    is_placed = not isinstance(example, DistributedField) and (
        device is Device.GPU or example.base is not None
    )
    return address(example) % _KEPT_ALIGNMENT[device] if is_placed else 0
