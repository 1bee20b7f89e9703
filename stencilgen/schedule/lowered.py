"""What a scheduler is given, and what it returns."""

from dataclasses import dataclass

from stencilgen.analysis.extents import find_extents
from stencilgen.analysis.footprint import ANY_DOMAIN, Domain
from stencilgen.analysis.ranges import LARGE
from stencilgen.ir.nodes import Stencil
from stencilgen.modes import Device
from stencilgen.schedule.choices import DEFAULTS, Choices
from stencilgen.schedule.kernel import Kernel

USUAL_LEVELS = 80
"""What schedulers plan for when the domain is not known."""


@dataclass(frozen=True)
class Target:
    """`order` lists the axes of most arrays, from the largest stride to the smallest."""

    device: Device
    order: tuple[int, ...]
    strict: bool = False
    domain: Domain = ANY_DOMAIN
    cache_bytes: int = 512 * 1024
    """The largest cache that a core has to itself; on a GPU, the shared memory that columns may take."""
    shared_cache_bytes: int = 32 * 1024 * 1024
    choices: Choices = DEFAULTS
    is_huge: bool = True
    """Some array may span 2^31 elements."""


@dataclass(frozen=True)
class Lowered:
    """Kernels in the order of execution. `in_place` lists the pairs (input, output) that may be one array."""

    stencil: Stencil
    target: Target
    kernels: tuple[Kernel, ...]
    in_place: frozenset[tuple[str, str]]
    most_levels: int = LARGE

    def fits(self, domain: Domain) -> bool:
        """False on a domain so small that a region at one edge reaches past the other."""
        halos = find_extents(self.stencil, domain[:2]).halos()
        return halos == find_extents(self.stencil, self.target.domain[:2]).halos()
