"""Chooses what to read and write, and at which offsets, within the rules of the parallel model."""

from collections.abc import Callable
from dataclasses import replace

from stencilgen.ir.types import DType
from tests.random_stencils.model import INT_LIMIT, Draft, Place, Role, Value, Variable, shift

INPUT_LIMIT = 6
REACH = (2, 1)
INDEX_FIELD = "pick"
"""GT4Py leaves reads in subscripts out of a field's boundary, so in portable stencils only this one is."""


class Accesses:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft

    def readable(self, place: Place, accept: Callable[[Variable], bool]) -> list[Variable]:
        variables = self.draft.scope.variables.values()
        return [v for v in variables if accept(v) and self._may_read(v, place) and self._shifts(v, place)]

    def choose(self, variables: list[Variable]) -> Variable:
        """Favours values that nothing has used yet, so that they reach an output."""
        unread = self.draft.scope.unread
        return self.draft.weighted(
            {
                v: 30
                if v.name in unread or v.box
                else 3
                if not v.is_argument
                else 2
                if len(v.axes) == 3
                else 1
                for v in variables
            }
        )

    def read(self, variable: Variable, place: Place, *, whole: bool = False) -> Value:
        """With `whole`, all the elements of a field with data dimensions."""
        draft, name = self.draft, variable.name
        limit = INPUT_LIMIT if variable.role is Role.INPUT and name != "top" else INT_LIMIT
        draft.scope.note(
            name, "read", *["widened"] * place.shifted, *["carried"] * ("K" not in variable.axes)
        )
        if not variable.axes:
            text = f"{name}.A[{self._data_index(variable, place)}]" if variable.data_dims else name
            return Value(text, variable.dtype, limit)
        i, j = self._sideways(variable, place)
        index = "" if whole else self._data_index(variable, place)
        text = self._vertical(variable, place, i, j, index)
        return Value(text, variable.dtype, limit)

    def may_shift(self, variable: Variable, place: Place) -> bool:
        """True if the variable can be read at any offset in I and J."""
        scope, name = self.draft.scope, variable.name
        return (
            variable.wide
            and variable.everywhere
            and (variable.is_argument or self.draft.may_widen)
            and not self._would_race(name, place)
            and not (
                place.regions and (name in scope.assigned_outside_regions or variable.role is Role.PARAMETER)
            )
        )

    def writable(self, place: Place, accept: Callable[[Variable], bool]) -> list[Variable]:
        return [v for v in self.draft.scope.variables.values() if accept(v) and self._may_write(v, place)]

    def claim(self, variable: Variable, place: Place) -> None:
        """Notes a write before its value is chosen, so that the value keeps clear of it."""
        scope = self.draft.scope
        scope.note(variable.name, "written")
        if not place.regions:
            scope.assigned_outside_regions.add(variable.name)
        if not place.wide and variable.wide:
            scope.variables[variable.name] = replace(scope.variables[variable.name], wide=False)

    def target(self, variable: Variable, place: Place, may_scatter: bool) -> tuple[str, bool]:
        """The text of a target, and whether it is all of the variable at the current point."""
        draft, level = self.draft, "0"
        may_scatter &= variable.is_argument or not draft.portable
        if may_scatter and place.direction and "K" in variable.axes and draft.chance(0.25, "scatter"):
            offset = draft.pick(-2, -1, -1, 1, 1, 2)
            if draft.chance(0.4) and self._has_indices() and self._may_offset(variable):
                level = self._run_time_offset(place)
            elif variable.is_argument or shift(place.levels, offset) <= draft.all_levels:
                level = str(offset)
        if level != "0":
            draft.scope.note(variable.name, "carried")
        index = self._data_index(variable, place)
        if level == "0" and not index and (place.calls or draft.chance(0.9)):
            return variable.name, True
        offsets = ", ".join(level if axis == "K" else "0" for axis in draft.spelled_axes(variable))
        return f"{variable.name}[{offsets}]" + f"[{index}]" * bool(index), level == "0" and not index

    def level(self) -> Value:
        axis = self.draft.pick("I", "J") if not self.draft.portable and self.draft.chance(0.5) else "K"
        if axis != "K":
            return Value(f"({axis} % 17 - 4)", self.draft.literal_int, 12)
        return Value("K", self.draft.literal_int, INT_LIMIT)

    def _may_read(self, variable: Variable, place: Place) -> bool:
        is_inexact = self.draft.smooth and variable.dtype.is_float and variable.role is not Role.INPUT
        return not (
            (place.wide and not variable.wide)
            or (place.exact and is_inexact)
            or (place.shifted and not variable.everywhere)
            or (variable.box and (variable.box not in place.regions or place.shifted))
        )

    def _may_write(self, variable: Variable, place: Place) -> bool:
        scope, name = self.draft.scope, variable.name
        return not (
            variable.role in (Role.INPUT, Role.COUNTER, Role.CONSTANT)
            or (self.draft.portable and variable.role is Role.PARAMETER)
            or variable.box
            or variable.is_elastic
            or (self.draft.portable and name in scope.block.sideways)
            or (not place.direction and ("K" not in variable.axes or name in scope.block.vertical))
            or (name in scope.older and name in scope.block.sideways)
            or (place.looping and name in scope.loop.sideways)
            or (place.looping and place.wide and variable.role is Role.OUTPUT)
            or (self.draft.portable and place.is_partial and place.wide != variable.wide)
            or (place.direction and variable.wide and not place.wide)
            or (variable.wide and not place.wide and name in scope.statements[-1].read)
        )

    def _would_race(self, name: str, place: Place) -> bool:
        scope = self.draft.scope
        return (
            (name in scope.older and name in scope.block.written)
            or (place.looping and name in scope.loop.written)
            or name in place.targets
            or (self.draft.portable and name in scope.statements[-1].written)
        )

    def _shifts(self, variable: Variable, place: Place) -> list[int]:
        """The constant K offsets at which the variable holds values."""
        if "K" not in variable.axes:
            return [0] if variable.is_argument or place.levels <= variable.levels else []
        if variable.is_elastic and variable.name not in self.draft.scope.older and not place.looping:
            return [0, -1, 1, -2]
        is_fixed = self._levels_race(variable, place) or "K" not in self.draft.axes
        offsets = [0] if is_fixed else [0, -1, 1, -2, 2]
        if variable.is_argument or (place.limited and variable.settled >= self.draft.all_levels):
            return offsets
        held = [
            n
            for n in offsets
            if shift(place.levels, n) <= (variable.settled if n * place.direction > 0 else variable.levels)
        ]
        if variable.is_carried and -place.direction not in held:
            held.append(-place.direction)
        return [n for n in held if variable.everywhere or not n]

    def _levels_race(self, variable: Variable, place: Place) -> bool:
        return not place.direction and variable.name in self.draft.scope.block.written

    def _sideways(self, variable: Variable, place: Place) -> tuple[int | str, int | str]:
        draft, offset = self.draft, (0, 0)
        axes = set(variable.axes) & set(draft.axes)
        if self.may_shift(variable, place) and draft.chance(
            0.3 if variable.is_argument else 0.55, "sideways"
        ):
            reach = 1 if variable.box else draft.pick(1, 1, 1, 1, 1, 1, 2, 2, 3)
            step, other = draft.pick(-reach, reach), draft.pick(0, 0, 0, -1, 1)
            i, j = draft.pick((step, other), (other, step))
            if not variable.box and not place.indexing and draft.chance(0.3, "nearby"):
                along_i, along_j = (self._run_time_shift(place, most) for most in REACH)
                i, j = draft.pick((along_i, along_j), (along_i, along_j), (along_i, j), (i, along_j))
            offset = (i, j)
        elif variable.role is Role.OUTPUT and place.regions and draft.chance(0.7):
            offset = self._inward(variable, place)
        i, j = (n if axis in axes else 0 for axis, n in zip("IJ", offset, strict=True))
        if i or j:
            draft.scope.note(variable.name, "sideways", "widened")
        return i, j

    def _run_time_shift(self, place: Place, reach: int) -> str:
        shift = self._run_time_integer(place)
        return shift if self._strays() else f"min(max({shift}, {-reach}), {reach})"

    def _inward(self, output: Variable, place: Place) -> tuple[int, int]:
        """A region on an edge may read an output further in, as long as only later intervals write it."""
        if output.name in self.draft.scope.assigned_outside_regions or self._would_race(output.name, place):
            return 0, 0
        i, j = (
            1 if stop and not stop[0] else -1 if start and start[0] else 0
            for start, stop in place.regions[-1]
        )
        return i, j

    def _vertical(self, variable: Variable, place: Place, i: int | str, j: int | str, index: str) -> str:
        draft, name = self.draft, variable.name
        offsets = self._shifts(variable, place)
        has_levels = "K" in variable.axes and not self._levels_race(variable, place)
        is_complete = variable.is_argument or (variable.settled >= draft.all_levels and variable.everywhere)
        may_index = self._has_indices() and not (draft.portable and (i or j))
        if has_levels and is_complete and may_index and draft.chance(0.12, "gather"):
            draft.scope.note(name, "vertical", "carried")
            if self._may_offset(variable) and (i or j or draft.chance(0.6)):
                return self._gather(variable, place, i, j, index)
            level = draft.pick("0", self._run_time_level(place), self._run_time_level(place))
            return f"{name}.at(K={level}" + f", ddim=[{index}]" * bool(index) + ")"
        back = -place.direction
        is_done = variable.everywhere and name in draft.scope.block.written and 0 in offsets
        is_done &= not draft.portable or variable.dtype >= DType.INT32
        if is_done and has_levels and place.past_first_level and back not in offsets and draft.chance(0.4):
            draft.scope.note(name, "vertical", "carried")
            earlier, here = (self._spell(variable, i, j, k, index) for k in (back, 0))
            return draft.choice(place.past_first_level, earlier, here, variable.dtype)
        k = 0
        is_moved = variable.is_elastic or draft.chance(0.25 if variable.is_argument else 0.5, "vertical")
        if 0 not in offsets or is_moved:
            k = draft.weighted({n: 6 if n and n == back else 1 if abs(n) == 2 else 3 for n in offsets})
        if k:
            draft.scope.note(name, "vertical", "carried")
        return self._spell(variable, i, j, k, index)

    def _gather(self, variable: Variable, place: Place, i: int | str, j: int | str, index: str) -> str:
        """A read at a run-time offset. Some stray where their value is discarded."""
        draft = self.draft
        if draft.portable or "top" not in draft.scope.variables or draft.chance(0.6):
            return self._spell(variable, i, j, self._run_time_offset(place), index)
        offset = self._run_time_integer(place)
        moved, here = (self._spell(variable, i, j, k, index) for k in (offset, 0))
        return draft.choice(f"({offset} + K >= 0 and {offset} + K <= top)", moved, here, variable.dtype)

    def _spell(self, variable: Variable, i: int | str, j: int | str, k: int | str, index: str) -> str:
        axes = self.draft.spelled_axes(variable)
        offsets = {axis: n for axis, n in zip("IJK", (i, j, k), strict=True) if axis in axes}
        if not any(offsets.values()) and self.draft.chance(0.3 if index else 0.9):
            return variable.name + f".A[{index}]" * bool(index)
        items = list(map(str, offsets.values()))
        if all(isinstance(n, int) for n in (i, j, k)) and any(offsets.values()) and self.draft.chance(0.15):
            items = [f"{axis} {'-' if n < 0 else '+'} {abs(n)}" for axis, n in offsets.items() if n]
        return f"{variable.name}[{', '.join(items)}]" + f"[{index}]" * bool(index)

    def _has_indices(self) -> bool:
        """GT4Py does not check, so its indices are held in range with the scalar `top`."""
        return not self.draft.portable or "top" in self.draft.scope.variables

    def _may_offset(self, variable: Variable) -> bool:
        """For GT4Py, a run-time offset must stay within the margin that arguments have."""
        return not self.draft.portable or (variable.is_argument and variable.axes == "IJK")

    def _run_time_integer(self, place: Place) -> str:
        """Never a constant, which would be checked, and never a sum that starts with K, which is an axis."""
        draft = self.draft
        if draft.portable:  # GT4Py takes a field in a target's subscript for a written one
            return "m" if place.targets else draft.pick("m", INDEX_FIELD, INDEX_FIELD)
        variables = self.readable(
            place, lambda v: v.dtype.is_int and not v.data_dims and v.role is not Role.CONSTANT
        )
        if not variables or place.indexing > 1 or draft.chance(0.1):
            return draft.pick("(K % 3)", "(2 - K)", "(I % 3)", "(1 - J % 3)")
        value = self.read(self.choose(variables), replace(place, indexing=place.indexing + 1))
        if value.limit > INPUT_LIMIT and draft.chance(0.8):
            return f"(abs({value.text}) % 5 - 2)"
        return draft.pick(value.text, f"min(max({value.text}, -1), 2)", f"({value.text} + 1)")

    def _run_time_offset(self, place: Place) -> str:
        offset = self._run_time_integer(place)
        if self.draft.portable:
            return f"min(max({offset}, -2), 2)"
        if self._strays():
            return offset
        return f"min(max({offset}, -K), {'top - K' if 'top' in self.draft.scope.variables else 0})"

    def _run_time_level(self, place: Place) -> str:
        level = self._run_time_integer(place)
        if self._strays():
            return level
        return f"min(abs({level}), {'top' if 'top' in self.draft.scope.variables else 'K'})"

    def _strays(self) -> bool:
        """True if an index is to be left as it is, whatever becomes of the value."""
        return self.draft.chance(0.4, "strays")

    def _data_index(self, variable: Variable, place: Place) -> str:
        def entry(size: int) -> str:
            if not (self._has_indices() and self.draft.chance(0.3)):
                return str(self.draft.random.randrange(size))
            index = self._run_time_integer(place)
            return index if self._strays() else f"abs({index}) % {size}"

        return ", ".join(map(entry, variable.data_dims))


def is_kind(variable: Variable, dtype: DType) -> bool:
    """True if both are floats, both integers or both bools."""
    return (variable.dtype.is_float, variable.dtype.is_int) == (dtype.is_float, dtype.is_int)
