# ruff: noqa: F821, F841
"""`I` and `J` as values. They count from the call's domain, however that is tiled, fused or shifted."""

from pathlib import Path
from unittest import mock

import dace
import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.gtscript import IJ, Field, GlobalTable
from stencilgen.programs.planning import fuse_calls
from tests.random_stencils.hooks import varied_plan
from tests.sdfg.stencils import symbol_values

SHAPE = (37, 19, 18)


def numbered(out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 10000 * I + 100 * J + K


def numbers(shape):
    i, j, k = np.indices(shape)
    return 10000.0 * i + 100 * j + k


def mixed(table: GlobalTable[(float, (40,))], out: Field[float], total: Field[IJ, float]):
    with computation(PARALLEL), interval(...):
        place = I * I + 3 * J
        stored = sqrt(abs(place) + table.A[J + 2])
        out = place[-1, 2, 0] + stored[1, -1, 0] + (table.A[I] if J % 2 == 0 else 0.0)
        total = column_sum(table.A[K]) + I


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1)])
def test_they_count_from_the_domain(backend, run, order):
    shape = (5, 4, 3) if backend == "debug" else SHAPE
    padded = np.add(shape, (2, 1, 0))
    out = np.zeros(padded[list(order)]).transpose(np.argsort(order))
    table, total = np.arange(40.0) + 1, np.zeros(padded[:2])
    run(gtscript.stencil(backend, mixed), table, out, total, origin=(2, 1, 0))
    i, j, _ = np.indices(shape)
    stored = np.sqrt(abs((i + 1) ** 2 + 3 * (j - 1)) + table[j + 1])
    expected = (i - 1) ** 2 + 3 * (j + 2) + stored + np.where(j % 2, 0, table[i])
    np.testing.assert_allclose(out[2:, 1:], expected, rtol=1e-14)
    np.testing.assert_array_equal(total[2:, 1:], table[: shape[2]].sum() + i[..., 0])


def shift(q: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = q[1, 0, 0] + q[2, 1, 0] + I


def test_a_fused_call_keeps_its_own():
    first, second = (gtscript.stencil("dace:cpu", each) for each in (numbered, shift))

    @stencilgen.program
    def step(out):
        between = np.empty(SHAPE)
        first(between)
        second(between[3:, 2:], out, domain=(30, 15, 18))

    out, between = np.zeros((30, 15, 18)), numbers(SHAPE)[3:, 2:]
    with mock.patch.object(fuse_calls, "is_worth_fusing", lambda *_: True):
        step(out)
    assert "numbered + shift" in step.report()
    expected = between[1:31, :15] + between[2:32, 1:16] + np.indices(out.shape)[0]
    np.testing.assert_array_equal(out, expected)


def test_time_tiles_keep_them():
    stencil = gtscript.stencil("dace:cpu", shift)

    def steps(a, b):
        for _ in range(6):
            stencil(a, b, domain=(35, 18, 18))
            a, b = b, a

    actual, expected = ([numbers(SHAPE), numbers(SHAPE)] for _ in range(2))
    with varied_plan(1):
        stencilgen.program(steps)(*actual)
    steps(*expected)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("implementation", [None, "pure"])
def test_a_graph_of_format_4_has_them(implementation):
    sdfg = dace.SDFG.from_file(str(Path(__file__).parents[1] / "sdfg" / "numbered_format_4.sdfg"))
    for node, _ in sdfg.all_nodes_recursive():
        if implementation and isinstance(node, dace.nodes.LibraryNode):
            node.implementation = implementation
    out = np.zeros((6, 5, 4))
    sdfg(out=out, **symbol_values(sdfg, out=out))
    np.testing.assert_array_equal(out, numbers(out.shape))
