"""Long formulas and stacked states, which planning makes ready to fuse."""

import numpy as np

from tests.programs.comparing import agree
from tests.programs.models import kernels


def powers(x, count):
    found = [x]
    for n in range(count):
        found.append(found[-1] * x + n)
    return found


def test_a_formula_with_many_live_values_is_one_kernel():
    def polynomial(x, depth, out):
        terms = powers(x, 7) + powers(x + 1.0, 7) + powers(x - 1.0, 7)
        out += sum(term * (0.5 * depth) for term in reversed(terms))
        return terms[3]

    x, depth = np.random.default_rng(0).random((2, 6, 5, 20))
    program = agree(polynomial, x, depth[0, 0], np.ones_like(x))
    assert kernels(program.plan()) == [["formula"]]


def test_a_formula_ends_where_it_reads_what_it_has_written_elsewhere(interpreted):
    def smooth(u, v):
        u[1:] = sum(powers(v[1:], 7) + powers(u[1:], 7))
        return sum(powers(u[:-1], 7) + powers(v[1:], 7)) + u[1:]

    u, v = np.random.default_rng(0).random((2, 30, 4))
    agree(smooth, u, v)
    agree(smooth, u, u)


def test_a_stacked_state_fuses_with_its_components():
    def rates(state):
        prey, hunters = state
        return np.array([prey - prey * hunters, prey * hunters - hunters])

    def step(state):
        state += 0.1 * rates(state + 0.05 * rates(state))

    plan = agree(step, np.random.default_rng(0).random((2, 16, 12))).plan()
    assert len(kernels(plan)) == 2  # one for each component
