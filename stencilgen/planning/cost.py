"""What a group would cost as one kernel, in the time that moving one byte takes."""

import math
from typing import NamedTuple

from stencilgen.analysis.boxes import volume
from stencilgen.analysis.extents import NO_HALO, Halo, join
from stencilgen.ir.nodes import I, J, K
from stencilgen.modes import Device
from stencilgen.planning.groups import Group


class Machine(NamedTuple):
    addition: float
    launch: float
    tile: tuple[int, int]
    most_streams: int
    """Whole fields that one kernel may go through at once."""
    most_work: int
    """Additions at one point."""


MACHINES = {
    Device.CPU: Machine(addition=0.25, launch=2e4, tile=(256, 32), most_streams=16, most_work=1500),
    Device.GPU: Machine(addition=0.2, launch=6e6, tile=(32, 8), most_streams=24, most_work=1500),
}
_MOST_MEMBERS = 48


def is_worth_fusing(first: Group, second: Group, fused: Group, device: Device) -> bool:
    machine = MACHINES[device]
    streams = sum(not s.is_temporary and s.anchor.operand.field.axes == (I, J, K) for s in fused.strands)
    work = sum(seat.usage.work for seat in fused.seats) / fused.domain[K]
    apart = max(sum(seat.usage.work for seat in each.seats) for each in (first, second)) / fused.domain[K]
    if len(fused.seats) > _MOST_MEMBERS or streams > machine.most_streams:
        return False
    if work > max(machine.most_work, 1.1 * apart):
        return False
    # Without an array in common there is only a launch to save, and each call would need a kernel of its own.
    if len(fused.strands) == len(first.strands) + len(second.strands):
        return False
    return cost(fused, machine) < cost(first, machine) + cost(second, machine)


def cost(group: Group, machine: Machine) -> float:
    traffic = 0
    for strand in (strand for strand in group.strands if not strand.is_temporary):
        operands = [tap.operand for tap in strand.taps]
        read = max((volume(o.reads.box) for o in operands if o.reads), default=0)
        written = max((volume(o.writes.box) for o in operands if o.writes), default=0)
        traffic += operands[0].field.dtype.size * (read * bool(strand.exposed) + written)
    columns = math.prod(group.domain[:K])
    work = sum(seat.usage.work * _overlap(seat.halo, machine) for seat in group.seats)
    return machine.launch + traffic + machine.addition * columns * work


def _overlap(halo: Halo, machine: Machine) -> float:
    """How many times a column is computed, since tiles overlap by their halos."""
    pairs = zip(join(halo, NO_HALO), machine.tile, strict=True)
    return math.prod(1 + (high - low) / size for (low, high), size in pairs)
