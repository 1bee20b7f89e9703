"""Writes functions, and calls of them."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from stencilgen.ir.types import DType
from tests.random_stencils.model import (
    INT_LIMIT,
    Draft,
    Function,
    Place,
    Role,
    Scope,
    Value,
    Variable,
    indent,
)

if TYPE_CHECKING:
    from tests.random_stencils.statements import Statements

EXTERNALS = ("COUNT", "WEIGHT", "SINGLE", "i_start", "i_end", "j_start", "j_end")
_ONE_LEVEL = frozenset({(0, 0)})
"""A function's own values exist only on the level of the call."""


def imports_for(lines: list[str]) -> list[str]:
    words = set(re.findall(r"\w+", "\n".join(lines)))
    used = [name for name in EXTERNALS if name in words]
    return [f"from __externals__ import {', '.join(used)}"] if used else []


class Functions:
    def __init__(self, draft: Draft, statements: "Statements") -> None:
        self.draft = draft
        self.statements = statements

    def call_in_expression(self, kind: DType, place: Place) -> Value | None:
        function = self._choose(place, [kind], accumulates=False)
        text = function and self._call(function, place)
        return Value(text, function.results[0], INT_LIMIT) if text else None

    def call_as_statement(self, place: Place) -> tuple[str, tuple[DType, ...]] | None:
        draft = self.draft
        kinds = [draft.pick(DType.FLOAT64, DType.FLOAT64, DType.INT64) for _ in range(draft.pick(1, 2, 2, 3))]
        function = self._choose(place, kinds, accumulates=draft.chance(0.3))
        text = function and self._call(function, place)
        return (text, function.results) if text else None

    def _choose(self, place: Place, kinds: list[DType], *, accumulates: bool) -> Function | None:
        draft = self.draft
        if place.calls + place.arguments > 1 or (draft.portable and (place.regions or place.arguments)):
            return None
        may_shift = not (draft.portable and place.masked) and not (
            accumulates or place.looping or place.limited or place.regions or place.pointwise
        )
        fitting = [
            function
            for function in draft.functions
            if [dtype.is_float for dtype in function.results] == [kind.is_float for kind in kinds]
            and function.accumulates == accumulates
            and (may_shift or not function.shifts)
            and (place.may_loop or not function.loops)
        ]
        if fitting and (len(draft.functions) >= 4 or draft.chance(0.5)):
            return draft.pick(*fitting)
        if len(draft.functions) >= 4:
            return None
        return self._define(
            place, kinds, may_shift and draft.may_widen and draft.chance(0.7, "sideways"), accumulates
        )

    def _define(self, call: Place, kinds: list[DType], shifts: bool, accumulates: bool) -> Function:
        draft, outer = self.draft, self.draft.scope
        value = Variable("", DType.BOOL, Role.PARAMETER, levels=_ONE_LEVEL, everywhere=shifts)
        dtypes = [draft.pick(*draft.floats) for _ in range(draft.pick(1, 2))]
        dtypes += [draft.pick(DType.INT32, DType.INT64)] * draft.chance(0.3)
        parameters = [replace(value, name=f"p{n}", dtype=dtype) for n, dtype in enumerate(dtypes)]
        if (fields := self._input_fields()) and draft.chance(0.5):
            parameters.insert(0, replace(draft.pick(*fields), name="source"))
        draft.scope = Scope({p.name: p for p in parameters}, unread=[p.name for p in parameters])
        may_loop = call.may_loop and not shifts
        place = Place(_ONE_LEVEL, masked=not shifts, pointwise=not shifts, may_loop=may_loop, nesting=1)
        place = replace(place, calls=call.calls + 1)
        lines = [line for _ in range(draft.pick(0, 1, 1, 2, 3)) for line in self.statements.statement(place)]
        if accumulates:
            parameters.insert(0, Variable("total", DType.FLOAT64, Role.OUTPUT))
            lines.append(f"total += {self.statements.expressions.real(place, 1).text}")
        results = [self.statements.expressions.storable(kind, place, draft.pick(1, 2)) for kind in kinds]
        lines.append(f"return {', '.join(result.text for result in results)}")
        draft.scope, name = outer, draft.fresh_name("f")
        header = f"def {name}({', '.join(p.name for p in parameters)}{', unused=0.5' * draft.chance(0.2)}):"
        source = "\n".join(["@gtscript.function", header, *indent(imports_for(lines) + lines)])
        loops = (
            "while" in source
            or "range(" in source
            or any(f.loops and f"{f.name}(" in source for f in draft.functions)
        )
        dtypes = tuple(result.dtype for result in results)
        draft.functions.append(Function(name, tuple(parameters), dtypes, shifts, loops, source))
        return draft.functions[-1]

    def _input_fields(self) -> list[Variable]:
        variables = self.draft.scope.variables.values()
        return [v for v in variables if v.role is Role.INPUT and v.axes == "IJK" and not v.data_dims]

    def _call(self, function: Function, place: Place) -> str | None:
        if place.exact and self.draft.smooth and function.results[0].is_float:
            return None
        place = replace(place, arguments=place.arguments + 1)
        if function.shifts:
            place = replace(place, wide=True, shifted=True, may_loop=False)
        arguments = []
        for parameter in function.parameters:
            if (argument := self._argument(parameter, place, function.shifts)) is None:
                return None
            is_named = (arguments and arguments[-1][1]) or self.draft.chance(0.15)
            arguments.append((f"{parameter.name}={argument}" if is_named else argument, is_named))
        return f"{function.name}({', '.join(text for text, _ in arguments)})"

    def _argument(self, parameter: Variable, place: Place, shifts: bool) -> str | None:
        draft, accesses = self.draft, self.statements.accesses
        if parameter.role is Role.INPUT:
            fields = [v for v in self._input_fields() if v.dtype is parameter.dtype]
            return draft.pick(*fields).name if fields else None
        plain = accesses.readable(
            place,
            lambda v: v.axes == "IJK" and not v.data_dims and (v.is_argument or place.levels <= v.levels),
        )
        if parameter.role is Role.OUTPUT:
            totals = accesses.writable(
                place, lambda v: v in plain and v.dtype.is_float and v.role is not Role.PARAMETER
            )
            if not totals:
                return None
            accesses.claim(total := draft.pick(*totals), place)
            draft.scope.note(total.name, "read")
            return total.name
        bare = [
            v for v in plain if v.dtype is parameter.dtype and (not shifts or accesses.may_shift(v, place))
        ]
        if bare and draft.chance(0.5):
            name = accesses.choose(bare).name
            draft.scope.note(name, "read", *["sideways"] * shifts, *["widened"] * place.shifted)
            return name
        value = self.statements.expressions.storable(parameter.dtype, place, draft.pick(0, 1))
        is_ready = value.dtype is parameter.dtype and not value.text.isidentifier()
        return value.text if is_ready else f"{parameter.dtype}({value.text})"
