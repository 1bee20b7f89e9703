"""Writes the steps of a derived program: arithmetic, loops, and sums of arrays."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.compiler.pipeline import fingerprint
from stencilgen.derivatives import rules
from stencilgen.ir import build, views
from stencilgen.ir.elementwise import RESULT, elementwise
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    Access,
    Assign,
    Block,
    Call,
    Expr,
    Field,
    I,
    J,
    Literal,
    Order,
    Scalar,
    Stencil,
)
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.program import (
    Atom,
    Branch,
    Collect,
    Compute,
    Copy,
    Leave,
    ProgramBuffer,
    Reduce,
    Repeat,
    Routine,
    Run,
    Step,
    View,
)
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture.numbers.terms import Term
from stencilgen.programs.distribution import keeps_columns

Formula = Callable[..., Term]


@dataclass(frozen=True)
class Allocator:
    """Gives out the slots and the variables of a program. `buffers` grows as it does."""

    buffers: Sequence[ProgramBuffer]
    add_buffer: Callable[[str, DType, tuple[int, ...], tuple[int, ...], bool], int]
    variable: Callable[[str, DType], Scalar]
    device: Callable[[], Device]
    is_field: Callable[[int], bool]
    """Whether a slot holds a grid's field."""

    def has_columns(self, view: View) -> bool:
        """Whether a new array that goes with a view must be a grid's field."""
        return self.is_field(view.slot) and keeps_columns(view)

    def whole(self, slot: int) -> View:
        return views.whole(slot, self.buffers[slot].shape)

    def dense(
        self, name: str, dtype: DType, shape: tuple[int, ...], strides: Sequence[int], is_field: bool = False
    ) -> View:
        """A new array without gaps, whose axes are in the order of these strides."""
        order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
        return self.whole(self.add_buffer(name, dtype, shape, views.dense_strides(shape, order), is_field))

    def like(self, view: View, name: str) -> View:
        """A new array with the type, the shape and the order of a view. `name` has a place for its name."""
        buffer = self.buffers[view.slot]
        # An axis that the view adds goes outermost.
        strides = [stride or buffer.bytes for stride in views.strides_of(view, buffer)]
        return self.dense(name.format(buffer.name), buffer.dtype, view.shape, strides, self.has_columns(view))


@dataclass
class StepWriter:
    """Appends steps to `steps`. They belong to the line in `span`."""

    allocator: Allocator
    span: Span | None = None
    steps: list[Step] = field(default_factory=list)

    def emit(self, *steps: Step) -> None:
        self.steps += steps

    def dtype_of(self, view: View) -> DType:
        return self.allocator.buffers[view.slot].dtype

    def atom(self, value: Expr | Term) -> Atom:
        """Computes an expression of variables, one operation at a time."""

        @functools.cache
        def computed(expr: Expr) -> Atom:
            if isinstance(expr, Literal | Scalar):
                return expr
            assert isinstance(expr, Call)
            if expr.op is Op.IF_SEEDED:  # which the plan machine lacks
                seed, share = map(Term, expr.args)
                return computed(rules.if_seeded(seed, share, share).expr)
            operation = Call(expr.op, tuple(map(computed, expr.args)), expr.dtype)
            self.emit(
                Compute(result := self.allocator.variable("value", expr.dtype), operation, span=self.span)
            )
            return result

        return computed(value.expr if isinstance(value, Term) else value)

    def set(self, variable: Scalar, value: Expr | Term | float) -> Scalar:
        is_number = isinstance(value, int | float)
        atom = build.literal(value, variable.dtype) if is_number else self.atom(value)  # type: ignore[arg-type]
        self.emit(Compute(variable, atom, span=self.span))
        return variable

    def increase(self, variable: Scalar, amount: Atom) -> None:
        self.set(variable, Term(variable) + Term(amount))

    def variable(self, like: str, value: Expr | Term | int) -> Scalar:
        """A new variable with this value."""
        dtype = DType.INT64 if isinstance(value, int) else value.dtype
        return self.set(self.allocator.variable(like, dtype), value)

    @contextlib.contextmanager
    def _nested(self, make: Callable[[tuple[Step, ...]], Step]) -> Iterator[None]:
        outer, self.steps = self.steps, []
        yield
        outer.append(make(tuple(self.steps)))
        self.steps = outer

    def when(self, condition: Term) -> contextlib.AbstractContextManager[None]:
        test = self.atom(condition)
        return self._nested(lambda body: Branch(test, body, span=self.span))

    def either(self, condition: Term, write: Callable[[bool], None]) -> None:
        """Writes a branch. `write` is called for each arm, with the truth that holds there."""
        test, outer, arms = self.atom(condition), self.steps, []
        for truth in (True, False):
            self.steps = []
            write(truth)
            arms.append(tuple(self.steps))
        self.steps = outer
        self.emit(Branch(test, arms[0], arms[1], span=self.span))

    def repeat(self, trips: Atom | None) -> contextlib.AbstractContextManager[None]:
        return self._nested(lambda body: Repeat(trips, body, span=self.span))

    def leave_if(self, condition: Term) -> None:
        with self.when(condition):
            self.emit(Leave(span=self.span))

    def copy(self, target: View, source: View | Atom) -> None:
        if target.size:
            self.emit(Copy(target, source, span=self.span))

    def clear(self, target: View) -> None:
        self.copy(target, build.literal(0, self.dtype_of(target)))

    def reduce(self, op: Op, source: View) -> Scalar:
        result = self.allocator.variable("total", self.dtype_of(source))
        self.emit(Reduce(result, op, source, span=self.span))
        return result

    def collect(self, op: Op, field: View, axes: Sequence[int]) -> View:
        """Reduces a grid's field along I, J or both, into a new ordinary array."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(field.shape))
        dtype = self.dtype_of(field)
        result = self.allocator.dense("collected", dtype, shape, range(len(shape), 0, -1))
        self.emit(Collect(views.broadcast(result, field.shape), field, op=op, dtype=dtype, span=self.span))
        return result

    def store(
        self, name: str, target: View, formula: Formula, *operands: View | Atom, adds: bool = False
    ) -> None:
        """Sets each element of a view to a formula of operands with its shape, or with `adds` adds that."""
        dtype = self.dtype_of(target)
        inputs = tuple(
            Field(f"a{n}", self.dtype_of(each)) if isinstance(each, View) else Scalar(f"a{n}", each.dtype)
            for n, each in enumerate(operands)
        )
        routine = _pointwise(name, formula, inputs, dtype, adds)
        scalars = {f"a{n}": each for n, each in enumerate(operands) if not isinstance(each, View)}
        arrays = {f"a{n}": each for n, each in enumerate(operands) if isinstance(each, View)} | {
            RESULT: target
        }
        for part in _in_three_dimensions(arrays, target.shape):
            i, j, k = part[RESULT].shape
            located = {name: (view, (0, 0, 0)) for name, view in part.items()}
            self.emit(make_run(routine, (i, j, k), located, scalars, self.span))

    def add(self, target: View, source: View | Atom) -> None:
        """`target += source`. Along an axis on which the target repeats, the source is summed."""
        followed = {dim.axis for dim in target.dims}
        repeats = [axis for axis, size in enumerate(target.shape) if size > 1 and axis not in followed]
        if not (repeats and target.size):
            self.store("add", target, _same, source, adds=True)
            return
        assert isinstance(source, View)
        if all(size == 1 or axis in repeats for axis, size in enumerate(target.shape)):
            self.add(views.rearranged(target, ()), self.reduce(Op.ADD, source))
            return
        if repeats[0] <= J and self.allocator.has_columns(source) and min(source.shape[:2]) > 1:
            sums = self.collect(Op.ADD, source, [axis for axis in repeats if axis <= J])
            self.add(target._replace(shape=sums.shape), sums)
            return
        axis = repeats[0]
        others = [other for other in range(len(target.shape)) if other != axis]
        rest = views.rearranged(target, others)
        if len(repeats) == 1:
            self._add_along(rest, views.rearranged(source, [*others, axis]))
            return
        self.clear(sums := self.allocator.like(views.rearranged(source, others), "{}_sums"))
        self._add_along(sums, views.rearranged(source, [*others, axis]))
        self.add(rest, sums)

    def _add_along(self, target: View, source: View) -> None:
        """Adds to the target the source's sums along its last axis."""
        routine, depth = _column_sum(self.dtype_of(target)), source.shape[-1]
        kept = sorted(_longest(target.shape, 2))
        for chosen in _slices(target.shape, kept):
            sums, terms = views.select(target, chosen), views.select(source, [*chosen, range(depth)])
            columns: list[int | None] = [*range(len(kept)), None, None][:2]
            sums, terms = views.rearranged(sums, columns), views.rearranged(terms, [*columns, len(kept)])
            located = {"terms": (terms, (0, 0, 0)), RESULT: (sums, (0, 0))}
            self.emit(make_run(routine, (sums.shape[I], sums.shape[J], depth), located, {}, self.span))


def with_stencil(routine: Routine, stencil: Stencil) -> Routine:
    """The routine for a stencil that is derived from this one's, with the same rules of arithmetic."""
    return replace(routine, key=fingerprint(stencil), stencil=stencil)


def as_addition(run: Run) -> tuple[View, View] | None:
    """The target and the source, if this is the `add` of one array to another of its type."""
    arrays, dtype = {each.field.name: each.view for each in run.operands}, run.operands[0].field.dtype
    is_one = run.routine.key == _pointwise("add", _same, (Field("a0", dtype),), dtype, True).key
    return (arrays[RESULT], arrays["a0"]) if is_one else None


def _same(value: Term) -> Term:
    return value


def _longest(shape: tuple[int, ...], count: int) -> list[int]:
    return sorted(range(len(shape)), key=lambda axis: -shape[axis])[:count]


def _slices(shape: tuple[int, ...], kept: Sequence[int]) -> Iterable[Sequence[range | int]]:
    """What to select of an array to go through it with only the `kept` axes."""
    choices = ([range(size)] if axis in kept else range(size) for axis, size in enumerate(shape))
    return itertools.product(*choices) if all(shape) else ()


def _in_three_dimensions(arrays: dict[str, View], shape: tuple[int, ...]) -> Iterator[dict[str, View]]:
    """Views of one shape, in parts that stencils can take."""
    kept = sorted(_longest(shape, 3))
    axes: list[int | None] = [*range(len(kept)), None, None, None][:3]
    for chosen in _slices(shape, kept):
        yield {name: views.rearranged(views.select(view, chosen), axes) for name, view in arrays.items()}


@functools.lru_cache(maxsize=256)
def _pointwise(
    name: str, formula: Formula, inputs: tuple[Field | Scalar, ...], dtype: DType, adds: bool
) -> Routine:
    def value(*operands: Expr) -> Expr:
        result = formula(*map(Term, operands)).astype(dtype)
        return (Term(Access(RESULT, dtype)) + result if adds else result).expr

    return replace(elementwise(name, inputs, value, dtype), is_array_operation=True)


@functools.cache
def _column_sum(dtype: DType) -> Routine:
    total = Access(RESULT, dtype)
    add = Assign(total, build.binary(Op.ADD, total, Access("terms", dtype)))
    parameters = Field("terms", dtype), Field(RESULT, dtype, (I, J))
    stencil = Stencil("add_up", parameters, (), (Block(Order.FORWARD, ALL_LEVELS, (add,)),))
    return Routine(format_stencil(stencil), False, stencil, is_array_operation=True)
