"""A scheduled kernel: plain data, with every choice made. Library nodes store it as JSON."""

import enum
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stencilgen.compiler.analysis.ranges import edge_axes
from stencilgen.ir.boxes import Halo
from stencilgen.ir.faults import Fault
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Bound,
    Expr,
    Field,
    I,
    J,
    K,
    Node,
    Order,
    Range,
    RegionBox,
    Scalar,
    Stmt,
)

_LINE_POINTS = 8
ONE_LANE = 8
"""The `vector_bytes` of a CPU kernel that runs point by point."""


@dataclass(frozen=True, slots=True)
class Loop:
    """Statements that run together at each point of a level.

    They cover `halo` round the domain and, within that, `reach` round each tile, clipped to `boxes`.
    `lead` is how many rows ahead of the march they run.
    """

    body: tuple[Stmt, ...]
    boxes: tuple[RegionBox, ...]
    halo: Halo
    reach: Halo
    lead: int = 0

    @property
    def is_straight(self) -> bool:
        return all(map(is_straight, self.body))


@dataclass(frozen=True, slots=True)
class Stage:
    """A block's loops. At each step of their sweep they run the level `step + shift`, if in `interval`.

    They cover the levels of a tile, and `reach` below and above them.
    """

    interval: Range
    shift: int
    loops: tuple[Loop, ...]
    reach: tuple[int, int] = (0, 0)


@dataclass(frozen=True, slots=True)
class Sweep:
    """One pass over the levels."""

    order: Order
    stages: tuple[Stage, ...]


@dataclass(frozen=True, slots=True)
class Extent:
    """One axis of a buffer. Point n of the tile is at index `n - low`, modulo `size` in a ring."""

    low: int
    size: Bound
    is_ring: bool = False


class Place(enum.Enum):
    MEMORY = enum.auto()
    """A transient of the graph, with a part for each worker."""
    SHARED = enum.auto()
    """The shared memory of a GPU's block."""
    PRIVATE = enum.auto()
    """The registers of a GPU's thread, which holds only its own column."""


@dataclass(frozen=True, slots=True)
class Buffer:
    """A temporary of one worker, a CPU's thread or a GPU's block. It has extents for I, J and K."""

    field: Field
    extents: tuple[Extent, Extent, Extent]
    place: Place = Place.MEMORY


@dataclass(frozen=True, slots=True)
class Operand:
    """A field in memory that all workers see.

    `reads` and `writes` give a range for each of the field's axes. A `clamped` field may be used on any
    level of its array. If `fills` is true, every point of `writes` is written.
    """

    field: Field
    reads: tuple[Range, ...] | None
    writes: tuple[Range, ...] | None
    clamped: bool
    fills: bool


@dataclass(frozen=True, slots=True)
class CpuSchedule:
    """How a CPU runs a kernel: threads take tiles `width` wide and `levels` deep, and go along `march`.

    With `width` None a tile is the whole plane, with no march: each loop covers it before the next.
    `levels` None means whole columns. Outputs bypass the cache on domains above `stream_above` points,
    and threads start above `parallel_above`. Operands are fetched `prefetch` rows or levels ahead.
    """

    march: int
    vector: int
    width: int | None
    levels: int | None
    prefetch: int
    stream_above: int
    parallel_above: int
    refetch: bool = False
    """The tile is too large to stay in a core's own cache, so each sweep prefetches all that it uses."""
    merge_loops: bool = True
    block: int = 1
    """Steps of a sweep that one inner loop does together, where it can."""
    unroll: int = 1
    vector_bytes: int = 64
    """At most; the processor may have less."""
    is_windowed: bool = False
    """A call does one box of the domain, on one thread."""
    band: int | None = None
    """Where there is no march, a tile is so many rows of the plane, and not all of them."""

    @property
    def cross(self) -> int:
        return 1 - self.march

    @property
    def buffer_order(self) -> tuple[int, ...]:
        """A buffer's axes, from the largest stride down."""
        return self.march, self.cross if self.vector == K else K, self.vector


@dataclass(frozen=True, slots=True)
class GpuSchedule:
    """How a GPU runs a kernel: a block of `threads` takes a `tile` of columns, or all if that is None.

    If `owns_column`, the threads lie over the tile and its halo, starting at `low`. Otherwise they share out
    each loop's points anew. A thread does `levels` levels. With None, the threads along K share out the
    levels of each PARALLEL sweep, and the first does the others. For each sweep, `unrolls` says how many
    levels' operands are loaded at once, and they are fetched `prefetch` levels ahead. With `most_blocks`,
    so many take the tiles in turn. `order` lists the axes from the largest stride down.
    """

    order: tuple[int, ...]
    threads: tuple[int, ...]
    tile: tuple[int, ...] | None
    low: tuple[int, int]
    owns_column: bool = True
    levels: int | None = None
    unrolls: tuple[int, ...] = ()
    prefetch: int = 0
    most_blocks: int | None = None
    is_wide: bool = False
    """Indices need 64 bits."""
    edge_tiles: tuple[tuple[int, int], ...] = ((0, 0), (0, 0))
    """For I and J, how many tiles at the start and at the end hold all the work. Two zeros stand for all."""
    columns: int = 1
    """If it `owns_column`, a thread has so many, side by side along the `slow` axis."""

    @property
    def slow(self) -> int:
        """The horizontal axis with the larger stride."""
        return self.buffer_order[1]

    @property
    def plane(self) -> tuple[int, ...]:
        """The columns that a block's threads own, along I and J."""
        return tuple(self.threads[axis] * (self.columns if axis == self.slow else 1) for axis in (I, J))

    @property
    def most_tiles(self) -> tuple[int, ...]:
        """Along I, J and K; 0 where there is no limit."""
        return *map(sum, self.edge_tiles), 0

    @property
    def splits_columns(self) -> bool:
        return self.levels is None and self.threads[K] > 1

    @property
    def depth(self) -> int | None:
        """The levels that a block does."""
        return self.levels and self.levels * self.threads[K]

    @property
    def spans(self) -> tuple[int, ...]:
        """A block's points along I, J and K; 0 stands for a whole axis."""
        return *(self.tile or (0, 0)), self.depth or 0

    @property
    def buffer_order(self) -> tuple[int, ...]:
        return K, *(axis for axis in self.order if axis != K)


Schedule = CpuSchedule | GpuSchedule


@dataclass(frozen=True, slots=True)
class Kernel(Node):
    """A stencil's loops, storage and schedule. `registers` are the temporaries that stay in one loop."""

    name: str
    operands: tuple[Operand, ...]
    scalars: tuple[Scalar, ...]
    invariants: tuple[tuple[str, Expr], ...]
    registers: tuple[Field, ...]
    buffers: tuple[Buffer, ...]
    sweeps: tuple[Sweep, ...]
    schedule: CpuSchedule | GpuSchedule
    strict: bool
    faults: tuple[Fault, ...] = ()
    fault_base: int = 0
    """It reports fault n, counting from 1, as this plus n."""
    vector_math: bool = False
    """Its library functions take whole vectors even if it is strict."""

    def points(self, domain: Sequence[Any]) -> Any:
        """A measure of a call's work: its points, or those of one side or corner if it keeps to the edges.

        The sizes may be symbols. On a CPU, a row counts as at least one cache line.
        """
        sizes = list(domain)
        if isinstance(self.schedule, CpuSchedule):
            sizes[self.schedule.vector] += _LINE_POINTS - 1
        edges = shared_edges(loop for _, _, loop in loops_of(self.sweeps))
        if edges == frozenset():  # sides along both axes
            return (sizes[I] + sizes[J]) * sizes[K]
        return math.prod(size for axis, size in enumerate(sizes) if axis not in (edges or ()))

    def shared_bytes(self) -> tuple[int, int]:
        """The shared memory of a block: a fixed part, and a part for each level of the domain."""
        fixed = per_level = 0
        for buffer in (buffer for buffer in self.buffers if buffer.place is Place.SHARED):
            sizes = [extent.size for extent in buffer.extents]
            plane = buffer.field.point_bytes * sizes[I].offset * sizes[J].offset
            fixed, per_level = fixed + plane * sizes[K].offset, per_level + plane * sizes[K].from_end
        return fixed, per_level


def is_straight(stmt: Stmt) -> bool:
    """Whether a statement is one assignment to a known place, and so no loop and no scattered write."""
    return isinstance(stmt, Assign) and stmt.target.is_static


def level_offset(access: Access, fields: Mapping[str, Field]) -> int | None:
    """An access's offset along K; None if any level may be meant, as with a field that has no K axis."""
    return access.offset[K] if access.level is None and K in fields[access.name].axes else None


def loops_of(sweeps: tuple[Sweep, ...]) -> Iterator[tuple[Sweep, Stage, Loop]]:
    return ((sweep, stage, loop) for sweep in sweeps for stage in sweep.stages for loop in stage.loops)


def shared_edges(loops: Iterable[Loop]) -> frozenset[int] | None:
    """The axes along which all the loops keep to an edge; None if one of them covers the interior."""
    axes = [edge_axes(loop.boxes) for loop in loops]
    return frozenset.intersection(*axes) if axes and all(axes) else None
