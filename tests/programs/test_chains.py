# ruff: noqa: F821, F841
"""Kernels that run level by level in a chain leave the same bits as those that run one after another."""

import functools

import numpy as np
import pytest

import stencilgen
from stencilgen.errors import CheckError
from stencilgen.gtscript import Field
from stencilgen.ir.launches import Launch
from tests.programs.models import accumulate, in_python, smooth, stencil, works

SHAPE, DOMAIN = (14, 11, 13), (10, 7, 10)


def mirror(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(1, None), horizontal(region[:, J[0]]):
        out = src[0, 3, 0]


def lapse(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = 0.5 * (out + src[1, 0, 1])


def look_up(src: Field[float], out: Field[float]):
    with computation(PARALLEL), interval(...):
        out = src[0, 0, int32(100.0 * src)]


class Calls:
    def __init__(self, backend):
        definitions = (smooth, mirror, lapse, look_up, accumulate)
        self.stencils = {each.__name__: stencil(each, backend) for each in definitions}

    def __call__(self, name, src, out, level=1):
        self.stencils[name](src, out, origin=(2, 2, level), domain=DOMAIN)

    def relax(self, a, b, level=1):
        """Four calls that cannot fuse, since each reads the neighbours of what the last has written."""
        for _ in range(2):
            self("smooth", a, b, level)
            self("smooth", b, a, level)


def arrays(order="F"):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.random(SHAPE), order=order) for _ in range(3)]


def chains(step, order="F"):
    """Checks the program against its function, and returns the length of each of its chains."""
    program, found, expected = stencilgen.program(step), arrays(order), arrays(order)
    program(Calls("dace:cpu"), *found)
    step(Calls("numpy"), *expected)
    np.testing.assert_array_equal(found, expected)
    assert not in_python(program), program.report()
    return lengths(program.plan())


def lengths(plan):
    links = [work.link for work in works(plan) if isinstance(work, Launch) and work.link]
    ends = [number for number, link in enumerate(links, 1) if link.is_last]
    return np.diff([0, *ends]).tolist()


def on_several_levels(call, a, b, c):
    call("lapse", c, a)
    call.relax(a, b)
    call("mirror", a, a)
    call.relax(a, b, level=3)


@pytest.mark.parametrize("threads", [1, 2, 3, 40])
def test_any_number_of_threads_runs_a_chain(threads, monkeypatch):
    """Forty are too many for the levels, so they take one kernel at a time."""
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    assert chains(on_several_levels) == [10]


def test_a_chain_ends_before_a_kernel_reads_another_level_of_its_results():
    def step(call, a, b, c):
        call.relax(a, b)
        call.relax(a, b)
        call("lapse", a, c)
        call.relax(c, b)
        call.relax(c, b)

    assert chains(step) == [8, 9]


def test_a_chain_ends_before_a_kernel_overwrites_what_was_read_on_another_level():
    def step(call, a, b, c):
        call("lapse", c, a)
        call.relax(a, b)
        call.relax(a, b)
        call.relax(a, c)

    assert chains(step) == [9]


def planned(step, order="F"):
    return lengths(stencilgen.program(step).plan(Calls("dace:cpu"), *arrays(order)))


def test_views_of_one_array_at_different_levels_end_a_chain():
    def step(call, a, b, c):
        call.relax(a, b)
        call.relax(a, b)
        call.relax(a[:, :, 1:], c)

    assert planned(step) == [8]


def test_sweeps_and_copies_lie_between_chains():
    def step(call, a, b, c):
        call.relax(a, b)
        call.relax(a, b)
        c[0] = a[2]
        call.relax(c, b)
        call.relax(c, b)
        call("smooth", c, b)
        call("accumulate", b, a)
        call.relax(a, b)

    assert planned(step) == [8, 8]


def test_short_runs_and_arrays_whose_levels_interleave_get_no_chain():
    def short(call, a, b, c):
        call.relax(a, b)

    assert planned(short) == []
    assert planned(on_several_levels, order="C") == []


def test_no_kernel_runs_after_a_fault():
    def step(call, a, b, c):
        call("look_up", b, c)
        call.relax(a, b)
        call.relax(a, b)

    a, b, c = arrays()
    with pytest.raises(CheckError):
        stencilgen.program(step)(Calls("dace:cpu"), a, b, c)
    np.testing.assert_array_equal(a, arrays()[0])


def test_a_profile_gives_each_kernel_of_a_chain_its_own_time():
    program, calls = stencilgen.program(on_several_levels), Calls("dace:cpu")
    with stencilgen.profile() as profile:
        program(calls, *arrays())
    counts = {}
    for kernel in profile.kernels:
        counts[kernel.name] = counts.get(kernel.name, 0) + kernel.calls
    assert counts == {"smooth": 8, "mirror": 1, "lapse": 1}


def test_a_bundle_runs_the_same_kernels_without_a_chain(tmp_path):
    calls = Calls("dace:cpu")

    def step(a, b):
        calls.relax(a, b)
        calls.relax(a, b)

    found, expected = arrays()[:2], arrays()[:2]
    program = stencilgen.program(step)
    assert lengths(program.plan(*found)) == [8]
    stencilgen.compile({"step": functools.partial(program, *found)}, tmp_path / "out")
    stencilgen.load(tmp_path / "out").step(*found)
    step(*expected)
    np.testing.assert_array_equal(found, expected)
