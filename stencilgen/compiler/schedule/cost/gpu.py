"""The time that a kernel is expected to take on a GPU."""

import math

from stencilgen.compiler.analysis.cost import body_cost
from stencilgen.compiler.analysis.definitions import plus
from stencilgen.compiler.analysis.geometry import points_touched
from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.schedule.cost.roofline import roofline_seconds
from stencilgen.compiler.schedule.cost.work import live_values, sum_over_points
from stencilgen.compiler.schedule.kernel import GpuSchedule, Kernel, Place, loops_of
from stencilgen.ir.nodes import Domain, K, Offset
from stencilgen.ir.traversal import uses

_MOST_REGISTERS, _OWN_REGISTERS = 255, 16
_LOADS_IN_FLIGHT, _BUSY_THREADS = 4096, 512
"""What a multiprocessor needs to keep its share of memory busy, and its arithmetic units."""
_BARRIER = 12
"""In additions."""


def gpu_seconds(kernel: Kernel, domain: Domain, gpu: Machine, resident: float) -> float:
    schedule = kernel.schedule
    assert isinstance(schedule, GpuSchedule)
    i, j, k = tile = tuple(min(span or size, size) for span, size in zip(schedule.spans, domain, strict=True))
    blocks = math.prod(math.ceil(size / part) for size, part in zip(domain, tile, strict=True))
    threads = math.prod(schedule.threads)
    unroll = max((1, *schedule.unrolls))
    inputs = max(1, sum(operand.reads is not None for operand in kernel.operands))

    # The threads that a multiprocessor runs at once.
    held = max(live_values(loop.body) for _, _, loop in loops_of(kernel.sweeps)) + inputs * (unroll - 1)
    registers = _OWN_REGISTERS + 2 * held * schedule.columns
    fixed, per_level = kernel.shared_bytes()
    fitting_blocks = min(
        gpu.resident_threads // threads,
        gpu.registers // (min(registers, _MOST_REGISTERS) * threads),
        gpu.caches[0] // max(fixed + per_level * domain[K], 1),
    )
    running = threads * min(max(1, fitting_blocks), blocks / gpu.workers)

    has_shared = any(buffer.place is Place.SHARED for buffer in kernel.buffers)
    barrier = _BARRIER if has_shared and (i, j) != schedule.plane else 0
    needed = sum_over_points(kernel, domain, lambda body: body_cost(body) + 1 + barrier)
    columns = math.prod(schedule.plane) if schedule.owns_column else i * j
    redundancy = blocks * columns * k / math.prod(domain)
    spilling = max(1, registers / _MOST_REGISTERS)
    arithmetic_use = min(1, running / _BUSY_THREADS)

    block_bytes, point_bytes = _traffic(kernel, (i, j, k))
    from_memory = math.prod(domain) * point_bytes if resident > gpu.caches[-1] else 0
    in_flight = running * schedule.columns * inputs * (unroll + schedule.prefetch / 2)
    memory_use = math.sqrt(min(1, in_flight / _LOADS_IN_FLIGHT))
    traffic = (blocks * block_bytes / memory_use, from_memory / memory_use)
    return roofline_seconds(gpu, traffic, needed * redundancy * spilling / arithmetic_use)


def _traffic(kernel: Kernel, tile: Offset) -> tuple[int, int]:
    """The bytes that one block moves through the shared cache, and one point through memory."""
    fields = {buffer.field.name: buffer.field for buffer in kernel.buffers if buffer.place is Place.MEMORY}
    fields |= {operand.field.name: operand.field for operand in kernel.operands}
    offsets: dict[tuple[int, str, bool], set[Offset]] = {}
    for sweep, _, loop in loops_of(kernel.sweeps):
        corners = list(zip(*loop.reach, strict=True))
        for access, is_write, _ in uses(loop.body):
            if access.name in fields and K in fields[access.name].axes:
                reached = (plus(access.offset, (i, j, 0)) for i, j in corners)
                offsets.setdefault((id(sweep), access.name, is_write), set()).update(reached)
    near = sum(fields[name].dtype.size * points_touched(at, tile) for (_, name, _), at in offsets.items())
    streams = {(name, is_write) for _, name, is_write in offsets}
    return near, sum(fields[name].dtype.size for name, _ in streams)
