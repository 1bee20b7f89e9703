"""Splits a launch into an interior that reads nothing of other ranks', and boundary strips."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.analysis.usage import find_usage
from stencilgen.compiler.compose import compose
from stencilgen.ir import views
from stencilgen.ir.boxes import NO_HALO, Box, volume, within, without
from stencilgen.ir.launches import Launch
from stencilgen.ir.nodes import I, J, K
from stencilgen.ir.traversal import has_regions, indexed_axes

_LEAST_SHARE = 0.25
_LANES, _LONG_ROW = 16, 64


def split_launch(launch: Launch, late: Collection[int], core: Sequence[range]) -> list[Launch]:
    """The interior, which reads the slots in `late` only within `core`, and then the strips; or nothing."""
    spec = launch.spec
    if not all(find_usage(member.routine, member.domain).can_tile for member in spec.members):
        return []
    reaches, inside = find_extents(compose(spec), None).needs, list(map(range, spec.domain[:K]))
    for field, view, origin, *_ in (each for each in launch.operands if each.view.slot in late):
        if field.axes[:2] != (I, J) or [dim[1:] for dim in view.dims[:2]] != [(1, I), (1, J)]:
            return []
        for n, (low, high) in enumerate(reaches.get(field.name, NO_HALO)):
            first = view.dims[n].start + origin[n]
            start, stop = core[n].start - first - low, core[n].stop - first - high
            inside[n] = within(inside[n], start, stop)
    width, height = spec.domain[:K]
    if width >= _LONG_ROW and spec.arguments[0].strides[:1] == (1,):  # whole vectors keep rows aligned
        stop = inside[I].stop if inside[I].stop == width else inside[I].stop // _LANES * _LANES
        inside[I] = range(-(-inside[I].start // _LANES) * _LANES, stop)
    if volume(tuple(inside)) < _LEAST_SHARE * width * height:
        return []
    # J comes first, so that the strips at its ends have whole rows.
    strips = without((range(height), range(width)), (inside[J], inside[I]))
    return [_on_window(launch, window) for window in [tuple(inside), *(strip[::-1] for strip in strips)]]


def _on_window(launch: Launch, window: Box) -> Launch:
    """The launch on some columns. If all columns do the same, only addresses move: strips share kernels."""
    spec, (i, j) = launch.spec, window
    stencils = (member.routine.stencil for member in spec.members)
    is_uniform = not any(has_regions(stencil) or indexed_axes(stencil) - {K} for stencil in stencils)
    operands = []
    for operand in launch.operands:
        chosen, origin = list(map(range, operand.view.shape)), list(operand.origin)
        for place, axis in enumerate(operand.field.axes):
            if axis != K and is_uniform:
                margin = len(chosen[place]) - spec.domain[axis]
                chosen[place] = range(window[axis].start, window[axis].stop + margin)
            elif axis != K:
                origin[place] += window[axis].start
        operands.append(operand._replace(view=views.select(operand.view, chosen), origin=tuple(origin)))
    arguments = (
        argument._replace(shape=operand.view.shape, origin=operand.origin)
        for argument, operand in zip(spec.arguments, operands, strict=True)
    )
    members = (
        each if is_uniform else each._replace(shift=(each.shift[I] + i.start, each.shift[J] + j.start))
        for each in spec.members
    )
    domain = len(i), len(j), spec.domain[K]
    spec = replace(spec, members=tuple(members), arguments=tuple(arguments), domain=domain)
    return replace(launch, spec=spec, operands=tuple(operands))
