"""Runs one block's instructions backward, passing each value's adjoint on to what it was computed from.

A read of a neighbour becomes a read of the adjoint at the opposite offset, so every point is written only
by its own column. Only run-time indices, and a sweep's reads of its own earlier levels, scatter along K.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stencilgen.compiler.analysis.definitions import plus
from stencilgen.compiler.analysis.ranges import in_rising_order, is_thin, pieces_of, shifted
from stencilgen.derivatives import rules
from stencilgen.derivatives.stencils.assignments import (
    Evaluate,
    Fetch,
    Instruction,
    Passes,
    Shift,
    Store,
    instructions,
    names_read,
)
from stencilgen.derivatives.stencils.history import History
from stencilgen.derivatives.stencils.statements import (
    FieldUse,
    assign,
    only_when,
    written_out,
    zero,
)
from stencilgen.errors import DerivativeError
from stencilgen.ir import build
from stencilgen.ir.nodes import (
    CENTRE,
    Access,
    Block,
    Call,
    Expr,
    Field,
    I,
    J,
    K,
    Literal,
    Offset,
    Order,
    Range,
    Stmt,
    While,
    source_name,
    unnamed,
)
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import Temporaries, map_subscripts, on_accesses, reads, uses
from stencilgen.ir.types import DType, Op


@dataclass
class Listed:
    """One read of a table whose adjoint is left to the caller: the field for its shares, and their indices.

    An index is a field too, or else a formula of scalars and of the point's own indices.
    """

    table: str
    offset: Offset
    shares: Field
    indices: tuple[Field | Expr, ...]

    @property
    def fields(self) -> list[Field]:
        return [each for each in (self.shares, *self.indices) if isinstance(each, Field)]


@dataclass
class Adjoints:
    """Where the adjoints of a stencil's fields are.

    `fields` has the one that accumulates each active field's. Those of the `seeds` are only read.
    Reads of the `tables` are listed in `listed`.
    """

    active: Collection[str]
    fields: Mapping[str, Field]
    seeds: Collection[str]
    tables: Collection[str]
    listed: list[Listed] = field(default_factory=list)
    temporaries: set[str] = field(default_factory=set)
    """Those that hold the adjoints of values."""

    def element(self, access: Access) -> Access:
        return replace(access, name=self.fields[access.name].name)


class Transposer:
    """Transposes one block. `output` has the statements that do so, and `shares` the adjoints of values."""

    def __init__(self, block: Block, adjoints: Adjoints, memory: FieldUse, temporaries: Temporaries) -> None:
        self.block, self.adjoints, self.memory, self.temporaries = block, adjoints, memory, temporaries
        self.output: list[Stmt] = []
        self.shares: dict[str, list[Expr]] = {}
        self.changed: set[str] = set()
        """The fields that the block stores to."""
        self.gathers: dict[Access, list[Expr]] = {}
        """What is added, after the block, to the adjoints of the fields that it only reads."""
        self.histories: dict[int, History] = {}
        """By the `id` of each loop that is transposed."""
        self.sums: dict[int, Call] = {}
        """By the `id` of a store that only adds to an element or subtracts from it, that operation."""
        self.formulas: dict[str, Expr] = {}
        self.indices: dict[tuple[Expr, Access | None], Field] = {}
        """The indices that are listed. Reads share one, unless it is zero where its read strays."""
        self.loop_depth = 0

    def counted(self, instruction: Instruction) -> Iterable[Stmt] | None:
        """Writes a loop that is to be transposed so that it can be stepped back."""
        if not (isinstance(instruction, Passes) and self._is_active(instruction)):
            return None
        self.histories[id(instruction)] = history = History(instruction, self.memory, self.temporaries)
        return history.first_run()

    def blocks(self, replay: Sequence[Stmt], body: Sequence[Instruction], min_levels: int) -> Iterator[Block]:
        """The block's adjoint. `replay` sets the values of its instructions."""
        self.changed = {each.target.name for each in body if isinstance(each, Store)}
        self.sums = _accumulations(body)
        self.formulas = {each.value.name: each.formula for each in body if isinstance(each, Evaluate)}
        self._reverse(body)
        gathers: dict[tuple[Order, Range], list[Stmt]] = {}
        for element, parts in self._gathered_sums(min_levels):
            order = Order.PARALLEL if K in self.adjoints.fields[element.name].axes else Order.FORWARD
            for levels, shares in parts:
                total = rules.total([self.adjoints.element(element), *shares])
                assert total is not None
                stmt = self.memory.store(self.adjoints.element(element), total)
                is_at_hand = order is Order.PARALLEL and levels is self.block.interval
                (self.output if is_at_hand else gathers.setdefault((order, levels), [])).append(stmt)

        order = Order(-self.block.order)
        if order is Order.PARALLEL and self._needs_order():
            order = Order.FORWARD
        yield replace(self.block, order=order, body=(*replay, *self.output))
        for (order, levels), stmts in gathers.items():
            yield Block(order, levels, tuple(stmts), span=self.block.span)

    def _gathered_sums(self, min_levels: int) -> Iterator[tuple[Access, list[tuple[Range, list[Expr]]]]]:
        """What is added to each element's adjoint on which levels: if possible, just once on each level."""
        by_offset: dict[Access, dict[int, list[Expr]]] = {}
        for read, shares in self.gathers.items():
            by_offset.setdefault(replace(read, offset=CENTRE), {}).setdefault(read.offset[K], []).extend(
                shares
            )
        own = self.block.interval
        for element, offsets in by_offset.items():
            parts = [(shifted(own, offset) if offset else own, shares) for offset, shares in offsets.items()]
            ranges = [levels for levels, _ in parts]
            if len(parts) > 1 and not is_thin(own) and (pieces := pieces_of(ranges, min_levels)):
                order = in_rising_order(set().union(*pieces.values()))[:: -self.block.order or 1]
                parts = [
                    (
                        piece,
                        [share for levels, shares in parts if piece in pieces[levels] for share in shares],
                    )
                    for piece in order
                ]
            yield element, parts

    def _needs_order(self) -> bool:
        """Whether two levels may add to one element."""
        flat = {each.name for each in self.adjoints.fields.values() if K not in each.axes}
        targets = (use.access for use in uses(self.output) if use.is_write)
        return any(target.is_vertical or target.name in flat for target in targets)

    def _is_active(self, loop: Passes) -> bool:
        return any(variable.final.name in self.adjoints.active for variable in loop.variables)

    def _keep(self, value: Expr, when: Expr | None = None) -> Expr:
        """A value that may be repeated. A multiple stays one, as its neighbours would need a buffer."""
        return value if _is_multiple(value) else self._copy(only_when(when, value))

    def _new(self, dtype: DType, span: Span | None) -> Access:
        adjoint = self.temporaries.new(unnamed("adjoint"), dtype, span)
        self.adjoints.temporaries.add(adjoint.name)
        return adjoint

    def _copy(self, value: Expr) -> Access:
        kept = self._new(value.dtype, value.span)
        self.output.append(assign(kept, value))
        return kept

    def _give(self, atom: Expr, share: Expr) -> None:
        if isinstance(atom, Access) and atom.name in self.adjoints.active:
            self.shares.setdefault(atom.name, []).append(share)

    def _take(self, value: Access) -> Expr | None:
        """The adjoint of a value whose users have all been transposed, or None if it is zero."""
        own, others = list[Expr](), list[Expr]()
        for share in self.shares.pop(value.name, []):
            (others if any(access.is_sideways for access in reads(share)) else own).append(share)
        if others and (subtotal := rules.total(own)):  # it may then pass between loops in one buffer
            own = [self._keep(subtotal)]
        total = rules.total([*own, *others])
        return None if total is None else self._keep(total)

    def _reverse(self, body: Sequence[Instruction]) -> None:
        for each in reversed(body):
            if isinstance(each, Store):
                self._store(each)
            elif isinstance(each, Passes):
                self._loop(each)
            elif adjoint := self._take(each.value):
                if isinstance(each, Evaluate):
                    self._define(each, adjoint)
                elif isinstance(each, Shift):
                    self._give(each.source, _moved(adjoint, _opposite(each.source.offset)))
                elif isinstance(each, Fetch):
                    self._load(each.source, adjoint)

    def _define(self, instruction: Evaluate, adjoint: Expr) -> None:
        formula = instruction.formula
        if not isinstance(formula, Call):
            self._give(formula, adjoint)
            return
        for place in rules.differentiable_operands(formula):
            operand = formula.args[place]
            if isinstance(operand, Access) and operand.name in self.adjoints.active:
                share = rules.adjoint_share(formula, instruction.value, place, adjoint)
                self._give(operand, self._keep(share, instruction.when))

    def _store(self, store: Store) -> None:
        """The stored value takes the element's adjoint. The old one has none, unless it is only added to."""
        target, change = store.target, self.sums.get(id(store))
        if target.name not in self.adjoints.fields:
            return
        element = self.adjoints.element(target)
        adjoint = self._new(target.dtype, target.span)
        self.output += self.memory.load(adjoint, element)
        if change:
            self._give(change.args[1], rules.adjoint_share(change, store.atom, 1, adjoint))
            return
        if target.name not in self.adjoints.seeds:
            self.output.append(self.memory.store(element, zero(element)))
        self._give(store.atom, adjoint)

    def _load(self, source: Access, adjoint: Expr) -> None:
        back = _opposite((source.offset[I], source.offset[J], 0))
        if source.is_sideways and self.loop_depth:
            raise DerivativeError(
                f"a loop reads `{source_name(source.name)}` in another column at a run-time index",
                source.span,
                "Copy that column to a temporary in an earlier computation. Tangents have no such limit.",
            )
        if source.name in self.adjoints.tables:
            self._list(source, adjoint)
        elif source.is_static and source.name not in self.changed:
            self.gathers.setdefault(source, []).append(_moved(adjoint, _opposite(source.offset)))
        else:

            def from_reader(index: Expr) -> Expr:
                return replace(index, offset=back) if isinstance(index, Access) else index

            own = map_subscripts(replace(source, offset=(0, 0, source.offset[K])), from_reader)
            element = self.adjoints.element(own)
            total = build.binary(Op.ADD, element, _moved(adjoint, back))
            self.output.append(self.memory.store(element, total))

    def _list(self, source: Access, adjoint: Expr) -> None:
        """Writes the share and the indices of a table's read to fields of their own."""
        stem = f"{source_name(source.name)}_share{len(self.adjoints.listed)}"
        has_strayed = self.temporaries.new(unnamed("strays"), DType.BOOL, source.span)
        self.output += self.memory.load(has_strayed, source, asks=True) if source.may_stray else ()

        def listed(name: str, value: Expr) -> Field:
            value = build.select(has_strayed, zero(value), value) if source.may_stray else value
            self.output.append(assign(Access(name, value.dtype), value))
            return Field(name, value.dtype)

        indices: list[Field | Expr] = []
        for n, index in enumerate(source.index):
            formula = None if source.may_stray else self._closed(index)
            key = index, source if source.may_stray else None
            if not formula and key not in self.indices:
                self.indices[key] = listed(f"{stem}_index{n}", build.cast(index, DType.INT64))
            indices.append(formula or self.indices[key])
        self.adjoints.listed.append(Listed(source.name, source.offset, listed(stem, adjoint), tuple(indices)))

    def _closed(self, expr: Expr) -> Expr | None:
        """A value as a formula that reads no field, if it is one."""
        if isinstance(expr, Access):
            return self._closed(self.formulas[expr.name]) if expr.name in self.formulas else None
        if not isinstance(expr, Call):
            return expr
        args = [closed for arg in expr.args if (closed := self._closed(arg))]
        return replace(expr, args=tuple(args)) if len(args) == len(expr.args) else None

    def _loop(self, loop: Passes) -> None:
        """Goes through a loop's passes from the last. Its history gives their states."""
        if not self._is_active(loop):
            return
        carried = [variable for variable in loop.variables if variable.inside.name in self.adjoints.active]
        adjoints = [self._copy(self._take(variable.final) or zero(variable.final)) for variable in carried]
        history = self.histories[id(loop)]

        outer, shares = self.output, self.shares
        self.output, self.shares, self.loop_depth = [], {}, self.loop_depth + 1
        self.output += [*history.step_back(), *written_out(loop.body, self.memory, self.counted)]
        for variable, adjoint in zip(carried, adjoints, strict=True):
            self._give(variable.next, self._copy(adjoint))
        self._reverse(loop.body)
        for variable, adjoint in zip(carried, adjoints, strict=True):
            self.output.append(assign(adjoint, self._take(variable.inside) or zero(adjoint)))
        sums = {}  # for the values from before the loop, over all passes
        for name, parts in self.shares.items():
            sums[name] = running = self._new(parts[0].dtype, loop.span)
            outer.append(assign(running, zero(running)))
            self.output.append(assign(running, rules.total([running, *parts]) or running))
        outer.append(While(history.has_passes(), tuple(self.output), span=loop.span))
        self.output, self.shares, self.loop_depth = outer, shares, self.loop_depth - 1

        for name, running in sums.items():
            self.shares.setdefault(name, []).append(running)
        for variable, adjoint in zip(carried, adjoints, strict=True):
            self._give(variable.initial, adjoint)


def _accumulations(body: Sequence[Instruction]) -> dict[int, Call]:
    """Finds each `x += term` or `x -= term` that is the block's only store to `x`, and is not read again.

    It leaves the adjoint of `x` as it is, so the levels of a sum need not be transposed in order.
    """
    readers = Counter(name for each in instructions(body) for name in names_read(each))
    stores = [each for each in body if isinstance(each, Store)]
    counts = Counter(store.target.name for store in stores)
    sums = {
        each.value: each.formula
        for each in body
        if isinstance(each, Evaluate) and readers[each.value.name] == 1
    }
    loaded = {each.value: each.source for each in body if isinstance(each, Fetch) and not each.asks}
    found = {}
    for store in (each for each in stores if counts[each.target.name] == 1):
        match sums.get(store.atom):  # type: ignore[arg-type]
            case Call(Op.ADD | Op.SUB, (Access() as old, _)) as change if loaded.get(old) == store.target:
                found[id(store)] = change
    return found


def _is_multiple(value: Expr) -> bool:
    """Whether it is one read, times a constant."""
    match value:
        case Call(Op.NEG, (inner,)) | Call(Op.MUL, (inner, Literal()) | (Literal(), inner)):
            return _is_multiple(inner)
    return isinstance(value, Access)


def _moved(value: Expr, offset: Offset) -> Expr:
    return on_accesses(lambda access: replace(access, offset=plus(access.offset, offset)))(value)


def _opposite(offset: Offset) -> Offset:
    return -offset[I], -offset[J], -offset[K]
