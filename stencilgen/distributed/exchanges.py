"""Places the halo exchanges in a program. What is placed where is the same on every rank."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencilgen.distributed.decomposition import Decomposition
from stencilgen.distributed.fused_reductions import fuse_reductions
from stencilgen.distributed.layouts import FieldLayout
from stencilgen.distributed.prefetching import find_shares
from stencilgen.distributed.shares import Halos, Sharer, merged
from stencilgen.ir import views
from stencilgen.ir.boxes import covers
from stencilgen.ir.launches import effects
from stencilgen.ir.modes import Device
from stencilgen.ir.program import (
    Branch,
    BufferPart,
    Check,
    Control,
    Copy,
    Exchange,
    Leave,
    ProgramBuffer,
    ProgramIR,
    Repeat,
    Role,
    Run,
    Step,
    Swap,
    Transfer,
    map_bodies,
    steps,
    swapped_slots,
)
from stencilgen.ir.span import Span

NONE: Halos = frozenset()


def stale(needed: Iterable[BufferPart], fresh: Halos) -> Halos:
    return frozenset(part for part in needed if not _is_in(part, fresh))


def _is_in(part: BufferPart, halos: Halos) -> bool:
    return part in halos or any(slot == part.slot and covers(box, part.box) for slot, box in halos)


def _common(first: Halos | None, second: Halos | None) -> Halos | None:
    """What is fresh on both paths. None stands for a place that is never reached."""
    if first is None or second is None:
        return second if first is None else first
    return frozenset(part for part in first | second if _is_in(part, first) and _is_in(part, second))


def _without(halos: Halos, slots: frozenset[int]) -> Halos:
    return frozenset(part for part in halos if part.slot not in slots) if slots else halos


def _moved(halos: Halos, slots: dict[int, int]) -> Halos:
    return frozenset(BufferPart(slots.get(slot, slot), box) for slot, box in halos)


def make_exchange(
    grid: Decomposition, rank: int, fields: Mapping[int, FieldLayout], halos: Halos, span: Span | None = None
) -> Exchange:
    ordered = sorted(halos, key=lambda part: (part.slot, [(r.start, r.stop, r.step) for r in part.box]))
    sends, receives, copies = [], [], []
    for reader, (slot, patch) in itertools.product([rank, *grid.neighbours(rank)], ordered):
        if piece := fields[slot].grid.piece(reader, patch):
            target, source = (views.of_box(slot, box) for box in (piece.target, piece.source))
            if piece.owner == reader == rank:
                copies.append(Copy(target, source, span=span))
            elif reader == rank:
                receives.append(Transfer(piece.owner, target))
            elif piece.owner == rank:
                sends.append(Transfer(reader, source))
    cores = [_core(each, rank) for each in {fields[slot].grid for slot, _ in halos}]
    core = (
        range(max(r.start for r in along), min(r.stop for r in along)) for along in zip(*cores, strict=True)
    )
    return Exchange(tuple(sends), tuple(receives), tuple(copies), tuple(core), span=span)


def _core(grid: Decomposition, rank: int) -> Iterator[range]:
    """The indices of a rank's array to which no other rank sends."""
    for axis, part in zip(grid.axes, grid.place(rank), strict=True):
        below, above = (axis.halo * (axis.parts > 1 and not axis.is_wall(part, side)) for side in (-1, 1))
        yield range(below, len(axis.interior(part)) + 2 * axis.halo - above)


class ExchangedBody(NamedTuple):
    """Steps with their exchanges. They need the halos in `before` fresh, and leave those in `after` so.

    Of the slots that are not `changed`, all else stays as fresh as it was.
    """

    body: tuple[Step, ...]
    before: Halos
    after: Halos
    changed: frozenset[int]


def without_unread(program: ProgramIR) -> tuple[Step, ...]:
    """Drops the work on local arrays that nothing reads. Once it is shared, its messages would stay."""
    local = {slot for slot, buffer in enumerate(program.buffers) if buffer.role is Role.LOCAL}
    body = program.body

    def is_dead(step: Step) -> bool:
        is_pure = isinstance(step, Copy) or (isinstance(step, Run) and step.routine.is_array_operation)
        return is_pure and all(part.slot in unread for part in effects(step).writes)

    def cleaned(inner: Sequence[Step]) -> tuple[Step, ...]:
        return tuple(map_bodies(step, cleaned) for step in inner if not is_dead(step))

    while True:
        read = {part.slot for step in steps(body) for part in effects(step).reads}
        unread = local - read - swapped_slots(body).keys()
        if not any(map(is_dead, steps(body))):
            return body
        body = cleaned(body)


def place_exchanges(program: ProgramIR, sharer: Sharer) -> ExchangedBody:
    """Gives a rank its share of a body, with exchanges. Programs run repeatedly, so it counts as a loop."""
    body = _distinct(without_unread(program))
    placer = _Placer(body, sharer)
    before = placer.carried(body, NONE)
    placed, after = placer.body(body, before, [])
    written = frozenset().union(*(share.writes for share in placer.shares.values()))
    return ExchangedBody(placed, before, after or NONE, written.union(swapped_slots(body)))


def _distinct(body: Sequence[Step]) -> tuple[Step, ...]:
    """Copies the steps, since one may stand at several places, and its share depends on its place."""
    return tuple(map_bodies(replace(step), _distinct) for step in body)


def rank_program(
    program: ProgramIR, sharer: Sharer, held: Mapping[int, ProgramBuffer], body: Sequence[Step]
) -> ProgramIR:
    """A program with a rank's `body`, and with the layouts of what it holds of the fields."""
    if program.device is Device.CPU:  # a GPU would have too few columns
        body = fuse_reductions(program, body, sharer.reader)
    buffers = (
        replace(buffer, shape=held[slot].shape, strides=held[slot].strides) if slot in held else buffer
        for slot, buffer in enumerate(program.buffers)
    )
    return replace(program, buffers=(*buffers, *sharer.reader.temporaries), body=tuple(body), is_share=True)


class _Placer:
    def __init__(self, body: Sequence[Step], sharer: Sharer) -> None:
        self.sharer = sharer
        self.shares = dict(find_shares(body, sharer))

    def wanted(self, body: Sequence[Step], later: Halos = NONE) -> Halos:
        """The halos that may be read before their fields are written."""
        for step in reversed(body):
            match step:
                case Swap(moves):
                    later = _moved(later, dict(moves))
                case Branch(_, then, otherwise):
                    later = self.wanted(then, later) | self.wanted(otherwise, later)
                case Repeat(_, inner):
                    later |= self.wanted(inner)
                case Leave() | Check():
                    pass
                case _:
                    share = self.shares[id(step)]
                    later = _without(later, share.writes) | share.reads
        return later

    def carried(self, body: Sequence[Step], fresh: Halos) -> Halos:
        """Of what is fresh or wanted before a loop, that which each trip leaves fresh for the next."""
        head = fresh | merged(stale(self.wanted(body), fresh))
        while (end := self.body(body, head, [], is_trial=True)[1]) is not None and (lost := stale(head, end)):
            head -= lost
        return head

    def body(
        self, body: Sequence[Step], fresh: Halos | None, left: list[Halos], is_trial: bool = False
    ) -> tuple[tuple[Step, ...], Halos | None]:
        """The placed steps, and what is fresh after them. Adds to `left` what is fresh at each `Leave`."""
        result: list[Step] = []

        def exchange(halos: Halos, before: Step) -> None:
            if halos and not is_trial:
                result.append(
                    make_exchange(self.sharer.grid, self.sharer.rank, self.sharer.fields, halos, before.span)
                )

        for number, step in enumerate(body):
            if fresh is None:
                break
            match step:
                case Leave():
                    left.append(fresh)
                    fresh = None
                case Swap(moves):
                    fresh = _moved(fresh, {source: target for target, source in moves})
                case Branch():
                    then, first = self.body(step.then, fresh, left, is_trial)
                    otherwise, second = self.body(step.otherwise, fresh, left, is_trial)
                    step, fresh = replace(step, then=then, otherwise=otherwise), _common(first, second)
                case Repeat():
                    head, exits = self.carried(step.body, fresh), list[Halos]()
                    exchange(stale(head, fresh), step)
                    step = replace(step, body=self.body(step.body, head, exits, is_trial)[0])
                    fresh = None if step.trips is None else head
                    for each in exits:
                        fresh = _common(fresh, each)
                case Check():
                    pass
                case _:
                    share = self.shares[id(step)]
                    if stale(share.reads, fresh):
                        # What the next steps need rides along, which saves messages and lets them fuse.
                        straight = itertools.takewhile(lambda s: not isinstance(s, Control), body[number:])
                        exchange(missing := merged(stale(self.wanted(list(straight)), fresh)), step)
                        fresh |= missing
                    fresh = _without(fresh, share.writes)
                    result += share.steps
                    continue
            result.append(step)
        return tuple(result), fresh
