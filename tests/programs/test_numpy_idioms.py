"""Plain NumPy in programs: indices, reductions, shapes and masks. The undecorated function is the judge."""

import importlib
import itertools
import signal

import numpy as np
import pytest

import stencilgen
from stencilgen.errors import CaptureError
from stencilgen.ir.program import Check, Repeat, steps
from tests.programs.comparing import agree, assert_alike, outcome
from tests.programs.models import axpy, in_python, kernels, smooth, stencil


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return importlib.import_module(request.param)


def noise(xp, *shape, seed=0, dtype=float):
    """Small whole numbers, whose sums are exact in any order."""
    return xp.asarray(np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype))


def has(program, kind):
    return any(isinstance(step, kind) for step in steps(program.plan().program.body))


def test_a_long_loop_reads_and_writes_series(xp):
    def run(u, wavelet, history):
        for n in range(len(wavelet)):
            u[2, 1] += wavelet[n] - wavelet[n - 1]
            history[n] = u[:, n % 4]
            u[:, n % 4] *= -1.0

    program = agree(run, noise(xp, 5, 4), noise(xp, 300), xp.zeros((300, 5)))
    assert has(program, Repeat)
    assert not has(program, Check)


def test_a_run_time_view_aliases_its_array(xp):
    def run(u):
        for k in range(1, u.shape[2]):
            level = u[:, :, k]
            u[0] += 1.0
            level -= u[:, :, k - 1]
        return u[:, :, int(u[0, 0, 0]) % 7]

    program = agree(run, noise(xp, 3, 5, 400))
    u = noise(xp, 3, 5, 400)
    assert xp.shares_memory(program(u), u)


def test_run_time_slices(xp):
    def run(u, out, width):
        for i in range(0, len(u) - width + 1, 3):
            out[i : i + width] += u[i : i + width][::-1]
            out[i + 2 : i : -1, 0] = 7.0

    assert has(agree(run, noise(xp, 901, 5), xp.zeros((901, 5)), 4), Repeat)


def test_slices_whose_length_changes(xp):
    def run(lower, x, u):
        for k in range(1, len(x)):
            x[k] -= lower[k, :k] @ x[:k]
            x[1 : k + 1] = x[:k] % 7.0
            u[..., k:] += 1.0
            u[:, k] = u[:, :k].max(axis=1)

    assert has(agree(run, noise(xp, 300, 300), noise(xp, 300), noise(xp, 3, 300)), Repeat)


def test_a_slice_whose_length_changes_is_unrolled_if_it_must_be():
    def run(a):
        for k in range(1, 10):
            a[:k] = a[:k][::-1]

    assert not has(agree(run, np.arange(10.0)), Repeat)


def test_a_slice_that_numpy_would_cut_short_is_not_moved():
    def run(u):
        for i in range(12):
            u[i : i + 4] = i
            u[i - 2 : i] = -1.0

    assert not has(agree(run, np.zeros(12)), Repeat)


@pytest.mark.parametrize("start", [0, -6, -7, 3])
def test_a_stray_index_raises_where_numpy_does(start):
    def run(u, series, start):
        for n in range(start, start + 6):
            u[0] = n
            u[1] = series[n]

    agree(run, np.zeros(2), np.arange(6.0), start)


def test_an_index_that_changes_between_calls_is_not_captured_again():
    def record(history, u, n):
        history[n] = u
        u[:] = history[n - 1]

    program, history, u = stencilgen.program(record), noise(np, 60, 3), noise(np, 3)
    wanted = history.copy(), u.copy()
    for n in range(60):
        program(history, u, n)
        record(*wanted, n)
    assert_alike((history, u), wanted, 0)
    assert not in_python(program)
    with pytest.raises(IndexError, match="index 60 is out of bounds"):
        program(history, u, 60)


def test_time_levels_in_a_list(xp):
    def run(levels, count):
        for n in range(count):
            levels[(n + 1) % 3][...] = levels[n % 3] - levels[(n - 1) % 3]

    assert has(agree(run, [noise(xp, 9, seed=n) for n in range(3)], 1001), Repeat)


def test_iteration_over_arrays(xp):
    def run(u, rows, weights):
        for n, (row, weight) in enumerate(zip(rows, weights, strict=True), 1):
            row += weight * u
            u[0] = n
        for weight in reversed(weights):
            u -= weight
        for k in reversed(range(len(rows) - 1)):
            rows[k] -= rows[k + 1]

    agree(run, noise(xp, 5), noise(xp, 300, 5), noise(xp, 300, seed=1))


def test_a_loop_sees_what_it_writes_to_the_array_that_it_goes_through():
    def run(series):
        total = np.float64(0.0)
        for n, value in enumerate(series):
            series[(n + 1) % len(series)] += value
            total += value
        return total

    agree(run, noise(np, 5))
    agree(run, noise(np, 500))


def test_a_loop_through_an_array_goes_on_after_a_signal():
    def run(u, rows):
        for n, row in enumerate(rows):
            u[0] = n
            for _ in range(3000):
                u[1:] = row[1:]
            row[0] = u[0]

    program, rows, alarms = stencilgen.program(run), np.ones((1500, 2)), []
    program(np.zeros(2), rows.copy())
    earlier = signal.signal(signal.SIGALRM, lambda *_: alarms.append(1))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.005)
        program(np.zeros(2), rows)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    np.testing.assert_array_equal(rows[:, 0], np.arange(1500))


def test_stencils_at_run_time_origins_and_on_run_time_views(xp):
    backend = "dace:cpu" if xp is np else "dace:gpu"
    smoothing, adding = stencil(smooth, backend), stencil(axpy, backend)

    def run(a, b, history):
        for k in range(a.shape[2]):
            smoothing(a, b, origin=(1, 1, k), domain=(4, 3, 1))
        for n in range(1, len(history)):
            adding(history[n - 1], history[n], 0.5)

    program = agree(run, noise(xp, 6, 5, 300), noise(xp, 6, 5, 300, seed=1), noise(xp, 300, 2, 3, 4))
    assert len(str(program.plan()).splitlines()) < 60


def test_reductions_along_axes(xp):
    def run(a, counts):
        return (
            (a * a).sum(axis=0),
            a.mean(axis=(0, 2), keepdims=True),
            xp.max(a, -1),
            (counts > 0).any(axis=1),
            counts.sum(0),
            xp.cumsum(a, axis=1),
            counts.cumsum(),
            a.var(axis=1, ddof=1),
            a.std(),
            counts[:2].prod(),
        )

    agree(run, noise(xp, 5, 7, 9), noise(xp, 6, 3, dtype=np.int8), ulps=8)


def test_long_reductions_are_fused_and_dealt_out(xp):
    def run(a, b, line):
        return xp.vdot(a, b), xp.linalg.norm(a - b), line @ line, a.sum(axis=0), a.min(axis=1)

    program = agree(run, noise(xp, 401, 103), noise(xp, 401, 103, seed=1), noise(xp, 40009, dtype=np.float32))
    assert {name for names in kernels(program.plan()) for name in names} == {"sum", "min", "copy"}


def test_the_first_extreme_or_nan_wins(xp):
    def run(a):
        return a.argmax(), xp.argmin(a, axis=0), a[2:].argmin()

    a = noise(xp, 9, 14)
    agree(run, a)
    a[1, 3] = a[1, 9] = np.nan
    agree(run, a)


def test_rolls_pads_and_differences(xp):
    def run(a, shift):
        return (
            xp.roll(a, (1, -2), axis=(0, 1)) - xp.roll(2.0 * a, shift, 1),
            xp.roll(a, 17),
            xp.diff(a, 2, axis=0, prepend=1.0),
            xp.pad(a, ((1, 0), (2, 3)), constant_values=5),
            xp.pad(a, 13, mode="wrap") + xp.pad(a, 13, "reflect") + xp.pad(a, 13, "symmetric"),
            xp.pad(a, 1, mode="edge"),
            xp.tile(a, (2, 1)) + a.repeat(2, axis=0),
        )

    agree(run, noise(xp, 5, 11), 25)


def test_gradients(xp):
    def run(a, x):
        return xp.gradient(a, 0.3, 2.0), xp.gradient(a, x, axis=1), xp.gradient(a, x, axis=1, edge_order=2)

    x = xp.arange(11.0) ** 1.5
    agree(run, noise(xp, 5, 11) * 0.1 + x**2, x, ulps=4000)


def test_a_roll_fuses_with_what_uses_it():
    def run(u, out):
        out[...] = np.roll(u, 1, 0) + np.roll(u, -1, 1) - 2.0 * u

    assert len(kernels(stencilgen.program(run).plan(np.zeros((64, 64)), np.zeros((64, 64))))) == 1


def test_a_reshape_is_a_view_where_numpys_is(xp):
    def run(a):
        blocks, flat, turned = a.reshape(3, 2, 4, 2), a.ravel(), a.T.reshape(-1)
        blocks[:, 0] += 1.0
        flat[::5] = 0.0
        turned[:] = 3.0
        a[0] -= 1.0
        return blocks.mean(axis=(1, 3)), flat[3:20], turned, a.flatten()

    program = agree(run, noise(xp, 6, 8))
    a = noise(xp, 6, 8)
    assert [bool(xp.shares_memory(each, a)) for each in program(a)] == [False, True, False, False]


def test_joining_turning_and_making_arrays(xp):
    def run(a, b, n):
        x, y = xp.meshgrid(xp.arange(1, 5), xp.linspace(0.0, 1.0, n))
        work = xp.ndarray((2, 3), dtype=xp.float32)
        work[...] = 2.0
        return (
            xp.stack([a, b], axis=-1),
            xp.concatenate([a, b[:1]]),
            xp.vstack([a[0], b]),
            xp.flip(xp.moveaxis(a[None], 0, 2), 1).squeeze().copy(),
            x * y,
            xp.arange(0.1, 2.0, 0.3),
            xp.array([[1, 2.5], [n, 4]]),
            work,
        )

    agree(run, noise(xp, 3, 4), noise(xp, 3, 4, seed=1), 7, ulps=0 if xp is np else 2)


def test_four_and_five_dimensions(xp):
    def run(a, b, weights):
        a += a.mean(axis=1, keepdims=True) * weights
        return xp.roll(a, 1, 3), (b * b).sum(axis=4)

    program = agree(run, noise(xp, 2, 4, 5, 6), noise(xp, 6, 7, 6, 7, 8), noise(xp, 6))
    assert has(program, Repeat)


def test_masks(xp):
    def run(a, b, land):
        a[a < 0.0] = -a[a < 0.0]
        picked = b[land]
        b[land] = 1.0
        a[land] += xp.sqrt(abs(picked)) * a[0, 0]
        b[xp.nonzero(~land)] = 2.0
        return a[a > 4.0].max(), picked.sum(), len(picked), picked

    agree(run, noise(xp, 5, 9, 3), noise(xp, 5, 9, 3, seed=1), noise(xp, 5, 9, seed=2) > 0)


def test_a_bounce_back_through_a_mask(xp):
    def run(f, solid):
        reflected = f[solid, :][:, [0, 3, 4, 1, 2, 7, 8, 5, 6]]
        f -= f.sum(axis=2, keepdims=True) / 4.0
        f[solid, :] = reflected
        for q in range(3):
            f[:, :, q] = xp.roll(f[:, :, q], q, axis=0)

    program = agree(run, noise(xp, 40, 50, 9), noise(xp, 40, 50, seed=1) > 5)
    assert any({"sum", "divide", "subtract"} <= set(names) for names in kernels(program.plan()))


def test_numpys_helpers():
    def run(a, line, picks):
        x, y = np.mgrid[0:3, 0:1:4j]
        with np.errstate(divide="ignore"):
            np.copyto(a, x / (y + np.finfo(a.dtype).eps), where=a > 0.0)
        np.fill_diagonal(a, 7.0)
        left, right = np.split(a, 2, axis=1)
        return (
            np.maximum.accumulate(left * [1.0, 2.0] - right),
            np.add.reduce(np.subtract.outer(line, line), axis=1),
            np.lib.stride_tricks.sliding_window_view(np.r_[line[-1], line, 0], 3).max(axis=1),
            a[np.ix_(picks, picks)],
            np.average(line, weights=line * line),
        )

    agree(run, noise(np, 3, 4), noise(np, 9), np.array([2, 0]))


def test_large_trips_of_a_short_loop_are_planned_once():
    def run(a):
        for _ in range(8):
            for k in (1, 2, 3, 4) * 30:
                a[k] += a[k - 1]

    assert len(kernels(stencilgen.program(run).plan(np.zeros((5, 9))))) < 120


def test_slabs_fuse():
    def run(a, b):
        a += 2.0 * b - b[0] * a

    assert len(kernels(stencilgen.program(run).plan(*(np.zeros((6, 30, 30, 30)) for _ in range(2))))) <= 6


def test_whole_numbers_and_doubles_convert_exactly_at_any_size():
    def run(x, n):
        return x.astype(int), n.astype(float)

    edges = np.array([0.5, -0.5, 2.0**51 - 0.5, 1.5 - 2.0**51, 2.0**51, -(2.0**51), 2.0**52 + 1, -(2.0**62)])
    values = np.concatenate([np.repeat(edges, 8), edges])
    agree(run, values, values.astype(int) - 1)


def test_the_greatest_of_nothing_raises():
    def run(a):
        a[0] = 1.0
        return a[a > 100.0].max()

    agree(run, np.zeros(5))


def test_a_mask_that_has_changed_is_another():
    def run(a, b, mask):
        picked = a[mask]
        mask[...] = mask[::-1]
        b[mask] = picked

    agree(run, np.arange(4.0), np.zeros(4), np.array([True, True, False, False]), captured=False)


def test_integer_arrays_as_indices(xp):
    def run(a, rows, columns):
        found = a[rows, :, columns], a[:, rows, columns[0]], a[..., [2, 0]], a[1, :, rows[:, None]]
        a[rows[:2], 1:] = a[0, 1:] + 1.0
        xp.add.at(a, (rows, 0, columns), a[1, 1, :4])
        return found

    agree(run, noise(xp, 4, 5, 6), xp.asarray([3, -4, 1, 3]), xp.asarray([5, 0, -1, 5], dtype="int32"))


def test_equal_indices_are_written_in_order():
    def run(a, indices, values):
        a[indices] = values
        a[indices] += 1.0
        return np.bincount(indices.ravel() % 4, values.ravel(), minlength=4)

    agree(run, np.zeros(9), noise(np, 6, 7, dtype=int) % 9, noise(np, 6, 7, seed=1))


@pytest.mark.parametrize("stray", [4, -5])
def test_a_stray_among_indices_changes_nothing(stray):
    def run(a, indices):
        a[0] = 5.0
        a[indices] = 1.0

    agree(run, np.zeros(4), np.array([1, stray, 2]))


def test_what_is_known_of_indices_holds_only_until_they_change():
    def run(a):
        indices = np.arange(3)
        for _ in range(20):
            a[indices] = 1.0
            indices += 1

    agree(run, np.zeros(12))


def test_indices_that_are_known_to_be_inside_need_no_check():
    def run(q, x):
        return q[np.floor(x).astype(int) % len(q)], q[np.clip(x.astype(int), 0, 4)]

    assert not has(agree(run, np.arange(5.0), 3.7 * noise(np, 11)), Check)


def test_every_kind_of_key_has_numpys_shape():
    parts = [slice(1, None), 1, None, ..., np.array([[0], [1]]), np.array([1, 0, 1])]
    array = np.zeros((2, 3, 4))

    def shape_of(array, key):
        array[0, 0, 0] = 1.0
        return array[key].shape

    for key in itertools.product(parts, repeat=3):
        wanted, _ = outcome(shape_of, (array, key))
        if isinstance(wanted[0] if wanted else 0, int):
            assert stencilgen.program(shape_of)(array, key) == wanted, key


def forced(u, series, history, count):
    for n in range(count):
        u[...] = np.roll(u, 1, axis=1) + series[n]
        history[n] = u.sum(axis=0)


def test_a_graph_takes_other_counts_and_stops_at_one_that_is_too_large():
    u, series, history = noise(np, 4, 6), noise(np, 30), np.zeros((30, 6))
    graph, status = stencilgen.program(forced).to_sdfg(u, series, history, 20).compile(), np.zeros(1, int)
    wanted = u.copy(), history.copy()
    forced(wanted[0], series, wanted[1], 30)
    for count, has_stopped in ((30, False), (31, True)):
        graph(u=u, series=series, history=history, count=count, status=status)
        assert bool(status[0]) == has_stopped
        assert_alike((u, history), wanted, 0)


def test_a_length_that_depends_on_the_data_is_named():
    def run(a, b):
        a[a > 0.0] = b

    with pytest.raises(CaptureError, match="whose length depends on the data"):
        stencilgen.program(run).plan(np.ones(3), np.ones(3))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: np.nan_to_num(x, copy=False),
        lambda x: x.clip(0.0, 1.0, x),
        lambda x: np.round(x, 0, x),
        lambda x: np.negative(x, out=x),
    ],
)
def test_a_function_that_writes_a_growing_slice_leaves_the_rest(change):
    def run(u):
        for n in range(10):
            u[:] = u[::-1] + 0.25
            change(u[:n])

    agree(run, np.array([np.inf, *range(11)]), captured=None)


def test_a_keyword_must_fit_what_a_mask_has_picked():
    agree(lambda u: u[u > 0.0].clip(min=u), noise(np, 20), captured=False)


def test_views_of_what_a_mask_has_picked_stay_views():
    def run(u):
        rows = u[u[:, 0] > -5.0]
        return rows, rows[:, 0], rows[:, int(u[0, 0]) % 3], rows.astype(float, copy=False), rows[:, [0]]

    u = noise(np, 6, 3)
    rows, *others = agree(run, u)(u)
    assert [np.shares_memory(rows, each) for each in others] == [True, True, True, False]


def test_indices_of_a_mask_that_have_changed_are_not_that_mask():
    def run(u):
        (places,) = np.nonzero(u > 0.0)
        view = places[:]
        view -= 1
        return u[places]

    agree(run, noise(np, 9), captured=None)


def test_reshapes_of_reshapes_do_not_pile_up():
    def run(u, step):
        for _ in range(40):
            u = u.reshape(5, 4)[::step, ::step].reshape(4, 5)[::step, ::step]
        u[1] += 1.0
        return u

    agree(run, noise(np, 4, 5), 1)
    agree(run, noise(np, 4, 5), -1, captured=False)


def test_grids_round_as_numpys():
    agree(lambda: (np.mgrid[-1:1:0.1, 0.1:0.7:7j], np.ogrid[1:9:3, 4:0:-1], np.ogrid[2:5:1j, :3]))


def test_a_nan_does_not_reach_its_own_gradient_on_even_coordinates():
    def run(u, x):
        return np.gradient(u, x)

    for x in (np.arange(5.0), np.array([0.0, 1.0, 3.0, 4.0, 6.0])):
        agree(run, np.array([1.0, 2.0, np.nan, 4.0, 7.0]), x)


@pytest.mark.parametrize(
    "odd",
    [
        lambda u: np.take(u[0], u[1] * 0.0),
        lambda u: np.roll(u, 1, ()),
        lambda u: np.cumsum(u, ()),
        lambda u: np.bincount(u[0].astype(int) % 3, minlength=3.0),
        lambda u: np.indices(3),
    ],
)
def test_odd_arguments_do_as_in_numpy(odd):
    def run(u):
        u += 1.0
        return odd(u)

    agree(run, noise(np, 3, 4), captured=None)


def test_a_running_sum_along_an_empty_axis(xp):
    agree(lambda u: u[:0].cumsum(0), noise(xp, 3, 4))


def test_a_declared_callback_takes_a_run_time_view():
    @stencilgen.callback
    def turn(row):
        row[:] = row[::-1] + 1.0

    def run(u):
        for n in range(len(u)):
            u *= -1.0
            turn(u[n])

    assert has(agree(run, noise(np, 300, 3)), Repeat)


def test_a_series_may_stay_on_the_host(xp):
    def run(u, series):
        for n in range(12):
            u += series[n]

    agree(run, noise(xp, 3, 4), noise(np, 12))


def test_rolls_and_pads_of_rows_that_are_long_enough_to_have_a_middle():
    def spread(u, shift):
        near = np.roll(u, 1, 1) + 2.0 * np.roll(u, -4, 1) + 3.0 * np.roll(u, (1, 5), (0, 1))
        padded = np.pad(u, 2, mode="wrap")[1:-3, :-4] - np.pad(u, 2, mode="reflect")[2:-2, 4:]
        for n in range(-shift, shift):
            near += np.roll(u, n, 1)
        return near + padded

    agree(spread, np.arange(3 * 41.0).reshape(3, 41) ** 2, 9)


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_a_number_whose_type_depends_on_the_data(sign, interpreted):
    def ramp(x):
        if x < 0:
            return 0
        return x * x

    def run(u, series):
        total = 0
        for n in range(len(series)):
            step = min(1, series[n]) if n % 5 else 0
            total += max(step, 0)
            u += ramp(series[n]) * u % 3 + step
        u[0] = last = max(0, series[-1])
        return total, last, last // 2, -last, last > 1, 1 / (last + (last == 0)), np.maximum(u, last)

    assert has(agree(run, noise(np, 4), sign * (1 + abs(noise(np, 50)))), Repeat)


@pytest.mark.parametrize("value", [4.0, -4.0])
def test_such_a_number_raises_only_as_its_own_type_does(value, interpreted):
    def run(u):
        u += 1
        return 1 / max(0, u.sum())

    agree(run, np.full(3, value))


@pytest.mark.parametrize("trips", [80, 200])
def test_a_list_of_numbers_at_a_run_time_index(trips, interpreted):
    def run(u, rates, trips):
        for n in range(trips):
            u += rates[n // 30] + (1.0, 2.0, 4.0, 8.0)[n % 4 - 4]

    assert has(agree(run, noise(np, 4), [0.5, 2, 1.5], trips), Repeat)


@pytest.mark.filterwarnings("ignore:numpy.fix is deprecated")
def test_flat_fix_and_types_as_functions(interpreted):
    def run(u):
        u.flat[::4] = 0.5
        part, same = u.flat[1:6], np.float64(u)
        part += 1
        same -= 3
        return part, u.flat[-2], np.fix(u / 2), np.int32(u), np.flatnonzero(u > 0), np.add(u, [1, 2, 3])

    agree(run, noise(np, 4, 3))


def test_a_helper_with_a_callback_gets_plans_if_they_pay(interpreted):
    def step(u):
        v = 2 * u + u * u - 1
        sorted(v.tolist())
        return v

    def run(u):
        return step(u)

    for size, has_plan in ((3, False), (90_000, True)):
        assert ("compiled" in agree(run, noise(np, size), captured=False).report()) == has_plan


def test_a_long_loop_over_a_list_is_not_unrolled(interpreted):
    def run(u, pairs):
        for low, high in pairs:
            u[:] = (u + low) % high - u * 0.5 + 1

    program = agree(run, noise(np, 4), [(n, 7.0) for n in range(300)], captured=False)
    assert "too long to unroll" in program.report()


@pytest.mark.parametrize("limit", [1e9, 40.0])
def test_a_loop_carries_dicts_and_lists_that_each_trip_makes(limit, interpreted):
    def step(state):
        u, v = state["fields"]
        return {"fields": [v + 1, (u + v) % 7], "time": state["time"] + 0.5}

    def run(state, limit):
        for _ in range(300):
            state = step(state)
            state["again"] = state["fields"]
            if state["time"] > limit:
                break
        state["again"][0] = round(state["fields"][1].sum() / 7, 2)
        return state

    assert has(agree(run, {"fields": [noise(np, 4), noise(np, 4, seed=1)], "time": 0.0}, limit), Repeat)


def test_integers_divided_by_settings(interpreted):
    def run(k, size):
        return k % size, k // size, k // -3, k % 0, np.outer(k, k[:2])

    program, k = agree(run, noise(np, 9, dtype=np.int8), 4), noise(np, 9, dtype=np.int8)
    for size in (5, -6, 300):
        assert_alike(outcome(program, (k, size)), outcome(run, (k, size)), 0)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int16, np.int32, np.int64, np.float32, np.float64])
def test_whole_reductions_see_every_element(dtype):
    def reduce(u):
        return u.sum(), u.min(), u.max(), u[::2].max(), u[1:].min()

    program, size = stencilgen.program(reduce), 2 * 1024 + 131
    special = {"b": [True], "i": [-100, 100], "f": [-100, 100, np.nan, -np.inf]}[np.dtype(dtype).kind]
    for place, value in itertools.product([0, 1, 77, 1023, 1024, size - 4, size - 1], special):
        u = (np.arange(size) % 7 * (dtype is not bool)).astype(dtype)
        u[place] = value
        assert_alike(program(u), reduce(u), 0)
        if u.dtype.kind == "f":
            assert_alike(_greatest_size(u), abs(u).max(), 0)
    assert_alike(program(u := np.full(size, 127).astype(dtype)), reduce(u), 0)
    assert not in_python(program)


@stencilgen.program
def _greatest_size(u):
    return abs(u).max()


def test_what_a_mask_picks_is_not_copied_for_a_later_statement():
    def mean(u, depth):
        wet = u[depth > 0.5]
        return wet.mean()

    u, depth = np.random.default_rng(0).random((2, 10_000))
    assert str(agree(mean, u, depth, ulps=100).plan()).count("float64[10000]") == 2


def test_an_update_of_short_rows_visits_each_element_once(xp):
    def run(u):
        u += 1.0

    agree(run, noise(xp, 300, 3))
