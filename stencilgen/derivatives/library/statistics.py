"""Rules for sorting and random draws, and for the statistics and norms that a plan leaves to the library."""

import math
from typing import Any

import numpy as np

from stencilgen.derivatives.library.jacobians import (
    Call,
    Jacobian,
    Rule,
    Shape,
    gathered,
    on_axis,
    other_factors,
    require,
    weighted,
)
from stencilgen.derivatives.library.products import conjugate_transpose


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim) if axis is None else (each % a.ndim for each in np.atleast_1d(axis).tolist()))


def _kept(a: Any, axis: Any) -> Shape:
    """The result's shape with `keepdims`."""
    return tuple(1 if n in _axes(a, axis) else size for n, size in enumerate(a.shape))


def _sort(call: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Jacobian:
    call.which(a)
    order = call.xp.argsort(a, axis=axis, kind="stable")
    return gathered(call.xp, a.shape, [(call.xp.take_along_axis(call.places(), order, axis), 1)])


def _quantile(
    call: Call, a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Jacobian:
    """On the numbers 0, 1, 2 and so on, the function shows between which ranks it interpolates."""
    call.which(a)
    xp, axes = call.xp, _axes(a, axis)
    count = math.prod(a.shape[each] for each in axes)
    places = xp.moveaxis(call.places(), axes, range(len(axes))).reshape(count, -1)
    ordered = xp.take_along_axis(places, xp.argsort(a.ravel()[places], axis=0, kind="stable"), 0)
    ranks = (count - 1) / 2 if q is None else call.function(np.arange(count, dtype=float), q, method=method)
    low, share = (xp.asarray(each) for each in np.divmod(np.ravel(ranks), 1))
    ends = (ordered[xp.minimum(low.astype(int) + n, count - 1)] for n in (0, 1))
    return gathered(xp, a.shape, list(zip(ends, (1 - share[:, None], share[:, None]), strict=True)))


def _median(call: Call, a: Any, axis: Any = None, *, keepdims: bool = False) -> Jacobian:
    return _quantile(call, a, None, axis)


def _reduction(call: Call, a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Jacobian:
    call.which(a)
    xp, kept, name = call.xp, _kept(a, axis), call.name.removeprefix("nan")
    counts = ~xp.isnan(a) | (name == call.name)
    if name in ("min", "max"):
        counts = a == call.result.reshape(kept)
    count = counts.sum(axis=axis, keepdims=True)
    if name in ("var", "std"):
        deviations = a - xp.where(counts, a, 0).sum(axis=axis, keepdims=True) / count
        slopes = deviations.conj() * (2 if name == "var" else 1 / call.result.reshape(kept)) / (count - ddof)
        counts = counts & (deviations != 0)
    else:
        slopes = other_factors(xp, a, axis) if name == "prod" else 1 if name == "sum" else 1 / count
    return weighted(call, xp.where(counts, slopes, 0), kept)


def _average(
    call: Call, a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False
) -> Jacobian:
    place, a = call.which(a, weights), np.asarray(a)
    weights, kept = np.ones(a.shape) if weights is None else np.asarray(weights), _kept(a, axis)
    if weights.shape != a.shape:
        require(weights.ndim == 1, "weights along several axes")
        weights = on_axis(np, _axes(a, axis)[0], a.ndim, weights)
    total = np.broadcast_to(weights, a.shape).sum(axis=axis, keepdims=True)
    if place == 0:
        return weighted(call, weights / total, kept).linear()
    return weighted(call, (a - call.result.reshape(kept)) / total, kept, weights.shape)


def _norm(call: Call, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Jacobian:
    call.which(x)
    xp, axes, kept = call.xp, _axes(x, axis), _kept(x, axis)
    result, signs = call.result.reshape(kept), xp.where(x == 0, 0, x.conj() / abs(x))
    if ord in (None, "fro", "f") or (len(axes) == 1 and math.isfinite(ord)):
        power = 2 if ord in (None, "fro", "f") else ord
        return weighted(
            call, xp.where(x == 0, 0, signs * (abs(x) / result) ** (power - 1) * bool(power)), kept
        )
    if ord in ("nuc", 2, -2):
        left, _, right = xp.linalg.svd(xp.moveaxis(x, axes, (-2, -1)), full_matrices=False)
        chosen = {"nuc": slice(None), 2: slice(1), -2: slice(-1, None)}[ord]
        return weighted(
            call, xp.moveaxis((left[..., chosen] @ right[..., chosen, :]).conj(), (-2, -1), axes), kept
        )
    sizes = abs(x).sum(axis=axes[math.isinf(ord)], keepdims=True) if len(axes) == 2 else abs(x)
    is_extreme = sizes == (xp.max if ord > 0 else xp.min)(sizes, axis=axes, keepdims=True)
    return weighted(call, signs * is_extreme / is_extreme.sum(axis=axes, keepdims=True), kept)


def _covariance(
    call: Call, m: Any, y: Any = None, *, rowvar: bool = True, bias: bool = False, ddof: Any = None
) -> Jacobian:
    place, parts = call.which(m, y), [np.asarray(each) for each in (m, y) if each is not None]
    require(not any(map(np.iscomplexobj, parts)), "complex values")
    require(rowvar or all(each.ndim == 1 or len(each) > 1 for each in parts), "a single observation")
    is_turned = not rowvar and call.varied.ndim == 2
    rows = [np.atleast_2d(each if rowvar else each.T) for each in parts]
    own = slice(len(rows[0]), None) if place else slice(len(rows[0]))
    centred = (stacked := np.vstack(rows)) - stacked.mean(axis=1, keepdims=True)
    is_scaled, size = call.name == "corrcoef", len(centred)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    scale = 1 / lengths if is_scaled else (centred.shape[1] - (not bias if ddof is None else ddof)) ** -0.5
    units = centred * scale

    def of_units(changes: Any) -> Any:
        """What centring and scaling make of changes. It is its own transpose."""
        changes = scale * (changes - changes.mean(axis=1, keepdims=True))
        return changes - is_scaled * units * (units * changes).sum(axis=1, keepdims=True)

    def apply(change: Any) -> Any:
        changes = np.zeros_like(units)
        changes[own] = change.T if is_turned else change
        return (half := of_units(changes) @ units.T) + half.T

    def transposed(seed: Any) -> Any:
        share = of_units(((square := seed.reshape(size, size)) + conjugate_transpose(square)) @ units)[own]
        return share.T if is_turned else share

    return Jacobian(transposed, apply)


def _unwrap(call: Call, p: Any, discont: Any = None, axis: int = -1, *, period: Any = None) -> Jacobian:
    call.which(p)
    return weighted(call, 1)


def _scaled_draw(call: Call, state: Any, *arguments: Any, size: Any = None, **named: Any) -> Jacobian:
    """From the same state, the generator gives the draw that these parameters have shifted and scaled."""
    defaults = _DRAWS[call.name]
    given = defaults | dict(zip([*defaults, "size"], arguments, strict=False)) | named
    place = call.which(*(given[name] for name in defaults))
    standard = call.function(state, **defaults, size=call.result_shape)[0]
    if call.name == "uniform":
        return weighted(call, standard if place else 1 - standard)
    if call.name == "lognormal":
        return weighted(call, call.result[0] * (np.log(standard) if place else 1))
    return weighted(call, standard if place == len(defaults) - 1 else 1)


_DRAWS = {
    "normal": {"loc": 0.0, "scale": 1.0},
    "lognormal": {"mean": 0.0, "sigma": 1.0},
    "uniform": {"low": 0.0, "high": 1.0},
    "exponential": {"scale": 1.0},
}
RULES: dict[str, Rule] = {
    **dict.fromkeys(("nansum", "nanmean", "nanmin", "nanmax", "nanstd", "prod", "var", "std"), _reduction),
    **dict.fromkeys(_DRAWS, _scaled_draw),
    "sort": _sort,
    "median": _median,
    "percentile": _quantile,
    "quantile": _quantile,
    "average": _average,
    "norm": _norm,
    "cov": _covariance,
    "corrcoef": _covariance,
    "unwrap": _unwrap,
}
