"""A launch plan as the `Plan` of native/cpu_plan.h or gpu_plan.h, and its messages as ranks.h has them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from stencilgen.aot.kernels import GPU_HELPERS, BundledKernel
from stencilgen.compiler.codegen.generated import LaunchConfig
from stencilgen.compiler.codegen.symbols import MAILBOX
from stencilgen.compiler.codegen.tables import Raw
from stencilgen.ir.launches import KernelSpec, Task
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Combine, Message, Post, Wait
from stencilgen.ir.types import DType, Op
from stencilgen.runtime.plans.arguments import ArgumentEncoder
from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.cpu_driver import CpuCode
from stencilgen.runtime.plans.gpu_driver import GraphCode
from stencilgen.runtime.plans.instructions import slot_register

Kernels = Mapping[KernelSpec, BundledKernel]
_LONGEST_MESSAGE = 2**30
"""MPI counts its bytes in an `int`."""
_COMBINATIONS = {Op.ADD: "combine_sum", Op.MIN: "combine_min", Op.MAX: "combine_max"}


class PlanTable(NamedTuple):
    """The members of a `Plan` but for its cache, and the C++ that must come before them."""

    assembly: Assembly
    members: tuple[Any, ...]
    declarations: list[str]


def cpu_table(plan: LaunchPlan, kernels: Kernels) -> PlanTable:
    scratch = {spec: kernel.scratch for spec, kernel in kernels.items()}
    names = {spec: [each.name for each in kernel.program.arguments] for spec, kernel in kernels.items()}
    code = CpuCode(plan, scratch, names)
    rows = [(*code.kernels[s], Raw(f"{k.symbol}_run"), Raw(f"{k.symbol}_idle")) for s, k in kernels.items()]
    block = code.encoder.layout.size, list(code.encoder.pointers.items())
    declarations = [f"{each.declaration}\nstatic void* {each.symbol}_idle[8];" for each in kernels.values()]
    return PlanTable(code.assembly, (list(code.instructions), list(code.tasks), rows, *block), declarations)


class _BundledGraph(GraphCode):
    """A graph whose nodes have numbers for functions. `functions` collects each one's binary and name."""

    def __init__(
        self, tasks: Sequence[Task], encoder: ArgumentEncoder, kernels: Kernels, functions: dict[Any, int]
    ) -> None:
        self._kernels, self._numbers = kernels, functions
        super().__init__(tasks, encoder, (encoder.registers.of("results"), 0))

    def _functions(self, spec: KernelSpec) -> Iterable[tuple[int, LaunchConfig]]:
        kernel = self._kernels[spec]
        return [(self._number(kernel.symbol, each.function), each) for each in kernel.program.launches]

    def _helper(self, name: str) -> int:
        return self._number(GPU_HELPERS, name)

    def _number(self, image: str, name: str) -> int:
        return self._numbers.setdefault((image, name), len(self._numbers))

    def row(self) -> tuple[Any, ...]:
        """A `Graph`."""
        words = [part for word in self.words for part in word]
        return self.nodes, words, self.singles, sorted(self.addresses), self.results


def gpu_table(plan: LaunchPlan, kernels: Kernels, architecture: int, stem: str) -> PlanTable:
    """`stem` starts the names of its variables."""
    assembly, functions = Assembly(plan), dict[Any, int]()
    encoder = ArgumentEncoder(
        plan, assembly.registers, {spec: each.scratch for spec, each in kernels.items()}
    )
    graphs = [_BundledGraph(graph.tasks, encoder, kernels, functions) for graph in assembly.graphs]
    caches = {f"{stem}_function_{number}": function for function, number in functions.items()}
    rows = [((Raw(image), architecture, name), Raw(f"&{cache}")) for cache, (image, name) in caches.items()]
    launches = (launch for kernel in kernels.values() for launch in kernel.program.launches)
    has_faults = any(name == MAILBOX for launch in launches for name, _ in launch.arguments)
    block = encoder.layout.size.fixed, [(register, at.fixed) for register, at in encoder.pointers.items()]
    results = assembly.registers.of("results"), max((len(graph.results) for graph in graphs), default=0)
    code = [word for instruction in assembly.code for word in instruction]
    declarations = [each.declaration for each in kernels.values()]
    declarations += [f"static Cache {cache};" for cache in caches]
    members = code, [graph.row() for graph in graphs], rows, *block, *results, has_faults
    return PlanTable(assembly, members, declarations)


def communications(assembly: Assembly) -> list[tuple[Any, ...]]:
    """The rows of `Communication`."""
    rows: list[tuple[Any, ...]] = []
    for place, step in assembly.communications.items():
        if isinstance(step, Post):
            bags = _mailbag(step.outbox, step.sends), _mailbag(step.inbox, step.receives)
            rows.append((place, Raw("post"), *bags))
        elif isinstance(step, Combine):
            dtype, register = step.result.dtype, assembly.registers.given[step.result]
            kind = Raw(_COMBINATIONS[step.op])
            rows.append((place, kind, (), (), register, dtype.is_float, dtype is DType.FLOAT32))
        else:
            assert isinstance(step, Wait), "a capture for a bundle makes no step that needs Python"
            rows.append((place, Raw("await")))
    return rows


def _mailbag(slot: int, messages: Sequence[Message]) -> tuple[Any, ...]:
    parts = [
        (peer, offset + done, min(size - done, _LONGEST_MESSAGE))
        for peer, offset, size in messages
        for done in range(0, size, _LONGEST_MESSAGE)
    ]
    return slot_register(slot), sum(each.bytes for each in messages), parts
