"""Array expressions, which give the value at each point of a shape.

They are the IR's expressions with other leaves: a `Read` of a view, a `Given` number, and a `Level` for the
index along any axis. A slice, a roll, a gather and a reshape all just change the indices, by `reindexed`.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stencilgen.ir import build, views
from stencilgen.ir.boxes import Interval
from stencilgen.ir.nodes import Access, Call, Expr, Level, Literal, Scalar
from stencilgen.ir.operators import function_of
from stencilgen.ir.program import Atom, BufferPart, Dim, View
from stencilgen.ir.traversal import bottom_up, walk
from stencilgen.ir.types import DType, Op

Shape = tuple[int, ...]
Subscript = Dim | Expr
"""The index along an old axis, at each point of a new shape. An expression must stay within that axis."""


@dataclass(frozen=True, slots=True)
class Read(Access):
    """An element of a view. Its first axes are the expression's, and `index` has the place along the rest."""

    view: View = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class Given(Scalar):
    """One of the program's numbers. A kernel takes it as an argument, even if it is a constant."""

    atom: Atom = field(kw_only=True)


def read(view: View, dtype: DType) -> Read:
    return Read("", dtype, view=view)


def given(atom: Atom) -> Given:
    return Given("", atom.dtype, atom=atom)


def position(axis: int) -> Level:
    return Level(DType.INT64, axis)


def same_axes(rank: int) -> list[Subscript]:
    """The subscripts that change nothing."""
    return [Dim(0, 1, axis) for axis in range(rank)]


def as_index(subscript: Subscript) -> Expr:
    if not isinstance(subscript, Dim):
        return subscript
    start, step = (Literal(each, DType.INT64) for each in subscript[:2])
    if subscript.axis is None:
        return start
    index: Expr = position(subscript.axis)
    index = index if step.value == 1 else build.binary(Op.MUL, index, step)
    return build.binary(Op.ADD, index, start) if start.value else index


def reindexed(value: Expr, shape: Shape, subscripts: Sequence[Subscript]) -> Expr:
    """The expression over a new shape, with a subscript for each old axis. No two `Dim`s share an axis."""

    def moved(node: Expr) -> Expr:
        if isinstance(node, Level):
            return as_index(subscripts[node.axis])
        return _moved_read(node, shape, subscripts) if isinstance(node, Read) else node

    return bottom_up(moved)(value)


def _moved_read(old: Read, shape: Shape, subscripts: Sequence[Subscript]) -> Read:
    view, rank = old.view, len(subscripts)
    followed = {dim.axis for dim in view.dims}
    computed = [axis for axis in range(rank) if axis in followed and not isinstance(subscripts[axis], Dim)]
    indexed = [*computed, *range(rank, len(view.shape))]
    inner = {axis: each for axis, each in enumerate(subscripts) if isinstance(each, Dim)}
    inner |= {axis: Dim(0, 1, place) for place, axis in enumerate(indexed, len(shape))}

    def composed(dim: Dim) -> Dim:
        if dim.axis is None:
            return dim
        start, step, axis = inner[dim.axis]
        return Dim(dim.start + dim.step * start, 0 if axis is None else dim.step * step, axis)

    sizes = (*shape, *(view.shape[axis] for axis in indexed))
    index = (*(as_index(subscripts[axis]) for axis in computed), *old.index)
    moved = View(view.slot, tuple(map(composed, view.dims)), sizes)
    return replace(old, view=moved, index=index, is_inside=bool(index))


def seen_through(value: Expr, view: View) -> Expr:
    """An expression over a buffer's shape, as one over that of a view of the buffer."""
    return reindexed(value, view.shape, view.dims)


def broadcast(value: Expr, shape: Shape, wanted: Shape) -> Expr:
    return value if shape == wanted else seen_through(value, views.broadcast(views.whole(0, shape), wanted))


def parts_read(value: Expr) -> Iterator[BufferPart]:
    return (views.part_of(node.view) for node in walk(value) if isinstance(node, Read))


def scatters(target: Read) -> bool:
    """Whether its run-time indices differ from point to point."""
    return any(isinstance(node, Level | Read) for index in target.index for node in walk(index))


def stride_along(axis: int, subscripts: Sequence[Subscript], strides: Sequence[int]) -> int:
    """The stride of a view along a new axis, from those of the old ones. The subscripts read no array."""

    def index(node: Expr, step: int) -> int:
        match node:
            case Call(op, args):
                return int(function_of(op, node.dtype)(*(index(arg, step) for arg in args)))
            case Level():
                return step * (node.axis == axis)
        return int(node.value) if isinstance(node, Literal) else 0

    pairs = zip(map(as_index, subscripts), strides, strict=True)
    return sum((index(each, 1) - index(each, 0)) * stride for each, stride in pairs)


def integer_bounds(value: Expr, shape: Shape, of_leaf: Callable[[Expr, bool], Interval | None]) -> Interval:
    """The least and the greatest value that an integer expression may have.

    `of_leaf` knows about reads and numbers. It is told whether the leaf is a limit, as a modulus is.
    """

    def bounds(node: Expr, is_limit: bool = False) -> Interval:
        widest = _range_of(node.dtype)
        low, high = narrowed(node, is_limit) or widest
        return (low, high) if widest[0] <= low and high <= widest[1] else widest  # else it wraps round

    def narrowed(node: Expr, is_limit: bool) -> Interval | None:
        match node:
            case Literal(number):
                return int(number), int(number)
            case Level(_, axis):
                return 0, shape[axis] - 1
            case Call(Op.CAST, (operand,)):
                return None if operand.dtype.is_float else bounds(operand, is_limit)
            case Call(Op.SELECT, (_, *arms)):
                ends = [end for arm in arms for end in bounds(arm)]
                return min(ends), max(ends)
            case Call(Op.MOD, (_, divisor)):
                least, most = bounds(divisor, is_limit=True)
                return (0, most - 1) if least > 0 else None
            case Call(Op.MIN | Op.MAX as op, (left, right)):
                lows, highs = zip(bounds(left, is_limit=True), bounds(right, is_limit=True), strict=True)
                return (min(lows), min(highs)) if op is Op.MIN else (max(lows), max(highs))
            case Call(Op.ADD | Op.SUB | Op.MUL as op, (left, right)) if node.dtype.is_int:
                compute = function_of(op, node.dtype)
                ends = [compute(a, b) for a, b in itertools.product(bounds(left), bounds(right))]
                return min(ends), max(ends)
            case Call():
                return None
        return of_leaf(node, is_limit)

    return bounds(value)


def _range_of(dtype: DType) -> Interval:
    return (0, 1) if dtype is DType.BOOL else (int(np.iinfo(dtype.numpy).min), int(np.iinfo(dtype.numpy).max))


def axis_groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new axes that hold as many elements. Axes of one point are in none."""
    olds, news = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (old, new))
    while olds:
        first, second = [olds.pop(0)], [news.pop(0)]
        while surplus := math.prod(old[n] for n in first) - math.prod(new[n] for n in second):
            group, rest = (second, news) if surplus > 0 else (first, olds)
            group.append(rest.pop(0))
        yield first, second


def reshaping(old: Shape, new: Shape) -> list[Subscript]:
    """The subscripts that go through the same elements in C's order. Neither shape is empty."""
    subscripts: list[Subscript] = [Dim(0)] * len(old)
    for olds, news in axis_groups(old, new):
        if len(olds) == len(news) == 1:
            subscripts[olds[0]] = Dim(0, 1, news[0])
            continue
        flat: Expr = position(news[0])
        for axis in news[1:]:
            flat = build.binary(Op.ADD, _with(Op.MUL, flat, new[axis]), position(axis))
        for axis in olds[:0:-1]:
            quotient = _with(Op.FLOOR_DIV, flat, old[axis])
            subscripts[axis], flat = build.binary(Op.SUB, flat, _with(Op.MUL, quotient, old[axis])), quotient
        subscripts[olds[0]] = flat
    return subscripts


def _with(op: Op, index: Expr, constant: int) -> Expr:
    return build.binary(op, index, Literal(constant, DType.INT64))
