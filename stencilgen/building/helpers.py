"""Builds and loads the runtime's own native code, which is no kernel's."""

import ctypes
import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from stencilgen.building import cache
from stencilgen.building.service import build_service
from stencilgen.building.toolchain.compiler import Compiler
from stencilgen.building.toolchain.devices import LIBRARY, GpuToolchain
from stencilgen.building.toolchain.nvrtc import nvrtc_version
from stencilgen.building.workers.cores import job_count
from stencilgen.compiler.codegen.generated import GpuProgram
from stencilgen.compiler.codegen.text import INCLUDE_FOLDER
from stencilgen.compiler.hardware.machine import processor
from stencilgen.errors import BuildError
from stencilgen.runtime import cuda
from stencilgen.runtime.cpu import replay, threads
from stencilgen.runtime.plans import cpu_driver, cpu_plan, gpu_driver, gpu_loops, native_loops
from stencilgen.runtime.runners.gpu import GpuVariant

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class NativeHelper:
    """A library of one C++ file. `flags` may run the compiler, so only a build asks for them."""

    name: str
    write_source: Callable[[Path], str | Path]
    flags: Callable[[Compiler], Sequence[str]]
    details: tuple[str, ...] = ()
    """What its code depends on, besides our own."""

    def fetch(self, compiler: Compiler, folder: Path, open_library: Callable[[str], Loaded]) -> Loaded:
        def load(entry: Path) -> Loaded:
            cache.read_manifest(entry, LIBRARY)
            return open_library(str(entry / LIBRARY))

        return cache.fetch(self._entry(compiler, folder), load, functools.partial(self._fill, compiler))

    def build_ahead(self, compiler: Compiler, folder: Path) -> None:
        cache.build_if_unclaimed(self._entry(compiler, folder), functools.partial(self._fill, compiler))

    def _entry(self, compiler: Compiler, folder: Path) -> Path:
        return cache.entry_for(folder, self.name, compiler, processor(), *self.details)

    def _fill(self, compiler: Compiler, draft: Path) -> None:
        compiler.build(Path(self.write_source(draft)), draft / LIBRARY, self.flags(compiler))
        cache.write_manifest(draft, LIBRARY, {})


def _threads_flags(compiler: Compiler) -> list[str]:
    return [f"-I{INCLUDE_FOLDER}", "-pthread", *compiler.openmp_flags]


def _machine_flags(compiler: Compiler) -> list[str]:
    own = [*cpu_driver.MACHINE_FLAGS, f"-I{INCLUDE_FOLDER}"]
    return [*compiler.kernel_flags(strict=True), *own, *compiler.openmp_flags]


_REPLAY = NativeHelper(
    "replay", functools.partial(shutil.copy, replay.SOURCE), lambda _: replay.compile_flags()
)
_THREADS = NativeHelper("threads", functools.partial(shutil.copy, threads.SOURCE), _threads_flags)
_MACHINE = NativeHelper("plan", cpu_driver.write_machine, _machine_flags)


@functools.cache
def start_call_helpers(compiler: Compiler, folder: Path) -> None:
    """Builds on another core what a CPU call needs besides its kernel. A fault is left to the call."""
    if job_count() > 1:
        for helper in (_THREADS, _REPLAY) if replay.IS_USABLE else (_THREADS,):
            build_service().submit(helper.build_ahead, compiler, folder)


@functools.cache
def load_replay_helper(compiler: Compiler, folder: Path) -> ctypes.PyDLL | None:
    """The fast path of a CPU call. Without it, which is None, calls take the slow path."""
    if not replay.IS_USABLE:
        return None
    try:
        helper = _REPLAY.fetch(compiler, folder, ctypes.PyDLL)
    except BuildError:
        return None
    return replay.checked_helper(helper)


@functools.cache
def load_threads(compiler: Compiler, folder: Path) -> ctypes.CDLL | None:
    """What chooses the threads of CPU code. Without it, which is None, they are always OpenMP's."""
    try:
        return _THREADS.fetch(compiler, folder, ctypes.CDLL)
    except BuildError:
        return None


@functools.cache
def load_machine(compiler: Compiler, folder: Path) -> ctypes.CDLL:
    """What runs a plan's instructions on the CPU."""
    machine = _MACHINE.fetch(compiler, folder, cpu_plan.open_machine)
    threads.attach(machine, load_threads(compiler, folder))
    return machine


def load_loops(compiler: Compiler, folder: Path, source: str) -> ctypes.CDLL:
    """What runs one plan's loops over single elements."""
    write = functools.partial(native_loops.write_loops, source)
    return NativeHelper("loops", write, _machine_flags, (source,)).fetch(compiler, folder, ctypes.CDLL)


@functools.cache
def load_gpu_helpers(gpu: cuda.Gpu, folder: Path, has_small_loops: bool) -> GpuVariant:
    """The kernels for a plan's copies and reductions. Those for small loops take longer to build."""
    source = gpu_loops.helper_source() if has_small_loops else gpu_driver.SOURCE.read_text(encoding="utf-8")
    program = GpuProgram(source, [])
    toolchain = GpuToolchain(gpu.architecture, nvrtc_version())
    fill = functools.partial(toolchain.compile, program, True, {"in_place": []})
    return cache.fetch(cache.entry_for(folder, "plan", toolchain, has_small_loops), toolchain.load, fill)
