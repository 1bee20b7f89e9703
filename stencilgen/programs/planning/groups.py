"""Calls that can run as one kernel. A group grows backward, and only where no result would change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencilgen.compiler.analysis.buffer_overlap import any_overlap
from stencilgen.compiler.analysis.usage import FieldUsage, Usage, find_usage
from stencilgen.ir import views
from stencilgen.ir.boxes import NO_HALO, Halo, Interval, covered, hull, join, moved
from stencilgen.ir.nodes import CENTRE, Domain, I, J, K, Offset
from stencilgen.ir.program import Dim, ProgramBuffer, Run, RunOperand
from stencilgen.programs.planning.liveness import Live
from stencilgen.programs.planning.planes import on_planes

_WIDEST_SPACING = 32


class GroupedCall(NamedTuple):
    """A call in a group. Its column `shift` is the group's first, and it runs on `halo` round a tile."""

    run: Run
    usage: Usage
    shift: tuple[int, int] = (0, 0)
    halo: Halo = NO_HALO


class OperandAccess(NamedTuple):
    """How the call with this number uses one operand, out to `reach` round a tile.

    `base_offset` gives the element of the buffer that it has at the group's first point. Its nearest
    elements are `spacing` apart, or that is 1 if they are too far apart to count as one stream.
    """

    call: int
    operand: RunOperand
    usage: FieldUsage | None
    base_offset: tuple[Dim, ...]
    reach: Halo
    spacing: int = 1

    @property
    def is_clamped(self) -> bool:
        return self.usage is None or self.usage.is_clamped


@dataclass(frozen=True)
class FusedField:
    """Accesses, from the last to run, that are one field of the kernel. Their offsets count from `anchor`.

    `exposed` bounds the levels whose values come from outside the group.
    """

    accesses: tuple[OperandAccess, ...]
    anchor: OperandAccess
    exposed: Interval | None
    is_temporary: bool = False

    @property
    def is_written(self) -> bool:
        return self.anchor.operand.writes is not None


@dataclass(frozen=True)
class Group:
    """The calls of one kernel, from the last to the first, and the kernel's fields."""

    calls: tuple[GroupedCall, ...]
    fields: tuple[FusedField, ...]
    domain: Domain


def distance(access: OperandAccess, anchor: OperandAccess) -> Offset | None:
    """The offset at which one reads the other's field, if they have the same axes in the same buffer."""
    own, other = access.operand, anchor.operand
    axes = own.field.axes
    if (own.view.slot, axes, own.field.data_dims) != (
        other.view.slot,
        other.field.axes,
        other.field.data_dims,
    ):
        return None
    offset = [0, 0, 0]
    for dim, base in zip(access.base_offset, anchor.base_offset, strict=True):
        if (dim.step, dim.axis) != (base.step, base.axis):
            return None
        if gap := dim.start - base.start:
            if dim.axis is None or dim.axis >= len(axes) or gap % dim.step:
                return None
            offset[axes[dim.axis]] = gap // dim.step
    if access.is_clamped or anchor.is_clamped:  # the ends of the array are part of its meaning
        is_same = (own.view, own.origin, access.is_clamped) == (other.view, other.origin, anchor.is_clamped)
        return CENTRE if is_same and not any(offset) else None
    return offset[I], offset[J], offset[K]


def _access(number: int, call: GroupedCall, operand: RunOperand, buffer: ProgramBuffer) -> OperandAccess:
    usage = call.usage.fields.get(operand.field.name)
    first = [at + (*call.shift, 0)[axis] for axis, at in zip(operand.field.axes, operand.origin, strict=True)]
    (a, b), (c, d) = usage.reach if usage else NO_HALO
    (e, f), (g, h) = call.halo
    reach = (a + e, b + f), (c + g, d + h)
    strides = zip(views.strides_of(operand.view, buffer), operand.view.shape, strict=True)
    nearest = min((abs(stride) for stride, size in strides if stride and size > 1), default=1)
    spacing = nearest if nearest <= _WIDEST_SPACING else 1
    return OperandAccess(number, operand, usage, views.advanced(operand.view.dims, first), reach, spacing)


class Grouper:
    """Makes the groups of one program. Each `live` is what is live after the group."""

    def __init__(self, buffers: Sequence[ProgramBuffer]) -> None:
        self.buffers = buffers

    def alone(self, run: Run, live: Live) -> Group:
        group = self._with_call(Group((), (), run.domain), self._call(run), live)
        assert group is not None
        return group

    def prepended(self, run: Run, group: Group, live: Live) -> Group | None:
        """The group with one more call before its first, or None if that would change a result."""
        planes = {f.anchor.operand.view.slot for f in group.fields if f.anchor.operand.field.axes == (I, J)}
        if run.domain[K] == 1 and any(each.writes and each.view.slot in planes for each in run.operands):
            run = on_planes(run)
        call = self._call(run)
        calls = (*group.calls, call)
        depth = max(run.domain[K], group.domain[K])
        is_strict = any(each.run.routine.strict for each in calls)
        for each in calls:
            if not each.usage.can_tile or (each.usage.indexes_temporaries and each.run.domain[K] != depth):
                return None
            if is_strict and each.usage.has_expensive_calls and not each.run.routine.strict:
                return None  # it would lose its vector math
        group = replace(group, domain=(group.domain[I], group.domain[J], depth))
        if run.domain[:K] == group.domain[:K] and (joined := self._with_call(group, call, live)):
            return joined
        producer = self._as_producer(group, call)
        return producer and self._with_call(group, producer, live)

    def _call(self, run: Run) -> GroupedCall:
        """A call stays alone if its operands overlap, or its points write at indices into one table.

        Then only its own points are known to be apart.
        """
        usage = find_usage(run.routine, run.domain)
        parts = [views.part_of(each.view) for each in run.operands]
        outputs = (n for n, operand in enumerate(run.operands) if operand.writes)
        is_crossed = any(any_overlap(self.buffers, [parts[n]], parts[:n] + parts[n + 1 :]) for n in outputs)
        if is_crossed or any(each.writes and views.repeats(each.view) for each in run.operands):
            usage = replace(usage, can_tile=False)
        return GroupedCall(run, usage)

    def _as_producer(self, group: Group, call: GroupedCall) -> GroupedCall | None:
        """Places a call so that it computes, round each tile, just the columns that the group reads of it."""
        needs = []
        for operand in (operand for operand in call.run.operands if operand.writes):
            own = _access(0, call, operand, self.buffers[operand.view.slot])
            for access in (each for field in self._met(group.fields, own) for each in field.accesses):
                if (offset := distance(access, own)) is None:
                    return None
                needs.append(moved(access.reach, offset))
        if not needs:
            return None
        ends = [hull(need[axis] for need in needs) for axis in (I, J)]
        if any(low < 0 or group.domain[n] + high > call.run.domain[n] for n, (low, high) in enumerate(ends)):
            return None
        i, j = ((low + high) // 2 for low, high in ends)
        return call._replace(shift=(i, j), halo=moved((ends[I], ends[J]), (-i, -j)))

    def _met(self, fields: Sequence[FusedField], access: OperandAccess) -> list[FusedField]:
        """The fields whose memory the access overlaps."""
        own = views.part_of(access.operand.view)
        memory = self.buffers[own.slot].memory
        return [
            field
            for field in fields
            if not field.is_temporary and self.buffers[field.anchor.operand.view.slot].memory == memory
            if any_overlap(self.buffers, (views.part_of(each.operand.view) for each in field.accesses), [own])
        ]

    def _with_call(self, group: Group, call: GroupedCall, live: Live) -> Group | None:
        """Adds a call that has its place, by fusing each operand with the fields that it overlaps."""
        fields, number = list(group.fields), len(group.calls)
        is_inner = call.run.domain[:K] != group.domain[:K] or call.halo != NO_HALO
        for operand in call.run.operands:
            access = _access(number, call, operand, self.buffers[operand.view.slot])
            met = self._met(fields, access) if call.usage.can_tile else []
            siblings = (each for field in met for each in field.accesses if each.call == number)
            if any(each.operand.writes or operand.writes for each in siblings):
                return None  # a call was checked on the promise that its outputs are fields of their own
            fused = _fused(access, met)
            if fused is None:
                if operand.writes or any(each.is_written for each in met):
                    return None
                fused, met = _fused(access, []), []
                assert fused is not None
            if operand.writes and call.usage.can_tile and _can_vanish(fused, group.domain, live):
                fused = replace(fused, is_temporary=True)
            elif (operand.writes and is_inner) or (fused.is_written and met and not _stays_in_column(fused)):
                return None
            fields = [each for each in fields if not any(each is other for other in met)] + [fused]
        return Group((*group.calls, call), tuple(fields), group.domain)


def _fused(access: OperandAccess, met: Sequence[FusedField]) -> FusedField | None:
    """One field for an access and those that it overlaps, if they differ only in the offsets of reads."""
    anchor = access
    if met and not access.operand.writes:
        anchor = next((field for field in met if field.is_written), met[0]).anchor
    later = sorted((each for field in met for each in field.accesses), key=lambda each: each.call)
    for each in (*later, access) if met else ():
        offset = distance(each, anchor)
        if offset is None or (each.operand.writes and any(offset)):
            return None

    def from_anchor(levels: Interval, source: OperandAccess) -> Interval:
        lift = (distance(source, anchor) or CENTRE)[K]
        return levels[0] + lift, levels[1] + lift

    exposed = [from_anchor(field.exposed, field.anchor) for field in met if field.exposed]
    if usage := access.usage:
        is_plane_filled = K not in access.operand.field.axes and bool(usage.filled)
        exposed = [levels for levels in exposed if not (is_plane_filled or covered(levels, usage.filled))]
        exposed += [from_anchor(usage.exposed[K], access)] if usage.exposed else []
    return FusedField((*later, access), anchor, hull(exposed) if exposed else None)


def _stays_in_column(fused: FusedField) -> bool:
    """An output cannot be read in another column, which another tile may be writing."""
    for access in fused.accesses:
        offset = distance(access, fused.anchor)
        if offset is None or moved(access.reach, offset) != NO_HALO:
            return False
    return True


def _can_vanish(fused: FusedField, domain: Domain, live: Live) -> bool:
    """True if the group makes every value that it reads of the field, and nothing reads one afterwards."""
    writer, field = fused.anchor, fused.anchor.operand.field
    if fused.exposed or field.axes not in ((I, J, K), (I, J)) or field.data_dims:
        return False
    for access in fused.accesses:
        offset = distance(access, writer)
        if offset is None or access.usage is None or access.usage.is_clamped:
            return False
        low, high = (level + offset[K] for level in access.usage.touched[K])
        if low < 0 or high > domain[K] or join(moved(access.reach, offset), writer.reach) != writer.reach:
            return False
        if access.operand.writes and live.meeting(access.operand.writes):
            return False
    return True
