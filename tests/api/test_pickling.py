# ruff: noqa: F821
"""Stencils and programs in other processes."""

import enum
import functools
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from stencilgen import gtscript
from stencilgen.api import definition
from stencilgen.errors import BuildError, GTScriptDefinitionError
from stencilgen.gtscript import Field
from tests.distributed.ranks import environment

SCRIPT = """\
import multiprocessing, pickle, sys
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import stencilgen
from stencilgen import gtscript
from stencilgen.gtscript import Field


@gtscript.stencil("dace:cpu")
def double(q: Field[float]):
    with computation(PARALLEL), interval(...):
        q = 2 * q


def twice(q):
    double(q)
    double(q)


@stencilgen.program
def step(q):
    twice(q)


class Model:
    @stencilgen.program
    def step(self, q):
        twice(q)


def closure(count):
    @stencilgen.program
    def repeated(q):
        for _ in range(count):
            double(q)

    return repeated


def result(function):
    function(q=(q := np.ones((4, 4, 4))))
    if isinstance(function, stencilgen.Program):
        function.plan()  # which raises unless it was captured whole
    return float(q.mean())


if __name__ == "__main__":
    frozen = double.freeze(origin={"q": (0, 0, 0)}, domain=(2, 4, 4))
    assert pickle.loads(pickle.dumps(step)) is step
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(*pool.map(result, [double, frozen, step, Model().step]))
    with open("tasks", "wb") as file:
        cloudpickle.dump((result, [double, step, Model().step, closure(3)]), file)
"""
WORKER = "import pickle; result, tasks = pickle.load(open('tasks', 'rb')); print(*map(result, tasks))"


def test_a_script_sends_them_to_a_pool_and_to_a_worker_that_lacks_it(tmp_path):
    pytest.importorskip("cloudpickle", reason="needs cloudpickle")

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment(), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    (script := tmp_path / "script.py").write_text(SCRIPT)
    assert python(os.fspath(script)) == ["2.0", "1.5", "4.0", "4.0"]
    script.unlink()
    assert python("-c", WORKER) == ["2.0", "4.0", "4.0", "8.0"]


@functools.cache
def local_enum():
    return gtscript.enum(enum.IntEnum("PickledSign", {"DOWN": -1}))


def local_stencil(decorator, backend):
    Sign = local_enum()

    @gtscript.function
    def scaled(x):
        return 3.0 * x

    def scale(q: Field[float], sign: Sign = Sign.DOWN):
        """Triples it."""
        from __externals__ import function

        with computation(PARALLEL), interval(...):
            q = sign * function(q) * Sign.DOWN

    return decorator(backend, scale, externals={"function": scaled})


@pytest.mark.parametrize("decorator", [gtscript.stencil, gtscript.lazy_stencil])
def test_a_local_stencil_needs_only_pickle(backend, run, decorator):
    original = local_stencil(decorator, backend)
    copy = pickle.loads(pickle.dumps(original))
    run(copy, q := np.ones((2, 2, 2)))
    assert (q == 3).all()
    assert (copy._gt_id_, copy.field_info, copy.source) == (
        original._gt_id_,
        original.field_info,
        original.source,
    )
    with pytest.raises(GTScriptDefinitionError, match="from a pickle or a bundle has no function"):
        gtscript.stencil("numpy", copy)


def test_a_process_restores_a_stencil_once_and_only_from_its_own_release(monkeypatch):
    stencil = local_stencil(gtscript.stencil, "numpy")
    data = pickle.dumps(stencil)
    assert pickle.loads(data) is pickle.loads(data)
    assert pickle.loads(data).__doc__ == "Triples it."
    monkeypatch.setattr(definition, "__version__", "0.0.1")
    with pytest.raises(BuildError, match=r"pickled by stencilgen 0\.0\.1"):
        pickle.loads(pickle.dumps(stencil))


def test_a_derived_stencil_is_derived_again():
    tangent = pickle.loads(pickle.dumps(local_stencil(gtscript.stencil, "numpy").tangent))
    tangent(q=(q := np.ones((2, 2, 2))), d_q=(d_q := np.full((2, 2, 2), 2.0)))
    assert (q == 3).all() and (d_q == 6).all()
