"""The fast path of a CPU call: plans that `replay.cpp` matches against the arguments, and runs.

A plan says that a call with these types, shapes, strides, origin and domain has passed every check.
"""

import ctypes
import functools
import hashlib
import shutil
import struct
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stencilgen.analysis.footprint import Domain
from stencilgen.errors import BuildError
from stencilgen.ir.types import DType
from stencilgen.modes import Device
from stencilgen.runtime import recording
from stencilgen.runtime.arrays import address, byte_span
from stencilgen.runtime.interface import Interface
from stencilgen.runtime.runner import Replay, snapshot
from stencilgen.toolchain.cache import fetch, read_manifest, write_manifest
from stencilgen.toolchain.compiler import Compiler
from stencilgen.toolchain.machine import processor

SOURCE = Path(__file__).with_suffix(".cpp")
_LIBRARY = "replay.so"
_MOST_PLANS = 32
IS_USABLE = sys.implementation.name == "cpython" and object.__basicsize__ == 16
_UNUSED, _INPUT, _OUTPUT, _REAL, _INTEGER, _TRUTH = range(6)


@functools.cache
def load_helper(compiler: Compiler, cache: Path) -> ctypes.PyDLL | None:
    """None where objects are not laid out as the helper expects. Calls then take the slow path."""
    if not IS_USABLE:
        return None
    key = hashlib.sha256(repr((SOURCE.read_bytes(), compiler, processor())).encode()).hexdigest()

    def build(folder: Path) -> None:
        flags = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        compiler.build(Path(shutil.copy(SOURCE, folder)), folder / _LIBRARY, ["-fno-exceptions", *flags])
        write_manifest(folder, _LIBRARY, {})

    def load(found: Path) -> ctypes.PyDLL:
        read_manifest(found, _LIBRARY)
        return ctypes.PyDLL(str(found / _LIBRARY))

    try:
        helper = fetch(cache / f"replay-{key[:24]}", load, build)
    except BuildError:
        return None
    return checked_helper(helper)


def checked_helper(helper: ctypes.PyDLL) -> ctypes.PyDLL | None:
    helper.sg_make_replay.argtypes, helper.sg_make_replay.restype = [ctypes.py_object], ctypes.py_object
    helper.sg_knows_layout.argtypes = [ctypes.py_object] * 3 + [ctypes.c_void_p]
    helper.sg_knows_layout.restype = ctypes.c_bool
    probe = np.zeros((2, 3))
    return helper if helper.sg_knows_layout(probe, np.ndarray, probe.dtype, address(probe)) else None


class Plans:
    def __init__(self, helper: ctypes.PyDLL, interface: Interface) -> None:
        self._interface = interface
        self._entries: list[tuple[bytes, Any, Any, object]] = []
        self.replay: Replay = helper.sg_make_replay(self._entries)

    def on(self, domain: Domain) -> "Plans":
        """Those that take the calls on this domain."""
        return self

    def remember(
        self,
        arguments: Mapping[str, Any],
        origin: Any,
        domain: Any,
        launch: tuple[int, int, Sequence[int]],
        places: Mapping[str, int],
        overlaps: bool,
        owner: object,
    ) -> None:
        """`launch` is the entry point, its idle states and its words; `places` has each argument's word.

        If arrays overlap, the plan holds only for their present addresses. `owner` keeps the code loaded.
        """
        run, idle_states, words = launch
        record = [run, idle_states, len(arguments), len(words), *words]
        alive: list[object] = [owner]
        for name, value in arguments.items():
            name = sys.intern(str(name))
            details = self._details(name, value, overlaps)
            if details is None:
                return
            kind, *rest = details
            record += [id(name), id(type(value)), kind, places.get(name, -1), *rest]
            alive += [name, type(value), getattr(value, "dtype", None) if kind in (_INPUT, _OUTPUT) else None]
        self._entries.insert(
            0, (struct.pack(f"{len(record)}q", *record), snapshot(origin), snapshot(domain), alive)
        )
        del self._entries[_MOST_PLANS:]

    def _details(self, name: str, value: Any, overlaps: bool) -> list[int] | None:
        """The kind of an argument and the rest of its record; None if only Python can check it."""
        interface = self._interface
        if name in interface.fields:
            if type(value) is not np.ndarray:
                return None
            kind, place = _OUTPUT if name in interface.outputs else _INPUT, address(value) if overlaps else 0
            return [
                kind,
                *byte_span(value),
                id(value.dtype),
                value.itemsize,
                place,
                value.ndim,
                *value.shape,
                *value.strides,
            ]
        if name not in interface.scalars:
            return [_UNUSED, *[0] * 6]
        dtype = interface.scalars[name].dtype
        if dtype.is_float:
            return [_REAL, *[0] * 6] if isinstance(value, int | float | np.number | np.bool_) else None
        if dtype is DType.BOOL:
            return [_TRUTH, 0, 1, *[0] * 4] if isinstance(value, int | np.bool_ | np.integer) else None
        limits = np.iinfo(dtype.numpy)
        return [_INTEGER, limits.min, limits.max, *[0] * 4] if isinstance(value, int | np.integer) else None


class TimedPlans:
    """Stands for `Plans` in a profile. A replay does not tell its domain, so each has plans of its own."""

    def __init__(self, helper: ctypes.PyDLL, interface: Interface) -> None:
        self._helper, self._interface, self._plans = helper, interface, dict[Domain, Plans]()

    def on(self, domain: Domain) -> Plans:
        plans = self._plans.get(domain) or Plans(self._helper, self._interface)
        self._plans = dict([(domain, plans), *self._plans.items()][:_MOST_PLANS])  # others may be iterating
        return plans

    def replay(self, arguments: dict[str, Any], origin: Any, domain: Any) -> bool:
        for sizes, plans in self._plans.items():
            start = recording.now()
            if plans.replay(arguments, origin, domain):
                end = recording.now()
                recording.record(recording.stencil_job(self._interface, sizes, Device.CPU), start, end)
                return True
        return False
