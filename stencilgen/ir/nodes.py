"""The nodes of the IR. `stencilgen.reference.interpreter` says what they mean."""

import enum
import math
from dataclasses import dataclass, field

from stencilgen.ir.span import Span
from stencilgen.ir.types import DType, Op

I, J, K = range(3)  # noqa: E741
Offset = tuple[int, int, int]
CENTRE: Offset = (0, 0, 0)
Domain = tuple[int, int, int]
"""The number of points that a call computes along I, J and K."""


@dataclass(frozen=True, slots=True)
class Bound:
    """A position on an axis: `offset`, or the domain's size plus `offset`."""

    offset: int
    from_end: bool = False

    def at(self, size: int) -> int:
        return self.offset + size if self.from_end else self.offset


@dataclass(frozen=True, slots=True)
class Range:
    """`start <= n < stop`. Only the ranges of a region may have an open end."""

    start: Bound | None = None
    stop: Bound | None = None

    def clip(self, start: int, stop: int, size: int) -> tuple[int, int]:
        """The part of `start:stop` that lies in this range."""
        return (
            start if self.start is None else max(start, self.start.at(size)),
            stop if self.stop is None else min(stop, self.stop.at(size)),
        )


ALL_LEVELS = Range(Bound(0), Bound(0, from_end=True))
FIRST_LEVEL = Range(Bound(0), Bound(1))
RegionBox = tuple[Range, Range]


@dataclass(frozen=True, slots=True)
class Node:
    """The base of all nodes. `span` is its place in the source, and does not count in comparisons."""

    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True, slots=True, eq=False)
class Literal(Node):
    value: bool | int | float
    dtype: DType

    # By spelling, so that 0.0 differs from -0.0 and NaN equals itself.
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Literal):
            return False
        return repr(self.value) == repr(other.value) and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash((repr(self.value), self.dtype))


@dataclass(frozen=True, slots=True)
class Scalar(Node):
    """A scalar parameter, or a value computed once from such parameters."""

    name: str
    dtype: DType


@dataclass(frozen=True, slots=True)
class Level(Node):
    """The current point's index along `axis`, an integer that counts from the first point of the domain."""

    dtype: DType
    axis: int = K


@dataclass(frozen=True, slots=True)
class Access(Node):
    """One element of a field. `level`, if given, is a run-time k that takes the place of k + offset[K].

    With `is_inside`, whoever made it has seen to it that no run-time subscript strays.
    """

    name: str
    dtype: DType
    offset: Offset = CENTRE
    level: "Expr | None" = None
    index: tuple["Expr", ...] = ()
    is_inside: bool = field(default=False, kw_only=True)

    @property
    def is_sideways(self) -> bool:
        return self.offset[I] != 0 or self.offset[J] != 0

    @property
    def is_vertical(self) -> bool:
        return self.offset[K] != 0 or self.level is not None

    @property
    def is_static(self) -> bool:
        """No subscript is left to run time. Literal data indices are always in bounds."""
        return self.level is None and all(isinstance(index, Literal) for index in self.index)

    @property
    def may_stray(self) -> bool:
        return not (self.is_static or self.is_inside)

    @property
    def is_plain(self) -> bool:
        """The whole of the field's value at the current point."""
        return self.offset == CENTRE and self.level is None and not self.index


@dataclass(frozen=True, slots=True)
class Call(Node):
    """An operator or a builtin function, on its arguments. Users' functions have been inlined."""

    op: Op
    args: tuple["Expr", ...]
    dtype: DType


Expr = Literal | Scalar | Level | Access | Call


@dataclass(frozen=True, slots=True)
class Assign(Node):
    target: Access
    value: Expr


@dataclass(frozen=True, slots=True)
class If(Node):
    condition: Expr
    body: tuple["Stmt", ...]
    otherwise: tuple["Stmt", ...] = ()


@dataclass(frozen=True, slots=True)
class While(Node):
    condition: Expr
    body: tuple["Stmt", ...]


@dataclass(frozen=True, slots=True)
class Region(Node):
    """Statements that run only in the columns of `box`, as under `with horizontal(...)`."""

    box: RegionBox
    body: tuple["Stmt", ...]


@dataclass(frozen=True, slots=True)
class Unmasked(Node):
    """Statements that run whatever the enclosing `If`s say.

    They are an inlined function that reads its own values at neighbouring points.
    """

    body: tuple["Stmt", ...]


Stmt = Assign | If | While | Region | Unmasked


@dataclass(frozen=True, slots=True)
class Print(Node):
    """What a `print` shows: the temporaries in `names`, in a text. It is kept beside the IR.

    Its place in the IR is marked by the assignment of another temporary.
    """

    template: str
    names: tuple[str, ...]


class Order(enum.IntEnum):
    """The order in which a block visits its levels. A FORWARD or BACKWARD block is a sweep."""

    BACKWARD = -1
    PARALLEL = 0
    FORWARD = 1


@dataclass(frozen=True, slots=True)
class Block(Node):
    """One interval of one computation. `limits` are run-time bounds that narrow it, column by column."""

    order: Order
    interval: Range
    body: tuple[Stmt, ...]
    limits: tuple[Expr | None, Expr | None] = (None, None)


@dataclass(frozen=True, slots=True)
class Field(Node):
    """A parameter or a temporary. Names that the compiler makes hold a `#`, so they clash with none."""

    name: str
    dtype: DType
    axes: tuple[int, ...] = (I, J, K)
    data_dims: tuple[int, ...] = ()

    @property
    def point_bytes(self) -> int:
        return self.dtype.size * math.prod(self.data_dims)


@dataclass(frozen=True, slots=True)
class Stencil(Node):
    """A whole stencil, whose blocks run in order.

    Below `min_levels` levels, the intervals of a computation would collide. `invariants` are scalars that
    are computed once for a call. An adjoint holds only on a domain of at least `min_columns` in I and J.
    """

    name: str
    parameters: tuple[Field | Scalar, ...]
    temporaries: tuple[Field, ...]
    blocks: tuple[Block, ...]
    min_levels: int = 0
    invariants: tuple[tuple[str, Expr], ...] = ()
    min_columns: tuple[int, int] = (0, 0)

    def arguments(self) -> dict[str, Field]:
        """The parameters that are fields."""
        return {p.name: p for p in self.parameters if isinstance(p, Field)}

    def fields(self) -> dict[str, Field]:
        return self.arguments() | {t.name: t for t in self.temporaries}


def source_name(name: str) -> str:
    """The name that the user wrote, of which `name` may be a numbered version."""
    return name.partition("#")[0]


def unnamed(role: str) -> str:
    """What to name a temporary after, if it holds a value that has no name in the source."""
    return f"{role}##"


def is_unnamed(name: str) -> bool:
    return "##" in name
