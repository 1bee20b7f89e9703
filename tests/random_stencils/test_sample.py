"""A fixed sample of random stencils on each backend. `python -m tests.random_stencils` runs many more."""

import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stencilgen.compiler.passes import guard
from stencilgen.ir import operators
from stencilgen.ir.types import Op
from stencilgen.reference import vectorised
from tests.random_stencils.arrays import Guarded, Layout
from tests.random_stencils.case import Call, Case, generate
from tests.random_stencils.check import Outcome, check
from tests.random_stencils.reduce import reduce
from tests.random_stencils.scripts import as_script
from tests.random_stencils.workers import run_all

ROOT = Path(__file__).parents[2]
BATCH = 5
BATCHES = {"numpy": range(20), "dace:cpu": range(20, 26), "dace:gpu": range(26, 34)}


@pytest.mark.parametrize(
    ("backend", "batch"),
    [
        pytest.param(backend, batch, marks=[pytest.mark.gpu] * ("gpu" in backend))
        for backend, batches in BATCHES.items()
        for batch in batches
    ],
)
def test_backend_matches_the_interpreter(backend, batch):
    seeds = range(BATCH * batch, BATCH * (batch + 1))
    outcomes = {seed: check(generate(seed), backend) for seed in seeds}
    for seed, outcome in outcomes.items():
        replay = f"python -m tests.random_stencils --backend {backend} --replay {seed} --reduce 120"
        assert outcome.status in ("passed", "refused"), f"{outcome.message}\n{replay}"
    assert sum(outcome.status == "refused" for outcome in outcomes.values()) <= 1


@pytest.mark.parametrize("backend", ["dace:cpu", pytest.param("dace:gpu", marks=pytest.mark.gpu(real=True))])
@pytest.mark.parametrize(("optimiser", "case_seed"), [("simplify", 1000003), ("auto_optimize", 1000005)])
def test_the_pure_expansion_matches_the_interpreter(backend, optimiser, case_seed):
    outcome = check(generate(case_seed), backend, pure=optimiser)
    assert outcome.status == "passed", outcome.message
    assert len(outcome.notes) > 1, "no call was made"


def _small(case):
    return replace(case, calls=case.calls[:1])


def test_nearly_all_stencils_are_accepted_and_they_meet_every_kind_of_fault():
    outcomes = [check(_small(generate(n)), "numpy") for n in range(60)]
    statuses = Counter(each.status for each in outcomes)
    assert not statuses["failed"] and statuses["refused"] <= 3
    notes = Counter(note for each in outcomes for note in each.notes)
    assert all(notes[kind] for kind in ("harmless doubt", "stray index", "unset value", "checked: fault")), (
        notes
    )
    assert notes["stray index"] + notes["unset value"] < 15
    assert notes["checked: needless alarm"] <= 0.1 * notes["checked: clean"]


FAULTY = """\
from stencilgen.gtscript import Field
OPTIONS = {{}}
def definition(a: Field[float], n: Field[int], out: Field[float]):
    with computation(PARALLEL), interval(...):
        if a > 0:
            real = a
            whole = n
        out = {}
"""


@pytest.mark.parametrize(
    ("value", "blinded", "symptom"),
    [
        ("a[0, 0, 9 * n]", "_stray", "no error, but"),
        ("whole", "_shadow_read", "no error, but"),
        ("out if float32(2.0 * real) > 1.0 else a", "_hidden", "no error, but"),
        ("sqrt(a)", "_not_finite", "the dry run misses"),
    ],
)
def test_a_blind_guard_is_noticed(monkeypatch, value, blinded, symptom):
    case = Case(0, FAULTY.format(value), True, True, "C", (Call((3, 3, 3), 0),))
    assert check(case, "numpy").status == "passed"
    monkeypatch.setattr(guard._Writer, blinded, lambda *_: None)
    assert symptom in check(case, "numpy").message


def test_a_seed_decides_the_case_in_every_process():
    code = "from tests.random_stencils.case import generate; print([generate(n) for n in range(30)])"
    other = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, cwd=ROOT, text=True
    )
    assert other.strip() == str([generate(n) for n in range(30)])


def test_a_wrong_operator_is_found_and_reduced(monkeypatch, tmp_path):
    def faulty(op, dtype):
        return operators.function_of(Op.ADD if op is Op.SUB and dtype.is_float else op, dtype)

    monkeypatch.setattr(vectorised, "function_of", faulty)
    failures = (case for case in map(generate, range(20)) if check(case, "numpy").status == "failed")
    case = next(failures)
    small, outcome = reduce(case, check(case, "numpy"), lambda each: check(each, "numpy"), seconds=5)
    assert outcome.status == "failed"
    assert len(small.calls) == 1
    script = tmp_path / "case.py"
    script.write_text(as_script(small, "numpy", outcome.message))
    assert subprocess.check_output([sys.executable, script], text=True).startswith("passed")


def test_a_write_in_a_gap_is_noticed():
    guarded = Guarded(np.ones((2, 3)), "IJ", (0, 0), Layout("IJ", {"J": -2}), on_gpu=False)
    assert guarded.fetch()[1]
    guarded.buffer[guarded.start - 1] = 0
    assert not guarded.fetch()[1]


def _misbehave(task):
    if task == "crash":
        os._exit(3)
    time.sleep(1000 * (task == "hang"))
    return Outcome("passed", "done")


def test_a_run_outlives_a_crash_and_a_hang():
    outcomes = dict(run_all(_misbehave, ["hang", "crash", "fine"], jobs=2, timeout=10))
    symptoms = {task: outcome.message.partition(":")[0] for task, outcome in outcomes.items()}
    assert symptoms == {"hang": "hang", "crash": "crash", "fine": "done"}
