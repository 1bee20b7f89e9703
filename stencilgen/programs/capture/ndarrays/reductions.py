"""Captures reductions and running sums. Each sweeps one axis at a time, with its operand fused in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stencilgen.ir import build, views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Call, Expr, K
from stencilgen.ir.program import Collect, Dim
from stencilgen.ir.traversal import reads
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.expressions import Read, Shape
from stencilgen.programs.arrays.pieces import FEW_ELEMENTS, Pieces, choose_pieces, reduce_pieces
from stencilgen.programs.capture.ndarrays import arrays, grids, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.terms import Term, select
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Number, Unsupported, Value

NAMES = {Op.ADD: "sum", Op.MUL: "prod", Op.MIN: "min", Op.MAX: "max"}
_INTEGERS = {each.size: each for each in DType if each.is_int}
_FEW_TERMS = 4
_LONGEST_GPU_SCAN = 4096


@dataclass(frozen=True)
class Reduced:
    """What is to be reduced. `order` has the axes of the arrays that it reads, from the largest stride."""

    value: Expr
    shape: Shape
    order: tuple[int, ...]
    device: Device

    @staticmethod
    def of(trace: Trace, array: Array) -> "Reduced":
        value = reading.expression_of(trace, array, inlines=True)
        return Reduced(
            value, array.view.shape, arrays.order_of(trace, array.view), arrays.device_of(trace, array)
        )

    def with_value(self, value: Expr) -> "Reduced":
        return replace(self, value=value)


def accumulator(op: Op, dtype: DType) -> DType:
    """Sums and products are taken in 64 bits."""
    if op not in (Op.ADD, Op.MUL):
        return dtype
    return DType.FLOAT64 if dtype.is_float else DType.INT64


def total_of(trace: Trace, op: Op, array: Array) -> Number:
    """Reduces a whole array that is not empty."""
    dtype = arrays.dtype_of(trace, array)
    if op is not Op.MUL and grids.is_field(trace, array):
        # One step then computes the terms, and each rank makes a sweep of that.
        is_computed = not isinstance(reading.expression_of(trace, array, inlines=True), Read)
        is_computed = is_computed and grids.has_columns(trace, array)
        return arrays.reduce(trace, op, arrays.snapshot(trace, array) if is_computed else array)
    if op is not Op.MUL and _is_in_memory(trace, array):
        return arrays.reduce(trace, op, array)
    return total(
        trace, op, Reduced.of(trace, array), max(dtype, DType.INT64) if op in (Op.ADD, Op.MUL) else dtype
    )


def _is_in_memory(trace: Trace, array: Array) -> bool:
    """Whether the plan machine's own reduction can take the array, or its absolute values, as they are."""
    value = reading.expression_of(trace, array, inlines=True)
    value = value.args[0] if isinstance(value, Call) and value.op is Op.ABS else value
    return array.view.size <= FEW_ELEMENTS or (isinstance(value, Read) and not value.index)


def total(trace: Trace, op: Op, source: Reduced, dtype: DType) -> Number:
    """Reduces an expression to a number. One sweep leaves partial results for the plan machine."""
    if source.value.dtype is DType.BOOL and source.device is Device.CPU:  # lanes as wide as what is compared
        widest = max((each.dtype.size for each in reads(source.value)), default=1)
        source = source.with_value(build.cast(source.value, _INTEGERS[widest]))
    wide = accumulator(op, source.value.dtype)
    long = [axis for axis in source.order if source.shape[axis] > 1]
    is_small = source.device is Device.CPU and math.prod(source.shape) <= FEW_ELEMENTS
    if op is not Op.MUL and grids.gives_field(trace, source.value):
        partial = arrays.computed(trace, NAMES[op], source.value, source.shape, source.device)
    elif op is Op.MUL or not long:
        partial = along(trace, op, source, long, wide)
    elif trace.derivatives or is_small:  # an adjoint is then pointwise, and fuses
        partial = arrays.computed(trace, "terms", source.value, source.shape, source.device, source.order)
    else:
        partial = _sweep(trace, op, source, long[0], wide)
    found = arrays.reduce(trace, Op.MAX if op is Op.MUL else op, partial)
    return replace(found, atom=scalars.cast(trace, found.atom, dtype))


def along(trace: Trace, op: Op, source: Reduced, axes: Sequence[int], dtype: DType) -> Array:
    """Reduces along some axes, which keep one point each."""
    wide = accumulator(op, source.value.dtype)
    if not all(source.shape):
        if op in (Op.MIN, Op.MAX) and not all(source.shape[axis] for axis in axes):
            raise Unsupported("it reduces an empty array")
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
        return arrays.computed(trace, NAMES[op], build.neutral(op, dtype), shape, source.device)
    if grids.gives_field(trace, source.value) and min(axes, default=K) < K:
        return _across_ranks(trace, op, source, axes, dtype)
    result = None
    while left := [axis for axis in source.order if axis in axes and source.shape[axis] > 1]:
        is_last = len(left) == 1 and _pieces(trace, source, left[0]).number == 1
        result = _sweep(trace, op, source, left[0], dtype if is_last else wide)
        source = Reduced.of(trace, result)
    value = build.cast(source.value, dtype)
    return result or arrays.computed(trace, NAMES[op], value, source.shape, source.device, source.order)


def _across_ranks(trace: Trace, op: Op, source: Reduced, axes: Sequence[int], dtype: DType) -> Array:
    """Reduces a field along its columns, and then along I or J, into an ordinary array."""
    if op is Op.MUL:
        raise Unsupported("it takes a product across a grid's ranks")
    wide, value = accumulator(op, source.value.dtype), source.value
    if isinstance(value, Read) and not value.index and max(axes) < K:
        columns = value.view
    else:
        columns = along(trace, op, source, [axis for axis in axes if axis >= K], wide).view
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    result = arrays.allocate(trace, NAMES[op], wide, shape, range(len(shape)), source.device)
    trace.emit(
        Collect(views.broadcast(result.view, columns.shape), columns, op=op, dtype=wide, span=trace.span)
    )
    converted = build.cast(reading.expression_of(trace, result), dtype)
    return result if dtype is wide else arrays.computed(trace, NAMES[op], converted, shape, source.device)


def _pieces(trace: Trace, source: Reduced, axis: int) -> Pieces:
    if grids.gives_field(trace, source.value) or trace.derivatives:  # whose adjoint would have to scatter
        return Pieces(1)
    return choose_pieces(source.shape, source.order, axis, source.device)


def _sweep(trace: Trace, op: Op, source: Reduced, axis: int, dtype: DType) -> Array:
    """Reduces an axis to one point, or to one for each of its pieces."""
    if source.device is Device.CPU and dtype.is_float and op in (Op.ADD, Op.MUL):
        trace.require_quiet()
    shape, pieces = source.shape, _pieces(trace, source, axis)
    left = (*shape[:axis], pieces.number, *shape[axis + 1 :])
    if shape[axis] <= _FEW_TERMS and not trace.distribution:  # components, whose sum can then fuse
        value = build.cast(source.value, accumulator(op, source.value.dtype))
        total: Expr = build.neutral(op, value.dtype)
        for place in range(shape[axis]):
            subscripts = expressions.same_axes(len(shape))
            subscripts[axis] = Dim(place)
            total = build.binary(op, total, expressions.reindexed(value, left, subscripts))
        return arrays.computed(trace, NAMES[op], build.cast(total, dtype), left, source.device, source.order)
    result = arrays.allocate(
        trace, NAMES[op], dtype, left, source.order, source.device, grids.gives_field(trace, source.value)
    )
    value = build.cast(source.value, accumulator(op, source.value.dtype))
    operation = reading.operation(trace, NAMES[op], shape)
    if pieces.number == 1:
        trace.emit(*operation.reduce(reading.over(trace, result, shape), op, value, axis))
    else:
        trace.emit(*reduce_pieces(operation, reading.expression_of(trace, result), op, value, axis, pieces))
    return result


def without_axes(trace: Trace, array: Array, axes: Sequence[int]) -> Array:
    """Drops axes of one point from a new array, by making its buffer anew without them."""
    kept = [axis for axis in range(len(array.view.shape)) if axis not in axes]
    return arrays.snapshot(trace, Array(views.rearranged(array.view, kept), array.version, is_whole=False))


def running(trace: Trace, op: Op, array: Array, axis: int, dtype: DType) -> Array:
    """The running sum or product along an axis, in NumPy's order."""
    source = Reduced.of(trace, array)
    length = source.shape[axis]
    columns = array.view.size // max(length, 1)
    if source.device is Device.GPU and length > max(_LONGEST_GPU_SCAN, 64 * columns):
        raise Unsupported("a GPU would take this long a running sum on too few threads")
    if source.device is Device.CPU:
        trace.require_quiet()
    result = arrays.allocate(
        trace,
        f"cum{NAMES[op]}",
        dtype,
        source.shape,
        source.order,
        source.device,
        grids.gives_field(trace, source.value),
    )
    if array.view.size:
        operation = reading.operation(trace, f"cum{NAMES[op]}", source.shape)
        trace.emit(
            *operation.scan(reading.expression_of(trace, result), op, build.cast(source.value, dtype), axis)
        )
    return result


def place_of(trace: Trace, op: Op, array: Array, axes: Sequence[int], gives_number: bool) -> Value:
    """The first place of the least or the greatest, or of a NaN, counted through `axes` in C's order."""
    array = arrays.direct(trace, array)
    source = Reduced.of(trace, array).with_value(reading.expression_of(trace, array))
    value, sizes = Term(source.value), [source.shape[axis] for axis in axes]
    if not array.view.size:
        raise Unsupported("it reduces an empty array")
    if gives_number:
        best: Expr = expressions.given(arrays.reduce(trace, op, array).atom)
    else:
        best = reading.over(trace, along(trace, op, source, axes, value.dtype), source.shape)
    place = Term(build.literal(0, DType.INT64))
    for axis, size in zip(axes, sizes, strict=True):
        place = place * size + Term(expressions.position(axis))
    last = math.prod(sizes) - 1
    places = source.with_value(select(value.equals(Term(best)) | value.differs(value), place, last).expr)
    if gives_number:
        found = total(trace, Op.MIN, places, DType.INT64)
        trace.bounds[found.atom] = (0, last)
        return found
    result = along(trace, Op.MIN, places, axes, DType.INT64)
    reading.note_bounds(trace, result, (0, last))
    return result
