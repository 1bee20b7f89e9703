"""Decides whether fusing pays, by the time that a group of calls would take as one kernel."""

import math
from typing import NamedTuple

from stencilgen.compiler.hardware.machine import Machine, scaled_from_h100
from stencilgen.compiler.schedule.cost.roofline import roofline_seconds
from stencilgen.ir.boxes import NO_HALO, Halo, join, volume
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import I, J, K, Order
from stencilgen.ir.traversal import has_regions
from stencilgen.programs.planning.groups import FusedField, Group, distance
from stencilgen.runtime.machines import find_machine


class _UsualKernel(NamedTuple):
    """What a scheduler is expected to make of a group. Scheduling each candidate would take too long."""

    tile: tuple[int, int]
    crowding: float
    """The additions at one point at which each costs double, as registers run out."""
    two_way: float
    """How much more expensive work is in a kernel that sweeps both ways, and so must keep whole columns."""
    most_streams: int
    """Whole fields that one kernel may go through at once."""


_USUAL = {
    Device.CPU: _UsualKernel(tile=(256, 32), crowding=6000, two_way=1.5, most_streams=16),
    Device.GPU: _UsualKernel(tile=(32, 8), crowding=1500, two_way=4.5, most_streams=24),
}
_MOST_MEMBERS = 48
_FEWEST_COLUMNS = 8192
"""Fewer leave some of an H100 idle, if their levels must run in order."""


def is_worth_fusing(
    first: Group, second: Group, fused: Group, device: Device, target: Machine | None
) -> bool:
    """Without a `target`, it is for the device that this process has."""
    streams = _streams(fused)
    whole = sum(any(field.anchor.operand.field.axes == (I, J, K) for field in each) for each in streams)
    if len(fused.calls) > _MOST_MEMBERS or whole > _USUAL[device].most_streams:
        return False
    # Without an array in common there is only a launch to save, and each call would need a kernel of its own.
    is_apart = len(fused.fields) == len(first.fields) + len(second.fields)
    if is_apart and len(streams) == len(_streams(first)) + len(_streams(second)):
        return False
    if device is Device.GPU and _feeds_edges(fused):
        return False
    machine = target or find_machine(device)
    apart = _seconds(first, machine) + _seconds(second, machine)
    newest = len(fused.calls) - 1
    changed = (field.accesses for field in fused.fields if field.is_written)
    is_chained = any(accesses[0].call < accesses[-1].call == newest for accesses in changed)
    if device is Device.GPU and not is_chained:  # kernels that do not wait for each other start together
        apart -= machine.launch
    return _seconds(fused, machine) < apart


def _feeds_edges(group: Group) -> bool:
    """Whether a call with regions reads the first call's result in other columns.

    It would be computed again at each offset in each region, by a few threads while their block waits.
    """
    first = len(group.calls) - 1
    for field in group.fields:
        if field.is_temporary and field.anchor.call == first:
            readers = (each.call for each in field.accesses if each.usage and each.usage.reach != NO_HALO)
            if any(has_regions(group.calls[call].run.routine.stencil) for call in readers if call != first):
                return True
    return False


def _streams(group: Group) -> list[list[FusedField]]:
    """The fields in memory. Those that share cache lines, as `f[..., 0]` and `f[..., 1]` do, are together."""
    streams: dict[object, list[FusedField]] = {}
    for number, field in enumerate(group.fields):
        if not field.is_temporary:
            key = (field.anchor.operand.view.slot,) if field.anchor.spacing > 1 else number
            streams.setdefault(key, []).append(field)
    return list(streams.values())


def _traffic(stream: list[FusedField]) -> int:
    """In bytes. Elements that lie apart bring along all that is between them."""
    reads, writes, size = [0], [0], stream[0].anchor.operand.field.dtype.size
    for field in stream:
        operands = [access.operand for access in field.accesses]
        reads.append(max((volume(o.reads.box) for o in operands if o.reads and field.exposed), default=0))
        writes.append(max((volume(o.writes.box) for o in operands if o.writes), default=0))
    spacing = stream[0].anchor.spacing
    return size * sum(max(sum(counts), spacing * max(counts)) for counts in (reads, writes))


def _seconds(group: Group, machine: Machine) -> float:
    usual = _USUAL[machine.device]
    traffic = sum(map(_traffic, _streams(group)))
    columns = math.prod(group.domain[:K])
    if machine.device is Device.GPU and _has_ordered_levels(group):
        columns = max(columns, scaled_from_h100(_FEWEST_COLUMNS, machine))
    work = sum(call.usage.work * _overlap(call.halo, usual.tile) for call in group.calls)
    arithmetic = columns * work * (1 + work / group.domain[K] / usual.crowding)
    if {Order.FORWARD, Order.BACKWARD} <= {order for call in group.calls for order in call.usage.orders}:
        arithmetic *= usual.two_way
    return roofline_seconds(machine, [traffic], arithmetic)


def _has_ordered_levels(group: Group) -> bool:
    """Whether some level needs what the group computes on another."""
    for field in (field for field in group.fields if field.is_written):
        for access in field.accesses:
            is_shifted = (distance(access, field.anchor) or (0, 0, 0))[K] != 0
            if is_shifted or (access.usage and access.usage.is_vertical):
                return True
    return any(call.usage.has_ordered_levels for call in group.calls)


def _overlap(halo: Halo, tile: tuple[int, int]) -> float:
    """How many times a column is computed, since tiles overlap by their halos."""
    pairs = zip(join(halo, NO_HALO), tile, strict=True)
    return math.prod(1 + (high - low) / size for (low, high), size in pairs)
