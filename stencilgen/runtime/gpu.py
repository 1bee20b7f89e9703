"""Loads compiled GPU kernels, and launches checked calls on CuPy's current device and stream."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stencilgen.analysis.footprint import Domain
from stencilgen.codegen.symbols import dimensions
from stencilgen.errors import ArgumentError
from stencilgen.modes import Device
from stencilgen.runtime import cuda, nvtx
from stencilgen.runtime.arguments import CheckedCall
from stencilgen.runtime.arrays import address, byte_span, unwrap
from stencilgen.runtime.compiled import CompiledRunner
from stencilgen.runtime.interface import Interface
from stencilgen.runtime.layout import Layout, element_strides
from stencilgen.runtime.runner import snapshot
from stencilgen.toolchain.cache import read_manifest
from stencilgen.toolchain.nvrtc import CUBIN
from stencilgen.toolchain.program import Launch

_DEFAULT_SHARED_BYTES = 48 * 1024
_MOST_PLANS = 256
_NARROW_ELEMENTS = 2**31 - 1


@dataclass
class _Start:
    """A launch, ready but for the scalars and the scratch, whose places in `values` are given."""

    function: Any
    grid: tuple[int]
    block: tuple[int]
    shared_bytes: int
    values: list[Any]
    scalars: list[tuple[int, str, Any]]
    scratch: list[tuple[int, int]]


class GpuVariant:
    def __init__(self, entry: Path) -> None:
        manifest = read_manifest(entry, CUBIN)
        self.in_place = frozenset((source, target) for source, target in manifest["in_place"])
        self.launches = [Launch(**launch) for launch in manifest["launches"]]
        self.scratch: dict[str, tuple[int, int]] = manifest.get("scratch", {})
        """The arrays that a plan must lend it."""
        library = cuda.cupy()
        try:
            self._module = library.cuda.function.Module()
            self._module.load((entry / CUBIN).read_bytes())
            self.functions = [self._module.get_function(launch.function) for launch in self.launches]
        except library.cuda.driver.CUDADriverError as problem:
            raise OSError(str(problem)) from problem
        self._granted = [_DEFAULT_SHARED_BYTES] * len(self.launches)

    def function(self, name: str) -> Any:
        return self._module.get_function(name)

    def prepare(self, number: int, domain: Domain) -> tuple[int, int]:
        """The blocks and the shared memory of a launch. A kernel must ask for more than the default."""
        launch = self.launches[number]
        blocks = math.prod(-(-size // (span or size)) for size, span in zip(domain, launch.tile, strict=True))
        shared_bytes = launch.shared_bytes[0] + launch.shared_bytes[1] * domain[2]
        if shared_bytes > self._granted[number]:
            driver = cuda.cupy().cuda.driver
            attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(self.functions[number].ptr, attribute, shared_bytes)
            self._granted[number] = shared_bytes
        return min(blocks, launch.most_blocks or blocks), shared_bytes


class GpuRunner(CompiledRunner[GpuVariant]):
    def __init__(
        self,
        interface: Interface,
        order: tuple[int, ...],
        variant_for: Callable[[Layout, Domain], GpuVariant],
        is_frozen: bool,
        waits: bool,
    ) -> None:
        super().__init__(interface, order, variant_for)
        self._is_frozen = is_frozen
        self._waits = waits
        scalars = self.interface.scalars
        self._floats = {name for name, scalar in scalars.items() if scalar.dtype.is_float}
        self._exact = {name: scalar.dtype.numpy.type for name, scalar in scalars.items()}
        self._plans: dict[object, list[tuple[Any, Any, list[_Start]]]] = {}
        if nvtx.is_watched():
            self._launch = nvtx.named(interface.stencil.name, self._launch)  # type: ignore[method-assign]

    def forget(self) -> None:
        self._plans.clear()

    def run(self, call: CheckedCall, arguments: dict[str, Any], origin: Any, domain: Any) -> None:
        library = cuda.cupy()
        given = {name: unwrap(arguments[name]) for name in call.fields}
        self._check_arrays(call, given)
        with cuda.reported(f"running `{self.interface.stencil.name}`"):
            copied, variant, staged = self.prepare(call)
            starts = [self._start(variant, number, copied) for number in range(len(variant.launches))]
            with self.timed(call.domain, Device.GPU):
                self._launch(starts, call.scalars)
            self.write_back(call, copied, staged)
            for stream in {cuda.owner_stream(value) for value in given.values()} - {None}:
                done = library.cuda.get_current_stream().record()
                library.cuda.runtime.streamWaitEvent(stream, done.ptr)
            self._finish()
        if (
            not (staged or self.is_profiled)
            and all(type(arguments[name]) is library.ndarray for name in call.fields)
            and all(isinstance(arguments.get(name, 0), numbers.Real | np.bool_) for name in call.scalars)
        ):
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plans = self._plans.setdefault(self._key(arguments), [])
            plans[:] = [(snapshot(origin), snapshot(domain), starts), *plans[:15]]
            self.replay = self._replay

    def layout(self, call: CheckedCall) -> Layout:
        """A frozen kernel knows all its strides, which turns its offsets into constants."""
        spans = ((byte_span(f.array), f.array.itemsize) for f in call.fields.values())
        is_huge = any((high - low) // size > _NARROW_ELEMENTS for (low, high), size in spans)
        layout = replace(super().layout(call), is_huge=is_huge)
        if not self._is_frozen:
            return layout
        strides = (
            (name, dimension, stride)
            for name, located in call.fields.items()
            for dimension, stride in zip(
                dimensions(located.field), element_strides(located.array), strict=True
            )
            if stride > 0
        )
        return replace(layout, strides=tuple(strides))

    def _check_arrays(self, call: CheckedCall, given: dict[str, Any]) -> None:
        current = cuda.cupy().cuda.runtime.getDevice()
        for name, located in call.fields.items():
            if (device := located.array.data.device_id) not in (current, -1):
                hint = f"Call the stencil under `with cupy.cuda.Device({device})`."
                raise ArgumentError(
                    f"Field '{name}' is on GPU {device}, but the current one is {current}", hint=hint
                )
            if name in self.interface.outputs and cuda.is_read_only(given[name]):
                raise ArgumentError(f"Field '{name}' is read-only, but the stencil writes it")

    def _start(self, variant: GpuVariant, number: int, call: CheckedCall) -> _Start:
        launch, sizes = variant.launches[number], self.symbol_values(call)
        blocks, shared_bytes = variant.prepare(number, call.domain)
        start = _Start(variant.functions[number], (blocks,), (launch.threads,), shared_bytes, [], [], [])
        own = {self.names[name]: name for name in (*call.fields, *call.scalars)}
        for place, (name, _) in enumerate(launch.arguments):
            value: Any = np.int64(sizes.get(name, 0))
            if name in launch.scratch:
                start.scratch.append((place, blocks * _scratch_bytes(launch, name, call.domain)))
            elif own.get(name) in call.fields:
                value = np.uint64(address(call.fields[own[name]].array))
            elif name in own:
                value = call.scalars[own[name]]
                start.scalars.append((place, own[name], type(value)))
            start.values.append(value)
        return start

    def _launch(self, starts: list[_Start], scalars: dict[str, Any]) -> None:
        """Scratch comes from CuPy's pool, which keeps each stream's memory apart from the others'."""
        allocate = cuda.cupy().cuda.alloc
        for start in starts:
            values = start.values.copy()
            for place, name, kind in start.scalars:
                if name in scalars:
                    values[place] = kind(scalars[name])
            held = [(place, allocate(size)) for place, size in start.scratch]
            for place, memory in held:
                values[place] = np.uint64(memory.ptr)
            start.function(start.grid, start.block, tuple(values), start.shared_bytes)

    def _finish(self) -> None:
        if self._waits:
            cuda.cupy().cuda.get_current_stream().synchronize()

    def _key(self, arguments: dict[str, Any]) -> object:
        """All that the checks of a call depend on. A number that must be converted counts by value."""
        library = cuda.cupy()
        key: list[object] = [library.cuda.runtime.getDevice(), *arguments]
        for name, value in arguments.items():
            kind = type(value)
            if kind is library.ndarray:
                key.append((value.data.ptr, value.shape, value.strides, value.dtype))
            elif name in self._floats or kind is self._exact.get(name) or not isinstance(value, numbers.Real):
                key.append(kind)
            else:
                key.append((kind, value))
        return tuple(key)

    def _replay(self, arguments: dict[str, Any], origin: Any, domain: Any) -> bool:
        for known_origin, known_domain, starts in self._plans.get(self._key(arguments), ()):
            try:
                is_same = known_domain == domain and known_origin == origin
            except ValueError:  # arrays for sizes
                return False
            if is_same is True:
                try:
                    self._launch(starts, arguments)
                    self._finish()
                except (MemoryError, RuntimeError):
                    with cuda.reported(f"running `{self.interface.stencil.name}`"):
                        raise
                return True
        return False


def _scratch_bytes(launch: Launch, name: str, domain: Domain) -> int:
    unit, extents, padding = launch.scratch[name]
    return (
        unit * math.prod(offset + size * grows for (offset, grows), size in zip(extents, domain, strict=True))
        + padding
    )
