"""Counts the trips of a loop that does several in each round."""

from dataclasses import replace
from typing import NamedTuple

from stencilgen.compiler.codegen.names import Names
from stencilgen.ir import build
from stencilgen.ir.nodes import Literal, Scalar
from stencilgen.ir.program import Atom, Branch, Compute, Leave, Repeat, Step
from stencilgen.ir.types import DType, Op


class Counting(NamedTuple):
    """The loop of rounds, and the steps before it, between two trips of a round, and after a round's last."""

    loop: Repeat
    before: list[Step]
    between: list[Step]
    after: list[Step]


def count_in_rounds(loop: Repeat, period: int, names: Names) -> Counting:
    """The last round leaves when the trips run out. A pause finds those to come in its own variable."""
    if loop.trips is None or period == 1:
        return Counting(loop, [], [], [])

    def variable(name: str, dtype: DType = DType.INT64) -> Scalar:
        return Scalar(names.fresh(name), dtype)

    def apply(op: Op, result: Scalar, value: Scalar, number: int) -> Compute:
        return Compute(result, build.binary(op, value, Literal(number, DType.INT64)))

    left, goes_on = loop.pause.left if loop.pause else variable("trips_left"), variable("goes_on", DType.BOOL)
    before: list[Step] = [Compute(left, loop.trips)]
    count_down = apply(Op.SUB, left, left, 1)
    between: list[Step] = [count_down, apply(Op.GT, goes_on, left, 0), Branch(goes_on, (), (Leave(),))]
    rounds: Atom
    if isinstance(loop.trips, Literal):
        trips = int(loop.trips.value)
        rounds = Literal(-(trips // -period), DType.INT64)
        between = between if trips % period else [count_down]
    else:
        negated, rounds = variable("minus_rounds"), variable("rounds")  # so rounding up cannot overflow
        before += [apply(Op.FLOOR_DIV, negated, loop.trips, -period), apply(Op.MUL, rounds, negated, -1)]
    pause = loop.pause and loop.pause._replace(left=variable("rounds_left"))
    return Counting(replace(loop, trips=rounds, pause=pause), before, between, [count_down])
