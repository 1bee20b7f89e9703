"""The adjoint of one call of a stencil: calls of its adjoint stencils, and sums of what they leave."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from stencilgen.compiler.analysis.buffer_overlap import any_overlap
from stencilgen.compiler.analysis.footprint import find_footprint
from stencilgen.compiler.analysis.usage import find_usage, has_ordered_levels, make_run
from stencilgen.derivatives.programs import tables
from stencilgen.derivatives.programs.shadows import Shadows
from stencilgen.derivatives.programs.writing import StepWriter, with_stencil
from stencilgen.derivatives.stencils.adjoint import Adjoint, Request, adjoint_of, passes_between_columns
from stencilgen.derivatives.stencils.transposition import Listed
from stencilgen.errors import BuildError
from stencilgen.ir import views
from stencilgen.ir.boxes import covered, outside
from stencilgen.ir.nodes import Domain, Field, I, J, K, Offset
from stencilgen.ir.program import Atom, Routine, Run, RunOperand, View
from stencilgen.ir.traversal import fields_used, needed_scalars
from stencilgen.ir.types import Op

Placed = tuple[View, tuple[int, ...]]
"""An array, and the index in it of a domain's first point."""


@dataclass
class RunTransposer:
    """Writes the adjoint of a call. The two functions give what its arguments held when it began."""

    run: Run
    shadows: Shadows
    writer: StepWriter
    saved_view: Callable[[View], View]
    saved_atom: Callable[[Atom], Atom]

    def __post_init__(self) -> None:
        self.operands = {each.field.name: each for each in self.run.operands if each.reads or each.writes}
        self.outputs, chosen = self.shadows.chosen(self.run)
        given = self.operands.keys() | dict(self.run.scalars).keys()
        self.inputs = sorted(chosen.intersection(given) - self.outputs)
        self.afterwards: list[Callable[[], object]] = []
        """What is to follow the adjoint stencil that is being called."""

    def write(self) -> None:
        racing = {name for name in self.outputs if views.repeats(self.operands[name].view)}
        replaced = {name for name in self.outputs if _is_replaced(self.operands[name])} - racing
        routine = tables.as_plain_stores(self.run.routine) if racing else self.run.routine
        for results in self._groups(self.outputs - replaced - racing):
            self._call_adjoint(routine, frozenset(results))
        for name in sorted(replaced):
            for slot, box in self.operands[name].fills:
                self.writer.clear(views.of_box(self.shadows.slots[slot], box))
        if racing and not tables.adds_atomically(self.run.routine):
            shadows = {
                name: (self.shadows.view(self.operands[name].view), self.operands[name].origin)
                for name in racing
            }
            self._call(tables.as_clearing(routine), self.run.domain, shadows, lambda operand: operand.origin)

    def _groups(self, updated: Collection[str]) -> list[list[str]]:
        """The shadows that each adjoint stencil changes. None overlap, and those of outputs come last."""
        parts = {
            name: [views.part_of(each.view)] for name, each in self.operands.items() if not _is_summed(each)
        }

        def fits(names: Collection[str], group: Sequence[str]) -> bool:
            if any(self.writer.allocator.is_field(each.view.slot) for each in self.run.operands):
                return not names  # at one point, two shadows may belong to two ranks
            own, others = ([part for name in some for part in parts.get(name, ())] for some in (names, group))
            return not any_overlap(self.writer.allocator.buffers, own, others)

        stencil, groups = self.run.routine.stencil, list[list[str]]()
        is_padded = passes_between_columns(stencil, self.outputs, [*self.inputs, *updated])
        # A sum over the levels would make a sweep of the adjoint, with whole columns of all that it shares.
        has_free_levels = is_padded and self.run.domain[K] > 1 and not has_ordered_levels(stencil)
        fields = stencil.arguments()
        flat = {x for x in self.inputs if has_free_levels and (x not in fields or K not in fields[x].axes)}
        for name in self.inputs:
            alike = (each for each in groups if (each[0] in flat) == (name in flat))
            if (group := next((each for each in alike if fits([name], each)), None)) is None:
                groups.append(group := [])
            group.append(name)
        # Other tiles read an output's shadow in their halos. So a padded adjoint leaves it to another.
        if groups and not is_padded and fits(updated, groups[-1]):
            groups[-1] += updated
        elif updated:
            groups.append(list(updated))
        return groups

    def _call_adjoint(self, source: Routine, results: frozenset[str]) -> None:
        """Calls the stencil that reads the outputs' shadows, and changes those of the `results`."""
        usage = find_usage(source, self.run.domain).fields
        levels = tuple(
            (name, _levels(self.operands[name])) for name, each in usage.items() if each.is_clamped
        )
        indexed = tables.indexed_tables(source) & results & self.operands.keys()
        listed = frozenset(name for name in indexed if _is_summed(self.operands[name]))
        routine, adjoint = _adjoint_routine(
            source, Request(self.outputs, results, self.run.domain, levels, listed)
        )
        domain, (used, _) = adjoint.grown.size(self.run.domain), _parameters_used(routine)

        def origin_of(operand: RunOperand) -> tuple[int, ...]:
            return adjoint.grown.origin(operand.field.axes, operand.origin)

        arrays, self.afterwards = dict[str, Placed](), []
        for name, shadow in adjoint.shadows.items():
            if shadow.name not in used:
                continue
            if (operand := self.operands.get(name)) is None:
                arrays[shadow.name] = self._shares_of_scalar(name, shadow, domain)
            elif _is_summed(operand) and not operand.writes:
                arrays[shadow.name] = self._shares_of_field(operand, origin_of(operand), shadow, domain)
            else:
                arrays[shadow.name] = self.shadows.view(operand.view), origin_of(operand)
        fields = dict.fromkeys(field for read in adjoint.listed for field in read.fields)
        lists = {field.name: self._zeros(field, domain) for field in fields}
        arrays |= {name: (view, (0, 0, 0)) for name, view in lists.items()}
        alike: dict[tuple[str, Offset], list[Listed]] = {}
        for read in adjoint.listed:
            alike.setdefault((read.table, read.offset), []).append(read)
        for (name, _), reads in alike.items():
            table = self.operands[name]
            target = tables.Table(self.shadows.view(table.view), table.field.axes, origin_of(table))
            scatter = functools.partial(
                tables.add_shares, reads, lists, self._saved_scalar, target, self.writer
            )
            self.afterwards.append(scatter)
        self._call(routine, domain, arrays, origin_of)
        for finish in self.afterwards:
            finish()

    def _call(
        self,
        routine: Routine,
        domain: Domain,
        shadows: dict[str, Placed],
        origin_of: Callable[[RunOperand], tuple[int, ...]],
    ) -> None:
        """Calls a stencil on these shadows, and on whatever else it reads of the call's own arguments."""
        fields, numbers = _parameters_used(routine)
        if not routine.stencil.blocks:
            return
        own = (each for each in self.run.operands if each.field.name in fields - shadows.keys())
        arrays = {each.field.name: (self.saved_view(each.view), origin_of(each)) for each in own} | shadows
        scalars = {name: self.saved_atom(atom) for name, atom in self.run.scalars if name in numbers}
        _check_bounds(routine, domain, arrays)
        self.writer.emit(make_run(_without_unused(routine), domain, arrays, scalars, self.run.span))

    def _saved_scalar(self, name: str) -> Atom:
        return self.saved_atom(dict(self.run.scalars)[name])

    def _shares_of_scalar(self, name: str, shadow: Field, domain: Domain) -> Placed:
        """A new array for each column's share in a scalar's adjoint. It is summed afterwards."""
        writer, variable = self.writer, self.shadows.variable(dict(self.run.scalars)[name])
        assert variable is not None
        shares = self._zeros(shadow, domain[:K])
        self.afterwards.append(lambda: writer.increase(variable, writer.reduce(Op.ADD, shares)))
        return shares, (0, 0)

    def _shares_of_field(
        self, operand: RunOperand, origin: tuple[int, ...], shadow: Field, domain: Domain
    ) -> Placed:
        """The same for a field that several columns, or levels, read at one element."""
        axes, view = operand.field.axes, self.shadows.view(operand.view)
        sizes = dict(enumerate(domain)) | dict(zip(axes, view.shape, strict=False))
        shares = self._zeros(shadow, tuple(sizes[axis] for axis in shadow.axes))
        places = [axes.index(axis) if axis in axes else None for axis in shadow.axes]
        target = views.rearranged(view, [*places, *range(len(axes), len(view.shape))])
        self.afterwards.append(lambda: self.writer.add(target._replace(shape=shares.shape), shares))
        return shares, tuple(0 if place is None else origin[place] for place in places)

    def _zeros(self, field: Field, shape: tuple[int, ...]) -> View:
        """A new array of zeros for a field, with its axes in the order of the call's largest array."""
        allocator = self.writer.allocator
        largest = max(self.run.operands, key=lambda each: (not _is_summed(each), len(each.field.axes)))
        own = views.strides_of(largest.view, allocator.buffers[largest.view.slot])
        strides, outermost = dict(zip(largest.field.axes, own, strict=False)), max(map(abs, own)) + 1
        order = [
            *(strides.get(axis) or outermost for axis in field.axes),
            *(outermost + 1 for _ in field.data_dims),
        ]
        is_field = any(each.writes and allocator.has_columns(each.view) for each in self.run.operands)
        view = allocator.dense(field.name, field.dtype, (*shape, *field.data_dims), order, is_field)
        self.writer.clear(view)
        return view


def _is_replaced(output: RunOperand) -> bool:
    """Whether nothing is left of what the call writes over, and it reads nothing else of the array."""
    assert output.writes
    return not output.reads and not outside([output.writes.box], (part.box for part in output.fills))


def _is_summed(operand: RunOperand) -> bool:
    """Whether several columns, or levels, of the field have one element."""
    return views.repeats(operand.view) or not {I, J} <= set(operand.field.axes)


def _levels(operand: RunOperand) -> tuple[int, int]:
    """The levels of an operand's array, counted from the domain's first."""
    place = operand.field.axes.index(K)
    return -operand.origin[place], operand.view.shape[place] - operand.origin[place]


@functools.lru_cache(maxsize=4096)
def _adjoint_routine(routine: Routine, request: Request) -> tuple[Routine, Adjoint]:
    adjoint = adjoint_of(routine.stencil, request)
    return with_stencil(routine, adjoint.stencil), adjoint


@functools.lru_cache(maxsize=4096)
def _parameters_used(routine: Routine) -> tuple[set[str], set[str]]:
    """The fields, and the scalars."""
    body = [stmt for block in routine.stencil.blocks for stmt in block.body]
    return fields_used(body), needed_scalars(body, routine.stencil)


@functools.lru_cache(maxsize=4096)
def _without_unused(routine: Routine) -> Routine:
    used = set().union(*_parameters_used(routine))
    parameters = tuple(each for each in routine.stencil.parameters if each.name in used)
    return with_stencil(routine, replace(routine.stencil, parameters=parameters))


def _check_bounds(routine: Routine, domain: Domain, arrays: dict[str, Placed]) -> None:
    """Checks that an adjoint stays within the arrays of the call, since no other check of a call is made."""
    footprint, fields = find_footprint(routine.stencil, domain), routine.stencil.arguments()
    for name, (view, origin) in arrays.items():
        if (window := footprint.touched(name)) is None:
            continue
        for axis, size, at in zip(fields[name].axes, view.shape, origin, strict=False):
            if not (axis == K and name in footprint.clamped) and not covered(
                window[axis], [(-at, size - at)]
            ):
                message = f"an adjoint would use `{name}` beyond its halo, which is a fault in stencilgen"
                raise BuildError(message, routine.stencil.span, "Please report it.")
