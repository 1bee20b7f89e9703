"""Does one step on a grid's fields at a time, outside any plan. It needs no compiler."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from stencilgen.distributed.communicator import Communicator
from stencilgen.distributed.decomposition import Decomposition
from stencilgen.distributed.exchanges import make_exchange, stale
from stencilgen.distributed.links import MpiLink
from stencilgen.distributed.local_arrays import LocalArray, distrust, lent_flags
from stencilgen.distributed.shares import Halos, Share, Sharer
from stencilgen.ir.modes import Device
from stencilgen.ir.program import BufferPart, Copy, ProgramBuffer, Step, View
from stencilgen.programs.planning.messages import Mailboxes, Messages
from stencilgen.runtime.arrays.buffers import array_at, sliced
from stencilgen.runtime.arrays.memory import address, allocate


class Subdomain:
    """One rank's part of a grid: it does that rank's share of each step, and exchanges its halos."""

    def __init__(
        self, grid: Decomposition, communicator: Communicator, link: MpiLink, device: Device, strict: bool
    ) -> None:
        self.grid, self.communicator, self.link, self.device = grid, communicator, link, device
        self.strict = strict
        self.slices = grid.slices(communicator.rank)
        self._share = functools.lru_cache(maxsize=1024)(self._find_share)
        self._messages = functools.lru_cache(maxsize=256)(self._find_messages)

    def sharer(self, slots: Collection[int], prints: bool = False) -> Sharer:
        """Finds this rank's share of steps in which these slots hold fields."""
        return Sharer(self.grid, self.communicator.rank, slots, prints, self.strict)

    def _find_share(self, step: Step, slots: frozenset[int], prints: bool) -> Share:
        return self.sharer(slots, prints).share(step)

    def do(
        self,
        action: str,
        step: Step,
        local_arrays: Mapping[int, LocalArray],
        run: Callable[[Any], None],
        prints: bool = False,
    ) -> None:
        """Gives `run` each step of this rank's share, once the halos that it reads are fresh."""
        share = self._share(step, frozenset(local_arrays), prints)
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
        with self.communicator.together():
            yield

    def refresh(self, local_arrays: Mapping[int, LocalArray], needed: Halos) -> None:
        """Exchanges those of the halos that are stale."""
        fresh = (BufferPart(slot, patch) for slot, each in local_arrays.items() for patch in each.fresh)
        if not (missing := needed and stale(needed, frozenset(fresh))):
            return
        count = max(local_arrays) + 1
        layouts = tuple((local_arrays.get(slot) or local_arrays[count - 1]).buffer for slot in range(count))
        messages, buffers = self._messages(missing, layouts)
        arrays = {slot: local_array.array for slot, local_array in local_arrays.items()}
        for slot, buffer in enumerate(buffers[count:], count):
            if buffer.memory == slot:
                arrays[slot] = allocate(buffer.bytes, self.device)
            else:
                arrays[slot] = array_at(arrays[buffer.memory], buffer)
        for copy in (*messages.packing, *messages.copies):
            run_copy(arrays, copy)
        if post := messages.post:
            self.link.post(post, address(arrays[post.outbox]), address(arrays[post.inbox]))
            self.link.wait()
        for copy in messages.unpacking:
            run_copy(arrays, copy)
        for slot, patch in missing:
            local_arrays[slot].fresh |= {patch}

    def others(self, whole: Any) -> Iterator[tuple[int, Any]]:
        """Each other rank, with its columns of an array over the whole grid."""
        ranks = (rank for rank in range(self.grid.size) if rank != self.communicator.rank)
        return ((rank, whole[self.grid.slices(rank)]) for rank in ranks)

    def _find_messages(
        self, halos: Halos, layouts: tuple[ProgramBuffer, ...]
    ) -> tuple[Messages, list[ProgramBuffer]]:
        boxes = Mailboxes([replace(buffer, memory=slot) for slot, buffer in enumerate(layouts)])
        return boxes.messages(make_exchange(self.grid, self.communicator.rank, halos)), boxes.buffers


def run_copy(arrays: Mapping[int, Any], copy: Copy) -> None:
    assert isinstance(copy.source, View)
    sliced(arrays[copy.target.slot], copy.target)[...] = sliced(arrays[copy.source.slot], copy.source)
