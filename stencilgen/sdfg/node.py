"""The library node. Saved graphs find it by this module's path, so the class cannot move."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

import dace
import dace.library
from dace import properties
from dace.transformation.transformation import ExpandTransformation

from stencilgen.compiler.codegen.flags import SEMANTIC_FLAGS
from stencilgen.compiler.schedule.serialization import load_kernel
from stencilgen.ir.nodes import Order
from stencilgen.ir.span import Span
from stencilgen.sdfg.elements import symbols_in
from stencilgen.sdfg.environments import Environment, Refusals, Strict
from stencilgen.sdfg.expansion import IN_PREFIX, OUT_PREFIX, ScheduledExpansion
from stencilgen.sdfg.pure.expansion import PureExpansion

__all__ = ["IN_PREFIX", "OUT_PREFIX", "StencilKernel"]

LIBRARY = "stencilgen"
"""What DaCe's configuration and its list of libraries call ours."""
SCHEDULED, PURE = "scheduled", "pure"


def library_settings() -> dict[str, Any]:
    """Our section of DaCe's configuration. It is added on demand, since each thread has its own."""
    prefix = f"DACE_library_{LIBRARY}_"
    section: dict[str, Any] = dace.Config.get("library").setdefault(LIBRARY, {})
    section.setdefault("default_implementation", os.environ.get(prefix + "default_implementation", SCHEDULED))
    override = os.environ.get(prefix + "override", "")
    section.setdefault("override", override.lower() in ("1", "true", "yes", "on"))
    return section


@dace.library.environment
class Headers(Environment):
    """Tells DaCe's own build where our headers are, and undoes its flags that would change results."""

    cmake_compile_flags: ClassVar[list[str]] = list(SEMANTIC_FLAGS)
    headers: ClassVar[dict[str, list[str]]] = {"frame": ["stencilgen/cpu.h"], "cuda": ["stencilgen/gpu.h"]}


@dace.library.expansion
class ExpandKernel(ExpandTransformation):  # type: ignore[misc]
    environments: ClassVar[list[Any]] = [Headers]

    @staticmethod
    def expansion(node: "StencilKernel", state: dace.SDFGState, sdfg: dace.SDFG) -> dace.SDFG:
        return ScheduledExpansion(node, *load_kernel(node.kernel), state).build()


@dace.library.environment
class Operators(Environment):
    """The same for Python tasklets, which need only the operators on single values."""

    cmake_compile_flags: ClassVar[list[str]] = list(SEMANTIC_FLAGS)
    headers: ClassVar[dict[str, list[str]]] = {file: ["stencilgen/scalar.h"] for file in ("frame", "cuda")}


@dace.library.expansion
class ExpandPure(ExpandTransformation):  # type: ignore[misc]
    """Maps, loops and Python tasklets. The statements in `swept` stay in a loop, though they need none."""

    environments: ClassVar[list[Any]] = [Operators]

    @staticmethod
    def expansion(
        node: "StencilKernel",
        state: dace.SDFGState,
        sdfg: dace.SDFG,
        swept: Mapping[Span, Order] | None = None,
    ) -> dace.SDFG:
        kernel, stems = load_kernel(node.kernel)
        needed: list[Any] = [Operators, Refusals, Strict] if kernel.strict else [Operators, Refusals]
        environments = [each.full_class_path() for each in needed]
        return PureExpansion(node, kernel, stems, state).build(swept or {}, environments)


@dace.library.node
class StencilKernel(dace.nodes.LibraryNode):  # type: ignore[misc]
    """One fused and scheduled kernel. Its connectors are IN_PREFIX or OUT_PREFIX, and a field's name."""

    implementations: ClassVar[dict[str, Any]] = {SCHEDULED: ExpandKernel, PURE: ExpandPure}
    default_implementation: str | None = None

    kernel = properties.Property(dtype=str, default="", desc="The kernel, as versioned JSON")
    device = properties.EnumProperty(dtype=dace.DeviceType, default=dace.DeviceType.CPU, desc="Where it runs")
    domain = properties.ShapeProperty(default=(), desc="Points along I, J and K")
    starts = properties.ShapeProperty(
        default=(), desc="For each axis of each operand, where its memlet starts, counted from the domain"
    )
    smallest = properties.ShapeProperty(default=(0, 0, 0), desc="The least domain that it is valid on")
    is_guarded = properties.Property(
        dtype=bool, default=True, desc="Whether it checks its sizes, which may change from call to call"
    )
    margins = properties.ShapeProperty(
        default=(), desc="For each axis of each operand, the points to spare before and after what is used"
    )
    workers = properties.SymbolicProperty(
        default=1, desc="CPU threads or GPU blocks, each with its own scratch"
    )
    window = properties.ShapeProperty(default=(), desc="The thread and the box, if a call does only one")
    mailbox = properties.ShapeProperty(default=(), desc="The address for its faults, if the caller gives one")
    uses = properties.Property(
        dtype=str, default="", desc="The points that it uses, as versioned JSON, if it checks for overlaps"
    )
    lifetime = properties.EnumProperty(
        dtype=dace.AllocationLifetime,
        default=dace.AllocationLifetime.SDFG,
        desc="That of the transients which an expansion adds",
    )

    def chosen_implementation(self) -> str:
        """The implementation that `expand` would take now, by DaCe's order of precedence."""
        settings, library = library_settings(), dace.library.get_library(LIBRARY)
        configured: str = settings["default_implementation"]
        if settings["override"] and self.implementation:
            return configured
        default = self.default_implementation or library.default_implementation or configured
        return self.implementation or default

    def expand(self, *args: Any, **kwargs: Any) -> Any:
        library_settings()
        return super().expand(*args, **kwargs)

    def has_side_effects(self, sdfg: dace.SDFG) -> bool:
        """True, or DaCe would cut off outputs that nothing reads, though the kernel still writes them."""
        return True

    @property
    def free_symbols(self) -> set[str]:
        sizes = (*self.domain, *self.starts, *self.margins, *self.window, *self.mailbox)
        return {*super().free_symbols, *map(str, symbols_in(sizes))}
