"""Complex arrays and numbers in programs."""

import cmath
from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from tests.programs.comparing import agree, assert_alike
from tests.programs.models import in_python

PARTS = (0.0, -0.0, 1.0, -2.5, 1e-200, 1e200, 709.9, np.inf, -np.inf, np.nan)


def waves(seed, shape=(5, 6), dtype=np.complex128):
    real, imag = np.random.default_rng(seed).uniform(0.5, 2.0, (2, *shape))
    return (real + 1j * imag).astype(dtype)


def arithmetic(z, w, x, c):
    mixed = z + x, x - z, 2 * z, c * x, x / w, z**2, np.exp(1j * x), np.where(x > 1, z, 0), -z.conj()
    return z * w, z / w, mixed, abs(z), np.angle(z, deg=True), z == w, np.isfinite(z), x.astype(complex)


def test_arithmetic():
    agree(arithmetic, waves(1), waves(2)[0], waves(3).real.copy(), 0.5 - 2j, ulps=8)


@pytest.mark.usefixtures("interpreted")
def test_types_are_numpys():
    def step(z, x, n):
        return (
            z * 2j,
            z * x,
            z + n,
            x * 1j,
            z * np.complex128(2),
            z * cmath.exp(1j * np.pi / 3),
            z.astype(complex),
            np.full_like(z, 2 + 1j),
        )

    agree(step, waves(1, dtype=np.complex64), np.ones(6, np.float32), np.arange(6), ulps=8)


@pytest.mark.usefixtures("interpreted")
def test_special_values():
    def step(z):
        w = z[::-1]
        return [(each.real, each.imag) for each in (np.exp(z), z / w, 1.5 / z, z + 1.0)], abs(z), np.isinf(z)

    z = np.array([complex(a, b) for a in PARTS for b in PARTS])
    agree(step, z, ulps=8)


@pytest.mark.usefixtures("interpreted")
def test_other_functions_are_the_librarys():
    def step(z):
        total = np.sqrt(z) + np.log(z + 1) * np.tanh(z) ** 1.5
        return total, np.vdot(z, z), np.linalg.norm(z), np.sqrt(z[0, 0]), z.T @ z

    agree(step, waves(1), ulps=32)


@pytest.mark.usefixtures("interpreted")
def test_parts_and_slices_are_views():
    def step(z, x):
        z.real *= 2.0
        z.imag[0] = x[0]
        z[1:] = z[:-1]
        z[:, 0] = 3 - 1j
        z[2, 2] += 1j
        z[3] = z[3].imag
        made = z + x
        part = made.imag
        part += 1.0
        return z, z[::2, ::-1], z.imag, made, part, made.T[1:], z.shape, made.dtype, len(made)

    program = agree(step, waves(1), waves(2).real)
    z = waves(1)
    same, view, imag, made, part, rows, *_ = program(z, waves(2).real)
    assert same is z and np.shares_memory(view, z) and np.shares_memory(imag, z)
    assert np.shares_memory(part, made) and np.shares_memory(rows, made) and made.flags.c_contiguous


def test_arguments_that_overlap():
    def step(z, real, shifted):
        real += 1.0
        shifted[...] = z[:-1] * 2
        return z.sum()

    def call(function):
        z = waves(1)
        return function(z, z.real, z[1:]), z

    assert_alike(call(stencilgen.program(step)), call(step), ulps=8)


@pytest.mark.usefixtures("interpreted")
def test_loops_carry_arrays_and_numbers():
    def step(model, trips):
        total = 0j
        for n in range(trips):
            model.new[...] = model.old * np.exp(-1j * model.omega * model.time)
            model.old, model.new = model.new, model.old
            model.sum = model.sum + model.old
            model.time += 0.1
            model.phase *= 0.6 + 0.8j
            total += model.old.mean() * complex(n, 1) / 2
        return total

    def call(function):
        old, new = waves(1), waves(2)
        model = SimpleNamespace(old=old, new=new, sum=np.zeros_like(old), omega=2.0, time=0.0, phase=1j)
        return function(model, 301), vars(model), model.old is new, model.new is old

    program = stencilgen.program(step)
    assert_alike(call(program), call(step), ulps=1000)
    assert not in_python(program)


@pytest.mark.usefixtures("interpreted")
def test_a_branch_on_data_chooses_an_array():
    def step(z, limit):
        w = np.zeros(z.shape, complex)
        w = z * 1j if abs(z).max() > limit else w + 1
        return w

    for limit in (0.0, 9.0):
        agree(step, waves(1), limit)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.usefixtures("interpreted")
def test_what_numpy_refuses_or_warns_of_is_left_to_it():
    def add(x, z):
        x += z

    def store(x, z):
        x[...] = z

    def divide(x, z):
        return complex(z[0, 0]) / complex(x.min())

    for function in (add, store, divide):
        agree(function, np.zeros((5, 6)), waves(1), captured=None)


@pytest.mark.gpu
def test_on_a_gpu():
    import cupy

    def step(z, x):
        z[1:] *= cupy.exp(1j * x[1:]) / (2 - 1j)
        z.imag[0] = 0.0
        return z * z + abs(z), z[::-1].real, z.sum()

    program = stencilgen.program(step)
    got, wanted = ((f(z := cupy.asarray(waves(1)), cupy.ones((5, 6))), z) for f in (program, step))
    assert_alike(got, wanted, ulps=16)
    assert not in_python(program)


@pytest.mark.usefixtures("interpreted")
def test_masks_gathers_and_run_time_views():
    def step(z, places, trips):
        z[abs(z) > 2] *= 0.5j
        z[z.real < 0.7] = 0
        np.add.at(z[0], places, z[1, places] + 1)
        made = np.roll(z, 1, 0) * 2
        made.ravel()[3] = 7j
        made.real.ravel()[4] = 9.0  # which changes a copy
        row = made[places.max() + trips % 2]
        row += 1j
        return made, row, z.reshape(-1), np.array([z, made]).cumsum(axis=1), z[z.imag > 1].sum()

    program = agree(step, waves(1), np.array([0, 2, 2, -1]), 13, ulps=16)
    made, row, flat, *_ = program(z := waves(1), np.array([0, 2, 2, -1]), 13)
    assert np.shares_memory(made, row) and np.shares_memory(flat, z)


def test_derivatives_pass_through_complex_values():
    def power(x):
        return (abs(np.exp(1j * x) * x / (2 + 1j * x)) ** 2).sum()

    x = np.linspace(0.3, 3.0, 8)
    np.testing.assert_allclose(stencilgen.grad(power)(x), 8 * x / (4 + x**2) ** 2, rtol=1e-12)
