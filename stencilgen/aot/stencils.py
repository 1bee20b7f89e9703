"""One stencil of a bundle: its kernels, its entry in the manifest, and the table for native/stencil.h."""

import functools
import inspect
import itertools
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stencilgen.aot import domains
from stencilgen.aot.kernels import BundleBuilder, BundledKernel
from stencilgen.aot.manifest import HAS_DOMAIN, MOST_DIMENSIONS, VALIDATE, Entry, Parameter
from stencilgen.aot.processors import machine_of
from stencilgen.aot.tuned import TunedSchedule
from stencilgen.api.stencil import StencilObject
from stencilgen.building.graphs import Placement
from stencilgen.building.requests import StencilSource
from stencilgen.compiler import pipeline
from stencilgen.compiler.codegen import symbols
from stencilgen.compiler.codegen.generated import LaunchConfig
from stencilgen.compiler.codegen.tables import Raw, initialiser
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.layout import Layout, unit_strides
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.errors import ArgumentError, BuildError
from stencilgen.ir.boxes import Window
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Field, K
from stencilgen.ir.sizes import OPEN_DOMAIN
from stencilgen.runtime.backends import Backend
from stencilgen.runtime.checks.arguments import check_levels
from stencilgen.runtime.checks.piece_tables import field_pieces, in_place_pairs
from stencilgen.runtime.checks.refusals import LARGEST_SIZE, NARROW_ELEMENTS, Refusal

_MOST_KERNELS = 63
"""Of one stencil, since a class of domains has a bit for each."""


@dataclass(frozen=True)
class StencilExport:
    """A stencil to put in a bundle. A frozen one has a `placement`."""

    name: str
    stencil: StencilObject
    backend: Backend
    placement: Placement | None


class _BundledVariant(NamedTuple):
    layout: Layout
    schedule: TunedSchedule
    lowered: Lowered
    job: Future[BundledKernel]


def rules_header() -> str:
    """rules.h, from which native/stencil.h has the flags, the limits and the refusals of Python's checks."""
    numbers = {
        "validate_flag": VALIDATE,
        "domain_flag": HAS_DOMAIN,
        "largest_size": LARGEST_SIZE,
        "narrow_elements": NARROW_ELEMENTS,
    }
    lines = [f"constexpr int64_t {name} = {number};" for name, number in numbers.items()]
    for refusal in Refusal:
        text = "\n".join(filter(None, refusal.value))
        wording = initialiser([text.replace("{}", "%s")])
        lines.append(f"constexpr Refusal<{text.count('{}')}> {refusal.name.lower()} = {wording};")
    return "\n".join(lines) + "\n"


class StencilBuild:
    """Builds a stencil's kernels: one for each order of axes, with its unit strides, and one for any."""

    def __init__(self, export: StencilExport, orders: Sequence[str], builder: BundleBuilder) -> None:
        self._export, self._interface, self._builder = export, export.stencil._defined.interface, builder
        self._names = symbols.graph_names(self._interface.stencil)
        self.entry = _entry(export)
        self._places = self.entry.first_words()
        is_empty = export.placement and not all(export.placement.domain)
        layouts = [] if is_empty else self._layouts(orders)
        self._kernels = [kernel for layout in layouts for kernel in self._start(layout)]
        if len(self._kernels) > _MOST_KERNELS:
            message = f"`{export.name}` would have more than {_MOST_KERNELS} kernels"
            raise ArgumentError(message, hint="Give fewer layouts, or tuning records for fewer sizes.")
        self.has_faults = any(kernel.faults for each in self._kernels for kernel in each.lowered.kernels)

    def _start(self, layout: Layout) -> Iterator[_BundledVariant]:
        export, builder, stencil = self._export, self._builder, self._interface.stencil
        fingerprint = pipeline.fingerprint(stencil)
        schedules, details = [TunedSchedule()], "any strides"
        if layout.strides:
            domain = export.placement.domain if export.placement else None
            schedules = builder.tuned.schedules(export.stencil._defined.routine, layout.order, domain)
            details = "".join("IJK"[axis] for axis in layout.order)
        for schedule in schedules:
            for lowered in self._lower(layout, schedule.choices):
                source = StencilSource(stencil, fingerprint, lowered.target, layout, export.placement)
                job = builder.add_kernel(export.name, details, source, lowered)
                yield _BundledVariant(layout, schedule, lowered, job)

    def _layouts(self, orders: Sequence[str]) -> list[Layout]:
        """The layouts to build kernels for. A call takes the first that its arrays have."""
        backend, placement = self._export.backend, self._export.placement
        fields = self._interface.fields.values()
        is_gpu, layouts = backend.device is Device.GPU, list[Layout]()
        for order in orders or (backend.order, backend.order[::-1]):
            axes = tuple(map("IJK".index, order))
            if is_gpu and placement and order == backend.order:
                strides = (_storage_strides(field, backend, placement) for field in fields)
                layouts.append(Layout(axes, tuple(itertools.chain(*strides)), is_huge=False))
            layouts.append(Layout(axes, unit_strides(fields, axes), is_huge=not is_gpu))
        layouts.append(Layout(layouts[0].order, ()))
        distinct: dict[object, Layout] = {}
        for layout in layouts:
            distinct.setdefault((layout.strides, layout.is_huge), layout)
        return list(distinct.values())

    def _lower(self, layout: Layout, chosen: Choices | None) -> Iterator[Lowered]:
        """On a GPU, columns that are too tall for shared memory need a second kernel."""
        export, stencil = self._export, self._interface.stencil
        domain = export.placement.domain if export.placement else OPEN_DOMAIN
        machine = machine_of(self._builder.device, self._builder.target)
        target = Target(
            machine, layout.order, self.entry.strict, domain, chosen or choices.DEFAULTS, layout.is_huge
        )
        if target.device is Device.GPU and layout.strides:
            lowered = pipeline.lower(stencil, target)
            if lowered.has_room_for(domain[K]) or domain[K] is None:
                yield lowered
            if lowered.has_room_for(domain[K]):
                return
        yield pipeline.lower(stencil, target.off_chip())

    def table(self, name: str) -> str:
        """The C++ that defines this stencil's `Stencil`, under that name. It waits for the kernels."""
        placement = self._export.placement
        fields = list(map(self._field, self._interface.fields.values()))
        if placement is None:
            found = domains.classify(self._analyse)
        else:
            found = [(placement.domain, self._analyse(placement.domain))] if self._kernels else []
        built = [each.job.result() for each in self._kernels]
        kernels = [self._kernel(each.layout, each.lowered, each.job.result()) for each in self._kernels]
        table = (
            *(self.entry.words, self.entry.min_levels, placement.domain if placement else ()),
            *(fields, [(limits, *facts) for limits, facts in found], kernels),
        )
        counts = (
            len(each.lowered.kernels) if self._builder.device is Device.GPU else 1 for each in self._kernels
        )
        declarations = (
            f"{each.declaration}\nstatic Cache {each.symbol}_caches[{max(count, 1)}];\n"
            for each, count in zip(built, counts, strict=True)
        )
        return f"{''.join(declarations)}constexpr Stencil {name} = {initialiser(table)};"

    def _field(self, field: Field) -> tuple[Any, ...]:
        """A `Field` of the table."""
        interface, placement, name = self._interface, self._export.placement, field.name
        head = name, self._places[name], field.dtype.size, name in interface.outputs
        dimensions = field.axes, field.data_dims, placement.origins[name] if placement else ()
        return *head, *dimensions, interface.field_info[name].boundary, field_pieces(interface, name)

    def _analyse(self, domain: Any) -> tuple[Any, ...]:
        """A refusal, or the kernels that are right on this domain and what they touch."""
        interface = self._interface
        try:
            check_levels(interface, domain, validate=False)
        except ArgumentError as refusal:
            return refusal.message, 0, ()
        footprint, is_open = interface.footprint(domain), not self._export.placement
        fitting = (
            schedule.serves(domain)
            and lowered.has_room_for(domain[K])
            and (not (is_open and interface.has_regions) or lowered.fits(domain))
            for _, schedule, lowered, _ in self._kernels
        )
        uses = [
            (_window(footprint.touched(name)), _window(footprint.writes.get(name)), name in footprint.clamped)
            for name in interface.fields
        ]
        return None, sum(fits << n for n, fits in enumerate(fitting)), uses

    @functools.cached_property
    def _values(self) -> dict[str, int]:
        """Where each of a graph's arguments is among a call's values. The threads replace the flags."""
        places = {name: place for place, name in enumerate((symbols.THREADS, *symbols.DOMAIN))}
        places |= {self._names[name]: self._places[name] for name in self._interface.scalars}
        for name, field in self._interface.fields.items():
            first, rank = self._places[name] + 1, len(symbols.dimensions(field))
            size, stride = range(first, first + rank), range(first + rank, first + 2 * rank)
            origin = range(stride.stop, stride.stop + len(field.axes))
            places[self._names[name]] = self._places[name]
            places |= symbols.values(self._names[name], field, size=size, stride=stride, origin=origin)
        return places

    def _kernel(self, layout: Layout, lowered: Lowered, built: BundledKernel) -> tuple[Any, ...]:
        strides = [
            (self._values[symbols.symbol(self._names[name], "stride", dimension)], stride)
            for name, dimension, stride in layout.strides
        ]
        in_place = in_place_pairs(self._interface, lowered)
        code = self._gpu_code(built) if self._builder.device is Device.GPU else self._cpu_code(built)
        return strides, in_place, not layout.is_huge, (*code, Raw(f"{built.symbol}_caches"))

    def _sources(self, arguments: Sequence[tuple[str, str]]) -> list[int]:
        """The place of each argument's value. Unused parameters and scratch get the zero after the words."""
        return [self._values.get(name, self.entry.words) for name, _ in arguments]

    def _cpu_code(self, built: BundledKernel) -> tuple[Any, ...]:
        sizes = [self._values[name] for name in built.program.state_symbols]
        assert all(place <= len(symbols.DOMAIN) for place in sizes)
        functions = Raw(f"{built.symbol}_run"), Raw(f"{built.symbol}_release")
        return *functions, self._sources(built.program.arguments), sizes, _mailbox(built.program.arguments)

    def _gpu_code(self, built: BundledKernel) -> tuple[Any, ...]:
        launches = built.program.launches
        transients = {name: size for launch in launches for name, size in launch.transients.items()}
        rows = [self._launch(built.symbol, launch, list(transients)) for launch in launches]
        return rows, [tuple(size) for size in transients.values()]

    def _launch(self, symbol: str, launch: LaunchConfig, transients: list[str]) -> tuple[Any, ...]:
        """A `Launch` of gpu.h. An array that it reads and writes is two of its arguments."""
        function = Raw(symbol), int(self._builder.target), launch.function
        names = [name for name, _ in launch.arguments]
        floats = [n for n, (_, kind) in enumerate(launch.arguments) if kind.split()[-1] == "float"]
        scratch = [(names.index(name), tuple(size)) for name, size in launch.scratch.items() if name in names]
        passed = [(n, transients.index(name)) for n, name in enumerate(names) if name in transients]
        shape = launch.threads, launch.tile, launch.most_tiles, launch.most_blocks or 0, launch.shared_bytes
        sources = self._sources(launch.arguments)
        return function, sources, floats, scratch, passed, *shape, _mailbox(launch.arguments)


def _mailbox(arguments: Sequence[tuple[str, str]]) -> int:
    return next((n for n, (name, _) in enumerate(arguments) if name == symbols.MAILBOX), -1)


def _window(window: Window | None) -> list[Any]:
    return [tuple(map(domains.coefficients, ends)) for ends in window or ()]


def _storage_strides(field: Field, backend: Backend, placement: Placement) -> list[tuple[str, str, int]]:
    """The strides of a `storage` array that has as many points above the domain as below it."""
    origin, dimensions = placement.origins[field.name], symbols.dimensions(field)
    shape = (placement.domain[axis] + 2 * start for axis, start in zip(field.axes, origin, strict=True))
    ranks = backend.layout(dimensions)
    strides, _ = backend.padded_strides((*shape, *field.data_dims), field.dtype.size, ranks)
    return [(field.name, name, n // field.dtype.size) for name, n in zip(dimensions, strides, strict=True)]


def from_signature(declared: inspect.Parameter) -> dict[str, Any]:
    """The fields of a `Parameter` that say how Python passes it."""
    default = declared.default.item() if isinstance(declared.default, np.generic) else declared.default
    return {
        "is_positional": declared.kind is not declared.KEYWORD_ONLY,
        "default": json.dumps(default) if default is None or isinstance(default, int | float) else None,
    }


def _entry(export: StencilExport) -> Entry:
    stencil, placement, parameters = export.stencil, export.placement, []
    for name, declared in stencil._defined.signature.parameters.items():
        if info := stencil.field_info.get(name):
            if info.ndim > MOST_DIMENSIONS:
                message = f"`{name}` has {info.ndim} dimensions, and a bundle takes up to {MOST_DIMENSIONS}"
                raise BuildError(message, stencil._defined.interface.stencil.arguments()[name].span)
            parameter = Parameter(
                *(name, str(info.dtype), info.ndim, int(info.access)),
                axes="".join(info.axes),
                data_dims=info.data_dims,
                boundary=tuple(info.boundary),
                origin=placement.origins.get(name, ()) if placement else (),
            )
        else:
            scalar = stencil.parameter_info[name]
            parameter = Parameter(name, str(scalar.dtype), None, int(scalar.access))
        parameters.append(replace(parameter, **from_signature(declared)))
    return Entry(
        export.name,
        inspect.cleandoc(type(stencil).__doc__ or ""),
        tuple(parameters),
        backend=export.backend.name,
        strict=stencil._defined.options.strict,
        device_sync=stencil._defined.options.device_sync,
        min_levels=stencil.domain_info.min_sequential_axis_size,
        domain=placement.domain if placement else None,
    )
