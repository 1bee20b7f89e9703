"""GTScript's operators and builtins: how Python spells them, and their typing rules."""

import ast
import operator
from typing import Any

import numpy as np

from stencilgen.compiler.frontend.scope import Settings
from stencilgen.compiler.frontend.words import SUPPORTED_TYPES
from stencilgen.errors import GTScriptDataTypeError, GTScriptDefinitionError, IllegalStencilError
from stencilgen.ir import build
from stencilgen.ir.nodes import Call, Expr, Literal
from stencilgen.ir.operators import (
    ARITHMETIC,
    CLASSIFIERS,
    COMPARISONS,
    ONLY_IN_PROGRAMS,
    OPERATORS,
    Family,
    members,
)
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType, Op

PYTHON_OPERATORS: dict[type[ast.AST], Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
"""The function behind each of Python's operators."""

_BY_FUNCTION = {OPERATORS[op].python: op for op in (*ARITHMETIC, *COMPARISONS, Op.NEG)}
IR_OPERATORS = {node: _BY_FUNCTION[each] for node, each in PYTHON_OPERATORS.items() if each in _BY_FUNCTION}
"""The operators that GTScript has at run time."""
IR_OPERATORS |= {ast.And: Op.AND, ast.Or: Op.OR, ast.Not: Op.NOT}

_FLOAT_FUNCTIONS = members(Family.EXACT, Family.LIBRARY, Family.CLASSIFIER).difference(ONLY_IN_PROGRAMS)
BUILTINS: dict[str, tuple[Op, int]] = {
    **{op.value: (op, 1) for op in _FLOAT_FUNCTIONS | {Op.ABS, Op.SIGN}},
    "atan2": (Op.ATAN2, 2),
    "min": (Op.MIN, 2),
    "max": (Op.MAX, 2),
    "mod": (Op.MOD, 2),
}
"""Each builtin's operator and number of arguments."""


def number(value: Any, name: str, settings: Settings, span: Span) -> Literal:
    """The literal for a number. A NumPy scalar keeps its type, and Python's take that of literals."""
    if isinstance(value, np.generic) and not isinstance(value, str):
        if (own := DType.of(value.dtype)) is None:
            message = f"`{name}` has the unsupported type {value.dtype}"
            raise GTScriptDataTypeError(message, span, f"Use one of {SUPPORTED_TYPES}.")
        return build.literal(value, own, span)
    if isinstance(value, bool):
        return Literal(value, DType.BOOL, span=span)
    if isinstance(value, float):
        return build.literal(value, settings.literal_type(float), span)
    if not isinstance(value, int):
        kind = "is None" if value is None else f"has the type {type(value).__name__}"
        hint = "Only bools, ints and floats are values. Pass an array as a field or a `GlobalTable`."
        raise GTScriptDefinitionError(f"`{name}` {kind}, where a number is needed", span, hint)
    dtype = settings.literal_type(int)
    limits = np.iinfo(dtype.numpy if dtype.is_int else np.int64)
    if not limits.min <= value <= limits.max:
        raise GTScriptDataTypeError(f"`{name}` does not fit in {limits.dtype}", span, "Write it as a float.")
    return build.literal(int(value), dtype, span)


def require_bool(expr: Expr, role: str, span: Span) -> Expr:
    if expr.dtype is not DType.BOOL:
        hint = "Compare it with something, as in `x != 0`."
        raise IllegalStencilError(f"{role} must be a bool, not {expr.dtype}", span, hint)
    return expr


def apply(op: Op, args: list[Expr], settings: Settings, span: Span) -> Expr:
    """`op` on `args`, with the conversions that the language implies."""
    common = max(arg.dtype for arg in args)
    if op in (Op.AND, Op.OR, Op.NOT):
        for arg in args:
            require_bool(arg, f"an operand of `{op.value}`", arg.span or span)
    elif common is DType.BOOL and (op in ARITHMETIC or op in (Op.NEG, Op.SIGN)):
        hint = "Use `and`, `or` and `not`, or convert one with `int(...)`."
        raise IllegalStencilError("arithmetic on bools alone has no meaning", span, hint)
    elif common is DType.BOOL and op in (Op.MIN, Op.MAX, Op.ABS):
        logical = Op.AND if op is Op.MIN else Op.OR
        return args[0] if op is Op.ABS else build.binary(logical, args[0], args[1], span)
    elif not common.is_float and (op is Op.DIV or op in _FLOAT_FUNCTIONS):
        args = [build.cast(arg, settings.literal_type(float)) for arg in args]
    if len(args) == 2:
        return build.binary(op, args[0], args[1], span)
    return Call(op, tuple(args), DType.BOOL if op in CLASSIFIERS else args[0].dtype, span=span)
