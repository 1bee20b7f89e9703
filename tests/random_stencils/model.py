"""What the generator knows of the stencil it is writing: enough to keep it legal, and most values set."""

import copy
import enum
import itertools
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from stencilgen.ir.types import DType

Levels = frozenset[tuple[int, int]]
"""Pairs (nk, k): a set of levels, on each of several depths of the domain."""
Bound = tuple[bool, int]
"""Whether it counts from the end of the axis, and by how much."""
Box = tuple[tuple[Bound | None, Bound | None], ...]

INT_LIMIT = 100
"""No integer variable holds more in magnitude, so that overflow can be ruled out."""
IDLE = "  # changes nothing"
"""Ends each line without which the stencil gives the same results."""


class Role(enum.Enum):
    INPUT = enum.auto()
    OUTPUT = enum.auto()
    TEMPORARY = enum.auto()
    COUNTER = enum.auto()
    CONSTANT = enum.auto()
    PARAMETER = enum.auto()


@dataclass(frozen=True)
class Variable:
    """A scalar is an input without axes or data dimensions."""

    name: str
    dtype: DType
    role: Role
    axes: str = "IJK"
    data_dims: tuple[int, ...] = ()
    levels: Levels = frozenset()
    """Where a temporary holds values."""
    settled: Levels = frozenset()
    """Where it did before the current interval. A sweep has yet to reach the others that lie ahead."""
    wide: bool = True
    """It depends on no output, so it may be needed in the halo."""
    everywhere: bool = True
    """False if only the points that take the current branch hold values."""
    box: Box | None = None
    """It holds values only in this region and one point round it."""
    is_elastic: bool = False
    """Only this interval assigns it, from inputs alone, so it can be read at any K offset there."""
    is_carried: bool = False
    """The sweep being written assigns it on every level, so it can be read one level back."""

    @property
    def is_argument(self) -> bool:
        return self.role in (Role.INPUT, Role.OUTPUT)


@dataclass(frozen=True)
class Value:
    """`limit` bounds the magnitude of an integer."""

    text: str
    dtype: DType
    limit: int = 0


@dataclass(frozen=True)
class Place:
    """Where a statement or an expression stands."""

    levels: Levels
    direction: int = 0
    past_first_level: str | None = None
    """In a sweep, a condition that holds once the interval has done a level."""
    wide: bool = True
    """It may be computed in the halo, so it cannot depend on an output."""
    masked: bool = False
    looping: bool = False
    may_jump: bool = False
    """A `break` or a `continue` here would not keep its loop from ending."""
    limited: bool = False
    """The interval has run-time bounds."""
    regions: tuple[Box, ...] = ()
    directly_in_region: bool = False
    shifted: bool = False
    """A function will read the value at other points."""
    may_loop: bool = True
    exact: bool = False
    """The value decides something, so it must have the same bits on every backend."""
    targets: tuple[str, ...] = ()
    indexing: int = 0
    nesting: int = 0
    calls: int = 0
    arguments: int = 0
    pointwise: bool = False
    """In a function that may be called where its neighbours are not computed."""

    @property
    def is_partial(self) -> bool:
        return self.masked or self.looping or self.limited or bool(self.regions)


@dataclass(frozen=True)
class Function:
    """Parameters that are inputs take an input field, outputs are added to, and the rest take any value."""

    name: str
    parameters: tuple[Variable, ...]
    results: tuple[DType, ...]
    shifts: bool
    loops: bool
    source: str

    @property
    def accumulates(self) -> bool:
        return any(parameter.role is Role.OUTPUT for parameter in self.parameters)


@dataclass
class Uses:
    """The names that a piece of code touches."""

    written: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    sideways: set[str] = field(default_factory=set)
    vertical: set[str] = field(default_factory=set)
    widened: set[str] = field(default_factory=set)
    """Needed on more columns than the statement's own."""
    carried: set[str] = field(default_factory=set)
    """May pass values from level to level."""


@dataclass
class Scope:
    """The names of a stencil or a function, and their uses in the interval being written."""

    variables: dict[str, Variable]
    unread: list[str] = field(default_factory=list)
    older: set[str] = field(default_factory=set)
    assigned_outside_regions: set[str] = field(default_factory=set)
    block: Uses = field(default_factory=Uses)
    loop: Uses = field(default_factory=Uses)
    statements: list[Uses] = field(default_factory=lambda: [Uses()])

    def start_block(self) -> None:
        self.variables = {name: replace(v, settled=v.levels) for name, v in self.variables.items()}
        self.older, self.block, self.statements = set(self.variables), Uses(), [Uses()]

    def note(self, name: str, *kinds: str) -> None:
        for uses, kind in itertools.product((self.block, self.loop, self.statements[-1]), kinds):
            getattr(uses, kind).add(name)
        if name in self.unread:
            self.unread.remove(name)

    def snapshot(self) -> "Scope":
        return copy.deepcopy(self, {id(variable): variable for variable in self.variables.values()})

    def halo_grows_without_end(self) -> bool:
        """True if one cycle of dependences steps both sideways and from level to level."""
        edges = [
            (target, name, uses) for uses in self.statements for target in uses.written for name in uses.read
        ]
        reach = {name: {name} for edge in edges for name in edge[:2]}
        for _, (target, name, _) in itertools.product(self.block.written, edges):
            reach[target] |= reach[name]
        cyclic = [(target, name, uses) for target, name, uses in edges if target in reach[name]]
        return any(
            name in uses.widened and reach[name] & self.block.carried & {end for _, end, _ in cyclic}
            for _, name, uses in cyclic
        )


@dataclass
class Draft:
    """The choices that hold for a whole stencil, and what has been written of it."""

    random: Random
    smooth: bool
    """Floats may differ in their last bits, so computed ones never reach a discontinuous operation."""
    portable: bool
    """Keeps to what GT4Py's `debug` backend does as we do."""
    floats: tuple[DType, ...]
    literal_float: DType
    literal_int: DType
    all_levels: Levels
    features: frozenset[str]
    axes: str = "IJK"
    """Those that the stencil's fields have."""
    constants: dict[str, Any] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    scope: Scope = field(default_factory=lambda: Scope({}))
    names: int = 0
    statements: int = 0

    @property
    def may_widen(self) -> bool:
        """GT4Py's `debug` backend runs statements with different halos as separate sweeps, which is wrong."""
        return not (self.portable and "sweeps" in self.features)

    def spelled_axes(self, variable: Variable) -> str:
        """The axes that its annotation and its offsets name."""
        return self.axes if variable.axes == "IJK" else variable.axes

    def chance(self, probability: float, feature: str | None = None) -> bool:
        return (feature is None or feature in self.features) and self.random.random() < probability

    def pick(self, *options: Any) -> Any:
        return self.random.choice(options)

    def weighted(self, weights: dict[Any, float]) -> Any:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def choice(self, condition: str, then: str, otherwise: str, dtype: DType) -> str:
        """GT4Py's `debug` backend loses the brackets round a conditional expression, but not a cast's."""
        cast = str(max(dtype, DType.INT32)) if self.portable else ""
        return f"{cast}({then} if {condition} else {otherwise})"

    def fresh_name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"


def shift(levels: Levels, offset: int) -> Levels:
    return frozenset((nk, k + offset) for nk, k in levels)


def indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
