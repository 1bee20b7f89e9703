# ruff: noqa: F821, F841
"""What one thread of a GPU does: its columns, the loads that it issues ahead, and the branches it skips."""

import numpy as np
import pytest
import workloads

from stencilgen import gtscript
from stencilgen.compiler import pipeline
from stencilgen.compiler.codegen.lowering.branches import restore_branches
from stencilgen.compiler.hardware.machine import H100
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule.batches import find_batches
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.lowered import Target
from stencilgen.ir.nodes import If, source_name
from stencilgen.ir.traversal import written

F3 = gtscript.Field[np.float64]


def kernel_of(definition, **chosen):
    stencil = gtscript.stencil("debug", definition)._defined.interface.stencil
    (kernel,) = pipeline.lower(stencil, Target(H100, (2, 1, 0), choices=Choices(**chosen))).kernels
    return kernel


def damping(wind: F3, edge: F3, out: F3):
    with computation(FORWARD), interval(1, None):
        with horizontal(region[: I[-1], :]):
            out = out[0, 0, -1] + wind
        with horizontal(region[I[0], :]):
            out = edge


def rare(q: F3, out: F3):
    with computation(PARALLEL), interval(...):
        both = q * q + 1.0
        out = both
        if q > 0.5:
            warm = 3.0 * both - q
            if warm > 4.0:
                hot = warm * warm
                warm = exp(-hot) + log(hot)
            out = warm / both


def test_several_columns_in_a_thread_keep_the_tile():
    definition = workloads.WORKLOADS["rain"].definition
    one, two = (kernel_of(definition, thread_columns=n).schedule for n in (1, 2))
    assert (one.threads, two.threads) == ((64, 2, 1), (64, 1, 1))
    assert one.tile == two.tile == two.plane == (64, 2)


def test_loads_are_batched_in_a_wide_region_and_not_at_an_edge():
    (sweep,) = kernel_of(damping).sweeps
    assert [batch.sample.name for batch in find_batches(sweep, {"wind", "edge", "out"})] == ["wind"]


def test_what_only_a_branch_needs_is_in_that_branch():
    kernel = kernel_of(rare)
    (loop,) = kernel.sweeps[0].stages[0].loops
    body = restore_branches(loop.body, {field.name for field in kernel.registers})
    (outer,) = (stmt for stmt in body if isinstance(stmt, If))
    (inner,) = (stmt for stmt in outer.body if isinstance(stmt, If))
    in_outer, in_inner = (set(map(source_name, written([each]))) for each in (outer, inner))
    assert {"warm", "hot"} <= in_outer and "both" not in in_outer
    assert "hot" in in_inner


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("definition", "chosen"),
    [
        (workloads.pressure_gradient, Choices(thread_columns=2, level_threads=1)),
        (workloads.vadv, Choices(thread_columns=3, columns_on_chip=False)),
        (damping, Choices(thread_columns=2)),
        (rare, Choices()),
    ],
)
def test_the_results_are_the_references(run, monkeypatch, definition, chosen):
    monkeypatch.setattr(choices, "DEFAULTS", chosen)
    results = []
    for backend in ("numpy", "dace:gpu"):
        stencil, rng = gtscript.stencil(backend, definition), np.random.default_rng(0)
        fields = {name: rng.random((38, 12, 9)[: len(x.axes)]) for name, x in stencil.field_info.items()}
        scalars = dict.fromkeys(stencil.parameter_info, 3.0)
        run(stencil, **fields, **scalars, origin=(0, 0, 0), domain=(37, 11, 9))
        results.append(fields)
    for name, expected in results[0].items():
        np.testing.assert_allclose(results[1][name], expected, rtol=1e-11, atol=1e-12)
