# ruff: noqa: F821, F841
"""K offsets on the temporaries of the same PARALLEL interval."""

import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.errors import IllegalStencilError
from stencilgen.gtscript import IJ, Field

F = Field[float]
RANDOM = np.random.default_rng(0).random


def test_a_temporary_is_computed_as_far_as_its_readers_need(backend, run):
    @gtscript.stencil(backend, strict=True)
    def fourth(q: F, area: Field[IJ, float], out: F):
        with computation(PARALLEL), interval(...):
            t = area * q + K
            slope = t[0, 0, 1] - t
            t = slope[1, 0, 0] - slope[0, 0, -1]
            out = t[0, 0, -1] + t

    assert tuple(fourth.field_info["q"].boundary) == ((0, 1), (0, 0), (2, 1))
    q, area, out = RANDOM((5, 3, 12)), RANDOM((5, 3)), np.zeros((4, 3, 9))
    run(fourth, q, area, out, origin={"q": (0, 0, 2)})
    slope = np.diff(area[..., None] * q + np.arange(-2, 10))
    t = slope[1:, :, 1:] - slope[:-1, :, :-1]
    np.testing.assert_array_equal(out, t[..., :-1] + t[..., 1:])


@gtscript.function
def ddz(f):
    return f[0, 0, 1] - f


def test_branches_loops_and_functions_are_repeated_too(backend, run):
    @gtscript.stencil(backend, strict=True)
    def steps(q: F, out: F):
        with computation(PARALLEL), interval(1, -1):
            count = 0
            while count < 4 * q:
                count += 1
            if q > 0.5:
                count = -count
                out = ddz(2 * q) + count[0, 0, -1]

    q, out = RANDOM((3, 4, 9)), np.zeros((3, 4, 9))
    run(steps, q, out)
    count = np.ceil(4 * q) * np.where(q > 0.5, -1, 1)
    expected = np.where(q[..., 1:-1] > 0.5, np.diff(2 * q)[..., 1:] + count[..., :-2], 0)
    np.testing.assert_array_equal(out[..., 1:-1], expected)


def test_other_intervals_keep_the_levels_that_they_assign(backend, run):
    @gtscript.stencil(backend, strict=True)
    def divergence(q: F, out: F, top: F):
        with computation(PARALLEL):
            with interval(0, 1):
                flux = 0.0
            with interval(1, None):
                flux = 2 * q
                out = flux - flux[0, 0, -1]
                twice = 2 * out
                top = twice.at(K=3)

    q, (out, top) = RANDOM((3, 4, 9)), np.zeros((2, 3, 4, 9))
    run(divergence, q, out, top)
    np.testing.assert_array_equal(out[..., 1:], np.diff(2 * q[..., 1:], prepend=0))
    assert (top[..., 1:] == 2 * out[..., 3:4]).all()


def own_target(q: F, out: F):
    with computation(PARALLEL), interval(0, -1):
        t = q
        t = t[0, 0, 1]
        out = t


def through_an_output(q: F, out: F, other: F):
    with computation(PARALLEL), interval(0, -1):
        out = q
        t = 2 * out
        other = t[0, 0, 1]


def assigned_later(q: F, out: F):
    with computation(PARALLEL):
        with interval(0, -1):
            flux = q
            out = flux[0, 0, 1] - flux
        with interval(-1, None):
            flux = 0.0
            out = flux


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        (own_target, "`t`: cannot write and read with k-offsets in PARALLEL"),
        (through_an_output, "`out` is written in this interval, and goes into a temporary"),
        (assigned_later, "`flux` is read where nothing assigns it, at level -1"),
    ],
)
def test_what_has_no_defined_result_is_refused(definition, words):
    with pytest.raises(IllegalStencilError, match=words):
        gtscript.stencil("numpy", definition)
