"""Reductions in a derivative. Elements that tie for a minimum or a maximum have equal shares in it."""

import functools
from collections.abc import Iterable
from dataclasses import replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.derivatives.programs.writing import Allocator, StepWriter, with_stencil
from stencilgen.ir import views
from stencilgen.ir.launches import effects
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import ALL_LEVELS, Block, Field, I, J, K, Order
from stencilgen.ir.program import (
    Atom,
    Collect,
    Compute,
    Copy,
    Reduce,
    Role,
    Routine,
    Run,
    Step,
    View,
    map_bodies,
)
from stencilgen.ir.traversal import has_regions, indexed_axes, uses
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture.numbers.terms import Term, select

_FEWEST_COLUMNS = 4096
"""Give every thread a share of a sweep."""
_SHORTEST_ROW, _FEWEST_TERMS = 256, 2**17
"""Of a plane whose rows threads share. A smaller one's terms stay in the cores' own caches."""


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
        if type(step) is Reduce and (terms := _terms_in_columns(step, writer)):
            producer = writer.steps.pop()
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


def _terms_in_columns(step: Reduce, writer: StepWriter) -> View | None:
    """The terms of a large sum that the last step has computed, with the axis to sweep along as the third.

    The calls that compute a plane of terms are turned upright for that.
    """
    terms, allocator = step.source, writer.allocator
    buffer, producer = allocator.buffers[terms.slot], writer.steps[-1] if writer.steps else None
    if step.op is not Op.ADD or step.absolute or (buffer.role, buffer.dtype) != (Role.LOCAL, DType.FLOAT64):
        return None
    if not isinstance(producer, Run) or all(part.slot != terms.slot for part in effects(producer).writes):
        return None
    if len(terms.shape) == 3 and min(terms.shape) > 1:
        return terms if terms.shape[I] * terms.shape[J] >= _FEWEST_COLUMNS else None
    if terms.shape != producer.domain[:K] or allocator.device() is not Device.CPU:
        return None
    strides = views.strides_of(terms, buffer)
    slow, fast = (I, J) if strides[I] > strides[J] else (J, I)

    def upright(each: Step) -> Run | None:
        if not isinstance(each, Run) or any(allocator.is_field(one.view.slot) for one in each.operands):
            return None
        return _upright(each, slow) if each.domain == producer.domain else None

    if terms.shape[fast] < _SHORTEST_ROW or terms.size < _FEWEST_TERMS or not upright(producer):
        return None
    # The calls just before it are turned too, so that they still fuse with it.
    for place, earlier in reversed(list(enumerate(writer.steps))):
        if run := upright(earlier):
            writer.steps[place] = run
        elif not isinstance(earlier, Compute | Copy):
            break
    return views.rearranged(terms, (None, fast, slow))


def _upright(run: Run, slow: int) -> Run | None:
    """A pointwise call on one level, with its `slow` axis as K. None if it is not pointwise."""
    if run.domain[K] != 1 or (routine := _on_all_axes(run.routine)) is None:
        return None
    axes, arrays = (None, 1 - slow, slow), {}
    for operand in run.operands:
        if not (operand.reads or operand.writes) or views.repeats(operand.view):
            return None
        own = operand.field.axes
        view = views.rearranged(operand.view, [own.index(axis) if axis in own else None for axis in axes])
        arrays[operand.field.name] = view, (0, 0, 0)
    domain = 1, run.domain[1 - slow], run.domain[slow]
    return make_run(routine, domain, arrays, dict(run.scalars), run.span)


@functools.lru_cache(maxsize=1024)
def _on_all_axes(routine: Routine) -> Routine | None:
    """A stencil that uses only the point's own elements on one level, as one that does so on every level."""
    stencil = routine.stencil
    body = tuple(stmt for block in stencil.blocks for stmt in block.body)
    is_pointwise = all(use.access.is_plain for use in uses(body)) and not indexed_axes(stencil)
    has_columns = all({I, J} <= set(each.axes) for each in stencil.fields().values())
    runs_once = all(block.interval.clip(0, 1, 1) == (0, 1) for block in stencil.blocks)
    if has_regions(stencil) or not (is_pointwise and has_columns and runs_once):
        return None
    parameters = (replace(p, axes=(I, J, K)) if isinstance(p, Field) else p for p in stencil.parameters)
    temporaries = (replace(each, axes=(I, J, K)) for each in stencil.temporaries)
    block = Block(Order.PARALLEL, ALL_LEVELS, body, span=stencil.span)
    upright = replace(stencil, parameters=tuple(parameters), temporaries=tuple(temporaries), blocks=(block,))
    return with_stencil(routine, upright)
