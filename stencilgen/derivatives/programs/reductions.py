"""The share that each element has in a minimum or a maximum. Elements that tie have equal shares."""

from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.ir.program import Atom, View
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture.terms import Term, select


def masked(value: Term, extreme: Term, change: Term) -> Term:
    """The change where the value is the extreme, and zero elsewhere. A NaN is the extreme if there is one."""
    return select(value.equals(extreme) | value.differs(value), change, 0)


def _is_extreme(value: Term, extreme: Term) -> Term:
    return masked(value, extreme, value.constant(1))


def count_ties(writer: StepWriter, source: View, extreme: Atom) -> Term:
    """The number of elements that equal the extreme."""
    strides = range(len(source.shape), 0, -1)
    ties = writer.allocator.dense("ties", DType.FLOAT64, source.shape, strides)
    writer.store("ties", ties, _is_extreme, source, extreme)
    return Term(writer.reduce(Op.ADD, ties)).astype(extreme.dtype)
