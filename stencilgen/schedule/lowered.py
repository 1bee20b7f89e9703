"""What a scheduler is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass

from stencilgen.analysis.extents import Halo, find_extents
from stencilgen.analysis.footprint import ANY_DOMAIN, Domain
from stencilgen.ir.nodes import Field, Stencil
from stencilgen.modes import Device
from stencilgen.schedule.kernel import Kernel


@dataclass(frozen=True)
class Target:
    """`order` lists the axes of most arrays, from the largest stride to the smallest."""

    device: Device
    order: tuple[int, ...]
    strict: bool = False
    domain: Domain = ANY_DOMAIN
    cache_bytes: int = 512 * 1024
    """Of the largest cache that a core has to itself."""
    shared_cache_bytes: int = 32 * 1024 * 1024


@dataclass(frozen=True)
class Lowered:
    """Kernels in the order of execution. `transients` pass between them, and cover their halo.

    `in_place` lists the pairs (input, output) that may be one array.
    """

    stencil: Stencil
    target: Target
    kernels: tuple[Kernel, ...]
    transients: Mapping[Field, Halo]
    in_place: frozenset[tuple[str, str]]

    def fits(self, domain: Domain) -> bool:
        """False on a domain so small that a region at one edge reaches past the other."""
        halos = find_extents(self.stencil, domain[:2]).halos()
        return halos == find_extents(self.stencil, self.target.domain[:2]).halos()
