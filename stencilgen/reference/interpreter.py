"""The `debug` backend, and the specification of the IR: it computes one point at a time."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from stencilgen.compiler.analysis.extents import StatementHalo, find_extents, widest_halo
from stencilgen.ir.boxes import NO_HALO, Halo
from stencilgen.ir.nodes import (
    Access,
    Assign,
    Block,
    Call,
    Domain,
    Expr,
    If,
    K,
    Level,
    Literal,
    Region,
    RegionBox,
    Scalar,
    Stencil,
    Unmasked,
    While,
)
from stencilgen.ir.operators import evaluate
from stencilgen.ir.types import Op
from stencilgen.reference.memory import Located, columns_of, levels_of, with_temporaries

Column = tuple[int, int]


def interpret(
    stencil: Stencil, fields: Mapping[str, Located], scalars: Mapping[str, Any], domain: Domain
) -> None:
    extents = find_extents(stencil, domain[:2])
    machine = _StencilInterpreter(
        stencil, with_temporaries(stencil, extents, fields, domain), dict(scalars), domain
    )
    with np.errstate(all="ignore"):
        for name, value in stencil.invariants:
            machine.scalars[name] = machine.value(value, (0, 0))
        for block, body in zip(stencil.blocks, extents.blocks, strict=True):
            machine.run_block(block, body)


class _StencilInterpreter:
    def __init__(
        self, stencil: Stencil, memory: dict[str, Located], scalars: dict[str, Any], domain: Domain
    ) -> None:
        self.arguments = stencil.arguments()
        self.memory = memory
        self.scalars = scalars
        self.domain = domain
        self.k = 0

    def run_block(self, block: Block, body: tuple[StatementHalo, ...]) -> None:
        levels = levels_of(block, self.domain)
        if block.limits == (None, None):
            for self.k in levels:
                self.run(body, None, ())
            return
        start, stop = block.limits
        limits = {  # read once, before the first level
            column: (
                self.value(start, column) if start else 0,
                self.value(stop, column) if stop else self.domain[K],
            )
            for column in self.columns(widest_halo(body), None, ())
            if levels
        }
        for k in levels:
            self.k = k
            self.run(body, {column for column, (low, high) in limits.items() if low <= k < high}, ())

    def run(
        self, body: Iterable[StatementHalo], mask: set[Column] | None, boxes: tuple[RegionBox, ...]
    ) -> None:
        """Each statement finishes on the whole level before the next. `mask` holds the active columns."""
        for placed in body:
            match stmt := placed.stmt:
                case Assign(target, value):
                    halo = NO_HALO if target.name in self.arguments else placed.halo
                    columns = self.columns(halo, mask, boxes)
                    stores = [(self.index(target, c), self.value(value, c)) for c in columns]
                    for (index, is_inside), result in stores:
                        if is_inside:
                            self.memory[target.name].array[index] = result
                case If(condition):
                    columns = self.columns(placed.halo, mask, boxes)
                    taken = {column for column in columns if self.value(condition, column)}
                    self.run(placed.body, taken, boxes)
                    self.run(placed.otherwise, set(columns) - taken, boxes)
                case While(condition):
                    looping = set(self.columns(placed.halo, mask, boxes))
                    while looping := {column for column in looping if self.value(condition, column)}:
                        self.run(placed.body, looping, boxes)
                case Region():
                    self.run(placed.body, mask, (*boxes, stmt.box))
                case Unmasked():
                    self.run(placed.body, None, boxes)

    def columns(self, halo: Halo, mask: set[Column] | None, boxes: tuple[RegionBox, ...]) -> list[Column]:
        every = itertools.product(*columns_of(halo, boxes, self.domain))
        return [column for column in every if mask is None or column in mask]

    def value(self, expr: Expr, column: Column) -> Any:
        match expr:
            case Call(Op.STRAYS, (Access() as access,)):
                return np.bool_(not self.index(access, column, is_touched=False)[1])
            case Call(op, args, dtype):
                return evaluate(op, [self.value(arg, column) for arg in args], dtype)
            case Access(name):
                return self.memory[name].array[self.index(expr, column)[0]]
            case Literal(value, dtype):
                return dtype.numpy.type(value)
            case Scalar(name):
                return self.scalars[name]
            case Level(dtype, axis):
                return dtype.numpy.type((*column, self.k)[axis])

    def index(self, access: Access, column: Column, is_touched: bool = True) -> tuple[tuple[int, ...], bool]:
        """The nearest index in the array, and whether its level and element are those asked for."""
        located = self.memory[access.name]
        point = [n + shift for n, shift in zip((*column, self.k), access.offset, strict=True)]
        if access.level is not None:
            point[K] = int(self.value(access.level, column))
        origins = zip(located.field.axes, located.origin, strict=True)
        wanted = [point[axis] + origin for axis, origin in origins]
        wanted += [int(self.value(index, column)) for index in access.index]
        nearest = [min(max(n, 0), size - 1) for n, size in zip(wanted, located.array.shape, strict=True)]
        horizontal = sum(axis != K for axis in located.field.axes)
        assert not is_touched or nearest[:horizontal] == wanted[:horizontal], f"{access} is outside its array"
        return tuple(nearest), nearest[horizontal:] == wanted[horizontal:]
