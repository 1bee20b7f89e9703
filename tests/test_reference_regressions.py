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
