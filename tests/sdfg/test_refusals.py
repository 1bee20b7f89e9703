# ruff: noqa: F821, F841
"""Graphs that DaCe builds and runs: on sizes that change or do not fit, and for `strict` stencils."""

import importlib

import dace
import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.errors import ArgumentError
from tests.sdfg.stencils import F3, symbol_values

N, M = dace.symbol("N"), dace.symbol("M")


def column(a: F3, b: F3, out: F3):
    with computation(FORWARD):
        with interval(0, 1):
            total = a
        with interval(1, None):
            total = total[0, 0, -1] * b + a
    with computation(BACKWARD):
        with interval(-1, None):
            out = total
        with interval(0, -1):
            out = out[0, 0, 1] * b + total


def around(src: F3, out: F3):
    with computation(PARALLEL), interval(...):
        out = src[-1, 0, 0] + src[1, 0, 0]


@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu(real=True))])
def test_one_strict_graph_is_exact_on_any_levels_and_refuses_what_does_not_fit(backend):
    xp = importlib.import_module("cupy" if "gpu" in backend else "numpy")
    sdfg = gtscript.stencil(backend, column, strict=True).to_sdfg()
    compiled, rng = sdfg.compile(), np.random.default_rng(0)

    def call(levels, **changes):
        a, b, want = rng.random((3, 33, 9, levels))
        arrays = {"a": xp.array(a), "b": xp.array(b), "out": xp.zeros(a.shape)}
        values = dict.fromkeys(sdfg.free_symbols, 0) | symbol_values(sdfg, **arrays)
        values |= {f"__domain_{axis}": size for axis, size in zip("IJK", a.shape, strict=True)}
        compiled(**arrays, **values | changes)
        gtscript.stencil("numpy", column)(a, b, want)
        assert arrays["out"].tolist() == want.tolist()

    call(4)
    call(300)
    with pytest.raises(ArgumentError, match=r"'b' is too small.* 2 point\(s\) past its end along J"):
        call(4, __b_origin_J=2)
    with pytest.raises(ArgumentError, match=r"'out' is too small.* 1 point\(s\) before its start along K"):
        call(4, __out_origin_K=-1)
    with pytest.raises(ArgumentError, match="domain of minus 3 along I"):
        call(4, __domain_I=-3)
    if backend == "dace:cpu":
        with pytest.raises(MemoryError):
            call(4, __domain_K=2**45)
    call(8)


def sponge(east: F3, south: F3):
    with computation(PARALLEL), interval(...):
        with horizontal(region[I[-1] - 2 :, :]):
            east = 1.0
        with horizontal(region[:, : J[0] + 3]):
            south = 2.0


@pytest.mark.parametrize("implementation", ["scheduled", "pure"])
def test_a_region_that_is_wider_than_the_domain_needs_no_room_beyond_it(implementation):
    sdfg = gtscript.stencil("dace:cpu", sponge).to_sdfg()
    with dace.library.change_default(importlib.import_module("stencilgen.sdfg"), implementation):
        sdfg.expand_library_nodes()
    compiled = sdfg.compile()
    for size in (1, 2, 5):
        arrays = {name: np.zeros((size, size, 2)) for name in ("east", "south")}
        values = dict.fromkeys(sdfg.free_symbols, 0) | symbol_values(sdfg, **arrays)
        compiled(**arrays, **values | {"__domain_I": size, "__domain_J": size, "__domain_K": 2})
        assert arrays["east"][:, 0, 0].tolist() == [0, 0, 1, 1, 1][-size:]
        assert arrays["south"][0, :, 0].tolist() == [2, 2, 2, 0, 0][:size]


def test_a_program_checks_symbolic_sizes_where_it_comes_to_the_call():
    stencil = gtscript.stencil("dace:cpu", around)

    @dace.program
    def step(a: dace.float64[N, 4, 4], b: dace.float64[M, 4, 4], c: dace.float64[20, 4, 4]):
        if M > 2:
            stencil(a, b, origin=(1, 0, 0), domain=(8, 4, 4))
        stencil(a, c[:M], origin=(1, 0, 0), domain=(1, 4, 4))

    compiled = step.compile()

    def call(n, m):
        a, b, c = np.ones((n, 4, 4)), np.zeros((m, 4, 4)), np.zeros((20, 4, 4))
        compiled(a=a, b=b, c=c, N=n, M=m)
        return b.sum() / 32, c.sum() / 32

    assert [call(10, 9), call(3, 2)] == [(8, 1), (0, 1)]
    for n, m, message in ((10, 4, "'out'.* 5 point"), (9, 9, "'src'.* 1 point"), (3, 1, "'out'.* 1 point")):
        with pytest.raises(ArgumentError, match=message):
            call(n, m)
