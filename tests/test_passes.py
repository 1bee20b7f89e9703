# ruff: noqa: F821, F841, SIM108
"""What the passes and schedulers make of small stencils. Random stencils check that they keep the results."""

import textwrap
from dataclasses import replace

import numpy as np
import pytest
import workloads

from stencilgen import gtscript, program
from stencilgen.compiler import pipeline
from stencilgen.compiler.hardware.machine import this_cpu
from stencilgen.compiler.passes.sink_fills import sink_fills
from stencilgen.compiler.passes.trim_fills import trim_fills
from stencilgen.compiler.schedule.kernel import loops_of
from stencilgen.compiler.schedule.lowered import Target
from stencilgen.ir.printer import format_statements, format_stencil

F3 = gtscript.Field[float]


def checked(definition):
    return gtscript.stencil("numpy", definition)._defined.interface.stencil


def optimised(definition, strict=False):
    lines = format_stencil(pipeline.optimise(checked(definition), strict)).splitlines()[1:]
    return textwrap.dedent(
        "\n".join(line for line in lines if not line.startswith("  temporary"))
    ).splitlines()


def kernel(definition, order=(2, 1, 0)):
    (only,) = pipeline.lower(checked(definition), Target(this_cpu(), order)).kernels
    return only


def test_constants_fold_invariants_move_out_and_dead_code_goes():
    def stencil(a: F3, out: F3, dt: float):
        with computation(PARALLEL), interval(...):
            half = 1.0 / 2.0
            step = dt * (half + 1.0)
            unused = exp(a)
            out = step * a[1, 0, 0]

    assert optimised(stencil) == ["invariant #1 = dt * 1.5", "parallel [0:end]:", "  out = #1 * a[1, 0, 0]"]


def test_algebra_keeps_ieee_results():
    def stencil(a: F3, x: F3, y: F3):
        with computation(PARALLEL), interval(...):
            x = (a * 1.0 - 0.0) / 4.0
            y = (a + 0.0) * 0.0 / 3.0

    assert optimised(stencil)[1:] == ["  x = a * 0.25", "  y = ((a + 0.0) * 0.0) / 3.0"]


@pytest.mark.parametrize(("strict", "cube"), [(False, "(a * a) * a"), (True, "a ** 3.0")])
def test_powers_unfold(strict, cube):
    def stencil(a: F3, x: F3, y: F3):
        with computation(PARALLEL), interval(...):
            x = a**2
            y = a**3

    assert optimised(stencil, strict)[1:] == ["  x = a * a", f"  y = {cube}"]


def test_branches_become_selects_without_reading_the_output():
    def stencil(a: F3, out: F3):
        with computation(PARALLEL), interval(...):
            if a > 0.0:
                out = a
            else:
                out = 2.0

    assert optimised(stencil)[1:] == [
        "  mask##1 = a > 0.0",
        "  out#3 = select(mask##1, a, 2.0)",
        "  out = out#3",
    ]


def test_subexpressions_are_shared_until_an_operand_changes():
    def stencil(a: F3, b: F3, x: F3, y: F3):
        with computation(PARALLEL), interval(...):
            x = (a + b) * (a + b)
            b = (a + b) * 3.0
            y = a + b

    ((_, _, loop),) = loops_of(kernel(stencil).sweeps)
    text = "\n".join(format_statements(loop.body))
    assert text.startswith("shared##1 = a + b\nx = shared##1 * shared##1\nb#1 = shared##1 * 3.0")
    assert text.endswith("y = a + b#1")


def test_a_region_is_a_loop_of_its_own():
    def stencil(a: F3, out: F3):
        with computation(PARALLEL), interval(...):
            out = 2.0 * a
            with horizontal(region[I[0], :]):
                out = 0.0

    assert [bool(loop.boxes) for _, _, loop in loops_of(kernel(stencil).sweeps)] == [False, True]


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 1, 2)])
@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_no_workload_stores_a_temporary_of_the_domains_size(name, order):
    scheduled = kernel(workloads.WORKLOADS[name].definition, order)
    assert scheduled.schedule.width is not None
    for buffer in scheduled.buffers:
        assert buffer.extents[scheduled.schedule.march].size.offset <= 3
        assert not any(extent.size.from_end for extent in buffer.extents[:2])


def running_sums(a: F3, b: F3, out: F3):
    with computation(PARALLEL), interval(...):
        share = 0.0
        out = 1.0
    with computation(FORWARD), interval(1, None):
        b = b[0, 0, -1] + a
    with computation(BACKWARD), interval(1, None):
        share[0, 0, -1] = share[0, 0, -1] + 0.5 * share + b
        out = out + share


def padded(a: F3, out: F3):
    with computation(PARALLEL), interval(...):
        replaced = 0.0
        updated = 1.0
        with horizontal(region[I[0] + 1 : I[-1], J[0] : J[-1] - 1]):
            replaced = a
            updated = updated * a
        out = replaced[1, 0, 0] + replaced[0, -1, 0] + updated[-1, 0, 0]


@pytest.mark.parametrize("side", [1, 3, 20])
def test_a_fill_keeps_to_the_sides_of_a_region_that_overwrites_it(side):
    text = format_stencil(trim_fills(pipeline.optimise(checked(padded), strict=False)))
    assert (text.count(" = 0.0"), text.count(" = 1.0")) == (4, 1)
    a, (found, wanted) = np.random.default_rng(0).random((22, 22, 2)), np.zeros((2, 22, 22, 2))
    for backend, out in ("dace:cpu", found), ("debug", wanted):
        gtscript.stencil(backend, padded)(a, out, origin=(1, 1, 0), domain=(side, side, 2))
    np.testing.assert_array_equal(found, wanted)


def test_fills_sink_to_the_first_use_of_each_level():
    assert format_stencil(sink_fills(replace(checked(running_sums), min_levels=2))).splitlines()[3:] == [
        "  parallel [0:1]:",
        "    out = 1.0",
        "  forward [1:end]:",
        "    b = b[0, 0, -1] + a",
        "  parallel [end-1:end]:",
        "    share = 0.0",
        "  backward [1:end]:",
        "    share[0, 0, -1] = 0.0",
        "    out = 1.0",
        "    share[0, 0, -1] = (share[0, 0, -1] + (0.5 * share)) + b",
        "    out = out + share",
    ]


@pytest.mark.parametrize("levels", [2, 5])
def test_sunk_fills_keep_the_results(levels):
    """A program's kernels know their number of levels."""
    a, stencil = np.random.default_rng(0).random((3, 2, levels)), gtscript.stencil("dace:cpu", running_sums)
    out, share = np.zeros_like(a), np.zeros_like(a)
    program(lambda *arrays: stencil(*arrays))(a, a.copy(), out)
    for k in range(levels - 1, 0, -1):
        share[..., k - 1] = 0.5 * share[..., k] + a.cumsum(axis=2)[..., k]
    np.testing.assert_allclose(out[..., 1:], 1 + share[..., 1:], rtol=1e-14)
    assert (out[..., 0] == 1).all()


def test_parallel_blocks_at_a_turn_join_the_sweep_that_needs_their_values():
    def stencil(a: F3, out: F3):
        with computation(FORWARD), interval(1, None):
            a = a + a[0, 0, -1]
        with computation(PARALLEL), interval(...):
            first, second = exp(a), log(a)
        with computation(BACKWARD), interval(0, -1):
            out = first + second * out[0, 0, 1]

    made = kernel(stencil)
    assert [len(sweep.stages) for sweep in made.sweeps] == [1, 2]
    assert all(buffer.extents[2].is_ring for buffer in made.buffers)
