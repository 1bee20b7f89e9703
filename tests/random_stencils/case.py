"""A stencil with the calls to make on it, as plain data that a seed decides."""

import math
from dataclasses import dataclass, replace
from random import Random

from tests.random_stencils.stencils import write_program

Domain = tuple[int, int, int]
INTERPRETED_POINTS = 150
"""On larger domains the `numpy` backend is the judge."""


@dataclass(frozen=True)
class Call:
    """`seed` decides the values, origins and margins. `way` is "call", "run", "frozen" or "program"."""

    domain: Domain
    seed: int
    way: str = "call"
    aliased: bool = False


@dataclass(frozen=True)
class Case:
    """`exact` results must match in every bit. See `arrays.LAYOUTS` for `layout`."""

    seed: int
    source: str
    strict: bool
    exact: bool
    layout: str
    calls: tuple[Call, ...]


def generate(seed: int, *, portable: bool = False) -> Case:
    random = Random(seed)
    program = write_program(random, portable)
    layouts = {"storage": 5, "C": 2, "F": 2, "permuted": 2, "gaps": 1, "reversed": 1, "mixed": 2}
    layout = random.choices(list(layouts), list(layouts.values()))[0]
    way = random.choice(("call", "call", "run"))
    kinds = ["small", random.choice(("thin", "thin", "long")), random.choice(("medium", "large"))]
    calls = [
        Call(
            _domain(random, kind, program.fewest_levels), random.getrandbits(32), way, random.random() < 0.15
        )
        for kind in kinds
    ]
    if random.random() < 0.3:
        kind = random.choice(("small", "thin", "medium", "medium", "large"))
        calls.append(Call(_domain(random, kind, program.fewest_levels), random.getrandbits(32), "frozen"))
    if random.random() < 0.1:
        sizes = list(calls[0].domain)
        sizes[random.randrange(3)] = 0
        calls.append(Call(tuple(sizes), 0, random.choice(("run", "frozen"))))
    if random.random() < 0.4:
        kind = random.choice(("small", "thin", "medium", "medium"))
        calls.append(Call(_domain(random, kind, program.fewest_levels), random.getrandbits(32), "program"))
    calls = [replace(call, domain=_along(call.domain, program.axes)) for call in calls]
    return Case(seed, program.source, program.strict, program.exact, layout, tuple(calls))


def _along(domain: Domain, axes: str) -> Domain:
    """The domain of a stencil that has only these axes."""
    return tuple(size if axis in axes else min(size, 1) for axis, size in zip("IJK", domain, strict=True))


def _domain(random: Random, kind: str, fewest_levels: int) -> Domain:
    ranges = {
        "small": [(2, 4), (2, 4), (2, 5)],
        "thin": [(1, 1), (1, 2), (1, 20)],
        "long": [(1, 2), (1, 3), (40, 70)],
        "medium": [(3, 20), (3, 20), (3, 20)],
        "large": [(2, 9), (5, 35), (33, 70)],
    }[kind]
    ni, nj, nk = (random.randint(*limits) for limits in random.sample(ranges, 3))
    return ni, nj, max(nk, fewest_levels + random.choice((0, 0, 1, 2)) * (nk > 1))


def is_interpreted(call: Call) -> bool:
    return math.prod(call.domain) <= INTERPRETED_POINTS
