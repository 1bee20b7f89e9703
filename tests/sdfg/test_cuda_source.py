"""Without a GPU, CUDA is still generated, and compiled where nvcc is present."""

import shutil
import subprocess

import numpy as np
import pytest
import workloads

from stencilgen import gtscript
from stencilgen.building import graphs
from stencilgen.building.toolchain.nvrtc import compile_options
from stencilgen.compiler import pipeline
from stencilgen.compiler.hardware.machine import H100
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.layout import Layout
from stencilgen.compiler.schedule.lowered import Target
from stencilgen.ir.sizes import OPEN_DOMAIN
from stencilgen.sdfg.generation import generate_gpu_program


def program(name, order=(2, 1, 0), domain=OPEN_DOMAIN, chosen=None):
    stencil = gtscript.stencil("dace:gpu", workloads.WORKLOADS[name].definition)._defined.interface.stencil
    target = Target(H100, order, False, domain, chosen or Choices())
    return generate_gpu_program(
        graphs.stencil_graph(pipeline.lower(stencil, target), Layout(order, ()), None)
    )


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_each_workload_is_one_launch_with_its_temporaries_on_chip(name):
    (launch,) = program(name).launches
    assert launch.scratch == {}
    assert (launch.shared_bytes[1] > 0) == (name in ("vadv", "pressure_gradient"))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_compiles_the_workloads(tmp_path):
    order = (0, 1, 2)  # tests/gpu/test_nvrtc.py compiles the opposite one
    (tmp_path / "all.cu").write_text("\n".join(program(name, order).source for name in workloads.WORKLOADS))
    command = ["nvcc", "--cubin", *compile_options("90", strict=False), "all.cu", "-o", "all.cubin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert b"pressure_gradient" in (tmp_path / "all.cubin").read_bytes()


@pytest.mark.parametrize("name", ["rain", "pressure_gradient"])
@pytest.mark.parametrize(
    "chosen",
    [Choices(threads=(32, 16), level_threads=4), Choices(threads=(64, 16)), Choices(level_threads=32)],
)
def test_no_choices_make_a_block_too_large(name, chosen):
    (launch,) = program(name, domain=(48, 48, 80), chosen=chosen).launches
    assert 512 < launch.threads <= 1024


def test_a_2d_field_is_loaded_once_for_a_whole_column():
    source = program("pressure_gradient").source
    assert source.count(" rdx[") == 1
    assert source.index(" rdx[") < source.rindex("for (Index chunk")


def test_float32_stays_float32():
    def decay(q: gtscript.Field[np.float32], out: gtscript.Field[np.float32], dt: np.float32):
        with computation(PARALLEL), interval(...):  # noqa: F821
            out = 0.5 * q**1.5 * exp(-dt * q) + sqrt(K + 1)  # noqa: F821, F841

    stencil = gtscript.stencil("dace:gpu", decay, literal_float_precision=32)
    source = generate_gpu_program(stencil.to_sdfg()).source
    assert "double" not in source
    assert "0.5f" in source
