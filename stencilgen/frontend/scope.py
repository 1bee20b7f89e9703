"""What names mean while one stencil, and the functions inlined into it, are read."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stencilgen.errors import (
    GTError,
    GTScriptDefinitionError,
    GTScriptSymbolError,
    GTScriptSyntaxError,
)
from stencilgen.frontend import words
from stencilgen.frontend.definition import MISSING, Definition, follow
from stencilgen.frontend.source import dotted_name
from stencilgen.ir.nodes import Access, Assign, Expr, Field, Order, Scalar, Stmt
from stencilgen.ir.traversal import Temporaries
from stencilgen.ir.types import DType
from stencilgen.span import Span

MAX_STATEMENTS = 20_000
"""Assignments in a stencil, after inlining."""
MAX_NESTING = 100
"""Function calls, branches, loops and regions inside one another."""

_SPELLED: dict[str, Any] = {
    **words.AXES,
    **words.AXIS_SETS,
    **words.ORDERS,
    "Field": words.FIELD,
    **{name: getattr(np, name) for name in ("int8", "int16", "int32", "int64", "float32", "float64")},
    "int": int,
    "float": float,
    "bool": bool,
    "np": np,
}


@dataclass(frozen=True)
class Settings:
    """The decorator's options that change what the source means."""

    externals: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[Any, Any] = field(default_factory=dict)
    int_type: DType = DType.INT64
    float_type: DType = DType.FLOAT64

    def literal_type(self, kind: type[int] | type[float]) -> DType:
        chosen = DType.of(self.dtypes.get(kind))
        return chosen if chosen is not None else self.int_type if kind is int else self.float_type


@dataclass(frozen=True)
class Frozen:
    """A name for a compile-time value."""

    value: Any


@dataclass
class Context:
    """What all the scopes of one stencil share."""

    settings: Settings
    temporaries: Temporaries = field(default_factory=Temporaries)
    constants: dict[str, Any] = field(default_factory=dict)
    order: Order = Order.PARALLEL
    output: list[Stmt] = field(default_factory=list)
    size: int = 0
    nesting: int = 0
    branches: int = 0
    loops: int = 0

    def emit(self, stmt: Stmt) -> None:
        self.output.append(stmt)
        self.grow(isinstance(stmt, Assign), stmt.span)

    def grow(self, count: int, span: Span | None) -> None:
        self.size += count
        if self.size > MAX_STATEMENTS:
            raise GTScriptSyntaxError(
                f"the stencil has more than {MAX_STATEMENTS:,} statements once its functions are inlined",
                span,
                "Split it into several stencils.",
            )

    def store(self, like: str, value: Expr, span: Span | None) -> Access:
        """Evaluates `value` now, into a new temporary."""
        target = self.temporaries.new(like, value.dtype, span)
        self.emit(Assign(target, value, span=span))
        return target

    @contextmanager
    def collect(self, span: Span) -> Iterator[list[Stmt]]:
        """Gathers the statements emitted inside it."""
        if self.nesting >= MAX_NESTING:
            raise GTScriptSyntaxError(
                f"calls, branches and loops are nested more than {MAX_NESTING} deep",
                span,
                "Flatten the code, or split the stencil.",
            )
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
            return follow({path[0]: bound.value}, path) if isinstance(bound, Frozen) else MISSING
        if path[0] in self.definition.local_names:
            return MISSING
        # Scripts often call their sizes I, J and K; in a stencil these are still the axes.
        value = MISSING if path[0] in words.AXES or path[0] in words.ORDERS else self.definition.lookup(path)
        return follow(_SPELLED, path) if value is MISSING else value

    def frozen(self, node: ast.AST) -> Any:
        """The compile-time value of a dotted name, which must have one."""
        path, value = dotted_name(node), self.peek(node)
        assert path is not None
        name = ".".join(path)
        if value is not MISSING:
            if isinstance(value, bool | int | float | np.generic | words.AxisIndex) and name not in _SPELLED:
                self.context.constants[name] = value
            return value
        if path[0] in self.definition.local_names and path[0] not in self.names:
            message, hint = f"`{path[0]}` is read before it is assigned", "Assign it on an earlier line."
            raise self.error(node, message, hint, GTScriptSymbolError)
        if path[0] in self.names or self.definition.lookup(path[:1]) is not MISSING:
            raise self.error(node, f"`{name}` does not exist", "Check its spelling.", GTScriptDefinitionError)
        if path[0] in self.context.settings.externals:
            hint = f"Add `from __externals__ import {path[0]}` at the top of the function."
        else:
            hint = "Make it a parameter, a global or an external, or assign it first."
        raise self.error(node, f"unknown name `{path[0]}`", hint, GTScriptSymbolError)

    def word(self, node: ast.AST) -> str | None:
        """The GTScript word that a name spells, under whichever alias it was imported."""
        value = self.peek(node)
        if isinstance(value, words.Word):
            return value.name
        return node.id if isinstance(node, ast.Name) else None

    def is_call_of(self, node: ast.AST, word: str) -> bool:
        return isinstance(node, ast.Call) and self.word(node.func) == word
