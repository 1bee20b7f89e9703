# ruff: noqa: F821, F841
"""Faults that random stencils and reviews found, each with the right value."""

import numpy as np
import pytest

from stencilgen import gtscript, storage
from stencilgen.compiler.schedule import choices
from stencilgen.errors import CheckError
from stencilgen.gtscript import Field
from stencilgen.ir.faults import is_report, report_name
from stencilgen.ir.traversal import Temporaries


@pytest.mark.parametrize("backend", ["debug", "numpy"])
def test_temporary_is_written_further_out_than_it_is_read(backend):
    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            wide = 0.0
            narrow = 0.0
            if a > 2.0:
                wide = a
                narrow = 10.0 * a
            out = wide[-1, 0, 0] + wide[1, 0, 0] + narrow

    a, out = np.arange(1.0, 6.0).reshape(5, 1, 1), np.zeros((5, 1, 1))
    stencil(a, out, origin=(1, 0, 0), domain=(3, 1, 1))
    assert out.ravel().tolist() == [0, 3, 34, 48, 0]


def test_run_time_interval_keeps_the_halo_of_each_statement(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], b: Field[float], copy: Field[float], out: Field[float], n: int):
        with computation(PARALLEL), interval(...):
            t = 0.0
        with computation(PARALLEL), interval(0, n):
            t = a
            u = b
            copy = u
        with computation(PARALLEL), interval(...):
            out = t[1, 0, 0]

    a, b = np.arange(4.0).reshape(4, 1, 1), np.ones((3, 1, 1))
    copy, out = np.zeros_like(b), np.zeros_like(b)
    run(stencil, a, b, copy, out, 1)
    assert (copy.ravel().tolist(), out.ravel().tolist()) == ([1, 1, 1], [1, 2, 3])


def test_a_branch_that_changes_its_condition_does_not_start_the_other(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(flag: Field[bool], out: Field[float]):
        with computation(PARALLEL), interval(...):
            if flag:
                flag = False
            else:
                out = 1.0

    flag, out = np.array([True, False]).reshape(2, 1, 1), np.zeros((2, 1, 1))
    run(stencil, flag, out)
    assert (flag.ravel().tolist(), out.ravel().tolist()) == ([False, False], [0, 1])


def test_a_sweeps_only_assignment_reads_its_own_target(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], out: Field[float]):
        with computation(FORWARD), interval(1, None):
            t = a
            t += t[0, 0, -1] if K > 1 else 0.0
            out = t[1, 0, 0]

    a, out = np.arange(8.0).reshape(2, 1, 4), np.zeros((1, 1, 4))
    run(stencil, a, out)
    assert out.ravel().tolist() == [0, 5, 11, 18]


def test_a_region_in_a_tile_with_a_wide_halo(backend, run):
    """A GPU's threads share out such a tile in loops, whose trip counts CUDA's assembler got wrong."""

    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], out: Field[float]):
        with computation(FORWARD):
            with interval(0, 1):
                t = a
            with interval(1, None):
                t = t[0, 0, -1] + a
        with computation(PARALLEL), interval(...):
            out = t[0, -15, 0]
        with computation(PARALLEL), interval(1, None), horizontal(region[I[-1] - 1, J[0] :]):
            out /= 2.0

    a, out = np.random.default_rng(1).random((5, 40, 3)), np.zeros((5, 40, 3))
    run(stencil, a, out, origin=(0, 15, 0), domain=(5, 2, 3))
    expected = np.zeros_like(out)
    expected[:, 15:17] = np.cumsum(a, axis=2)[:, :2]
    expected[3, :, 1:] /= 2
    np.testing.assert_array_equal(out, expected)


def test_a_chain_of_integer_maxima_keeps_its_negation(backend, run):
    @gtscript.stencil(backend=backend, literal_int_precision=32)
    def stencil(a: Field[np.int32], out: Field[np.int32], n: np.int32):
        with computation(PARALLEL), interval(...):
            out = max(max(a, -n), -n - 1) + max(max(a, -a), n - 9)

    a, out = np.array([-7, 0, 7], np.int32).reshape(3, 1, 1), np.zeros((3, 1, 1), np.int32)
    run(stencil, a, out, np.int32(5))
    assert out.ravel().tolist() == [2, 0, 14]


def test_an_assignment_under_a_run_time_bound_widens_the_declared_halo(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], b: Field[float], out: Field[float], n: int):
        with computation(FORWARD), interval(0, n):
            column: Field[IJ, np.float64] = a
            t = column[1, 0]
            column = b
            out = column + t

    a, b, out = np.arange(6.0).reshape(3, 1, 2), np.ones((3, 1, 2)), np.zeros((2, 1, 2))
    with pytest.raises(ValueError, match="too large for field 'b'"):
        run(stencil, a, b[:2], out, 1, domain=(2, 1, 2))
    run(stencil, a, b, out, 1)
    assert out.ravel().tolist() == [3, 0, 5, 0]


def test_a_loop_that_writes_an_output_supplies_the_next_tile(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], out: Field[float], shifted: Field[float]):
        with computation(PARALLEL), interval(...):
            with horizontal(region[I[0] :, :]):
                t = a
                while t < 2.0:
                    t = t + 1.0
                    out = t
            with horizontal(region[:, : J[-1]]):
                shifted = t[0, 1, 0]

    a = np.random.default_rng(2).random((2, 1100, 2))
    out, shifted = np.zeros_like(a), np.zeros_like(a)
    run(stencil, a, out, shifted)
    np.testing.assert_array_equal(out, a + 1.0 + 1.0)
    np.testing.assert_array_equal(shifted[:, :-1], out[:, 1:])


def test_a_domain_so_small_that_a_region_needs_an_output_outside_it_is_refused(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], out: Field[float], edge: Field[float]):
        with computation(PARALLEL), interval(...):
            out = a
            with horizontal(region[I[0] :, :]):
                t = out
            with horizontal(region[I[0], :]):
                edge = t[1, 0, 0]

    a, out, edge = np.arange(1.0, 4.0).reshape(3, 1, 1), np.zeros((3, 1, 1)), np.zeros((3, 1, 1))
    with pytest.raises(ValueError, match="needs the output 'out' outside"):
        run(stencil, a, out, edge, domain=(1, 1, 1))
    assert not out.any()
    run(stencil, a, out, edge)
    assert edge.ravel().tolist() == [2, 0, 0]


def test_two_outputs_in_one_unaligned_array():
    @gtscript.stencil(backend="dace:cpu")
    def stencil(first: Field[float], second: Field[float], value: float):
        with computation(PARALLEL), interval(...):
            first = value
            second = 2.0

    packed = np.zeros((2, 1, 1), [("tag", "i1"), ("x", "f8")])["x"]
    origin = {"first": (0, 0, 0), "second": (1, 0, 0)}
    stencil(packed, packed, 1.0, origin=origin, domain=(1, 1, 1))
    assert packed.ravel().tolist() == [1, 2]

    arrays = {"first": np.zeros((2, 1, 1)), "second": np.zeros((2, 1, 1))}
    stencil.run((1, 1, 1), origin, value=np.array(1.0), **arrays)
    with pytest.raises(TypeError, match="'value'"):
        stencil.run((1, 1, 1), origin, value=np.array("2.5"), **arrays)


def test_a_column_that_is_read_sideways_needs_no_halo(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(profile: Field[gtscript.K, float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            t = profile
            out = t[1, 0, 0] + t[0, -2, 0]

    out = np.zeros((1, 1, 3))
    run(stencil, np.arange(3.0), out)
    assert out.ravel().tolist() == [0, 2, 4]


def test_zero_minus_zero_is_positive(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(x: Field[float], level: Field[float], size: Field[float]):
        with computation(PARALLEL), interval(...):
            level = 0.0 - K
            size = -abs(x) + 0.0

    x, level, size = (np.full((9, 1, 1), value, order="F") for value in (0.0, 1.0, 1.0))
    run(stencil, x, level, size)
    assert not (level.any() or size.any() or np.signbit([level, size]).any())


def test_a_negative_fraction_becomes_a_positive_zero_by_way_of_an_integer(backend, run):
    @gtscript.stencil(backend=backend)
    def stencil(x: Field[float], uniform: Field[float], fraction: float):
        with computation(PARALLEL), interval(...):
            x = float64(int64(x))
            uniform = float64(int64(fraction))

    x, uniform = (np.full((19, 1, 1), -0.3, order="F") for _ in range(2))
    run(stencil, x, uniform, -0.3)
    assert not (x.any() or uniform.any() or np.signbit([x, uniform]).any())


@pytest.mark.parametrize(("dtype", "width"), [(np.float64, 3), (np.float32, 6), (np.float64, 11)])
def test_streaming_stores_in_a_tile_that_starts_between_vectors(monkeypatch, dtype, width):
    monkeypatch.setattr(choices, "DEFAULTS", choices.Choices(width=width, stream=True, vector_bytes=16))

    @gtscript.stencil(backend="dace:cpu")
    def stencil(a: Field[dtype], out: Field[dtype]):
        with computation(PARALLEL), interval(...):
            out = a + a

    a, out = (storage.zeros((32, 2, 2), dtype, backend="dace:cpu") for _ in range(2))
    a[...] = np.arange(a.size).reshape(a.shape)
    stencil(a, out)
    assert (out == 2 * a).all()


@pytest.mark.parametrize("levels", [2, 19])
def test_a_2d_field_is_read_anew_after_each_write(backend, run, levels):
    """A GPU's thread keeps a 2D field in a register through each sweep that does not write it."""

    @gtscript.stencil(backend=backend)
    def stencil(a: Field[float], area: Field[gtscript.IJ, float], total: Field[gtscript.IJ, float]):
        with computation(FORWARD), interval(...):
            total += a * area[1, 0]
        with computation(BACKWARD), interval(...):
            a = total - area
        with computation(FORWARD), interval(...):
            total += 1.0
            a += total

    a, area, total = np.ones((3, 2, levels)), np.arange(8.0).reshape(4, 2), np.zeros((3, 2))
    run(stencil, a, area, total)
    summed = levels * area[1:]
    np.testing.assert_array_equal(total, summed + levels)
    np.testing.assert_array_equal(a, (2 * summed - area[:-1])[:, :, None] + np.arange(1, levels + 1))


def test_a_copy_of_a_report_is_not_named_as_an_invariant():
    """Both were `#2`, and the kernel did not compile."""
    name = Temporaries().fresh_name(report_name(0))
    assert not name.startswith("#")
    assert not is_report(name)


@pytest.mark.parametrize("is_read_afterwards", [False, True])
def test_a_stray_value_is_noticed_in_an_output_that_a_region_reads_at_an_offset(
    backend, run, is_read_afterwards
):
    @gtscript.stencil(backend, externals={"AFTERWARDS": is_read_afterwards})
    def stencil(q: Field[float], edge: Field[float], out: Field[float], n: int):
        from __externals__ import AFTERWARDS

        if __INLINED(AFTERWARDS):
            with computation(PARALLEL), interval(...), horizontal(region[I[0] + 1, :]):
                out = q[0, 0, n]
        with computation(PARALLEL), interval(...), horizontal(region[I[0], :]):
            edge = out[1, 0, 0]
        with computation(PARALLEL), interval(...):
            out = 0.0 if AFTERWARDS else q[0, 0, n]
        with computation(PARALLEL), interval(...):
            out += 1.0

    q, edge, out = np.ones((3, 4, 2, 2))
    run(stencil, q, edge, out, 0)
    assert (out == 2 - is_read_afterwards).all()
    with pytest.raises(CheckError, match="outside the array of `q`"):
        run(stencil, q, edge, out, 1)


def test_a_stray_value_that_a_region_overwrites_is_no_error(backend, run):
    @gtscript.stencil(backend)
    def stencil(q: Field[float], n: Field[int], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = q[0, 0, n]
            with horizontal(region[I[0], :]):
                out = 7.0

    q, n, out = np.ones((3, 2, 2)), np.zeros((3, 2, 2), int), np.zeros((3, 2, 2))
    n[0] = 5
    run(stencil, q, n, out)
    assert out[:, 0, 0].tolist() == [7, 1, 1]
    with pytest.raises(CheckError, match="outside the array of `q`"):
        run(stencil, q, n[::-1].copy(), out)


def test_a_stray_value_counts_when_an_output_reads_its_own_level_at_run_time(backend, run):
    def stencil(a: Field[float], far: int, near: int, out: Field[float]):
        with computation(FORWARD), interval(1, None):
            out = a[0, 0, far]
            out = 2.0 * out[0, 0, near]

    built, a, out = gtscript.stencil(backend, stencil), np.ones((2, 2, 3)), np.ones((2, 2, 3))
    run(built, a, 9, -1, out)
    assert out[0, 0].tolist() == [1, 2, 4]
    with pytest.raises(CheckError, match="reads outside the array of `a`"):
        run(built, a, 9, 0, out)
