"""A bundle that is built where no GPU can be seen, and then run on a simulated one or on a real one."""

import ctypes.util
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.runtime import cuda
from tests.aot import kernels, test_states
from tests.aot.conftest import FORTRAN, ROOT, C, needs, once, run

HERE = Path(__file__).parent
PATHS = [str(ROOT), str(ROOT / "benchmarks"), *filter(None, [os.environ.get("PYTHONPATH")])]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def bundle_for(target):
    def build(folder):
        command = [sys.executable, "-m", "stencilgen", "compile", HERE / "kernels.py", "--out", folder]
        command += ["--name", "on_gpu", "--backend", "dace:gpu", "--target", target, "--layout", "KJI"]
        run(command, ROOT, CUDA_VISIBLE_DEVICES="", PYTHONPATH=os.pathsep.join(PATHS))

    return once(target, build)


def build_driver(folder):
    """Each kernel gets a namespace, since their functions may have the same names."""
    source, parts, rows = bundle_for("sm_90") / "src", [], []
    for path in sorted(source.glob("*.cu")):
        text = re.sub(r'(?m)^extern "C" |^extern __shared__.*|^#(?!pragma).*', "", path.read_text())
        parts.append(f"namespace {path.stem} {{\n{text}}}")
        for name in re.findall(r"(?m)^__global__.*? (?!__)(\w+)\(", text):
            rows.append(f'{{"{path.with_suffix(".cubin")}", "{name}", launcher({path.stem}::{name})}}')
    folder.mkdir()
    (folder / "kernels.h").write_text("\n".join([*parts, f"Kernel kernels[] = {{{', '.join(rows)}}};\n"]))
    flags = [
        "-shared",
        "-cudart=none",
        "-std=c++17",
        "-Xcompiler=-fPIC,-w,-O0,-fcf-protection=none",
        "-I.",
        f"-I{source}/include",
    ]
    run(["nvcc", *flags, HERE / "simulated/driver.cpp", "-o", "libcuda.so.1"], folder)


def simulated():
    """A bundle, and the environment to run it in."""
    paths = os.pathsep.join([str(HERE / "simulated"), *PATHS])
    return bundle_for("sm_90"), {"LD_LIBRARY_PATH": str(once("driver", build_driver)), "PYTHONPATH": paths}


def real():
    return bundle_for(f"sm_{cuda.current_gpu().architecture}"), {"PYTHONPATH": os.pathsep.join(PATHS)}


on_both = pytest.mark.parametrize(
    "gpu", [pytest.param(simulated, marks=needs_nvcc), pytest.param(real, marks=pytest.mark.gpu(real=True))]
)


def link(folder, language, cwd, stem="main"):
    """With no library of CUDA's."""
    run([*C, "-c", HERE / "device.c"], cwd)
    first = [*C, "-pthread"] if language == "c" else [*FORTRAN, folder / "include/on_gpu.f90"]
    flags = [f"-I{folder}/include", f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", "-lon_gpu", "-ldl"]
    run([*first, HERE / f"{stem}.{language}", "device.o", *flags, "-o", "main"], cwd)
    return cwd / "main"


@on_both
def test_python_gets_numpys_results(gpu, tmp_path):
    folder, variables = gpu()
    assert run([sys.executable, HERE / "main.py", folder], tmp_path, **variables).split()[:1] == ["36"]


@on_both
@pytest.mark.parametrize("language", ["c", pytest.param("f90", marks=needs("gfortran"))])
def test_c_and_fortran_pass_device_pointers_and_a_stream(gpu, language, tmp_path):
    folder, variables = gpu()
    output = run([link(folder, language, tmp_path)], tmp_path, **variables)
    assert output.startswith("1 Field 'q' is not in GPU memory") == (language == "c")
    smooth = gtscript.stencil("numpy", kernels.smooth)
    q = (np.arange(224.0) ** 2 % 17).reshape((8, 7, 4), order="F")
    smooth(q, out := np.zeros_like(q), 0.5, origin=(1, 1, 0))
    smooth(out, out, 0.25, origin=(1, 1, 0))
    np.testing.assert_array_equal(np.fromfile(tmp_path / "out.bin"), out.ravel(order="F"))


@on_both
def test_c_makes_states_and_runs_a_program(gpu, tmp_path):
    folder, variables = gpu()
    printed = run([link(folder, "c", tmp_path, "program")], tmp_path, **variables)
    models, wanted = [test_states.Model(gain=np.float32(0.5 * n)) for n in range(10)], []
    for call in range(2):
        for n, model in enumerate(models):
            model.dt = 1.0 + call + n % 2
            wanted += [*model.step(), model.time, model.q[4, 2, 1]]
    assert list(map(float.fromhex, printed.split())) == wanted


@needs_nvcc
@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ({"SIMULATED_GPUS": "0"}, 4, "CUDA failed while starting"),
        ({"SIMULATED_MAJOR": "8"}, 4, "This bundle was built for sm_90, and this GPU is sm_80"),
        ({"SIMULATED_MEMORY": "0"}, 2, "CUDA failed while allocating scratch"),
    ],
)
def test_a_gpu_that_cannot_run_a_call_is_reported(fault, status, message, tmp_path):
    folder, variables = simulated()
    assert f"{status} {message}" in run([link(folder, "c", tmp_path)], tmp_path, 1, **variables, **fault)
    in_python = run([sys.executable, HERE / "main.py", folder], tmp_path, 1, **variables, **fault)
    assert f"DeviceError: {message}" in in_python


@needs_nvcc
@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="there is a driver")
def test_a_missing_driver_is_reported(tmp_path):
    program = link(bundle_for("sm_90"), "c", tmp_path)
    assert run([program], tmp_path, 1, LD_LIBRARY_PATH="").startswith("4 no GPU can be used")
