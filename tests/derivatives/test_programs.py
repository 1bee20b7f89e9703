# ruff: noqa: F821
"""`grad`, `jvp` and `vjp` of whole functions."""

import functools
from dataclasses import dataclass
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import stencilgen
from stencilgen import grad, gtscript, jvp, value_and_grad, vjp
from stencilgen.gtscript import IJ, Field, K
from stencilgen.ir.program import Role
from stencilgen.testing import assert_derivatives
from tests.random_programs import interpreted, numpy_case
from tests.random_programs.derivatives import check_derivatives


def on_host(array):
    return array.get() if hasattr(array, "get") else array


def assert_close(got, expected):
    np.testing.assert_allclose(on_host(got), on_host(expected), rtol=1e-12, atol=1e-14)


def neighbours(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


def waves(u, rate, steps):
    """A swap, and a number that each trip changes."""
    other, time = np.zeros_like(u), 0.0
    for _ in range(steps):
        other[1:-1, 1:-1] = u[1:-1, 1:-1] + rate * np.sin(neighbours(u) + time)
        u, other = other, u
        time += rate
    return (u * u).sum()


def test_a_compiled_time_loop(compiled):
    assert_derivatives(waves, compiled.random(9, 8), 0.02, 60)


def in_place(a, b):
    a *= b
    a[1:] += a[:-1] ** 2
    b[0] = a[-1]
    return a * b


def broadcasts(a, b):
    return a * b[0] + np.exp(b[:, :1]) * a[2, 3]


def strided(a, b):
    a[::2, ::2] += b[1::2, 1::2] * b[::2, ::2]
    return a.T[::-1] * 2.0


def extremes(a, b):
    return a.max() * b.min() + abs(a - b).max() + abs(a - 1.0).sum()


def branches(a, b):
    if (total := a.sum()) > b.sum() + 100.0:
        a[...] = 0.0
    else:
        b /= total
    return np.where(a > 1.0, np.sqrt(abs(a - 1.0)), b)


def converging(a, b):
    for _ in range(50):
        change = 0.3 * (b - a * a)
        a += change
        if abs(change).max() < 0.01:
            break
    return a


def nested(a, b):
    for _ in range(9):
        total = 0.0
        while total < 3.0:
            a[1:-1, 1:-1] += 0.01 * np.sin(neighbours(a))
            total += a.max()
        a *= 0.1 * b + 0.9
    return a


def updates(a, b):
    for _ in range(3):
        a[1:-1, 1:-1] = 0.2 * neighbours(a) * b[1:-1, 1:-1] + a[1:-1, 1:-1] ** 2 / 4.0
        b[1:, :-1] += 0.1 * b[:-1, 1:] * a[1:, 1:]
    return a * b


def along_axes(a, b):
    a -= a.mean(axis=0, keepdims=True) * b.max(axis=1)[:, None]
    return np.cumsum(a, axis=1) * np.roll(b, 2, 0) + a.reshape(4, 6).T


def gathers(a, b):
    rows, columns = (10.0 * a).astype(int) % 6, (10.0 * b).astype(int) % 4
    return a[rows, columns] * b[rows[:, 0]] + b[:, columns[0]]


def scatters(a, b):
    rows = (10.0 * b[:, 0]).astype(int) % 3
    np.add.at(a, rows, b * b)
    b[np.cumsum(np.ones_like(rows[:3]))] = a[:3] ** 2
    return a * b


def series(a, b):
    for n in range(1, 12):
        a[n % 6] += 0.1 * a[(n - 1) % 6] * b[n % 6, 0]
    a[b > 1.0] = 0.5
    return a


def spectra(a, b):
    waves = np.fft.rfft2(a) * np.fft.fft(b, axis=0, norm="ortho")[:, :3]
    odd = np.fft.irfft(np.fft.rfft(b[:5], axis=0) ** 2, 5, axis=0)
    return np.fft.irfft2(waves * waves), odd, np.fft.ifftn(waves + 1j).imag


def matrices(a, b):
    normal = a.T @ a + 1.0
    return np.linalg.solve(normal, b[0] @ b.T @ a), np.linalg.solve(normal, b.T), a @ b[1]


ARRAY_CODES = [in_place, broadcasts, strided, extremes, branches, converging, nested]
ARRAY_CODES += [updates, along_axes, gathers, scatters, series, spectra, matrices]


@pytest.mark.parametrize("function", ARRAY_CODES)
def test_array_code(device, function):
    assert_derivatives(function, device.random(6, 4), device.random(6, 4))


def mix(q: Field[float], depth: Field[K, float], area: Field[IJ, float], out: Field[float], rate: float):
    with computation(FORWARD):
        with interval(0, 1):
            flux = rate * q
        with interval(1, None):
            flux = flux[0, 0, -1] * depth + q * area[0, 1]
    with computation(PARALLEL), interval(...):
        out += flux[1, 0, 0] * flux
        with horizontal(region[I[0], :]):
            out = rate


def test_a_stencil_with_every_kind_of_parameter(device):
    stencil = gtscript.stencil(device.backend, mix)

    def model(q, depth, area, out, rate):
        stencil(q, depth, area, out, rate, domain=(4, 3, 3))
        return out

    given = device.random(5, 3, 3), device.random(3), device.random(5, 4), device.random(4, 3, 3)
    assert_derivatives(model, *given, 0.3)


def test_the_effects_happen_once_and_the_gradient_is_at_the_entry(device):
    @dataclass
    class Model:
        calls: int = 0

        def cost(self, x):
            for _ in range(12):
                x *= x**0.01
                self.calls += 1
            return x.sum()

    x, model = device.random(5), Model()
    start, power = x.copy(), 1.01**12
    value, slope = value_and_grad(model.cost)(x)
    assert model.calls == 12
    assert_close(x, start**power)
    assert_close(value, x.sum())
    assert_close(slope, power * start ** (power - 1))


class Pair(NamedTuple):
    scale: float
    field: np.ndarray


@dataclass(frozen=True)
class Parameters:
    pair: Pair
    others: dict
    steps: int


def test_a_gradient_has_its_argument_s_structure_and_layout(host):
    def cost(given):
        return (given.pair.scale * given.pair.field).sum() * given.others["list"][0] ** given.steps

    field, unused = np.asfortranarray(host.random(3, 4)), np.ones(2, np.float32)
    for factor in (2.0, 3.0):  # the numbers are no constants of the plan
        given = Parameters(Pair(0.5, field), {"list": [factor, unused]}, 2)
        slope = grad(cost)(given)
        assert type(slope) is Parameters and type(slope.pair) is Pair and slope.steps is None
        assert type(slope.pair.scale) is float and slope.pair.scale == pytest.approx(field.sum() * factor**2)
        assert slope.pair.field.flags.f_contiguous and (slope.pair.field == 0.5 * factor**2).all()
        assert slope.others["list"][0] == pytest.approx(field.sum() * factor)
        assert slope.others["list"][1].dtype == np.float32 and not slope.others["list"][1].any()
        assert given.others["list"][0] == factor


def test_argnums_and_aux(host):
    def cost(a, b, c=1.0):
        return (a * b).sum() * c, {"sum": a + b}

    a, b = host.random(3), host.random(3)
    (value, aux), (d_b, d_a) = value_and_grad(cost, (1, 0), has_aux=True)(a, b, c=2.0)
    assert_close([value, *aux["sum"], *d_a, *d_b], [2 * a @ b, *(a + b), *(2 * b), *(2 * a)])
    assert_close(grad(cost, has_aux=True)(a, b)[0], b)
    _, tangent, aux = jvp(cost, (a, b), (None, a), has_aux=True)
    assert_close(tangent, a @ a)


def test_an_element_that_is_read_is_no_constant(host):
    assert grad(lambda x: x[1] * x[2])(np.array([1.0, 2.0, 3.0])).tolist() == [0.0, 3.0, 2.0]


def test_ties_share_a_maximum(host):
    x = np.array([2.0, 1.0, 2.0])
    assert grad(lambda x: x.max())(x).tolist() == [0.5, 0.0, 0.5]
    assert jvp(lambda x: x.max(), (x,), (np.array([1.0, 5.0, 3.0]),))[1] == 2.0


def test_a_value_that_is_not_chosen_adds_no_nan(host):
    def cost(x):
        roots = np.sqrt(x)
        return np.where(x > 0.0, roots, 0.0).sum() + roots[2]

    assert grad(cost)(np.array([-1.0, 0.0, 4.0])).tolist() == [0.0, 0.0, 0.5]


def test_a_pull_back_outlives_its_arguments_and_can_be_repeated(device):
    u = device.random(7, 6)
    expected = grad(waves)(u.copy(), 0.02, 70)
    _, pull_back = vjp(waves, u, 0.02, 70, argnums=0)
    u[...] = 0.0
    assert_close(pull_back(1.0), expected)
    assert_close(pull_back(2.0), 2.0 * expected)


def test_hessian_vector_products(device):
    u, v = device.random(7, 6), device.random(7, 6)
    slope = functools.partial(grad(waves), rate=0.02, steps=10)
    _, forward = jvp(slope, (u.copy(),), (v,))
    backward = grad(lambda u: (slope(u) * v).sum())(u.copy())
    assert_close(forward, backward)
    differences = (slope(u + 1e-6 * v) - slope(u - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(on_host(forward), on_host(differences), rtol=1e-6, atol=1e-8)


def assert_second_derivatives(function, x):
    slope, v = grad(function), np.random.default_rng(0).standard_normal(x.shape)
    differences = (slope(x + 1e-4 * v) - slope(x - 1e-4 * v)) / 2e-4
    np.testing.assert_allclose(jvp(slope, (x.copy(),), (v,))[1], differences, rtol=1e-5, atol=1e-5)


def test_a_second_derivative_through_writes_at_run_time_indices(host):
    def cost(u):
        for n in range(5):
            u[n + 1] += u[n] ** 2 / 4
        np.subtract.at(u, np.array([0, 2, 2]), u[:3] * u[3:])
        return (u * u).sum()

    assert_second_derivatives(cost, host.random(6))


def test_a_stencil_that_writes_a_table_and_a_local_array(host):
    @gtscript.stencil
    def both(q: Field[float], pair: Field[(float, (2,))], square: Field[float]):
        with computation(PARALLEL), interval(...):
            pair[0, 0, 0][1] = q
            square = q * q  # noqa: F841

    def cost(q):
        pair, square = np.zeros((*q.shape, 2)), np.zeros_like(q)
        both(q, pair, square)
        return pair.sum() + square.sum()

    q = host.random(3, 2, 2)
    assert_close(grad(cost)(q), 1 + 2 * q)


@pytest.mark.parametrize(
    "name", ["phase", "fmod", "modf", "softplus", "sinc", "exponent", "coordinates", "weights"]
)
def test_a_formula_has_its_derivatives_at_its_special_case(host, name):
    ndimage, heights = pytest.importorskip("scipy.ndimage"), np.array([1.0, 4.0, 2.0])
    formula = {
        "phase": lambda x: np.exp(1j * x).imag,
        "fmod": lambda x: np.fmod(x, 2.0),
        "modf": lambda x: np.modf(x)[0],
        "softplus": lambda x: np.logaddexp(0.0, x),
        "sinc": lambda x: np.sinc(x),
        "exponent": lambda x: (2.0 + x) ** x,
        "coordinates": lambda x: np.gradient(heights, np.arange(3.0) + x),
        "weights": lambda x: ndimage.convolve(heights, x),
    }[name]

    def cost(x):
        return np.exp(formula(x)).sum()

    assert_derivatives(cost, np.zeros(3))
    assert_second_derivatives(cost, np.zeros(3))


def test_a_second_derivative_where_the_first_is_zero(host):
    def misfit(x):
        return ((x * x - 4.0) ** 2).sum()

    assert jvp(grad(misfit), (np.array([2.0]),), (np.array([1.0]),))[1].tolist() == [32.0]
    assert grad(grad(lambda x: x**3))(2.0) == 12.0


def test_a_program_takes_gradients_within_its_plan(host):
    def descend(x, goal):
        for _ in range(20):
            x -= 0.25 * grad(lambda x: ((x - goal) ** 2).sum())(x)

    x, goal, compiled = np.zeros(3), host.random(3), stencilgen.program(descend)
    compiled.plan(x, goal)
    compiled(x, goal)
    assert_close(x, goal * (1 - 0.5**20))


def test_what_the_function_raises_is_raised(host):
    def cost(x):
        if x.sum() < 0.0:
            raise ValueError("negative")
        return x.sum()

    assert grad(cost)(np.ones(2)).tolist() == [1.0, 1.0]
    with pytest.raises(ValueError, match="negative"):
        grad(cost)(-np.ones(2))


def logistic(x, steps):
    for _ in range(steps):
        x[...] = x + 0.001 * x * (1.0 - x)
    return x.sum()


def logistic_slope(x, steps):
    slope = np.ones_like(x)
    for _ in range(steps):
        slope, x = slope * (1.001 - 0.002 * x), x + 0.001 * x * (1.0 - x)
    return slope


@pytest.mark.parametrize("states", [1, 2, 3, 4, 7])
def test_any_number_of_trips_in_any_budget(host, states):
    x = host.random(4)
    for steps in (0, 1, 2, 5, 9, 33):
        assert_close(grad(logistic, memory=states * x.nbytes)(x.copy(), steps), logistic_slope(x, steps))


def test_5000_steps_in_the_memory_of_40_states():
    x = np.linspace(0.5, 1.5, 4)
    gradient = grad(logistic, memory=40 * x.nbytes)
    assert_close(gradient(x.copy(), 5000), logistic_slope(x, 5000))
    plan = gradient.plan(x, 5000)
    own = [
        plan.program.buffers[slot] for slot in plan.slots() if plan.program.buffers[slot].role is Role.LOCAL
    ]
    assert sum(buffer.bytes for buffer in own if "checkpoint" in buffer.name) == 40 * x.nbytes


def test_checkpoints_follow_the_binomial_schedule(host):
    """With 5 checkpoints, 3 runs of each trip reverse 56. Their even spacing at first costs a little."""
    with mock.patch.object(interpreted, "_launch", wraps=interpreted._launch) as launch:
        grad(logistic, memory=5 * 32)(host.random(4), 56)
    names = [call.args[0].spec.name for call in launch.call_args_list]
    runs = sum("multiply" in name and "adjoint" not in name for name in names)
    assert 2 * 56 < runs < 4 * 56


def test_a_reversed_trip_neither_copies_its_state_nor_clears_a_shadow(host):
    u, v = host.random(512, 512), host.random(512, 512)
    gradient = grad(waves, memory=3 * u.nbytes)
    _, change = jvp(waves, (u.copy(), 0.02, 9), (v, None, None))
    assert_close(np.vdot(gradient(u.copy(), 0.02, 9), v), change)
    plan = str(gradient.plan(u, 0.02, 9))
    assert "u_again[0:512, 0:512] = u_checkpoint" not in plan
    assert "[1:511, 1:511] = 0.0" not in plan


def test_a_linear_loop_keeps_no_checkpoint(host):
    def diffuse(u):
        for _ in range(100):
            u[1:-1, 1:-1] = 0.25 * neighbours(u)
        return u.sum()

    plan = str(grad(diffuse, memory=0).plan(host.random(16, 15)))
    assert "checkpoint" not in plan
    assert "d_u[1:15, 1:14] = 0.0" not in plan


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_derivatives_of_a_random_program(seed):
    outcome = check_derivatives(numpy_case.generate(seed), "dace:cpu", is_interpreted=True)
    assert outcome.status != "failed", outcome.message


def test_a_large_gradient_s_memory_is_used_again_only_once_it_is_dropped(host):
    x, slope = np.ones(1 << 19), grad(lambda x, scale: (scale * x).sum())
    kept = slope(x, 1.0)[1:]
    dropped = slope(x, 2.0).ctypes.data
    assert slope(x, 3.0).ctypes.data == dropped
    assert (kept == 1.0).all()


def sums_of_cubes(x):
    total = 0.0
    for n in range(3):
        total += ((x + n) ** 3).sum()
    return total


def test_the_terms_of_a_large_sum_are_not_stored():
    x = np.random.default_rng(0).random((64, 64, 3))
    both = stencilgen.value_and_grad(sums_of_cubes)
    value, slope = both(x)
    np.testing.assert_allclose(value, sums_of_cubes(x), rtol=1e-13)
    np.testing.assert_allclose(slope, sum(3 * (x + n) ** 2 for n in range(3)), rtol=1e-13)
    assert "sum(sums[0:64, 0:64, 0:1])" in str(both.plan(x))
    _, product = stencilgen.jvp(stencilgen.grad(sums_of_cubes), (x,), (np.ones_like(x),))
    np.testing.assert_allclose(product, 18 * (x + 1), rtol=1e-13)


def test_the_terms_of_a_plane_s_sums_are_not_stored():
    """Those of a scalar's adjoint too. `rest` is updated only for its sum when a trip is run again."""

    def descend(rest):
        for _ in range(2):
            rest -= 1e-6 * (rest * rest).sum() * rest
        return rest.sum()

    x = np.random.default_rng(0).random((400, 333))
    square = (x * x).sum()
    first = 1 - 1e-6 * square
    second = 1 - 1e-6 * square * first**2
    slope = -1e-6 * second - 1e-6 * first * (first**2 - 2e-6 * square * first)
    expected = first * second + x.sum() * slope * 2 * x
    np.testing.assert_allclose((gradient := grad(descend))(x.copy()), expected, rtol=1e-11)
    assert "sum(d_" not in str(plan := gradient.plan(x)) and "[0:16, 0:333, 0:1])" in str(plan)
    assert "terms" not in [spec.title for spec in plan.specs()]


@pytest.mark.parametrize("order", "CF")
def test_threads_scatter_a_gather_s_adjoint_into_copies_of_their_own(order):
    """Eight bands leave some rows over."""
    numbers = np.random.default_rng(0)
    rows, columns, weights = (np.asarray(each, order=order) for each in numbers.integers(0, 9, (3, 203, 171)))
    table, expected = np.ones((9, 9), order=order), np.zeros((9, 9))
    np.add.at(expected, (rows, columns), weights)
    np.add.at(expected, (columns, 3), 2)
    gradient = grad(lambda table: (weights * table[rows, columns] + 2 * table[columns, 3]).sum())
    np.testing.assert_array_equal(gradient(table), expected)
    assert "copies: float64[8, " in str(gradient.plan(table))


def test_edges_that_no_trip_writes_are_in_no_checkpoint(device):
    def wave(u, speed):
        flux = 0.5 * speed
        for _ in range(70):
            flux[1:-1] = speed[1:-1] * u[1:-1] * u[2:]
            u += 0.01 * flux * flux[::-1]
        flux[...] = 0.0
        return (u * u).sum()

    arguments = 0.5 * device.random(9), device.random(9)
    assert_derivatives(wave, *arguments)
    assert "flux_checkpoint" not in str(grad(wave).plan(*arguments))


def test_a_write_at_equal_indices(device):
    def update(a, rows, amount):
        for _ in range(12):
            a[rows, 1:] *= 0.9 + 0.1 * a[rows, :1]
            a[:, rows[:3]] += amount
        a[rows, rows] = amount
        return a * a

    assert_derivatives(update, device.random(5, 4), device.module.asarray([2, 0, 2, 3, 2]), 0.1)
