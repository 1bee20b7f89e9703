"""A fixed sample of random programs. `python -m tests.random_programs` runs many more."""

import functools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.random_programs import element_case, level_case, numpy_case, stepping_case
from tests.random_programs.__main__ import fallback_reasons
from tests.random_programs.case import generate
from tests.random_programs.check import check
from tests.random_programs.reduce import reduce
from tests.random_programs.scripts import as_script

ROOT = Path(__file__).parents[2]
SEEDS = {"dace:cpu": (*range(7), 64), "dace:gpu": (*range(8, 15), 34)}
"""The last of each has a stray index or an unset value that matters."""


@pytest.mark.parametrize(
    ("backend", "seed"),
    [
        pytest.param(backend, seed, marks=[pytest.mark.gpu] * ("gpu" in backend))
        for backend, seeds in SEEDS.items()
        for seed in seeds
    ],
)
def test_program_matches_its_undecorated_self(backend, seed):
    outcome = check(generate(seed), backend)
    replay = f"python -m tests.random_programs --backend {backend} --replay {seed}"
    assert outcome.status == "passed", f"{outcome.message}\n{replay}"


@pytest.mark.parametrize(
    ("seeds", "is_interpreted"),
    [
        (range(2), False),
        (range(2, 17), True),
    ],
)
def test_plain_numpy_matches_its_undecorated_self(seeds, is_interpreted):
    outcomes = {
        seed: check(numpy_case.generate(seed), "dace:cpu", is_interpreted=is_interpreted) for seed in seeds
    }
    for seed, outcome in outcomes.items():
        replay = f"python -m tests.random_programs --kind numpy --replay {seed}"
        assert outcome.status == "passed", f"{outcome.message}\n{replay}"
    captured_whole = [seed for seed, outcome in outcomes.items() if not fallback_reasons(outcome.message)]
    assert 2 * len(captured_whole) >= len(seeds)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("kind", "cases"), [("stepping", stepping_case), ("levels", level_case), ("elements", element_case)]
)
def test_a_loop_matches_its_undecorated_self(kind, cases, seed):
    outcome = check(cases.generate(seed), "dace:cpu", is_interpreted=True)
    replay = f"python -m tests.random_programs --kind {kind} --replay {seed}"
    assert outcome.status == "passed", f"{outcome.message}\n{replay}"


def unchanged(function):
    return function


def test_cases_pass_under_a_wrapper_that_does_nothing():
    assert {check(generate(seed), "numpy", unchanged).status for seed in range(30)} == {"passed"}


def test_a_seed_decides_the_case_in_every_process():
    code = "from tests.random_programs.case import generate; print([generate(n) for n in range(20)])"
    other = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, cwd=ROOT, text=True
    )
    assert other.strip() == str([generate(n) for n in range(20)])


def wrapper_that(fault):
    """Has `fault(model, call)` make each call of a step."""

    def wrap(function):
        def wrapped(*args, **kwargs):
            call = functools.partial(function, *args, **kwargs)
            return fault(getattr(function, "__self__", None) or args[0], call)

        return wrapped if function.__name__ == "step" else function

    return wrap


def arrays_of(model):
    return {name: value for name, value in vars(model).items() if isinstance(value, np.ndarray)}


def bakes_in_a_number(model, call):
    current, model.dt = getattr(model, "dt", None), 0.4
    try:
        return call()
    finally:
        model.dt = current
        if current is None:
            del model.dt


def copies_in_place_of_swapping(model, call):
    before, result = arrays_of(model), call()
    for name, values in [(name, getattr(model, name).copy()) for name in before]:
        before[name][...] = values
    vars(model).update(before)
    return result


def writes_beyond_an_array(model, call):
    result = call()
    for array in arrays_of(model).values():
        if array.base is not None:
            array.base.flat[0] = 9
    return result


def changes_a_type(model, call):
    result = call()
    return float(result) if isinstance(result, np.float64) else result


def swallows_an_exception(model, call):
    try:
        return call()
    except ArithmeticError:
        return None


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        (bakes_in_a_number, "array"),
        (copies_in_place_of_swapping, "binding"),
        (writes_beyond_an_array, "guards"),
        (changes_a_type, "type"),
        (swallows_an_exception, "exception"),
    ],
)
def test_a_wrong_wrapper_is_noticed(fault, symptom):
    outcomes = (check(generate(seed), "numpy", wrapper_that(fault)) for seed in range(200))
    assert any(each.status == "failed" and each.message.startswith(symptom) for each in outcomes)


def test_a_failure_is_reduced_and_saved(tmp_path):
    wrong = functools.partial(check, backend="numpy", wrap=wrapper_that(copies_in_place_of_swapping))
    case = next(case for case in map(generate, range(200)) if wrong(case).status == "failed")
    small, outcome = reduce(case, wrong(case), wrong, seconds=20)
    assert outcome.status == "failed"
    assert small.source.count("yield") == 1
    assert len(small.source) < 0.7 * len(case.source)
    script = tmp_path / "case.py"
    script.write_text(as_script(small, "numpy", outcome.message))
    assert runpy.run_path(str(script))["CASE"] == small


def test_one_reason_in_two_places_counts_once():
    report = "kernel 0\npython case_1.py:12: `log` has no source\npython case_1.py:40: `show` has no source"
    assert fallback_reasons(report) == ["`...` has no source"]
