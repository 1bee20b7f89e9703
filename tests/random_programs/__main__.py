"""Checks `stencilgen.program` on many random model steps. For example:

python -m tests.random_programs --backend dace:cpu --count 1000 --seed 1 --jobs 16 --failures failures
python -m tests.random_programs --backend dace:cpu --replay 1000042 --reduce 120
python -m tests.random_programs --kind numpy --interpret --count 1000
"""

import argparse
import collections
import functools
import itertools
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from tests.random_programs import case as stencil_case
from tests.random_programs import element_case, level_case, numpy_case, stepping_case
from tests.random_programs.check import check
from tests.random_programs.derivatives import check_derivatives
from tests.random_programs.reduce import reduce
from tests.random_programs.scripts import as_script
from tests.random_stencils.workers import Worker, run_all

_SEEDS_PER_RUN = 1_000_000
_REASONS_SHOWN = 25
_GENERATORS = {
    "stencils": stencil_case.generate,
    "numpy": numpy_case.generate,
    "stepping": stepping_case.generate,
    "levels": level_case.generate,
    "elements": element_case.generate,
}


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m tests.random_programs", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--backend", default="dace:cpu")
    parser.add_argument(
        "--kind", choices=_GENERATORS, default="stencils", help="what the programs are made of"
    )
    parser.add_argument(
        "--interpret", action="store_true", help="compile no kernel; not for the kind stencils"
    )
    parser.add_argument("--derivatives", action="store_true", help="check these instead; for the kind numpy")
    parser.add_argument("--count", type=int, default=100, help="number of programs")
    parser.add_argument("--seed", type=int, default=0, help="its cases have the seeds from SEED * 1000000")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no case after this long")
    parser.add_argument("--timeout", type=float, default=300, help="seconds after which a case has hung")
    parser.add_argument("--failures", type=Path, metavar="DIR", help="write a script for each failure here")
    parser.add_argument("--replay", type=int, metavar="CASE", help="run and print the case with this seed")
    parser.add_argument(
        "--reduce",
        type=float,
        default=60,
        metavar="SECONDS",
        help="shrink each failure that is written or printed",
    )
    return parser.parse_args()


def main(options):
    checker = functools.partial(
        check_derivatives if options.derivatives else check,
        backend=options.backend,
        is_interpreted=options.interpret,
    )
    generate = _GENERATORS[options.kind]
    started, tally = time.monotonic(), collections.Counter(passed=0, failed=0)
    fully_captured, reasons, examples = 0, collections.Counter(), {}
    first = options.seed * _SEEDS_PER_RUN
    seeds = range(first, first + options.count) if options.replay is None else [options.replay]
    in_time = itertools.takewhile(lambda _: time.monotonic() - started < options.seconds, seeds)
    to_reduce = []
    for case, outcome in run_all(checker, map(generate, in_time), options.jobs, options.timeout):
        tally[outcome.status] += 1
        if outcome.status == "passed":
            found = fallback_reasons(outcome.message)
            fully_captured += not found
            reasons.update(found)
            examples = dict.fromkeys(found, case.seed) | examples
        else:
            print(f"case {case.seed} {outcome.status}: {outcome.message.splitlines()[0][:200]}", flush=True)
            _save(case, outcome, options)
        if options.replay is not None or (options.failures and outcome.status == "failed"):
            to_reduce.append((case, outcome))
    counts = ", ".join(f"{count} {status}" for status, count in tally.items())
    print(f"{counts} in {time.monotonic() - started:.0f} s; {fully_captured} passed with no Python fallback")
    for reason, count in reasons.most_common(_REASONS_SHOWN):
        print(f"{count:6} cases, such as {examples[reason]}: {reason}", flush=True)
    # Reducing comes last, so that it keeps no worker waiting.
    for case, outcome in to_reduce:
        if options.reduce and outcome.status == "failed":
            case, outcome = _reduce_apart(case, outcome, checker, options)
            _save(case, outcome, options)
        if options.replay is not None:
            print(as_script(case, options.backend, f"{outcome.status}\n{outcome.message}"))
    return int(tally["passed"] < tally.total())


def fallback_reasons(report):
    """Without places, quoted code and numbers, so that the same reason in two cases counts as one."""
    lines = [line.removeprefix("python ") for line in report.splitlines() if line.startswith("python ")]
    lines += [line.partition("and stops at ")[2] for line in report.splitlines() if "and stops at " in line]
    lines = [re.sub(r"\S+\.py\S*", "", line) for line in lines]
    return sorted({re.sub(r"\d+", "N", re.sub(r"`[^`]*`", "`...`", line)).strip(" :") for line in lines})


def _reduce_apart(case, outcome, checker, options):
    worker = Worker(checker, options.timeout)

    def check_apart(candidate):
        worker.submit(candidate)
        return worker.result()

    try:
        return reduce(case, outcome, check_apart, options.reduce)
    finally:
        worker.stop()


def _save(case, outcome, options):
    if options.failures:
        options.failures.mkdir(parents=True, exist_ok=True)
        script = as_script(case, options.backend, outcome.message)
        (options.failures / f"case_{case.seed}.py").write_text(script)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="stencilgen_cache_") as cache:
        os.environ.setdefault("STENCILGEN_CACHE", cache)
        sys.exit(main(parse_arguments()))
