"""What is missing is named."""

import os
import subprocess
import sys

import pytest

from stencilgen.building.toolchain.nvrtc import nvrtc_version
from stencilgen.errors import BuildError, DeviceError
from stencilgen.runtime.cuda import graphs


def error_of(script, **environment):
    script += "\nfrom stencilgen import storage\nstorage.zeros((2, 2, 2), backend='dace:gpu')"
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 1
    return done.stderr


def test_without_cupy():
    assert "DeviceError: the GPU backends need CuPy" in error_of("import sys; sys.modules['cupy'] = None")


@pytest.mark.gpu(real=True)
def test_without_a_device():
    assert "DeviceError: no GPU can be used" in error_of("", CUDA_VISIBLE_DEVICES="")


def test_without_nvrtc(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy_backends.cuda.libs", None)
    with pytest.raises(BuildError, match=r"(?s)NVRTC.*cannot be loaded.*stencilgen\[cuda12\]"):
        nvrtc_version()


def test_without_cuda_bindings(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(DeviceError, match=r"(?s)need cuda-bindings.*stencilgen\[cuda12\]"):
        graphs.driver.__wrapped__()
