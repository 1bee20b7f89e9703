"""A scheduled kernel: plain data, with every choice made. Library nodes store it as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass

from stencilgen.analysis.extents import Halo
from stencilgen.ir.nodes import Bound, Box, Expr, Field, Node, Order, Range, Scalar, Stmt


@dataclass(frozen=True, slots=True)
class Loop:
    """Statements that run together at each point of a level.

    They cover `halo` round the domain and, within that, `reach` round each tile, clipped to `boxes`.
    `lead` is how many rows ahead of the march they run.
    """

    body: tuple[Stmt, ...]
    boxes: tuple[Box, ...]
    halo: Halo
    reach: Halo
    lead: int = 0


@dataclass(frozen=True, slots=True)
class Stage:
    """At each step of its sweep, a stage runs the level `step + shift` if that lies in `interval`."""

    interval: Range
    shift: int
    loops: tuple[Loop, ...]


@dataclass(frozen=True, slots=True)
class Sweep:
    """One pass over the levels."""

    order: Order
    stages: tuple[Stage, ...]


@dataclass(frozen=True, slots=True)
class Extent:
    """One axis of a buffer. Point n is at index `n - low`, counted from the tile, and modulo `size` in a ring."""

    low: int
    size: Bound
    is_ring: bool = False


@dataclass(frozen=True, slots=True)
class Buffer:
    """A temporary that is private to a worker, with an extent for each of I, J and K."""

    field: Field
    extents: tuple[Extent, Extent, Extent]


@dataclass(frozen=True, slots=True)
class Operand:
    """A field in memory that all workers see: an argument, or a temporary that passes between kernels.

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
    """Workers take tiles `width` wide and `levels` deep, and march along the other horizontal axis.

    With `width` None there is one tile and no march: each loop covers the whole domain before the next.
    `levels` None means whole columns. Outputs bypass the cache on domains above `stream_above` points.
    """

    march: int
    vector: int
    width: int | None
    levels: int | None
    prefetch: bool
    stream_above: int
    parallel_above: int

    @property
    def cross(self) -> int:
        return 1 - self.march


@dataclass(frozen=True, slots=True)
class Kernel(Node):
    """`registers` are the temporaries that never leave the loop that computes them."""

    name: str
    operands: tuple[Operand, ...]
    scalars: tuple[Scalar, ...]
    invariants: tuple[tuple[str, Expr], ...]
    registers: tuple[Field, ...]
    buffers: tuple[Buffer, ...]
    sweeps: tuple[Sweep, ...]
    schedule: CpuSchedule
    strict: bool


def loops_of(sweeps: tuple[Sweep, ...]) -> Iterator[tuple[Sweep, Stage, Loop]]:
    return ((sweep, stage, loop) for sweep in sweeps for stage in sweep.stages for loop in stage.loops)
