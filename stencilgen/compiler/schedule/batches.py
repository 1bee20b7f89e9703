"""Finds the loads that a GPU thread can issue for several levels at once, before it needs any of them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from stencilgen.compiler.analysis.ranges import edge_axes, is_thin, may_meet
from stencilgen.compiler.schedule.kernel import Kernel, Loop, Stage, Sweep, loops_of
from stencilgen.ir.nodes import Access, I, J, K, Range
from stencilgen.ir.traversal import uses, written

_MOST_HELD = 32
"""Each takes registers for the whole of its sweep."""


class Load(NamedTuple):
    """A read in one of a sweep's loops."""

    loop_number: int
    stage: Stage
    access: Access

    @property
    def level(self) -> int:
        """Counted from the step of the sweep."""
        return self.stage.shift + self.access.offset[K]


@dataclass
class Batch:
    """The reads of one column of one field, by loops that cover the same points as `loop`."""

    loop: Loop
    loads: list[Load] = field(default_factory=list)

    @property
    def sample(self) -> Access:
        """The column's element on the level k."""
        access = self.loads[0].access
        return replace(access, offset=(access.offset[I], access.offset[J], 0))

    @property
    def lowest(self) -> int:
        return min(load.level for load in self.loads)

    @property
    def spread(self) -> int:
        return max(load.level for load in self.loads) - self.lowest


def find_batches(sweep: Sweep, names: set[str]) -> list[Batch]:
    """Of the fields in `names`, the reads whose values are in memory before the sweep starts."""
    found = [
        (number, stage, loop, use)
        for number, (_, stage, loop) in enumerate(loops_of((sweep,)))
        for use in uses(loop.body)
    ]
    changing = {use.access.name for *_, use in found if use.is_write}
    scattered = {use.access.name for *_, use in found if use.is_write and use.access.is_vertical}
    overwritten: dict[str, set[Range]] = {}
    batches: dict[object, Batch] = {}
    for number, stage, loop, (access, is_write, boxes) in found:
        name = access.name
        is_rare = boxes or edge_axes(loop.boxes)  # so few threads read it that it deserves no registers
        if is_write:
            overwritten.setdefault(name, set()).add(stage.interval)
        elif name in names and access.is_static and not is_rare:
            is_stale = name in scattered or any(access.offset) or not loop.is_straight
            is_stale |= any(may_meet([stage.interval, levels]) for levels in overwritten.get(name, ()))
            if name in changing and is_stale:
                continue
            key = (name, access.offset[:K], access.index, loop.boxes, loop.halo, loop.reach)
            batches.setdefault(key, Batch(loop)).loads.append(Load(number, stage, access))
    return [
        batch for batch in batches.values() if not all(is_thin(load.stage.interval) for load in batch.loads)
    ]


def find_held(kernel: Kernel, sweep: Sweep) -> list[Batch]:
    """Reads that give the same value on every level. The compiler repeats them after any store."""
    flat = {operand.field.name for operand in kernel.operands if K not in operand.field.axes}
    changing = written([stmt for _, _, loop in loops_of((sweep,)) for stmt in loop.body])
    batches = find_batches(sweep, flat.difference(changing))
    return sorted(batches, key=lambda batch: -len(batch.loads))[:_MOST_HELD]
