"""States that one call makes, and the settings that a host changes in them."""

import functools
import math
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript, storage
from stencilgen.aot import states
from stencilgen.aot.fortran_pointers import pointer_layout
from stencilgen.aot.manifest import MANIFEST, Parameter, Setting, read_manifest
from stencilgen.errors import ArgumentError
from stencilgen.gtscript import PARALLEL, Field, K, computation, interval
from tests.aot.conftest import FORTRAN, HERE, C, link, needs, run

SHAPE, LEVEL = (5, 4, 3), 2.0


@gtscript.stencil(strict=True)
def relax(q: Field[float], profile: Field[K, float], out: Field[float], rate: float, gain: np.float32):
    with computation(PARALLEL), interval(...):
        out = q + rate * (gain * profile - q)  # noqa: F841


class Model:
    """It has padded arrays, one in C's order, a view of another, and a work array."""

    def __init__(self, **changes):
        self.q, self.spare = (storage.zeros(SHAPE, backend="dace:cpu", aligned_index=(1, 1, 0)) for _ in "qs")
        self.q[...] = np.arange(60.0).reshape(SHAPE)
        self.work, self.table = stencilgen.scratch(np.full(SHAPE, np.nan)), np.arange(6.0).reshape(3, 2)
        self.profile = self.table[:, 1]
        self.time, self.last_rate = 10.0, 0.0
        self.dt, self.nu, self.gain, self.substeps, self.level, self.span = (
            0.5,
            0.25,
            np.float32(1.5),
            3,
            1,
            1.25,
        )
        vars(self).update(changes)

    def step(self):
        rate = min(math.sqrt(self.nu) / self.dt, 1.0)
        for _ in range(self.substeps):
            self.work[...] = self.q
            if self.nu > 0.0:
                relax(self.work, self.profile, self.spare, rate, self.gain)
            self.q, self.spare = self.spare, self.q
            self.time += self.dt
        self.q[: int(self.span), 0, self.level] = self.span
        self.table[0] = 7.0
        self.last_rate = rate
        return self.q.max(), 2 * self.dt


def fill(q):
    q[...] = LEVEL


step = stencilgen.program(Model().step)
filled = functools.partial(stencilgen.program(fill), np.zeros(2))
CHANGES = {"dt": 2.0, "nu": 0.09, "gain": np.float32(3), "substeps": 5, "span": 1.75}


@pytest.fixture(scope="module")
def folder(built):
    return built("states", __name__, only=("step", "fill=filled"))


def wanted():
    """What both hosts print: after a call with the built-in settings, and after one with `CHANGES`."""
    model, numbers = Model(), []
    for changes in ({}, CHANGES):
        vars(model).update(changes)
        numbers += [*model.step(), model.time, model.last_rate, model.q[4, 2, 1], model.table[2, 1]]
    return [*numbers, LEVEL, 5.0]


C_HOST = r"""
#include <stdio.h>
#include "states.h"

static int step(states_step_state* state) {
  double peak, twice;
  if (states_step(state, &peak, &twice)) return 1;
  const double q = state->q.data[4 * state->q.strides[0] + 2 * state->q.strides[1] + state->q.strides[2]];
  printf("%.17g %.17g %.17g %.17g ", peak, twice, state->time, state->last_rate);
  printf("%.17g %.17g\n", q, state->table.data[5]);
  return 0;
}

int main(void) {
  states_step_state state, other, by_hand;
  if (states_step_create(&other) || states_step_create(&state)) return 1;
  if ((intptr_t)(state.q.data + 1) % 64 || state.profile.data != state.table.data + 1) return 2;
  other.settings->dt = 100.0;
  memset(&by_hand, 0xab, sizeof by_hand);
  by_hand.q = other.q, by_hand.spare = other.spare, by_hand.work = other.work;
  by_hand.table = other.table, by_hand.profile = other.profile, by_hand.time = by_hand.last_rate = 0.0;
  if (states_step(&by_hand, NULL, NULL) || by_hand.time != 1.5 || states_step_free(&by_hand)) return 3;
  if (step(&state)) return 4;
  const states_step_settings changed = {.dt = 2.0, .gain = 3, .nu = 0.09, .span = 1.75, .substeps = 5};
  *state.settings = changed;
  if (step(&state)) return 5;
  state.settings->nu = 0.0;
  if (states_step(&state, NULL, NULL) != STENCILGEN_BAD_ARGUMENT) return 6;
  if (states_step_free(&state) || states_step_free(&state) || state.q.data) return 7;
  states_step_free(&other);

  double values[2];
  const stencilgen_float64_field q = {values, {2}, {1}, {0}};
  states_fill_state level;
  if (states_fill(&q) || states_fill_create(&level)) return 8;
  printf("%g\n", values[1]);
  level.settings->LEVEL = 5.0;
  if (states_fill_with(&level, &q)) return 9;
  printf("%g\n", values[1]);
  return states_fill_free(&level);
}
"""
FORTRAN_HOST = """
program main
  use, intrinsic :: iso_c_binding
  use states
  implicit none
  type(states_step_state) :: state
  type(states_fill_state) :: level
  real(c_double) :: values(2)
  integer :: status

  call states_step_create(state)
  if (any(shape(state%q) /= [5, 4, 3]) .or. any(shape(state%work) /= [3, 4, 5])) error stop 2
  call step()
  state%settings = states_step_settings(dt=2, gain=3, nu=0.09_c_double, span=1.75, substeps=5)
  call step()
  state%settings%dt = 0
  call states_step(state, values(1), values(2), status)
  if (status /= 1) error stop 3
  call states_step_free(state)
  call states_step_free(state)
  if (associated(state%q)) error stop 4

  call states_fill(values)
  print *, values(2)
  call states_fill_create(level)
  level%settings%LEVEL = 5
  call states_fill_with(level, values)
  print *, values(2)
  call states_fill_free(level)
contains
  subroutine step()
    call states_step(state, values(1), values(2))
    print *, values, state%time, state%last_rate, state%q(5, 3, 2), state%table(2, 3)
  end subroutine
end program
"""


@needs("gcc", "gfortran", "pkg-config")
@pytest.mark.parametrize(("compiler", "source"), [(C, C_HOST), (FORTRAN, FORTRAN_HOST)], ids=["C", "Fortran"])
def test_a_host_makes_a_state_and_changes_its_settings(folder, tmp_path, compiler, source):
    printed = run([link(compiler, source, [folder], tmp_path)], tmp_path)
    assert list(map(float, printed.split())) == wanted()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nu": 0.0}, "With this value of `nu`, the program would need other code"),
        ({"span": 2.0}, "With this value of `span`, the program would need other code"),
        ({"nu": -1.0}, "With this value of `nu`, (`sqrt` has no result|the program would)"),
        ({"dt": 0.0}, "With this value of `dt` and `nu`, `truediv` has no result"),
        ({"substeps": 2**62 + 1}, "With this value of `substeps`, it is out of range"),
        ({"level": 2}, "was built with 1 for `level`"),
    ],
)
def test_a_setting_that_needs_other_code_is_refused(folder, changes, message):
    model = Model(**changes)
    with pytest.raises(ArgumentError, match=message):
        stencilgen.load(folder).step(model)
    assert (model.q == Model().q).all() and model.time == 10.0


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a.transpose(1, 0, 2)[1:, :1, ::2],
        lambda a: a[::2, 1:3, 1:],
        lambda a: a[:, 0, None, 3],
    ],
)
def test_a_fortran_pointer_has_the_examples_elements(view):
    array = view(whole := np.arange(120).reshape(4, 5, 6))
    strides = tuple(stride // 8 for stride in array.strides)
    order, extents, steps = pointer_layout(Parameter("a", "int64", 3, 1, shape=array.shape, strides=strides))
    pointed = array.flat[0] + np.arange(math.prod(extents)).reshape(extents, order="F")
    section = pointed[
        tuple(slice(0, array.shape[a] * step, step) for a, step in zip(order, steps, strict=True))
    ]
    assert (whole.flat[section] == array.transpose(order)).all()


def test_no_fortran_pointer_runs_backward():
    assert pointer_layout(Parameter("a", "int64", 1, 1, shape=(3,), strides=(-1,))) is None


def test_values_that_do_not_fit_are_left_out_with_a_warning(monkeypatch, tmp_path):
    monkeypatch.setattr(states, "MOST_BYTES", 16)
    model = SimpleNamespace(small=np.ones(2), large=np.ones(3))
    program = functools.partial(stencilgen.program(lambda m: m.small.sum() + m.large.sum()), model)
    with pytest.warns(RuntimeWarning, match="large` is too large for the bundle"):
        stencilgen.compile({"total": program}, tmp_path / "out")
    (entry,) = read_manifest(tmp_path / "out").entries
    assert [(each.name, each.has_values) for each in entry.state] == [("m_large", False), ("m_small", True)]


def test_a_manifest_of_format_3_is_read(tmp_path):
    """The sample is what this file's program first gave: never rewrite it."""
    shutil.copy(HERE / "format_3" / MANIFEST, tmp_path)
    entry, _ = read_manifest(tmp_path).entries
    assert Setting("gain", ("gain",), "1.5", "float32") in entry.changeable
