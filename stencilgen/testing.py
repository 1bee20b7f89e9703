"""Checks for users' tests: of a stencil against the interpreter, and of a function's derivatives."""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stencilgen import storage
from stencilgen.building.graphs import Placement
from stencilgen.building.stencils import DefinedStencil, unwrap_stencil
from stencilgen.errors import ArgumentError, describe, shown
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Domain, Field, K
from stencilgen.ir.traversal import expressions
from stencilgen.ir.types import DType
from stencilgen.reference.memory import Located
from stencilgen.runtime.arrays.copies import copies_of
from stencilgen.runtime.checks.arguments import CheckedCall, check_domain, field_origin, origins_by_name
from stencilgen.runtime.runners.reference import ReferenceRunner

__all__ = ["assert_derivatives", "assert_matches_interpreter"]

_SMALL_DOMAIN = (19, 7, 6)
"""Rows hold whole vectors and a remainder, and the interpreter is still quick."""
_TOLERANCES = {DType.FLOAT32: 1e-4, DType.FLOAT64: 1e-10}


def assert_matches_interpreter(
    stencil: Any,
    /,
    *args: Any,
    origin: Any = None,
    domain: Any = None,
    rtol: float | None = None,
    seed: int | None = None,
    **arguments: Any,
) -> None:
    """Raises `AssertionError` unless the stencil's backend and the interpreter give the same results.

    It takes the arguments of a call, and draws those that are left out at random. No array is changed.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    plain, frozen = unwrap_stencil(stencil)
    options: dict[str, Any] = {"rtol": rtol, "seed": seed}
    for name in options.keys() & plain.signature.parameters.keys():  # the stencil's own comes first
        if (value := options.pop(name)) is not None:
            arguments[name] = value
    plain.add_positional(args, arguments)
    tolerance, seed = _tolerance(plain, options.get("rtol")), options.get("seed") or 0
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"`seed` must be an integer from 0 up, not {shown(seed)}")
    missing = _missing(plain, arguments)
    origin, domain = _placement(plain, frozen, missing, origin, domain)

    generator, has_numbers = np.random.default_rng(seed), False
    # Positive values keep roots and logarithms real, and mixed signs take the other branches.
    for is_signed in (False, True) if missing else (False,):
        drawn = {name: _draw(plain, name, origin, domain, generator, is_signed) for name in missing}
        call = plain.check(arguments | drawn, origin, domain, reorder=True, validate=not frozen)
        found, expected = _run_backend(stencil, call), _run_interpreter(plain, call)
        for name in sorted(plain.interface.outputs):
            if difference := _difference(call.fields[name], found[name], expected[name], tolerance):
                message = f"`{plain.name}` on {plain.backend.name} differs from the interpreter"
                inputs = f"; {', '.join(missing)} drawn with seed {seed}" if missing else ""
                details = f"{difference}\nDomain {call.domain}, rtol {tolerance:g}{inputs}."
                raise AssertionError(describe(message, plain.interface.stencil.span, details))
            has_numbers |= _has_numbers(plain, call, name, expected[name])
    if not has_numbers:
        raise ArgumentError(
            f"`{plain.name}` writes no finite value here, so the check would prove nothing",
            hint="Pass arrays and scalars in the range that it expects.",
        )


def _tolerance(stencil: DefinedStencil, rtol: Any) -> float:
    if rtol is None:
        lowered = stencil.interface.without_limits
        types = {node.dtype for block in lowered.blocks for node in expressions(block.body)}
        types |= {field.dtype for field in stencil.interface.fields.values()}
        return _TOLERANCES[DType.FLOAT32 if DType.FLOAT32 in types else DType.FLOAT64]
    if not isinstance(rtol, numbers.Real) or not 0 <= float(rtol) < math.inf:
        raise ArgumentError(f"`rtol` must be a finite number from 0 up, not {shown(rtol)}")
    return float(rtol)


def _missing(stencil: DefinedStencil, arguments: Mapping[str, Any]) -> list[str]:
    """The parameters that are used, and have neither an argument nor a default."""
    used = stencil.interface.fields | stencil.interface.scalars
    defaults = {name: stencil.signature.parameters[name].default for name in used if name not in arguments}
    return [name for name, value in defaults.items() if value is None or value is inspect.Parameter.empty]


def _placement(
    stencil: DefinedStencil, frozen: Placement | None, missing: list[str], origin: Any, domain: Any
) -> tuple[Any, Any]:
    """The origins and the domain, with room for the halo of each field that is drawn."""
    if frozen:
        if origin is not None or domain is not None:
            raise ArgumentError("a frozen stencil takes neither `origin` nor `domain`")
        return frozen.origins, check_domain(frozen.domain, stencil.interface.axes, may_be_empty=False)
    interface = stencil.interface
    fields = [field for field in interface.fields.values() if field.axes]
    if not (drawn := [field for field in fields if field.name in missing]):
        return origin, domain
    if domain is None:
        if len(drawn) < len(fields):
            hint = "Give `domain`, or an array for every field."
            raise ArgumentError(f"the size of '{drawn[0].name}' is unknown", hint=hint)
        domain = (*_SMALL_DOMAIN[:K], _SMALL_DOMAIN[K] + interface.domain_info.min_sequential_axis_size)
        domain = tuple(1 if axis in interface.absent_axes else size for axis, size in enumerate(domain))
    domain = check_domain(domain, interface.axes, may_be_empty=False)
    least = {field.name: tuple(-low for low, _ in _needed(stencil, field, domain)) for field in drawn}
    given = origins_by_name(interface, origin)
    return least | {name: value for name, value in given.items() if value is not None}, domain


def _needed(stencil: DefinedStencil, field: Field, domain: Domain) -> list[tuple[int, int]]:
    """The points along each axis of a field that its array must hold."""
    touched = stencil.interface.footprint(domain).touched(field.name) or ((0, 0),) * 3
    halo = stencil.interface.field_info[field.name].boundary
    starts = [min(0, touched[axis][0], -halo[axis][0]) for axis in field.axes]
    stops = [max(touched[axis][1], domain[axis] + max(0, halo[axis][1])) for axis in field.axes]
    return list(zip(starts, stops, strict=True))


def _draw(
    stencil: DefinedStencil,
    name: str,
    origins: Any,
    domain: Any,
    generator: np.random.Generator,
    is_signed: bool,
) -> Any:
    if name in stencil.interface.scalars:
        return _random(stencil.interface.scalars[name].dtype, (), generator, is_signed)[()]
    field = stencil.interface.fields[name]
    origin = field_origin(field, origins[name]) if field.axes else ()
    ends = [high for _, high in _needed(stencil, field, domain)] if field.axes else []
    shape = (*(max(start, 0) + end for start, end in zip(origin, ends, strict=True)), *field.data_dims)
    names = [*stencil.interface.field_info[name].axes, *map(str, range(len(field.data_dims)))]
    values = _random(field.dtype, shape, generator, is_signed)
    return storage.from_array(values, None, backend=stencil.backend.name, dimensions=names)


def _random(dtype: DType, shape: tuple[int, ...], generator: np.random.Generator, is_signed: bool) -> Any:
    if dtype is DType.BOOL:
        return np.asarray(generator.random(shape) < 0.5)
    if dtype.is_int:
        return np.asarray(generator.integers(-2 if is_signed else 1, 4, shape), dtype.numpy)
    signs = generator.choice((-1, 1), shape) if is_signed else 1
    return np.asarray(signs * generator.uniform(0.5, 1.5, shape), dtype.numpy)


def _run_backend(stencil: Any, call: CheckedCall) -> dict[str, Any]:
    """Calls the stencil as a user would, on copies of the arrays, and returns those."""
    device = stencil._defined.backend.device
    arrays = copies_of({name: located.array for name, located in call.fields.items()}, device)
    if stencil._placement:
        stencil(**arrays, **call.scalars)
    else:
        origins = {name: located.origin for name, located in call.fields.items()}
        stencil.run(call.domain, origins, **arrays, **call.scalars)
    return {name: array.get() if device is Device.GPU else array for name, array in arrays.items()}


def _run_interpreter(stencil: DefinedStencil, call: CheckedCall) -> dict[str, Any]:
    is_on_gpu = stencil.backend.device is Device.GPU
    on_host = {name: each.array.get() if is_on_gpu else each.array for name, each in call.fields.items()}
    arrays = copies_of(on_host, Device.CPU)
    fields = {name: replace(located, array=arrays[name]) for name, located in call.fields.items()}
    runner = ReferenceRunner(stencil.interface, is_interpreted=True)
    runner.run(replace(call, fields=fields), {}, None, None)
    return arrays


def _difference(located: Located, found: Any, expected: Any, rtol: float) -> str:
    """Says where two arrays differ most. Their halos are compared too, which shows a stray write."""
    differs = (found != expected) & ((found == found) | (expected == expected))
    with np.errstate(all="ignore"):
        errors = abs(found.astype(float) - expected.astype(float))
        if expected.dtype.kind == "f" and (sizes := abs(expected[np.isfinite(expected)])).size:
            # A value that cancellation has left near 0 has the rounding errors of the field's usual ones.
            usual = np.median(sizes[sizes > 0]) if sizes.any() else 0.0
            differs &= ~(np.isfinite(expected) & (errors <= rtol * (abs(expected) + usual)))
    if not differs.any():
        return ""
    worst = np.unravel_index(np.where(differs, np.nan_to_num(errors, nan=np.inf), -1).argmax(), differs.shape)
    axes = zip(located.field.axes, worst, located.origin, strict=False)
    point = ", ".join(f"{'ijk'[axis]}={index - start}" for axis, index, start in axes)
    return (
        f"`{located.field.name}` differs in {differs.sum()} of {differs.size} elements, and most at index "
        f"{list(map(int, worst))} ({point}):\n"
        f"    it has {found[worst]}, and the interpreter {expected[worst]}"
    )


def _has_numbers(stencil: DefinedStencil, call: CheckedCall, name: str, result: Any) -> bool:
    if (window := stencil.interface.footprint(call.domain).writes.get(name)) is None:
        return False
    axes = zip(call.fields[name].field.axes, call.fields[name].origin, strict=True)
    written = result[tuple(slice(at + window[n][0], at + window[n][1]) for n, at in axes)]
    return bool(np.isfinite(written).any())


def assert_derivatives(
    function: Callable[..., Any],
    /,
    *args: Any,
    argnums: int | Sequence[int] | None = None,
    step: float | None = None,
    rtol: float | None = None,
    seed: int = 0,
) -> None:
    """Raises `AssertionError` unless `jvp` agrees with central differences, and `vjp` is its transpose.

    It varies the arguments in `argnums`, or else all that hold floats. The function runs on copies of them.
    `step` is relative to each array's size, and `rtol` is for the differences. Both follow the precision.
    """
    __tracebackhide__ = True
    from stencilgen.api.derivative_checks import check_derivatives

    if problem := check_derivatives(function, args, argnums, step, rtol, seed):
        raise AssertionError(problem)
