"""The library's checks against Python's, on random stencils, and random programs against their functions."""

import functools
import itertools
from collections import Counter

import pytest

from stencilgen.aot import domains
from stencilgen.errors import ArgumentError
from stencilgen.runtime.checks.arguments import check_levels
from tests.aot import random_calls, random_steps


@pytest.mark.parametrize(("seed", "usual"), [(6, "equal"), (10, "equal"), (20, "fault"), (3, "equal")])
def test_calls_as_from_c_are_refused_or_computed_as_in_python(seed, usual, tmp_path):
    outcomes = random_calls.check(seed, tmp_path / "random", calls=100)
    assert outcomes[usual] > 20
    assert outcomes["refused"] > 10


@pytest.mark.parametrize("seed", [14, 30])
def test_a_random_program_does_what_its_function_does(seed, tmp_path):
    assert random_steps.check(seed, tmp_path) == "equal"


def windows(interface, convert, domain):
    try:
        check_levels(interface, domain, validate=False)
    except ArgumentError:
        return None
    found = interface.footprint(domain)
    return {
        (name, side is found.writes): [[convert(end) for end in ends] for ends in window]
        for side in (found.reads, found.writes)
        for name, window in side.items()
    }


def test_classes_of_domains_give_the_footprint_of_each_domain():
    seen = Counter()
    for seed in range(25):
        with random_calls.random_stencil(seed) as stencil:
            if stencil is None:
                continue
        classes = domains.classify(
            functools.partial(windows, stencil._defined.interface, domains.coefficients)
        )
        for domain in itertools.product([1, 2, 3, 5, 2**29], [1, 2, 4, 900], [1, 2, 3, 4, 6, 9, 80]):
            found = next(f for limits, f in classes if all(map(int.__le__, domain, limits)))
            evaluated = found and {
                key: [[a * size + b for a, b in ends] for ends, size in zip(window, domain, strict=True)]
                for key, window in found.items()
            }
            assert evaluated == windows(stencil._defined.interface, int, domain), (seed, domain)
        seen.update(axis for axis in range(3) if len({limits[axis] for limits, _ in classes}) > 1)
    assert len(seen) == 3
