"""Lets a PARALLEL interval read, at other levels, the temporaries that it assigns.

Afterwards no PARALLEL block reads a temporary at another level than it writes, which all else relies on.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from stencilgen.compiler.analysis.ranges import is_thin
from stencilgen.errors import IllegalStencilError
from stencilgen.ir import build
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Block,
    Expr,
    Field,
    I,
    If,
    J,
    K,
    Level,
    Order,
    Region,
    Stencil,
    Stmt,
    Unmasked,
    While,
    source_name,
    unnamed,
)
from stencilgen.ir.traversal import Temporaries, bottom_up, map_expressions, map_targets, uses, written


def resolve_level_offsets(stencil: Stencil) -> Stencil:
    """A temporary that only one interval assigns is computed again for each offset, even beyond the interval.

    t = a * b; x = t[0, 0, 1]  ->  t#1 = a[0, 0, 1] * b[0, 0, 1]; t = a * b; x = t#1

    For any other, and for a run-time level, the block is cut before the read.
    """
    arguments = stencil.arguments()
    if not any(
        block.order is Order.PARALLEL and _races(block.body) - arguments.keys() for block in stencil.blocks
    ):
        return stencil
    temporaries = Temporaries(stencil.temporaries)
    writers = Counter(name for block in stencil.blocks for name in written(block.body))
    others = {name for name, field in stencil.fields().items() if writers[name] > 1 or K not in field.axes}
    others |= arguments.keys()
    blocks: list[Block] = []
    for block in stencil.blocks:
        if block.order is not Order.PARALLEL or not _races(block.body) - arguments.keys():
            blocks.append(block)
            continue
        body = [piece for stmt in block.body for piece in _separated(stmt, temporaries)]
        body = _LevelCopier(body, others, arguments, temporaries).with_copies()
        if is_thin(block.interval, 1):
            blocks.append(replace(block, body=tuple(body)))
        else:
            blocks += (replace(block, body=part) for part in _cut(body, arguments))
    return replace(stencil, blocks=tuple(blocks), temporaries=temporaries.declared())


def _read_vertically(body: Iterable[Stmt]) -> set[str]:
    return {access.name for access, is_write, _ in uses(body) if access.is_vertical and not is_write}


def _races(body: Collection[Stmt]) -> set[str]:
    """The names that the statements write, and read at another level."""
    vertical = _read_vertically(body)
    return vertical and vertical & written(body)


def _separated(stmt: Stmt, temporaries: Temporaries) -> Iterator[Stmt]:
    """if c: (t = a; x = t[0, 0, 1])  ->  mask = c; (if mask: t = a); (if mask: x = t[0, 0, 1])"""
    if isinstance(stmt, Assign | While) or not _races([stmt]):
        yield stmt
        return

    def pieces(body: Iterable[Stmt]) -> Iterator[Stmt]:
        return (piece for inner in body for piece in _separated(inner, temporaries))

    if isinstance(stmt, Region | Unmasked):
        yield from (replace(stmt, body=(piece,)) for piece in pieces(stmt.body))
        return
    mask = temporaries.new(unnamed("mask"), stmt.condition.dtype, stmt.span)
    yield Assign(mask, stmt.condition, span=stmt.span)
    for condition, arm in ((mask, stmt.body), (build.negation(mask), stmt.otherwise)):
        for piece in pieces(arm):
            yield piece if isinstance(piece, Unmasked) else If(condition, (piece,), span=stmt.span)


class _LevelCopier:
    """Repeats a block's statements for each K offset at which its `own` temporaries are needed."""

    def __init__(
        self, body: list[Stmt], others: set[str], arguments: Mapping[str, Field], temporaries: Temporaries
    ) -> None:
        self.body, self.arguments, self.temporaries = body, arguments, temporaries
        self.own, self.shared = written(body) - others, written(body) & others
        self.names: dict[tuple[str, int], str] = {}
        self.needed: dict[int, set[str]] = defaultdict(set)
        """By offset, the temporaries that later statements read."""

    def with_copies(self) -> list[Stmt]:
        backward: list[Stmt] = []
        for stmt in reversed(self.body):
            targets = written([stmt])
            if _races([stmt]) & self.own:  # `check_races` refuses that, if there are several levels
                return self.body
            offsets = sorted(offset for offset, names in self.needed.items() if offset and names & targets)
            copies = {offset: self._needed_part(stmt, offset) for offset in offsets}
            if isinstance(stmt, Assign) and stmt.target.is_plain:
                for offset in offsets:
                    self.needed[offset] -= targets
            backward += (self._moved(copy, offset) for offset, copy in {0: stmt, **copies}.items())
        return backward[::-1]

    def _needed_part(self, stmt: Stmt, offset: int) -> Stmt:
        """The statement with only the assignments that matter at this offset."""
        names = set(self.needed[offset])
        while True:
            (part,) = _assigning([stmt], names)
            read = {access.name for access, is_write, _ in uses([part]) if not is_write}
            if read & self.own <= names:
                break
            names |= read & self.own
        for access in (use.access for use in uses([part]) if use.access.name in self.shared):
            name = source_name(access.name)
            message = f"`{name}` is written in this interval, and goes into a temporary read with k-offsets"
            hint = "Levels are updated in no fixed order. Write it in another computation."
            raise IllegalStencilError(message, access.span, hint)
        return part

    def _moved(self, stmt: Stmt, offset: int) -> Stmt:
        """The statement that does at each point what `stmt` does `offset` levels above it."""

        def move(expr: Expr) -> Expr:
            if isinstance(expr, Level):
                return build.index_at(expr, (0, 0, offset))
            if not isinstance(expr, Access) or expr.level is not None:
                return expr
            moved = self._at(expr, offset)
            if expr.name in self.own:
                self.needed[offset + expr.offset[K]].add(expr.name)
            return moved

        return map_targets(map_expressions(stmt, bottom_up(move)), lambda target: self._at(target, offset))

    def _at(self, access: Access, offset: int) -> Access:
        field = self.arguments.get(access.name) or self.temporaries.fields[access.name]
        level, name = access.offset[K] + offset * (K in field.axes), access.name
        if level and name in self.own:
            if (name, level) not in self.names:
                copy = replace(field, name=self.temporaries.fresh_name(name))
                self.names[name, level] = self.temporaries.add(copy).name
            level, name = 0, self.names[name, level]
        return replace(access, name=name, offset=(access.offset[I], access.offset[J], level))


def _assigning(body: Iterable[Stmt], names: set[str]) -> Iterator[Stmt]:
    """The statements, without all that assigns none of `names`."""
    for stmt in body:
        if written([stmt]).isdisjoint(names):
            continue
        if isinstance(stmt, If):
            stmt = replace(stmt, otherwise=tuple(_assigning(stmt.otherwise, names)))
        yield stmt if isinstance(stmt, Assign) else replace(stmt, body=tuple(_assigning(stmt.body, names)))


def _cut(body: Iterable[Stmt], arguments: Mapping[str, Field]) -> Iterator[tuple[Stmt, ...]]:
    """Runs of statements, in none of which a temporary is both written and read at another level."""
    run: list[Stmt] = []
    targets, vertical = set[str](), set[str]()
    for stmt in body:
        own_targets, own_vertical = written([stmt]) - arguments.keys(), _read_vertically([stmt])
        if own_targets & vertical or own_vertical & targets:
            yield tuple(run)
            run, targets, vertical = [], set(), set()
        run.append(stmt)
        targets |= own_targets
        vertical |= own_vertical
    yield tuple(run)
