"""FFTs and dense linear algebra as steps of a plan."""

from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from stencilgen.errors import CaptureError
from stencilgen.ir.program import LibraryCall, Repeat, steps
from tests.programs.comparing import agree, assert_alike
from tests.programs.models import in_python


def noise(*shape):
    return np.random.default_rng(sum(shape)).uniform(1.0, 2.0, shape)


def calls_in_loops(program):
    loops = (step for step in steps(program.plan().program.body) if isinstance(step, Repeat))
    return [step.name for loop in loops for step in steps(loop.body) if isinstance(step, LibraryCall)]


def diffuse(xp, u, rate, trips):
    k = xp.fft.rfftfreq(u.shape[1], d=rate)
    for _ in range(trips):
        u[...] = xp.fft.irfft2(xp.fft.rfft2(u * u) * xp.exp(-k * k), s=u.shape) ** 0.5
    return xp.fft.fftshift(xp.fft.fft(u[::-2] + 1j, axis=0, norm="ortho"))


def test_a_loop_round_transforms_stays_in_the_plan():
    def step(u, rate, trips):
        return diffuse(np, u, rate, trips)

    program = agree(step, noise(8, 7), 0.5, 20, ulps=1e4)
    assert calls_in_loops(program) == ["rfft2", "irfft2"]
    assert "= library rfft2(" in str(program.plan())
    assert_alike(program(noise(8, 7), 0.7, 3), step(noise(8, 7), 0.7, 3), ulps=1e4)
    with pytest.raises(CaptureError, match="a graph cannot hold a call of `rfftfreq`"):
        program.to_sdfg()


@pytest.mark.usefixtures("interpreted")
def test_products_and_solves():
    def step(a, b, stack):
        a += np.eye(4)
        x = np.linalg.solve(a, b)
        return x, a @ x, np.dot(a.T, b[:, 0]), np.linalg.inv(a), np.linalg.det(a), np.matmul(stack, a)

    agree(step, noise(4, 4), noise(4, 3).astype(np.float32), noise(2, 3, 4), ulps=64)


@pytest.mark.usefixtures("interpreted")
def test_scipy():
    fft, linalg, special = (pytest.importorskip(f"scipy.{name}") for name in ("fft", "linalg", "special"))

    def step(a, bands, u, trips):
        factors = linalg.lu_factor(a)
        for _ in range(trips):
            u += linalg.lu_solve(factors, u) + linalg.solve(a, u) + linalg.solve_banded((1, 1), bands, u)
            u[:] = special.erf(fft.idct(fft.dct(u, type=2) * 0.1))
        return fft.rfft(u)

    program = agree(step, noise(5, 5) + 4 * np.eye(5), noise(3, 5) * [[1], [5], [1]], noise(5), 12, ulps=1e3)
    assert calls_in_loops(program) == ["lu_solve", "solve", "solve_banded", "dct", "idct", "erf"]


def test_an_error_finds_the_state_that_python_would_have():
    def step(model):
        for _ in range(20):
            model.matrix[1, 1] -= 1.0
            model.trips += 1
            model.x += np.linalg.solve(model.matrix, model.x)

    def call(function):
        model = SimpleNamespace(matrix=np.diag([1.0, 11.0]), x=np.ones(2), trips=0)
        with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
            function(model)
        return vars(model)

    program = stencilgen.program(step)
    assert_alike(call(program), call(step), ulps=0)
    assert not in_python(program)


@pytest.mark.usefixtures("interpreted")
def test_a_handler_catches_a_librarys_error():
    def step(a):
        a *= 0.0
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a + 1.0

    agree(step, noise(3, 3), captured=False)


@pytest.mark.usefixtures("interpreted")
def test_calls_that_a_plan_cannot_make_are_pythons():
    def misfit(a):
        a += 1.0
        return a @ a

    def view(a):
        np.einsum("ij->ji", a)[0] += 1.0

    def into(a):
        np.matmul(a + 1.0, np.ones((3, 3)), out=a)

    def into_by_place(a):
        np.matmul(a + 1.0, np.ones((3, 3)), a)

    for function in (misfit, view, into, into_by_place):
        agree(function, noise(2, 3), captured=None, ulps=4)


@pytest.mark.usefixtures("interpreted")
def test_functions_without_a_formula():
    def step(x, n):
        x += 1.0
        whole = np.gcd(n, 6), np.nextafter(x, 0), np.frexp(x), np.ldexp(x, n)
        return whole, np.sort(x), np.interp(x.max() - 0.5, np.sort(x), x), np.searchsorted(np.sort(x), x)

    agree(step, noise(9), np.arange(9))


@pytest.mark.gpu
def test_on_a_gpu():
    import cupy

    def step(u, a):
        spectrum = diffuse(cupy, u, 0.5, 12)
        return spectrum, cupy.linalg.solve(a + cupy.eye(8), a @ u[::-1])

    program = stencilgen.program(step)
    got, wanted = (f(cupy.asarray(noise(8, 7)), cupy.asarray(noise(8, 8))) for f in (program, step))
    assert_alike(got, wanted, ulps=1e6)
    assert not in_python(program)
    assert calls_in_loops(program) == ["rfft2", "irfft2"]


@pytest.mark.parametrize(
    ("mode", "boundary", "dtype"),
    [
        ("reflect", "symm", float),
        ("wrap", "wrap", np.int32),
        ("constant", "fill", np.float32),
        ("mirror", "fill", float),
        ("nearest", "wrap", float),
    ],
)
def test_small_filters_fuse(mode, boundary, dtype, interpreted):
    ndimage, signal = pytest.importorskip("scipy.ndimage"), pytest.importorskip("scipy.signal")

    def run(u, weights):
        same = signal.convolve2d(u, weights, "same", boundary) + 0.5  # whose zeros have either sign
        turned = ndimage.convolve(u, weights, mode=mode), ndimage.correlate(u[0], [0.5, 0, -2], mode=mode)
        return same, turned, ndimage.laplace(u * 0.5, mode=mode)

    rng = np.random.default_rng(0)
    u, weights = rng.integers(-9, 9, (6, 7)).astype(dtype), rng.integers(-3, 4, (3, 5)).astype(dtype)
    assert "library" not in str(agree(run, u, weights).plan())
