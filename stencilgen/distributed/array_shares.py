"""One rank's share of the steps that a capture makes of NumPy's operations on fields.

Their stencils read only at their own point, or at run-time indices. Any shift is in their views.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.distributed.reads import Reader, is_wide
from stencilgen.distributed.regions import counting_from_corner
from stencilgen.errors import ArgumentError
from stencilgen.ir import build, views
from stencilgen.ir.nodes import Access, Assign, Expr, Field, I, J, K, Scalar, Stencil
from stencilgen.ir.program import BufferPart, Collect, Copy, Dim, Run, RunOperand, Step, View
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import bottom_up, map_statements
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.stencils import ArrayOperation, array_routine, on_domain

StepsAndHalos = tuple[list[Step], list[BufferPart]]
_STAYS_LOCAL = "Work along K or a later axis, or use `gather`."


def share_copy(reader: Reader, copy: Copy) -> StepsAndHalos:
    target = reader.own_part(copy.target)
    if not isinstance(copy.source, View):
        return [replace(copy, target=target)] if target else [], []
    source, halos, exchanges = reader.read(copy.target, copy.source)
    own = [replace(copy, target=target, source=source)] if target and source else []
    return [*exchanges, *own], list(halos)


def share_operation(reader: Reader, run: Run) -> StepsAndHalos:
    """Runs on the points whose result this rank owns."""
    output, *_ = outputs = [each for each in run.operands if each.writes]
    reader.check_aligned(on_domain(each, run) for each in outputs)
    on_grid = [each for each in run.operands if each.view.slot in reader.fields]
    if output in on_grid and _is_indexed(output):
        return _scatter(reader, run, output), []
    if len(on_grid) == 1 and _is_indexed(on_grid[0]) and is_wide(on_grid[0].view):
        return _gather(reader, run, on_grid[0], output), []
    target = on_domain(output, run)
    if output in on_grid and any(dim.axis == K and run.domain[K] > 1 for dim in target.dims[:2]):
        raise ArgumentError(
            f"`{run.routine.stencil.name}` would run across the ranks in turn", hint=_STAYS_LOCAL
        )
    columns = target._replace(shape=run.domain)
    chosen, steps, halos, arrays = (
        reader.selection(columns, reader.rank),
        list[Step](),
        list[BufferPart](),
        {},
    )
    for operand in run.operands:
        if operand.writes:
            whole = on_domain(operand, run)
            view = (
                reader.local(views.select(whole, [*chosen, *map(range, whole.shape[3:])])) if chosen else None
            )
        else:
            view, patches, exchanges = reader.read(columns, on_domain(operand, run))
            steps += exchanges
            halos += patches
        if view:
            arrays[operand.field.name] = _on_own_axes(view, operand), operand.origin
    if chosen:
        routine, firsts = counting_from_corner(run.routine)
        corner = {
            first.name: build.literal(chosen[axis].start, first.dtype) for axis, first in firsts.items()
        }
        i, j, k = map(len, chosen)
        own = make_run(routine, (i, j, k), arrays, dict(run.scalars) | corner, run.span)
        steps.append(replace(own, slab=run.slab))
    return steps, halos


def _on_own_axes(view: View, operand: RunOperand) -> View:
    return views.rearranged(view, [*operand.field.axes, *range(3, len(view.shape))])


def _is_indexed(operand: RunOperand) -> bool:
    """True if a field's I or J is a run-time index."""
    return any(dim.axis is not None and dim.axis >= len(operand.field.axes) for dim in operand.view.dims[:2])


def _check_points(reader: Reader, run: Run, operand: RunOperand) -> None:
    """Refuses all but a list of points, of which each rank knows every index."""
    others = (each for each in run.operands if each is not operand)
    are_points = all(dim.axis is None or dim.axis >= len(operand.field.axes) for dim in operand.view.dims[:2])
    if not are_points or any(each.view.slot in reader.fields for each in others):
        hint = "Give ordinary arrays of indices for both I and J."
        raise ArgumentError("a grid's field is indexed at places that any rank may hold", hint=hint)
    reader.fields[operand.view.slot].check_owned(operand.view)


def _confined(reader: Reader, run: Run, operand: RunOperand, chosen: Sequence[range]) -> tuple[Stencil, View]:
    """The stencil and the view for a rank that has only the `chosen` indices. Others are clipped to those."""
    ranges = chosen[len(operand.field.axes) :]

    def clipped(place: int, index: Expr) -> Expr:
        low, high = (build.literal(end, DType.INT64) for end in (ranges[place][0], ranges[place][-1]))
        return build.binary(Op.SUB, build.binary(Op.MIN, build.binary(Op.MAX, index, low), high), low)

    stencil = _reindexed(run.routine.stencil, operand.field, tuple(map(len, ranges)), clipped)
    return stencil, reader.local(views.select(operand.view, chosen))


def _reindexed(
    stencil: Stencil, field: Field, sizes: tuple[int, ...], change: Callable[[int, Expr], Expr]
) -> Stencil:
    """The stencil with other sizes for a field's data dimensions. `change` gives the index along each."""

    def moved(node: Expr) -> Expr:
        if isinstance(node, Access) and node.name == field.name:
            return replace(node, index=tuple(itertools.starmap(change, enumerate(node.index))))
        return node

    def rewritten(stmt: Assign) -> Assign:
        return replace(stmt, target=moved(stmt.target), value=bottom_up(moved)(stmt.value))  # type: ignore[arg-type]

    parameters = tuple(
        replace(field, data_dims=sizes) if each == field else each for each in stencil.parameters
    )
    return replace(map_statements(stencil, rewritten), parameters=parameters)  # type: ignore[arg-type]


def _with_unit_steps(run: Run, operand: RunOperand) -> Run:
    """The call with a field's steps along I and J in its indices, so that its view has every point."""
    view, first = operand.view, len(operand.field.axes)
    dims, shape, scales = list(view.dims), list(view.shape), {}
    for n, (dim, points) in enumerate(zip(view.dims[:K], views.part_of(view).box, strict=False)):
        if dim.axis is not None and abs(dim.step) > 1:
            dims[n], shape[dim.axis] = Dim(points[0], 1, dim.axis), points[-1] - points[0] + 1
            scales[dim.axis - first] = dim.start - points[0], dim.step

    def scaled(place: int, index: Expr) -> Expr:
        start, step = (build.literal(each, DType.INT64) for each in scales.get(place, (0, 1)))
        return build.binary(Op.ADD, start, build.binary(Op.MUL, index, step)) if place in scales else index

    stencil = _reindexed(run.routine.stencil, operand.field, tuple(shape[first:]), scaled)
    return _with(run, stencil, {operand.field.name: View(view.slot, tuple(dims), tuple(shape))})


def _with(run: Run, stencil: Stencil, changed: dict[str, View]) -> Run:
    arrays = {
        each.field.name: (changed.get(each.field.name, each.view), each.origin) for each in run.operands
    }
    return make_run(array_routine(stencil), run.domain, arrays, dict(run.scalars), run.span)


def _scatter(reader: Reader, run: Run, output: RunOperand) -> list[Step]:
    """Every rank writes all the points. Those of other ranks land in its halo, which is then stale anyway."""
    _check_points(reader, run, output)
    run = _with_unit_steps(run, output)
    (output,) = (each for each in run.operands if each.writes)
    layout, view = reader.fields[output.view.slot], output.view
    if any(
        axis.is_cut and dim.step and not axis.halo
        for axis, dim in zip(layout.grid.axes, view.dims, strict=False)
    ):
        raise ArgumentError("a write at points needs a halo", hint="Give the grid a wider halo.")
    if not (chosen := layout.selection(reader.rank, view)):
        return []
    for axis in (dim.axis for dim in view.dims[:2] if dim.axis is not None):
        chosen[axis] = range(max(chosen[axis].start - 1, 0), min(chosen[axis].stop + 1, view.shape[axis]))
    stencil, local = _confined(reader, run, output, chosen)
    return [_with(run, stencil, {output.field.name: local})]


def _gather(reader: Reader, run: Run, source: RunOperand, output: RunOperand) -> list[Step]:
    """Each rank fills a row with the points that it owns, and zeros. All then add up the rows."""
    _check_points(reader, run, source)
    (block,), layout = run.routine.stencil.blocks, reader.fields[source.view.slot]
    (assignment,) = block.body
    if not isinstance(assignment, Assign) or not isinstance(assignment.value, Access):
        raise ArgumentError("a grid's field is read at places that any rank may hold", hint=_STAYS_LOCAL)
    dtype, shape = output.field.dtype, output.view.shape
    op = Op.MAX if dtype is DType.BOOL else Op.ADD
    rows, nothing = reader.temporary(dtype, (layout.grid.size, *shape)), build.neutral(op, dtype)
    own_row = views.select(rows, [reader.rank, *map(range, shape)])
    fill: Step = Copy(own_row, nothing, span=run.span)
    if chosen := layout.selection(reader.rank, source.view):
        stencil, local = _confined(reader, run, source, chosen)
        is_own = _is_among(assignment.value, chosen[len(source.field.axes) :])

        def masked(stmt: Assign) -> Assign:
            return replace(stmt, value=build.select(is_own, stmt.value, nothing))

        stencil = map_statements(stencil, masked)  # type: ignore[arg-type]
        fill = _with(run, stencil, {source.field.name: local, output.field.name: own_row})
    boxes = [(range(rank, rank + 1), *map(range, shape)) for rank in range(layout.grid.size)]
    target = views.rearranged(output.view, [None, *range(len(shape))])
    total = _reduction(reader, op, (target, dtype), (rows, dtype), run.span)
    return [fill, reader.share_all(rows.slot, boxes), *total]


def _is_among(access: Expr, ranges: Sequence[range]) -> Expr:
    assert isinstance(access, Access)
    tests: Iterator[Expr] = (
        build.binary(op, index, build.literal(end, DType.INT64))
        for index, held in zip(access.index, ranges, strict=True)
        for op, end in ((Op.GE, held.start), (Op.LT, held.stop))
    )
    return functools.reduce(build.both, tests)


def share_collection(reader: Reader, step: Collect, strict: bool) -> list[Step]:
    """Each rank reduces its own points. All get those partial results, and reduce them in one order."""
    assert isinstance(step.source, View)
    source, dtype, layout = step.source, step.dtype, reader.fields[step.source.slot]
    if strict and step.op is Op.ADD and dtype.is_float:
        hint = "Sum each part as a whole, or make the grid without `strict`."
        raise ArgumentError("a plan's sum along I or J would depend on the cuts of a strict grid", hint=hint)
    layout.check_owned(source)
    axes, shape = [n for n in (I, J) if step.target.dims[n].axis is None], list(source.shape)
    for n in axes:
        shape[n] = layout.grid.axes[n].parts

    def box_of(rank: int) -> tuple[range, ...] | None:
        if (chosen := layout.selection(rank, source)) is None:
            return None
        for n in axes:
            part = layout.grid.place(rank)[n]
            chosen[n] = range(part, part + 1)
        return tuple(chosen)

    partials, boxes = (
        reader.temporary(dtype, tuple(shape), layout.order),
        [*map(box_of, range(layout.grid.size))],
    )
    steps: list[Step] = [Copy(partials, build.neutral(step.op, dtype), span=step.span)]
    if (own := reader.own_part(source)) and (box := boxes[reader.rank]):
        steps += _reduction(
            reader, step.op, (views.select(partials, box), dtype), (own, layout.dtype), step.span
        )
    steps.append(reader.share_all(partials.slot, boxes))
    target = views.of_box(step.target.slot, views.part_of(step.target).box)
    return [*steps, *_reduction(reader, step.op, (target, dtype), (partials, dtype), step.span)]


def _reduction(
    reader: Reader, op: Op, target: tuple[View, DType], source: tuple[View, DType], span: Span | None
) -> Iterator[Step]:
    """Reduces along each axis on which the target has one point. Each view comes with its type."""
    (result, dtype), (view, _) = target, source
    axes = [axis for axis, size in enumerate(view.shape) if size > result.shape[axis]]
    value = build.cast(expressions.read(*source), dtype)

    numbers = itertools.count()

    def variable(name: str, kind: DType) -> Scalar:
        return Scalar(f"{name}.{next(numbers)}", kind)

    if not axes:
        yield from ArrayOperation("collect", view.shape, span, variable).assign(
            expressions.read(*target), value
        )
    for axis in axes:
        shape = (*view.shape[:axis], 1, *view.shape[axis + 1 :])
        reduced = result if axis == axes[-1] else reader.temporary(dtype, shape)
        place = expressions.read(views.broadcast(reduced, view.shape), dtype)
        yield from ArrayOperation("collect", view.shape, span, variable).reduce(place, op, value, axis)
        view, value = reduced, expressions.read(reduced, dtype)
