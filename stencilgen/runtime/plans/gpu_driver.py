"""Makes each graph of a plan a CUDA graph, whose kernels take their arguments from registers."""

import abc
import collections
import itertools
import math
import operator
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stencilgen.compiler.codegen.generated import LaunchConfig
from stencilgen.compiler.merge_axes import kernel_domain
from stencilgen.ir.launches import MOST_COPIES, Copies, KernelSpec, Launch, Task
from stencilgen.ir.program import Reduce
from stencilgen.ir.types import DType
from stencilgen.runtime import cuda
from stencilgen.runtime.cuda.graphs import CudaGraph, GraphNode
from stencilgen.runtime.plans.arguments import NO_BAND, ArgumentEncoder, RegisterOffset, constants
from stencilgen.runtime.plans.instructions import Register
from stencilgen.runtime.plans.memory import MOST_PARTIAL_RESULTS
from stencilgen.runtime.plans.spans import Spans
from stencilgen.runtime.runners.gpu import GpuVariant

SOURCE = Path(__file__).with_suffix(".cu")
"""The kernels for copies and reductions, which are the `helpers` below."""
HELPER_THREADS, _ELEMENTS_PER_BLOCK = 256, 1024  # as in SOURCE
_MOST_INSTANCES = 8
"""Of one graph. Each serves one arrangement of the buffers, so that a swap changes nothing in it."""


def partial_results(work: Reduce) -> int:
    """The blocks of a reduction's first stage. Each leaves one value, and a last stage reduces those."""
    return min(MOST_PARTIAL_RESULTS, math.ceil(work.source.size / _ELEMENTS_PER_BLOCK))


class GraphCode(abc.ABC):
    """Some tasks of a plan, as the nodes of a CUDA graph. Python and bundles each find their kernels.

    The GPU writes the values of reductions straight into pinned memory, from the address `results` on.
    """

    def __init__(self, tasks: Sequence[Task], encoder: ArgumentEncoder, results: RegisterOffset) -> None:
        self._encoder, self._first_result = encoder, results
        self.nodes: list[GraphNode] = []
        self.words: list[RegisterOffset] = []
        self.singles: list[int] = []
        """The words that a kernel takes as float32."""
        self.results: list[int] = []
        """The registers of the reductions."""
        end_of_task: dict[int, list[int]] = {}
        end_of_stream: dict[int, list[int]] = {}
        for task in tasks:
            awaited = [node for number in task.waits for node in end_of_task[number]]
            after = sorted({*end_of_stream.get(task.stream, ()), *awaited})
            end_of_task[task.number] = end_of_stream[task.stream] = self._add_task(task, after)
        used = {register for register, _ in self.words}
        self.numbers = used & (set(encoder.registers.given.values()) - encoder.pointers.keys())
        """The registers that it reads and that hold no buffer's address."""
        self.addresses = used - self.numbers

    @abc.abstractmethod
    def _functions(self, spec: KernelSpec) -> Iterable[tuple[int, LaunchConfig]]:
        """The launches of a kernel, each with what its node is to have for a function."""

    @abc.abstractmethod
    def _helper(self, name: str) -> int:
        """The same for a function of `SOURCE`."""

    def _add_task(self, task: Task, after: list[int]) -> list[int]:
        """Adds a task's nodes after those in `after`, and returns the nodes that end it."""
        if isinstance(task.work, Launch):
            return self._add_launch(task, task.work, after)
        if isinstance(task.work, Copies):
            return self._add_copies(task.work, after)
        return self._add_reduction(task, task.work, after) if task.work else after

    def _add_launch(self, task: Task, work: Launch, after: list[int]) -> list[int]:
        domain = kernel_domain(work.spec)
        singles = {name for name, atom in work.scalars if atom.dtype is DType.FLOAT32}
        for function, launch in self._functions(work.spec):
            names = [name for name, _ in launch.arguments]
            self.singles += [len(self.words) + n for n, name in enumerate(names) if name in singles]
            arguments = ([word] for word in self._encoder.launch(task, names))
            geometry = launch.blocks(domain), launch.threads, launch.shared_bytes_on(domain)
            after = self._add(function, arguments, after, *geometry)
        return after

    def _add_copies(self, work: Copies, after: list[int]) -> list[int]:
        """The kernel's argument has room for `MOST_COPIES`: the block at which each ends, and its record."""
        blocks = (math.ceil(copy.target.size / _ELEMENTS_PER_BLOCK) for copy in work.copies)
        ends = list(itertools.accumulate(blocks))
        unused = MOST_COPIES - len(ends)
        records = [self._encoder.copy(copy) for copy in work.copies]
        records += [constants([0] * len(records[0]))] * unused
        batch = [*constants(ends + [0] * unused), *itertools.chain(*records)]
        return self._add(self._helper("sg_copy"), [batch], after, ends[-1])

    def _add_reduction(self, task: Task, work: Reduce, after: list[int]) -> list[int]:
        """Many blocks leave a partial result each in scratch, and one block reduces those."""
        function, record = self._helper("sg_reduce"), self._encoder.reduction(work)
        if (blocks := partial_results(work)) > 1:
            partials = self._encoder.in_block(self._encoder.layout.scratch_start(task))
            after = self._add(function, [[partials], record], after, blocks)
            record = self._last_stage(work, partials)
        register, start = self._first_result
        result = [(register, start + 8 * len(self.results))]
        self.results.append(self._encoder.registers.of(work.result))
        return self._add(function, [result, record], after, 1)

    def _last_stage(self, work: Reduce, partials: RegisterOffset) -> list[RegisterOffset]:
        """The record of the reduction of the partial results."""
        dtype = DType.FLOAT64 if work.result.dtype.is_float else DType.INT64
        op, is_absolute = self._encoder.reduction(work)[1], False
        spans = Spans((0, 0), [(partial_results(work), 1, 0)])
        return [partials, op, *constants([is_absolute, dtype, *spans.words()]), *NO_BAND]

    def _add(
        self,
        function: int,
        arguments: Iterable[list[RegisterOffset]],
        after: list[int],
        blocks: int,
        threads: int = HELPER_THREADS,
        shared_bytes: int = 0,
    ) -> list[int]:
        """Adds one kernel's node. An argument is one word, or those of a record."""
        starts = [len(self.words)]
        for words in arguments:
            self.words += words
            starts.append(len(self.words))
        self.nodes.append(GraphNode(function, blocks, threads, shared_bytes, starts, after))
        return [len(self.nodes) - 1]


class LoadedGraphCode(GraphCode):
    """The nodes of a graph whose kernels Python has loaded."""

    _kernels: Mapping[KernelSpec, GpuVariant]
    _helpers: GpuVariant

    def _functions(self, spec: KernelSpec) -> Iterable[tuple[int, LaunchConfig]]:
        kernel = self._kernels[spec]
        for number, launch in enumerate(kernel.launches):
            kernel.prepare(number, kernel_domain(spec))
            yield kernel.functions[number].ptr, launch

    def _helper(self, name: str) -> int:
        return int(self._helpers.function(name).ptr)


class GraphLauncher(LoadedGraphCode):
    """Launches some tasks of a plan as one CUDA graph."""

    def __init__(
        self,
        tasks: Sequence[Task],
        encoder: ArgumentEncoder,
        kernels: Mapping[KernelSpec, GpuVariant],
        helpers: GpuVariant,
    ) -> None:
        self._kernels, self._helpers = kernels, helpers
        reductions = sum(isinstance(task.work, Reduce) for task in tasks)
        self._pinned: Any = cuda.cupy().cuda.alloc_pinned_memory(8 * reductions) if reductions else None
        super().__init__(tasks, encoder, (Register.ZERO, self._pinned.ptr if self._pinned is not None else 0))
        self._registers, self._constants = np.array(self.words, np.int64).reshape(-1, 2).T
        self._read_numbers = operator.itemgetter(Register.ZERO, *self.numbers)
        self._read_addresses = operator.itemgetter(Register.ZERO, *self.addresses)
        self._instances: dict[object, tuple[CudaGraph, object]] = {}
        """By their addresses, with the numbers that they have now. The last was launched last."""
        self._earlier: collections.deque[object] = collections.deque(maxlen=_MOST_INSTANCES)
        """The addresses of the instances that were taken for others."""

    def launch(self, words: Any, stream: Any) -> None:
        """Queues the graph. If it has reductions, waits for them, and sets their registers."""
        if not self.nodes:
            return
        addresses, numbers = self._read_addresses(words), self._read_numbers(words)
        graph, known = self._instances.pop(addresses, (None, None))
        # Building a graph takes far longer than updating one, so only addresses that come back get their own.
        deserves_one = addresses in self._earlier and len(self._instances) < _MOST_INSTANCES
        if graph is None and self._instances and not deserves_one:
            self._earlier.append(oldest := next(iter(self._instances)))
            graph, _ = self._instances.pop(oldest)
        if graph is None:
            graph = CudaGraph(self.nodes, self._arguments(words))
        elif known != numbers:
            graph.update(self._arguments(words))
        self._instances[addresses] = graph, numbers
        graph.launch(stream.ptr)
        if self.results:
            stream.synchronize()
            for number, register in enumerate(self.results):
                (words[register],) = struct.unpack_from("q", self._pinned, 8 * number)

    def _arguments(self, words: Any) -> np.ndarray[Any, Any]:
        arguments: np.ndarray[Any, Any] = np.frombuffer(words, np.int64)[self._registers] + self._constants
        if self.singles:
            doubles = arguments[self.singles].view(np.float64)
            arguments[self.singles] = doubles.astype(np.float32).view(np.uint32)
        return arguments
