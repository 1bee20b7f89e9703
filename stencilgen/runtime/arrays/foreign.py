"""Views whatever a user passes for a field as a NumPy or CuPy array, without copying it."""

import sys
from typing import Any

import numpy as np

from stencilgen.errors import ArgumentError, ArgumentTypeError, counted
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Field
from stencilgen.runtime import cuda, dlpack

_DLPACK_HOST = (1, 3, 11)  # ordinary memory, and that which CUDA or ROCm has pinned
CF_AXES = {"X": "I", "Y": "J", "Z": "K"}
"""Our axis for each value that the CF conventions give a coordinate's attribute `axis`."""
_OWN_NAMES = frozenset(CF_AXES.values())


def unwrap(value: Any) -> Any:
    """The array inside an xarray `DataArray`. A lazy one has none, and is then refused as no array."""
    xarray = sys.modules.get("xarray")
    return value.data if xarray and isinstance(value, xarray.DataArray | xarray.Variable) else value


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return False
    if hasattr(value, "__dlpack_device__"):
        return int(value.__dlpack_device__()[0]) not in _DLPACK_HOST
    return hasattr(value, "__cuda_array_interface__")


def as_array(name: str, value: Any, device: Device) -> Any:
    """The argument of the field `name` as a NumPy or CuPy array that shares its memory."""
    value = unwrap(value)
    check_unmasked(f"Field '{name}'", value)
    if is_on_gpu(value):
        if device is not Device.GPU:
            raise _wrong_device(name, Device.GPU, device)
        return cuda.device_view(name, value)
    if (array := _host_view(name, value)) is None:
        raise ArgumentTypeError(
            f"Field '{name}' is a {type(value).__name__}, not an array in memory",
            hint="Pass a NumPy array, or an object that shares its memory by buffer protocol or DLPack.",
        )
    if device is not Device.CPU:
        raise _wrong_device(name, Device.CPU, device)
    return array


def check_unmasked(what: str, value: Any) -> None:
    """Refuses a masked array with anything masked, whose hidden values would be taken for data."""
    masked = sys.modules.get("numpy.ma")  # NumPy imports it at its first use
    if masked and isinstance(value, masked.MaskedArray) and masked.is_masked(value):
        elements = counted(int(masked.count_masked(value)), "masked element")
        raise ArgumentError(
            f"{what} has {elements}, and a field has no mask",
            hint="Pass `array.filled(np.nan)` or another value for them, or `array.data` to ignore the mask. "
            "A stencil can take `np.ma.getmaskarray(array)` as a `Field[bool]`.",
        )


def _wrong_device(name: str, found: Device, wanted: Device) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"Field '{name}' is in {found.name} memory, but the stencil runs on the {wanted.name}",
        hint="Make it with `storage`, given the stencil's backend, or choose the other backend.",
    )


def _host_view(name: str, value: Any) -> np.ndarray[Any, Any] | None:
    """A NumPy view, if there is one. `__array__` is never asked: it may copy, and so lose the results."""
    if isinstance(value, np.generic):
        return None
    try:
        if isinstance(value, np.ndarray) or hasattr(value, "__array_interface__"):
            return np.asarray(value)
        if hasattr(value, "__dlpack__"):
            return dlpack.host_view(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as problem:
        raise ArgumentTypeError(f"Field '{name}' does not share its memory: {problem}") from problem
    try:
        return np.asarray(memoryview(value))
    except (TypeError, ValueError):
        return None


def dimension_names(value: Any) -> list[str] | None:
    """The names that an array gives its dimensions, if it does."""
    names = getattr(value, "__gt_dims__", None)
    if names is None and unwrap(value) is not value:
        names = [name if name in _OWN_NAMES else _axis_of(value, name) for name in value.dims]
        # xarray calls dimensions without a name dim_0, dim_1 and so on.
        names = None if all(str(name).startswith("dim_") for name in names) else names
    return None if names is None else [str(name) for name in names]


def _axis_of(array: Any, dimension: Any) -> Any:
    """The axis that a dimension's coordinate names, or else the dimension itself."""
    coordinate = array.coords.variables.get(dimension) if hasattr(array, "coords") else None
    return dimension if coordinate is None else CF_AXES.get(str(coordinate.attrs.get("axis")), dimension)


def axis_order(field: Field, value: Any) -> list[int] | None:
    """Where each of the field's dimensions is in an array that names its own; None if it does not."""
    if (given := dimension_names(value)) is None:
        return None
    data = [name for name in given if name not in _OWN_NAMES]
    if len(data) != len(field.data_dims) or not field.axes or any(map(str.isdecimal, data)):
        data = [str(n) for n in range(len(field.data_dims))]
    wanted = ["IJK"[axis] for axis in field.axes] + data
    if sorted(given) != sorted(set(wanted)):
        raise ArgumentError(
            f"Storage for '{field.name}' has dimensions '{', '.join(given)}' "
            f"but the API signature expects '[{', '.join(wanted)}]'",
            hint="Rename the dimensions or use `stencilgen.name_axes`. A bare array is matched by position.",
        )
    return [given.index(name) for name in wanted]


def default_origin(value: Any) -> Any:
    """The origin that an array carries with it, or None."""
    origin = getattr(value, "__gt_origin__", None)
    if origin is None and unwrap(value) is not value:
        return value.attrs.get("default_origin")
    return origin
