"""Builds and runs the plan of a captured segment that works on a grid's fields."""

import contextlib
import functools
import hashlib
import time
import weakref
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stencilgen.building.executables import make_executable
from stencilgen.distributed.communicator import Communicator
from stencilgen.distributed.distribution import GridDistribution
from stencilgen.distributed.exchanges import ExchangedBody, place_exchanges, rank_program, without_unread
from stencilgen.distributed.local_arrays import FLAGS, LocalArray, distrust, lent_flags
from stencilgen.distributed.rehearsals import RecordingLink, share_records
from stencilgen.distributed.steering import common_checks, may_diverge, steering_variables
from stencilgen.errors import ArgumentError, CaptureError
from stencilgen.ir import views
from stencilgen.ir.boxes import boxes_meet, covers
from stencilgen.ir.launches import effects, slots_used
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import (
    BufferPart,
    Copy,
    Pause,
    ProgramIR,
    Repeat,
    Role,
    Step,
    Swap,
    map_bodies,
    steps,
    swapped_slots,
)
from stencilgen.programs.capture.segments import Captured
from stencilgen.programs.planning.double_buffering import with_twins
from stencilgen.programs.running import watching
from stencilgen.programs.running.compiled import CompiledSegment
from stencilgen.programs.running.signals import Deferral
from stencilgen.programs.running.watching import StateAt, Watch
from stencilgen.runtime.arrays.copies import copies_of
from stencilgen.runtime.arrays.memory import address, byte_span
from stencilgen.runtime.plans.cpu_plan import Workspace
from stencilgen.runtime.plans.executable import Finish, Link
from stencilgen.runtime.recording import now

_NEWS = 1
_HASH_BITS = 2**32 - 1
_trips: "weakref.WeakKeyDictionary[Communicator, dict[str, dict[int, int]]]" = weakref.WeakKeyDictionary()
"""What all ranks have learned of each program's pace. A rank's own segments come and go unknown to others."""


class GridSegment(CompiledSegment):
    """This rank's share of a segment, with the exchanges of halos that it needs."""

    def __init__(self, captured: Captured, workspace: Workspace) -> None:
        super().__init__(captured, workspace)
        assert isinstance(captured.distribution, GridDistribution)
        self._distribution, self._own = captured.distribution, captured.distribution.own
        body = list(steps(captured.program.body))
        fields = captured.local_buffers
        self._link = self._own.link
        self._is_shared = _uses_fields(body, fields)
        self.defers |= self._is_shared
        loops = (step for step in body if isinstance(step, Repeat) and _uses_fields([step], fields))
        self._shared_pauses = [loop.pause.exit for loop in loops if loop.pause]
        self._digest = hashlib.sha256(repr((captured.program, self._shared_pauses)).encode()).hexdigest()
        steering = steering_variables(body, fields)
        inputs = zip(captured.inputs, captured.program.inputs, strict=True)
        self._steering = [index for index, variable in inputs if variable in steering]
        self._may_diverge = self._own.communicator.size > 1 and may_diverge(body, fields)
        checks = common_checks(body, fields)
        self._common_stops = {check.exit for check in checks}
        checked = steering_variables(body, fields, checks) if checks else steering
        inputs = zip(captured.inputs, captured.program.inputs, strict=True)
        self._tested = [index for index, variable in inputs if variable in checked - steering]
        self._checks_alike, self._status = False, 0

    @functools.cached_property
    def _shared(self) -> tuple[ProgramIR, ExchangedBody]:
        """This rank's program, and what that does to the halos."""
        program, fields = self.captured.program, self.captured.local_buffers.keys()
        with contextlib.suppress(ArgumentError):  # a twin may be written in a way that ranks cannot share
            return self._share(*_double_buffered(program, fields))
        return self._share(program, fields)

    def _share(self, program: ProgramIR, fields: Collection[int]) -> tuple[ProgramIR, ExchangedBody]:
        layouts = self._distribution.layouts({slot: program.buffers[slot] for slot in fields})
        sharer = self._own.sharer(layouts, len(program.buffers))
        placed = place_exchanges(program, sharer)
        held = {slot: self._own.local_buffer(layout) for slot, layout in layouts.items()}
        return rank_program(program, sharer, held, placed.body), placed

    @property
    def program(self) -> ProgramIR:
        return self._shared[0]

    @property
    def _placed(self) -> ExchangedBody:
        return self._shared[1]

    def _allocate(self, slot: int) -> tuple[Any, Any]:
        if slot not in self.captured.local_buffers:
            return super()._allocate(slot)
        field = self._distribution.new_field(self.captured.program.buffers[slot])
        return field, field._local_array.array

    def trial_data(self) -> tuple[dict[int, Any], dict[Scalar, Any], Callable[[], Link | None]] | None:
        """All ranks ask together, and run the plan once on copies, to record its messages."""
        if not (data := self.data()):
            return None
        (given, inputs), captured = data, self.captured
        values = {captured.arrays[slot]: array for slot, array in given.items()}
        values |= zip(captured.inputs, inputs.values(), strict=True)
        listed = [values.get(place) for place in range(max(values, default=-1) + 1)]
        if self._meet(listed, self._agree):
            return None
        arrays = dict(zip(captured.arrays, self._arrays(listed), strict=True))
        link = RecordingLink(self._own.link, self._own.device)
        with self._own.communicator.together():
            self._refresh(self._local_arrays(listed))
            executable = make_executable(plan := self.make_plan(), Workspace(), True)
            copies = copies_of(arrays, self._own.device) | {n: self._allocate(n)[1] for n in self._results}
            addresses = {slot: address(array) for slot, array in copies.items()}
            executable.run(addresses, [inputs[variable] for variable in plan.program.inputs], link)
        return arrays, inputs, link.replay

    def end_tuning(self) -> None:
        if self._is_shared:
            share_records(self._own.communicator)

    def _arrays(self, values: Sequence[Any]) -> list[Any]:
        fields, given = self.captured.local_buffers, self.captured.arrays.items()
        return [values[n]._local_array.array if slot in fields else values[n] for slot, n in given]

    def _local_arrays(self, values: Sequence[Any]) -> dict[int, LocalArray]:
        """Those of the caller's fields."""
        fields, given = self.captured.local_buffers, self.captured.arrays.items()
        return {slot: values[index]._local_array for slot, index in given if slot in fields}

    def objection(self, values: Sequence[Any]) -> str:
        return self._meet(values, self._own.communicator.offer)

    def insist(self, values: Sequence[Any]) -> None:
        """In place of `objection`, for a call that Python cannot make instead."""
        if reason := self._meet(values, self._agree):
            hint = "Pass numbers that steer it as numbers, and fields whole."
            raise CaptureError(f"the ranks cannot run this derivative together: {reason}", hint=hint)

    def _agree(self, plan: str, flags: int) -> int:
        return self._own.communicator.agree(f"it runs the plan {plan}", flags)

    def _meet(self, values: Sequence[Any], vote: Callable[[str, int], int | None]) -> str:
        """Has the ranks vote on running the plan. Says why they cannot, if so."""
        if not self._is_shared:
            return ""
        local_arrays = self._local_arrays(values).values()
        if self._may_diverge:
            return "a branch or a loop depends on an array that may differ between ranks"
        if any(local_array.loans and self._is_aliased(local_array, values) for local_array in local_arrays):
            return "it uses a field both whole and through `local`"
        settings = [local_array.number for local_array in local_arrays], [values[n] for n in self._steering]
        # The union of the flags changes a hash, or its complement, if any rank has another.
        own = zlib.crc32(repr([values[n] for n in self._tested]).encode())
        checked = (own << 32 | own ^ _HASH_BITS) << FLAGS
        flags = vote(f"{self._digest[:16]} on {settings}", lent_flags(local_arrays) | checked)
        if flags is None:
            return "other ranks have other plans here"
        self._checks_alike = flags >> FLAGS == checked >> FLAGS
        distrust(local_arrays, flags)
        return ""

    def _is_aliased(self, local_array: LocalArray, values: Sequence[Any]) -> bool:
        low, high = (address(local_array.array) + end for end in byte_span(local_array.array))
        fields = self.captured.local_buffers
        others = (values[n] for slot, n in self.captured.arrays.items() if slot not in fields)
        return any(low <= address(array) < high for array in others)

    def build(self) -> None:
        with self._own.communicator.together() if self._is_shared else contextlib.nullcontext():
            super().build()

    def _watch(self, values: Sequence[Any], state_at: StateAt, signals: Deferral | None) -> Watch:
        communicator = self._own.communicator
        if not self._is_shared or communicator.size == 1:
            return super()._watch(values, state_at, signals)
        trips = _trips.setdefault(communicator, {}).setdefault(self._digest, {})
        usual = self.captured, values, state_at, signals, trips
        return CollectiveWatch(communicator, self._shared_pauses, *usual)

    def run(self, values: Sequence[Any], given: tuple[int, ...], signals: Deferral | None) -> Any:
        if not self._is_shared:
            return super().run(values, given, signals)
        with self._own.communicator.together():
            local_arrays = self._local_arrays(values)
            self._refresh(local_arrays)
            for slot in self._placed.changed & local_arrays.keys():
                local_arrays[slot].fresh = frozenset()
            self._status = 0
            try:
                return super().run(values, given, signals)
            except Exception as error:
                if not (self._checks_alike and self._status in self._common_stops):
                    raise
                common = error
        raise common  # on every rank, so none is left waiting

    def _refresh(self, local_arrays: Mapping[int, LocalArray]) -> None:
        """Exchanges the halos that the plan starts with."""
        self._own.refresh(
            local_arrays, frozenset(part for part in self._placed.before if part.slot in local_arrays)
        )

    def _finished(self, values: Sequence[Any], finish: Finish) -> None:
        self._status = finish.status
        if self._is_shared and not finish.status:
            local_arrays = self._local_arrays(values)
            for slot, patch in self._placed.after:
                if local_array := local_arrays.get(finish.slots.get(slot, slot)):
                    local_array.fresh |= {patch}


class CollectiveWatch(Watch):
    """Pauses all ranks after the same trip, by counting. It does so in `shared` loops, which all run."""

    def __init__(self, communicator: Communicator, shared: Collection[int], *arguments: Any) -> None:
        self._communicator, self._shared = communicator, shared
        super().__init__(*arguments)

    def _restart(self) -> None:
        super()._restart()
        self.deadlines = 0.0, 0.0

    def is_due(self, pause: Pause) -> bool:
        return pause.exit in self._shared and self._count(pause)

    def _agreed(self, has_news: bool, seconds: float) -> tuple[bool, float]:
        # Flags are united, so the highest bit tells the longest time, to within a factor of two.
        own_flags = has_news * _NEWS | 2 << int(1e6 * seconds).bit_length()
        flags = self._communicator.agree("it pauses a plan", own_flags)
        deadline = now() + watching.PERIODS[0]
        while flags & _NEWS and not self._has_news() and now() < deadline:
            time.sleep(0.001)  # a launcher signals its ranks one by one
        return bool(flags & _NEWS), 2 ** (flags.bit_length() - 2) / 1e6


def _double_buffered(program: ProgramIR, fields: Collection[int]) -> tuple[ProgramIR, Collection[int]]:
    """Lets fields take turns in two buffers, unless a step reads a halo, which would stay behind.

    Also gives the slots that then hold fields.
    """

    def is_in_halo(part: BufferPart) -> bool:
        return not covers(tuple(map(range, program.buffers[part.slot].shape)), part.box)

    def is_wall_of_local(step: Step) -> bool:
        if type(step) is not Copy or program.buffers[step.target.slot].role is not Role.LOCAL:
            return False
        inside = tuple(map(range, program.buffers[step.target.slot].shape))
        return step.target.slot not in swapped and not boxes_meet(views.part_of(step.target).box, inside)

    def without_walls(body: Sequence[Step]) -> tuple[Step, ...]:
        return tuple(map_bodies(step, without_walls) for step in body if not is_wall_of_local(step))

    if any(is_in_halo(part) for step in steps(program.body) for part in effects(step).reads):
        return program, fields
    swapped = swapped_slots(program.body)
    tidy = replace(program, body=without_walls(program.body))
    doubled, models = with_twins(replace(tidy, body=without_unread(tidy)))
    slots = set(fields)
    for slot, model in models.items():
        slots |= {slot} if model in slots else set()
    return doubled, slots


def _uses_fields(body: Sequence[Step], fields: Collection[int]) -> bool:
    return any(not slots_used(step).isdisjoint(fields) for step in steps(body) if not isinstance(step, Swap))
