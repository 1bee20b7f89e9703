"""Each optimisation happens where it should, and nowhere else."""

from dataclasses import replace

import density_current
import numpy as np
import pytest

import stencilgen
from stencilgen.compiler.hardware.machine import H100
from stencilgen.gtscript import Field
from stencilgen.ir.modes import Device
from stencilgen.ir.program import Role
from stencilgen.programs.planning.pipeline import plan_program
from tests.programs.models import INSIDE, WIDER, copies, in_python, kernels, smooth, stencil, written


def planned(bench, step, scratch=()):
    def setup(m):
        for name in scratch:
            stencilgen.scratch(getattr(m, name))

    program = bench.agree(step, lambda m: m.a.fill(0.5), setup=setup, ignoring=scratch)
    setup(model := bench.model())
    return program.plan(model)


def two_passes(m):
    m.smooth(m.a, m.c, **WIDER)
    m.smooth(m.c, m.b, **INSIDE)


def test_scratch_between_stencils_is_never_written(bench):
    plan = planned(bench, two_passes, scratch=["c"])
    assert kernels(plan) == [["smooth", "smooth"]]
    assert written(plan) == {"m_b"}


def test_an_array_that_is_not_scratch_is_written(bench):
    assert kernels(planned(bench, two_passes)) == [["smooth"], ["smooth"]]


def test_a_halo_that_the_producer_leaves_comes_from_memory(bench):
    def step(m):
        m.smooth(m.a, m.c, **INSIDE)
        m.smooth(m.c, m.b, **INSIDE)

    assert len(kernels(planned(bench, step, scratch=["c"]))) == 2


def test_an_input_that_is_read_sideways_is_not_overwritten_in_the_kernel(bench):
    def step(m):
        m.smooth(m.a, m.b, **INSIDE)
        m.axpy(m.b, m.a, **INSIDE)

    assert len(kernels(planned(bench, step))) == 2


def test_calls_on_different_numbers_of_levels_fuse(bench):
    def step(m):
        m.axpy(m.a, m.b, origin=(0, 0, 0), domain=(12, 11, 4))
        m.d[0] = 1.0
        m.accumulate(m.b, m.c)

    assert kernels(planned(bench, step)) == [["axpy", "accumulate"]]


def test_an_expression_is_one_kernel(bench):
    def step(m):
        m.b[1:-1] += (m.a[2:] - m.a[:-2]) * m.dt / 3

    plan = planned(bench, step)
    assert len(kernels(plan)) == 1
    assert written(plan) == {"m_b"}


def test_dead_work_is_dropped(bench):
    def step(m):
        m.smooth(m.a, m.b, **INSIDE)
        m.accumulate(m.a, m.xp.empty_like(m.a))
        m.a.sum()
        m.b[...] = m.dt

    plan = planned(bench, step)
    assert not kernels(plan)
    assert len(copies(plan)) == 1


def test_a_copy_that_a_stencil_updates_shrinks_to_the_halo(bench):
    def step(m):
        m.b[...] = m.a
        m.axpy(m.c, m.b, **WIDER)

    plan = planned(bench, step)
    assert kernels(plan) == [["copy", "axpy"]]
    assert sum(copy.target.size for copy in copies(plan)) == (12 * 11 - 10 * 9) * 6


def test_locals_whose_lives_do_not_overlap_share_memory(bench):
    def step(m):
        for _ in range(3):
            first, second = m.xp.zeros_like(m.a), m.xp.zeros_like(m.a)
            m.frozen(src=m.a, out=first)
            m.frozen(src=first, out=second)
            m.frozen(src=second, out=m.a)

    plan = planned(bench, step)
    made = [
        plan.program.buffers[slot] for slot in plan.slots() if plan.program.buffers[slot].role is Role.LOCAL
    ]
    assert (len(made), len({buffer.memory for buffer in made})) == (6, 2)


def test_adjacent_copies_become_one(bench):
    def step(m):
        m.b[4:6] = m.a[5:7]
        m.b[:2] = m.a[1:3]
        m.b[2:4] = m.a[3:5]

    assert [copy.target.shape for copy in copies(planned(bench, step))] == [(6, 11, 6)]


def test_copies_that_feed_each_other_keep_their_order(bench):
    def step(m):
        alias = m.a[1:]
        for n in range(3):
            alias[n] = m.a[n]

    assert len(copies(planned(bench, step))) == 3


def test_the_density_current_passes_its_check(bench):
    programs = []

    def wrap(step):
        programs.append(stencilgen.program(step))
        return programs[-1]

    density_current.check(bench.backend, wrap)
    assert not any(map(in_python, programs))


def test_division_by_a_constant_is_still_exact(bench):
    from stencilgen import gtscript, storage
    from stencilgen.gtscript import PARALLEL, Field, computation, interval

    @gtscript.stencil(backend=bench.backend)
    def divide(x: Field[float], a: Field[float], b: Field[float], c: Field[float]):
        with computation(PARALLEL), interval(...):
            a = x / 60.0  # noqa: F841
            b = x / -3.0  # noqa: F841
            c = x / 9.81  # noqa: F841

    rng = np.random.default_rng(0)
    values = rng.normal(size=(61, 40, 30)) * 10.0 ** rng.integers(-280, 300, (61, 40, 30))
    values[:8, 0, 0] = [0.0, -0.0, np.inf, -np.inf, np.nan, 60.0, 9.81, 1.7e308]
    values[:, 1] = 60.0 * rng.integers(1, 10**12, (61, 30))
    fields = [storage.from_array(values, backend=bench.backend) for _ in range(4)]
    divide(*fields)
    for field, divisor in zip(fields[1:], (60.0, -3.0, 9.81), strict=True):
        assert repr(field.tolist()) == repr((values / divisor).tolist())


def walled(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):  # noqa: F821
        out = src[1, 0, 0] - src[-1, 0, 0]
        with horizontal(region[I[0], :]):  # noqa: F821
            out = src[1, 0, 0]  # noqa: F841


def test_a_gpu_does_not_compute_a_result_again_in_its_readers_regions():
    def step(first, second, a, work, out):
        first(a, work, origin=(1, 1, 0), domain=(66, 66, 40))
        second(work, out, origin=(2, 2, 0), domain=(64, 64, 40))

    def planned_for_h100(reader):
        a, work, out = (np.zeros((68, 68, 40), order="F") for _ in range(3))
        stencils = (stencil(each, "dace:cpu") for each in (smooth, reader))
        arguments = (*stencils, a, stencilgen.scratch(work), out)
        captured, _ = stencilgen.program(step)._capture(arguments, {}, is_running=False)
        return kernels(plan_program(replace(captured.program, device=Device.GPU), target=H100))

    assert planned_for_h100(smooth) == [["smooth", "smooth"]]
    assert planned_for_h100(walled) == [["smooth"], ["walled"]]


@pytest.mark.gpu
@pytest.mark.parametrize(("side", "streams"), [(64, 2), (2048, 1)])
def test_a_gpus_large_kernels_take_turns(side, streams):
    import cupy

    def both(a, b):
        a *= a
        b *= b

    (graph,) = stencilgen.program(both).plan(cupy.ones((side, side)), cupy.ones((side, side + 1))).graphs()
    assert len({task.stream for task in graph.tasks}) == streams
