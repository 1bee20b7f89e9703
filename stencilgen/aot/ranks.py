"""Cuts a captured program for the ranks that a bundle is to serve. A plan has its sizes built in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.distributed.decomposition import ROW_COST, Decomposition, decompose
from stencilgen.distributed.distribution import GridDistribution
from stencilgen.distributed.exchanges import make_exchange, place_exchanges
from stencilgen.distributed.segments import may_diverge
from stencilgen.distributed.shares import Sharer
from stencilgen.errors import CaptureError
from stencilgen.ir import views
from stencilgen.ir.program import Check, ProgramBuffer, ProgramIR, steps
from stencilgen.programs.capture.segments import Captured


class RankProgram(NamedTuple):
    """What one `rank` of so many runs, and the columns that it has. Without a grid there are no ranks."""

    program: ProgramIR
    ranks: int = 0
    rank: int = 0
    columns: tuple[slice, ...] = ()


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
    if max(counts) > 1 and may_diverge(list(steps(program.body)), fields, also=Check):
        message = "a branch, a loop or an error depends on an array that may differ between ranks"
        raise CaptureError(message, program.span, "Pass that number in, or make the array a field.")
    i, j = example.grid.axes
    for count in counts:
        grid = decompose(
            example.grid.shape, (i.halo, j.halo), (i.is_periodic, j.is_periodic), count, None, ROW_COST
        )
        for rank in range(count):
            placed = place_exchanges(program.body, Sharer(grid, rank, fields, strict=example.strict))
            # The host may have written any field since the last call.
            refresh = [make_exchange(grid, rank, placed.before, program.span)] if placed.before else []
            buffers = (
                _local_buffer(buffer, grid, rank) if slot in fields else buffer
                for slot, buffer in enumerate(program.buffers)
            )
            own = replace(program, buffers=tuple(buffers), body=(*refresh, *placed.body), is_share=True)
            yield RankProgram(own, count, rank, grid.slices(rank))


def _local_buffer(field: ProgramBuffer, grid: Decomposition, rank: int) -> ProgramBuffer:
    """A rank's array of a field, with its halo. It has no gaps and Fortran's order, as a host's own may."""
    columns = zip(grid.slices(rank), grid.axes, strict=True)
    shape = (*(each.stop - each.start + 2 * axis.halo for each, axis in columns), *field.shape[2:])
    return replace(field, shape=shape, strides=views.dense_strides(shape, range(len(shape))[::-1]))
