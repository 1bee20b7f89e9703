"""NumPy's elementwise functions in programs, on ordinary and on special values."""

import math

import numpy as np
import pytest

from stencilgen.ir.types import DType
from stencilgen.programs.capture.numbers.operations import UFUNCS, formula_of, loop_types
from stencilgen.programs.capture.values import Unsupported
from tests.programs.comparing import agree

FLOATS = (0.0, -0.0, 0.1, 0.5, -0.75, 1.0, -1.0, 2.5, -3.0, 7.0, 1e-20, -1e-20, 3e30, np.inf, -np.inf, np.nan)
INTEGERS = (0, 1, -1, 2, 3, -3, 7, 8, -8, 63, 64, 100, 127, -128)


def pairs(values, dtype):
    """Two vectors that hold each pair of values."""
    first, second = np.meshgrid(np.array(values, dtype), np.array(values, dtype))
    return first.ravel(), second.ravel()


def exact_on_floats(a, b):
    divisions = a // b, a % b, np.fmod(a, b), np.reciprocal(a), *divmod(a, 0.3), *np.modf(a)
    signs = np.copysign(a, b), np.signbit(a), np.heaviside(a, b), +a, np.isposinf(a), np.isneginf(a)
    limits = np.fmin(a, b) + 0.0, np.fmax(a, b) + 0.0, np.nan_to_num(a), np.nan_to_num(a, nan=2, neginf=-9.0)
    roundings = np.round(a), a.round(1), np.around(a, -1), np.deg2rad(a), np.degrees(a), np.square(a)
    truths = np.logical_and(a, b), np.logical_xor(a, b), np.logical_not(a), np.isclose(a, b, equal_nan=True)
    return divisions, signs, limits, roundings, truths, np.isclose(a, 0.5, 0.1, 0.5), np.allclose(a, b)


def inexact_on_floats(a, b):
    powers = np.exp2(a), np.expm1(a), np.log2(a), np.log1p(a), np.float_power(a, b)
    return powers, np.hypot(a, b), np.logaddexp(a, b), np.logaddexp2(a, b), np.sinc(np.clip(a, -0.9, 0.9))


def on_integers(a, b):
    divisions = a // b, a % b, np.fmod(a, b), a % 5, a // -3
    bits = a & b, a | b, a ^ b, ~a, a << b, a >> b, 1 << (b & 3)
    return divisions, bits, a**3, a ** (b & 7), np.fmin(a, b), np.isnan(a), np.logical_or(a, b), np.square(a)


def on_truths(a, b):
    return a + b, a * b, a ^ b, a == b, a < b, np.maximum(a, b), abs(a), np.isfinite(a), a // True, a * 2.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats(dtype):
    agree(exact_on_floats, *pairs(FLOATS, dtype))
    agree(inexact_on_floats, *pairs(FLOATS, dtype), ulps=8)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers(dtype):
    agree(on_integers, *pairs(INTEGERS, dtype))


def test_truths():
    agree(on_truths, *pairs((False, True), bool))


@pytest.mark.gpu
def test_on_a_gpu_the_values_are_numpys():
    import cupy

    import stencilgen
    from tests.programs.comparing import assert_alike, outcome

    def to_host(value):
        return tuple(map(to_host, value)) if isinstance(value, tuple) else value.get()

    def on_floats(a, b):
        exact = a // b, a % b, np.fmod(a, b), np.copysign(a, b), np.heaviside(a, b), np.nan_to_num(a)
        return exact, np.exp2(a), np.expm1(a), np.log2(a), np.log1p(a), np.hypot(a, b), np.logaddexp(a, b)

    cases = [(on_floats, pairs(FLOATS, float)), *((on_integers, pairs(INTEGERS, t)) for t in (np.int8, int))]
    for function, arguments in cases:
        program, on_gpu = stencilgen.program(function), list(map(cupy.asarray, arguments))
        program.plan(*on_gpu)
        assert_alike(to_host(program(*on_gpu)), outcome(function, arguments)[0], ulps=8)


@pytest.mark.parametrize("function", [exact_on_floats, inexact_on_floats, on_integers])
def test_numbers_that_only_the_plan_knows(function):
    def step(a, b):
        return function(a.max(), b.max())

    values = INTEGERS if function is on_integers else FLOATS
    for a, b in list(zip(*pairs(values, type(values[0])), strict=True))[5::37]:
        agree(step, np.array([a]), np.array([b]), ulps=8 * (function is inexact_on_floats))


def test_pythons_own_numbers():
    def step(a, total):
        for n in range(40):
            total += (n & 5 | n >> 2 ^ ~n) + (n << 3) + (-1) ** n + n**2 + sum(divmod(n - 9, 4))
            a += (0.3 * n) // 0.7 + math.copysign(math.fmod(n, 2.5), 20 - n) + math.radians(n)
            a += math.hypot(n, 0.0) + math.log2(n + 1) + math.expm1(-n)
        return total

    plan = agree(step, np.zeros(3), 0, ulps=8).plan()
    assert len(list(plan.graphs())) <= 2  # the loop is not unrolled


@pytest.mark.usefixtures("interpreted")
def test_a_power_that_outgrows_a_register_is_pythons():
    def step(a):
        for n in range(60, 70):
            a += 1.0
            largest = 2**n + (1 << n)
        return largest

    agree(step, np.zeros(3), captured=None)


def test_remainders_and_quotients_of_rows_that_need_no_division():
    def step(x, n):
        return x % 3.0, x // 0.1, n % 7, n // 7

    agree(step, np.concatenate([np.linspace(-3.0, 5.99, 203), np.arange(64) * 0.1]), np.arange(-16, 32))


def test_floats_become_integers_by_truncation():
    def step(x, out):
        out[1:] = x[1:] * 3.0
        return x.astype(int), np.floor(x).astype(np.int32) % 4, x.astype(np.int8)

    agree(step, np.linspace(-9.0, 9.0, 41), np.zeros(41, np.int16))


@pytest.mark.parametrize("exponent", [2, -1])
@pytest.mark.usefixtures("interpreted")
def test_a_negative_power_of_an_integer_raises(exponent):
    def step(a, exponents):
        a += 1
        return a**exponents, a ** exponents.min()

    agree(step, np.arange(4), np.array([3, exponent, 2, 5]))


@pytest.mark.usefixtures("interpreted")
def test_out_and_where():
    def step(a, b, narrow):
        quotient = np.divide(a, b, out=np.zeros_like(a), where=b != 0)
        np.add(a, 1.0, a)
        np.sqrt(b, out=(narrow,), where=b > 0)
        np.nan_to_num(a, copy=False)
        return quotient, np.clip(b, a_min=None, a_max=1.0, out=b) is b, a.clip(max=2.0)

    agree(step, *pairs(FLOATS, float), np.ones(len(FLOATS) ** 2, np.float32))


@pytest.mark.usefixtures("interpreted")
def test_select_and_polyval():
    def step(x, coefficients):
        chosen = np.select([x < 0, x < 1], [x * x, 5], default=-1.0)
        return chosen, np.select([x > 2], [1]), np.polyval([2, 0.5, -1], x), np.polyval(coefficients, x)

    agree(step, np.linspace(-2, 3, 12, dtype=np.float32).reshape(3, 4).T, np.array([0.25, 3.0]))


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.INT32, DType.FLOAT64])
def test_a_function_that_has_a_formula_has_one_for_each_type(dtype):
    lacking = set()
    for ufunc in set(UFUNCS.values()):
        try:
            computed_in, _ = loop_types(ufunc, [(dtype, False)] * ufunc.nin)
        except Unsupported:  # NumPy refuses the type, or computes in float16
            continue
        lacking |= set() if formula_of(ufunc, computed_in) else {ufunc}
    assert lacking == (set() if dtype.is_float else {np.reciprocal})


@pytest.mark.gpu
def test_cupys_numbers_are_changed_in_place():
    import cupy

    def adaptive(u):
        t = 0.0
        while t < 2.0:
            dt = min(0.25 * cupy.sqrt(4.0) / u.max(), 2.0 - t)
            u *= 1.0 + dt
            t += dt
        return t

    def with_a_second_name(u):
        t, before = u.min(), u.max()
        for _ in range(12):
            t += 1.0
            u += t - before
            before = t

    def chosen(u):
        t = u.max()
        larger = max(t, u.min())
        t += 1.0
        u += larger

    agree(adaptive, cupy.arange(1.0, 5.0), ulps=64).plan()
    for function in (with_a_second_name, chosen):
        agree(function, cupy.arange(1.0, 5.0), captured=None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unusual_lanes_of_library_functions(dtype):
    def unusual(x, y):
        return np.exp(x), np.log(x), x**y

    values = np.array(
        [0.0, -0.0, 1, -1, 0.5, -2.5, 3, -3, np.inf, -np.inf, np.nan, -80, -105, -700, -747], dtype
    )
    x, y = np.meshgrid(values, values)
    program = agree(unusual, x, y, ulps=4)
    with np.errstate(all="ignore"):
        powers, wanted = program(x, y)[2], x**y
    assert (np.signbit(powers) == np.signbit(wanted))[wanted == 0].all()
