"""The bytes and floating-point operations that reports give for a stencil or a plan's task."""

import functools
import math
from collections.abc import Iterable, Sequence

from stencilgen.compiler import pipeline
from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.analysis.usage import find_usage
from stencilgen.compiler.compose import compose
from stencilgen.compiler.schedule.cost import work
from stencilgen.compiler.schedule.cost.work import KernelWork
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.ir.boxes import Window
from stencilgen.ir.launches import Copies, KernelSpec, Launch
from stencilgen.ir.nodes import Call, Domain, Stmt
from stencilgen.ir.operators import ARITHMETIC, EXACT_FUNCTIONS, LIBRARY_FUNCTIONS
from stencilgen.ir.program import ProgramBuffer, Reduce, Routine
from stencilgen.ir.traversal import expressions, peel_regions
from stencilgen.ir.types import Op

_COUNTED = ARITHMETIC | EXACT_FUNCTIONS | LIBRARY_FUNCTIONS | {Op.MIN, Op.MAX}


@functools.lru_cache(maxsize=1024)
def stencil_work(routine: Routine, domain: Domain) -> KernelWork:
    """The work of one call. Its flops are the source's, so that computing a value twice is not speed."""
    fields, usages = routine.stencil.arguments(), find_usage(routine, domain).fields

    def size(name: str, window: Window | None) -> int:
        statements = (stmt for block in routine.stencil.blocks for stmt in block.body)
        sizes = [stop - start for start, stop in window or ()]
        return work.bytes_used(fields[name], sizes, statements, domain) if window else 0

    read = sum(size(name, usage.exposed) for name, usage in usages.items())
    written = sum(size(name, usage.written) for name, usage in usages.items())
    flat, flops = pipeline.optimise(routine.stencil, routine.strict), 0
    for block, body in zip(flat.blocks, find_extents(flat, domain[:2]).blocks, strict=True):
        for placed in body:
            boxes, stmt = peel_regions(placed.stmt)
            flops += math.prod(work.extent_of(block.interval, placed.halo, boxes, domain)) * _flops([stmt])
    return KernelWork(read, written, flops)


def scheduled_flops(lowered: Lowered, domain: Domain) -> int:
    """The flops of a call, with what is recomputed, and without what is shared."""
    return sum(work.sum_over_points(kernel, domain, _flops) for kernel in lowered.kernels)


def task_work(task: Launch | Copies | Reduce, buffers: Sequence[ProgramBuffer]) -> KernelWork:
    return _spec_work(task.spec) if isinstance(task, Launch) else work.transfer_work(task, buffers)


@functools.lru_cache(maxsize=1024)
def _spec_work(spec: KernelSpec) -> KernelWork:
    return stencil_work(pipeline.routine_of(compose(spec), spec.strict), spec.domain)


def _flops(body: Iterable[Stmt]) -> int:
    calls = (node for node in expressions(body) if isinstance(node, Call))
    return sum(call.op in _COUNTED and call.dtype.is_float for call in calls)
