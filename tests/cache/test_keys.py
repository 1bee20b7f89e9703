"""What makes a stencil or a program be built again, and what does not."""

import runpy
import shutil
from pathlib import Path

import stencilgen
from tests.cache.kernels import names, python

MODEL = """
import sys
import numpy as np
import stencilgen
from stencilgen import gtscript

@gtscript.function
def inner(x):
    return x + {helper}

@gtscript.function
def outer(x):
    return inner(x)

def make(bias):
    @gtscript.stencil(backend="dace:cpu", externals=dict(GAIN={external}))
    def affine(src: gtscript.Field[float], out: gtscript.Field[float]):
        from __externals__ import GAIN
        with computation(PARALLEL), interval(...):
            out = GAIN * outer(src) + bias

    def damp(a):
        a[...] = a * {python_helper}

    def step(src, out):
        affine(src, out)
        damp(out)

    return affine, stencilgen.program(step)

results = []
for function in make({closed_over}):
    function(np.ones((2, 2, 2)), out := np.zeros((2, 2, 2)))
    results.append(float(out.mean()))
if __name__ == "__main__":
    print(results, stencilgen.__file__, sorted(set(sys.modules) & set(["dace", "filelock"])))
"""
FIRST = {"helper": 1.0, "external": 2.0, "closed_over": 3.0, "python_helper": "0.5"}


def test_each_edit_rebuilds_and_a_moved_checkout_does_not(folder, tmp_path):
    def run(**edits):
        """Returns the stencil's and the program's results, and how many kernels were new."""
        before = names(folder)
        (tmp_path / "model.py").write_text(MODEL.format_map(FIRST | edits))
        results = runpy.run_path(str(tmp_path / "model.py"))["results"]
        return results, sum(name.startswith("affine") for name in set(names(folder)) - set(before))

    folder.mkdir()
    assert run() == ([7.0, 3.5], 2)
    assert run(helper=1.25) == ([7.5, 3.75], 2)
    assert run(external=4.0) == ([11.0, 5.5], 2)
    assert run(closed_over=-3.0) == ([1.0, 0.5], 2)
    assert run(python_helper="a") == ([7.0, 49.0], 1)
    assert run() == ([7.0, 3.5], 0)

    moved = tmp_path / "moved"
    shutil.copytree(Path(stencilgen.__file__).parent, moved / "stencilgen")
    (moved / "renamed.py").write_text("# Its lines move too.\n" + MODEL.format_map(FIRST))
    done = python(moved / "renamed.py", STENCILGEN_CACHE=str(folder.rename(moved / "cache")))
    assert done.stdout == f"[7.0, 3.5] {moved / 'stencilgen/__init__.py'} []\n"
