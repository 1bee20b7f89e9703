"""Deals out a reduction's axis to several sweeps, where the other axes give too few lanes or threads.

How it does so depends on the shape alone, so the order of a sum does not depend on the threads.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from stencilgen.ir import build
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Expr
from stencilgen.ir.program import Dim, Step
from stencilgen.ir.types import Op
from stencilgen.programs.arrays.expressions import Shape, as_index, position, reindexed, same_axes
from stencilgen.programs.arrays.stencils import ArrayOperation

FEW_ELEMENTS = 4096
"""Stay in the nearest cache, so fusing their producer with the reduction would gain nothing."""
_GPU_THREADS, _WARP = 2**16, 32
_CPU_LANES, _CPU_ROWS = 2048, 16


class Pieces(NamedTuple):
    """Piece p has the elements p, p + number and so on, unless it is a band of neighbouring rows.

    A CPU's thread then finds its band in its own cache, where the kernels before have left it.
    """

    number: int
    are_bands: bool = False


def choose_pieces(shape: Shape, order: tuple[int, ...], axis: int, device: Device) -> Pieces:
    """`order` has the axes from the largest stride."""
    length, long = shape[axis], [n for n in order if shape[n] > 1]
    columns = math.prod(shape[n] for n in long if n != axis)
    is_innermost = long[-1:] == [axis]
    if device is Device.GPU:
        most = min(max(_GPU_THREADS // columns, _WARP if is_innermost else 1), length // 8)
    elif len(long) > 2 or length * columns <= FEW_ELEMENTS * (1 if columns < 16 else 8):
        most = 1
    else:
        most = min(_CPU_LANES if columns < 16 else _CPU_ROWS, length // 16)
    if most < 4:
        return Pieces(1)
    number = next((even for even in range(most, most // 2, -1) if length % even == 0), most)
    return Pieces(number, device is Device.CPU and columns >= 16 and not is_innermost)


def reduce_pieces(
    operation: ArrayOperation, result: Expr, op: Op, value: Expr, axis: int, pieces: Pieces
) -> list[Step]:
    """Reduces each piece to its own point of `result` along the axis."""
    whole, rank = operation.shape, len(operation.shape)
    length, each = whole[axis], math.ceil(whole[axis] / pieces.number)
    shape = (*whole[:axis], each, *whole[axis + 1 :], pieces.number)
    outer, inner, factor = (rank, axis, each) if pieces.are_bands else (axis, rank, pieces.number)
    index = build.binary(Op.ADD, as_index(Dim(0, factor, outer)), position(inner))
    last, subscripts = build.literal(length - 1, index.dtype), same_axes(rank)
    subscripts[axis] = build.binary(Op.MIN, index, last) if length % pieces.number else index
    value = reindexed(value, shape, subscripts)
    if length % pieces.number:
        value = build.select(build.binary(Op.LE, index, last), value, build.neutral(op, value.dtype))
    subscripts[axis] = Dim(0, 1, rank)
    return replace(operation, shape=shape).reduce(reindexed(result, shape, subscripts), op, value, axis)
