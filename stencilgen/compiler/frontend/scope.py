"""What names mean while one stencil, and the functions inlined into it, are read."""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stencilgen.compiler.frontend import words
from stencilgen.compiler.frontend.definition import MISSING, Definition, follow, is_function
from stencilgen.compiler.frontend.dependencies import Dependencies
from stencilgen.compiler.frontend.source import dotted_name, parameters_of
from stencilgen.compiler.frontend.widening import Widening
from stencilgen.errors import (
    GTError,
    GTScriptDefinitionError,
    GTScriptSymbolError,
    GTScriptSyntaxError,
    shortened,
)
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Assign, Expr, Field, I, If, J, K, Order, Print, Scalar, Stmt, While
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import Temporaries
from stencilgen.ir.types import DType, Op

MAX_STATEMENTS = 20_000
"""Assignments, branches, loops and calls in a stencil, after inlining."""
MAX_NESTING = 100
"""Function calls, branches, loops and regions inside one another."""

CASTS: dict[Any, type] = {
    **{name: getattr(np, name) for name in ("int8", "int16", "int32", "int64", "float32", "float64")},
    "int": int,
    "float": float,
    "bool": bool,
}
_SPELLED: dict[str, Any] = {
    **words.AXES,
    **words.AXIS_SETS,
    **words.ORDERS,
    "Field": words.FIELD,
    **CASTS,
    "np": np,
}


def check_size(statements: int, span: Span | None) -> None:
    if statements > MAX_STATEMENTS:
        message = f"the stencil has more than {MAX_STATEMENTS:,} statements once its functions are inlined"
        raise GTScriptSyntaxError(message, span, "Split it into several stencils.")


@dataclass(frozen=True)
class Settings:
    """The decorator's options that change what the source means."""

    externals: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[Any, Any] = field(default_factory=dict)
    int_type: DType = DType.INT64
    float_type: DType = DType.FLOAT64
    reach: tuple[int, int] = (0, 0)

    def literal_type(self, kind: type[int] | type[float]) -> DType:
        if (chosen := DType.of(self.dtypes.get(kind))) is not None:
            return chosen
        return self.int_type if kind is int else self.float_type


@dataclass(frozen=True)
class Frozen:
    """A name for a compile-time value: an external, or else a function's parameter or a loop's counter."""

    value: Any
    is_argument: bool = False


@dataclass
class Context:
    """What all the scopes of one stencil share: its temporaries, and the statements emitted so far."""

    settings: Settings
    temporaries: Temporaries = field(default_factory=Temporaries)
    constants: dict[str, Any] = field(default_factory=dict)
    dependencies: Dependencies = field(default_factory=Dependencies)
    widening: Widening = field(default_factory=Widening)
    axes: tuple[int, ...] = (I, J, K)
    """Those that the stencil's parameters have."""
    order: Order = Order.PARALLEL
    output: list[Stmt] = field(default_factory=list)
    size: int = 0
    nesting: int = 0
    branches: int = 0
    loops: int = 0
    prints: dict[str, Print] = field(default_factory=dict)
    """By the temporary whose assignment marks the place."""
    reduce: Callable[[Op, Callable[[], Expr]], Expr] | None = None
    """Within a statement that may reduce a column, takes the operator and what reads the argument."""

    @property
    def temporary_axes(self) -> tuple[int, ...]:
        """The axes of a new temporary, unless it names its own."""
        return (I, J) if self.reduce else (I, J, K)

    def emit(self, stmt: Stmt) -> None:
        self.output.append(stmt)
        self.grow(isinstance(stmt, Assign | If | While), stmt.span)

    def grow(self, count: int, span: Span | None) -> None:
        self.size += count
        check_size(self.size, span)

    def store(self, like: str, value: Expr, span: Span | None) -> Access:
        """Evaluates `value` now, into a new temporary."""
        name = self.temporaries.fresh_name(like)
        dtype = self.temporaries.add(Field(name, self.widening.declare(name, value), span=span)).dtype
        target = Access(name, dtype, span=span)
        self.emit(Assign(target, build.cast(value, dtype), span=span))
        return target

    @contextmanager
    def collect(self, span: Span) -> Iterator[list[Stmt]]:
        """Gathers the statements emitted inside it."""
        if self.nesting > MAX_NESTING:  # the interval itself does not count
            message = f"calls, branches and loops are nested more than {MAX_NESTING} deep"
            raise GTScriptSyntaxError(message, span, "Flatten the code, or split the stencil.")
        outer, self.output = self.output, []
        self.nesting += 1
        try:
            yield self.output
        finally:
            self.output = outer
            self.nesting -= 1


@dataclass
class Scope:
    """The names of the stencil's body, or of one call of a function."""

    context: Context
    definition: Definition
    parent: "Scope | None" = None
    call: Span | None = None
    names: dict[str, Field | Scalar | Frozen] = field(default_factory=dict)
    constant_arguments: dict[str, Any] = field(default_factory=dict)
    """Parameters stored in a temporary, whose value is also known where a constant is required."""

    def span(self, node: ast.AST) -> Span:
        return self.definition.source.span(node, self.call)

    def error(
        self, node: ast.AST, message: str, hint: str, kind: type[GTError] = GTScriptSyntaxError
    ) -> GTError:
        return kind(message, self.span(node), hint)

    def spelling(self, node: ast.AST) -> str:
        """The start of `node` as the user wrote it, for messages."""
        span = self.span(node)
        return shortened(self.definition.source.lines[span.line - 1][span.column : span.end_column])

    def is_frozen_argument(self, node: ast.AST) -> bool:
        path = dotted_name(node)
        return isinstance(bound := path and self.names.get(path[0]), Frozen) and bound.is_argument

    def variable(self, node: ast.AST) -> Field | Scalar | None:
        """The field or scalar that a bare name stands for."""
        bound = self.names.get(node.id) if isinstance(node, ast.Name) else None
        return None if isinstance(bound, Frozen) else bound

    def peek(self, node: ast.AST) -> Any:
        """The compile-time value of a dotted name, or MISSING."""
        path = dotted_name(node)
        if path is None:
            return MISSING
        if path[0] in self.names:
            bound = self.names[path[0]]
            return self._follow(bound, path) if isinstance(bound, Frozen) else MISSING
        if path[0] in self.definition.local_names:
            return MISSING
        # Scripts often call their sizes I, J and K; in a stencil these are still the axes.
        is_reserved = path[0] in words.AXES or path[0] in words.ORDERS or path[0] in CASTS
        value = MISSING if is_reserved else self._lookup(path)
        return follow(_SPELLED, path) if value is MISSING else value

    def _follow(self, bound: Frozen, path: tuple[str, ...]) -> Any:
        value, dependencies = follow({path[0]: bound.value}, path), self.context.dependencies
        if not bound.is_argument:
            dependencies.note_external(path, value)
        elif len(path) > 1:  # an attribute, which nothing names from outside the function
            dependencies.is_complete = False
        return value

    def _lookup(self, path: tuple[str, ...]) -> Any:
        value = self.definition.lookup(path)
        self.context.dependencies.note_name(self.definition if self.parent else None, path, value)
        return value

    def frozen(self, node: ast.AST) -> Any:
        """The compile-time value of a dotted name, which must have one."""
        path, value = dotted_name(node), self.peek(node)
        assert path is not None
        name = ".".join(path)
        if value is not MISSING:
            self.context.dependencies.note_use(value)
            is_constant = isinstance(value, bool | int | float | np.generic | words.AxisIndex)
            if is_constant and name not in _SPELLED and not self.is_frozen_argument(node):
                self.context.constants[name] = value
            return value
        if path[0] in self.definition.local_names and path[0] not in self.names:
            message, hint = f"`{path[0]}` is read before it is assigned", "Assign it on an earlier line."
            raise self.error(node, message, hint, GTScriptSymbolError)
        if self.variable(ast.Name(path[0])):
            hint = "A field has only `.at(K=n)`, `.A[n]` and `.T`."
            raise self.error(node, f"`{name}` is not a value", hint)
        if path[0] in self.names or self.definition.lookup(path[:1]) is not MISSING:
            raise self.error(node, f"`{name}` does not exist", "Check its spelling.", GTScriptDefinitionError)
        if path[0] in self.context.settings.externals:
            hint = f"Add `from __externals__ import {path[0]}` at the top of the function."
        elif any(parameter.arg == path[0] for parameter in parameters_of(self.definition.source.tree)):
            hint = "A stencil cannot see the object that its method is bound to. "
            hint += "Pass the value as an external."
        else:
            hint = "Make it a parameter, a global or an external, or assign it first."
        raise self.error(node, f"unknown name `{path[0]}`", hint, GTScriptSymbolError)

    def word(self, node: ast.AST) -> str | None:
        """The GTScript word that a name spells, under whichever alias it was imported."""
        value = self.peek(node)
        if isinstance(value, words.Word):
            return value.name
        return node.id if isinstance(node, ast.Name) and not is_function(value) else None

    def is_call_of(self, node: ast.AST, word: str) -> bool:
        return isinstance(node, ast.Call) and self.word(node.func) == word
