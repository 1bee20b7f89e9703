"""Each operator's rule, against central differences of the operator itself."""

import numpy as np
import pytest

from stencilgen.derivatives import rules
from stencilgen.ir.nodes import Call, Literal, Scalar
from stencilgen.ir.operators import OPERATORS, Family, evaluate
from stencilgen.ir.types import DType, Op

F = DType.FLOAT64
A, B, D = (Scalar(name, F) for name in "abd")
WITHOUT_FLOATS = (Family.COMPARISON, Family.LOGICAL, Family.CLASSIFIER, Family.BITWISE)
NEVER_DIFFERENTIATED = {Op.STRAYS, Op.WITHIN_REACH, Op.NEARBY}
"""The first two give no float, and the third is made only for kernels."""


def value(expr, **numbers):
    if isinstance(expr, Call):
        with np.errstate(all="ignore"):
            return evaluate(expr.op, [value(arg, **numbers) for arg in expr.args], expr.dtype)
    return expr.dtype.numpy.type(expr.value if isinstance(expr, Literal) else numbers[expr.name])


def shares(op, place, d=1.0, **numbers):
    """What the tangent and the adjoint make of the change `d`."""
    call = Call(op, (A, B)[: len(rules.RULES[op])], F)
    both = (share(call, call, place, D) for share in (rules.tangent_share, rules.adjoint_share))
    return [value(each, d=d, **numbers) for each in both]


def test_every_operator_on_floats_has_a_rule():
    on_floats = {op for op, row in OPERATORS.items() if row.family not in WITHOUT_FLOATS}
    assert rules.RULES.keys() == on_floats - NEVER_DIFFERENTIATED


@pytest.mark.parametrize(
    "op", [op for op in rules.RULES if op not in (Op.SELECT, Op.IF_SEEDED)], ids=lambda op: op.name
)
def test_rule_matches_central_differences(op):
    call, checked = Call(op, (A, B)[: len(rules.RULES[op])], F), 0
    for a, b in [(0.3, 0.7), (1.7, 0.6), (-0.6, 2.3), (4.2, -1.3), (-2.4, -0.9)]:
        for place, rule in enumerate(rules.RULES[op]):
            moved = ({"a": a, "b": b} | {"ab"[place]: (a, b)[place] + step} for step in (-1e-6, 1e-6))
            below, above = (value(call, **numbers) for numbers in moved)
            if np.isfinite(slope := (above - below) / 2e-6):
                found = shares(op, place, a=a, b=b) if rule else [0.0, 0.0]
                assert found == pytest.approx([slope, slope], rel=1e-7, abs=1e-8)
                checked += 1
    assert checked >= 2


@pytest.mark.parametrize(
    ("op", "place", "a", "b", "slope"),
    [
        (Op.ABS, 0, 0.0, 0.0, 0.0),
        (Op.MIN, 0, 1.0, 1.0, 0.5),
        (Op.MAX, 1, 1.0, 1.0, 0.5),
        (Op.HYPOT, 0, 0.0, 0.0, 0.0),
        (Op.POW, 0, 0.0, 0.0, 0.0),
        (Op.POW, 1, 0.0, 2.0, 0.0),
        (Op.SQRT, 0, 0.0, 0.0, np.inf),
    ],
)
def test_slope_at_a_kink(op, place, a, b, slope):
    assert shares(op, place, a=a, b=b) == [slope, slope]


def test_no_change_stays_none_where_the_slope_is_infinite():
    assert shares(Op.SQRT, 0, d=0.0, a=0.0) == [0.0, 0.0]
