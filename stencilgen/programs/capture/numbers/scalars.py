"""Arithmetic on numbers. The guards do it on those that they can read, and the program on all others."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stencilgen.ir import build
from stencilgen.ir.boxes import Interval, hull
from stencilgen.ir.nodes import Call, Expr, Literal, Scalar
from stencilgen.ir.operators import CLASSIFIERS, COMPARISONS, function_of
from stencilgen.ir.program import Atom, Check
from stencilgen.ir.types import DType, Op
from stencilgen.programs.capture import heap, regions
from stencilgen.programs.capture.numbers import aliases
from stencilgen.programs.capture.numbers.operations import (
    UFUNCS,
    Formula,
    formula_of,
    loop_types,
    operator_of,
)
from stencilgen.programs.capture.numbers.terms import Term
from stencilgen.programs.capture.trace import Failure, Trace
from stencilgen.programs.capture.values import Flavour, Mixed, NotStatic, Number, Object, Unsupported, Value

LARGEST_INT = 2**62
"""Python's integers are captured up to here."""
_EXACT_IN_FLOAT = 2**52
CASTS = (bool, int, float, *(dtype.numpy.type for dtype in DType))
_PYTHON_TYPES: dict[DType, type] = {DType.BOOL: bool, DType.INT64: int, DType.FLOAT64: float}
_EXACT = (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.neg, float)
"""What the program can do for itself with just Python's result, so that its graph needs fewer inputs."""
_NEVER_RAISE = (math.fabs, math.copysign, math.hypot, math.radians, math.degrees)
_SMALL_STEP = 1024
"""No run is long enough for sums of such steps to overflow."""
_DIVISIONS = (Op.DIV, Op.MOD, Op.FLOOR_DIV)
_KEEP_TRUTHS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_OF_BITS = (*_KEEP_TRUTHS, np.invert, np.left_shift, np.right_shift)
_ON_BOUNDS = {op: function_of(op, DType.INT64) for op in (Op.ADD, Op.SUB, Op.MUL)}
_ORDERS = {op: function_of(op, DType.BOOL) for op in (Op.LT, Op.LE, Op.GT, Op.GE)}


def is_number(value: Value) -> bool:
    return isinstance(value, Number) or heap.type_of(value) in CASTS


def is_any_number(value: Value) -> bool:
    """Also true for one whose type depends on the data, which only a few operations take."""
    return isinstance(value, Mixed) or is_number(value)


def is_cupy_number(value: Value) -> bool:
    """True for what may be a CuPy array without dimensions."""
    return isinstance(value, Number) and Flavour.CUPY in value.flavours


def number(atom: Atom, flavour: Flavour) -> Number:
    return Number(atom, Literal(int(flavour), DType.INT8), frozenset({flavour}))


def kind_of(value: Value) -> tuple[DType, frozenset[Flavour]]:
    if isinstance(value, Number):
        return value.dtype, value.flavours
    kind = heap.type_of(value)
    dtype = DType.of(kind)
    assert dtype is not None
    return dtype, frozenset({Flavour.PYTHON if kind in (bool, int, float) else Flavour.NUMPY})


def python_type(dtype: DType, flavour: Flavour) -> Any:
    return _PYTHON_TYPES[dtype] if flavour is Flavour.PYTHON else dtype.numpy.type


def lift(trace: Trace, value: Value) -> Number:
    """Gives a number to the running program: as a literal, an input, or a formula of other inputs."""
    if isinstance(value, Number):
        return value
    if not is_number(value):
        raise Unsupported(f"{heap.described(value)} stands for a number")
    dtype, (flavour,) = kind_of(value)
    if heap.type_of(value) is int:
        require_range(trace, value, (-LARGEST_INT, LARGEST_INT))
    if not isinstance(value, Object):
        return number(build.literal(value, dtype), flavour)
    if value not in trace.lifted:
        function, arguments = trace.formulas.get(value, (None, ()))
        is_exact = function in _EXACT and not any(kind_of(each)[0] is DType.BOOL for each in arguments)
        if is_exact and (function is not operator.floordiv or heap.type_of(value) is int):
            with trace.writing(trace.prelude):
                trace.lifted[value] = _Arithmetic(trace, function, arguments, is_checked=False).result()
        else:
            trace.inputs[variable := trace.variable(value.name, dtype)] = value
            trace.lifted[value] = number(variable, flavour)
    return trace.lifted[value]


def require_range(trace: Trace, value: Value, limits: Interval) -> None:
    problem = f"an integer may not lie between {limits[0]} and {limits[1]}"
    if isinstance(value, Object):
        trace.guards.require("{} <= {} <= {}", limits[0], value, limits[1], otherwise=problem)
        return
    low, high = bounds_of(trace, value.atom) if isinstance(value, Number) else (value, value)
    if low < limits[0] or high > limits[1]:
        raise NotStatic(problem)


def bounds_of(trace: Trace, atom: Atom) -> Interval:
    if isinstance(atom, Literal):
        return int(atom.value), int(atom.value)
    widest = 1 << (8 * atom.dtype.size - 1)
    return trace.bounds.get(atom, (0, 1) if atom.dtype is DType.BOOL else (-widest, widest - 1))


def converted(trace: Trace, value: Value, dtype: DType) -> Atom:
    """Converts a number as NumPy stores it in an array, wherever that neither raises nor truncates."""
    if isinstance(value, Mixed):
        high, low = (converted(trace, each, dtype) for each in (value.high, value.low))
        return trace.compute(build.select(value.is_high.atom, high, low))
    own = kind_of(value)[0] if is_number(value) else None
    if own and dtype.is_int:
        if own.is_float:
            exact = heap.plain(trace, value)
            if not float(exact).is_integer():
                raise Unsupported("it stores a fraction in an integer")
            value = int(exact)
        if own > dtype:
            limits = np.iinfo(dtype.numpy)
            require_range(trace, value, (limits.min, limits.max))
    return cast(trace, lift(trace, value).atom, dtype, is_constant=not isinstance(value, Number))


def narrowed(trace: Trace, value: Value, dtype: DType) -> Value:
    """What is stored in an array of `dtype`. A run-time integer that does not fit raises NumPy's error."""
    parts = value.parts[1:] if isinstance(value, Mixed) else [value]
    are_integers = all(isinstance(each, Number) and each.dtype.is_int for each in parts)
    if not (dtype.is_int and are_integers) or any(map(is_cupy_number, parts)) or parts[-1].dtype <= dtype:
        return value
    wide = converted(trace, value, DType.INT64)
    if (fits := _fits(trace, wide, dtype)) is not None:
        regions.require_unnoticed(trace, (OverflowError,), "the store")
        attempt = functools.partial(_try_store, dtype)
        failure = Failure(
            dict(trace.store), attempt, (value,), trace.span, "an integer does not fit its array"
        )
        regions.stop_unless(trace, fits, failure)
        return number(cast(trace, wide, dtype), Flavour.NUMPY)
    return value


def _try_store(dtype: DType, value: Any) -> None:
    np.empty(1, dtype.numpy)[0] = value


def _fits(trace: Trace, atom: Atom, dtype: DType) -> Atom | None:
    """Whether an integer keeps its value in a narrower type, or None if that is known."""
    (low, high), limits = bounds_of(trace, atom), np.iinfo(dtype.numpy)
    if limits.min <= low and high <= limits.max:
        return None
    return trace.compute(build.binary(Op.EQ, cast(trace, cast(trace, atom, dtype), atom.dtype), atom))


def cast(trace: Trace, atom: Atom, dtype: DType, is_constant: bool = False) -> Atom:
    if atom.dtype is dtype or isinstance(atom, Literal):
        return build.literal(atom.value, dtype) if isinstance(atom, Literal) else atom
    with trace.writing(trace.prelude if is_constant else trace.steps):
        result = trace.compute(build.cast(atom, dtype), atom.name)
    if atom in trace.bounds and dtype is DType.INT64:
        trace.bounds[result] = trace.bounds[atom]
    return result


def truth(trace: Trace, value: Value) -> bool | Atom:
    if isinstance(value, Mixed):
        return converted(trace, value, DType.BOOL)
    if isinstance(value, Number):
        atom = cast(trace, value.atom, DType.BOOL)
        return bool(atom.value) if isinstance(atom, Literal) else atom
    return trace.guards.holds("{}", value) if isinstance(value, Object) else bool(value)


def apply(trace: Trace, function: Any, arguments: Sequence[Value]) -> Value:
    """Calls a pure function on numbers: now, in the guards, or in the program, as early as they are known."""
    if mixed := next((each for each in arguments if isinstance(each, Mixed)), None):
        high, low = (_for_one_type(trace, function, arguments, mixed, is_high) for is_high in (True, False))
        return select(trace, mixed.is_high.atom, high, low)
    if not all(map(is_number, arguments)):
        raise Unsupported(f"`{function.__name__}` is given something other than numbers")
    if any(isinstance(each, Number) for each in arguments):
        return _Arithmetic(trace, function, tuple(arguments), is_checked=True).result()
    if not any(isinstance(each, Object) for each in arguments):
        return heap.constant(trace, heap.constant_call(function, *arguments))
    name = "from_" + next(each.name for each in arguments if isinstance(each, Object)).removeprefix("from_")
    found = trace.guards.read("{}(" + "{}, " * len(arguments) + ")", function, *arguments, name=name)
    if not (is_number(found) or type(found.value) is tuple):
        raise Unsupported(f"it makes {heap.described(found)}")
    trace.formulas[found] = function, tuple(arguments)
    return found


def _for_one_type(
    trace: Trace, function: Any, arguments: Sequence[Value], mixed: Mixed, is_high: bool
) -> Value:
    """A function of a mixed number, as if that had one of its types. It fails only if the number has that."""
    own, flag = mixed.high if is_high else mixed.low, mixed.is_high.atom
    is_other = trace.compute(Call(Op.NOT, (flag,), DType.BOOL)) if is_high else flag
    with trace.writing([]) as steps:
        result = apply(trace, function, [own if each is mixed else each for each in arguments])
    for step in steps:
        if isinstance(step, Check):
            step = replace(step, condition=trace.compute(Call(Op.OR, (step.condition, is_other), DType.BOOL)))
        trace.emit(step)
    return result


def as_mixed(trace: Trace, value: Value, model: Mixed) -> Mixed | None:
    """A number as a mixed one with the types of `model`, if it has no other."""
    if isinstance(value, Mixed):
        return value if (value.low.dtype, value.high.dtype) == (model.low.dtype, model.high.dtype) else None
    if (
        not is_number(value)
        or is_cupy_number(value)
        or kind_of(value)[0] not in (model.low.dtype, model.high.dtype)
    ):
        return None
    given = lift(trace, value)
    if given.dtype is model.high.dtype:
        return Mixed(lift(trace, True), _stand_in(model.low), given)
    return Mixed(lift(trace, False), given, _stand_in(model.high))


def _stand_in(part: Number) -> Number:
    """A constant like the part of a mixed number, for a path on which the number has its other type."""
    atom = part.atom if isinstance(part.atom, Literal) else build.literal(1, part.dtype)
    return number(atom, min(part.flavours))


def all_mixed(trace: Trace, values: Sequence[Value]) -> list[Mixed] | None:
    """The values as mixed numbers, if they are numbers that have just two types among them."""
    if not all(is_any_number(each) and not is_cupy_number(each) for each in values):
        return None
    parts = (part for each in values for part in (each.parts[1:] if isinstance(each, Mixed) else [each]))
    by_type = {kind_of(part)[0]: part for part in parts}
    if len(by_type) != 2:
        return None
    trace.run_time_forms += 1
    model = Mixed(lift(trace, True), *(lift(trace, by_type[dtype]) for dtype in sorted(by_type)))
    return [mixed for each in values if (mixed := as_mixed(trace, each, model))]


def select(trace: Trace, condition: Atom, then: Value, otherwise: Value) -> Number | Mixed:
    """`then if condition else otherwise`, of two numbers that have been computed."""
    if mixed := all_mixed(trace, [then, otherwise]):
        pairs = zip(mixed[0].parts, mixed[1].parts, strict=True)
        return Mixed(*(_select_alike(trace, condition, *pair) for pair in pairs))
    if isinstance(then, Mixed) or isinstance(otherwise, Mixed):
        raise NotStatic("the type of a number depends on the data")
    return _select_alike(trace, condition, lift(trace, then), lift(trace, otherwise))


def _select_alike(trace: Trace, condition: Atom, first: Number, second: Number) -> Number:
    if first.dtype is not second.dtype:
        raise NotStatic("the type of a number depends on the data")
    atom, flavour = (
        a if a == b else trace.compute(build.select(condition, a, b))
        for a, b in ((first.atom, second.atom), (first.flavour, second.flavour))
    )
    if atom.dtype.is_int and atom != first.atom:
        trace.bounds[atom] = hull(bounds_of(trace, each.atom) for each in (first, second))
    chosen = Number(atom, flavour, first.flavours | second.flavours)
    aliases.note_shared(trace, chosen, first, second)
    return chosen


def evaluate(
    trace: Trace, formula: Formula, operands: Sequence[Value], dtypes: Sequence[DType], result: DType
) -> Number:
    """A formula of numbers, as one of NumPy's functions gives it."""
    is_on_gpu = any(map(is_cupy_number, operands))
    if any(is_cupy_number(each) and len(each.flavours) > 1 for each in operands):
        raise NotStatic("the type of a number depends on the data")
    if not is_on_gpu:
        trace.require_quiet()
    atoms = [converted(trace, each, dtype) for each, dtype in zip(operands, dtypes, strict=True)]
    atom = cast(trace, _computed(trace, formula, atoms), result)
    return number(atom, Flavour.CUPY if is_on_gpu else Flavour.NUMPY)


def _computed(trace: Trace, formula: Formula, atoms: Sequence[Atom]) -> Atom:
    """Computes a formula in steps of one operation."""

    @functools.cache
    def atom_for(expr: Expr) -> Atom:
        if isinstance(expr, Call):
            return trace.compute(Call(expr.op, tuple(map(atom_for, expr.args)), expr.dtype))
        assert isinstance(expr, Literal | Scalar)
        return expr

    return atom_for(formula.of(*map(Term, atoms)).expr)


def require_natural_exponent(trace: Trace, exponent: Value) -> None:
    """Raises NumPy's error if the exponent of an integer is negative."""
    if not isinstance(exponent, Number):
        require_range(trace, exponent, (0, LARGEST_INT))
    elif bounds_of(trace, exponent.atom)[0] < 0:
        power = _Arithmetic(trace, np.power, (1, exponent), is_checked=True)
        power.check(power.op(Op.GE, exponent.atom, build.literal(0, exponent.dtype)))


class _Arithmetic:
    """One operation at run time. Where Python would raise, the program stops, and Python is asked again."""

    def __init__(self, trace: Trace, function: Any, arguments: tuple[Value, ...], is_checked: bool) -> None:
        self.trace, self.function, self.arguments, self.is_checked = trace, function, arguments, is_checked
        self.numbers = [lift(trace, each) for each in arguments]

    def op(self, op: Op, *atoms: Atom) -> Atom:
        is_test = op in COMPARISONS or op in CLASSIFIERS
        return self.trace.compute(Call(op, atoms, DType.BOOL if is_test else atoms[0].dtype))

    def check(self, condition: Atom, flavour: Atom | None = None) -> None:
        """Stops the program unless a condition holds. With `flavour`, only for Python's own numbers."""
        if flavour is not None and not isinstance(flavour, Literal):
            condition = self.op(Op.OR, condition, cast(self.trace, flavour, DType.BOOL))
        trace = self.trace
        regions.require_unnoticed(trace, (ArithmeticError, ValueError), f"`{self.function.__name__}`")
        failure = Failure(dict(trace.store), self.function, self.arguments, trace.span)
        regions.stop_unless(trace, condition, failure)

    def check_size(self, real: Atom, limit: int, flavour: Atom | None = None) -> None:
        self.check(self.op(Op.LE, self.op(Op.ABS, real), build.literal(limit, real.dtype)), flavour)

    def result(self) -> Number:
        function = self.function
        if function in (*CASTS, math.floor, math.ceil, math.trunc, round) and len(self.numbers) == 1:
            return self._convert(self.numbers[0])
        ufunc = UFUNCS.get(function)
        if ufunc is None or len(self.numbers) != ufunc.nin:
            raise self._unknown()
        if function in vars(math).values():
            reals = [cast(self.trace, each.atom, DType.FLOAT64) for each in self.numbers]
            return number(self._library(self._formula(ufunc, DType.FLOAT64), reals, None), Flavour.PYTHON)
        return self._operate(ufunc, Flavour(isinstance(function, np.ufunc)))

    def _formula(self, ufunc: np.ufunc, dtype: DType) -> Formula:
        if (formula := formula_of(ufunc, dtype)) is None:
            raise self._unknown()
        return formula

    def _unknown(self) -> NotStatic:
        name = self.function.__name__
        return NotStatic(f"`{name}` is called on a number that only the running program knows")

    def _convert(self, given: Number) -> Number:
        function, atom = self.function, given.atom
        dtype = DType.of(function) or DType.INT64
        is_numpys = isinstance(function, type) and issubclass(function, np.generic)
        flavour = Flavour.NUMPY if is_numpys else Flavour.PYTHON
        if Flavour.CUPY in given.flavours and (flavour is Flavour.NUMPY or function in (round, math.trunc)):
            raise Unsupported(f"`{function.__name__}` is given a CuPy array")
        if not isinstance(function, type) and (given.dtype is DType.BOOL or function is math.trunc):
            raise self._unknown()
        if dtype.is_int:
            if rounding := {math.floor: Op.FLOOR, math.ceil: Op.CEIL, round: Op.ROUND}.get(function):
                atom = self.op(rounding, atom) if atom.dtype.is_float else atom
            limit = min(LARGEST_INT, int(np.iinfo(dtype.numpy).max))
            wraps = flavour is Flavour.NUMPY and given.flavours == {Flavour.NUMPY}
            is_safe = wraps or (given.flavours == {Flavour.PYTHON} and dtype is DType.INT64)
            if atom.dtype.is_float or not (is_safe or max(map(abs, bounds_of(self.trace, atom))) <= limit):
                self.check_size(cast(self.trace, atom, DType.FLOAT64), limit)
        return number(cast(self.trace, atom, dtype), flavour)

    def _library(self, formula: Formula, atoms: Sequence[Atom], flavour: Atom | None) -> Atom:
        """Calls a function of `math`, which raises for a NaN from numbers, or infinity from finite ones."""
        result = _computed(self.trace, formula, atoms)
        if result.dtype.is_float and self.function not in _NEVER_RAISE:
            for test in (Op.ISNAN, Op.ISINF):
                is_fine = self.op(Op.NOT, self.op(test, result))
                for atom in atoms:
                    is_fine = self.op(Op.OR, is_fine, self.op(test, atom))
                self.check(is_fine, flavour)
        return result

    def _operate(self, ufunc: np.ufunc, least: Flavour) -> Number:
        trace = self.trace
        mixes = list(itertools.product(*(each.flavours for each in self.numbers)))
        choices = {self._types(ufunc, mix, least) for mix in mixes}
        if len(choices) > 1:
            raise NotStatic("the type of a number depends on the data")
        (dtype,) = choices
        formula = self._formula(ufunc, dtype)
        op = operator_of(formula)
        flavours = frozenset(max(least, *mix) for mix in mixes)
        flavour: Atom = Literal(int(min(flavours)), DType.INT8)
        for each in self.numbers if len(flavours) > 1 else ():
            flavour = self.op(Op.MAX, flavour, each.flavour)
        for each, argument in zip(self.numbers, self.arguments, strict=True):
            if each.dtype <= dtype or not dtype.is_int:
                continue
            # NumPy raises for a Python int that does not fit, but for a comparison.
            if not isinstance(argument, Number) or op in COMPARISONS or Flavour.CUPY in flavours:
                require_range(trace, argument, (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max))
            elif (fits := _fits(trace, each.atom, dtype)) is not None:
                self.check(fits)
        atoms = [cast(trace, each.atom, dtype) for each in self.numbers]
        is_python = Flavour.PYTHON in flavours and self.is_checked
        if Flavour.NUMPY in flavours and self.is_checked and op not in COMPARISONS:
            trace.require_quiet()
        # Python divides two integers, and compares one with a float, without rounding them first.
        is_quotient = op is Op.DIV and not any(each.dtype.is_float for each in self.numbers)
        if Flavour.PYTHON in flavours and (is_quotient or (op in COMPARISONS and dtype.is_float)):
            self._require_exact(flavour)
        if op in _DIVISIONS and is_python and not (isinstance(atoms[1], Literal) and atoms[1].value):
            self.check(cast(trace, atoms[1], DType.BOOL), flavour)
        if dtype.is_int and op in (Op.POW, Op.LEFT_SHIFT, Op.RIGHT_SHIFT) and Flavour.PYTHON in flavours:
            self._require_small(op, atoms)
        elif dtype.is_int and op is Op.POW and Flavour.NUMPY in flavours:
            require_natural_exponent(trace, self.arguments[1])
        if op is Op.POW and is_python and dtype.is_float:
            result = self._library(formula, atoms, flavour)
        elif op and dtype.is_int:
            result = self._bounded(op, atoms, flavour if is_python else None)
        else:
            result = _computed(trace, formula, atoms)
        return Number(result, flavour, flavours)

    def _require_small(self, op: Op, atoms: Sequence[Atom]) -> None:
        """A power or a shift of Python's integers must be known to give one that a register holds."""
        (low, high), (least, most) = (bounds_of(self.trace, atom) for atom in atoms)
        size, count = max(-low, high), min(max(most, 0), 64)
        largest = size**count if op is Op.POW else size << count if op is Op.LEFT_SHIFT else 0
        if least < 0 or largest > LARGEST_INT:
            raise self._unknown()

    def _require_exact(self, flavour: Atom) -> None:
        trace = self.trace
        for each, argument in zip(self.numbers, self.arguments, strict=True):
            if not each.dtype.is_int:
                continue
            if not isinstance(argument, Number):
                require_range(trace, argument, (-_EXACT_IN_FLOAT, _EXACT_IN_FLOAT))
            elif max(map(abs, bounds_of(trace, each.atom))) > _EXACT_IN_FLOAT:
                self.check_size(cast(trace, each.atom, DType.FLOAT64), _EXACT_IN_FLOAT, flavour)

    def _types(self, ufunc: np.ufunc, mix: Sequence[Flavour], least: Flavour) -> DType:
        """The type that the operation computes in."""
        dtypes = [each.dtype for each in self.numbers]
        if max(least, *mix) is not Flavour.PYTHON:
            weak = [flavour is Flavour.PYTHON for flavour in mix]
            return loop_types(ufunc, list(zip(dtypes, weak, strict=True)))[0]
        if ufunc in _KEEP_TRUTHS and max(dtypes) is DType.BOOL:
            return DType.BOOL
        if ufunc in _OF_BITS and max(dtypes).is_float:
            raise Unsupported("it raises TypeError")
        return DType.FLOAT64 if ufunc is np.divide else max(DType.INT64, *dtypes)

    def _bounded(self, op: Op, atoms: Sequence[Atom], flavour: Atom | None) -> Atom:
        """Keeps track of how large an integer can be. That settles tests of a counter, and spares checks."""
        trace = self.trace
        ends = [bounds_of(trace, atom) for atom in atoms]
        if op in _ORDERS and len(answers := {_ORDERS[op](a, b) for a, b in itertools.product(*ends)}) == 1:
            return Literal(answers.pop(), DType.BOOL)
        if op in (Op.EQ, Op.NE) and (ends[0][1] < ends[1][0] or ends[1][1] < ends[0][0]):
            return Literal(op is Op.NE, DType.BOOL)
        if op is Op.MOD and isinstance(divisor := atoms[1], Literal) and divisor.value > 0:
            remainder = trace.integers.remainder(atoms[0], int(divisor.value))
            if remainder is not None:
                return Literal(remainder, divisor.dtype)
        result = self.op(op, *atoms)
        if result.dtype is DType.INT64 and (op is not Op.MUL or max(map(abs, sum(ends, ()))) < 2**32):
            trace.integers.note(result, op, *atoms)
        if op is Op.MOD and ends[1][0] > 0:
            trace.bounds[result] = (0, ends[1][1] - 1)
        if op is Op.FLOOR_DIV and ends[1][0] > 0:
            quotients = [a // b for a, b in itertools.product(*ends)]
            trace.bounds[result] = (min(quotients), max(quotients))
        if op in _ON_BOUNDS:
            corners = [_ON_BOUNDS[op](a, b) for a, b in itertools.product(*ends)]
            if max(map(abs, corners)) <= min(LARGEST_INT, bounds_of(trace, result)[1]):
                trace.bounds[result] = (min(corners), max(corners))
            elif flavour is not None and (op is Op.MUL or min(max(map(abs, e)) for e in ends) > _SMALL_STEP):
                real = self.op(op, *(cast(trace, atom, DType.FLOAT64) for atom in atoms))
                self.check_size(real, LARGEST_INT, flavour)
        return result
