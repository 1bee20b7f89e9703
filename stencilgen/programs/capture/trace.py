"""All that a capture has found so far: steps, buffers, variables, guards, and the values in places."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from stencilgen.compiler.codegen.names import Names
from stencilgen.ir import views
from stencilgen.ir.boxes import Interval
from stencilgen.ir.launches import slots_used
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Expr, Scalar
from stencilgen.ir.program import (
    Atom,
    BufferPart,
    Check,
    Compute,
    Control,
    Copy,
    ProgramBuffer,
    Reduce,
    Role,
    Run,
    Step,
    View,
    Work,
)
from stencilgen.ir.program import steps as steps_in
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType
from stencilgen.programs.arrays.expressions import Subscript
from stencilgen.programs.capture.guards import Guards
from stencilgen.programs.capture.linear import Integers
from stencilgen.programs.capture.positions import DeclaredCall, Position
from stencilgen.programs.capture.values import (
    Array,
    Complex,
    Kind,
    Location,
    Moment,
    NotStatic,
    Number,
    Object,
    Raised,
    Store,
    Unsupported,
    Value,
    left_to_raise,
)
from stencilgen.programs.distribution import Distribution

_FUEL = 3_000_000
"""Expressions that one capture may evaluate."""
GIVEN_MEMORY = -1
"""While it is captured, a caller's array has its address for an offset into this memory."""


@dataclass(frozen=True, slots=True)
class Placeholder(Work):
    """Steps that are not known yet."""

    steps: list[Step] = field(default_factory=list)


class Definition(NamedTuple):
    """The array expression that a new array was given, and when."""

    value: Expr
    moment: Moment


class IndirectView(NamedTuple):
    """A view that no `View` can describe, such as `u[n]` or a reshape.

    Its buffer is never used: each read or write goes to `base`, through the subscripts. If Python needs the
    view, that is `function(base, *arguments)`.
    """

    base: Array
    subscripts: tuple[Subscript, ...]
    function: Callable[..., Any]
    arguments: tuple[Value, ...]
    is_read_only: bool


IndexValues = dict[tuple[Span | None, str], set[Any]]
"""By place and name, the integers that the guards have read for an index. None is one left to run time."""


@dataclass
class Origin:
    """Where a buffer comes from. Without `given`, the program makes it."""

    device: Device
    given: Object | None = None
    is_recycled: bool = False
    """It is made in a loop, so each trip overwrites whatever memory its slot has then."""
    is_listed: bool = False
    """It has been appended to a real list, or stands in for one of the caller's."""
    is_updated: bool = False
    """It is written where a list may hold it already."""
    definition: Definition | None = None
    indirect: IndirectView | None = None
    is_named: bool = False
    swapped_by: tuple[int, Span | None] | None = None
    """A statement's number, and the line."""
    local_buffer: ProgramBuffer | None = None
    """For a grid's field, the array that this rank holds of it."""
    is_interleaved: bool = False
    """It is a complex array, with the two parts of each element along its last axis."""
    complex_slots: tuple[int, int] | None = None
    """If it is one part of a complex array, the slots of both."""
    keeps_layout: bool = False
    """A library sees its strides, or a reshape relies on them."""


@dataclass(frozen=True)
class Failure:
    """The state in which `function(*arguments)` would raise."""

    store: Store
    function: Any
    arguments: tuple[Value, ...]
    span: Span | None
    reason: str = ""
    """For a `raise` or an `assert`, what a bundle says in place of the exception."""


class Trace:
    def __init__(self, guards: Guards, is_running: bool, takes_grids: bool = False) -> None:
        self.guards, self.takes_grids = guards, takes_grids
        self.distribution: Distribution | None = None
        self._shareable: set[Step] = set()
        self.is_running = is_running
        """If not, the capture is only to be looked at, and may hold stencils of any backend."""
        self.reads_elements = True
        """Whether the guards may read a number from an array, which they then do at each call."""
        self.derivatives: list[bool] = []
        """One for each derivative that the capture is within. Those in reverse mode are True."""
        self.shows_own_arrays = False
        """Whether a callback may be given arrays that the plan has made, as a derivative's rule must be."""
        self.has_python = True
        """Whether Python will be there to call back, and to fill an `exec_info`. It is not in a bundle."""
        self.span: Span | None = None
        self.store: Store = {}
        self.own_cells: set[Location] = set()
        """Variables that only the captured function can see."""
        self.originals: dict[Location, Value] = {}
        """What the places outside hold at the start, as far as they have been read."""
        self.attribute_places: dict[tuple[Object, str], Location] = {}
        """Where the attributes are that have been found in a `__dict__`."""
        self.property_paths: dict[tuple[Object, str], tuple[str, ...]] = {}
        """For the properties that have been read and only pass on an attribute, the path to that."""
        self.origin_dicts: dict[Object, dict[str, Any]] = {}
        """The copies with which the guards compare the origins of calls."""
        self.loop_forms: dict[object, int] = {}
        """For each loop, how many of its forms have failed. An outer loop has it captured several times."""
        self.calls: dict[object, Any] = {}
        """The results of the checks of stencil calls, by all that they depend on."""
        self.changed: set[Object] = set()
        """The objects outside in which some path has set an item or an attribute."""
        self.blocks: list[list[Any]] = []
        """For each block that has begun, what is left of it: statements, and the ends of regions."""
        self.timed_calls: dict[Object, list[Any]] = {}
        """For each `exec_info`, the calls that may be the latest to fill it."""
        self.must_finish = False
        """Whether a loop lies in a `try` or a `with`, out of which no signal may throw the plan."""
        self.prelude: list[Step] = []
        self.steps: list[Step] = []
        self.loop_depth = 0
        self.first_of_trip = 0
        """The arrays from this slot on are made anew on each trip of the innermost loop."""
        self.reversals = 0
        """The derivatives in reverse mode that have been captured."""
        self.stand_ins: dict[int, int] | None = None
        """If copies may stand in for the caller's arrays, the slot of each with that of its original."""
        self.generator_states: dict[Object, Array] = {}
        """Of the random generators that a derivative draws from."""
        self.is_in_long_loop = False
        """Whether a loop round the current statement is being captured in a form that stays a loop."""
        self.measured_lists: set[Object] = set()
        self.grown_lists: set[Object] = set()
        """A plan may rely on a real list's length, or append to it, but not both."""
        self.buffers: list[ProgramBuffer] = []
        self.origins: list[Origin] = []
        self.arrays: dict[Object, Array] = {}
        self.written: dict[int, set[BufferPart]] = {}
        self.changes = 0
        """Counts the writes to arrays, and to places outside."""
        self.array_writes = 0
        self.unrolled_trips = 0
        self.iterated: list[Callable[[int], bool]] = []
        """For each iterator, a test that it would still give the same values after so many."""
        self.inputs: dict[Scalar, Object] = {}
        self.lifted: dict[Object, Number] = {}
        self.formulas: dict[Object, tuple[Any, tuple[Value, ...]]] = {}
        self.shared_numbers: dict[Number, int] = {}
        """See aliases.py. Each has the statement that may have given it a second name."""
        self.bounds: dict[Atom, Interval] = {}
        self.integers = Integers()
        self.run_time_forms = 0
        """Counts the values that unrolling a loop might make plain: `Mixed` numbers, and slices that grow."""
        self.indices: IndexValues = {}
        self.earlier_indices: IndexValues = {}
        """Those of earlier captures of the same statements."""
        self.facts: dict[int, set[Location]] = {}
        """For each slot, where the store may have something about its content. See facts.py."""
        self.failures: list[Failure] = []
        self.positions: list[Position] = []
        """Of the loops that may pause."""
        self.declared_calls: list[DeclaredCall] = []
        self.loaded: list[tuple[Location, Value]] = []
        """What the latest statement to begin has read."""
        self.device: Device | None = None
        self.stencils: set[str] = set()
        """The identities of those that it calls."""
        self.waits = False
        self.names = Names()
        self.versions = itertools.count(1)
        self._fuel = _FUEL

    def burn(self) -> None:
        self._fuel -= 1
        if self._fuel < 0:
            raise Unsupported("it is too long to capture")

    def require_quiet(self) -> None:
        """Guards that NumPy does not raise on floating-point errors, which a plan would not."""
        if not self.guards.holds("'raise' not in {}().values()", np.geterr):
            raise Unsupported("NumPy is set to raise on floating-point errors")

    def emit(self, *steps: Step) -> None:
        if self.distribution:
            self._check_shares(self.distribution, steps)
        self.steps += steps

    def _check_shares(self, distribution: Distribution, body: Iterable[Step]) -> None:
        """Leaves a statement to Python if the ranks cannot share one of its steps."""
        for step in steps_in(body):
            if isinstance(step, Run | Copy | Reduce) and step not in self._shareable:
                fields = {n: self.buffers[n] for n in slots_used(step) if self.origins[n].local_buffer}
                with left_to_raise():
                    distribution.check_step(step, fields)
                self._shareable.add(step)

    def moment(self) -> Moment:
        return Moment(self.steps, len(self.steps), self.array_writes)

    def is_unchanged_since(self, moment: Moment) -> bool:
        """Whether every array and variable that existed then still holds the same."""
        if moment.block is not self.steps or moment.array_writes != self.array_writes:
            return False
        return not any(
            isinstance(s, Control) and not isinstance(s, Check) for s in self.steps[moment.steps :]
        )

    def object_of(self, atom: Atom) -> Object | None:
        """What the guards read or compute for a variable, if it has that value throughout."""
        return next((found for found, number in self.lifted.items() if number.atom == atom), None)

    @contextlib.contextmanager
    def writing(self, steps: list[Step]) -> Iterator[list[Step]]:
        outer, self.steps = self.steps, steps
        try:
            yield steps
        except Raised as raised:
            raised.kind = raised.failure = None  # whatever took it would go on without these steps
            raise
        finally:
            self.steps = outer

    def variable(self, like: str, dtype: DType) -> Scalar:
        return Scalar(self.names.fresh(like), dtype)

    def compute(self, value: Expr, like: str = "value") -> Scalar:
        result = self.variable(like, value.dtype)
        self.emit(Compute(result, value, span=self.span))
        return result

    def add_buffer(
        self,
        like: str,
        dtype: DType,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        origin: Origin,
        at: int = 0,
    ) -> Array:
        slot = len(self.buffers)
        role, memory = (Role.GIVEN, GIVEN_MEMORY) if origin.given else (Role.LOCAL, slot)
        origin.is_recycled = self.loop_depth > 0 and not origin.given
        self.buffers.append(ProgramBuffer(self.names.fresh(like), dtype, shape, strides, role, memory, at))
        self.origins.append(origin)
        return Array(views.whole(slot, shape))

    def local_buffers(self) -> dict[int, ProgramBuffer]:
        """For each slot with a grid's field, the array that this rank holds of it."""
        return {slot: origin.local_buffer for slot, origin in enumerate(self.origins) if origin.local_buffer}

    def name(self, value: Value, like: str) -> None:
        """Names a new array after the first variable that holds it."""
        if isinstance(value, Complex):
            self.name(value.real, like)
            self.name(value.imag, like)
        if not isinstance(value, Array):
            return
        slot = value.view.slot
        origin = self.origins[slot]
        if not (origin.is_named or origin.given):
            origin.is_named = True
            self.buffers[slot] = replace(self.buffers[slot], name=self.names.fresh(like))

    def view(self, array: Array) -> View:
        """The view through which a step works on an array. The first one settles the program's device."""
        if not is_current(array, self.store):
            raise NotStatic("a swap in a loop or a branch has moved the array")
        if self.origins[array.view.slot].indirect:
            raise NotStatic("it needs the address of a view that a run-time index or a reshape has made")
        device = self.origins[array.view.slot].device
        if self.device not in (None, device):
            raise Unsupported(f"it works in {device.name} memory, and the lines before it do not")
        self.device = device
        return array.view


def version_of(slot: int, store: Store) -> int:
    version: int = store.get(Location(Kind.VERSION, slot), 0)
    return version


def is_current(array: Array, store: Store) -> bool:
    return array.version == version_of(array.view.slot, store)
