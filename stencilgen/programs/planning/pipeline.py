"""The whole planner, from a captured program to its launch plan, read top to bottom."""

import functools

from stencilgen.compiler.hardware import machine
from stencilgen.compiler.pipeline import without_collection
from stencilgen.compiler.schedule import plan_choices as planner
from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.ir.modes import Device
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import ProgramIR
from stencilgen.programs.planning.chain_levels import chain_levels
from stencilgen.programs.planning.double_buffering import double_buffer
from stencilgen.programs.planning.element_loops import access_elements
from stencilgen.programs.planning.forward_copies import forward_copies
from stencilgen.programs.planning.fuse_calls import fuse_calls
from stencilgen.programs.planning.graphs import make_plan
from stencilgen.programs.planning.join_formulas import join_formulas
from stencilgen.programs.planning.messages import expand_exchanges
from stencilgen.programs.planning.order_slabs import order_slabs
from stencilgen.programs.planning.remove_dead_work import remove_dead_work
from stencilgen.programs.planning.share_memory import share_memory
from stencilgen.programs.planning.split_components import split_components
from stencilgen.programs.planning.sweeps import sweep_loops
from stencilgen.programs.planning.tile_loops import tile_loops
from stencilgen.programs.planning.validation import validate


def ready_to_fuse(program: ProgramIR) -> ProgramIR:
    """The program whose calls `PlanChoices` counts."""
    program = forward_copies(double_buffer(sweep_loops(order_slabs(program))))
    return join_formulas(remove_dead_work(split_components(program)))


@without_collection()
def plan_program(
    program: ProgramIR,
    chosen: PlanChoices = planner.DEFAULTS,
    target: machine.Machine | None = None,
    accesses_elements: bool = False,
) -> LaunchPlan:
    """Plans a captured program, and checks the plan. Its kernels are lowered later, by `lower_spec`.

    It is for this machine, unless there is a `target`. With `accesses_elements`, the CPU's plan machine may.
    """
    program = ready = ready_to_fuse(program)
    if accesses_elements and program.device is Device.CPU and not program.is_share:
        program = access_elements(program)
    program = fuse_calls(program, chosen, target=target, numbered=ready)
    program = share_memory(program)
    if program.device is Device.CPU:
        program = expand_exchanges(tile_loops(program, chosen, machine.thread_count()))
        plan = make_plan(program, functools.partial(chain_levels, program.buffers, chosen))
    else:
        plan = make_plan(expand_exchanges(program))
    validate(plan)
    return plan
