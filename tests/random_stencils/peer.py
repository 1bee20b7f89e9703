"""Compares the interpreter with GT4Py's `debug` backend, which runs in a Python of its own."""

import functools
import os
import pickle
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

from stencilgen import StencilObject, gtscript
from stencilgen.errors import GTError
from tests.random_stencils import probes
from tests.random_stencils.accesses import INDEX_FIELD
from tests.random_stencils.arrays import Inputs, make_inputs
from tests.random_stencils.case import Case, is_interpreted
from tests.random_stencils.check import MismatchError, Outcome, compare, imported, run_plainly

_MARGIN = 4
"""GT4Py may want a wider halo than we do, which should not keep the values from being compared."""


def check_against_peer(case: Case, python: str) -> Outcome:
    """Besides the usual statuses: "peer error" if GT4Py raises, and "described otherwise"."""
    with imported(case.source) as module, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ours, vectorised = (
                gtscript.stencil(b, module.definition, **module.OPTIONS) for b in ("debug", "numpy")
            )
        except GTError as refusal:
            return Outcome("refused", str(refusal))
    calls = [call for call in case.calls if all(call.domain) and is_interpreted(call)]
    inputs = [make_inputs(case, call, ours, least_margin=_MARGIN) for call in calls]
    for call, given in zip(calls, inputs, strict=True):
        _keep_bounds_inside(given, call.domain[2])
    source = case.source.replace("from stencilgen", "from gt4py.cartesian")
    answer = _ask(
        python,
        source,
        [(c.domain, i.origins, i.arrays, i.scalars) for c, i in zip(calls, inputs, strict=True)],
    )
    if "error" in answer:
        return Outcome("peer error", answer["error"])
    for call, given, theirs in zip(calls, inputs, answer["results"], strict=True):
        expected = run_plainly(ours, call, given)
        rerun = functools.partial(run_plainly, vectorised, call, given)
        try:
            compare(f"GT4Py, {call}", theirs, expected, probes.tolerances(rerun, expected), given)
        except MismatchError as mismatch:
            return Outcome("failed", str(mismatch))
    differences = _differences(ours, answer)
    return Outcome("described otherwise", "; ".join(differences)) if differences else Outcome("passed")


def _keep_bounds_inside(inputs: Inputs, levels: int) -> None:
    """GT4Py follows a run-time interval out of the domain."""
    for values, name in ((inputs.scalars, "m"), (inputs.arrays, "depth")):
        if name in values:
            values[name] = np.clip(values[name], 0, levels)


def _differences(ours: StencilObject, answer: dict) -> list[str]:
    pairs = [("levels", "the domain", ours.domain_info.min_sequential_axis_size, answer["levels"])]
    for name, info in ours.field_info.items():
        pairs.append(("access", name, int(info.access), answer["access"][name]))
        if name != INDEX_FIELD:
            pairs.append(("boundary", name, tuple(info.boundary), answer["boundary"][name]))
    return [f"{what}: {name} has {a}, in GT4Py {b}" for what, name, a, b in pairs if a != b]


@functools.cache
def _server(python: str) -> subprocess.Popen:
    """It ends with this process. GT4Py puts its cache in the working directory."""
    script = Path(__file__).with_name("peer_server.py")
    folder = tempfile.mkdtemp(prefix="peer_", dir=os.environ.get("STENCILGEN_CACHE"))
    return subprocess.Popen(
        [python, "-I", script], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def _ask(python: str, source: str, calls: list[tuple]) -> dict:
    with tempfile.TemporaryDirectory(prefix="random_stencil_") as folder:
        Path(folder, "stencil.py").write_text(source)
        Path(folder, "calls.pickle").write_bytes(pickle.dumps(calls))
        print(folder, file=_server(python).stdin, flush=True)
        _server(python).stdout.readline()
        return pickle.loads(Path(folder, "answer.pickle").read_bytes())
