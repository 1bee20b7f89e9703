"""Moves a box of a field between the ranks and an array on disk that is cut into equal chunks.

Subdomains differ by a point, and a restart may have others, so a chunk can lie across a cut. It is written by
the rank that owns its first column, to which the others send their pieces. No rank holds more than one chunk.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stencilgen.distributed.decomposition import Decomposition
from stencilgen.distributed.fields import DistributedField, on_device
from stencilgen.ir.boxes import Box, within
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import I, J

_CHUNKS_IN_A_SHARE = 64
"""A chunk exists up to six times while Zarr encodes or decodes it."""
_LEAST_BYTES, _MOST_BYTES = 2**16, 2**25


class Chunk(NamedTuple):
    """One chunk, by its number along each axis. `box` counts the grid's points."""

    numbers: tuple[int, ...]
    box: Box


def chunk_bytes(share_bytes: int) -> int:
    """The size that a chunk should not exceed, if each rank saves so much."""
    return min(max(share_bytes // _CHUNKS_IN_A_SHARE, _LEAST_BYTES), _MOST_BYTES)


def chunk_shape(grid: Decomposition, box: Box, most_elements: int) -> tuple[int, ...]:
    """The widest subdomain, halved until it is small enough. Levels go first: that needs no messages."""
    shape = list(map(len, box))
    for n, axis in enumerate(grid.axes):
        shape[n] = min(shape[n], len(axis.interior(0)))
    while math.prod(shape) > most_elements:
        trailing = [n for n in range(2, len(shape)) if shape[n] > 1]
        longest = max(trailing or (I, J), key=shape.__getitem__)
        shape[longest] = math.ceil(shape[longest] / 2)
    return tuple(shape)


def write_chunks(
    field: DistributedField, box: Box, shape: tuple[int, ...], write: Callable[[Chunk, Any], None]
) -> None:
    """Calls `write` once for each chunk of `box`, on one of the ranks. It must not raise: others wait."""
    grid, communicator = field._own.grid, field._own.communicator
    own = grid.owned(communicator.rank)
    owners = {chunk: grid.owners(chunk.box) for chunk in _chunks_meeting(box, shape, own)}

    def turn(chunk: Chunk) -> tuple[object, ...]:
        # Any order that all ranks share avoids a deadlock. In this one, waits form no long chains.
        i, j = grid.place(owners[chunk][0])
        return len(owners[chunk]) > 1, i % 2, j % 2, chunk.numbers

    for chunk in sorted(owners, key=turn):
        writer, *senders = owners[chunk]
        own_piece = _cut(chunk.box, own)
        own_values = on_device(field._owned_part(own_piece), None, Device.CPU)
        if writer != communicator.rank:
            communicator.comm.Send(np.ascontiguousarray(own_values), writer)
            continue
        values = np.empty(tuple(map(len, chunk.box)), field.dtype)
        values[slices_of(own_piece, chunk.box)] = own_values
        for sender in senders:
            place = values[slices_of(_cut(chunk.box, grid.owned(sender)), chunk.box)]
            arriving = np.empty(place.shape, field.dtype)
            communicator.comm.Recv(arriving, sender)
            place[...] = arriving
        write(chunk, values)


def read_chunks(
    field: DistributedField, box: Box, shape: tuple[int, ...], read: Callable[[Chunk], Any]
) -> None:
    """Fills what this rank owns of `box` with the chunks that `read` gives."""
    own = field._own.grid.owned(field._own.communicator.rank)
    for chunk in _chunks_meeting(box, shape, own):
        piece = _cut(chunk.box, own)
        values = read(chunk)[slices_of(piece, chunk.box)]
        field._owned_part(piece)[...] = on_device(values, field.dtype, field._own.device)


def slices_of(part: Box, whole: Box) -> tuple[slice, ...]:
    """Where `part` is in an array that holds `whole`."""
    pairs = zip(part, whole, strict=True)
    return tuple(slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in pairs)


def _cut(box: Box, columns: Box) -> Box:
    """The part of a box that lies in these ranges of I and J."""
    i, j = (within(box[n], columns[n].start, columns[n].stop) for n in (I, J))
    return i, j, *box[2:]


def _chunks_meeting(box: Box, shape: tuple[int, ...], columns: Box) -> Iterator[Chunk]:
    wanted = _cut(box, columns)
    if not all(wanted):
        return
    numbers = (
        range((part[0] - whole.start) // size, (part[-1] - whole.start) // size + 1)
        for part, whole, size in zip(wanted, box, shape, strict=True)
    )
    for index in itertools.product(*numbers):
        axes = zip(box, index, shape, strict=True)
        yield Chunk(index, tuple(whole[n * size : (n + 1) * size] for whole, n, size in axes))
