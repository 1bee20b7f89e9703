"""NVRTC compiles the GPU code. It needs no GPU for that, so CI runs these tests."""

import pytest
from workloads import WORKLOADS

from stencilgen import gtscript
from stencilgen.building.toolchain.nvrtc import compile_cubin, nvrtc_version
from stencilgen.errors import BuildError
from stencilgen.runtime.plans.gpu_loops import helper_source
from stencilgen.sdfg.generation import generate_gpu_program
from tests.random_stencils.case import generate
from tests.random_stencils.check import imported
from tests.random_stencils.hooks import varied_schedule
from tests.sdfg.test_cuda_source import program


@pytest.fixture(autouse=True)
def nvrtc():
    try:
        nvrtc_version()
    except BuildError:
        pytest.skip("needs NVRTC")


def assert_compiles(program):
    cubin = compile_cubin(program.source, "90", strict=False)
    assert program.launches
    for launch in program.launches:
        assert launch.function.encode() in cubin


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_compiles(name):
    assert_compiles(program(name))


@pytest.mark.filterwarnings("ignore:(?s).*may be uninitialized")
@pytest.mark.parametrize("seed", range(8))
def test_a_random_stencil_compiles(seed):
    with imported(generate(seed).source) as module, varied_schedule(seed, "dace:gpu"):
        stencil = gtscript.stencil("dace:gpu", module.definition, check=seed % 3 == 0, **module.OPTIONS)
        assert_compiles(generate_gpu_program(stencil.to_sdfg()))


def test_the_plan_machines_kernels_compile():
    assert b"sg_advance" in compile_cubin(helper_source(), "90", strict=True)


def test_a_kernel_of_a_small_loop_compiles():
    assert_compiles(program("rain").indirect())
