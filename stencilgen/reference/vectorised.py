"""The `numpy` backend: each statement is a few operations on whole arrays.

A block's statements are first bound to their columns, as closures. A sweep then pays for that only once.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stencilgen.compiler.analysis.extents import Extents, StatementHalo, find_extents, nested
from stencilgen.ir import build
from stencilgen.ir.boxes import NO_HALO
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
    Level,
    Literal,
    Order,
    Region,
    RegionBox,
    Scalar,
    Stencil,
    Unmasked,
    While,
)
from stencilgen.ir.operators import function_of
from stencilgen.ir.types import DType, Op
from stencilgen.reference.memory import Located, columns_of, levels_of, with_temporaries

Columns = tuple[range, range]
Points = tuple[range, range, range]
LevelValues = Callable[[range], Any]
"""Gives, for some levels, an array over I, J and K that broadcasts to their points, or a scalar."""


@dataclass(frozen=True, slots=True)
class _ActivePoints:
    columns: Columns
    values: Any
    """Along I and J it has all the columns, or one value for them all."""

    def on(self, columns: Columns) -> Any:
        """The values on a box inside the mask's own."""
        if columns == self.columns or not self.values.ndim:
            return self.values
        parts = (
            slice(part.start - own.start, part.stop - own.start) if size > 1 else slice(None)
            for part, own, size in zip(columns, self.columns, self.values.shape, strict=False)
        )
        return self.values[tuple(parts)]


_ArrayStep = Callable[[_ActivePoints | None, range], None]


class VectorisedStencil:
    """Runs a stencil that has no run-time bounds. Unless `is_quiet`, the caller's `np.errstate` holds."""

    def __init__(self, stencil: Stencil, is_quiet: bool = True) -> None:
        self.stencil, self.is_quiet = stencil, is_quiet

    def __call__(self, fields: Mapping[str, Located], scalars: Mapping[str, Any], domain: Domain) -> None:
        extents = find_extents(self.stencil, domain[:2])
        memory = with_temporaries(self.stencil, extents, fields, domain)
        NumpyExecutor(set(fields), memory, scalars, domain).run_blocks(self.stencil, extents, self.is_quiet)


class NumpyExecutor:
    def __init__(
        self, arguments: set[str], memory: dict[str, Located], scalars: Mapping[str, Any], domain: Domain
    ):
        self.arguments = arguments
        self.memory = memory
        self.scalars = scalars
        self.domain = domain

    def run_blocks(self, stencil: Stencil, extents: Extents, is_quiet: bool = True) -> None:
        with np.errstate(all="ignore" if is_quiet else None):
            for block, body in zip(stencil.blocks, extents.blocks, strict=True):
                if not (levels := levels_of(block, self.domain)):
                    continue
                steps = self._steps(body, ())
                batches = [levels] if block.order is Order.PARALLEL else (range(k, k + 1) for k in levels)
                for chosen in batches:
                    for step in steps:
                        step(None, chosen)

    def _steps(self, body: Iterable[StatementHalo], boxes: tuple[RegionBox, ...]) -> list[_ArrayStep]:
        steps: list[_ArrayStep] = []
        for placed in body:
            stmt = placed.stmt
            if isinstance(stmt, Region):
                steps += self._steps(placed.body, (*boxes, stmt.box))
            elif isinstance(stmt, Unmasked):
                steps += map(_without_mask, self._steps(placed.body, boxes))
            elif isinstance(stmt, Assign):
                halo = NO_HALO if stmt.target.name in self.arguments else placed.halo
                if all(columns := columns_of(halo, boxes, self.domain)):
                    steps.append(self._assignment(stmt, columns))
            else:
                control = self._branch if isinstance(stmt, If) else self._loop
                steps.append(control(placed, columns_of(placed.halo, boxes, self.domain), boxes))
        return steps

    def _assignment(self, stmt: Assign, columns: Columns) -> _ArrayStep:
        assign = self.assigner(stmt, columns)
        return lambda mask, levels: assign(np.True_ if mask is None else mask.on(columns), levels)

    def _branch(self, placed: StatementHalo, columns: Columns, boxes: tuple[RegionBox, ...]) -> _ArrayStep:
        assert isinstance(placed.stmt, If)
        test = self.tester(placed.stmt, columns) if all(columns) else lambda *_: np.False_
        bodies = placed.body, placed.otherwise
        arms = [self._steps(arm, boxes) for arm in bodies]
        # An unmasked statement runs even where no point takes its branch.
        must_run = [any(isinstance(each.stmt, Unmasked) for each, _ in nested(arm)) for arm in bodies]

        def step(mask: _ActivePoints | None, levels: range) -> None:
            active = np.True_ if mask is None or not all(columns) else mask.on(columns)
            holds = test(active, levels)
            # Both at once: `holds` may be a view of a field that the first branch changes.
            masks = active & holds, active & ~holds if arms[1] else np.False_
            for steps, taken, is_forced in zip(arms, masks, must_run, strict=True):
                if (count := np.count_nonzero(taken)) or is_forced:
                    inner = None if count == taken.size else _ActivePoints(columns, taken)
                    for each in steps:
                        each(inner, levels)

        return step

    def _loop(self, placed: StatementHalo, columns: Columns, boxes: tuple[RegionBox, ...]) -> _ArrayStep:
        assert isinstance(placed.stmt, While)
        if not all(columns):
            return lambda *_: None
        test, steps = self.tester(placed.stmt, columns), self._steps(placed.body, boxes)

        def step(mask: _ActivePoints | None, levels: range) -> None:
            active = np.True_ if mask is None else mask.on(columns)
            while np.count_nonzero(active := active & test(active, levels)):
                for each in steps:
                    each(_ActivePoints(columns, active), levels)

        return step

    def assigner(self, stmt: Assign, columns: Columns) -> Callable[[Any, range], None]:
        """A function that does the assignment at the active points of some levels."""
        store = self.storer(stmt.target, columns, self.memory[stmt.target.name].array)
        value = self.bind(stmt.value, columns)
        return lambda active, levels: store(value(levels), active, levels)

    def tester(self, stmt: If | While, columns: Columns) -> Callable[[Any, range], Any]:
        """A function that gives the condition's values, of which only those at the active points count."""
        condition = self.bind(stmt.condition, columns)
        return lambda _, levels: condition(levels)

    def storer(self, target: Access, columns: Columns, array: Any) -> Callable[[Any, Any, range], None]:
        """A function that stores at the active points of some levels. `array` is shaped as the field's."""
        if target.is_static:
            view = self._view(target, columns, array)
            return lambda value, active, levels: np.copyto(
                view(levels), value, where=True if active is np.True_ else active
            )
        find, is_inside = self._indices(target, columns), self.insider(target, columns)

        def scatter(value: Any, active: Any, levels: range) -> None:
            chosen = np.broadcast_to(active & is_inside(levels), (*map(len, columns), len(levels)))
            *places, values = (np.broadcast_to(part, chosen.shape)[chosen] for part in (*find(levels), value))
            array[tuple(places)] = values

        return scatter

    def value(self, expr: Expr, points: Points) -> Any:
        return self.bind(expr, points[:2])(points[K])

    def bind(self, expr: Expr, columns: Columns) -> LevelValues:
        if isinstance(expr, Call) and expr.op is Op.STRAYS:
            assert isinstance(expr.args[0], Access)
            is_inside = self.insider(expr.args[0], columns)
            return lambda levels: ~is_inside(levels)
        if isinstance(expr, Call):
            function, args = function_of(expr.op, expr.dtype), [self.bind(arg, columns) for arg in expr.args]
            if len(args) == 2:
                first, second = args
                return lambda levels: function(first(levels), second(levels))
            return lambda levels: function(*[arg(levels) for arg in args])
        if isinstance(expr, Access):
            return self.loader(expr, columns, self.memory[expr.name].array)
        if isinstance(expr, Level) and expr.axis != K:
            along = np.array(columns[expr.axis]).astype(expr.dtype.numpy)
            indices = along.reshape((-1, 1, 1) if expr.axis == I else (1, -1, 1))
            return lambda _: indices
        if isinstance(expr, Level):
            numbers = np.arange(self.domain[K]).astype(expr.dtype.numpy).reshape(1, 1, -1)
            return lambda levels: numbers[:, :, levels.start : levels.stop]
        constant = self.scalars[expr.name] if isinstance(expr, Scalar) else expr.dtype.numpy.type(expr.value)
        return lambda _: constant

    def loader(self, access: Access, columns: Columns, array: Any) -> LevelValues:
        if access.is_static:
            return self._view(access, columns, array)
        find = self._indices(access, columns)
        return lambda levels: array[find(levels)]

    def _view(self, access: Access, columns: Columns, array: Any) -> LevelValues:
        located = self.memory[access.name]
        key: list[Any] = [None, None, None]
        shift = None
        for axis, origin in zip(located.field.axes, located.origin, strict=True):
            start = origin + access.offset[axis]
            if axis == K:
                key[K], shift = slice(None), start
            else:
                key[axis] = slice(columns[axis].start + start, columns[axis].stop + start)
        key += [index.value for index in access.index if isinstance(index, Literal)]
        whole = array[tuple(key)]
        if shift is None:
            return lambda _: whole
        return lambda levels: whole[:, :, levels.start + shift : levels.stop + shift]

    def _indices(self, access: Access, columns: Columns) -> Callable[[range], tuple[Any, ...]]:
        """A function that gives the indices in the array that are nearest to those asked for."""
        located, subscripts = self.memory[access.name], self._subscripts(access, columns)
        grid = [np.array(columns[I]).reshape(-1, 1, 1), np.array(columns[J]).reshape(1, -1, 1)]
        origins = zip(located.field.axes, located.origin, strict=True)
        fixed = [grid[axis] + (origin + access.offset[axis]) for axis, origin in origins if axis != K]

        def find(levels: range) -> tuple[Any, ...]:
            clamped = (np.minimum(np.maximum(at(levels), low), high) - low for at, low, high in subscripts)
            return (*fixed, *clamped)

        return find

    def insider(self, access: Access, columns: Columns) -> LevelValues:
        """A function that tells where an access stays inside its array."""
        subscripts = self._subscripts(access, columns)

        def is_inside(levels: range) -> Any:
            found = np.True_
            for index, low, high in subscripts:
                found = found & ((wanted := index(levels)) >= low) & (wanted <= high)
            return found

        return is_inside

    def _subscripts(self, access: Access, columns: Columns) -> list[tuple[LevelValues, Any, Any]]:
        """The subscripts along K and the data dimensions, each with its first and its last valid value."""
        located, found = self.memory[access.name], []
        if K in located.field.axes:
            level = access.level or build.level_plus(Literal(access.offset[K], DType.INT64))
            origin, size = located.origin[-1], located.array.shape[len(located.origin) - 1]
            found.append((self.bind(level, columns), np.int64(-origin), np.int64(size - origin - 1)))
        for index, size in zip(access.index, located.field.data_dims, strict=True):
            found.append((self.bind(index, columns), np.int64(0), np.int64(size - 1)))
        return found


def _without_mask(step: _ArrayStep) -> _ArrayStep:
    return lambda _, levels: step(None, levels)
