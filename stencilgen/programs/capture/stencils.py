"""Captures calls of stencils. One that fails the checks of any call is left to Python, to raise there."""

import functools
import itertools
from dataclasses import replace
from typing import Any

from stencilgen.building.stencils import DefinedStencil
from stencilgen.compiler.analysis.buffer_overlap import SOME_ADDRESS, overlap, phantom, sample_array
from stencilgen.compiler.analysis.pieces import gathered
from stencilgen.compiler.analysis.usage import make_run
from stencilgen.compiler.passes.guard import may_fault
from stencilgen.errors import CheckError, GTError
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Field, Scalar
from stencilgen.ir.program import Routine, Run, RunOperand
from stencilgen.programs.capture import heap, regions
from stencilgen.programs.capture.ndarrays import arrays, grids
from stencilgen.programs.capture.numbers import scalars
from stencilgen.programs.capture.staging import MovingOrigin, Staging
from stencilgen.programs.capture.timing import TimedCall, note_call
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import (
    Array,
    Flavour,
    NotStatic,
    Number,
    Object,
    Unsupported,
    Value,
    left_to_raise,
)
from stencilgen.reference.memory import Located
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.foreign import as_array, axis_order, default_origin, unwrap
from stencilgen.runtime.arrays.memory import is_plain_array
from stencilgen.runtime.backends import Engine
from stencilgen.runtime.checks.arguments import CheckedCall, check_call, explicit_origins, shared_origin
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.checks.known_calls import Inferred
from stencilgen.runtime.checks.overlap import cross, window_slices


def call_stencil(
    trace: Trace, callee: Object, arguments: list[Value], keywords: dict[str, Value], is_run: bool
) -> None:
    """Sorts the arguments of a stencil's call, or with `is_run` of its `run`, and captures it."""
    identity = heap.constant_call(getattr, callee.value, "_identity")  # which defines a lazy stencil
    trace.guards.require("{}._identity == {}", callee, identity)
    stencil, frozen = callee.value._defined, callee.value._placement
    if not stencil.has_source:
        raise Unsupported("the stencil comes from a bundle")
    if trace.is_running and stencil.backend.engine is not Engine.COMPILED:
        raise Unsupported(f"the stencil has the backend {stencil.backend.name}")
    if trace.is_running and stencil.is_watched:
        raise Unsupported("the stencil is checked, or prints")
    positional = [] if frozen else stencil.positional
    leading = ["_domain_", "_origin_", "exec_info"] if is_run else positional
    given = dict(zip(leading, arguments, strict=False)) | keywords
    if len(given) != len(arguments) + len(keywords):
        raise Unsupported("it raises TypeError")
    exec_info = given.pop("exec_info", None)
    placement = given.get("_origin_"), given.get("_domain_")
    origin: Any
    domain: Any
    if frozen:
        origin, domain, validate = frozen.origins, frozen.domain, False
    else:
        names = ("_origin_", "_domain_") if is_run else ("origin", "domain")
        origin, domain = given.pop(names[0], None), heap.plain_origin(trace, given.pop(names[1], None))
        if not any(MovingOrigin.numbers_in(trace, origin)):
            origin = heap.plain_origin(trace, origin)
        elif domain is None or exec_info is not None or is_run or may_fault(stencil.routine):
            raise NotStatic("a run-time origin needs a `domain`, and a stencil without run-time indices")
        else:
            origin = MovingOrigin(trace, origin)
        validate = not is_run and bool(heap.plain(trace, given.pop("validate_args", True)))
    with left_to_raise():
        if is_run and (domain is None or explicit_origins(stencil.interface, origin) is None):
            raise Unsupported("it raises ArgumentError")
        arguments_by_name = stencil.with_defaults(given)
        call = _call(trace, stencil, arguments_by_name, origin, domain, validate, reorder=not is_run)
    if any(regions.enclosing(trace)) and may_fault(stencil.routine):
        regions.require_unnoticed(trace, (CheckError,), f"the stencil `{stencil.name}`")

    if exec_info is None:
        return
    if is_run:
        pairs = zip(placement, (origin, domain), strict=True)
        timed = TimedCall(*(tracer if isinstance(tracer, Object) else value for tracer, value in pairs))
    elif frozen:
        timed = TimedCall(heap.plain(trace, trace.guards.attribute(callee, "origin")), domain)
    else:
        shared = shared_origin(origin)
        origins = Inferred.of(call).origins
        timed = TimedCall(origins if shared is None else {"_all_": shared} | origins, call.domain)
    note_call(trace, exec_info, timed, is_run)


class _Described:
    """Looks like an array to the checks of a call."""

    def __init__(self, array: Any, origin: Any) -> None:
        self.__array_interface__, self.__gt_origin__ = array.__array_interface__, origin
        self._array = array  # the interface alone does not keep the memory alive


def _call(
    trace: Trace,
    stencil: DefinedStencil,
    given: dict[str, Value],
    origin: Any,
    domain: Any,
    validate: bool,
    reorder: bool,
) -> CheckedCall:
    """Checks the call on samples of its arguments, and adds its `Run` to the trace."""
    interface, device = stencil.interface, stencil.backend.device
    fields, own_origins = {}, {}
    for name, field in interface.fields.items():
        fields[name], own_origins[name] = _field(trace, field, given[name], device, reorder)
        if device is Device.GPU and isinstance(given[name], Object):
            _borrow(trace, name, given[name], is_written=name in interface.outputs)
        if grids.is_field(trace, fields[name]):
            fields[name] = replace(fields[name], view=grids.padded(trace, fields[name].view))
    numbers = {name: _sample(trace, scalar, given[name]) for name, scalar in interface.scalars.items()}
    if isinstance(origin, MovingOrigin):
        if trace.distribution:
            raise NotStatic("it needs a number that only the running program knows")
        check = functools.partial(
            _check, trace, interface, fields, own_origins, numbers, domain=domain, validate=True
        )
        try:
            fields, origin = origin.windows(fields, check), origin.at()
        except GTError:
            raise NotStatic("the origin may put the domain outside an array") from None
    views_given = tuple(array.view for array in fields.values())
    key = stencil, views_given, repr((own_origins, numbers, origin, domain, validate))
    if key not in trace.calls:  # a loop's body is captured several times
        trace.calls[key] = _check(trace, interface, fields, own_origins, numbers, origin, domain, validate)
    call: CheckedCall = trace.calls[key]
    if not all(call.domain):
        return call
    atoms = {}
    for name, scalar in interface.scalars.items():
        value = given[name] if scalars.is_number(given[name]) else call.scalars[name]
        atoms[name] = scalars.converted(trace, value, scalar.dtype)
    staging = Staging(trace, fields, interface.outputs)
    operands = {name: trace.view(array) for name, array in staging.arrays.items()}
    located = {name: (view, call.fields[name].origin) for name, view in operands.items()}
    run = make_run(stencil.routine, call.domain, located, atoms, trace.span)
    staging.copy_in(run)
    run = _without_crossings(trace, interface, run, staging.arrays)
    trace.emit(_in_three_dimensions(run, stencil.lifted_routine) if interface.absent_axes else run)
    staging.copy_out(run)
    trace.stencils.add(stencil.identity)
    trace.waits |= stencil.options.device_sync
    return call


def _in_three_dimensions(run: Run, lifted: Routine) -> Run:
    """The call of a 2D or a 1D stencil, as one of its lifted form. That fuses with array arithmetic too."""
    fields, located = lifted.stencil.arguments(), {}
    for field, view, origin, *_ in run.operands:
        places = [field.axes.index(axis) if axis in field.axes else None for axis in fields[field.name].axes]
        view = views.rearranged(view, [*places, *range(len(field.axes), len(view.shape))])
        located[field.name] = view, tuple(0 if place is None else origin[place] for place in places)
    return make_run(lifted, run.domain, located, dict(run.scalars), run.span)


def _check(
    trace: Trace,
    interface: Interface,
    fields: dict[str, Array],
    own_origins: dict[str, Any],
    numbers: dict[str, Any],
    origin: Any,
    domain: Any,
    validate: bool,
) -> CheckedCall:
    """Runs the checks of any call on samples of the arrays."""
    samples = {}
    for name, array in fields.items():
        sample = sample_array(arrays.dtype_of(trace, array).numpy, array.view.shape)
        samples[name] = sample if own_origins[name] is None else _Described(sample, own_origins[name])
    samples |= numbers
    if on_grid := [name for name, array in fields.items() if grids.is_field(trace, array)]:
        assert trace.distribution
        return trace.distribution.check_call(interface, samples, on_grid, origin, domain, validate)
    return check_call(interface, samples, origin, domain, Device.CPU, reorder=False, validate=validate)


def _field(trace: Trace, field: Field, value: Value, device: Device, reorder: bool) -> tuple[Array, Any]:
    """The array in a field's argument, and the origin that the argument brings along."""
    origin = None
    if isinstance(value, Object) and not hasattr(value.value, "__torch_function__"):
        if heap.has_changed_objects(trace):
            raise Unsupported(f"`{field.name}` wraps an array, which a line before may have replaced")
        guards, wrapper = trace.guards, value

        def read(template: str, *operands: Value) -> Any:
            return heap.plain(trace, heap.adopt(trace, guards.read(template, *operands)))

        inner = guards.read("{}({}, {}, {})", as_array, field.name, wrapper, device, name=wrapper.name)
        value = heap.adopt(trace, inner)
        origin = read("{}({})", default_origin, wrapper)
        order = read("{}({}, {})", axis_order, field, wrapper) if reorder else None
        if order and order != sorted(order):
            if origin is not None or not isinstance(value, Array):
                raise Unsupported(f"`{field.name}` has both an order and an origin of its own")
            value = Array(views.rearranged(value.view, order), value.version, is_whole=False)
    if not isinstance(value, Array) or arrays.device_of(trace, value) is not device:
        raise Unsupported(f"`{field.name}` is no {device.name} array that a program can hold")
    return value, origin


def _borrow(trace: Trace, name: str, wrapper: Value, is_written: bool) -> None:
    """Takes a GPU array of another library. It may be read-only, and a plan cannot make its stream wait."""
    owner = trace.guards.read("{}({})", unwrap, wrapper)
    if is_plain_array(owner.value):
        return
    if is_written:
        trace.guards.require("not {}({})", cuda.is_read_only, owner, otherwise=f"`{name}` is read-only")
    trace.waits = True


def _sample(trace: Trace, scalar: Scalar, value: Value) -> Any:
    """A scalar of the same type, for the checks. Whether the true one fits is seen when it is converted."""
    if not scalars.is_number(value):
        return heap.plain(trace, value)
    dtype, flavours = scalars.kind_of(value)
    may_be_fraction = dtype.is_float and not scalar.dtype.is_float
    if Flavour.CUPY in flavours or (may_be_fraction and isinstance(value, Number)):
        raise Unsupported(f"`{scalar.name}` may be refused")
    if may_be_fraction:
        return heap.plain(trace, value)
    return scalars.python_type(dtype, min(flavours))(1)


def _without_crossings(trace: Trace, interface: Interface, run: Run, fields: dict[str, Array]) -> Run:
    """Copies each input that an output would change, so that the result is that of separate arrays."""
    outputs = [operand for operand in run.operands if operand.writes]
    for output in outputs:
        arrays.writable(trace, replace(fields[output.field.name], view=output.view))
    crossed = {}
    parts = {id(operand): views.part_of(operand.view) for operand in run.operands}
    for output, other in itertools.product(outputs, run.operands):
        if other is output or not overlap(trace.buffers, parts[id(output)], parts[id(other)]):
            continue
        key = run.routine, run.domain, other, output
        if key not in trace.calls:
            trace.calls[key] = cross(interface, _located(trace, other), _located(trace, output), run.domain)
        if trace.calls[key]:
            if other.writes:
                raise Unsupported(f"the outputs `{output.field.name}` and `{other.field.name}` overlap")
            crossed[other.field.name] = other
    if not crossed:
        return run
    located = {operand.field.name: (operand.view, operand.origin) for operand in run.operands}
    for name, operand in crossed.items():
        used, _ = interface.windows(name, run.domain, as_written=False)
        clamped = interface.footprint(run.domain).clamped
        parts_read = window_slices(_located(trace, operand), gathered(used), clamped)
        copy = arrays.copy_of(trace, replace(fields[name], view=operand.view), parts=parts_read)
        located[name] = copy.view, operand.origin
    return make_run(run.routine, run.domain, located, dict(run.scalars), run.span)


def _located(trace: Trace, operand: RunOperand) -> Located:
    """The operand as an array that is never read, at its place in its block of memory."""
    view, buffer = operand.view, trace.buffers[operand.view.slot]
    size = buffer.dtype.size
    start = SOME_ADDRESS + buffer.offset + size * views.offset_of(view, buffer)
    strides = tuple(size * stride for stride in views.strides_of(view, buffer))
    return Located(operand.field, phantom(start, size, view.shape, strides), operand.origin)
