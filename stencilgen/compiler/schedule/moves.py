"""The tuner's moves on one kernel. Each gives changes to `Choices`, the likeliest to pay first."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stencilgen.compiler.analysis.cost import is_expensive
from stencilgen.compiler.schedule.choices import MOST_THREADS
from stencilgen.compiler.schedule.kernel import ONE_LANE, CpuSchedule, GpuSchedule, loops_of
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import K, source_name
from stencilgen.ir.traversal import expressions, uses

_LONG_ROW = 32
Change = dict[str, Any]
KernelMove = Callable[[Lowered], Iterable[Change]]


def _among(name: str, *values: object) -> KernelMove:
    return lambda lowered: ({name: value} for value in values)


def _toggling(*names: str) -> KernelMove:
    return lambda lowered: ({name: not getattr(lowered.target.choices, name)} for name in names)


def _store_or_recompute(lowered: Lowered) -> Iterator[Change]:
    """Other budgets for recomputing, and then the other way for each temporary."""
    choices = lowered.target.choices
    for budget in (0, 64, 16, 300) if lowered.target.device is Device.CPU else (16, 64, 0, 600):
        yield {"recompute_budget": budget, "stored": (), "recomputed": ()}
    body = [stmt for block in lowered.stencil.blocks for stmt in block.body]
    temporaries = {field.name for field in lowered.stencil.temporaries}
    shifted = {source_name(a.name) for a, _, _ in uses(body) if a.is_sideways and a.name in temporaries}
    # What is recomputed has a version for each offset.
    versions = [source_name(name) for name in temporaries]
    for name in sorted(shifted | {name for name in versions if versions.count(name) > 1}):
        here, there = ("recomputed", "stored") if name in shifted else ("stored", "recomputed")
        yield {
            here: tuple(sorted({*getattr(choices, here), name})),
            there: tuple(other for other in getattr(choices, there) if other != name),
        }


def _kernel_count(lowered: Lowered) -> Iterator[Change]:
    if len(lowered.kernels) > 1:
        yield {"split_kernels": False}


def _tile_width(lowered: Lowered) -> Iterator[Change]:
    schedule = lowered.kernels[-1].schedule
    assert isinstance(schedule, CpuSchedule)
    columns = lowered.target.domain[schedule.cross] or math.inf
    if width := schedule.width and min(schedule.width, columns):
        unit = 1 if schedule.vector == K else 16
        for factor in (0.5, 2, 0.25, 4, 0.125):
            if factor < 1 or width < columns:
                yield {"width": max(1, round(width * factor / unit)) * unit}


def _vector_width(lowered: Lowered) -> Iterator[Change]:
    half = lowered.target.machine.vector_bytes // 2
    yield from ({"vector_bytes": size} for size in (None, half) if size != ONE_LANE)
    if not all(loop.is_straight for kernel in lowered.kernels for _, _, loop in loops_of(kernel.sweeps)):
        yield {"vector_bytes": ONE_LANE}  # lanes that go different ways may wait for each other too long


def _vector_axis(lowered: Lowered) -> Iterator[Change]:
    """Longer rows, where the inner loop's are short or their lanes lie apart."""
    schedule, target = lowered.kernels[-1].schedule, lowered.target
    assert isinstance(schedule, CpuSchedule)
    sizes = target.planned_domain
    if sizes[schedule.vector] < _LONG_ROW or target.order[-1] != schedule.vector:
        others = (axis for axis in reversed(target.order) if axis != schedule.vector)
        yield from ({"vector_axis": axis} for axis in others if sizes[axis] >= sizes[schedule.vector])


def _branch_skipping(lowered: Lowered) -> Iterator[Change]:
    body = [stmt for block in lowered.stencil.blocks for stmt in block.body]
    if any(map(is_expensive, expressions(body))):
        yield {"skip_branches": not lowered.target.choices.skip_branches}


def _block_shape(lowered: Lowered) -> Iterator[Change]:
    schedule = lowered.kernels[-1].schedule
    assert isinstance(schedule, GpuSchedule)
    # With threads added for the halo, a tile's rows are whole cache lines.
    across, along = (
        schedule.plane[axis] - schedule.tile[axis] if schedule.tile and schedule.owns_column else 0
        for axis in schedule.buffer_order[1:]
    )
    for i, j in ((32, 4), (64, 4), (32, 8), (128, 1), (32, 16), (64, 8), (64, 1), (32, 2), (16, 8), (32, 1)):
        for shape in dict.fromkeys([(i + along, j + across), (i, j)]):
            if shape[0] * shape[1] * schedule.threads[K] <= MOST_THREADS:
                yield {"threads": shape}


MOVES: dict[Device, dict[str, KernelMove]] = {
    Device.CPU: {
        "store or recompute": _store_or_recompute,
        "tile width": _tile_width,
        "tile depth": _among("levels", 4, 16, 1, 2, 8, 32),
        "merge loops": _toggling("split_expensive", "merge_loops", "merge_sweeps"),
        "register blocking": _among("block", 2, 4, 1, 3),
        "unrolling": _among("unroll", 2, 1, 4),
        "vector width": _vector_width,
        "vector axis": _vector_axis,
        "stage inputs": _toggling("stage_inputs"),
        "skip branches": _branch_skipping,
        "streaming stores": _among("stream", False, True),
        "prefetch": _among("prefetch", 0, 2, 1, 4),
        "split kernels": _kernel_count,
        "fused multiply-add": _toggling("fma"),
    },
    Device.GPU: {
        "store or recompute": _store_or_recompute,
        "block size": _block_shape,
        "thread coarsening": _among("levels", 16, 4, 8, 32, 2, 1),
        "threads in a column": _among("level_threads", 1, 4, 2),
        "columns in a thread": _among("thread_columns", 2, 1, 4),
        "unrolling": _among("unroll", 4, 8, 2, 16, 1),
        "prefetch": _among("prefetch", 0, 8, 2, 16, 4),
        "shared-memory staging": _among("columns_on_chip", False, True),
        "split kernels": _kernel_count,
        "fused multiply-add": _toggling("fma"),
    },
}
