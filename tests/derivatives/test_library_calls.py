"""Each rule for a library's function, against central differences of that function."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack
from scipy import integrate, linalg, ndimage, signal, special

from stencilgen import grad, jvp
from stencilgen.errors import DerivativeError
from stencilgen.testing import assert_derivatives


def z(a):
    return a + 1j * a[::-1] ** 2


def parts(value):
    return value.real, value.imag


# Each takes a module, and arrays of the shapes (5, 4), (4, 4) and (4,).
ON_EITHER_DEVICE = {
    "fft crops and pads": lambda xp, a, m, v: parts(xp.fft.fft2(a, (3, 6)) * xp.fft.ifft(v, 6, norm="ortho")),
    "rfft crops and pads": lambda xp, a, m, v: (xp.fft.rfft(a, 3).imag, xp.fft.rfftn(a, (4, 7), (1, 0)).real),
    "irfft crops and pads": lambda xp, a, m, v: (
        xp.fft.irfft(z(a), 3),
        xp.fft.irfft2(z(a), (6, 10), norm="forward"),
    ),
    "hfft": lambda xp, a, m, v: (xp.fft.hfft(z(a), 5), parts(xp.fft.ihfft(a, axis=0, norm="ortho"))),
    "moves": lambda xp, a, m, v: (
        xp.fft.fftshift(a),
        xp.fft.ifftshift(z(a), 0).imag,
        xp.triu(a, 1),
        xp.tril(m),
    ),
    "matmul of stacks": lambda xp, a, m, v: (xp.stack([a, a * a]) @ m, v @ xp.stack([m, m * m]), m @ m),
    "complex products": lambda xp, a, m, v: (
        parts(z(a) @ z(m)),
        parts(xp.vdot(z(v), z(m[0]))),
        parts(xp.dot(z(v), v)),
    ),
    "dot": lambda xp, a, m, v: (
        xp.dot(a, xp.stack([m, m * m])),
        xp.inner(a, m),
        xp.outer(a, v),
        xp.kron(a, v),
    ),
    "tensordot": lambda xp, a, m, v: (
        xp.tensordot(a, m, 1),
        xp.tensordot(m, xp.stack([m, m * m]), ([0, 1], [2, 1])),
        xp.tensordot(v, v, 0),
    ),
    "einsum": lambda xp, a, m, v: (
        xp.einsum("ij,jk,k->i", a, m, v),
        xp.einsum("...j,j", a, v),
        xp.einsum("ij->j", a),
    ),
    "diagonals": lambda xp, a, m, v: (xp.einsum("ii,j", m, v), xp.einsum("ij,ij", a, a[:1]), xp.trace(a, 1)),
    "cross": lambda xp, a, m, v: (xp.cross(a[:, :3], v[1:]), xp.cross(a[:3], m[1:], axis=0)),
    "sort": lambda xp, a, m, v: (
        xp.sort(a, 0),
        xp.sort(a, None),
        xp.median(a, 0),
        xp.median(a),
        xp.median(a, axis=1),
    ),
    "nan": lambda xp, a, m, v: [
        f(xp.where(a > 1.3, np.nan, a), axis=0) for f in (xp.nansum, xp.nanmean, xp.nanmax)
    ],
    "spread": lambda xp, a, m, v: (
        xp.nanstd(a, ddof=1),
        xp.nanmin(a),
        xp.var(z(a)),
        xp.std(z(a), 0),
        xp.prod(z(v)).imag,
    ),
    "interp": lambda xp, a, m, v: (
        xp.interp(3.0 * a, v.cumsum(), m[0]),
        xp.interp(3.0 * a, v.cumsum(), m[0], 2.0, 3.0),
    ),
    "periodic interp": lambda xp, a, m, v: xp.interp(9.0 * a - 5.0, 4.0 * v, m[0], period=3.0),
    "trapezoid": lambda xp, a, m, v: (
        xp.trapezoid(a, v),
        xp.trapezoid(m, m * m, axis=0),
        xp.trapezoid(v, dx=v[0]),
    ),
    "solve": lambda xp, a, m, v: (
        xp.linalg.solve(xp.stack([m, m.T * m]), xp.stack([a.T, a.T**2])),
        parts(xp.linalg.solve(z(m), v)),
    ),
    "inverses": lambda xp, a, m, v: (xp.linalg.inv(m), xp.linalg.pinv(a), parts(xp.linalg.pinv(z(a).T))),
    "det": lambda xp, a, m, v: (xp.linalg.det(xp.stack([m, m * m])), xp.linalg.det(m * (v > v.min()))),
    "powers": lambda xp, a, m, v: (xp.linalg.matrix_power(m, 3), parts(xp.linalg.matrix_power(z(m), -2))),
    "symmetric": lambda xp, a, m, v: (
        xp.linalg.cholesky(a.T @ a + 0.01 * m),
        xp.linalg.eigvalsh(m),
        xp.linalg.eigvalsh(z(m), "U"),
    ),
    "norms": lambda xp, a, m, v: [xp.linalg.norm(a - 1.0, kind) for kind in (1, 2, np.inf, "nuc")],
    "norms of vectors": lambda xp, a, m, v: (
        xp.linalg.norm(z(a)),
        xp.linalg.norm(a, 3, 0),
        xp.linalg.norm(z(v), np.inf),
    ),
    "complex functions": lambda xp, a, m, v: [
        parts(f(z(a))) for f in (xp.sqrt, xp.log, xp.sin, xp.tanh, xp.arcsinh)
    ],
    "complex powers": lambda xp, a, m, v: (parts(z(a) ** v), parts(v ** z(m)), parts(z(v) ** 3)),
}
ON_THE_CPU = {
    "pinv with a cutoff": lambda xp, a, m, v: (
        np.linalg.pinv(a, 0.15),
        parts(np.linalg.pinv(z(a).T, rcond=0.15)),
    ),
    "masks": lambda xp, a, m, v: np.einsum("ij,ij,k->k", a > 0.0, a > 0.7, v),
    "all axes": lambda xp, a, m, v: parts(np.fft.fft2(np.stack([a, a * a]), axes=None)),
    "rows in a list": lambda xp, a, m, v: np.dot([v, [1, 2, 3, 4]], m),
    "more complex functions": lambda xp, a, m, v: [
        parts(f(z(v)))
        for f in (
            np.log2,
            np.log10,
            np.log1p,
            np.exp2,
            np.expm1,
            np.cos,
            np.tan,
            np.sinh,
            np.cosh,
            np.reciprocal,
        )
    ],
    "complex inverses": lambda xp, a, m, v: [
        parts(f(z(v))) for f in (np.arcsin, np.arccos, np.arctan, np.arccosh, np.arctanh)
    ],
    "numbers": lambda xp, a, m, v: (
        special.erf(v[0]),
        np.interp(3.0 * v[1], v.cumsum(), m[0]),
        parts(np.sqrt(v[0] + 1j * v[1])),
    ),
    "lists": lambda xp, a, m, v: (
        np.interp(a, [0.0, 1.0, 2.0], [v[0], 1.0, v[1]]),
        np.linalg.solve([[v[0], 3.0], [v[1], 1.0]], v[2:]),
    ),
    "exponents": lambda xp, a, m, v: (np.ldexp(a, 3), np.frexp(a)[0], np.nextafter(a, v)),
    "fftpack": lambda xp, a, m, v: (
        scipy.fftpack.rfft(a),
        scipy.fftpack.rfft(a, 3, 0),
        scipy.fftpack.irfft(a, 6),
        scipy.fftpack.idct(a),
    ),
    "quantiles": lambda xp, a, m, v: (
        np.percentile(a, [10, 55], 0),
        np.quantile(a, 0.3, method="hazen"),
        np.diag(v),
    ),
    "averages": lambda xp, a, m, v: (np.average(a, 1, v), np.average(m, 0, m * m), np.unwrap(9.0 * v)),
    "covariances": lambda xp, a, m, v: (
        np.cov(a, m),
        np.cov(a, rowvar=False, ddof=0),
        np.corrcoef(v, m[0]),
    ),
    "integrals": lambda xp, a, m, v: (
        integrate.cumulative_trapezoid(a, v, initial=0),
        integrate.cumulative_trapezoid(a, dx=v[0], axis=0),
    ),
    "banded": lambda xp, a, m, v: (
        linalg.solve_banded((1, 2), m, v),
        parts(linalg.solve_banded((2, 0), z(m[:3]), a.T)),
    ),
    "triangular": lambda xp, a, m, v: (
        linalg.solve_triangular(m, v, lower=True),
        parts(linalg.solve_triangular(z(m), a.T, "T", unit_diagonal=True)),
        parts(linalg.solve_triangular(z(m), v, 2)),
    ),
    "lu": lambda xp, a, m, v: (
        linalg.lu_solve(linalg.lu_factor(m), v),
        parts(linalg.lu_solve(linalg.lu_factor(z(m)), a.T, 2)),
    ),
    "cholesky": lambda xp, a, m, v: (
        linalg.cho_solve((linalg.cholesky(a.T @ a + 0.01 * m), False), v),
        linalg.solve(a.T @ a + 0.01 * m, v, assume_a="pos"),
        parts(linalg.cho_solve((z(m), True), v)),
    ),
    "expm": lambda xp, a, m, v: (
        linalg.expm(m),
        parts(linalg.expm(z(m))),
        linalg.det(m),
        linalg.inv(m),
        parts(np.linalg.det(z(m))),
    ),
    "two arguments": lambda xp, a, m, v: (
        [
            f(1.5, a)
            for f in (special.jv, special.yv, special.iv, special.kv, special.gammainc, special.gammaincc)
        ],
        [f(2, a) for f in (special.expn, special.yn, special.kn)],
        (special.beta(a, v), special.xlogy(a, v), parts(special.hankel1(1, a)), parts(special.hankel2(0, a))),
    ),
    "complex special functions": lambda xp, a, m, v: [
        parts(f(z(v))) for f in (special.wofz, special.erf, special.loggamma)
    ],
}
MODES = ["constant", "nearest", "wrap", "reflect", "mirror"]


def check(device, function, *shapes, **options):
    assert_derivatives(function, *(device.random(*shape) for shape in shapes), **options)


@pytest.mark.parametrize("name", ON_EITHER_DEVICE)
def test_numpy_and_cupy(device, name):
    function, xp = ON_EITHER_DEVICE[name], device.module
    check(device, lambda a, m, v: function(xp, a, m, v), (5, 4), (4, 4), (4,))


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_numpy_and_scipy(host, name):
    function = ON_THE_CPU[name]
    check(host, lambda a, m, v: function(np, a, m, v), (5, 4), (4, 4), (4,))


def test_special_functions(host):
    names = "erf erfc erfcx erfi erfinv erfcinv dawsn ndtr log_ndtr ndtri expit log_expit logit"
    names += " gamma gammaln digamma exp1 expi cbrt exp10 exp2 expm1 log1p j0 y0 i0 k0 j1 y1 i1 k1"
    functions = tuple(getattr(special, name) for name in names.split())
    check(host, lambda x: [each(0.6 * x) for each in functions], (3,))


@pytest.mark.parametrize(("kind", "norm"), list(itertools.product([1, 2, 3, 4], [None, "ortho", "forward"])))
def test_cosine_and_sine_transforms(host, kind, norm):
    def function(a):
        along = scipy.fft.dct(a, kind, 3, norm=norm), scipy.fft.idst(a, kind, 7, 0, norm)
        return along, scipy.fft.idctn(a, kind, norm=norm), scipy.fft.dstn(a, kind, (4, 6), norm=norm)

    check(host, function, (5, 4))


@pytest.mark.parametrize("sizes", [(6, 3), (6, 4), (5, 4), (4, 7), (4, 6), (3, 6), (4, 4)])
def test_convolutions_of_vectors(device, sizes):
    xp = device.module

    def function(a, v):
        modes = "full", "same", "valid"
        return [(xp.convolve(a, v, mode), parts(xp.correlate(z(a), z(v), mode))) for mode in modes]

    check(device, function, *zip(sizes, strict=True))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("shapes", [((6, 5), (4, 3)), ((3, 4), (5, 6)), ((4, 3), (6, 4))])
def test_convolutions_of_signals(host, shapes, mode):
    def function(a, v):
        edges = [
            f(a, v, mode, edge) for f in (signal.convolve2d, signal.correlate2d) for edge in ("wrap", "symm")
        ]
        others = [f(a, v, mode) for f in (signal.convolve, signal.correlate, signal.fftconvolve)]
        return (
            edges,
            others,
            signal.convolve2d(a, v, mode, fillvalue=2.0),
            parts(signal.correlate(z(a), z(v), mode)),
        )

    check(host, function, *shapes)


@pytest.mark.parametrize("mode", MODES)
def test_filters(host, mode):
    def function(a, w):
        return (
            [f(a, w, mode=mode, cval=2.0, origin=(1, -1)) for f in (ndimage.convolve, ndimage.correlate)],
            [f(a, w[:, 0], 0, mode=mode, origin=-1) for f in (ndimage.convolve1d, ndimage.correlate1d)],
            (
                ndimage.gaussian_filter(a, (2.0, 0.7), (1, 0), mode=mode),
                ndimage.gaussian_filter1d(a, 1.0, mode=mode, cval=1.0),
            ),
            (ndimage.uniform_filter(a, 4, mode=mode), ndimage.uniform_filter1d(a, 3, 0, mode=mode, origin=1)),
            (ndimage.sobel(a, 0, mode=mode), ndimage.laplace(a, mode=(mode, "wrap"))),
            [
                f(a, 3, mode=mode, cval=1.0)
                for f in (ndimage.median_filter, ndimage.minimum_filter, ndimage.maximum_filter)
            ],
        )

    check(host, function, (6, 5), (4, 3))


@pytest.mark.parametrize("order", [0, 1, 2, 3, 5])
@pytest.mark.parametrize("mode", [*MODES, "grid-wrap"])
def test_map_coordinates(host, mode, order):
    def function(a, y, x):
        return ndimage.map_coordinates(
            a, [9.0 * y - 6.0, 8.0 * x - 5.5], order=order, mode=mode, cval=float(order % 2)
        )

    if mode == "reflect" and order > 1:
        with pytest.raises(DerivativeError, match="has no adjoint for a spline in the mode 'reflect'"):
            check(host, function, (6, 5), (4, 8), (4, 8))
    else:
        check(host, function, (6, 5), (4, 8), (4, 8))


def test_a_loop_of_solves_in_single_precision(host):
    def diffuse(u, rate):
        bands = np.stack([-rate, 1.0 + 2.0 * rate, -rate])
        for _ in range(60):
            u[:] = linalg.solve_banded((1, 1), bands, u) + np.interp(u, np.arange(6.0), rate) / 50
        return u

    assert_derivatives(diffuse, host.random(6), host.random(6))
    assert_derivatives(diffuse, host.random(6).astype("f4"), host.random(6).astype("f4"))


def test_linear_functions_have_second_derivatives(device):
    xp = device.module

    def cost(a, m):
        waves = xp.fft.irfft(xp.fft.rfft(a @ m) ** 2, 4)
        return xp.sin(xp.einsum("ij,jk,ik", waves, m, a) + xp.convolve(m[0], a[1], "same")).sum()

    a, m = 0.2 * device.random(5, 4), device.random(4, 4)
    assert_derivatives(grad(cost, (0, 1)), a, m)


def test_others_have_none(host):
    with pytest.raises(
        DerivativeError, match="`det` is in the path of a derivative, and has no second derivative"
    ):
        jvp(grad(lambda m: np.linalg.det(m)), (host.random(3, 3),), (host.random(3, 3),))


def test_an_unused_nan_contributes_nothing(host):
    x = np.array([0.5, 2.0, np.nan])
    slope = grad(lambda x: np.nansum(special.erfinv(x)[:1]) + np.nanmean(x))(x)
    np.testing.assert_allclose(slope, [0.5 + np.sqrt(np.pi) / 2 * np.exp(special.erfinv(0.5) ** 2), 0.5, 0.0])


def test_a_solver_that_fails_raises_its_own_error(host):
    def solve(m, count):
        count += 1.0
        return np.linalg.solve(m, m[0])

    with pytest.raises(np.linalg.LinAlgError):
        jvp(solve, (np.ones((2, 2)), count := np.zeros(1)), (np.eye(2), None))
    assert count == 1.0


def test_a_result_that_is_varied_only_afterwards(host):
    def solve(k):
        a = np.eye(3)
        a[0, 1] = k
        return np.linalg.solve(a, np.ones(3))[0]

    assert grad(solve)(2.0) == pytest.approx(-1.0)


def test_slopes_in_the_tails(host):
    far = np.float32([3000.0])
    assert grad(lambda x: special.log_ndtr(-x).sum())(far) == pytest.approx(-3000.0, rel=1e-6)
    assert grad(lambda x: special.erfcx(x).sum())(far) == pytest.approx(-6.26877e-8, rel=1e-5, abs=0.0)
    np.testing.assert_array_equal(grad(lambda x: np.nanstd(x))(np.array([2.0, np.nan])), 0.0)


def test_a_form_that_a_rule_lacks_is_refused(host):
    with pytest.raises(DerivativeError, match="has no adjoint for these arguments"):
        grad(lambda a: ndimage.gaussian_filter(a, 1.0, radius=(1, None)).sum())(host.random(4, 4))
