# ruff: noqa: F821, F841
"""Stray indices and unset values under default settings: an error if they matter, and only then."""

import inspect
import re

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript, storage
from stencilgen.errors import CheckError
from stencilgen.gtscript import IJ, IJK, Field

pytestmark = pytest.mark.filterwarnings("ignore:.*may be uninitialized")
SHORT = "a: Field[float], out: Field[float], n: Field[int], v: Field[(float, (2,))], mode: int"
STRAY = "a run-time index reads outside the array of `a`"
UNSET = "`t` is read where it has not been set"
FAULTY = [
    ("out = a[0, 0, 5 * n]", STRAY),
    ("out = 0.0 * a[0, 0, -5 * n]", STRAY),
    ("if a[0, 0, 5 * n] > 0:\n    out = 1.0", STRAY),
    ("out = 1.0 if a[0, 0, 5 * n] > 0 else 2.0", STRAY),
    ("t1 = 0\nwhile a[0, 0, t1 * n] > -1.0 and t1 * (1 - n) < 1:\n    t1 += 1\nout = t1", STRAY),
    ("out = a[0, 0, 0 * int(a[0, 0, 5 * n])]", STRAY),
    ("out = v[0, 0, 0][2 * n]", "a run-time index reads outside the array of `v`"),
    ("out[0, 0, -5 * n] = a", "a run-time index writes outside the array of `out`"),
    ("if a > 0:\n    t = 1\nout = t", UNSET),
    ("if a > 0:\n    t = True\nout = 1.0 if t else 2.0", UNSET),
    ("if a > 0:\n    t = a\nif t > 1.0:\n    out = 1.0", UNSET),
    ("if a > 0:\n    t = a\nout = int(2.0 * t)", UNSET),
]
HARMLESS = [
    ("out = a[0, 0, 5 * n] if n == 0 else 7.0", 7.0),
    ("out = a[0, 0, 5 * n]\nif n != 0:\n    out = 7.0", 7.0),
    ("out = 7.0\nif n == 0 and a[0, 0, 5 * n] > 0:\n    out = 1.0", 7.0),
    ("out = 1.0\nif a[0, 0, 5 * n] < 0 or n != 0:\n    out = 7.0", 7.0),
    ("if a > 0:\n    t = 1\nout = t if a > 0 else 7", 7.0),
    ("if a > 0:\n    t = a\nout = 3.0 * t - 2.0", np.nan),
    ("if a > 0:\n    t = a\nout = max(t, 0.0)", np.nan),
]
BODIES = [body for body, _ in FAULTY + HARMLESS]


def arguments(mode, is_odd=True):
    """With `is_odd`, one point has a = 0 and n = 1. All others have a = 1 and n = 0."""
    a = np.ones((11, 2, 3))
    a[9, 1, 1] = 1.0 - is_odd
    return {
        "a": a,
        "out": np.zeros(a.shape),
        "n": (a == 0).astype(int),
        "v": np.ones((*a.shape, 2)),
        "mode": mode,
    }


def test_a_fault_is_an_error_if_it_matters(define, source_of, backend, run):
    """One stencil has all the cases, each with names of its own, since every stencil costs a compilation."""
    arms = (f"if mode == {n}:\n    " + body.replace("\n", "\n    ") for n, body in enumerate(BODIES))
    text = "\n".join(re.sub(r"\bt\b", f"t_{n}", arm) for n, arm in enumerate(arms) if "out[" not in arm)
    stencil = define(source_of(text, "FORWARD", SHORT), backend)
    for mode, (body, message) in enumerate(FAULTY):
        if "out[" not in body:
            run(stencil, **arguments(mode, is_odd=False))
            with pytest.raises(CheckError, match=message.replace("`t`", f"`t_{mode}`")):
                run(stencil, **arguments(mode))
    for mode, (body, odd) in enumerate(HARMLESS, len(FAULTY)):
        run(stencil, **(given := arguments(mode)))
        want = np.where(given["a"] == 0, odd, 1.0)
        np.testing.assert_array_equal(given["out"], want, body)


def test_a_lost_write_is_an_error(define, source_of, backend, run):
    body, message = FAULTY[7]
    stencil = define(source_of(body, "FORWARD", SHORT), backend)
    run(stencil, **arguments(0, is_odd=False))
    with pytest.raises(CheckError, match=message):
        run(stencil, **arguments(0))


def spill(q: Field[float], out: Field[float], n: int, mends: bool):
    with computation(FORWARD), interval(...):
        out[0, 0, 1] = q[0, 0, n]
    with computation(FORWARD), interval(...):
        if mends:
            out = 7.0


@pytest.mark.parametrize(
    ("n", "mends", "is_faulty"), [(0, False, False), (-1, True, False), (-1, False, True), (1, True, True)]
)
def test_a_store_at_another_level_may_be_overwritten(backend, run, n, mends, is_faulty):
    """With n = -1 the stray value goes to level 1, and with n = 1 to the level above the domain."""
    stencil, q, out = gtscript.stencil(backend, spill), np.ones((2, 2, 3)), np.zeros((2, 2, 4))
    if is_faulty:
        with pytest.raises(CheckError, match="`q`"):
            run(stencil, q, out, n, mends)
    else:
        run(stencil, q, out, n, mends)
        assert out[0, 0].tolist() == ([7, 7, 7, 1] if mends else [0, 1, 1, 1])


def shift(q: Field[float], out: Field[float], n: int):
    with computation(PARALLEL), interval(...):
        moved = q[0, 0, n]
        out = 0.5 * (moved[1, 0, 0] + moved)


def test_the_error_has_the_line_even_on_a_repeated_call(backend, run):
    stencil, q = gtscript.stencil(backend, shift), np.arange(24.0).reshape(3, 1, 8)
    for n in (2, 100, 2, -1, 5, 4):
        out = np.zeros((2, 1, 4))
        if 0 <= n <= 4:
            run(stencil, q, out, n)
            np.testing.assert_array_equal(out, q[:2, :, n : n + 4] + 4.0)
            continue
        with pytest.raises(CheckError, match="`q`") as caught:
            run(stencil, q, out, n)
        assert caught.value.span.line == inspect.getsourcelines(shift)[1] + 2


def test_a_later_computation_may_overwrite_a_stray_value(backend, run):
    @gtscript.stencil(backend)
    def ahead(q: Field[float], out: Field[float], cursor: Field[IJ, int], n: int):
        with computation(FORWARD), interval(...):
            out = q[0, 0, n]
            cursor = int(q[0, 0, n])
        with computation(FORWARD), interval(-1, None):
            out = out[0, 0, -1]
            cursor = 0

    q, out, cursor = np.arange(4.0).reshape(1, 1, 4), np.zeros((1, 1, 4)), np.ones((1, 1), int)
    run(ahead, q, out, cursor, 1)
    assert (out.ravel().tolist(), cursor.item()) == ([1, 2, 3, 3], 0)
    with pytest.raises(CheckError, match="`q`"):
        run(ahead, q, out, cursor, 2)


def test_a_write_to_a_temporary_may_be_lost_in_the_halo_alone(backend, run):
    @gtscript.stencil(backend)
    def spread(level: Field[int], element: Field[int], out: Field[float]):
        pair: Field[IJK, (np.float64, (2,))] = 0.0
        with computation(PARALLEL), interval(...):
            column = 0.0
            pair[0, 0, 0][element] = 1.0
        with computation(FORWARD), interval(...):
            column[0, 0, level] = 2.0
        with computation(PARALLEL), interval(...):
            both = column + pair[0, 0, 0][0]
            out = both[1, 0, 0]

    zeros, stray, out = np.zeros((3, 1, 2), int), np.zeros((3, 1, 2), int), np.zeros((2, 1, 2))
    stray[2, 0, 1] = 5
    run(spread, zeros, zeros, out)
    assert (out == 3.0).all()
    for name, indices in (("column", (stray, zeros)), ("pair", (zeros, stray))):
        with pytest.raises(CheckError, match=f"writes outside the array of `{name}`"):
            run(spread, *indices, out)


def test_a_write_in_a_branch_that_covers_a_halo_needs_no_halo_itself(backend, run):
    @gtscript.stencil(backend)
    def shared(a: Field[float], out: Field[float], other: Field[float], n: int):
        with computation(PARALLEL), interval(...):
            narrow = out if other > 0 else 2.0 * out
        with computation(FORWARD), interval(...):
            wide = a
            if a > 0:
                wide = 2.0 * a
                narrow[0, 0, n] = a
                other[0, 0, n] = a
        with computation(PARALLEL), interval(...):
            out = narrow + wide[1, 0, 0]

    out, other = np.zeros((2, 1, 2)), np.zeros((2, 1, 2))
    run(shared, np.ones((3, 1, 2)), out, other, 0)
    assert (out == 3.0).all() and (other == 1.0).all()


def test_a_checked_call_reports_a_nan_in_any_branch(backend, run):
    @gtscript.stencil(backend, check=True)
    def replaced(a: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            if a[1, 0, 0] > 0:
                out = 1.0
            out = 2.0

    with pytest.raises(CheckError, match="is nan"):
        run(replaced, np.full((2, 1, 1), np.nan), np.zeros((1, 1, 1)))


def test_levels_that_no_interval_sets_give_nan(backend, run):
    @gtscript.stencil(backend)
    def gap(q: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(0, 2):
            low = 2.0 * q
        with computation(PARALLEL), interval(...):
            out = low

    run(gap, np.ones((1, 1, 4)), out := np.zeros((1, 1, 4)))
    np.testing.assert_array_equal(out.ravel(), [2, 2, np.nan, np.nan])


@pytest.mark.parametrize(
    "body",
    [
        "if a > 0:\n    t = 1\nelse:\n    t = 2\nout = t",
        "if a > 0:\n    t = 1\nout = 0.0\nif a > 0:\n    out = t",
        "with horizontal(region[I[0], :]):\n    t = 1\n    out = t",
        "with horizontal(region[I[0], :]):\n    t = 1\n    u = 2\n"
        "with horizontal(region[I[0] + 1, :]):\n    t = u\n    t = 3\n"
        "with horizontal(region[I[0] : I[0] + 2, :]):\n    out = t",
    ],
)
def test_a_stencil_that_surely_sets_its_temporaries_has_no_checks(define, source_of, body):
    interface = define(source_of(body, parameters=SHORT))._defined.interface
    assert interface.guarded().stencil is interface.without_limits


@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def test_a_program_raises_too(backend):
    stencil = gtscript.stencil(backend, shift)

    def step(q, out, n):
        for _ in range(3):
            stencil(q, out, n)
            q[:2, :, :4] = out

    program = stencilgen.program(step)
    q, out = storage.ones((3, 1, 8), backend=backend), storage.zeros((2, 1, 4), backend=backend)
    program.plan(q, out, 2)
    program(q, out, 2)
    with pytest.raises(CheckError, match="`q`") as caught:
        program(q, out, 5)
    assert caught.value.span.line == inspect.getsourcelines(shift)[1] + 2
    program(q, out, 4)


@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shifts", [(5, 0), (0, 5)])
def test_a_fused_kernel_names_the_field_as_its_stencil_does(backend, shifts):
    @gtscript.stencil(backend)
    def add_shifted(q: Field[float], out: Field[float], n: int):
        with computation(PARALLEL), interval(...):
            out += q[0, 0, n]

    @stencilgen.program
    def step(a, b, out, first, second):
        add_shifted(a, out, first)
        add_shifted(b, out, second)

    a, b, out = (storage.ones((40, 30, levels), backend=backend) for levels in (8, 8, 4))
    assert len(step.plan(a, b, out, *shifts).specs()) == 1
    with pytest.raises(CheckError, match="the array of `q`,"):
        step(a, b, out, *shifts)


@pytest.mark.gpu
def test_a_call_that_does_not_wait_reports_at_the_next_call_or_wait():
    cupy = pytest.importorskip("cupy")
    stencil = gtscript.stencil("dace:gpu", shift, device_sync=False)
    q, out = cupy.ones((3, 1, 8)), cupy.zeros((2, 1, 4))
    stencil(q, out, 100)
    with pytest.raises(CheckError, match="`q`"):
        stencilgen.synchronize()
    stencil(q, out, 100)
    cupy.cuda.Device().synchronize()
    with pytest.raises(CheckError, match="`q`"):
        stencil(q, out, 0)
    stencil(q, out, 0)
    stencilgen.synchronize()


def test_a_harmless_stray_repeats_no_update_in_the_columns_beside_it(backend, run):
    """The CPU starts a vector again when one of its lanes strays, which it may learn only late."""

    @gtscript.stencil(backend)
    def sums(tall: Field[float], short: Field[float], n: Field[int], count: Field[float], out: Field[float]):
        with computation(FORWARD), interval(0, 1):
            total = 1.0
        with computation(FORWARD), interval(1, None):
            total = total[0, 0, -1] + 1.0
            count += 1.0
            out = total + tall[0, 0, n] + (short[0, 0, n] if n == 0 else 0.0)

    shape = (37, 37, 3)
    tall, short, n = np.ones((37, 37, 5)) * np.arange(5), np.full(shape, 10.0), np.zeros(shape, int)
    n[::9, ::7] = 2
    count, out, k = np.zeros(shape), np.zeros(shape), np.arange(3)
    run(sums, tall, short, n, count, out)
    assert (count == (k > 0)).all()
    np.testing.assert_array_equal(out, (k > 0) * (2 * k + 1 + np.where(n == 0, 10, n)))
    n[20, 20, 2] = 3
    with pytest.raises(CheckError, match="`tall`"):
        run(sums, tall, short, n, count, out)
