"""Expressions of the IR that can be written with Python's operators, so that a formula reads as one."""

from dataclasses import dataclass

from stencilgen.ir import build
from stencilgen.ir.nodes import Call, Expr
from stencilgen.ir.operators import CLASSIFIERS, COMPARISONS
from stencilgen.ir.types import DType, Op


@dataclass(frozen=True, eq=False)
class Term:
    """A part of a formula. A Python number beside it takes its type. `&`, `|` and `~` are for truths."""

    expr: Expr

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    def constant(self, value: float) -> "Term":
        """A literal of this term's type."""
        return Term(build.literal(value, self.dtype))

    def astype(self, dtype: DType) -> "Term":
        return Term(build.cast(self.expr, dtype))

    def __add__(self, other: "Operand") -> "Term":
        return call(Op.ADD, self, other)

    def __sub__(self, other: "Operand") -> "Term":
        return call(Op.SUB, self, other)

    def __mul__(self, other: "Operand") -> "Term":
        return call(Op.MUL, self, other)

    def __truediv__(self, other: "Operand") -> "Term":
        return call(Op.DIV, self, other)

    def __radd__(self, other: float) -> "Term":
        return call(Op.ADD, other, self)

    def __rsub__(self, other: float) -> "Term":
        return call(Op.SUB, other, self)

    def __rmul__(self, other: float) -> "Term":
        return call(Op.MUL, other, self)

    def __rtruediv__(self, other: float) -> "Term":
        return call(Op.DIV, other, self)

    def __mod__(self, other: "Operand") -> "Term":
        return call(Op.MOD, self, other)

    def __neg__(self) -> "Term":
        return call(Op.NEG, self)

    def __abs__(self) -> "Term":
        return call(Op.ABS, self)

    def __lt__(self, other: "Operand") -> "Term":
        return call(Op.LT, self, other)

    def __le__(self, other: "Operand") -> "Term":
        return call(Op.LE, self, other)

    def __gt__(self, other: "Operand") -> "Term":
        return call(Op.GT, self, other)

    def __ge__(self, other: "Operand") -> "Term":
        return call(Op.GE, self, other)

    def equals(self, other: "Operand") -> "Term":
        return call(Op.EQ, self, other)

    def differs(self, other: "Operand") -> "Term":
        return call(Op.NE, self, other)

    def __and__(self, other: "Term") -> "Term":
        return call(Op.AND, self, other)

    def __or__(self, other: "Term") -> "Term":
        return call(Op.OR, self, other)

    def __invert__(self) -> "Term":
        return call(Op.NOT, self)


Operand = Term | float


def call(op: Op, *operands: Operand) -> Term:
    """An operator on operands of one type."""
    args = _alike(operands)
    is_test = op in COMPARISONS or op in CLASSIFIERS
    return Term(Call(op, args, DType.BOOL if is_test else args[0].dtype))


def select(condition: Term, then: Operand, otherwise: Operand) -> Term:
    first, second = _alike((then, otherwise))
    return Term(build.select(condition.expr, first, second))


def _alike(operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    model = next(each for each in operands if isinstance(each, Term))
    return tuple((each if isinstance(each, Term) else model.constant(each)).expr for each in operands)
