"""Evaluates the expressions that must be known when the stencil is defined."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.errors import GTScriptDefinitionError
from stencilgen.frontend.scope import Scope
from stencilgen.frontend.source import dotted_name
from stencilgen.frontend.words import Axis, FieldMaker

_LARGEST_POSITION = 2**24
_LARGEST_EXPONENT = 4096
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: lambda a, b: a**b if abs(b) < _LARGEST_EXPONENT else float(a) ** b,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_FUNCTIONS: dict[str | None, Callable[..., Any]] = {"abs": abs, "min": min, "max": max, "int": int}


def is_constant(node: ast.AST, scope: Scope) -> bool:
    """True if no field or scalar appears in `node`."""
    return all(
        scope.variable(part) is None and not (isinstance(part, ast.Call) and not _is_pure_call(part, scope))
        for part in ast.walk(node)
    )


def _is_pure_call(node: ast.Call, scope: Scope) -> bool:
    return scope.word(node.func) in _FUNCTIONS and not node.keywords


def constant(node: ast.expr, scope: Scope, purpose: str) -> Any:
    """The Python value of `node`. `purpose` names what it is for, in errors."""

    def evaluate(part: ast.expr) -> Any:
        match part:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in scope.constant_arguments:
                return scope.constant_arguments[name]
            case ast.Name(name) if scope.variable(part):
                hint = "Use a literal, a global or an external."
                raise scope.error(part, f"{purpose} must be known at compile time, and `{name}` is not", hint)
            case ast.Name() | ast.Attribute() if dotted_name(part):
                return _checked(scope.frozen(part), part, scope)
            case ast.Tuple(items):
                return tuple(map(evaluate, items))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](evaluate(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](evaluate(left), evaluate(right))
            case ast.BoolOp(op, values):
                for item in values:
                    if bool(result := evaluate(item)) == isinstance(op, ast.Or):
                        break
                return result
            case ast.Compare(left, ops, others):
                sides = [evaluate(side) for side in (left, *others)]
                return all(_OPERATORS[type(op)](*sides[n : n + 2]) for n, op in enumerate(ops))
            case ast.IfExp(test, body, otherwise):
                return evaluate(body if evaluate(test) else otherwise)
            case ast.Call(function, args) if _is_pure_call(part, scope):
                return _FUNCTIONS[scope.word(function)](*map(evaluate, args))
            case ast.Subscript(base, key):
                return subscript(part, evaluate(base), evaluate(key))
        hint = "Use literals, globals and externals, with arithmetic and comparisons."
        raise scope.error(part, f"{purpose} must be known at compile time", hint)

    def subscript(part: ast.expr, base: Any, key: Any) -> Any:
        if isinstance(base, FieldMaker) or (isinstance(base, Axis) and is_integer(key) and key in (0, -1)):
            return base[key]
        hint = "An axis takes only [0] and [-1], its first and last points: write `I[0] + 1` for `I[1]`."
        raise scope.error(part, f"this subscript is not allowed in {purpose}", hint)

    try:
        return evaluate(node)
    except (TypeError, ValueError, ArithmeticError) as problem:
        raise scope.error(node, f"{purpose} cannot be evaluated: {problem}", "Check its operands.") from None


def _checked(value: Any, node: ast.expr, scope: Scope) -> Any:
    if isinstance(value, str | bytes | list | dict | set | np.ndarray):
        raise scope.error(
            node,
            f"`{ast.unparse(node)}` is a {type(value).__name__}, which cannot be frozen into a stencil",
            "Freeze numbers and bools. Pass an array as a field or a `GlobalTable`.",
            GTScriptDefinitionError,
        )
    return value


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def position(value: Any, node: ast.expr, scope: Scope, purpose: str) -> int:
    """`value` as an offset, bound or index."""
    if not is_integer(value):
        raise scope.error(node, f"{purpose} must be an integer, not {value!r}", "Use a whole number.")
    if abs(int(value)) > _LARGEST_POSITION:
        raise scope.error(
            node, f"{purpose} of {value} is too large", f"Keep it within ±{_LARGEST_POSITION:,}."
        )
    return int(value)


def constant_position(node: ast.expr, scope: Scope, purpose: str) -> int:
    return position(constant(node, scope, purpose), node, scope, purpose)
