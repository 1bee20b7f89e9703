"""Evaluates the expressions that must be known when the stencil is defined."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.compiler.frontend.operators import PYTHON_OPERATORS
from stencilgen.compiler.frontend.scope import Scope
from stencilgen.compiler.frontend.source import dotted_name, nodes_in
from stencilgen.compiler.frontend.words import Axis, FieldMaker
from stencilgen.errors import GTError, GTScriptDefinitionError, GTSyntaxError, shown

_LARGEST_POSITION = 2**24
_MOST_BITS = 4096


def _power(base: Any, exponent: Any) -> Any:
    """`base ** exponent`, unless it is like `10 ** 10 ** 10`, on which Python would run out of memory."""
    are_integers = isinstance(base, int) and isinstance(exponent, int)
    if are_integers and (abs(base).bit_length() - 1) * exponent > _MOST_BITS:
        raise OverflowError("the power is too large")
    return base**exponent


_REFUSED = (ast.LShift, ast.RShift, ast.MatMult, ast.Invert)
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{node: function for node, function in PYTHON_OPERATORS.items() if node not in _REFUSED},
    ast.Pow: _power,
    ast.Not: operator.not_,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_WAYS_ROUND: dict[type[ast.AST], str] = {
    ast.BitAnd: "Write `a and b`.",
    ast.BitOr: "Write `a or b`.",
    ast.BitXor: "Write `a != b` for bools, and `a ** b` for a power.",
    ast.Invert: "Write `not a`.",
    ast.Is: "Test it at compile time, in `if __INLINED(...)`.",
    ast.IsNot: "Test it at compile time, in `if __INLINED(...)`.",
}
_AXIS_ENDS = "An axis takes only [0] and [-1], its first and last points: write `I[0] + 1` for `I[1]`."
_FUNCTIONS: dict[str | None, Callable[..., Any]] = {
    each.__name__: each for each in (abs, min, max, int, float, bool, len)
}


def is_constant(node: ast.expr, scope: Scope, with_arguments: bool = False) -> bool:
    """True if no field or scalar appears in `node`.

    `with_arguments` also allows a function's parameters that its call has given constants.
    """

    arguments = scope.constant_arguments if with_arguments else {}

    def varies(part: ast.AST) -> bool:
        match part:
            case ast.Name(name) if name in arguments:
                return False
            case ast.Subscript(ast.Name(name)) if name in arguments:
                return not isinstance(arguments[name], tuple)  # or else it is read as a field
        is_impure = isinstance(part, ast.Call) and not _is_pure_call(part, scope)
        return is_impure or scope.variable(part) is not None

    return not any(map(varies, nodes_in(node)))


def _is_pure_call(node: ast.Call, scope: Scope) -> bool:
    return scope.word(node.func) in _FUNCTIONS and not node.keywords


def unknown_operator(op: ast.AST, node: ast.AST, scope: Scope) -> GTError:
    hint = _WAYS_ROUND.get(type(op), "It has + - * / // % **, comparisons, `and`, `or` and `not`.")
    return scope.error(node, "GTScript does not have this operator", hint)


def constant(
    node: ast.expr, scope: Scope, purpose: str, convert: Callable[[Any], Any] = lambda value: value
) -> Any:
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
            case ast.BinOp() | ast.UnaryOp():
                raise unknown_operator(part.op, part, scope)
            case ast.Slice():
                raise scope.error(part, f"this subscript is not allowed in {purpose}", _AXIS_ENDS)
        hint = "Use literals, globals and externals, with arithmetic and comparisons."
        raise scope.error(part, f"{purpose} must be known at compile time", hint)

    def subscript(part: ast.expr, base: Any, key: Any) -> Any:
        if isinstance(base, FieldMaker) or (isinstance(base, Axis) and is_integer(key) and key in (0, -1)):
            return base[key]
        if isinstance(base, tuple) and is_integer(key):
            return _checked(base[key], part, scope)
        hint = "Only a tuple takes one, an integer. Give another item a name of its own, outside the stencil."
        message = f"this subscript is not allowed in {purpose}"
        raise scope.error(part, message, _AXIS_ENDS if isinstance(base, Axis) else hint)

    try:
        with np.errstate(all="ignore"):
            return convert(evaluate(node))
    except (GTSyntaxError, RecursionError):
        raise
    except Exception as problem:  # a frozen object's own operators may raise anything
        reason = problem.message if isinstance(problem, GTError) else str(problem)
        hint = problem.hint if isinstance(problem, GTError) and problem.hint else "Check its operands."
        raise scope.error(node, f"{purpose} cannot be evaluated: {reason}", hint) from None


def _checked(value: Any, node: ast.expr, scope: Scope) -> Any:
    if isinstance(value, str | bytes | list | dict | set | np.ndarray):
        message = f"`{scope.spelling(node)}` has the type {type(value).__name__}, which cannot be frozen"
        hint = "Freeze numbers and bools. Pass an array as a field or a `GlobalTable`."
        raise scope.error(node, message, hint, GTScriptDefinitionError)
    return value


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def position(value: Any, node: ast.expr, scope: Scope, purpose: str) -> int:
    """`value` as an offset, bound or index."""
    if not is_integer(value):
        raise scope.error(node, f"{purpose} must be an integer, not {shown(value)}", "Use a whole number.")
    if abs(int(value)) > _LARGEST_POSITION:
        raise scope.error(node, f"{purpose} is too large", f"Keep it within ±{_LARGEST_POSITION:,}.")
    return int(value)


def constant_position(node: ast.expr, scope: Scope, purpose: str) -> int:
    if isinstance(node, ast.Constant):  # as most offsets are
        return position(node.value, node, scope, purpose)
    return position(constant(node, scope, purpose), node, scope, purpose)
