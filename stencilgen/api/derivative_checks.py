"""Checks a function's tangent by central differences, and its adjoint by the dot-product identity."""

import copy
import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stencilgen.api.derivatives import jvp, vjp
from stencilgen.errors import ArgumentError
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.memory import is_plain_array

_DIRECTIONS = 3
"""Their median counts, since one may step across a kink."""


def check_derivatives(
    function: Callable[..., Any],
    args: Sequence[Any],
    argnums: int | Sequence[int] | None,
    step: float | None,
    rtol: float | None,
    seed: int,
) -> str:
    """Says what is wrong, if anything is."""
    if argnums is None:
        argnums = [place for place, each in enumerate(args) if _floats(each)]
    places = [argnums] if isinstance(argnums, int) else list(argnums)
    if not places:
        raise ArgumentError("no argument holds a float", hint="Give the arguments of a call.")
    result, pull_back = vjp(function, *_copied(args), argnums=places)
    places = [place % len(args) for place in places]
    varied, numbers = [args[place] for place in places], np.random.default_rng(seed)
    epsilon = max(float(np.finfo(_on_host(each).dtype).eps) for each in _floats([varied, result]))
    step = epsilon**0.4 if step is None else step
    rtol = 10 * epsilon ** (1 / 3) if rtol is None else rtol

    def noise(like: Any) -> Any:
        values = _on_host(like)
        size = float(np.abs(values[np.isfinite(values)]).mean()) if np.isfinite(values).any() else 0.0
        return _like(like, (size or 1.0) * numbers.standard_normal(values.shape))

    weights = _mapped(noise, result, keeps=False)
    adjoints, gaps = pull_back(weights), []
    for _ in range(_DIRECTIONS):
        changes = dict(zip(places, _mapped(noise, varied, keeps=False), strict=True))
        _, tangent = jvp(function, _copied(args), [changes.get(place) for place in range(len(args))])
        forward, size = _product(weights, tangent)
        backward, other_size = _product(adjoints, list(changes.values()))
        if not abs(forward - backward) <= 1e4 * epsilon * (size + other_size):
            return f"the adjoint is not the tangent's transpose: the products are {backward} and {forward}"
        below, above = (_result_at(function, args, changes, each) for each in (-step, step))
        slopes = _hosted(tangent)
        error = _norm((b - a) / (2 * step) - slope for a, b, slope in zip(below, above, slopes, strict=True))
        rounding = 10 * epsilon * _norm(above) / step
        # At a minimum the tangent is zero, and the slope one step away gives the scale.
        bend = _norm(a + b - 2 * c for a, b, c in zip(below, above, _hosted(result), strict=True)) / step
        gaps.append(max(error - rounding, 0.0) / (max(_norm(slopes), bend) or rounding or 1.0))
    if not (gap := statistics.median(np.nan_to_num(gaps, nan=math.inf))) <= rtol:
        return (
            f"the tangent differs from central differences by {gap:.2g} of its size, at the step {step:.2g}"
        )
    return ""


def _result_at(
    function: Callable[..., Any], args: Sequence[Any], changes: dict[int, Any], step: float
) -> list[Any]:
    """The floats in the result of a plain call, with the arguments moved by a step."""
    moved = _copied(args)
    for place, change in changes.items():
        moved[place] = _moved(moved[place], iter(_floats(change)), step)
    return _hosted(function(*moved))


def _moved(value: Any, changes: Iterator[Any], step: float) -> Any:
    return _mapped(lambda leaf: _like(leaf, _on_host(leaf) + step * _on_host(next(changes))), value)


def _copied(args: Sequence[Any]) -> list[Any]:
    return copy.deepcopy(list(args))


def _is_float(value: Any) -> bool:
    return isinstance(value, float | np.floating) or (is_plain_array(value) and value.dtype.kind == "f")


def _mapped(change: Callable[[Any], Any], value: Any, keeps: bool = True) -> Any:
    """A copy of a structure with each float changed. Other leaves become None, unless it `keeps` them."""
    if _is_float(value):
        return change(value)
    if type(value) is dict:
        return {key: _mapped(change, each, keeps) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([_mapped(change, each, keeps) for each in value])
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value if keeps else None
    made = copy.copy(value)
    for field in dataclasses.fields(value):
        object.__setattr__(made, field.name, _mapped(change, getattr(value, field.name), keeps))
    return made


def _floats(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, value)
    return found


def _on_host(leaf: Any) -> Any:
    return leaf.get() if hasattr(leaf, "get") else np.asarray(leaf)


def _hosted(value: Any) -> list[Any]:
    return [np.array(_on_host(each), np.float64) for each in _floats(value)]


def _like(leaf: Any, values: Any) -> Any:
    """Values with the type, the layout and the device of a leaf."""
    if not is_plain_array(leaf):
        return type(leaf)(values)
    module = np if isinstance(leaf, np.ndarray) else cuda.cupy()
    made = module.empty_like(leaf)
    made[...] = module.asarray(values)
    return made


def _product(first: Any, second: Any) -> tuple[float, float]:
    """The dot product of two structures, and the sum of its terms' sizes."""
    terms = [a * b for a, b in zip(_hosted(first), _hosted(second), strict=True)]
    return float(sum(each.sum() for each in terms)), float(sum(abs(each).sum() for each in terms))


def _norm(arrays: Any) -> float:
    return math.sqrt(sum(float((each * each).sum()) for each in arrays))
