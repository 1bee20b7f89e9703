"""What changes between calls is seen, and costs a build only if a kernel changes."""

import copy
import sys
import threading

import numpy as np
import pytest

import stencilgen
from stencilgen import FrozenStencil, gtscript
from stencilgen.gtscript import PARALLEL, Field, computation, interval
from tests.programs import models
from tests.programs.models import INSIDE, in_python, setting

GAIN = 1.0


def test_numbers_are_read_afresh_without_a_new_capture(bench, monkeypatch):
    scale = 1.0

    def step(m):
        m.axpy(m.a, m.b, m.dt * scale * GAIN)

    def rescale(m):
        nonlocal scale
        scale = 3.0
        monkeypatch.setattr(sys.modules[__name__], "GAIN", -2.0)

    assert bench.agree(step, setting(dt=0.125), rescale).report().count("compiled") == 1


def test_a_change_of_configuration_is_captured_anew(bench):
    def step(m):
        if m.config.damped:
            m.a[...] = 0.5
        {"first": m.smooth, "second": m.accumulate}[m.config.scheme](m.a, m.b, **INSIDE)

    changes = [lambda m, c=c: vars(m.config).update(c) for c in ({"damped": True}, {"scheme": "second"})]
    assert bench.agree(step, *changes, changes[0]).report().count("compiled") == 3


def test_arrays_that_come_to_overlap(bench):
    def step(m):
        m.b[...] = m.a
        m.axpy(m.c, m.b)
        m.frozen(src=m.b, out=m.d)

    def as_views(shift):
        def change(m):
            both = m.xp.concatenate([m.a, m.b])
            m.b, m.c = both[:12], both[shift : 12 + shift]

        return change

    bench.agree(step, as_views(12), as_views(1), as_views(5), lambda m: setattr(m, "d", m.b))


def test_objects_that_come_to_be_one(cpu):
    def step(m):
        m.config.level = 1.0
        m.a[0] = m.other.level

    def setup(m):
        m.config.level = 5.0
        m.other = copy.copy(m.config)

    def merge(m):
        m.other, m.config.level = m.config, 7.0

    cpu.agree(step, merge, setup=setup)


def test_a_replaced_helper_or_stencil_is_followed(cpu):
    def first(m):
        m.a[0] = 1.0

    def second(m):
        m.a[1] = 2.0

    def step(m):
        m.helpers[0](m)
        m.smooth(m.a, m.b, **INSIDE)

    def replace_stencil(m):
        m.smooth = m.accumulate

    cpu.agree(step, setting(helpers=[second]), replace_stencil, setup=setting(helpers=[first]))


def test_a_read_only_array_raises_and_stays(cpu):
    def step(m):
        m.a[0] = m.dt
        m.axpy(m.a, m.b)

    def lock(m):
        m.b.flags.writeable = False

    cpu.agree(step, lock, captured=False)


def test_what_changes_at_every_call_is_left_to_python(cpu):
    def step(m):
        m.b[0] = m.dt
        m.history[: m.steps] = m.dt
        m.steps += 1

    program = cpu.agree(
        step, *[lambda m: None] * 150, setup=lambda m: setattr(m, "history", np.zeros(200)), captured=False
    )
    assert any("changes too often" in line for line in in_python(program))
    assert program.report().count("compiled") <= 3


def test_editing_one_stencil_rebuilds_only_its_kernel(bench, built):
    def step(m):
        m.smooth(m.a, m.b, **INSIDE)
        m.axpy(m.c, m.d)
        m.a[0] = m.b[2]

    model = bench.model()
    stencilgen.program(step)(model)
    before = built()
    stencilgen.program(step)(bench.model())
    assert len(before) == 2
    assert built() == before
    model.smooth = model.accumulate
    stencilgen.program(step)(model)
    assert [name.partition("-")[0] for name in built() - before] == ["accumulate"]


def test_a_damaged_kernel_is_built_again(cpu, built, tmp_path):
    def step(m):
        m.axpy(m.a, m.b)

    stencilgen.program(step).plan(cpu.model())
    assert not built()
    cpu.agree(step)
    (name,) = built()
    (tmp_path / name / "manifest.json").write_text("{")
    cpu.agree(step)


def test_threads_share_a_program(bench):
    def step(m):
        for _ in range(m.steps):
            work = m.xp.zeros_like(m.a)
            m.frozen(src=m.a, out=work)
            m.frozen(src=work, out=m.a)

    program, given, wanted = stencilgen.program(step), [bench.model() for _ in range(4)], []
    for number, model in enumerate(given):
        wanted.append(bench.model())
        model.steps = wanted[-1].steps = 200 + number
        step(wanted[-1])
    threads = [threading.Thread(target=program, args=(model,)) for model in given]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert models.described(given, {}) == models.described(wanted, {})


def test_a_copied_model_has_a_program_of_its_own():
    model = Counter()
    model.step()
    twin = copy.deepcopy(model)
    twin.step()
    assert (model.field.tolist(), twin.field.tolist()) == ([1, 1], [2, 2])


class Counter:
    def __init__(self):
        self.field, self.count = np.zeros(2), 0
        self.step = stencilgen.program(self.advance)

    def advance(self):
        self.count += 1
        self.field[:] = self.count


@pytest.mark.gpu
def test_new_scalars_and_swaps_make_no_new_cuda_graphs():
    from stencilgen.runtime.cuda.graphs import CudaGraph

    def step(m):
        m.axpy(m.a, m.b, m.dt)
        m.c[0] = m.dt
        m.a, m.b = m.b, m.a

    before = CudaGraph.instantiations
    models.Bench("dace:gpu").agree(step, *(setting(dt=float(n)) for n in range(10)))
    assert CudaGraph.instantiations - before == 2


@pytest.mark.gpu
def test_a_program_runs_on_the_current_stream():
    import cupy

    def step(m):
        for _ in range(m.steps):
            m.b[...] = m.b * 0.5 + m.a
        return float(m.b.max())

    with cupy.cuda.Stream(non_blocking=True):
        models.Bench("dace:gpu").agree(step, lambda m: m.a.fill(3), setting(steps=40))


def test_a_lazy_stencil_and_a_plain_one_can_take_each_others_place(bench):
    lazy = gtscript.lazy_stencil(bench.backend, models.axpy, strict=True, check_syntax=False)

    def step(m):
        m.axpy(m.a, m.b, m.dt)

    assert not in_python(bench.agree(step, setting(axpy=lazy), setting(dt=0.125)))


def test_a_subclass_of_a_frozen_stencil_keeps_its_own_call():
    class Twice(FrozenStencil):
        def __call__(self, **arguments):
            super().__call__(**arguments)
            super().__call__(**arguments)

    def count(q: Field[float]):
        with computation(PARALLEL), interval(...):
            q += 1.0

    twice, q = Twice(gtscript.stencil("dace:cpu", count), {"q": (0, 0, 0)}, (2, 2, 2)), np.zeros((2, 2, 2))
    stencilgen.program(lambda: twice(q=q))()
    assert (q == 2.0).all()
