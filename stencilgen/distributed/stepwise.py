"""Does one step on a grid's fields at a time, outside any plan. It needs no compiler."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stencilgen import storage
from stencilgen.distributed.communicator import Communicator
from stencilgen.distributed.decomposition import Decomposition
from stencilgen.distributed.exchanges import make_exchange, stale
from stencilgen.distributed.layouts import FieldLayout
from stencilgen.distributed.links import MpiLink
from stencilgen.distributed.local_arrays import LocalArray, distrust, lent_flags
from stencilgen.distributed.reads import Reader, Reading
from stencilgen.distributed.shares import Halos, Share, Sharer, merged
from stencilgen.ir.program import BufferPart, Copy, Exchange, ProgramBuffer, Role, Step, View, Wait
from stencilgen.ir.types import DType
from stencilgen.programs.planning.messages import Mailboxes, Messages
from stencilgen.runtime import recording
from stencilgen.runtime.arrays.buffers import allocate_buffer, array_at, sliced
from stencilgen.runtime.arrays.memory import address, allocate
from stencilgen.runtime.backends import Backend

Layouts = tuple[tuple[int, FieldLayout], ...]
"""Those of the slots that hold fields."""


class Subdomain:
    """One rank's part of a grid: it does that rank's share of each step, and exchanges its halos."""

    def __init__(
        self, grid: Decomposition, communicator: Communicator, link: MpiLink, backend: Backend, strict: bool
    ) -> None:
        self.grid, self.communicator, self.link, self.strict = grid, communicator, link, strict
        self._backend, self.device = backend, backend.device
        self.slices = grid.slices(communicator.rank)
        self.layout = functools.lru_cache(maxsize=1024)(self._find_layout)
        self.local_buffer = functools.lru_cache(maxsize=1024)(self._find_local_buffer)
        self._share = functools.lru_cache(maxsize=1024)(self._find_share)
        self._readings = functools.lru_cache(maxsize=1024)(self._find_readings)
        self._exchange = functools.lru_cache(maxsize=256)(self._find_exchange)

    def _ranks_of_axes(self, count: int) -> tuple[int, ...]:
        return self._backend.layout([*"IJK", *map(str, range(count - 3))][:count])

    def _find_layout(self, dtype: DType, shape: tuple[int, ...]) -> FieldLayout:
        order = sorted(range(len(shape)), key=self._ranks_of_axes(len(shape)).__getitem__)
        return FieldLayout(self.grid.resized(shape), shape[2:], dtype, tuple(order))

    def _find_local_buffer(self, layout: FieldLayout) -> ProgramBuffer:
        """This rank's array of a field, as `storage` makes it."""
        shape, size = layout.local_shape(self.communicator.rank), layout.dtype.size
        strides, _ = self._backend.padded_strides(shape, size, self._ranks_of_axes(len(shape)))
        return ProgramBuffer("field", layout.dtype, shape, tuple(n // size for n in strides), Role.GIVEN, 0)

    def new_array(self, dtype: DType, shape: tuple[int, ...]) -> LocalArray:
        """This rank's part of a new field of zeros."""
        layout = self.layout(dtype, shape)
        buffer, start = (
            self.local_buffer(layout),
            (*(axis.halo for axis in layout.grid.axes), *[0] * len(layout.column)),
        )
        with self.communicator.together():
            array = storage.zeros(buffer.shape, dtype.numpy, backend=self._backend.name, aligned_index=start)
        return LocalArray(array, layout, buffer)

    def sharer(self, fields: Mapping[int, FieldLayout], first_temporary: int) -> Sharer:
        """Finds this rank's share of steps in which these slots hold fields."""
        return Sharer(self.grid, Reader(self.communicator.rank, fields, first_temporary), strict=self.strict)

    def _find_share(self, step: Step, layouts: Layouts, prints: bool) -> Share:
        return replace(self.sharer(dict(layouts), 0), prints=prints, fetches=False).share(step)

    @contextlib.contextmanager
    def reading(
        self,
        action: str,
        target: View,
        sources: Sequence[View],
        local_arrays: Mapping[int, LocalArray],
        ordinary: Mapping[int, Any],
    ) -> Iterator[list[Any] | None]:
        """Gives what goes with this rank's part of a target, of each source. None if it has no part."""
        arrays = {slot: each.array for slot, each in local_arrays.items()} | dict(ordinary)
        first_temporary = max(target.slot, *arrays) + 1
        readings, temporaries = self._readings(
            target, tuple(sources), _layouts(local_arrays), first_temporary
        )
        with self.agreed(action, local_arrays):
            self.refresh(local_arrays, merged(part for reading in readings for part in reading.halos))
            buffers = {slot: each.buffer for slot, each in local_arrays.items()}
            for slot, buffer in enumerate(temporaries, first_temporary):
                buffers[slot], arrays[slot] = buffer, allocate_buffer(buffer, self.device)
            for exchange in (each for reading in readings for each in reading.exchanges):
                self._run_exchange(exchange, buffers, arrays)
            parts = [sliced(arrays[view.slot], view) for view, *_ in readings if view]
            yield parts if len(parts) == len(readings) else None

    def _find_readings(
        self, target: View, sources: Sequence[View], layouts: Layouts, first_temporary: int
    ) -> tuple[list[Reading], list[ProgramBuffer]]:
        reader = Reader(self.communicator.rank, dict(layouts), first_temporary)
        return [reader.read(target, source) for source in sources], reader.temporaries

    def do(
        self,
        action: str,
        step: Step,
        local_arrays: Mapping[int, LocalArray],
        run: Callable[[Any], None],
        prints: bool = False,
    ) -> None:
        """Gives `run` each step of this rank's share of a call or a reduction, once its halos are fresh."""
        share = self._share(step, _layouts(local_arrays), prints)
        with self.agreed(action, local_arrays):
            self.refresh(local_arrays, share.reads)
            for slot in share.writes:
                local_arrays[slot].fresh = frozenset()
            for own in share.steps:
                run(own)

    @contextlib.contextmanager
    def agreed(self, action: str, local_arrays: Mapping[int, LocalArray]) -> Iterator[None]:
        """A block that all ranks run together, once they have agreed on it and on its fields."""
        numbers = ", ".join(str(each.number) for each in local_arrays.values())
        flags = self.communicator.agree(f"{action} (fields {numbers})", lent_flags(local_arrays.values()))
        distrust(local_arrays.values(), flags)
        for local_array in (each for each in local_arrays.values() if not each.number):
            local_array.number = self.communicator.next_field()
        with self.communicator.together():
            yield

    def refresh(self, local_arrays: Mapping[int, LocalArray], needed: Halos) -> None:
        """Exchanges those of the halos that are stale."""
        fresh = (BufferPart(slot, patch) for slot, each in local_arrays.items() for patch in each.fresh)
        if not (missing := needed and stale(needed, frozenset(fresh))):
            return
        exchange = self._exchange(missing, _layouts(local_arrays))
        buffers = {slot: each.buffer for slot, each in local_arrays.items()}
        self._run_exchange(exchange, buffers, {slot: each.array for slot, each in local_arrays.items()})
        for slot, patch in missing:
            local_arrays[slot].fresh |= {patch}

    def _find_exchange(self, halos: Halos, layouts: Layouts) -> Exchange:
        return make_exchange(self.grid, self.communicator.rank, dict(layouts), halos)

    def _run_exchange(
        self, exchange: Exchange, known: Mapping[int, ProgramBuffer], given: Mapping[int, Any]
    ) -> None:
        count = max(known) + 1
        messages, buffers = _messages(
            exchange, tuple(known.get(slot, known[count - 1]) for slot in range(count))
        )
        arrays = dict(given)
        for slot, buffer in enumerate(buffers[count:], count):
            if buffer.memory == slot:
                arrays[slot] = allocate(buffer.bytes, self.device)
            else:
                arrays[slot] = array_at(arrays[buffer.memory], buffer)
        for copy in (*messages.packing, *messages.copies):
            _run_copy(arrays, copy)
        if post := messages.post:
            with recording.messages(post, self.device):
                self.link.post(post, address(arrays[post.outbox]), address(arrays[post.inbox]))
            with recording.messages(Wait(), self.device):
                self.link.wait()
        for copy in messages.unpacking:
            _run_copy(arrays, copy)

    def others(self, whole: Any) -> Iterator[tuple[int, Any]]:
        """Each other rank, with its columns of an array over the whole grid."""
        ranks = (rank for rank in range(self.grid.size) if rank != self.communicator.rank)
        return ((rank, whole[self.grid.slices(rank)]) for rank in ranks)


def _layouts(local_arrays: Mapping[int, LocalArray]) -> Layouts:
    return tuple((slot, each.layout) for slot, each in local_arrays.items())


@functools.lru_cache(maxsize=1024)
def _messages(exchange: Exchange, buffers: tuple[ProgramBuffer, ...]) -> tuple[Messages, list[ProgramBuffer]]:
    boxes = Mailboxes([replace(buffer, memory=slot) for slot, buffer in enumerate(buffers)])
    return boxes.messages(exchange), boxes.buffers


def _run_copy(arrays: Mapping[int, Any], copy: Copy) -> None:
    assert isinstance(copy.source, View)
    sliced(arrays[copy.target.slot], copy.target)[...] = sliced(arrays[copy.source.slot], copy.source)
