"""The text of the loop IR's expressions."""

import functools
import operator

from stencilgen.compiler.codegen.loop_ir import Variable
from stencilgen.compiler.codegen.printing.scalar import ScalarPrinter


def test_a_chain_of_thousands_of_terms():
    names = [f"n{number}" for number in range(2000)]
    chain = functools.reduce(operator.add, map(Variable, names))
    assert ScalarPrinter().expression(chain) == " + ".join(names)


def test_a_chain_keeps_the_parentheses_that_it_needs():
    a, b, c = map(Variable, "abc")
    assert ScalarPrinter().expression((a + b) * c - (b - c) + a) == "(a + b) * c - (b - c) + a"
