# ruff: noqa: F821, F841
"""Acceptance cases: a stencil is right or is refused clearly. `test_either_*` allows both."""

import re

import numpy as np
import pytest

from stencilgen import gtscript, storage

F3 = gtscript.Field[np.float64]
F2 = gtscript.Field[gtscript.IJ, np.float64]
F1 = gtscript.Field[gtscript.K, np.float64]
N3 = gtscript.Field[np.int64]
UNSET = -777.0
# These mean that the library tripped over itself, whatever their message says.
INTERNAL = (AssertionError, AttributeError, KeyError, NameError, RecursionError)


def noise(shape, seed):
    return np.random.default_rng(seed).uniform(-1.0, 1.0, shape)


def whole(shape, seed, low, high):
    return np.random.default_rng(seed).integers(low, high, shape, dtype=np.int64)


def blank(shape, dtype=np.float64):
    return np.full(shape, UNSET, dtype=dtype)


def same(got, want, what="result"):
    """Compares whole arrays: integers exactly, floats to rounding, NaN equal to NaN."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{what}: shape {got.shape}, expected {want.shape}"
    if got.dtype.kind == "f":
        tolerance = 1e-12 if got.dtype == np.float64 else 1e-6
        good = np.isclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        good = got == want
    if not good.all():
        at = tuple(int(n) for n in np.argwhere(~good)[0])
        raise AssertionError(
            f"{what}: {(~good).sum()} of {good.size} values wrong; at {at} got {got[at]}, expected {want[at]}"
        )


def refused(action, names, outputs):
    """False if action() returns; True if it refuses clearly; any other error fails the case.

    A clear refusal is short, holds one of `names` as a word, and leaves `outputs` as they were.
    """
    before = [np.array(output) for output in outputs]
    try:
        action()
    except Exception as error:
        text = str(error)
        shown = f"{type(error).__name__}: {text}"
        assert not isinstance(error, INTERNAL), f"internal error, not a refusal: {shown}"
        assert len(text) < 2000, f"message too long to be clear: {shown}"
        named = any(re.search(rf"\b{name}\b", text, re.IGNORECASE) for name in names)
        assert named, f"message does not name {' or '.join(names)}: {shown}"
        for output, old in zip(outputs, before, strict=True):
            same(output, old, "output after a refusal")
        return True
    return False


def must_refuse(action, names, outputs):
    assert refused(action, names, outputs), f"accepted; expected an error naming {names[0]}"


# Merging and ordering


def test_second_sweep_sees_finished_temporary(backend, run):
    """A sweep may read levels of an earlier sweep's temporary that lie ahead of it."""

    @gtscript.stencil(backend=backend)
    def sweeps(src: F3, out: F3):
        with computation(FORWARD):
            with interval(0, 1):
                total = src
            with interval(1, None):
                total = total[0, 0, -1] + src
        with computation(FORWARD):
            with interval(0, -1):
                out = total[0, 0, 1] * src
            with interval(-1, None):
                out = total

    src, out = noise((3, 4, 6), 1), blank((3, 4, 6))
    run(sweeps, src, out)
    want = np.cumsum(src, axis=2)
    want[:, :, :-1] = want[:, :, 1:] * src[:, :, :-1]
    same(out, want)


def test_overwrite_waits_for_earlier_read(backend, run):
    """A later computation that overwrites a field never runs ahead of an earlier read of it."""

    @gtscript.stencil(backend=backend)
    def replace(state: F3, fresh: F3, out: F3):
        with computation(PARALLEL), interval(1, -1):
            out = state[0, 0, -1] - 2.0 * state[0, 0, 1]
        with computation(PARALLEL), interval(1, -1):
            state = fresh

    state, fresh, out = noise((4, 3, 7), 2), noise((4, 3, 7), 3), blank((4, 3, 7))
    want_out, want_state = out.copy(), state.copy()
    want_out[:, :, 1:-1] = state[:, :, :-2] - 2.0 * state[:, :, 2:]
    want_state[:, :, 1:-1] = fresh[:, :, 1:-1]
    run(replace, state, fresh, out)
    same(out, want_out, "out")
    same(state, want_state, "state")


def test_reassigned_temporary_with_offsets(backend, run):
    """Extents add up along a chain, and each read sees the assignment just before it."""

    @gtscript.stencil(backend=backend)
    def chain(src: F3, out: F3):
        with computation(PARALLEL), interval(...):
            work = src * src
            slope = work[1, 0, 0] - work[0, -1, 0]
            work = src + 3.0
        with computation(PARALLEL), interval(...):
            out = slope[1, 0, 0] * work[-1, 0, 0]

    src, out = noise((8, 5, 2), 4), blank((8, 5, 2))
    want = out.copy()
    want[1:6, 1:] = (src[3:8, 1:] ** 2 - src[2:7, :-1] ** 2) * (src[0:5, 1:] + 3.0)
    run(chain, src, out, origin=(1, 1, 0), domain=(5, 4, 2))
    same(out, want)


def test_either_shifted_update_through_a_copy(backend, run):
    """Updating a field from a shifted copy of itself uses the old values, or is refused."""

    def shift(tracer: F3):
        with computation(PARALLEL), interval(...):
            kept = tracer
        with computation(PARALLEL), interval(...):
            tracer = kept[-1, 0, 0] - kept[0, 1, 0]

    tracer = noise((7, 6, 2), 5)
    want = tracer.copy()
    want[1:, :-1] = tracer[:-1, :-1] - tracer[1:, 1:]

    def action():
        run(gtscript.stencil(backend, shift), tracer, origin=(1, 0, 0), domain=(6, 5, 2))

    if not refused(action, ["tracer"], [tracer]):
        same(tracer, want)


def test_tuple_assignment_swaps(backend, run):
    """`x, y = y, x` evaluates the whole right side before it assigns."""

    @gtscript.stencil(backend=backend)
    def swap(x: F3, y: F3):
        with computation(PARALLEL), interval(...):
            x, y = y, x

    x, y = noise((3, 2, 4), 6), noise((3, 2, 4), 7)
    old_x, old_y = x.copy(), y.copy()
    run(swap, x, y)
    same(x, old_y, "x")
    same(y, old_x, "y")


# Conditionals and loops


def test_condition_with_offset_is_evaluated_once(backend, run):
    """A condition may read a neighbour's temporary, and its body cannot change the branch."""

    @gtscript.stencil(backend=backend)
    def upwind(wind: F3, level: F3, out: F3):
        with computation(PARALLEL), interval(...):
            inflow = wind > 0.0
            if inflow[-1, 0, 0] and level > 0.0:
                level = -level
                out = wind[-1, 0, 0]
            else:
                out = wind[1, 0, 0]

    wind, level, out = noise((8, 3, 3), 8), noise((8, 3, 3), 9), blank((8, 3, 3))
    taken = (wind[:-2] > 0.0) & (level[1:-1] > 0.0)
    want_out, want_level = out.copy(), level.copy()
    want_out[1:-1] = np.where(taken, wind[:-2], wind[2:])
    want_level[1:-1] *= np.where(taken, -1.0, 1.0)
    run(upwind, wind, level, out, origin=(1, 0, 0), domain=(6, 3, 3))
    same(out, want_out, "out")
    same(level, want_level, "level")


def test_while_finishes_its_last_pass(backend, run):
    """Each point runs the whole loop body, even after the body has made the condition false."""

    @gtscript.stencil(backend=backend)
    def triangle(count: N3, out: N3):
        with computation(PARALLEL), interval(...):
            done = 0
            out = 0
            while done < count:
                done = done + 1
                out = out + done

    count, out = whole((4, 3, 3), 10, 0, 6), blank((4, 3, 3), np.int64)
    run(triangle, count, out)
    same(out, count * (count + 1) // 2)


def test_function_call_in_while_in_branch(backend, run):
    """A call in a loop runs on every pass, and the loop only where its branch is taken."""

    @gtscript.function
    def shrink(value):
        part = 0.25 * value
        return value - part

    @gtscript.stencil(backend=backend)
    def settle(flag: F3, mass: F3):
        with computation(PARALLEL), interval(...):
            if flag > 0.0:
                while mass > 1.0:
                    mass = shrink(mass)

    flag, mass = noise((4, 3, 2), 11), 5.0 + 5.0 * noise((4, 3, 2), 12)
    want = mass.copy()
    for at in np.ndindex(want.shape):
        while flag[at] > 0.0 and want[at] > 1.0:
            want[at] -= 0.25 * want[at]
    run(settle, flag, mass)
    same(mass, want)


def test_refuses_recursive_function(backend, run):
    """A function that calls itself is refused by name."""

    @gtscript.function
    def descend(value):
        from __externals__ import again

        return again(0.5 * value)

    def endless(out: F3):
        from __externals__ import again

        with computation(PARALLEL), interval(...):
            out = again(out)

    out = noise((2, 2, 2), 13)
    must_refuse(
        lambda: run(gtscript.stencil(backend, endless, externals={"again": descend}), out),
        ["descend", "again"],
        [out],
    )


# Regions


def test_region_in_extended_temporary(backend, run):
    """Regions stay fixed to the domain when a temporary extends, and inward reads need no halo."""

    @gtscript.stencil(backend=backend)
    def wall(src: F3, inner: F3, out: F3):
        with computation(PARALLEL), interval(...):
            flux = src
            with horizontal(region[I[0], :]):
                flux = inner[2, 0, 0]
            out = flux[1, 0, 0] - 3.0 * flux[-1, 0, 0]

    src, inner, out = noise((7, 3, 2), 14), noise((7, 3, 2), 15), blank((7, 3, 2))
    flux, want = src.copy(), out.copy()
    flux[1] = inner[3]
    want[1:-1] = flux[2:] - 3.0 * flux[:-2]
    run(wall, src, inner, out, origin=(1, 0, 0), domain=(5, 3, 2))
    same(out, want)


def test_refuses_temporary_read_beside_its_region(backend, run):
    """Reading a temporary only in columns where nothing assigns it is refused."""

    def beside(src: F3, out: F3):
        with computation(PARALLEL), interval(...):
            with horizontal(region[:, J[-1]]):
                rim = 2.0 * src
            with horizontal(region[:, J[0]]):
                out = rim[0, -1, 0]

    src, out = noise((3, 7, 2), 16), blank((3, 7, 2))
    must_refuse(
        lambda: run(gtscript.stencil(backend, beside), src, out, origin=(0, 1, 0), domain=(3, 5, 2)),
        ["rim"],
        [out],
    )


# The vertical axis


def test_variable_k_offset_keeps_horizontal_offset(backend, run):
    """`f[1, 0, n]` moves in I as well as in K, and n may come from a cast."""

    @gtscript.stencil(backend=backend)
    def gather(src: F3, jump: F3, out: F3):
        with computation(PARALLEL), interval(...):
            out = src[1, 0, int64(jump)]

    src, out = noise((5, 3, 6), 17), blank((5, 3, 6))
    target = whole((5, 3, 6), 18, 0, 6)
    want = out.copy()
    want[:-1] = np.take_along_axis(src[1:], target[:-1], axis=2)
    run(gather, src, (target - np.arange(6)).astype(float), out, origin=(0, 0, 0), domain=(4, 3, 6))
    same(out, want)


def test_k_offset_write_is_seen_by_next_level(backend, run):
    """In a sweep, a conditional write to the next level is what that level then reads."""

    @gtscript.stencil(backend=backend)
    def spill(water: F3):
        with computation(FORWARD), interval(0, -1):
            if water > 0.25:
                water[0, 0, 1] = water[0, 0, 1] + (water - 0.25)
                water = 0.25

    water = noise((3, 3, 7), 19)
    want = water.copy()
    for i, j, k in np.ndindex(3, 3, 6):
        if want[i, j, k] > 0.25:
            want[i, j, k + 1] += want[i, j, k] - 0.25
            want[i, j, k] = 0.25
    run(spill, water)
    same(water, want)


def test_either_variable_k_write_below_the_array(backend, run):
    """A write below the array is dropped or reported; it never wraps round or lands outside."""

    def scatter(src: F3, jump: N3, sink: F3):
        with computation(FORWARD), interval(0, 1):
            sink[0, 0, jump] = src

    src, jump, padded = noise((2, 2, 4), 20), np.full((2, 2, 4), -1), blank((2, 2, 8))
    refused(lambda: run(gtscript.stencil(backend, scatter), src, jump, padded[:, :, 2:6]), ["sink"], [])
    same(padded, blank((2, 2, 8)), "sink and the memory round it")


def test_refuses_temporary_level_never_assigned(backend, run):
    """Reading a temporary only at levels where nothing assigns it is refused."""

    def gap(src: F3, out: F3):
        with computation(FORWARD), interval(0, 1):
            ground = 2.0 * src
        with computation(FORWARD), interval(0, 1):
            out = ground[0, 0, 2]

    src, out = noise((2, 3, 5), 21), blank((2, 3, 5))
    must_refuse(lambda: run(gtscript.stencil(backend, gap), src, out), ["ground"], [out])


def test_refuses_fixed_interval_reading_above_the_array(backend, run):
    """A K offset in a fixed interval is checked against the array's height."""

    def peek(sounding: F3, out: F3):
        with computation(PARALLEL), interval(0, 2):
            out = sounding[0, 0, 2]

    sounding, out = noise((2, 2, 3), 22), blank((2, 2, 3))
    must_refuse(
        lambda: run(gtscript.stencil(backend, peek), sounding, out, origin=(0, 0, 0), domain=(2, 2, 3)),
        ["sounding"],
        [out],
    )


def test_either_intervals_overlap_on_short_column(backend, run):
    """Intervals that overlap on a short column run in order, or the domain is refused."""

    def ends(out: F3):
        with computation(FORWARD):
            with interval(0, 2):
                out = out + 1.0
            with interval(-2, None):
                out = out * 3.0

    out = noise((2, 2, 3), 23)
    want = out.copy()
    want[:, :, :2] += 1.0
    want[:, :, -2:] *= 3.0
    if not refused(lambda: run(gtscript.stencil(backend, ends), out), ["domain", "interval"], [out]):
        same(out, want)


def test_either_empty_domain(backend, run):
    """One point is a valid domain; one with a zero size changes nothing or is refused."""

    @gtscript.stencil(backend=backend)
    def double(src: F3, out: F3):
        with computation(PARALLEL), interval(...):
            work = 2.0 * src
            out = work[-1, 0, 0] + work[1, 0, 0]

    src, out = noise((3, 1, 1), 24), blank((3, 1, 1))
    for domain in [(0, 1, 1), (1, 0, 1), (1, 1, 0)]:
        refused(lambda d=domain: run(double, src, out, origin=(1, 0, 0), domain=d), ["domain"], [out])
        same(out, blank((3, 1, 1)), f"domain {domain}")
    run(double, src, out, origin=(1, 0, 0), domain=(1, 1, 1))
    same(out.ravel(), [UNSET, 2.0 * (src[0, 0, 0] + src[2, 0, 0]), UNSET], "one point")


# Caches


def test_cache_follows_external_and_closure(backend, run):
    """The same source with another external or closure value is another stencil."""

    def make(gain, bias):
        def affine(src: F3, out: F3):
            from __externals__ import GAIN

            with computation(PARALLEL), interval(...):
                out = GAIN * src + bias

        return gtscript.stencil(backend, affine, externals={"GAIN": gain})

    src, out = noise((2, 2, 2), 25), blank((2, 2, 2))
    for gain, bias in [(2.0, 1.0), (2.0 + 1e-9, 1.0), (2.0, 4.0), (2.0, 1.0)]:
        run(make(gain, bias), src, out)
        same(out, gain * src + bias, f"gain {gain}, bias {bias}")


def test_cache_follows_nested_function(backend, run):
    """Changing a function two calls down rebuilds the stencil."""

    @gtscript.function
    def square(value):
        return value * value

    @gtscript.function
    def negate(value):
        return -value

    def make(inner):
        @gtscript.function
        def outer(value):
            return inner(value) + 1.0

        def apply(src: F3, out: F3):
            with computation(PARALLEL), interval(...):
                out = outer(src)

        return gtscript.stencil(backend, apply)

    src, out = noise((2, 2, 2), 26), blank((2, 2, 2))
    run(make(square), src, out)
    same(out, src * src + 1.0, "first build")
    run(make(negate), src, out)
    same(out, 1.0 - src, "second build")


def test_refuses_wrong_dtype_after_a_good_call(backend, run):
    """Arguments are checked on every call, not only on the first with those shapes."""

    @gtscript.stencil(backend=backend)
    def halve(density: F3, out: F3):
        with computation(PARALLEL), interval(...):
            out = 0.5 * density

    run(halve, noise((3, 3, 2), 27), blank((3, 3, 2)))
    density, out = whole((3, 3, 2), 28, 1, 9), blank((3, 3, 2))
    must_refuse(lambda: run(halve, density, out), ["density"], [out])


# Arithmetic


def test_integer_division_and_remainder(backend, run):
    """int / int is true division, and % takes the sign of its divisor."""

    @gtscript.stencil(backend=backend)
    def divide(top: N3, bottom: N3, ratio: F3, rest: N3):
        with computation(PARALLEL), interval(...):
            quotient = top / bottom
            ratio = quotient + 3 / 4
            rest = top % bottom

    top = np.array([7, -7, 7, -7, 0, 9]).reshape(3, 2, 1)
    bottom = np.array([2, 2, -4, -4, 5, 3]).reshape(3, 2, 1)
    ratio, rest = blank((3, 2, 1)), blank((3, 2, 1), np.int64)
    run(divide, top, bottom, ratio, rest)
    same(ratio, top / bottom + 0.75, "ratio")
    same(rest.ravel(), [1, 1, -1, -3, 0, 0], "rest")


def test_mixed_dtypes_promote(backend, run):
    """float32 with float64 computes in float64, and int32 with int64 in int64."""

    @gtscript.stencil(backend=backend)
    def mix(
        single: gtscript.Field[np.float32],
        small: gtscript.Field[np.int32],
        wide: F3,
        large: N3,
    ):
        with computation(PARALLEL), interval(...):
            real = single + wide
            wide = real - single
            large = small * large + 1

    single, wide = noise((3, 2, 2), 29).astype(np.float32), 1e-9 * noise((3, 2, 2), 30)
    small, large = whole((3, 2, 2), 31, 1, 99).astype(np.int32), whole((3, 2, 2), 32, 2**54, 2**55)
    want_wide, want_large = (single + wide) - single, small * large + 1
    run(mix, single, small, wide, large)
    same(wide, want_wide, "wide")
    same(large, want_large, "large")


def test_nan_and_infinity(backend, run):
    """NaN and infinity follow IEEE rules, and a branch not taken leaves no trace."""

    @gtscript.stencil(backend=backend)
    def classify(src: F3, kind: F3, zero: F3, root: F3):
        with computation(PARALLEL), interval(...):
            if isnan(src):
                kind = 1.0
            elif isinf(src):
                kind = 2.0
            else:
                kind = 3.0
            zero = 0.0 * src
            root = sqrt(src) if src >= 0.0 else -1.0

    src = np.array([np.nan, np.inf, -np.inf, -4.0, 0.0, 9.0]).reshape(1, 2, 3)
    kind, zero, root = blank((1, 2, 3)), blank((1, 2, 3)), blank((1, 2, 3))
    run(classify, src, kind, zero, root)
    same(kind.ravel(), [1.0, 2.0, 2.0, 3.0, 3.0, 3.0], "kind")
    same(zero.ravel(), [np.nan, np.nan, np.nan, 0.0, 0.0, 0.0], "zero")
    same(root.ravel(), [-1.0, np.inf, -1.0, -1.0, 0.0, 3.0], "root")


def test_names_used_by_generated_code(backend, run):
    """Loop counters, module names and C++ keywords are ordinary names in a stencil."""

    @gtscript.stencil(backend=backend)
    def clash(i: F3, k: F3, double: F3, new: float):
        with computation(PARALLEL), interval(...):
            j = i + new
            np = j[1, 0, 0] * k
            double = np - j

    first, second, out = noise((4, 3, 2), 33), noise((4, 3, 2), 34), blank((4, 3, 2))
    want = out.copy()
    want[:-1] = (first[1:] + 0.5) * second[:-1] - (first[:-1] + 0.5)
    run(clash, first, second, out, 0.5, origin=(0, 0, 0), domain=(3, 3, 2))
    same(out, want)


# Arguments


def test_same_array_in_and_out_pointwise(backend, run):
    """One array may be both input and output when each point reads only itself, beforehand."""

    @gtscript.stencil(backend=backend)
    def blend(src: F3, other: F3, out: F3):
        with computation(PARALLEL), interval(...):
            work = src * other
            out = work + src

    data, other = noise((4, 3, 2), 35), noise((4, 3, 2), 36)
    want = data * other + data
    run(blend, data, other, data)
    same(data, want)


def test_either_same_array_in_and_out_with_offset(backend, run):
    """An output that is also an input read with an offset gets old values, or is refused."""

    @gtscript.stencil(backend=backend)
    def smooth(before: F3, after: F3):
        with computation(PARALLEL), interval(...):
            after = before[-1, 0, 0] + before[1, 0, 0]

    data = noise((8, 3, 2), 37)
    want = data.copy()
    want[1:-1] = data[:-2] + data[2:]

    def action():
        run(smooth, data, data, origin=(1, 0, 0), domain=(6, 3, 2))

    if not refused(action, ["before", "after"], [data]):
        same(data, want)


def test_any_memory_layout(backend, run):
    """Storages, Fortran order, gaps, reversed axes and read-only inputs give the same values."""

    @gtscript.stencil(backend=backend)
    def slant(src: F3, out: F3):
        with computation(PARALLEL), interval(...):
            out = src[1, 0, 0] - 2.0 * src[0, 1, 1]

    host_backend = "gt:cpu_ifirst" if "gpu" in backend else backend  # the same order; `run` uploads it
    layouts = {
        "storage": lambda a: storage.from_array(a, backend=host_backend, aligned_index=(0, 0, 0)),
        "C order": np.array,
        "Fortran order": np.asfortranarray,
        "gaps": lambda a: np.repeat(np.repeat(a, 2, axis=0), 3, axis=2)[::2, :, ::3],
        "reversed": lambda a: a[::-1, :, ::-1].copy()[::-1, :, ::-1],
    }
    values, want = noise((5, 4, 3), 38), blank((5, 4, 3))
    want[:-1, :-1, :-1] = values[1:, :-1, :-1] - 2.0 * values[:-1, 1:, 1:]
    for name, layout in layouts.items():
        src, out = layout(values), layout(blank((5, 4, 3)))
        run(slant, src, out, origin=(0, 0, 0), domain=(4, 3, 2))
        same(out, want, name)
    values.flags.writeable = False
    out = blank((5, 4, 3))
    run(slant, values, out, origin=(0, 0, 0), domain=(4, 3, 2))
    same(out, want, "read-only input")


def test_refuses_read_only_output(backend, run):
    """A read-only output is refused by name before any other output is written."""

    @gtscript.stencil(backend=backend)
    def pair(src: F3, out: F3, locked: F3):
        with computation(PARALLEL), interval(...):
            out = src
            locked = 2.0 * src

    src, out, locked = noise((3, 2, 2), 39), blank((3, 2, 2)), blank((3, 2, 2))
    locked.flags.writeable = False
    if "gpu" in backend:
        pytest.skip("CuPy has no read-only arrays")
    must_refuse(lambda: run(pair, src, out, locked), ["locked"], [out, locked])


def test_surface_and_column_fields(backend, run):
    """IJ fields carry values up a sweep, K fields broadcast, and `origin` is left as given."""

    @gtscript.stencil(backend=backend)
    def bucket(src: F3, depth: F1, store: F2, out: F3):
        with computation(FORWARD), interval(...):
            store += src * depth[1]
            if store < 0.0:
                store = 0.0
            out = store

    src, depth, store, out = noise((3, 4, 5), 40), noise(6, 41), noise((4, 4), 42), blank((3, 4, 5))
    want_store, want_out = store.copy(), out.copy()
    for k in range(5):
        want_store[1:] = np.maximum(want_store[1:] + src[:, :, k] * depth[k + 1], 0.0)
        want_out[:, :, k] = want_store[1:]
    origin = {"src": (0, 0, 0), "depth": (0,), "store": (1, 0), "out": (0, 0, 0)}
    given = dict(origin)
    run(bucket, src, depth, store, out, origin=origin, domain=(3, 4, 5))
    same(store, want_store, "store")
    same(out, want_out, "out")
    assert origin == given, f"origin was changed to {origin}"


def test_data_dimension_with_run_time_index(backend, run):
    """A data dimension may be indexed by a value that differs from point to point."""

    @gtscript.stencil(backend=backend)
    def pick(species: gtscript.Field[gtscript.IJK, (np.float64, (4,))], which: N3, out: F3):
        with computation(PARALLEL), interval(...):
            out = species[0, 0, 0][which] - species[0, 0, 0][3]

    species, which, out = noise((3, 2, 5, 4), 43), whole((3, 2, 5), 44, 0, 4), blank((3, 2, 5))
    run(pick, species, which, out)
    same(out, np.take_along_axis(species, which[..., None], axis=3)[..., 0] - species[..., 3])


def test_refuses_array_too_small_for_halo(backend, run):
    """An input one row short of its halo is refused by name."""

    @gtscript.stencil(backend=backend)
    def reach(pressure: F3, out: F3):
        with computation(PARALLEL), interval(...):
            step = pressure[0, 1, 0] - pressure
            out = step[0, 1, 0] - step

    pressure, out = noise((6, 5, 3), 45), blank((6, 5, 3))
    must_refuse(lambda: run(reach, pressure, out, origin=(0, 0, 0), domain=(4, 4, 3)), ["pressure"], [out])


def test_refuses_negative_origin_outside_array(backend, run):
    """An origin that puts an access before the start of an array is refused by name."""

    @gtscript.stencil(backend=backend)
    def copy(humidity: F3, out: F3):
        with computation(PARALLEL), interval(...):
            out = humidity

    humidity, out = noise((5, 5, 2), 46), blank((5, 5, 2))
    origin = {"humidity": (1, -1, 0), "out": (0, 0, 0)}
    must_refuse(lambda: run(copy, humidity, out, origin=origin, domain=(3, 3, 2)), ["humidity"], [out])
