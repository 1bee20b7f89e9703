"""Turns the arguments of a call into arrays, origins and a domain that are safe to run on."""

import math
import numbers
import operator
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.ir.boxes import window_hull
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Domain, Field, K, Scalar, source_name
from stencilgen.ir.types import DType
from stencilgen.reference.memory import Located
from stencilgen.runtime.arrays.foreign import as_array, axis_order, default_origin
from stencilgen.runtime.checks.interface import Interface, integer_limits
from stencilgen.runtime.checks.refusals import LARGEST_SIZE, Refusal

_LARGEST_FLOAT = 2**1023
"""The largest integer that a scalar of a float type takes."""


@dataclass(frozen=True)
class CheckedCall:
    """A call that is safe to run: the arrays and scalars that the stencil uses, and the domain."""

    fields: dict[str, Located]
    scalars: dict[str, Any]
    domain: Domain


def check_call(
    interface: Interface,
    arguments: Mapping[str, Any],
    origin: Any,
    domain: Any,
    device: Device,
    *,
    reorder: bool,
    validate: bool,
) -> CheckedCall:
    """Checks a call against the stencil's interface, and infers the origins and the domain that it omits.

    Without `validate`, scalars are converted and a domain may be empty. Memory is always protected.
    """
    origins = origins_by_name(interface, origin)
    fields = {
        name: locate(field, arguments[name], origins, device, reorder)
        for name, field in interface.fields.items()
    }
    scalars = {
        name: check_scalar(scalar, arguments[name], validate) for name, scalar in interface.scalars.items()
    }
    if domain is None:
        sizes = _largest_domain(interface, fields)
    else:
        sizes = check_domain(domain, interface.axes, may_be_empty=not validate)
    if all(sizes):
        check_levels(interface, sizes, validate)
        for name, located in fields.items():
            check_size(interface, name, located.array.shape, located.origin, sizes, validate)
    for name in interface.outputs:
        if isinstance(fields[name].array, np.ndarray) and not fields[name].array.flags.writeable:
            raise Refusal.READ_ONLY.error(name, "stencil")
    return CheckedCall(fields, scalars, sizes)


def integers(value: Any, what: str, convert: Callable[[Any], int] = operator.index) -> tuple[int, ...]:
    """A user's sequence of integers, as a tuple. `what` names it in the refusal."""
    try:
        return tuple(map(convert, value))
    except (OverflowError, TypeError, ValueError):
        raise ArgumentError(f"Invalid {what}: {value!r} is not a tuple of integers") from None


def whole_number(entry: Any) -> int:
    """The integer that an entry of an origin or a domain equals.

    So 2.0 counts as 2, as it does when a call is compared with a known one.
    """
    if type(entry) is not int and hasattr(entry, "real") and entry == int(entry.real):
        return int(entry.real)
    return operator.index(entry)


def along_all_axes(entries: tuple[Any, ...], axes: tuple[int, ...], filler: int) -> tuple[Any, ...]:
    """Entries for I, J and K, if those given are for just the `axes` of a 2D or a 1D stencil."""
    if len(entries) != len(axes):
        return entries
    return tuple(entries[axes.index(axis)] if axis in axes else filler for axis in range(3))


def check_domain(domain: Any, axes: tuple[int, ...], may_be_empty: bool) -> Domain:
    """The three sizes of a user's domain, for a stencil with these axes."""
    sizes = along_all_axes(integers(domain, "'domain' value", whole_number), axes, 1)
    if len(sizes) != 3 and len(axes) < 3:
        raise ArgumentError(f"Compute domain is invalid: {sizes}", hint=_give_entries(axes))
    if len(sizes) == 3 and min(sizes) == 0 and not may_be_empty:
        raise Refusal.EMPTY_DOMAIN.error(sizes)
    if len(sizes) != 3 or min(sizes) < 0 or max(sizes) > LARGEST_SIZE:
        raise Refusal.INVALID_DOMAIN.error(sizes)
    return sizes[0], sizes[1], sizes[2]


def _give_entries(axes: tuple[int, ...]) -> str:
    if len(axes) == 3:
        return "Give three entries, for I, J and K."
    return f"Give a tuple with an entry for {' and for '.join('IJK'[axis] for axis in axes)}."


def origin_entries(name: str, origin: Any) -> tuple[int, ...]:
    """A user's origin for one field, as integers."""
    return integers(origin, f"origin for field '{name}'", whole_number)


def field_origin(field: Field, origin: Any) -> tuple[int, ...]:
    """An origin's entries for the field's axes. Those for data dimensions, if given, must be 0."""
    entries, count = origin_entries(field.name, origin), len(field.axes)
    if len(entries) not in (count, count + len(field.data_dims)) or any(entries[count:]):
        raise Refusal.INVALID_ORIGIN.error(field.name, entries)
    return entries[:count]


def full_origin(field: Field, origin: Any) -> tuple[int, ...]:
    """An origin with an entry for each dimension of the field's array."""
    return field_origin(field, origin) + (0,) * len(field.data_dims)


def explicit_origins(interface: Interface, origin: Any) -> dict[str, tuple[int, ...]] | None:
    """Each field's full origin; None if `origin` leaves any of them to a default."""
    origins = origins_by_name(interface, origin)
    if any(origins.get(name) is None for name, field in interface.fields.items() if field.axes):
        return None
    return {
        name: full_origin(field, origins[name] if field.axes else ())
        for name, field in interface.fields.items()
    }


def shared_origin(origin: Any) -> tuple[int, ...] | None:
    """The origin of the fields that have none of their own. One integer stands for each of I, J and K."""
    shared = origin.get("_all_") if isinstance(origin, Mapping) else origin
    if shared is None:
        return None
    entries = [shared] * 3 if isinstance(shared, numbers.Number) else shared
    return integers(entries, "'origin' value", whole_number)


def origins_by_name(interface: Interface, origin: Any) -> Mapping[str, Any]:
    """The origin that a call gives each field, if any: its own, or else its part of the shared one."""
    origins = origin if isinstance(origin, Mapping) else {}
    # Python normalises the names in source, but not those in strings.
    origins = {unicodedata.normalize("NFKC", str(name)): value for name, value in origins.items()}
    if (shared := shared_origin(origins or origin)) is None:
        return origins
    shared = along_all_axes(shared, interface.axes, 0)
    highest = max((axis for field in interface.fields.values() for axis in field.axes), default=-1)
    if len(shared) <= highest or any(shared[3:]):
        raise ArgumentError(f"Invalid 'origin' value: {shared}", hint=_give_entries(interface.axes))
    reduced = {name: tuple(shared[axis] for axis in field.axes) for name, field in interface.fields.items()}
    return reduced | {name: value for name, value in origins.items() if value is not None}


def locate(field: Field, value: Any, origins: Mapping[str, Any], device: Device, reorder: bool) -> Located:
    """A field's argument as an array of the right type, with its origin. `reorder` heeds named axes."""
    name = field.name
    if value is None:
        raise ArgumentError(f"Field '{name}' is None, but the stencil uses it", hint="Pass an array.")
    array = as_array(name, value, device)
    check_type(field, array.shape, None)
    order = axis_order(field, value) if reorder else None
    origin = origins.get(name)
    if origin is None and (origin := default_origin(value)) is not None and order:
        origin = _reordered(origin_entries(name, origin), order, len(field.axes))
    array = array.transpose(order) if order else array
    check_type(field, array.shape, array.dtype)
    return Located(field, array, (0,) * len(field.axes) if origin is None else field_origin(field, origin))


def _reordered(origin: tuple[int, ...], order: list[int], axes: int) -> tuple[int, ...]:
    """Puts an array's own origin, which may leave out the data dimensions, in the order of the field."""
    if len(origin) not in (axes, len(order)):
        return origin
    places = order[: len(origin)]
    return tuple(origin[sorted(places).index(place)] for place in places)


def check_type(field: Field, shape: tuple[Any, ...], dtype: np.dtype[Any] | None) -> None:
    """Checks an array's rank and, if `dtype` is given, its element type and data dimensions."""
    name, rank = field.name, len(field.axes) + len(field.data_dims)
    if len(shape) != rank:
        dims = ", ".join([*("IJK"[axis] for axis in field.axes), *map(str, field.data_dims)])
        raise ArgumentError(
            f"Storage for '{name}' has {len(shape)} dimensions "
            f"but the API signature expects {rank} ('[{dims}]')"
        )
    if dtype is None:
        return
    check_dtype(name, dtype, field.dtype)
    if (given := tuple(shape[len(field.axes) :])) != field.data_dims:
        raise Refusal.DATA_DIMENSIONS.error(name, field.data_dims, given)


def check_dtype(name: str, found: np.dtype[Any], wanted: DType) -> None:
    if found != wanted.numpy:
        raise ArgumentTypeError(
            f"The dtype of field '{name}' is '{found}' instead of '{wanted}'",
            hint=f"Allocate it as {wanted}, or change the annotation.",
        )


def check_scalar(scalar: Scalar, value: Any, validate: bool) -> Any:
    """A scalar's argument as a NumPy number. Without `validate`, any real number that fits is converted."""
    name, dtype = scalar.name, scalar.dtype
    if value is None:
        raise ArgumentTypeError(f"Parameter '{name}' is None, but the stencil uses it", hint="Pass a number.")
    if validate:
        fits = dtype.accepts(value)
    else:
        value = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
        is_integer = isinstance(value, int | np.integer | np.bool_)
        is_real = isinstance(value, float | np.floating)
        fits = is_integer or (is_real and (dtype.is_float or value.is_integer()))
    if not fits:
        raise ArgumentTypeError(
            f"The type of parameter '{name}' is '{type(value).__name__}' instead of '{dtype}'",
            hint=f"Pass `np.{dtype}(...)`, or change the annotation.",
        )
    least, most = integer_limits(dtype) if dtype.is_int else (-_LARGEST_FLOAT, _LARGEST_FLOAT)
    if (dtype.is_int or isinstance(value, int)) and not least <= int(value) <= most:
        raise ArgumentError(f"Parameter '{name}' is {value}, which does not fit in {dtype}")
    with np.errstate(over="ignore"):
        return dtype.numpy.type(value)


def _largest_domain(interface: Interface, fields: Mapping[str, Located]) -> Domain:
    """The domain of a call that gives none: along each axis, what every field has room for."""
    sizes, heights = [math.inf] * 3, []
    for name, located in fields.items():
        shape = located.array.shape
        for axis, size, origin in zip(located.field.axes, shape, located.origin, strict=False):
            taken = origin + interface.field_info[name].boundary[axis][1]
            if size <= taken:
                raise Refusal.NO_ROOM.error(name, shape, located.origin, taken + 1, "IJK"[axis])
            sizes[axis] = min(sizes[axis], size - taken)
            if axis == K:
                heights.append(size - origin)
    # The upper halo is negative if no interval reaches the top, and would let the domain outgrow all fields.
    sizes[K] = min(sizes[K], max(heights, default=1))
    largest = [1 if size == math.inf else size for size in sizes]
    return check_domain(largest, interface.axes, may_be_empty=False)


def check_levels(interface: Interface, domain: Domain, validate: bool) -> None:
    """Refuses a domain on which the stencil has no meaning, whatever the arrays."""
    stencil = interface.stencil
    for axis in interface.absent_axes:
        if domain[axis] > 1:
            message = f"Compute domain is invalid: no field has the axis {'IJK'[axis]}, so its size must be 1"
            raise ArgumentError(message, hint=_give_entries(interface.axes))
    fewest = interface.domain_info.min_sequential_axis_size if validate else stencil.min_levels
    if domain[K] < fewest:
        raise Refusal.FEW_LEVELS.error(fewest, domain, domain[K])
    if any(map(operator.lt, domain, stencil.min_columns)):
        raise ArgumentError(
            f"Compute domain too small: `{stencil.name}` needs {stencil.min_columns} points in I and J, "
            "or a region at one edge would read past the other",
            hint="Use `stencilgen.vjp` on a function that calls the stencil.",
        )
    footprint = interface.footprint(domain)
    for temporary in stencil.temporaries:
        window = footprint.touched(temporary.name)
        if window and (window[K][0] < 0 or window[K][1] > domain[K]):
            raise ArgumentError(
                f"Compute domain too small: on {domain[K]} levels, the temporary "
                f"'{source_name(temporary.name)}' would be used on "
                f"levels {window[K][0]} to {window[K][1] - 1}"
            )


def check_size(
    interface: Interface,
    name: str,
    shape: tuple[int, ...],
    origin: tuple[int, ...],
    domain: Domain,
    validate: bool,
) -> None:
    """Refuses an array that lacks a point touched on this domain or, if `validate`, of the declared halo."""
    field, boundary = interface.fields[name], interface.field_info[name].boundary
    windows = [touched] if (touched := interface.footprint(domain).touched(name)) else []
    if validate:
        i, j, k = ((-below, size + above) for (below, above), size in zip(boundary, domain, strict=True))
        windows.append((i, j, k))
    if not windows:
        return
    needed = window_hull(windows)
    least_origin = tuple(-needed[axis][0] for axis in field.axes)
    if any(map(operator.lt, origin, least_origin)):
        raise Refusal.SMALL_ORIGIN.error(name, origin, least_origin)
    least_shape = tuple(start + needed[axis][1] for axis, start in zip(field.axes, origin, strict=True))
    if any(map(operator.lt, shape, least_shape)):
        raise Refusal.SMALL_ARRAY.error(name, domain, origin, least_shape + field.data_dims, tuple(shape))
