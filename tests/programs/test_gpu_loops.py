"""Small loops that a GPU runs by itself: the same results as from the host, with far fewer launches."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.errors import CheckError
from stencilgen.programs.running import watching
from stencilgen.runtime.cuda.graphs import CudaGraph
from stencilgen.runtime.plans import gpu_loops

pytestmark = pytest.mark.gpu


@pytest.fixture
def cp():
    return pytest.importorskip("cupy")


@pytest.fixture
def launches(monkeypatch):
    """Has an item for each launch of a CUDA graph. Pauses are far apart, however slow the GPU is."""
    monkeypatch.setattr(watching, "PERIODS", (1e3, 1e3))
    seen, launch = [], CudaGraph.launch
    monkeypatch.setattr(CudaGraph, "launch", lambda graph, stream: seen.append(launch(graph, stream)))
    return seen


def noise(*shape, dtype=np.float64):
    return np.random.default_rng(0).random(shape).astype(dtype)


def waves(now, before, steps):
    clock = 0.0
    for n in range(steps):
        before[1:-1] = 0.5 * (now[2:] + now[:-2]) - 0.25 * before[1:-1] + clock
        now, before = before, now
        if n % 3 == 1:
            now[0] = clock
        clock += 0.125
    return clock


def descent(x, rhs, most):
    for n in range(most):
        residual = rhs[1:-1] - (3.0 * x[1:-1] - x[2:] - x[:-2])
        size = (residual * residual).sum()
        if size < 1e-12:
            return n
        x[1:-1] += 0.25 * residual
    return -1


def relax(x, rhs):
    trips, size = 0, 1.0
    while size > 1e-3:
        residual = rhs[1:-1] - (3.0 * x[1:-1] - x[2:] - x[:-2])
        size = abs(residual).max()
        x[1:-1] += 0.25 * size / (size + 1e-5 * (residual * residual).sum()) * residual
        trips += 1
    return trips


def agree(cp, function, *arguments, calls=3):
    """Later calls have learnt how long the loop and its trips are."""
    compiled = stencilgen.program(function)
    for _ in range(calls):
        host = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
        device = [cp.asarray(each) if isinstance(each, np.ndarray) else each for each in arguments]
        assert compiled(*device) == function(*host)
        for got, expected in zip(device, host, strict=True):
            if isinstance(expected, np.ndarray):
                np.testing.assert_allclose(got.get(), expected, rtol=1e4 * np.finfo(expected.dtype).eps)
    return compiled


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_counter_swaps_and_a_branch_stay_on_the_gpu(cp, launches, dtype):
    compiled = agree(cp, waves, noise(9, 5, dtype=dtype), noise(9, 5, dtype=dtype), 101)
    launches.clear()
    assert compiled(cp.zeros((9, 5), dtype), cp.zeros((9, 5), dtype), 60) == 7.5
    assert 0 < len(launches) < 30


@pytest.mark.parametrize("rows", [9, 250])  # for which a reduction has one block, and several
def test_a_solver_ends_after_the_same_trip(cp, launches, rows):
    compiled = agree(cp, relax, np.zeros((rows, 5)), noise(rows, 5))
    launches.clear()
    trips = compiled(cp.zeros((rows, 5)), cp.asarray(noise(rows, 5)))
    assert len(launches) < trips


@pytest.mark.parametrize("most", [20, 500])
def test_a_return_from_the_loop_and_its_end(cp, most):
    agree(cp, descent, np.zeros((9, 5)), noise(9, 5), most)


def test_the_bits_are_those_of_the_hosts_loop(cp, monkeypatch):
    results = []
    for fewest in (1, 10**9):
        monkeypatch.setattr(gpu_loops, "_FEWEST_WAITING_TRIPS", fewest)
        x = cp.zeros((250, 5))
        stencilgen.program(relax)(x, cp.asarray(noise(250, 5)))
        results.append(x.get())
    np.testing.assert_array_equal(*results)


def test_a_fault_ends_a_loop_that_would_not_end(cp):
    @gtscript.stencil("dace:gpu")
    def pick(q: gtscript.Field[np.float64], out: gtscript.Field[np.float64], level: int):
        with computation(PARALLEL), interval(...):  # noqa: F821
            out = q.at(K=level)  # noqa: F841

    def endless(q, out):
        trips = 0
        while out.max() < 2.0:
            pick(q, out, trips // 10)
            trips += 1

    with pytest.raises(CheckError, match="`q`"):
        stencilgen.program(endless)(cp.ones((2, 2, 4)), cp.zeros((2, 2, 4)))


def test_another_thread_stops_the_loop_between_two_trips(cp):
    def count(model):
        while model.is_running:
            model.field[...] += 1.0
            model.trips += 1

    def stop():
        while model.trips < 200 and model.is_running:
            time.sleep(0.001)
        model.is_running = False

    model = SimpleNamespace(field=cp.zeros((4, 4)), trips=0, is_running=True)
    threading.Thread(target=stop, daemon=True).start()
    try:
        stencilgen.program(count)(model)
    finally:
        model.is_running = False
    assert model.trips >= 200
    np.testing.assert_array_equal(model.field.get(), model.trips)
