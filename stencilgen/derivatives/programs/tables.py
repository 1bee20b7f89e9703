"""The adjoints of reads and writes at run-time indices into an array that several points share.

A read transposes to a scatter that adds, and a write from many points at once to a read.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from stencilgen.compiler.pipeline import routine_of
from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.derivatives.stencils.transposition import Listed
from stencilgen.ir import build, views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Assign, Call, Expr, Stmt, While
from stencilgen.ir.program import Dim, Routine, View
from stencilgen.ir.traversal import fields_used, map_statements, statements, uses
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Subscript
from stencilgen.programs.arrays.stencils import ArrayOperation


@functools.lru_cache(maxsize=4096)
def indexed_tables(routine: Routine) -> frozenset[str]:
    """The fields that a stencil reads at run-time indices into data dimensions, outside its loops."""
    accesses = [use.access for block in routine.stencil.blocks for use in uses(block.body)]
    indexed = {access.name for access in accesses if not access.is_static}
    loops = [s for block in routine.stencil.blocks for s in statements(block.body) if isinstance(s, While)]
    levelled = {access.name for access in accesses if access.level is not None}
    return frozenset(indexed - levelled - fields_used(loops))


def scatter_shares(
    listed: Listed,
    arrays: Sequence[View],
    table: View,
    axes: tuple[int, ...],
    origin: tuple[int, ...],
    writer: StepWriter,
) -> None:
    """Adds one read's shares to the shadow of its table. `arrays` has them, and then their indices."""
    points = list(map(range, arrays[0].shape))
    places: list[Subscript] = []
    for axis, at, size in zip(axes, origin, table.shape, strict=False):
        first = at + listed.offset[axis]
        points[axis] = points[axis][max(-first, 0) : max(size - first, 0)]
        places.append(Dim(first + points[axis].start, 1, axis))
    shares, *indices = (views.select(each, points) for each in arrays)
    if not shares.size:
        return
    dtype, shape = writer.dtype_of(table), shares.shape
    subscripts = [*places, *(expressions.read(each, DType.INT64) for each in indices)]
    target = expressions.reindexed(expressions.read(table, dtype), shape, subscripts)
    value: Expr = expressions.read(shares, dtype)

    device, in_order = writer.allocator.device(), 0
    if device is Device.CPU:  # the points that may meet become one axis, which runs in order
        strides = views.strides_of(shares, writer.allocator.buffers[shares.slot])
        followed = {axes[dim.axis] for dim in table.dims if dim.axis is not None and dim.axis < len(axes)}
        apart = [axis for axis in sorted(followed) if shape[axis] > 1]
        meeting = sorted(set(range(3)) - set(apart), key=lambda axis: -strides[axis])
        sizes = tuple(shape[axis] for axis in meeting)
        flat = expressions.reshaping(sizes, (math.prod(sizes),))
        moves = dict(zip(meeting, flat, strict=True)) | {a: Dim(0, 1, n) for n, a in enumerate(apart, 1)}
        shape = (math.prod(sizes), *(shape[axis] for axis in apart))
        target, value = (
            expressions.reindexed(each, shape, [moves[n] for n in range(3)]) for each in (target, value)
        )
    operation = ArrayOperation("add_at", shape, writer.span, writer.allocator.variable)
    writer.emit(*operation.scatter(target, Op.ADD, value, in_order, device))


def _rewritten(routine: Routine, change: Callable[[Expr], Expr]) -> Routine:
    def rewrite(stmt: Stmt) -> Stmt:
        assert isinstance(stmt, Assign), "a call whose points race is one assignment"
        return replace(stmt, value=change(stmt.value))

    return routine_of(map_statements(routine.stencil, rewrite), routine.strict)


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
