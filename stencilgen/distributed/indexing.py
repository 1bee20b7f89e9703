"""Indexes a field by a mask or by arrays of integers, outside a plan."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from stencilgen.distributed.arithmetic import converted, on_columns
from stencilgen.distributed.fields import DistributedField, on_device
from stencilgen.distributed.masks import MaskedValues, MaskPlaces, over
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import I, J, K
from stencilgen.programs.distribution import keeps_columns

_ALL = slice(None)
Key = tuple[Any, ...]


def is_basic(part: object) -> bool:
    return _is_integer(part) or part is None or part is ... or isinstance(part, slice)


def _is_integer(part: object) -> bool:
    return isinstance(part, int | np.integer) and not isinstance(part, bool)


def _moves_its_axis(key: Key) -> bool:
    """Whether slices stand between a key's arrays and integers, so that NumPy puts their axis first."""
    places = [n for n, part in enumerate(key) if _is_integer(part) or not is_basic(part)]
    return places[-1] - places[0] >= len(places)


def _spelled_out(field: Any, key: Key) -> Key:
    """The key with slices for its ellipsis, and a mask for the places of one."""
    if isinstance(key[0], MaskPlaces):
        return key[0].mask, *key[1:]
    dots = [n for n, part in enumerate(key) if part is ...]
    if len(dots) != 1 or any(map(_is_mask, key)):
        return key
    count = field.ndim - sum(part is not None for part in key) + 1
    if count <= 0 and 0 < dots[0] < len(key) - 1:  # it still parts the arrays on its sides
        return key
    return *key[: dots[0]], *[_ALL] * count, *key[dots[0] + 1 :]


def _picks_layers(key: Key) -> bool:
    """Whether a key has just one array, and a slice for I or for J."""
    has_slice = len(key) < K or any(isinstance(part, slice) for part in key[:K])
    return has_slice and sum(not is_basic(part) for part in key) == 1


def _is_mask(part: Any) -> bool:
    return getattr(part, "dtype", None) == bool and part.ndim >= 2  # noqa: E721


def _refuse() -> NoReturn:
    raise ArgumentTypeError(
        "a grid's field cannot take this index",
        hint="Give slices and integers, a mask over I and J, an ordinary vector for one axis, "
        "or ordinary arrays of integers for both I and J.",
    )


def get_item(field: Any, key: Key) -> Any:
    """`field[key]`, where the key is not basic."""
    key = _spelled_out(field, key)
    if _is_mask(key[0]):
        view, mask = _masked(field, key)
        return MaskedValues(view.copy(), mask.copy())
    if len(key) > K and all(isinstance(part, slice) for part in key[:K]):
        if _moves_its_axis(key) or any(isinstance(each, DistributedField) for each in key):
            _refuse()
        return on_columns(field[key[:K]], "take", operator.itemgetter((_ALL, _ALL, *key[K:])))
    if _picks_layers(key):
        return _Layers(field, key).get()
    points = Points(field, key)
    values = np.empty(points.shape, field.dtype)
    for chosen, own in points.field._from_all("take", points.own_values):
        values[points.owned_by(chosen)] = own
    return on_device(values, None, field._own.device)


def set_item(field: Any, key: Key, value: Any) -> None:
    key = _spelled_out(field, key)
    if _is_mask(key[0]):
        view, mask = _masked(field, key)
        (whole,) = MaskedValues(view, mask).whole_operands([value])
        new = np.zeros_like(view)
        new[...] = whole
        view[...] = np.where(over(mask, view), new, view)
    elif _picks_layers(key):
        _Layers(field, key).set(value)
    else:
        Points(field, key).update("put", operator.setitem, value)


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


class _Layers:
    """Layers of a field, by a vector of indices or truths for one axis. Each even run moves as a slice."""

    def __init__(self, field: Any, key: Key) -> None:
        (place,) = (n for n, part in enumerate(key) if not is_basic(part))
        self.field = field[(*key[:place], _ALL, *key[place + 1 :])]
        self._axis = sum(not _is_integer(part) for part in key[:place])
        is_plain_vector = not isinstance(key[place], DistributedField) and np.ndim(key[place]) == 1
        if not is_plain_vector or (self._axis and _moves_its_axis(key)):
            _refuse()
        given = on_device(key[place], None, Device.CPU)
        self._indices = np.arange(self.field.shape[self._axis])[given if given.size else []].tolist()
        before, after = self.field.shape[: self._axis], self.field.shape[self._axis + 1 :]
        self.shape = *before, len(self._indices), *after

    def _slices(self) -> Iterator[tuple[Key, Key]]:
        """The keys of the field and of the picked values, for each run of indices."""
        indices, before, first = self._indices, (_ALL,) * self._axis, 0
        while first < len(indices):
            start, end = indices[first], first + 1
            step = (indices[end] - start if end < len(indices) else 0) or 1
            while end < len(indices) and indices[end] == indices[end - 1] + step:
                end += 1
            stop = indices[end - 1] + step
            yield (*before, slice(start, stop if stop >= 0 else None, step)), (*before, slice(first, end))
            first = end

    def get(self) -> Any:
        values = np.empty_like(self.field, shape=self.shape)
        for there, here in self._slices():
            values[here] = self.field[there]
        return values

    def set(self, value: Any) -> None:
        if isinstance(value, DistributedField):
            value = converted(value) if value._local_array is self.field._local_array else value
        else:
            value = on_device(value, self.field.dtype, self.field._own.device)
        if not views.can_broadcast(value.shape, self.shape):
            raise ArgumentError(f"values of shape {value.shape} do not fit a part of shape {self.shape}")
        value = value[(None,) * (len(self.shape) - value.ndim)]
        for there, here in self._slices():
            self.field[there] = value[here] if value.shape[self._axis] > 1 else value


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
