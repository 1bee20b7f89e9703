"""Builds a stencil's unexpanded graph in its final form: no later pass sets a lifetime, storage or device."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dace

from stencilgen.compiler.analysis.axes import absent_axes
from stencilgen.compiler.codegen import symbols
from stencilgen.compiler.codegen.names import identifier
from stencilgen.compiler.schedule.kernel import Buffer, Kernel
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.ir.modes import Device, Mode
from stencilgen.ir.nodes import Field, K, Scalar, Stencil
from stencilgen.ir.span import Span
from stencilgen.sdfg import kernels
from stencilgen.sdfg.elements import add_access, debug_info, declare_symbols, located, symbols_in
from stencilgen.sdfg.kernels import Port, dace_type
from stencilgen.sdfg.settings import default_settings
from stencilgen.sdfg.stacks import find_layers, stored_buffers

STORAGE = {Device.CPU: dace.StorageType.Default, Device.GPU: dace.StorageType.GPU_Global}
LIFETIME = {Mode.STENCIL: dace.AllocationLifetime.Persistent, Mode.ORCHESTRATED: dace.AllocationLifetime.SDFG}
BUFFER_PADDING = {Device.CPU: 4096, Device.GPU: 128}
"""Bytes between the workers' parts of a transient. A CPU's prefetcher would steal lines from a nearer one."""
_LAYER_PADDING = 192
"""Bytes between the layers of a stack, which keep them off each other's cache sets."""


@default_settings()
def build_sdfg(lowered: Lowered, mode: Mode | None, known: Mapping[str, Any], is_guarded: bool) -> dace.SDFG:
    """A graph with a state and a library node for each kernel.

    `known` gives values for symbols, such as the unit strides; all others stay free. Without a `mode` there
    are no transients: scratch is an argument, for a launch plan to place. A guarded graph refuses a domain or
    arrays that it does not fit. Our own calls have checked that already.
    """
    return _Builder(lowered, mode, known, is_guarded).build()


def scratch_descriptor(
    buffer: Buffer,
    order: tuple[int, ...],
    domain: Sequence[Any],
    workers: Any,
    device: Device,
    mode: Mode | None,
    layers: int = 1,
) -> dace.data.Array:
    """The array that holds a buffer. Its dimensions are the worker, I, J, K, the data's, and a stack's."""
    field = buffer.field
    sizes = {axis: extent.size.at(domain[axis]) for axis, extent in enumerate(buffer.extents)}
    sizes |= dict(enumerate(field.data_dims, 3))
    strides, size = _dense_strides(sizes, order)
    if layers > 1:
        size += _LAYER_PADDING // field.dtype.size
        sizes[len(sizes)] = layers
        strides.append(size)
        size *= layers
    size += BUFFER_PADDING[device] // field.dtype.size
    return _own_array(field, [workers, *sizes.values()], [size, *strides], workers * size, device, mode)


def transient_descriptor(
    field: Field, target: Target, domain: Sequence[Any], mode: Mode | None
) -> dace.data.Array:
    """The array that passes a temporary from one of a stencil's kernels to another."""
    sizes = {axis: domain[axis] for axis in field.axes} | dict(enumerate(field.data_dims, K + 1))
    strides, size = _dense_strides(sizes, target.order)
    return _own_array(field, list(sizes.values()), strides, size, target.device, mode)


def _dense_strides(sizes: Mapping[int, Any], order: Sequence[int]) -> tuple[list[Any], Any]:
    """The stride of each dimension, and the number of elements. Data dimensions follow the outermost axis."""
    data_dimensions = [dimension for dimension in sizes if dimension > K]
    strides, size = {}, 1
    for dimension in reversed([order[0], *data_dimensions, *order[1:]]):
        if dimension in sizes:
            strides[dimension], size = size, size * sizes[dimension]
    return [strides[dimension] for dimension in sizes], size


def _own_array(
    field: Field, shape: Sequence[Any], strides: Sequence[Any], size: Any, device: Device, mode: Mode | None
) -> dace.data.Array:
    """An array that only the graph's kernels use. Without a `mode`, a launch plan lends it."""
    descriptor = dace.data.Array(
        dace_type(field.dtype),
        shape,
        strides=strides,
        total_size=size,
        transient=mode is not None,
        may_alias=device is Device.GPU,  # `restrict` would let loads pass a barrier
        storage=STORAGE[device],
        lifetime=LIFETIME[mode] if mode else dace.AllocationLifetime.Scope,
    )
    return located(descriptor, debug_info(field.span))


def undefine_macros(sdfg: dace.SDFG, names: Iterable[str]) -> None:
    """Frees users' names from the C library's macros, which DaCe's header brings in."""
    sdfg.append_global_code("".join(f"#undef {name}\n" for name in names if name[0].isupper()))


def variable_names(stencil: Stencil) -> list[str]:
    """What generated code calls the stencil's parameters and temporaries."""
    names = symbols.graph_names(stencil)
    return [names[item.name] for item in (*stencil.parameters, *stencil.temporaries)]


class _Builder:
    def __init__(
        self, lowered: Lowered, mode: Mode | None, known: Mapping[str, Any], is_guarded: bool
    ) -> None:
        self.lowered, self.mode, self.known, self.is_guarded = lowered, mode, known, is_guarded
        self.smallest = lowered.smallest_domain() if is_guarded else (0, 0, 0)
        self.device = lowered.target.device
        self.names = symbols.graph_names(lowered.stencil)
        self.sdfg = dace.SDFG(identifier(lowered.stencil.name)[:60])
        self.names.reserve(map(str, symbols_in(known.values())))
        self.ports: dict[str, Port] = {}
        self._accessed: set[str] = set()
        absent = absent_axes(lowered.stencil)
        self.domain = [1 if axis in absent else self.value(name) for axis, name in enumerate(symbols.DOMAIN)]

    def value(self, name: str) -> Any:
        """What a symbol is known to be, or else the symbol itself."""
        value = self.known[name] if name in self.known else dace.symbol(name, dace.int64)
        declare_symbols(self.sdfg, [value])
        return value

    def build(self) -> dace.SDFG:
        stencil = self.lowered.stencil
        for parameter in stencil.parameters:
            self._add_parameter(parameter)
        self.sdfg.arg_names = [self.names[parameter.name] for parameter in stencil.parameters]
        for field in self.lowered.transients:
            self._add_transient(field)
        undefine_macros(self.sdfg, variable_names(stencil))
        state = self.sdfg.add_state("kernel", is_start_block=True)
        has_outline = self.is_guarded and len(self.lowered.kernels) > 1
        if has_outline:  # so that a call is refused before any kernel has changed an array
            self._add_kernel(self.lowered.outline(), self.sdfg.name, state, only_checks=True)
        for number, kernel in enumerate(self.lowered.kernels):
            state = self.sdfg.add_state_after(state, "kernel") if number or has_outline else state
            self._add_kernel(kernel, f"{self.sdfg.name}_{number}", state)
        return self.sdfg

    def _add_parameter(self, parameter: Field | Scalar) -> None:
        name, dtype = self.names[parameter.name], dace_type(parameter.dtype)
        if isinstance(parameter, Scalar):
            self.ports[parameter.name] = Port(name)
            descriptor = dace.data.Scalar(dtype)
        else:
            dimensions = symbols.dimensions(parameter)
            axes = dimensions[: len(parameter.axes)]
            shape = [*(self.value(symbols.symbol(name, "size", axis)) for axis in axes), *parameter.data_dims]
            strides = [self.value(symbols.symbol(name, "stride", dimension)) for dimension in dimensions]
            origin = [self.value(symbols.symbol(name, "origin", axis)) for axis in axes]
            self.ports[parameter.name] = Port(name, shape, origin)
            # An input may be the very array of an output, so no pointer is `restrict`.
            descriptor = dace.data.Array(
                dtype, shape, strides=strides, storage=STORAGE[self.device], may_alias=True
            )
        self.sdfg.add_datadesc(name, located(descriptor, debug_info(parameter.span)))

    def _add_transient(self, field: Field) -> None:
        array = transient_descriptor(field, self.lowered.target, self.domain, self.mode)
        name = self.sdfg.add_datadesc(self.names[field.name], array)
        self.ports[field.name] = Port(name, array.shape, [0] * len(field.axes))

    def _add_kernel(
        self, kernel: Kernel, label: str, state: dace.SDFGState, only_checks: bool = False
    ) -> None:
        schedule, names, domain = kernel.schedule, self.names, self.domain
        for buffer in kernel.buffers:
            if buffer.field.name in self.ports:  # an earlier kernel has one of the same name
                names.forget(buffer.field.name)
        workers = kernels.count_workers(schedule, domain, lambda: self.value(symbols.THREADS))
        stored = replace(kernel, registers=(), sweeps=()) if only_checks else kernel
        node = kernels.make_node(label, stored, names, domain, self.smallest, workers)
        node.is_guarded = self.is_guarded
        node.lifetime = LIFETIME[self.mode or Mode.ORCHESTRATED]
        if kernel.faults and not self.is_guarded:
            node.mailbox = (self.value(symbols.MAILBOX),)
        if self.lowered.target.is_windowed:
            node.window = tuple(map(self.value, symbols.WINDOW))
        order, layers = schedule.buffer_order, find_layers(kernel, self.is_guarded)
        for buffer in stored_buffers(kernel, self.is_guarded):
            count = layers[buffer.field.name].total if buffer.field.name in layers else 1
            array = scratch_descriptor(buffer, order, domain, workers, self.device, self.mode, count)
            name = self.sdfg.add_datadesc(names[buffer.field.name], array)
            self.ports[buffer.field.name] = Port(name, array.shape)

        def access(state: dace.SDFGState, name: str, is_write: bool, span: Span | None) -> Any:
            added = add_access(state, name, debug_info(span))
            # DaCe warns of a transient that is an input at its first use, as one that is partly written is.
            is_new = self.sdfg.arrays[name].transient and name not in self._accessed
            added.setzero = self.is_guarded and is_new and not is_write
            self._accessed.add(name)
            return added

        kernels.add_node(state, node, kernel, names, self.ports, access)
