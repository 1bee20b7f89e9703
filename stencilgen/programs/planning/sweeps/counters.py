"""Finds the integers that change by the same amount in each trip of a loop."""

from collections.abc import Sequence
from typing import NamedTuple

from stencilgen.ir.launches import variables_set
from stencilgen.ir.nodes import Call, Expr, Literal, Scalar
from stencilgen.ir.program import Compute, Step, steps
from stencilgen.ir.types import DType, Op

_LARGEST = 2**31
"""Larger terms are not followed, so that none can wrap round."""
_FOLLOWED = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.CAST, Op.FLOOR_DIV)


class Counter(NamedTuple):
    """`first + step * n` in the trip n."""

    first: int
    step: int = 0

    def at(self, trip: int) -> int:
        return self.first + self.step * trip


Counters = dict[Scalar, Counter]


def as_counter(expr: Expr, known: Counters) -> Counter | None:
    if expr.dtype is not DType.INT64:
        return None
    if isinstance(expr, Literal):
        found: Counter | None = Counter(int(expr.value))
    elif isinstance(expr, Call) and expr.op in _FOLLOWED:
        operands = [each for arg in expr.args if (each := as_counter(arg, known))]
        found = _applied(expr.op, operands[0], operands[-1]) if len(operands) == len(expr.args) else None
    else:
        found = known.get(expr) if isinstance(expr, Scalar) else None
    return found if found and max(map(abs, found)) < _LARGEST else None


def _applied(op: Op, left: Counter, right: Counter) -> Counter | None:
    match op:
        case Op.ADD:
            return Counter(left.first + right.first, left.step + right.step)
        case Op.SUB:
            return Counter(left.first - right.first, left.step - right.step)
        case Op.MUL if not (left.step and right.step):
            return Counter(left.first * right.first, left.first * right.step + left.step * right.first)
        case Op.NEG:
            return Counter(-left.first, -left.step)
        case Op.FLOOR_DIV if right.first and not (left.step or right.step):
            return Counter(left.first // right.first)
    return left if op is Op.CAST else None


def follow(step: Step, known: Counters) -> None:
    """Turns what is known before a step into what is known after it."""
    found = as_counter(step.value, known) if isinstance(step, Compute) else None
    for variable in set().union(*map(variables_set, steps([step]))):
        known.pop(variable, None)
    if isinstance(step, Compute) and found:
        known[step.result] = found


def kept_by(body: Sequence[Step], known: Counters) -> Counters:
    """What is known before some steps, of the variables that they do not set."""
    changed = set().union(*map(variables_set, steps(body)))
    return {variable: value for variable, value in known.items() if variable not in changed}


def at_start_of_trip(trip: Sequence[Step], before: Counters) -> Counters:
    """The counters of a loop, and the constants that it keeps. `before` has the constants that precede it."""
    kept = kept_by(trip, before)
    found = dict(kept)
    for variable in (variable for variable in before if variable not in kept):
        known = kept | {variable: Counter(0, 1)}  # in terms of its own value, in place of the trip
        for step in trip:
            follow(step, known)
        if (after := known.get(variable)) and after.step == 1:
            found[variable] = Counter(before[variable].first, after.first)
    return found
