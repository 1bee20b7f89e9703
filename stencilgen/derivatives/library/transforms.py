"""Rules for the Fourier, cosine and sine transforms. Each transposes to one of its own family."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen.derivatives.library.jacobians import Call, Jacobian, Rule, Shape, on_axis, require

_OTHER_NORM = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}
_HALVED_ENDS = {("dct", 1): [0, -1], ("dct", 3): [0], ("dst", 3): [-1]}
"""The elements that an unscaled transform of each type counts once, where it counts the others twice."""


def _given(*spellings: Any) -> list[int] | None:
    return next((np.atleast_1d(each).tolist() for each in spellings if each is not None), None)


def _axes(call: Call, sizes: Sequence[int] | None, axes: Sequence[int] | None) -> tuple[int, ...]:
    rank = call.varied.ndim
    count = 1 if call.name.endswith("t") else len(sizes) if sizes else rank
    found = tuple(axis % rank for axis in (range(-count, 0) if axes is None else axes))
    require(len(set(found)) == len(found), "an axis that is named twice")
    return found


def _resized(xp: Any, array: Any, shape: Shape) -> Any:
    """Cropped or padded with zeros, at the end of each axis."""
    array = array[tuple(map(slice, shape))]
    widths = [(0, wanted - size) for wanted, size in zip(shape, array.shape, strict=True)]
    return array if array.shape == shape else xp.pad(array, widths)


def _fourier(
    call: Call,
    x: Any,
    /,
    n: Any = None,
    axis: Any = ...,
    norm: str | None = None,
    *,
    s: Any = None,
    shape: Any = None,
    axes: Any = ...,
    workers: Any = None,
    overwrite_x: bool = False,
) -> Jacobian:
    call.which(x)
    xp, name, sizes = call.xp, call.name, _given(n, s, shape)
    usual = (-2, -1) if name.endswith("2") else None
    along = _axes(call, sizes, _given(next(each for each in (axis, axes, usual) if each is not ...)))
    last, lengths = along[-1], [call.result_shape[each] for each in along]
    is_hermitian = "h" in name  # a real transform of the conjugate, the other way
    back = norm if is_hermitian else _OTHER_NORM[norm]
    if name.startswith(("r", "ih")):
        lengths[-1] = sizes[-1] if sizes and sizes[-1] > 0 else x.shape[last]

    def transposed(seed: Any) -> Any:
        if name.startswith(("ir", "h")):  # each wave number stands for its negative too, if that is another
            share = xp.fft.rfftn(seed, axes=along, norm=back)
            share[(*[slice(None)] * last, slice(1, (lengths[-1] + 1) // 2))] *= 2
            return share.conj() if is_hermitian else share
        other = xp.fft.fftn if name.startswith("if") else xp.fft.ifftn
        return other(seed.conj() if is_hermitian else seed, lengths, along, back)

    return Jacobian(lambda seed: _resized(xp, transposed(seed), x.shape))


def _packed(call: Call, x: Any, /, n: Any = None, axis: int = -1, *, overwrite_x: bool = False) -> Jacobian:
    """FFTPACK's real transforms, which keep the two parts of each wave side by side in a real array."""
    call.which(x)
    size, module = call.result_shape[axis], call.module
    counts = np.full(size, 2.0)
    counts[[0, 0 if size % 2 else -1]] = 1.0
    weights = on_axis(np, axis % x.ndim, x.ndim, counts / size)
    if call.name == "rfft":
        return Jacobian(lambda seed: _resized(np, module.irfft(seed / weights, axis=axis), x.shape))
    return Jacobian(lambda seed: _resized(np, module.rfft(seed, axis=axis) * weights, x.shape))


def _cosine(
    call: Call,
    x: Any,
    /,
    type: int = 2,
    n: Any = None,
    axis: Any = None,
    norm: str | None = None,
    *,
    s: Any = None,
    shape: Any = None,
    axes: Any = None,
    workers: Any = None,
    overwrite_x: bool = False,
) -> Jacobian:
    """Types 2 and 3 are each other's transposes, and 1 and 4 their own, but for the weights at the ends."""
    call.which(x)
    xp, name, other = call.xp, call.name, {2: 3, 3: 2}.get(type, type)
    along, family = _axes(call, _given(n, s, shape), _given(axis, axes)), name.removeprefix("i")[:3]
    own, opposite = (other, type) if name.startswith("i") else (type, other)

    def with_ends(values: Any, kind: int, factor: float) -> Any:
        for each in along if norm != "ortho" and (family, kind) in _HALVED_ENDS else ():
            weights = np.ones(values.shape[each], values.real.dtype)
            weights[_HALVED_ENDS[family, kind]] = factor
            values = values * on_axis(xp, each, x.ndim, weights)
        return values

    def transposed(seed: Any) -> Any:
        where = along if name.endswith("n") else along[0]
        share = call.function(with_ends(seed, opposite, 2.0), other, None, where, norm)
        return _resized(xp, with_ends(share, own, 0.5), x.shape)

    return Jacobian(transposed)


RULES: dict[str, Rule] = {
    **{f"{way}fft{rank}": _fourier for way in ("", "i", "r", "ir") for rank in ("", "2", "n")},
    **{f"{way}{kind}{rank}": _cosine for way in ("", "i") for kind in ("dct", "dst") for rank in ("", "n")},
    "hfft": _fourier,
    "ihfft": _fourier,
    "scipy.fftpack.rfft": _packed,
    "scipy.fftpack.irfft": _packed,
}
