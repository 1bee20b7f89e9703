"""Builds a stencil's graph for one call in a `@dace.program`, on that call's arrays."""

import inspect
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stencilgen.building import graphs
from stencilgen.compiler import pipeline
from stencilgen.compiler.analysis.buffer_overlap import SOME_ADDRESS, phantom
from stencilgen.compiler.analysis.pieces import gathered
from stencilgen.compiler.codegen import symbols
from stencilgen.compiler.hardware.machine import default_machine, thread_count
from stencilgen.compiler.passes.lower_limits import lower_limits
from stencilgen.compiler.schedule.layout import find_layout
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.errors import ArgumentTypeError
from stencilgen.ir import build
from stencilgen.ir.modes import Mode
from stencilgen.ir.nodes import Domain, Expr, K, Scalar, Stencil
from stencilgen.ir.traversal import rewrite_everywhere
from stencilgen.ir.views import dense_strides
from stencilgen.reference.memory import Located
from stencilgen.runtime.backends import Backend
from stencilgen.runtime.checks.arguments import (
    along_all_axes,
    check_domain,
    check_levels,
    check_size,
    check_type,
    field_origin,
    origins_by_name,
)
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.checks.overlap import cross, window_slices
from stencilgen.runtime.checks.refusals import LARGEST_SIZE, Refusal

if TYPE_CHECKING:
    from dace import SDFG


def embed(
    interface: Interface,
    signature: inspect.Signature,
    backend: Backend,
    strict: bool,
    arguments: Mapping[str, Any],
    origin: Any,
    domain: Any,
) -> "SDFG":
    """The graph for this call. Sizes that are numbers are checked now, and symbolic ones when it runs."""
    from stencilgen.sdfg import descriptors
    from stencilgen.sdfg.eager import expand_now, is_pure_chosen
    from stencilgen.sdfg.origins import key_programs_by_origin, own_origin
    from stencilgen.sdfg.overlaps import describe_uses
    from stencilgen.sdfg.pure.unrolling import unroll_data_loops
    from stencilgen.sdfg.staging import read_from_copy

    names = symbols.graph_names(interface.stencil)
    arrays = {
        name: descriptors.array_descriptor(field, arguments.get(name))
        for name, field in interface.fields.items()
    }
    shapes = {name: tuple(map(descriptors.plain, array.shape)) for name, array in arrays.items()}
    key_programs_by_origin()
    given, origins = origins_by_name(interface, origin), {}
    for name, field in interface.fields.items():
        check_type(field, shapes[name], arrays[name].dtype.as_numpy_dtype())
        start = given.get(name)
        start = own_origin(arguments[name], arrays[name]) if start is None else start
        origins[name] = (0,) * len(field.axes) if start is None else field_origin(field, start)
    if domain is None:
        domain = [descriptors.smallest(_room(interface, shapes, origins, axis)) for axis in range(3)]
    domain = along_all_axes(tuple(map(descriptors.plain, domain)), interface.axes, 1)
    largest = [size if isinstance(size, int) else LARGEST_SIZE for size in domain]
    sizes = check_domain(largest, interface.axes, may_be_empty=True)
    if _are_numbers(domain) and all(sizes):
        check_levels(interface, sizes, validate=False)
        for name in (name for name, shape in shapes.items() if _are_numbers(shape)):
            check_size(interface, name, shapes[name], origins[name], sizes, validate=False)

    # The builder keeps the names of transients clear of all symbols in `known`.
    known: dict[str, Any] = {f"domain {n}": size for n, size in enumerate(domain)}
    known[symbols.THREADS] = thread_count()
    samples = {}
    for name, field in interface.fields.items():
        for dimension, size, stride in zip(
            symbols.dimensions(field), shapes[name], arrays[name].strides, strict=True
        ):
            known[symbols.symbol(names[name], "size", dimension)] = size
            known[symbols.symbol(names[name], "stride", dimension)] = stride
        samples[field] = (
            [descriptors.sample(n) for n in shapes[name]],
            [descriptors.sample(n) for n in arrays[name].strides],
        )
    descriptors.check_symbols(known.values(), {names[p.name] for p in interface.stencil.parameters})
    order = find_layout(samples, graphs.axis_order(backend)).order
    i, j, k = (size if isinstance(size, int) and size else None for size in domain)
    stencil = _with_defaults(interface, signature, arguments)
    if is_pure := is_pure_chosen():
        stencil = unroll_data_loops(stencil)
    target = Target(default_machine(backend.device), order, strict, (i, j, k))
    lowered = pipeline.lower(stencil, target.as_one_kernel() if is_pure else target)
    is_known = _are_numbers(domain) and all(map(_are_numbers, shapes.values()))
    copied = _crossed_inputs(interface, arguments, shapes, origins, sizes if is_known else None, lowered)
    with graphs.DACE_LOCK:
        sdfg = graphs.build_graph(lowered, Mode.ORCHESTRATED, known, graphs.Placement(origins, domain))
        describe_uses(sdfg, interface, lowered)
        for name, parts in copied.items():
            read_from_copy(sdfg, names[name], parts)
    for parameter in stencil.parameters:
        if parameter.name not in interface.fields:
            descriptors.adopt_argument(sdfg, names[parameter.name], arguments.get(parameter.name))
    if is_pure:
        with graphs.DACE_LOCK:
            expand_now(sdfg, stencil, {names[name]: arguments[name] for name in interface.fields}, is_known)
    return sdfg


def _are_numbers(sizes: tuple[Any, ...]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _room(
    interface: Interface,
    shapes: Mapping[str, tuple[Any, ...]],
    origins: Mapping[str, tuple[int, ...]],
    axis: int,
) -> list[Any]:
    """The sizes that an inferred domain may not exceed along an axis, as in a call."""
    spans = [
        (size - start, interface.field_info[name].boundary[axis][1])
        for name, field in interface.fields.items()
        for own, size, start in zip(field.axes, shapes[name], origins[name], strict=False)
        if own == axis
    ]
    room = [size - above for size, above in spans]
    if axis == K and spans and all(above < 0 for _, above in spans):
        from stencilgen.sdfg import descriptors

        room.append(descriptors.largest([size for size, _ in spans]))
    return room


def _with_defaults(
    interface: Interface, signature: inspect.Signature, arguments: Mapping[str, Any]
) -> Stencil:
    """The stencil, with a constant for each scalar that the call leaves out."""
    defaults = {
        name: signature.parameters[name].default for name in interface.scalars if arguments.get(name) is None
    }
    for name, default in defaults.items():
        if default is None or default is inspect.Parameter.empty:
            raise ArgumentTypeError(f"Parameter '{name}' is missing or None, but the stencil uses it")

    def fill(expr: Expr) -> Expr:
        if isinstance(expr, Scalar) and expr.name in defaults:
            return build.literal(defaults[expr.name], expr.dtype, expr.span)
        return expr

    return rewrite_everywhere(lower_limits(interface.stencil), fill)


def _crossed_inputs(
    interface: Interface,
    arguments: Mapping[str, Any],
    shapes: Mapping[str, tuple[Any, ...]],
    origins: Mapping[str, tuple[int, ...]],
    domain: Domain | None,
    lowered: Lowered,
) -> dict[str, list[tuple[slice, ...]]]:
    """The inputs that are the array of an output which changes them, each with the parts that are read.

    Without a `domain` some size is a symbol, and any points may meet. The graph then checks two outputs.
    """

    def located(name: str) -> Located:
        field, shape = interface.fields[name], shapes[name]
        strides = tuple(field.dtype.size * n for n in dense_strides(shape, range(len(shape))))
        return Located(field, phantom(SOME_ADDRESS, field.dtype.size, shape, strides), origins[name])

    copied: dict[str, list[tuple[slice, ...]]] = {}
    if domain and not all(domain):
        return copied
    for output, other in itertools.product(sorted(interface.outputs), interface.fields):
        if other == output or arguments[other] is not arguments[output]:
            continue
        if (other, output) in lowered.in_place and origins[other] == origins[output]:
            continue
        if domain and not cross(interface, located(other), located(output), domain):
            continue
        if other in interface.outputs:
            if domain:
                raise Refusal.SHARED_OUTPUTS.error(other, output)
            continue
        copied[other] = [()]
        if domain:
            used, _ = interface.windows(other, domain, as_written=False)
            copied[other] = window_slices(located(other), gathered(used), interface.footprint(domain).clamped)
    return copied
