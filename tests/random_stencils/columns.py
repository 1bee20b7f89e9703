"""Writes reductions of a column into new IJ temporaries."""

from dataclasses import replace

from stencilgen.ir.types import DType
from tests.random_stencils.expressions import Expressions
from tests.random_stencils.model import Draft, Place, Role, Uses, Value, Variable


class Columns:
    def __init__(self, draft: Draft, expressions: Expressions) -> None:
        self.draft = draft
        self.expressions = expressions
        self.results: list[Variable] = []

    def reduction(self, place: Place) -> list[str]:
        """Its result is out of scope until `end_computation`."""
        draft = self.draft
        place = replace(place, wide=draft.chance(0.65, "sideways"))
        draft.scope.statements.append(Uses())
        value = self._reduced(draft.weighted({DType.FLOAT64: 5, DType.INT64: 1, DType.BOOL: 1}), place)
        if value.dtype.is_float and draft.chance(0.3):
            other = self._reduced(DType.FLOAT64, place)
            value = Value(f"{value.text} - {other.text}", max(value.dtype, other.dtype))
        name = draft.fresh_name("column")
        self.results.append(
            Variable(name, value.dtype, Role.TEMPORARY, "IJ", levels=draft.all_levels, wide=place.wide)
        )
        return [f"{name} = {value.text}"]

    def end_computation(self) -> None:
        scope = self.draft.scope
        for result in self.results:
            scope.variables[result.name] = result
            scope.assigned_outside_regions.add(result.name)
            scope.unread.append(result.name)
        self.results = []

    def _reduced(self, kind: DType, place: Place) -> Value:
        """The extreme of an empty interval is the end of its type's range, so it is clamped."""
        draft, word = self.draft, self.draft.pick("column_sum", "column_sum", "column_min", "column_max")
        term = self.expressions.storable(kind, place, draft.pick(0, 1, 2))
        text = f"{word}({term.text})"
        if (word == "column_sum" and kind.is_float) or (word != "column_sum" and kind is DType.BOOL):
            return Value(text, term.dtype)
        literal = draft.literal_float if kind.is_float else draft.literal_int
        bound = 9.0 if kind.is_float else 9
        return Value(f"min(max({text}, {-bound}), {bound})", max(term.dtype, literal))
