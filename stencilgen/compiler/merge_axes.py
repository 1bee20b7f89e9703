"""Makes long rows for an elementwise kernel whose arrays have short ones, as vectors of shape (n, 3) do."""

import itertools
from dataclasses import replace

from stencilgen.ir.launches import ArrayArgument, KernelSpec, Member
from stencilgen.ir.nodes import ALL_LEVELS, CENTRE, Access, Assign, Domain, I, J, K, Level, Order
from stencilgen.ir.traversal import walk

_SHORT_ROW = 128


def merge_axes(spec: KernelSpec) -> KernelSpec:
    """(1000, 3) with strides (3, 1)  ->  (3000, 1). The arguments keep their addresses."""
    # Only NumPy's operations have vector math. A user's stencil may have faults to report at a point.
    is_numpys = all(member.routine.vector_math for member in spec.members)
    if spec.is_windowed or not is_numpys or not all(_is_elementwise(member, spec) for member in spec.members):
        return spec
    if any(
        field.data_dims or any(origin) or min(strides) <= 0 for field, _, strides, origin in spec.arguments
    ):
        return spec
    for outer, inner in itertools.permutations((I, J, K), 2):
        if spec.domain[outer] > 1 and 1 < spec.domain[inner] < _SHORT_ROW and _follows(spec, outer, inner):
            return merge_axes(_merged(spec, outer, inner))
    return spec


def kernel_domain(spec: KernelSpec) -> Domain:
    """The domain for which the spec's kernel is built, and on which it must be launched."""
    return merge_axes(spec).domain


def _is_elementwise(member: Member, spec: KernelSpec) -> bool:
    stencil = member.routine.stencil
    is_moved = any(member.shift) or any(offset != CENTRE for _, _, offset in member.fields)
    if is_moved or member.domain != spec.domain or any(len(each.axes) < 3 for each in stencil.temporaries):
        return False
    for block in stencil.blocks:
        if (block.order, block.interval, block.limits) != (Order.PARALLEL, ALL_LEVELS, (None, None)):
            return False
        for stmt in block.body:
            if not isinstance(stmt, Assign):
                return False
            nodes = (*walk(stmt.target), *walk(stmt.value))
            if any(
                isinstance(node, Level) or (isinstance(node, Access) and not node.is_plain) for node in nodes
            ):
                return False
    return True


def _follows(spec: KernelSpec, outer: int, inner: int) -> bool:
    """Whether each array has neither axis, or has rows along `inner` that lie end to end along `outer`."""
    if any((outer in field.axes) != (inner in field.axes) for field in spec.temporaries):
        return False
    for field, _, strides, _ in spec.arguments:
        stride = dict(zip(field.axes, strides, strict=True))
        if stride.get(outer, 0) != stride.get(inner, 0) * spec.domain[inner]:
            return False
    return True


def _merged(spec: KernelSpec, outer: int, inner: int) -> KernelSpec:
    sizes = {outer: spec.domain[outer] * spec.domain[inner], inner: 1}
    i, j, k = (sizes.get(axis, size) for axis, size in enumerate(spec.domain))

    def argument(old: ArrayArgument) -> ArrayArgument:
        if inner not in (axes := old.field.axes):
            return old
        beyond = max(size * stride for size, stride in zip(old.shape, old.strides, strict=True))
        strides = {outer: old.strides[axes.index(inner)], inner: beyond}
        return old._replace(
            shape=tuple(map(sizes.get, axes, old.shape)), strides=tuple(map(strides.get, axes, old.strides))
        )

    members = tuple(member._replace(domain=(i, j, k)) for member in spec.members)
    return replace(spec, members=members, arguments=tuple(map(argument, spec.arguments)), domain=(i, j, k))
