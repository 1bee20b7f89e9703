"""The work that planning makes of a program's steps, and the memory and variables that a step uses."""

from dataclasses import dataclass
from typing import NamedTuple

from stencilgen.ir.nodes import Domain, Expr, Field, Offset, Scalar
from stencilgen.ir.program import (
    Atom,
    Branch,
    BufferPart,
    Callback,
    Check,
    Combine,
    Compute,
    Copy,
    Exchange,
    LibraryArray,
    LibraryCall,
    Post,
    Reduce,
    Repeat,
    Routine,
    Run,
    RunOperand,
    Step,
    SumBand,
    Swap,
    View,
    Work,
)
from stencilgen.ir.traversal import walk
from stencilgen.ir.types import Op
from stencilgen.ir.views import part_of


class Member(NamedTuple):
    """One stencil of a kernel. The kernel's first column is the column `shift` of its own `domain`.

    For each of its fields, it uses one of the kernel's at an offset, and likewise for its scalars.
    """

    routine: Routine
    domain: Domain
    shift: tuple[int, int]
    fields: tuple[tuple[str, str, Offset], ...]
    scalars: tuple[tuple[str, str], ...]


class ArrayArgument(NamedTuple):
    field: Field
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    origin: tuple[int, ...]


@dataclass(frozen=True)
class KernelSpec:
    """All that a kernel's code depends on. It says nothing of the program that the kernel is in."""

    name: str
    members: tuple[Member, ...]
    arguments: tuple[ArrayArgument, ...]
    temporaries: tuple[Field, ...]
    scalars: tuple[Scalar, ...]
    domain: Domain
    strict: bool
    is_windowed: bool = False
    vector_math: bool = False

    @property
    def title(self) -> str:
        return " + ".join(member.routine.stencil.name for member in self.members)


class TimeTiles(NamedTuple):
    """How the launches in a loop are cut into tiles, which `time_tiles.h` describes.

    Along the axis `across`, a tile starts with `rows` rows, and grows by `reach` on each side for `steps`
    launches. It advances `levels` at once `along` another axis, where each launch is `lag` behind the last.
    """

    steps: int
    across: int
    reach: int
    rows: int
    along: int | None
    lag: int
    levels: int


class ChainLink(NamedTuple):
    """A launch's place in a chain, which threads run level by level. `chains.h` describes it.

    Its domain starts at the chain's level `first`. A thread takes up to `levels` at once. Where there are too
    few levels for the threads, they share the launch's rows too, if it has a `row_axis`.
    """

    first: int
    levels: int
    row_axis: int | None
    is_last: bool


@dataclass(frozen=True, slots=True)
class Launch(Work):
    """One run of a kernel, with an operand for each of its arguments and an atom for each scalar."""

    spec: KernelSpec
    operands: tuple[RunOperand, ...]
    scalars: tuple[tuple[str, Atom], ...]
    tiles: TimeTiles | None = None
    link: ChainLink | None = None


MOST_COPIES = 16
"""In one task, since a GPU takes them all as the arguments of one kernel."""


@dataclass(frozen=True, slots=True)
class Copies(Work):
    """Copies of which none overlaps what another writes."""

    copies: tuple[Copy, ...]


@dataclass(frozen=True, slots=True)
class Load(Work):
    """The plan machine reads one element of a view. Each index is inside its axis."""

    result: Scalar
    source: View
    index: tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Store(Work):
    """The plan machine writes one element of a view."""

    target: View
    index: tuple[Atom, ...]
    value: Atom


@dataclass(frozen=True, slots=True)
class Task:
    """A node of a graph. `after` has the numbers of those that it depends on; without `work`, it only joins.

    It waits for the events in `waits`, and then runs on `stream`. An event has its signaller's number.
    """

    number: int
    work: Launch | Copies | Reduce | None
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    after: tuple[int, ...]
    stream: int = 0
    waits: tuple[int, ...] = ()
    signals: bool = False


@dataclass(frozen=True, slots=True)
class Graph(Work):
    """Tasks in the order of issue. They are numbered in the program's order, and the last joins them all."""

    tasks: tuple[Task, ...]


def title_of(work: Launch | Copies | Reduce) -> str:
    """What pictures and profiles call it."""
    if isinstance(work, Launch):
        return work.spec.title
    if isinstance(work, Reduce):
        return "sum" if work.op is Op.ADD else str(work.op.value)
    return "copy" if len(work.copies) == 1 else f"{len(work.copies)} copies"


class Effects(NamedTuple):
    """The memory that a step may read and write. Each element of `fills` is sure to be written."""

    reads: tuple[BufferPart, ...] = ()
    writes: tuple[BufferPart, ...] = ()
    fills: tuple[BufferPart, ...] = ()


def effects(step: Step) -> Effects:
    """What a step that is no control flow does to memory."""
    match step:
        case Run() | Launch():
            return Effects(
                tuple(operand.reads for operand in step.operands if operand.reads),
                tuple(operand.writes for operand in step.operands if operand.writes),
                tuple(part for operand in step.operands for part in operand.fills),
            )
        case Copy(target, source):
            written = (part_of(target),)
            return Effects((part_of(source),) if isinstance(source, View) else (), written, written)
        case Copies(copies):
            return Effects(*(sum(parts, ()) for parts in zip(*map(effects, copies), strict=True)))
        case Exchange(sends, receives, copies):
            sources = [*(view for _, view in sends), *(copy.source for copy in copies)]
            targets = [*(view for _, view in receives), *(copy.target for copy in copies)]
            reads = tuple(part_of(view) for view in sources if isinstance(view, View))
            return Effects(reads, tuple(map(part_of, targets)))
        case Callback():
            return Effects(step.reads, step.writes)
        case LibraryCall():
            read = tuple(part_of(each.view) for each in step.sources if isinstance(each, LibraryArray))
            filled = tuple(part_of(each.view) for each in step.targets)
            return Effects(read, filled, filled)
        case Reduce() | Load():
            return Effects((part_of(step.source),))
        case Store(target, index):
            written = (part_of(target),)
            return Effects((), written, () if index else written)
    return Effects()


def slots_used(step: Step) -> set[int]:
    """The slots whose addresses a step needs. A kernel needs them even for fields that it does not reach."""
    if isinstance(step, Run | Launch):
        return {operand.view.slot for operand in step.operands}
    if isinstance(step, Swap):
        return {target for target, _ in step.moves}
    if isinstance(step, Post):
        return {step.outbox, step.inbox}
    reads, writes, _ = effects(step)
    return {part.slot for part in (*reads, *writes)}


def variables_read(step: Step) -> set[Scalar]:
    """The variables that the step itself reads, without those of the steps in it."""
    values: list[Expr | View | None] = []
    match step:
        case Run() | Launch():
            values = [atom for _, atom in step.scalars]
        case Copy():
            values = [step.source]
        case Copies():
            values = [copy.source for copy in step.copies]
        case Compute():
            values = list(walk(step.value))
        case Load():
            values = list(step.index)
        case Store():
            values = [*step.index, step.value]
        case Callback():
            values = list(step.variables)
        case SumBand():
            values = [step.largest]
        case LibraryCall():
            values = [each for each in step.sources if isinstance(each, Scalar)]
        case Combine():
            values = [step.result]
        case Branch() | Check():
            values = [step.condition]
        case Repeat():
            values = [step.trips]
    return {value for value in values if isinstance(value, Scalar)}


def variables_set(step: Step) -> set[Scalar]:
    if isinstance(step, LibraryCall) and step.succeeded:
        return {step.succeeded}
    return {step.result} if isinstance(step, Compute | Reduce | Combine | Load) else set()
