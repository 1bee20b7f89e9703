"""Runs Python's statements on tracers. A branch that the guards can decide leaves no step."""

import ast
import functools
from collections.abc import Sequence

from stencilgen.compiler.frontend.operators import PYTHON_OPERATORS
from stencilgen.ir.nodes import Literal
from stencilgen.ir.program import Atom, Branch, Step
from stencilgen.ir.types import DType
from stencilgen.programs.capture import (
    blocks,
    calls,
    heap,
    instances,
    joins,
    members,
    raising,
    regions,
    stand_ins,
)
from stencilgen.programs.capture.attributes import ABSENT
from stencilgen.programs.capture.expressions import Expressions
from stencilgen.programs.capture.frames import Frame
from stencilgen.programs.capture.handlers import complex_arithmetic, python_functions
from stencilgen.programs.capture.loops import LoopCapture, Outcome, Resumed
from stencilgen.programs.capture.ndarrays import complexes, elementwise, selections
from stencilgen.programs.capture.numbers import aliases, scalars
from stencilgen.programs.capture.regions import BlockEnd, Cleanup, Handlers, Kinds
from stencilgen.programs.capture.values import (
    LOST,
    Array,
    Complex,
    GeneratorManager,
    Kind,
    Location,
    Number,
    Raised,
    Selection,
    Store,
    Unsupported,
    Value,
)
from stencilgen.programs.capture.variables import in_scope

_MOST_PATHS = 48
_MOST_FORKS = 4
"""How often, on one path, the statements after a branch may be captured for each of its arms."""

StatementOrEnd = ast.stmt | BlockEnd
Remaining = list[StatementOrEnd]
"""What is left of a block, from its end. The blocks of `if`, `try` and `with` are laid out flat in it."""


def run_body(frame: Frame) -> Value:
    """Runs the body of an inlined call, and returns its result."""
    trace, statements = frame.trace, Statements(frame)
    statements.block(frame.definition.source.tree.body)
    result = heap.load(trace, statements.result)
    ended = () if frame.definition.outline.has_closures else frame.own.values()
    for place in (statements.result, *ended):
        trace.store.pop(place, None)
    trace.span = frame.caller
    return result


class Statements:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.trace = frame, frame.trace
        self.expressions = Expressions(frame, functools.partial(calls.call, run_body))
        self.result = Location(Kind.LOCAL, object(), "result")
        self.loops: list[LoopCapture] = []
        self.numbers: dict[ast.stmt, int] = {}
        """Of the statements that a capture starts with."""
        self.resumed: dict[ast.stmt, Resumed] = {}
        """What a `for` loop goes through, if a plan has left it half done."""
        self._forks = self._paths = 0
        self._resumable: Remaining | None = None
        """For a context manager's generator, the block in which it may yield."""

    def block(self, body: Sequence[StatementOrEnd], live: set[str] | None = None) -> Outcome:
        """Runs to the end of a function, a trip or the capture. `live` is what may be read after that."""
        return self._run(list(reversed(body)), live)

    def _run(self, pending: Remaining, live: set[str] | None) -> Outcome:
        self.trace.blocks.append(pending)
        try:
            while pending:
                try:
                    outcome = self._next(pending, live)
                except Raised as raised:
                    if not self._catch(raised, pending):
                        raise
                    continue
                if outcome in (Outcome.RETURN, Outcome.BREAK, Outcome.CONTINUE):
                    self._unwind(pending)
                if outcome is not Outcome.NEXT:
                    return outcome
            return Outcome.NEXT
        finally:
            self.trace.blocks.pop()

    def _next(self, pending: Remaining, live: set[str] | None) -> Outcome:
        """Captures the next statement, or the end of a region."""
        entry = pending.pop()
        if isinstance(entry, BlockEnd):
            pending += reversed(entry.otherwise) if isinstance(entry, Handlers) else ()
            self._end(entry)
            return Outcome.NEXT
        if not self._forks:
            self.trace.guards.statement = self.numbers.get(entry, self.trace.guards.statement)
        self.trace.span = span = self.frame.span(entry)
        self.frame.begin(entry)
        try:
            if self.trace.stand_ins is not None and isinstance(entry, ast.If | ast.For | ast.While):
                stand_ins.copy_rebound(self.frame, entry)
            match entry:
                case ast.If(test, body, orelse):
                    return self._if(entry, self.expressions.condition(test), (body, orelse), pending, live)
                case ast.For() | ast.While():
                    return self._loop(entry, pending, live)
                case ast.Try():
                    pending += [*blocks.ends_of_try(self.expressions, self.block, entry), *entry.body[::-1]]
                case ast.With():
                    self._with(entry, pending)
                case ast.Expr(ast.Yield(value)) if pending is self._resumable:
                    heap.keep(self.trace, self.result, value and self.expressions.value(value))
                    return Outcome.YIELD
                case _:
                    return self._statement(entry)
        except Unsupported as problem:
            problem.span = problem.span or span
            raise
        return Outcome.NEXT

    def _end(self, region: BlockEnd) -> None:
        if isinstance(region, Cleanup):
            self.trace.span = region.span
            try:
                region.run()
            except Unsupported as problem:
                problem.span = problem.span or region.span
                raise

    def _unwind(self, pending: Remaining) -> None:
        """Leaves the regions in a block, as `return`, `break` and `continue` do."""
        while pending:
            if isinstance(entry := pending.pop(), BlockEnd):
                try:
                    self._end(entry)
                except Raised as raised:
                    raise Unsupported(f"on the way out of {entry}, {raised}") from None

    def _catch(self, raised: Raised, pending: Remaining) -> bool:
        """Goes on in the handler that takes an exception, if this block has one."""
        while pending and raised.kind:
            region = pending.pop()
            if isinstance(region, Handlers):
                taking = (each for each in region.clauses if issubclass(raised.kind, region.caught(each)))
                if clause := next(taking, None):
                    self._drop_exception(clause)
                    pending += [BlockEnd(region.keyword, region.span), *reversed(clause.body)]
                    return True
            elif isinstance(region, Cleanup) and region.notices((raised.kind,)):
                raised.kind = None
        return False

    def _drop_exception(self, clause: ast.ExceptHandler) -> None:
        """Unbinds the name in `except ... as name`. The exception is never made, so nothing may read it."""
        if clause.name:
            if clause.name in self.frame.definition.liveness.always:
                raise Unsupported(f"it uses the exception `{clause.name}`")
            self.frame.store(clause.name, LOST)

    def _with(self, stmt: ast.With, pending: Remaining) -> None:
        for item in stmt.items:
            manager = self.expressions.value(item.context_expr)
            if isinstance(manager, GeneratorManager):
                target, end = self._enter_generator(manager, stmt)
            else:
                target, end = blocks.enter(self.expressions, manager, stmt)
            pending.append(end)
            if item.optional_vars:
                self.expressions.assign(item.optional_vars, target)
        pending += reversed(stmt.body)

    def _enter_generator(self, manager: GeneratorManager, stmt: ast.With) -> tuple[Value, BlockEnd]:
        """Runs a generator to its `yield`. The rest of it runs when the `with` ends."""
        trace, inner, span = self.trace, Statements(manager.frame), self.frame.span(stmt)
        state = Location(Kind.CONTENT, manager)
        if trace.store.pop(state, LOST) is LOST:
            raise Unsupported(f"it may enter `{manager.name}` twice")
        inner._resumable = rest = [*reversed(manager.frame.definition.source.tree.body)]
        if inner._run(rest, None) is not Outcome.YIELD:
            raise Unsupported(f"`{manager.name}` does not yield")
        trace.span = span

        def finish() -> None:
            inner.block(rest[::-1])
            trace.store.pop(inner.result)

        def ignores(kinds: Kinds) -> bool:
            return not any(isinstance(each, BlockEnd) and each.notices(kinds) for each in rest)

        return trace.store.pop(inner.result), Cleanup("with", span, finish, ignores)

    def _statement(self, stmt: ast.stmt) -> Outcome:
        trace, expressions = self.trace, self.expressions
        match stmt:
            case ast.Expr(value):
                expressions.value(value)
            case ast.Assign(targets, value):
                result = expressions.value(value)
                for target in targets:
                    expressions.assign(target, result if len(targets) == 1 else heap.kept(result))
            case ast.AnnAssign(target, _, ast.expr() as value):
                expressions.assign(target, expressions.value(value))
            case ast.AugAssign():
                self._update(stmt)
            case ast.Return(value):
                heap.keep(trace, self.result, value and expressions.value(value))
                return Outcome.RETURN
            case ast.Break() if self.loops:
                if self.loops[-1].stmt.orelse:
                    heap.keep(trace, self.loops[-1].is_exhausted, False)
                return Outcome.BREAK
            case ast.Continue() if self.loops:
                return Outcome.CONTINUE
            case ast.FunctionDef(name):
                self.frame.store(name, expressions.define(stmt))
            case ast.ClassDef(name):
                self.frame.store(name, instances.define_class(trace, stmt, expressions.define))
            case ast.Assert():
                raising.capture_assert(expressions, stmt)
            case ast.Raise():
                raising.capture_raise(expressions, stmt)
            case ast.Delete(targets) if all(map(self._is_own_variable, targets)):
                for each in targets:
                    assert isinstance(each, ast.Name)
                    self.frame.load(each.id)
                    self.frame.store(each.id, LOST)
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign(ast.Name()):
                pass
            case _:
                raise Unsupported(f"a `{ast.unparse(stmt).split()[0].rstrip(':')}` statement is not captured")
        return Outcome.NEXT

    def _is_own_variable(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self.frame.definition.names

    def _loop(self, stmt: ast.For | ast.While, pending: Remaining, live: set[str] | None) -> Outcome:
        loop = LoopCapture(self.expressions, self.block, stmt, self.resumed.get(stmt))
        self.loops.append(loop)
        try:
            outcome = loop.capture()
        finally:
            self.loops.pop()
        if outcome is not Outcome.NEXT or not stmt.orelse:
            return outcome
        is_exhausted = self.expressions.truth(self.trace.store.pop(loop.is_exhausted))
        return self._if(stmt, is_exhausted, (stmt.orelse, []), pending, live)

    def _update(self, stmt: ast.AugAssign) -> None:
        trace, expressions, target = self.trace, self.expressions, stmt.target

        function = PYTHON_OPERATORS[type(stmt.op)]

        def updated(old: Value) -> Value:
            if isinstance(old, Selection):
                return selections.update(trace, function, old, expressions.value(stmt.value))
            if isinstance(old, Array) and not old.view.shape:
                view, value = elementwise.with_an_axis(old), expressions.value(stmt.value)
                if isinstance(value, Array) and value.view.shape:
                    raise Unsupported("it raises ValueError")
                elementwise.store(trace, view, expressions.operate(function, view, value))
                return old
            if heap.type_of(old) is list and isinstance(stmt.op, ast.Add):
                if not heap.is_sequence(added := expressions.value(stmt.value)):
                    raise Unsupported(f"it adds {heap.described(added)} to a list")
                python_functions.extend(trace, old, added)
                return old
            real = old.real if isinstance(old, Complex) else old
            if scalars.is_cupy_number(real):
                new = expressions.operate(function, old, expressions.value(stmt.value))
                if not (isinstance(old, Number) and isinstance(new, Number) and new.dtype is old.dtype):
                    raise Unsupported("it changes a CuPy array without dimensions")
                aliases.require_unshared(trace, old)
                return new
            is_immutable = scalars.is_any_number(real) or heap.type_of(old) in (
                tuple,
                str,
                *complexes.NUMBER_TYPES,
            )
            value = expressions.value(stmt.value)
            if (new := expressions.overloaded(function, [old, value], in_place=True)) is not ABSENT:
                return new
            if not (isinstance(real, Array | Selection) or is_immutable):
                raise Unsupported(f"it changes {heap.described(old)}")
            new = expressions.operate(function, old, value)
            return new if is_immutable else complex_arithmetic.store(trace, old, new)

        if isinstance(target, ast.Name):
            self.frame.store(target.id, updated(self.frame.load(target.id)))
        elif isinstance(target, ast.Attribute):
            owner = expressions.value(target.value)
            new = updated(expressions.attribute(owner, target.attr))
            members.set_attribute(trace, owner, target.attr, new, expressions.call)
        else:
            container = expressions.value(target.value)
            key = expressions.key(container, target.slice)
            new = updated(expressions.item(container, key))
            is_view = (
                new.is_slice if isinstance(new, Selection) else isinstance(new, Array) and not new.is_whole
            )
            if not (is_view and isinstance(container, Array)):
                expressions.set_item(container, key, new)

    def _if(
        self,
        stmt: ast.stmt,
        condition: bool | Atom,
        arms: tuple[list[ast.stmt], list[ast.stmt]],
        pending: Remaining,
        live: set[str] | None,
    ) -> Outcome:
        """Captures an `if`, or a loop's `else`. It may take the `pending` statements into its arms."""
        trace = self.trace
        if isinstance(condition, bool):
            pending += reversed(arms[0] if condition else arms[1])
            return Outcome.NEXT
        rest = pending[::-1]
        can_fork = self._forks < _MOST_FORKS and bool(rest)
        # A `break` needs the rest too if it must leave regions on its way.
        is_in_region = any(isinstance(each, BlockEnd) for each in rest)
        jumps = blocks.JUMPS if is_in_region else (ast.Return, ast.Continue)
        if not any(isinstance(node, jumps) for node in in_scope([*arms[0], *arms[1]])):
            before, mark = trace.store, trace.guards.mark()
            if outcome := self._branch(condition, arms, self.frame.definition.liveness.after[stmt], can_fork):
                return outcome
            trace.store = before
            trace.guards.retract(mark)

        # The arms cannot be joined here, so each takes the rest of the block along.
        pending.clear()
        self._paths = self._paths + 1 if self._forks else 1
        if self._paths > _MOST_PATHS:
            raise Unsupported("too many paths lead through its branches")
        self._forks += 1
        try:
            outcome = self._branch(condition, [[*arm, *rest] for arm in arms], live, False)
        finally:
            self._forks -= 1
        assert outcome is not None
        return outcome

    def _branch(
        self,
        condition: Atom,
        arms: Sequence[Sequence[StatementOrEnd]],
        live: set[str] | None,
        must_keep_all: bool,
    ) -> Outcome | None:
        """Captures both arms, and joins them. With `must_keep_all`, gives None if that loses a value."""
        trace = self.trace
        span, before, first_new = trace.span, trace.store, len(trace.buffers)
        bodies: list[list[Step]] = []
        open_ends: list[tuple[list[Step], Store, Outcome]] = []
        breaks = len(self.loops[-1].breaks) if self.loops else 0
        failed = 0
        for arm in arms:
            trace.store = dict(before)
            with trace.writing([]) as steps:
                try:
                    outcome = self.block(arm, live)
                except Raised as raised:
                    failed += 1
                    if raised.failure is None or failed == len(arms):
                        raise
                    regions.stop_unless(trace, Literal(False, DType.BOOL), raised.failure)
                    outcome = Outcome.LEFT
                if outcome is Outcome.BREAK:
                    self.loops[-1].leave()
                elif outcome is not Outcome.LEFT:
                    if outcome is Outcome.RETURN:
                        self.frame.forget(set())
                    elif live is not None:
                        self.frame.forget(live)
                    ending = Outcome.NEXT if outcome is Outcome.CONTINUE else outcome
                    open_ends.append((steps, trace.store, ending))
            bodies.append(steps)
        trace.span, following = span, list[Step]()
        if len({outcome for _, _, outcome in open_ends}) > 1:
            raise Unsupported("whether it returns from the loop depends on the data")
        if len(open_ends) == 2:
            met = joins.join(trace, [store for _, store, _ in open_ends], first_new, not must_keep_all)
            if met.has_lost and must_keep_all:
                if self.loops:
                    del self.loops[-1].breaks[breaks:]
                return None
            for steps, store, _ in open_ends:
                steps += joins.arrive(trace, met, store, first_new)
            trace.store = met.store
        elif open_ends:  # the other arm has left the loop, so this one need not be nested
            steps, trace.store, _ = open_ends[0]
            following, steps[:] = steps[:], []
        trace.emit(Branch(condition, tuple(bodies[0]), tuple(bodies[1]), span=span), *following)
        return open_ends[0][2] if open_ends else Outcome.LEFT
