"""Loads compiled CPU code, and runs checked calls on it."""

import ctypes
import os
import struct
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stencilgen.analysis.footprint import Domain
from stencilgen.codegen.symbols import THREADS
from stencilgen.runtime.arguments import CheckedCall
from stencilgen.runtime.arrays import address
from stencilgen.runtime.compiled import CompiledRunner
from stencilgen.runtime.interface import Interface
from stencilgen.runtime.layout import Layout
from stencilgen.runtime.overlap import spans_overlap
from stencilgen.runtime.replay import Plans, TimedPlans
from stencilgen.runtime.words import as_word
from stencilgen.toolchain.cache import read_manifest
from stencilgen.toolchain.cpu_build import LIBRARY
from stencilgen.toolchain.machine import thread_count

_IDLE_STATES = 8  # as in toolchain/include/dace/dace.h
_OMP_PAUSE_SOFT = 1
_pause_openmp: dict[int | None, Callable[[int], int]] = {}


def _stop_threads() -> None:
    """A forked child would wait for ever on OpenMP threads that only its parent has."""
    for pause in _pause_openmp.values():
        pause(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_threads)


def pause_at_fork(library: ctypes.CDLL) -> None:
    if pause := getattr(library, "omp_pause_resource_all", None):
        _pause_openmp[ctypes.cast(pause, ctypes.c_void_p).value] = pause


class States:
    """The scratch for calls of one size, freed when nothing refers to it."""

    def __init__(self, library: ctypes.CDLL, callers: int = 1) -> None:
        self.idle = (ctypes.c_void_p * _IDLE_STATES * callers)()
        for each in self.idle:
            weakref.finalize(self, library.sg_release, each).atexit = False


class CpuVariant:
    def __init__(self, entry: Path) -> None:
        manifest = read_manifest(entry, LIBRARY)
        self.arguments: list[str] = manifest["arguments"]
        self.in_place = frozenset((source, target) for source, target in manifest["in_place"])
        self.library = ctypes.CDLL(str(entry / LIBRARY))
        self.entry_point = ctypes.cast(self.library.sg_run, ctypes.c_void_p).value or 0
        self.scratch: dict[str, tuple[int, int]] = manifest.get("scratch", {})
        """The arrays that a plan must lend it."""
        self._state_symbols: list[str] = manifest["state_symbols"]
        self._states: weakref.WeakValueDictionary[tuple[int, ...], States] = weakref.WeakValueDictionary()
        self._latest: States | None = None
        pause_at_fork(self.library)

    def states(self, values: dict[str, int]) -> States:
        key = tuple(values[name] for name in self._state_symbols)
        self._latest = states = self._states.get(key) or self._states.setdefault(key, States(self.library))
        return states


class CpuRunner(CompiledRunner[CpuVariant]):
    def __init__(
        self,
        interface: Interface,
        order: tuple[int, ...],
        variant_for: Callable[[Layout, Domain], CpuVariant],
        helper: Callable[[], ctypes.PyDLL | None],
    ) -> None:
        super().__init__(interface, order, variant_for)
        self._helper = helper
        self._plans: Plans | TimedPlans | None = None

    def forget(self) -> None:
        super().forget()
        self._plans = None

    def run(self, call: CheckedCall, arguments: dict[str, Any], origin: Any, domain: Any) -> None:
        copied, variant, staged = self.prepare(call)
        values = self.symbol_values(copied) | {THREADS: thread_count()}
        values |= {self.names[name]: address(located.array) for name, located in copied.fields.items()}
        for name, value in call.scalars.items():
            values[self.names[name]] = as_word(value, self.interface.scalars[name].dtype)
        words = [values.get(name, 0) for name in variant.arguments]  # unused parameters have no value
        states = variant.states(values)
        with self.timed(call.domain):
            if variant.library.sg_run(states.idle, struct.pack(f"{len(words)}q", *words)):
                raise MemoryError(f"no memory for the temporaries of `{self.interface.stencil.name}`")
        self.write_back(call, copied, staged)
        if not staged:
            self._remember(call, arguments, origin, domain, variant, states, words)

    def _remember(
        self,
        call: CheckedCall,
        arguments: dict[str, Any],
        origin: Any,
        domain: Any,
        variant: CpuVariant,
        states: States,
        words: list[int],
    ) -> None:
        if (plans := self._plans) is None:
            if (helper := self._helper()) is None:
                return
            self._plans = plans = (TimedPlans if self.is_profiled else Plans)(helper, self.interface)
            self.replay = plans.replay
        order = {name: n for n, name in enumerate(variant.arguments)}
        places = {name: order[self.names[name]] for name in arguments if self.names[name] in order}
        launch = (variant.entry_point, ctypes.addressof(states.idle), words)
        overlaps = bool(spans_overlap(call, self.interface.outputs))
        plans.on(call.domain).remember(arguments, origin, domain, launch, places, overlaps, (variant, states))
