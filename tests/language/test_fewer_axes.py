# ruff: noqa: F821, F841
"""2D and 1D stencils, and outputs without levels in PARALLEL computations."""

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript, testing
from stencilgen.errors import ArgumentError, CheckError, GTScriptSyntaxError
from stencilgen.gtscript import IJ, IK, Field, GlobalTable, I, J, K

Plane, Column = Field[IJ, float], Field[K, float]
RANDOM = np.random.default_rng(0).random


def smooth(q: Plane, weight: Field[J, float], out: Plane):
    with computation(PARALLEL):
        lap = q[1, 0] + q[-1, 0] + q[0, 1] + q[0, -1] - 4 * q
        out += weight * (lap[1, 0] - lap[0, -1])
        with horizontal(region[I[0], :]):
            out = 7.0


def smoothed(q, weight, out):
    """With the origin (1, 2), and a domain that ends two rows and one column short."""
    lap = sum(np.roll(q, step, axis) for step in (-1, 1) for axis in (0, 1)) - 4 * q
    expected = out.copy()
    expected[1:-2, 2:-1] += weight[2:-1] * (lap[2:-1, 2:-1] - lap[1:-2, 1:-2])
    expected[1, 2:-1] = 7
    return expected


@pytest.mark.parametrize("order", "CF")
def test_a_plane(backend, run, order):
    stencil, weight = gtscript.stencil(backend, smooth), RANDOM(21)
    q, out = (np.asarray(RANDOM((23, 21)), order=order) for _ in range(2))
    for domain in ((20, 18), (20, 18), (20, 18, 1)):  # the second call is replayed
        expected = smoothed(q, weight, out)
        run(stencil, q, weight, out, origin=(1, 2), domain=domain)
        np.testing.assert_allclose(out, expected, atol=1e-13)


def solve(rhs: Column, x: Column, slope: Column):
    with computation(FORWARD):
        with interval(0, 1):
            x = rhs
        with interval(1, None):
            x = 0.5 * x[-1] + rhs
    with computation(PARALLEL), interval(1, None):
        slope = x - x[-1]


def test_a_column(backend, run):
    x, slope = np.zeros(6), np.zeros(6)
    run(gtscript.stencil(backend, solve), np.ones(6), x, slope, origin=(1,), domain=(4,))
    assert x.tolist() == [0, 1, 1.5, 1.75, 1.875, 0]
    assert slope.tolist() == [0, 0, 0.5, 0.25, 0.125, 0]


def test_a_long_column(backend, run):
    @gtscript.stencil(backend)
    def difference(q: Column, out: Column):
        with computation(PARALLEL), interval(...):
            out += q[1] - q

    q, out = RANDOM(1501), np.zeros(1500)
    run(difference, q, out)
    np.testing.assert_array_equal(out, np.diff(q))


def upwind(q: Field[I, float], speeds: GlobalTable[(float, (2,))], out: Field[I, float], n: int):
    with computation(PARALLEL), interval(...):
        flux = speeds.A[n] * q
        out = q - (flux - flux[-1])
        with horizontal(region[-1]):
            out = I


def test_a_row(backend, run):
    stencil, q, out = gtscript.stencil(backend, upwind), RANDOM(300), np.zeros(300)
    run(stencil, q, np.array([0.0, 0.5]), out, 1, origin=(1,))
    np.testing.assert_allclose(out[1:], [*(q[1:-1] + q[:-2]) / 2, 298], atol=1e-15)
    with pytest.raises(CheckError, match="outside the array of `speeds`"):
        run(stencil, q, np.array([0.0, 0.5]), out, 2, origin=(1,))


def tilt(q: Field[IK, float], out: Field[IK, float], total: Field[I, float]):
    with computation(PARALLEL), interval(...):
        twice = 2 * q
        out = twice[1, 0] - q[0, 1]
        total = column_sum(q)


def test_a_vertical_slice(backend, run):
    q, out, total = RANDOM((20, 19)), np.zeros((19, 18)), np.zeros(19)
    run(gtscript.stencil(backend, tilt), q, out, total, domain=(19, 18))
    np.testing.assert_allclose(out, 2 * q[1:, :-1] - q[:-1, 1:], atol=1e-15)
    np.testing.assert_allclose(total, q[:-1, :-1].sum(1), atol=1e-14)


def test_a_stencil_with_levels_writes_planes_once(backend, run):
    @gtscript.stencil(backend)
    def surface(q: Field[float], count: Plane, top: Plane, out: Field[float]):
        with computation(PARALLEL), interval(...):
            step = 1.0
            count += step
        with computation(PARALLEL), interval(-1, None):
            top = q
        with computation(PARALLEL), interval(...):
            out = q - top + count

    q, out = RANDOM((2, 5, 4, 20))
    count, top = np.ones((2, 5, 4))
    run(surface, q, count, top, out)
    assert (count == 2).all() and (top == q[..., -1]).all()
    np.testing.assert_array_equal(out, q - q[..., -1:] + 2)


@pytest.mark.parametrize(
    ("placement", "words"),
    [
        ({"origin": (1, 2), "domain": (4, 4, 2)}, "no field has the axis K, so its size must be 1"),
        ({"origin": (1, 2), "domain": (4,)}, "(?s)domain is invalid.*an entry for I and for J"),
        ({"origin": (1,)}, "(?s)Invalid 'origin'.*an entry for I and for J"),
    ],
)
def test_a_bad_placement_is_refused(placement, words):
    out = np.zeros((9, 9))
    with pytest.raises(ArgumentError, match=words):
        gtscript.stencil("numpy", smooth)(np.ones((9, 9)), np.ones(9), out, **placement)
    assert not out.any()


def test_an_offset_along_an_absent_axis_is_refused():
    def sideways(q: Column, out: Column):
        with computation(PARALLEL), interval(...):
            twice = 2 * q
            out = twice[0, 1, 0]

    with pytest.raises(GTScriptSyntaxError, match="no field of this stencil has the axis J"):
        gtscript.stencil("numpy", sideways)


def test_it_fuses_with_array_arithmetic():
    stencil = gtscript.stencil("dace:cpu", smooth)

    @stencilgen.program
    def step(q, weight, out):
        stencil(2 * q, weight, out, origin=(1, 2))

    q, weight, out = RANDOM((200, 210)), RANDOM(210), np.zeros((200, 210))
    expected = smoothed(2 * q, weight, out)
    step(q, weight, out)
    np.testing.assert_allclose(out, expected, atol=1e-13)
    assert [spec.title for spec in step.plan().specs()] == ["multiply + smooth"]


def test_it_is_bundled_frozen_checked_and_explained(tmp_path):
    stencil = gtscript.stencil("dace:cpu", smooth)
    frozen = stencil.freeze(origin={"q": (1, 2), "weight": (2,), "out": (1, 2)}, domain=(20, 18))
    stencilgen.compile({"smooth": stencil}, tmp_path / "plane")
    bundled = stencilgen.load(tmp_path / "plane").smooth
    q, weight, out = RANDOM((23, 21)), RANDOM(21), np.zeros((23, 21))
    expected = smoothed(q, weight, smoothed(q, weight, out))
    frozen(q=q, weight=weight, out=out)
    bundled(q, weight, out, origin=(1, 2), domain=(20, 18))
    with pytest.raises(ArgumentError, match="no field has the axis K"):
        bundled(q, weight, out, origin=(1, 2), domain=(20, 18, 2))
    np.testing.assert_allclose(out, expected, atol=1e-13)
    testing.assert_matches_interpreter(stencil)
    assert "smooth" in str(stencil.explain())


@pytest.mark.parametrize("implementation", [None, "pure"])
def test_dace_calls_it(implementation):
    import dace

    stencil = gtscript.stencil("dace:cpu", smooth)

    @dace.program
    def outer(q: dace.float64[23, 21], weight: dace.float64[21], out: dace.float64[23, 21]):
        stencil(q, weight, out, origin=(1, 2), domain=(20, 18))

    sdfg = outer.to_sdfg()
    for node, _ in sdfg.all_nodes_recursive():
        if implementation and isinstance(node, dace.nodes.LibraryNode):
            node.implementation = implementation
    q, weight, out = RANDOM((23, 21)), RANDOM(21), np.zeros((23, 21))
    expected = smoothed(q, weight, out)
    sdfg(q=q, weight=weight, out=out)
    np.testing.assert_allclose(out, expected, atol=1e-13)
