"""Turns assignments of array expressions into calls of stencils, which planning then fuses as any others.

Up to three axes become I, J and K, and one that must run in order becomes K. Any more are cut into slabs.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.ir import build, views
from stencilgen.ir.elementwise import RESULT
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    FIRST_LEVEL,
    Access,
    Assign,
    Block,
    Bound,
    Call,
    Domain,
    Expr,
    Field,
    I,
    J,
    K,
    Literal,
    Order,
    Range,
    Scalar,
    Stencil,
)
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.program import Atom, Compute, Dim, Repeat, Routine, Run, RunOperand, Step, View
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import Rewrite, bottom_up
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays.expressions import Given, Read, Shape, Subscript, given, reindexed

MOST_SLABS = 32
"""That get a call each, so that they can fuse. More are the trips of a loop."""
_LAST_LEVEL = Range(Bound(-1, from_end=True), Bound(0, from_end=True))
_TOTAL = "total"


@dataclass(frozen=True)
class _Statement:
    target: Expr
    value: Expr
    levels: Range = ALL_LEVELS


@dataclass(frozen=True)
class ArrayOperation:
    """Makes the steps of one operation on `shape`, which is not empty. No target overlaps what is read.

    `variable` gives a new variable of the program's, from a name and a type. The first `uncut` axes stay
    whole in each slab, as a grid's I and J must.
    """

    name: str
    shape: Shape
    span: Span | None
    variable: Callable[[str, DType], Scalar]
    uncut: int = 0

    def assign(self, target: Expr, value: Expr) -> list[Step]:
        """`target = value`. If two points have one target, either may win."""
        return self._steps([_Statement(target, value)], None)

    def reduce(self, target: Expr, op: Op, value: Expr, axis: int) -> list[Step]:
        """Combines the values along an axis, on which the target repeats."""
        total = Access(_TOTAL, value.dtype)
        start = _Statement(total, build.neutral(op, value.dtype), FIRST_LEVEL)
        end = _Statement(target, total, _LAST_LEVEL)
        return self._steps([start, _Statement(total, build.binary(op, total, value)), end], axis)

    def scan(self, target: Expr, op: Op, value: Expr, axis: int) -> list[Step]:
        """Stores each value along an axis, combined with all before it."""
        total = Access(_TOTAL, value.dtype)
        neutral = build.literal(-0.0, value.dtype) if op is Op.ADD else build.neutral(op, value.dtype)
        running = _Statement(total, build.binary(op, total, value)), _Statement(target, total)
        return self._steps([_Statement(total, neutral, FIRST_LEVEL), *running], axis)

    def scatter(self, target: Expr, op: Op | None, value: Expr, axis: int, device: Device) -> list[Step]:
        """`target = op(target, value)`, or without `op` just the value. Along `axis`, targets may repeat.

        A CPU takes those points in order. A GPU takes them at once, and can only add, or let one win.
        """
        if device is Device.CPU:
            return self._steps([_Statement(target, build.binary(op, target, value) if op else value)], axis)
        assert op in (None, Op.ADD)
        return self.assign(target, Call(Op.ATOMIC_ADD, (target, value), target.dtype) if op else value)

    def add_in_order(self, sums: Sequence[tuple[Expr, Expr]], axis: int) -> list[Step]:
        """On a CPU, adds each value to its target in one pass along `axis`. The targets are of one view."""
        body = [_Statement(target, build.binary(Op.ADD, target, value)) for target, value in sums]
        return self._steps(body, axis)

    def _steps(self, body: Sequence[_Statement], in_order: int | None) -> list[Step]:
        placed, cut = _placement(self.shape, in_order, self.uncut)
        i, j, k = (1 if axis is None else self.shape[axis] for axis in placed)

        def slab(indices: dict[int, Subscript]) -> Run:
            indices = indices | {axis: Dim(0, 1, n) for n, axis in enumerate(placed) if axis is not None}
            subscripts = [indices[axis] for axis in range(len(self.shape))]
            move = functools.partial(reindexed, shape=(i, j, k), subscripts=subscripts)
            moved = [replace(each, target=move(each.target), value=move(each.value)) for each in body]
            return self._run(moved, (i, j, k), Order.PARALLEL if in_order is None else Order.FORWARD)

        def slabs(axes: Sequence[int], indices: dict[int, Subscript]) -> Iterator[Step]:
            if math.prod(sizes := [self.shape[axis] for axis in axes]) <= MOST_SLABS:
                for number, point in enumerate(itertools.product(*map(range, sizes))):
                    run = slab(indices | dict(zip(axes, map(Dim, point), strict=True)))
                    yield replace(run, slab=number) if number else run
                return
            *rest, longest = axes
            counter = self.variable("slab", DType.INT64)
            advance = Compute(counter, build.binary(Op.ADD, counter, Literal(1, DType.INT64)))
            trip = *slabs(rest, indices | {longest: given(counter)}), advance
            yield Compute(counter, Literal(0, DType.INT64))
            yield Repeat(Literal(self.shape[longest], DType.INT64), trip, span=self.span)

        return list(slabs(cut, {}))

    def _run(self, body: Sequence[_Statement], domain: Domain, order: Order) -> Run:
        operands = _Operands(domain, order, [each.target for each in body])
        blocks = []
        for levels, group in itertools.groupby(body, lambda each: each.levels):
            assignments = []
            for each in group:
                value, target = operands.named(each.value), operands.named(each.target)
                assert isinstance(target, Access)
                assignments.append(Assign(target, build.cast(value, target.dtype)))
            blocks.append(Block(order, levels, tuple(assignments)))
        totals = {Field(_TOTAL, each.target.dtype, (I, J)) for each in body if type(each.target) is Access}
        routine = array_routine(Stencil(self.name, tuple(operands.parameters), tuple(totals), tuple(blocks)))
        return make_run(routine, domain, operands.arrays, operands.atoms, self.span)


def _placement(shape: Shape, in_order: int | None, uncut: int) -> tuple[list[int | None], list[int]]:
    """The axes that become I, J and K, and those that are cut, from the shortest."""
    free = [axis for axis in range(len(shape)) if axis != in_order]
    last = [] if in_order is None else [in_order]
    room = 3 - len(last)
    cut = sorted(free, key=lambda axis: (axis < uncut, shape[axis]))[: max(len(free) - room, 0)]
    kept = [axis for axis in free if axis not in cut]
    return [*kept, *[None] * (room - len(kept)), *last], cut


class _Operands:
    """Gives each view and number of an expression a parameter of the stencil."""

    def __init__(self, domain: Domain, order: Order, targets: Sequence[Expr]) -> None:
        self.parameters: list[Field | Scalar] = []
        self.arrays: dict[str, tuple[View, tuple[int, ...]]] = {}
        self.atoms: dict[str, Atom] = {}
        self.named: Rewrite = bottom_up(self._named)
        self._domain = domain
        (self._written,) = {each.view for each in targets if isinstance(each, Read)}
        self._written_axes = (I, J, K) if order is Order.PARALLEL else (I, J)
        self._names: dict[View | Given, str] = {}

    def _named(self, node: Expr) -> Expr:
        if isinstance(node, Given):
            # Constants stay apart, so that the kernel does not depend on which of them are equal.
            if isinstance(node.atom, Literal) or node not in self._names:
                self._names[node] = name = self._next_name()
                self.atoms[name] = node.atom
                self.parameters.append(Scalar(name, node.dtype))
            return Scalar(self._names[node], node.dtype)
        if not isinstance(node, Read):
            return node
        if node.view not in self._names:
            self._add_field(node.view, node.dtype)
        return Access(self._names[node.view], node.dtype, index=node.index, is_inside=node.is_inside)

    def _add_field(self, view: View, dtype: DType) -> None:
        """A field lacks the axes along which it repeats, unless several points write it at once."""
        is_written, data_dims = view == self._written, view.shape[3:]
        wanted = {dim.axis for dim in view.dims}.union(self._written_axes if is_written else ())
        axes = tuple(axis for axis in (I, J, K) if axis in wanted or self._domain[axis] == 1)
        axes = axes if axes or data_dims else (I, J, K)
        self._names[view] = name = RESULT if is_written else self._next_name()
        self.parameters.append(Field(name, dtype, axes, data_dims))
        self.arrays[name] = views.rearranged(view, (*axes, *range(3, len(view.shape)))), (0,) * len(axes)

    def _next_name(self) -> str:
        number = len(self.parameters)
        return "abcdefgh"[number] if number < 8 else f"a{number}"


@functools.lru_cache(maxsize=1024)
def array_routine(stencil: Stencil) -> Routine:
    """NumPy never fuses a multiplication with an addition, so one that computes anything is strict."""
    values = (stmt.value for block in stencil.blocks for stmt in block.body if isinstance(stmt, Assign))
    is_strict = any(isinstance(value, Call) for value in values)
    return Routine(format_stencil(stencil), is_strict, stencil, vector_math=True, is_array_operation=True)


def on_domain(operand: RunOperand, run: Run) -> View:
    """An operand's view over I, J and K, and then its data dimensions."""
    axes, view = operand.field.axes, operand.view
    order = [axes.index(axis) if axis in axes else None for axis in (I, J, K)]
    moved = views.rearranged(view, [*order, *range(len(axes), len(view.shape))])
    return moved._replace(shape=(*run.domain, *view.shape[len(axes) :]))


def assignment_of(run: Run) -> tuple[Read, Expr] | None:
    """The target and the value as array expressions over the domain, if a call is one such assignment."""
    stencil = run.routine.stencil
    body = [stmt for block in stencil.blocks for stmt in block.body]
    if not run.routine.is_array_operation or len(body) != 1 or not isinstance(body[0], Assign):
        return None
    if any(any(each.origin) for each in run.operands):
        return None
    places, atoms = {each.field.name: on_domain(each, run) for each in run.operands}, dict(run.scalars)

    def unnamed(node: Expr) -> Expr:
        if isinstance(node, Access):
            return Read("", node.dtype, index=node.index, is_inside=node.is_inside, view=places[node.name])
        return given(atoms[node.name]) if isinstance(node, Scalar) else node

    target, value = map(bottom_up(unnamed), (body[0].target, body[0].value))
    assert isinstance(target, Read)
    return target, value
