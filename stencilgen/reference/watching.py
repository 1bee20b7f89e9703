"""Runs a call on copies, to print what it prints and to find its first fault.

A fault counts if it reaches an output, or decides a branch. So each value carries the number of the first
fault that it stems from, and `b / a if a != 0 else 0` is as clean as it looks.
"""

import bisect
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.errors import CheckError
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Call,
    Domain,
    Expr,
    I,
    If,
    J,
    K,
    Print,
    Scalar,
    Stencil,
    While,
    source_name,
)
from stencilgen.ir.operators import evaluate
from stencilgen.ir.printer import format_expr
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import written
from stencilgen.ir.types import Op
from stencilgen.reference.memory import Located, with_temporaries
from stencilgen.reference.vectorised import Columns, NumpyExecutor, Points

_CLEAN, _UNSET, _INPUT = np.int64(2**62), np.int64(2**62 + 1), np.int64(2**62 + 2)
_LASTING = np.int64(2**61)
"""Is taken off the number of a fault that a finite result does not heal."""
_TESTS = (Op.ISNAN, Op.ISINF, Op.ISFINITE)


def watch(
    stencil: Stencil,
    fields: Mapping[str, Located],
    scalars: Mapping[str, Any],
    domain: Domain,
    prints: Mapping[str, Print],
    checks: bool,
    corner: tuple[int, int],
) -> None:
    """Runs the call, and changes `fields`. Messages call the domain's first column `corner`."""
    extents = find_extents(stencil, domain[:2])
    memory = with_temporaries(stencil, extents, fields, domain)
    machine = (_Checker if checks else _Printer)(set(fields), memory, scalars, domain)
    machine.prints, machine.corner = prints, corner
    machine.run_blocks(stencil, extents)
    if isinstance(machine, _Checker):
        for name in written(stmt for block in stencil.blocks for stmt in block.body) & fields.keys():
            machine.report(machine.taints[name], f"the output `{name}`")


def _spread(values: Any, points: Points) -> Any:
    return np.broadcast_to(values, tuple(map(len, points)))


class _Printer(NumpyExecutor):
    prints: Mapping[str, Print]
    corner: tuple[int, int]

    def point(self, points: Points, index: Any) -> tuple[int, int, int]:
        return points[I][index[I]] + self.corner[I], points[J][index[J]] + self.corner[J], points[K][index[K]]

    def assigner(self, stmt: Assign, columns: Columns) -> Callable[[Any, range], None]:
        return lambda active, levels: self.assign(stmt, active, (*columns, levels))

    def assign(self, stmt: Assign, active: Any, points: Points) -> None:
        super().assigner(stmt, points[:2])(active, points[K])
        if printed := self.prints.get(stmt.target.name):
            values = [self.value(Access(name, stmt.target.dtype), points) for name in printed.names]
            place = f"{os.path.basename(stmt.span.file)}:{stmt.span.line} " if stmt.span else ""
            for k, j, i in np.argwhere(_spread(active, points).T):
                if 0 <= points[I][i] < self.domain[I] and 0 <= points[J][j] < self.domain[J]:
                    text = printed.template.format(*(each[i, j, k] for each in values))
                    # One write a line, so that other ranks and threads cannot cut into it.
                    print(f"{place}{self.point(points, (i, j, k))}: {text}\n", end="")


class _Faults(NamedTuple):
    """The faults of one operation, numbered from `first`. `details` has arrays with an entry for each."""

    first: int
    span: Span | None
    points: Points
    places: Any
    describe: Callable[..., str]
    details: list[Any]
    statement: str


class _Checker(_Printer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.taints = {
            name: np.full(each.array.shape, _INPUT if name in self.arguments else _UNSET)
            for name, each in self.memory.items()
        }
        self._faults: list[_Faults] = []
        self._count, self._statement, self._active = 0, "", np.True_
        self._span: Span | None = None
        self._may_heal = True

    def assign(self, stmt: Assign, active: Any, points: Points) -> None:
        target = stmt.target
        statement = "this line" if "#" in target.name else f"`{target.name}`"
        self._begin(statement, stmt.span, active)
        taint = self._traced(stmt.value, points)[1]
        if not target.is_static:
            self.report(np.where(active, self._strays(target, points, "writes"), _CLEAN), "")
        self.storer(target, points[:2], self.taints[target.name])(taint, active, points[K])
        super().assign(stmt, active, points)

    def tester(self, stmt: If | While, columns: Columns) -> Callable[[Any, range], Any]:
        def test(active: Any, levels: range) -> Any:
            # An infinity that keeps a loop going may do so for ever.
            self._begin("a condition", stmt.span, active, may_heal=isinstance(stmt, If))
            holds, taint = self._traced(stmt.condition, (*columns, levels))
            keyword = "if" if isinstance(stmt, If) else "while"
            self.report(np.where(active, taint, _CLEAN), f"the `{keyword}` at {stmt.span}")
            return holds

        return test

    def _begin(self, statement: str, span: Span | None, active: Any, may_heal: bool = True) -> None:
        self._statement, self._span, self._active, self._may_heal = statement, span, active, may_heal

    def report(self, taints: Any, reached: str) -> None:
        if not (found := taints[taints < _CLEAN]).size:
            return
        number = int((found % _LASTING).min())
        faults = self._faults[bisect.bisect_right(self._faults, number, key=lambda each: each.first) - 1]
        index = np.unravel_index(faults.places[number - faults.first], tuple(map(len, faults.points)))
        point = self.point(faults.points, index)
        what = faults.describe(*(each[number - faults.first] for each in faults.details))
        hint = f"From there it reaches {reached}. " * bool(reached) + "No array was changed."
        raise CheckError(f"at the point {point} of {faults.statement}, {what}", faults.span, hint)

    def _raised(
        self, where: Any, expr: Expr, points: Points, describe: Callable[..., str], *details: Any
    ) -> Any:
        """Numbers the faults at the active points."""
        where = _spread(where & self._active, points)
        if not (places := np.flatnonzero(where)).size:
            return _CLEAN
        kept = [_spread(each, points)[where] for each in details]
        span = expr.span or self._span
        self._faults.append(_Faults(self._count, span, points, places, describe, kept, self._statement))
        numbers = np.full(where.shape, _CLEAN)
        numbers[where] = np.arange(self._count, self._count + places.size)
        self._count += places.size
        return numbers

    def _traced(self, expr: Expr, points: Points) -> tuple[Any, Any]:
        """The value, and its taint."""
        if isinstance(expr, Call):
            return self._operation(expr, points)
        value = self.value(expr, points)
        if isinstance(expr, Access):
            return value, self._read(expr, value, points)
        if isinstance(expr, Scalar):
            return value, self._raised(~np.isfinite(value), expr, points, lambda: f"`{expr.name}` is {value}")
        return value, _CLEAN

    def _read(self, access: Access, value: Any, points: Points) -> Any:
        taint = self.loader(access, points[:2], self.taints[access.name])(points[K])
        wrong = _CLEAN if access.is_static else self._strays(access, points, "reads")
        name = _shown(access)
        unset = self._raised(taint == _UNSET, access, points, lambda: f"`{name}` is read before it is set")
        is_bad = (taint == _INPUT) & ~np.isfinite(value)
        given = self._raised(is_bad, access, points, lambda found: f"the input `{name}` is {found}", value)
        return _earliest(taint, given, _lasting(unset), wrong)

    def _strays(self, access: Access, points: Points, verb: str) -> Any:
        located, is_inside = self.memory[access.name], self.insider(access, points[:2])(points[K])
        traced = [self._traced(each, points) for each in (access.level, *access.index) if each is not None]

        def describe(*indices: Any) -> str:
            asked, has = [], []
            if access.level is not None:
                first, count = -located.origin[-1], located.array.shape[len(located.origin) - 1]
                asked, has = [f"level {indices[0]}"], [f"levels {first} to {first + count - 1}"]
            if access.index:
                asked.append(f"element {[int(n) for n in indices[-len(access.index) :]]}")
                has.append(f"the data dimensions {located.field.data_dims}")
            name = source_name(access.name)
            return f"it {verb} {' and '.join(asked)} of `{name}`, which has {' and '.join(has)}"

        inherited = _earliest(*(taint for _, taint in traced))
        values = (value for value, _ in traced)
        outside = self._raised(~is_inside & (inherited == _CLEAN), access, points, describe, *values)
        return _lasting(_earliest(inherited, outside))

    def _beyond_reach(self, check: Call, values: Any, is_sound: Any, points: Points) -> Any:
        offset, reach = values

        def describe(found: Any) -> str:
            return f"it reads at the offset {found}, and the reach is {reach}"

        is_beyond = (offset < -reach) | (offset > reach)
        return _lasting(self._raised(is_beyond & is_sound, check, points, describe, offset))

    def _operation(self, call: Call, points: Points) -> tuple[Any, Any]:
        values, taints = zip(*(self._traced(arg, points) for arg in call.args), strict=True)
        result = evaluate(call.op, list(values), call.dtype)
        if call.op is Op.SELECT:
            return result, _earliest(taints[0], np.where(values[0], taints[1], taints[2]))
        taint = _earliest(*taints)
        if call.op is Op.WITHIN_REACH:
            return result, _earliest(taint, self._beyond_reach(call, values, taint == _CLEAN, points))
        if call.op in (Op.AND, Op.OR):
            settles = (
                (value == (call.op is Op.OR)) & (own == _CLEAN)
                for value, own in zip(values, taints, strict=True)
            )
            return result, np.where(functools.reduce(np.logical_or, settles), _CLEAN, taint)
        has_nan = functools.reduce(np.logical_or, map(np.isnan, values))
        is_finite = functools.reduce(np.logical_and, map(np.isfinite, values))
        # A comparison with NaN, or an integer made of infinity, looks like any other value.
        is_hidden = np.False_ if call.dtype.is_float or call.op in _TESTS else has_nan
        is_hidden = ~is_finite if call.dtype.is_int else is_hidden
        is_healed = np.isfinite(result) & (taint >= 0) & (self._may_heal or call.op in _TESTS)
        taint = np.where(is_hidden, _lasting(taint), np.where(is_healed, _CLEAN, taint))
        is_new = (taint == _CLEAN) & ((np.isnan(result) & ~has_nan) | (np.isinf(result) & is_finite))

        def describe(found: Any, *operands: Any) -> str:
            given = tuple(Scalar(str(each), call.dtype) for each in operands)
            return f"{format_expr(replace(call, args=given))} is {found}"

        return result, _earliest(taint, self._raised(is_new, call, points, describe, result, *values))


def _earliest(*taints: Any) -> Any:
    return functools.reduce(np.minimum, taints, _CLEAN)


def _lasting(taint: Any) -> Any:
    return np.where((taint >= 0) & (taint < _CLEAN), taint - _LASTING, taint)


def _shown(access: Access) -> str:
    offset = f"{list(access.offset)}" if any(access.offset) and access.level is None else ""
    return source_name(access.name) + offset
