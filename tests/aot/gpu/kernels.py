"""The source of the GPU bundle."""

import functools

import numpy as np
import workloads

import stencilgen
from stencilgen import gtscript
from tests.aot.kernels import frozen, mixed, smooth  # noqa: F401
from tests.aot.test_states import step  # noqa: F401
from tests.compiler.stencils import relaxed

# Its columns need more than the default of shared memory at 60 levels, and device memory at 200.
columns = gtscript.stencil("numpy", workloads.pressure_gradient, strict=True)

# Two kernels, with transients between them.
walled = gtscript.stencil("numpy", relaxed, strict=True)


def _shift(q: gtscript.Field[float], out: gtscript.Field[float], n: int):
    with computation(PARALLEL), interval(...):  # noqa: F821
        out = q[0, 0, n]  # noqa: F841


shift = gtscript.stencil("numpy", _shift)
queued_shift = gtscript.stencil("dace:gpu", _shift, device_sync=False)


def _shift_twice(q, out, n):
    for _ in range(2):
        shift(q, out, n, domain=(8, 7, 3))
        q[...] = out
    return out.sum()


shift_twice = functools.partial(stencilgen.program(_shift_twice), np.zeros((8, 7, 4)), np.zeros((8, 7, 4)), 0)
