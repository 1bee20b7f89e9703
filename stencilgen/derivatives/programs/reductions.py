"""Reductions in a derivative. Elements that tie for a minimum or a maximum have equal shares in it."""

import functools
from collections.abc import Iterable
from dataclasses import replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.derivatives.programs.formulas import formula_of
from stencilgen.derivatives.programs.slicing import with_output_as_temporary
from stencilgen.derivatives.programs.writing import Allocator, StepWriter
from stencilgen.ir import views
from stencilgen.ir.launches import effects
from stencilgen.ir.nodes import I, J, K
from stencilgen.ir.program import (
    Atom,
    Collect,
    Reduce,
    Role,
    Run,
    Step,
    View,
    map_bodies,
)
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays.expressions import read
from stencilgen.programs.arrays.pieces import choose_pieces, reduce_pieces
from stencilgen.programs.arrays.stencils import ArrayOperation, on_domain
from stencilgen.programs.capture.numbers.terms import Term, select

_FEWEST_COLUMNS = 4096
"""Give every thread a share of a sweep."""
_FEWEST_TERMS = 2**17
"""Of a plane or a row. Fewer stay in the cores' own caches."""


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
        if type(step) is Reduce and (producer := _producer_of_terms(step, writer)):
            is_deep = len(step.source.shape) == 3 and min(step.source.shape) > 1
            sums = (_column_sums if is_deep else _sums_of_pieces)(step.source, producer, writer)
            step = replace(step, source=sums or step.source)
        writer.emit(map_bodies(step, functools.partial(with_column_sums, allocator=allocator)))
    return tuple(writer.steps)


def _producer_of_terms(step: Reduce, writer: StepWriter) -> Run | None:
    """The last step, if that is a call which computes the terms of this sum."""
    buffer, last = writer.allocator.buffers[step.source.slot], writer.steps[-1] if writer.steps else None
    if step.op is not Op.ADD or step.absolute or (buffer.role, buffer.dtype) != (Role.LOCAL, DType.FLOAT64):
        return None
    if isinstance(last, Run) and any(part.slot == step.source.slot for part in effects(last).writes):
        return last
    return None


def _column_sums(terms: View, producer: Run, writer: StepWriter) -> View | None:
    if terms.shape[I] * terms.shape[J] < _FEWEST_COLUMNS:
        return None
    allocator = writer.allocator
    strides = views.strides_of(terms, allocator.buffers[terms.slot])
    sums = allocator.dense(
        "sums", DType.FLOAT64, (*terms.shape[:2], 1), strides, allocator.has_columns(terms)
    )
    writer.steps.pop()
    writer.clear(sums)
    writer.emit(producer)
    writer.add(views.broadcast(sums, terms.shape), terms)
    return sums


def _sums_of_pieces(terms: View, producer: Run, writer: StepWriter) -> View | None:
    """Computes the terms of a plane or a row in the sweep, as a program without derivatives does.

    A call of their own stores them, in the producer's place. Mostly the planner then finds that dead.
    """
    allocator, shape = writer.allocator, producer.domain
    own = [each for each in producer.operands if each.view.slot == terms.slot]
    if terms.size < _FEWEST_TERMS or any(allocator.is_field(each.view.slot) for each in producer.operands):
        return None
    if (
        len(own) > 1
        or own[0].reads
        or own[0].writes != views.part_of(terms)
        or own[0].view.size != terms.size
    ):
        return None
    name, target = own[0].field.name, on_domain(own[0], producer)
    if views.repeats(terms) or (formula := formula_of(producer, name, allocator)) is None:
        return None
    strides = views.strides_of(target, allocator.buffers[terms.slot])
    order = tuple(sorted((I, J, K), key=lambda axis: -abs(strides[axis])))
    axis = next(axis for axis in order if shape[axis] > 1)
    if (pieces := choose_pieces(shape, order, axis, allocator.device())).number == 1:
        return None
    sums = allocator.dense("sums", DType.FLOAT64, (*shape[:axis], pieces.number, *shape[axis + 1 :]), strides)
    operation = ArrayOperation("sum", shape, writer.span, allocator.variable)
    sweep = [
        *replace(operation, name="terms").assign(read(target, DType.FLOAT64), formula.value),
        *reduce_pieces(operation, read(sums, DType.FLOAT64), Op.ADD, formula.value, axis, pieces),
    ]
    arrays = {each.field.name: (each.view, each.origin) for each in producer.operands if each is not own[0]}
    routine = with_output_as_temporary(producer.routine, name, False)
    rest = make_run(routine, shape, arrays, dict(producer.scalars), producer.span)
    writer.steps[-1:] = [rest, *sweep] if formula.is_after else [*sweep, rest]
    return sums
