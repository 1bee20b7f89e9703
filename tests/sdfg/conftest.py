import dace
import pytest


@pytest.fixture(autouse=True)
def private_build_folder(tmp_path):
    with dace.config.set_temporary("default_build_folder", value=str(tmp_path / "dace")):
        yield
