# ruff: noqa: F821, F841
"""`tangent` and `adjoint` of single stencils."""

import column_workloads
import numpy as np
import pytest
import workloads

import stencilgen
from stencilgen import gtscript
from stencilgen.errors import ArgumentError, ArgumentTypeError, DerivativeError
from stencilgen.gtscript import IJ, Field
from tests.random_stencils.case import generate
from tests.random_stencils.derivatives import check_derivatives

WORKLOADS = workloads.WORKLOADS | column_workloads.WORKLOADS


def smooth(q: Field[float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        out = q + rate * q * (q[1, 0, 0] - q[-1, 0, 0])


def smooth_by_hand(q, d_out, rate):
    """The adjoint of q."""
    d_q, seed = np.zeros_like(q), d_out[1:-1]
    d_q[1:-1] += seed * (1 + rate * (q[2:] - q[:-2]))
    d_q[2:] += seed * rate * q[1:-1]
    d_q[:-2] -= seed * rate * q[1:-1]
    return d_q


def test_an_adjoint_adds_to_its_inputs_and_clears_its_outputs(backend, run):
    stencil, numbers = gtscript.stencil(backend, smooth), np.random.default_rng(0)
    q, d_q, d_out = numbers.random((3, 9, 4, 3))
    expected, halo = d_q + smooth_by_hand(q, d_out, 0.3), d_out[[0, -1]].copy()
    assert stencil.adjoint.growth == ((1, 1), (0, 0), (0, 0))
    run(stencil.adjoint, q, d_q, None, d_out, 0.3)
    np.testing.assert_allclose(d_q, expected, rtol=1e-13)
    assert not d_out[1:-1].any()
    np.testing.assert_array_equal(d_out[[0, -1]], halo)


def test_a_frozen_stencil_s_derivatives_take_arrays_without_halos():
    origin = {"q": (1, 0, 0), "out": (0, 0, 0)}
    frozen = gtscript.stencil("numpy", smooth).freeze(origin=origin, domain=(7, 4, 3))
    numbers = np.random.default_rng(0)
    (q, change), (out, d_out, weights) = numbers.random((2, 9, 4, 3)), numbers.random((3, 7, 4, 3))
    frozen.tangent(q=q, d_q=change, out=out, d_out=d_out, rate=0.3)
    frozen.adjoint(q=q, d_q=(d_q := np.zeros_like(q)), d_out=weights.copy(), rate=0.3)
    np.testing.assert_allclose(out, q[1:-1] * (1 + 0.3 * (q[2:] - q[:-2])))
    assert np.vdot(d_out, weights) == pytest.approx(np.vdot(change, d_q), rel=1e-13)


def test_a_write_at_a_run_time_level_has_its_adjoint_on_every_level_of_the_grown_domain(backend, run):
    def scatter(q: Field[float], out: Field[float], n: int):
        with computation(FORWARD), interval(1, 2):
            out[0, 0, n] *= q[0, 0, -2]

    origin = dict.fromkeys(("q", "out"), (0, 0, 1))
    adjoint = gtscript.stencil(backend, scatter).freeze(origin=origin, domain=(2, 1, 3)).adjoint
    for level in range(4):
        q, out, weights = np.random.default_rng(level).random((3, 2, 1, 4))
        d_q, d_out = np.zeros_like(q), weights.copy()
        run(adjoint, q=q, d_q=d_q, out=out, d_out=d_out, n=level - 2)
        np.testing.assert_array_equal(d_q[..., 0], (weights * out)[..., level])
        weights[..., level] *= q[..., 0]
        np.testing.assert_array_equal(d_out, weights)


def test_a_stray_read_that_is_discarded_has_no_share():
    @gtscript.stencil("numpy")
    def above(q: Field[float], out: Field[float], n: int):
        with computation(PARALLEL), interval(...):
            out = q[0, 0, n] ** 2 if K + n < 3 else 0.0

    q, d_q, d_out = np.ones((3, 1, 1, 3))
    above.adjoint(q, d_q, None, d_out, 1)
    assert d_q.ravel().tolist() == [1, 3, 3]


def test_an_adjoint_refuses_so_few_levels_that_the_bottom_s_interval_reaches_the_top():
    @gtscript.stencil("numpy")
    def twice(q: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(0, 3):
            out = 2.0 * q[1, 0, 0]
        with computation(PARALLEL), interval(1, -1):
            out += q

    d_q, d_out = np.zeros((2, 1, 3)), np.ones((2, 1, 3))
    with pytest.raises(ArgumentError, match="the intervals need 5 levels"):
        twice.adjoint(None, d_q, None, d_out, domain=(2, 1, 3))


def test_an_adjoint_refuses_a_domain_on_which_a_region_reads_past_the_other_edge():
    def wall(q: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...), horizontal(region[I[0], :]):
            out = 2.0 * q[3, 0, 0]

    stencil, origin = gtscript.stencil("numpy", wall), dict.fromkeys(("q", "out"), (0, 0, 0))
    d_q, d_out = np.zeros((4, 1, 1)), np.ones((4, 1, 1))
    with pytest.raises(ArgumentError, match="a region at one edge would read past the other"):
        _ = stencil.freeze(origin=origin, domain=(3, 1, 1)).adjoint
    stencil.freeze(origin=origin, domain=(4, 1, 1)).adjoint(d_q=d_q, d_out=d_out)
    assert d_q.ravel().tolist() == [0, 0, 0, 2]


def test_a_scalar_s_adjoint_comes_column_by_column():
    q, d_out = np.random.default_rng(0).random((2, 9, 4, 3))
    expected = (d_out[1:-1] * q[1:-1] * (q[2:] - q[:-2])).sum(axis=2)
    adjoint = gtscript.stencil("numpy", smooth).adjoint_for("rate")
    adjoint(q, None, d_out, 0.3, d_rate := np.zeros((7, 4)), origin={"_all_": (1, 0, 0), "d_rate": (0, 0)})
    np.testing.assert_allclose(d_rate, expected)


def test_a_2d_stencil_has_2d_derivatives():
    @gtscript.stencil("numpy")
    def squares(q: Field[IJ, float], out: Field[IJ, float]):
        with computation(PARALLEL), interval(...):
            out = q * q[0, 1]

    q, d_q, d_out = np.arange(8.0).reshape(2, 4), np.zeros((2, 4)), np.ones((2, 4))
    squares.adjoint(q, d_q, None, d_out)
    np.testing.assert_array_equal(d_q, [[1, 2, 4, 2], [5, 10, 12, 6]])


def check_workload(name, backend, run):
    workload, numbers = WORKLOADS[name], np.random.default_rng(1)
    plain, stencil = (gtscript.stencil(each, workload.definition) for each in ("numpy", backend))
    shapes = {name: (15, 14, 80)[: info.ndim] for name, info in plain.field_info.items()}
    point = {n: numbers.uniform(*workload.inputs.get(n, (0, 1)), shape) for n, shape in shapes.items()}
    change = {n: np.abs(point[n]).mean() * numbers.standard_normal(shapes[n]) for n in shapes}
    weights = {n: numbers.standard_normal(shapes[n]) * (n in workload.outputs) for n in shapes}
    placement = {"origin": {n: (3, 3, 0)[: len(shapes[n])] for n in shapes}, "domain": (9, 8, 80)}

    def measured(step):
        fields = {n: point[n] + step * change[n] for n in shapes}
        plain.freeze(**placement)(**fields, **workload.scalars)
        return sum(np.vdot(weights[n], fields[n]) for n in shapes)

    products = []
    for mode, given, other in (("tangent", change, weights), ("adjoint", weights, change)):
        shadows = {f"d_{n}": each.copy() for n, each in given.items()}
        fields = {n: each.copy() for n, each in point.items()}
        run(getattr(stencil.freeze(**placement), mode), **fields, **shadows, **workload.scalars)
        products.append(sum(np.vdot(shadows[f"d_{n}"], other[n]) for n in shapes))
    assert products[0] == pytest.approx(products[1], rel=1e-10)
    assert products[0] == pytest.approx((measured(1e-9) - measured(-1e-9)) / 2e-9, rel=1e-4)


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("backend", ["numpy", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def test_derivatives_of_the_workloads(name, backend, run):
    check_workload(name, backend, run)


def test_compiled_derivatives_of_sweeps_and_loops(run):
    check_workload("remap", "dace:cpu", run)


def test_an_adjoint_that_updates_a_shadow_in_several_sweeps_of_c_ordered_arrays():
    @gtscript.stencil("dace:cpu")
    def shares(q: Field[float], out: Field[float]):
        with computation(FORWARD), interval(0, 1):
            total: Field[IJ, float] = 0.0
        with computation(FORWARD), interval(...):
            total += q
        with computation(PARALLEL), interval(...):
            out = q * total

    q, d_q, d_out = np.random.default_rng(0).random((3, 2, 19, 5))
    expected = d_q + d_out * q.sum(2, keepdims=True) + (d_out * q).sum(2, keepdims=True)
    shares.adjoint(q, d_q, None, d_out)
    np.testing.assert_allclose(d_q, expected, rtol=1e-13)


def test_a_branch_that_is_not_taken_adds_no_nan():
    @gtscript.stencil("numpy")
    def root(x: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            everywhere = x * sqrt(x)
            out = everywhere + sqrt(x) if x > 0.0 else 0.0

    x, d_x = np.array([-1.0, 0.0, 4.0]).reshape(3, 1, 1), np.zeros((3, 1, 1))
    root.adjoint(x, d_x, None, np.ones_like(x))
    root.tangent(x, np.ones_like(x), np.empty_like(x), d_out := np.empty_like(x))
    assert d_x.ravel().tolist() == d_out.ravel().tolist() == [0.0, 0.0, 3.25]


def test_an_unset_float_is_a_nan_in_an_adjoint_too():
    def chosen(q: Field[float], first: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            if q > 0.0:
                t = q
            first = t
            out = q if first > -5.0 else 3.0 * q

    with pytest.warns(UserWarning, match="uninitialized"):
        stencil = gtscript.stencil("numpy", chosen)
    q, d_q = np.array([-1.0, 1.0]).reshape(2, 1, 1), np.zeros((2, 1, 1))
    stencil.adjoint(q, d_q, None, np.zeros_like(q), None, np.ones_like(q))
    assert d_q.ravel().tolist() == [3.0, 1.0]


def test_a_search_that_strays_ends_in_an_adjoint_too():
    @gtscript.stencil("numpy")
    def first_above(q: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            n = 0
            while q[0, 0, n] < 1.0:
                n = n + 1
            out = q[0, 0, n] if K < 2 else 0.0

    q, d_q = np.array([0.0, 2.0, 0.0]).reshape(1, 1, 3), np.zeros((1, 1, 3))
    first_above.adjoint(q, d_q, None, np.ones_like(q))
    assert d_q.ravel().tolist() == [0.0, 2.0, 0.0]


def test_a_loop_is_reversed_through_more_passes_than_it_remembers():
    @gtscript.stencil("numpy")
    def power(x: Field[float], passes: Field[int], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = 1.0
            for _ in range(passes):
                out = out * x

    passes = np.arange(24).reshape(24, 1, 1)
    x, d_x = np.full(passes.shape, 1.1), np.zeros(passes.shape)
    power.adjoint(x, d_x, passes, None, np.ones_like(x))
    np.testing.assert_allclose(d_x, passes * x ** (passes - 1.0))


def test_a_loop_steps_back_a_variable_that_only_starts_an_inner_loop():
    @gtscript.stencil("numpy")
    def powers(x: Field[float], n: int):
        with computation(PARALLEL), interval(...):
            for _outer in range(n):
                for _inner in range(n):
                    x = x * x

    x, d_x = np.full((1, 1, 1), 1.1), np.ones((1, 1, 1))
    powers.adjoint(x, d_x, 2)
    assert d_x.item() == pytest.approx(16 * 1.1**15)


def test_a_derivative_explains_itself_and_fuses_in_a_program():
    stencil = gtscript.stencil("dace:cpu", smooth)

    def both(q, d_q, out, d_out):
        stencil.tangent(q, d_q, out, d_out, 0.3, origin=(1, 0, 0))
        d_out[1:-1] *= 2.0

    assert len(stencilgen.program(both).plan(*np.zeros((4, 9, 4, 3))).specs()) == 1
    assert "smooth_adjoint" in str(stencil.adjoint.explain())


def test_only_float_parameters_can_be_chosen():
    @gtscript.stencil("numpy")
    def scale(q: Field[float], times: int):
        with computation(PARALLEL), interval(...):
            q = q * times

    with pytest.raises(ArgumentTypeError, match=r"test_stencils.py:\d+.*`times` is of type int64"):
        scale.adjoint_for("times")
    with pytest.raises(ArgumentError, match="has no parameter 'p'"):
        scale.tangent_for("p")


def test_a_loop_that_scatters_has_no_adjoint():
    @gtscript.stencil("numpy")
    def spread(q: Field[float], out: Field[float]):
        with computation(FORWARD), interval(0, 1):
            n = 0
            while n < 2:
                out[0, 0, n] = q
                n = n + 1

    with pytest.raises(DerivativeError, match=r"(?s)a loop writes `out`.*out\[0, 0, n\] = q"):
        _ = spread.adjoint


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("backend", ["numpy", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def test_derivatives_of_a_random_stencil(backend, seed):
    outcome = check_derivatives(generate(seed), backend)
    assert outcome.status == "passed", outcome.message
