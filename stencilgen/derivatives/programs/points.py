"""The derivatives of reads and writes at points of a grid's field, which any rank may hold.

Ranks can share such a step only if it does one thing: it takes values, puts them, or adds them. So these
rules write whole steps of those three kinds, where others would derive one stencil that does several.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

from stencilgen.derivatives.programs.shadows import Shadows
from stencilgen.derivatives.programs.writing import Allocator, StepWriter
from stencilgen.errors import DerivativeError
from stencilgen.ir import build, views
from stencilgen.ir.nodes import Call, Expr, K, Level
from stencilgen.ir.program import Atom, Run, Step, View, map_bodies
from stencilgen.ir.traversal import bottom_up, walk
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Given, Read
from stencilgen.programs.arrays.stencils import ArrayOperation, assignment_of
from stencilgen.programs.capture.numbers.terms import Term, select
from stencilgen.programs.distribution import is_at_points


def _has_points(expr: Expr, allocator: Allocator) -> bool:
    return isinstance(expr, Read) and allocator.is_field(expr.view.slot) and is_at_points(expr)


def is_scatter(step: Run, allocator: Allocator) -> bool:
    parts = _on_grid(step, allocator)
    return parts is not None and _has_points(parts[0], allocator)


def is_gather(step: Run, allocator: Allocator) -> bool:
    if (parts := _on_grid(step, allocator)) is None:
        return False
    target, value = parts
    return _has_points(value, allocator) and not allocator.is_field(target.view.slot)


def _on_grid(step: Step, allocator: Allocator) -> tuple[Read, Expr] | None:
    """The target and the value, if a step is one assignment of NumPy's that uses a field."""
    if isinstance(step, Run) and any(allocator.is_field(each.view.slot) for each in step.operands):
        return assignment_of(step)
    return None


class _Operations:
    """Writes operations on the domain of one call."""

    def __init__(self, run: Run, writer: StepWriter) -> None:
        self._domain, self._writer = run.domain, writer

    def _operation(self, name: str, shape: tuple[int, ...]) -> ArrayOperation:
        return ArrayOperation(name, shape, self._writer.span, self._writer.allocator.variable)

    def assign(self, name: str, target: Expr, value: Expr) -> None:
        self._writer.emit(*self._operation(name, self._domain).assign(target, value))

    def taken(self, value: Expr) -> Read:
        """A new ordinary array that holds a value. It repeats along the axes on which that does."""
        axes = {node.axis for node in walk(value) if isinstance(node, Level)}
        axes.update(dim.axis for node in walk(value) if isinstance(node, Read) for dim in node.view.dims)  # type: ignore[misc]
        shape = tuple(size if axis in axes else 1 for axis, size in enumerate(self._domain))
        held = self._writer.allocator.dense("taken", value.dtype, shape, (3, 2, 1))
        value = expressions.reindexed(value, shape, expressions.same_axes(3))
        self._writer.emit(*self._operation("take", shape).assign(expressions.read(held, value.dtype), value))
        return expressions.read(views.broadcast(held, self._domain), value.dtype)

    def scatter(self, target: Expr, op: Op | None, value: Expr) -> None:
        operation, device = (
            self._operation("add_at" if op else "put", self._domain),
            self._writer.allocator.device(),
        )
        self._writer.emit(*operation.scatter(target, op, value, K, device))


def _update_of(target: Read, value: Expr) -> tuple[Op | None, Expr]:
    """How a scatter combines a value with what is there, and that value."""
    if target not in walk(value):
        return None, value
    while isinstance(value, Call) and value.op is Op.CAST:
        (value,) = value.args
    assert isinstance(value, Call)
    return Op.ADD if value.op is Op.ATOMIC_ADD else value.op, value.args[1]


def with_values_apart(body: Iterable[Step], allocator: Allocator) -> tuple[Step, ...]:
    """Gives each read of an ordinary array at run-time indices a step of its own, before a field uses it.

    Its adjoint then scatters ordinary values. What is written at points becomes one plain array too.
    """
    writer = StepWriter(allocator)

    def is_table(node: Expr) -> bool:
        if not (isinstance(node, Read) and node.index and node.dtype.is_float):
            return False
        return not any(isinstance(each, Read) and allocator.is_field(each.view.slot) for each in walk(node))

    for step in body:
        writer.span = step.span
        if parts := _on_grid(step, allocator):
            assert isinstance(step, Run)
            (target, value), operations = parts, _Operations(step, writer)
            if _has_points(target, allocator):
                op, value = _update_of(target, value)
                operations.scatter(target, op, operations.taken(value))
                continue
            if tables := {
                node: operations.taken(node) for node in dict.fromkeys(filter(is_table, walk(value)))
            }:
                operations.assign(step.routine.stencil.name, target, _replaced(value, tables))
                continue
        writer.emit(map_bodies(step, functools.partial(with_values_apart, allocator=allocator)))
    return tuple(writer.steps)


def _replaced(value: Expr, parts: dict[Expr, Read]) -> Expr:
    return bottom_up(lambda node: parts.get(node, node))(value)


def _shadow(read: Expr, shadows: Shadows) -> Read | None:
    assert isinstance(read, Read)
    return replace(read, view=shadows.view(read.view)) if shadows.has(read.view) else None


def _linear_parts(run: Run) -> tuple[Read, Op | None, Expr]:
    parts = assignment_of(run)
    assert parts
    op, value = _update_of(*parts)
    if op not in (None, Op.ADD, Op.SUB):
        hint = "Add at the points, or assign to them."
        raise DerivativeError("this update at points of a grid's field has no derivative", run.span, hint)
    while isinstance(value, Call):  # which only casts
        (value,) = value.args
    return parts[0], op, value


def write_tangent(run: Run, shadows: Shadows, writer: StepWriter) -> None:
    """A gather or a scatter is linear, so its tangent does the same to the shadows."""
    (target, op, value), operations = _linear_parts(run), _Operations(run, writer)
    d_target, d_value = _shadow(target, shadows), _shadow(value, shadows)
    assert d_target
    change = d_value or build.literal(0, value.dtype)
    if not is_scatter(run, shadows.allocator):
        operations.assign("take", d_target, change)
    elif d_value or not op:
        operations.scatter(d_target, op, build.cast(change, target.dtype))


def write_scatter_adjoint(
    run: Run,
    shadows: Shadows,
    writer: StepWriter,
    saved_view: Callable[[View], View],
    saved_atom: Callable[[Atom], Atom],
) -> None:
    """Each value gets the adjoint at its point. Of several put at one point, only the winner does."""
    (target, op, value), operations = _linear_parts(run), _Operations(run, writer)

    def as_it_was(node: Expr) -> Expr:
        if isinstance(node, Given):
            return expressions.given(saved_atom(node.atom))
        return replace(node, view=saved_view(node.view)) if isinstance(node, Read) else node

    index = tuple(map(bottom_up(as_it_was), target.index))
    d_target = replace(target, view=shadows.view(target.view), index=index)
    if d_value := _shadow(value, shadows):
        share = Term(operations.taken(d_target))
        if not op and expressions.scatters(target):
            # The shadow at the points is about to be cleared, so it can hold their numbers meanwhile.
            i, j, k = (Term(expressions.position(axis)) for axis in range(3))
            number = ((i * run.domain[1] + j) * run.domain[K] + k).astype(DType.FLOAT64).astype(target.dtype)
            operations.scatter(d_target, None, number.expr)
            share = select(Term(operations.taken(d_target)).equals(number), share, 0)
        shares = writer.allocator.dense("shares", value.dtype, run.domain, (3, 2, 1))
        operations.assign(
            "shares", expressions.read(shares, value.dtype), (-share if op is Op.SUB else share).expr
        )
        writer.add(d_value.view, shares)
    if not op:
        operations.scatter(d_target, None, build.literal(0, target.dtype))
