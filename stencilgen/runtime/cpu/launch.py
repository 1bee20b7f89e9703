"""Loads compiled CPU code, and keeps the scratch memory that its calls reuse."""

import ctypes
import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stencilgen.compiler.schedule.lowered import ValidDomains

_IDLE_STATES = 8  # as in toolchain/include/dace/dace.h
_OMP_PAUSE_SOFT = 1
_pause_openmp: dict[int | None, Callable[[int], int]] = {}


def _stop_threads() -> None:
    """Ends OpenMP's threads. A forked child would wait for ever on threads that only its parent has."""
    for pause in _pause_openmp.values():
        pause(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_threads)


def pause_at_fork(library: ctypes.CDLL) -> None:
    """Has the OpenMP runtime that this library uses end its threads before each fork."""
    if pause := getattr(library, "omp_pause_resource_all", None):
        _pause_openmp[ctypes.cast(pause, ctypes.c_void_p).value] = pause


class States:
    """The scratch for calls of one size, freed when nothing refers to it."""

    def __init__(self, library: ctypes.CDLL, callers: int = 1) -> None:
        self.idle = (ctypes.c_void_p * _IDLE_STATES * callers)()
        for each in self.idle:
            weakref.finalize(self, library.sg_release, each).atexit = False


class CpuVariant:
    """A compiled kernel that is loaded into this process. `manifest` says how to call it."""

    def __init__(self, library: Path, manifest: Mapping[str, Any]) -> None:
        self.arguments: list[str] = manifest["arguments"]
        self.in_place = frozenset((source, target) for source, target in manifest["in_place"])
        self.valid_domains = ValidDomains(*manifest.get("scope", ()))
        self.library = ctypes.CDLL(str(library))
        self.entry_point = ctypes.cast(self.library.sg_run, ctypes.c_void_p).value or 0
        self.scratch: dict[str, tuple[int, int]] = manifest.get("scratch", {})
        """The arrays that a plan must lend it."""
        self._state_symbols: list[str] = manifest["state_symbols"]
        self._states: weakref.WeakValueDictionary[tuple[int, ...], States] = weakref.WeakValueDictionary()
        self._latest: States | None = None
        pause_at_fork(self.library)

    def states(self, values: dict[str, int]) -> States:
        """The scratch for a call whose symbols have these values. The latest is kept alive."""
        key = tuple(values[name] for name in self._state_symbols)
        self._latest = states = self._states.get(key) or self._states.setdefault(key, States(self.library))
        return states
