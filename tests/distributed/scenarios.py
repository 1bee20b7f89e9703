# ruff: noqa: F821, F841
"""What each rank does in a test: `python -m tests.distributed.scenarios NAME...`."""

import contextlib
import copy
import dataclasses
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI

import stencilgen
from stencilgen import Grid, boundaries, gtscript
from stencilgen.building import records
from stencilgen.distributed.links import MpiLink
from stencilgen.errors import ArgumentError, CheckError, RankError
from stencilgen.gtscript import Field
from stencilgen.tuning import plans
from stencilgen.tuning.search import BeamSearch
from tests.distributed.oracle import field_of, require_equal, wrap
from tests.distributed.random_steps import blend, built, cross, skewed
from tests.distributed.sums import SUMS_SHAPE, check_strict_sums
from tests.language.test_fewer_axes import smooth
from tests.programs.models import in_python
from tests.random_programs.interpreted import interpreting
from tests.random_programs.pauses import pausing

RANK, SHAPE = MPI.COMM_WORLD.rank, (16, 20, 3)
VALUES = np.random.default_rng(0).random(SHAPE)


def add(a: Field[float], b: Field[np.float32], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = a[1, 0, 0] + b[2, 0, 0]


def copy_edge(out: Field[float]):
    with computation(PARALLEL), interval(...), horizontal(region[I[0], :]):
        out = 1.0
    with computation(PARALLEL), interval(...), horizontal(region[I[0] + 7, :]):
        inner = out[1, 0, 0]
    with computation(PARALLEL), interval(...), horizontal(region[I[0] + 7, :]):
        out = inner


def gather(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 0.5 * (src[0, 0, int(src)] + src[1, 1, 0])


def crossed(a):
    weights = {(-1, 0): 0.3, (1, 0): 0.2, (0, -1): 0.4, (0, 1): 0.1}
    return sum(weight * np.roll(a, shift, (0, 1)) for shift, weight in weights.items())


def torus(backend="numpy"):
    grid = Grid(SHAPE, 2, True, parts=(2, 2), backend=backend)
    return grid, grid.scatter(VALUES if RANK == 0 else None), grid.zeros()


@contextlib.contextmanager
def sends(*sizes):
    """The bytes of each message that this rank sends meanwhile."""
    sent, post = [], MpiLink.post
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MpiLink, "post", lambda *a: (sent.extend(m.bytes for m in a[1].sends), post(*a)))
        yield
    assert sorted(sent) == sorted(sizes), sent


def only_what_is_stale_and_read_is_sent():
    (grid, a, out), level = torus(), 8
    with sends(2 * 10 * 3 * level, 2 * 8 * 3 * level):  # one layer of four sides, to two peers, and no corner
        built(cross, "numpy")(a, out)
    with sends():
        built(cross, "numpy")(a, out)
        built(blend, "numpy")(out, a)
    with sends(2 * 10 * 2 * level, 2 * 1 * 2 * level, (2 + 1) * 8 * 2 * level):  # two levels of each
        built(skewed, "numpy")(a, out)
    with sends(10 * 3 * level + 2 * 10 * 3 * 4):
        built(add, "numpy")(a, grid.zeros(np.float32), out)


def a_write_on_one_rank_is_seen_by_all():
    (_, a, out), values = torus(), VALUES.copy()

    def check():
        built(cross, "numpy")(a, out)
        assert (out.gather(None) == crossed(values)).all()

    check()
    kept = a.local[1:].T[::-1] if RANK == 0 else None
    for number in (2.0, 3.0, 4.0):
        if RANK == 0:
            kept[0, -1, -1] = number
        values[7, 9, 2] = number
        kept = None if number == 4.0 else kept
        check()
    with sends():
        built(cross, "numpy")(a, out)
    if RANK == 3:
        a.padded.local[0] = np.nan
        a.padded.local[1] = np.nan
    check()


def an_explicit_exchange_fills_the_whole_halo():
    grid, a, _ = torus()
    grid.exchange(a)
    i, j = grid.slices
    wanted = np.pad(VALUES, [(2, 2), (2, 2), (0, 0)], "wrap")[i.start : i.stop + 4, j.start : j.stop + 4]
    assert (a.padded.local == wanted).all() and (a.local == VALUES[grid.slices]).all()


def reductions_are_global():
    grid, a, _ = torus("dace:cpu")
    counts, flags = grid.scatter((VALUES * 100).astype(np.int8)), grid.scatter(VALUES[:, :, 0] > 0.9, root=2)

    def reduced():
        return a.max(), np.min(a[:3, :4]), a[9, 11, 1], counts.sum(), flags.max(), flags.sum(), a.mean()

    wanted = [VALUES.max(), VALUES[:3, :4].min(), VALUES[9, 11, 1], (VALUES * 100).astype(np.int8).sum()]
    wanted += [True, (VALUES[:, :, 0] > 0.9).sum(), pytest.approx(VALUES.mean(), rel=1e-14)]
    program = stencilgen.program(reduced)
    assert list(reduced()) == wanted == list(program()) and not in_python(program)
    assert list(map(type, reduced())) == list(map(type, program()))
    a[15, 19, 0] = np.nan
    assert np.isnan(reduced()[0]) and np.isnan(program()[0])
    assert (a[:, :, 1].gather(1) is None) == (RANK != 1)
    assert np.isnan(copy.deepcopy(a).max())


def steps(stencil, a, b, count):
    for _ in range(count):
        stencil(a, b)
        a, b = b, a


def the_interior_runs_while_messages_are_in_flight():
    _, a, b = torus("dace:cpu")
    (program := stencilgen.program(steps))(built(cross, "dace:cpu"), a, b, 2)
    assert (a.gather(None) == crossed(crossed(VALUES))).all()
    text = program.report()
    assert (
        text.index("send ")
        < text.index("kernel cross")
        < text.index("wait for")
        < text.rindex("kernel cross")
    )
    with pytest.raises(ArgumentError, match="no graph"):
        program.to_sdfg(built(cross, "dace:cpu"), a, b, 2)


def neighbouring_reads_share_a_fetch():
    def refine(fine, coarse):
        fine[::4, ::4] += coarse
        fine[2:-2:4, ::4] += coarse[1:] + coarse[:-1]
        coarse *= 2.0
        fine[::4, 2:-2:4] += coarse[:, 1:] + coarse[:, :-1]

    field, wanted = torus("dace:cpu")[1], VALUES.copy()
    with interpreting(True):
        (program := stencilgen.program(refine))(field, field[::4, ::4].copy())
    refine(wanted, wanted[::4, ::4].copy())
    assert (field.gather(None) == wanted).all() and program.report().count("wait for") == 2


def a_constant_field_is_exchanged_once():
    (grid, a, b), stencil = torus("dace:cpu"), built(cross, "dace:cpu")

    @stencilgen.program
    def again(count):
        for _ in range(count):
            stencil(a, b)

    with sends(480, 384):
        again(3)
        again(3)
    if RANK == 1:
        a.local[...] = 1.0
    with sends(480, 384):
        again(3)


def a_view_in_a_program_is_not_trusted():
    (_, a, b), stencil = torus("dace:cpu"), built(cross, "dace:cpu")
    own = a.local

    @stencilgen.program
    def step():
        stencil(a, b)
        own[...] = 1.0
        stencil(a, b)

    step()
    assert (b.gather(None) == crossed(np.ones(SHAPE))).all()


def different_calls_are_refused_on_all_ranks():
    _, a, b = torus("dace:cpu")
    with pytest.raises(RankError, match=r"(?s)rank 0 and 2 more: it calls cross.*rank 3: it reduces"):
        a.max() if RANK == 3 else built(cross, "dace:cpu")(a, b)
    assert b.max() == 0
    with pytest.raises(RankError):
        stencilgen.program(steps)(built(cross, "dace:cpu"), a, b, 1 + (RANK == 2))
        a.max()


def what_cannot_be_shared_is_refused_on_all_ranks():
    with pytest.raises(ArgumentError, match="narrower than its halo"):
        Grid((5, 5, 1), 3)
    a = Grid(SHAPE, 2, parts=(2, 2), backend="numpy").scatter(VALUES)
    with pytest.raises(ArgumentError, match="in turn"):
        a.prod(0)
    with pytest.raises(ArgumentError, match="across the edge"):
        gtscript.stencil("numpy", copy_edge)(a)
    with pytest.raises(ArgumentError, match="does not cover"):
        a.grid.scatter(VALUES[1:] if RANK == 0 else None)
    assert (a.gather(None) == VALUES).all()


def grids_may_have_their_own_ranks():
    grid = Grid(SHAPE, 1, True, MPI.COMM_WORLD.Split(RANK // 3), backend="numpy")
    a, out = grid.scatter(VALUES * grid.size), grid.zeros()
    built(cross, "numpy")(a, out)
    assert grid.size == (3 if RANK < 3 else 1) and (out.gather(None) == crossed(VALUES * grid.size)).all()


def ranks_of_one_shape_share_a_build():
    _, a, b = torus("dace:cpu")
    built(cross, "dace:cpu")(a, b)
    b.max()
    assert len(list(Path(os.environ["STENCILGEN_CACHE"]).glob("cross-*"))) == 1


def weigh(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        weighted = src * (100 * I + J)
        out = weighted[1, 0, 0] + J


def i_and_j_count_from_the_whole_domain():
    (_, a, b), stencil = torus("dace:cpu"), built(weigh, "dace:cpu")
    i, j, _ = np.indices(SHAPE)
    expected = np.roll(VALUES, -1, 0) * (100 * (i + 1) + j) + j
    stencil(a, b)
    assert len(list(Path(os.environ["STENCILGEN_CACHE"]).glob("weigh-*"))) == 1
    np.testing.assert_allclose(b.gather(None), expected, rtol=1e-14)
    _, a, b = torus("dace:cpu")
    stencilgen.program(steps)(stencil, a, b, 1)
    np.testing.assert_allclose(b.gather(None), expected, rtol=1e-14)


def planes_are_shared_too():
    grid, stencil = torus("dace:cpu")[0], built(smooth, "dace:cpu")
    q, weight, out = grid.zeros(column=()), np.arange(24.0), grid.zeros(column=())
    q[...] = VALUES[..., 0]
    expected = np.zeros((20, 24))

    def step(q, weight, out):
        stencil(q, weight, out, origin={"weight": (2,)}, domain=SHAPE[:2])

    for call in (step, stencilgen.program(step)):
        call(q, weight, out)
        built(smooth, "numpy")(
            np.pad(VALUES[..., 0], 2, "wrap"), weight, expected, origin=2, domain=SHAPE[:2]
        )
        np.testing.assert_allclose(out.gather(None), expected[2:-2, 2:-2], atol=1e-12)
    assert not in_python(call)


def walls_are_antisymmetric():
    values = np.random.default_rng(0).random((10, 8, 2))
    for periodic in (False, (False, True)):
        grid = Grid((6, 4, 2), 2, periodic, parts=(2, 2), backend="dace:cpu")
        expected = wrap(grid, values.copy())
        boundaries.antisymmetric(expected, (2, 0 if periodic else 2), staggered="+I")

        def fill(field):
            boundaries.antisymmetric(field, 2, staggered="+I")

        for call in (fill, stencilgen.program(fill)):
            call(field := field_of(grid, values))
            require_equal("the field", field, expected)
        assert not in_python(call)


def fails_a_check():
    _, a, b = torus()
    a[12, 15, 1] = np.nan
    gtscript.stencil("numpy", blend, check=True)(a, b)


def fails():
    _, a, b = torus()
    if RANK == 2:
        raise ValueError("the forcing file is missing")
    built(cross, "numpy")(a, b)


def leaves():
    _, a, b = torus()
    if RANK == 1:
        sys.exit()
    built(cross, "numpy")(a, b)


def leaves_two_communicators():
    torus()
    Grid(SHAPE, 1, comm=MPI.COMM_WORLD.Dup())
    leaves()


def fails_before_a_grid():
    if RANK == 2:
        raise ValueError("no namelist")
    torus()


def plans_differ_and_do_nothing():
    (_, a, b), stencil = torus("dace:cpu"), built(cross, "dace:cpu")

    @stencilgen.program
    def step(rank, count):
        if rank == 0:
            for _ in range(count):
                stencil(a, b)
            str(rank)
        for _ in range(count):
            stencil(b, a)
        str(rank)
        for _ in range(count):
            stencil(a, b)

    for _ in range(3):
        step(RANK, 0)
        assert MPI.COMM_WORLD.allreduce(1) == 4
    assert (a.gather(None) == VALUES).all()


def only_prints(a: Field[float]):
    with computation(PARALLEL), interval(0, 1), horizontal(region[I[0] + 12, J[0] + 15]):
        print("only", a)


def prints_far_from_its_output(a: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(0, 1):
        with horizontal(region[I[0], J[0]]):
            out = a
        with horizontal(region[I[0] + 12, J[0] + 15]):
            print("far", a)


def prints():
    _, a, b = torus("dace:cpu")
    a[12, 15] = 7.0
    gtscript.stencil("dace:cpu", only_prints)(a)
    gtscript.stencil("dace:cpu", prints_far_from_its_output)(a, b)


def fails_in_a_plan():
    (_, a, b), stencil = torus("dace:cpu"), built(cross, "dace:cpu")

    @stencilgen.program
    def step(divisor):
        for _ in range(3):
            stencil(a, b)
            b[0, 0] = 1.0 / (0.0 * float(a.max()) + divisor)
            stencil(b, a)

    step(9.0 + RANK)
    with contextlib.suppress(ZeroDivisionError):
        step(0.0 if RANK == 1 else 9.0)
    a.max()


def an_error_on_all_ranks_can_be_caught():
    (_, a, b), stencil = torus("dace:cpu"), built(cross, "dace:cpu")

    @stencilgen.program
    def step(limit):
        for _ in range(3):
            stencil(a, b)
            if (largest := b.max()) > limit:
                raise RuntimeError(f"unstable: {largest:.2f}")
            stencil(b, a)

    with pytest.raises(RuntimeError, match=f"unstable: {crossed(VALUES).max():.2f}"):
        step(0.0)
    step(1e30)
    assert (b.gather(None) == crossed(crossed(crossed(crossed(crossed(VALUES)))))).all()
    assert not in_python(step)


def _stray_on_one_rank(wrap):
    """The others are by then waiting for its halo. Not even catching the error may leave them there."""
    grid, stencil = Grid(SHAPE, 2, True, backend="dace:cpu"), built(gather, "dace:cpu")
    a, b = grid.zeros(), grid.zeros()

    @wrap
    def step():
        for _ in range(3):
            stencil(a, b)
            stencil(b, a)

    step()
    a[12, 15, 1] = 50.0
    with contextlib.suppress(CheckError):
        step()
    a.max()


def strays():
    _stray_on_one_rank(lambda step: step)


def strays_in_a_plan():
    _stray_on_one_rank(stencilgen.program)


def _counting():
    (_, a, b), stencil = torus("dace:cpu"), built(cross, "dace:cpu")

    @stencilgen.program
    def run(model, most):
        while not model.stop and model.steps < most:
            stencil(model.a, model.b)
            model.a, model.b = model.b, model.a
            model.steps += 1
            model.clock[0, 0] = model.steps

    model = SimpleNamespace(a=a, b=b, clock=a.grid.zeros(), steps=0, stop=False)
    run(model, 20)
    return model, run


def a_signal_stops_all_after_one_trip():
    (model, run), seen = _counting(), []

    def checkpoint(*_):
        model.stop = True
        seen.append((model.steps, model.clock.max()))

    signal.signal(signal.SIGALRM, checkpoint)
    MPI.COMM_WORLD.Barrier()
    signal.setitimer(signal.ITIMER_REAL, 0.2 + 0.002 * RANK)
    run(model, 10**9)
    assert MPI.COMM_WORLD.allgather(seen) == [[(model.steps, model.steps)]] * MPI.COMM_WORLD.size


def ranks_go_on_after_one_has_had_a_signal():
    (model, run), (plain, _), seen = _counting(), _counting(), []
    signal.signal(signal.SIGALRM, lambda *_: seen.append(model.steps))
    with pausing(lambda number: number == 2 and RANK == 1 and signal.raise_signal(signal.SIGALRM)):
        run(model, 40)
    run.__wrapped__(plain, 40)
    assert len(seen) == (RANK == 1) and all(20 < steps < 40 for steps in seen)
    assert (model.a.local == plain.a.local).all() and model.steps == 40


def strict_sums_have_the_same_bits():
    for parts in ((2, 2), (1, 4)):
        check_strict_sums(Grid(SUMS_SHAPE, 1, parts=parts, backend="dace:cpu", strict=True))


def own_messages_never_meet_the_grids():
    grid, a, out = torus()
    pending = grid.comm.irecv()  # from any rank, with any tag
    built(cross, "numpy")(a, out)
    assert (out.gather(None) == crossed(VALUES)).all()
    grid.comm.send(RANK, (RANK + 1) % 4)
    assert pending.wait() == (RANK - 1) % 4


def unspecified_scratch_is_refused():
    (grid, a, b), stencil = torus("dace:cpu"), built(cross, "dace:cpu")
    work = stencilgen.scratch(grid.zeros())

    @stencilgen.program
    def step():
        stencil(a, work)
        stencil(work, b)

    step()
    step()
    print("two steps are done", flush=True)
    stencil(work, b)


def smoothed_until_calm(a, b):
    """Its trips depend on what the other ranks send."""
    while np.abs(a - a.mean()).max() > 0.3:
        b[...] = 0.25 * (a.padded[3:-1, 2:-2] + a.padded[1:-3, 2:-2]) + 0.5 * a
        a[...] = b
    return a.sum()


def ranks_tune_alone_and_profile_their_messages():
    grid = Grid(SHAPE, 2, True, parts=(2, 1), backend="dace:cpu")
    a, b, program = grid.scatter(VALUES), grid.zeros(), stencilgen.program(smoothed_until_calm)

    def search(self, seeds, deadline, show):
        """Runs the default, and has each rank find another winner."""
        made = self._judge.build(self._clean(seeds[0])[1]).result()
        assert self._judge.admit(made) and self._judge.admit(made)
        outcomes.append(made())
        change = {"tile_steps": 2 + RANK} if hasattr(seeds[0], "tile_steps") else {"unroll": 1 + RANK}
        self.best = SimpleNamespace(state=dataclasses.replace(seeds[0], **change), time=0.5)

    outcomes = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BeamSearch, "run", search)
        patch.setattr(plans, "_tune_kernels", lambda *_: ())
        program.tune(a, b)
        built(cross, "dace:cpu").tune(a, b)
    assert (a.gather(None) == VALUES).all() and not b.gather(None).any()
    kept = [choices for _, choices in sorted(records._known.items(), key=repr) if choices]
    assert len(kept) == 2 and grid.comm.allgather(kept) == [kept, kept]
    assert {getattr(each, "tile_steps", 2) for each in kept} == {2}

    wanted = smoothed_until_calm(grid.scatter(VALUES), grid.zeros())
    with stencilgen.profile() as profile:
        total = program(a, b)
    assert total == pytest.approx(wanted) and outcomes[0][1:] == [total]
    rows = {kernel.name: kernel for kernel in profile.kernels if kernel.is_between_ranks}
    assert rows.keys() == {"start messages", "wait for messages", "reduce over ranks"}
    assert "wait for messages" in profile.full() and rows["start messages"].bytes % (4 * 20 * 3 * 8) == 0


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
