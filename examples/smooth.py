"""Smooths a noisy field with a fourth-order filter, and checks the result against NumPy."""

import numpy as np

from stencilgen import gtscript
from stencilgen.gtscript import PARALLEL, Field, computation, interval


@gtscript.function
def laplacian(f):
    return f[1, 0, 0] + f[-1, 0, 0] + f[0, 1, 0] + f[0, -1, 0] - 4.0 * f


@gtscript.stencil
def smooth(src: Field[float], out: Field[float], weight: float):
    with computation(PARALLEL), interval(...):
        out = src - weight * laplacian(laplacian(src))  # noqa: F841


def numpy_laplacian(f):
    return f[2:, 1:-1] + f[:-2, 1:-1] + f[1:-1, 2:] + f[1:-1, :-2] - 4.0 * f[1:-1, 1:-1]


src = np.random.default_rng(0).normal(size=(132, 132, 40))
out = np.zeros((128, 128, 40))

# The filter reaches two points sideways, so `src` has a halo of two around the domain.
smooth(src, out, 1 / 64, origin={"src": (2, 2, 0)})

expected = src[2:-2, 2:-2] - numpy_laplacian(numpy_laplacian(src)) / 64
np.testing.assert_allclose(out, expected, atol=1e-13)
print(f"{smooth.backend}: the noise fell from {src.std():.3f} to {out.std():.3f}, and NumPy agrees")
