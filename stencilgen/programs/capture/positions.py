"""Where a running plan is in the source, in terms that let Python go on from there."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import Atom
from stencilgen.ir.span import Span
from stencilgen.programs.capture.values import ArrayIterator, Location, Store, Value
from stencilgen.programs.capture.variables import blocks_of

REST = "<rest>"
"""A hidden variable: the `range` or the `LaterItems` that a resumed `for` has yet to go through."""


@dataclass(frozen=True)
class LaterItems:
    """The items of `function(*operands)` from the number `start` on: a real `ArrayIterator`, half spent."""

    function: Any
    operands: tuple[Any, ...]
    start: int = 0

    def whole(self) -> Iterator[Any]:
        operands = (each.whole() if isinstance(each, LaterItems) else each for each in self.operands)
        iterator: Iterator[Any] = self.function(*operands)
        return iterator

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.whole(), self.start, None)


class RestOfItems(NamedTuple):
    """What is left of an unrolled loop, which has begun `begun` of the `values` from its `source`."""

    source: Value
    values: tuple[Value, ...]
    begun: int


class RestOfRange(NamedTuple):
    """What is left of a range: all but `begun` trips, and `period` more for each round not `left`."""

    start: Value
    stop: Value
    step: int
    begun: int = 0
    period: int = 0
    rounds: Atom | None = None
    left: Scalar | None = None


class RestOfIterator(NamedTuple):
    """What is left of a loop through arrays, which has the numbers of the trips to come in `trips`."""

    iterator: ArrayIterator
    trips: "Rest"


Rest = RestOfItems | RestOfRange | RestOfIterator


class Calling(NamedTuple):
    """A call that is being inlined. `loaded` is what its statement had read before; None if unknown."""

    statement: ast.stmt
    node: ast.Call
    loaded: tuple[tuple[Location, Value], ...] | None


class CallLevel(NamedTuple):
    """One function on the way to a loop, and what is left of its `for` loops."""

    frame: Any
    calling: Calling | None
    rests: dict[ast.stmt, Rest]


class Position(NamedTuple):
    """The head of a loop. `levels` start with the outermost function, and `statement` is the guards'."""

    loop: ast.stmt
    levels: list[CallLevel]
    store: Store
    statement: int
    span: Span | None


PythonCall = tuple[Value, tuple[Value, ...], tuple[tuple[str, Value], ...]]
"""A function, its arguments and its keywords."""


class DeclaredCall(NamedTuple):
    """A callback within a plan: the call, and the state in which it is made."""

    call: PythonCall
    store: Store
    statement: int
    sees_attributes: bool = True
    is_ours: bool = False
    """The user has not declared it: it appends, prints or draws random numbers."""


def numbered(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """A function's statements at every depth, in the order of the text."""
    for stmt in body:
        yield stmt
        for block in blocks_of(stmt):
            yield from numbered(block)


def resumable_calls(stmt: ast.stmt) -> list[ast.Call]:
    """The calls that a statement always makes, and before which it only reads variables and attributes."""
    match stmt:
        case ast.Expr(value) | ast.Assign(_, value) | ast.AnnAssign(_, _, value) | ast.Return(value):
            return list(_leading([value] if value else []))
        case ast.AugAssign(target, _, value) if _is_plain(target):
            return list(_leading([value]))
    return []


def _leading(operands: Sequence[ast.expr]) -> Iterator[ast.Call]:
    match next((each for each in operands if not _is_plain(each)), None):
        case ast.Call(function, arguments, keywords) as call:
            yield call
            yield from _leading([function, *arguments, *(keyword.value for keyword in keywords)])
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]) | ast.Subscript(left, right):
            yield from _leading([left, right])
        case ast.UnaryOp(_, operand) | ast.Attribute(operand):
            yield from _leading([operand])
        case ast.Tuple(items) | ast.List(items):
            yield from _leading(items)


def _is_plain(node: ast.expr) -> bool:
    if isinstance(node, ast.Attribute):
        return _is_plain(node.value)
    return isinstance(node, ast.Name | ast.Constant)
