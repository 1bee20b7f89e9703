"""Reads a stencil's top level: its parameters, declarations and computations."""

import ast
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from stencilgen.compiler.analysis.axes import axes_of
from stencilgen.compiler.frontend.columns import ColumnReductions
from stencilgen.compiler.frontend.definition import Definition
from stencilgen.compiler.frontend.dependencies import OPAQUE, Dependencies, summary
from stencilgen.compiler.frontend.directives import live_statements
from stencilgen.compiler.frontend.ranges import ParsedInterval, check_sequence, read_interval, read_order
from stencilgen.compiler.frontend.scope import Context, Scope, Settings, check_size
from stencilgen.compiler.frontend.signature import read_parameters, read_temporary
from stencilgen.compiler.frontend.size import least_statements
from stencilgen.compiler.frontend.source import nodes_in
from stencilgen.compiler.frontend.statements import StatementReader
from stencilgen.compiler.frontend.surfaces import once_for_a_column
from stencilgen.compiler.frontend.widening import Widening
from stencilgen.errors import GTScriptSyntaxError
from stencilgen.ir.nodes import ALL_LEVELS, Block, Field, I, J, K, Order, Print, Scalar, Stencil
from stencilgen.ir.types import DType

_USAGE = "Write `with computation(PARALLEL), interval(...):`, and put the statements under it."


@dataclass(frozen=True, eq=False)
class Parsed:
    """A stencil's IR, with the outside constants that it uses, its text, and what it prints.

    `reduces` says whether it has a reduction of a column.
    """

    stencil: Stencil
    constants: dict[str, Any]
    source: str
    prints: dict[str, Print] = field(default_factory=dict)
    reduces: bool = False


class _Reading(NamedTuple):
    """An earlier result. `given` holds all that it depends on, besides the source and `dependencies`."""

    given: object
    dependencies: Dependencies
    parsed: Parsed


_READINGS: WeakKeyDictionary[ast.FunctionDef, list[_Reading]] = WeakKeyDictionary()
_MOST_READINGS = 32


def parse(function: FunctionType, signature: inspect.Signature, name: str, settings: Settings) -> Parsed:
    """Reads a function as a stencil. Definitions that mean the same share the result: do not change it."""
    definition = Definition(function)
    parameters = read_parameters(Scope(Context(settings), definition), signature)
    dtypes = {key: summary(value) for key, value in settings.dtypes.items()}
    literal_types = settings.int_type, settings.float_type
    given = definition.source.file, name, parameters, dtypes, literal_types, settings.reach
    readings = _READINGS.setdefault(definition.source.tree, [])
    for reading in readings:
        if reading.given == given and reading.dependencies.hold(definition, settings.externals):
            return reading.parsed

    dependencies = Dependencies(is_complete=OPAQUE not in dtypes.values())
    types: dict[str, DType] = {}
    while True:  # for as long as a reading finds temporaries to widen
        context = Context(settings, dependencies=dependencies, widening=Widening(types))
        parsed = _read(Scope(context, definition), parameters, name)
        types = context.widening.wider()
        if types == context.widening.chosen:
            break
    if dependencies.is_complete:
        reading = _Reading(given, dependencies, parsed)
        _READINGS[definition.source.tree] = [reading, *readings[:_MOST_READINGS]]
    return parsed


def _read(scope: Scope, parameters: Mapping[str, Field | Scalar], name: str) -> Parsed:
    source = scope.definition.source
    scope.names.update(parameters)
    scope.context.axes = axes_of(parameters.values())
    reader = _TopLevelReader(scope, {p.name: p for p in parameters.values() if isinstance(p, Field)})
    try:
        check_size(least_statements(scope.definition), scope.span(source.tree))
        for stmt in live_statements(source.tree.body, scope):
            reader.statement(stmt)
    except RecursionError:
        message = f"`{source.tree.name}` nests calls and expressions too deeply for Python's stack"
        hint = "Split the expressions into statements, or raise `sys.setrecursionlimit`."
        raise GTScriptSyntaxError(message, scope.span(source.tree), hint) from None
    stencil = Stencil(
        name,
        tuple(parameters.values()),
        scope.context.temporaries.declared(),
        tuple(reader.blocks),
        reader.min_levels,
        span=scope.span(source.tree),
    )
    return Parsed(stencil, scope.context.constants, source.text(), scope.context.prints, reader.reduces)


class _TopLevelReader:
    """Turns the declarations and computations of a stencil's body into `blocks`."""

    def __init__(self, scope: Scope, arguments: dict[str, Field]) -> None:
        self.scope = scope
        self.arguments = arguments
        self.statements = StatementReader(scope)
        self.blocks: list[Block] = []
        self.min_levels = 0
        self.reduces = False
        self.columns = ColumnReductions(scope.context)

    def statement(self, stmt: ast.stmt) -> None:
        if isinstance(stmt, ast.With):
            self._computation(stmt)
        elif isinstance(stmt, ast.AnnAssign) and isinstance(stmt.target, ast.Name):
            self._declaration(stmt, stmt.target)
        else:
            hint = _USAGE
            if isinstance(stmt, ast.If | ast.For):
                hint = "Use `if __INLINED(...)` or a `range` of constants, or move it into an interval."
            raise self.scope.error(stmt, "this statement is outside any computation", hint)

    def _declaration(self, stmt: ast.AnnAssign, target: ast.Name) -> None:
        scope = self.scope
        if target.id in scope.names:
            raise scope.error(target, f"`{target.id}` is already defined", "Give the temporary another name.")
        declared = read_temporary(target.id, stmt.annotation, scope)
        if declared.axes != (I, J, K):
            hint = "Declare an IJ temporary inside a FORWARD or BACKWARD computation."
            raise scope.error(stmt.annotation, "a temporary declared here must have the axes IJK", hint)
        if stmt.value is not None and any(map(scope.variable, nodes_in(stmt.value))):
            hint = "Fill it with a constant here, and assign to it in a computation."
            raise scope.error(stmt.value, "a temporary's first value must be a constant", hint)
        self.statements.assignments.declare(target, declared)
        if stmt.value is not None:
            scope.context.order = Order.PARALLEL
            body = self.statements.body([stmt], stmt)
            self.blocks.append(Block(Order.PARALLEL, ALL_LEVELS, body, span=scope.span(stmt)))

    def _computation(self, stmt: ast.With) -> None:
        scope = self.scope
        header = self._header(stmt, "computation", ["interval", "horizontal"])
        order = scope.context.order = read_order(header["computation"], scope)
        self.columns = ColumnReductions(scope.context)
        first = len(self.blocks)
        if "interval" in header or self._needs_no_interval(stmt):
            intervals = [self._interval(order, header, stmt)]
        elif "horizontal" in header:
            raise scope.error(stmt, "`horizontal` needs an `interval` on its line", _USAGE)
        else:
            intervals = []
            for inner in live_statements(stmt.body, scope):
                if not isinstance(inner, ast.With):
                    raise scope.error(inner, "this statement is outside any interval", _USAGE)
                inner_header = self._header(inner, "interval", ["horizontal"])
                intervals.append(self._interval(order, inner_header, inner))
        self.min_levels = max(self.min_levels, check_sequence(intervals, order, scope))
        self.blocks += self.columns.blocks(self.blocks[first:])
        self.reduces |= bool(self.columns.finals)

    def _header(self, stmt: ast.With, required: str, optional: list[str]) -> dict[str, ast.Call]:
        header: dict[str, ast.Call] = {}
        for item in stmt.items:
            call = item.context_expr
            word = self.scope.word(call.func) if isinstance(call, ast.Call) else None
            if not isinstance(call, ast.Call) or word not in (required, *optional) or word in header:
                message = f"`{self.scope.spelling(call)}` is not allowed in this `with`"
                raise self.scope.error(call, message, _USAGE)
            if item.optional_vars:
                raise self.scope.error(item.optional_vars, "`with ... as` is not allowed in GTScript", _USAGE)
            header[str(word)] = call
        if required not in header:
            raise self.scope.error(stmt, f"this `with` has no `{required}`", _USAGE)
        return header

    def _needs_no_interval(self, computation: ast.With) -> bool:
        """In a stencil without levels, statements may stand directly in their computation."""
        calls = (node for stmt in computation.body for node in nodes_in(stmt))
        has_intervals = (self.scope.is_call_of(node, "interval") for node in calls)
        return K not in self.scope.context.axes and not any(has_intervals)

    def _interval(self, order: Order, header: dict[str, ast.Call], stmt: ast.With) -> ParsedInterval:
        context = self.scope.context
        if "interval" in header:
            interval = read_interval(header["interval"], self.scope, self.statements.expressions.single)
        else:
            interval = ParsedInterval(ALL_LEVELS, (None, None), header["computation"])
        span = self.scope.span(interval.node)
        if "horizontal" in header:
            with context.collect(span) as regions:
                self.statements.regions(header["horizontal"], stmt.body)
            body = tuple(regions)
        else:
            body = self.statements.body(stmt.body, stmt, self.columns)
        block = Block(order, interval.levels, body, interval.limits, span=span)
        self.columns.end_interval(block)
        if K in context.axes:
            block = once_for_a_column(block, self.blocks, self.arguments, context.temporaries.fields)
        self.blocks.append(block)
        return interval
