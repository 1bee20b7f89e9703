"""Spares a rank the field that holds the terms of a reduction.

    t = a * b; total = sum(t)  ->  sums = a * b, added up along one axis; total = sum(sums)

A capture does this for an ordinary array. For a field it is left until now, since that axis may be cut.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from stencilgen.distributed.reads import Reader
from stencilgen.ir import build, views
from stencilgen.ir.launches import effects
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import ProgramIR, Reduce, Role, Run, Step, map_bodies, steps, swapped_slots
from stencilgen.ir.types import DType, Op
from stencilgen.programs.arrays import expressions
from stencilgen.programs.arrays.pieces import FEW_ELEMENTS
from stencilgen.programs.arrays.stencils import ArrayOperation, assignment_of


def fuse_reductions(program: ProgramIR, body: Sequence[Step], reader: Reader) -> tuple[Step, ...]:
    """Rewrites a rank's share of a program for the CPU. No message changes."""
    reads = Counter(part.slot for step in steps(body) for part in effects(step).reads)
    fields = reader.fields.keys() - swapped_slots(body).keys()
    terms = {slot for slot in fields if reads[slot] == 1 and program.buffers[slot].role is Role.LOCAL}

    def fused(inner: Sequence[Step]) -> Iterator[Step]:
        is_done = False
        for step, following in itertools.zip_longest(inner, inner[1:]):
            if is_done:
                is_done = False
            elif isinstance(step, Run) and type(following) is Reduce and following.source.slot in terms:
                sweep = _as_sweep(step, following, reader)
                is_done = bool(sweep)
                yield from sweep or [step]
            else:
                yield map_bodies(step, fused)

    return tuple(fused(body))


def _as_sweep(run: Run, reduce: Reduce, reader: Reader) -> list[Step]:
    """The two steps as a sweep along the outermost axis, and a reduction of what that leaves; or nothing."""
    source, parts = reduce.source, assignment_of(run)
    if not parts or parts[0].index or reduce.absolute or source.size <= FEW_ELEMENTS or views.repeats(source):
        return []
    (target, value), layout = parts, reader.fields[source.slot]
    if views.part_of(target.view) != views.part_of(source) or views.repeats(target.view):
        return []
    axes = (target.view.dims[n].axis for n in layout.order)
    long = [axis for axis in axes if axis is not None and run.domain[axis] > 1]
    if len(long) < 2:
        return []
    dtype = DType.FLOAT64 if reduce.op is Op.ADD and target.dtype.is_float else reduce.result.dtype
    shape = [*run.domain]
    shape[long[0]] = 1
    sums = reader.temporary(dtype, tuple(shape), [*{0, 1, 2}.difference(long), *long])
    place = expressions.read(views.broadcast(sums, run.domain), dtype)
    operation = ArrayOperation("sum", run.domain, run.span, Scalar)
    sweep = operation.reduce(place, reduce.op, build.cast(build.cast(value, target.dtype), dtype), long[0])
    return [*sweep, replace(reduce, source=sums)]
