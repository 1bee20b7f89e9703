"""Where a GPU thread finds each element: in global memory, in shared memory or in its own registers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from stencilgen.compiler.codegen import text
from stencilgen.compiler.codegen.binding import Binding, BoundArray
from stencilgen.compiler.codegen.loop_ir import (
    ZERO,
    Constant,
    Convert,
    Declare,
    Define,
    Element,
    LoopExpr,
    Variable,
)
from stencilgen.compiler.codegen.lowering import bounds
from stencilgen.compiler.codegen.lowering.parameters import (
    FIRST_DATA_DIMENSION,
    Parameters,
    literal_subscripts,
)
from stencilgen.compiler.schedule.kernel import Buffer, GpuSchedule, Place, Sweep, loops_of
from stencilgen.ir.nodes import Access, I, J, K
from stencilgen.ir.traversal import uses

SHARED_MEMORY = Variable("chip", type="uint8_t*")


def lay_out_buffers(parameters: Parameters, schedule: GpuSchedule, binding: Binding) -> list[Define]:
    """Gives each buffer its strides. Returns the pointers to those in shared memory."""
    pointers: list[Define] = []
    address: LoopExpr = SHARED_MEMORY
    # The widest types come first, so that all are aligned.
    for buffer in sorted(parameters.kernel.buffers, key=lambda buffer: -buffer.field.dtype.size):
        field = buffer.field
        if buffer.place is Place.MEMORY:
            parameters.add_array(field, binding.arrays[field.name], (I, J, K), is_input=False)
            continue
        strides = _on_chip_strides(buffer, schedule)
        parameters.describe(field, BoundArray("", tuple(map(str, strides))), (I, J, K))
        if buffer.place is Place.SHARED:
            start = Convert(address, type=f"{text.memory_type(field.dtype)}*")
            pointers.append(Define(parameters.array(field.name), start))
            address += bounds.position(buffer.extents[K].size, K) * (strides[K] * field.dtype.size)
    return pointers


def _on_chip_strides(buffer: Buffer, schedule: GpuSchedule) -> list[int]:
    """Levels are outermost, then the data dimensions, and then the plane or a thread's own columns."""
    sizes = [*(extent.size.offset for extent in buffer.extents), *buffer.field.data_dims]
    plane = schedule.buffer_order[1:]
    if buffer.place is Place.PRIVATE:
        plane, sizes[schedule.slow] = (schedule.slow,), schedule.columns
    strides, size = [0] * len(sizes), 1
    for dimension in reversed([K, *range(FIRST_DATA_DIMENSION, len(sizes)), *plane]):
        strides[dimension] = size
        size *= sizes[dimension]
    return strides


def declare_private(parameters: Parameters, buffer: Buffer, columns: int) -> Declare:
    field = buffer.field
    variable = Variable(parameters.names[field.name], type=field.dtype)
    return Declare(variable, count=buffer.extents[K].size.offset * math.prod(field.data_dims) * columns)


def newest_levels(sweep: Sweep) -> dict[str, int]:
    """For each field, how far ahead of a step the sweep uses it."""
    newest: dict[str, int] = {}
    for _, stage, loop in loops_of((sweep,)):
        for access, _, _ in uses(loop.body):
            ahead = (stage.shift + access.offset[K]) * sweep.order
            newest[access.name] = max(ahead, newest.get(access.name, ahead))
    return newest


@dataclass(frozen=True)
class ThreadMemory:
    """The memory of a stage that lies `shift` levels from the step of a sweep in `direction`.

    A ring in registers has its `newest` level first, so that every index into it is a constant.
    `column` counts the thread's own columns.
    """

    parameters: Parameters
    buffers: Mapping[str, Buffer]
    column: LoopExpr
    newest: Mapping[str, int]
    direction: int = 0
    shift: int = 0

    def element(self, access: Access, subscripts: Mapping[int, LoopExpr]) -> Element:
        indices = {axis: self._index(access, axis) for axis in (I, J, K) if axis not in subscripts}
        indices |= {**subscripts, **literal_subscripts(access)}
        terms = (indices[n] * self.parameters.stride(access, n) for n in sorted(indices))
        return Element(self.parameters.array(access.name), sum(terms, ZERO), type=access.dtype)

    def _index(self, access: Access, axis: int) -> LoopExpr:
        buffer = self.buffers.get(access.name)
        if buffer is None:
            return bounds.POINT[axis] + access.offset[axis]
        if axis != K and buffer.place is Place.PRIVATE:
            return self.column
        if buffer.place is Place.PRIVATE and K in buffer.field.axes:
            return Constant(self.newest[access.name] - (self.shift + access.offset[K]) * self.direction)
        return bounds.buffer_index(buffer.extents[axis], axis, access.offset[axis])
