"""`GridField`: to its user one NumPy array over the whole grid, of which each rank holds a part."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from stencilgen.distributed import arithmetic, indexing
from stencilgen.distributed.fields import DistributedField, on_device
from stencilgen.distributed.masks import MaskedValues
from stencilgen.errors import ArgumentTypeError
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.runtime import cuda

_WAYS_OUT = "Compute with a stencil, or take `local` for this rank's part, or `gather()` for the whole."
_OF_ALL_ELEMENTS = {"sum", "min", "max", "mean", "var", "std", "any", "all", "argmin", "argmax"}
_BY_UFUNCS = {
    (np.add, "reduce"): "sum",
    (np.multiply, "reduce"): "prod",
    (np.minimum, "reduce"): "min",
    (np.maximum, "reduce"): "max",
    (np.logical_and, "reduce"): "all",
    (np.logical_or, "reduce"): "any",
    (np.add, "accumulate"): "cumsum",
    (np.multiply, "accumulate"): "cumprod",
}


def _called(name: str, handler: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> Any:
    """Calls a handler, if there is one that takes these arguments."""
    try:
        if handler is None:
            _refuse(f"`{name}`")
        inspect.signature(handler).bind(*args, **kwargs)
    except TypeError as problem:
        if isinstance(problem, ArgumentTypeError):
            raise
        _refuse(f"`{name}` with these arguments")
    return handler(*args, **kwargs)


def _refuse(what: str) -> NoReturn:
    message = f"{what} cannot take a grid's field, since each rank holds only a part of it"
    raise ArgumentTypeError(message, hint=_WAYS_OUT) from None


def _one_of(ufunc: Any, number: int) -> Callable[..., Any]:
    """The function that gives one of a universal function's results."""

    def result(*operands: Any) -> Any:
        return ufunc(*operands)[number]

    return result


def _method(name: str) -> Callable[..., Any]:
    def method(self: "GridField", /, *args: Any, **kwargs: Any) -> Any:
        return _called(name, arithmetic.METHODS[name], self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"As `numpy.{name}`. All ranks call it together."
    return method


class GridField(DistributedField, np.lib.mixins.NDArrayOperatorsMixin):
    """A field or a view of one. All ranks must read and write it together, except through `local`."""

    sum, min, max, mean, var, std = map(_method, ("sum", "min", "max", "mean", "var", "std"))
    any, all, prod, cumsum, cumprod = map(_method, ("any", "all", "prod", "cumsum", "cumprod"))
    argmin, argmax, round, dot = map(_method, ("argmin", "argmax", "round", "dot"))
    take, repeat, swapaxes, squeeze = map(_method, ("take", "repeat", "swapaxes", "squeeze"))
    __hash__ = object.__hash__

    def copy(self, order: str = "C") -> Any:
        return arithmetic.converted(self)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return self if not copy and self.dtype == dtype else arithmetic.converted(self, dtype)

    def fill(self, value: Any) -> None:
        self[...] = value

    def clip(self, *args: Any, **kwargs: Any) -> Any:
        return np.clip(self, *args, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return arithmetic.turned(np.ndarray.transpose, self, *axes)

    T = property(transpose)

    def reshape(self, *shape: Any) -> "FlatField":
        """As `ravel`, since no other shape keeps each element on its rank."""
        if shape not in [each for size in (-1, self.size) for each in ((size,), ((size,),), ([size],))]:
            _refuse("`reshape`, but to a vector,")
        return self.ravel()

    def ravel(self) -> "FlatField":
        """The elements as one vector, for a dot product or a norm. A part of a field is copied."""
        return FlatField(self if self._view == views.whole(0, self._layout.shape) else self.copy())

    def flatten(self) -> "FlatField":
        return self.copy().ravel()  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else (key,)
        return (
            super().__getitem__(key) if all(map(indexing.is_basic, parts)) else indexing.get_item(self, parts)
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        parts = key if type(key) is tuple else (key,)
        if all(map(indexing.is_basic, parts)):
            super().__setitem__(key, value)
        else:
            indexing.set_item(self, parts, value)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        if any(isinstance(each, MaskedValues | FlatField) for each in operands):
            return NotImplemented
        if ufunc is np.matmul and method == "__call__" and not keywords:
            return arithmetic.dot(*operands)
        if name := _BY_UFUNCS.get((ufunc, method)):
            settings = {"axis": 0} | keywords
            return _called(name, arithmetic.METHODS[name], *operands, **settings)
        if method == "accumulate" and keywords.keys() <= {"axis"}:
            return arithmetic.accumulate(ufunc, self, keywords.get("axis", 0))
        if method == "outer" and operands[0] is self:
            return ufunc(self[(..., *[None] * np.ndim(operands[1]))], operands[1], **keywords)
        if method == "__call__" and ufunc.nout > 1 and not keywords:
            return tuple(arithmetic.elementwise(_one_of(ufunc, n), *operands) for n in range(ufunc.nout))
        if method == "at" and len(operands) == 3 and operands[0] is self:
            key = operands[1] if type(operands[1]) is tuple else (operands[1],)
            own = ufunc if self._own.device is Device.CPU else getattr(cuda.cupy(), ufunc.__name__)
            return indexing.Points(self, key).update(f"{ufunc.__name__}.at", own.at, operands[2])
        if method != "__call__" or ufunc.nout > 1 or ufunc.signature:
            _refuse(f"`{ufunc.__name__}`" if method == "__call__" else f"`{ufunc.__name__}.{method}`")
        (out,) = keywords.pop("out", (None,))
        return arithmetic.elementwise(ufunc, *operands, out=out, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _called(function.__name__, arithmetic.FUNCTIONS.get(function), *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """A copy of a view with one row or one column, for which all ranks must ask."""
        if copy is False:
            _refuse("a view in NumPy")
        return on_device(self._replicated(), None, Device.CPU).astype(dtype or self.dtype)

    def __bool__(self) -> NoReturn:
        raise ArgumentTypeError("a grid's field has no truth value", hint="Use `any()` or `all()`.")


class FlatField:
    """A field's elements as one vector. They stay in place, so it serves only products and reductions."""

    def __init__(self, field: Any) -> None:
        self.field, self.dtype, self.size, self.shape, self.ndim = (
            field,
            field.dtype,
            field.size,
            (field.size,),
            1,
        )

    def __repr__(self) -> str:
        return f"<the elements of {self.field!r}>"

    def __len__(self) -> int:
        return int(self.size)

    def dot(self, other: Any) -> Any:
        if not isinstance(other, FlatField):
            _refuse("a product of `ravel()` with another kind of array")
        return arithmetic.vdot(self.field, other.field)

    __matmul__ = dot
    __array_ufunc__ = None

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_ALL_ELEMENTS:
            raise AttributeError(f"the `ravel` of a grid's field has no `{name}`")
        return lambda: getattr(self.field, name)()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.dot, np.vdot) and args[0] is self:
            return _called("dot", FlatField.dot, *args, **kwargs)
        if function.__name__ in _OF_ALL_ELEMENTS and len(args) == 1 and not kwargs:
            return function(self.field)
        if function is np.linalg.norm:
            return _called(
                "norm", lambda x, ord=None: arithmetic.norm_of_elements(x.field, ord), *args, **kwargs
            )
        return self.__array__()

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse("`ravel`, but for `dot`, `vdot`, `@`, `norm` and reductions,")

    __getitem__ = __setitem__ = __array__
