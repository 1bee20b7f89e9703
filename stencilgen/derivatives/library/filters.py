"""Rules for convolutions, and for the filters of `scipy.ndimage`."""

import functools
import importlib
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.derivatives.library.jacobians import (
    Call,
    Jacobian,
    Rule,
    Shape,
    extended,
    gathered,
    on_axis,
    require,
)

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
"""For those of `scipy.signal`, the modes of `scipy.ndimage`. The others reflect."""


def _extension(xp: Any, shape: Shape, spans: Sequence[range], mode: Any) -> tuple[Jacobian, Any]:
    """The map that continues an image over these indices, and where it puts no zero for a constant."""
    places, is_inside = xp.zeros((), int), xp.ones((), bool)
    for axis, (size, span, own) in enumerate(zip(shape, spans, _each(mode, len(shape)), strict=True)):
        line = on_axis(xp, axis, len(shape), xp.arange(span.start, span.stop))
        indices, exists = extended(xp, line, size, own)
        places, is_inside = places * size + indices, is_inside & exists
    return gathered(xp, shape, [(places, is_inside)]), is_inside


def _each(setting: Any, rank: int) -> list[Any]:
    return list(np.broadcast_to(setting, rank).tolist())


def _convolution(
    call: Call,
    place: int,
    image: Any,
    kernel: Any,
    starts: Sequence[int],
    mode: Any = "constant",
    fill: Any = 0,
) -> Jacobian:
    """That of `result[i] = sum(kernel[j] * image[i + start - j])`. A correlation flips the kernel first."""
    xp, is_correlation = call.xp, "correlate" in call.name
    convolve = importlib.import_module("scipy.signal").convolve if "scipy" in call.home else xp.convolve
    kernel = xp.flip(kernel).conj() if is_correlation else kernel
    sizes = zip(starts, kernel.shape, call.result_shape, strict=True)
    extension, is_inside = _extension(
        xp, image.shape, [range(at - m + 1, at + n) for at, m, n in sizes], mode
    )

    def of_kernel(seed: Any) -> Any:
        share = convolve(xp.where(is_inside, extension.of(image), fill).conj(), xp.flip(seed), "valid")
        return share.conj() if is_correlation else xp.flip(share)

    def of_image(seed: Any) -> Any:
        return extension.transposed(convolve(seed, xp.flip(kernel).conj(), "full"))

    if place or not fill:
        return Jacobian(of_kernel if place else of_image)
    return Jacobian(of_image, lambda change: convolve(extension.of(change), kernel, "valid"))


def _signals(
    call: Call,
    a: Any,
    v: Any,
    /,
    mode: str | None = None,
    boundary: str = "fill",
    fillvalue: Any = 0,
    *,
    method: str = "auto",
) -> Jacobian:
    """The result is the middle of the full convolution."""
    place, image, kernel = call.which(a, v), call.xp.asarray(a), call.xp.asarray(v)
    require(image.ndim == kernel.ndim == len(call.result_shape) > 0, "a number")
    is_turned = call.name == "correlate" and "scipy" not in call.home and image.size < kernel.size
    rounds_up = is_turned or call.name == "correlate2d"
    sizes = zip(image.shape, kernel.shape, call.result_shape, strict=True)
    starts = [(n + m - 1 - size + rounds_up) // 2 for n, m, size in sizes]
    if (call.name, mode) == (
        "correlate2d",
        "valid",
    ) and image.size < kernel.size:  # SciPy conjugates the other
        require(not any(map(np.iscomplexobj, (image, kernel))), "complex values with the larger one second")
    if mode == "valid" or not call.name.endswith("2d"):
        return _convolution(call, place, image, kernel, starts)
    return _convolution(call, place, image, kernel, starts, _BOUNDARIES.get(boundary, "reflect"), fillvalue)


def _settings(call: Call, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments of one of `ndimage`'s filters by their names, with the defaults."""
    bound = inspect.signature(call.function).bind(*arguments, **keywords)
    bound.apply_defaults()
    require(bound.arguments["output"] is None and bound.arguments.get("axes") is None, "`output` or `axes`")
    return dict(bound.arguments)


def _per_axis(call: Call, settings: dict[str, Any], value: Any, elsewhere: int) -> list[Any]:
    """A setting for each axis, which a filter in one dimension has only for its own."""
    rank = len(call.result_shape)
    if not call.name.endswith("1d"):
        return _each(value, rank)
    return [value if axis == settings["axis"] % rank else elsewhere for axis in range(rank)]


def _with_weights(call: Call, *arguments: Any, **keywords: Any) -> Jacobian:
    settings = _settings(call, arguments, keywords)
    image, kernel = (np.asarray(settings[name]) for name in ("input", "weights"))
    if call.name.endswith("1d"):
        kernel = kernel.reshape(_per_axis(call, settings, kernel.size, 1))
    pairs = zip(kernel.shape, _per_axis(call, settings, settings["origin"], 0), strict=True)
    starts = [(m - 1) // 2 - at if "correlate" in call.name else m // 2 + at for m, at in pairs]
    place = call.which(settings["input"], settings["weights"])
    return _convolution(call, place, image, kernel, starts, settings["mode"], settings["cval"])


def _smoothing(call: Call, *arguments: Any, **keywords: Any) -> Jacobian:
    """A filter with weights of its own. Where it meets no edge, its transpose is its mirror image."""
    settings = _settings(call, arguments, keywords)
    call.which(image := settings.pop("input"))
    reach = settings.get("size", 1)
    if "sigma" in settings:
        reach = np.multiply(settings["sigma"], settings["truncate"]) + 1
        reach = reach if settings["radius"] is None else settings["radius"]
    radii = list(map(int, _per_axis(call, settings, reach, 0)))
    spans = [range(-radius, size + radius) for radius, size in zip(radii, image.shape, strict=True)]
    extension, _ = _extension(np, image.shape, spans, settings["mode"])
    apply = functools.partial(call.function, **settings | {"cval": 0.0})

    def transposed(seed: Any) -> Any:
        padded = np.pad(np.flip(seed), [(radius, radius) for radius in radii])
        return extension.transposed(np.flip(apply(padded, mode="constant")))

    return Jacobian(transposed, apply if settings["cval"] else None)


def _by_rank(call: Call, *arguments: Any, **keywords: Any) -> Jacobian:
    """On the ranks of the elements, the filter shows which it picks. A constant edge gets half a rank."""
    settings = _settings(call, arguments, keywords)
    call.which(image := settings.pop("input"))
    order = np.argsort(image, axis=None)
    ranks = np.empty(image.size)
    ranks[order] = range(image.size)
    edge = np.count_nonzero(image < settings["cval"]) - 0.5
    picked = call.function(ranks.reshape(image.shape), **settings | {"cval": edge})
    return gathered(np, image.shape, [(order[picked.astype(int)], picked != edge)])


RULES: dict[str, Rule] = {
    **dict.fromkeys(("convolve", "correlate", "convolve2d", "correlate2d", "fftconvolve"), _signals),
    **{
        f"scipy.ndimage.{name}{rank}": _with_weights
        for name in ("convolve", "correlate")
        for rank in ("", "1d")
    },
    **{f"{name}_filter{rank}": _smoothing for name in ("gaussian", "uniform") for rank in ("", "1d")},
    **dict.fromkeys(("laplace", "sobel"), _smoothing),
    **{f"{name}_filter": _by_rank for name in ("median", "minimum", "maximum")},
}
