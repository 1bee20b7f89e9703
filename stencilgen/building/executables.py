"""Makes a launch plan ready to run. Kernels are cached one by one, and compiled in parallel."""

import functools
from collections.abc import Callable

from stencilgen.building import cache
from stencilgen.building.helpers import load_gpu_helpers, load_loops, load_machine, load_threads
from stencilgen.building.record_keys import kernel_choices
from stencilgen.building.requests import KernelRequest, SpecSource
from stencilgen.building.service import Pending, build_service
from stencilgen.building.toolchain.devices import GpuToolchain, native_toolchain
from stencilgen.compiler.hardware import machine
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.ir.launches import KernelSpec
from stencilgen.ir.modes import Device
from stencilgen.ir.plan import LaunchPlan
from stencilgen.runtime import cuda
from stencilgen.runtime.cpu import threads
from stencilgen.runtime.machines import find_machine
from stencilgen.runtime.plans.cpu_plan import CpuPlan, Workspace
from stencilgen.runtime.plans.executable import Executable
from stencilgen.runtime.plans.gpu_loops import indirect_specs, small_loops
from stencilgen.runtime.plans.gpu_plan import GpuPlan

Choose = Callable[[KernelSpec], Choices]


def start_executable(
    plan: LaunchPlan, workspace: Workspace, waits: bool, choose: Choose | None = None
) -> Pending[Executable]:
    """Starts to build what the plan needs. Without `choose`, its kernels have their tuned schedules."""
    device = plan.program.device
    specs = sorted(plan.specs(), key=_rough_size, reverse=True)  # so that no long build runs alone at the end
    choose = choose or kernel_choices(device)
    toolchain, folder = native_toolchain(device), cache.cache_folder({})
    loops = small_loops(plan.program)
    indirect = indirect_specs(loops)
    sources = [SpecSource(spec, find_machine(device), choose(spec), spec in indirect) for spec in specs]
    building = build_service().start([KernelRequest(source, toolchain, folder) for source in sources])

    def finish() -> Executable:
        # The calling thread has nothing else to do, so it builds the runtime's own code meanwhile.
        if isinstance(toolchain, GpuToolchain):
            helpers = load_gpu_helpers(cuda.current_gpu(), folder, bool(loops))
            return GpuPlan(plan, dict(zip(specs, building.result(), strict=True)), helpers, waits)
        plan_machine = load_machine(toolchain.compiler, folder)
        kernels = dict(zip(specs, building.result(), strict=True))
        for kernel in kernels.values():
            threads.attach(kernel.library, load_threads(toolchain.compiler, folder))
        build_loops = functools.partial(load_loops, toolchain.compiler, folder)
        return CpuPlan(plan, kernels, plan_machine, machine.thread_count(), workspace, build_loops)

    return Pending(finish, building.jobs)


def _rough_size(spec: KernelSpec) -> int:
    """A number that grows with the time to build a kernel, and costs a warm start nothing."""
    stencils = (member.routine.stencil for member in spec.members)
    return sum(len(stencil.temporaries) + len(stencil.blocks) for stencil in stencils)


def make_executable(plan: LaunchPlan, workspace: Workspace, waits: bool) -> Executable:
    return start_executable(plan, workspace, waits).result()


def lower_kernel(spec: KernelSpec, device: Device, chosen: Choices) -> Lowered:
    """A plan's kernel, as it would be built here."""
    return SpecSource(spec, find_machine(device), chosen).lower()
