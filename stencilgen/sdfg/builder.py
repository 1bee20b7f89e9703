"""Builds the unexpanded graph, in its final form: no later pass sets a lifetime, storage or device."""

import math
from collections.abc import Mapping
from typing import Any

import dace
import sympy

from stencilgen.analysis.footprint import Domain
from stencilgen.codegen import symbols
from stencilgen.codegen.names import identifier
from stencilgen.ir.nodes import Bound, Field, K, Range, Scalar
from stencilgen.ir.traversal import uses
from stencilgen.ir.types import DType
from stencilgen.modes import Device, Mode
from stencilgen.schedule.kernel import Buffer, CpuSchedule, GpuSchedule, Kernel, Operand, Place, loops_of
from stencilgen.schedule.lowered import Lowered
from stencilgen.schedule.serialization import dump_kernel
from stencilgen.sdfg.debuginfo import debug_info, located
from stencilgen.sdfg.node import IN_PREFIX, OUT_PREFIX, StencilKernel

STORAGE = {Device.CPU: dace.StorageType.Default, Device.GPU: dace.StorageType.GPU_Global}
DEVICE = {Device.CPU: dace.DeviceType.CPU, Device.GPU: dace.DeviceType.GPU}
LIFETIME = {Mode.STENCIL: dace.AllocationLifetime.Persistent, Mode.ORCHESTRATED: dace.AllocationLifetime.SDFG}
BUFFER_PADDING = 128
"""Bytes between the parts of a transient, which keep workers off each other's cache lines."""


def build_sdfg(lowered: Lowered, mode: Mode, known: Mapping[str, Any], is_guarded: bool) -> dace.SDFG:
    """`known` gives values for symbols, such as the unit strides; all others stay free.

    A guarded graph refuses a domain that it is not valid on. Our own calls have checked that already.
    """
    return _Builder(lowered, mode, known, lowered.smallest_domain() if is_guarded else (0, 0, 0)).build()


def dace_type(dtype: DType) -> dace.typeclass:
    return dace.bool_ if dtype is DType.BOOL else getattr(dace, str(dtype))


class _Builder:
    def __init__(self, lowered: Lowered, mode: Mode, known: Mapping[str, Any], smallest: Domain) -> None:
        self.lowered, self.mode, self.known, self.smallest = lowered, mode, known, smallest
        self.device = lowered.target.device
        self.names = symbols.graph_names(lowered.stencil)
        self.sdfg = dace.SDFG(identifier(lowered.stencil.name)[:60])
        self.names.reserve(str(s) for value in known.values() for s in getattr(value, "free_symbols", ()))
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
        # DaCe's header brings in the C library's macros, which may have the names of users' fields.
        spelled = (self.names[item.name] for item in (*stencil.parameters, *stencil.temporaries))
        self.sdfg.append_global_code("".join(f"#undef {name}\n" for name in spelled if name[0].isupper()))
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

    def _add_buffer(self, buffer: Buffer, order: tuple[int, ...], workers: Any) -> None:
        """Its dimensions are the worker, I, J, K and the data dimensions."""
        field = buffer.field
        sizes = {axis: self._at(extent.size, axis) for axis, extent in enumerate(buffer.extents)}
        sizes |= dict(enumerate(field.data_dims, 3))
        strides, size = {}, 1
        for dimension in reversed([order[0], *range(3, len(sizes)), *order[1:]]):
            strides[dimension], size = size, size * sizes[dimension]
        size += BUFFER_PADDING // field.dtype.size
        descriptor = dace.data.Array(
            dace_type(field.dtype),
            [workers, *sizes.values()],
            strides=[size, *(strides[dimension] for dimension in sizes)],
            total_size=workers * size,
            transient=True,
            may_alias=self.device is Device.GPU,  # `restrict` would let loads pass a barrier
            storage=STORAGE[self.device],
            lifetime=LIFETIME[self.mode],
        )
        self.sdfg.add_datadesc(self.names[field.name], located(descriptor, debug_info(field.span)))

    def _workers(self, schedule: CpuSchedule | GpuSchedule) -> Any:
        if isinstance(schedule, CpuSchedule):
            return self.value(symbols.THREADS) if schedule.width or schedule.levels else 1
        spans = zip(self.domain, schedule.spans, strict=True)
        tiles = math.prod(dace.symbolic.int_ceil(size, span) for size, span in spans if span)
        return sympy.Min(tiles, schedule.most_blocks) if schedule.most_blocks else tiles

    def _at(self, bound: Bound | None, axis: int) -> Any:
        assert bound is not None
        return bound.offset + (self.domain[axis] if bound.from_end else 0)

    def _add_kernel(self, kernel: Kernel, label: str, state: dace.SDFGState) -> None:
        used: list[Field | Scalar] = [
            *(o.field for o in kernel.operands),
            *kernel.scalars,
            *(b.field for b in kernel.buffers),
        ]
        node = StencilKernel(label)
        node.kernel = dump_kernel(kernel, {item.name: self.names[item.name] for item in used})
        node.device, node.domain, node.smallest = DEVICE[self.device], tuple(self.domain), self.smallest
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
            kind = dace.pointer(dace_type(item.dtype)) if isinstance(item, Field) else None
            if is_write:
                node.add_out_connector(OUT_PREFIX + name, kind)
                state.add_edge(node, OUT_PREFIX + name, access, None, memlet)
            else:
                node.add_in_connector(IN_PREFIX + name, kind)
                state.add_edge(access, None, node, IN_PREFIX + name, memlet)

        starts = []
        for operand in kernel.operands:
            # What is only partly overwritten is an input too: the rest of it must survive.
            read = operand.reads if operand.reads is not None or operand.fills else operand.writes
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
        node.workers = self._workers(kernel.schedule)
        for buffer in (buffer for buffer in kernel.buffers if buffer.place is Place.MEMORY):
            self._add_buffer(buffer, kernel.schedule.buffer_order, node.workers)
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
