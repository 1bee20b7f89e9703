import os
from pathlib import Path

import pytest

from tests.programs.models import Bench
from tests.random_programs.interpreted import interpreting


@pytest.fixture(params=["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def bench(request):
    return Bench(request.param)


@pytest.fixture
def cpu():
    return Bench("dace:cpu")


@pytest.fixture
def interpreted():
    """Runs plans without compiling their kernels, for a test that is about the capture."""
    with interpreting(True):
        yield


@pytest.fixture
def built(tmp_path, monkeypatch):
    """Gives the test a cache of its own. Returns a function that lists the kernels in it."""
    shared = Path(os.environ["STENCILGEN_CACHE"])
    for helper in shared.glob("plan-*"):
        (tmp_path / helper.name).symlink_to(helper)
    monkeypatch.setenv("STENCILGEN_CACHE", str(tmp_path))
    return lambda: {
        entry.name
        for entry in tmp_path.iterdir()
        if not entry.name.startswith(("plan-", "replay-", "threads-"))
    }
