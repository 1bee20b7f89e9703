"""Finds what decides a plan's way. The ranks must agree on that, or some would wait for ever.

Each function takes a program's steps at all depths, and the slots that hold fields.
"""

from collections.abc import Collection, Sequence

from stencilgen.ir.launches import slots_used, variables_read, variables_set
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import Branch, Check, Compute, Leave, Reduce, Repeat, Step, steps

_MOST_CHECKS = 32
"""Are traced one by one, since each takes passes over the whole program."""


def may_diverge(body: Sequence[Step], fields: Collection[int], also: Collection[Step] = ()) -> bool:
    """True if an ordinary array, which may differ between ranks, is among what steers the steps."""
    steering = steering_variables(body, fields, also)
    ordinary = (step for step in body if isinstance(step, Reduce) and step.source.slot not in fields)
    return any(reduce.result in steering for reduce in ordinary)


def common_checks(body: Sequence[Step], fields: Collection[int]) -> list[Check]:
    """The checks that fail on all ranks or on none, if those are given the same numbers."""
    checks = [step for step in body if isinstance(step, Check)]
    if not checks or not may_diverge(body, fields, checks):
        return checks
    lone = {each.exit for each in checks if len(checks) > _MOST_CHECKS or may_diverge(body, fields, [each])}
    return [check for check in checks if check.exit not in lone]


def steering_variables(
    body: Sequence[Step], fields: Collection[int], also: Collection[Step] = ()
) -> set[Scalar]:
    """The variables that decide which steps on fields are done, and which of those in `also`."""
    found: set[Scalar] = set()
    others = set(map(id, also))

    def matters(step: Step) -> bool:
        is_on_fields = not slots_used(step).isdisjoint(fields)
        is_wanted = isinstance(step, Leave) or id(step) in others
        return is_on_fields or is_wanted or not found.isdisjoint(variables_set(step))

    while True:
        deciding = (step for step in body if isinstance(step, Branch | Repeat | Compute | Check))
        sources = (step for step in deciding if any(map(matters, steps([step]))))
        if not (more := set().union(*map(variables_read, sources)) - found):
            return found
        found |= more
