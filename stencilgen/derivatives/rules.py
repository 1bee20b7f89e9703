"""The derivative of each operator: one rule for each operand through which a change passes.

A rule maps a change `d` of that operand to the change of the result `y`. It only scales or selects, and so is
its own transpose: given the adjoint of the result, it gives the operand's share. Both modes use this table.
"""

import math
from collections.abc import Callable

from stencilgen.ir import build
from stencilgen.ir.nodes import Call, Expr, Literal
from stencilgen.ir.traversal import walk
from stencilgen.ir.types import Op
from stencilgen.programs.capture.numbers.terms import Term, call, select

Rule = Callable[..., Term]
"""Takes `d`, `y` and the operands."""


def _sqrt(x: Term) -> Term:
    return call(Op.SQRT, x)


def _if_chosen(d: Term, is_chosen: Term, is_tie: Term) -> Term:
    """The share of an operand of `min` or `max`. At a tie each has half."""
    return select(is_chosen, d, select(is_tie, 0.5 * d, 0))


def _power_by_base(d: Term, y: Term, a: Term, b: Term) -> Term:
    if not isinstance(b.expr, Literal):
        share = d * (b * call(Op.POW, a, b - 1))
        return if_seeded(b, share, share)
    exponent = b.expr.value
    if exponent in (0, 1):
        return d if exponent else d.constant(0)
    if exponent != int(exponent):  # a division is far cheaper than another power
        return d * select(
            a.equals(0),
            a.constant(0 if exponent > 1 else math.copysign(math.inf, exponent)),
            exponent * y / a,
        )
    return d * (exponent * (a if exponent == 2 else call(Op.POW, a, exponent - 1)))


def _digamma(x: Term) -> Term:
    """The derivative of log Γ: its asymptotic series, ten steps to the right of `x` or of its reflection."""
    is_left = x < 0.5
    near = select(is_left, 1 - x, x)
    far = near + 10
    inverse_square = 1 / (far * far)
    series = x.constant(0)
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * inverse_square
    value = call(Op.LOG, far) - 0.5 / far - series
    for step in range(10):
        value = value - 1 / (near + step)
    return value - select(is_left, math.pi / call(Op.TAN, math.pi * select(is_left, x, 0.25)), 0)


_ERF_SLOPE = 2 / math.sqrt(math.pi)
_STEPS = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND, Op.ROUND_AWAY, Op.SIGN)

RULES: dict[Op, tuple[Rule | None, ...]] = {
    **dict.fromkeys(_STEPS, (None,)),
    Op.FLOOR_DIV: (None, None),
    Op.ADD: (lambda d, y, a, b: d, lambda d, y, a, b: d),
    Op.ATOMIC_ADD: (lambda d, y, a, b: d, lambda d, y, a, b: d),
    Op.SUB: (lambda d, y, a, b: d, lambda d, y, a, b: -d),
    Op.MUL: (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    Op.DIV: (lambda d, y, a, b: d / b, lambda d, y, a, b: -(d / b) * y),
    Op.MOD: (lambda d, y, a, b: d, lambda d, y, a, b: -d * call(Op.FLOOR_DIV, a, b)),
    Op.POW: (_power_by_base, lambda d, y, a, b: select(a.equals(0), 0, d * y * call(Op.LOG, a))),
    Op.NEG: (lambda d, y, x: -d,),
    Op.CAST: (lambda d, y, x: d,),
    Op.SELECT: (None, lambda d, y, c, a, b: select(c, d, 0), lambda d, y, c, a, b: select(c, 0, d)),
    Op.IF_SEEDED: (None, lambda d, y, seed, share: if_seeded(seed, share, d)),
    Op.ABS: (lambda d, y, x: select(x > 0, d, select(x < 0, -d, 0)),),
    Op.COPYSIGN: (lambda d, y, a, b: select(a.equals(0), 0, select(y.equals(a), d, -d)), None),
    Op.MIN: (
        lambda d, y, a, b: _if_chosen(d, a < b, a.equals(b)),
        lambda d, y, a, b: _if_chosen(d, b < a, a.equals(b)),
    ),
    Op.MAX: (
        lambda d, y, a, b: _if_chosen(d, a > b, a.equals(b)),
        lambda d, y, a, b: _if_chosen(d, b > a, a.equals(b)),
    ),
    Op.SQRT: (lambda d, y, x: 0.5 * d / y,),
    Op.CBRT: (lambda d, y, x: d / (3 * y * y),),
    Op.HYPOT: (
        lambda d, y, a, b: select(y.equals(0), 0, d * (a / y)),
        lambda d, y, a, b: select(y.equals(0), 0, d * (b / y)),
    ),
    Op.EXP: (lambda d, y, x: d * y,),
    Op.EXP2: (lambda d, y, x: d * (math.log(2) * y),),
    Op.EXPM1: (lambda d, y, x: d * call(Op.EXP, x),),
    Op.LOG: (lambda d, y, x: d / x,),
    Op.LOG2: (lambda d, y, x: d / (math.log(2) * x),),
    Op.LOG10: (lambda d, y, x: d / (math.log(10) * x),),
    Op.LOG1P: (lambda d, y, x: d / (1 + x),),
    Op.SIN: (lambda d, y, x: d * call(Op.COS, x),),
    Op.COS: (lambda d, y, x: -d * call(Op.SIN, x),),
    Op.TAN: (lambda d, y, x: d * (1 + y * y),),
    Op.ASIN: (lambda d, y, x: d / _sqrt((1 - x) * (1 + x)),),
    Op.ACOS: (lambda d, y, x: -d / _sqrt((1 - x) * (1 + x)),),
    Op.ATAN: (lambda d, y, x: d / (1 + x * x),),
    Op.ATAN2: (lambda d, y, a, b: d * b / (a * a + b * b), lambda d, y, a, b: -d * a / (a * a + b * b)),
    Op.SINH: (lambda d, y, x: d * call(Op.COSH, x),),
    Op.COSH: (lambda d, y, x: d * call(Op.SINH, x),),
    Op.TANH: (lambda d, y, x: d * ((1 - y) * (1 + y)),),
    Op.ASINH: (lambda d, y, x: d / _sqrt(x * x + 1),),
    Op.ACOSH: (lambda d, y, x: d / _sqrt((x - 1) * (x + 1)),),
    Op.ATANH: (lambda d, y, x: d / ((1 - x) * (1 + x)),),
    Op.GAMMA: (lambda d, y, x: d * (y * _digamma(x)),),
    Op.ERF: (lambda d, y, x: d * (_ERF_SLOPE * call(Op.EXP, -x * x)),),
    Op.ERFC: (lambda d, y, x: d * (-_ERF_SLOPE * call(Op.EXP, -x * x)),),
}
"""None stands for an operand on which the result depends only by steps."""

_SELECTING = frozenset({Op.SELECT, Op.IF_SEEDED, Op.ABS, Op.COPYSIGN, Op.MIN, Op.MAX})
"""Their rules multiply by no value."""
_STEEP = frozenset({Op.SQRT, Op.CBRT, Op.POW, Op.ASIN, Op.ACOS, Op.ACOSH, Op.ATAN2})
"""Their slope may be infinite where their value is finite."""


def differentiable_operands(operation: Call) -> list[int]:
    """The places of the operands through which a change reaches the result."""
    if not operation.dtype.is_float:
        return []
    pairs = enumerate(zip(RULES[operation.op], operation.args, strict=True))
    return [place for place, (rule, operand) in pairs if rule and operand.dtype.is_float]


def tangent_share(operation: Call, result: Expr, place: int, tangent: Expr) -> Expr:
    """What the tangent of one operand adds to that of the result. All that it is given may be repeated."""
    share = build.cast(_applied(operation, result, place, tangent), operation.dtype)
    return _zero_if_unseeded(share, tangent) if operation.op in _STEEP else share


def adjoint_share(operation: Call, result: Expr, place: int, adjoint: Expr) -> Expr:
    """What the adjoint of the result adds to that of one operand. All that it is given may be repeated."""
    share = build.cast(_applied(operation, result, place, adjoint), operation.args[place].dtype)
    own = set(walk(adjoint))
    factors = (node for node in walk(share) if not isinstance(node, Call | Literal) and node not in own)
    if operation.op in _SELECTING or not any(factors):
        return share
    return _zero_if_unseeded(share, adjoint)


def _applied(operation: Call, result: Expr, place: int, change: Expr) -> Expr:
    rule = RULES[operation.op][place]
    assert rule is not None
    return rule(Term(change), Term(result), *map(Term, operation.args)).expr


def _zero_if_unseeded(share: Expr, seed: Expr) -> Expr:
    """Makes zero times anything zero, so that a value that is not used adds no NaN."""
    return Call(Op.IF_SEEDED, (seed, share), share.dtype, span=share.span)


def if_seeded(seed: Term, share: Term, value: Term) -> Term:
    """The value, unless a seed of zero has made a NaN of the share.

    A finite product counts as it is, or its own derivative would be lost wherever the seed is zero.
    """
    return select(seed.equals(0) & share.differs(share), 0, value)


def total(shares: list[Expr]) -> Expr | None:
    """The sum of the shares, or None if there are none."""
    result = None
    for share in shares:
        result = share if result is None else build.binary(Op.ADD, result, share)
    return result
