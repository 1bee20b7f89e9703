"""Builds the SDFGs of scheduled kernels. DaCe is imported only when one is asked for."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stencilgen.compiler.codegen import symbols
from stencilgen.compiler.hardware import machine
from stencilgen.compiler.pipeline import lower, lower_spec
from stencilgen.compiler.schedule.layout import Layout
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.errors import ArgumentError
from stencilgen.ir.launches import KernelSpec
from stencilgen.ir.modes import Mode
from stencilgen.ir.nodes import Domain, Stencil
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.sizes import OPEN_DOMAIN
from stencilgen.runtime.backends import Backend
from stencilgen.runtime.checks.interface import Interface

if TYPE_CHECKING:
    from dace import SDFG

DACE_LOCK = threading.RLock()
"""DaCe's settings and registries are global."""


@dataclass(frozen=True)
class Placement:
    """What a stencil is frozen on."""

    origins: Mapping[str, tuple[int, ...]]
    domain: Domain


def spec_graph(spec: KernelSpec, lowered: Lowered) -> "SDFG":
    """The graph that a plan's launch runs. Only the threads, and strides below 1, are left open."""
    known = dict(zip(symbols.DOMAIN, spec.domain, strict=True))
    for field, shape, strides, origin in spec.arguments:
        known |= symbols.values(field.name, field, size=shape, origin=origin)
        known |= {name: n for name, n in symbols.values(field.name, field, stride=strides).items() if n > 0}
    return build_graph(lowered, None, known, None, is_guarded=False)


def build_graph(
    lowered: Lowered,
    mode: Mode | None,
    known: Mapping[str, Any],
    placement: Placement | None,
    is_guarded: bool = True,
) -> "SDFG":
    """Kernels to an unexpanded graph. `known` gives values to symbols."""
    from stencilgen.sdfg.builder import build_sdfg
    from stencilgen.sdfg.freezing import freeze_origin_domain_sdfg

    sdfg = build_sdfg(lowered, mode, known, is_guarded)
    if placement is None:
        return sdfg
    names = symbols.graph_names(lowered.stencil)
    origin = {names[name]: entries for name, entries in placement.origins.items()}
    return freeze_origin_domain_sdfg(sdfg, origin=origin, domain=placement.domain)


def stencil_graph(lowered: Lowered, layout: Layout, placement: Placement | None) -> "SDFG":
    """The graph that a stencil's own call runs: it knows the unit strides, but not the number of threads."""
    names = symbols.graph_names(lowered.stencil)
    known = {symbols.symbol(names[name], "stride", dimension): n for name, dimension, n in layout.strides}
    return build_graph(lowered, Mode.STENCIL, known, placement, is_guarded=False)


def to_sdfg(
    stencil: Stencil, backend: Backend, strict: bool, mode: Mode, placement: Placement | None = None
) -> "SDFG":
    """The graph that users get: it takes any strides, and has scratch for today's number of threads."""
    from stencilgen.sdfg.overlaps import describe_uses

    if not isinstance(mode, Mode):
        raise ArgumentError(f"{mode!r} is not a mode", hint="Use `Mode.STENCIL` or `Mode.ORCHESTRATED`.")
    domain = placement.domain if placement and all(placement.domain) else OPEN_DOMAIN
    target = Target(machine.default_machine(backend.device), axis_order(backend), strict, domain)
    lowered = lower(stencil, target)
    with DACE_LOCK:
        sdfg = build_graph(lowered, mode, {symbols.THREADS: machine.thread_count()}, placement)
        describe_uses(sdfg, Interface(stencil), lowered)
    return sdfg


def program_to_sdfg(plan: LaunchPlan, parameters: Sequence[str]) -> "SDFG":
    """The graph that users get of a program."""
    from stencilgen.sdfg.programs import build_program_sdfg

    usual = machine.default_machine(plan.program.device)
    kernels = {each: lower_spec(replace(each, is_windowed=False), usual) for each in plan.specs()}
    with DACE_LOCK:
        return build_program_sdfg(plan, kernels, machine.thread_count(), parameters)


def axis_order(backend: Backend) -> tuple[int, ...]:
    """The axes of the backend's `storage`, from the largest stride."""
    return tuple(map("IJK".index, backend.order))
