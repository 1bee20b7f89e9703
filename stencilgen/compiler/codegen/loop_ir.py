"""The loop IR: what one worker of a kernel does, as loops, addresses, vector lanes and masks."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from stencilgen.ir.nodes import Node
from stencilgen.ir.types import DType, Op

Type = DType | str
"""The type of a stencil's value, or else one that C++ names."""
INDEX = "Index"
"""The integer type of a kernel's bounds and addresses."""
INFERRED = "auto"


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopExpr:
    """A value. One that `varies` differs between the lanes of a vector; if it is a bool, it is a mask.

    Python's operators build arithmetic on indices, and tests of them.
    """

    type: Type = INDEX
    varies: bool = False

    def __add__(self, other: "LoopExpr | int") -> "LoopExpr":
        match self, index(other):
            case Constant(a), Constant(b):
                return Constant(a + b)
            case (Constant(0), term) | (term, Constant(0)):
                return term
            case Infix("+", term, Constant(a)), Constant(b):
                return term + Constant(a + b)
        return infix("+", self, other)

    def __sub__(self, other: "LoopExpr | int") -> "LoopExpr":
        subtrahend = index(other)
        if isinstance(subtrahend, Constant):
            return self + Constant(-subtrahend.value)
        return infix("-", self, subtrahend)

    def __mul__(self, other: "LoopExpr | int") -> "LoopExpr":
        match self, index(other):
            case (Constant(0), _) | (_, Constant(0)):
                return ZERO
            case (Constant(1), factor) | (factor, Constant(1)):
                return factor
        return infix("*", self, other)

    def __floordiv__(self, other: "LoopExpr | int") -> "LoopExpr":
        return infix("/", self, other)

    def __mod__(self, other: "LoopExpr | int") -> "LoopExpr":
        return infix("%", self, other)

    def __lt__(self, other: "LoopExpr | int") -> "LoopExpr":
        return infix("<", self, other, DType.BOOL)

    def __ge__(self, other: "LoopExpr | int") -> "LoopExpr":
        return infix(">=", self, other, DType.BOOL)

    def __gt__(self, other: "LoopExpr | int") -> "LoopExpr":
        return infix(">", self, other, DType.BOOL)

    def __and__(self, other: "LoopExpr") -> "LoopExpr":
        return infix("&&", self, other, DType.BOOL)

    def __or__(self, other: "LoopExpr") -> "LoopExpr":
        return infix("||", self, other, DType.BOOL)


@dataclass(frozen=True, slots=True)
class Constant(LoopExpr):
    value: bool | int | float


@dataclass(frozen=True, slots=True)
class Variable(LoopExpr):
    name: str


@dataclass(frozen=True, slots=True)
class Infix(LoopExpr):
    """Arithmetic on indices or pointers, or a test of them. Unlike a stencil's, it never overflows."""

    symbol: str
    left: LoopExpr
    right: LoopExpr


@dataclass(frozen=True, slots=True)
class Apply(LoopExpr):
    """One of a stencil's operators. With a mask in `needed`, only those lanes' results are used."""

    op: Op
    args: tuple[LoopExpr, ...]
    needed: LoopExpr | None = None


@dataclass(frozen=True, slots=True)
class Convert(LoopExpr):
    """An index or a pointer as another `type`."""

    value: LoopExpr


@dataclass(frozen=True, slots=True)
class Intrinsic(LoopExpr):
    """A call of a function in our headers, or of a method of `owner`. Without `args`, a member of it."""

    name: str
    args: tuple[LoopExpr, ...] | None = ()
    owner: LoopExpr | None = None


@dataclass(frozen=True, slots=True)
class Element(LoopExpr):
    """`array[offset]`."""

    array: LoopExpr
    offset: LoopExpr


@dataclass(frozen=True, slots=True)
class Elements(LoopExpr):
    """An element for each lane: lane n has `first[n * stride]`, moved on by `indices[n] * index_stride`."""

    first: Element
    stride: LoopExpr
    indices: LoopExpr | None = None
    index_stride: LoopExpr = field(default=Constant(1))


@dataclass(frozen=True, slots=True)
class Define(Node):
    """A variable that never changes."""

    variable: Variable
    value: LoopExpr


@dataclass(frozen=True, slots=True)
class Declare(Node):
    """A variable that may change, or an array of `count` of them. It starts as `value`, or else as zero."""

    variable: Variable
    value: LoopExpr | None = None
    count: int | None = None


@dataclass(frozen=True, slots=True)
class Write(Node):
    """Sets a variable, or stores to memory. A vector goes only to the lanes in `mask`, if there is one.

    It bypasses the cache if `streams` is true.
    """

    target: LoopExpr
    value: LoopExpr
    mask: LoopExpr | None = None
    streams: LoopExpr | None = None


@dataclass(frozen=True, slots=True)
class Prefetch(Node):
    element: Element


@dataclass(frozen=True, slots=True)
class Barrier(Node):
    """The threads of a GPU's block wait for each other."""


@dataclass(frozen=True, slots=True)
class Jump(Node):
    """`break`, `continue` or `return`."""

    keyword: str


@dataclass(frozen=True, slots=True)
class Compound(Node):
    """A statement with a body. By itself it is a scope, and with `is_outlined` a function of its own."""

    body: tuple["LoopStmt", ...] = field(default=(), kw_only=True)
    is_outlined: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class IfElse(Compound):
    """The variables in `given` have one type, and last as long as the statement."""

    condition: LoopExpr
    given: tuple[Define, ...] = ()
    otherwise: tuple["LoopStmt", ...] = ()


@dataclass(frozen=True, slots=True)
class WhileLoop(Compound):
    condition: LoopExpr


@dataclass(frozen=True, slots=True)
class ForLoop(Compound):
    """Counts from `start` while `condition` holds. `unrolls` may overrule the C++ compiler."""

    counter: Variable
    start: LoopExpr
    condition: LoopExpr
    step: LoopExpr = field(default=Constant(1))
    unrolls: bool | None = None


@dataclass(frozen=True, slots=True)
class VectorLoop(Compound):
    """Runs its body on a vector of points at a time, of which `counter` is the first.

    A vector has the lanes that `vector_bytes`, or the processor, allows for elements of `element_bytes`.
    `setup` runs once before. Unless `strict`, library functions take whole vectors. `shift` is the
    number of lanes by which vectors may move to be aligned, if the body can run twice on a point.
    """

    counter: Variable
    start: LoopExpr
    stop: LoopExpr
    setup: tuple["LoopStmt", ...]
    element_bytes: int
    vector_bytes: int
    unroll: int
    strict: bool
    shift: LoopExpr | None = None


@dataclass(frozen=True, slots=True)
class Speculation(Compound):
    """In a full vector, `fast` runs in place of the body. After a `Bail`, the body runs all the same."""

    fast: tuple["LoopStmt", ...]


@dataclass(frozen=True, slots=True)
class Bail(Node):
    condition: LoopExpr


LoopStmt = Define | Declare | Write | Prefetch | Barrier | Jump | Bail | Compound | Intrinsic


@dataclass(frozen=True, slots=True)
class Procedure(Node):
    """A kernel's function. `arguments` are the caller's C++ for its first parameters."""

    name: str
    index_type: str
    parameters: tuple[Variable, ...]
    arguments: tuple[str, ...]
    body: tuple[LoopStmt, ...]


ZERO, ONE = Constant(0), Constant(1)
TRUE, FALSE = Constant(True, type=DType.BOOL), Constant(False, type=DType.BOOL)
WIDTH = Variable("W")
"""The lanes in a vector."""
LANES = Variable("lanes", type=INFERRED)
"""Those of them that are in use: all, or their number at the end of a row."""


def index(value: LoopExpr | int) -> LoopExpr:
    return Constant(value) if isinstance(value, int) else value


def infix(symbol: str, left: LoopExpr, right: LoopExpr | int, result: Type = INDEX) -> Infix:
    right = index(right)
    return Infix(symbol, left, right, type=result, varies=left.varies or right.varies)


def apply(op: Op, *args: LoopExpr, result: Type | None = None, needed: LoopExpr | None = None) -> LoopExpr:
    """An operator on `args`, by default with the type of the last. It folds where shadows are constant."""
    match op, args:
        case Op.SELECT, (Constant(holds), then, otherwise):
            return then if holds else otherwise
        case Op.AND | Op.OR, (Constant(holds) as known, other) | (other, Constant(holds) as known):
            return other if holds == (op is Op.AND) else known
        case Op.NOT, (Constant(holds),):
            return FALSE if holds else TRUE
        case Op.NE, (Constant(int(a)), Constant(int(b))):
            return FALSE if a == b else TRUE
        case Op.MAX, (Constant(int(a)) as first, Constant(int(b)) as second):
            return first if a >= b else second
        case Op.SELECT, (_, Constant(int(a)) as same, Constant(int(b))) if a == b:
            return same
    varies = any(arg.varies for arg in args)
    return Apply(op, args, needed, type=args[-1].type if result is None else result, varies=varies)


def intrinsic(name: str, *args: LoopExpr | int, result: Type = INDEX) -> Intrinsic:
    """A function that works lane by lane."""
    operands = tuple(map(index, args))
    return Intrinsic(name, operands, type=result, varies=any(each.varies for each in operands))


def any_lane(mask: LoopExpr) -> LoopExpr:
    return Intrinsic("any", (mask,), type=DType.BOOL) if mask.varies else mask


class BodyBuilder:
    """Collects statements, each into the innermost one that is open."""

    def __init__(self) -> None:
        self.statements: list[LoopStmt] = []

    def add(self, *statements: LoopStmt) -> None:
        self.statements += statements

    def define(self, variable: Variable, value: LoopExpr) -> Variable:
        self.add(Define(variable, value))
        return variable

    @contextlib.contextmanager
    def apart(self) -> Iterator[list[LoopStmt]]:
        """What is added meanwhile goes to the list that this gives."""
        outer, self.statements = self.statements, []
        yield self.statements
        self.statements = outer

    @contextlib.contextmanager
    def inside(self, compound: Compound) -> Iterator[None]:
        """What is added meanwhile becomes the body of `compound`."""
        with self.apart() as body:
            yield
        self.add(replace(compound, body=tuple(body)))
