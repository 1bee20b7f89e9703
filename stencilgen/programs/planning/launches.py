"""Turns a group into the launch of one kernel."""

from collections.abc import Sequence
from dataclasses import replace

from stencilgen.compiler.codegen.names import Names
from stencilgen.ir.boxes import box_hull, hull
from stencilgen.ir.launches import ArrayArgument, KernelSpec, Launch, Member
from stencilgen.ir.nodes import CENTRE, Offset, Scalar
from stencilgen.ir.program import Atom, BufferPart, ProgramBuffer, RunOperand, View
from stencilgen.ir.views import advanced, strides_of
from stencilgen.programs.planning.groups import FusedField, Group, distance


def make_launch(group: Group, buffers: Sequence[ProgramBuffer]) -> Launch:
    names, operands, temporaries = Names(), [], []
    fields: list[list[tuple[str, str, Offset]]] = [[] for _ in group.calls]
    for fused in group.fields:
        own = fused.accesses[0].operand.field
        field = replace(own, name=names.fresh(own.name))
        for access in fused.accesses:
            offset = distance(access, fused.anchor) or CENTRE
            fields[access.call].append((access.operand.field.name, field.name, offset))
        if fused.is_temporary:
            temporaries.append(field)
        else:
            operands.append(_operand(fused, group)._replace(field=field))
    scalars: dict[object, tuple[Scalar, Atom]] = {}
    members = []
    for call, own_fields in reversed(list(zip(group.calls, fields, strict=True))):
        run, own_scalars = call.run, []
        for name, atom in run.scalars:
            # A call keeps its own scalars apart, so that it has one kernel whatever it is given.
            key = (name, atom) if isinstance(atom, Scalar) else object()
            if key not in scalars:
                scalars[key] = (Scalar(names.fresh(name), atom.dtype), atom)
            own_scalars.append((name, scalars[key][0].name))
        members.append(Member(run.routine, run.domain, call.shift, tuple(own_fields), tuple(own_scalars)))
    spec = KernelSpec(
        "_".join(dict.fromkeys(member.routine.stencil.name for member in members))[:60],
        tuple(members),
        tuple(ArrayArgument(o.field, o.view.shape, _strides(o.view, buffers), o.origin) for o in operands),
        tuple(temporaries),
        tuple(scalar for scalar, _ in scalars.values()),
        group.domain,
        any(member.routine.strict for member in members),
        vector_math={call.run.routine.vector_math for call in group.calls if call.usage.has_expensive_calls}
        == {True},
    )
    atoms = tuple((scalar.name, atom) for scalar, atom in scalars.values())
    return Launch(spec, tuple(operands), atoms, span=group.calls[0].run.span)


def _strides(view: View, buffers: Sequence[ProgramBuffer]) -> tuple[int, ...]:
    """A view's strides. An axis that the array lacks, and that has one point, counts as the slowest."""
    axes = list(zip(strides_of(view, buffers[view.slot]), view.shape, strict=True))
    beyond = max((abs(stride) * size for stride, size in axes), default=1)
    return tuple(stride or (size == 1) * max(beyond, 2) for stride, size in axes)


def _operand(fused: FusedField, group: Group) -> RunOperand:
    """One operand that holds those of all the accesses."""
    anchor, accesses = fused.anchor, fused.accesses
    axes, view = anchor.operand.field.axes, anchor.operand.view
    windows = []
    for place, axis in enumerate(axes):
        ends = []
        for access in accesses:
            first = (distance(access, anchor) or CENTRE)[axis] - (*group.calls[access.call].shift, 0)[axis]
            first -= access.operand.origin[place]
            ends.append((first, first + access.operand.view.shape[place]))
        windows.append(hull(ends))
    dims = advanced(anchor.base_offset, [start for start, _ in windows])
    shape = (*(stop - start for start, stop in windows), *view.shape[len(axes) :])

    def together(parts: list[BufferPart | None]) -> BufferPart | None:
        boxes = [part.box for part in parts if part]
        return BufferPart(view.slot, box_hull(boxes)) if boxes else None

    is_read = fused.exposed or any(access.usage.is_clamped for access in accesses if access.usage)
    return RunOperand(
        anchor.operand.field,
        View(view.slot, dims, shape),
        tuple(-start for start, _ in windows),
        together([access.operand.reads for access in accesses]) if is_read else None,
        together([access.operand.writes for access in accesses]),
        tuple(part for access in accesses for part in access.operand.fills),
    )
