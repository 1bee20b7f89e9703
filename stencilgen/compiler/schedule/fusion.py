"""The steps that both schedulers start and end with: recomputation, loops, sweeps and the kernel."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

from stencilgen.compiler.analysis.extents import find_extents
from stencilgen.compiler.analysis.races import can_tile
from stencilgen.compiler.analysis.ranges import is_thin
from stencilgen.compiler.analysis.usage import has_ordered_levels
from stencilgen.compiler.passes.recompute import recompute
from stencilgen.compiler.passes.remove_dead_code import remove_dead_code
from stencilgen.compiler.passes.share_subexpressions import share_subexpressions
from stencilgen.compiler.passes.stage_inputs import stage_inputs
from stencilgen.compiler.schedule.aliasing import find_in_place
from stencilgen.compiler.schedule.kernel import Buffer, Kernel, Loop, Schedule, Stage, Sweep
from stencilgen.compiler.schedule.loops import fuse_loops
from stencilgen.compiler.schedule.lowered import Lowered, Target
from stencilgen.compiler.schedule.operands import find_operands, find_scalars
from stencilgen.compiler.schedule.recomputation import choose_recomputed
from stencilgen.compiler.schedule.sweeps import fuse_sweeps
from stencilgen.ir.faults import reports_as_temporaries, reports_of
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Block, Field, Order, Stencil
from stencilgen.ir.traversal import Temporaries, uses, written


@dataclass(frozen=True)
class Fused:
    """A stencil whose statements are grouped in loops, with a stage for each block."""

    stencil: Stencil
    target: Target
    stages: list[Stage]
    temporaries: tuple[Field, ...]

    @property
    def loops(self) -> list[Loop]:
        return [loop for stage in self.stages for loop in stage.loops]

    @property
    def fields(self) -> dict[str, Field]:
        return self.stencil.arguments() | {field.name: field for field in self.temporaries}

    @cached_property
    def can_tile(self) -> bool:
        return can_tile(self.stencil)

    @cached_property
    def has_independent_levels(self) -> bool:
        return not has_ordered_levels(self.stencil)

    @cached_property
    def reads_other_levels(self) -> bool:
        return any(use.access.is_vertical for block in self.stencil.blocks for use in uses(block.body))

    def sweeps(self, keep_parallel: bool) -> tuple[Sweep, ...]:
        """The passes over the levels. With `keep_parallel`, a deep PARALLEL block is one, in no order."""

        def is_kept(number: int) -> bool:
            return keep_parallel and is_deep_parallel(self.stencil.blocks[number])

        sweeps: list[Sweep] = []
        for kept, run in itertools.groupby(range(len(self.stages)), is_kept):
            numbers = list(run)
            if kept:
                sweeps += [Sweep(Order.PARALLEL, (self.stages[number],)) for number in numbers]
            else:
                sweeps += fuse_sweeps(
                    self.stencil, range(numbers[0], numbers[-1] + 1), self.stages, self.fields
                )
        return tuple(sweeps)

    def finish(self, sweeps: tuple[Sweep, ...], buffers: list[Buffer], schedule: Schedule) -> Lowered:
        """Makes the kernel. The temporaries that have no buffer are its registers."""
        stencil, target = self.stencil, self.target
        outward = reports_as_temporaries(stencil)
        stored = {buffer.field for buffer in buffers}
        kernel = Kernel(
            stencil.name,
            find_operands(sweeps, outward.arguments(), target.domain),
            *find_scalars(sweeps, stencil),
            tuple(field for field in (*self.temporaries, *reports_of(stencil)) if field not in stored),
            tuple(buffers),
            sweeps,
            schedule,
            target.strict,
            span=stencil.span,
        )
        return Lowered(stencil, target, (kernel,), find_in_place(outward, sweeps))


def is_deep_parallel(block: Block) -> bool:
    return block.order is Order.PARALLEL and not is_thin(block.interval)


def fuse(
    stencil: Stencil, target: Target, usual_budget: int, split_expensive: bool, stages_inputs: bool = False
) -> Fused:
    """Recomputes the cheap temporaries, and groups each block's statements in loops."""
    stencil = remove_dead_code(recompute(stencil, choose_recomputed(stencil, target.choices, usual_budget)))
    stencil = stage_inputs(stencil) if stages_inputs else stencil
    temporaries = Temporaries(stencil.temporaries)
    outputs = {name for block in stencil.blocks for name in written(block.body)} & set(stencil.arguments())
    halos, reaches = find_extents(stencil, target.domain[:2]), find_extents(stencil, None)
    mixes_loops = target.device is Device.CPU  # a GPU loads ahead only in loops that have no `while`
    stages = []
    for block, own_halos, own_reaches in zip(stencil.blocks, halos.blocks, reaches.blocks, strict=True):
        loops = fuse_loops(own_halos, own_reaches, outputs, split_expensive, mixes_loops)
        shared = (replace(loop, body=share_subexpressions(loop.body, temporaries)) for loop in loops)
        stages.append(Stage(block.interval, 0, tuple(shared)))
    return Fused(stencil, target, stages, temporaries.declared())
