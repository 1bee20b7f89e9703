"""Reductions in a derivative. Elements that tie for a minimum or a maximum have equal shares in it."""

import functools
from collections.abc import Iterable
from dataclasses import replace

from stencilgen.derivatives.programs.writing import Allocator, StepWriter
from stencilgen.ir import views
from stencilgen.ir.launches import effects
from stencilgen.ir.nodes import I, J
from stencilgen.ir.program import Atom, Collect, Reduce, Role, Run, Step, View, map_bodies
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture.numbers.terms import Term, select

_FEWEST_COLUMNS = 4096
"""Give every thread a share of a sweep."""


def masked(value: Term, extreme: Term, change: Term) -> Term:
    """The change where the value is the extreme, and zero elsewhere. A NaN is the extreme if there is one."""
    return select(value.equals(extreme) | value.differs(value), change, 0)


def _is_extreme(value: Term, extreme: Term) -> Term:
    return masked(value, extreme, value.constant(1))


def count_ties(writer: StepWriter, source: View, extreme: Atom) -> Term:
    """The number of elements that equal the extreme."""
    strides = range(len(source.shape), 0, -1)
    ties = writer.allocator.dense(
        "ties", DType.FLOAT64, source.shape, strides, writer.allocator.has_columns(source)
    )
    writer.store("ties", ties, _is_extreme, source, extreme)
    return Term(writer.reduce(Op.ADD, ties)).astype(extreme.dtype)


def _share_at_extreme(value: Term, extreme: Term, ties: Term, change: Term) -> Term:
    return masked(value, extreme, change / ties.astype(change.dtype))


def at_extremes(step: Collect, values: View, changes: View, writer: StepWriter) -> View:
    """For a reduction across ranks: the changes where the values are the extreme, each over its ties."""
    axes, shape = across(step), values.shape
    extremes = views.broadcast(writer.collect(step.op, values, axes), shape)
    ties = writer.allocator.dense("ties", DType.INT64, shape, range(len(shape), 0, -1), is_field=True)
    writer.store("ties", ties, _is_extreme, values, extremes)
    counts = views.broadcast(writer.collect(Op.ADD, ties, axes), shape)
    shares = writer.allocator.like(values, "{}_shares")
    writer.store("at_extreme", shares, _share_at_extreme, values, extremes, counts, changes)
    return shares


def across(step: Collect) -> list[int]:
    """The axes along which it reduces."""
    return [axis for axis in (I, J) if step.target.dims[axis].axis is None]


def with_column_sums(body: Iterable[Step], allocator: Allocator) -> tuple[Step, ...]:
    """Starts each large sum with a sweep, which fuses with the call that computes its terms.

    It follows the last derivative, since the adjoint of a whole sum is pointwise and that of a sweep is not.
    """
    writer = StepWriter(allocator)
    for step in body:
        writer.span = step.span
        if type(step) is Reduce and writer.steps and _sums_result_of(step, writer.steps[-1], allocator):
            producer, terms = writer.steps.pop(), step.source
            strides = views.strides_of(terms, allocator.buffers[terms.slot])
            sums = allocator.dense(
                "sums", DType.FLOAT64, (*terms.shape[:2], 1), strides, allocator.has_columns(terms)
            )
            writer.clear(sums)
            writer.emit(producer)
            writer.add(views.broadcast(sums, terms.shape), terms)
            step = replace(step, source=sums)
        writer.emit(map_bodies(step, functools.partial(with_column_sums, allocator=allocator)))
    return tuple(writer.steps)


def _sums_result_of(step: Reduce, producer: Step, allocator: Allocator) -> bool:
    shape, buffer = step.source.shape, allocator.buffers[step.source.slot]
    return (
        step.op is Op.ADD
        and not step.absolute
        and (buffer.role, buffer.dtype, len(shape)) == (Role.LOCAL, DType.FLOAT64, 3)
        and shape[0] * shape[1] >= _FEWEST_COLUMNS
        and min(shape) > 1
        and isinstance(producer, Run)
        and any(part.slot == step.source.slot for part in effects(producer).writes)
    )
