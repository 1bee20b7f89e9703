"""Puts the statements of a flattened branch under one test again, so that a thread skips them together.

a = x * y; b = select(m, exp(a), 0); c = b + 1; d = select(m, c, d)  ->  if m: {a; b; c}; d

The flat form keeps only the long operations under their masks. Physics has branches within branches that
almost no point takes, and their other statements would then be most of the work.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from stencilgen.compiler.analysis.cost import holds_long_operation
from stencilgen.ir import build
from stencilgen.ir.nodes import Access, Assign, Call, Expr, If, Stmt
from stencilgen.ir.traversal import operands, uses
from stencilgen.ir.types import Op


class _Test(NamedTuple):
    """That a mask has a value. `set_at` is the place of the statement that gives it that, or -1."""

    set_at: int
    name: str
    holds: bool


_Tests = frozenset[_Test]
_Guarded = tuple[Stmt, list[_Test]]


def restore_branches(body: Sequence[Stmt], registers: Collection[str]) -> Sequence[Stmt]:
    """`body` is what one loop does at each point, and `registers` are the temporaries that stay in it."""
    needs = _Needs(body, registers)
    guarded = [(stmt, needs.of(place)) for place, stmt in reversed(list(enumerate(body)))]
    return tuple(_nested(guarded[::-1], needs.masks))


class _Needs:
    """Finds the tests that hold wherever a statement's value is used. Ask for the last statement first."""

    def __init__(self, body: Sequence[Stmt], registers: Collection[str]) -> None:
        self._body = body
        writes = [(n, use.access.name) for n, stmt in enumerate(body) for use in uses([stmt]) if use.is_write]
        self._last_write = {name: place for place, name in writes}
        counts = Counter(name for _, name in writes)
        self._values = {
            stmt.target.name: stmt.value
            for stmt in body
            if isinstance(stmt, Assign) and stmt.target.name in registers and counts[stmt.target.name] == 1
        }
        self._needed: dict[str, _Tests] = {}
        self._implied: dict[tuple[str, bool], _Tests] = {}
        self.masks: dict[str, Access] = {}

    def of(self, place: int) -> list[_Test]:
        """The tests, outermost first, whose masks are known before the statement."""
        stmt, tests = self._body[place], _Tests()
        if isinstance(stmt, Assign) and stmt.target.name in self._values:
            needed = self._needed.get(stmt.target.name, tests)
            tests = frozenset(test for test in needed if test.set_at < place)
            self._note_reads(stmt.value, tests)
        elif isinstance(stmt, Assign):
            for expr in (*operands(stmt.target), stmt.value):
                self._note_reads(expr, tests)
        else:
            self._needed |= dict.fromkeys((use.access.name for use in uses([stmt])), tests)
        return sorted(tests)

    def _note_reads(self, expr: Expr, tests: _Tests) -> None:
        match expr:
            case Call(Op.SELECT, (condition, then, otherwise)):
                self._note_reads(condition, tests)
                self._note_reads(then, tests | self._tests_of(condition, True))
                self._note_reads(otherwise, tests | self._tests_of(condition, False))
                return
            case Call(Op.AND, (first, second)):
                self._note_reads(first, tests)
                self._note_reads(second, tests | self._tests_of(first, True))
                return
            case Access(name):
                self._needed[name] = self._needed.get(name, tests) & tests
        for operand in operands(expr):
            self._note_reads(operand, tests)

    def _tests_of(self, condition: Expr, holds: bool) -> _Tests:
        """What is known where a condition has this value."""
        match condition:
            case Call(Op.NOT, (inner,)):
                return self._tests_of(inner, not holds)
            case Call(Op.AND, (first, second)) if holds:
                return self._tests_of(first, True) | self._tests_of(second, True)
            case Access(name) if condition.is_plain:
                if (name, holds) not in self._implied:
                    self.masks[name] = condition
                    own = _Test(self._last_write.get(name, -1), name, holds)
                    self._implied[name, holds] = frozenset([own])  # in case its value reads it
                    # A mask that changes later says nothing of its earlier value.
                    inner_tests = self._tests_of(self._values[name], holds) if name in self._values else ()
                    earlier = (test for test in inner_tests if test.set_at < own.set_at)
                    self._implied[name, holds] = frozenset([own, *earlier])
                return self._implied[name, holds]
        return _Tests()


def _nested(guarded: list[_Guarded], masks: dict[str, Access]) -> Iterator[Stmt]:
    """Neighbours with the same first test share a branch, if they hold a long operation."""
    for first_tests, neighbours in itertools.groupby(guarded, key=lambda pair: pair[1][:1]):
        run = [(stmt, tests[1:]) for stmt, tests in neighbours]
        values = (stmt.value for stmt, _ in run if isinstance(stmt, Assign))
        if not first_tests or _skips_by_itself(run) or not any(map(holds_long_operation, values)):
            yield from (stmt for stmt, _ in run)
            continue
        (test,) = first_tests
        condition = masks[test.name] if test.holds else build.negation(masks[test.name])
        yield If(condition, tuple(_nested(run, masks)), (), span=run[0][0].span)


def _skips_by_itself(run: list[_Guarded]) -> bool:
    match run:
        case [(Assign(_, Call(Op.SELECT)), _)]:
            return True
    return False
