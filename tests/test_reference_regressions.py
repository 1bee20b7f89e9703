"""Faults that random stencils found in the interpreter or the `numpy` backend."""

import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.gtscript import PARALLEL, Field, computation, interval


@pytest.mark.parametrize("backend", ["debug", "numpy"])
def test_temporary_is_written_further_out_than_it_is_read(backend):
    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            wide = 0.0
            narrow = 0.0
            if a > 2.0:
                wide = a
                narrow = 10.0 * a
            out = wide[-1, 0, 0] + wide[1, 0, 0] + narrow  # noqa: F841

    a, out = np.arange(1.0, 6.0).reshape(5, 1, 1), np.zeros((5, 1, 1))
    stencil(a, out, origin=(1, 0, 0), domain=(3, 1, 1))
    assert out.ravel().tolist() == [0, 3, 34, 48, 0]


@pytest.mark.xfail(reason="`lower_limits` puts the interval under one `if`, whose statements share a halo")
def test_run_time_interval_keeps_the_halo_of_each_statement():
    @gtscript.stencil(backend="numpy")
    def stencil(a: Field[float], b: Field[float], copy: Field[float], out: Field[float], n: int):
        with computation(PARALLEL), interval(...):
            t = 0.0
        with computation(PARALLEL), interval(0, n):
            t = a
            u = b
            copy = u  # noqa: F841
        with computation(PARALLEL), interval(...):
            out = t[1, 0, 0]  # noqa: F841

    a, b = np.arange(4.0).reshape(4, 1, 1), np.ones((3, 1, 1))
    copy, out = np.zeros_like(b), np.zeros_like(b)
    stencil(a, b, copy, out, 1)
    assert (copy.ravel().tolist(), out.ravel().tolist()) == ([1, 1, 1], [1, 2, 3])
