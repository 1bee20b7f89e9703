"""Programs in a bundle: their arguments, their state, and what is refused."""

import copy
import functools
import logging
import math
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.aot.captures import capture_for_export
from stencilgen.errors import ArgumentError, ArgumentTypeError, CaptureError
from stencilgen.gtscript import FORWARD, PARALLEL, Field, computation, interval
from tests.aot.conftest import python

SHAPE = (70, 60, 12)


@gtscript.stencil(strict=True)
def relax(q: Field[float], out: Field[float], rate: float):
    with computation(PARALLEL), interval(...):
        total = q
    with computation(FORWARD), interval(1, None):
        total = 0.5 * total[0, 0, -1] + q
    with computation(PARALLEL), interval(...):
        out = q + rate * (total[1, 0, 0] - total[0, -1, 0])  # noqa: F841


@dataclass
class Level:
    q: np.ndarray
    age: int

    def grow(self):
        self.age += 1


class Model:
    def __init__(self):
        q, a, b = (np.random.default_rng(n).random(SHAPE) for n in range(3))
        self.now, self.next, self.a, self.b = Level(q, 0), Level(q.copy(), 10), a, b
        self.work, self.rate, self.time = stencilgen.scratch(np.zeros(SHAPE)), 0.125, 0.0

    def step(self, forcing, dt, count=2, *, is_damped=False):
        self.time += dt
        local = forcing * min(dt * dt, self.rate)
        relax(self.now.q, self.work, 1.0 / dt, origin=(1, 1, 0))
        self.next.q[1:-1, 1:] = self.work[1:-1, 1:] + local[1:-1, 1:]
        self.now.grow()
        self.now, self.next = self.next, self.now
        for _ in range(count):
            relax(self.a, self.b, self.rate if is_damped else math.sqrt(dt), origin=(1, 1, 0))
            self.a, self.b = self.b, self.a
        return self.a.max(), self.now.age > 10


def clear(q, level, value):
    q[:, :, level :: 2 * level] = value


@pytest.fixture(scope="module")
def folder(built):
    return built("programs", __name__, only=("step", "clear=clear_level"))


step = functools.partial(stencilgen.program(Model().step), np.zeros(SHAPE), 0.5)
clear_level = functools.partial(stencilgen.program(clear), np.zeros((3, 3, 3), np.float32), 1, np.float32(0))
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*must know `level`")


@pytest.fixture(scope="module")
def bundle(folder):
    return stencilgen.load(folder)


def state_of(model):
    levels = {
        f"{name}_{key}": value for name in ("now", "next") for key, value in vars(vars(model)[name]).items()
    }
    return SimpleNamespace(**copy.deepcopy(levels), a=model.a.copy(), b=model.b.copy(), time=model.time)


def assert_same(state, model):
    for name, value in vars(state_of(model)).items():
        np.testing.assert_array_equal(getattr(state, name), value, err_msg=name)


def test_a_program_changes_its_state_as_the_function_changes_the_model(bundle):
    model, forcing = Model(), np.random.default_rng(5).random(SHAPE)
    state = SimpleNamespace(**vars(state_of(model)), work=np.zeros(SHAPE))
    assert bundle.step.state == tuple(sorted(vars(state)))
    for arguments in ({"dt": 0.5}, {"dt": 0.25, "count": 3, "is_damped": True}, {"dt": 2.0, "count": 0}):
        assert bundle.step(state, forcing, **arguments) == model.step(forcing, **arguments)
        assert_same(state, model)


@pytest.mark.parametrize("threads", ["1", "5"])
def test_the_number_of_threads_is_that_of_the_run(folder, tmp_path, threads):
    code = f"""
from tests.aot.test_programs import *
test_a_program_changes_its_state_as_the_function_changes_the_model(stencilgen.load({str(folder)!r}))
print("equal")
"""
    assert python(code, tmp_path, OMP_NUM_THREADS=threads) == "equal\n"


def test_where_python_would_raise_a_program_stops_with_its_line(bundle):
    model, forcing = Model(), np.ones(SHAPE)
    state = SimpleNamespace(**vars(state_of(model)), work=np.zeros(SHAPE))
    pythons_words = "nonnegative" if sys.version_info >= (3, 14) else "math domain"
    with pytest.raises(ValueError, match=pythons_words):
        model.step(forcing, -1.0)
    with pytest.raises(CaptureError, match=r"test_programs.py:\d+: `sqrt`"):
        bundle.step(state, forcing, -1.0)
    assert_same(state, model)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            lambda s: {"a": np.zeros(SHAPE, order="F")},
            ArgumentError,
            r"built for shape .* strides \(720, 12, 1\)",
        ),
        (lambda s: {"a": s.a[1:]}, ArgumentError, r"has shape \(69, 60, 12\)"),
        (lambda s: {"a": s.a[0]}, ArgumentError, r"has shape \(60, 12\)"),
        (lambda s: {"a": s.b}, ArgumentError, "'a' and 'b' overlap"),
        (lambda s: {"a": None}, ArgumentError, "'a' is null"),
        (lambda s: {"a": np.broadcast_to(s.a, SHAPE)}, ArgumentError, "read-only"),
        (lambda s: {"a": s.a.view(np.int64)}, ArgumentTypeError, "dtype"),
        (lambda s: {"time": True}, ArgumentTypeError, "'bool' instead of 'float64'"),
        (lambda s: {"now_age": 2**62 + 1}, ArgumentError, "within 2\\^62"),
    ],
)
def test_a_call_unlike_the_example_is_refused(bundle, change, error, message):
    model = Model()
    state = SimpleNamespace(**vars(state_of(model)), work=np.zeros(SHAPE))
    with pytest.raises(error, match=message):
        bundle.step(SimpleNamespace(**vars(state) | change(state)), np.ones(SHAPE), 0.5)
    assert_same(state, model)


def test_a_number_that_sets_a_slice_keeps_the_examples_value(bundle):
    bundle.clear(q := np.zeros((3, 3, 3), np.float32), value=np.float32(2.5), level=1)
    assert q.sum((0, 1)).tolist() == [0, 22.5, 0]
    with pytest.raises(ArgumentError, match="'level' must be 1"):
        bundle.clear(q, 2, np.float32(1))
    with pytest.raises(ArgumentTypeError, match="missing a required argument"):
        bundle.clear(q, 1)


def test_a_callback_is_named_when_the_program_is_built(tmp_path):
    @stencilgen.program
    def logged(q):
        q[...] = 1.0
        logging.info("done")

    with pytest.raises(CaptureError, match=r"(?s)needs a Python callback.*logging.info"):
        stencilgen.compile({"logged": functools.partial(logged, np.zeros(3))}, tmp_path / "out")
    with pytest.raises(ArgumentTypeError, match="needs the arguments of an example call"):
        stencilgen.compile({"logged": logged}, tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_an_examples_argument_may_not_stand_for_a_member_of_the_state():
    model = Model()
    with pytest.raises(CaptureError, match="`forcing` is an array that the program also reaches"):
        capture_for_export(stencilgen.program(model.step), [model.work, 0.5], {})


def alias(s):
    s.a = s.b


def new_array(s):
    s.a = s.a + 1.0


def new_attribute(s):
    s.fresh = 1.0


def first_call_only(s):
    if s.nothing is None:
        s.nothing = s.a


def other_type(s):
    s.count += 0.5


def other_flavour(s):
    s.time += s.a.max()


def swap_with_alias(s):
    s.a, s.b = s.b, s.a
    s.also_a[...] = 0.0


def swap_of_unlike(s):
    s.a, s.small = s.small, s.a


def alias_of_object(s):
    s.now = s.next


def swap_with_bound_method(s):
    s.grow()
    s.now, s.next = s.next, s.now


def counter_as_index(s):
    s.a[s.count] = 1.0
    s.count += 1


def test_a_counter_in_the_state_may_be_an_index(tmp_path):
    state = SimpleNamespace(a=np.zeros(3), count=-1)
    stencilgen.compile(
        {"mark": functools.partial(stencilgen.program(counter_as_index), state)}, tmp_path / "out"
    )
    bundle, state = stencilgen.load(tmp_path / "out"), SimpleNamespace(s_a=state.a, s_count=state.count)
    for wanted in ([0, 0, 1], [1, 0, 1], [1, 1, 1], [1, 1, 1]):
        bundle.mark(state)
        assert state.s_a.tolist() == wanted
    with pytest.raises(CaptureError, match="out of bounds"):
        bundle.mark(state)
    assert state.s_count == 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (alias, "other than by a swap"),
        (new_array, "other than by a swap"),
        (new_attribute, "does not exist before"),
        (first_call_only, "replaces what is in `nothing`"),
        (other_type, "`int` before a call, and may be `float`"),
        (other_flavour, "`float` before a call, and may be `np.float64`"),
        (swap_with_alias, "under another name"),
        (swap_of_unlike, "is unlike"),
        (alias_of_object, "other than by a plain swap"),
        (swap_with_bound_method, "under another name"),
    ],
)
def test_a_program_whose_next_call_would_differ_is_refused(function, message):
    a, now = np.zeros(4), Level(np.zeros(4), 0)
    state = SimpleNamespace(a=a, also_a=a, b=np.zeros(4), small=np.zeros(2), nothing=None, count=0, time=0.0)
    vars(state).update(now=now, next=Level(np.zeros(4), 0), grow=now.grow)
    with pytest.raises(CaptureError, match=message):
        capture_for_export(stencilgen.program(function), [state], {})
