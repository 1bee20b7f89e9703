"""What each rank does in a test of saves: `python -m tests.distributed.saving NAME FOLDER`."""

import contextlib
import os
import resource
import signal
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from stencilgen import Grid
from stencilgen.distributed.save_format import StoredArray
from stencilgen.errors import RankError, SaveError

SHAPE, HALO = (11, 7, 3), 2
PADDED = np.arange(15.0 * 11 * 3).reshape(15, 11, 3)
INSIDE = PADDED[HALO:-HALO, HALO:-HALO]
VALUES = {"step": 2**70, "time": 0.1, "notes": {"names": ["a", None, True]}}


def save_sample(grid, path):
    """Writes what `tests/distributed/save_1` holds."""
    q, tracers = grid.zeros(), grid.zeros(np.float32, column=(4, 2))
    q.padded[...] = PADDED
    tracers[:, :, 1:, 1] = INSIDE
    arrays = {"K": np.array([5, 10, 20]), "gain": np.float32(0.5)}
    grid.save(path, q=q, tracer=tracers[..., 1], wet=grid.scatter(INSIDE[..., 0] > 200), **arrays, **VALUES)


def check_sample(grid, path):
    saved = grid.load(path)
    i, j = (slice(each.start, each.stop + 2 * HALO) for each in grid.slices)
    grid.exchange(saved["q"])
    assert (saved["q"].padded.local == PADDED[i, j]).all()
    tracer, wet = saved["tracer"].gather(None), saved["wet"].gather(None)
    assert tracer.dtype == np.float32 and (tracer[..., 1:] == INSIDE).all() and not tracer[..., 0].any()
    assert wet.dtype == bool and (wet == (INSIDE[..., 0] > 200)).all()
    assert saved["K"].tolist() == [5, 10, 20] and repr(saved["gain"]) == "np.float32(0.5)"
    assert {name: saved[name] for name in VALUES} == VALUES


def other_cuts_read_the_same(folder):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    pair = world.Split(world.rank // 2)  # two ranks, and one alone
    grids = [Grid(SHAPE, HALO, parts=parts, backend="numpy") for parts in [(3, 1), (1, 3)]]
    for writer in grids:
        save_sample(writer, folder / "sample")
        for reader in (*grids, Grid(SHAPE, HALO, comm=pair, backend="dace:cpu")):
            check_sample(reader, folder / "sample")
        world.Barrier()


@contextlib.contextmanager
def file_size_limit(size):
    """Makes the system refuse larger files, as a full disk does."""
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


def errors_reach_all_ranks(folder):
    grid, path = Grid((50, 41, 9), 1, backend="numpy"), folder / "errors" / "save"
    q = grid.zeros()
    q[...] = 1.0
    grid.save(path, q=q)
    q[...] = 2.0
    for rank in range(grid.size):
        full = file_size_limit(100) if grid.rank == rank else contextlib.nullcontext()
        with full, pytest.raises(SaveError, match=f"on rank {rank}: OSError.*too large"):
            grid.save(path, q=q)
        assert grid.load(path)["q"].max() == 1.0 and os.listdir(path.parent) == ["save"]
    for differing in (grid.rank, np.array([grid.rank])):
        with pytest.raises(RankError, match="not doing the same"):
            grid.save(path, q=q, differing=differing)
    if grid.rank == 0:
        max((path / "q").glob("c.*")).unlink()
    with pytest.raises(SaveError, match=r"on rank 2: the chunk .* of `q` is missing"):
        grid.load(path)


def memory_stays_near_the_share(folder):
    grid = Grid((301, 200, 40), 1, True, backend="numpy")
    q = grid.zeros()
    share = q.local.nbytes
    for work, fields in ((lambda: grid.save(folder / "big", q=q), 0), (lambda: grid.load(folder / "big"), 1)):
        tracemalloc.start()
        work()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < (fields + 0.2) * share, peak / share


def is_killed(folder):
    """Rank 1 dies in the middle of its share of a second save."""
    grid, write = Grid(SHAPE, HALO, backend="numpy"), StoredArray.write
    save_sample(grid, folder / "killed" / "save")
    if grid.rank == 1:
        StoredArray.write = lambda *arguments: (write(*arguments), signal.raise_signal(signal.SIGKILL))
    print("all is well so far", flush=True)
    grid.save(folder / "killed" / "save", q=grid.zeros())


if __name__ == "__main__":
    *names, folder = sys.argv[1:]
    for name in names:
        globals()[name](Path(folder))
