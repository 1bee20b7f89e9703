"""Cuts a captured program for the ranks that a bundle is to serve. A plan has its sizes built in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.distributed.decomposition import ROW_COST, Decomposition, decompose
from stencilgen.distributed.distribution import GridDistribution
from stencilgen.distributed.exchanges import make_exchange, place_exchanges, rank_program
from stencilgen.distributed.layouts import FieldLayout
from stencilgen.distributed.reads import Reader
from stencilgen.distributed.shares import Sharer
from stencilgen.distributed.steering import common_checks, may_diverge
from stencilgen.errors import CaptureError
from stencilgen.ir import views
from stencilgen.ir.program import Check, ProgramBuffer, ProgramIR, Role, steps
from stencilgen.programs.capture.segments import Captured


class RankProgram(NamedTuple):
    """What one `rank` of so many runs, and the columns that it has. Without a grid there are no ranks."""

    program: ProgramIR
    ranks: int = 0
    rank: int = 0
    columns: tuple[slice, ...] = ()
    lone_stops: frozenset[int] = frozenset()
    """The statuses with which it may stop while other ranks go on."""


def example_grid(captured: Captured) -> Decomposition | None:
    distribution = captured.distribution
    return distribution.own.grid if isinstance(distribution, GridDistribution) else None


def rank_programs(captured: Captured, program: ProgramIR, counts: Sequence[int]) -> Iterator[RankProgram]:
    """The program of each rank, for each of these numbers of ranks."""
    if not isinstance(captured.distribution, GridDistribution):
        yield RankProgram(program)
        return
    example, fields = captured.distribution.own, captured.local_buffers.keys()
    if example.grid.size > 1:
        hint = "Build it in one process, and give the numbers of ranks with `--ranks`."
        raise CaptureError("the example's grid has several ranks", program.span, hint)
    body = list(steps(program.body))
    if max(counts) > 1 and may_diverge(body, fields):
        message = "a branch or a loop depends on an array that may differ between ranks"
        raise CaptureError(message, program.span, "Pass that number in, or make the array a field.")
    stops = frozenset(step.exit for step in body if isinstance(step, Check))
    lone_stops = stops - {check.exit for check in common_checks(body, fields)}
    i, j = example.grid.axes
    for count in counts:
        grid = decompose(
            example.grid.shape, (i.halo, j.halo), (i.is_periodic, j.is_periodic), count, None, ROW_COST
        )
        layouts = {slot: _layout(program.buffers[slot], grid) for slot in fields}
        for rank in range(count):
            sharer = Sharer(grid, Reader(rank, layouts, len(program.buffers)), strict=example.strict)
            placed = place_exchanges(program, sharer)
            # The host may have written any field since the last call.
            refresh = (
                [make_exchange(grid, rank, layouts, placed.before, program.span)] if placed.before else []
            )
            held = {slot: _local_buffer(program.buffers[slot], layouts[slot], rank) for slot in fields}
            own = rank_program(program, sharer, held, [*refresh, *placed.body])
            yield RankProgram(own, count, rank, grid.slices(rank), lone_stops)


def _layout(field: ProgramBuffer, grid: Decomposition) -> FieldLayout:
    """A rank's array has no gaps and Fortran's order, as a host's own may."""
    if field.role is not Role.LOCAL and field.shape[:2] != grid.shape:
        hint = "Make it inside the program, or give it the grid's columns."
        raise CaptureError(f"the field `{field.name}` has other columns than its grid", hint=hint)
    order = tuple(reversed(range(len(field.shape))))
    return FieldLayout(grid.resized(field.shape), field.shape[2:], field.dtype, order)


def _local_buffer(field: ProgramBuffer, layout: FieldLayout, rank: int) -> ProgramBuffer:
    shape = layout.local_shape(rank)
    return replace(field, shape=shape, strides=views.dense_strides(shape, layout.order))
