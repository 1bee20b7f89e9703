"""The text of `stencil.explain()`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from stencilgen.building import graphs
from stencilgen.building.runners import CompiledRunnerFactory
from stencilgen.building.stencils import DefinedStencil, unwrap_stencil
from stencilgen.compiler import pipeline
from stencilgen.compiler.hardware.machine import default_machine
from stencilgen.compiler.schedule.layout import Layout, unit_strides
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.explain.kernel_text import describe_kernel
from stencilgen.explain.limits import describe_limit
from stencilgen.explain.text import place, printable, section, sizes, table
from stencilgen.info import AccessKind, FieldInfo
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Domain
from stencilgen.ir.printer import format_stencil
from stencilgen.ir.sizes import OPEN_DOMAIN
from stencilgen.runtime.backends import BACKENDS, Engine

_SCREEN_LINES = 28
USES = {
    AccessKind.NONE: "unused",
    AccessKind.READ: "read",
    AccessKind.WRITE: "written",
    AccessKind.READ_WRITE: "read and written",
}


class _Build(NamedTuple):
    lowered: Lowered
    layout: Layout
    domain: Domain | None
    remark: str


def explain_stencil(subject: Any, *, full: bool, ir: bool, sdfg: bool, code: bool) -> str:
    stencil, frozen = unwrap_stencil(subject)
    placement = frozen if frozen and all(frozen.domain) else None
    build, source = _find_build(stencil, placement), stencil.interface.without_limits
    title = f"{printable(stencil.name)} at {place(source.span)}, on {stencil.backend.name}"
    title += f", frozen on {sizes(frozen.domain)}" if frozen else ""
    fields: list[tuple[str, ...]] = [("field", "type", "use", "halo I", "halo J", "halo K")]
    fields += [_field(name, info) for name, info in stencil.interface.field_info.items()]
    sections = [f"{title}\n{build.remark}"]
    if build.lowered.kernels:
        domain = build.domain or build.lowered.target.planned_domain
        sections.append(describe_limit(source, build.lowered, domain))
    details = [section("Fields, with the halo needed below and above the domain", table(fields))]
    details += describe_kernel(source, build.lowered, build.domain)
    sections += details if full else _cut(details)
    if ir:
        sections.append(section("IR, as parsed", [format_stencil(stencil.interface.stencil)]))
        sections.append(section("IR, optimised", [format_stencil(build.lowered.stencil)]))
    if sdfg or code:
        with graphs.DACE_LOCK:
            graph = graphs.stencil_graph(build.lowered, build.layout, placement)
            sections += describe_graph(graph, build.lowered.target.device, sdfg=sdfg, code=code)
    return "\n\n".join(sections)


def _cut(sections: list[str]) -> list[str]:
    """Shortens the longest sections, a line at a time, until all fit on the rest of a screen."""
    lines = [each.splitlines() for each in sections]
    kept = [len(each) for each in lines]
    while sum(kept) > _SCREEN_LINES and max(kept) > 2:
        kept[kept.index(max(kept))] -= 1
    for each, count in zip(lines, kept, strict=True):
        if count < len(each):
            each[count - 1 :] = [f"  ... {len(each) - count + 1} more lines, which `full=True` gives"]
    return ["\n".join(each) for each in lines]


def describe_graph(graph: Any, device: Device, *, sdfg: bool, code: bool) -> Iterator[str]:
    from stencilgen.sdfg.generation import generate_cpu_program, generate_gpu_program
    from stencilgen.sdfg.outline import outline

    is_on_gpu = device is Device.GPU  # generating also expands the graph
    source = (
        generate_gpu_program(graph).source if is_on_gpu else generate_cpu_program(graph).with_entry_points()
    )
    if sdfg:
        yield section("SDFG, expanded", outline(graph))
    if code:
        yield section("Generated code", [source.strip()])


def _find_build(stencil: DefinedStencil, placement: graphs.Placement | None) -> _Build:
    """The build of the latest call or, before any, the one that arrays from `storage` would get."""
    factory = stencil.factory
    if isinstance(factory, CompiledRunnerFactory) and (
        latest := factory.variants.latest.get(repr(placement))
    ):
        (layout, called), variants = latest, factory.variants
        tuned = variants.tuned(layout, called)
        lowered = variants.lower(variants.target(placement, layout, called, tuned))
        remark = f"{'Tuned' if tuned else 'Scheduled'} for {_order(layout)}, as it has been called."
        return _Build(lowered, layout, called, remark)
    is_compiled = stencil.backend.engine is Engine.COMPILED
    backend = stencil.backend if is_compiled else BACKENDS["dace:cpu"]
    order, domain = graphs.axis_order(backend), placement.domain if placement else None
    layout = Layout(order, unit_strides(stencil.interface.fields.values(), order))
    target = Target(default_machine(backend.device), order, stencil.options.strict, domain or OPEN_DOMAIN)
    remark = f"Scheduled for {_order(layout)}, as `storage` makes them."
    if backend.device is Device.GPU:
        remark += " A call may move whole columns into shared memory."
    if not is_compiled:
        remark = f"This backend fuses nothing. What follows is for dace:cpu and {_order(layout)}."
    return _Build(pipeline.lower(stencil.interface.stencil, target), layout, domain, remark)


def _order(layout: Layout) -> str:
    return f"arrays in {''.join('IJK'[axis] for axis in layout.order)} order"


def _field(name: str, info: FieldInfo) -> tuple[str, ...]:
    dimensions = ", ".join(filter(None, ["".join(info.axes), *map(str, info.data_dims)]))
    halos = (
        f"{below}, {above}" if axis in info.axes and info.access else "-"
        for axis, (below, above) in zip("IJK", info.boundary, strict=True)
    )
    return name, f"{info.dtype}[{dimensions}]", USES[info.access], *halos
