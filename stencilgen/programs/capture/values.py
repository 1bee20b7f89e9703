"""Tracers, which a capture has in place of Python's values. Constants and tuples need none."""

import contextlib
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stencilgen.errors import GTError
from stencilgen.ir.nodes import Expr
from stencilgen.ir.program import Atom, Dim, View
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType

Value = Any
Handler = Callable[..., Value]
"""Captures a call of one function. It takes the trace, and then that function's arguments."""


class Unsupported(Exception):
    """Raised for a statement that must run as Python. `statement` counts from the first one tried."""

    span: Span | None = None
    statement: int | None = None
    hint: str | None = None
    """What the user can do, where Python cannot take over."""

    def hinted(self, hint: str) -> "Unsupported":
        self.hint = hint
        return self


class Transient(Unsupported):
    """An obstacle that may be gone at the next call: the statement raises, or does something once."""


class Raised(Transient):
    """An exception that the captured code is sure to raise here, for every call that passes the guards.

    A captured `except` may take it by its `kind`. That is None once it has left steps behind on its way.
    With a `failure`, a branch of the running program may end in it.
    """

    def __init__(self, kind: type[BaseException], detail: str = "", failure: Any = None) -> None:
        super().__init__(f"it raises {kind.__name__}{': ' * bool(detail)}{detail}")
        self.kind: type[BaseException] | None = kind
        self.failure = failure


class NotTransferable(Unsupported):
    """An obstacle at the end of a segment: Python needs a value that only Python can make."""


class FasterInPython(Unsupported):
    """An obstacle that is a loop, for none of whose statements a plan would pay."""


class NotStatic(Unsupported):
    """An obstacle that unrolling a loop may remove: the statement depends on its trip or its branch."""


@contextlib.contextmanager
def left_to_raise() -> Iterator[None]:
    """Surrounds our own checks. A statement that fails them is left to Python, where it raises for itself."""
    try:
        yield
    except GTError as problem:
        raise Unsupported(f"it raises {type(problem).__name__}: {problem.message}") from None


@dataclass(frozen=True, eq=False)
class Object:
    """An object that the guards read at each call, into the variable `source`. Only its type is fixed."""

    value: Any
    source: str
    name: str


class Flavour(enum.IntEnum):
    """The kinds of number. An operation gives the highest kind among its operands."""

    PYTHON = 0
    NUMPY = 1
    CUPY = 2


@dataclass(frozen=True)
class Number:
    """A number that only the running program knows. `flavour` holds one of `flavours`."""

    atom: Atom
    flavour: Atom
    flavours: frozenset[Flavour]

    @property
    def dtype(self) -> DType:
        return self.atom.dtype


@dataclass(frozen=True)
class Mixed:
    """A number whose type depends on the data, as that of `max(0, x)` does: `high if is_high else low`.

    The type of `high` has the higher rank.
    """

    is_high: Number
    low: Number
    high: Number

    @property
    def parts(self) -> tuple[Number, Number, Number]:
        return self.is_high, self.low, self.high


@dataclass(frozen=True)
class Array:
    """An array itself, or else a view of it. It is lost once its slot has another `version`."""

    view: View
    version: int = 0
    is_whole: bool = True


@dataclass(frozen=True)
class Complex:
    """A complex value, whose parts are two `Array`s, two `Selection`s or two `Number`s."""

    real: Any
    imag: Any
    is_whole: bool = True

    @property
    def parts(self) -> tuple[Any, Any]:
        return self.real, self.imag


class Moment(NamedTuple):
    """A place in a capture: after so many of a block's steps, and so many writes."""

    block: list[Any]
    steps: int
    array_writes: int


@dataclass(frozen=True, eq=False)
class Mask:
    """A copy of the truths with which an array was indexed. The other fields show that two masks are equal.

    `source` names the array that was copied and its content then, and `formula` is what made that array.
    """

    array: Array
    source: tuple[object, View | None]
    formula: Expr
    moment: Moment


@dataclass(frozen=True, eq=False)
class Selection:
    """What a mask picks from `data`, whose axes from `axis` on are the mask's. See selections.py.

    If it is a view of another selection, Python makes it by calling `made_by`.
    """

    data: Array
    mask: Mask
    axis: int
    made_by: "BoundFunction | None" = None

    @property
    def is_slice(self) -> bool:
        """Whether it stems from a slice whose length changes. Its `data` may then be a view."""
        return self.mask.source[1] is None


@dataclass(frozen=True, eq=False)
class TracedSlice:
    """A slice in the key of an array, whose ends may be tracers."""

    start: Value
    stop: Value
    step: int | None


@dataclass(frozen=True, eq=False)
class ArrayIterator:
    """`function(*operands)`: an `iter`, `reversed`, `enumerate` or `zip` that goes through arrays."""

    function: Any
    operands: tuple[Value, ...]
    count: int


@dataclass(frozen=True, eq=False)
class FlatIterator:
    """`array.flat`, which can only be indexed."""

    array: Array


@dataclass(frozen=True, eq=False)
class NewContainer:
    """A list or dict that the captured code has made. Its content is in the store."""

    kind: type
    is_made_in_loop: bool


@dataclass(frozen=True)
class Method:
    """A method of an array, a number or a container."""

    owner: Value
    name: str


@dataclass(frozen=True)
class BoundFunction:
    """A function with some of its arguments."""

    function: Value
    arguments: tuple[Value, ...]
    keywords: tuple[tuple[str, Value], ...] = ()


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that the captured code has defined, in `frame`."""

    definition: Any
    frame: Any
    places: dict[str, Any]
    defaults: dict[str, Value]
    token: object = field(default_factory=object)
    """Stands for it where it would keep the capture's objects alive."""


@dataclass(frozen=True)
class TracedRange:
    """A `range`, whose ends may be tracers."""

    start: Value
    stop: Value
    step: int


@dataclass(frozen=True, eq=False)
class TracedIterator:
    """An iterator over known values. It may only be used where it is made, so it is never half spent."""

    values: tuple[Value, ...]
    may_fail: bool = False
    """Computing the values may stop the program, so all of them must be asked for."""
    dict_of_keys: Value = None
    """For `d.keys()`, that dict."""


@dataclass(frozen=True, eq=False)
class Relay:
    """A generator that only passes on what `source` gives. Like an iterator, it cannot be kept."""

    source: Value


@dataclass(frozen=True, eq=False)
class Ephemeral:
    """The base of what the captured code makes, and cannot leave to Python. `statement` is the guards'."""

    name: str
    statement: int


@dataclass(frozen=True, eq=False)
class AnyException(Ephemeral):
    """What `__exit__` is given on trial: a class, an exception or a traceback, known only not to be None."""


@dataclass(frozen=True, eq=False)
class NewClass(Ephemeral):
    """A class that the captured code has defined. It has only methods."""

    methods: dict[str, Closure]


@dataclass(frozen=True, eq=False)
class Instance(Ephemeral):
    """An object that the captured code has made. Its attributes are the items of `namespace`."""

    kind: type | NewClass
    namespace: NewContainer


@dataclass(frozen=True, eq=False)
class GeneratorManager(Ephemeral):
    """What a function under `contextlib.contextmanager` returns: its `frame`, which has yet to start."""

    frame: Any


@dataclass(frozen=True, eq=False)
class Suppressor(Ephemeral):
    """`contextlib.suppress(*kinds)`, or with no kinds `contextlib.nullcontext(target)`."""

    kinds: tuple[type[BaseException], ...] = ()
    target: Value = None


@dataclass(frozen=True)
class Lost:
    """What a place holds if the paths that lead here leave different things in it."""


class ProgramHandle:
    """The base of a program. Within another, it is just its function."""

    __wrapped__: Any


LOST = Lost()
TRACERS = (
    *(Object, Number, Mixed, Array, Complex, NewContainer, TracedRange, TracedIterator, Lost),
    *(Method, BoundFunction, Closure, Relay, Ephemeral, Selection, TracedSlice, ArrayIterator, FlatIterator),
)


class Kind(enum.Enum):
    ITEM = enum.auto()
    ATTRIBUTE = enum.auto()
    LOCAL = enum.auto()
    """Of an inlined call."""
    CONTENT = enum.auto()
    VERSION = enum.auto()
    TIMED_CALL = enum.auto()
    """Holds the number of the latest call that was given an `exec_info`. See timing.py."""

    __hash__ = object.__hash__  # an enum's own is written in Python, and each `Location` asks for it


_OUTSIDE = Kind.ITEM, Kind.ATTRIBUTE


class Location(NamedTuple):
    """Where a value can be kept. Items and attributes exist outside the program too."""

    kind: Kind
    owner: Any
    key: Any = None

    @property
    def is_outside(self) -> bool:
        return self.kind in _OUTSIDE


Store = dict[Location, Value]
NO_CALL = -1
"""What a `TIMED_CALL` holds at the start."""


def interleaved(pairs: Array) -> Complex:
    """The complex array whose parts lie along the last axis of a whole real one."""
    *leading, _ = pairs.view.dims
    real, imag = (View(pairs.view.slot, (*leading, Dim(part)), pairs.view.shape[:-1]) for part in (0, 1))
    return Complex(Array(real, is_whole=False), Array(imag, is_whole=False))


def held_by(value: Value, store: Store) -> Iterator[Value]:
    """The value and all in it: a complex one's parts, and the items of tuples, lists and dicts."""
    pending, seen = [value], set[NewContainer]()
    while pending:
        yield (value := pending.pop())
        if isinstance(value, NewContainer) and value not in seen:
            seen.add(value)
            pending.append(store.get(Location(Kind.CONTENT, value)))
        elif isinstance(value, Complex) or type(value) is tuple:
            pending += value.parts if isinstance(value, Complex) else value


def is_same(first: Value, second: Value) -> bool:
    """Whether two tracers or constants are sure to stand for the same value."""
    if first is second or type(first) is not type(second):
        return first is second
    if type(first) is tuple:
        return len(first) == len(second) and all(map(is_same, first, second))
    return first == second if isinstance(first, TRACERS) else repr(first) == repr(second) and first == second
