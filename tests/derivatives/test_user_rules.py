"""Callbacks, and functions with rules of their own."""

import numpy as np
import pytest

from stencilgen import callback, differentiable, grad, jvp
from stencilgen.errors import DerivativeError
from stencilgen.testing import assert_derivatives


def solve(rhs, x):
    """x + x**3 = rhs, by Newton's method."""
    x[...] = 0.0
    while abs(residual := x + x**3 - rhs).max() > 1e-14:
        x -= residual / (1.0 + 3.0 * x * x)


def solve_tangent(rhs, d_rhs, x, d_x):
    d_x[...] = d_rhs / (1.0 + 3.0 * x * x)


def solve_adjoint(rhs, d_rhs, x, d_x):
    d_rhs += d_x / (1.0 + 3.0 * x * x)
    d_x[...] = 0.0


differentiable(solve, tangent=solve_tangent, adjoint=solve_adjoint)


def test_a_solver_s_rules_serve_in_a_loop(device):
    def steps(q):
        x = np.empty_like(q)
        for _ in range(10):
            solve(q, x)
            q += 0.1 * x
        return q

    assert_derivatives(steps, device.random(5))


def test_the_rule_takes_the_place_of_the_body(host):
    def rounded(x, out):
        out[...] = np.floor(x)

    def straight_through(x, d_x, out, d_out):
        d_x += d_out
        d_out[...] = 0.0

    def cost(x, out):
        rounded(x, out)
        return (out * out).sum()

    differentiable(rounded, adjoint=straight_through)
    assert grad(cost)(np.array([1.5, 2.5]), np.zeros(2)).tolist() == [2.0, 4.0]
    with pytest.raises(DerivativeError, match=r"(?s)`rounded` .* has no tangent rule.*rounded\(x, out\)"):
        jvp(cost, (np.ones(2), np.zeros(2)), (np.ones(2), None))
    differentiable(rounded, adjoint=straight_through, tangent=lambda x, d_x, out, d_out: None)
    with pytest.raises(AssertionError, match="not the tangent's transpose"):
        assert_derivatives(cost, np.array([1.5, 2.5]), np.zeros(2))


def test_rules_that_agree_but_are_wrong_are_found(host):
    def double(x):
        x *= 2.0

    def triple(x, d_x):
        d_x *= 3.0

    differentiable(double, tangent=triple, adjoint=triple)
    with pytest.raises(AssertionError, match=r"differs from central differences by 0\.33"):
        assert_derivatives(lambda x: (double(x), x)[1], host.random(3))


def test_a_callback_with_rules_in_python(host):
    @callback
    def physics(q, rate):
        q[...] = np.array([np.exp(-rate * each) for each in q.tolist()])

    @callback
    def scale(q, d_q, rate):
        d_q[...] = [-rate * each * change for each, change in zip(q.tolist(), d_q.tolist(), strict=True)]

    def steps(q):
        for n in range(12):
            physics(q, 0.5 + 0.01 * n)
            q *= q + 1.0
        return q.sum()

    differentiable(physics, tangent=scale, adjoint=scale)
    q = host.random(3)
    below, above = (steps(q + step) for step in (-1e-4, 1e-4))
    assert jvp(steps, (q.copy(),), (np.ones(3),))[1] == pytest.approx((above - below) / 2e-4, rel=1e-5)
    assert grad(steps)(q.copy()).sum() == pytest.approx((above - below) / 2e-4, rel=1e-5)


def test_a_callback_that_only_looks_runs_once(host):
    seen = []
    log = callback(lambda q, n: seen.append((n, float(q[0]))), reads=lambda q, n: [q])

    def steps(q):
        for n in range(20):
            q *= q**0.01
            log(q, n)
        return q.sum()

    grad(steps, memory=16)(np.full(1, 2.0))
    assert seen == [(n, pytest.approx(2.0 ** (1.01 ** (n + 1)))) for n in range(20)]
