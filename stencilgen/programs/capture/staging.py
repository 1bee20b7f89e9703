"""Lets a stencil work on indirect views, and at origins that only the running program knows.

Such a field is staged: what the call reads is copied to a new array, and what it writes is copied back.
Planning then fuses those copies with the call, where it can.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.ir import build, views
from stencilgen.ir.boxes import covers
from stencilgen.ir.program import Run
from stencilgen.ir.types import Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, index_ranges, reading
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, NotStatic, Number, Object, Value
from stencilgen.runtime.checks.arguments import CheckedCall

_FEW_PLACES = 16
"""A loop that takes a stencil to no more is better unrolled, so that nothing is copied."""


class MovingOrigin:
    """An `origin` argument with run-time numbers. Each has a least and a greatest value."""

    def __init__(self, trace: Trace, origin: Value) -> None:
        self.trace, self.origin = trace, origin
        self.ends: dict[Value, tuple[int, int]] = {}
        for number in self.numbers_in(trace, origin):
            least, greatest = (
                heap.plain(trace, index_ranges.extreme(trace, number, sign)) for sign in (-1, 1)
            )
            _prefer_unrolling(trace, number)
            self.ends[number] = int(least), int(max(least, greatest))

    @staticmethod
    def numbers_in(trace: Trace, origin: Value) -> Iterator[Number]:
        if type(origin) is tuple:
            yield from (each for each in origin if isinstance(each, Number) and each.dtype.is_int)
        elif heap.type_of(origin) is dict and not isinstance(origin, Object):
            for each in heap.entries(trace, origin).values():
                yield from MovingOrigin.numbers_in(trace, each)

    def at(self, greatest: Value = None) -> Any:
        """The origin with each number at its least, but for this one."""

        def settled(value: Value) -> Any:
            if type(value) is tuple:
                return tuple(map(settled, value))
            if isinstance(value, Number) and value in self.ends:
                return self.ends[value][value == greatest]
            if heap.type_of(value) is dict:
                return {name: settled(each) for name, each in heap.entries(self.trace, value).items()}
            return heap.plain(self.trace, value)

        return settled(self.origin)

    def windows(self, fields: Mapping[str, Array], check: Callable[[Any], CheckedCall]) -> dict[str, Array]:
        """Views of the fields that move with the numbers, so that the least origin serves for every call."""
        trace, least, result = self.trace, check(self.at()), dict(fields)
        moved = {number: check(self.at(number)) for number in self.ends}
        for name, array in fields.items():
            shape, subscripts = list(array.view.shape), expressions.same_axes(len(array.view.shape))
            for (number, call), (axis, start) in itertools.product(
                moved.items(), enumerate(least.fields[name].origin)
            ):
                if spread := call.fields[name].origin[axis] - start:
                    shift = scalars.apply(trace, operator.sub, [number, self.ends[number][0]])
                    shape[axis] -= spread
                    given = expressions.given(index_ranges.wide(trace, shift))
                    subscripts[axis] = build.binary(Op.ADD, given, expressions.position(axis))
            result[name] = arrays.view_by(trace, array, tuple(shape), subscripts, _never_made, ())
        return result


def _never_made(base: Any) -> Any:
    raise AssertionError("no variable holds a window")


def _prefer_unrolling(trace: Trace, number: Number) -> None:
    for variable in trace.integers.form(number.atom).terms:
        if counter := trace.integers.counters.get(variable):
            ends = [
                index_ranges.extreme(trace, end, sign)
                for end, sign in ((counter.greatest, 1), (counter.least, -1))
            ]
            spread = scalars.apply(trace, operator.sub, ends)
            if scalars.truth(trace, scalars.apply(trace, operator.lt, [spread, _FEW_PLACES])):
                raise NotStatic("it needs a number that only the running program knows")


class Staging:
    """The fields of one call. `arrays` has a new array in the place of each indirect view."""

    def __init__(self, trace: Trace, fields: Mapping[str, Array], outputs: set[str] | frozenset[str]) -> None:
        self.trace, self.arrays = trace, dict(fields)
        self._views = {name: array for name, array in fields.items() if reading.is_indirect(trace, array)}
        for name, array in self._views.items():
            indirect = trace.origins[array.view.slot].indirect
            for number in indirect.arguments if indirect else ():
                if isinstance(number, Number):
                    _prefer_unrolling(trace, number)
            dtype, order = arrays.dtype_of(trace, array), arrays.order_of(trace, array.view)
            self.arrays[name] = arrays.allocate(
                trace, name, dtype, array.view.shape, order, arrays.device_of(trace, array)
            )
        roots = {
            name: views.part_of(reading.root_of(trace, fields[name]).view) for name in outputs if self._views
        }
        for first, second in itertools.combinations(roots, 2):
            if {first, second} & self._views.keys() and overlap(trace.buffers, roots[first], roots[second]):
                raise NotStatic(f"the outputs `{first}` and `{second}` may overlap")

    def copy_in(self, run: Run) -> None:
        for operand in run.operands:
            if operand.field.name in self._views and (operand.reads or operand.writes):
                touched = views.part_of(operand.view).box
                if operand.reads or not any(covers(part.box, touched) for part in operand.fills):
                    arrays.assign(self.trace, *self._parts(operand.field.name, touched))

    def copy_out(self, run: Run) -> None:
        for operand in run.operands:
            if operand.field.name in self._views and operand.writes:
                arrays.assign(self.trace, *reversed(self._parts(operand.field.name, operand.writes.box)))

    def _parts(self, name: str, box: tuple[range, ...]) -> tuple[Array, Array]:
        """The same box of the new array, and of the view."""
        staged, view = (
            replace(a, view=views.select(a.view, box), is_whole=False)
            for a in (self.arrays[name], self._views[name])
        )
        return staged, view
