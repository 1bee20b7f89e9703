"""Lets a branch or a loop rebind a variable that holds one of the caller's arrays, as in `u = new`.

Where paths meet, only arrays that the plan has made can change places. So a copy stands in for the caller's
array, which is as good for as long as nothing is written to either. Only derivatives do so, since a
program leaves such a statement to Python.
"""

import ast
from collections.abc import Sequence

from stencilgen.ir.program import ProgramBuffer, Step, swapped_slots
from stencilgen.programs.capture.frames import Frame
from stencilgen.programs.capture.ndarrays import arrays, grids, reading
from stencilgen.programs.capture.trace import Trace
from stencilgen.programs.capture.values import Array, Unsupported
from stencilgen.programs.capture.variables import in_scope


def copy_rebound(frame: Frame, stmt: ast.stmt) -> None:
    """Gives a copy to each such variable that the statement may rebind."""
    trace, nodes = frame.trace, list(in_scope([stmt]))
    assert trace.stand_ins is not None
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    targets = (
        x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store) and x not in updated
    )
    for name in sorted({each.id for each in targets} & frame.own.keys()):
        array = trace.store.get(frame.own[name])
        if not isinstance(array, Array) or grids.is_field(trace, array) or not array.view.shape:
            continue
        if trace.origins[slot := reading.root_of(trace, array).view.slot].given:
            frame.store(name, copy := arrays.copy_of(trace, array))
            trace.origins[copy.view.slot].is_listed = True
            trace.stand_ins[copy.view.slot] = slot


def require_unwritten(trace: Trace, body: Sequence[Step], buffers: Sequence[ProgramBuffer]) -> None:
    if not trace.stand_ins:
        return
    circles, written = swapped_slots(body), {buffers[slot].memory for slot in trace.written}
    for copy, original in trace.stand_ins.items():
        is_updated = any(trace.origins[each].is_updated for each in circles.get(copy, [copy]))
        if is_updated or buffers[original].memory in written:
            raise Unsupported("it rebinds an array that it also changes in place")
