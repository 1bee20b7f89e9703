"""Single-assignment form: a block as operations on values that never change, between loads and stores.

    x = x * q[0, 0, 1]  ->  a = load x; b = load q[0, 0, 1]; c = a * b; store x, c

A value is a temporary that one instruction sets, so the adjoint finds it intact. Branches and regions have
become selects, and so every instruction runs in every column. An *atom* is a value, or an expression of
scalars and literals.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from stencilgen.compiler.analysis.cost import holds_expensive
from stencilgen.compiler.analysis.extents import StatementHalo, find_extents
from stencilgen.compiler.passes.flatten import flatten
from stencilgen.derivatives.activity import reachable
from stencilgen.derivatives.stencils.frame import GrownDomain
from stencilgen.errors import DerivativeError
from stencilgen.ir import build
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
    K,
    Level,
    Literal,
    Order,
    RegionBox,
    Stencil,
    Stmt,
    While,
    source_name,
    unnamed,
)
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import Temporaries, map_subscripts, operands, peel_regions, reads, uses, walk
from stencilgen.ir.types import DType, Op


@dataclass(frozen=True)
class Evaluate:
    """Sets a value to an atom, an index, or one operation on atoms. It matters only where `when` holds."""

    value: Access
    formula: Expr
    when: Expr | None = None


@dataclass(frozen=True)
class Shift:
    """Sets a value to that of another, in a neighbouring column."""

    value: Access
    source: Access


@dataclass(frozen=True)
class Inside:
    """Sets a value to whether the column lies in all of the regions."""

    value: Access
    boxes: tuple[RegionBox, ...]


@dataclass(frozen=True)
class Fetch:
    """Sets a value to an element of a field, or with `asks` to whether that element lies outside it."""

    value: Access
    source: Access
    asks: bool = False


@dataclass(frozen=True)
class Store:
    target: Access
    atom: Expr


@dataclass(frozen=True)
class Carried:
    """A variable of a loop: the value that a pass begins with, and the one that is left after the last."""

    inside: Access
    initial: Expr
    next: Expr
    final: Access


@dataclass(frozen=True)
class Passes:
    """Runs `body` while the first of its variables holds."""

    variables: tuple[Carried, ...]
    body: tuple["Instruction", ...]
    span: Span | None


Instruction = Evaluate | Shift | Inside | Fetch | Store | Passes


def instructions(body: Iterable[Instruction]) -> Iterator[Instruction]:
    """The instructions at every depth, in order."""
    for each in body:
        yield each
        if isinstance(each, Passes):
            yield from instructions(each.body)


def values_set(body: Iterable[Instruction]) -> Iterator[Access]:
    for each in instructions(body):
        if isinstance(each, Passes):
            yield from (value for variable in each.variables for value in (variable.inside, variable.final))
        elif not isinstance(each, Store):
            yield each.value


def names_read(instruction: Instruction) -> set[str]:
    """The values and fields that an instruction reads. For a loop, those that its variables are given."""
    roots: Sequence[Expr | None] = ()
    match instruction:
        case Evaluate(_, formula, when):
            roots = formula, when
        case Fetch(_, source, asks):
            roots = operands(source) if asks else (source,)
        case Shift(_, source):
            roots = (source,)
        case Store(target, atom):
            roots = atom, *operands(target)
        case Passes(variables):
            roots = [atom for each in variables for atom in (each.initial, each.next)]
    return {access.name for root in roots if root for access in reads(root)}


def convert(
    stencil: Stencil, temporaries: Temporaries, padded: GrownDomain | None
) -> list[tuple[Instruction, ...]]:
    """The instructions of each block of a flat stencil.

    On a `padded` domain, loops keep to their own columns, and a neighbour is the `Shift` of a load.
    """
    bodies = []
    for placed in find_extents(stencil, None).blocks:
        converter = _Converter(stencil.fields(), temporaries, padded)
        for each in placed:
            converter.top_level(each)
        bodies.append(tuple(converter.output))
    return bodies


class _Converter:
    """Converts one block. `known` has the atom that each element is known to hold."""

    def __init__(
        self, fields: dict[str, Field], temporaries: Temporaries, padded: GrownDomain | None
    ) -> None:
        self.fields, self.temporaries, self.padded = dict(fields), temporaries, padded
        self.top: list[Instruction] = []
        self.output = self.top
        """The block's instructions, or those of the loop that is being converted."""
        self.known: dict[Access, Expr] = {}
        self.computed: dict[tuple[Expr, Expr | None], Access] = {}
        self.regions: dict[tuple[RegionBox, ...], Access] = {}

    def top_level(self, placed: StatementHalo) -> None:
        boxes, stmt = peel_regions(placed.stmt)
        if isinstance(stmt, While) and self.padded:  # elsewhere its data are made up, and it might never end
            boxes = (*boxes, self.padded.box(placed.halo))
        self._statement(boxes, stmt)

    def _statement(self, boxes: tuple[RegionBox, ...], stmt: Stmt) -> None:
        inside = self._inside(boxes) if boxes else None
        if isinstance(stmt, While):
            self._loop(stmt, inside)
            return
        assert isinstance(stmt, Assign)
        value = build.select(inside, stmt.value, stmt.target, stmt.span) if inside else stmt.value
        self._store(map_subscripts(stmt.target, self._subscript), self._atom(value, None))

    def _inside(self, boxes: tuple[RegionBox, ...]) -> Access:
        if boxes not in self.regions:
            self.regions[boxes] = value = self.temporaries.new(unnamed("inside"), DType.BOOL, None)
            self.top.append(Inside(value, boxes))
        return self.regions[boxes]

    def _store(self, target: Access, atom: Expr) -> None:
        for access in [each for each in self.known if each.name == target.name]:
            if access.is_sideways or not target.is_static:
                del self.known[access]
        if target.is_static:
            self.known[target] = atom
        if self.output is self.top:  # a loop's targets are its variables
            self.output.append(Store(target, atom))

    def _subscript(self, expr: Expr) -> Expr:
        """An index as an atom. One that is left to run time must not become a literal."""
        atom = self._atom(expr, None)
        return self._define(atom, None) if isinstance(atom, Literal) and atom is not expr else atom

    def _define(self, formula: Expr, when: Expr | None) -> Access:
        if (known := self.computed.get((formula, None)) or self.computed.get((formula, when))) is None:
            known = self.temporaries.new(unnamed("value"), formula.dtype, formula.span)
            self.computed[formula, when] = known
            self.output.append(Evaluate(known, formula, when))
        return known

    def _atom(self, expr: Expr, when: Expr | None) -> Expr:
        # A long sum is deep on its left, so that side is followed in a loop.
        chain = []
        while isinstance(expr, Call) and expr.op not in (Op.SELECT, Op.STRAYS):
            chain.append(expr)
            expr = expr.args[0]
        atom = self._start(expr, when)
        for call in reversed(chain):
            atom = self._operation(call, (atom, *(self._atom(arg, when) for arg in call.args[1:])), when)
        return atom

    def _start(self, expr: Expr, when: Expr | None) -> Expr:
        match expr:
            case Call(Op.STRAYS, (Access() as access,)):
                return self._run_time_load(access, asks=True)
            case Call(_, (condition, then, otherwise)):
                holds = self._atom(condition, when)
                arms = [
                    self._atom(arm, self._narrowed(when, test) if holds_expensive(arm) else when)
                    for arm, test in ((then, holds), (otherwise, build.negation(holds)))
                ]
                return self._operation(expr, (holds, *arms), when)
            case Access():
                return self._load(expr) if expr.is_static else self._run_time_load(expr, asks=False)
            case Level():
                return self._define(expr, None)
        return expr

    def _narrowed(self, when: Expr | None, test: Expr) -> Expr:
        return self._atom_of_values(build.both(when, self._atom_of_values(test)))

    def _atom_of_values(self, expr: Expr) -> Expr:
        return self._define(expr, None) if isinstance(expr, Call) else expr

    def _operation(self, call: Call, atoms: tuple[Expr, ...], when: Expr | None) -> Expr:
        call = replace(call, args=atoms)
        return self._define(call, when) if any(isinstance(node, Access) for node in walk(call)) else call

    def _load(self, access: Access) -> Expr:
        """A static read. What a loop writes is known in it, so any other can be read before the loop."""
        if access not in self.known:
            value = self.temporaries.new(access.name, access.dtype, access.span)
            if access.is_sideways and self.padded:
                centre = self._load(replace(access, offset=(0, 0, access.offset[K])))
                if not isinstance(centre, Access):
                    return centre
                self.top.append(Shift(value, replace(centre, offset=(access.offset[I], access.offset[J], 0))))
            else:
                self.top.append(Fetch(value, access))
            self.known[access] = value
        return self.known[access]

    def _run_time_load(self, access: Access, asks: bool) -> Access:
        source = map_subscripts(access, self._subscript)
        value = self.temporaries.new(access.name, DType.BOOL if asks else access.dtype, access.span)
        self.output.append(Fetch(value, source, asks))
        return value

    def _loop(self, loop: While, inside: Expr | None) -> None:
        body, targets = self._flat(loop), _targets_of(loop)
        goes_on = self._atom(loop.condition, None)
        initial = [self._narrowed(inside, goes_on), *map(self._load, targets)]
        names = [unnamed("goes_on"), *(target.name for target in targets)]
        insides, finals = (
            [
                self.temporaries.new(name, atom.dtype, loop.span)
                for name, atom in zip(names, initial, strict=True)
            ]
            for _ in range(2)
        )

        outer, computed, known = self.output, dict(self.computed), dict(self.known)
        self.output = inner = list[Instruction]()
        self.known |= dict(zip(targets, insides[1:], strict=True))
        for stmt in body:
            self._statement(*peel_regions(stmt))
        nexts = [self._atom(loop.condition, None), *map(self._load, targets)]
        # All variables move on at once, so none may take another's value directly.
        nexts = [self._define(atom, None) if atom in insides else atom for atom in nexts]
        self.output, self.computed, self.known = outer, computed, known

        variables = tuple(map(Carried, insides, initial, nexts, finals))
        self.output.append(Passes(variables, tuple(inner), loop.span))
        for target, final in zip(targets, finals[1:], strict=True):
            self._store(target, final)

    def _flat(self, loop: While) -> tuple[Stmt, ...]:
        """The body of a loop without its branches. It takes all fields for arguments, which hold values."""
        self.fields |= self.temporaries.fields
        block = Block(Order.FORWARD, ALL_LEVELS, loop.body)
        flat = flatten(Stencil("", tuple(self.fields.values()), self.temporaries.declared(), (block,)))
        for field in flat.temporaries:
            self.temporaries.add(field)
        return flat.blocks[0].body


def _targets_of(loop: While) -> list[Access]:
    """The elements that a loop assigns. They are its variables, so it must name them by constants."""
    found = list(uses([loop]))
    targets = list(dict.fromkeys(use.access for use in found if use.is_write))
    names = {target.name for target in targets}
    for access in (use.access for use in found):
        if access.name in names and not access.is_static:
            raise DerivativeError(
                f"a loop writes `{source_name(access.name)}` and uses it at a run-time index, "
                "so its passes cannot be run backward",
                access.span or loop.span,
                "Write the field after the loop. Tangents have no such limit.",
            )
    return targets


def without_dead(bodies: list[tuple[Instruction, ...]], kept: set[str]) -> list[tuple[Instruction, ...]]:
    """Drops the instructions on which no store to the `kept` fields depends."""
    needs: dict[str, set[str]] = {}
    for each in instructions(each for body in bodies for each in body):
        if isinstance(each, Passes):
            for variable in each.variables:
                atoms = variable.initial, variable.next, each.variables[0].inside
                needs[variable.inside.name] = {access.name for atom in atoms for access in reads(atom)}
                needs[variable.final.name] = {variable.inside.name}
        else:
            name = each.target.name if isinstance(each, Store) else each.value.name
            needs.setdefault(name, set()).update(names_read(each))
    live = reachable(needs, kept)

    def kept_of(body: Iterable[Instruction]) -> Iterator[Instruction]:
        for each in body:
            if not isinstance(each, Passes):
                if (each.target if isinstance(each, Store) else each.value).name in live:
                    yield each
            elif variables := tuple(v for v in each.variables if v.inside.name in live):
                yield Passes(variables, tuple(kept_of(each.body)), each.span)

    return [tuple(kept_of(body)) for body in bodies]
