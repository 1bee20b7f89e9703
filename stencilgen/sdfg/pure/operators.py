"""Spells the IR's operators and literals in a Python tasklet.

Python's own syntax serves where DaCe turns it into C++ with the language's meaning. The rest, such as `%`,
`min` and integer arithmetic, are calls of macros that stand for what a scheduled kernel computes.
"""

import math
from collections.abc import Sequence

from stencilgen.compiler.codegen import text
from stencilgen.compiler.codegen.printing.scalar import is_truncation, scalar_call
from stencilgen.ir.nodes import Literal
from stencilgen.ir.operators import OPERATORS, Family
from stencilgen.ir.types import DType, Op

_FLOAT_OPERATORS = (Op.ADD, Op.SUB, Op.MUL, Op.DIV)
_LEAST_INT64 = -(2**63)


def cast(value: str, dtype: DType) -> str:
    return f"dace.{'bool_' if dtype is DType.BOOL else dtype}({value})"


class Spelling:
    """Writes one tasklet's operations, and collects the macros that they call."""

    def __init__(self) -> None:
        self._macros: dict[str, None] = {}

    @property
    def definitions(self) -> str:
        """C++ that must come before the tasklet. A macro may be defined again, in the same words."""
        return "\n".join(self._macros)

    def literal(self, literal: Literal) -> str:
        value, dtype = literal.value, literal.dtype
        if dtype is DType.BOOL:
            return str(bool(value))
        if dtype.is_int and value == _LEAST_INT64:
            return self.macro("least_int64", text.literal(literal), [])
        if dtype.is_int:
            return cast(str(int(value)), dtype)
        if value == 0 or not math.isfinite(value):
            word = repr(float(value)).replace("-", "minus_").replace("0.0", "zero")
            return self.macro(f"{word}_{dtype}", text.literal(literal), [])
        digits = repr(float(value))
        return digits if dtype is DType.FLOAT64 else cast(digits, dtype)

    def call(self, op: Op, args: Sequence[str], operand: DType, result: DType) -> str:
        """An operator on values of the type `operand`."""
        if op is Op.CAST and is_truncation(operand, result):
            return self.macro(f"to_{result}", scalar_call(op, ["a"], operand, result), args)
        if op is Op.CAST:
            return cast(args[0], result)
        if op is Op.SELECT:
            return f"({args[1]} if {args[0]} else {args[2]})"
        if op is Op.NOT:
            return f"(not {args[0]})"
        if op is Op.NEG and operand.is_float:
            return f"(-{args[0]})"
        if _is_pythons(op, operand):
            return f"({args[0]} {op.value} {args[1]})"
        body = scalar_call(op, [f"({name})" for name in _parameters(args)], operand, result)
        return self.macro(f"{op.name.lower()}_{operand}", body, args)

    def macro(self, name: str, body: str, args: Sequence[str]) -> str:
        """Calls a macro, whose `body` names its arguments `a`, `b` and `c`."""
        self._macros[f"#define sg_{name}({', '.join(_parameters(args))}) {body}"] = None
        return f"sg_{name}({', '.join(args)})"


def _parameters(args: Sequence[str]) -> str:
    return "abc"[: len(args)]


def _is_pythons(op: Op, operand: DType) -> bool:
    """Whether this is an infix operator that needs none of our C++."""
    family = OPERATORS[op].family
    if family is Family.COMPARISON:  # `sg::ordered` says why narrow integers are left out
        return op in (Op.EQ, Op.NE) or not operand.is_int or operand is DType.INT64
    return family is Family.LOGICAL or (operand.is_float and op in _FLOAT_OPERATORS)
