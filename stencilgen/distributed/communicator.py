"""The ranks of one communicator. They check that they do the same thing, and one's failure stops them all."""

import atexit
import contextlib
import functools
import hashlib
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from stencilgen.distributed.exit_status import exit_status, watch_exit
from stencilgen.distributed.launchers import check_world, launched_ranks
from stencilgen.errors import ArgumentError, ArgumentTypeError, RankError, shown
from stencilgen.ir.types import Op

_GRACE_S = 3
_ALL_BITS = 2**64 - 1
_GREATEST = 2**63 - 1
_NAN_FOR = {Op.MIN: -_GREATEST, Op.MAX: _GREATEST}
_SHOWN_GROUPS = 4
_ENDED = "it has ended"
_communicators: list[tuple[Any, "Communicator"]] = []


def communicator_of(comm: Any) -> "Communicator":
    """Wraps mpi4py's communicator. Grids share the wrapper, so that their calls are told apart."""
    if comm is None:
        return Communicator(None, None)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise ArgumentTypeError(f"`comm` must be a communicator of mpi4py, and not {shown(comm)}")
    if comm == mpi.COMM_WORLD:
        check_world(mpi)
    if mpi.COMM_WORLD.Get_size() > 1 or comm.Get_size() > 1:
        _stop_all_on_errors()
    if comm.Get_size() == 1:
        return Communicator(None, None)
    for known, communicator in _communicators:
        if known == comm:
            return communicator
    communicator = Communicator(mpi, comm.Dup())
    _communicators.append((comm, communicator))
    return communicator


def world() -> Any:
    """`COMM_WORLD`, or None for a process that runs alone without mpi4py."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as problem:
        if launched_ranks() > 1:
            hint = 'Install "stencilgen[mpi]". `stencilgen doctor` checks it.'
            message = f"this is one of several ranks, and mpi4py cannot be loaded: {problem}"
            raise RankError(message, hint=hint) from problem
        return None
    return MPI.COMM_WORLD


class Communicator:
    """The collective operations of a grid's ranks. A rank that is alone has neither `mpi` nor `comm`."""

    def __init__(self, mpi: Any, comm: Any) -> None:
        self.mpi, self.comm = mpi, comm
        self.rank: int = comm.Get_rank() if comm else 0
        self.size: int = comm.Get_size() if comm else 1
        self._fields_made = 0
        self._may_offer = True
        word = memoryview(bytearray(8))
        self._real, self._integer = word.cast("d"), word.cast("q")

    def next_field(self) -> int:
        """A number for a field on which the ranks have just agreed."""
        self._fields_made += 1
        return self._fields_made

    def agree(self, action: str, flags: int = 0) -> int:
        """Waits until all ranks are about to do `action`. Returns the union of their 128 `flags`."""
        while True:
            is_same, has_plans, union = self._vote(action, False, flags)
            self._may_offer = True
            if is_same:
                return union
            if not has_plans:
                raise self._disagreement(action)

    def offer(self, plan: str, flags: int) -> int | None:
        """As `agree`, for several actions at once. With None, this rank must do them one by one."""
        # Ranks with different plans may make different numbers of offers, until they next agree.
        if not self._may_offer:
            return None
        self._may_offer, _, union = self._vote(plan, True, flags)
        return union if self._may_offer else None

    def _vote(self, text: str, is_plan: bool, flags: int) -> tuple[bool, bool, int]:
        if not self.comm:
            return True, is_plan, flags
        vote = _Vote(self, text, is_plan, flags)
        vote.request.Wait()
        return vote.result()

    def sum_over_nodes(self, count: int) -> int:
        """Adds up a number that the ranks of one machine have in common, such as its free memory."""
        if not self.comm:
            return count
        return sum(dict(self.comm.allgather((self.mpi.Get_processor_name(), count))).values())

    def checked_root(self, rank: object) -> int:
        if not isinstance(rank, int | np.integer) or not 0 <= rank < self.size:
            raise ArgumentError(f"`root` must be a rank from 0 to {self.size - 1}, and not {shown(rank)}")
        return int(rank)

    def _disagreement(self, action: str) -> RankError:
        groups: dict[str, list[int]] = {}
        for rank, each in enumerate(self.comm.allgather(action)):
            groups.setdefault(each, []).append(rank)
        lines = [
            f"  rank {ranks[0]}{f' and {len(ranks) - 1} more' * (len(ranks) > 1)}: {each}"
            for each, ranks in list(groups.items())[:_SHOWN_GROUPS]
        ]
        hint = "Every rank must make the same calls on a grid's fields, in the same order."
        return RankError("\n".join(["the ranks are not doing the same thing", *lines]), hint=hint)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Stops all ranks if the block raises. The others have agreed to it, and would wait for ever."""
        try:
            yield
        except BaseException:
            if not self.comm or self.mpi.Is_finalized():
                raise
            traceback.print_exc()
            _stop_all(self.mpi)

    def combine(self, op: Op, value: np.generic) -> np.generic:
        """Reduces a number over the ranks. MPI gives them all the same result."""
        if not self.comm:
            return value
        is_float = isinstance(value, np.floating)
        (self._real if is_float else self._integer)[0] = value.item()
        if is_float and op is Op.ADD:
            self.comm.Allreduce(self.mpi.IN_PLACE, self._real, self.mpi.SUM)
        else:
            # MPI's minimum and maximum of floats may drop a NaN, so integers in the same order stand in.
            if is_float:
                is_nan = value != value
                self._integer[0] = _NAN_FOR[op] if is_nan else _in_order(self._integer[0])
            operation = self.mpi.SUM if op is Op.ADD else self.mpi.MIN if op is Op.MIN else self.mpi.MAX
            self.comm.Allreduce(self.mpi.IN_PLACE, self._integer, operation)
            if is_float:
                self._integer[0] = _in_order(self._integer[0])
        total = (self._real if is_float else self._integer)[0]
        if isinstance(value, np.float32):
            with np.errstate(over="ignore"):
                return np.float32(total)
        return type(value)(total)


def _in_order(bits: int) -> int:
    """Turns a float's bits into an integer that sorts as the float does, and back."""
    return bits ^ (bits >> 63 & _GREATEST)


class _Vote:
    """Compares a text among ranks. It does not block, so that a rank that ends can wait for several."""

    def __init__(self, communicator: Communicator, text: str, is_plan: bool = False, flags: int = 0) -> None:
        key = int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
        mpi, self.communicator = communicator.mpi, communicator
        self._words = np.array([key, key ^ _ALL_BITS, is_plan, flags & _ALL_BITS, flags >> 64], np.uint64)
        self.request = communicator.comm.Iallreduce(mpi.IN_PLACE, self._words, mpi.BOR)

    def result(self) -> tuple[bool, bool, int]:
        """Whether all gave the same text, whether any offered a plan, and the union of the flags."""
        ones, zeros, has_plans, low, high = self._words.tolist()
        return not ones & zeros, bool(has_plans), high << 64 | low


def _running_mpi() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _end() -> None:
    """Waits until the other ranks end too, as MPI's own finalisation then does."""
    if not (mpi := _running_mpi()):
        return
    if (status := exit_status()) and mpi.COMM_WORLD.Get_size() > 1:
        # Others may be waiting for this rank in calls of their own, or be about to say why all fail.
        # Only a signal can end a wait in MPI's finalisation, and a launcher stops all if one rank dies.
        _announce(mpi, f"exits with status {status}, and stops all that have not ended in {_GRACE_S} s")
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_GRACE_S)
    votes = [_Vote(communicator, _ENDED) for _, communicator in _communicators]
    while votes:
        vote = votes.pop(mpi.Request.Waitany([each.request for each in votes]))
        is_same, has_plans, _ = vote.result()
        if has_plans:
            votes.append(_Vote(vote.communicator, _ENDED))
        elif not is_same:
            _stop_all(mpi, "has ended while others still use a grid")


@functools.cache
def _stop_all_on_errors() -> None:
    earlier = sys.excepthook

    def on_error(*error: Any) -> None:
        earlier(*error)
        if mpi := _running_mpi():
            _stop_all(mpi)

    sys.excepthook = on_error
    watch_exit()
    atexit.register(_end)


def _stop_all(mpi: Any, reason: str = "has failed") -> NoReturn:
    _announce(mpi, f"{reason}, and stops all")
    mpi.COMM_WORLD.Abort(1)
    os._exit(1)


def _announce(mpi: Any, news: str) -> None:
    everyone = mpi.COMM_WORLD
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(f"stencilgen: rank {everyone.rank} of {everyone.size} {news}\n")
        sys.stdout.flush()
        sys.stderr.flush()


# A rank may fail before its first grid, while the others wait for it in theirs.
if launched_ranks() > 1:
    _stop_all_on_errors()
