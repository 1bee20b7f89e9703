"""The examples give right numbers and draw them. tests/test_docs.py runs the smaller ones."""

import base64
import io
import math
import re
import runpy
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
from density_current import REFERENCE
from matplotlib.image import imread

from tests.distributed.ranks import succeed
from tests.random_programs.interpreted import interpreting

EXAMPLES = Path(__file__).parents[1] / "examples"


def coloured_share(picture):
    """Axes and labels alone are grey."""
    return (np.ptp(imread(picture)[..., :3], axis=-1) > 0.1).mean()


def test_heat_follows_the_exact_solution_in_twenty_lines(tmp_path, monkeypatch):
    def bar(size, start, stop):
        erf, x, width = np.vectorize(math.erf), np.arange(size) + 0.5, math.sqrt(4 * 0.2 * 500)
        return (erf((x - start) / width) - erf((x - stop) / width)) / 2

    monkeypatch.chdir(tmp_path)
    q = runpy.run_path(str(EXAMPLES / "heat.py"))["q"][:, :, 0]
    exact = np.outer(bar(400, 80, 130), bar(240, 60, 180)) + np.outer(bar(400, 170, 330), bar(240, 105, 135))
    np.testing.assert_allclose(q, exact, atol=1e-3)
    assert np.corrcoef(imread("heat.png")[::-1, :, :3].sum(axis=-1).T.ravel(), q.ravel())[0, 1] > 0.95
    assert len((EXAMPLES / "heat.py").read_text().splitlines()) <= 20


def test_the_density_current_nears_the_published_figures_on_a_coarse_grid(tmp_path):
    picture = tmp_path / "theta.png"
    output = succeed(0, EXAMPLES / "density_current.py", "--levels", 32, "--picture", picture)
    for name, (published, tolerance) in REFERENCE.items():
        ours, quoted = map(float, re.search(rf"^{name} +\S+ +(\S+) +(\S+)$", output, re.MULTILINE).groups())
        assert quoted == published and abs(ours - published) < tolerance, output
    assert coloured_share(picture) > 0.02


def test_shallow_water_draws_the_whole_surface_from_two_ranks(tmp_path):
    picture = tmp_path / "height.png"
    output = succeed(2, EXAMPLES / "shallow_water.py", "--size", 14, "--picture", picture)
    assert abs(float(re.search(r"changed by (\S+)", output)[1])) < 1e-13
    assert coloured_share(picture) > 0.1


@pytest.mark.parametrize("name", ["seismic_inversion", "assimilation"])
def test_gradients_lead_an_optimiser_to_the_truth(name, tmp_path, monkeypatch):
    picture = tmp_path / "found.png"
    monkeypatch.setattr(sys, "argv", [name, "--size", "28", "--iterations", "5", "--picture", str(picture)])
    with interpreting(True):
        found = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert found["error"] < 0.7
    assert coloured_share(picture) > 0.01


def test_the_notebook_agrees_with_xarray_and_shows_its_pictures(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(EXAMPLES / "xarray.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = {kind: data for output in outputs for kind, data in output.get("data", {}).items()}
    (printed,) = (output.text for output in outputs if output.get("name") == "stdout")
    # The middle of the band holds the integral of 0.016 (p / 1000 hPa)^3 dp / g, from 200 to 1000 hPa.
    water = float(re.fullmatch(r"xarray agrees: up to (\S+) mm .*\n", printed)[1])
    assert water == pytest.approx(0.016 * 1e5 / 4 * (1 - 0.2**4) / 9.81, abs=0.2)
    assert "budget(q, u, v, dp, water, gain)" in shown["image/svg+xml"]
    assert coloured_share(io.BytesIO(base64.b64decode(shown["image/png"]))) > 0.2
