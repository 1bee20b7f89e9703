"""Gives a vector loop a fast path, for the usual case that no index strays and no shadow holds a fault.

It tests each cursor once, against the range that all its accesses share, and each shadow as it is loaded.
Behind those tests no index needs a clamp, and the C++ compiler folds the shadows to 0. If a test fails,
the path breaks off, and the loop's full body starts again on the same lanes.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from stencilgen.compiler.codegen.loop_ir import (
    FALSE,
    ZERO,
    Apply,
    Bail,
    BodyBuilder,
    Constant,
    Convert,
    Intrinsic,
    LoopExpr,
    Speculation,
    Variable,
    Write,
    any_lane,
    apply,
)
from stencilgen.compiler.codegen.lowering import bounds
from stencilgen.compiler.codegen.lowering.lanes import LaneLowering, Mask, Subscript, VectorRow, both
from stencilgen.compiler.codegen.lowering.points import run_time_subscripts
from stencilgen.compiler.codegen.lowering.uniformity import carried_values
from stencilgen.ir.faults import is_shadow
from stencilgen.ir.nodes import Access, Assign, Call, Expr, Stmt, While
from stencilgen.ir.traversal import expressions, uses, written
from stencilgen.ir.types import DType, Op

_FARTHEST_SHIFT = 2**24
"""Limits that are moved by less cannot overflow."""


def lower_with_fast_paths(
    row: VectorRow, body: Sequence[Stmt], buffers: Collection[str], out: BodyBuilder
) -> None:
    """`buffers` names the kernel's own arrays, which overlap no other."""
    full = LaneLowering(row, out)
    for part in _parts(body, row.registers, buffers) if _asks_for_strays(body) else [body]:
        if not _asks_for_strays(part):
            full.statements(part)
            continue
        fast = BodyBuilder()
        _FastLowering(row, fast, buffers).lower(part)
        with out.inside(Speculation(tuple(fast.statements))):
            full.statements(part)
        full.forget_all()


def _parts(
    body: Sequence[Stmt], registers: frozenset[str], buffers: Collection[str]
) -> Iterator[Sequence[Stmt]]:
    """Cuts a body after its stores to arguments, which allow no restart, where no register is alive."""
    last_question = max(n for n, stmt in enumerate(body) if _asks_for_strays([stmt]))
    assigned_at: dict[str, int] = {}
    spanned: set[int] = set()  # the statements after which some register is alive
    for n, stmt in enumerate(body):
        for access, is_write, _ in uses([stmt]):
            overwrites = is_write and isinstance(stmt, Assign)
            if not overwrites and access.name in assigned_at:
                spanned.update(range(assigned_at[access.name], n))
        assigned_at |= dict.fromkeys(written([stmt]) & registers, n)
    start, has_stored = 0, False
    for n, stmt in enumerate(body[:last_question]):
        has_stored |= any(name not in registers and name not in buffers for name in written([stmt]))
        if has_stored and n not in spanned:
            yield body[start : n + 1]
            start, has_stored = n + 1, False
    yield body[start:]


def _asks_for_strays(body: Iterable[Stmt]) -> bool:
    return any(isinstance(expr, Call) and expr.op is Op.STRAYS for expr in expressions(body))


@dataclass
class _RangeTest:
    """The test of one cursor. Each access through it narrows the range, from `first` to `last`."""

    first: Variable
    last: Variable
    lower_limits: list[LoopExpr] = field(default_factory=list)
    upper_limits: list[LoopExpr] = field(default_factory=list)


class _FastLowering(LaneLowering):
    """Lowers one body, and bails out where a test fails."""

    def __init__(self, row: VectorRow, out: BodyBuilder, buffers: Collection[str]) -> None:
        super().__init__(row, out)
        self._buffers = buffers
        self._all_tests: list[_RangeTest] = []
        self._tests_passed: dict[LoopExpr, _RangeTest] = {}
        self._loaded: set[str] = set()
        self._may_restart = True
        self._sound: set[Variable] = set()
        """The carried shadows that hold 0 throughout their loop, or else the path breaks off."""

    def lower(self, body: Sequence[Stmt]) -> None:
        self.statements(body)
        for test in self._all_tests:
            self.row.setup.define(test.first, bounds.greatest(*test.lower_limits))
            self.row.setup.define(test.last, bounds.least(*test.upper_limits))

    @contextlib.contextmanager
    def scope(self, body: Iterable[Stmt], mask: Mask) -> Iterator[None]:
        passed = dict(self._tests_passed)
        with super().scope(body, mask):
            yield
        self._tests_passed = passed

    def hold(self, access: Access, value: LoopExpr, varies: bool, stmt: Stmt) -> None:
        super().hold(access, value, varies, stmt)
        if is_shadow(access.name) and self._may_restart and not self._stores(stmt):
            self._expect_zero(value)
            self._sound.add(self.carried[access.name])

    def final_value(self, variable: Variable) -> LoopExpr:
        return Constant(0, type=variable.type) if variable in self._sound else variable

    def loop(self, stmt: While) -> None:
        if self._stores(stmt):
            self._may_restart = False  # one trip's stores come before the next trip's tests
        super().loop(stmt)

    def assign(self, stmt: Assign) -> None:
        if self.carried.get(stmt.target.name) in self._sound:
            self._expect_zero(self.expression(stmt.value, self.mask))
        else:
            super().assign(stmt)

    def store(self, target: Access, value: LoopExpr, mask: Mask) -> Write:
        if target.name not in self._buffers or target.name in self._loaded:
            self._may_restart = False  # a second start might read what this has stored
        return super().store(target, value, mask)

    def scatter(self, target: Access, value: LoopExpr, mask: Mask) -> None:
        super().scatter(target, value, mask)
        self._may_restart = False

    def load(self, access: Access, needed: Mask) -> LoopExpr:
        zero = Constant(0, type=access.dtype)
        if self.carried.get(access.name) in self._sound:
            return zero
        value = super().load(access, needed)
        self._loaded.add(access.name)
        if not (self._may_restart and is_shadow(access.name) and value.varies):
            return value
        self.out.add(Bail(any_lane(value)))
        return zero

    def subscript(self, index: Expr, limits: bounds.Ends, needed: Mask) -> Subscript:
        return self._tested(index, limits, needed) or super().subscript(index, limits, needed)

    def strays(self, access: Access, needed: Mask) -> LoopExpr:
        subscripts = run_time_subscripts(access).items()
        if all(self._tested(index, self.parameters.limits(access, n), needed) for n, index in subscripts):
            return FALSE
        return super().strays(access, needed)

    def _stores(self, stmt: Stmt) -> bool:
        """Whether a loop or a branch writes to memory before its end."""
        held = {access.name for access in carried_values(stmt)}
        return bool(written([stmt]) - held)

    def _expect_zero(self, shadow: LoopExpr) -> None:
        is_fault = both(self.mask, apply(Op.NE, shadow, Constant(0, type=shadow.type), result=DType.BOOL))
        if is_fault != FALSE:
            self.out.add(Bail(any_lane(is_fault)))

    def _tested(self, index: Expr, limits: bounds.Ends, needed: Mask) -> Subscript | None:
        """The index, now known to lie within the limits, or None if it is too late for a test."""
        cursor, shift = self._split(self.expression(index, needed))
        if cursor not in self._tests_passed:
            if not self._may_restart:
                return None
            test = _RangeTest(Variable(self.names.fresh("first")), Variable(self.names.fresh("last")))
            self._all_tests.append(test)
            self._tests_passed[cursor] = test
            self.out.add(Bail(Intrinsic("any_outside", (cursor, test.first, test.last), type=DType.BOOL)))
        self._tests_passed[cursor].lower_limits.append(limits[0] - shift)
        self._tests_passed[cursor].upper_limits.append(limits[1] - shift)
        return Subscript(shift, cursor) if cursor.varies else Subscript(shift + cursor, None)

    def _split(self, index: LoopExpr) -> tuple[LoopExpr, LoopExpr]:
        """An index as a cursor, plus a shift that is known before the row: `k + n + 1` is n and k + 1."""
        match self.subscripts.definitions.get(index, index):
            case Variable() as same if same != index:
                return self._split(same)
            case Apply(Op.ADD, (Convert(position), rest)) if position in bounds.POINT:
                added: LoopExpr = position
            case Apply(Op.ADD | Op.SUB as op, (rest, Constant(int(n)))) if abs(n) < _FARTHEST_SHIFT:
                added = Constant(n if op is Op.ADD else -n)
            case _:
                return index, ZERO
        cursor, shift = self._split(rest)
        return cursor, shift + added
