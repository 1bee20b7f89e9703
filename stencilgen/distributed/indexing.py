"""Indexes a field by a mask or by arrays of integers, outside a plan."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from stencilgen.distributed.arithmetic import on_columns
from stencilgen.distributed.fields import DistributedField, is_plain, on_device
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.ir import build
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import I, J, K
from stencilgen.ir.types import DType, Op
from stencilgen.programs.distribution import keeps_columns

_ALL = slice(None)
Key = tuple[Any, ...]


def is_basic(part: object) -> bool:
    is_integer = isinstance(part, int | np.integer) and not isinstance(part, bool)
    return is_integer or part is None or part is ... or isinstance(part, slice)


def _is_mask(part: Any) -> bool:
    return getattr(part, "dtype", None) == bool and part.ndim >= 2  # noqa: E721


def _refuse() -> NoReturn:
    raise ArgumentTypeError(
        "a grid's field cannot take this index",
        hint="Give slices and integers, a mask over I and J, or ordinary arrays of integers for both. "
        "Arrays along later axes can be read.",
    )


def get_item(field: Any, key: Key) -> Any:
    """`field[key]`, where the key is not basic."""
    if _is_mask(key[0]):
        view, mask = _masked(field, key)
        return MaskedValues(view.copy(), mask.copy())
    if len(key) > K and all(isinstance(part, slice) for part in key[:K]):
        places = [n for n, part in enumerate(key) if isinstance(part, int | np.integer) or not is_basic(part)]
        if places[-1] - places[0] >= len(places) or any(isinstance(each, DistributedField) for each in key):
            _refuse()  # NumPy would put their axis first
        return on_columns(field[key[:K]], "take", operator.itemgetter((_ALL, _ALL, *key[K:])))
    points = Points(field, key)
    values = np.empty(points.shape, field.dtype)
    for chosen, own in points.field._from_all("take", points.own_values):
        values[points.owned_by(chosen)] = own
    return on_device(values, None, field._own.device)


def set_item(field: Any, key: Key, value: Any) -> None:
    if not _is_mask(key[0]):
        Points(field, key).update("put", operator.setitem, value)
        return
    view, mask = _masked(field, key)
    (whole,) = MaskedValues(view, mask).whole_operands([value])
    new = np.zeros_like(view)
    new[...] = whole
    view[...] = np.where(_over(mask, view), new, view)


def _masked(field: Any, key: Key) -> tuple[Any, Any]:
    """The view that the rest of a key takes, and its mask as a field."""
    mask, *rest = key
    if not all(map(is_basic, rest)) or not keeps_columns(field._view):
        _refuse()
    if mask.shape != field.shape[: mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit a field of shape {field.shape}")
    if not isinstance(mask, DistributedField):
        given, mask = mask, field._new(np.dtype(bool), mask.shape)
        mask[...] = given
    return field[(*[_ALL] * mask.ndim, *rest)], mask


def _over(mask: Any, data: Any) -> Any:
    return mask[(..., *[None] * (data.ndim - mask.ndim))]


class Points:
    """Points of a field, by arrays of indices for I and J that every rank has whole."""

    def __init__(self, field: Any, key: Key) -> None:
        are_ordinary = not any(isinstance(part, DistributedField | slice) for part in key[:K])
        if len(key) < K or not are_ordinary or not all(map(is_basic, key[K:])):
            _refuse()
        self.field = field[(_ALL, _ALL, *key[K:])]
        indices = np.broadcast_arrays(*(on_device(part, None, Device.CPU) for part in key[:K]))
        if any(index.dtype.kind not in "iu" for index in indices) or not keeps_columns(self.field._view):
            _refuse()
        for axis, (index, size) in enumerate(zip(indices, field.shape, strict=False)):
            if (strays := index[(index < -size) | (index >= size)]).size:
                raise IndexError(f"index {strays[0]} is out of bounds for axis {axis} with size {size}")
        self._indices = [indices[n].astype(np.int64) % field.shape[n] for n in (I, J)]
        self.shape = *indices[0].shape, *self.field.shape[K:]

    def owned_by(self, chosen: list[range]) -> Any:
        """Which of the points lie in this part of the field."""
        i, j = ((chosen[n].start <= self._indices[n]) & (self._indices[n] < chosen[n].stop) for n in (I, J))
        return i & j

    def _key_in(self, chosen: list[range]) -> Key:
        owned, device = self.owned_by(chosen), self.field._own.device
        return tuple(on_device(self._indices[n][owned] - chosen[n].start, None, device) for n in (I, J))

    def own_values(self, part: Any, chosen: list[range]) -> Any:
        return part[self._key_in(chosen)]

    def update(self, name: str, write: Callable[[Any, Key, Any], None], value: Any) -> None:
        """Has each rank call `write(array, key, values)` for the points that it owns."""
        field = self.field
        values = np.broadcast_to(
            on_device(value, field.dtype if name == "put" else None, Device.CPU), self.shape
        )
        field._layout.check_owned(field._view)
        chosen = field._layout.selection(field._own.communicator.rank, field._view)

        def write_own(part: Any) -> None:
            write(
                part, self._key_in(chosen), on_device(values[self.owned_by(chosen)], None, field._own.device)
            )

        field._fill(name, [], write_own)


class MaskedValues(np.lib.mixins.NDArrayOperatorsMixin):
    """What a mask picks from a field. It stays in place: arithmetic runs on all of `data`."""

    def __init__(self, data: Any, mask: Any) -> None:
        self.data, self.mask, self.dtype = data, mask, data.dtype

    def __repr__(self) -> str:
        return f"<what a mask picks from {self.data!r}>"

    def __len__(self) -> int:
        return int(self.mask.sum())

    @property
    def size(self) -> int:
        return len(self) * int(self.data.size // self.mask.size)

    def whole_operands(self, operands: Any) -> list[Any]:
        """The operands with all their elements, if they line up with these values."""
        for each in operands:
            if isinstance(each, MaskedValues):
                is_like = (each.mask.shape, each.data.ndim) == (self.mask.shape, self.data.ndim)
                if not is_like or (each.mask is not self.mask and (each.mask != self.mask).any()):
                    raise ArgumentError("on a grid, values can be combined only if one mask has picked them")
            elif not is_plain(each) and len(getattr(each, "shape", ())) > self.data.ndim - self.mask.ndim:
                raise ArgumentError("on a grid, what a mask picks cannot be combined with an array")
        return [each.data if isinstance(each, MaskedValues) else each for each in operands]

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Any:
        if method != "__call__" or ufunc.nout > 1 or (out and not isinstance(out[0], MaskedValues)):
            return NotImplemented
        with np.errstate(all="ignore"):  # of the elements that the mask leaves out
            data = ufunc(*self.whole_operands(operands), out=out and out[0].data)
        return out[0] if out else MaskedValues(data, self.mask)

    def _reduce(self, op: Op, method: str) -> Any:
        if op is not Op.ADD and not len(self):
            raise ArgumentError("a mask has picked nothing to reduce")
        dtype = DType.of(self.dtype)
        assert dtype is not None
        neutral = self.dtype.type(build.neutral(op, dtype).value)
        return getattr(np.where(_over(self.mask, self.data), self.data, neutral), method)()

    def sum(self) -> Any:
        return self._reduce(Op.ADD, "sum")

    def min(self) -> Any:
        return self._reduce(Op.MIN, "min")

    def max(self) -> Any:
        return self._reduce(Op.MAX, "max")

    def mean(self) -> Any:
        return self.sum() / self.size

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.sum, np.min, np.max, np.mean) and len(args) == 1 and not kwargs:
            return getattr(self, function.__name__)()
        return self.__array__()

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentTypeError(
            "what a mask picks from a grid's field is no array, since each rank holds only a part of it",
            hint="Reduce it, store it through the same mask, or apply the mask to what `gather()` gives.",
        )

    __bool__ = __array__
