"""Gets a bundle's kernels from the build service, as sources and object files that can be linked."""

import functools
import pickle
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stencilgen.aot.tuned import Tuned
from stencilgen.building import cache
from stencilgen.building.requests import KernelRequest, SpecSource, StencilSource
from stencilgen.building.service import BuildService
from stencilgen.building.toolchain.compiler import Compiler
from stencilgen.building.toolchain.devices import CpuToolchain, GpuToolchain, Toolchain
from stencilgen.building.toolchain.nvrtc import build_cubin, cuda_compiler_version
from stencilgen.compiler.codegen.names import identifier
from stencilgen.compiler.hardware.machine import processor
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.compiler.schedule.serialization import dump_kernel
from stencilgen.ir.modes import Device

_PACKED = "kernel.pickle"
GPU_HELPERS = "sg_plan_kernels"
"""The symbol of the binary with the kernels for a plan's copies and reductions."""


@dataclass(frozen=True)
class BundledKernel:
    """What a bundle's tables must know of a kernel.

    `program` is a `CpuProgram` or a `GpuProgram`. `declaration` is the C++ that declares `symbol`.
    """

    symbol: str
    program: Any
    declaration: str
    scratch: dict[str, tuple[int, int]]


@dataclass(frozen=True, kw_only=True)
class _LinkableRequest(KernelRequest):
    """Asks for a kernel to link, and not to load. Its files and its symbol are named after `stem`.

    The entry is a single file, so that one checksum covers all that goes into the bundle.
    """

    lowered: Lowered
    stem: str
    saves_graph: bool

    def entry(self) -> Path:
        # A bundle's sources and graphs name the user's lines, which the kernels' JSON has.
        lines = [self.source.span, *(dump_kernel(kernel, {}) for kernel in self.lowered.kernels)]
        key = self.source, self.toolchain, self.saves_graph, lines
        return cache.entry_for(self.folder, self.stem, *key)

    def load(self, entry: Path) -> Any:
        """The `BundledKernel`, and the content of its files by their names."""
        cache.read_manifest(entry, _PACKED)
        return pickle.loads((entry / _PACKED).read_bytes())

    def _describe(self, lowered: Lowered, sdfg: Any, draft: Path) -> dict[str, Any]:
        if self.saves_graph:
            sdfg.save(str(draft / f"{self.stem}.sdfg"))
        return super()._describe(lowered, sdfg, draft)

    def _compile(self, program: Any, strict: bool, facts: dict[str, Any], draft: Path) -> None:
        symbol, toolchain = f"sg_kernel_{self.stem}", self.toolchain
        if isinstance(toolchain, GpuToolchain):
            build_cubin(program.source, toolchain.architecture, strict, draft / f"{self.stem}.cu")
            declaration = embedded(symbol, f"{self.stem}.cubin")
        else:
            source = draft / f"{self.stem}.cpp"
            source.write_text(program.as_object(symbol), encoding="utf-8")
            toolchain.compiler.build(source, source.with_suffix(".o"), ["-c", *toolchain.flags(strict)])
            declaration = f"int {symbol}_run(void**, const int64_t*);\nvoid {symbol}_release(void**);"
        files = {path.name: path.read_bytes() for path in draft.glob(f"{self.stem}.*")}
        for name in files:
            (draft / name).unlink()
        kernel = BundledKernel(symbol, program, declaration, facts.get("scratch", {}))
        (draft / _PACKED).write_bytes(pickle.dumps((kernel, files)))
        cache.write_manifest(draft, _PACKED, {})


@dataclass
class BundleBuilder:
    """Fills the `src` folder of a draft. `target` is a processor, or the number of a GPU's architecture."""

    draft: Path
    compiler: Compiler
    device: Device
    target: str
    tuned: Tuned
    saves_graphs: bool
    pool: BuildService
    jobs: dict[Future[Any], str] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    """The text for each number that a kernel may report."""

    def add_kernel(
        self, name: str, details: str, source: StencilSource | SpecSource, lowered: Lowered
    ) -> Future[BundledKernel]:
        """Starts to build a kernel. `details` are for the progress report."""
        for kernel in lowered.kernels:
            for number, fault in enumerate(kernel.faults, kernel.fault_base + 1):
                self.faults[number] = fault.text()
        stem = f"{identifier(name)[:60].rstrip('_')}_{len(self.jobs)}"
        folder = cache.cache_folder({})
        request = _LinkableRequest(
            source, self._toolchain, folder, lowered=lowered, stem=stem, saves_graph=self.saves_graphs
        )
        job = self.pool.submit(self._unpack, request)
        is_tuned = lowered.target.choices != choices.DEFAULTS
        self.jobs[job] = f"{name} ({details}, tuned)" if is_tuned else f"{name} ({details})"
        return job

    def _unpack(self, request: _LinkableRequest) -> BundledKernel:
        """Puts the kernel's files into the bundle."""
        packed: tuple[BundledKernel, dict[str, bytes]] = self.pool.fetch(request)
        kernel, files = packed
        for name, content in files.items():
            folder = self.draft / ("sdfg" if name.endswith(".sdfg") else "src")
            folder.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        return kernel

    @functools.cached_property
    def _toolchain(self) -> Toolchain:
        if self.device is Device.GPU:
            return GpuToolchain(self.target, cuda_compiler_version())
        return CpuToolchain(self.compiler, processor(), self.target)

    def compile(self, file: str, flags: list[str]) -> None:
        """Compiles one of the bundle's own sources to an object file beside it."""
        source = self.draft / "src" / file
        self.compiler.build(source, source.with_suffix(".o"), ["-c", "-Iinclude", *flags, *self.openmp])

    @functools.cached_property
    def openmp(self) -> list[str]:
        return self.compiler.openmp_flags if self.device is Device.CPU else []


def embedded(symbol: str, file: str) -> str:
    """C++ that puts a file's content into the library, as the array `symbol`."""
    return (
        f'asm(".pushsection .rodata; .balign 64; {symbol}: .incbin \\"{file}\\"; .popsection");\n'
        f'extern "C" __attribute__((visibility("hidden"))) const char {symbol}[];'
    )
