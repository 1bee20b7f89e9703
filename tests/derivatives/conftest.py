from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from stencilgen.api.whole_calls import calls_of
from tests.random_programs.interpreted import interpreting


@dataclass
class Device:
    """Where a test's arrays live, and the backend of its stencils."""

    backend: str
    module: Any

    def __post_init__(self):
        self.numbers = np.random.default_rng(0)

    def random(self, *shape, low=0.5, high=1.5):
        return self.module.asarray(self.numbers.uniform(low, high, shape))


def _gpu():
    import cupy

    return Device("dace:gpu", cupy)


@pytest.fixture
def host():
    """Plans are interpreted."""
    calls_of.cache_clear()
    with interpreting(True):
        yield Device("dace:cpu", np)
    calls_of.cache_clear()


@pytest.fixture(params=["interpreted", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return _gpu() if request.param == "gpu" else request.getfixturevalue("host")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def compiled(request):
    return _gpu() if request.param == "gpu" else Device("dace:cpu", np)
