"""Sums that depend on their order unless they are strict."""

import math

import numpy as np

import stencilgen
from tests.programs.models import in_python

SUMS_SHAPE = (67, 61, 33)


def sums(q):
    return q.sum(), q[1:9:2, 3].sum(), q[2, 2, 2:3].mean()


def check_strict_sums(grid):
    """These values lie within the bands, so each sum is the true one, rounded."""
    random, program = np.random.default_rng(0), stencilgen.program(sums)
    noise = random.standard_normal(SUMS_SHAPE)
    cancelling = np.round(noise * 2.0**10) * 2.0 ** random.integers(-20, 20, SUMS_SHAPE)
    cancelling[5, 3, 0], cancelling[7, 3, 1] = 2.0**50, -(2.0**50)
    cases = [noise, cancelling, noise * 1e300, noise * 1e-320, 0.0 * noise, noise.astype(np.float32)]
    for values in cases:
        wanted = [values.dtype.type(math.fsum(part.flat)) for part in (values, values[1:9:2, 3])]
        q = grid.scatter(values)
        assert sums(q) == program(q) == (*wanted, values[2, 2, 2])
        for axis in ((0,), (1, 2)):
            rows = np.moveaxis(values, axis, range(-len(axis), 0))
            rows = rows.reshape(*rows.shape[: -len(axis)], -1)
            assert (
                q.sum(axis).tolist() == np.apply_along_axis(math.fsum, -1, rows).astype(values.dtype).tolist()
            )
    for strange, total in (((np.inf, 1.0), np.inf), ((np.inf, -np.inf), np.nan), ((1.0, np.nan), np.nan)):
        noise[0, 0, 0], noise[-1, -1, -1] = strange
        q = grid.scatter(noise)
        np.testing.assert_equal([q.sum(), program(q)[0]], [total, total])
        np.testing.assert_allclose(q.sum(axis=(0, 1)).tolist(), noise.sum(axis=(0, 1)), 1e-12)
    assert not in_python(program)
