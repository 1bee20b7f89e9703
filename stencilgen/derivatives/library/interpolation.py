"""Rules for interpolation, and for the trapezoidal rule."""

import importlib
import itertools
import math
from typing import Any

import numpy as np

from stencilgen.derivatives.library.jacobians import (
    Call,
    Jacobian,
    Rule,
    extended,
    gathered,
    require,
    summed_to,
    weighted,
)

_NEAREST_MARGIN = 12
"""The elements by which SciPy pads an image in the mode `nearest`, before it fits a spline."""


def _interp(
    call: Call, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Jacobian:
    place, lib = call.which(x, xp, fp), call.xp
    points, nodes, values = (lib.asarray(each) for each in (x, xp, fp))
    order = lib.arange(nodes.size)
    if period is not None:
        period, left, right = abs(period), None, None
        order = lib.argsort(nodes % period)
        order, points = lib.concatenate([order[-1:], order, order[:1]]), points % period
        nodes = (nodes[order] % period).astype(float)
        nodes[0], nodes[-1] = nodes[0] - period, nodes[-1] + period
    low = lib.clip(lib.searchsorted(nodes, points, "right") - 1, 0, max(order.size - 2, 0))
    high = lib.minimum(low + 1, order.size - 1)
    is_left, is_right, width = points < nodes[0], points > nodes[-1], nodes[high] - nodes[low]
    share = lib.where(width > 0, lib.clip((points - nodes[low]) / width, 0, 1), ~is_left)
    if place == 2:
        weight = ~((is_left & (left is not None)) | (is_right & (right is not None)))
    else:
        rise = values[order[high]] - values[order[low]]
        weight = lib.where(is_left | is_right | (width == 0), 0, rise / width)
    if place == 0:
        return weighted(call, weight)
    require(weight.dtype.kind != "c", "the nodes of complex values")
    weight = weight if place == 2 else -weight
    found = gathered(
        lib, call.varied.shape, [(order[low], weight * (1 - share)), (order[high], weight * share)]
    )
    return found.linear() if place == 2 and left is right is None else found


def _spline_weights(order: int, fraction: Any) -> list[Any]:
    """The B-splines that are not zero, so far past a knot, by de Boor's recurrence."""
    weights = [np.ones_like(fraction)]
    for degree in range(1, order + 1):
        pairs = enumerate(zip([0, *weights], [*weights, 0], strict=True))
        weights = [((fraction + degree - n) * a + (n + 1 - fraction) * b) / degree for n, (a, b) in pairs]
    return weights


def _map_coordinates(
    call: Call,
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Jacobian:
    place, image, points = call.which(input, coordinates), np.asarray(input), np.asarray(coordinates, float)
    is_fitted = prefilter and order > 1
    require(output is None and mode != "grid-constant", "`output`, or the mode 'grid-constant'")
    require(not is_fitted or mode not in ("reflect", "grid-mirror"), f"a spline in the mode {mode!r}")
    margin = _NEAREST_MARGIN if is_fitted and mode == "nearest" else 0
    edges = "mirror" if mode in ("constant", "wrap") else mode
    padding = np.pad(np.arange(image.size).reshape(image.shape), margin, "edge")
    shape, is_inside, taps = padding.shape, np.ones(points.shape[1:], bool), []
    for size, along in zip(shape, points + margin, strict=True):
        is_within = (along >= 0) & (along <= size - 1)
        is_inside &= is_within | (mode != "constant")
        along = np.where(is_within, along, along % max(size - 1, 1)) if mode == "wrap" else along
        first, fraction = np.divmod(np.nan_to_num(along) - (order - 1) / 2, 1)
        indices = [extended(np, first.astype(int) + n, size, edges)[0] for n in range(order + 1)]
        lower = _spline_weights(order - 1, fraction) if order else []
        slopes = [a - b for a, b in zip([0, *lower], [*lower, 0], strict=True)]
        taps.append(list(zip(indices, _spline_weights(order, fraction), slopes, strict=True)))

    def sampling(sloped: int | None) -> Jacobian:
        """Takes the spline's coefficients to its values, or to its slopes along one axis."""
        terms = []
        for corner in itertools.product(*taps):
            weight = math.prod(tap[2 if axis == sloped else 1] for axis, tap in enumerate(corner))
            terms.append((np.ravel_multi_index([tap[0] for tap in corner], shape), weight * is_inside))
        return gathered(np, shape, terms)

    def fitted(values: Any) -> Any:
        fit = importlib.import_module("scipy.ndimage").spline_filter
        return fit(values, order, np.result_type(values, float), mode) if is_fitted else values

    if place:
        coefficients = fitted(image.ravel()[padding])
        return weighted(call, np.stack([sampling(axis).of(coefficients) for axis in range(image.ndim)]))
    # The fit is symmetric, but that a mirror counts the inner elements twice.
    lines = (np.r_[1.0, np.full(size, 2.0)[2:], 1.0][:size] for size in shape)
    counts = math.prod(np.ix_(*lines)) if edges == "mirror" else 1
    padded, samples = gathered(np, image.shape, [(padding, 1)]), sampling(None)
    return Jacobian(
        lambda seed: padded.transposed(counts * fitted(samples.transposed(seed) / counts)),
        (lambda change: call.function(change, points, None, order, mode, 0.0, prefilter)) if cval else None,
    )


def _trapezoid(
    call: Call, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Jacobian:
    xp, place = call.xp, call.which(y, x, dx if x is None else None)
    heights = xp.moveaxis(xp.asarray(y), axis, -1)
    require(x is None or xp.ndim(x) in (1, heights.ndim), "an `x` with other dimensions than `y`")
    require(x is not None or not xp.ndim(dx), "an array of `dx`")
    nodes = None if x is None else xp.moveaxis(xp.asarray(x), axis if xp.ndim(x) > 1 else 0, -1)

    def at_nodes(shares: Any, sign: int) -> Any:
        """Each interval gives its share to its end, and with a sign to its start."""
        ends = [(0, 0)] * (shares.ndim - 1)
        return xp.pad(shares, [*ends, (1, 0)]) + sign * xp.pad(shares, [*ends, (0, 1)])

    def transposed(seed: Any) -> Any:
        if call.name == "trapezoid":
            seed = seed[..., None] * xp.ones(heights.shape[-1] - 1, seed.dtype)
        else:
            seed = xp.moveaxis(seed, axis, -1)[..., initial is not None :]
            seed = seed[..., ::-1].cumsum(axis=-1)[..., ::-1]
        if place == 0:
            widths = xp.asarray(dx) if nodes is None else xp.diff(nodes)
            return xp.moveaxis(
                summed_to(xp, at_nodes(0.5 * seed * widths.conj(), 1), heights.shape), -1, axis
            )
        shares = 0.5 * seed * (heights[..., 1:] + heights[..., :-1]).conj()
        if nodes is None:
            return shares.sum()
        return xp.moveaxis(
            summed_to(xp, at_nodes(shares, -1), nodes.shape), -1, axis if nodes.ndim > 1 else 0
        )

    return Jacobian(transposed)


RULES: dict[str, Rule] = {
    "interp": _interp,
    "map_coordinates": _map_coordinates,
    "trapezoid": _trapezoid,
    "cumulative_trapezoid": _trapezoid,
}
