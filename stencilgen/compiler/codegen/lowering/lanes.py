"""Lowers statements for a vector of points at a time, with masks for branches and loops.

A value that is the same in all lanes stays a scalar. Every value is a constant of its own, so one that has
been loaded or assigned is simply remembered.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencilgen.compiler.analysis.cost import holds_expensive, is_expensive
from stencilgen.compiler.codegen.loop_ir import (
    LANES,
    ONE,
    TRUE,
    ZERO,
    BodyBuilder,
    Constant,
    Convert,
    Declare,
    Define,
    Elements,
    IfElse,
    Intrinsic,
    Jump,
    LoopExpr,
    Variable,
    WhileLoop,
    Write,
    any_lane,
    apply,
    intrinsic,
)
from stencilgen.compiler.codegen.lowering import bounds
from stencilgen.compiler.codegen.lowering.division import by_reciprocal
from stencilgen.compiler.codegen.lowering.parameters import MAILBOX, Parameters
from stencilgen.compiler.codegen.lowering.points import (
    Memory,
    PointLowering,
    any_of,
    as_guarded,
    region_tests,
    run_time_subscripts,
    strays,
)
from stencilgen.compiler.codegen.lowering.row_subscripts import RowSubscripts
from stencilgen.compiler.codegen.lowering.uniformity import carried_values, is_uniform, uniform_names
from stencilgen.ir.faults import is_report
from stencilgen.ir.nearby import parts_of
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Call,
    Expr,
    I,
    If,
    J,
    K,
    Level,
    Region,
    Stmt,
    While,
    source_name,
)
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import reads, written
from stencilgen.ir.types import DType, Op

Mask = LoopExpr | None
"""The lanes that something is done for; None stands for all."""
_IN_USE = Intrinsic("in_use<Mask>", (LANES,), type=DType.BOOL, varies=True)


@dataclass(frozen=True)
class VectorRow:
    """One row of points along `axis`. What need be done only once for it goes to `setup`."""

    parameters: Parameters
    memory: Memory
    axis: int
    registers: frozenset[str]
    streams: Mapping[str, LoopExpr]
    """The flags that let outputs bypass the cache."""
    setup: BodyBuilder


class Subscript(NamedTuple):
    """The sum of a part that all lanes share, and one that varies."""

    shared: LoopExpr
    varying: LoopExpr | None


def both(first: Mask, second: LoopExpr) -> LoopExpr:
    return second if first is None else apply(Op.AND, first, second)


class LaneLowering:
    """Lowers statements of a row into `out`."""

    def __init__(self, row: VectorRow, out: BodyBuilder) -> None:
        self.row = row
        self.out = out
        self.parameters = row.parameters
        self.names = row.parameters.names
        self.mask: Mask = None
        """The lanes in which the current statement runs."""
        self._scalars = PointLowering(row.parameters, row.memory, out)
        self._known: dict[str, dict[Access, LoopExpr]] = {}
        self._gathered: dict[Access, LoopExpr] = {}
        self.carried: dict[str, Variable] = {}
        """The variables that hold what the enclosing loop or branch changes."""
        self.subscripts = RowSubscripts(bounds.POINT[row.axis], self.names, row.setup)

    def statements(self, body: Iterable[Stmt]) -> None:
        for stmt in body:
            if isinstance(stmt, Assign):
                self.assign(stmt)
                continue
            with self._carrying(stmt):
                match stmt:
                    case While():
                        self.loop(stmt)
                    case If(condition, then, otherwise):
                        self._branch(self.expression(condition, self.mask), then, otherwise)
                    case _:
                        assert isinstance(stmt, Region), "no loop holds an unmasked statement"
                        self._branch(self._inside(stmt), stmt.body, ())

    def assign(self, stmt: Assign) -> None:
        target, mask = stmt.target, self.mask
        if is_report(target.name):
            number = self.expression(stmt.value, mask)
            if mask:
                number = apply(Op.SELECT, mask, number, Constant(0, type=target.dtype))
            self.out.add(Intrinsic("report", (MAILBOX, self._in_each_lane(number), LANES)))
            return
        is_in_memory = target.name not in self.row.registers and target.name not in self.carried
        guarded = as_guarded(stmt) if is_in_memory else None
        guard = self.expression(guarded[0], mask) if guarded else None
        if not target.is_static:
            mask = both(mask, guard) if guard else mask
            self.scatter(target, self.expression(guarded[1] if guarded else stmt.value, mask), mask)
            self._forget({target.name})
            return
        value, variable = self.expression(stmt.value, mask), self.carried.get(target.name)
        if variable and mask and target.dtype.is_int:  # an index should be valid in every lane
            value, mask = apply(Op.SELECT, mask, value, variable), None
        value = self.bind(source_name(target.name), value, stmt.span)
        self._forget({target.name})
        self._known[target.name] = {target: value}
        if variable:
            self.out.add(Write(variable, apply(Op.SELECT, mask, value, variable) if mask else value))
        elif is_in_memory:
            store = self.store(target, value, mask)
            # The C++ compiler then moves all that feeds the store under the test too.
            self.out.add(IfElse(guard, body=(store,)) if guard and not guard.varies else store)

    def loop(self, stmt: While) -> None:
        """Goes on until no lane does."""
        self._forget(written([stmt]))
        active = None
        if self.mask or not is_uniform(stmt.condition, self._is_uniform):
            active = Variable(self.names.fresh("active"), type=DType.BOOL, varies=True)
            self.out.add(Declare(active, both(self.mask, _IN_USE)))
        with self.out.inside(WhileLoop(TRUE)), self.scope(stmt.body, active):
            goes_on = self.bind("goes_on", both(active, self.expression(stmt.condition, active)))
            self.out.add(IfElse(apply(Op.NOT, any_lane(goes_on)), body=(Jump("break"),)))
            if active:
                self.out.add(Write(active, goes_on))
                self.mask = goes_on
            self.statements(stmt.body)

    def expression(self, expr: Expr, needed: Mask) -> LoopExpr:
        """Outside the lanes that are `needed`, the value is unspecified."""
        match expr:
            case Call(Op.STRAYS, (Access() as access,)):
                return self.strays(access, needed)
            case Call(Op.NEARBY):
                return self._nearby(expr, needed)
            case Call(Op.SELECT):
                return self._select(expr, needed)
            case Call():
                return self._call(expr, needed)
            case Access() if not expr.is_static and holds_expensive(expr):
                return self.load(expr, needed)  # its subscript is right only in the lanes needed
            case Access(name):
                known = self._known.setdefault(name, {}) if expr.is_static else self._gathered
                if expr not in known:
                    known[expr] = self.load(expr, needed)
                return known[expr]
            case Level():
                return self._coordinate(expr.axis, expr.dtype)
        value = self._scalars.expression(expr)
        self.subscripts.given.add(value)
        return value

    def load(self, access: Access, needed: Mask) -> LoopExpr:
        if variable := self.carried.get(access.name):
            return self.bind(source_name(access.name), variable)
        if access.name in self.row.registers:  # read before any assignment
            return Constant(0.0 if access.dtype.is_float else 0, type=access.dtype)
        place = self._place(access, needed)
        if isinstance(place, Elements) and place.indices:
            return self._gather(_label(access), place, place.indices)
        if place.varies:
            return self.bind(_label(access), place)
        if not access.is_static:
            return place
        return self.row.setup.define(Variable(self.names.fresh(_label(access)), type=access.dtype), place)

    def _gather(self, label: str, place: Elements, indices: LoopExpr) -> LoopExpr:
        """Loads at run-time subscripts, in one piece where they can be seen to be consecutive."""
        run = self.subscripts.consecutive(indices)
        if run is None:
            return self.bind(label, place)
        first = replace(place.first, offset=place.first.offset + run.first * place.index_stride)
        in_one_piece = Elements(first, place.stride + place.index_stride, type=place.type, varies=True)
        value = Variable(self.names.fresh(label), type=place.type, varies=True)
        self.out.add(Declare(value, Convert(ZERO, type=place.type)))
        self.out.add(IfElse(run.test, body=(Write(value, in_one_piece),), otherwise=(Write(value, place),)))
        return value

    def subscript(self, index: Expr, limits: bounds.Ends, needed: Mask) -> Subscript:
        """A run-time subscript that is safe to use in every lane."""
        value = intrinsic("clamp", self.expression(index, needed), *limits, result=DType.INT64)
        return Subscript(ZERO, value) if value.varies else Subscript(self.subscripts.before_row(value), None)

    def strays(self, access: Access, needed: Mask) -> LoopExpr:
        subscripts = run_time_subscripts(access).items()
        return any_of(
            strays(self.expression(at, needed), self.parameters.limits(access, n)) for n, at in subscripts
        )

    def forget_all(self) -> None:
        """Drops the remembered values, whose constants have gone out of scope."""
        self._known, self._gathered = {}, {}

    def _forget(self, names: set[str]) -> None:
        """Drops the remembered values that depend on these fields."""
        for name in names:
            self._known.pop(name, None)
        self._gathered = {
            access: value
            for access, value in self._gathered.items()
            if not any(read.name in names for read in reads(access))
        }

    @contextlib.contextmanager
    def scope(self, body: Iterable[Stmt], mask: Mask) -> Iterator[None]:
        """What is learned in the body of a loop or a branch holds only there."""
        known = {name: dict(values) for name, values in self._known.items()}
        outer = known, dict(self._gathered), self.mask
        self.mask = mask
        yield
        self._known, self._gathered, self.mask = outer
        self._forget(written(body))

    @contextlib.contextmanager
    def _carrying(self, stmt: Stmt) -> Iterator[None]:
        """Holds what a loop or a branch changes in variables, and stores that afterwards."""
        mask = self.mask
        accesses = [each for each in carried_values(stmt) if each.name not in self.carried]
        initial = {access: self.expression(access, mask) for access in accesses}
        candidates = {access.name for access, value in initial.items() if not value.varies and not mask}
        uniform = uniform_names(stmt, candidates, self._is_uniform)
        for access, value in initial.items():
            self.hold(access, value, access.name not in uniform, stmt)
        yield
        for access in accesses:
            value = self.final_value(self.carried.pop(access.name))
            self._known[access.name] = {access: value}
            if access.name not in self.row.registers:
                self.out.add(self.store(access, value, mask))

    def hold(self, access: Access, value: LoopExpr, varies: bool, stmt: Stmt) -> None:
        """Starts to carry a value through `stmt`."""
        variable = Variable(self.names.fresh(source_name(access.name)), type=access.dtype, varies=varies)
        self.carried[access.name] = variable
        self.out.add(Declare(variable, value))

    def final_value(self, variable: Variable) -> LoopExpr:
        """What a carried variable holds after its loop or branch."""
        return variable

    def _is_uniform(self, leaf: Access | Level) -> bool:
        if isinstance(leaf, Level):
            return self.row.axis != leaf.axis
        if value := self.carried.get(leaf.name) or self._known.get(leaf.name, {}).get(leaf):
            return not value.varies
        return leaf.name not in self.row.registers and self.parameters.stride(leaf, self.row.axis) == ZERO

    def _branch(self, condition: LoopExpr, then: Iterable[Stmt], otherwise: Iterable[Stmt]) -> None:
        """Each arm runs if some lane takes it."""
        condition = self.bind("taken", condition)
        for arm, taken in ((then, condition), (otherwise, apply(Op.NOT, condition))):
            if not arm:
                continue
            mask = self.mask
            if taken.varies:
                mask = taken = self.bind("taken", both(mask or _IN_USE, taken))
            with self.out.inside(IfElse(any_lane(taken))), self.scope(arm, mask):
                self.statements(arm)

    def _inside(self, region: Region) -> LoopExpr:
        test: Mask = None
        for each in region_tests(region, [self._coordinate(axis, DType.INT64) for axis in range(K)]):
            test = both(test, each)
        return test or TRUE

    def _coordinate(self, axis: int, dtype: DType) -> LoopExpr:
        first = Convert(bounds.POINT[axis], type=dtype)
        if axis == self.row.axis:
            return Intrinsic("count_from<W>", (first,), type=dtype, varies=True)
        self.subscripts.given.add(first)
        return first

    def _in_each_lane(self, value: LoopExpr) -> LoopExpr:
        return value if value.varies else Intrinsic("splat<W>", (value,), type=value.type, varies=True)

    def bind(self, like: str, value: LoopExpr, span: Span | None = None) -> LoopExpr:
        """Gives a value a name, unless it is an integer or a bool that later operators may fold."""
        if isinstance(value, Constant) and not isinstance(value.value, float):
            return value
        variable = Variable(self.names.fresh(like), type=value.type, varies=value.varies)
        self.out.add(Define(variable, value, span=span))
        if value.type in (DType.INT64, DType.BOOL) and value not in self.carried.values():
            self.subscripts.definitions[variable] = value
        return variable

    def _nearby(self, read: Call, needed: Mask) -> LoopExpr:
        centre, shifts, reach = parts_of(read)
        moves = [
            (axis, self.subscript(shifts[axis], (Constant(-reach[axis]), Constant(reach[axis])), needed))
            for axis in (I, J)
            if reach[axis]
        ]
        return self.bind(source_name(centre.name), self._place(centre, needed, moves))

    def _place(self, access: Access, needed: Mask, moves: Iterable[tuple[int, Subscript]] = ()) -> LoopExpr:
        """The elements of an access, or the one that all lanes share. `moves` are offsets along I and J."""
        uniform: dict[int, LoopExpr] = {}
        varying: list[tuple[LoopExpr, LoopExpr]] = []
        for n, index in run_time_subscripts(access).items():
            uniform[n], value = self.subscript(index, self.parameters.limits(access, n), needed)
            if value:
                varying.append((value, Convert(self.parameters.stride(access, n), type=DType.INT64)))
        first = self.row.memory.element(access, uniform)
        for axis, (shared, value) in moves:
            step = self.parameters.stride(access, axis)
            first = replace(first, offset=first.offset + shared * step)
            if value:
                varying.append((value, Convert(step, type=DType.INT64)))
        stride = ZERO if self.row.axis in uniform else self.parameters.stride(access, self.row.axis)
        if len(varying) > 1:
            varying = [(sum((index * step for index, step in varying), ZERO), ONE)]
        if varying:
            return Elements(first, stride, *varying[0], type=access.dtype, varies=True)
        return first if stride == ZERO else Elements(first, stride, type=access.dtype, varies=True)

    def store(self, target: Access, value: LoopExpr, mask: Mask) -> Write:
        stride = self.parameters.stride(target, self.row.axis)
        place = Elements(self.row.memory.element(target, {}), stride, type=target.dtype, varies=True)
        return Write(place, value, mask, self.row.streams.get(target.name))

    def scatter(self, target: Access, value: LoopExpr, mask: Mask) -> None:
        """Stores at run-time subscripts. A lane whose subscript strays stores nothing."""
        is_inside = apply(Op.NOT, self.strays(target, mask))
        self.out.add(Write(self._place(target, mask), value, both(mask, is_inside)))

    def _select(self, expr: Call, needed: Mask) -> LoopExpr:
        condition = self.expression(expr.args[0], needed)
        if isinstance(condition, Constant):
            return self.expression(expr.args[1 if condition.value else 2], needed)
        if not any(map(holds_expensive, expr.args[1:])):
            return apply(Op.SELECT, condition, *(self.expression(arm, needed) for arm in expr.args[1:]))
        condition = self.bind("taken", condition)
        then = self._arm(expr.args[1], condition, needed)
        return apply(Op.SELECT, condition, then, self._arm(expr.args[2], apply(Op.NOT, condition), needed))

    def _arm(self, expr: Expr, is_taken: LoopExpr, needed: Mask) -> LoopExpr:
        """One arm of a select. An expensive one is skipped if no lane takes it."""
        if not holds_expensive(expr):
            return self.expression(expr, needed)
        if is_taken.varies:
            needed = is_taken = self.bind("taken", both(needed or _IN_USE, is_taken))
        with self.out.apart() as body, self.scope((), self.mask):
            value = self.expression(expr, needed)
        result = Variable(self.names.fresh("arm"), type=expr.dtype, varies=value.varies)
        computing = IfElse(any_lane(is_taken), body=(*body, Write(result, value)))
        self.out.add(Declare(result, Convert(ZERO, type=expr.dtype)), computing)
        return result

    def _call(self, expr: Call, needed: Mask) -> LoopExpr:
        operands = [self.expression(arg, needed) for arg in expr.args]
        may_multiply = operands[0].varies and not self.parameters.kernel.strict
        if may_multiply and (quotient := by_reciprocal(expr, operands[0])):
            return quotient
        return apply(expr.op, *operands, result=expr.dtype, needed=needed if is_expensive(expr) else None)


def _label(access: Access) -> str:
    """A name such as `q_ip1` for the value of `q[1, 0, 0]`."""
    shifts = (f"_{axis}{'mp'[n > 0]}{abs(n)}" for axis, n in zip("ijk", access.offset, strict=True) if n)
    return source_name(access.name) + "".join(shifts)
