"""Checks a backend on many random stencils. For example:

python -m tests.random_stencils --backend dace:cpu --count 3000 --seed 1 --jobs 16 --failures failures
python -m tests.random_stencils --backend dace:cpu --replay 1000042 --reduce 120
"""

import argparse
import collections
import functools
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.random_stencils.case import Case, generate
from tests.random_stencils.check import Outcome, check
from tests.random_stencils.derivatives import check_derivatives
from tests.random_stencils.graphs import OPTIMISERS
from tests.random_stencils.peer import check_against_peer
from tests.random_stencils.reduce import reduce
from tests.random_stencils.scripts import as_script
from tests.random_stencils.workers import Worker, run_all

_SEEDS_PER_RUN = 1_000_000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m tests.random_stencils", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--backend", default="dace:cpu")
    parser.add_argument("--count", type=int, default=100, help="number of stencils")
    parser.add_argument("--seed", type=int, default=0, help="its cases have the seeds from SEED * 1000000")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no case after this long")
    parser.add_argument("--timeout", type=float, default=180, help="seconds after which a case has hung")
    parser.add_argument("--failures", type=Path, metavar="DIR", help="write a script for each failure here")
    parser.add_argument("--replay", type=int, metavar="CASE", help="run and print the case with this seed")
    parser.add_argument("--reduce", type=float, default=0, metavar="SECONDS", help="shrink each failure")
    parser.add_argument("--peer-python", metavar="PATH", help="check the interpreter against GT4Py instead")
    parser.add_argument(
        "--pure", choices=[*OPTIMISERS, "any"], help="DaCe runs the pure expansion, so optimised"
    )
    parser.add_argument("--derivatives", action="store_true", help="check tangents and adjoints instead")
    return parser.parse_args()


def main(options: argparse.Namespace) -> int:
    checker = functools.partial(check, backend=options.backend, pure=options.pure)
    if options.derivatives:
        checker = functools.partial(check_derivatives, backend=options.backend)
    if options.peer_python:
        checker = functools.partial(check_against_peer, python=options.peer_python)
    started, tally = time.monotonic(), collections.Counter(passed=0, refused=0, failed=0)
    notes = collections.Counter()
    first = options.seed * _SEEDS_PER_RUN
    seeds = range(first, first + options.count) if options.replay is None else [options.replay]
    in_time = itertools.takewhile(lambda _: time.monotonic() - started < options.seconds, seeds)
    cases = (generate(seed, portable=bool(options.peer_python)) for seed in in_time)
    for case, outcome in run_all(checker, cases, options.jobs, options.timeout):
        tally[outcome.status] += 1
        notes.update(outcome.notes)
        if outcome.status != "passed" or options.replay is not None:
            _report(case, outcome, checker, options)
        if tally.total() % 200 == 0:
            print(_summary(tally, started), flush=True)
    print(_summary(tally, started))
    print("calls:", ", ".join(f"{count} {note}" for note, count in sorted(notes.items())))
    return int(tally["failed"] > 0)


def _report(
    case: Case, outcome: Outcome, checker: Callable[[Case], Outcome], options: argparse.Namespace
) -> None:
    print(f"case {case.seed} {outcome.status}: {outcome.message.partition(chr(10))[0][:200]}", flush=True)
    if options.reduce and outcome.status != "passed":
        worker = Worker(checker, options.timeout)

        def check_apart(candidate: Case) -> Outcome:
            worker.submit(candidate)
            return worker.result()

        try:
            case, outcome = reduce(case, outcome, check_apart, options.reduce)
        finally:
            worker.stop()
    script = as_script(case, options.backend, outcome.message, options.peer_python, options.pure)
    if options.replay is not None:
        print(script)
    if options.failures and outcome.status not in ("passed", "refused"):
        options.failures.mkdir(parents=True, exist_ok=True)
        (options.failures / f"case_{case.seed}.py").write_text(script)


def _summary(tally: collections.Counter, started: float) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in tally.items())
    return f"{counts} in {time.monotonic() - started:.0f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="stencilgen_cache_") as cache:
        os.environ.setdefault("STENCILGEN_CACHE", cache)
        sys.exit(main(parse_arguments()))
