"""Counts a kernel's points, bytes and operations, which are the same on every machine."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stencilgen.compiler.schedule.kernel import Kernel, loops_of
from stencilgen.ir.boxes import Halo, columns_in, volume
from stencilgen.ir.launches import Copies
from stencilgen.ir.nodes import Access, Domain, Field, K, Range, RegionBox, Stmt
from stencilgen.ir.program import ProgramBuffer, Reduce, View
from stencilgen.ir.traversal import uses
from stencilgen.ir.views import part_of


class KernelWork(NamedTuple):
    """The bytes and flops of one call. Each element is read and written once, as with a perfect cache."""

    read: int
    written: int
    flops: int = 0


def extent_of(levels: Range, halo: Halo, boxes: Iterable[RegionBox], domain: Domain) -> Domain:
    """The size of the box of points on which a statement runs."""
    start, stop = levels.clip(0, domain[K], domain[K])
    inside = columns_in(halo, boxes, domain)
    if inside is None or start >= stop:
        return 0, 0, 0
    i, j = (high - low for low, high in inside)
    return i, j, stop - start


def sum_over_points(kernel: Kernel, domain: Domain, count: Callable[[tuple[Stmt, ...]], int]) -> int:
    """Adds up what `count` says of each loop's body, at each of its points. Tiles' overlaps are left out."""
    return sum(
        math.prod(extent_of(stage.interval, loop.halo, loop.boxes, domain)) * count(loop.body)
        for _, stage, loop in loops_of(kernel.sweeps)
    )


def field_bytes(field: Field, sizes: Sequence[int]) -> int:
    """The bytes that a field has in a box of these sizes along I, J and K."""
    return field.point_bytes * math.prod(sizes[axis] for axis in field.axes)


def bytes_used(field: Field, sizes: Sequence[int], body: Iterable[Stmt], domain: Domain) -> int:
    """The same, but of a table no more than these statements can reach from all the domain's points."""
    whole = field_bytes(field, sizes)
    if not field.data_dims:
        return whole
    accesses = {use.access for use in uses(body) if use.access.name == field.name}
    return min(whole, len(accesses) * field.dtype.size * math.prod(domain))


def operand_bytes(kernel: Kernel, domain: Domain) -> int:
    body = [stmt for _, _, loop in loops_of(kernel.sweeps) for stmt in loop.body]
    return sum(bytes_used(operand.field, domain, body, domain) for operand in kernel.operands)


def transfer_work(task: Copies | Reduce, buffers: Sequence[ProgramBuffer]) -> KernelWork:
    """The work of a plan's copies, or of a reduction."""

    def size(view: object) -> int:
        return volume(part_of(view).box) * buffers[view.slot].dtype.size if isinstance(view, View) else 0

    if isinstance(task, Reduce):
        return KernelWork(size(task.source), 0, flops=task.source.size if task.result.dtype.is_float else 0)
    read = sum(size(copy.source) for copy in task.copies)
    return KernelWork(read, written=sum(size(copy.target) for copy in task.copies))


def live_values(body: Iterable[Stmt]) -> int:
    """The most values that are held at once, if each is kept from its first use to its last."""
    first: dict[Access, int] = {}
    last: dict[Access, int] = {}
    for number, stmt in enumerate(body):
        for access, _, _ in uses([stmt]):
            first.setdefault(access, number)
            last[access] = number
    events = sorted([*((n, 1) for n in first.values()), *((n, -1) for n in last.values())])
    held = itertools.accumulate(change for _, change in events)
    return max([0, *held]) + 2
