"""Converts between tracers and the views and atoms that derived steps work on."""

from collections.abc import Sequence
from typing import NamedTuple

from stencilgen.derivatives.programs.shadows import Leaf, Shadows
from stencilgen.derivatives.programs.writing import Allocator, StepWriter
from stencilgen.derivatives.tracing.structures import Structure, Structures, is_float
from stencilgen.errors import ArgumentError, ArgumentTypeError
from stencilgen.ir import build
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import View
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType
from stencilgen.programs.capture import heap
from stencilgen.programs.capture.ndarrays import arrays, grids
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.trace import Origin, Trace
from stencilgen.programs.capture.values import Array, Flavour, Value


class Slope(NamedTuple):
    """Where the derivative that belongs to one leaf is. Without a `shadow`, it is zero."""

    leaf: Leaf
    shadow: Leaf | None
    flavour: Flavour


def allocator_of(trace: Trace, calls_library: bool = False) -> Allocator:
    """Gives out the trace's slots. A library that is called again needs its arrays laid out as before."""

    def add_buffer(
        like: str, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], is_field: bool
    ) -> int:
        keeps_layout = calls_library or any(each.keeps_layout for each in trace.origins)
        origin = Origin(trace.device or Device.CPU, is_named=True, keeps_layout=keeps_layout)
        array = trace.add_buffer(like, dtype, shape, strides, origin)
        if is_field:
            grids.make_field(trace, array)
        return array.view.slot

    def holds_field(slot: int) -> bool:
        return trace.origins[slot].local_buffer is not None

    return Allocator(
        trace.buffers, add_buffer, trace.variable, lambda: trace.device or Device.CPU, holds_field
    )


def leaf_of(trace: Trace, value: Value) -> Leaf | None:
    """The view or the atom of a float array or number. Anything else has no derivative."""
    if not is_float(trace, value):
        return None
    return trace.view(value) if isinstance(value, Array) else scalars.lift(trace, value).atom


def slopes_of(
    trace: Trace, values: Sequence[Value], leaves: Sequence[Leaf | None], shadows: Shadows
) -> list[Slope | None]:
    slopes: list[Slope | None] = []
    for value, leaf in zip(values, leaves, strict=True):
        if leaf is None:
            slopes.append(None)
        elif isinstance(leaf, View):
            slopes.append(Slope(leaf, shadows.view(leaf) if shadows.has(leaf) else None, Flavour.NUMPY))
        else:
            slopes.append(Slope(leaf, shadows.variable(leaf), max(scalars.kind_of(value)[1])))
    return slopes


def collected(
    structures: Structures, structure: Structure, slopes: Sequence[Slope | None], writer: StepWriter
) -> Value:
    """The derivatives in the shadows, as a value with the structure of what they belong to."""

    def tracer(slope: Slope) -> Value:
        leaf, shadow, flavour = slope
        if not isinstance(leaf, View):
            assert not isinstance(shadow, View)
            return scalars.number(writer.variable("slope", shadow or build.literal(0, leaf.dtype)), flavour)
        if isinstance(shadow, View) and shadow == writer.allocator.whole(shadow.slot):
            return Array(shadow)
        own = writer.allocator.like(leaf, "d_{}")
        writer.copy(own, shadow or build.literal(0, writer.dtype_of(own)))
        return Array(own)

    return structures.build(structure, iter([slope and tracer(slope) for slope in slopes]))


def seed(
    structures: Structures,
    structure: Structure,
    slopes: Sequence[Slope | None],
    value: Value,
    role: str,
    writer: StepWriter,
    span: Span | None,
) -> None:
    """Adds a user's tangents or cotangents, as `role` says, to the shadows. None stands for zero."""
    trace = structures.trace
    if isinstance(given := structures.leaves_like(structure, value), str):
        raise ArgumentTypeError(f"the {role} of `{given}` has another structure than `{given}`", span)
    for path, slope, each in zip(structure.paths(), slopes, given, strict=True):
        if each is None:
            continue
        if slope is None:
            message = f"`{path}` is no float, and so has no {role}"
            raise ArgumentTypeError(message, span, "Give None in its place.")
        if not (isinstance(each, Array) or scalars.is_number(each)):
            raise ArgumentTypeError(
                f"the {role} of `{path}` is {heap.described(each)}", span, "Give an array or a number."
            )
        wanted = slope.leaf.shape if isinstance(slope.leaf, View) else ()
        if (shape := each.view.shape if isinstance(each, Array) else ()) != wanted:
            raise ArgumentError(f"the {role} of `{path}` has the shape {shape}, and not {wanted}", span)
        with trace.writing(writer.steps):
            each = arrays.element(trace, each) if isinstance(each, Array) and not shape else each
            source = (
                trace.view(arrays.direct(trace, each))
                if isinstance(each, Array)
                else scalars.lift(trace, each).atom
            )
        if isinstance(slope.shadow, View):
            writer.add(slope.shadow, source)
        elif slope.shadow:
            writer.increase(slope.shadow, writer.atom(build.cast(source, slope.shadow.dtype)))  # type: ignore[arg-type]


def moved(slope: Slope | None, slots: dict[int, int], variables: dict[Scalar, Scalar]) -> Slope | None:
    """The slope in another program's slots and variables."""

    def move(leaf: Leaf) -> Leaf:
        if isinstance(leaf, View):
            return leaf._replace(slot=slots[leaf.slot])
        return variables[leaf] if isinstance(leaf, Scalar) else leaf

    return slope and slope._replace(leaf=move(slope.leaf), shadow=slope.shadow and move(slope.shadow))
