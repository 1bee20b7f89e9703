"""Loads compiled GPU kernels, and launches checked calls on CuPy's current device and stream."""

import contextlib
import ctypes
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stencilgen.compiler.codegen import generated
from stencilgen.compiler.codegen.symbols import MAILBOX, dimensions
from stencilgen.compiler.schedule.layout import Layout, element_strides
from stencilgen.compiler.schedule.lowered import ValidDomains
from stencilgen.errors import ArgumentError
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Domain
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.foreign import unwrap
from stencilgen.runtime.arrays.memory import byte_span
from stencilgen.runtime.checks.arguments import CheckedCall
from stencilgen.runtime.checks.interface import Interface
from stencilgen.runtime.checks.known_calls import Launcher
from stencilgen.runtime.checks.refusals import NARROW_ELEMENTS, Refusal
from stencilgen.runtime.cuda import nvtx
from stencilgen.runtime.faults import Mailbox, check_earlier_calls, fault_error
from stencilgen.runtime.runners.base import Runner
from stencilgen.runtime.runners.compiled import CompiledRunner

_DEFAULT_SHARED_BYTES = 48 * 1024


class GpuVariant:
    """Compiled kernels that are loaded onto the current GPU. `manifest` says how to launch them."""

    def __init__(self, cubin: Path, manifest: Mapping[str, Any]) -> None:
        self.in_place = frozenset((source, target) for source, target in manifest["in_place"])
        self.launches = [generated.LaunchConfig(**launch) for launch in manifest["launches"]]
        self.scratch: dict[str, tuple[int, int]] = manifest.get("scratch", {})
        """The arrays that a plan must lend it."""
        self.reports_faults = any(name == MAILBOX for each in self.launches for name, _ in each.arguments)
        self.valid_domains = ValidDomains(*manifest.get("scope", ()))
        self._module = cuda.load_module(cubin.read_bytes())
        with cuda.reported("loading a kernel"):
            self.functions = [self._module.get_function(launch.function) for launch in self.launches]
        self._granted = [_DEFAULT_SHARED_BYTES] * len(self.launches)

    def function(self, name: str) -> Any:
        return self._module.get_function(name)

    def prepare(self, number: int, domain: Domain) -> tuple[int, int]:
        """Returns a launch's blocks and shared memory, and asks CUDA for that if it is above the default."""
        launch = self.launches[number]
        shared_bytes = launch.shared_bytes_on(domain)
        if shared_bytes > self._granted[number]:
            driver = cuda.cupy().cuda.driver
            attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.funcSetAttribute(self.functions[number].ptr, attribute, shared_bytes)
            self._granted[number] = shared_bytes
        return launch.blocks(domain), shared_bytes


class DeviceRunner(Runner):
    """What a call on a GPU needs round its launch, wherever the code comes from."""

    device = Device.GPU
    _waits: bool

    @staticmethod
    def _context() -> int:
        context: int = cuda.cupy().cuda.driver.ctxGetCurrent()
        return context

    @contextlib.contextmanager
    def borrowing(self, owners: Mapping[str, Any]) -> Iterator[None]:
        given = {name: unwrap(value) for name, value in owners.items()}
        for name in self.interface.outputs & given.keys():
            if cuda.is_read_only(given[name]):
                raise Refusal.READ_ONLY.error(name, "stencil")
        yield
        if given and not self._waits:
            with cuda.reported(f"running `{self.interface.stencil.name}`"):
                cuda.make_owners_wait(given.values())

    def prepare(self, call: CheckedCall) -> Launcher:
        library, name, waits = cuda.cupy().cuda, self.interface.stencil.name, self._waits
        current = library.runtime.getDevice()
        for field, located in call.fields.items():
            if (device := located.array.data.device_id) not in (current, -1):
                hint = f"Call the stencil under `with cupy.cuda.Device({device})`."
                message = f"Field '{field}' is on GPU {device}, but the current one is {current}"
                raise ArgumentError(message, hint=hint)
        with cuda.reported(f"running `{name}`"):
            if not self._context():  # a new thread
                library.runtime.setDevice(current)
            launch = super().prepare(call)
        launch = nvtx.named(name, launch) if nvtx.is_watched() else launch

        def launch_and_wait(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[Any]) -> None:
            try:
                check_earlier_calls()
                launch(arrays, addresses, scalars)
                if waits:
                    library.get_current_stream().synchronize()
                    check_earlier_calls()
            except (MemoryError, RuntimeError):
                with cuda.reported(f"running `{name}`"):
                    raise

        return launch_and_wait


class GpuRunner(DeviceRunner, CompiledRunner[GpuVariant]):
    """Runs a stencil's calls on the GPU, with a variant that it has built for each layout."""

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

    def layout(self, call: CheckedCall) -> Layout:
        """The call's layout. A frozen kernel gets all its strides too, so that its offsets are constants."""
        spans = ((byte_span(f.array), f.array.itemsize) for f in call.fields.values())
        is_huge = any((high - low) // size > NARROW_ELEMENTS for (low, high), size in spans)
        layout = replace(super().layout(call), is_huge=is_huge)
        if not self._is_frozen:
            return layout
        strides = []
        for name, located in call.fields.items():
            axes = zip(dimensions(located.field), element_strides(located.array), strict=True)
            strides += [(name, dimension, stride) for dimension, stride in axes if stride > 0]
        return replace(layout, strides=tuple(strides))

    def _launch_of(self, variant: GpuVariant, sizes: dict[str, int], domain: Domain) -> Launcher:
        interface = self.interface
        formats = {self.names[name]: "Q" for name in interface.fields}
        for name, scalar in interface.scalars.items():
            formats[self.names[name]] = f"{scalar.dtype.numpy.char}{8 - scalar.dtype.size}x"
        mailbox = None
        if variant.reports_faults:
            is_dry = self.is_dry
            mailbox = Mailbox(lambda number: fault_error(interface.guarded(is_dry), number))
            sizes = sizes | {MAILBOX: mailbox.address}
        shared = {name: size for launch in variant.launches for name, size in launch.transients.items()}
        formats |= dict.fromkeys(shared, "Q")
        transient_bytes = [generated.ScratchSize(*size).on(domain) for size in shared.values()]
        kernels = [_kernel_launch(variant, n, formats, sizes, domain) for n in range(len(variant.launches))]
        library, waits = cuda.cupy().cuda, self._waits
        allocate, current_stream = library.alloc, library.get_current_stream

        def launch_all(arrays: Sequence[Any], addresses: Sequence[int], scalars: Sequence[Any]) -> None:
            transients = list(map(allocate, transient_bytes))
            values = [*scalars, *(memory.ptr for memory in transients)]
            for kernel in kernels:
                kernel(arrays, addresses, values)
            if mailbox:
                mailbox.check_after(current_stream(), waits)

        return kernels[0] if len(kernels) == 1 and not (mailbox or shared) else launch_all


def _kernel_launch(
    variant: GpuVariant, number: int, formats: dict[str, str], sizes: dict[str, int], domain: Domain
) -> Launcher:
    """Lays out a kernel's arguments once, a word each, with those that change from call to call first.

    `formats` has the fields, the scalars and the transients, with their codes for `struct`.
    """
    library, launch = cuda.cupy().cuda, variant.launches[number]
    blocks, shared_bytes = variant.prepare(number, domain)
    scratch = [blocks * generated.ScratchSize(*size).on(domain) for size in launch.scratch.values()]
    formats = formats | dict.fromkeys(launch.scratch, "Q")
    names = dict.fromkeys([*formats, *(name for name, _ in launch.arguments)])
    words = (ctypes.c_int64 * len(names))(*(sizes.get(name, 0) for name in names))
    places = {name: ctypes.addressof(words) + 8 * n for n, name in enumerate(names)}
    pointers = (ctypes.c_void_p * len(launch.arguments))(*(places[name] for name, _ in launch.arguments))
    write, lock = struct.Struct("".join(formats.values())).pack_into, threading.Lock()
    geometry = (blocks, 1, 1, launch.threads, 1, 1, shared_bytes)

    def start(_: Sequence[Any], addresses: Sequence[int], scalars: Sequence[Any]) -> None:
        # CuPy's pool keeps each stream's memory apart, so scratch can go back to it before the kernel runs.
        held = list(map(library.alloc, scratch))
        function, stream = variant.functions[number].ptr, library.get_current_stream().ptr
        with lock:
            write(words, 0, *addresses, *scalars, *[memory.ptr for memory in held])
            library.driver.launchKernel(function, *geometry, stream, ctypes.addressof(pointers), 0)

    return start
