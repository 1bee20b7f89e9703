"""Adds a kernel's library node to a state, with its memlets. A stencil's graph and a program's share this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dace
import sympy

from stencilgen.compiler.codegen.names import Names
from stencilgen.compiler.schedule.kernel import (
    CpuSchedule,
    GpuSchedule,
    Kernel,
    Operand,
    loops_of,
)
from stencilgen.compiler.schedule.serialization import dump_kernel
from stencilgen.ir.boxes import hull
from stencilgen.ir.nodes import Domain, Field, K, Range, Scalar
from stencilgen.ir.span import Span
from stencilgen.ir.traversal import uses
from stencilgen.ir.types import DType
from stencilgen.sdfg.elements import debug_info, located
from stencilgen.sdfg.node import IN_PREFIX, OUT_PREFIX, StencilKernel
from stencilgen.sdfg.overlaps import ends_of, reached_windows
from stencilgen.sdfg.stacks import stored_buffers

AddAccess = Callable[[dace.SDFGState, str, bool, Span | None], Any]
"""Adds an access node for the data of this name, which is written or else read."""


class Port(NamedTuple):
    """The data that stands for one of a kernel's names. The domain starts at `origin` in a field of `shape`.

    Unless the field is all of the data, `slices` has its first index and its step in each dimension.
    """

    data: str
    shape: Sequence[Any] = (1,)
    origin: Sequence[Any] = ()
    slices: Sequence[tuple[int, int]] = ()

    def memlet(self, box: Sequence[tuple[Any, Any]] = (), is_dynamic: bool = False) -> dace.Memlet:
        """A memlet on `box`, the first and last index in the leading dimensions. The others are whole."""
        box = [*box, *((0, size - 1) for size in self.shape[len(box) :])]
        slices = zip(box, self.slices or [(0, 1)] * len(box), strict=True)
        ranges = [(at + first * step, at + last * step, step) for (first, last), (at, step) in slices]
        return dace.Memlet(data=self.data, subset=dace.subsets.Range(ranges), dynamic=is_dynamic)


def dace_type(dtype: DType) -> dace.typeclass:
    return dace.bool_ if dtype is DType.BOOL else getattr(dace, str(dtype))


def count_workers(
    schedule: CpuSchedule | GpuSchedule, domain: Sequence[Any], threads: Callable[[], Any]
) -> Any:
    """The CPU threads or GPU blocks that share a kernel, each with scratch of its own."""
    if isinstance(schedule, CpuSchedule):
        return threads() if schedule.width or schedule.band or schedule.levels or schedule.is_windowed else 1
    tiles = 1
    for size, span, most in zip(domain, schedule.spans, schedule.most_tiles, strict=True):
        count = dace.symbolic.int_ceil(size, span) if span else 1
        tiles *= sympy.Min(count, most) if most else count
    return sympy.Min(tiles, schedule.most_blocks) if schedule.most_blocks else tiles


def make_node(
    label: str, kernel: Kernel, names: Names, domain: Sequence[Any], smallest: Domain, workers: Any
) -> StencilKernel:
    """The kernel's library node, not yet in a state. `names` gives the stems of the connectors."""
    used: list[Field | Scalar] = [
        *(operand.field for operand in kernel.operands),
        *kernel.scalars,
        *(buffer.field for buffer in kernel.buffers),
    ]
    node = StencilKernel(label)
    node.kernel = dump_kernel(kernel, {item.name: names[item.name] for item in used})
    node.device = dace.DeviceType.CPU if isinstance(kernel.schedule, CpuSchedule) else dace.DeviceType.GPU
    node.domain, node.smallest, node.workers = tuple(domain), smallest, workers
    located(node, debug_info(kernel.span))
    return node


def add_node(
    state: dace.SDFGState,
    node: StencilKernel,
    kernel: Kernel,
    names: Names,
    ports: Mapping[str, Port],
    add_access: AddAccess,
) -> None:
    """Adds the node, and its edges. `ports` has one for each operand, scalar and stored buffer."""
    state.add_node(node)
    first_use: dict[tuple[str, bool], Span | None] = {}
    for _, _, loop in loops_of(kernel.sweeps):
        for access, is_write, _ in uses(loop.body):
            first_use.setdefault((access.name, is_write), access.span)

    def connect(item: Field | Scalar, memlet: dace.Memlet, is_write: bool) -> None:
        access = add_access(state, memlet.data, is_write, first_use.get((item.name, is_write)) or item.span)
        stem = names[item.name]
        kind = dace.pointer(dace_type(item.dtype)) if isinstance(item, Field) else None
        if is_write:
            node.add_out_connector(OUT_PREFIX + stem, kind)
            state.add_edge(node, OUT_PREFIX + stem, access, None, memlet)
        else:
            node.add_in_connector(IN_PREFIX + stem, kind)
            state.add_edge(access, None, node, IN_PREFIX + stem, memlet)

    starts = []
    for operand in kernel.operands:
        port = ports[operand.field.name]
        # What is only partly overwritten is an input too: the rest of it must survive.
        read = operand.reads if operand.reads is not None or operand.fills else operand.writes
        for window, is_write in ((read, False), (operand.writes, True)):
            if window is not None:
                box, is_exact = _box(kernel, operand, window, port, node.domain)
                is_dynamic = not is_exact or (is_write and not operand.fills)
                connect(operand.field, port.memlet(box, is_dynamic), is_write)
        starts += [first - at for (first, _), at in zip(box, port.origin, strict=True)]
    node.starts = tuple(starts)
    if node.is_guarded:
        node.margins = tuple(
            n for each in kernel.operands for n in _margins(kernel, each, ports[each.field.name], node)
        )
    for scalar in kernel.scalars:
        connect(scalar, ports[scalar.name].memlet(), False)
    for buffer in stored_buffers(kernel, node.is_guarded):
        connect(buffer.field, ports[buffer.field.name].memlet(), True)


def _margins(kernel: Kernel, operand: Operand, port: Port, node: StencilKernel) -> Iterator[Any]:
    """The points to spare at both ends of each axis. One with a clamped index needs only a point."""
    windows = reached_windows(operand)
    for place, (axis, at, size) in enumerate(zip(operand.field.axes, port.origin, port.shape, strict=False)):
        if not windows or (axis == K and operand.clamped):
            yield from (0, size - 1 if operand.clamped else 0)
            continue
        ends = [_ends(kernel, operand, window[place], axis, node.domain[axis]) for window in windows]
        yield sympy.Min(*(at + start for start, _ in ends))
        yield sympy.Min(*(size - at - stop for _, stop in ends))


def _ends(kernel: Kernel, operand: Operand, limits: Range, axis: int, size: Any) -> tuple[Any, Any]:
    """The start and the stop of a window. On a narrow domain, a region at one edge ends at the other."""
    assert limits.start and limits.stop
    start, stop = ends_of(limits, size)
    if axis == K or (limits.stop.from_end and not limits.start.from_end):
        return start, stop
    low, high = hull(
        (loop.halo[axis][0] + access.offset[axis], loop.halo[axis][1] + access.offset[axis])
        for _, _, loop in loops_of(kernel.sweeps)
        for access, _, _ in uses(loop.body)
        if access.name == operand.field.name
    )
    narrowest = 1
    if limits.start.from_end and limits.start.at(narrowest) < low:
        start = sympy.Max(start, low)
        stop = sympy.Max(stop, low + 1) if limits.stop.at(narrowest) <= low else stop
    if not limits.stop.from_end and limits.stop.offset > narrowest + high:
        stop = sympy.Min(stop, size + high)
        start = sympy.Min(start, size + high - 1) if limits.start.at(narrowest) > high else start
    return start, stop


def _box(
    kernel: Kernel, operand: Operand, window: tuple[Range, ...], port: Port, domain: Sequence[Any]
) -> tuple[list[tuple[Any, Any]], bool]:
    """The elements that the kernel may touch, and no more; and whether the window alone has settled them."""
    is_unreached = any(limits.start == limits.stop for limits in window)
    box = []
    for axis, limits, at, size in zip(operand.field.axes, window, port.origin, port.shape, strict=False):
        if is_unreached or (axis == K and operand.clamped):
            box.append((0, size - 1))
        else:
            start, stop = _ends(kernel, operand, limits, axis, domain[axis])
            box.append((at + start, at + stop - 1))
    return box, not (is_unreached or operand.clamped)
