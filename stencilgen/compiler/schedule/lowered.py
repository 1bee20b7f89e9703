"""What a scheduler is given, and what it returns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from stencilgen.compiler.analysis.extents import FAR, clear_size, find_extents
from stencilgen.compiler.hardware.machine import Machine
from stencilgen.compiler.schedule import choices
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.kernel import Kernel, Operand
from stencilgen.compiler.schedule.operands import find_operands
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Domain, Field, I, J, K, Stencil
from stencilgen.ir.sizes import OPEN_DOMAIN, PartialDomain, Size

USUAL_DOMAIN = (512, 512, 80)
"""What schedulers plan for where a size is open."""


@dataclass(frozen=True)
class Target:
    """All that a schedule depends on besides the stencil, and so a part of the cache's key."""

    machine: Machine
    order: tuple[int, ...]
    """The axes of most arrays, from the largest stride to the smallest."""
    strict: bool = False
    domain: PartialDomain = OPEN_DOMAIN
    choices: Choices = field(default_factory=lambda: choices.DEFAULTS)
    is_huge: bool = True
    """Some array may span 2^31 elements."""
    is_windowed: bool = False
    is_dry: bool = False
    """The kernel only looks for faults, NaNs and infinities among them, and changes no array."""
    likely_domain: Domain | None = None
    """What to plan for if `domain` is open. The code is right on any other too."""

    @property
    def device(self) -> Device:
        return self.machine.device

    @property
    def uses_fma(self) -> bool:
        return self.choices.fma and not self.strict

    @property
    def planned_domain(self) -> Domain:
        """The sizes that the schedule should be best for."""
        usual = self.likely_domain or USUAL_DOMAIN
        return self.domain[I] or usual[I], self.domain[J] or usual[J], self.domain[K] or usual[K]

    def as_one_kernel(self) -> "Target":
        """The same, for the `pure` expansion, which has a map for each loop anyway."""
        return replace(self, choices=replace(self.choices, split_kernels=False))

    def without_axes(self, absent: Collection[int]) -> "Target":
        """The same, for a domain with one point along these axes. They count as the slowest."""

        def flattened(sizes: Sequence[Size]) -> Any:
            return tuple(1 if axis in absent else size for axis, size in enumerate(sizes))

        order = tuple(sorted(self.order, key=lambda axis: axis not in absent))
        likely = self.likely_domain and flattened(self.likely_domain)
        return replace(self, order=order, domain=flattened(self.domain), likely_domain=likely)

    def off_chip(self) -> "Target":
        """The same, with no room for whole columns in a GPU's shared memory."""
        return replace(self, machine=replace(self.machine, block_shared_bytes=0))


class ValidDomains(NamedTuple):
    """Domains on which a kernel is sure to be right. The cache keeps it, so a warm start lowers nothing."""

    least_i: int = 0
    least_j: int = 0
    most_levels: int | None = None

    def holds(self, domain: Domain) -> bool:
        is_low = self.most_levels is None or domain[K] <= self.most_levels
        return is_low and domain[I] >= self.least_i and domain[J] >= self.least_j


@dataclass(frozen=True)
class Lowered:
    """A stencil's kernels, in the order in which they run."""

    stencil: Stencil
    target: Target
    kernels: tuple[Kernel, ...] = ()
    in_place: frozenset[tuple[str, str]] = frozenset()
    """The pairs (input, output) that may be one array."""
    most_levels: int | None = None
    """The tallest columns that fit in a GPU's shared memory, if they are kept there."""
    transients: tuple[Field, ...] = ()
    """The temporaries that pass from one kernel to another. They cover the domain."""
    parts: tuple[Stencil, ...] = ()
    """What each kernel does of the stencil, if there are several."""

    def on_fields(self, fields: Mapping[str, Field]) -> "Lowered":
        """The same kernels, on arguments that lack some of the axes along which the domain has one point."""

        def declared(stencil: Stencil) -> Stencil:
            return replace(stencil, parameters=tuple(fields.get(p.name, p) for p in stencil.parameters))

        def narrowed(operand: Operand) -> Operand:
            own = fields.get(operand.field.name, operand.field)
            kept = [operand.field.axes.index(axis) for axis in own.axes]
            reads, writes = (
                side and tuple(side[n] for n in kept) for side in (operand.reads, operand.writes)
            )
            return replace(operand, field=own, reads=reads, writes=writes)

        kernels = tuple(replace(each, operands=tuple(map(narrowed, each.operands))) for each in self.kernels)
        parts = tuple(map(declared, self.parts))
        return replace(self, stencil=declared(self.stencil), kernels=kernels, parts=parts)

    def outline(self) -> Kernel:
        """The arguments and the sweeps of all the kernels, to check a whole call by. It cannot run."""
        sweeps = tuple(sweep for kernel in self.kernels for sweep in kernel.sweeps)
        used = find_operands(sweeps, self.stencil.arguments(), self.target.domain)
        operands = tuple(replace(operand, fills=False) for operand in used)
        first = self.kernels[0]
        return replace(
            first, operands=operands, scalars=(), invariants=(), buffers=(), sweeps=sweeps, faults=()
        )

    def facts(self) -> dict[str, object]:
        """What the cache keeps beside the code."""
        i, j = (
            clear_size(self.stencil, axis) + 1 if self.target.domain[axis] is None else 0 for axis in (I, J)
        )
        return {"in_place": sorted(self.in_place), "scope": ValidDomains(i, j, self.most_levels)}

    def has_room_for(self, levels: Size) -> bool:
        """Whether the kernels take columns this tall, or of any height if that is open."""
        return self.most_levels is None or (levels is not None and levels <= self.most_levels)

    def fits(self, domain: PartialDomain) -> bool:
        """Whether the halos are right on a domain. On a small one, a region may reach past the other edge."""
        return all(
            find_extents(each, domain[:2]).halos() == find_extents(each, self.target.domain[:2]).halos()
            for each in (self.stencil, *self.parts)
        )

    def smallest_domain(self) -> Domain:
        """The sizes from which every domain fits."""
        return self._smallest_size(I), self._smallest_size(J), self.stencil.min_levels

    def _smallest_size(self, axis: int) -> int:
        ni, nj, nk = self.target.domain
        if self.target.domain[axis] is None:
            for size in range(clear_size(self.stencil, axis, FAR), 0, -1):
                if not self.fits((size, nj, nk) if axis == I else (ni, size, nk)):
                    return size + 1
        return 0
