"""Fixtures that every test may use: `backend` and `run`, and a build cache of the test run's own."""

import functools
import os
import re
import shutil
import tempfile

import numpy as np
import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu(real=False): needs CuPy and a GPU, or else the simulated one")
    # Threads that spin while they wait would starve the other workers.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # The workers leave no core idle, and most stencils that a test could guess at belong to other tests.
    os.environ["STENCILGEN_BUILD_AHEAD"] = "0"
    # xdist starts its workers later, so they inherit the folder.
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="stencilgen-tests-")
        os.environ["STENCILGEN_CACHE"] = folder
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@functools.cache
def has_gpu(real=False):
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0 and not (real and "simulated" in cupy.__version__)
    except (ImportError, RuntimeError):
        return False


def pytest_collection_modifyitems(items):
    for item in items:
        if not all(has_gpu(**mark.kwargs) for mark in item.iter_markers("gpu")):
            item.add_marker(pytest.mark.skip(reason="needs CuPy and a GPU"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_required((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_required((yield))


def _fail_if_required(report):
    """Turns a skip into a failure if its reason names one of the tools in STENCILGEN_REQUIRE, as CI asks."""
    if report.skipped and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2]
        required = os.environ.get("STENCILGEN_REQUIRE", "").split()
        if set(required) & set(re.findall(r"[\w+-]+", reason)):
            report.outcome = "failed"
            report.longrepr = f"{reason}, which STENCILGEN_REQUIRE lists"
    return report


@pytest.fixture(params=["debug", "numpy", "dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


def _backend_name(stencil):
    stencil = getattr(stencil, "__self__", stencil)  # `stencil.run`
    backend = getattr(stencil, "stencil_object", stencil).backend  # a frozen stencil wraps one
    return getattr(backend, "name", backend)  # a lazy stencil has an object


def _owner(array):
    """The contiguous array whose memory `array` views, or else `array` itself."""
    base = array.base
    return base if isinstance(base, np.ndarray) and base.flags.forc else array


def _run(stencil, *args, **kwargs):
    if "gpu" not in _backend_name(stencil):
        return stencil(*args, **kwargs)
    import cupy

    # Whole allocations travel, so that strides, overlaps and guard values are the same on the GPU.
    blocks = {}

    def upload(value):
        if not isinstance(value, np.ndarray) or value.ndim == 0:
            return value
        owner = _owner(value)
        whole = owner.flags.forc and owner.size > 0
        if id(owner) not in blocks:
            host = owner.ravel(order="K").view(np.uint8) if whole else owner
            blocks[id(owner)] = host, cupy.asarray(host)
        device = blocks[id(owner)][1]
        if not whole:
            return device
        start = value.ctypes.data - owner.ctypes.data
        return cupy.ndarray(value.shape, value.dtype, device.data + start, value.strides)

    try:
        keywords = {k: value if k in ("origin", "domain") else upload(value) for k, value in kwargs.items()}
        return stencil(*map(upload, args), **keywords)
    finally:
        for host, device in blocks.values():
            if host.flags.writeable:
                host[...] = device.get()


@pytest.fixture(scope="session")
def run():
    """`run(stencil, *args, **kwargs)` calls a stencil of any backend on NumPy arrays."""
    return _run
