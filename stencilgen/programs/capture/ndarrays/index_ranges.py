"""Keeps run-time indices within their axes: by what is known of them, by the guards, or by a check."""

import functools
import operator
from typing import Any

import numpy as np

from stencilgen.compiler.analysis.buffer_overlap import sample_array
from stencilgen.ir import build
from stencilgen.ir.nodes import Expr, Literal, Scalar
from stencilgen.ir.program import Atom
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays.expressions import Shape, given
from stencilgen.programs.capture import heap, regions
from stencilgen.programs.capture.linear import FEW_TRIPS
from stencilgen.programs.capture.ndarrays import arrays, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.numbers.terms import Term, select
from stencilgen.programs.capture.trace import Failure, Trace
from stencilgen.programs.capture.values import Array, NotStatic, Number, Object, Value


def is_changing(trace: Trace, value: Value) -> bool:
    """Whether an integer is left to run time. One that the guards read is, once it has had two values."""
    if isinstance(value, Number):
        return not isinstance(value.atom, Literal)
    if not (isinstance(value, Object) and scalars.is_number(value) and scalars.kind_of(value)[0].is_int):
        return False
    key = trace.span, value.name
    earlier = trace.earlier_indices.get(key, {value.value})
    has_changed = value.value not in earlier or None in earlier
    trace.indices.setdefault(key, set()).add(None if has_changed else value.value)
    return has_changed


def is_for_run_time(trace: Trace, index: Value) -> bool:
    """Whether only the running program knows a list's index, and unrolling a short loop would not tell it."""
    if not (isinstance(index, Number) and is_changing(trace, index) and index.dtype.is_int):
        return False
    counters = trace.integers.counters
    if not all(each in counters or trace.object_of(each) for each in trace.integers.form(index.atom).terms):
        return True
    spread = scalars.apply(trace, operator.sub, [extreme(trace, index, 1), extreme(trace, index, -1)])
    return bool(scalars.truth(trace, scalars.apply(trace, operator.ge, [spread, FEW_TRIPS])))


def extreme(trace: Trace, value: Value, sign: int) -> Value:
    """With sign 1 the greatest that an integer can be, and with -1 the least. The guards can compute it."""
    if not isinstance(value, Number):
        return value
    total, terms = trace.integers.form(value.atom)
    for variable, factor in terms.items():
        end = _end_of(trace, variable, sign if factor > 0 else -sign)
        total = scalars.apply(trace, operator.add, [total, scalars.apply(trace, operator.mul, [factor, end])])
    return total


def _end_of(trace: Trace, variable: Scalar, sign: int) -> Value:
    if counter := trace.integers.counters.get(variable):
        return extreme(trace, counter.greatest if sign > 0 else counter.least, sign)
    if found := trace.object_of(variable):
        return found if heap.type_of(found) is int else scalars.apply(trace, int, [found])
    return scalars.bounds_of(trace, variable)[sign > 0]


def lies_in(trace: Trace, value: Value, least: int, greatest: int) -> bool:
    """Whether an integer is sure to lie between these, in every call that passes the guards."""
    if _is_known_to_lie_in(trace, value, least, greatest):
        return True
    tests = (least, extreme(trace, value, -1)), (extreme(trace, value, 1), greatest)
    return all(_is_in_order(trace, *pair) for pair in tests)


def _is_known_to_lie_in(trace: Trace, value: Value, least: int, greatest: int) -> bool:
    if not isinstance(value, Number):
        return False
    low, high = scalars.bounds_of(trace, value.atom)
    return least <= low and high <= greatest


def _is_in_order(trace: Trace, low: Value, high: Value) -> bool:
    """Whether `low <= high`. A graph or a bundle has no guards to keep that so, and tests it as it starts."""
    if trace.is_running or not (isinstance(low, Object) or isinstance(high, Object)):
        return bool(scalars.truth(trace, scalars.apply(trace, operator.le, [low, high])))
    if not operator.le(*(each.value if isinstance(each, Object) else each for each in (low, high))):
        return False
    with trace.writing(trace.prelude):
        holds = trace.compute(build.binary(Op.LE, wide(trace, low), wide(trace, high)))
        reason = "an index, a slice or an origin could leave its array"
        regions.stop_unless(trace, holds, Failure({}, _refuse, (reason,), trace.span, reason))
    return True


def _refuse(reason: str) -> None:
    raise IndexError(reason)


def difference(trace: Trace, start: Value, stop: Value) -> int:
    """`stop - start`, which must be the same on every trip."""
    if not isinstance(start, Number) and not isinstance(stop, Number):
        return int(heap.plain(trace, scalars.apply(trace, operator.sub, [stop, start])))
    first, last = (trace.integers.form(scalars.lift(trace, each).atom) for each in (start, stop))
    total, terms = last.plus(first, -1)
    for variable, factor in terms.items():
        if (found := trace.object_of(variable)) is None:
            raise NotStatic("the length of a slice changes while the program runs")
        total += factor * int(heap.plain(trace, found))
    return total


def wide(trace: Trace, value: Value) -> Atom:
    return scalars.cast(trace, scalars.lift(trace, value).atom, DType.INT64)


def checked_index(trace: Trace, index: Value, shape: Shape, axis: int) -> Expr:
    """A number as the index along an axis, counted from its start. If it is outside, NumPy raises."""
    size, atom = shape[axis], wide(trace, index)
    # A bundle checks each index in its place, so that it stops just where Python would.
    is_within = functools.partial(lies_in if trace.has_python else _is_known_to_lie_in, trace, index)
    if is_within(0, size - 1):
        return given(atom)
    if not is_within(-size, size - 1):
        _check(trace, index, shape, axis)
    is_negative = trace.compute(build.binary(Op.LT, atom, Literal(0, DType.INT64)))
    from_end = trace.compute(build.binary(Op.ADD, atom, Literal(size, DType.INT64)))
    return given(trace.compute(build.select(is_negative, from_end, atom), "index"))


def checked_indices(trace: Trace, indices: Array, shape: Shape, axis: int, wraps: bool) -> Expr:
    """The same for an array of integers. With `wraps`, as in CuPy, those outside wrap round."""
    size, (low, high) = shape[axis], reading.bounds_of(trace, indices)
    if not wraps and (low < -size or high >= size):
        for op in [Op.MIN] * (low < -size) + [Op.MAX] * (high >= size):
            _check(trace, arrays.reduce(trace, op, indices), shape, axis)
        low, high = max(low, -size), min(high, size - 1)
        reading.note_bounds(trace, indices, (low, high))
    index = Term(reading.expression_of(trace, indices, inlines=True)).astype(DType.INT64)
    if low < -size or high >= size:
        return (index % size).expr
    return (select(index < 0, index + size, index) if low < 0 else index).expr


def _check(trace: Trace, index: Value, shape: Shape, axis: int) -> None:
    regions.require_unnoticed(trace, (IndexError,), "the index")
    atom, size = wide(trace, index), shape[axis]
    above = trace.compute(build.binary(Op.GE, atom, Literal(-size, DType.INT64)))
    below = trace.compute(build.binary(Op.LT, atom, Literal(size, DType.INT64)))
    attempt = functools.partial(_try_index, shape, axis)
    failure = Failure(dict(trace.store), attempt, (index,), trace.span, "an index is out of bounds")
    regions.stop_unless(trace, trace.compute(build.binary(Op.AND, above, below)), failure)


def _try_index(shape: Shape, axis: int, index: Any) -> None:
    key: Any = (*[slice(None)] * axis, int(index))
    sample_array(np.dtype(bool), shape)[key]
