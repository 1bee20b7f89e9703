# ruff: noqa: F821, F841
"""One stencil, called from several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.gtscript import Field
from tests.api.stencils import assert_close, blank, noise

THREADS = 4


def column_slope(src: Field[float], out: Field[float], gain: float):
    """Its temporary needs scratch memory, which threads must not share."""
    with computation(FORWARD):
        with interval(0, 1):
            total = gain * src
        with interval(1, None):
            total = total[0, 0, -1] + gain * src
    with computation(PARALLEL), interval(...):
        out = total[1, 1, 0] - total


@pytest.mark.parametrize("way", ["call", "frozen", "lazy"])
def test_threads_share_a_stencil_from_its_first_call(backend, run, way):
    size, calls = (4, 2) if backend == "debug" else (32, 40)
    make = gtscript.lazy_stencil if way == "lazy" else gtscript.stencil
    stencil = make(backend, column_slope, **{"check_syntax": False} if way == "lazy" else {})
    if way == "frozen":
        stencil = stencil.freeze(origin=dict.fromkeys(["src", "out"], (0, 0, 0)), domain=(size,) * 3)
    barrier = threading.Barrier(THREADS)

    def work(number):
        n = size if way == "frozen" else size + number // 2
        src = noise((n + 1, n + 1, n), seed=number)
        total = np.cumsum(src, axis=2)
        barrier.wait()
        for call in range(calls):
            out, gain = blank((n, n, n)), (number + 1) / (call + THREADS)
            run(stencil, src=src, out=out, gain=gain)
            assert_close(out, gain * (total[1:, 1:] - total[:-1, :-1]))
        return calls

    with ThreadPoolExecutor(THREADS) as pool:
        assert list(pool.map(work, range(THREADS))) == [calls] * THREADS
