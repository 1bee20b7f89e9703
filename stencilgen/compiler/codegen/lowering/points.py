"""Lowers statements for one point at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from stencilgen.compiler.codegen.loop_ir import (
    BodyBuilder,
    Constant,
    Convert,
    Declare,
    Define,
    Element,
    IfElse,
    Intrinsic,
    LoopExpr,
    Variable,
    WhileLoop,
    Write,
    apply,
    intrinsic,
)
from stencilgen.compiler.codegen.lowering import bounds
from stencilgen.compiler.codegen.lowering.division import by_reciprocal
from stencilgen.compiler.codegen.lowering.parameters import FIRST_DATA_DIMENSION, MAILBOX, Parameters
from stencilgen.ir import build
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
    Literal,
    Region,
    Scalar,
    Stmt,
    While,
)
from stencilgen.ir.traversal import operands, uses
from stencilgen.ir.types import DType, Op


class Memory(Protocol):
    """Says where a field's elements are."""

    def element(self, access: Access, subscripts: Mapping[int, LoopExpr]) -> Element:
        """`subscripts` has the run-time ones, by dimension."""


def run_time_subscripts(access: Access) -> dict[int, Expr]:
    """By dimension."""
    indices = enumerate(access.index, FIRST_DATA_DIMENSION)
    found: dict[int, Expr] = {n: index for n, index in indices if not isinstance(index, Literal)}
    return found if access.level is None else {K: access.level, **found}


def as_guarded(stmt: Assign) -> tuple[Expr, Expr] | None:
    """The condition and the new value of `x = select(c, a, x)`, which need store nothing unless c holds."""
    value = stmt.value
    if not (isinstance(value, Call) and value.op is Op.SELECT):
        return None
    condition, then, otherwise = value.args
    if otherwise == stmt.target:
        return condition, then
    return (build.negation(condition), otherwise) if then == stmt.target else None


def strays(index: LoopExpr, limits: bounds.Ends) -> LoopExpr:
    return intrinsic("strays", index, *limits, result=DType.BOOL)


def any_of(tests: Iterable[LoopExpr]) -> LoopExpr:
    first, *rest = tests
    return apply(Op.OR, first, any_of(rest)) if rest else first


class PointLowering:
    """Lowers the body of one loop into `out`. `registers` names the temporaries that are local variables.

    `preloaded` has the reads whose values the caller has fetched already.
    """

    def __init__(
        self,
        parameters: Parameters,
        memory: Memory,
        out: BodyBuilder,
        registers: Iterable[str] = (),
        strict: bool = True,
        preloaded: Mapping[Access, LoopExpr] | None = None,
    ) -> None:
        self.parameters = parameters
        self.names = parameters.names
        self.memory = memory
        self.out = out
        self.registers = frozenset(registers)
        self.strict = strict
        self.preloaded = dict(preloaded or {})

    def define_invariants(self) -> None:
        for name, value in self.parameters.kernel.invariants:
            self.out.add(Define(Variable(self.names[name], type=value.dtype), self.expression(value)))

    def loop_body(self, body: Sequence[Stmt]) -> None:
        registers = (access for access, _, _ in uses(body) if access.name in self.registers)
        self.out.add(*map(Declare, dict.fromkeys(map(self._variable, registers))))
        self._statements(body)

    def expression(self, expr: Expr) -> LoopExpr:
        match expr:
            case Literal(value, dtype):
                return Constant(value, type=dtype)
            case Scalar():
                return self._variable(expr)
            case Level(dtype, axis):
                return Convert(bounds.POINT[axis], type=dtype)
            case Access(name) if name in self.registers:
                return self._variable(expr)
            case Access():
                return self.preloaded.get(expr) or self._load(expr)
            case Call(Op.STRAYS, (Access() as access,)):
                subscripts = run_time_subscripts(access).items()
                return any_of(
                    strays(self.expression(at), self.parameters.limits(access, n)) for n, at in subscripts
                )
            case Call(Op.NEARBY):
                return self._nearby(expr)
            case Call(op, args, dtype):
                values = [self.expression(arg) for arg in args]
                quotient = None if self.strict else by_reciprocal(expr, values[0])
                return quotient or apply(op, *values, result=dtype)

    def _variable(self, named: Scalar | Access) -> Variable:
        return Variable(self.names[named.name], type=named.dtype)

    def _load(self, access: Access) -> Element:
        """A stray subscript is clamped, so that the read is harmless."""
        subscripts = {
            n: Convert(intrinsic("clamp", self.expression(index), *self.parameters.limits(access, n)))
            for n, index in run_time_subscripts(access).items()
        }
        return self.memory.element(access, subscripts)

    def _nearby(self, read: Call) -> Element:
        centre, shifts, reach = parts_of(read)
        element = self._load(centre)
        for axis in (axis for axis in (I, J) if reach[axis]):
            limits = Constant(-reach[axis]), Constant(reach[axis])
            shift = Convert(intrinsic("clamp", self.expression(shifts[axis]), *limits))
            element = replace(element, offset=element.offset + shift * self.parameters.stride(centre, axis))
        return element

    def _statements(self, body: Iterable[Stmt]) -> None:
        for stmt in body:
            match stmt:
                case Assign():
                    self._assignment(stmt)
                case If(condition, then, otherwise):
                    test = self.expression(condition)
                    with self.out.apart() as taken:
                        self._statements(then)
                    with self.out.apart() as not_taken:
                        self._statements(otherwise)
                    self.out.add(IfElse(test, body=tuple(taken), otherwise=tuple(not_taken)))
                case While(condition, inner):
                    with self.out.inside(WhileLoop(self.expression(condition))):
                        self._statements(inner)
                case _:
                    assert isinstance(stmt, Region), "no loop holds an unmasked statement"
                    with self.out.inside(IfElse(bounds.all_of(region_tests(stmt, bounds.POINT)))):
                        self._statements(stmt.body)

    def _assignment(self, stmt: Assign) -> None:
        target = stmt.target
        if is_report(target.name):
            self.out.add(Intrinsic("report", (self.expression(stmt.value),), MAILBOX))
        elif target.name in self.registers:
            self.out.add(Write(self._variable(target), self.expression(stmt.value), span=stmt.span))
        elif guarded := as_guarded(stmt):
            with self.out.inside(IfElse(self.expression(guarded[0]))):
                self._assignment(replace(stmt, value=guarded[1]))
        else:
            self._store(stmt)

    def _store(self, stmt: Assign) -> None:
        """A write at a stray subscript is dropped."""
        is_atomic = isinstance(stmt.value, Call) and stmt.value.op is Op.ATOMIC_ADD
        target, value = stmt.target, self.expression(operands(stmt.value)[1] if is_atomic else stmt.value)
        subscripts, tests = {}, []
        for n, index in run_time_subscripts(target).items():
            subscripts[n] = self.out.define(
                Variable(self.names.fresh("at"), type="int64_t"), self.expression(index)
            )
            tests.append(strays(subscripts[n], self.parameters.limits(target, n)))
        element = self.memory.element(target, subscripts)
        write = Write(element, value, span=stmt.span)
        store = intrinsic("atomic_add", element, value) if is_atomic else write
        self.out.add(IfElse(apply(Op.NOT, any_of(tests)), body=(store,)) if tests else store)
        self.preloaded = {read: known for read, known in self.preloaded.items() if read.name != target.name}


def region_tests(region: Region, point: Sequence[LoopExpr]) -> list[LoopExpr]:
    """The tests that all hold where a point lies in a region."""
    tests: list[LoopExpr] = []
    for axis, limits in enumerate(region.box):
        for op, end in ((Op.GE, limits.start), (Op.LT, limits.stop)):
            if end:
                edge = Convert(bounds.position(end, axis), type=DType.INT64)
                tests.append(apply(op, point[axis], edge, result=DType.BOOL))
    return tests
