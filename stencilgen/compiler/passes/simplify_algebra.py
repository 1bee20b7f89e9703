import math

from stencilgen.ir import build
from stencilgen.ir.nodes import Call, Expr, Literal
from stencilgen.ir.types import Op


def simplify_algebra(expr: Expr) -> Expr:
    """Applies identities to one node.

    x * 1.0  ->  x, but only where no IEEE result changes: x + 0.0 and x * 0.0 stay.
    """
    match expr:
        case Call(Op.MUL, (x, Literal(1)) | (Literal(1), x)) | Call(Op.DIV, (x, Literal(1))):
            return x
        case Call(Op.ADD, (x, Literal(0) as zero) | (Literal(0) as zero, x)) if _keeps_zeros(zero, -1):
            return x
        case Call(Op.SUB, (x, Literal(0) as zero)) if _keeps_zeros(zero, 1):
            return x
        case Call(Op.MUL, (_, Literal(0) as zero) | (Literal(0) as zero, _), dtype) if dtype.is_int:
            return zero
        case Call(Op.DIV, (x, Literal(divisor)), dtype) if _is_modest_power_of_two(divisor):
            return build.binary(Op.MUL, x, build.literal(1 / divisor, dtype), expr.span)
        case Call(Op.NEG, (Call(Op.NEG, (x,)),)) | Call(Op.NOT, (Call(Op.NOT, (x,)),)):
            return x
        case Call(Op.AND | Op.OR as op, (x, Literal(truth) as known) | (Literal(truth) as known, x)):
            return x if truth == (op is Op.AND) else known
        case Call(Op.IF_SEEDED, (seed, share), dtype):  # only a derivative tells it from a select
            is_unseeded = build.binary(Op.EQ, seed, build.literal(0, seed.dtype))
            return build.select(is_unseeded, build.literal(0, dtype), share, expr.span)
        case Call(Op.SELECT, (Literal(truth), then, otherwise)):
            return then if truth else otherwise
        case Call(Op.SELECT, (Call(Op.NOT, (condition,)), then, otherwise)):
            return build.select(condition, otherwise, then, expr.span)
        case Call(Op.SELECT, (_, then, otherwise)) if then == otherwise:
            return then
    return expr


def _keeps_zeros(zero: Literal, sign: int) -> bool:
    """-0.0 + 0.0 is 0.0, so only a zero of one sign leaves every operand as it is."""
    return zero.dtype.is_int or math.copysign(1, zero.value) == sign


def _is_modest_power_of_two(value: float) -> bool:
    mantissa, exponent = math.frexp(value)
    return abs(mantissa) == 0.5 and abs(exponent) < 100
