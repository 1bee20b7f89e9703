"""Loops and branches that the running program decides."""

from types import SimpleNamespace

import pytest

import stencilgen
from stencilgen.errors import CaptureError
from stencilgen.ir.program import Branch, Repeat, Swap, steps
from tests.programs.models import INSIDE, copies, setting

TRIPS = [setting(steps=count) for count in (0, 1, 2, 7, -3)]


def kinds(program, bench):
    return {type(step) for step in steps(program.plan(bench.model()).program.body)}


def test_a_swap_copies_nothing_for_any_number_of_trips(bench):
    def step(m):
        for _ in range(m.steps):
            m.frozen(src=m.a, out=m.b)
            m.a, m.b = m.b, m.a
            m.time += m.dt
        m.axpy(m.a, m.c)

    program = bench.agree(step, *TRIPS)
    assert program.report().count("compiled") == 1
    assert {Repeat, Swap} <= kinds(program, bench)
    assert not copies(program.plan(bench.model()))


def test_a_rotation_of_three_in_nested_loops(bench):
    def step(m):
        old, now, new = m.a, m.b, m.c
        for outer in range(m.steps):
            for _ in range(outer):
                m.frozen(src=now, out=new)
                m.axpy(old, new, **INSIDE)
                old, now, new = now, new, old
        return now

    assert bench.agree(step, *TRIPS).report().count("compiled") == 1


def test_a_swap_of_objects_in_a_loop(bench):
    def setup(m):
        m.now, m.next = SimpleNamespace(q=m.a), SimpleNamespace(q=m.b)

    def step(m):
        for _ in range(m.steps):
            m.frozen(src=m.now.q, out=m.next.q)
            m.now, m.next = m.next, m.now

    program = bench.agree(step, *TRIPS, setting(steps=301), setup=setup)
    assert "repeat" in program.report()


def test_branches_on_the_counter(bench):
    def step(m):
        for n in range(1, 2 * m.steps, 2):
            if n == 1:
                m.b[0] = 1.0
            if n % 3 == 0:
                continue
            source = m.a if n > 1 else m.c
            m.axpy(source, m.b, 1 / n)
            if n == 2 * m.steps - 1:
                m.a, m.d = m.d, m.a

    assert {Repeat, Branch} <= kinds(bench.agree(step, *TRIPS), bench)


def test_a_branch_that_chooses_an_array(bench):
    def step(m):
        for n in range(m.steps):
            if n % 2:  # noqa: SIM108
                source = m.a
            else:
                source = m.c
            m.axpy(source, m.b)

    assert Repeat in kinds(bench.agree(step, *TRIPS), bench)


def test_iterating_until_a_reduction_is_small(bench):
    def step(m):
        change, count = 1.0, 0
        while change > m.dt and count < 50:
            m.frozen(src=m.a, out=m.b)
            change = abs(m.b[2:-2, 2:-2] - m.a[2:-2, 2:-2]).max()
            m.a, m.b = m.b, m.a
            count += 1
        return count, change

    bench.agree(step, setting(dt=0.3), setting(dt=0.0), setting(dt=2.0))


def test_break_and_an_early_return(bench):
    def step(m):
        for n in range(m.steps):
            m.axpy(m.a, m.b)
            if m.b.max() > 3:
                break
            m.time = n / 2
        if m.b.min() > 0.25:
            return 1
        m.c[0] = m.time
        return 2

    bench.agree(step, *TRIPS)


def test_an_array_that_each_trip_makes_anew(bench):
    def step(m):
        q = m.a
        for _ in range(m.steps):
            q = q + m.dt * m.b
        m.result = q

    assert Repeat in kinds(bench.agree(step, *TRIPS), bench)


def test_an_array_kept_from_before_a_swap_is_still_right(bench):
    def step(m):
        first = m.a
        for _ in range(m.steps):
            m.frozen(src=m.a, out=m.b)
            m.a, m.b = m.b, m.a
        first[0] = 5.0

    bench.agree(step, *TRIPS, captured=None)


def test_the_counter_as_an_index(bench):
    def step(m):
        for k in range(1, m.steps):
            m.a[:, :, k] = m.a[:, :, k - 1]

    bench.agree(step, setting(steps=6), setting(steps=0))


@pytest.mark.parametrize("divisor", [0, 0.0])
def test_a_division_by_zero_raises_at_its_trip(bench, divisor):
    def step(m):
        for n in range(m.steps):
            m.axpy(m.a, m.b)
            m.a, m.b = m.b, m.a
            m.time += 1 / (n - 2 + divisor)

    bench.agree(step, setting(steps=2), setting(steps=5))


def test_an_integer_that_outgrows_the_program_is_refused(cpu):
    @stencilgen.program
    def step(m):
        total = 1
        for _ in range(m.steps):
            m.a[0] = 1.0
            total *= 1000
        return total

    model = cpu.model()
    assert step(model) == 10**9
    model.steps = 7
    with pytest.raises(CaptureError, match=r"total \*= 1000"):
        step(model)
