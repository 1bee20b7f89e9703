"""NumPy's functions that reach across a grid's ranks, written in slices, arithmetic and sums.

A field calls them outside a plan, and a capture inlines them as it does a user's function. So they must keep
to what both can do, and each has one meaning.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stencilgen.errors import ArgumentError
from stencilgen.programs.distribution import DistributedArray

_PADDINGS = ("constant", "edge", "wrap", "reflect", "symmetric")
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _axis(axis: Any, rank: int) -> Any:
    if not -rank <= axis < rank:
        raise ArgumentError(f"the axis {axis} is out of bounds for a field of {rank} dimensions")
    return axis % rank


def _cut(array: Any, axis: int, start: Any, stop: Any, step: Any = 1) -> Any:
    return array[(slice(None),) * axis + (slice(start, stop, step),)]


def _resized(field: Any, axis: int, size: int, dtype: Any) -> Any:
    """A new field that differs from this one along an axis."""
    return np.empty_like(field, dtype, shape=field.shape[:axis] + (size,) + field.shape[axis + 1 :])  # noqa: RUF005


def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    if axis is None:
        axis = tuple(range(f.ndim))
    axes = axis if isinstance(axis, (tuple, list)) else (axis,)
    if len(spacings) == 0:
        spacings = (1.0,)
    if len(spacings) == 1 and not getattr(spacings[0], "shape", ()):
        spacings = spacings * len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ArgumentError(
            "`gradient` takes one spacing or one for each axis, and an `edge_order` of 1 or 2"
        )
    if f.dtype not in (np.float32, np.float64):
        f = f.astype(float)
    slopes = [_slope(f, _axis(axes[n], f.ndim), spacings[n], edge_order) for n in range(len(axes))]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    """The slope of the parabola through each point and its neighbours."""
    size, has_coordinates = f.shape[axis], len(getattr(spacing, "shape", ())) > 0
    if size <= edge_order or (has_coordinates and spacing.shape != (size,)):
        raise ArgumentError(f"`gradient` has too few points along the axis {axis}, or other coordinates")
    slope = np.empty_like(f)
    if has_coordinates:
        widths = np.diff(spacing)[(slice(None),) + (None,) * (f.ndim - axis - 1)]
        left, right, ends = widths[:-1], widths[1:], (widths[:1], widths[-1:])
        chords = np.diff(f, axis=axis) / widths
        weighted = _cut(chords, axis, None, -1) * right + _cut(chords, axis, 1, None) * left
        _cut(slope, axis, 1, -1)[...] = weighted / (left + right)
    else:
        ends = spacing, spacing
        _cut(slope, axis, 1, -1)[...] = (_cut(f, axis, 2, None) - _cut(f, axis, None, -2)) / (2.0 * spacing)
    _end_slope(slope, f, axis, ends[0], edge_order)
    _end_slope(_cut(slope, axis, None, None, -1), _cut(f, axis, None, None, -1), axis, -ends[1], edge_order)
    return slope


def _end_slope(slope: Any, f: Any, axis: int, width: Any, edge_order: int) -> None:
    """Sets the first slope. A parabola's changes evenly, and a chord's is that at its middle."""
    end = _cut(slope, axis, 0, 1)
    if edge_order == 1:
        end[...] = (_cut(f, axis, 1, 2) - _cut(f, axis, 0, 1)) / width
    else:
        end[...] = 2.0 * (_cut(f, axis, 1, 2) - _cut(f, axis, 0, 1)) / width - _cut(slope, axis, 1, 2)


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    widths = _pairs(pad_width, array.ndim)
    if mode not in _PADDINGS or isinstance(constant_values, (tuple, list)):
        raise ArgumentError(f"on a grid, `pad` takes one constant, or one of the modes {_PADDINGS}")
    for axis in range(array.ndim):
        most = array.shape[axis] - (mode == "reflect")
        if min(widths[axis]) < 0 or (max(widths[axis]) > most and mode not in ("constant", "edge")):
            raise ArgumentError(f"on a grid, `pad` takes widths from 0 to {most} along the axis {axis}")
    inner = [slice(widths[n][0], widths[n][0] + array.shape[n]) for n in range(array.ndim)]
    padded = np.empty_like(array, shape=[inner[n].stop + widths[n][1] for n in range(array.ndim)])
    padded[tuple(inner)] = array
    for axis in range(array.ndim):
        # The axes before this one have their margins by now, and so give the corners.
        part = padded[(slice(None),) * (axis + 1) + tuple(inner[axis + 1 :])]
        size, before, after = array.shape[axis], widths[axis][0], widths[axis][1]
        _fill_margin(part, axis, before, size, mode, constant_values)
        _fill_margin(_cut(part, axis, None, None, -1), axis, after, size, mode, constant_values)
    return padded


def _pairs(widths: Any, rank: int) -> Any:
    """The widths before and after each axis."""
    if not isinstance(widths, (tuple, list)):
        widths = (widths,)
    if not isinstance(widths[0], (tuple, list)):
        widths = (widths,)
    if len(widths) not in (1, rank) or max([len(each) for each in widths]) > 2:
        raise ArgumentError(f"the widths of `pad` do not fit a field of {rank} dimensions")
    return [(widths[n % len(widths)][0], widths[n % len(widths)][-1]) for n in range(rank)]


def _fill_margin(padded: Any, axis: int, width: int, size: int, mode: str, constant: Any) -> None:
    """Fills the first `width` points along an axis, from the `size` points that follow."""
    if width == 0:
        return
    margin = _cut(padded, axis, 0, width)
    if mode == "constant":
        margin[...] = constant
    elif mode == "edge":
        margin[...] = _cut(padded, axis, width, width + 1)
    elif mode == "wrap":
        margin[...] = _cut(padded, axis, size, size + width)
    else:
        nearest = width + (mode == "reflect")
        margin[...] = _cut(padded, axis, nearest + width - 1, nearest - 1, -1)


def concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    fields: list[Any] = [each for each in arrays if isinstance(each, DistributedArray)]
    largest = fields[0]
    for field in fields:
        if field.size > largest.size:
            largest = field
    if axis is None:
        raise ArgumentError("on a grid, `concatenate` needs an `axis`")
    axis = _axis(axis, largest.ndim)
    parts = [np.asarray(each) if isinstance(each, (tuple, list)) else each for each in arrays]
    for part in parts:
        if part.ndim != largest.ndim or _cut(part, axis, 0, 0).shape != _cut(largest, axis, 0, 0).shape:
            raise ArgumentError(f"the shapes {part.shape} and {largest.shape} differ off the axis {axis}")
    dtype = np.result_type(*[each.dtype for each in parts])
    joined, start = _resized(largest, axis, sum([each.shape[axis] for each in parts]), dtype), 0
    for part in parts:
        _cut(joined, axis, start, start + part.shape[axis])[...] = part
        start += part.shape[axis]
    return joined


def stack(arrays: Any, /, axis: int = 0) -> Any:
    axis = _axis(axis, arrays[0].ndim + 1)
    if axis < 2 <= arrays[0].ndim:
        raise ArgumentError("`stack` would move a field's I and J from the front: give it a later `axis`")
    return np.concatenate([np.expand_dims(each, axis) for each in arrays], axis)


def _vstack(arrays: Any, /) -> Any:
    return np.concatenate([np.atleast_2d(each) for each in arrays], 0)


def _hstack(arrays: Any, /) -> Any:
    return np.concatenate(arrays, min(arrays[0].ndim - 1, 1))


def _dstack(arrays: Any, /) -> Any:
    return np.concatenate([np.atleast_3d(each) for each in arrays], 2)


def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    axis = _axis(axis, a.ndim)
    if n < 0:
        raise ArgumentError(f"the order of `diff` is {n}, and must not be negative")
    if n > 0 and (prepend is not None or append is not None):
        a = concatenate(_as_end(prepend, a, axis) + [a] + _as_end(append, a, axis), axis)  # noqa: RUF005
    for _ in tuple(range(n)):
        later, earlier = _cut(a, axis, 1, None), _cut(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _as_end(values: Any, field: Any, axis: int) -> list[Any]:
    """What `prepend` or `append` puts beside a field. A number fills one layer."""
    if values is None:
        return []
    if getattr(values, "shape", ()):
        return [values]
    layer = _resized(field, axis, 1, np.result_type(field.dtype, type(values)))
    layer[...] = values
    return [layer]


def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if axis is None or not isinstance(repeats, (int, np.integer)) or repeats < 1:
        raise ArgumentError("on a grid, `repeat` takes one positive count, and an `axis`")
    axis = _axis(axis, a.ndim)
    repeated = _resized(a, axis, a.shape[axis] * repeats, a.dtype)
    for first in tuple(range(repeats)):
        _cut(repeated, axis, first, None, repeats)[...] = a
    return repeated


def _tile(array: Any, /, reps: Any) -> Any:
    counts = tuple(reps) if isinstance(reps, (tuple, list)) else (reps,)
    if len(counts) > array.ndim or min(counts) < 1:
        raise ArgumentError("on a grid, `tile` takes positive counts, and adds no axis")
    tiled = array
    for axis in range(-len(counts), 0):
        if counts[axis] > 1:
            tiled = concatenate([tiled] * counts[axis], axis)
    return array.copy() if max(counts) == 1 else tiled


def dot(a: Any, b: Any, /) -> Any:
    """Of a vector with a field's last axis or a plane's first, or of an axis after I and J with a matrix."""
    if len(a.shape) == 1 and len(b.shape) == 2 and a.shape == b.shape[:1]:
        return _einsum("i,ij->j", a, b)
    is_vector = len(b.shape) == 1
    if not (is_vector or (len(b.shape) == 2 and len(a.shape) > 2)) or a.shape[-1:] != b.shape[:1]:
        raise ArgumentError(f"on a grid, there is no product of the shapes {a.shape} and {b.shape}")
    products = a * b if is_vector else a[..., None] * b
    return products.sum(axis=len(a.shape) - 1).astype(products.dtype)


def _einsum(subscripts: str, /, *given: Any, optimize: Any = False) -> Any:
    """Multiplies the operands over all their axes, with a field's first, and sums along those that go."""
    operands = [each if hasattr(each, "transpose") else np.asarray(each) for each in given]
    terms, result = _subscripts(subscripts, [each.ndim for each in operands])
    of_fields = [terms[n] for n in range(len(terms)) if isinstance(operands[n], DistributedArray)]
    letters: list[str] = []
    for letter in "".join(of_fields + terms):
        if letter not in letters:
            letters.append(letter)
    factors = [_along_letters(operands[n], terms[n], letters) for n in range(len(terms))]
    total = factors[0]
    for factor in factors[1:]:
        total = total * factor
    if len(result) == 0:
        return total.dtype.type(total.sum())
    if len(result) < len(letters):
        summed = tuple([n for n in range(len(letters)) if letters[n] not in result])
        total = total.sum(axis=summed).astype(total.dtype)
    return _along_letters(total, "".join([letter for letter in letters if letter in result]), result)


def _subscripts(text: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand of `einsum`, and of its result. Digits stand for the axes in `...`."""
    sides = text.replace(" ", "").split("->")
    given = sides[0].split(",")
    if len(sides) > 2 or len(given) != len(ranks):
        raise ArgumentError(f"the subscripts {text!r} do not fit {len(ranks)} operands")
    counts = [max(ranks[n] - len(given[n]) + 3, 0) * ("..." in given[n]) for n in range(len(ranks))]
    digits = "0123456789"[: max(counts)]
    terms = [given[n].replace("...", digits[len(digits) - counts[n] :]) for n in range(len(ranks))]
    used = "".join(terms)
    once = "".join([letter for letter in _LETTERS if len(used.split(letter)) == 2])
    result = sides[1].replace("...", digits) if len(sides) == 2 else digits + once
    unknown = [letter for letter in result if letter not in used]
    strays = [sign for sign in "".join(sides).replace("...", "") if sign not in _LETTERS + ","]
    if [len(each) for each in terms] != ranks or unknown or strays or [n for n in digits if n not in result]:
        raise ArgumentError(f"the subscripts {text!r} do not fit the operands")
    if [letter for term in [*terms, result] for letter in term if len(term.split(letter)) > 2]:
        raise ArgumentError("on a grid, `einsum` takes no diagonal: give each axis its own letter")
    return terms, result


def _along_letters(operand: Any, own: str, letters: Any) -> Any:
    """A view with an axis for each of the letters, of which it has its `own`."""
    moved = operand.transpose([n for letter in letters for n in range(len(own)) if own[n] == letter])
    return moved[tuple([slice(None) if letter in own else None for letter in letters])]


def running(ufunc: Any, field: Any, axis: int) -> Any:
    """The running sum or product along I or J. Each pass doubles the run of points that each one holds."""
    totals = field.astype(field.dtype if field.dtype in (np.float32, np.float64) else np.int64)
    for distance in [2**n for n in range(40) if 2**n < field.shape[axis]]:
        later = _cut(totals, axis, distance, None)
        later[...] = ufunc(later, _cut(totals, axis, None, -distance))
    return totals


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.gradient: gradient,
    np.pad: pad,
    np.concatenate: concatenate,
    np.stack: stack,
    np.vstack: _vstack,
    np.hstack: _hstack,
    np.dstack: _dstack,
    np.append: _append,
    np.diff: diff,
    np.repeat: repeat,
    np.tile: _tile,
    np.einsum: _einsum,
}
"""What stands for each of NumPy's functions, if it is given a field."""
