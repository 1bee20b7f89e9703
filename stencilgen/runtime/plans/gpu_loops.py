"""Runs many trips of a small loop on the GPU, where Python would take longer over each than its kernels do.

The machine's registers move to a table in device memory. One CUDA graph has a turn for each graph of the
loop, for several trips. Before the turns, `sg_advance` interprets the instructions up to each, and writes
its kernels' arguments into the table, with whether it is taken at all. Reductions go straight to registers.
Where the loop ends, a check fails or the trips run out, the turns that are left do nothing, and the host
goes on from that instruction. So the results do not depend on which trips ran where.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stencilgen.compiler.schedule.cost.work import field_bytes, transfer_work
from stencilgen.ir import program
from stencilgen.ir.launches import Copies, Graph, KernelSpec, Launch, Task, variables_read
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import Call
from stencilgen.ir.operators import EXACT_FUNCTIONS, LIBRARY_FUNCTIONS
from stencilgen.ir.program import ProgramBuffer, ProgramIR, Reduce, Repeat, steps
from stencilgen.ir.types import Op
from stencilgen.runtime import cuda
from stencilgen.runtime.cuda.graphs import CudaGraph, GraphNode
from stencilgen.runtime.plans.arguments import ArgumentEncoder, RegisterOffset, constants
from stencilgen.runtime.plans.assembler import Assembly
from stencilgen.runtime.plans.encoding import cpp_encoding
from stencilgen.runtime.plans.gpu_driver import HELPER_THREADS, SOURCE, LoadedGraphCode, partial_results
from stencilgen.runtime.plans.instructions import Instruction, Interrupt, Opcode, Register
from stencilgen.runtime.runners.gpu import GpuVariant

_MOST_TASKS = 48
"""In a trip."""
_LAUNCH_SECONDS, _UPDATE_SECONDS, _STEP_SECONDS, _WAIT_SECONDS = 12e-6, 3e-6, 1e-6, 20e-6
"""About what the host takes for a graph, a kernel's new arguments, a step, and a reduction's value."""
_KERNEL_SECONDS, _BYTES_A_SECOND = 2e-6, 2.5e12
_LEAST_GAIN = 0.1
"""The share of a trip that its waits must take, for them to be worth avoiding."""
_KERNELS_AT_ONCE = 48
"""In the CUDA graph. The last launch of it wastes half of them, in the mean."""
_FEWEST_TRIPS, _FEWEST_WAITING_TRIPS = 16, 4
"""Fewer do not pay for moving the registers there and back."""
_MOST_TRIPS = 1024
"""Until the host next looks for signals and faults."""
_MOST_SHARED_WORDS = 5 * 1024
_JUMPS = (Opcode.JUMP_UNLESS, Opcode.COUNT_DOWN, Opcode.REPEAT)


class _Progress(NamedTuple):
    """The words before the registers, as in gpu_loops.cu."""

    is_active: int = 0
    graph: int = -1
    status: int = Interrupt.FAILED
    trips_left: int = 0
    table: int = 0


_REGISTERS_AT = len(_Progress._fields)
# As a `RegisterOffset` has them, these two words are registers before the first.
_IS_ACTIVE, _TABLE = (_Progress._fields.index(name) - _REGISTERS_AT for name in ("is_active", "table"))


class PlanKernels(NamedTuple):
    """A plan's loaded kernels, those of `helper_source`, and what writes their arguments."""

    kernels: Mapping[KernelSpec, GpuVariant]
    helpers: GpuVariant
    encoder: ArgumentEncoder


def helper_source() -> str:
    """The CUDA of the kernels for copies, reductions and small loops, as one text."""
    paths = SOURCE.with_name("machine.h"), SOURCE, Path(__file__).with_suffix(".cu")
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths).replace("#pragma once\n", "")
    return text.replace('#include "encoding.h"\n', cpp_encoding(EXACT_FUNCTIONS))


def small_loops(whole: ProgramIR) -> list[Repeat]:
    """The loops for the GPU to run. Ranks count their trips together, so a share has none."""
    loops = (step for step in steps(whole.body) if isinstance(step, Repeat))
    is_alone_on_gpu = whole.device is Device.GPU and not whole.is_share
    return [loop for loop in loops if _is_small(loop, whole.buffers)] if is_alone_on_gpu else []


def _is_small(loop: Repeat, buffers: Sequence[ProgramBuffer]) -> bool:
    """Whether the GPU can run a loop by itself, and would else wait for its host."""
    body = list(steps(loop.body))
    if not all(map(_runs_on_gpu, body)):
        return False
    graphs = [_works(step) for step in body if isinstance(step, Graph)]
    works = [work for graph in graphs for work in graph]
    waits = sum(any(isinstance(work, Reduce) for work in graph) for graph in graphs)
    if not 0 < len(works) <= _MOST_TASKS:
        return False
    on_gpu = _KERNEL_SECONDS * len(works) + sum(_bytes(work, buffers) for work in works) / _BYTES_A_SECOND
    updates = sum(bool(variables_read(work)) for work in works)
    on_host = _LAUNCH_SECONDS * len(graphs) + _UPDATE_SECONDS * updates + _STEP_SECONDS * len(body)
    # Without waits, the host works while the GPU does.
    return on_host > on_gpu or _WAIT_SECONDS * waits > _LEAST_GAIN * on_gpu


def indirect_specs(loops: Iterable[Repeat]) -> set[KernelSpec]:
    """The kernels that must be able to take their arguments from a table."""
    graphs = (step for loop in loops for step in steps(loop.body) if isinstance(step, Graph))
    return {work.spec for graph in graphs for work in _works(graph) if isinstance(work, Launch)}


def device_loops(assembly: Assembly, loaded: PlanKernels) -> dict[int, "DeviceLoop"]:
    """The small loops whose machine fits in shared memory, by the place at which a trip starts."""
    small = set(map(id, small_loops(assembly.program)))
    room = _MOST_SHARED_WORDS - _REGISTERS_AT - len(assembly.registers.initial())
    return {
        places.start: DeviceLoop(assembly, places, loaded)
        for places, loop in assembly.loops.items()
        if id(loop) in small and len(Instruction._fields) * (len(places) + 1) <= room
    }


def _runs_on_gpu(step: program.Step) -> bool:
    if isinstance(step, program.Compute) and isinstance(step.value, Call):
        # A GPU's math library has other last bits than the host's.
        is_float_power = step.value.op is Op.POW and step.value.dtype.is_float
        return not is_float_power and step.value.op not in LIBRARY_FUNCTIONS
    if isinstance(step, Graph):
        return all(isinstance(task.work, Launch | Copies | Reduce | None) for task in step.tasks)
    return isinstance(step, program.Compute | program.Control) and not isinstance(step, Repeat)


def _works(graph: Graph) -> list[Launch | Copies | Reduce]:
    return [task.work for task in graph.tasks if task.work]


def _bytes(work: Launch | Copies | Reduce, buffers: Sequence[ProgramBuffer]) -> int:
    if isinstance(work, Launch):
        sizes = (field_bytes(argument.field, work.spec.domain) for argument in work.spec.arguments)
        # Each point has the whole of a table as its data dimensions.
        return sum(map(min, sizes, (abs(buffers[each.view.slot].bytes) for each in work.operands)))
    moved = transfer_work(work, buffers)
    return moved.read + moved.written


class DeviceLoop:
    """One small loop of a plan, whose instructions are at `places`."""

    def __init__(self, assembly: Assembly, places: range, loaded: PlanKernels) -> None:
        self._assembly, self._head, self._loaded = assembly, places.start, loaded
        self._code = code = assembly.code[places.start : places.stop]
        graphs = (assembly.graphs[each.number] for each in code if each.opcode is Opcode.RUN)
        reduces = any(isinstance(work, Reduce) for graph in graphs for work in _works(graph))
        self._fewest = _FEWEST_WAITING_TRIPS if reduces else _FEWEST_TRIPS
        self._counter = code[0].subject if code[0].opcode is Opcode.COUNT_DOWN else None
        leaves = any(each.opcode is Opcode.JUMP_UNLESS and each.number == places.stop for each in code)
        stops = reduces and any(each.opcode is Opcode.STOP_UNLESS for each in code)
        self._may_end_early = leaves or stops or self._counter is None
        self._done = self._usual = 0
        """The trips of this run of the loop so far, and those of the run before."""

    def note_trip(self, is_first: bool) -> None:
        """Counts a trip that has come back to the host."""
        if is_first:
            self._usual, self._done = self._done, 0
        self._done += 1

    def advance(self, words: Any, most: float, stream: Any) -> tuple[int, bool]:
        """From the start of a trip, runs up to `most` on the GPU if that pays, and updates the registers.

        Returns the trips that were ended, and whether it stopped between two.
        """
        wanted = min(self._likely_trips(words), most, _MOST_TRIPS)
        if wanted < self._fewest:
            return 0, False
        table = self._table
        launches = math.ceil(wanted / table.trips)
        allowed = int(min(launches * table.trips, most))
        words[Register.PLACE] = 0
        progress = table.run(words, allowed, launches, stream)
        is_between_trips = progress.status == Interrupt.BETWEEN_TRIPS
        # The host repeats an instruction that the GPU has stopped at: a check, or a graph that had no turn.
        is_stopped = progress.graph >= 0 or progress.status not in (Interrupt.FAILED, Interrupt.BETWEEN_TRIPS)
        words[Register.PLACE] += self._head - is_stopped
        trips = allowed - progress.trips_left
        self._done += trips - is_between_trips
        return trips, is_between_trips

    def _likely_trips(self, words: Any) -> float:
        """A solver takes about as many as last time. Beyond those, turns are risked as the run grows."""
        left = math.inf if self._counter is None else words[self._counter]
        if not self._may_end_early:
            return left
        beyond = self._done - self._usual
        if beyond < 0:
            return min(left, -beyond + 1)
        return min(left, max(min(self._done, self._fewest), min(self._done // 4, beyond)))

    @functools.cached_property
    def _table(self) -> "_Table":
        code = [
            each._replace(number=each.number - self._head) if each.opcode in _JUMPS else each
            for each in self._code
        ]
        after_loop = Instruction(Opcode.STOP_UNLESS, Register.ZERO, 0)
        return _Table(self._assembly, [*code, after_loop], self._loaded)


class _TurnCode(LoadedGraphCode):
    """The kernels of one graph, each with the words that it reads from the table in every turn.

    A kernel's first word says whether to run. `stages` follow all those: a `LastStage` for each reduction.
    """

    def __init__(self, graph: Graph, loaded: PlanKernels, reserve: Callable[[Iterable[int]], int]) -> None:
        self._kernels, self._helpers, encoder = loaded
        self._reserve, self._helper_functions = reserve, set[int]()
        self.stages: list[list[RegisterOffset]] = []
        super().__init__(graph.tasks, encoder, (Register.ZERO, 0))
        self.stages_at = len(self.words)
        self.words += [word for stage in self.stages for word in stage]

    def _helper(self, name: str) -> int:
        function = super()._helper(f"{name}_indirect")
        self._helper_functions.add(function)
        return function

    def _add_reduction(self, task: Task, work: Reduce, after: list[int]) -> list[int]:
        """Its partial results are in the table, since other kernels may run before its last stage."""
        blocks = partial_results(work)
        partials = _TABLE, 8 * self._reserve([0] * blocks)
        result = constants([self._encoder.registers.of(work.result)])
        self.stages.append(result + self._last_stage(work, partials))
        return self._add(
            self._helper("sg_reduce"), [[partials], self._encoder.reduction(work)], after, blocks
        )

    def _add(
        self,
        function: int,
        arguments: Iterable[list[RegisterOffset]],
        after: list[int],
        blocks: int,
        threads: int = HELPER_THREADS,
        shared_bytes: int = 0,
    ) -> list[int]:
        if function in self._helper_functions:  # whose only parameter is the address of its words
            arguments = [[(_IS_ACTIVE, 0), *(word for argument in arguments for word in argument)]]
        else:
            _, *others = arguments
            arguments = [[(_IS_ACTIVE, 0)], *others]
        return super()._add(function, arguments, after, blocks, threads, shared_bytes)


class _Queued(NamedTuple):
    """A kernel of the CUDA graph. Its first argument is the address of `place` in the table."""

    node: GraphNode
    place: int
    others: Sequence[Sequence[int]]


class _Table:
    """A loop's words in device memory, and the CUDA graph that runs `trips` of it."""

    def __init__(self, assembly: Assembly, code: Sequence[Instruction], loaded: PlanKernels) -> None:
        self._advance_function: int = loaded.helpers.function("sg_advance").ptr
        self._code_at = _REGISTERS_AT + len(assembly.registers.initial())
        self._words = [0] * self._code_at + [word for instruction in code for word in instruction]
        self._code_end = len(self._words)
        numbers = (each.number for each in code if each.opcode is Opcode.RUN)
        turns = {number: _TurnCode(assembly.graphs[number], loaded, self._append) for number in numbers}
        kernels = sum(len(turn.nodes) + bool(turn.stages) for turn in turns.values())
        self.trips = max(1, _KERNELS_AT_ONCE // max(1, kernels))
        queued = self._lay_out(turns)
        self._memory = cuda.cupy().asarray(np.array(self._words, np.int64))
        self._address: int = self._memory.data.ptr
        self._graph = self._instantiate(queued)
        self._pinned = cuda.cupy().cuda.alloc_pinned_memory(8 * self._code_at)
        self._state = np.frombuffer(self._pinned, np.int64, self._code_at)

    def run(self, words: Any, trips: int, launches: int, stream: Any) -> _Progress:
        """Moves the registers to the GPU, launches the graph so many times, and fetches them back."""
        runtime, state = cuda.cupy().cuda.runtime, self._state
        registers = np.frombuffer(words, np.int64)
        state[:_REGISTERS_AT] = _Progress(trips_left=trips, table=self._address)
        state[_REGISTERS_AT:] = registers
        host, size = self._pinned.ptr, state.nbytes
        try:
            runtime.memcpyAsync(self._address, host, size, runtime.memcpyHostToDevice, stream.ptr)
            for _ in range(launches):
                self._graph.launch(stream.ptr)
            runtime.memcpyAsync(host, self._address, size, runtime.memcpyDeviceToHost, stream.ptr)
        finally:
            stream.synchronize()  # also after Ctrl-C, since the next call may use the table on another stream
        registers[:] = state[_REGISTERS_AT:]
        return _Progress(*state[:_REGISTERS_AT].tolist())

    def _append(self, words: Iterable[int]) -> int:
        """Adds words to the table, and returns their place."""
        start = len(self._words)
        self._words += words
        return start

    def _add_patches(self, turn: _TurnCode) -> tuple[int, int]:
        """Adds a `Patch` for each word that is not a constant. Returns their place and their number."""
        patches = [
            (target, _REGISTERS_AT + register, constant)
            for target, (register, constant) in enumerate(turn.words)
            if register != Register.ZERO
        ]
        return self._append(word for patch in patches for word in patch), len(patches)

    def _lay_out(self, turns: Mapping[int, _TurnCode]) -> list[_Queued]:
        """Adds the turns of all the trips. One `sg_advance` serves all of them up to the next reduction."""
        patches = {graph: self._add_patches(turn) for graph, turn in turns.items()}
        queued, kernels, records, stages = list[_Queued](), list[_Queued](), list[Sequence[int]](), (0, 0)
        for number, (graph, turn) in enumerate(list(turns.items()) * self.trips, 1):
            start = self._append(constant for _, constant in turn.words)
            records.append((graph, start, *patches[graph]))
            for node in turn.nodes:
                ignored = [[0] for _ in node.starts[2:]]
                kernels.append(_Queued(node, start + node.starts[0], ignored))
            if turn.stages or number == len(turns) * self.trips:
                queued += [self._advance(stages, records), *kernels]
                kernels, records, stages = [], [], (start + turn.stages_at, len(turn.stages))
        return [*queued, self._advance(stages, [])] if stages[1] else queued

    def _advance(self, stages: tuple[int, int], turns: Sequence[Sequence[int]]) -> _Queued:
        turns_at = self._append(word for turn in turns for word in turn)
        node = GraphNode(self._advance_function, 1, HELPER_THREADS, 8 * self._code_end, (), ())
        return _Queued(node, 0, [[self._code_at, self._code_end, *stages, turns_at, len(turns)]])

    def _instantiate(self, queued: list[_Queued]) -> CudaGraph:
        """The kernels form one chain, in the order of issue."""
        words, nodes = list[int](), list[GraphNode]()
        for node, place, others in queued:
            starts = [len(words)]
            for argument in ([self._address + 8 * place], *others):
                words += argument
                starts.append(len(words))
            nodes.append(node._replace(starts=starts, after=[len(nodes) - 1] if nodes else []))
        return CudaGraph(nodes, np.array(words, np.int64))
