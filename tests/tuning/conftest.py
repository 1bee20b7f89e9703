import os
from pathlib import Path

import pytest

from stencilgen.building import records
from stencilgen.tuning import session


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where this test's records are. Builds stay in the cache that all tests share."""
    own = tmp_path / "tuning"
    monkeypatch.setattr(records, "folder_of", lambda settings: own)
    monkeypatch.setattr(records, "_known", {})
    monkeypatch.setattr(session, "_searched", set())
    yield own
    assert not Path(os.environ["STENCILGEN_CACHE"], "tuning").exists()
    for follower in list(records.followers):
        follower.forget()


@pytest.fixture(params=["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu(real=True))])
def backend(request):
    return request.param
