"""Long formulas and stacked states, which planning makes ready to fuse."""

import numpy as np
import pytest

from stencilgen.compiler.merge_axes import merge_axes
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
        out += sum(term * depth for term in reversed(terms))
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


@pytest.mark.parametrize("order", ["C", "F"])
def test_vectors_with_three_components(order):
    def push(x, v, mass):
        v -= x / (mass * np.sum(x * x, axis=1, keepdims=True) ** 5 + 1.0)
        return x.max(axis=1)

    x, v = (np.array(each, order=order) for each in np.random.default_rng(0).random((2, 100, 3)))
    plan = agree(push, x, v, np.ones((100, 1)), ulps=1000).plan()
    assert str(plan).count("[100, 3]") == 2  # only the arguments


def test_short_rows_are_merged_only_where_they_have_no_gaps():
    def scale(u, v, w, weights):
        return 2.0 * u + 1.0, 3.0 * v[:, 1:] + 1.0, w * weights

    u, v, w = np.random.default_rng(0).random((3, 20, 4, 3))
    plan = agree(scale, u, v, w, np.arange(3.0)).plan()
    assert {merge_axes(spec).domain for spec in plan.specs()} == {(240, 1, 1), (20, 9, 1), (80, 1, 3)}
