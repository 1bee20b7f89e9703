"""Makes each graph of a plan a CUDA graph, whose kernels take their arguments from registers."""

import itertools
import math
import operator
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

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
_THREADS, _ELEMENTS_PER_BLOCK = 256, 1024  # as in SOURCE
_MOST_INSTANCES = 8
"""Of one graph. Each serves one arrangement of the buffers, so that a swap changes nothing in it."""


class GraphLauncher:
    """Launches some tasks of a plan as one CUDA graph."""

    def __init__(
        self,
        tasks: Sequence[Task],
        encoder: ArgumentEncoder,
        kernels: Mapping[KernelSpec, GpuVariant],
        helpers: GpuVariant,
    ) -> None:
        self._encoder, self._kernels, self._helpers = encoder, kernels, helpers
        self._nodes: list[GraphNode] = []
        self._words: list[RegisterOffset] = []
        self._singles: list[int] = []
        """The words that a kernel takes as float32."""
        self._results: list[int] = []
        """The registers of the reductions. The GPU writes their values straight into pinned memory."""
        reductions = sum(isinstance(task.work, Reduce) for task in tasks)
        self._pinned: Any = cuda.cupy().cuda.alloc_pinned_memory(8 * reductions) if reductions else None
        end_of_task: dict[int, list[int]] = {}
        end_of_stream: dict[int, list[int]] = {}
        for task in tasks:
            awaited = [node for number in task.waits for node in end_of_task[number]]
            after = sorted({*end_of_stream.get(task.stream, ()), *awaited})
            end_of_task[task.number] = end_of_stream[task.stream] = self._add_task(task, after)
        self._registers, self._constants = np.array(self._words, np.int64).reshape(-1, 2).T
        used = set(self._registers.tolist())
        numbers = used & (set(encoder.registers.given.values()) - encoder.pointers.keys())
        self._read_numbers = operator.itemgetter(Register.ZERO, *numbers)
        self._read_addresses = operator.itemgetter(Register.ZERO, *(used - numbers))
        self._instances: dict[object, tuple[CudaGraph, object]] = {}
        """By their addresses, with the numbers that they have now. The last was launched last."""

    def _add_task(self, task: Task, after: list[int]) -> list[int]:
        """Adds a task's nodes after those in `after`, and returns the nodes that end it."""
        if isinstance(task.work, Launch):
            return self._add_launch(task, task.work, after)
        if isinstance(task.work, Copies):
            return self._add_copies(task.work, after)
        return self._add_reduction(task, task.work, after) if task.work else after

    def _add_launch(self, task: Task, work: Launch, after: list[int]) -> list[int]:
        kernel = self._kernels[work.spec]
        singles = {name for name, atom in work.scalars if atom.dtype is DType.FLOAT32}
        for number, launch in enumerate(kernel.launches):
            names = [name for name, _ in launch.arguments]
            self._singles += [len(self._words) + n for n, name in enumerate(names) if name in singles]
            blocks, shared_bytes = kernel.prepare(number, work.spec.domain)
            arguments = ([word] for word in self._encoder.launch(task, names))
            function = kernel.functions[number]
            after = self._add(function, arguments, after, blocks, launch.threads, shared_bytes)
        return after

    def _add_copies(self, work: Copies, after: list[int]) -> list[int]:
        """The kernel's argument has room for `MOST_COPIES`: the block at which each ends, and its record."""
        blocks = (math.ceil(copy.target.size / _ELEMENTS_PER_BLOCK) for copy in work.copies)
        ends = list(itertools.accumulate(blocks))
        unused = MOST_COPIES - len(ends)
        records = [self._encoder.copy(copy) for copy in work.copies]
        records += [constants([0] * len(records[0]))] * unused
        batch = [*constants(ends + [0] * unused), *itertools.chain(*records)]
        return self._add(self._helpers.function("sg_copy"), [batch], after, ends[-1])

    def _add_reduction(self, task: Task, work: Reduce, after: list[int]) -> list[int]:
        """Many blocks leave a partial result each in scratch, and one block reduces those."""
        function, record = self._helpers.function("sg_reduce"), self._encoder.reduction(work)
        blocks = min(MOST_PARTIAL_RESULTS, math.ceil(work.source.size / _ELEMENTS_PER_BLOCK))
        if blocks > 1:
            partials = self._encoder.in_block(self._encoder.layout.scratch_start(task))
            after = self._add(function, [[partials], record], after, blocks)
            dtype = DType.FLOAT64 if work.result.dtype.is_float else DType.INT64
            op, is_absolute, spans = record[1], False, Spans((0, 0), [(blocks, 1, 0)])
            record = [partials, op, *constants([is_absolute, dtype, *spans.words()]), *NO_BAND]
        result = constants([self._pinned.ptr + 8 * len(self._results)])
        self._results.append(self._encoder.registers.of(work.result))
        return self._add(function, [result, record], after, 1)

    def _add(
        self,
        function: Any,
        arguments: Iterable[list[RegisterOffset]],
        after: list[int],
        blocks: int,
        threads: int = _THREADS,
        shared_bytes: int = 0,
    ) -> list[int]:
        """Adds one kernel's node. An argument is one word, or those of a record."""
        starts = [len(self._words)]
        for words in arguments:
            self._words += words
            starts.append(len(self._words))
        self._nodes.append(GraphNode(function.ptr, blocks, threads, shared_bytes, starts, after))
        return [len(self._nodes) - 1]

    def launch(self, words: Any, stream: Any) -> None:
        """Queues the graph. If it has reductions, waits for them, and sets their registers."""
        if not self._nodes:
            return
        addresses, numbers = self._read_addresses(words), self._read_numbers(words)
        graph, known = self._instances.pop(addresses, (None, None))
        if graph is None and len(self._instances) >= _MOST_INSTANCES:
            graph, _ = self._instances.pop(next(iter(self._instances)))
        if graph is None:
            graph = CudaGraph(self._nodes, self._arguments(words))
        elif known != numbers:
            graph.update(self._arguments(words))
        self._instances[addresses] = graph, numbers
        graph.launch(stream.ptr)
        if self._results:
            stream.synchronize()
            for number, register in enumerate(self._results):
                (words[register],) = struct.unpack_from("q", self._pinned, 8 * number)

    def _arguments(self, words: Any) -> np.ndarray[Any, Any]:
        arguments: np.ndarray[Any, Any] = np.frombuffer(words, np.int64)[self._registers] + self._constants
        if self._singles:
            doubles = arguments[self._singles].view(np.float64)
            arguments[self._singles] = doubles.astype(np.float32).view(np.uint32)
        return arguments
