"""Models that make a new state at each step, or rebind the caller's arrays."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pytest

from stencilgen import grad, jvp
from stencilgen.errors import CaptureError
from stencilgen.testing import assert_derivatives


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    h: Any
    u: Any

    def __add__(self, other):
        return State(self.h + other.h, self.u + other.u)

    def __rmul__(self, factor):
        return State(u=factor * self.u, h=factor * self.h)


class Pair(NamedTuple):
    h: Any
    u: Any
    time: float = 0.0


def tendency(state):
    return State(-state.u * state.h[::-1], state.h - state.u)


def midpoint(state, dt):
    for _ in range(60):
        state += dt * tendency(state + 0.5 * dt * tendency(state))
    return dataclasses.replace(state, u=state.u**2)


def test_a_dataclass_with_arithmetic(device):
    assert_derivatives(midpoint, State(device.random(5), device.random(5)), 0.01)
    result, tangent = jvp(midpoint, (State(device.random(5), device.random(5)), 0.01), (None, 1.0))
    assert type(result) is type(tangent) is State


def test_a_named_tuple(device):
    def run(pair):
        for _ in range(60):
            h, u, time = pair
            pair = Pair(h - 0.01 * u * pair[0], u)._replace(time=time + 0.01 * pair.h.sum())
        return pair

    assert_derivatives(run, Pair(device.random(5), device.random(5), 1.0))


def rejected_steps(u):
    time, dt = 0.0, 0.5
    while time < 1.0:
        new = u - dt * u * u
        if abs(new - u).max() < 0.3:
            u, time = new, time + dt
        else:
            dt *= 0.5
    return u


def until_small(u):
    while (u * u).sum() > 0.5:
        u = u - 0.1 * u * u
    return u


def with_a_diagnostic(u, flux):
    for _ in range(20):
        flux = u * u
        u -= 0.1 * flux
    return flux


@pytest.mark.parametrize("function", [rejected_steps, until_small, with_a_diagnostic])
@pytest.mark.parametrize("scale", [0.1, 1.0])
def test_an_argument_that_may_be_rebound(device, function, scale):
    assert_derivatives(function, *(scale * device.random(4) for _ in range(function.__code__.co_argcount)))


def then_updated(u):
    while u.max() > 5.0:
        u = 0.5 * u
    u += 1.0
    return u.sum()


def updated_by_another_name(u):
    same = u
    while u.max() > 5.0:
        u = 0.5 * u
    same += 1.0
    return u.sum()


def updated_in_the_other_arm(u):
    while u.max() > 0.5:
        if u.max() > 5.0:
            u = 0.5 * u
        else:
            u -= 1.0
    return u.sum()


@pytest.mark.parametrize("function", [then_updated, updated_by_another_name, updated_in_the_other_arm])
def test_no_copy_stands_in_for_what_is_written(host, function):
    with pytest.raises(CaptureError, match=r"(?s)`u` is unset, or differs.*Update it in place"):
        grad(function)(np.ones(3))


def test_an_empty_window(host):
    slope = grad(lambda u, n, points: u[0] ** 2 + u[:n].sum() + (u[points] ** 2).sum())
    np.testing.assert_array_equal(slope(np.ones(3), 0, np.zeros(0, int)), [2.0, 0.0, 0.0])


def test_the_check_passes_at_a_minimum(host):
    assert_derivatives(lambda u: (u**2 + u**3).sum(), np.zeros(5))


def test_the_identity_of_a_stand_in_is_not_tested(host):
    def model(u):
        old = u
        while u.max() > 5.0:
            u = 0.5 * u
        return u.sum() * (2.0 if u is old else 3.0)

    with pytest.raises(CaptureError):
        grad(model)(np.ones(2))
