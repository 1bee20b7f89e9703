"""Reads run-time expressions."""

import ast
import functools
from collections.abc import Callable
from types import FunctionType

from stencilgen.compiler.frontend import operators, tensors
from stencilgen.compiler.frontend.accesses import AccessReader, refuse_slices
from stencilgen.compiler.frontend.columns import PLACE, REDUCTIONS
from stencilgen.compiler.frontend.constants import constant, unknown_operator
from stencilgen.compiler.frontend.definition import MISSING, is_function
from stencilgen.compiler.frontend.operators import IR_OPERATORS
from stencilgen.compiler.frontend.scope import CASTS, Scope
from stencilgen.compiler.frontend.source import dotted_name
from stencilgen.compiler.frontend.tensors import ExprOrTensor, Tensor
from stencilgen.compiler.frontend.words import AXES, Axis
from stencilgen.errors import GTScriptSymbolError, counted
from stencilgen.ir import build
from stencilgen.ir.nodes import Expr, Level, unnamed
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import operands
from stencilgen.ir.types import DType, Op

_MAX_DEPTH = 24
"""Deeper expressions are cut into temporaries, so that no pass recurses far."""

_CALLABLE = "Call GTScript's builtins by their bare names, and mark your own with `@gtscript.function`."
_PLACES: dict[str | None, str] = {
    "__INLINED": "It must be the whole condition of an `if` statement: `if __INLINED(A and not B):`.",
    **dict.fromkeys(("compile_assert", "print"), "Put it on a line of its own."),
    "range": "It belongs in a `for` statement.",
    **dict.fromkeys(("computation", "interval", "horizontal"), "It belongs in a `with` statement."),
}

Assigner = Callable[[list[ExprOrTensor]], None]
Inliner = Callable[[FunctionType, ast.Call, Assigner | None], list[ExprOrTensor]]


class ExpressionReader:
    """Turns expressions into IR. `inline` emits a called function's statements, and returns its results."""

    def __init__(self, scope: Scope, inline: Inliner) -> None:
        self.scope = scope
        self.settings = scope.context.settings
        self.inline = inline
        self.accesses = AccessReader(scope, lambda node: self._shallow(self.single(node)))
        self._depths: dict[int, tuple[Expr, int]] = {}

    def single(self, node: ast.expr) -> Expr:
        """Reads an expression that must have no data dimensions."""
        value = self.value(node)
        if isinstance(value, Tensor):
            message = f"this value has the data dimensions {value.shape}, where one number is needed"
            raise self.scope.error(node, message, "Pick an element, as in `q[0, 0, 0][1]`.")
        return value

    def condition(self, node: ast.expr) -> Expr:
        return operators.require_bool(self.single(node), "a condition", self.scope.span(node))

    def values(self, node: ast.expr, assign: Assigner | None = None) -> list[ExprOrTensor]:
        """Reads the items of a tuple, the results of a function, or one value."""
        if isinstance(node, ast.Tuple):
            return [self.value(item) for item in node.elts]
        if isinstance(node, ast.Call) and is_function(function := self.scope.peek(node.func)):
            return self.inline(function, node, assign)
        return [self.value(node)]

    def value(self, node: ast.expr) -> ExprOrTensor:
        """Reads any expression. One with data dimensions gives a tensor."""
        if (access := self.accesses.read(node)) is not None:
            return access
        if isinstance(node, ast.BinOp):
            return self._chain(node)
        scope, span = self.scope, self.scope.span(node)
        match node:
            case ast.Constant(value):
                return operators.number(value, scope.spelling(node), self.settings, span)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)) if type(value) is not bool:
                return operators.number(-value, scope.spelling(node), self.settings, span)
            case ast.Attribute(base, "T") if not dotted_name(base) or self._starts_with_variable(base):
                return tensors.transpose(self.value(base), span)
            case ast.Name() | ast.Attribute() if dotted_name(node):
                return self._frozen(node)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(op, operand):
                return self.operate(op, [self.value(operand)], node)
            case ast.BoolOp(op, items):
                return functools.reduce(lambda a, b: self.operate(op, [a, b], node), map(self.value, items))
            case ast.Compare(left, ops, others):
                if unknown := [op for op in ops if type(op) not in IR_OPERATORS]:
                    raise unknown_operator(unknown[0], node, scope)  # rather than blame the None in `is None`
                sides = [self.value(side) for side in (left, *others)]
                tests = (self.operate(op, sides[n : n + 2], node) for n, op in enumerate(ops))
                return functools.reduce(lambda a, b: self.operate(ast.And(), [a, b], node), tests)
            case ast.IfExp(test, then, otherwise):
                parts = [self.condition(test), self.value(then), self.value(otherwise)]
                return self._each(lambda args: build.select(args[0], args[1], args[2], span), parts, node)
            case ast.Call():
                return self._call(node)
            case ast.Subscript() if isinstance(scope.peek(_outermost(node)), tuple):
                return self.constant(constant(node, scope, "an index of a tuple"), scope.spelling(node), span)
            case ast.Subscript(base) if scope.variable(base) is None and dotted_name(base):
                return self._subscripted_constant(node, base)
            case ast.Subscript():
                hint = "Assign the value to a temporary, and put the subscript on that."
                raise scope.error(node, "only a field takes a subscript", hint)
        kind = "a tuple inside an expression" if isinstance(node, ast.Tuple) else "this kind of expression"
        raise scope.error(node, f"GTScript does not have {kind}", "Use fields, numbers, operators and calls.")

    def _starts_with_variable(self, node: ast.expr) -> bool:
        path = dotted_name(node)
        return bool(path and self.scope.variable(ast.Name(path[0])))

    def operate(self, op: ast.AST, args: list[ExprOrTensor], node: ast.AST) -> ExprOrTensor:
        """Applies one of Python's operators to values that have been read."""
        span = self.scope.span(node)
        if isinstance(op, ast.MatMult):

            def on_pair(kind: Op) -> Callable[[Expr, Expr], Expr]:
                return lambda a, b: self._shallow(operators.apply(kind, [a, b], self.settings, span))

            return tensors.product(args[0], args[1], on_pair(Op.MUL), on_pair(Op.ADD), span)
        if type(op) not in IR_OPERATORS:
            raise unknown_operator(op, node, self.scope)
        kind = IR_OPERATORS[type(op)]
        return self._each(lambda each: operators.apply(kind, each, self.settings, span), args, node)

    def _each(
        self, function: Callable[[list[Expr]], Expr], args: list[ExprOrTensor], node: ast.AST
    ) -> ExprOrTensor:
        return tensors.elementwise(lambda each: self._shallow(function(each)), args, self.scope.span(node))

    def _chain(self, node: ast.BinOp) -> ExprOrTensor:
        """Reads a chain of binary operators without recursion, since a long sum is a deep tree."""
        links = [node]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        value = self.value(links[-1].left)
        for link in reversed(links):
            value = self.operate(link.op, [value, self.value(link.right)], link)
        return value

    def _shallow(self, expr: Expr) -> Expr:
        if self._depth(expr) < _MAX_DEPTH:
            return expr
        return self.scope.context.store(unnamed("part"), expr, expr.span)

    def _depth(self, expr: Expr) -> int:
        if id(expr) not in self._depths:
            self._depths[id(expr)] = (expr, 1 + max(map(self._depth, operands(expr)), default=0))
        return self._depths[id(expr)][1]

    def _frozen(self, node: ast.expr) -> Expr:
        value, span = self.scope.frozen(node), self.scope.span(node)
        if isinstance(value, Axis):
            return Level(self.settings.int_type, list(AXES.values()).index(value), span=span)
        return self.constant(value, self.scope.spelling(node), span)

    def constant(self, value: object, name: str, span: Span) -> Expr:
        """The literal for a compile-time value. NumPy scalars and enums have types of their own."""
        number = operators.number(value, name, self.settings, span)
        if type(value) is not int:
            self.scope.context.widening.note_typed(number)
        return number

    def _converted(self, value: Expr, dtype: DType) -> Expr:
        converted = build.cast(value, dtype)
        self.scope.context.widening.note_typed(converted)
        return converted

    def _subscripted_constant(self, node: ast.expr, base: ast.expr) -> Expr:
        """Reads `x[1, 0, 0]` in a function whose parameter `x` turns out to be a number."""
        value = self._frozen(base)
        refuse_slices(node, self.scope)
        if not self.scope.is_frozen_argument(base):
            message = f"`{self.scope.spelling(base)}` is not a field"
            raise self.scope.error(node, message, "Drop the subscript.")
        return value

    def _call(self, node: ast.Call) -> ExprOrTensor:
        scope, target = self.scope, self.scope.peek(node.func)
        if is_function(target):
            results = self.inline(target, node, None)
            if len(results) != 1:
                message = f"`{target.__name__}` returns {len(results)} values, inside an expression"
                raise scope.error(node, message, "Unpack them first, as in `a, b = f(x)`.")
            return results[0]
        word, span = scope.word(node.func), scope.span(node)
        if word in operators.BUILTINS:
            op, count = operators.BUILTINS[word]
            return self._builtin(op, count, node)
        if word == "len":
            return self.constant(constant(node, scope, "a length"), scope.spelling(node), span)
        if word in REDUCTIONS:
            if not scope.context.reduce:
                raise scope.error(node, f"`{word}` has no place here", PLACE)
            self._check_arguments(node, 1)
            return scope.context.reduce(REDUCTIONS[word], lambda: self.single(node.args[0]))
        if (dtype := self._cast_type(CASTS.get(word, target))) is not None:
            return self._each(lambda each: self._converted(each[0], dtype), self._arguments(node, 1), node)
        name = scope.spelling(node.func)
        if word in _PLACES:
            raise scope.error(node.func, f"`{name}` is not a value", _PLACES[word])
        hint = "For a sum over the levels, use `column_sum`." if name.split(".")[-1] == "sum" else _CALLABLE
        if target is MISSING and dotted_name(node.func) and not self._starts_with_variable(node.func):
            raise scope.error(node.func, f"unknown function `{name}`", hint, GTScriptSymbolError)
        raise scope.error(node.func, f"`{name}` cannot be called here", hint)

    def _builtin(self, op: Op, count: int, node: ast.Call) -> ExprOrTensor:
        """`min` and `max` take more arguments two at a time."""
        span = self.scope.span(node)
        args = self._arguments(node, max(count, len(node.args)) if op in (Op.MIN, Op.MAX) else count)

        def applied(*operands: ExprOrTensor) -> ExprOrTensor:
            return self._each(
                lambda each: operators.apply(op, each, self.settings, span), list(operands), node
            )

        return functools.reduce(applied, args) if len(args) > 1 else applied(*args)

    def _cast_type(self, target: object) -> DType | None:
        if target is int or target is float:
            return self.settings.int_type if target is int else self.settings.float_type
        return DType.of(target) if isinstance(target, type) else None

    def _arguments(self, node: ast.Call, count: int) -> list[ExprOrTensor]:
        self._check_arguments(node, count)
        return [self.value(arg) for arg in node.args]

    def _check_arguments(self, node: ast.Call, count: int) -> None:
        if node.keywords or len(node.args) != count:
            message = f"`{self.scope.spelling(node.func)}` takes {counted(count, 'positional argument')}"
            raise self.scope.error(node, message, "Pass just that, without keywords.")


def _outermost(node: ast.expr) -> ast.expr:
    """What the first of a row of subscripts is applied to."""
    return _outermost(node.value) if isinstance(node, ast.Subscript) else node
