"""What a mask picks from a field, outside a plan."""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from stencilgen.distributed.fields import element_type, is_plain
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.ir import build
from stencilgen.ir.types import Op

_ON_ELEMENTS = {np.where, np.clip, np.round, np.isclose, np.nan_to_num}
_REDUCTIONS = {np.sum, np.min, np.max, np.mean, np.var, np.std, np.any, np.all}


def over(mask: Any, data: Any) -> Any:
    """A mask with axes added, so that it lines up with the first ones of `data`."""
    return mask[(..., *[None] * (data.ndim - mask.ndim))]


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise ArgumentTypeError(
        "what a mask picks from a grid's field is no array, since each rank holds only a part of it",
        hint="Reduce it, store it through the same mask, or apply the mask to what `gather()` gives.",
    )


class MaskPlaces:
    """What `np.nonzero` gives for a field. It serves only as an index, which stands for the mask."""

    def __init__(self, field: Any, /) -> None:
        self.mask = field != 0

    __array__ = __getitem__ = __len__ = _refuse


class MaskedValues(np.lib.mixins.NDArrayOperatorsMixin):
    """What a mask picks from a field. It stays in place: arithmetic runs on all of `data`."""

    def __init__(self, data: Any, mask: Any) -> None:
        self.data, self.mask, self.dtype = data, mask, data.dtype

    def __repr__(self) -> str:
        return f"<what a mask picks from {self.data!r}>"

    def __len__(self) -> int:
        return int(self.mask.sum())

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.data.shape[self.mask.ndim :]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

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

    def _mapped(self, function: Callable[..., Any], operands: Any, **keywords: Any) -> "MaskedValues":
        with np.errstate(all="ignore"):  # of the elements that the mask leaves out
            return MaskedValues(function(*self.whole_operands(operands), **keywords), self.mask)

    def astype(self, dtype: Any) -> "MaskedValues":
        return self._mapped(lambda data: data.astype(dtype), [self])

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Any:
        if method != "__call__" or ufunc.nout > 1 or (out and not isinstance(out[0], MaskedValues)):
            _refuse()
        result = self._mapped(ufunc, operands, out=out and out[0].data)
        return out[0] if out else result

    def _reduce(self, op: Op, method: str, axis: int | None) -> Any:
        """Reduces all the values, or with the axis 0 along their length."""
        if axis not in (None, 0):
            _refuse()
        neutral = self.dtype.type(build.neutral(op, element_type(self.dtype)).value)
        filled = np.where(over(self.mask, self.data), self.data, neutral)
        return getattr(filled, method)(None if axis is None else tuple(range(self.mask.ndim)))

    def _extreme(self, op: Op, method: str, axis: int | None) -> Any:
        if not len(self):
            raise ArgumentError("a mask has picked nothing to reduce")
        return self._reduce(op, method, axis)

    def sum(self, axis: int | None = None) -> Any:
        return self._reduce(Op.ADD, "sum", axis)

    def min(self, axis: int | None = None) -> Any:
        return self._extreme(Op.MIN, "min", axis)

    def max(self, axis: int | None = None) -> Any:
        return self._extreme(Op.MAX, "max", axis)

    def any(self, axis: int | None = None) -> Any:
        return (self != 0).sum(axis) > 0

    def all(self, axis: int | None = None) -> Any:
        return (self == 0).sum(axis) == 0

    def mean(self, axis: int | None = None) -> Any:
        return self.sum(axis) / (self.size if axis is None else len(self))

    def var(self, axis: int | None = None) -> Any:
        return np.square(self - self.mean(axis)).mean(axis)

    def std(self, axis: int | None = None) -> Any:
        return np.sqrt(self.var(axis))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _REDUCTIONS and len(args) + len(kwargs) <= 2 and kwargs.keys() <= {"axis"}:
            return getattr(self, function.__name__)(*args[1:], **kwargs)
        if function in _ON_ELEMENTS and all(map(is_plain, kwargs.values())):
            return self._mapped(function, args, **kwargs)
        if function is np.linalg.norm and len(args) == 1 and not kwargs:
            return np.sqrt(np.square(self if self.dtype.kind == "f" else self.astype(float)).sum())
        return _refuse()

    __array__ = __bool__ = __getitem__ = _refuse
