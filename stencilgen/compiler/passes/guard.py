"""Makes a stencil notice a stray index or an unset value, but only one that matters to its outputs.

Each value that may stem from a fault gets a shadow, which holds the fault's number or 0 and is computed
along with it. A shadow that reaches an output is reported. An unset float is a NaN, which shows by itself,
so its fault is only latent: it counts once the value is compared, or becomes an integer.

A stencil with no run-time index, whose temporaries are all surely assigned, stays as it is.
"""

import contextlib
import functools
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from stencilgen.compiler.analysis.assignment import find_maybe_unset
from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.analysis.races import outputs_in_halo
from stencilgen.compiler.analysis.ranges import may_leave_domain, may_meet
from stencilgen.ir import build
from stencilgen.ir.boxes import NO_HALO
from stencilgen.ir.faults import SHADOW, SITE_BITS, Fault, report_name
from stencilgen.ir.nearby import as_nearby, is_reach_check, parts_of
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
    Region,
    Stencil,
    Stmt,
    Unmasked,
    While,
    source_name,
    unnamed,
)
from stencilgen.ir.operators import CLASSIFIERS
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.program import Routine
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import (
    Temporaries,
    blocks_over,
    elements,
    expressions,
    fields_used,
    in_regions,
    operands,
    uses,
    written,
)
from stencilgen.ir.types import DType, Op

Taint = Expr | None
"""Gives a fault's number, or 0. None stands for a value that surely has none."""
_ACTUAL, _LATENT = range(2)

_STRAY_HINT = "Keep the index in range, or use the value only where it is."
_REACH_HINT = "Keep the offset in range, or give the decorator a larger `reach`."
_UNSET_HINT = "Assign it first, in every branch, level and region where it is used."


@dataclass(frozen=True)
class Guarded:
    """A stencil with its checks, and the faults that they report: the nth as `base + n`, from 1."""

    stencil: Stencil
    faults: tuple[Fault, ...] = ()
    base: int = 0


@functools.lru_cache(maxsize=1024)
def may_fault(routine: Routine) -> bool:
    """Whether a call may meet a stray index or an unset value."""
    return bool(guard(routine.stencil).faults)


def guard(stencil: Stencil, fused: Iterable[str] = (), finds_nans: bool = False) -> Guarded:
    """Adds shadows, and the parameters through which they are reported.

    out = q[0, 0, at n]  ->  #fault0 = select(strays(q[0, 0, at n]), 1, 0); out = q[0, 0, at n]

    The stencil has no run-time interval bounds. The `fused` temporaries were arrays between two calls.
    With `finds_nans`, NaNs and infinities are faults too, and so is any unset value.
    """
    fused = set(fused)
    unset = {name: read for name, read in find_maybe_unset(stencil).items() if name not in fused}
    nodes = (node for block in stencil.blocks for node in expressions(block.body))
    is_static = not any(use.access.may_stray for block in stencil.blocks for use in uses(block.body))
    is_static = is_static and not any(map(is_reach_check, nodes))
    if is_static and not unset and not finds_nans:
        return Guarded(stencil)
    shadowed: set[tuple[str, int]] = set()
    while True:  # a sweep or a loop may read a name before the statement that taints it
        writer = _Writer(stencil, unset, fused, finds_nans, shadowed)
        result = writer.stencil()
        if writer.tainted <= shadowed:
            break
        shadowed = shadowed | writer.tainted
    if not writer.numbers:  # it checks each of its own indices, as an adjoint does
        return Guarded(stencil)
    if len(result.parameters) == len(stencil.parameters):
        return Guarded(result)
    tag = int(hashlib.sha256(format_stencil(stencil).encode()).hexdigest()[:10], 16)
    return Guarded(result, tuple(fault for fault, _ in writer.numbers), tag << SITE_BITS)


class _Writer:
    """Writes the stencil once, with a shadow for each name and kind in `shadowed`.

    It notes in `tainted` those that need one. A taint is the expression for a value's shadow.
    """

    def __init__(
        self,
        source: Stencil,
        unset: dict[str, Access],
        fused: set[str],
        finds_nans: bool,
        shadowed: set[tuple[str, int]],
    ) -> None:
        self.source, self.unset, self.fused, self.finds_nans = source, unset, fused, finds_nans
        self.fields, self.temporaries = source.fields(), Temporaries(source.temporaries)
        # Shadows that are as wide as the values take as many lanes.
        is_wide = any(field.dtype.size == 8 for field in self.fields.values())
        self.dtype = DType.INT64 if is_wide else DType.INT32
        self.zero = Literal(0, self.dtype)
        self.numbers: dict[tuple[Fault, Span | None], int] = {}
        self.tainted: set[tuple[str, int]] = set()
        self.shadows: dict[tuple[str, int], Field] = {}
        for name, kind in sorted(shadowed):
            self._add_shadow(name, kind)
        accesses = [list(uses(block.body)) for block in source.blocks]
        assigned = {name for block in source.blocks for name in written(block.body)}
        self.outputs = assigned & source.arguments().keys()
        self.inputs = source.arguments().keys() - assigned
        targets = [use.access for each in accesses for use in each if use.is_write]
        unchecked = {target.name for target in targets if target.is_inside}
        scattered = unchecked | {target.name for target in targets if target.is_vertical}
        self.final = {name for name in self.outputs - scattered if self._is_written_once(name)}
        # A shadow has no values in other tiles' columns.
        in_halo = list(outputs_in_halo(source, None))
        self.unshadowed_reads = {id(access) for access, _ in in_halo}
        passed_sideways = {access.name for access, is_changed in in_halo if is_changed} - self.final
        self.reported_at_once = self.outputs & (unchecked | passed_sideways)
        counts = Counter(name for each in accesses for name in {use.access.name for use in each})
        vertical = {use.access.name for each in accesses for use in each if use.access.is_vertical}
        self.local = {name for name, count in counts.items() if count == 1 and K in self.fields[name].axes}
        self.local -= vertical
        # Reports cover only the domain, so a write that goes wrong in a halo must taint its readers.
        aimed = [target for target in targets if not target.is_static and target.name not in self.outputs]
        margins = find_extents(source, None).margins if aimed else {}
        self.in_halo = {access.name for access in aimed if margins.get(access.name, NO_HALO) != NO_HALO}
        self.column_shadows = {
            name: self.temporaries.add(Field(self.temporaries.fresh_name(SHADOW), self.dtype, (I, J)))
            for name in sorted(self.in_halo & {access.name for access in aimed if access.level is not None})
        }
        self.reports: list[Field] = []
        # Where the writer is now.
        self.block = source.blocks[0] if source.blocks else Block(Order.PARALLEL, ALL_LEVELS, ())
        self.targets: set[str] = set()
        self.pending: list[Stmt] = []
        self.found: Access | None = None
        self.inside: Access | None = None

    def _add_shadow(self, name: str, kind: int) -> None:
        shadow = replace(self.fields[name], name=self.temporaries.fresh_name(SHADOW), dtype=self.dtype)
        self.shadows[name, kind] = self.temporaries.add(shadow)

    def _is_written_once(self, name: str) -> bool:
        """True if no block overwrites what another has written, so a level's values are final at its end."""
        intervals = [block.interval for block in self.source.blocks if name in written(block.body)]
        pairs = itertools.combinations(intervals, 2)
        is_overwritten = any(may_meet(pair, self.source.min_levels) for pair in pairs)
        return K in self.fields[name].axes and not is_overwritten

    def stencil(self) -> Stencil:
        lasting = sorted(self.outputs - self.reported_at_once - self.final)
        early = [name for name in self.unset if name not in self.local] + lasting
        blocks = [*self._round(early, self._start), *map(self._block, self.source.blocks)]
        clearing = tuple(Assign(Access(f.name, self.dtype), self.zero) for f in self.column_shadows.values())
        if clearing:
            blocks.insert(0, Block(Order.FORWARD, FIRST_LEVEL, clearing, span=self.source.span))
        blocks += self._round(lasting, self._finish)
        return replace(
            self.source,
            parameters=(*self.source.parameters, *self.reports),
            temporaries=self.temporaries.declared(),
            blocks=tuple(blocks),
        )

    def _round(self, names: Sequence[str], write: Callable[[Sequence[str]], list[Stmt]]) -> Iterator[Block]:
        """Blocks that visit every element of these fields."""
        fields = [self.fields[name] for name in names]
        return blocks_over(fields, lambda some: write([field.name for field in some]), self.source.span)

    def _start(self, names: Sequence[str]) -> list[Stmt]:
        """Statements that make temporaries start out unset, and outputs without a fault."""
        body: list[Stmt] = []
        for name in names:
            field = self.fields[name]
            taints: list[Taint] = [None, None]
            if read := self.unset.get(name):
                message = (
                    f"`{source_name(name)}` is read where it has not been set, and the result depends on it"
                )
                kind = _LATENT if field.dtype.is_float and not self.finds_nans else _ACTUAL
                taints[kind] = self._number(message, _UNSET_HINT, read.span)
                blank = build.literal(math.nan if field.dtype.is_float else 0, field.dtype)
                body += (Assign(element, blank, span=read.span) for element in elements(field))
            for element in elements(field):
                body += self._shadow_stores(element, taints)
        return body

    def _finish(self, names: Sequence[str], found: Taint = None) -> list[Stmt]:
        """Reports the shadows of these outputs."""
        shadows = [shadow for (name, _), shadow in self.shadows.items() if name in names]
        taint = self._any([found, *(element for shadow in shadows for element in elements(shadow))])
        if taint is None:
            return []
        self.reports.append(report := Field(report_name(len(self.reports)), self.dtype))
        return [Assign(Access(report.name, self.dtype), taint, span=self.source.span)]

    def _block(self, block: Block) -> Block:
        self.block, self.targets, self.found = block, written(block.body), None
        final = sorted(self.targets & self.final)
        used = fields_used(block.body)
        start = self._start([name for name in self.unset if name in self.local and name in used] + final)
        body = self._body(block.body)
        start += [Assign(self.found, self.zero)] if self.found else []
        return replace(block, body=(*start, *body, *self._finish(final, self.found)))

    def _body(self, body: Iterable[Stmt]) -> tuple[Stmt, ...]:
        result: list[Stmt] = []
        for stmt in body:
            match stmt:
                case Assign():
                    result += self._assignment(stmt)
                case If():
                    before, taint = self._decision(stmt)
                    with self._knowing(_checked_by(stmt)):
                        then = self._body(stmt.body)
                    branch = replace(stmt, body=then, otherwise=self._body(stmt.otherwise))
                    result += [*before, branch, *self._decided(stmt, taint)]
                case While():
                    result += self._loop(stmt)
                case Region() | Unmasked():
                    result.append(replace(stmt, body=self._body(stmt.body)))
        return tuple(result)

    @contextlib.contextmanager
    def _knowing(self, inside: Access | None) -> Iterator[None]:
        """Within this, the stencil has itself made sure that an access does not stray."""
        outer, self.inside = self.inside, inside or self.inside
        yield
        self.inside = outer

    def _assignment(self, stmt: Assign) -> list[Stmt]:
        target, name = stmt.target, stmt.target.name
        taints = [self._taint(stmt.value, _ACTUAL), None]
        if name not in self.outputs and name not in self.fused:
            taints[_LATENT] = self._taint(stmt.value, _LATENT)
        at_once = self._stray(target, "writes")
        if name in self.outputs and self.finds_nans:
            taints[_LATENT] = self._not_finite(stmt.value)
        if name in self.reported_at_once:
            at_once, taints = self._any([at_once, *taints]), [None, None]
        elif name in self.outputs and target.is_vertical:
            taints = [taint and self._kept(taint) for taint in taints]
            at_once = self._any([at_once, self._beyond_domain(target, self._any(taints))])
        if at_once is not None and name in self.in_halo:
            at_once = self._kept(at_once)
        stores = [*self._shadow_stores(target, taints), *self._spoiled(target, at_once)]
        return [*self._taken(), *self._noted(at_once), *stores, stmt]

    def _beyond_domain(self, target: Access, taint: Taint) -> Taint:
        """The taint of a store to an output, if it goes to a level that the shadows lack."""
        shadows = (self.shadows.get((target.name, kind)) for kind in (_ACTUAL, _LATENT))
        if taint is None or (shadow := next(filter(None, shadows), None)) is None:
            return None
        place = build.at_run_time(replace(target, name=shadow.name, dtype=self.dtype))
        return build.select(build.strays(place), taint, self.zero)

    def _spoiled(self, target: Access, taint: Taint) -> list[Stmt]:
        """Taints all that a write with a run-time index may have been meant for, if a halo needs that."""
        if taint is None or target.name not in self.in_halo:
            return []
        if target.level is not None:
            marks: list[Stmt] = [Assign(Access(self.column_shadows[target.name].name, self.dtype), taint)]
        else:
            places = (replace(target, index=each.index) for each in elements(self.fields[target.name]))
            marks = [store for place in places for store in self._shadow_stores(place, [taint])]
        return [If(self._is_fault(taint), tuple(marks))] if marks else []

    def _shadow_stores(self, target: Access, taints: Sequence[Taint]) -> Iterator[Stmt]:
        for kind, taint in enumerate(taints):
            if taint is not None:
                self.tainted.add((target.name, kind))
                if (target.name, kind) not in self.shadows:  # so that its readers are found in this round
                    self._add_shadow(target.name, kind)
            if shadow := self.shadows.get((target.name, kind)):
                place = replace(target, name=shadow.name, dtype=self.dtype)
                if target.name in self.outputs:  # so that a store beyond the domain is dropped
                    place = build.at_run_time(place)
                yield Assign(place, taint or self.zero, span=target.span)

    def _noted(self, taint: Taint) -> list[Stmt]:
        """Reports a fault whatever becomes of the value. Nothing is read back, so no halo grows."""
        if taint is None:
            return []
        self.found = self.found or self.temporaries.new(unnamed("found"), self.dtype, None)
        return [If(self._is_fault(taint), (Assign(self.found, taint),))]

    def _decision(self, stmt: If | While) -> tuple[list[Stmt], Access | None]:
        """Statements that keep the taint of a condition, and where they keep it."""
        taint = self._taint(stmt.condition, _ACTUAL)
        if self.finds_nans and isinstance(stmt, While):  # an infinity may keep it going for ever
            taint = self._any([taint, self._infinite_operand(stmt.condition)])
        kept = None if taint is None else self._kept(taint)
        return self._taken(), kept

    def _loop(self, stmt: While) -> list[Stmt]:
        """Guards a `while`. A fault ends it, which a wrong value might never do."""
        test, taint = self._decision(stmt)
        body = self._body(stmt.body)
        if taint is None:
            return [replace(stmt, body=body)]
        condition = build.both(build.negation(self._is_fault(taint)), stmt.condition)
        return [*test, replace(stmt, condition=condition, body=(*body, *test)), *self._decided(stmt, taint)]

    def _decided(self, stmt: If | While, taint: Access | None) -> list[Stmt]:
        """Taints all that a faulty condition might have assigned, or left alone."""
        if taint is None:
            return []
        marks = self._noted(taint) if self.finds_nans else []  # a checked call reports any faulty branch
        for target, boxes in dict.fromkeys((use.access, use.boxes) for use in uses([stmt]) if use.is_write):
            if target.is_static and target.name not in self.reported_at_once:
                stores = list(self._shadow_stores(target, [taint]))
                if target.name in self.outputs and target.is_vertical:
                    stores += self._noted(self._beyond_domain(target, taint))
            else:
                stores = [*self._noted(taint), *self._spoiled(target, taint)]
            marks += (in_regions(boxes, store) for store in stores)
        return [If(self._is_fault(taint), tuple(marks), span=stmt.span)] if marks else []

    def _taint(self, expr: Expr, kind: int) -> Taint:
        """The shadow of an expression's value, for actual or for latent faults."""
        if isinstance(expr, Access):
            if kind == _LATENT:
                return self._shadow_read(expr, kind)
            return self._any(
                [self._shadow_read(expr, kind), self._column_read(expr), self._stray(expr, "reads")]
            )
        if not isinstance(expr, Call) or (kind == _LATENT and not expr.dtype.is_float):
            return None
        if read := as_nearby(expr):
            centre, shifts, _ = parts_of(read)
            if centre.name in self.inputs:  # whose points all have the same faults
                return self._any([self._taint(part, kind) for part in (centre, *shifts)])
        match expr:
            case Call(Op.STRAYS, (asked,)):  # which reads nothing but the subscripts
                return self._any([self._taint(subscript, kind) for subscript in operands(asked)])
            case Call(Op.SELECT, (Call(Op.STRAYS, (Access() as asked,)), Literal(), arm)) if arm == asked:
                with self._knowing(asked):
                    own = self._taint(arm, kind)
                unless_stray = own and build.select(expr.args[0], self.zero, own)
                return self._any([self._taint(expr.args[0], kind), unless_stray])
        taints = [self._taint(arg, kind) for arg in expr.args]
        if expr.op is Op.WITHIN_REACH:
            return self._beyond_reach(expr, taints[0])
        if expr.op is Op.SELECT:
            then, otherwise = (taint or self.zero for taint in taints[1:])
            chosen = build.select(expr.args[0], then, otherwise) if any(taints[1:]) else None
            return self._any([taints[0], chosen])
        if expr.op in (Op.AND, Op.OR):
            return self._unless_settled(expr, taints)
        if not expr.dtype.is_float:  # where a NaN would no longer show
            taints += (self._hidden(arg, expr) for arg in expr.args if arg.dtype.is_float)
        return self._any(taints)

    def _unless_settled(self, expr: Call, taints: list[Taint]) -> Taint:
        """The taint of `and` or `or`. A sound operand that settles it makes the other irrelevant."""
        if not any(taints):
            return None
        taints = [self._kept(taint) for taint in taints] if all(taints) else taints
        result = self._any(taints)
        assert result is not None
        for arg, own, other in zip(expr.args, taints, reversed(taints), strict=True):
            if other is not None:
                settles = arg if expr.op is Op.OR else build.negation(arg)
                is_sound = None if own is None else build.negation(self._is_fault(own))
                result = build.select(build.both(is_sound, settles), self.zero, result)
        return result

    def _hidden(self, value: Expr, user: Call) -> Taint:
        """The taint of a float whose NaN would no longer show in the result of `user`."""
        if not self.finds_nans:
            return self._taint(value, _LATENT)
        if user.op in CLASSIFIERS or isinstance(value, Literal):
            return None
        if user.dtype.is_int:
            return self._not_finite(value)
        return self._nan_where(Call(Op.ISNAN, (value,), DType.BOOL))

    def _not_finite(self, value: Expr) -> Taint:
        """The taint of a NaN or an infinity, unless the user wrote that as a constant."""
        if isinstance(value, Literal) or not value.dtype.is_float:
            return None
        if isinstance(value, Call) and value.op is Op.SELECT and any(map(_is_odd_constant, value.args)):
            then, otherwise = (self._not_finite(arm) or self.zero for arm in value.args[1:])
            return build.select(value.args[0], then, otherwise)
        return self._nan_where(build.negation(Call(Op.ISFINITE, (value,), DType.BOOL)))

    def _infinite_operand(self, expr: Expr) -> Taint:
        if isinstance(expr, Call) and expr.op in CLASSIFIERS:
            return None
        return self._any([self._not_finite(expr), *map(self._infinite_operand, operands(expr))])

    def _nan_where(self, condition: Expr) -> Expr:
        number = self._number(
            "a NaN or an infinity reaches an output, or decides a branch", "", self.source.span
        )
        return build.select(condition, number, self.zero)

    def _shadow_read(self, access: Access, kind: int) -> Taint:
        name, shadow = access.name, self.shadows.get((access.name, kind))
        if shadow is None:
            return None
        read = replace(access, name=shadow.name, dtype=self.dtype)
        if name not in self.outputs:
            return read
        is_other_level = access.level is None and access.offset[K] != 0
        is_reported = name in self.final and (name not in self.targets or is_other_level)
        if is_reported or id(access) in self.unshadowed_reads or kind == _LATENT:
            return None
        if name in self.final and access.level is not None:  # every level but its own has been reported
            is_own = build.binary(Op.EQ, access.level, Level(access.level.dtype))
            return build.select(is_own, replace(read, level=None), self.zero)
        if access.level is None and not may_leave_domain(self.block.interval, access.offset[K]):
            return read
        read = build.at_run_time(read)  # an output has levels beyond the domain, and its shadow has none
        return build.select(build.strays(read), self.zero, read)

    def _column_read(self, access: Access) -> Taint:
        shadow = self.column_shadows.get(access.name)
        return Access(shadow.name, self.dtype, (access.offset[I], access.offset[J], 0)) if shadow else None

    def _stray(self, access: Access, verb: str) -> Taint:
        """The taint of an access whose run-time subscripts are outside the array, or are faulty."""
        if not access.may_stray or access == self.inside:
            return self._any([self._taint(subscript, _ACTUAL) for subscript in operands(access)])
        message = f"a run-time index {verb} outside the array of `{source_name(access.name)}`"
        if verb == "reads":
            message += ", and the result depends on it"
        own = build.select(build.strays(access), self._number(message, _STRAY_HINT, access.span), self.zero)
        inherited = self._any([self._taint(subscript, _ACTUAL) for subscript in operands(access)])
        return self._unless_inherited(own, inherited)

    def _beyond_reach(self, check: Call, inherited: Taint) -> Taint:
        """The taint of a run-time offset in I or J that is too large, or is faulty."""
        offset, reach = check.args
        assert isinstance(reach, Literal)
        message = f"a run-time offset goes beyond the reach of {reach.value}, and the result depends on it"
        is_low = build.binary(Op.LT, offset, build.literal(-reach.value, reach.dtype))
        is_beyond = build.binary(Op.OR, is_low, build.binary(Op.GT, offset, reach))
        own = build.select(is_beyond, self._number(message, _REACH_HINT, check.span), self.zero)
        return self._unless_inherited(own, inherited)

    def _unless_inherited(self, own: Expr, inherited: Taint) -> Taint:
        if inherited is None:
            return own
        if not (isinstance(inherited, Access) and inherited.is_plain):
            inherited = self._kept(inherited)
        return build.select(self._is_fault(inherited), inherited, own)  # a faulty index is the cause

    def _number(self, message: str, hint: str, span: Span | None) -> Literal:
        key = Fault(message, hint, span=span), span
        return Literal(self.numbers.setdefault(key, len(self.numbers) + 1), self.dtype)

    def _any(self, taints: Iterable[Taint]) -> Taint:
        found = dict.fromkeys(taint for taint in taints if taint is not None)
        return functools.reduce(self._either, found) if found else None

    def _either(self, first: Expr, second: Expr) -> Expr:
        match second:
            case Call(Op.SELECT, (condition, Literal(number) as code, Literal(0))) if number:
                return build.select(condition, code, first)
        return build.binary(Op.MAX, first, second)

    def _is_fault(self, taint: Expr) -> Expr:
        return build.binary(Op.NE, taint, self.zero)

    def _kept(self, taint: Taint) -> Access:
        assert taint is not None
        kept = self.temporaries.new(SHADOW, self.dtype, taint.span)
        self.pending.append(Assign(kept, taint, span=taint.span))
        return kept

    def _taken(self) -> list[Stmt]:
        """The statements that the latest taints need before them."""
        taken, self.pending = self.pending, []
        return taken


def _checked_by(branch: If) -> Access | None:
    """The access in `if not strays(access): ...`, where that guards one assignment."""
    match branch:
        case If(Call(Op.NOT, (Call(Op.STRAYS, (Access() as asked,)),)), (Assign(),)):
            return asked
    return None


def _is_odd_constant(expr: Expr) -> bool:
    return isinstance(expr, Literal) and not math.isfinite(expr.value)
