"""What a rule is given, what it gives, and the two sparse forms that most Jacobians have."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Map = Callable[[Any], Any]
Shape = tuple[int, ...]


class NoRuleError(Exception):
    """A rule does not cover a call. The message says for what, as in "for the mode 'wrap'"."""


class Jacobian(NamedTuple):
    """A linear map and its transpose, conjugate if it is complex. Each gives its elements in any shape.

    Without `apply`, the function is linear in the argument, and the transpose does not use its values.
    """

    transposed: Map
    apply: Map | None = None

    def of(self, change: Any) -> Any:
        assert self.apply
        return self.apply(change)

    def linear(self) -> "Jacobian":
        return Jacobian(self.transposed)


Rule = Callable[..., Jacobian]


@dataclass
class Call:
    """A call on real arrays. `again` makes it with something else for the argument that is `varied`."""

    function: Any
    name: str
    home: str
    xp: Any
    """NumPy or CuPy."""
    varied: Any
    result_shape: Shape
    again: Map

    @property
    def module(self) -> Any:
        return sys.modules[self.home]

    @functools.cached_property
    def result(self) -> Any:
        return self.again(self.varied)

    def which(self, *arguments: Any) -> int:
        """The place of the varied argument among these."""
        for place, each in enumerate(arguments):
            if each is self.varied:
                return place
        raise NoRuleError("by that argument")

    def places(self) -> Any:
        """The flat index of each element of the varied argument."""
        return self.xp.arange(self.varied.size).reshape(self.varied.shape)


def require(is_covered: object, what: str) -> None:
    if not is_covered:
        raise NoRuleError(f"for {what}")


def on_axis(xp: Any, axis: int, rank: int, values: Any) -> Any:
    """A line of values, shaped to broadcast along one axis of an array of this rank."""
    return xp.asarray(values).reshape(-1, *[1] * (rank - 1 - axis))


def summed_to(xp: Any, values: Any, shape: Shape) -> Any:
    """The transpose of broadcasting an array of this shape."""
    values = xp.broadcast_to(values, np.broadcast_shapes(values.shape, shape))
    sizes = (1,) * (values.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, size in enumerate(sizes) if size < values.shape[axis])
    return (values.sum(axis=axes) if axes else values).reshape(shape)


def weighted(call: Call, slopes: Any, kept: Shape | None = None, own: Shape | None = None) -> Jacobian:
    """Multiplies by slopes, and sums or broadcasts to the result. The result and the argument line up with
    the slopes in the shapes `kept` and `own`, which by default are theirs."""
    xp, slopes = call.xp, call.xp.asarray(slopes)
    after, before = call.result_shape if kept is None else kept, call.varied.shape if own is None else own
    return Jacobian(
        lambda seed: summed_to(xp, _times(xp, seed.reshape(after), slopes.conj()), before),
        lambda change: summed_to(xp, _times(xp, change.reshape(before), slopes), after),
    )


def gathered(xp: Any, shape: Shape, terms: Sequence[tuple[Any, Any]]) -> Jacobian:
    """Sums terms, which each take the elements at some flat indices, and multiply them by real weights."""

    def scattered(places: Any, shares: Any) -> Any:
        if shares.dtype.kind == "c":
            return scattered(places, shares.real) + 1j * scattered(places, shares.imag)
        return xp.bincount(places.ravel(), shares.ravel(), math.prod(shape)).reshape(shape)

    return Jacobian(
        lambda seed: sum(scattered(at, _times(xp, seed.reshape(at.shape), weight)) for at, weight in terms),
        lambda change: sum(_times(xp, change.ravel()[at], weight) for at, weight in terms),
    )


def extended(xp: Any, indices: Any, size: int, mode: str) -> tuple[Any, Any]:
    """Where indices beyond an axis lead in a mode of `scipy.ndimage`, and whether to any element at all."""
    mode = mode.removeprefix("grid-") if mode != "grid-mirror" else "reflect"
    if mode in ("constant", "nearest"):
        inside = xp.clip(indices, 0, size - 1)
        return inside, (inside == indices) | (mode == "nearest")
    period = {"wrap": size, "reflect": 2 * size, "mirror": max(2 * size - 2, 1)}[mode]
    indices = indices % period
    return xp.where(indices < size, indices, period - (mode == "reflect") - indices), True


def other_factors(xp: Any, factors: Any, axis: Any) -> Any:
    """For each factor, the product of the others along the axis. Some may be zero."""
    is_zero = factors == 0
    rest = xp.where(is_zero, 1, factors)
    has_others = is_zero.sum(axis=axis, keepdims=True) > is_zero
    return xp.where(has_others, 0, rest.prod(axis=axis, keepdims=True) / rest)


def _times(xp: Any, values: Any, slopes: Any) -> Any:
    """Zero times anything is zero, as in a stencil's adjoint."""
    return xp.where((values == 0) | (slopes == 0), 0, values * slopes)
