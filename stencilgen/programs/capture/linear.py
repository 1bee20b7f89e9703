"""Run-time integers as sums of multiples of others, which shows that `i + 4` is 4 beyond `i`."""

from typing import NamedTuple

from stencilgen.ir.nodes import Literal, Scalar
from stencilgen.ir.program import Atom
from stencilgen.ir.types import Op
from stencilgen.programs.capture.values import Value

FEW_TRIPS = 32
"""A loop of so few is rather unrolled than made to index a list, or to append to one, at run time."""


class LinearForm(NamedTuple):
    """`constant`, plus each variable of `terms` times its factor."""

    constant: int
    terms: dict[Scalar, int]

    def plus(self, other: "LinearForm", factor: int = 1) -> "LinearForm":
        variables = self.terms | other.terms
        terms = {each: self.terms.get(each, 0) + factor * other.terms.get(each, 0) for each in variables}
        return LinearForm(self.constant + factor * other.constant, {v: n for v, n in terms.items() if n})


class LoopCounter(NamedTuple):
    """The least and the greatest value of a loop's variable. It leaves `residue` if divided by `modulus`."""

    least: Value
    greatest: Value
    modulus: int
    residue: int


class Integers:
    """The forms of one capture's integers, and its loops' variables."""

    def __init__(self) -> None:
        self._forms: dict[Atom, LinearForm] = {}
        self.counters: dict[Scalar, LoopCounter] = {}

    def form(self, atom: Atom) -> LinearForm:
        if isinstance(atom, Literal):
            return LinearForm(int(atom.value), {})
        return self._forms.get(atom, LinearForm(0, {atom: 1}))

    def note(self, result: Atom, op: Op, *operands: Atom) -> None:
        """Learns from an operation that cannot have overflowed."""
        forms, zero = list(map(self.form, operands)), LinearForm(0, {})
        if op in (Op.ADD, Op.SUB):
            self._forms[result] = forms[0].plus(forms[1], 1 if op is Op.ADD else -1)
        elif op is Op.NEG:
            self._forms[result] = zero.plus(forms[0], -1)
        elif op is Op.MUL and not (forms[0].terms and forms[1].terms):
            factor, other = sorted(forms, key=lambda form: len(form.terms))
            self._forms[result] = zero.plus(other, factor.constant)

    def remainder(self, atom: Atom, divisor: int) -> int | None:
        """`atom % divisor`, if that is the same on every trip."""
        total, terms = self.form(atom)
        for variable, factor in terms.items():
            _, _, modulus, residue = self.counters.get(variable, (None, None, 1, 0))
            if factor * modulus % divisor:
                return None
            total += factor * residue
        return total % divisor
