"""Walking and rebuilding the IR."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.ir.nodes import (
    ALL_LEVELS,
    FIRST_LEVEL,
    Access,
    Assign,
    Block,
    Call,
    Expr,
    Field,
    I,
    If,
    J,
    K,
    Level,
    Literal,
    Order,
    Range,
    Region,
    RegionBox,
    Scalar,
    Stencil,
    Stmt,
    Unmasked,
    While,
    is_unnamed,
    source_name,
)
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType, Op

Rewrite = Callable[[Expr], Expr]


def operands(expr: Expr) -> tuple[Expr, ...]:
    """The expressions directly inside one: a call's arguments, or an access's subscripts."""
    if isinstance(expr, Call):
        return expr.args
    if isinstance(expr, Access):
        return expr.index if expr.level is None else (expr.level, *expr.index)
    return ()


def walk(expr: Expr) -> Iterator[Expr]:
    """An expression and all that it holds, parents first."""
    pending = [expr]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(operands(node)))


def reads(expr: Expr) -> Iterator[Access]:
    """The accesses that `walk` gives. Every analysis asks for them, so this has a loop of its own."""
    pending = [expr]
    while pending:
        node = pending.pop()
        if isinstance(node, Call):
            pending += node.args[::-1]
        elif isinstance(node, Access):
            yield node
            if node.index or node.level is not None:
                pending += operands(node)[::-1]


def map_operands(expr: Expr, rule: Rewrite) -> Expr:
    """Rewrites the expressions directly inside one."""
    if isinstance(expr, Call):
        return Call(expr.op, tuple(map(rule, expr.args)), expr.dtype, span=expr.span)
    return map_subscripts(expr, rule) if isinstance(expr, Access) else expr


def map_subscripts(access: Access, rule: Rewrite) -> Access:
    """Rewrites an access's run-time level and data indices."""
    if access.level is None and not access.index:
        return access

    def rewrite_index(index: Expr) -> Expr:
        """A literal index is known to be in bounds, so one left to run time must not become a literal."""
        new = index if isinstance(index, Literal) else rule(index)
        is_folded = isinstance(new, Literal) and new is not index
        return Call(Op.CAST, (new,), new.dtype, span=new.span) if is_folded else new

    level = None if access.level is None else rule(access.level)
    return replace(access, level=level, index=tuple(map(rewrite_index, access.index)))


def bottom_up(rule: Rewrite) -> Rewrite:
    """Applies `rule` to every node, operands first."""

    def rewrite(expr: Expr) -> Expr:
        return rule(map_operands(expr, rewrite))

    return rewrite


def on_accesses(rule: Callable[[Access], Expr]) -> Rewrite:
    """Applies `rule` to every access in an expression."""
    return bottom_up(lambda expr: rule(expr) if isinstance(expr, Access) else expr)


def map_expressions(stmt: Stmt, rewrite: Rewrite) -> Stmt:
    """Rewrites each expression that a statement evaluates; of a target, only the subscripts."""

    def each(body: tuple[Stmt, ...]) -> tuple[Stmt, ...]:
        return tuple(map_expressions(inner, rewrite) for inner in body)

    match stmt:
        case Assign(target, value):
            return Assign(map_subscripts(target, rewrite), rewrite(value), span=stmt.span)
        case If(condition, body, otherwise):
            return If(rewrite(condition), each(body), each(otherwise), span=stmt.span)
        case While(condition, body):
            return While(rewrite(condition), each(body), span=stmt.span)
        case Region() | Unmasked():
            return replace(stmt, body=each(stmt.body))


def map_targets(stmt: Stmt, rewrite: Callable[[Access], Access]) -> Stmt:
    """Rewrites what each assignment in a statement assigns to."""
    if isinstance(stmt, Assign):
        return replace(stmt, target=rewrite(stmt.target))
    if isinstance(stmt, If):
        stmt = replace(stmt, otherwise=tuple(map_targets(inner, rewrite) for inner in stmt.otherwise))
    return replace(stmt, body=tuple(map_targets(inner, rewrite) for inner in stmt.body))


def map_accesses(stmt: Stmt, rewrite: Callable[[Access], Access]) -> Stmt:
    """Rewrites all that a statement reads and writes."""
    return map_targets(map_expressions(stmt, on_accesses(rewrite)), rewrite)


def renamed(stmt: Stmt, names: Mapping[str, str]) -> Stmt:
    """The statement with other names for some fields, in its reads and its writes."""
    return map_accesses(
        stmt, lambda each: replace(each, name=names[each.name]) if each.name in names else each
    )


def map_regions(stmt: Stmt, rewrite: Callable[[Range, int], Range]) -> Stmt:
    """Rewrites the range of each region along each axis."""
    if isinstance(stmt, Region):
        stmt = replace(stmt, box=(rewrite(stmt.box[I], I), rewrite(stmt.box[J], J)))
    if isinstance(stmt, If):
        stmt = replace(stmt, otherwise=tuple(map_regions(inner, rewrite) for inner in stmt.otherwise))
    if isinstance(stmt, Assign):
        return stmt
    return replace(stmt, body=tuple(map_regions(inner, rewrite) for inner in stmt.body))


def with_bodies(stencil: Stencil, bodies: Iterable[Iterable[Stmt]]) -> Stencil:
    """The stencil with a new body for each of its blocks."""
    pairs = zip(stencil.blocks, bodies, strict=True)
    return replace(stencil, blocks=tuple(replace(block, body=tuple(body)) for block, body in pairs))


def without_empty_blocks(stencil: Stencil) -> Stencil:
    return replace(stencil, blocks=tuple(block for block in stencil.blocks if block.body))


def map_statements(stencil: Stencil, rewrite: Callable[[Stmt], Stmt]) -> Stencil:
    """Rewrites each top-level statement."""
    return with_bodies(stencil, (map(rewrite, block.body) for block in stencil.blocks))


def rewrite_everywhere(stencil: Stencil, rule: Rewrite) -> Stencil:
    """Applies `rule` to every expression node in the stencil's statements."""
    rewrite = bottom_up(rule)
    return map_statements(stencil, lambda stmt: map_expressions(stmt, rewrite))


def statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Statements at every depth, in source order."""
    for stmt in body:
        yield stmt
        if not isinstance(stmt, Assign):
            yield from statements(stmt.body)
        if isinstance(stmt, If):
            yield from statements(stmt.otherwise)


def has_regions(stencil: Stencil) -> bool:
    return any(isinstance(stmt, Region) for block in stencil.blocks for stmt in statements(block.body))


def indexed_axes(stencil: Stencil) -> set[int]:
    """The axes along which the stencil's statements use the point's index as a value."""
    nodes = (node for block in stencil.blocks for node in expressions(block.body))
    return {node.axis for node in nodes if isinstance(node, Level)}


def expressions(body: Iterable[Stmt]) -> Iterator[Expr]:
    """Every expression node that the statements evaluate."""
    for stmt in statements(body):
        if isinstance(stmt, Assign):
            for root in (*operands(stmt.target), stmt.value):
                yield from walk(root)
        elif isinstance(stmt, If | While):
            yield from walk(stmt.condition)


class Use(NamedTuple):
    """An access, and the regions that it lies in."""

    access: Access
    is_write: bool
    boxes: tuple[RegionBox, ...]


def uses(body: Iterable[Stmt], boxes: tuple[RegionBox, ...] = ()) -> Iterator[Use]:
    """Every read and write, in the order of execution."""
    for stmt in body:
        if isinstance(stmt, Assign):
            for root in (stmt.value, *operands(stmt.target)):
                yield from (Use(access, False, boxes) for access in reads(root))
            yield Use(stmt.target, True, boxes)
        elif isinstance(stmt, Region):
            yield from uses(stmt.body, (*boxes, stmt.box))
        else:
            if not isinstance(stmt, Unmasked):
                yield from (Use(access, False, boxes) for access in reads(stmt.condition))
            yield from uses(stmt.body, boxes)
            if isinstance(stmt, If):
                yield from uses(stmt.otherwise, boxes)


def limit_reads(block: Block) -> list[Access]:
    """The accesses in a block's run-time interval bounds."""
    return [access for limit in block.limits if limit is not None for access in reads(limit)]


def block_uses(block: Block) -> Iterator[Use]:
    """Every read and write of a block, those of its bounds first."""
    yield from (Use(access, False, ()) for access in limit_reads(block))
    yield from uses(block.body)


def written(body: Iterable[Stmt]) -> set[str]:
    """The names of the fields that the statements assign to."""
    return {stmt.target.name for stmt in statements(body) if isinstance(stmt, Assign)}


def fields_used(body: Iterable[Stmt]) -> set[str]:
    """The names of the fields that the statements read or write."""
    return {use.access.name for use in uses(body)}


def needed_scalars(body: Iterable[Stmt], stencil: Stencil) -> set[str]:
    """The scalars that the statements use, directly or through the stencil's invariants."""
    names = {expr.name for expr in expressions(body) if isinstance(expr, Scalar)}
    for name, value in reversed(stencil.invariants):
        if name in names:
            names |= {expr.name for expr in walk(value) if isinstance(expr, Scalar)}
    return names


def elements(field: Field) -> Iterator[Access]:
    """An access at the current point to each of a field's elements."""
    for index in itertools.product(*map(range, field.data_dims)):
        yield Access(field.name, field.dtype, index=tuple(Literal(n, DType.INT64) for n in index))


def blocks_over(
    fields: Sequence[Field], write: Callable[[Sequence[Field]], list[Stmt]], span: Span | None
) -> Iterator[Block]:
    """Blocks that visit each point of these fields once, with the statements that `write` gives for them."""
    if body := write([field for field in fields if K in field.axes]):
        yield Block(Order.PARALLEL, ALL_LEVELS, tuple(body), span=span)
    if body := write([field for field in fields if K not in field.axes]):
        yield Block(Order.FORWARD, FIRST_LEVEL, tuple(body), span=span)


def as_copy(stmt: Stmt) -> tuple[str, str] | None:
    """The target and the source of `a = b`."""
    if not (isinstance(stmt, Assign) and isinstance(stmt.value, Access)):
        return None
    return (stmt.target.name, stmt.value.name) if stmt.target.is_plain and stmt.value.is_plain else None


def peel_regions(stmt: Stmt) -> tuple[tuple[RegionBox, ...], Stmt]:
    """Parts a flat statement into its regions and the assignment or loop inside them."""
    boxes: tuple[RegionBox, ...] = ()
    while isinstance(stmt, Region) and len(stmt.body) == 1:
        boxes, stmt = (*boxes, stmt.box), stmt.body[0]
    return boxes, stmt


def in_regions(boxes: tuple[RegionBox, ...], stmt: Stmt) -> Stmt:
    """Puts a statement inside regions, the outermost first. It undoes `peel_regions`."""
    for box in reversed(boxes):
        stmt = Region(box, (stmt,), span=stmt.span)
    return stmt


class Temporaries:
    """A stencil's temporaries, and a source of new ones."""

    def __init__(self, existing: Iterable[Field] = ()) -> None:
        self.fields = {field.name: field for field in existing}
        self._last: dict[str, int] = {}

    def fresh_name(self, like: str) -> str:
        """A numbered version of a name, such as `flux#2`, that no temporary has."""
        # A copy of a report has no source name, and `#1` would be an invariant's.
        stem = source_name(like) + "#" if is_unnamed(like) else source_name(like)
        base = stem or "report#"
        while True:
            self._last[base] = self._last.get(base, 0) + 1
            if (name := f"{base}#{self._last[base]}") not in self.fields:
                return name

    def add(self, field: Field) -> Field:
        self.fields[field.name] = field
        return field

    def new(self, like: str, dtype: DType, span: Span | None) -> Access:
        """Declares an IJK temporary named after `like`, and returns the access to it."""
        return Access(self.add(Field(self.fresh_name(like), dtype, span=span)).name, dtype, span=span)

    def declared(self) -> tuple[Field, ...]:
        return tuple(self.fields.values())
