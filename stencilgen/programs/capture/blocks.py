"""Opens `try` and `with` blocks. Each gives the regions that mark where its body ends."""

import ast
from collections.abc import Callable, Sequence

from stencilgen.programs.capture import heap, members, regions
from stencilgen.programs.capture.expressions import Expressions
from stencilgen.programs.capture.handlers import python_functions
from stencilgen.programs.capture.regions import BlockEnd, Cleanup, Handlers, Kinds
from stencilgen.programs.capture.values import AnyException, Suppressor, Unsupported, Value
from stencilgen.programs.capture.variables import in_scope

JUMPS = (ast.Return, ast.Break, ast.Continue)


def ends_of_try(
    expressions: Expressions, block: Callable[[Sequence[ast.stmt | BlockEnd]], object], stmt: ast.Try
) -> list[BlockEnd]:
    """The regions of its `finally` and its handlers, from the outer. `block` captures statements."""
    trace, span = expressions.trace, expressions.frame.span(stmt)
    if any(isinstance(node, JUMPS) for node in in_scope(stmt.finalbody)):
        raise Unsupported("its `finally` holds `return`, `break` or `continue`")

    def caught(clause: ast.ExceptHandler) -> Kinds:
        named = expressions.value(clause.type) if clause.type else BaseException
        return python_functions.exception_kinds(trace, named)

    def finish() -> bool:
        block([*stmt.finalbody, BlockEnd("finally", span)])
        return True

    ends: list[BlockEnd] = []
    if stmt.finalbody:
        ends.append(Cleanup("try", span, finish, lambda kinds: regions.does_nothing(trace, finish)))
    if stmt.handlers:
        ends.append(Handlers("try", span, stmt.handlers, caught, stmt.orelse))
    return ends


def enter(expressions: Expressions, manager: Value, stmt: ast.With) -> tuple[Value, BlockEnd]:
    """Enters a context manager that is no generator. Gives the value for its `as`, and its region."""
    trace, span, call = expressions.trace, expressions.frame.span(stmt), expressions.call
    if isinstance(manager, Suppressor):
        clause = ast.ExceptHandler(None, None, [])
        return manager.target, Handlers("with", span, [clause], lambda clause: manager.kinds, [])

    begin, leave = (members.special_method(trace, manager, name) for name in ("__enter__", "__exit__"))
    if not (begin and leave):
        raise Unsupported(f"it enters {heap.described(manager)}, whose methods are not in Python")

    def lets_pass() -> bool:
        exception = AnyException("exception", trace.guards.statement)
        return expressions.truth(call(leave, [exception] * 3)) is False

    def finish() -> None:
        call(leave, [None] * 3)

    return call(begin, []), Cleanup(
        "with", span, finish, lambda kinds: regions.does_nothing(trace, lets_pass)
    )
