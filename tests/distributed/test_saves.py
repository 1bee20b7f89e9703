"""Output and restarts."""

import json
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import stencilgen
from stencilgen import Grid
from stencilgen.distributed import drafts, saves
from stencilgen.errors import ArgumentError, ArgumentTypeError, SaveError
from tests.distributed.ranks import launch
from tests.distributed.saving import HALO, INSIDE, PADDED, SHAPE, check_sample, save_sample

pytest.importorskip("zarr")
SAMPLE = Path(__file__).with_name("save_1")


@pytest.fixture
def grid():
    return Grid(SHAPE, HALO, backend="numpy")


@pytest.fixture
def path(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "save")


def test_ranks_save_their_shares_and_a_kill_leaves_the_last_save(grid, tmp_path):
    names = ["other_cuts_read_the_same", "errors_reach_all_ranks", "memory_stays_near_the_share", "is_killed"]
    status, output = launch(3, "-m", "tests.distributed.saving", *names, tmp_path)
    assert status and "all is well so far" in output, output
    path = tmp_path / "killed" / "save"
    assert len(os.listdir(path.parent)) == 2
    check_sample(grid, path)
    grid.save(path, step=1)
    assert os.listdir(path.parent) == ["save"] and grid.load(path) == {"step": 1}


def test_format_1_still_loads(grid):
    check_sample(grid, SAMPLE)


def test_xarray_opens_a_save(grid, tmp_path):
    xarray = pytest.importorskip("xarray")
    with warnings.catch_warnings(action="error"):
        save_sample(grid, tmp_path / "save")
        data = xarray.open_zarr(tmp_path / "save")
    assert set(data.data_vars) == {"q", "tracer", "wet", "gain"} and data.attrs["time"] == 0.1
    assert data.tracer.dims == ("I", "J", "K_4") and (data.q.sel(K=10).values == INSIDE[..., 1]).all()


@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu)])
def test_a_program_saves_what_it_has_computed(backend, tmp_path):
    grid = Grid(SHAPE, 1, True, backend=backend)

    @stencilgen.program
    def run(q, out):
        out[...] = q[:, :, ::-1]
        grid.save(tmp_path / "save", out=out)
        out[...] = 0.0

    run(grid.scatter(INSIDE), grid.zeros())
    assert (grid.load(tmp_path / "save")["out"].gather() == INSIDE[:, :, ::-1]).all()


def test_another_halo_takes_what_fits():
    narrow = Grid(SHAPE, 1, backend="numpy").load(SAMPLE, "q")["q"]
    assert (narrow.padded.local == PADDED[1:-1, 1:-1]).all()
    wide = Grid(SHAPE, 3, (False, True), backend="numpy").load(SAMPLE, "q")["q"]
    assert (wide.padded.local == np.pad(PADDED[:, 2:-2], [(1, 1), (3, 3), (0, 0)])).all()


def test_unusual_values_come_back(grid, tmp_path):
    given = {"path": "é", "huge": float("inf"), "none": np.zeros((0, 3)), "waves": np.array([1j, np.nan])}
    grid.save(tmp_path / "save", zeros=grid.zeros(np.int8), **given)
    saved = grid.load(tmp_path / "save")
    assert not saved.pop("zeros").gather().any()
    np.testing.assert_equal(saved, given)


@pytest.mark.parametrize(
    ("contents", "kind", "message"),
    [
        (lambda q: {"../q": q}, ArgumentError, "Use an identifier"),
        (lambda q: {"q": q[1:]}, ArgumentError, "keeps all of I and J"),
        (lambda q: {"q": Grid(SHAPE, 1).zeros()}, ArgumentError, "no field of this grid"),
        (lambda q: {"q": q, "K": np.zeros(4)}, ArgumentError, "a dimension's name"),
        (lambda q: {"q": [q]}, ArgumentTypeError, "cannot be saved"),
        (lambda q: {"q": {1: 2}}, ArgumentTypeError, "cannot be saved"),
        (lambda q: {"q": np.ma.masked_all(3)}, ArgumentError, "masked"),
    ],
)
def test_bad_contents_are_refused(grid, path, contents, kind, message):
    with pytest.raises(kind, match=message):
        grid.save(path, **contents(grid.zeros()))
    assert grid.load(path, "time") == {"time": 0.1}


def test_only_a_save_is_replaced(grid, path):
    (path / "notes.txt").write_text("mine")
    for taken in (path, path.parent, path / "notes.txt"):
        with pytest.raises(SaveError, match=r"no part of a save|Not a directory"):
            grid.save(taken, step=1)
    assert (path / "notes.txt").read_text() == "mine"


def test_a_bad_load_says_why(grid, path, monkeypatch):
    with pytest.raises(SaveError, match="No such file"):
        grid.load(path / "nothing")
    with pytest.raises(ArgumentError, match=r"(?s)has no 'u'.*It has: q, "):
        grid.load(path, "u")
    with pytest.raises(ArgumentError, match=r"has \(11, 7\) columns"):
        Grid((7, 11, 3), 1).load(path)
    chunk = path / "q" / "c.0.0.0"
    chunk.write_bytes(b"?" + chunk.read_bytes()[1:])
    with pytest.raises(SaveError, match="checksum"):
        grid.load(path)
    group = json.loads((path / "zarr.json").read_text())
    group["attributes"]["stencilgen-save"]["format"] += 1
    (path / "zarr.json").write_text(json.dumps(group))
    with pytest.raises(SaveError, match="Upgrade stencilgen"):
        grid.load(path)
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(SaveError, match=r"stencilgen\[io\]"):
        grid.load(path)


def test_a_load_notices_that_its_save_was_replaced(grid, path, monkeypatch):
    monkeypatch.setattr(saves, "_read_field", lambda *_: save_sample(grid, path))
    with pytest.raises(SaveError, match="replaced it meanwhile"):
        grid.load(path, "q")


def test_two_renames_stand_in_for_an_exchange(grid, path, monkeypatch):
    monkeypatch.setattr(drafts, "_exchange", lambda *_: False)
    path.rename(path.with_name(".save.replaced"))  # as a kill between them leaves it
    check_sample(grid, path)
    grid.save(path, step=1)
    assert os.listdir(path.parent) == ["save"] and grid.load(path) == {"step": 1}
