"""Writes the steps of a loop's trip as the statements of a sweep."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.ir import build, views
from stencilgen.ir.launches import slots_used, variables_set
from stencilgen.ir.nodes import (
    ALL_LEVELS,
    Access,
    Assign,
    Block,
    Call,
    Domain,
    Expr,
    Field,
    I,
    If,
    J,
    K,
    Level,
    Literal,
    Order,
    Scalar,
    Stencil,
    Stmt,
)
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.program import (
    Atom,
    Branch,
    Compute,
    Copy,
    Dim,
    Reduce,
    Repeat,
    Role,
    Routine,
    Run,
    RunOperand,
    Step,
    Swap,
    View,
    steps,
)
from stencilgen.ir.traversal import map_expressions, map_operands, map_targets, on_accesses
from stencilgen.ir.types import DType, Op
from stencilgen.programs.planning.slots import Slots
from stencilgen.programs.planning.sweeps.columns import NoSweep, over_domain, swept_fields
from stencilgen.programs.planning.sweeps.counters import (
    Counter,
    Counters,
    as_counter,
    follow,
)

SWEEP = "sweep"
"""The name of the stencil."""
_MOST_LEFT_OUT = 10
_Place = View | Scalar
"""What holds a value: a view over the sweep's domain, or one of the program's variables."""


def plane_of(trip: Iterable[Step]) -> tuple[int, int]:
    """The one shape, besides a single element, on which a trip works."""
    shapes = set()
    for step in steps(trip):
        if isinstance(step, Run | Copy):
            shape = step.domain if isinstance(step, Run) else step.target.shape
            shapes.add((*shape, 1, 1, 1)[: max(3, len(shape))])
    if not shapes:
        raise NoSweep
    plane, *others = shapes - {(1, 1, 1)} or shapes
    if others or plane[K:] != (1,):
        raise NoSweep
    return plane[I], plane[J]


class SweepWriter:
    """Until all the steps are written, an access is named after the number of its place."""

    def __init__(
        self, loop: Repeat, domain: Domain, counters: Counters, read_elsewhere: set[Scalar], slots: Slots
    ) -> None:
        self._loop, self._domain, self._read_elsewhere, self._slots = loop, domain, read_elsewhere, slots
        self._counters = counters
        self._changed: set[Scalar] = set().union(*map(variables_set, steps(loop.body)))
        self._places: dict[_Place, Access] = {}
        self._written: set[_Place] = set()
        self._assigned: set[_Place] = set()
        """The places that are sure to have been written in this trip."""
        self._carried: set[_Place] = set()
        """Those that may be read before they are written."""
        self._arguments: dict[str, Atom] = {}
        self._order: Order | None = None
        """The first index that counts decides it, so that levels rise with that array's elements."""
        self._trip = Access("trip", DType.INT64)
        self.spans_an_axis = False
        """Whether the loop goes along nearly all of some array's axis. Then its trips are likely a size."""

    def steps(self) -> list[Step]:
        """The sweep, among the steps that take the loop's variables into it and out of it."""
        body = tuple(self._statements(self._loop.body))
        ends = [(variable, counter.at(self._domain[K] - 1)) for variable, counter in self._counters.items()]
        before: list[Step] = []
        after: list[Step] = [
            Compute(variable, Literal(end, DType.INT64))
            for variable, end in ends
            if variable in self._changed
        ]
        in_memory: dict[_Place, View] = {}
        temporaries, kept = self._temporary_slots(), self._read_elsewhere - self._counters.keys()
        for place in self._places:
            if isinstance(place, View) and place.slot not in temporaries:
                in_memory[place] = place
            elif isinstance(place, Scalar) and (place in self._carried or place in kept):
                plane = self._plane_for(place)
                in_memory[place] = self._over_domain(plane)
                if place in self._carried or place not in self._assigned:
                    before.append(Copy(plane, place))
                if place not in self._counters:
                    after.append(Reduce(place, Op.MAX, views.select(plane, (0, 0))))
        return [*before, self._run(body, in_memory), *after]

    def _temporary_slots(self) -> set[int]:
        """The local arrays that only this loop uses, through one view, which is written before it is read."""
        slots = self._slots
        uses = collections.Counter(slot for step in steps(self._loop.body) for slot in slots_used(step))
        used = [place for place in self._places if isinstance(place, View)]
        counts = collections.Counter(view.slot for view in used)
        return {
            view.slot
            for view in used
            if counts[view.slot] == 1 and view not in self._carried and len(view.shape) == 3
            if slots.buffers[view.slot].role is Role.LOCAL and uses[view.slot] == slots.uses[view.slot]
        }

    def _plane_for(self, variable: Scalar) -> View:
        """A new array, with the variable's value for each column."""
        shape = self._domain[:K]
        return views.whole(self._slots.add(variable.name, variable.dtype, shape, (shape[J], 1)), shape)

    def _run(self, body: tuple[Stmt, ...], in_memory: dict[_Place, View]) -> Run:
        written = {view for place, view in in_memory.items() if place in self._written}
        swept = swept_fields(list(in_memory.values()), written, self._slots.buffers)
        fields, located = (
            dict.fromkeys(swept.values()),
            {self._places[p].name: v for p, v in in_memory.items()},
        )

        def settled(access: Access) -> Access:
            view = located.get(access.name)
            return swept[view].access(view, access) if view else access

        order, level = self._order or Order.FORWARD, Level(DType.INT64)
        last = Literal(self._domain[K] - 1, DType.INT64)
        counting = Assign(self._trip, level if order is Order.FORWARD else build.binary(Op.SUB, last, level))
        body = tuple(map_targets(map_expressions(stmt, on_accesses(settled)), settled) for stmt in body)
        own = (access for place, access in self._places.items() if place not in in_memory)
        stencil = Stencil(
            SWEEP,
            (
                *(each.field for each in fields),
                *(Scalar(name, atom.dtype) for name, atom in self._arguments.items()),
            ),
            tuple(Field(access.name, access.dtype) for access in (self._trip, *own)),
            (Block(order, ALL_LEVELS, (counting, *body)),),
        )
        routine = Routine(format_stencil(stencil), True, stencil, vector_math=True)
        arrays = {each.field.name: (each.view, each.origin) for each in fields}
        return make_run(routine, self._domain, arrays, self._arguments, self._loop.span)

    def _statements(self, body: Sequence[Step]) -> Iterator[Stmt]:
        for step in body:
            yield from self._step(step)
            follow(step, self._counters)

    def _step(self, step: Step) -> Iterator[Stmt]:
        match step:
            case Compute(result, value):
                yield self._assign(result, self._scalar_expression(value))
            case Reduce(result, Op.MIN | Op.MAX, source, False) if source.size == 1:
                yield self._assign(result, self._read(self._over_domain(source)))
            case Copy(target, source) if type(step) is Copy:
                value = (
                    self._read(self._over_domain(source))
                    if isinstance(source, View)
                    else self._number(source)
                )
                yield self._assign(self._over_domain(target), value)
            case Run() if step.routine.is_array_operation:
                yield from self._array_operation(step)
            case Swap(moves):
                yield from self._swap(moves)
            case Branch():
                yield self._branch(step)
            case _:
                raise NoSweep

    def _branch(self, branch: Branch) -> If:
        condition, counters, assigned = self._number(branch.condition), self._counters, self._assigned
        arms, sure = [], []
        for arm in (branch.then, branch.otherwise):
            self._counters, self._assigned = dict(counters), set(assigned)
            arms.append(self._arm(arm, counters))
            sure.append(self._assigned)
        self._counters, self._assigned = counters, sure[0] & sure[1]
        return If(condition, *arms)

    def _arm(self, arm: Sequence[Step], counters: Counters) -> tuple[Stmt, ...]:
        if any(variables_set(step) & counters.keys() for step in steps(arm)):
            raise NoSweep  # it would no longer be known which of the two holds the value
        return tuple(self._statements(arm))

    def _swap(self, moves: Sequence[tuple[int, int]]) -> Iterator[Stmt]:
        """Swaps the values, which is the same for arrays that the caller has not seen."""
        planes = {}
        for slot, _ in moves:
            shape = self._slots.buffers[slot].shape
            if slot in self._slots.callers or (*shape, 1, 1)[: max(2, len(shape))] != self._domain[:K]:
                raise NoSweep
            planes[slot] = self._over_domain(views.whole(slot, shape))
        held = {slot: Scalar(self._slots.names.fresh("held"), self._dtype(planes[slot])) for slot in planes}
        for slot, plane in planes.items():
            yield self._assign(held[slot], self._read(plane))
        for target, source in moves:
            yield self._assign(planes[target], self._read(held[source]))

    def _array_operation(self, run: Run) -> Iterator[Stmt]:
        stencil, atoms = run.routine.stencil, dict(run.scalars)
        operands = {operand.field.name: operand for operand in run.operands}

        def in_program(expr: Expr) -> Expr:
            return atoms[expr.name] if isinstance(expr, Scalar) else map_operands(expr, in_program)

        def located(access: Access) -> tuple[View, tuple[Expr, ...]]:
            counters = [as_counter(in_program(index), self._counters) for index in access.index]
            left = (index for index, counter in zip(access.index, counters, strict=True) if not counter)
            return self._operand_view(operands[access.name], counters), tuple(map(value_of, left))

        def value_of(expr: Expr) -> Expr:
            match expr:
                case Scalar(name):
                    return self._number(atoms[name])
                case Level(dtype, axis):
                    return expr if run.domain[axis] > 1 else Literal(0, dtype)
                case Access():
                    view, index = located(expr)
                    return replace(self._read(view), index=index, is_inside=expr.is_inside and bool(index))
                case Call(Op.ATOMIC_ADD):
                    raise NoSweep
            return map_operands(expr, value_of)

        if stencil.temporaries or len(stencil.blocks) > 1:
            raise NoSweep
        for stmt in stencil.blocks[0].body:
            assert isinstance(stmt, Assign)
            value = value_of(stmt.value)
            view, index = located(stmt.target)
            assignment = self._assign(view, value)
            yield replace(assignment, target=replace(assignment.target, index=index))

    def _operand_view(self, operand: RunOperand, counters: Sequence[Counter | None]) -> View:
        """An operand over the domain. The data dimensions whose indices are no counters stay."""
        axes, sizes = operand.field.axes, operand.field.data_dims
        kept = [n for n, counter in enumerate(counters) if not counter]
        if sum(bool(counter and counter.step) for counter in counters) > 1:
            raise NoSweep  # a view has one dimension along an axis

        def moved(dim: Dim) -> Dim:
            if dim.axis is None or operand.view.shape[dim.axis] == 1:
                return Dim(dim.start)
            if dim.axis < len(axes):
                return dim._replace(axis=axes[dim.axis])
            number = dim.axis - len(axes)
            if not (counter := counters[number]):
                return dim._replace(axis=3 + kept.index(number))
            first, step = self._along_levels(counter, sizes[number])
            return Dim(dim.start + first * dim.step, step * dim.step, K)

        data_dims = tuple(sizes[number] for number in kept)
        dims = over_domain(list(map(moved, operand.view.dims)), self._domain, data_dims)
        return View(operand.view.slot, dims, (*self._domain, *data_dims))

    def _along_levels(self, counter: Counter, size: int) -> Counter:
        """A counter as it goes with the level, and not with the trip."""
        last = counter.at(self._domain[K] - 1)
        if not (0 <= counter.first < size and 0 <= last < size):
            raise NoSweep  # only a branch keeps it inside
        self.spans_an_axis |= abs(last - counter.first) > max(size - _MOST_LEFT_OUT, size // 2)
        if counter.step and self._order is None:
            self._order = Order.FORWARD if counter.step > 0 else Order.BACKWARD
        return Counter(last, -counter.step) if self._order is Order.BACKWARD else counter

    def _over_domain(self, view: View) -> View:
        """A view of the plane or of one element, which all levels share."""
        moving = (
            dim if dim.axis is None or view.shape[dim.axis] > 1 else Dim(dim.start) for dim in view.dims
        )
        return View(view.slot, over_domain(list(moving), self._domain), self._domain)

    def _scalar_expression(self, expr: Expr) -> Expr:
        return self._number(expr) if isinstance(expr, Scalar) else map_operands(expr, self._scalar_expression)

    def _number(self, atom: Atom) -> Expr:
        """A constant is an argument, as it is for any array operation."""
        if isinstance(atom, Scalar) and (counter := self._counters.get(atom)):
            first, step = (Literal(each, DType.INT64) for each in counter)
            return build.binary(Op.ADD, build.binary(Op.MUL, self._trip, step), first)
        if atom in self._changed:
            assert isinstance(atom, Scalar)
            return self._read(atom)
        name = f"s{len(self._arguments)}"
        self._arguments[name] = atom
        return Scalar(name, atom.dtype)

    def _dtype(self, place: _Place) -> DType:
        return place.dtype if isinstance(place, Scalar) else self._slots.buffers[place.slot].dtype

    def _access(self, place: _Place) -> Access:
        return self._places.setdefault(place, Access(f"t{len(self._places)}", self._dtype(place)))

    def _read(self, place: _Place) -> Access:
        if place not in self._assigned:
            self._carried.add(place)
        return self._access(place)

    def _assign(self, place: _Place, value: Expr) -> Assign:
        self._written.add(place)
        self._assigned.add(place)
        return Assign(self._access(place), build.cast(value, self._dtype(place)))
