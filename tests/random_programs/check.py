"""Runs a case as a program and undecorated, and compares all that either leaves after each call."""

import contextlib
import random
import re
import tempfile
import traceback
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import stencilgen
from stencilgen.errors import CheckError
from stencilgen.programs.capture import python_cost
from tests.random_programs.interpreted import interpreting
from tests.random_programs.pauses import pausing
from tests.random_programs.world import REFUSED, World
from tests.random_stencils.check import Outcome
from tests.random_stencils.hooks import varied_plan

_SUMS = "scalar: self.total"


def check(case, backend, wrap=None, mark_scratch=None, is_interpreted=False):
    """`wrap` stands in for `stencilgen.program`. The message ends with the program's reports.

    A case is `undefined` if it is at fault itself, as a reduced one may be.
    """
    if wrap is None:
        wrap, mark_scratch = stencilgen.program, stencilgen.scratch
    reference = backend if "gpu" in backend else "numpy"
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*may be uninitialized")
        warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's scalars divide by zero
        path = Path(folder, f"case_{case.seed}.py")
        path.write_text(case.source)
        try:
            expected = _undecorated(World(case, reference), path)
            repeated = _undecorated(World(case, reference, poison=55.5), path)
        except Exception:
            return Outcome("undefined", _last_exception())
        for (want, _), (again, _) in zip(expected, repeated, strict=True):
            unwritten = {path: again[path] for path in want if path.startswith("scratch")}
            if difference := _difference(want | unwritten, again, case):
                return Outcome("undefined", f"the case reads undefined values: {difference}")
        try:
            with varied_plan(case.seed), _varied_pauses(case.seed), interpreting(is_interpreted), _for_free():
                return _compare(expected, World(case, backend, wrap, mark_scratch), path)
        except Exception:
            return Outcome("failed", _last_exception())


def is_well_conditioned(case):
    """Whether its values stay finite and modest, and changes as small as roundings do not show in them."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "case.py")).write_text(case.source)
        try:
            exact, jittered = (
                _undecorated(World(case, "numpy", jitter=j), path) for j in (0, case.tolerance / 300)
            )
        except Exception:
            return False
    numbers = (each for facts, _ in exact for each in facts.values() if not isinstance(each, str))
    if not all((abs(each) < 1e6).all() for each in numbers):
        return False
    return not any(_difference(want, got, case) for (want, _), (got, _) in zip(exact, jittered, strict=True))


def _varied_pauses(seed):
    """A third of the cases pause by the clock, a third after each trip, and Python takes over in the rest."""
    rng = random.Random(seed)
    return pausing(lambda _: seed % 3 == 2 and rng.random() < 0.3) if seed % 3 else contextlib.nullcontext()


def _for_free():
    """Gives even tiny arrays the plans and the callbacks that would pay only for large ones."""
    return mock.patch.multiple(python_cost, PLAN_START=0.0, CALLBACK=0.0)


def _last_exception():
    text = traceback.format_exc()
    return f"error: {text.splitlines()[-1]}\n{text}"


def _run(world, path):
    """Yields what each call leaves, its exception, and the callable."""
    try:
        for step, arguments in world.load(path):
            try:
                result, error = step(*arguments), None
            except Exception as raised:
                result, error = None, raised
            if isinstance(error, CheckError):  # after which the arrays are unspecified
                yield {"exception: class": "CheckError", "exception: message": error.message}, error, step
                return
            facts = {"exception: class": type(error).__name__, "exception: message": _message(error)}
            yield facts | world.read_scratch() | world.observe(result), error, step
    finally:
        world.unload()


def _message(error):
    """Of several stray indices, a program may name another than NumPy does."""
    return re.sub(r"^index -?\d+ is out of bounds .*", "an index is out of bounds", str(error))


def _undecorated(world, path):
    calls = [(facts, error) for facts, error, _ in _run(world, path)]
    for _, error in calls:
        is_stray_index = isinstance(error, IndexError) and "out of bounds" in str(error)
        if isinstance(error, NameError | AttributeError | LookupError | Warning) and not is_stray_index:
            raise error
    return calls


def _compare(expected, world, path):
    reports = {}
    with contextlib.closing(_run(world, path)) as calls:
        for number, ((want, _), (got, error, step)) in enumerate(zip(expected, calls, strict=True), 1):
            difference = _difference(want, got, world.case)
            report = step.report() if hasattr(step, "report") else ""
            if difference:
                trace = "".join(traceback.format_exception(error)) if error else ""
                return Outcome("failed", f"{difference}, after call {number}\n{trace}{report}")
            reports[report] = None
    return Outcome("passed", "\n".join(reports))


def _difference(want, got, case):
    for path in want | got:
        a, b = want.get(path, "nothing"), got.get(path, "nothing")
        if b is REFUSED:
            continue
        if isinstance(a, str) or isinstance(b, str):
            if type(a) is not type(b) or a != b:
                return f"{path} is {b}, not {a}"
        elif (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{path} is {b.dtype}{list(b.shape)}, not {a.dtype}{list(a.shape)}"
        elif (wrong := _disagreement(a, b, 0 if case.exact and path != _SUMS else case.tolerance)).any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            where = f" at {at} and {wrong.sum() - 1} more points" if at else ""
            return f"{path} is {b[at]}, not {a[at]}{where}"
    return None


def _disagreement(a, b, tolerance):
    if a.dtype.kind not in "fc":
        return np.asarray(a != b)
    scale = 1 + np.abs(a[np.isfinite(a)]).max(initial=0)
    return ~np.isclose(b, a, rtol=0, atol=tolerance * scale, equal_nan=True)
