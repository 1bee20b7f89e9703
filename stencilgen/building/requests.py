"""What the build service is asked for: a kernel, described by data that another process can be sent."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stencilgen.building import cache, graphs
from stencilgen.building.graphs import Placement
from stencilgen.building.toolchain.devices import Toolchain
from stencilgen.compiler import pipeline
from stencilgen.compiler.codegen.generated import GpuProgram
from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.merge_axes import merge_axes
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.layout import Layout
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.ir.launches import KernelSpec
from stencilgen.ir.nodes import Stencil
from stencilgen.ir.span import Span

if TYPE_CHECKING:
    from dace import SDFG

NoteTime = Callable[[str, float], None]
"""Takes the name of a stage, as `build_info` has it, and its seconds."""


@dataclass(frozen=True)
class StencilSource:
    """A stencil, as calls with one layout run it. `fingerprint` stands for its meaning."""

    stencil: Stencil = field(repr=False)
    fingerprint: str
    target: Target
    layout: Layout
    placement: Placement | None

    @property
    def name(self) -> str:
        return self.stencil.name

    @property
    def span(self) -> Span | None:
        return self.stencil.span

    def lower(self) -> Lowered:
        return pipeline.lower(self.stencil, self.target)

    def graph(self, lowered: Lowered) -> "SDFG":
        return graphs.stencil_graph(lowered, self.layout, self.placement)

    def facts(self, lowered: Lowered, sdfg: "SDFG") -> dict[str, Any]:
        """What its caller must know, beside the code."""
        return lowered.facts()


@dataclass(frozen=True)
class SpecSource:
    """A kernel of a plan. `choices` of None are the defaults."""

    spec: KernelSpec
    machine: Machine
    choices: Choices | None
    is_indirect: bool = False
    """On a GPU, it can also take its arguments from device memory."""

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def span(self) -> Span | None:
        return self.spec.members[0].routine.stencil.span

    def lower(self) -> Lowered:
        return pipeline.lower_spec(merge_axes(self.spec), self.machine, self.choices)

    def graph(self, lowered: Lowered) -> "SDFG":
        return graphs.spec_graph(merge_axes(self.spec), lowered)

    def facts(self, lowered: Lowered, sdfg: "SDFG") -> dict[str, Any]:
        """What its caller must know, beside the code."""
        from stencilgen.sdfg.generation import lent_scratch

        return {"in_place": [], "scratch": lent_scratch(sdfg)}


@dataclass(frozen=True)
class KernelRequest:
    """Asks for the code of `source`, from the cache in `folder`. With `rebuild`, it is built in any case."""

    source: StencilSource | SpecSource
    toolchain: Toolchain
    folder: Path
    lowered: Lowered | None = None
    """The lowered source, if the caller has it already."""
    rebuild: bool = False

    def entry(self) -> Path:
        return cache.entry_for(self.folder, self.source.name, self.source, self.toolchain)

    def fill(self, draft: Path, note_time: NoteTime) -> None:
        """Lowers, generates and compiles, into the folder that will become the cache's entry.

        This is the part that a worker process may do.
        """
        with graphs.DACE_LOCK, pipeline.without_collection():
            with timed("module_time", note_time):
                lowered = self.lowered or self.source.lower()
            with timed("codegen_time", note_time):
                sdfg = self.source.graph(lowered)
                facts = self._describe(lowered, sdfg, draft)
                program = self.toolchain.generate(sdfg)
                if isinstance(self.source, SpecSource) and self.source.is_indirect:
                    assert isinstance(program, GpuProgram)
                    program = program.indirect()
        with timed("build_time", note_time):
            self._compile(program, not lowered.target.uses_fma, facts, draft)

    def load(self, entry: Path) -> Any:
        return self.toolchain.load(entry)

    def _describe(self, lowered: Lowered, sdfg: "SDFG", draft: Path) -> dict[str, Any]:
        """Takes what is wanted of the graph before it is expanded. A bundle's request also saves it."""
        return self.source.facts(lowered, sdfg)

    def _compile(self, program: Any, strict: bool, facts: dict[str, Any], draft: Path) -> None:
        """Compiles code to load. A bundle's request compiles code to link instead."""
        self.toolchain.compile(program, strict, facts, draft)


@contextlib.contextmanager
def timed(stage: str, note_time: NoteTime) -> Iterator[None]:
    started = time.perf_counter()
    yield
    note_time(stage, time.perf_counter() - started)
