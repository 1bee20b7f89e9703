"""The adjoints of reads and writes at run-time indices into an array that several points share.

A read transposes to a scatter that adds, a roll to the opposite roll, and a write from many points to a read.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.derivatives.programs.writing import Allocator, StepWriter, with_stencil
from stencilgen.derivatives.stencils.transposition import Listed
from stencilgen.ir import build, views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Assign, Call, Expr, Field, Level, Literal, Scalar, Stmt, While
from stencilgen.ir.program import Atom, Dim, Routine, View
from stencilgen.ir.traversal import bottom_up, fields_used, map_statements, statements, uses
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Subscript
from stencilgen.programs.arrays.stencils import ArrayOperation
from stencilgen.programs.capture.numbers.terms import Term, select

_MOST_COPIES, _FEWEST_SHARES = 8, 2**15
_COPIES_PER_SHARE = 2
"""Elements of a table's copies that are cheaper to clear and sum than one share is to scatter."""
_Reads = Sequence[tuple[View, Sequence[Subscript]]]
"""The shares of each read of a table, and its subscripts."""


@functools.lru_cache(maxsize=4096)
def indexed_tables(routine: Routine) -> frozenset[str]:
    """The fields that a stencil reads at run-time indices into data dimensions, outside its loops."""
    accesses = [use.access for block in routine.stencil.blocks for use in uses(block.body)]
    indexed = {access.name for access in accesses if not access.is_static}
    loops = [s for block in routine.stencil.blocks for s in statements(block.body) if isinstance(s, While)]
    levelled = {access.name for access in accesses if access.level is not None}
    return frozenset(indexed - levelled - fields_used(loops))


class Table(NamedTuple):
    """The shadow of a table. Its first dimensions follow these `axes` of a domain, from `origin`."""

    view: View
    axes: tuple[int, ...]
    origin: tuple[int, ...]


def add_shares(
    reads: Sequence[Listed],
    arrays: Mapping[str, View],
    atom_of: Callable[[str], Atom],
    table: Table,
    writer: StepWriter,
) -> None:
    """Adds the shares of reads at one offset to their table's shadow. `arrays` has the listed fields."""
    points = list(map(range, arrays[reads[0].shares.name].shape))
    places: list[Subscript] = []
    for axis, at, size in zip(table.axes, table.origin, table.view.shape, strict=False):
        first = at + reads[0].offset[axis]
        points[axis] = points[axis][max(-first, 0) : max(size - first, 0)]
        places.append(Dim(first + points[axis].start, 1, axis))
    if not all(points):
        return

    def leaf(node: Expr) -> Expr:
        if isinstance(node, Level):
            return build.cast(expressions.as_index(Dim(points[node.axis].start, 1, node.axis)), node.dtype)
        return expressions.given(atom_of(node.name)) if isinstance(node, Scalar) else node

    def index(each: Field | Expr) -> Expr:
        if isinstance(each, Field):
            return expressions.read(views.select(arrays[each.name], points), DType.INT64)
        return build.cast(bottom_up(leaf)(each), DType.INT64)

    scattered = []
    for read in reads:
        shares = views.select(arrays[read.shares.name], points)
        subscripts = [*places, *map(index, read.indices)]
        if not _rolled_back(shares, table.view, subscripts, writer):
            scattered.append((shares, subscripts))
    _scatter(scattered and _through_copies(scattered, table.view, writer), table.view, writer)


def _rolled_back(shares: View, table: View, subscripts: Sequence[Subscript], writer: StepWriter) -> bool:
    """Adds the shares by a gather, if the subscripts only roll some axes. Says whether they do."""
    dtype, axes = writer.dtype_of(table), list[int | None]()
    target = [range(size) for size in table.shape]
    sources: dict[int, Subscript] = {}
    for place, (subscript, size) in enumerate(zip(subscripts, table.shape, strict=True)):
        if isinstance(subscript, Dim) and subscript.axis is not None:
            axis = subscript.axis
            target[place] = range(subscript.start, subscript.start + shares.shape[axis])
            sources[axis] = Dim(0, 1, axis)
        elif (roll := _as_roll(subscript, size)) and shares.shape[roll[0]] == size and roll[0] not in sources:
            axis, shift = roll
            back = Term(expressions.position(axis)) + Term(shift)
            sources[axis] = select(back < size, back, back - size).expr
        else:
            return False
        axes.append(axis)
    moving = [axis for axis in range(3) if shares.shape[axis] > 1]
    own = [axis for place, axis in enumerate(axes) if table.shape[place] > 1]
    if sorted(own) != moving or views.repeats(table):  # type: ignore[type-var]
        return False
    order = [
        next((p for p, a in enumerate(axes) if a == axis and table.shape[p] > 1), None) for axis in range(3)
    ]
    element = expressions.read(views.rearranged(views.select(table, target), order), dtype)
    moves = [sources[axis] if axis in moving else Dim(0) for axis in range(3)]
    share = expressions.reindexed(expressions.read(shares, dtype), shares.shape, moves)
    operation = ArrayOperation("roll_back", shares.shape, writer.span, writer.allocator.variable)
    writer.emit(*operation.assign(element, build.binary(Op.ADD, element, share)))
    return True


def _as_roll(subscript: Subscript, size: int) -> tuple[int, Expr] | None:
    """The axis and the shift of `index - shift`, plus the size where that is negative. `roll` writes that."""
    match subscript:
        case Call(
            Op.SELECT, (Call(Op.LT, (moved, Literal(0))), Call(Op.ADD, (again, Literal(period))), last)
        ):
            match moved:
                case Call(Op.SUB, (Level(_, axis), Scalar() | Literal() as shift)) if moved == again == last:
                    return (axis, shift) if period == size else None
    return None


def _scatter(reads: _Reads, table: View, writer: StepWriter) -> None:
    """Adds shares at their subscripts. A CPU does so in one pass for those that use the table alike."""
    dtype, allocator = writer.dtype_of(table), writer.allocator
    alike: dict[View, list[tuple[Expr, Expr]]] = {}
    for shares, subscripts in reads:
        target = expressions.reindexed(expressions.read(table, dtype), shares.shape, subscripts)
        value = expressions.read(shares, dtype)
        if allocator.device() is Device.GPU:
            operation = ArrayOperation("add_at", shares.shape, writer.span, allocator.variable)
            writer.emit(*operation.scatter(target, Op.ADD, value, 0, Device.GPU))
        else:
            assert isinstance(target, expressions.Read)
            alike.setdefault(target.view, []).append((target, value))
    for view, sums in alike.items():
        shape, moves = _in_one_row(reads[0][0], view, allocator)
        move = functools.partial(expressions.reindexed, shape=shape, subscripts=moves)
        operation = ArrayOperation("add_at", shape, writer.span, allocator.variable)
        writer.emit(*operation.add_in_order([(move(target), move(value)) for target, value in sums], 0))


def _through_copies(reads: _Reads, table: View, writer: StepWriter) -> _Reads:
    """Adds each band of the shares to its own copy of the table, so that a CPU's threads can work at once.

    Returns the shares that are left. The bands depend on the shapes alone, and so do the result's bits.
    """
    allocator, first, dtype = writer.allocator, reads[0][0], writer.dtype_of(table)
    strides = views.strides_of(first, allocator.buffers[first.slot])
    axis = max(range(3), key=lambda n: (first.shape[n] > 1, strides[n]))
    count = min(_MOST_COPIES, first.shape[axis], len(reads) * first.size * _COPIES_PER_SHARE // table.size)
    followed = {each.axis for _, subscripts in reads for each in subscripts if isinstance(each, Dim)}
    may_all_meet = all(first.shape[n] == 1 for n in range(3) if n in followed)
    if count < 2 or first.size < _FEWEST_SHARES or not may_all_meet or views.repeats(table):
        return reads
    if allocator.device() is not Device.CPU or any(map(allocator.is_field, (table.slot, first.slot))):
        return reads
    own = views.strides_of(table, allocator.buffers[table.slot])
    copies = allocator.dense("copies", dtype, (count, *table.shape), (max(map(abs, own)) + 1, *own))
    writer.clear(copies)

    axes, rows = sorted(range(3), key=lambda n: (n != axis, -strides[n])), first.shape[axis] // count
    sizes = (rows, *(first.shape[n] for n in axes[1:]))
    shape, flat = (math.prod(sizes), 1, count), expressions.reshaping(sizes, (math.prod(sizes),))
    flat[0] = (Term(expressions.position(2)) * rows + Term(expressions.as_index(flat[0]))).expr
    move = functools.partial(
        expressions.reindexed, shape=shape, subscripts=[flat[axes.index(n)] for n in range(3)]
    )
    sums = []
    for shares, subscripts in reads:
        places = [Dim(0, 1, 2), *(_moved(each, move) for each in subscripts)]
        target = expressions.reindexed(expressions.read(copies, dtype), shape, places)
        sums.append((target, move(expressions.read(shares, dtype))))
    writer.emit(*ArrayOperation("add_at", shape, writer.span, allocator.variable).add_in_order(sums, 0))
    each_copy = (views.select(copies, [n, *map(range, table.shape)]) for n in range(count))
    writer.store("add", table, _total, *each_copy, adds=True)

    left = [range(count * rows if n == axis else 0, size) for n, size in enumerate(first.shape)]
    shifted: list[Subscript] = [Dim(each.start, 1, n) for n, each in enumerate(left)]
    move = functools.partial(expressions.reindexed, shape=tuple(map(len, left)), subscripts=shifted)
    return [
        (views.select(shares, left), [_moved(each, move) for each in subscripts])
        for shares, subscripts in (reads if all(left) else ())
    ]


def _moved(subscript: Subscript, move: Callable[[Expr], Expr]) -> Subscript:
    """A subscript that is a formula, or else follows no axis of several points."""
    return Dim(subscript.start) if isinstance(subscript, Dim) else move(subscript)


def _total(*terms: Term) -> Term:
    return functools.reduce(operator.add, terms)


def _in_one_row(shares: View, target: View, allocator: Allocator) -> tuple[tuple[int, ...], list[Subscript]]:
    """A shape whose first axis has all the points that may meet, and where each point is in `shares`."""
    shape, strides = shares.shape, views.strides_of(shares, allocator.buffers[shares.slot])
    apart = [axis for axis in range(3) if shape[axis] > 1 and axis in {dim.axis for dim in target.dims}]
    meeting = sorted(set(range(3)) - set(apart), key=lambda axis: -strides[axis])
    sizes = tuple(shape[axis] for axis in meeting)
    flat = expressions.reshaping(sizes, (math.prod(sizes),))
    moves = dict(zip(meeting, flat, strict=True)) | {a: Dim(0, 1, n) for n, a in enumerate(apart, 1)}
    return (math.prod(sizes), *(shape[axis] for axis in apart)), [moves[n] for n in range(3)]


def _rewritten(routine: Routine, change: Callable[[Expr], Expr]) -> Routine:
    def rewrite(stmt: Stmt) -> Stmt:
        assert isinstance(stmt, Assign), "a call whose points race is one assignment"
        return replace(stmt, value=change(stmt.value))

    return with_stencil(routine, map_statements(routine.stencil, rewrite))


def _is_atomic(value: Expr) -> bool:
    return isinstance(value, Call) and value.op is Op.ATOMIC_ADD


def adds_atomically(routine: Routine) -> bool:
    found = (stmt for block in routine.stencil.blocks for stmt in statements(block.body))
    return any(isinstance(stmt, Assign) and _is_atomic(stmt.value) for stmt in found)


@functools.lru_cache(maxsize=256)
def as_plain_stores(routine: Routine) -> Routine:
    """t[i] = atomic_add(t[i], v)  ->  t[i] = v, whose adjoint gives `v` the same"""
    return _rewritten(
        routine, lambda value: value.args[1] if isinstance(value, Call) and _is_atomic(value) else value
    )


@functools.lru_cache(maxsize=256)
def as_clearing(routine: Routine) -> Routine:
    """t[i] = v  ->  t[i] = 0"""
    return _rewritten(routine, lambda value: build.literal(0, value.dtype))
