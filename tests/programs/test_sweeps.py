"""A Python loop over levels becomes one sweep, unless its columns depend on each other."""

import numpy as np
import pytest

import stencilgen
from tests.programs.comparing import agree
from tests.programs.models import kernels, setting

RANDOM = np.random.default_rng(0)
CUBE, PLANE, PROFILE = RANDOM.random((7, 9, 20)), RANDOM.random((14, 20)), RANDOM.random(20)


def solve(a, d, nz):
    """The Thomas algorithm."""
    c, x = np.zeros_like(d), np.zeros_like(d)
    for k in range(1, nz):
        pivot = 3.0 - a[..., k] * c[..., k - 1]
        c[..., k] = a[..., k] / pivot
        d[..., k] = (d[..., k] - a[..., k] * d[..., k - 1]) / pivot
    for k in range(nz - 2, -1, -1):
        x[..., k] = d[..., k] - c[..., k] * x[..., k + 1]
    return x


def fall(q, dz):
    flux = np.zeros(q.shape[1:])
    for k in range(len(q)):
        q[k] += flux / dz[k]
        flux = 0.1 * q[k] * (1 + 0.01 * k)
    return flux, k


def accumulate(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0.5:
            total += x[i]
        else:
            x[i] = total
    return total


def gauss_seidel(u):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def sweeps(program):
    return sum(kernel.count("sweep") for kernel in kernels(program.plan()))


@pytest.mark.parametrize(
    ("function", "arguments", "count"),
    [
        (solve, (CUBE, CUBE + 1.0, 20), 2),
        (fall, (CUBE.T, PROFILE), 1),
        (accumulate, (PROFILE,), 1),
        (gauss_seidel, (PLANE,), 1),
    ],
)
def test_a_loop_over_levels_is_one_kernel(function, arguments, count):
    assert sweeps(agree(function, *arguments)) == count


def test_a_sweep_runs_on_either_device(bench):
    def step(m):
        for _ in range(m.steps):
            for i in range(1, len(m.a)):
                m.a[i] = 0.5 * m.a[i - 1] - m.b[i] * m.dt

    assert sweeps(bench.agree(step, setting(steps=3))) == 1


def test_a_loop_whose_columns_read_each_other_stays_a_loop(interpreted):
    def march(u):
        for n in range(len(u) - 1):
            u[n + 1, 1:] = u[n, :-1]

    assert sweeps(agree(march, PLANE)) == 0


def test_a_number_of_levels_that_changes_is_no_longer_built_in(interpreted):
    program = stencilgen.program(solve)
    for nz, count in (20, 2), (20, 2), (12, 0), (20, 0):
        np.testing.assert_array_equal(program(CUBE, CUBE.copy(), nz), solve(CUBE, CUBE.copy(), nz))
        assert sweeps(program) == count


def test_a_graph_takes_any_number_of_levels():
    def carry(u, nz):
        for k in range(1, nz):
            u[:, k] += u[:, k - 1]

    assert "nz" in stencilgen.program(carry).to_sdfg(PLANE, 20).arg_names


def test_a_long_loop_can_still_pause():
    def decay(u):
        for _ in range(10**8):
            u *= 0.5

    assert "repeat" in str(stencilgen.program(decay).plan(PLANE))
