"""The ranks of one communicator. They check that they do the same thing, and one's failure stops them all."""

import atexit
import contextlib
import hashlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from stencilgen.errors import ArgumentTypeError, RankError, shown
from stencilgen.ir.types import Op

_LAUNCHERS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_ALL_BITS = 2**64 - 1
_SHOWN_GROUPS = 4
_teams: list[tuple[Any, "Team"]] = []


def team_of(comm: Any) -> "Team":
    """Grids on one communicator share a team, so that calls on different grids are told apart."""
    if comm is None and (comm := _world()) is None:
        return Team(None, None)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise ArgumentTypeError(f"`comm` must be a communicator of mpi4py, and not {shown(comm)}")
    if comm.Get_size() == 1:
        return Team(None, None)
    if not (team := next((team for known, team in _teams if known == comm), None)):
        _teams.append((comm, team := Team(mpi, comm.Dup())))
    return team


def _world() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as problem:
        if any(os.environ.get(name, "1") != "1" for name in _LAUNCHERS):
            hint = 'Install "stencilgen[mpi]". `stencilgen doctor` checks it.'
            message = f"this is one of several ranks, and mpi4py cannot be loaded: {problem}"
            raise RankError(message, hint=hint) from problem
        return None
    return MPI.COMM_WORLD


class Team:
    """A rank that is alone has neither `mpi` nor `comm`."""

    def __init__(self, mpi: Any, comm: Any) -> None:
        self.mpi, self.comm = mpi, comm
        self.rank: int = comm.Get_rank() if comm else 0
        self.size: int = comm.Get_size() if comm else 1
        self.fields_made = 0
        if comm:
            earlier = sys.excepthook

            def on_error(*error: Any) -> None:
                earlier(*error)
                self._stop_all()

            sys.excepthook = on_error
            atexit.register(self._end)

    def agree(self, action: str, flags: int = 0) -> int:
        """Waits until all ranks are about to do `action`. Returns the union of their `flags`."""
        while True:
            is_same, has_plans, union = self._vote(action, False, flags)
            if is_same:
                return union
            if not has_plans:
                raise self._disagreement(action)

    def offer(self, plan: str, flags: int) -> int | None:
        """As `agree`, for several actions at once. With None, this rank must do them one by one."""
        is_same, _, union = self._vote(plan, True, flags)
        return union if is_same else None

    def _vote(self, text: str, is_plan: bool, flags: int) -> tuple[bool, bool, int]:
        if not self.comm:
            return True, is_plan, flags
        key = int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
        words = np.array([key, key ^ _ALL_BITS, is_plan, flags], np.uint64)
        self.comm.Allreduce(self.mpi.IN_PLACE, words, self.mpi.BOR)
        ones, zeros, has_plans, union = words.tolist()
        return not ones & zeros, bool(has_plans), union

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
        """Ranks that have agreed wait for each other, so no error can be left to the caller."""
        try:
            yield
        except BaseException:
            if not self.comm:
                raise
            traceback.print_exc()
            self._stop_all()

    def combine(self, op: Op, value: np.generic) -> np.generic:
        """One rank reduces and tells the others, since MPI does not promise them the same bits otherwise."""
        if not self.comm:
            return value
        # MPI's minimum and maximum may drop a NaN, so a second word says whether there is one.
        is_nan = int(np.isnan(value)) * (-1 if op is Op.MIN else 1)
        own = np.array([0 if is_nan else value, is_nan], float if value.dtype.kind == "f" else np.int64)
        operation = {Op.ADD: self.mpi.SUM, Op.MIN: self.mpi.MIN, Op.MAX: self.mpi.MAX}[op]
        self.comm.Reduce(own, total := np.empty_like(own), operation, 0)
        self.comm.Bcast(total, 0)
        with np.errstate(all="ignore"):
            result: np.generic = value.dtype.type(np.nan if total[1] else total[0])
        return result

    def _end(self) -> None:
        if not self.mpi.Is_finalized():
            with self.together():
                self.agree("it has ended")

    def _stop_all(self) -> NoReturn:
        with contextlib.suppress(OSError, ValueError):
            print(f"stencilgen: rank {self.rank} of {self.size} has failed, and stops all", file=sys.stderr)
            sys.stdout.flush()
            sys.stderr.flush()
        if not self.mpi.Is_finalized():
            self.mpi.COMM_WORLD.Abort(1)
        os._exit(1)
