"""The IR round stencils: buffers, views of them, and the steps of a program, which run in order."""

import enum
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from stencilgen.ir.boxes import Box
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Expr, Field, Literal, Node, Scalar, Stencil
from stencilgen.ir.types import DType, Op

Atom = Literal | Scalar
"""A number that a step is given: a constant, or one of the program's variables."""


class Role(enum.Enum):
    GIVEN = "given"
    """An array of the caller's."""
    SCRATCH = "scratch"
    """An array of the caller's that need not hold anything afterwards."""
    RESULT = "result"
    """Made by the program, and left to the caller."""
    LOCAL = "local"


@dataclass(frozen=True, slots=True)
class ProgramBuffer:
    """What one slot holds. Buffers with the same `memory` may overlap, and lie `offset` bytes into it."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    role: Role
    memory: int
    offset: int = 0

    @property
    def bytes(self) -> int:
        """From the first element to the end of the last, if no stride is negative."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.size if all(self.shape) else 0


class Dim(NamedTuple):
    """The index into one dimension of a buffer: `start`, plus `step` for each point along a view's `axis`."""

    start: int
    step: int = 0
    axis: int | None = None


class View(NamedTuple):
    """A slice of the buffer in `slot`. Along an axis that no dimension follows, it repeats."""

    slot: int
    dims: tuple[Dim, ...]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class BufferPart(NamedTuple):
    slot: int
    box: Box


@dataclass(frozen=True)
class Routine:
    """A stencil as programs call it: checked, and without run-time limits. `key` changes with its meaning."""

    key: str
    strict: bool
    stencil: Stencil = field(compare=False, repr=False)
    vector_math: bool = False
    """Though it is strict, its library functions may take whole vectors, as NumPy's own do."""
    is_array_operation: bool = field(default=False, compare=False, repr=False)
    """A capture has made it of one of NumPy's operations, so it reads at no offset."""


class RunOperand(NamedTuple):
    """The array for one field of a call. `view` holds all that is used, and the domain starts at `origin`.

    `reads` bounds the values that come from outside. Each element of `fills` is sure to be written.
    """

    field: Field
    view: View
    origin: tuple[int, ...]
    reads: BufferPart | None
    writes: BufferPart | None
    fills: tuple[BufferPart, ...]


@dataclass(frozen=True, slots=True)
class Run(Node):
    """One call of a stencil. It changes no element of an output that it uses through another operand."""

    routine: Routine
    domain: tuple[int, int, int]
    operands: tuple[RunOperand, ...]
    scalars: tuple[tuple[str, Atom], ...]
    slab: int = field(default=0, kw_only=True, repr=False)
    """If it is a part of an operation on more than three dimensions, which one."""


@dataclass(frozen=True, slots=True)
class Copy(Node):
    """A copy between views of one shape and type that do not overlap, or a fill with a number."""

    target: View
    source: View | Atom


@dataclass(frozen=True, slots=True, kw_only=True)
class Collect(Copy):
    """Reduces a grid's field into an ordinary array of `dtype`, along those of I and J on which that repeats.

    It is never planned: each rank gets other steps in its place.
    """

    op: Op
    dtype: DType


@dataclass(frozen=True, slots=True)
class Reduce(Node):
    """The sum, minimum or maximum of a view that is not empty, or of its absolute values."""

    result: Scalar
    op: Op
    source: View
    absolute: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class SumBand(Reduce):
    """Adds only a band of each float's bits, in double precision, so that nothing need be rounded.

    `bits` counts down from the leading bit of `largest`, which no element exceeds in magnitude.
    If that is not finite, the whole floats are added.
    """

    largest: Scalar
    bits: tuple[int, int]


@dataclass(frozen=True, slots=True)
class Compute(Node):
    """Sets a variable to an atom, or to one operation on atoms."""

    result: Scalar
    value: Expr


@dataclass(frozen=True, slots=True)
class Swap(Node):
    """For each pair at once, the first slot takes the second's buffer. Nothing is copied."""

    moves: tuple[tuple[int, int], ...]


@dataclass(frozen=True, slots=True)
class Branch(Node):
    condition: Atom
    then: tuple["Step", ...]
    otherwise: tuple["Step", ...] = ()


class Pause(NamedTuple):
    """Between two trips, Python may look at the caller's arrays and `variables`, and stop the program."""

    exit: int
    left: Scalar
    """Counts down the trips that have not begun."""
    is_inner: bool
    variables: tuple[Scalar, ...] = ()


@dataclass(frozen=True, slots=True)
class Repeat(Node):
    """Runs `body` so many times, or with None until it leaves. Its last steps are the carries."""

    trips: Atom | None
    body: tuple["Step", ...]
    pause: Pause | None = field(default=None, compare=False, repr=False)
    period: int = field(default=1, compare=False, repr=False)
    """For reports: how many trips of the user's loop the body does."""


@dataclass(frozen=True, slots=True)
class Leave(Node):
    """Leaves the innermost `Repeat`."""


@dataclass(frozen=True, slots=True)
class Check(Node):
    """Unless `condition` holds, the program stops here, with `exit` as its status."""

    condition: Atom
    exit: int


class Transfer(NamedTuple):
    peer: int
    view: View


@dataclass(frozen=True, slots=True)
class Exchange(Node):
    """Refreshes halos. What one rank sends to another, that one receives in the same order.

    Nothing that it receives lies in `core`, which has indices along I and J.
    """

    sends: tuple[Transfer, ...]
    receives: tuple[Transfer, ...]
    copies: tuple[Copy, ...]
    core: Box


@dataclass(frozen=True, slots=True)
class Combine(Node):
    """Makes `result` the sum, minimum or maximum of its values on all ranks."""

    result: Scalar
    op: Op


class Message(NamedTuple):
    peer: int
    offset: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Post(Node):
    """Starts messages, which lie in the buffers of two slots. They are in flight until the next `Wait`."""

    outbox: int
    sends: tuple[Message, ...]
    inbox: int
    receives: tuple[Message, ...]


@dataclass(frozen=True, slots=True)
class Wait(Node):
    pass


@dataclass(frozen=True, slots=True)
class Callback(Node):
    """Has Python call a function that uses only these parts of arrays, and these variables.

    Python knows the call by `exit`, as it knows a pause.
    """

    name: str
    exit: int
    reads: tuple[BufferPart, ...]
    writes: tuple[BufferPart, ...]
    variables: tuple[Scalar, ...] = ()


class LibraryArray(NamedTuple):
    """An array as a library sees it. If it is complex, the view's last axis has each element's two parts."""

    view: View
    is_complex: bool = False


@dataclass(frozen=True, slots=True)
class LibraryCall(Node):
    """Has Python call `invoke(sources, targets)`, which fills the targets by a function such as an FFT.

    `settings` spells out its other arguments. If it may raise, `succeeded` is set to whether it has not.
    """

    name: str
    settings: str
    invoke: Callable[[list[Any], list[Any]], None] = field(compare=False, repr=False)
    sources: tuple[LibraryArray | Atom, ...]
    targets: tuple[LibraryArray, ...]
    succeeded: Scalar | None = None


@dataclass(frozen=True, slots=True)
class Work(Node):
    """The base of the steps that planning makes out of those above."""


Control = Swap | Branch | Repeat | Leave | Check
Communication = Combine | Post | Wait | Callback | LibraryCall
"""What the plan machine leaves to its host."""
Step = Run | Copy | Reduce | Compute | Exchange | Control | Communication | Work


@dataclass(frozen=True, slots=True)
class ProgramIR(Node):
    """A whole program. The caller sets the variables in `inputs`, and may read those in `outputs`."""

    name: str
    device: Device
    buffers: tuple[ProgramBuffer, ...]
    inputs: tuple[Scalar, ...]
    outputs: tuple[Scalar, ...]
    body: tuple[Step, ...]
    is_share: bool = field(default=False, repr=False)
    """It is one rank's share of a program on a grid."""


def steps(body: Iterable[Step]) -> Iterator[Step]:
    """The steps at every depth, in order."""
    for step in body:
        yield step
        if isinstance(step, Branch):
            yield from steps(step.then + step.otherwise)
        elif isinstance(step, Repeat):
            yield from steps(step.body)


def map_bodies(step: Step, rewrite: Callable[[tuple[Step, ...]], Iterable[Step]]) -> Step:
    """Rewrites the arms of a branch, or the body of a loop. Any other step stays as it is."""
    if isinstance(step, Branch):
        return replace(step, then=tuple(rewrite(step.then)), otherwise=tuple(rewrite(step.otherwise)))
    if isinstance(step, Repeat):
        return replace(step, body=tuple(rewrite(step.body)))
    return step


def swapped_slots(body: Iterable[Step]) -> dict[int, frozenset[int]]:
    """For each slot that a swap moves, all those whose buffers may pass through it."""
    circles: dict[int, frozenset[int]] = {}
    for step in steps(body):
        for pair in step.moves if isinstance(step, Swap) else ():
            circle = frozenset(pair).union(*(circles.get(slot, ()) for slot in pair))
            circles |= dict.fromkeys(circle, circle)
    return circles


def cycles(moves: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
    """The cycles of a permutation such as a swap's. In each, a place takes what the next one has."""
    sources = dict(moves)
    while sources:
        cycle = [next(iter(sources))]
        while (source := sources.pop(cycle[-1])) != cycle[0]:
            cycle.append(source)
        yield cycle
