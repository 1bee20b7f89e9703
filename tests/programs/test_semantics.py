# ruff: noqa: F841
"""Corners of Python and NumPy in which a program must still do as its function does."""

import functools
import importlib.util
import pickle
import typing
from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.gtscript import PARALLEL, Field, computation, interval
from stencilgen.programs.running.compiled import CompiledSegment


@gtscript.stencil
def increment(a: Field[float], b: Field[float]):
    with computation(PARALLEL), interval(...):
        b = a + 1.0


@gtscript.stencil
def absolute(a: Field[float], b: Field[float]):
    with computation(PARALLEL), interval(...):
        b = abs(a) + 100.0


def cube(value=0.0):
    return np.full((4, 4, 3), value)


def loaded(tmp_path, text):
    (path := tmp_path / "generated.py").write_text(text)
    spec = importlib.util.spec_from_file_location("generated", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def plans_run(monkeypatch):
    ran, run = [], CompiledSegment.run
    monkeypatch.setattr(CompiledSegment, "run", lambda each, *rest: ran.append(each) or run(each, *rest))
    return ran


def test_bool_of_a_run_time_number_is_its_truth():
    def step(a):
        return bool(a.max()), bool(a.sum()), a.any().item(), np.bool_(a.max())

    a = np.full(6, 0.5)
    assert repr(stencilgen.program(step)(a)) == repr(step(a))


def test_a_wrapper_is_unwrapped_after_its_time_level_is_set():
    class Levels:
        def __init__(self):
            self.buffers, self.level = [cube(), cube()], 0

        @property
        def __array_interface__(self):
            return self.buffers[self.level].__array_interface__

    def step(a, q):
        q.level = 1 - q.level
        increment(a, q)

    stencilgen.program(step)(cube(), q := Levels())
    assert [each.max() for each in q.buffers] == [0.0, 1.0]


def test_a_wrappers_origin_is_read_after_it_is_set():
    class Quantity:
        def __init__(self):
            self.data, self.halo = cube(), 0
            self.__array_interface__ = self.data.__array_interface__

        @property
        def __gt_origin__(self):
            return self.halo, self.halo, 0

    def step(a, q):
        q.halo = 1
        increment(a, q, domain=(2, 2, 2))

    stencilgen.program(step)(cube(), q := Quantity())
    assert q.data[0, 0, 0] == 0.0 and q.data[2, 2, 0] == 1.0


def test_state_swapped_into_a_scratch_array_is_still_written_after_a_callback():
    def step(m):
        increment(m.u, m.work)
        m.u, m.work = m.work, m.u
        print("halo exchange")
        m.u[0] = 0.0

    stencilgen.program(step)(m := SimpleNamespace(u=cube(), work=stencilgen.scratch(cube())))
    assert not m.u[0].any()


class Vector(typing.NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)


def test_a_namedtuples_own_operators_are_used():
    def step(a, position):
        a[...] = 1.0
        return position + position

    assert stencilgen.program(step)(np.zeros(3), Vector(1.0, 2.0)) == Vector(2.0, 4.0)


def test_sorted_keeps_namedtuples():
    def step(a, points):
        a[...] = 1.0
        return sorted(points)

    assert type(stencilgen.program(step)(np.zeros(3), [Vector(1.0, 2.0)])[0]) is Vector


def test_sorted_gives_the_lists_themselves():
    def step(a, counters):
        a[...] = 1.0
        for counter in sorted(counters):
            counter[1] += 1

    stencilgen.program(step)(np.zeros(3), counters := [[2, 0], [1, 0]])
    assert counters == [[2, 1], [1, 1]]


def test_a_repeated_list_holds_one_object():
    def step(a):
        a[...] = 1.0
        rows = [[0]] * 2
        rows[0][0] = 1
        return rows

    assert stencilgen.program(step)(np.zeros(3)) == [[1], [1]]


def test_float32_over_a_count_that_may_be_numpys_is_float64():
    def step(a, mask):
        return a / max(mask.sum(), 1)

    assert stencilgen.program(step)(np.ones(3, np.float32), np.ones(3, bool)).dtype == np.float64


def test_a_users_stencil_may_be_named_absolute():
    def step(a):
        t = a * 2.0
        absolute(a, t)
        return t.max()

    assert stencilgen.program(step)(cube(1.0)) == 101.0


def test_a_nested_function_keeps_its_classs_private_names():
    class Model:
        def __init__(self):
            self.__rate = 2.0

        def step(self, a):
            def stage():
                a[...] = self.__rate
                print("done")

            stage()

    stencilgen.program(Model().step)(a := np.zeros(3))
    assert (a == 2.0).all()


def test_an_unhashable_numpy_callable_is_a_callback():
    def step(a, profile):
        a[...] = profile(0.5)

    stencilgen.program(step)(a := np.zeros(3), np.polynomial.Polynomial([2.0, 1.0]))
    assert (a == 2.5).all()


def test_a_python_ufunc_is_called_once_for_each_use():
    count = iter(range(100))
    draw = np.frompyfunc(lambda scale: scale * next(count), 1, 1)

    def step(a, scale):
        a[0] = draw(scale)
        a[1] = draw(scale)

    stencilgen.program(step)(a := np.zeros(2), 1.0)
    assert a.tolist() == [0.0, 1.0]


def test_a_property_that_is_added_later_is_used():
    class Model:
        pass

    def step(m):
        m.dt = 9.0
        m.a[...] = m.dt

    m, compiled = Model(), stencilgen.program(step)
    m.a = np.zeros(3)
    compiled(m)
    Model.dt = property(lambda m: m._dt, lambda m, dt: setattr(m, "_dt", min(dt, 2.0)))
    compiled(m)
    assert (m.a == 2.0).all()


def test_errstate_raises_for_run_time_scalars():
    def step(a, b):
        return a.sum() / b.sum()

    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        stencilgen.program(step)(np.ones(3), np.zeros(3))


def test_errstate_raises_for_a_narrowing_copy():
    def step(a, b):
        b[...] = a

    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        stencilgen.program(step)(np.full(3, 1e300), np.zeros(3, np.float32))


def test_int_of_a_large_int64_is_exact():
    def step(nanoseconds):
        return int(nanoseconds.max())

    assert stencilgen.program(step)(np.array([1_700_000_000_000_000_001])) == 1_700_000_000_000_000_001


def test_a_congruential_generator_in_a_loop_runs():
    def step(a, seed):
        for _ in range(20):
            seed = (seed * 1103515245 + 12345) % 2**31
            a[...] = seed
        return seed

    assert stencilgen.program(step)(np.zeros(3), 3) == step(np.zeros(3), 3)


def test_keys_are_added_in_the_order_of_the_arm_that_ran():
    def step(a, found):
        if a.max() < 0:
            found["x"] = 1.0
            found["y"] = 2.0
        else:
            found["y"] = 3.0
            found["x"] = 4.0

    stencilgen.program(step)(np.ones(3), found := {})
    assert list(found) == ["y", "x"]


def test_a_loop_over_elements_stays_a_loop():
    def step(a, b):
        for i in range(40):
            for j in range(40):
                a[i, j] = b[i, j] + i

    (compiled := stencilgen.program(step))(a := np.zeros((40, 40)), np.ones((40, 40)))
    assert (np.arange(1, 41) == a.T).all()
    assert str(compiled.plan()).count("repeat 40 times") == 1  # the inner one is a sweep


def test_nested_early_returns_do_not_double_the_capture(tmp_path):
    tests = "".join(f"    if s > {n}:\n        if s > 100: return 1\n" for n in range(12))
    step = loaded(tmp_path, f"def step(a):\n    s = a.sum()\n{tests}    a[...] = 1.0\n    return 0\n").step
    assert (compiled := stencilgen.program(step))(np.ones(3)) == 0
    assert "too many paths" in compiled.report()


def test_a_cached_property_is_captured_once_it_is_cached(plans_run):
    class Grid:
        @functools.cached_property
        def area(self):
            return np.ones(3)

    def step(a, grid, trips):
        for _ in range(trips):
            a[...] = grid.area

    compiled, arguments = stencilgen.program(step), (np.zeros(3), Grid(), 20)
    compiled(*arguments)
    plans_run.clear()
    compiled(*arguments)
    assert len(plans_run) == 1


def test_one_failed_call_does_not_hide_the_plan_for_good(plans_run):
    def step(a, dt):
        for _ in range(20):
            a[...] = 1.0 / dt

    compiled, a = stencilgen.program(step), np.zeros(3)
    compiled(a, 1.0)
    with pytest.raises(ZeroDivisionError):
        compiled(a, 0.0)
    plans_run.clear()
    compiled(a, 1.0)
    assert len(plans_run) == 1


def test_a_wrapper_in_a_local_variable_is_captured():
    class Quantity:
        def __init__(self):
            self.data = cube()
            self.__array_interface__ = self.data.__array_interface__

    def step(m):
        q = m.q
        increment(m.u, q)

    assert "kernel increment" in str(stencilgen.program(step).plan(SimpleNamespace(u=cube(), q=Quantity())))


def test_a_helper_with_a_long_expression_runs(tmp_path):
    text = f"def total(x):\n    return {' + '.join(['x'] * 300)}\ndef step(x):\n    return total(x)\n"
    assert stencilgen.program(loaded(tmp_path, text).step)(1.0) == 300.0


@stencilgen.program
def clear(a):
    a[...] = 0.0


def test_a_decorated_function_can_be_pickled():
    pickle.loads(pickle.dumps(clear))(a := np.ones(3))
    assert not a.any()


def test_xarray_fields_and_their_data():
    xarray = pytest.importorskip("xarray")

    def step(a, b):
        increment(a, b)
        b.data[np.s_[0]] = np.clip(np.asarray(a.values[1]), None, float("inf"))

    a, b = (xarray.DataArray(cube(n).T, dims=("K", "J", "I")) for n in (2.0, 0.0))
    (compiled := stencilgen.program(step))(a, b)
    assert b.values[:, 0, 0].tolist() == [2, 3, 3]
    assert "python" not in compiled.report().split()


def test_a_changing_exponent_needs_one_kernel():
    compiled, a = stencilgen.program(lambda a, power: a**power), np.arange(1.0, 9.0)
    for power in (1.5, 2.25, 3.5):
        np.testing.assert_allclose(compiled(a, power), a**power, rtol=1e-15)
    assert compiled.report().count("compiled") == 1


def test_an_attribute_that_a_loop_sets_first():
    def step(m, trips):
        for n in range(trips):
            m.a[...] = m.latest = n

    compiled, m = stencilgen.program(step), SimpleNamespace(a=np.zeros(3))
    compiled(m, 0)
    assert not hasattr(m, "latest")
    compiled(m, 500)
    assert (m.latest, compiled.report().count("repeat")) == (499, 1)
