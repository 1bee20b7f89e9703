"""Functions that append, print and draw random numbers. Each effect happens once."""

from dataclasses import dataclass

import numpy as np
import pytest

import stencilgen
from stencilgen import callback, differentiable, grad, jvp, value_and_grad, vjp
from stencilgen.errors import CaptureError, DerivativeError

pytestmark = pytest.mark.usefixtures("host")
START = np.array([0.5, 1.0, 1.5])


def differences(function, x):
    steps = 1e-6 * np.eye(len(x))
    return np.array([(function(x + step) - function(x - step)) / 2e-6 for step in steps])


def logged(u, history, steps):
    history.append("start")
    for n in range(steps):
        u += 0.01 * np.sin(u * np.roll(u, 1))
        history.append((n, (u * u).sum()))
        if n % 50 == 0:
            print(f"step {n}: {u.max():.3f}")
    print("done")
    return (u**3).sum()


@pytest.mark.parametrize("steps", [3, 300])
def test_a_log(capsys, steps):
    wanted, history = [], []
    logged(START.copy(), wanted, steps)
    printed = capsys.readouterr().out
    slope = grad(logged)(START.copy(), history, steps)
    assert capsys.readouterr().out == printed
    assert history[0] == "start"
    np.testing.assert_allclose(history[1:], wanted[1:])
    np.testing.assert_allclose(
        slope, differences(lambda u: logged(u, [], steps), START), rtol=1e-5, atol=1e-7
    )


def converging(u):
    norms = []
    while (u * u).sum() > 0.1:
        u *= 0.9 + 0.05 * np.sin(u)
        norms.append((u * u).sum())
    return u[0] * u[1], norms


def test_a_new_list_in_a_loop_that_cannot_be_unrolled():
    (value, norms), slope = value_and_grad(converging, has_aux=True)(START.copy())
    wanted, plain_norms = converging(START.copy())
    assert (value, *norms) == pytest.approx((wanted, *plain_norms))
    np.testing.assert_allclose(slope, differences(lambda u: converging(u)[0], START), rtol=1e-5)


def test_such_a_list_cannot_be_read_or_differentiated():
    with pytest.raises(CaptureError, match="list"):
        grad(lambda u: sum(converging(u)[1]))(START.copy())
    with pytest.raises(CaptureError, match="list"):
        vjp(converging, START.copy())


def test_a_list_that_unrolling_fills_can_be_read():
    def misfit(u):
        terms = []
        for _ in range(40):
            u *= 0.99
            terms.append(u[0] * u[1])
        return sum(terms)

    np.testing.assert_allclose(grad(misfit)(START.copy()), differences(misfit, START), atol=1e-7)


def stochastic(u, rng, steps):
    u += rng.uniform(-0.1, 0.1)
    for _ in range(steps):
        u += 0.01 * np.sin(u) * rng.normal(0.0, 2.0, u.shape) + 0.01 * rng.standard_normal()
    return (u**3).sum()


GENERATORS = [
    np.random.default_rng,
    np.random.RandomState,
    lambda n: np.random.Generator(np.random.Philox(n)),
]


@pytest.mark.parametrize("make", GENERATORS)
def test_a_reversed_loop_draws_the_same_numbers_again(make):
    slope_of, rng, plain = value_and_grad(stochastic), make(1), make(1)
    for steps in (120, 7):
        value, slope = slope_of(START.copy(), rng, steps)
        assert value == pytest.approx(stochastic(START.copy(), plain, steps))
        assert rng.normal() == plain.normal()
    slope = slope_of(START.copy(), make(2), 120)[1]
    np.testing.assert_allclose(slope, differences(lambda u: stochastic(u, make(2), 120), START), rtol=1e-6)


def test_every_mode_with_draws():
    def cost(u, rng):
        return stochastic(u, rng, 60)

    slope = grad(cost)(START.copy(), np.random.default_rng(3))
    assert jvp(cost, (START.copy(), np.random.default_rng(3)), (START, None))[1] == pytest.approx(
        slope @ START
    )
    pull_back = vjp(cost, START.copy(), rng := np.random.default_rng(3), argnums=0)[1]
    rng.random(5)
    np.testing.assert_allclose([pull_back(1.0), pull_back(1.0)], [slope, slope])
    curvature = jvp(grad(cost), (START.copy(), np.random.default_rng(3)), (np.eye(3)[0], None))[1]
    wanted = differences(lambda u: grad(cost)(u, np.random.default_rng(3))[0], START)
    np.testing.assert_allclose(curvature, wanted, rtol=1e-5, atol=1e-7)


def test_draws_in_a_program_round_a_gradient():
    def descend(u, rng):
        for _ in range(20):
            u -= 0.001 * rng.random() * grad(stochastic)(u.copy(), rng, 10)

    found, wanted = np.tile(START, (2, 1000))
    stencilgen.program(descend)(found, np.random.default_rng(4))
    descend(wanted, np.random.default_rng(4))
    np.testing.assert_allclose(found, wanted)


def test_the_parameters_of_a_draw():
    def cost(x, rng):
        noise = (
            rng.normal(x[0], x[1], 3) * rng.uniform(-x[0], high=0.0, size=3) * x[2]
            + rng.exponential(x[1])
            + rng.uniform(0.25, x[2])
        )
        return (noise * rng.lognormal(x[0], x[1])).sum()

    wanted = differences(lambda x: cost(x, np.random.default_rng(5)), START)
    np.testing.assert_allclose(grad(cost)(START, np.random.default_rng(5)), wanted, rtol=1e-6)
    with pytest.raises(DerivativeError, match="`gamma` is in the path of a derivative"):
        grad(lambda shape: np.random.gamma(shape, 1.0, 3).sum() + shape)(1.0)


def test_a_callback_must_not_share_the_generator():
    rng = np.random.default_rng(0)
    disturb = callback(lambda u: rng.random(), reads=lambda u: u)

    def model(u):
        disturb(u)
        return (u * rng.random()).sum()

    with pytest.raises(DerivativeError, match="other code has drawn from this generator"):
        grad(model)(START.copy())


@dataclass
class Settings:
    amplitude: float


def test_a_callback_that_writes_may_use_any_number_that_it_sees():
    def fill(forcing, amplitude):
        forcing[...] = getattr(amplitude, "amplitude", amplitude)

    def model(given, forcing):
        fill(forcing, given)
        return (forcing * forcing).sum()

    callback(fill, writes=lambda forcing, _: forcing)
    for given in (2.0, Settings(2.0)):
        with pytest.raises(DerivativeError, match="the callback `fill` is in the path of a derivative"):
            grad(model)(given, np.zeros(3))


def test_rules_say_that_a_callback_ignores_varied_attributes():
    def load(forcing):
        forcing[...] = 3.0

    def model(settings, forcing):
        load(forcing)
        return settings.amplitude * forcing.sum()

    differentiable(callback(load), adjoint=lambda forcing, d_forcing: d_forcing.fill(0.0))
    assert grad(model)(Settings(2.0), np.zeros(3)) == Settings(9.0)
