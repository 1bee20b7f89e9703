"""Ordinary model code is captured whole, and does what Python does."""

import functools
import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript, storage
from tests.programs.models import DOMAIN, INSIDE, ORIGIN, SHAPE, axpy, in_python, setting

RATE = 0.25


def relax(model, field, times=2, *, rate=RATE):
    for _ in range(times):
        model.axpy(model.a, field, rate, **INSIDE)


def test_every_way_to_call_a_stencil(bench):
    lazy = gtscript.lazy_stencil(backend=bench.backend, definition=axpy, strict=True)

    def step(m):
        m.smooth(m.a, m.b, **INSIDE)
        m.frozen(src=m.b, out=m.c)
        m.axpy.run(_domain_=DOMAIN, _origin_={"x": ORIGIN, "y": ORIGIN}, x=m.c, y=m.d, rate=2)
        m.axpy(m.d, y=m.a)
        lazy(m.a, m.b, m.dt / 4)

    bench.agree(step, setting(dt=3.0))


def test_helpers_closures_and_partials(bench):
    def step(m):
        def twice(function, *fields):
            return [function(field) for field in fields]

        relax(m, m.b)
        functools.partial(relax, m, rate=m.dt)(m.c, 1)
        return twice(lambda field: field.shape[0] * m.dt, m.a, m.b)

    bench.agree(step, setting(dt=2.0))


def test_lists_dicts_and_none_fields(bench):
    def setup(m):
        m.tracers, m.named = [m.b, None, m.c], {"q": m.d, "missing": None}

    def step(m):
        for number, field in enumerate([*m.tracers, *m.named.values()]):
            if field is not None:
                m.axpy(m.a, field, 0.5 * number)
        m.named["p"], m.tracers[1] = m.named.get("q"), m.tracers[0]

    bench.agree(step, lambda m: None, lambda m: m.tracers.append(m.d), setup=setup)


def test_properties_inheritance_slots_and_private_names(cpu):
    class Base:
        __slots__ = ("__gain", "field")

        def __init__(self, field):
            self.field, self.__gain = field, 2.0

        @property
        def gain(self):
            return self.__gain

        @gain.setter
        def gain(self, value):
            self.__gain = value / 2

        def apply(self):
            self.field[0] = self.gain

    class Derived(Base):
        def apply(self):
            super().apply()
            self.gain += 6

    def run(wrap):
        part = Derived(np.zeros((2, 3)))
        step = wrap(part.apply)
        step(), step()
        return part.gain, part.field.tolist(), step

    *state, program = run(stencilgen.program)
    assert state == list(run(lambda step: step)[:2])
    assert not in_python(program)


def test_a_decorated_method_serves_every_instance(cpu):
    @dataclass
    class Column:
        field: np.ndarray
        level: float

        @stencilgen.program
        def fill(self, extra=0.0):
            """Fills it."""
            self.field[1:] = self.level + extra

    first, second = Column(np.zeros(3), 1.0), Column(np.zeros(3), 2.0)
    first.fill()
    second.fill(extra=0.5)
    assert (first.field.tolist(), second.field.tolist()) == ([0, 1, 1], [0, 2.5, 2.5])
    assert (first.fill.__name__, first.fill.__doc__) == ("fill", "Fills it.")
    assert first.fill.report().count("compiled") == 1


def test_scalar_arithmetic_keeps_its_types(bench):
    def step(m):
        m.a[0] = m.dt
        m.time += m.dt * math.sqrt(m.steps)
        m.steps = m.steps * 3 // 2 % 7 + 1
        return m.time > 1, min(m.dt, 1), np.float32(m.dt) * 2, -m.steps

    bench.agree(step, setting(dt=np.float64(2)), setting(dt=3), setting(dt=np.float32(0.1)))


def test_slice_copies_and_fills(bench):
    def step(m):
        m.a[:2] = m.a[3:1:-1]
        m.a[1:] = m.a[:-1]
        m.b[:, ::2, -1] = m.c[0, 0, :]
        m.c[2:8, 2:8, 0] = m.d[0, :6].T
        m.d[..., 1].fill(m.dt)
        m.d[3, 4, 5] = m.a[1, 1, 1]
        m.xp.copyto(m.b[0], m.c[1])

    bench.agree(step, setting(dt=-1.0))


def test_array_expressions(bench):
    def step(m):
        m.b[1:-1] = (m.a[2:] - 2 * m.a[1:-1] + m.a[:-2]) / m.dt**2
        m.a[1:-1] += 0.1 * (m.a[2:] + m.a[:-2])
        m.c *= m.xp.where(m.b > 0, m.xp.sqrt(m.d), -m.d[0, 0])
        return m.xp.minimum(m.a, 0.5).astype(np.float32) * 2

    bench.agree(step, setting(dt=3.0))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.int64])
def test_other_element_types(bench, dtype):
    def setup(m):
        m.e = (m.a * 100).astype(dtype)

    def step(m):
        m.e[0] = 7
        m.e[1] = m.e[2] * 3 - m.steps
        return m.e.max(), m.e[::-1, 3].min(), (m.e > 50).sum(), (m.e > 500).any()

    bench.agree(step, setting(steps=9), setup=setup)


def test_a_time_step_from_a_reduction(bench):
    def step(m):
        m.dt = min(2.0, 0.5 / float(abs(m.a).max()))
        m.axpy(m.b, m.a, m.dt)
        m.time += m.dt

    def spoil(m):
        m.a[3, 3, 3] = math.nan

    bench.agree(step, lambda m: None, lambda m: m.a.fill(0.01), spoil)


@pytest.mark.parametrize("shape", [(7,), (300, 211), (40, 50, 60)])
def test_sums_are_accurate(bench, shape):
    values = np.random.default_rng(0).random(shape)
    field = storage.from_array(values, backend=bench.backend)

    @stencilgen.program
    def totals(q):
        return float(q.sum()), float(q[::2].mean()), float(q.min()), float(q[::-1].max())

    wanted = (math.fsum(values.ravel()), values[::2].mean(), values.min(), values.max())
    assert totals(field) == pytest.approx(wanted, rel=1e-14)
    assert not in_python(totals)


def test_local_arrays_and_results(bench):
    def step(m):
        work, out = m.xp.zeros_like(m.a), storage.ones(SHAPE, backend=m.backend)
        m.smooth(m.a, work, **INSIDE)
        m.smooth(work, out, **INSIDE)
        m.log = [m.log, out]
        return out, out[2:4, ::-1].T, {"copy": m.a.copy()}

    bench.agree(step, lambda m: m.a.fill(2))


def test_a_returned_copy_has_numpys_layout(cpu):
    assert stencilgen.program(lambda q: q[1:3].copy())(cpu.model().a).flags.c_contiguous


def test_fields_that_wrap_an_array(cpu):
    class Quantity:
        def __init__(self, data):
            self.data, self.__gt_origin__ = data, ORIGIN

        @property
        def __array_interface__(self):
            return self.data.__array_interface__

        def __repr__(self):
            return "Quantity"

    def step(m):
        m.smooth(m.source, m.target, domain=DOMAIN)
        m.b[0] = m.target.data[3]

    def setup(m):
        m.source, m.target = Quantity(m.a), Quantity(m.b)

    cpu.agree(step, lambda m: setattr(m.source, "data", m.c), setup=setup)


def test_a_program_inside_another_is_inlined(cpu):
    inner = stencilgen.program(relax)

    def step(m):
        inner(m, m.b)
        m.b[0] = 0.0

    program = stencilgen.program(step)
    program(cpu.model())
    assert program.report().count("compiled") == 1
    assert not in_python(program)
    assert not inner.report()


def test_a_swap_of_state_objects(bench):
    def setup(m):
        m.now, m.next = SimpleNamespace(q=m.a, age=0), SimpleNamespace(q=m.b, age=0)

    def step(m):
        m.frozen(src=m.now.q, out=m.next.q)
        m.next.age = m.now.age + 1
        m.now, m.next = m.next, m.now

    program = bench.agree(step, *[lambda m: None] * 3, setup=setup)
    assert program.report().count("compiled") == 1
