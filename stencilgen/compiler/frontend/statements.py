"""Reads run-time statements, and inlines the functions that they call."""

import ast
import contextlib
from collections.abc import Iterable, Sequence
from itertools import islice
from types import FunctionType

from stencilgen.compiler.frontend import tensors
from stencilgen.compiler.frontend.assignments import AssignmentReader
from stencilgen.compiler.frontend.columns import ColumnReductions, is_reduction
from stencilgen.compiler.frontend.constants import constant, is_constant
from stencilgen.compiler.frontend.definition import MISSING, definition_of
from stencilgen.compiler.frontend.directives import live_statements
from stencilgen.compiler.frontend.expressions import Assigner, ExpressionReader
from stencilgen.compiler.frontend.jumps import LoopFlags
from stencilgen.compiler.frontend.loops import bounds_of, counting
from stencilgen.compiler.frontend.prints import read_print
from stencilgen.compiler.frontend.ranges import read_regions
from stencilgen.compiler.frontend.returns import (
    check_conditional_return,
    check_lines_after,
    known_truth,
    returns_in,
)
from stencilgen.compiler.frontend.scope import Frozen, Scope
from stencilgen.compiler.frontend.source import nodes_in
from stencilgen.compiler.frontend.tensors import ExprOrTensor
from stencilgen.compiler.frontend.words import Axis
from stencilgen.errors import GTScriptSyntaxError
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Assign, Call, Expr, If, Region, Stmt, Unmasked, While, unnamed
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import statements, uses, written
from stencilgen.ir.types import Op

_WAYS_ROUND: dict[type[ast.stmt], tuple[str, str]] = {
    ast.While: ("`while ... else`", "Put the `else` part after the loop."),
    ast.Assert: ("`assert`", "Use `compile_assert(...)` for a test at compile time."),
    ast.Return: ("`return` here", "Only a function returns, and it needs a value."),
    ast.Expr: ("an expression as a statement", "Assign its value to a field."),
}


class StatementReader:
    """Emits statements into the context. In a function, `assign` stores in the caller's targets."""

    def __init__(self, scope: Scope, assign: Assigner | None = None) -> None:
        self._assign = assign
        self._results: list[ExprOrTensor] = []
        self._loops: list[LoopFlags] = []
        self.scope = scope
        self.context = scope.context
        self.expressions = ExpressionReader(scope, self._inline)
        self.assignments = AssignmentReader(scope, self.expressions)

    def body(
        self, nodes: Iterable[ast.stmt], owner: ast.AST, columns: ColumnReductions | None = None
    ) -> tuple[Stmt, ...]:
        """Reads a block of statements. Only an interval's own may hold the reductions of `columns`."""
        with self.context.collect(self.scope.span(owner)) as collected:
            for stmt in live_statements(list(nodes), self.scope):
                if columns and is_reduction(stmt, self.scope):
                    with columns.statement(stmt, self.scope):
                        self.statement(stmt)
                else:
                    self.statement(stmt)
        return tuple(collected)

    def statement(self, stmt: ast.stmt) -> None:
        scope = self.scope
        match stmt:
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign():
                self.assignments.read(stmt)
            case ast.If(test):
                self._branch(stmt, self.expressions.condition(test))
            case ast.Return(ast.expr() as value) if scope.parent:
                self._conditional_return(stmt, value)
            case ast.While(orelse=[]):
                self._while_loop(stmt)
            case ast.Break() | ast.Continue():
                self.context.emit(self._loops[-1].setting(stmt, scope.span(stmt)))
            case ast.For():
                self._counted_loop(stmt)
            case ast.Expr(ast.Call() as call) if scope.is_call_of(call, "print"):
                read_print(call, scope, self.expressions)
            case ast.With([ast.withitem(ast.Call() as call, None)]) if scope.is_call_of(call, "horizontal"):
                self.regions(call, stmt.body)
            case ast.With():
                hint = "`computation` and `interval` belong at the top of a stencil."
                raise scope.error(stmt, "only `with horizontal(...)` is allowed here", hint)
            case _:
                otherwise = "this statement", "Use assignments, `if`, `for` and `while`."
                what, hint = _WAYS_ROUND.get(type(stmt), otherwise)
                raise scope.error(stmt, f"GTScript does not have {what}", hint)

    def _branch(self, stmt: ast.If, condition: Expr) -> None:
        self.context.branches += 1
        branches = self.body(stmt.body, stmt), self.body(stmt.orelse, stmt)
        self.context.branches -= 1
        self.context.emit(If(condition, *branches, span=self.scope.span(stmt)))

    def _while_loop(self, loop: ast.While) -> None:
        context, span = self.context, self.scope.span(loop)
        context.loops += 1
        with context.collect(span) as prelude:
            condition = self.expressions.condition(loop.test)
        context.grow(sum(1 for _ in statements(prelude)), span)
        context.output += prelude  # the calls in the condition run before every test
        self._emit_loop(loop, condition, prelude)
        context.loops -= 1

    def _emit_loop(self, loop: ast.For | ast.While, condition: Expr, between: Sequence[Stmt]) -> While:
        """Reads a loop's body. The statements in `between` run after each trip, before the next test."""
        span = self.scope.span(loop)
        self._loops.append(flags := LoopFlags(loop, self.context, span))
        body = flags.body(self.body(loop.body, loop), between)
        self._loops.pop()
        self.context.emit(emitted := While(flags.condition(condition), body, span=span))
        return emitted

    def _counted_loop(self, loop: ast.For) -> None:
        """Reads a `for` whose bounds are known only at run time. They are evaluated once."""
        scope, context, span = self.scope, self.context, self.scope.span(loop.iter)
        *nodes, step = bounds_of(loop, scope)
        ends = [self.expressions.single(node) for node in nodes]
        if wrong := [end for end in ends if not end.dtype.is_int]:
            message = f"a bound of a `range` must be an integer, not a {wrong[0].dtype}"
            raise GTScriptSyntaxError(message, wrong[0].span or span, "Convert it with `int(...)`.")
        for end in ends:
            context.widening.note_index(end)
        dtype = max(context.settings.int_type, *(end.dtype for end in ends))
        name = loop.target.id if isinstance(loop.target, ast.Name) else unnamed("counter")
        counter = context.store(name, build.cast(ends[0], dtype), span)
        stop = context.store(unnamed("stop"), build.cast(ends[1], dtype), span)
        advance = Assign(counter, build.binary(Op.ADD, counter, build.literal(step, dtype), span), span=span)
        condition = build.binary(Op.LT if step > 0 else Op.GT, counter, stop, span)
        context.loops += 1
        with counting(loop, scope, context.temporaries.fields[counter.name]):
            emitted = self._emit_loop(loop, condition, [advance])
        context.loops -= 1
        if sum(use.is_write and use.access.name == counter.name for use in uses([emitted])) > 1:
            raise scope.error(loop.target, f"a function changes the counter `{name}`", "Pass it `n + 0`.")

    def regions(self, call: ast.Call, nodes: list[ast.stmt]) -> None:
        boxes = read_regions(call, self.scope)
        for node in nodes:
            if isinstance(node, ast.With):
                raise self.scope.error(node, "a region cannot hold a `with`", "Put the blocks side by side.")
        body = self.body(nodes, call)
        self.context.grow((len(boxes) - 1) * sum(1 for _ in statements(body)), self.scope.span(call))
        for box in boxes:
            self.context.emit(Region(box, body, span=self.scope.span(call)))

    def _inline(self, function: FunctionType, call: ast.Call, assign: Assigner | None) -> list[ExprOrTensor]:
        span, context = self.scope.span(call), self.context
        callee = Scope(context, definition_of(function), parent=self.scope, call=span)
        _refuse_recursion(callee, span)
        context.grow(1, span)
        known = len(context.temporaries.fields)
        with context.collect(span) as inlined:
            self._bind(callee, call)
            reduce, context.reduce = context.reduce, None
            results = StatementReader(callee, None if reduce else assign)._function_body()
            context.reduce = reduce
        own = set(islice(reversed(context.temporaries.fields), len(context.temporaries.fields) - known))
        if context.branches and not context.loops and _shares_values(inlined, own):
            context.emit(Unmasked(tuple(inlined), span=span))
        else:
            context.output += inlined
        return results

    def _bind(self, callee: Scope, call: ast.Call) -> None:
        function, scope = callee.definition.function, self.scope
        tree = callee.definition.source.tree
        if variadic := tree.args.vararg or tree.args.kwarg:
            raise callee.error(variadic, f"a function cannot take `*{variadic.arg}`", "Name each parameter.")
        for part in (*call.args, *call.keywords):
            if isinstance(part, ast.Starred) or (isinstance(part, ast.keyword) and part.arg is None):
                message = "GTScript does not have `*` and `**` arguments"
                raise scope.error(part, message, "Pass them one by one.")
        signature = callee.definition.signature
        try:
            bound = signature.bind(*call.args, **{str(k.arg): k.value for k in call.keywords})
        except TypeError as problem:
            message = f"wrong arguments for `{function.__name__}`: {problem}"
            raise scope.error(call, message, f"It is defined at {callee.span(tree)}.") from None
        bound.apply_defaults()
        for name, argument in bound.arguments.items():
            is_assigned = name in callee.definition.assigned
            frozen = scope.peek(argument) if isinstance(argument, ast.expr) else argument
            if isinstance(argument, ast.Constant) and argument.value is None:
                frozen = None
            if not is_assigned and (variable := scope.variable(argument)):
                callee.names[name] = variable
                if argument.id in scope.constant_arguments and name not in callee.definition.local_names:
                    callee.constant_arguments[name] = scope.constant_arguments[argument.id]
            elif frozen is not MISSING and name not in callee.definition.local_names:
                if isinstance(argument, ast.Name | ast.Attribute):
                    scope.frozen(argument)  # lists it among the stencil's constants
                callee.names[name] = Frozen(frozen, is_argument=True)
            else:
                self._bind_copy(callee, name, argument, scope.span(call))

    def _bind_copy(self, callee: Scope, name: str, argument: object, span: Span) -> None:
        scope = self.scope
        if isinstance(argument, ast.expr):
            value = self.expressions.single(argument)
            uses_axis = any(isinstance(scope.peek(part), Axis) for part in nodes_in(argument))
            if name not in callee.definition.local_names and is_constant(argument, scope) and not uses_axis:
                with contextlib.suppress(GTScriptSyntaxError):  # 1.0 / 0.0 has a value only at run time
                    callee.constant_arguments[name] = constant(argument, scope, "an argument")
        else:
            value = self.expressions.constant(argument, name, span)
        copy = self.context.store(name, value, span)
        callee.names[name] = self.context.temporaries.fields[copy.name]

    def _function_body(self) -> list[ExprOrTensor]:
        tree = self.scope.definition.source.tree
        self._until_return(tree.body)
        if not self._results and not (self._assign and returns_in(tree)):
            raise self.scope.error(tree, f"`{tree.name}` returns nothing", "End it with `return value`.")
        return self._results

    def _until_return(self, nodes: list[ast.stmt]) -> bool:
        """Reads a function's statements. True if they end in a `return` that every point reaches."""
        for stmt in live_statements(nodes, self.scope):
            if isinstance(stmt, ast.Return) and stmt.value is not None:
                check_lines_after(stmt, self.scope)
                values, span = self.expressions.values(stmt.value), self.scope.span(stmt)
                self._results = [self._result(value, span) for value in values]
                return True
            if isinstance(stmt, ast.If) and returns_in(stmt):
                condition = self.expressions.condition(stmt.test)
                holds = known_truth(condition, self.scope)
                if holds is None:
                    self._branch(stmt, condition)
                elif self._until_return(stmt.body if holds else stmt.orelse):
                    return True
            else:
                self.statement(stmt)
        return False

    def _conditional_return(self, stmt: ast.Return, value: ast.expr) -> None:
        """Reads a `return` under a run-time condition. Elsewhere, the caller's targets keep their values."""
        check_conditional_return(stmt, self.scope)
        check_lines_after(stmt, self.scope)
        values, span = self.expressions.values(value), self.scope.span(stmt)
        if self._assign:
            self._assign(values)
        else:
            self._results = [self._result(each, span, is_conditional=True) for each in values]

    def _result(self, value: ExprOrTensor, span: Span, is_conditional: bool = False) -> ExprOrTensor:
        """A returned value, in a temporary if a later call in the same statement may change what it reads."""

        def kept(element: Expr) -> Expr:
            name = self.scope.definition.source.tree.name
            may_change = is_conditional or isinstance(element, Access | Call)
            return self.context.store(name, element, span) if may_change else element

        return tensors.elementwise(lambda each: kept(each[0]), [value], span)


def _refuse_recursion(callee: Scope, span: Span) -> None:
    function, scope = callee.definition.function, callee.parent
    while scope is not None:
        if scope.definition.function is function:
            hint = "Functions are inlined, so they cannot recurse. Use `while`."
            raise GTScriptSyntaxError(f"`{function.__name__}` calls itself", span, hint)
        scope = scope.parent


def _shares_values(inlined: list[Stmt], own: set[str]) -> bool:
    """True if a call reads its own temporaries at other points, and can safely run outside its branch."""
    accesses = (use.access for use in uses(inlined) if use.access.name in own)
    if not any(access.is_sideways or access.is_vertical for access in accesses):
        return False
    return written(inlined) <= own and not any(isinstance(stmt, While) for stmt in statements(inlined))
