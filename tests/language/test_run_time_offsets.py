# ruff: noqa: F821, F841
"""Offsets in I and J that are computed at each point, within the decorator's `reach`."""

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.errors import ArgumentError, CheckError, GTScriptSyntaxError
from stencilgen.gtscript import IJ, Field

F, Offsets = Field[float], Field[np.int32]
SHAPE, ORIGIN = (17, 10, 3), {"q": (2, 1, 0)}


def depart(q: F, di: Offsets, dj: Offsets, out: F):
    with computation(PARALLEL), interval(...):
        twice = 2 * q
        out = q[di, dj, 2 - 2 * K] + twice[di, 0, 0] if di < 9 else 0.0


def inputs(order="C"):
    random = np.random.default_rng(0)
    di, dj = (random.integers(-n, n + 1, SHAPE, np.int32) for n in (2, 1))
    return [np.asarray(each, order=order) for each in (random.random((21, 12, 3)), di, dj, np.zeros(SHAPE))]


def departed(q, di, dj):
    i, j, k = np.indices(SHAPE)
    return q[2 + i + di, 1 + j + dj, 2 - k] + 2 * q[2 + i + di, 1 + j, k]


@pytest.mark.parametrize("order", "CF")
def test_each_point_reads_its_own_neighbour(backend, run, order):
    stencil, (q, di, dj, out) = gtscript.stencil(backend, depart, reach=(2, 1)), inputs(order)
    assert tuple(stencil.field_info["q"].boundary)[:2] == ((2, 2), (1, 1))
    expected = departed(q, di, dj)
    di[4, 5, 1], expected[4, 5, 1] = 2**30, 0  # its value is not used
    run(stencil, q, di, dj, out, origin=ORIGIN)
    np.testing.assert_array_equal(out, expected)
    dj[7, 8, 2] = -2
    with pytest.raises(CheckError, match=r"(?s)offsets.py:\d+.*beyond the reach of 1.*larger `reach`"):
        run(stencil, q, di, dj, out, origin=ORIGIN)


def test_a_checked_call_names_the_point():
    stencil, (q, di, dj, out) = gtscript.stencil("dace:cpu", depart, reach=(2, 1), check=True), inputs()
    di[7, 8, 2] = 3
    with pytest.raises(CheckError, match=r"\(7, 8, 2\).* reads at the offset 3, and the reach is 2"):
        stencil(q, di, dj, out, origin=ORIGIN)
    assert not out.any()


def test_an_input_is_gathered_in_a_program_too():
    stencil, (q, di, dj, out) = gtscript.stencil("dace:cpu", depart, reach=(2, 1)), inputs("F")

    @stencilgen.program
    def step(q, di, dj, out):
        stencil(q, -di, dj, out, origin=ORIGIN)

    step(q, di, dj, out)
    np.testing.assert_array_equal(out, departed(q, -di, dj))
    assert len(list(step.plan().specs())) == 1
    assert "simd::gather" in str(stencil.explain(code=True))


def test_a_plane_is_shifted_by_a_scalar_in_a_bundle(tmp_path):
    @gtscript.stencil("dace:cpu", reach=16)
    def shift(q: Field[IJ, (float, (2,))], out: Field[IJ, (float, (2,))], n: int):
        with computation(PARALLEL):
            out = q[n, -n]

    stencilgen.compile({"shift": shift}, tmp_path / "shift")
    bundled = stencilgen.load(tmp_path / "shift").shift
    q, out = np.arange(3200.0).reshape(40, 40, 2), np.zeros((8, 8, 2))
    bundled(q, out, -16, origin={"q": (16, 16)})
    np.testing.assert_array_equal(out, q[:8, 32:])
    with pytest.raises(CheckError, match="beyond the reach of 16"):
        bundled(q, out, 17, origin={"q": (16, 16)})


def scatter(q: F, n: Offsets, out: F):
    with computation(PARALLEL), interval(...):
        out[n, 0, 0] = q


@pytest.mark.parametrize(
    ("definition", "reach", "kind", "words"),
    [
        (depart, (2, 0), GTScriptSyntaxError, "(?s)an offset in J must be known at compile time.*reach=2"),
        (scatter, 1, GTScriptSyntaxError, "a target cannot have an offset in I or J"),
        (depart, 17, ArgumentError, "`reach` must be an integer from 0 to 16"),
        (depart, (1, 2, 3), ArgumentError, "one for I and one for J"),
    ],
)
def test_refusals(definition, reach, kind, words):
    with pytest.raises(kind, match=words):
        gtscript.stencil("numpy", definition, reach=reach)


def test_a_constant_that_a_function_reads_as_a_field_can_be_an_offset():
    @gtscript.function
    def beside(f, shift):
        return f[shift[0, 1, 0], 0, 0]

    @gtscript.stencil("numpy", reach=1)
    def east(q: F, out: F):
        with computation(PARALLEL), interval(...):
            out = beside(q, 1)

    q, out = np.arange(4.0).reshape(4, 1, 1) * np.ones((4, 3, 1)), np.zeros((2, 1, 1))
    east(q, out, origin={"q": (1, 1, 0), "out": (0, 0, 0)}, domain=(2, 1, 1))
    assert out.ravel().tolist() == [2.0, 3.0]
