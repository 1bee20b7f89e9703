"""What cannot be captured runs in Python, in order, and what cannot be a program is refused with its line."""

import contextlib
import functools
import importlib.util
import logging
import subprocess
import sys
import traceback

import numpy as np
import pytest

import stencilgen
from stencilgen.errors import ArgumentTypeError, CaptureError
from stencilgen.programs.running.activations import Activation
from tests.programs.models import INSIDE, in_python, setting, written


def exchange(m):
    m.a[0] = m.a[-2]
    m.log.insert(0, float(m.a.max()))
    m.a[-1] = m.a[1]


def test_callbacks_see_current_data_in_order(bench):
    def step(m):
        for n in range(m.steps):
            m.axpy(m.b, m.a)
            m.time += m.dt
            exchange(m)
            m.log.insert(0, (n, m.time))

    program = bench.agree(step, setting(steps=0), setting(steps=5), captured=False)
    assert len(in_python(program)) == 2
    assert program.report().count("compiled") == 0  # a lone small call or copy is faster without a plan


def test_a_callback_may_change_anything(bench):
    def meddle(m):
        exec("m.a, m.b = m.c, m.a; m.dt *= 2; m.config.damped ^= True; m.a[1] = 9")

    def step(m):
        m.axpy(m.a, m.b, m.dt)
        meddle(m)
        if m.config.damped:
            m.axpy(m.a, m.b, m.dt)

    bench.agree(step, *[lambda m: None] * 3, captured=False)


def test_local_arrays_and_scratch_reach_a_callback(bench):
    def step(m):
        work = m.xp.zeros_like(m.a)
        m.smooth(m.a, m.c, **INSIDE)
        m.axpy(m.c, work, **INSIDE)
        m.log.append((work.tolist(), m.c.tolist()))
        m.axpy(work, m.b)

    bench.agree(step, setup=lambda m: stencilgen.scratch(m.c), captured=False)


def test_logging(cpu, caplog):
    def step(m):
        m.a[...] = m.dt
        logging.getLogger("model").warning("largest %s", m.a.max())

    cpu.agree(step, captured=False)
    assert caplog.messages == ["largest 0.5"] * 2


def test_try_and_with_hold_captured_segments(cpu):
    def step(m):
        share = -1.0
        try:
            with contextlib.nullcontext():
                m.a[0] = m.dt
                share = 0.0
                share = 1 / float(m.a[0].max())
        except ZeroDivisionError:
            m.log.append(share)
        finally:
            m.b[0] = share

    assert "compiled" in cpu.agree(step, setting(dt=0.0), captured=False).report()


def test_a_bad_call_raises_as_it_would_at_its_own_line(cpu):
    def step(m):
        m.a[0] = 1.0
        m.smooth(m.a, m.b)
        m.a[1] = 2.0

    cpu.agree(step, captured=False)
    with pytest.raises(ValueError, match="Origin for field src too small") as caught:
        stencilgen.program(step)(cpu.model())
    assert "m.smooth(m.a, m.b)" in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_stencils_on_the_numpy_backend_are_called(cpu):
    model = cpu.model()
    model.use("numpy")
    wanted = model.b + 0.5 * model.a
    program = stencilgen.program(lambda: model.axpy(model.a, model.b))
    program()
    np.testing.assert_array_equal(model.b, wanted)
    assert "backend numpy" in program.report()
    assert written(program.plan()) == {"model_b"}


def test_a_plan_names_the_line_that_needs_python(cpu):
    with pytest.raises(CaptureError, match=r"test_callbacks.py:\d+:5: .*\n.*m.log.insert"):
        stencilgen.program(exchange).plan(cpu.model())


def test_what_cannot_be_a_program(cpu):
    def generator():
        yield

    namespace = {}
    exec(compile("def step(): pass", "<nowhere>", "exec"), namespace)
    with pytest.raises(CaptureError, match="source is not available"):
        stencilgen.program(namespace["step"])
    with pytest.raises(CaptureError, match=r"test_callbacks.py:\d+.*generator"):
        stencilgen.program(generator)
    for wrong in (3, print, cpu.model().smooth, functools.partial(len)):
        with pytest.raises(ArgumentTypeError, match="cannot be a program"):
            stencilgen.program(wrong)
    with pytest.raises(ArgumentTypeError, match="not a list"):
        stencilgen.scratch([1.0])
    with pytest.raises(ArgumentTypeError, match="missing a required argument"):
        stencilgen.program(exchange).plan()


def test_a_file_edited_after_its_import_is_not_believed(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def fill(q):\n    q[:] = 1.0\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def fill(q):\n    q[:] = 22.0\n")
    with pytest.raises(CaptureError, match="has changed"):
        stencilgen.program(module.fill)
    stencilgen.program(lambda q: module.fill(q))(field := np.zeros(2))
    assert field.tolist() == [1, 1]


def test_a_warm_start_imports_neither_dace_nor_sympy(tmp_path):
    script = tmp_path / "warm.py"
    script.write_text(
        "import sys, numpy, stencilgen\n"
        "step = stencilgen.program(lambda q: q * 2 + 1)\n"
        "print(step(numpy.ones(3)), 'dace' in sys.modules or 'sympy' in sys.modules)\n"
    )
    outputs = [
        subprocess.run([sys.executable, script], capture_output=True, text=True).stdout for _ in range(2)
    ]
    assert outputs == ["[3. 3. 3.] True\n", "[3. 3. 3.] False\n"]


def test_the_plan_of_a_latest_call_with_a_callback_is_refused_with_its_line(cpu):
    def step(m):
        m.a[...] = 1.0
        m.log.append(m.time)

    with pytest.raises(CaptureError, match=r"(?s)no place in a plan.*m\.log\.append"):
        cpu.agree(step, captured=False).plan()


def test_shapes_that_keep_changing_are_soon_built_no_more(built):
    def thin_out(x):
        for _ in range(40):
            x = np.delete(x, 0)
            x[:] = 0.5 * x * (1.0 - x) + 0.25
        return x

    x = np.linspace(0.0, 1.0, 100_000)
    np.testing.assert_allclose(stencilgen.program(thin_out)(x), thin_out(x), rtol=1e-14)
    assert 0 < len(built()) <= 8


def test_a_loop_that_leads_to_no_plan_runs_as_it_was_written(monkeypatch):
    def find(data):
        for place in range(len(data)):
            if data[place]:
                break
        else:
            place = None
        return place

    asked, needs = [], Activation.needs
    monkeypatch.setattr(Activation, "needs", lambda frame, n: asked.append(n) or needs(frame, n))
    program, data = stencilgen.program(find), (np.arange(9000) == 5000).astype(np.uint8)
    assert program(data) == 5000 and 256 < len(asked) < 270
    asked.clear()
    assert program(data[:5000]) is None and len(asked) == 2


def test_a_loop_keeps_its_plans_if_only_some_trips_have_one(interpreted):
    def run(u, marks):
        for mark in marks:
            if mark:
                u[1:] = 0.5 * (u[1:] + u[:-1]) - u[1:] * u[:-1]

    marks, program = (np.arange(1000) % 400 == 0).astype(np.uint8), stencilgen.program(run)
    program(np.ones(200_000), marks)
    assert program._functions.context.plans_run == 3
