"""Reverse mode for a stencil. The adjoint changes only shadows, and keeps nothing from the call itself.

It first runs the blocks, with temporaries in place of the outputs. Then it takes them from the last to the
first: it computes a block's values again, and transposes its instructions. Whatever neither needs is dropped.

If a change passes between columns, the domain is grown and *padded*: an argument counts as zero outside the
part that the call uses. The statements then run in every column, and those outside add nothing.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from stencilgen.compiler.analysis.assignment import find_maybe_unset
from stencilgen.compiler.analysis.cost import is_expensive
from stencilgen.compiler.analysis.footprint import levels_for_all_intervals
from stencilgen.compiler.analysis.races import check_output_halos
from stencilgen.compiler.analysis.ranges import may_meet, shifted
from stencilgen.compiler.passes.flatten import flatten
from stencilgen.compiler.passes.fold_constants import fold_constants
from stencilgen.compiler.passes.guard import guard
from stencilgen.compiler.passes.lower_limits import lower_limits
from stencilgen.compiler.passes.merge_blocks import merge_blocks
from stencilgen.compiler.passes.relax_order import relax_order
from stencilgen.compiler.passes.remove_dead_code import remove_dead_code
from stencilgen.compiler.passes.split_versions import split_versions
from stencilgen.compiler.passes.unfold_powers import unfold_powers
from stencilgen.derivatives.activity import active, flows_in
from stencilgen.derivatives.stencils import assignments
from stencilgen.derivatives.stencils.assignments import (
    Evaluate,
    Fetch,
    Instruction,
    Passes,
    Store,
    instructions,
)
from stencilgen.derivatives.stencils.frame import (
    GrownDomain,
    fewest_columns,
    find_windows,
    grown_to_hold,
    specialised,
)
from stencilgen.derivatives.stencils.narrowing import narrowed
from stencilgen.derivatives.stencils.overwriting import overwritten_loads, stores_never_meet
from stencilgen.derivatives.stencils.shadows import shadow_names, with_shadows
from stencilgen.derivatives.stencils.statements import FieldUse, assign, written_out, zero
from stencilgen.derivatives.stencils.transposition import Adjoints, Listed, Transposer
from stencilgen.errors import DerivativeError, IllegalStencilError
from stencilgen.ir import build
from stencilgen.ir.boxes import NO_HALO, Interval
from stencilgen.ir.faults import reports_as_temporaries
from stencilgen.ir.nearby import is_reach_check
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    FIRST_LEVEL,
    Access,
    Block,
    Bound,
    Domain,
    Expr,
    Field,
    I,
    J,
    K,
    Order,
    Range,
    Region,
    Scalar,
    Stencil,
    Stmt,
    source_name,
)
from stencilgen.ir.traversal import (
    Temporaries,
    blocks_over,
    elements,
    has_regions,
    map_accesses,
    map_statements,
    renamed,
    rewrite_everywhere,
    uses,
    written,
)

_MOST_ELEMENTS = 1024
"""Of an output's data dimensions, if a statement must copy each."""


@dataclass(frozen=True)
class Request:
    """Which adjoint is wanted. It reads the shadows of the outputs in `seeds`, and updates the `results`.

    A shadow of an input is added to. One of an output is replaced by the adjoint of the value that the output
    had on entry. With a `domain` the adjoint holds only for that one, and `levels` then has those of the
    arrays with run-time K indices. The adjoints of `tables` are listed read by read.
    """

    seeds: frozenset[str]
    results: frozenset[str]
    domain: Domain | None = None
    levels: tuple[tuple[str, Interval], ...] = ()
    tables: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Adjoint:
    """A stencil's adjoint, the domain on which it runs, and the shadow of each chosen parameter."""

    stencil: Stencil
    grown: GrownDomain
    shadows: Mapping[str, Field]
    listed: Sequence[Listed] = field(default=())


def adjoint_of(stencil: Stencil, request: Request) -> Adjoint:
    derived = _AdjointWriter(stencil, request).adjoint()
    try:
        check_output_halos(derived.stencil)
    except IllegalStencilError as problem:
        message = (
            f"the adjoint of `{stencil.name}` would pass values between columns within a loop or a sweep"
        )
        hint = "Split the stencil where it reads a neighbour of what the loop or the sweep has computed."
        raise DerivativeError(message, problem.span or stencil.span, hint) from None
    return derived


def passes_between_columns(stencil: Stencil, seeds: Collection[str], results: Collection[str]) -> bool:
    """Whether the adjoint needs a padded domain."""
    body = _body(stencil)
    carried = active(flows_in(body), results, seeds)
    return has_regions(stencil) or any(
        use.access.is_sideways and use.access.name in carried for use in uses(body)
    )


def widened(parameter: Field | Scalar) -> Field:
    """The shape of a parameter's adjoint. Columns cannot add to one element, so each has its own."""
    if isinstance(parameter, Scalar):
        return Field(parameter.name, parameter.dtype, (I, J))
    return replace(parameter, axes=(I, J, K) if K in parameter.axes else (I, J))


def _body(stencil: Stencil) -> list[Stmt]:
    return [stmt for block in stencil.blocks for stmt in block.body]


class _AdjointWriter:
    def __init__(self, source: Stencil, request: Request) -> None:
        self.source, self.request = source, request
        chosen = request.seeds | request.results
        names = shadow_names(source, chosen - request.tables)
        self.shadows = {
            p.name: replace(widened(p), name=names[p.name]) for p in source.parameters if p.name in names
        }
        self.scalars = {p.name: p for p in source.parameters if isinstance(p, Scalar) and p.name in chosen}

        stencil = specialised(lower_limits(source), request.domain)
        stencil = _with_scalars_as_tables(stencil, self.scalars)
        self.arguments = stencil.arguments()
        self.outputs = written(_body(stencil)) & self.arguments.keys()
        self.windows = find_windows(stencil, request.domain, dict(request.levels))
        self.fewest_columns = (0, 0) if request.domain else fewest_columns(stencil, self.windows)
        self.is_padded = passes_between_columns(stencil, request.seeds, request.results)
        held = (window for name, window in self.windows.items() if name in self.outputs | request.results)
        self.grown = grown_to_hold(held, self.is_padded)

        self.stencil, self.copies = self._prepared(stencil)
        self.temporaries = Temporaries(self.stencil.temporaries)
        bodies = assignments.convert(self.stencil, self.temporaries, self.grown if self.is_padded else None)
        self.bodies = assignments.without_dead(bodies, self._own_names(request.seeds))

    def _own_names(self, arguments: Iterable[str]) -> set[str]:
        """What the adjoint's statements call these arguments."""
        return {self.copies.get(name, name) for name in arguments}

    def _prepared(self, stencil: Stencil) -> tuple[Stencil, dict[str, str]]:
        """The stencil made flat on the grown domain, and the temporary that stands for each output."""
        stencil = rewrite_everywhere(_with_faults_as_values(stencil, self.outputs), _tidied)
        if self.is_padded:  # where indices are made of zeros, they may stray
            stencil = map_statements(
                stencil, lambda s: map_accesses(s, lambda a: replace(a, is_inside=False))
            )
        stencil = split_versions(merge_blocks(relax_order(remove_dead_code(flatten(stencil)))))
        stencil = self.grown.stencil(stencil)
        temporaries, copies = Temporaries(stencil.temporaries), {}
        for name, argument in self.arguments.items():
            if name in self.outputs:
                copies[name] = temporaries.add(replace(argument, name=temporaries.fresh_name(name))).name

        # An output that a region reads in the halo is still written only in the domain.
        wide = {
            name for name in self.outputs if any(low < 0 or high > 0 for low, high in self.windows[name][:K])
        }
        domain = self.grown.box(((0, 0), (0, 0)))

        def with_copies(stmt: Stmt) -> Stmt:
            return renamed(Region(domain, (stmt,)) if written([stmt]) & wide else stmt, copies)

        return replace(map_statements(stencil, with_copies), temporaries=temporaries.declared()), copies

    def _memory(self, adjoints: Mapping[str, Field]) -> FieldUse:
        """The limits of the arguments and their shadows."""
        columns = {}
        for name, window in self.windows.items() if self.is_padded else ():
            axes = set(self.arguments[name].axes) - {K}
            if axes:
                columns[name] = self.grown.box(window, axes)
            # A shadow is only used at its own point, so it needs no limit where it fills the domain.
            narrow = {axis for axis in axes if window[axis] != self.grown.margins[axis]}
            is_input = name not in self.outputs
            if name in self.shadows and (limited := narrow if is_input else axes):
                columns[self.shadows[name].name] = self.grown.box(window, limited)
        # Unless the domain is known, an array may have levels that a temporary in its place lacks.
        bounds = {}
        for name, copy in self.copies.items() if self.request.domain is None else ():
            bounds[copy] = name
            if copy in adjoints and adjoints[copy].name in self.temporaries.fields:
                bounds[adjoints[copy].name] = name
        return FieldUse(columns, bounds)

    def _adjoints(self) -> Adjoints:
        """Finds the active names, and gives each active field the one in which its adjoint accumulates."""
        seeds, results = self._own_names(self.request.seeds), self._own_names(self.request.results)
        carried = active(flows_in(written_out(_all(self.bodies), FieldUse({}, {}))), results, seeds)
        loaded = {each.source.name for each in instructions(_all(self.bodies)) if isinstance(each, Fetch)}
        originals = {copy: name for name, copy in self.copies.items()}
        fields, only_read = {}, set()
        for name, declared in self.stencil.fields().items():
            argument = originals.get(name, name)
            if name not in carried or name in self.request.tables:
                continue
            if argument in self.shadows and name in results and not (self.is_padded and name in originals):
                fields[name] = self.shadows[argument]
            elif name in seeds - results - loaded and stores_never_meet(name, self.stencil, self.bodies):
                fields[name] = self.shadows[argument]
                only_read.add(name)
            else:
                fresh = self.temporaries.fresh_name(f"d_{source_name(name)}")
                fields[name] = self.temporaries.add(replace(declared, name=fresh))
        return Adjoints(carried, fields, only_read, self.request.tables)

    def adjoint(self) -> Adjoint:
        adjoints = self._adjoints()
        memory = self._memory(adjoints.fields)
        forward, backward = list[Block](), list[Block]()
        for number, (block, body) in enumerate(zip(self.stencil.blocks, self.bodies, strict=True)):
            first = {
                v.name: self.temporaries.new(v.name, v.dtype, v.span).name
                for v in assignments.values_set(body)
            }
            forward.append(replace(block, body=tuple(renamed(s, first) for s in written_out(body, memory))))
            transposer = Transposer(block, adjoints, memory, self.temporaries)
            lost = overwritten_loads(number, self.stencil, self.bodies)
            if number + 1 < len(
                self.bodies
            ):  # a later block may need these, and a buffer costs less than they do
                lost |= {
                    each.value.name
                    for each in body
                    if isinstance(each, Evaluate) and is_expensive(each.formula)
                }
            replay = _replay(body, lost, first, transposer)
            backward[:0] = transposer.blocks(replay, body, self.stencil.min_levels)

        # The adjoint of an output that accumulates in a temporary is copied in and out.
        seeding, returning = list[Block](), list[Block]()
        for name, copy in self.copies.items():
            own, shadow = adjoints.fields.get(copy), self.shadows.get(name)
            if own and shadow and own != shadow:
                if name in self.request.seeds:
                    seeding += self._copying(name, own, shadow, memory)
                if name in self.request.results:
                    returning += self._copying(name, shadow, own, memory)

        lists = dict.fromkeys(each for listed in adjoints.listed for each in listed.fields)
        stencil = replace(
            self.stencil,
            name=f"{self.source.name}_adjoint",
            parameters=(*with_shadows(self.source.parameters, self.shadows), *lists),
            temporaries=self.temporaries.declared(),
            blocks=(*forward, *seeding, *backward, *returning),
        )
        stencil = self._with_entry_values(
            remove_dead_code(_with_scalars_restored(stencil, self.scalars)), memory
        )
        if self.grown.margins[:K] != NO_HALO:
            fields = (*self.shadows.values(), *adjoints.fields.values())
            linear = adjoints.temporaries | {each.name for each in fields}
            stencil = remove_dead_code(narrowed(stencil, self.grown.box(NO_HALO), linear))
        stencil = _with_zeros(stencil)
        if self.request.domain is None:
            i, j, _ = self.grown.size((*self.fewest_columns, 0))
            columns = (i, j) if any(self.fewest_columns) else (0, 0)
            stencil = replace(stencil, min_levels=levels_for_all_intervals(stencil), min_columns=columns)
        return Adjoint(stencil, self.grown, self.shadows, adjoints.listed)

    def _copying(self, output: str, target: Field, source: Field, memory: FieldUse) -> Iterator[Block]:
        """Blocks that copy all that the call may use of an output, between a parameter and a temporary."""
        if math.prod(target.data_dims) > _MOST_ELEMENTS:
            message = f"the adjoint of `{self.source.name}` would copy each point's whole table of `{output}`"
            raise DerivativeError(
                message, self.source.span, "Read the table in one call, and write it in another."
            )
        is_returning = target.name not in self.temporaries.fields

        def copies(shifts: Iterable[int] = (0,)) -> tuple[Stmt, ...]:
            """On other levels than the point's own, the parameter is used only if its array has them."""
            body: list[Stmt] = []
            for shift in shifts:
                for pair in zip(elements(target), elements(source), strict=True):
                    to, origin = (replace(each, offset=(0, 0, shift)) for each in pair)
                    if is_returning:
                        body.append(memory.store(build.at_run_time(to), origin))
                    else:
                        body += memory.load(to, build.at_run_time(origin))
            return tuple(body)

        span = self.source.span
        if K not in target.axes:
            yield Block(Order.FORWARD, FIRST_LEVEL, copies(), span=span)
            return
        window = self.windows[output][K]
        yield Block(Order.PARALLEL, self.grown.between(window, K), copies(), span=span)
        if self.request.domain is not None:  # the window then has every level that an index may reach
            return
        # A run-time index may reach the rest of the grown domain. That is copied from the window's ends.
        (first, last), (low, high) = window, self.grown.margins[K]
        bottom = Range(Bound(first), Bound(first + 1)), range(low - first, 0)
        top = Range(Bound(last - 1, True), Bound(last, True)), range(1, high - last + 1)
        for end, shifts in (bottom, top):
            level = self.grown.range(end, K)
            if used := [each for each in shifts if self._may_use(self.copies[output], shifted(level, each))]:
                yield Block(Order.FORWARD, level, copies(used), span=span)

    def _may_use(self, name: str, levels: Range) -> bool:
        """Whether a field may be used on these levels, at a run-time index or on a domain of few levels."""
        for block in self.stencil.blocks:
            for access in (use.access for use in uses(block.body) if use.access.name == name):
                reached = ALL_LEVELS if access.level else shifted(block.interval, access.offset[K])
                if may_meet([reached, levels], self.stencil.min_levels):
                    return True
        return False

    def _with_entry_values(self, stencil: Stencil, memory: FieldUse) -> Stencil:
        """Starts the copy of each output that may be read before it is written from the output itself."""
        unset, fields = find_maybe_unset(stencil), stencil.fields()
        starts = [
            block
            for name, copy in self.copies.items()
            if copy in unset and copy in _values_read(stencil)
            for block in self._copying(name, fields[copy], self.arguments[name], memory)
        ]
        return replace(stencil, blocks=(*starts, *stencil.blocks))


def _tidied(expr: Expr) -> Expr:
    """Unfolds small powers, and drops the check of a run-time offset, which is the call's to make."""
    return expr.args[0] if is_reach_check(expr) else unfold_powers(fold_constants(expr), strict=False)


def _values_read(stencil: Stencil) -> set[str]:
    return {use.access.name for use in uses(_body(stencil)) if not use.is_write}


def _all(bodies: Iterable[Sequence[Instruction]]) -> list[Instruction]:
    return [each for body in bodies for each in body]


def _replay(
    body: Sequence[Instruction], lost: Collection[str], first: Mapping[str, str], transposer: Transposer
) -> list[Stmt]:
    """Statements that set a block's values again. The `lost` ones keep what they were the `first` time."""

    def recalled(value: Access) -> Stmt:
        return assign(value, replace(value, name=first[value.name]))

    def substitute(instruction: Instruction) -> Iterable[Stmt] | None:
        if isinstance(instruction, Store):
            return ()
        if isinstance(instruction, Fetch | Evaluate) and instruction.value.name in lost:
            return [recalled(instruction.value)]
        counted = transposer.counted(instruction)
        if not isinstance(instruction, Passes):
            return None
        loads = (each for each in instructions(instruction.body) if isinstance(each, Fetch))
        if (load := next((each for each in loads if each.value.name in lost), None)) is None:
            return counted
        if counted is None:
            return [recalled(variable.final) for variable in instruction.variables]
        raise DerivativeError(
            f"a loop reads `{source_name(load.source.name)}` at a run-time index, before it is overwritten",
            load.source.span,
            "Write the new values to another field. Tangents have no such limit.",
        )

    return written_out(body, transposer.memory, substitute)


def _with_faults_as_values(stencil: Stencil, outputs: Collection[str]) -> Stencil:
    """Spells out that an unset float is a NaN, and that a loop ends where a fault would decide it.

    Nothing is reported, which is left to the call itself. So the outputs count as temporaries here.
    """
    inputs = tuple(each for each in stencil.parameters if each.name not in outputs)
    inner = (*stencil.temporaries, *(stencil.arguments()[name] for name in sorted(outputs)))
    guarded = guard(replace(stencil, parameters=inputs, temporaries=inner), outputs).stencil
    temporaries = (each for each in reports_as_temporaries(guarded).temporaries if each.name not in outputs)
    return replace(guarded, parameters=stencil.parameters, temporaries=tuple(temporaries))


def _with_scalars_as_tables(stencil: Stencil, scalars: Collection[str]) -> Stencil:
    """Makes these scalars fields without axes, so that their adjoints accumulate as those of fields do."""

    def rule(expr: Expr) -> Expr:
        is_chosen = isinstance(expr, Scalar) and expr.name in scalars
        return (
            Access(expr.name, expr.dtype, span=expr.span) if isinstance(expr, Scalar) and is_chosen else expr
        )

    parameters = (Field(p.name, p.dtype, ()) if p.name in scalars else p for p in stencil.parameters)
    return replace(rewrite_everywhere(stencil, rule), parameters=tuple(parameters)) if scalars else stencil


def _with_scalars_restored(stencil: Stencil, scalars: Mapping[str, Scalar]) -> Stencil:
    def rule(expr: Expr) -> Expr:
        return scalars.get(expr.name, expr) if isinstance(expr, Access) else expr

    return rewrite_everywhere(stencil, rule) if scalars else stencil


def _with_zeros(stencil: Stencil) -> Stencil:
    """Fills with zero each temporary that may be read unset: in its only block, or else at the start."""
    fields, users = stencil.fields(), dict[str, set[int]]()
    for number, block in enumerate(stencil.blocks):
        for access, _, _ in uses(block.body):
            is_distant = access.is_vertical or K not in fields[access.name].axes
            users.setdefault(access.name, set()).update({number, -1} if is_distant else {number})

    def fills(some: Iterable[Field]) -> list[Stmt]:
        return [assign(element, zero(element)) for each in some for element in elements(each)]

    unset = [fields[name] for name in find_maybe_unset(stencil)]
    shared = blocks_over([each for each in unset if len(users[each.name]) > 1], fills, stencil.span)
    blocks = (
        replace(block, body=(*fills(each for each in unset if users[each.name] == {number}), *block.body))
        for number, block in enumerate(stencil.blocks)
    )
    return replace(stencil, blocks=(*shared, *blocks))
