"""What a plan invokes for the derivative of a library call: its rule, on the arrays of that moment."""

import functools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from stencilgen.derivatives.library import (
    elementwise,
    filters,
    interpolation,
    matrices,
    products,
    statistics,
    transforms,
)
from stencilgen.derivatives.library.jacobians import Call, Jacobian, Map, NoRuleError
from stencilgen.ir.modes import Device
from stencilgen.programs.capture.handlers.invocations import ArraySpec, Invocation, NumberSpec
from stencilgen.programs.capture.handlers.library_calls import home_of
from stencilgen.runtime import cuda

_RULES = elementwise.RULES | filters.RULES | interpolation.RULES | matrices.RULES
_RULES |= products.RULES | statistics.RULES | transforms.RULES
"""By a function's name, which its module precedes where several have other functions of that name."""


@dataclass(frozen=True)
class Derivative:
    """Takes the sources of a call and a change of that in `place`, and gives the change of the result.

    If it `is_transposed`, it goes from the result to that source.
    """

    invocation: Invocation
    place: int
    is_transposed: bool

    def __call__(self, sources: list[Any], targets: list[Any]) -> None:
        (*given, change), (target,) = sources, targets
        number, unit = _operand_at(self.invocation, self.place)
        with np.errstate(all="ignore"):
            call, jacobian = _linearised(self.invocation, self.invocation.operands(given), number)
            if self.is_transposed:
                found = jacobian.transposed(change.reshape(call.result_shape))
            else:
                found = (jacobian.apply or call.again)(
                    call.xp.asarray(change * unit if unit != 1 else change)
                )
        _store(call.xp.asarray(found / unit if self.is_transposed and unit != 1 else found), target)


@dataclass(frozen=True)
class Transpose:
    """The transpose of a call that is linear in the array in `place`. It takes the result's seed there."""

    invocation: Invocation
    place: int

    def __call__(self, sources: list[Any], targets: list[Any]) -> None:
        given, seed = list(sources), sources[self.place]
        given[self.place] = targets[0]  # only its shape and type are read
        Derivative(self.invocation, self.place, True)([*given, seed], targets)


@functools.lru_cache(maxsize=256)
def is_linear(invocation: Invocation, place: int) -> bool:
    """Whether a call is linear in a source, which is then an array. Raises if it has no rule for that."""
    number, _ = _operand_at(invocation, place)
    first, *others = (each.dtype.kind in "fc" for each in invocation.results)
    if not first or any(others):
        raise NoRuleError
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            call, jacobian = _linearised(invocation, invocation.samples(), number)
            jacobian.transposed(call.xp.ones(call.result_shape, invocation.results[0].dtype))
    except (TypeError, ValueError):  # the rule lacks a parameter, or a form of one
        raise NoRuleError("for these arguments") from None
    return jacobian.apply is None and type(invocation.specs[number]) is ArraySpec


def _operand_at(invocation: Invocation, place: int) -> tuple[int, complex]:
    """The operand that a source belongs to, and 1j if that is a number's imaginary part, or else 1."""
    parts = ([1, 1j] if type(each) is NumberSpec and each.is_complex else [1] for each in invocation.specs)
    return [(number, unit) for number, units in enumerate(parts) for unit in units][place]


def _linearised(invocation: Invocation, operands: list[Any], number: int) -> tuple[Call, Jacobian]:
    function, result = invocation.function, invocation.results[0]
    name, home = function.__name__.removeprefix("cupy_"), home_of(function) or "operator"
    if (rule := _RULES.get(f"{home}.{name}", _RULES.get(name))) is None:
        raise NoRuleError
    xp = cuda.cupy() if result.device is Device.GPU else np
    operands[number] = varied = xp.asarray(operands[number]).view()  # which is now no other operand
    arguments, keywords = invocation.bound(operands)
    given, path = [*arguments, *keywords.values()], None
    for place, each in enumerate(given):
        if (found := _path_in(each, varied)) and _shape_of(each):  # the function makes one array of them
            path, given[place] = found, (whole := _stacked(xp, each))
    argument = whole if path else varied

    def bound(value: Any) -> tuple[list[Any], dict[str, Any]]:
        values = [value if each is argument else each for each in given]
        return values[: len(arguments)], dict(zip(keywords, values[len(arguments) :], strict=True))

    def again(value: Any) -> Any:
        positional, named = bound(value)
        return function(*positional, **named)

    call, (positional, named) = Call(function, name, home, xp, argument, result.shape, again), bound(argument)
    jacobian = rule(call, *positional, **named)
    return call, _of_item(call, jacobian, path) if path else jacobian


def _path_in(value: Any, item: Any) -> tuple[int, ...] | None:
    """The indices of an item in nested lists and tuples."""
    for place, each in enumerate(value) if type(value) in (list, tuple) else ():
        if (rest := () if each is item else _path_in(each, item)) is not None:
            return place, *rest
    return None


def _shape_of(value: Any) -> tuple[int, ...] | None:
    """That of the array which nested lists would make, if they are regular."""
    if type(value) not in (list, tuple):
        return tuple(np.shape(value))
    inner, *others = {_shape_of(each) for each in value} or {()}
    return None if inner is None or others else (len(value), *inner)


def _stacked(xp: Any, value: Any) -> Any:
    return (
        xp.stack([_stacked(xp, each) for each in value])
        if type(value) in (list, tuple)
        else xp.asarray(value)
    )


def _of_item(call: Call, whole: Jacobian, path: tuple[int, ...]) -> Jacobian:
    apply: Map = whole.apply or call.again

    def of_change(change: Any) -> Any:
        changes = call.xp.zeros_like(call.varied)
        changes[path] = change
        return apply(changes)

    return Jacobian(lambda seed: whole.transposed(seed).reshape(call.varied.shape)[path], of_change)


def _store(values: Any, target: Any) -> None:
    target[...] = (values if target.dtype.kind == "c" else values.real).reshape(target.shape)
