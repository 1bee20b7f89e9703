"""What a plan has Python do in the middle of a loop: append to lists, print, and draw random numbers."""

import signal

import numpy as np
import pytest

import stencilgen
from stencilgen.ir.program import Repeat, steps
from tests.programs.comparing import agree, assert_alike
from tests.programs.models import in_python

pytestmark = pytest.mark.usefixtures("interpreted")
TRIPS = 40


def state():
    return np.arange(120_000.0).reshape(200, 600) % 7


def stays_a_loop(program):
    return any(isinstance(step, Repeat) for step in steps(program.plan().program.body))


def test_a_loop_collects_numbers_snapshots_and_records():
    def run(u):
        times, frames, log = [0.0], [u.copy()], {"rows": []}
        for n in range(TRIPS):
            u += u % 3 + 1
            times.append(times[-1] + 0.5)
            if n % 16 == 0:
                frames += [u.copy(), (u + 1j)[0]]
                log["rows"].append({"step": n, "ends": (u[0, 0], u[-1] * 2)})
        return times, frames, log

    assert stays_a_loop(agree(run, state()))


def test_an_appended_array_is_the_array_itself():
    def run(u):
        own, found = u + 1, []
        for n in range(TRIPS):
            u += 1
            own -= u
            found.extend([u, own, u[n]])
        return found, own

    program, u = agree(run, state()), state()
    found, own = program(u)
    assert (found[-3] is u, found[1] is own, found[2].base is u) == (True, True, True)


def each_new(u):
    found = [u]
    for _ in range(TRIPS):
        u = u % 5 + 2
        found.append(u)
    return found


def changed_on_the_next_trip(u):
    found = []
    for n in range(TRIPS):
        u[0] = n
        u = u % 5 + 2
        found.append(u)
    return found


def changed_after_the_loop(u):
    found = []
    for _ in range(TRIPS):
        u = u % 5 + 2
        found.append(u)
    u += 1
    return found


def row_changed_later(u):
    found = []
    for n in range(TRIPS):
        u += u % 3
        found.append(row := [n])
        row.append(u[0, 1])
    return found


def length_used(u):
    found = []
    for n in range(TRIPS):
        u += u % 3 + len(found)
        found.append(n)
    return found


@pytest.mark.parametrize(
    "run", [each_new, changed_on_the_next_trip, changed_after_the_loop, row_changed_later, length_used]
)
def test_a_list_sees_later_changes_to_its_items(run):
    agree(run, state(), captured=True if run is each_new else None)


def test_a_returned_array_is_the_last_item():
    def run(u):
        found = []
        for _ in range(TRIPS):
            u = u % 5 + 2
            found.append(u)
        return u, found

    last, found = stencilgen.program(run)(state())
    assert last is found[-1]


def test_a_callers_list_has_its_items_up_to_an_error():
    def run(u, errors, limit):
        while True:
            u *= 0.5
            errors.append(u.max())
            assert errors[-1] > limit, len(u)
            if errors[-1] < 0.01:
                break

    program, errors = agree(run, state(), [7], 0.0), []
    with pytest.raises(AssertionError, match="200"):
        program(state(), errors, 1.0)
    assert errors == [3.0, 1.5, 0.75]


def test_a_list_goes_on_after_a_signal():
    def interrupt(n):
        if n == 5:
            signal.raise_signal(signal.SIGUSR1)

    def run(u, weights, seen):
        found = []
        for n, weight in enumerate(weights):
            u += u % 3 + weight
            found.append(u[0, 0])
            interrupt(n)
            seen[0] = n
        return found

    stencilgen.callback(interrupt)
    program, weights, seen, handled = stencilgen.program(run), np.arange(float(TRIPS)), [0], []
    earlier = signal.signal(signal.SIGUSR1, lambda *_: handled.append(seen[0]))
    try:
        wanted = run(state(), weights, seen)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("stencilgen.programs.running.watching.PERIODS", (0.0, 0.0))
            assert_alike(program(state(), weights, seen), wanted, 0)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert handled == [4, 5]
    assert not in_python(program)


def test_python_runs_a_loop_that_does_little_but_append():
    def run(rates):
        values, value = [], 1.0
        for rate in rates:
            values.append(value := value * rate)
        return values

    assert "too little work" in agree(run, np.full(TRIPS, 0.5), captured=False).report()


def test_a_loop_prints(capsys):
    def run(u, name):
        for n in range(TRIPS):
            u += 1
            if n % 30 == 0:
                print(f"{name!r} {n:3d} {u.max():.1f}", "%d|%g" % (n, u[0, 1]), n, sep=";")  # noqa: UP031

    program = stencilgen.program(run)
    program(state(), "q")
    assert capsys.readouterr().out == "'q'   0 7.0;0|2;0\n'q'  30 37.0;30|32;30\n"
    assert stays_a_loop(program)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_draws_follow_the_generators_stream(make):
    def run(u, rng, spread):
        for _ in range(TRIPS):
            rng.random(3)
            u = u % 5 + rng.normal(0, spread, size=u.shape) * rng.uniform(0, u[0, 0] % 3 + 1)
            spread -= 0.0125
        return u, rng.choice([-1, 1], 9), rng.poisson(2.0), rng.random()

    program = stencilgen.program(run)
    assert_alike(program(state(), make(1), 1.0), run(state(), make(1), 1.0), 0)
    assert stays_a_loop(program)
    with pytest.raises(ValueError, match="scale < 0"):
        program(state(), make(1), 0.03)


def test_draws_from_the_global_generator():
    def run(u):
        return u + np.random.randn(*u.shape), np.random.randint(9, size=4)

    program = stencilgen.program(run)
    np.random.seed(3)
    wanted = run(state()), run(state())
    np.random.seed(3)
    assert_alike((program(state()), program(state())), wanted, 0)
    assert not in_python(program)
