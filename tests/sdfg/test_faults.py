# ruff: noqa: F821, F841
"""Stray indices, and arrays that share memory, in graphs that DaCe builds and runs."""

import importlib
import inspect
from pathlib import Path

import dace
import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.errors import ArgumentError, CheckError
from stencilgen.gtscript import IJ, Field
from tests.sdfg.stencils import F3, symbol_values

on_both = pytest.mark.parametrize(
    "backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu(real=True))]
)
SHAPE = (6, 5, 4)
N, M = dace.symbol("N"), dace.symbol("M")


def shift(q: F3, out: F3, n: int):
    with computation(PARALLEL), interval(...):
        out = q[0, 0, n]


def scale(q: F3, gain: Field[IJ, float], out: F3):
    with computation(PARALLEL), interval(...):
        out = gain * q


def corner(q: F3, out: F3):
    with computation(PARALLEL), interval(...):
        with horizontal(region[I[0], J[0]]):
            out = q[1, 1, 0]
        with horizontal(region[I[-1], J[-1]]):
            out = q[-1, -1, 0]


STRAY = rf"test_faults.py:{inspect.getsourcelines(shift)[1] + 2}: .* outside the array of `q`"


@pytest.fixture(autouse=True)
def views_allowed():
    with dace.config.set_temporary("compiler", "allow_view_arguments", value=True):
        yield


def library_of(backend):
    return importlib.import_module("cupy" if "gpu" in backend else "numpy")


def numbered(xp, shape=SHAPE):
    return xp.arange(float(np.prod(shape))).reshape(shape)


def caller(sdfg):
    compiled = sdfg.compile()

    def call(domain, scalars=None, **arrays):
        values = dict.fromkeys(sdfg.free_symbols, 0) | symbol_values(sdfg, **arrays)
        values |= {f"__domain_{axis}": size for axis, size in zip("IJK", domain, strict=True)}
        compiled(**arrays, **values, **scalars or {})

    return call


@on_both
def test_a_stencils_graph_reports_a_stray_index_and_an_overlap(backend):
    xp, call = library_of(backend), caller(gtscript.stencil(backend, shift).to_sdfg())
    q, out = numbered(xp), xp.zeros(SHAPE)
    for _ in range(2):
        with pytest.raises(CheckError, match=STRAY):
            call((6, 5, 3), {"n": 2}, q=q, out=out)
        call((6, 5, 3), {"n": 1}, q=q, out=out)
        assert out[:, :, :3].tolist() == q[:, :, 1:].tolist()
    with pytest.raises(ArgumentError, match="'q' and 'out' share memory"):
        call((6, 5, 1), {"n": 1}, q=q, out=q[:, :, 3:])  # any level may be read
    assert q.tolist() == numbered(np).tolist()
    call((3, 5, 3), {"n": 1}, q=q[::2], out=q[1::2])
    assert q[1::2, :, :3].tolist() == numbered(np)[::2, :, 1:].tolist()


@on_both
def test_a_programs_graph_reports_a_stray_index_and_other_overlaps(backend):
    xp, stencil = library_of(backend), gtscript.stencil(backend, shift)

    @stencilgen.program
    def twice(q, out, n):
        for _ in range(2):
            stencil(q, out, n, domain=(6, 5, 3))

    q, out = numbered(xp), xp.zeros(SHAPE)
    compiled = twice.to_sdfg(q, out, 1).compile()
    with pytest.raises(CheckError, match=STRAY):
        compiled(q=q, out=out, n=2)
    with pytest.raises(ArgumentError, match="'q' and 'out' do not overlap as they did in the example"):
        compiled(q=q, out=q, n=1)
    compiled(q=q, out=out, n=1)
    assert out[:, :, :3].tolist() == numbered(np)[:, :, 1:].tolist()


def test_a_dace_program_checks_its_views_and_its_indices():
    scaled, shifted = gtscript.stencil("dace:cpu", scale), gtscript.stencil("dace:cpu", shift)

    @dace.program
    def step(a: dace.float64[6, 5, 4], gain: dace.float64[3, 5], out: dace.float64[6, 5, 4], n: dace.int64):
        scaled(a[N : N + 3], gain, a[M : M + 3])
        shifted(a, out, n, domain=(6, 5, 3))

    compiled, gain, out = step.compile(), np.full((3, 5), 2.0), np.zeros(SHAPE)
    for source, target in ((0, 3), (3, 0), (1, 1)):
        a, want = numbered(np), numbered(np)
        want[target : target + 3] = 2.0 * a[source : source + 3]
        compiled(a=a, gain=gain, out=out, n=1, N=source, M=target)
        np.testing.assert_array_equal(a, want)
    for source, target in ((1, 0), (0, 2)):
        with pytest.raises(ArgumentError, match="'q' and 'out' share memory"):
            compiled(a=(a := numbered(np)), gain=gain, out=out, n=1, N=source, M=target)
        np.testing.assert_array_equal(a, numbered(np))
    with pytest.raises(ArgumentError, match="'gain' and 'out' share memory"):
        compiled(a=a, gain=a.ravel()[:15].reshape(3, 5), out=out, n=1, N=3, M=0)
    with pytest.raises(CheckError, match=STRAY):
        compiled(a=a, gain=gain, out=out, n=2, N=0, M=3)


def test_patches_may_share_an_array_while_their_points_are_apart():
    call, q, want = caller(gtscript.stencil("dace:cpu", corner).to_sdfg()), numbered(np), numbered(np)
    want[0, 0], want[-1, -1] = q[1, 1], q[-2, -2]
    call(SHAPE, q=q, out=q)
    np.testing.assert_array_equal(q, want)
    with pytest.raises(ArgumentError, match="share memory"):
        call((5, 4, 4), q=q, out=q[1:, 1:])
    with pytest.raises(ArgumentError, match="some of its elements share memory"):
        call(SHAPE, q=q, out=np.lib.stride_tricks.as_strided(want, SHAPE, (160, 32, 0)))


def test_a_graph_of_format_3_still_runs_and_checks():
    call = caller(dace.SDFG.from_file(str(Path(__file__).with_name("shift_format_3.sdfg"))))
    q, out = numbered(np), np.zeros(SHAPE)
    call((6, 5, 3), {"n": 1}, q=q, out=out)
    np.testing.assert_array_equal(out[:, :, :3], q[:, :, 1:])
    with pytest.raises(CheckError, match=r"shift.py:5: .* outside the array of `q`"):
        call((6, 5, 3), {"n": 2}, q=q, out=out)
    with pytest.raises(ArgumentError, match="share memory"):
        call((6, 5, 3), {"n": 1}, q=q, out=q)
