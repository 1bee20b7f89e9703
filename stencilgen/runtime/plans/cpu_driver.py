"""Encodes a plan's graphs for cpu_driver.cpp, and writes the C++ that Python and bundles compile alike."""

import enum
import shutil
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path

from stencilgen.compiler.codegen.symbols import WINDOW
from stencilgen.ir.launches import Copies, KernelSpec, Launch, Task
from stencilgen.ir.operators import EXACT_FUNCTIONS, LIBRARY_FUNCTIONS
from stencilgen.ir.plan import LaunchPlan
from stencilgen.ir.program import Reduce
from stencilgen.runtime.plans.arguments import ArgumentEncoder, RegisterOffset, constants
from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.encoding import cpp_encoding, cpp_enum
from stencilgen.runtime.plans.memory import ScratchArrays

MACHINE_FLAGS = ("-ftree-vectorize", "-fno-strict-aliasing", "-fno-exceptions")


class TaskKind(enum.IntEnum):
    """What a task's words are."""

    LAUNCH = 0  # a kernel's function, its idle states, and its arguments
    DEFER = 1  # a launch in time tiles: a `Stage` of time_tiles.h, and its arguments
    COPY = 2  # the number of copies, and their records
    REDUCE = 3  # the result's register, and the record
    LINK = 4  # a launch in a chain: a `ChainLink` of chains.h, and its arguments


class CpuCode:
    """All that the native machine reads, for kernels with these scratch arrays and names of arguments.

    `tasks` starts with the place in it at which each graph begins, and the end of the last. Each task is
    its kind, the number of its words, and a register and a constant for each word.
    """

    def __init__(
        self,
        plan: LaunchPlan,
        scratch: Mapping[KernelSpec, ScratchArrays],
        arguments: Mapping[KernelSpec, Sequence[str]],
    ) -> None:
        self.assembly = assembly = Assembly(plan)
        self.encoder = ArgumentEncoder(plan, assembly.registers, scratch)
        self.instructions = array("q", [word for instruction in assembly.code for word in instruction])
        self.kernels = {
            spec: (assembly.registers.of(("function", n)), assembly.registers.of(("idle states", n)))
            for n, spec in enumerate(arguments)
        }
        """The two registers that the host must set for each kernel."""
        self._arguments = arguments
        self.works: dict[int, Launch | Copies | Reduce] = {}
        """By the places of their tasks."""
        self.tasks = array("q", [0] * (len(assembly.graphs) + 1))
        self.tasks[0] = len(self.tasks)
        for number, graph in enumerate(assembly.graphs):
            for task in graph.tasks:  # each has all the threads, so they run in the order of issue
                if task.work:
                    kind, words = self._encode(task, task.work)
                    self.works[len(self.tasks)] = task.work
                    self.tasks.extend([kind, len(words), *(part for word in words for part in word)])
            self.tasks[number + 1] = len(self.tasks)

    def _encode(self, task: Task, work: Launch | Copies | Reduce) -> tuple[TaskKind, list[RegisterOffset]]:
        if isinstance(work, Copies):
            records = [word for copy in work.copies for word in self.encoder.copy(copy)]
            return TaskKind.COPY, constants([len(work.copies)]) + records
        if isinstance(work, Reduce):
            result = self.assembly.registers.of(work.result)
            return TaskKind.REDUCE, constants([result]) + self.encoder.reduction(work)
        names = self._arguments[work.spec]
        kernel = [(register, 0) for register in self.kernels[work.spec]]
        arguments = self.encoder.launch(task, names)
        if not work.spec.is_windowed:
            return TaskKind.LAUNCH, kernel + arguments
        window = [names.index(name) if name in names else -1 for name in WINDOW]
        call = constants([*work.spec.domain, *window]) + kernel + constants([len(names)]) + arguments
        if work.tiles:
            return TaskKind.DEFER, _record(work.tiles) + call
        assert work.link
        ticks = 0
        return TaskKind.LINK, _record([*work.link, ticks]) + call


def _record(numbers: Sequence[int | None]) -> list[RegisterOffset]:
    return constants([-1 if number is None else int(number) for number in numbers])


def write_machine(folder: Path) -> Path:
    """Writes the native machine's sources, and returns the one to compile, with `MACHINE_FLAGS`."""
    tasks = cpp_enum("task", {each: each.value for each in TaskKind})
    encoding = cpp_encoding(EXACT_FUNCTIONS | LIBRARY_FUNCTIONS)
    (folder / "encoding.h").write_text(f"{encoding}{tasks}\n", encoding="ascii")
    for name in ("machine.h", "cpu_driver.cpp"):
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    return folder / "cpu_driver.cpp"
