"""Writes expressions whose value is specified: no overflow of integers, and no NaN cast to one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stencilgen.ir.types import DType
from tests.random_stencils.accesses import Accesses, is_kind
from tests.random_stencils.model import INT_LIMIT, Draft, Place, Value

LIBRARY_CALLS = (
    *(f"{name}({{0}})" for name in ("sin", "cos", "atan", "tanh", "asinh", "erf", "erfc")),
    *(f"{name}(0.9 * sin({{0}}))" for name in ("tan", "asin", "acos", "atanh", "sinh", "cosh")),
    *(f"{name}(abs({{0}}) + 1.25)" for name in ("log", "log10", "cbrt", "acosh")),
    "atan2({0}, 1.5)",
    "exp(-abs({0}))",
    "exp(min({0}, 1.5))",
    "gamma(2.0 + cos({0}))",
    "(abs({0}) + 0.5) ** 0.75",
    "(abs({0}) + 0.5) ** -1.5",
    "(1.5 ** min({0}, 2.0))",
    "(min(abs({0}), 1.5) ** 2)",
    "(max(-abs({0}), -1.25) ** 3)",
)
"""Each is smooth, and well inside its function's domain."""
ROUNDINGS = ("floor", "ceil", "trunc", "round", "round_away_from_zero")
COMPARISONS = ("<", "<", "<=", ">", ">", ">=", "==", "!=")

Caller = Callable[[DType, Place], Value | None]


class Expressions:
    """`call` writes a call of a function with a result of the given kind, if one fits the place."""

    def __init__(self, draft: Draft, call: Caller) -> None:
        self.draft = draft
        self.accesses = Accesses(draft)
        self.call = call

    def storable(self, dtype: DType, place: Place, depth: int) -> Value:
        """A value that can be assigned to a variable of this type."""
        if dtype is DType.BOOL:
            return self.condition(place, depth)
        if dtype.is_float:
            return self.real(place, depth)
        return self.reduced(self.integer(place, depth))

    def reduced(self, value: Value) -> Value:
        if not value.dtype.is_int or value.limit <= INT_LIMIT:
            return value
        text = self.draft.pick(f"min(max({value.text}, -9), 9)", f"({self._dividend(value)} % 11 - 5)")
        return Value(text, max(value.dtype, self.draft.literal_int), 9)

    def real(self, place: Place, depth: int) -> Value:
        draft = self.draft
        if depth <= 0:
            return self._leaf(DType.FLOAT64, place)
        is_sharp, is_free = not draft.smooth, not (draft.smooth and place.exact)
        form = draft.weighted(
            {
                self._choice: 1.5,
                self._extreme: 1.5,
                self._sum: 8 * is_free,
                self._product: 3 * is_free,
                self._quotient: 1 * is_free,
                self._conversion: 1 * is_free,
                self._step: 0.7 * is_sharp,
                self._library: 4 * (is_free and not is_sharp),
            }
        )
        called = self.call(DType.FLOAT64, place) if is_free and draft.chance(0.1, "functions") else None
        return called or form(place, depth - 1)

    def integer(self, place: Place, depth: int) -> Value:
        draft = self.draft
        if depth <= 0:
            return self._leaf(DType.INT64, place)
        if draft.chance(0.05, "functions") and (called := self.call(DType.INT64, place)):
            return called
        form = draft.pick("+", "+", "-", "*", "%", "**", "min", "max", "abs", "-x", "if", "cast", "bool")
        if not draft.portable and draft.chance(0.1):
            form = draft.pick("//", "sign")
        if form == "cast":
            name = draft.pick("int32", "int64", "int")
            dtype = draft.literal_int if name == "int" else DType[name.upper()]
            return Value(f"{name}({self.small_real(place).text})", dtype, 50)
        a = self.reduced(self.integer(place, depth - 1))
        wider = max(a.dtype, draft.literal_int)
        if form in ("abs", "-x"):
            return replace(a, text=f"abs({a.text})" if form == "abs" else f"(-{a.text})")
        if form == "sign":
            return Value(f"sign({a.text})", a.dtype, 1)
        if form == "**":
            power = draft.pick(0, 1, 2, 2, 3)
            return Value(f"(({a.text}) ** {power})", wider, max(a.limit, 1) ** power)
        if form == "bool":
            return Value(f"({a.text} + {self.condition(place, 0).text})", a.dtype, a.limit + 1)
        b = self.reduced(self.integer(place, depth - 1))
        dtype, limit = max(a.dtype, b.dtype), max(a.limit, b.limit)
        if form == "//":
            return Value(f"({a.text} // {b.text})", dtype, a.limit)
        if form == "%":
            sign = "" if draft.portable else draft.pick("", "-")
            divisor = draft.pick(f"{sign}3", f"{sign}4", f"{sign}(abs({b.text}) + 1)")
            text = draft.pick("({} % {})", "mod({}, {})").format(self._dividend(a), divisor)
            return Value(text, max(wider, b.dtype) if "abs" in divisor else wider, b.limit + 4)
        if form == "if":
            return Value(
                draft.choice(self.condition(place, depth - 1).text, a.text, b.text, dtype), dtype, limit
            )
        if form in ("min", "max"):
            return Value(f"{form}({a.text}, {b.text})", dtype, limit)
        limit = a.limit * b.limit if form == "*" else a.limit + b.limit
        if limit > np.iinfo(dtype.numpy).max:
            return Value(f"(int32({a.text}) {form} {b.text})", DType.INT32, limit)
        return Value(f"({a.text} {form} {b.text})", dtype, limit)

    def condition(self, place: Place, depth: int) -> Value:
        draft, place = self.draft, replace(place, exact=True)
        form = draft.weighted({"real": 6, "integer": 3, "leaf": 2, "logic": 3 * (depth > 0), "class": 0.3})
        flags = self.accesses.readable(place, lambda v: v.dtype is DType.BOOL)
        if flags and (form == "leaf" or any(flag.name in draft.scope.unread for flag in flags)):
            return self.accesses.read(self.accesses.choose(flags), place)
        if form == "logic":
            a, b = (self.condition(place, depth - 1).text for _ in range(2))
            text = draft.pick(f"({a} and {b})", f"({a} or {b})", f"({a} and not {b})", f"({a} != {b})")
        elif form == "class":
            text = f"{draft.pick('isnan', 'isinf', 'isfinite')}({self.real(place, depth).text})"
        else:
            side = self.integer if form == "integer" else self.real
            text = f"({side(place, depth - 1).text} {draft.pick(*COMPARISONS)} {side(place, 0).text})"
        return Value(text, DType.BOOL)

    def small_real(self, place: Place) -> Value:
        """Safe to convert to any integer type."""
        x = self.real(replace(place, exact=True), self.draft.pick(0, 0, 1))
        dtype = max(x.dtype, self.draft.literal_float)
        return Value(self.draft.choice(f"abs({x.text}) < 50", x.text, "1.5", dtype), dtype)

    def coefficient(self) -> Value:
        draft = self.draft
        names = [name for name, value in draft.constants.items() if isinstance(value, float | np.floating)]
        if not draft.portable and draft.chance(0.03):
            return Value(draft.pick("TAPS[0]", "TAPS[1][0]", "TAPS[len(TAPS) - 1][-1]"), draft.literal_float)
        if names and draft.chance(0.2):
            name = draft.pick(*names)
            value = draft.constants[name]
            return Value(
                name, DType.of(value.dtype) if isinstance(value, np.generic) else draft.literal_float
            )
        return Value(
            str(draft.pick(0.5, 0.25, 0.1, 0.3, 0.7, -0.6, -0.5, 1.0, 1.25, 2.0)), draft.literal_float
        )

    def _leaf(self, kind: DType, place: Place) -> Value:
        draft = self.draft
        variables = self.accesses.readable(place, lambda v: is_kind(v, kind))
        if kind.is_int and draft.chance(0.12):
            return self.accesses.level()
        if variables and draft.chance(0.93 if kind.is_float else 0.75):
            return self.accesses.read(self.accesses.choose(variables), place)
        if kind.is_float:
            return self.coefficient() if draft.chance(0.8) else Value("0.0", draft.literal_float)
        return Value(draft.pick("-2", "-1", "0", "1", "2", "3", "COUNT"), draft.literal_int, 3)

    def _dividend(self, value: Value) -> str:
        return f"abs({value.text})" if self.draft.portable else value.text

    def _combine(self, pattern: str, *operands: Value, has_literal: bool = False) -> Value:
        dtypes = [operand.dtype for operand in operands] + [self.draft.literal_float] * has_literal
        return Value(pattern.format(*(operand.text for operand in operands)), max(dtypes))

    def _pair(self, place: Place, depth: int) -> list[Value]:
        pair = [self.real(place, depth), self.real(place, self.draft.random.randint(0, depth))]
        self.draft.random.shuffle(pair)
        return pair

    def _sum(self, place: Place, depth: int) -> Value:
        pattern = self.draft.pick("({} + {})", "({} - {})")
        if self.draft.chance(0.4):
            pattern = self.draft.pick(f"({{}} * {pattern})", "({} * {} + {})")
            return self._combine(pattern, self.coefficient(), *self._pair(place, depth))
        return self._combine(pattern, *self._pair(place, depth))

    def _product(self, place: Place, depth: int) -> Value:
        """One factor is mostly small, since values that overflow would hide faults."""
        draft = self.draft
        inputs = self.accesses.readable(place, lambda v: v.dtype.is_float and v.is_argument and v.wide)
        if inputs and draft.chance(0.7):
            factor = self.accesses.read(self.accesses.choose(inputs), place)
            return self._combine("({} * {})", factor, self.real(place, depth))
        if draft.smooth or draft.chance(0.7):
            pattern = "({} * min(max({}, -1.25), 1.25))"
            return self._combine(pattern, *self._pair(place, depth), has_literal=True)
        return self._combine("({} * {})", *self._pair(place, depth))

    def _quotient(self, place: Place, depth: int) -> Value:
        draft = self.draft
        if not draft.smooth and not draft.portable and draft.chance(0.1):
            return self._combine(draft.pick("({} / {})", "({} + sqrt({}))"), *self._pair(place, depth))
        pattern = draft.pick("({} / (abs({}) + 0.75))", "({} - sqrt(abs({}) + 0.5))", "({} / 3.0 + {} / 4.0)")
        return self._combine(pattern, *self._pair(place, depth), has_literal=True)

    def _extreme(self, place: Place, depth: int) -> Value:
        if not self.draft.portable and self.draft.chance(0.1):
            pattern = self.draft.pick("min({}, {}, {})", "max({}, {}, {})")
            return self._combine(pattern, *self._pair(place, depth), self.real(place, 0))
        pattern = self.draft.pick("min({}, {})", "max({}, {})", "abs({})", "(-{})", "(+{})")
        operands = self._pair(place, depth) if "," in pattern else [self.real(place, depth)]
        return self._combine(pattern, *operands)

    def _choice(self, place: Place, depth: int) -> Value:
        condition, (a, b) = self.condition(place, depth), self._pair(place, depth)
        dtype = max(a.dtype, b.dtype)
        return Value(self.draft.choice(condition.text, a.text, b.text, dtype), dtype)

    def _conversion(self, place: Place, depth: int) -> Value:
        draft = self.draft
        form = draft.pick("cast", "integer", "integer", "bool", "ratio")
        if form == "cast":
            name = draft.pick("float", *map(str, draft.floats))
            operand = draft.pick(self.real, self.real, self.integer)(place, depth)
            return Value(
                f"{name}({operand.text})", draft.literal_float if name == "float" else DType[name.upper()]
            )
        if form == "ratio" and not draft.portable:
            a, b = (self.reduced(self.integer(place, 0)).text for _ in range(2))
            return Value(
                draft.pick(f"({a} / (abs({b}) + 1))", f"sqrt(abs({a}) + 2 * abs({b}))"), draft.literal_float
            )
        other = self.condition(place, depth) if form == "bool" else self.reduced(self.integer(place, depth))
        return self._combine(draft.pick("({} + {})", "({} - {})"), self.real(place, depth), other)

    def _step(self, place: Place, depth: int) -> Value:
        draft = self.draft
        if draft.chance(0.6):
            name = draft.pick(*ROUNDINGS, *["sign"] * (not draft.portable))
            return self._combine(f"{name}({{}})", self.real(place, depth))
        signed = ("({} % (abs({}) + 0.5))", "mod({}, -0.75 - abs({}))", "({} // (abs({}) + 0.5))")
        signed = () if draft.portable else signed
        pattern = draft.pick("mod(abs({}), abs({}) + 0.5)", *signed)
        return self._combine(pattern, *self._pair(place, depth), has_literal=True)

    def _library(self, place: Place, depth: int) -> Value:
        pattern = self.draft.pick(*LIBRARY_CALLS)
        pattern = f"({pattern})" if "**" in pattern else pattern
        return self._combine(pattern, self.real(place, depth), has_literal="." in pattern)
