"""What a scheduler is given, and what it returns."""

from dataclasses import dataclass

from stencilgen.analysis.extents import find_extents
from stencilgen.analysis.footprint import ANY_DOMAIN, Domain
from stencilgen.analysis.ranges import LARGE
from stencilgen.ir.nodes import I, J, K, Stencil
from stencilgen.ir.traversal import uses
from stencilgen.modes import Device
from stencilgen.schedule.choices import DEFAULTS, Choices
from stencilgen.schedule.kernel import Kernel

_FAR = 1000
"""Regions this far from an edge are there to be switched off."""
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
    is_windowed: bool = False

    @property
    def uses_fma(self) -> bool:
        return self.choices.fma and not self.strict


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

    def smallest_domain(self) -> Domain:
        """From these sizes up, every domain fits."""
        boxes = {box for block in self.stencil.blocks for use in uses(block.body) for box in use.boxes}
        needs = find_extents(self.stencil, None).needs.values()
        sizes = []
        for axis in (I, J):
            ends = (abs(end.offset) for box in boxes for end in (box[axis].start, box[axis].stop) if end)
            reach = max((abs(n) for halo in needs for n in halo[axis]), default=0)
            # Beyond this size, nothing that starts at one edge comes near the other.
            safe = 2 * (max((end for end in ends if end < _FAR), default=0) + reach) if boxes else 0
            others = self.target.domain[:K]
            trials = ((n, (n, others[J], 1) if axis == I else (others[I], n, 1)) for n in range(safe, 0, -1))
            is_open = others[axis] == LARGE
            sizes.append(next((n + 1 for n, domain in trials if is_open and not self.fits(domain)), 0))
        return sizes[I], sizes[J], self.stencil.min_levels
