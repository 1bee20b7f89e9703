"""Works out once for a row the subscripts that depend on no data, as those of a roll or a pad do.

One that is the same along the row is simply computed before it. One that is made of the point's coordinate by
sums and choices is linear wherever no choice changes. Each choice compares two linear values, so it is the
same throughout the middle of the row if it is at both ends of that. Vectors there then need no gather.
"""

from typing import NamedTuple

from stencilgen.compiler.codegen.loop_ir import (
    WIDTH,
    Apply,
    BodyBuilder,
    Constant,
    Convert,
    Intrinsic,
    LoopExpr,
    Variable,
    apply,
    infix,
    intrinsic,
)
from stencilgen.compiler.codegen.lowering import bounds
from stencilgen.compiler.codegen.lowering.bounds import ROW_START, ROW_STOP
from stencilgen.compiler.codegen.names import Names
from stencilgen.ir.types import DType, Op

_MARGIN = 4
"""The points at each end of a row that are not in its middle."""
_DEEPEST = 40
"""Longer chains of operators are not followed."""
_ORDERINGS = (Op.LT, Op.LE, Op.GT, Op.GE)


class Consecutive(NamedTuple):
    """In a vector for which `test` holds, lane n has the subscript `first` + n."""

    test: LoopExpr
    first: LoopExpr


class _Ends(NamedTuple):
    """A value at both ends of the row's middle, and the tests that it is linear between them."""

    first: LoopExpr
    last: LoopExpr
    tests: tuple[LoopExpr, ...] = ()


class _DependsOnData(Exception):
    pass


class RowSubscripts:
    """Follows the values in the body of one vector loop, along the axis whose coordinate is `point`."""

    def __init__(self, point: LoopExpr, names: Names, setup: BodyBuilder) -> None:
        self._point, self._names, self._setup = point, names, setup
        self.definitions: dict[LoopExpr, LoopExpr] = {}
        """What each of the body's constants was computed as."""
        self.given: set[LoopExpr] = set()
        """The values that are known before the row."""
        self._known: dict[LoopExpr, _Ends] = {}
        self._depth = 0
        self._middle = ROW_START + _MARGIN, ROW_STOP - _MARGIN

    def before_row(self, subscript: LoopExpr) -> LoopExpr:
        """A subscript that all lanes share, computed in the row's setup if it can be."""
        try:
            return self._ends(subscript).first
        except _DependsOnData:
            return subscript

    def consecutive(self, subscript: LoopExpr) -> Consecutive | None:
        try:
            first, last, tests = self._ends(subscript)
        except _DependsOnData:
            return None
        start, stop = self._middle
        is_linear = bounds.all_of([*tests, _equal(last - first, stop - 1 - start)])
        since = self._named("consecutive_from", apply(Op.SELECT, is_linear, start, ROW_STOP))
        distance = self._named("distance", first - start)
        is_inside = (self._point >= since) & (stop >= self._point + WIDTH)
        return Consecutive(intrinsic("is_likely", is_inside, result=DType.BOOL), self._point + distance)

    def _ends(self, expr: LoopExpr) -> _Ends:
        if expr in self.given or isinstance(expr, Constant):
            return _Ends(expr, expr)
        if expr not in self._known:
            if self._depth > _DEEPEST:
                raise _DependsOnData
            self._depth += 1
            try:
                self._known[expr] = self._compute(expr)
            finally:
                self._depth -= 1
        return self._known[expr]

    def _compute(self, expr: LoopExpr) -> _Ends:
        if expr.type not in (DType.INT64, DType.BOOL):
            raise _DependsOnData
        match expr:
            case Variable() if expr in self.definitions:
                return self._ends(self.definitions[expr])
            case Intrinsic("count_from<W>"):
                start, stop = self._middle
                return _Ends(Convert(start, type=DType.INT64), Convert(stop - 1, type=DType.INT64))
            case Intrinsic("clamp", (value, low, high)):
                first, last, tests = self._ends(value)
                if not value.varies:
                    clamped = self._named("subscript", intrinsic("clamp", first, low, high, result=expr.type))
                    return _Ends(clamped, clamped)
                return _Ends(first, last, (*tests, first >= low, high >= last))
            case Apply() if not expr.varies:
                return self._at_each_end(expr)
            case Apply(Op.ADD | Op.SUB | Op.NEG | Op.SELECT) if expr.type is DType.INT64:
                return self._at_each_end(expr)
            case Apply(op, (left, _)) if op in _ORDERINGS and left.type is DType.INT64:
                first, last, tests = self._at_each_end(expr)
                return _Ends(first, first, (*tests, _equal(first, last)))
            case Apply(Op.MIN | Op.MAX as op, (left, right)) if expr.type is DType.INT64:
                keeps_left = apply(Op.LT if op is Op.MIN else Op.GT, left, right, result=DType.BOOL)
                return self._ends(apply(Op.SELECT, keeps_left, left, right))
            case Apply(Op.MOD, (value, period)) if not period.varies:
                whole, (first, last, tests) = self._ends(value), self._at_each_end(expr)
                return _Ends(first, last, (*tests, _equal(last - first, whole.last - whole.first)))
        raise _DependsOnData

    def _at_each_end(self, expr: Apply) -> _Ends:
        firsts, lasts, tests = zip(*map(self._ends, expr.args), strict=True)
        first = self._named("first", apply(expr.op, *firsts, result=expr.type))
        last = first if lasts == firsts else self._named("last", apply(expr.op, *lasts, result=expr.type))
        return _Ends(first, last, tuple(dict.fromkeys(test for each in tests for test in each)))

    def _named(self, like: str, value: LoopExpr) -> LoopExpr:
        return self._setup.define(Variable(self._names.fresh(like), type=value.type), value)


def _equal(left: LoopExpr, right: LoopExpr) -> LoopExpr:
    return infix("==", left, right, DType.BOOL)
