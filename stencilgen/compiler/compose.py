"""Joins the fused calls of a kernel into one stencil, which is then compiled like any other."""

from collections.abc import Iterator
from dataclasses import replace

from stencilgen.compiler.analysis.definitions import plus
from stencilgen.compiler.analysis.footprint import find_footprint
from stencilgen.compiler.analysis.races import outputs_in_halo
from stencilgen.compiler.analysis.ranges import shifted
from stencilgen.errors import BuildError
from stencilgen.ir import build
from stencilgen.ir.boxes import covered
from stencilgen.ir.launches import KernelSpec, Member
from stencilgen.ir.nodes import CENTRE, Access, Block, Bound, Domain, Expr, K, Level, Range, Scalar, Stencil
from stencilgen.ir.traversal import Temporaries, bottom_up, map_expressions, map_regions, map_targets


def compose(spec: KernelSpec) -> Stencil:
    temporaries = Temporaries(spec.temporaries)
    blocks = tuple(block for member in spec.members for block in _blocks(member, spec.domain, temporaries))
    stencil = Stencil(
        spec.name,
        (*(argument.field for argument in spec.arguments), *spec.scalars),
        temporaries.declared(),
        blocks,
        min_levels=spec.domain[K],
        span=next((span for member in spec.members if (span := member.routine.stencil.span)), None),
    )
    _check(stencil, spec)
    return stencil


def _blocks(member: Member, domain: Domain, temporaries: Temporaries) -> Iterator[Block]:
    """A member's blocks, with the kernel's names, offsets and domain."""
    stencil, scalars = member.routine.stencil, dict(member.scalars)
    fields = {own: (name, offset) for own, name, offset in member.fields}
    for field in stencil.temporaries:
        renamed_field = temporaries.add(replace(field, name=temporaries.fresh_name(field.name)))
        fields[field.name] = renamed_field.name, CENTRE

    def moved(access: Access) -> Access:
        name, offset = fields[access.name]
        return replace(access, name=name, offset=plus(access.offset, offset))

    def renamed(expr: Expr) -> Expr:
        if isinstance(expr, Scalar):
            return replace(expr, name=scalars[expr.name])
        if isinstance(expr, Level):
            return build.index_at(expr, (*member.shift, 0))
        return moved(expr) if isinstance(expr, Access) else expr

    def rebased(limits: Range, axis: int) -> Range:
        """The same points, counted from the edges of the kernel's domain."""
        return shifted(limits, -(*member.shift, 0)[axis], member.domain[axis] - domain[axis])

    depth = member.domain[K]
    for block in stencil.blocks:
        levels = block.interval
        ends = zip((levels.start, levels.stop), levels.clip(0, depth, depth), strict=True)
        start, stop = (Bound(at - depth, True) if end and end.from_end else Bound(at) for end, at in ends)
        if start.at(depth) < stop.at(depth):
            body = (map_targets(map_expressions(stmt, bottom_up(renamed)), moved) for stmt in block.body)
            interval = rebased(Range(start, stop), K)
            yield replace(block, interval=interval, body=tuple(map_regions(stmt, rebased) for stmt in body))


def _check(stencil: Stencil, spec: KernelSpec) -> None:
    """Checks that the stencil stays within the arguments, since fusion is decided on summaries alone."""
    footprint = find_footprint(stencil, spec.domain)
    faults = [access.name for access, _ in outputs_in_halo(stencil, None)] if len(spec.members) > 1 else []
    for field, shape, _, origin in spec.arguments:
        if (window := footprint.touched(field.name)) is None:
            continue
        for axis, size, at in zip(field.axes, shape, origin, strict=False):
            is_clamped = axis == K and field.name in footprint.clamped
            if not is_clamped and not covered(window[axis], [(-at, size - at)]):
                faults.append(field.name)
    if faults:
        message = f"the fused kernel would use `{faults[0]}` beyond its halo, which is a fault in stencilgen"
        raise BuildError(message, stencil.span, "Please report it. The function still runs undecorated.")
