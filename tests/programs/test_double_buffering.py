"""Arrays that are updated from their neighbours take turns in two buffers, and are home when Python looks."""

import numpy as np
import pytest

import stencilgen
from stencilgen.ir.program import Repeat, steps
from tests.programs.comparing import agree
from tests.programs.models import in_python, setting
from tests.random_programs.pauses import pausing

FIELD = np.random.default_rng(0).random((24, 20))


def mean(u):
    return 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def in_place(u, trips):
    for _ in range(trips):
        u[1:-1, 1:-1] = mean(u)
        u[0] = u[1]


def with_a_tendency(u, trips):
    for _ in range(trips):
        change = np.roll(u, 1, 0) - u
        u += 0.5 * change


def until_it_settles(u, trips):
    for n in range(trips):
        new = mean(u)
        change = abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        if n > 5:
            raise ValueError("too slow")
        if change < 0.13:
            break


def from_a_copy(u, trips):
    for _ in range(trips):
        old = u.copy()
        u[1:-1, 1:-1] = mean(old)


def copied_at_the_end(u, trips):
    new = np.zeros_like(u)
    for _ in range(trips):
        new[1:-1, 1:-1] = mean(u)
        u[:] = new


def in_three_levels(u, trips):
    before, after = u.copy(), np.zeros_like(u)
    for _ in range(trips):
        after[1:-1, 1:-1] = 2.0 * mean(u) - before[1:-1, 1:-1]
        before[:] = u
        u[:] = after


MODELS = [in_place, with_a_tendency, until_it_settles, from_a_copy, copied_at_the_end, in_three_levels]


def copied_in_a_round(plan):
    """The elements that the innermost loop copies, but for those on its ways out."""
    *_, loop = (step for step in steps(plan.program.body) if isinstance(step, Repeat))
    works = (task.work for step in loop.body for task in getattr(step, "tasks", ()))
    return sum(copy.target.size for work in works for copy in getattr(work, "copies", ()))


@pytest.mark.parametrize("model", MODELS)
def test_only_edges_are_copied_and_any_number_of_trips_ends_at_home(interpreted, model):
    for trips in range(-1, 9):
        program = agree(model, FIELD, trips)
    plan = program.plan(FIELD, 8)
    assert copied_in_a_round(plan) < 0.7 * FIELD.size
    assert "kernel copy " not in str(plan).rpartition("repeat")[2]


@pytest.mark.parametrize("model", MODELS)
def test_python_can_take_over_after_any_round(interpreted, model):
    for round_ in (1, 2):
        with pausing(lambda number, round_=round_: number == round_) as pauses:
            agree(model, FIELD, 11, captured=None)
        assert pauses


def test_compiled_kernels_take_turns(bench):
    def step(m):
        for _ in range(m.steps):
            m.a[1:-1, 1:-1] = mean(m.a)
            old = m.b.copy()
            m.b[1:-1, 1:-1] += mean(old)

    program = bench.agree(step, setting(steps=5), setting(steps=40))
    assert not in_python(program)
    assert "a_twin" in str(program.plan(bench.model()))


def test_what_the_program_does_not_write_is_not_written(interpreted):
    """Another thread may own the edges."""

    def relax(u):
        for _ in range(20):
            u[1:-1, 1:-1] = mean(u)

    text = str(stencilgen.program(relax).plan(FIELD))
    assert "u_twin[0:1, 0:20] = u[0:1, 0:20]" in text
    assert "] = u_twin[" not in text


def test_a_local_array_that_is_used_at_every_other_point_survives_a_handover(interpreted):
    def halve(u, trips):
        work = u + 1.0
        for _ in range(trips):
            work[::2, ::3] *= 0.5
            u[::2, ::3] += work[::2, ::3]

    with pausing(lambda _: True) as pauses:
        agree(halve, FIELD, 4, captured=None)
    assert pauses


def test_a_result_that_can_be_stored_as_it_is_computed_gets_no_twin():
    def leapfrog(u, v):
        w = v.copy()
        for _ in range(20):
            w[1:-1, 1:-1] = mean(u)
            u[1:-1, 1:-1] -= mean(w)
            u[:, 0] = w[:, 1]

    assert "twin" not in str(stencilgen.program(leapfrog).plan(FIELD, FIELD.copy()))


def test_the_forecast_knows_the_rounds_from_the_trips():
    text = str(stencilgen.program(from_a_copy).explain(FIELD, 400))
    assert "guess" not in text
    assert "loops to be about 400 at" in " ".join(text.split())


def test_each_trip_of_a_round_has_its_own_reduction(interpreted):
    def measure(u):
        total = 0.0
        for _ in range(20):
            u[1:-1, 1:-1] = mean(u)
            total = 0.5 * total + u[1:-1, 1:-1].max()
        return total

    agree(measure, FIELD)
