"""Lets an operation on two-dimensional arrays join a kernel that has levels, and reads them as IJ fields."""

import functools
from dataclasses import replace

from stencilgen.compiler.analysis.usage import make_run
from stencilgen.compiler.pipeline import fingerprint
from stencilgen.ir import views
from stencilgen.ir.nodes import Field, I, J, K, Order
from stencilgen.ir.program import Routine, Run
from stencilgen.ir.traversal import uses


def on_planes(run: Run) -> Run:
    """A call of one level, with IJ fields in place of its IJK fields. It stays if it uses other levels."""
    if (routine := _on_planes(run.routine)) is None:
        return run
    arrays = {}
    for field, view, origin, *_ in run.operands:
        if field.axes == (I, J, K):
            view, origin = views.select(view, [*map(range, view.shape[:K]), origin[K]]), origin[:K]
        arrays[field.name] = view, origin
    return make_run(routine, run.domain, arrays, dict(run.scalars), run.span)


@functools.lru_cache(maxsize=1024)
def _on_planes(routine: Routine) -> Routine | None:
    stencil = routine.stencil
    (block, *others), fields = stencil.blocks, stencil.arguments().values()
    is_vertical = any(use.access.is_vertical for use in uses(block.body))
    if others or stencil.temporaries or is_vertical or any(field.data_dims for field in fields):
        return None
    parameters = tuple(
        replace(each, axes=(I, J)) if isinstance(each, Field) and each.axes == (I, J, K) else each
        for each in stencil.parameters
    )
    blocks = (replace(block, order=Order.FORWARD),)  # the only order in which an IJ field can be written
    flat = replace(stencil, parameters=parameters, blocks=blocks)
    return replace(routine, key=fingerprint(flat), stencil=flat)
