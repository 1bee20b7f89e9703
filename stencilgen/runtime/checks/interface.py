"""The table of what a stencil's calls must satisfy, derived once from the stencil.

Every way to call reads it: Python's checks (arguments.py, overlap.py), the records of known calls, a bundle's
library and a graph that DaCe runs. What they say when a call fails is in refusals.py.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stencilgen.compiler.analysis.axes import absent_axes, axes_of
from stencilgen.compiler.analysis.footprint import (
    Footprint,
    find_boundaries,
    find_footprint,
    levels_for_all_intervals,
)
from stencilgen.compiler.analysis.pieces import Pieces, boxes_of, find_pieces, find_seed
from stencilgen.compiler.analysis.races import outputs_in_halo
from stencilgen.compiler.passes.confine import confine
from stencilgen.compiler.passes.guard import Guarded, guard
from stencilgen.compiler.passes.lower_limits import lower_limits
from stencilgen.errors import ArgumentError
from stencilgen.info import AccessKind, Boundary, DomainInfo, FieldInfo, ParameterInfo
from stencilgen.ir.boxes import Box, Window, any_meet, window_hull
from stencilgen.ir.nodes import Domain, Field, I, J, K, Scalar, Stencil
from stencilgen.ir.traversal import block_uses, expressions, has_regions, walk
from stencilgen.ir.types import DType


class Demands(NamedTuple):
    """What a stencil's body asks of its parameters on any domain. A bundle's manifest stores this part."""

    access: dict[str, AccessKind]
    """Of the parameters that are used."""
    boundaries: Mapping[str, tuple[tuple[int, int], ...]]
    min_levels: int


class Interface:
    """What the calls of one stencil must satisfy. A stencil that has no body comes with its `demands`.

    - Types, dimensions and writability: `fields`, `scalars` and `outputs`, which hold the used parameters.
    - Bounds: `field_info` and `domain_info` for any domain, and `footprint(domain)` for a given one.
    - Overlap: `windows`, `conflicts` and `seeds`, which are worked out only when arrays share memory.
    """

    def __init__(self, stencil: Stencil, reduces: bool = False, demands: Demands | None = None) -> None:
        self.stencil, self.reduces = stencil, reduces
        self.axes = axes_of(stencil.parameters)
        self.absent_axes = absent_axes(stencil)
        self.has_regions = has_regions(stencil)
        self.without_limits = lower_limits(stencil)
        """The stencil with its run-time interval bounds turned into `if`s, as the analyses need it."""
        self.footprint = functools.lru_cache(maxsize=32)(self._footprint)
        self._guarded: dict[bool, Guarded] = {}
        self._pieces: dict[bool, dict[str, Pieces]] = {}
        access, boundaries, min_levels = demands or _find_demands(stencil, self.without_limits, reduces)
        self.field_info: dict[str, FieldInfo] = {}
        self.parameter_info: dict[str, ParameterInfo] = {}
        for parameter in stencil.parameters:
            name, dtype = parameter.name, parameter.dtype.numpy
            kind = access.get(name, AccessKind.NONE)
            if isinstance(parameter, Scalar):
                self.parameter_info[name] = ParameterInfo(kind, dtype)
                continue
            boundary = Boundary(boundaries.get(name, ((0, 0),) * 3))
            axes = tuple("IJK"[axis] for axis in parameter.axes)
            self.field_info[name] = FieldInfo(kind, boundary, axes, parameter.data_dims, dtype)
        self.domain_info = DomainInfo(("I", "J"), "K", min_levels, 3)
        self.fields = {p.name: p for p in stencil.parameters if isinstance(p, Field) and p.name in access}
        self.scalars = {p.name: p for p in stencil.parameters if isinstance(p, Scalar) and p.name in access}
        self.outputs = {name for name in self.fields if access[name] & AccessKind.WRITE}

    @functools.cached_property
    def confined(self) -> Stencil:
        """The stencil without the work that changes nothing."""
        return confine(self.without_limits)

    def guarded(self, finds_nans: bool = False) -> Guarded:
        """The stencil with its run-time checks, and the faults that these can report."""
        if finds_nans not in self._guarded:
            self._guarded[finds_nans] = guard(self.without_limits, finds_nans=finds_nans)
        return self._guarded[finds_nans]

    def pieces(self, as_written: bool) -> dict[str, Pieces]:
        """The points that each field's accesses touch: all, or only those that matter to the result."""
        if as_written not in self._pieces:
            self._pieces[as_written] = find_pieces(self.without_limits if as_written else self.confined)
        return self._pieces[as_written]

    def windows(self, name: str, domain: Domain, as_written: bool) -> tuple[list[Box], list[Box]]:
        """Where a field is read or written, and where it is written."""
        if (hull := self.footprint(domain).touched(name)) is None:
            return [], []
        reads, writes = self.pieces(as_written)[name]
        return boxes_of(reads + writes, hull, domain), boxes_of(writes, hull, domain)

    @functools.cached_property
    def seeds(self) -> dict[tuple[str, str], Pieces]:
        """For each input and output that starts as a plain copy of it: what else is read and written."""
        found = {name: find_seed(self.confined, name) for name in sorted(self.outputs)}
        return {
            (seed[0], name): seed[1] for name, seed in found.items() if seed and seed[0] not in self.outputs
        }

    def crosses_in_place(self, other: str, output: str, domain: Domain) -> bool:
        """For two fields that are one array: does `other` use a point that `output` changes?"""
        footprint = self.footprint(domain)
        hulls = [hull for name in (other, output) if (hull := footprint.touched(name))]
        if len(hulls) == 2 and (seed := self.seeds.get((other, output))):
            return any_meet(*(boxes_of(pieces, window_hull(hulls), domain) for pieces in seed))
        return any_meet(*self.conflicts(other, output, domain))

    def conflicts(self, other: str, output: str, domain: Domain) -> tuple[list[Box], list[Box]]:
        """The windows of `other` and of `output` that must not share memory."""
        # Putting an old value back is no change to an input, but it may undo the work of another output.
        as_written = other in self.outputs
        return self.windows(other, domain, as_written)[0], self.windows(output, domain, as_written)[1]

    def _footprint(self, domain: Domain) -> Footprint:
        """What is read and written on a domain. Refuses one that is too narrow for the regions."""
        for access, is_changed in (
            outputs_in_halo(self.without_limits, domain[:2]) if self.has_regions else ()
        ):
            if is_changed:
                raise ArgumentError(
                    f"Compute domain too small: a region needs the output '{access.name}' outside {domain}",
                    access.span,
                )
        return find_footprint(self.without_limits, domain)


@functools.cache
def integer_limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value that a scalar of an integer type takes."""
    limits = np.iinfo(dtype.numpy)
    return limits.min, limits.max


def _find_demands(stencil: Stencil, lowered: Stencil, reduces: bool) -> Demands:
    boundaries = find_boundaries(stencil)
    if any(block.limits != (None, None) for block in stencil.blocks):
        # Under a run-time bound no assignment is sure to happen, which can widen horizontal halos.
        widened = find_boundaries(lowered)
        kept = (name for name in boundaries if name in widened)
        boundaries = {name: (widened[name][I], widened[name][J], boundaries[name][K]) for name in kept}
    if reduces:
        boundaries = _up_to_the_top(boundaries, stencil)
    return Demands(_access_kinds(stencil), boundaries, levels_for_all_intervals(stencil))


def _up_to_the_top(boundaries: dict[str, Window], stencil: Stencil) -> dict[str, Window]:
    """Makes some field span the domain. Else a sum over `interval(0, -1)` would infer a level too many."""
    columns = [name for name, field in stencil.arguments().items() if K in field.axes and name in boundaries]
    lack = -min(0, max((boundaries[name][K][1] for name in columns), default=0))
    return {
        name: (i, j, (below, above + lack * (name in columns)))
        for name, (i, j, (below, above)) in boundaries.items()
    }


def _access_kinds(stencil: Stencil) -> dict[str, AccessKind]:
    kinds: dict[str, AccessKind] = {}
    for block in stencil.blocks:
        for access, is_write, _ in block_uses(block):
            if is_write:
                kinds[access.name] = kinds.get(access.name, AccessKind.NONE) | AccessKind.WRITE
            else:
                kinds.setdefault(access.name, AccessKind.READ)
        limits = (node for limit in block.limits if limit is not None for node in walk(limit))
        for node in (*limits, *expressions(block.body)):
            if isinstance(node, Scalar):
                kinds[node.name] = AccessKind.READ
    return kinds
