"""Python as the plan machine's host: it sets the registers, and serves the machine's pauses and messages."""

import abc
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import (
    Callback,
    Combine,
    LibraryCall,
    Pause,
    Post,
    Wait,
    swapped_slots,
)
from stencilgen.ir.types import Op
from stencilgen.runtime import recording
from stencilgen.runtime.arrays.buffers import array_at
from stencilgen.runtime.plans.arguments import ArgumentEncoder
from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.instructions import Interrupt, Register, slot_register
from stencilgen.runtime.plans.interpreter import Reals, Words
from stencilgen.runtime.plans.library_calls import LibraryCaller

Allocation = tuple[Any, int]
"""The memory for a replay's local arrays and scratch, and its address."""


class Link(Protocol):
    """Joins a plan to those of the other ranks. `post` is given the addresses of the step's buffers."""

    def post(self, step: Post, outbox: int, inbox: int) -> None: ...

    def wait(self) -> None: ...

    def combine(self, op: Op, value: np.generic) -> np.generic: ...


class Finish(NamedTuple):
    """How a replay has ended. `slots` says which slot's first buffer each swapped slot has now."""

    status: int
    slots: dict[int, int]
    outputs: Sequence[object]
    """At a pause, these are its variables."""
    local: Callable[[int], Any] | None = None
    """At a pause, views the first buffer of a local slot. Gives None for one that the plan does not use."""


class Watcher(Protocol):
    """Says when a replay pauses, and whether it goes on."""

    deadlines: tuple[float, float]
    """No outer loop, and no inner loop, is due before these times."""

    def is_due(self, pause: Pause) -> bool: ...

    def trips_until_due(self, pause: Pause) -> int: ...

    def count_trips(self, pause: Pause, trips: int) -> None:
        """Notes trips after which `is_due` was not asked."""

    def must_leave(self, pause: Pause, finish: Finish) -> bool: ...

    def call_back(self, finish: Finish) -> None: ...


class Executable(abc.ABC):
    """A plan that is ready to run. A subclass encodes its tasks first, since that gives out registers."""

    def __init__(self, assembly: Assembly, encoder: ArgumentEncoder, threads: int) -> None:
        self._assembly, self._locals = assembly, encoder.layout.locals
        self._bytes = encoder.layout.size.at(threads)
        self._pointers = [(register, offset.at(threads)) for register, offset in encoder.pointers.items()]
        self._swapped = [(slot, slot_register(slot)) for slot in swapped_slots(assembly.program.body)]
        self._inputs = self._located(assembly.program.inputs)
        self._outputs = self._located(assembly.program.outputs)
        self._library = LibraryCaller(assembly)
        self._messengers = {
            place: self._messenger(step)
            for place, step in assembly.communications.items()
            if isinstance(step, Post | Wait | Combine)
        }
        self._initial = assembly.registers.initial()
        self._initial[Register.THREADS] = threads

    @abc.abstractmethod
    def run(
        self,
        addresses: Mapping[int, int],
        inputs: Sequence[Any],
        link: Link | None = None,
        is_profiled: bool = False,
        watcher: Watcher | None = None,
    ) -> Finish:
        """Replays the plan. `addresses` has those of all buffers but the local ones, by their slots."""

    @abc.abstractmethod
    def _paused_block(self, memory: Any) -> Any:
        """The block as an array of bytes, for Python to look at during a pause."""

    def _located(self, variables: Iterable[Scalar]) -> list[tuple[int, bool]]:
        """The register of each variable, and whether it holds a float."""
        return [(self._assembly.registers.given[each], each.dtype.is_float) for each in variables]

    def _replay(
        self,
        resume: Callable[[Any, Reals], int],
        block: Allocation,
        addresses: Mapping[int, int],
        inputs: Sequence[Any],
        link: Link | None,
        watcher: Watcher | None,
    ) -> Finish:
        """Calls `resume`, which runs the machine until it needs its host, until the plan ends."""
        memory, start = block
        words = self._initial[:]
        reals = memoryview(words).cast("B").cast("d")
        first_slot = slot_register(0)
        for slot, address in addresses.items():
            words[first_slot + slot] = address
        for register, offset in self._pointers:
            words[register] = start + offset
        for (register, is_float), value in zip(self._inputs, inputs, strict=True):
            if is_float:
                reals[register] = float(value)
            else:
                words[register] = int(value)
        slot_at = {words[register]: slot for slot, register in self._swapped}

        def finish(status: int, variables: list[tuple[int, bool]], local: Any = None) -> Finish:
            slots = {slot: slot_at[words[register]] for slot, register in self._swapped}
            outputs = [(reals if is_float else words)[register] for register, is_float in variables]
            return Finish(status, slots, outputs, local)

        device, messengers = self._assembly.program.device, self._messengers
        while (status := resume(words, reals)) < 0:
            place, communicates = words[Register.PLACE], status == Interrupt.COMMUNICATES
            if communicates and link and place in messengers and not recording.active:
                messengers[place](link, words, reals)  # at once, since other ranks may be waiting
                continue
            step = self._assembly.communications[place] if communicates else None
            if isinstance(step, Callback):
                if watcher:  # the tuner's trials have none, and call nothing
                    with recording.python_call(step, device):
                        watcher.call_back(finish(step.exit, self._located(step.variables)))
            elif isinstance(step, LibraryCall):
                with recording.python_call(step, device):
                    self._library.call(step, words, reals)
            elif step:
                assert link is not None
                with recording.messages(step, device):
                    messengers[place](link, words, reals)
            elif watcher and (pause := self._assembly.pauses.get(place)) and watcher.is_due(pause):
                local = functools.partial(self._local, self._paused_block(memory))
                paused = finish(pause.exit, self._located(pause.variables), local)
                if watcher.must_leave(pause, paused):
                    return paused
        return finish(status, self._outputs)

    def _local(self, block: Any, slot: int) -> Any:
        if slot not in self._locals:
            return None
        return array_at(block, replace(self._assembly.program.buffers[slot], offset=self._locals[slot]))

    def _messenger(self, step: Post | Wait | Combine) -> Callable[[Link, Words, Reals], None]:
        if isinstance(step, Wait):
            return lambda link, words, reals: link.wait()
        if isinstance(step, Post):
            outbox, inbox = slot_register(step.outbox), slot_register(step.inbox)
            return lambda link, words, reals: link.post(step, words[outbox], words[inbox])
        ((register, is_float),) = self._located([step.result])
        op, scalar = step.op, step.result.dtype.numpy.type
        plain: Any = float if is_float else int

        def combine(link: Link, words: Any, reals: Any) -> None:
            values = reals if is_float else words
            values[register] = plain(link.combine(op, scalar(values[register])))

        return combine
