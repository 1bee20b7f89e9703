"""What frameworks write round their stencils: `try`, `with`, `raise`, `exec_info`, timers and wrappers."""

import contextlib
import dataclasses
import logging
import time
import traceback
import typing
from types import SimpleNamespace

import numpy as np
import pytest

import stencilgen
from stencilgen import gtscript
from stencilgen.errors import CheckError
from stencilgen.gtscript import Field
from stencilgen.programs.running import sites
from tests.distributed.ranks import succeed
from tests.programs.models import DOMAIN, INSIDE, ORIGIN, in_python, kernels, setting, smooth, stencil
from tests.random_programs.pauses import pausing


def again(m):
    pass


def peak(value):
    def change(m):
        m.a[...] = value

    return change


class Quantity:
    def __init__(self, data):
        self._data = data

    @property
    def dims(self):
        return "ijk"


class Wrapped:
    """The one function through which a framework calls every stencil."""

    def __init__(self, inner, names, exec_info):
        self.inner, self.names, self.exec_info = inner, names, exec_info
        self.placement = {"_origin_": {"_all_": ORIGIN}, "_domain_": DOMAIN}

    def __call__(self, *args, **kwargs):
        args = list(args)
        for at, each in enumerate(args):
            try:
                each.dims  # noqa: B018
                args[at] = each._data
            except AttributeError:
                pass
        for name, each in kwargs.items():
            if hasattr(each, "dims"):
                kwargs[name] = each._data
        named = dict(zip(self.names, args, strict=False))
        self.inner.run(**named, **kwargs, **self.placement, exec_info=self.exec_info)


def test_calls_fuse_through_a_wrapper(cpu):
    def step(axpy, a, b, c):
        axpy(a, b, 2.0)
        axpy(b, y=c, rate=0.5)

    m, info = cpu.model(), {}
    axpy, expected = Wrapped(m.axpy, ("x", "y", "rate"), info), m.c.copy()
    expected[2:10, 2:9] += 0.5 * (m.b + 2.0 * m.a)[2:10, 2:9]
    program = stencilgen.program(step)
    program(axpy, m.a, Quantity(m.b), Quantity(m.c))
    assert kernels(program.plan()) == [["axpy", "axpy"]]
    assert (m.c == expected).all()
    assert info["origin"] is axpy.placement["_origin_"] and info["domain"] == DOMAIN
    assert info["run_start_time"] < info["run_end_time"] and "call_start_time" not in info


def test_exec_info_describes_the_call_that_came_last(cpu):
    def step(m, info):
        for _ in range(m.steps):
            m.frozen(src=m.a, out=m.b, exec_info=info)
        if m.a.max() > 1:
            m.axpy(m.a, m.c, origin=(1, 1, 1), exec_info=info)

    program, m = stencilgen.program(step), cpu.model()
    for m.steps, value in ((0, 0.0), (2, 0.0), (2, 2.0), (0, 2.0)):
        m.a[...] = value
        got, wanted, before = {}, {}, time.perf_counter()
        program(m, got)
        stamps = [stamp for key, stamp in got.items() if key.endswith("_time")]
        step(m, wanted)
        assert got.keys() == wanted.keys()
        assert all(got[key] == wanted[key] for key in got if not key.endswith("_time"))
        assert all(before < stamp < wanted["call_start_time"] for stamp in stamps)
    assert not in_python(program)


def test_exec_info_that_is_read_or_keeps_totals_is_filled_in_time(cpu):
    def step(m, info):
        m.axpy(m.a, m.b, **INSIDE, exec_info=info)
        first = info["domain"]
        m.axpy(m.b, m.c, exec_info=info)
        return first

    m, program, info = cpu.model(), stencilgen.program(step), {"__aggregate_data": True}
    assert program(m, {}) == program(m, info) == DOMAIN
    assert info[type(m.axpy).__name__]["ncalls"] == 2
    assert "`exec_info` has `__aggregate_data`" in in_python(program)[0]


def test_handlers_take_what_is_sure_to_be_raised(cpu):
    def lookup(m):
        try:
            return m.table["rate"]
        except (IndexError, KeyError):
            m.time += 1
        raise LookupError("no rate")

    def step(m):
        try:
            m.a[0] = 1.0
            rate = lookup(m)
        except ZeroDivisionError:
            rate = 1.0
        except LookupError:
            rate = 2.0
        else:
            rate *= 3
        finally:
            m.a[1] = 5.0
        with contextlib.suppress(AttributeError, IndexError):
            rate += m.log[0]
            rate += m.config.extra
        m.b[...] = rate

    changes = setting(table={"rate": 4.0}), setting(log=[1.0]), setting(config=SimpleNamespace(extra=7.0))
    cpu.agree(step, *changes, setting(table={}), setup=setting(table={}))


def test_finally_runs_on_every_way_out(cpu):
    def part(m):
        for n in (0, 1, 2):
            try:
                if m.a.max() > 2 + n:
                    continue
                if m.a.max() > 1:
                    break
                m.b[n] = 7.0
            finally:
                m.time += 1
        try:
            if m.a.max() > 3:
                return 1.0
            return 2.0
        finally:
            m.dt *= 2

    cpu.agree(lambda m: part(m), peak(1.5), peak(2.5), peak(9.0))


def test_an_error_in_the_running_program_reaches_its_handler_and_its_finally(cpu):
    def divide(m):
        try:
            m.dt = 1 / float(m.a.max())
        finally:
            m.time += 1

    def step(m):
        try:
            m.dt = 2 / float(m.a.max())
        except ArithmeticError:
            m.time += 10
        divide(m)

    program = cpu.agree(step, peak(0.0), captured=False)
    assert all("`truediv` may raise, and the `try` at" in line for line in in_python(program))


def gather(q: Field[float], at: Field[np.int64], out: Field[float]):
    with computation(PARALLEL), interval(...):  # noqa: F821
        out = q[0, 0, at]  # noqa: F841


def test_a_stray_index_reaches_its_handler(cpu):
    def step(call, q, at, out):
        try:
            call(q, at, out)
        except CheckError:
            return "caught"

    m = cpu.model()
    at = np.full_like(m.a, 99, np.int64)
    assert stencilgen.program(step)(stencil(gather, "dace:cpu"), m.a, at, m.b) == "caught"


def test_raise_and_assert_on_data(cpu):
    def check(m, limit):
        if (top := m.a.max()) > limit:
            m.time = -1.0
            raise ValueError(f"{top:.1f} is above {limit}")

    def step(m):
        for n in range(m.steps):
            m.a[...] *= 2
            m.time += m.dt
            check(m, 100)
            if m.a.min() < 0:
                raise ArithmeticError(n)

    program = cpu.agree(step, peak(30.0), peak(-1.0), peak(1.0))
    m = cpu.model()
    m.a[...] = 90
    with pytest.raises(ValueError, match=r"180\.0 is above 100") as caught:
        program(m)
    assert traceback.extract_tb(caught.tb)[-1].line.startswith("raise ValueError")

    @stencilgen.program
    def asserting(a):
        a[0] = 2 * a[1]
        assert a.max() < 1, f"too large: {a.max()}"
        a[1] = 0.25

    with pytest.raises(AssertionError, match=r"too large: 6\.0"):
        asserting(a := np.array([0.0, 3.0]))
    asserting(b := np.array([0.0, 0.125]))
    assert (a.tolist(), b.tolist(), in_python(asserting)) == ([6.0, 3.0], [0.25, 0.25], [])


def test_an_attribute_error_on_data_is_still_caught_by_getattr(cpu):
    class Lazy:
        def __init__(self, m):
            self.m = m

        @property
        def rate(self):
            if self.m.a.max() > 1:
                raise AttributeError("rate")
            return 1.0

    def step(m):
        m.b[...] = getattr(Lazy(m), "rate", 2.0)

    cpu.agree(step, peak(5.0), captured=False)


class Timer:
    def __init__(self, enabled):
        self.enabled, self.seconds = enabled, 0.0

    def add(self, sign):
        if self.enabled:
            self.seconds += sign * time.perf_counter()

    def clock(self):
        def unchanged(function):
            return function

        class Clock:
            def __init__(self, timer):
                self.timer = timer

            @unchanged
            def __enter__(self):
                self.timer.add(-1)

            def __exit__(self, *exception):
                self.timer.add(1)

        return Clock(self)

    @contextlib.contextmanager
    def section(self):
        self.add(-1)
        try:
            yield 2.0
        finally:
            self.add(1)


def test_a_timer_that_is_off_leaves_no_trace(cpu):
    def step(m, timer):
        with timer.clock():
            m.axpy(m.a, m.b)
        with timer.section() as rate, contextlib.nullcontext(m.c) as target:
            m.axpy(m.b, target, rate)
            m.dt = 1 / float(m.c.max())

    program, timer, m, expected = stencilgen.program(step), Timer(False), cpu.model(), cpu.model()
    program(m, timer)
    assert kernels(program.plan()) == [["axpy", "axpy"]]
    timer.enabled = True
    program(m, timer)
    assert timer.seconds > 0
    assert all("it reads the clock" in line for line in in_python(program))
    for _ in range(2):
        step(expected, timer)
    assert (m.c == expected.c).all() and m.dt == expected.dt


class Doubled:
    def __init__(self, m):
        self.m = m

    def __enter__(self):
        self.m.dt *= 2
        return self.m.dt

    def __exit__(self, kind, error, trace):
        self.m.dt /= 2
        return kind is ZeroDivisionError


def test_a_context_manager_acts_on_every_way_out(cpu):
    def part(m):
        with Doubled(m) as dt:
            m.b[...] = dt
            if m.a.max() > 1:
                return m.dt
            m.b[0] = 0.0
        return m.dt

    def swallowing(m):
        with Doubled(m):
            m.time = 1 / float(m.a.max())

    cpu.agree(part, peak(2.0))
    cpu.agree(swallowing, peak(0.0), captured=False)


def test_a_context_manager_may_swallow_an_error_and_do_nothing_else(cpu):
    class Forgiving:
        def __enter__(self):
            pass

        def __exit__(self, kind, error, trace):
            return kind is ZeroDivisionError

    def step(m):
        with Forgiving():
            m.time = 1 / float(m.a.max())

    cpu.agree(step, peak(0.0), captured=False)


def test_python_enters_a_with_whose_loop_may_be_long(cpu):
    def step(m):
        with Doubled(m):
            for _ in range(m.steps):
                m.a[...] = m.dt
                m.time += m.dt

    with pausing(lambda n: True):
        cpu.agree(step)
        program = cpu.agree(step, setup=setting(steps=20), captured=False)
    assert "Python could not take over within the `with`" in in_python(program)[0]


def marked(iterable):
    """Marks a loop for some other tool."""
    yield from iterable


@pytest.mark.parametrize("interrupts", [False, True])
def test_loops_with_else(cpu, interrupts):
    def step(m):
        last = -1
        for n in marked(range(m.steps)):
            last = n
            m.a[...] *= 2
            if m.a.max() > 20:
                break
        else:
            for _ in range(m.steps):
                m.time += last
                m.b[...] = m.time
        while m.a.max() > 1:
            m.a[...] *= 0.5
            if m.dt > 1:
                break
        else:
            m.time += 100

    with pausing(lambda n: interrupts):
        cpu.agree(step, peak(9.0), setting(steps=0), setting(dt=2.0, steps=2), again)


def test_a_loop_may_not_change_the_items_to_come(cpu):
    def step(m):
        rates = [1.0, 2.0, 3.0]
        for at, rate in enumerate(rates):
            rates[(at + 1) % 3] = 10 * rate
            m.a[at] = rate

    cpu.agree(step, captured=False)


@dataclasses.dataclass
class Settings:
    rate: float = 0.5


def test_builtins_and_tests_of_type(cpu):
    first, second = lambda: 1.0, lambda: 2.0

    def step(m):
        made = [np.full_like(m.a, n) for n in (1.0, 2.0)]
        made.insert(0, made.pop())
        options = {"rate": m.settings.__getattribute__("rate"), "other": 3.0}
        options.setdefault("more", options.pop("other") + options.pop("absent", second() - first()))
        tests = (
            dataclasses.is_dataclass(m.settings),
            type(m.a) is np.ndarray and type(m.dt) is float,
            isinstance(m.dt, int | float) and issubclass(type(m.steps), int),
            callable(m.axpy) and not callable(m.a) and np.isscalar(m.dt),
            "more" in options.keys() and hasattr(m.a, "strides") and not hasattr(m.dt, "dims"),  # noqa: SIM118
            any(each.max() > 1 for each in (m.a, m.b)),
            all(each.max() > 1 for each in made),
        )
        m.b[0] = np.power(typing.cast(float, options["rate"]), 3, dtype=np.float32) + options["more"]
        m.c[...] = tuple(np.ones_like(each) for each in made)[1]
        return tests, made

    cpu.agree(step, peak(3.0), setup=setting(settings=Settings()))


def test_a_logger_is_a_callback_only_while_its_level_is_on(cpu, caplog):
    log = logging.getLogger("model.quiet")

    def step(m):
        m.a[...] = m.dt
        log.info("dt is %s", m.dt)

    program = cpu.agree(step)
    with caplog.at_level(logging.INFO, log.name):
        program(cpu.model())
    assert caplog.messages == ["dt is 0.5"]
    assert "it logs at the level INFO" in in_python(program)[0]


RANKS = """
import numpy as np
import stencilgen
from mpi4py import MPI

@stencilgen.program
def step(a, comm):
    if MPI.COMM_WORLD.Get_rank() == 0:
        a[0] = -1.0
    a[1], a[2], a[3] = comm.rank, comm.size, comm.Get_size()

rank = MPI.COMM_WORLD.rank
for comm, expected in (MPI.COMM_WORLD, [rank, 2, 2]), (MPI.COMM_SELF, [0, 1, 1]):
    step(a := np.zeros(4), comm)
    assert a.tolist() == [rank - 1, *expected], a
    step.plan()
"""


def test_a_communicator_gives_its_rank_and_size_within_a_plan(tmp_path):
    (script := tmp_path / "model.py").write_text(RANKS)
    succeed(2, script)


def test_a_wrapper_with_a_callback_has_variants_for_each_stencil(cpu, monkeypatch):
    def launch(m, call):
        m.log.append(None)
        call(m.a, m.b, **INSIDE)
        m.b[0] = 1.0

    def step(m, calls):
        for call in calls:
            launch(m, call)

    monkeypatch.setattr(sites, "_MOST_VARIANTS", 3)
    monkeypatch.setattr(sites.SegmentSite, "_is_worth_compiling", lambda site, captured: False)
    m, program = cpu.model(), stencilgen.program(step)
    plain = [gtscript.stencil("dace:cpu", smooth, name=f"smooth_{n}") for n in range(4)]
    for _ in range(2):
        program(m, plain)
    assert "changes too often" not in program.report()
    assert max(len(site.variants) for site in program._functions.sites()) == 4


def test_a_lone_step_in_a_loop_gets_a_plan_only_if_it_is_large():
    def step(a, log):
        for n in range(2):
            a[...] = n
            log.insert(n, a[0].item())

    for size, is_compiled in ((2**10, False), (2**21, True)):
        program, log = stencilgen.program(step), []
        program(np.empty(size), log)
        assert log == [0.0, 1.0] and ("compiled" in program.report()) == is_compiled


def test_a_statement_that_was_long_left_to_python_is_captured_once_it_can_be(cpu):
    def step(m):
        m.c[...] = 0.0
        m.log.append(None)
        if m.config.damped:
            m.a[...] = m.dt
        else:
            m.log.append(None)

    m, program = cpu.model(), stencilgen.program(step)
    # The assignment gets a plan at once, and the whole `if` another when its guards are asked again.
    for m.config.damped, plans in ((False, 1), (True, 3)):
        for _ in range(40):
            program(m)
        assert program.report().count("compiled") == plans
    assert (m.a == 0.5).all()


def test_a_function_that_never_leads_to_a_plan_runs_without_hooks(cpu):
    def exchange(m):
        m.log.append("<frame>" in m.variables())

    def step(m):
        m.a[0] = 1.0
        exchange(m)

    m, program = cpu.model(), stencilgen.program(step)
    m.variables = eval("lambda: __import__('sys')._getframe(1).f_locals")
    for _ in range(40):
        program(m)
    assert [n for n, is_hooked in enumerate(m.log, 1) if is_hooked] == [*range(1, 17), 32]


def test_a_wrappers_origins_and_names_are_guarded(cpu):
    def step(axpy, a, b):
        axpy(a, b, 2.0)

    m, expected, program = cpu.model(), cpu.model(), stencilgen.program(step)
    axpy = Wrapped(m.axpy, (), None)
    for origin, fields in ((ORIGIN, "xy"), ((1, 1, 0), "xy"), ((1, 1, 0), "yx")):
        axpy.names = (*fields, "rate")
        axpy.placement["_origin_"]["_all_"] = origin
        program(axpy, m.a, m.b)
        step(axpy, expected.a, expected.b)
        assert (m.a == expected.a).all() and (m.b == expected.b).all()


def test_a_property_that_is_read_again_follows_its_attributes():
    class Quantity:
        def __init__(self, value):
            self._metadata = SimpleNamespace(value=value)

        @property
        def value(self):
            """Only passes an attribute on."""
            return self._metadata.value

    def step(a, first, second):
        a[0] = first.value
        a[1] = first.value
        first._metadata.value = 5.0
        a[2] = first.value
        first._metadata = second._metadata
        a[3] = first.value

    a, program = np.zeros(4), stencilgen.program(step)
    for value in (1.0, 2.0):
        program(a, Quantity(value), Quantity(7.0))
        assert a.tolist() == [value, value, 5.0, 7.0]
    assert not in_python(program)
    Quantity.value = property(lambda self: 9.0)
    program(a, Quantity(1.0), Quantity(7.0))
    assert a.tolist() == [9.0] * 4


def test_a_long_name_keeps_its_first_and_its_last_words():
    def step(core):
        core.acoustic_dynamics.shallow_water_solver.work_flux[...] = 0.0

    solver = SimpleNamespace(work_flux=np.ones(3))
    core = SimpleNamespace(acoustic_dynamics=SimpleNamespace(shallow_water_solver=solver))
    assert "given core_shallow_water_solver_work_flux:" in str(stencilgen.program(step).plan(core))
