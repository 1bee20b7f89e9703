"""Builds the unexpanded graph, in its final form: no later pass sets a lifetime, storage or device."""

from collections.abc import Mapping, Sequence
from typing import Any

import dace

from stencilgen.analysis.extents import Halo
from stencilgen.codegen import symbols
from stencilgen.codegen.names import identifier
from stencilgen.ir.nodes import Bound, Field, I, J, K, Range, Scalar
from stencilgen.ir.traversal import uses
from stencilgen.ir.types import DType
from stencilgen.modes import Device, Mode
from stencilgen.schedule.kernel import Buffer, CpuSchedule, Kernel, Operand, loops_of
from stencilgen.schedule.lowered import Lowered
from stencilgen.schedule.serialization import dump_kernel
from stencilgen.sdfg.debuginfo import debug_info, located
from stencilgen.sdfg.node import IN_PREFIX, OUT_PREFIX, StencilKernel

STORAGE = {Device.CPU: dace.StorageType.Default, Device.GPU: dace.StorageType.GPU_Global}
DEVICE = {Device.CPU: dace.DeviceType.CPU, Device.GPU: dace.DeviceType.GPU}
LIFETIME = {Mode.STENCIL: dace.AllocationLifetime.Persistent, Mode.ORCHESTRATED: dace.AllocationLifetime.SDFG}
_ALIGNMENT = {Device.CPU: 64, Device.GPU: 128}


def build_sdfg(lowered: Lowered, mode: Mode, known: Mapping[str, Any]) -> dace.SDFG:
    """`known` gives values for symbols, such as the unit strides; all others stay free."""
    return _Builder(lowered, mode, known).build()


def dace_type(dtype: DType) -> dace.typeclass:
    return dace.bool_ if dtype is DType.BOOL else getattr(dace, str(dtype))


class _Builder:
    def __init__(self, lowered: Lowered, mode: Mode, known: Mapping[str, Any]) -> None:
        self.lowered, self.mode, self.known = lowered, mode, known
        self.device = lowered.target.device
        self.names = symbols.graph_names(lowered.stencil)
        self.sdfg = dace.SDFG(identifier(lowered.stencil.name)[:60])
        self.origins: dict[str, list[Any]] = {}
        self.domain = [self.value(name) for name in symbols.DOMAIN]

    def value(self, name: str) -> Any:
        value = self.known[name] if name in self.known else dace.symbol(name, dace.int64)
        for symbol in getattr(value, "free_symbols", ()):
            if symbol.name not in self.sdfg.symbols:
                self.sdfg.add_symbol(symbol.name, symbol.dtype)
        return value

    def build(self) -> dace.SDFG:
        stencil = self.lowered.stencil
        for parameter in stencil.parameters:
            self._add_parameter(parameter)
        self.sdfg.arg_names = [self.names[parameter.name] for parameter in stencil.parameters]
        for field, halo in self.lowered.transients.items():
            self._add_transient(field, halo)
        state = self.sdfg.add_state("kernel", is_start_block=True)
        for number, kernel in enumerate(self.lowered.kernels):
            state = self.sdfg.add_state_after(state, "kernel") if number else state
            self._add_kernel(kernel, f"{self.sdfg.name}_{number}", state)
        return self.sdfg

    def _add_parameter(self, parameter: Field | Scalar) -> None:
        name, dtype = self.names[parameter.name], dace_type(parameter.dtype)
        if isinstance(parameter, Scalar):
            descriptor = dace.data.Scalar(dtype)
        else:
            dimensions = symbols.dimensions(parameter)
            axes = dimensions[: len(parameter.axes)]
            shape = [*(self.value(symbols.symbol(name, "size", axis)) for axis in axes), *parameter.data_dims]
            strides = [self.value(symbols.symbol(name, "stride", dimension)) for dimension in dimensions]
            self.origins[parameter.name] = [self.value(symbols.symbol(name, "origin", axis)) for axis in axes]
            # An input may be the very array of an output, so no pointer is `restrict`.
            descriptor = dace.data.Array(
                dtype, shape, strides=strides, storage=STORAGE[self.device], may_alias=True
            )
        self.sdfg.add_datadesc(name, located(descriptor, debug_info(parameter.span)))

    def _add_array(
        self, name: str, field: Field, shape: Sequence[Any], strides: Sequence[Any], size: Any
    ) -> None:
        descriptor = dace.data.Array(
            dace_type(field.dtype),
            shape,
            strides=strides,
            total_size=size,
            transient=True,
            storage=STORAGE[self.device],
            lifetime=LIFETIME[self.mode],
        )
        self.sdfg.add_datadesc(name, located(descriptor, debug_info(field.span)))

    def _add_transient(self, field: Field, halo: Halo) -> None:
        """Laid out like the arguments, with the domain's first point aligned."""
        order = [axis for axis in self.lowered.target.order if axis in field.axes]
        lanes = _ALIGNMENT[self.device] // field.dtype.size
        halos = {I: halo[I], J: halo[J], K: (0, 0)}
        origin = {
            axis: -(halos[axis][0] // lanes * lanes if axis == order[-1] else halos[axis][0])
            for axis in order
        }
        sizes = {axis: origin[axis] + self.domain[axis] + halos[axis][1] for axis in order}
        pitch = dace.symbolic.int_ceil(sizes[order[-1]], lanes) * lanes
        strides, size = _strides(
            [*range(3, 3 + len(field.data_dims)), *order],
            sizes | dict(enumerate(field.data_dims, 3)) | {order[-1]: pitch},
        )
        self.origins[field.name] = [origin[axis] for axis in field.axes]
        dimensions = [*field.axes, *range(3, 3 + len(field.data_dims))]
        shape = [*(sizes[axis] for axis in field.axes), *field.data_dims]
        self._add_array(self.names[field.name], field, shape, [strides[n] for n in dimensions], size)

    def _add_buffer(self, buffer: Buffer, schedule: CpuSchedule, workers: Any) -> None:
        """Its dimensions are the worker, I, J, K and the data dimensions."""
        field = buffer.field
        sizes = {axis: self._at(extent.size, axis) for axis, extent in enumerate(buffer.extents)}
        sizes |= dict(enumerate(field.data_dims, 3))
        middle = schedule.cross if schedule.vector == K else K
        strides, size = _strides([schedule.march, *range(3, len(sizes)), middle, schedule.vector], sizes)
        size += 2 * _ALIGNMENT[self.device] // field.dtype.size  # keeps workers off each other's cache lines
        shape, steps = [workers, *sizes.values()], [size, *(strides[n] for n in sizes)]
        self._add_array(self.names[field.name], field, shape, steps, workers * size)

    def _at(self, bound: Bound | None, axis: int) -> Any:
        assert bound is not None
        return bound.offset + (self.domain[axis] if bound.from_end else 0)

    def _add_kernel(self, kernel: Kernel, label: str, state: dace.SDFGState) -> None:
        used = [*(o.field for o in kernel.operands), *kernel.scalars, *(b.field for b in kernel.buffers)]
        node = StencilKernel(label)
        node.kernel = dump_kernel(kernel, {item.name: self.names[item.name] for item in used})
        node.device, node.domain = DEVICE[self.device], tuple(self.domain)
        state.add_node(located(node, debug_info(kernel.span)))
        first_use: dict[tuple[str, bool], Any] = {}
        for _, _, loop in loops_of(kernel.sweeps):
            for access, is_write, _ in uses(loop.body):
                first_use.setdefault((access.name, is_write), access.span)

        def connect(item: Field | Scalar, memlet: dace.Memlet, is_write: bool) -> None:
            name = self.names[item.name]
            access = located(
                state.add_access(name), debug_info(first_use.get((item.name, is_write)) or item.span)
            )
            kind = dace.pointer(dace_type(item.dtype)) if isinstance(item, Field) else dace_type(item.dtype)
            if is_write:
                node.add_out_connector(OUT_PREFIX + name, kind)
                state.add_edge(node, OUT_PREFIX + name, access, None, memlet)
            else:
                node.add_in_connector(IN_PREFIX + name, kind)
                state.add_edge(access, None, node, IN_PREFIX + name, memlet)

        starts = []
        for operand in kernel.operands:
            # What is only partly overwritten is an input too: the rest of it must survive.
            is_kept = not operand.fills and operand.field not in self.lowered.transients
            read = operand.reads if operand.reads is not None or not is_kept else operand.writes
            if read is not None:
                connect(operand.field, memlet := self._memlet(operand, read, False), False)
            if operand.writes is not None:
                connect(
                    operand.field, memlet := self._memlet(operand, operand.writes, not operand.fills), True
                )
            origin = self.origins[operand.field.name]
            starts += [start - at for start, at in zip(memlet.subset.min_element(), origin, strict=False)]
        node.starts = tuple(starts)
        for scalar in kernel.scalars:
            connect(scalar, dace.Memlet(data=self.names[scalar.name], subset="0"), False)
        if isinstance(kernel.schedule, CpuSchedule):
            node.workers = self.value(symbols.THREADS) if kernel.schedule.width else 1
            for buffer in kernel.buffers:
                self._add_buffer(buffer, kernel.schedule, node.workers)
                name = self.names[buffer.field.name]
                connect(buffer.field, dace.Memlet.from_array(name, self.sdfg.arrays[name]), True)

    def _memlet(self, operand: Operand, window: tuple[Range, ...], is_partial: bool) -> dace.Memlet:
        """The box of elements that the kernel may touch, and no more."""
        field, name = operand.field, self.names[operand.field.name]
        ranges = [(0, size - 1, 1) for size in self.sdfg.arrays[name].shape]
        is_unreached = any(limits.start == limits.stop for limits in window)
        for n, (axis, limits, origin) in enumerate(
            zip(field.axes, window, self.origins[field.name], strict=True)
        ):
            if not is_unreached and not (axis == K and operand.clamped):
                ranges[n] = (
                    origin + self._at(limits.start, axis),
                    origin + self._at(limits.stop, axis) - 1,
                    1,
                )
        is_dynamic = is_partial or is_unreached or operand.clamped
        return dace.Memlet(data=name, subset=dace.subsets.Range(ranges), dynamic=is_dynamic)


def _strides(order: Sequence[int], sizes: Mapping[int, Any]) -> tuple[dict[int, Any], Any]:
    """Dense strides for dimensions listed from the slowest to the fastest, and the size of the whole."""
    strides, size = {}, 1
    for dimension in reversed(order):
        strides[dimension], size = size, size * sizes[dimension]
    return strides, size
