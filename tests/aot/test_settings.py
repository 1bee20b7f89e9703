"""The settings of a bundle's program."""

import enum
import functools
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.aot.manifest import MANIFEST, Setting, read_manifest
from stencilgen.errors import ArgumentError
from stencilgen.gtscript import PARALLEL, Field, computation, interval
from tests.aot.conftest import HERE
from tests.programs.test_interruptions import handling

GRAVITY = 9.75


class Scheme(enum.Enum):
    UPWIND = 1
    CENTRED = 2


def add(q: Field[float], by: float):
    from __externals__ import FACTOR

    with computation(PARALLEL), interval(...):
        q += FACTOR * by


def halve(x):
    return x / 2


class Model:
    gain = 1.0

    def __init__(self, **changes):
        self.q, self.profile, self.time, self.dt = np.zeros((2, 2, 2)), np.ones(3), 0.0, 0.5
        self.config = SimpleNamespace(is_damped=False, label="*/ a", scheme=Scheme.UPWIND)
        self.weights, self.forcing, self.limit, self.also_q = [1.0, 3.0], None, halve, self.q
        self.add = gtscript.stencil("dace:cpu", add, externals={"FACTOR": 1.0})
        vars(self).update(changes)

    def step(self, count):
        config, by = self.config, self.dt * self.gain * getattr(self, "boost", 1.0) * self.profile[1]
        if (
            config.is_damped
            or self.forcing is not None
            or config.scheme is Scheme.CENTRED
            or not config.label
        ):
            by = 0.0
        self.add(self.q, self.limit(by * sum(self.weights)))
        self.also_q[0] = GRAVITY
        self.time += count * self.dt


step = functools.partial(stencilgen.program(Model().step), 1)


@pytest.fixture(scope="module")
def folder(built):
    return built("settings", __name__, only=("step",))


@pytest.fixture(scope="module")
def bundle(folder):
    return stencilgen.load(folder)


def test_a_state_with_the_same_settings_or_with_none_is_taken(bundle):
    bare = SimpleNamespace(q=np.zeros((2, 2, 2)), profile=np.ones(3), time=0.0)
    for state in (Model(), Model(gain=1, dt=np.float32(0.5), unused=7), bare):
        bundle.step(state, 4)
        assert (state.q[:, 0, 0].tolist(), state.time) == ([GRAVITY, 1.0], 2.0)


@pytest.mark.parametrize("changes", [{"dt": 10.0}, {"gain": 2}, {"weights": [1.0, 4.0]}])
def test_a_state_may_change_a_number_that_shapes_no_code(bundle, changes):
    model, plain = Model(**changes), Model(**changes)
    bundle.step(model, 3)
    plain.step(3)
    assert (model.q == plain.q).all() and model.time == plain.time


def test_an_element_of_an_array_is_no_constant(bundle):
    bundle.step(model := Model(profile=np.full(3, 7.0)), 1)
    assert model.q[1, 0, 0] == 7.0


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("boost", {"boost": 2.0}),
        ("config_is_damped", {"config": SimpleNamespace(is_damped=True)}),
        ("config_is_damped", {"config_is_damped": True}),
        ("config_label", {"config": SimpleNamespace(label="")}),
        ("config_scheme", {"config": SimpleNamespace(scheme=Scheme.CENTRED)}),
        ("weights", {"weights": [1.0, 3.0, 1.0]}),
        ("forcing", {"forcing": np.zeros(3)}),
        ("limit", {"limit": add}),
        ("also_q", {"also_q": np.zeros((2, 2, 2))}),
        ("add", {"add": gtscript.stencil("numpy", add, externals={"FACTOR": 2.0})}),
        ("add", {"add": gtscript.lazy_stencil("numpy", add, externals={"FACTOR": 2.0})}),
    ],
)
def test_another_setting_is_refused_by_name(bundle, name, changes):
    with pytest.raises(ArgumentError, match=f"`step` was built with .* for `{name}`, and this state has"):
        bundle.step(model := Model(**changes), 1)
    assert not model.q.any() and not model.time


def test_a_handler_sees_the_numbers_that_go_with_the_arrays(bundle):
    model, seen = Model(), []
    with handling(lambda: seen.append(model.q[1, 0, 0] - 2 * model.time), signal.SIGALRM):
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        try:
            while len(seen) < 300:
                bundle.step(model, 1)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    assert not any(seen)


@pytest.mark.parametrize("file", ["settings.h", "settings.f90"])
def test_the_headers_list_the_settings(folder, file):
    text = (folder / "include" / file).read_text().partition("which may be changed:")[2]
    lines = [line.strip(" *!") for line in text.splitlines()[1:]]
    assert lines[:13] == [
        *("GRAVITY: 9.75", "dt: 0.5", "gain: 1.0", "weights_0: 1.0", "weights_1: 3.0"),
        *("These constants are built in:", "also_q: the array q", "boost: unset", "config_is_damped: False"),
        *("config_label: '* / a'", "config_scheme: Scheme.UPWIND", "forcing: None", "weights: a length of 2"),
    ]


def test_a_manifest_of_format_2_is_read(tmp_path):
    """The sample is what this file's program first gave: never rewrite it."""
    shutil.copy(HERE / "format_2" / MANIFEST, tmp_path)
    (entry,) = read_manifest(tmp_path).entries
    assert Setting("weights_1", ("weights", 1), "3.0") in entry.settings
