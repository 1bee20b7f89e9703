# ruff: noqa: F821, F841
"""The few stencils that these tests share, since each layout of each costs a compilation."""

import functools

import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.errors import GTError
from stencilgen.gtscript import IJ, Field, GlobalTable, K

UNSET = -777.0
SHAPE, ORIGIN, DOMAIN = (7, 6, 5), (1, 1, 0), (5, 4, 4)
ORIGINS = {"src": ORIGIN, "out": ORIGIN}
on_host = pytest.mark.parametrize("backend", ["debug", "numpy", "dace:cpu"])


def slope(src: Field[float], out: Field[float], gain: float = 1.0):
    """Needs one point of halo on both sides of I, below J and above K."""
    with computation(PARALLEL), interval(...):
        out = gain * (src[1, 0, 0] - 2.0 * src[-1, 0, 0] + 3.0 * src[0, -1, 1])


def expected_slope(src, out, gain=1.0, origin=ORIGIN, domain=DOMAIN, out_origin=None):
    """What `out` should hold after the call."""

    def window(start, *offset):
        return tuple(slice(a + b, a + b + n) for a, b, n in zip(start, offset, domain, strict=True))

    east, west, south = (src[window(origin, *offset)] for offset in [(1, 0, 0), (-1, 0, 0), (0, -1, 1)])
    want = np.array(out)
    want[window(out_origin or origin, 0, 0, 0)] = gain * (east - 2.0 * west + 3.0 * south)
    return want


def ranks(
    plane: Field[IJ, float],
    column: Field[K, float],
    vector: Field[(float, (2,))],
    table: GlobalTable[(float, (3,))],
    out: Field[float],
    unused: Field[float] = None,
    *,
    spare: int = 0,
):
    with computation(PARALLEL), interval(...):
        out = plane + column * vector[0, 0, 0][1] + table.A[2]


def ends(src: Field[float], out: Field[float]):
    with computation(FORWARD):
        with interval(0, 1):
            out = src[0, 0, 2]
        with interval(1, -1):
            out = out[0, 0, -1] + src
        with interval(-1, None):
            out = -src


def scalars(out: Field[float], real: np.float32, count: np.int8, on: bool):
    with computation(PARALLEL), interval(...):
        out = real * count if on else -1.0


def two_outputs(src: Field[float], first: Field[float], second: Field[float]):
    with computation(PARALLEL), interval(...):
        first = src + 1.0
        second = 2.0 * src


@functools.cache
def build(definition, backend):
    return gtscript.stencil(backend, definition)


def noise(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).uniform(-1.0, 1.0, shape)


def blank(shape=SHAPE):
    return np.full(shape, UNSET)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-13, atol=1e-13)


def assert_refused(kind, message, call, *args, **kwargs):
    """The call raises one of our errors, which holds `message`, and changes no array."""
    arrays = [value for value in (*args, *kwargs.values()) if isinstance(value, np.ndarray)]
    before = [array.copy() for array in arrays]
    with pytest.raises(kind) as caught:
        call(*args, **kwargs)
    assert isinstance(caught.value, GTError)
    assert message in str(caught.value)
    for array, old in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, old)
