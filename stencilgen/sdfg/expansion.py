"""The `scheduled` expansion: maps round a tasklet, which calls the kernel's function. It decides nothing."""

import copy
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import dace
from dace.codegen.common import sym2cpp
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion

from stencilgen.compiler.codegen import symbols
from stencilgen.compiler.codegen.binding import Binding, BoundArray
from stencilgen.compiler.codegen.kernels import write_function
from stencilgen.compiler.schedule.kernel import CpuSchedule, GpuSchedule, Kernel, Operand
from stencilgen.ir.nodes import K
from stencilgen.sdfg.elements import add_access, add_empty_path, add_path, located
from stencilgen.sdfg.environments import Refusals, Strict
from stencilgen.sdfg.operands import field_places, unfollowable
from stencilgen.sdfg.overlaps import OperandMemlet, overlap_check
from stencilgen.sdfg.refusals import add_host_tasklet, checks_of, fault_check
from stencilgen.sdfg.stacks import find_layers, stored_buffers

IN_PREFIX = "__in_"
OUT_PREFIX = "__out_"
_TASKLET_PREFIX = "__arg"
_WORKER, _THREAD, _CHIP = "__worker", "__thread_in_block", "__chip"
_FAULT = OUT_PREFIX + "__fault"


def allocate_anew_if_it_varies(sdfg: dace.SDFG, name: str) -> None:
    """Has an array of varying size allocated at each call. DaCe would size it once, by the first."""
    array = sdfg.arrays[name]
    varies = {str(symbol) for symbol in array.free_symbols} - sdfg.constants.keys()
    if varies and array.transient and array.lifetime is dace.AllocationLifetime.Persistent:
        array.lifetime = dace.AllocationLifetime.SDFG


class ScheduledExpansion:
    """Builds the nested graph that replaces one node. Each of the node's connectors is an array in it."""

    def __init__(self, node: Any, kernel: Kernel, connectors: dict[str, str], outer: dace.SDFGState) -> None:
        self.node, self.kernel, self.connectors = node, kernel, connectors
        self.buffers = stored_buffers(kernel, node.is_guarded)
        self.sdfg = dace.SDFG(f"{node.label}_expanded")
        self.memlets = {edge.dst_conn: edge.data for edge in outer.in_edges(node) if edge.dst_conn}
        self.memlets |= {edge.src_conn: edge.data for edge in outer.out_edges(node) if edge.src_conn}
        for connector, memlet in self.memlets.items():
            if node.is_guarded:
                allocate_anew_if_it_varies(outer.sdfg, memlet.data)
            descriptor = copy.deepcopy(outer.sdfg.arrays[memlet.data])
            if isinstance(descriptor, dace.data.View):
                descriptor = descriptor.as_array()
            descriptor.transient, descriptor.lifetime = False, dace.AllocationLifetime.Scope
            if isinstance(descriptor, dace.data.Array):
                descriptor.may_alias = True  # a field that is read and written has two connectors
            self.sdfg.add_datadesc(connector, descriptor)
        defined = outer.symbols_defined_at(node)
        needed = node.free_symbols.union(*(memlet.free_symbols for memlet in self.memlets.values()))
        for name in sorted(needed):
            if name not in self.sdfg.symbols:
                self.sdfg.add_symbol(name, defined.get(name, dace.int64))
        self.has_own_mailbox = bool(kernel.faults and node.is_guarded and not node.mailbox)
        if self.has_own_mailbox:
            self._add_mailbox()

    def _add_mailbox(self) -> None:
        """Adds the word that gets a fault's number. A GPU's is pinned, and too slow to allocate each time."""
        storage, lifetime = dace.StorageType.Register, dace.AllocationLifetime.Scope
        if isinstance(self.kernel.schedule, GpuSchedule):
            storage, lifetime = dace.StorageType.CPU_Pinned, dace.AllocationLifetime.Persistent
        _, word = self.sdfg.add_transient(_FAULT, [1], dace.int64, storage, lifetime=lifetime)
        word.may_alias = True  # `cudaMallocHost` takes no `restrict` pointer
        located(word, self.node.debuginfo)
        self.memlets[_FAULT] = dace.Memlet(data=_FAULT, subset="0", dynamic=True)

    def build(self) -> dace.SDFG:
        if not self.kernel.sweeps:
            self.sdfg.add_state("nothing", is_start_block=True)
        elif isinstance(self.kernel.schedule, CpuSchedule):
            self._build_for_cpu(self.kernel.schedule)
        else:
            self._build_for_gpu(self.kernel.schedule)
        if self.has_own_mailbox:
            self._add_fault_check()
        if self.node.is_guarded:
            self._add_checks()
        return self.sdfg

    def _add_checks(self) -> None:
        """Checks sizes and overlaps, on the host and outside the threads, which no exception can leave."""
        fields = [self._connector(each.field.name) for each in self.kernel.operands]
        if code := overlap_check(self.node, self.kernel, self._placed()):
            self._add_host_code(self._state_at_start("check_overlaps"), code, reads=fields)
        if code := checks_of(self.node, self.kernel, self.connectors):
            self._add_host_code(self._state_at_start("check"), code)

    def _add_fault_check(self) -> None:
        """Clears the mailbox before the kernel, and throws after it if a fault was reported."""
        kernel, word = self.sdfg.start_block, _TASKLET_PREFIX + _FAULT
        function = f"{self._binding().function}_check"
        self._define(function, fault_check(function, self.kernel), "frame")
        self._add_host_code(self._state_at_start("clear_fault"), f"*{word} = 0;", writes=[_FAULT])
        wait = "DACE_GPU_CHECK(cudaDeviceSynchronize());\n" * isinstance(self.kernel.schedule, GpuSchedule)
        state = self.sdfg.add_state("check_fault")
        self.sdfg.add_edge(kernel, state, dace.InterstateEdge())
        self._add_host_code(state, f"{wait}{function}(*{word});", reads=[_FAULT])

    def _state_at_start(self, label: str) -> dace.SDFGState:
        following = self.sdfg.start_block
        state = self.sdfg.add_state(label, is_start_block=True)
        self.sdfg.add_edge(state, following, dace.InterstateEdge())
        return state

    def _add_host_code(
        self, state: dace.SDFGState, code: str, reads: Sequence[str] = (), writes: Sequence[str] = ()
    ) -> None:
        """Adds C++ that gets the same pointers for these connectors as the kernel's tasklet does."""

        def pointers(names: Sequence[str]) -> dict[str, dace.Memlet]:
            subsets = {name: copy.deepcopy(self.memlets[name].subset) for name in names}
            return {_TASKLET_PREFIX + name: dace.Memlet(data=name, subset=subsets[name]) for name in names}

        add_host_tasklet(state, code, pointers(reads), pointers(writes), self.node.debuginfo)

    def _build_for_cpu(self, schedule: CpuSchedule) -> None:
        binding = self._binding()
        function = write_function(self.kernel, binding)
        self._define(binding.function, function.definition, "frame")
        node = self.node
        points = self.kernel.points(node.domain)

        if schedule.is_windowed:
            thread, *box = symbols.WINDOW
            code = f"{binding.function}({', '.join(function.arguments)}, {{{', '.join(box)}}});"
            self._add_tasklet(self.sdfg.add_state("run", is_start_block=True), code, [], thread)
            return

        def add_call(graph: Any, is_parallel: bool) -> None:
            share = (_WORKER, sym2cpp(node.workers)) if is_parallel else ("0", "1")
            code = f"{binding.function}({', '.join((*function.arguments, *share))});"
            maps = [(_WORKER, node.workers, dace.ScheduleType.CPU_Multicore)] if is_parallel else []
            state = graph.add_state("run", is_start_block=True)
            self._add_tasklet(state, code, maps, _WORKER if is_parallel else 0)

        if node.workers == 1 or not dace.symbolic.issymbolic(points):
            add_call(self.sdfg, node.workers != 1 and int(points) > schedule.parallel_above)
        else:
            choice = ConditionalBlock("by_size", self.sdfg)
            self.sdfg.add_node(choice, is_start_block=True)
            is_large = dace.properties.CodeBlock(
                f"{node.workers} > 1 and {points} > {schedule.parallel_above}"
            )
            for label, condition in (("threaded", is_large), ("serial", None)):
                branch = ControlFlowRegion(label, self.sdfg)
                choice.add_branch(condition, branch)
                add_call(branch, condition is not None)

    def _build_for_gpu(self, schedule: GpuSchedule) -> None:
        binding, workers = self._binding(), self.node.workers
        function = write_function(self.kernel, binding)
        self._define(binding.function, function.definition, "cuda")
        fixed, per_level = self.kernel.shared_bytes()
        chip = _TASKLET_PREFIX + _CHIP if fixed or per_level else "nullptr"
        code = f"{binding.function}({', '.join((*function.arguments, chip, _WORKER, 'gridDim.x', _THREAD))});"
        maps = [
            (_WORKER, workers, dace.ScheduleType.GPU_Device),
            (_THREAD, math.prod(schedule.threads), dace.ScheduleType.GPU_ThreadBlock),
        ]
        state = self.sdfg.add_state("run", is_start_block=True)
        tasklet, (block_exit, *_, kernel_exit) = self._add_tasklet(state, code, maps, _WORKER)
        if fixed or per_level:
            storage = dace.StorageType.GPU_Shared(dynamic=True)
            _, descriptor = self.sdfg.add_transient(
                _CHIP, [fixed + per_level * self.node.domain[K]], dace.uint8, storage
            )
            located(descriptor, self.node.debuginfo)
            access = add_access(state, _CHIP, self.node.debuginfo)
            tasklet.add_out_connector(chip, dace.pointer(dace.uint8))
            memlet = dace.Memlet.from_array(_CHIP, descriptor)
            state.add_memlet_path(tasklet, block_exit, access, src_conn=chip, memlet=memlet, propagate=False)
            state.add_nedge(access, kernel_exit, dace.Memlet())

    def _define(self, function: str, definition: str, file: str) -> None:
        """Adds a function to a generated file, only once however often a program holds the kernel."""
        guard = f"SG_DEFINED_{function}"
        self.sdfg.append_global_code(f"#ifndef {guard}\n#define {guard}\n{definition}\n#endif\n", file)

    def _connector(self, name: str) -> str:
        """The connector through which the kernel uses a name. Of two, it is the one that it may write."""
        stem = self.connectors[name]
        return OUT_PREFIX + stem if OUT_PREFIX + stem in self.memlets else IN_PREFIX + stem

    def _dimensions(self, operand: Operand) -> tuple[list[Any], list[Any]]:
        """The strides and sizes of an operand's memlet.

        DaCe may have put a slice of another array in its place, with steps or extra dimensions.
        """
        field, stem = operand.field, self.connectors[operand.field.name]
        connector = self._connector(field.name)
        memlet, other = self.memlets[connector], self.memlets.get(IN_PREFIX + stem)
        sizes = memlet.subset.size()
        strides = [
            a * b for a, b in zip(self.sdfg.arrays[connector].strides, memlet.subset.strides(), strict=True)
        ]
        if other and other.data != memlet.data:
            raise unfollowable(field)
        places = field_places(operand, sizes, self.node.domain, bool(other and operand.writes))
        return [strides[n] for n in places], [sizes[n] for n in places]

    def _placed(self) -> dict[str, OperandMemlet]:
        placed, starts = {}, iter(self.node.starts)
        for operand in self.kernel.operands:
            name, (strides, sizes) = operand.field.name, self._dimensions(operand)
            pointer = _TASKLET_PREFIX + self._connector(name)
            first = [next(starts) for _ in operand.field.axes]
            placed[name] = OperandMemlet(self.connectors[name], pointer, sizes, strides, first)
        return placed

    def _binding(self) -> Binding:
        """The C++ that the kernel's function uses for its arrays, scalars, domain and mailbox."""
        arrays = {}
        for operand, own in zip(self.kernel.operands, self._placed().values(), strict=True):
            field, strides, sizes = operand.field, own.strides, own.sizes
            first = dict(zip(field.axes, own.starts, strict=True))
            offset = sum(start * stride for start, stride in zip(first.values(), strides, strict=False))
            levels = None
            if operand.clamped and K in first:
                levels = (sym2cpp(first[K]), sym2cpp(first[K] + sizes[field.axes.index(K)] - 1))
            pointer = f"{own.pointer} + ({sym2cpp(-offset)})"
            arrays[field.name] = BoundArray(pointer, tuple(map(sym2cpp, strides)), levels)
        for buffer in self.buffers:
            connector = self._connector(buffer.field.name)
            strides = self.sdfg.arrays[connector].strides[1:]
            arrays[buffer.field.name] = BoundArray(_TASKLET_PREFIX + connector, tuple(map(sym2cpp, strides)))
        stacks = arrays.copy()
        for name, layer in find_layers(self.kernel, self.node.is_guarded).items():
            stack = stacks[layer.first]
            pointer = f"{stack.pointer} + {layer.number} * ({stack.strides[-1]})"
            arrays[name] = BoundArray(pointer, stack.strides[:-1])
        scalars = {
            scalar.name: _TASKLET_PREFIX + self._connector(scalar.name) for scalar in self.kernel.scalars
        }
        domain = tuple(map(sym2cpp, self.node.domain))
        mailbox = sym2cpp(self.node.mailbox[0]) if self.node.mailbox else "0"
        if self.has_own_mailbox:
            mailbox = f"int64_t({_TASKLET_PREFIX}{_FAULT})"
        digest = hashlib.sha256(repr((self.node.kernel, arrays, domain)).encode()).hexdigest()
        return Binding(f"{self.node.label}_{digest[:8]}", arrays, scalars, domain, mailbox)

    def _add_tasklet(
        self, state: dace.SDFGState, code: str, maps: list[tuple[str, Any, Any]], worker: Any
    ) -> tuple[Any, list[Any]]:
        """Adds the code in `maps`, each an index, a size and a schedule, outermost first.

        Returns the tasklet, and the maps' exits, innermost first.
        """
        info = self.node.debuginfo
        inputs: dict[str, Any] = {}
        outputs: dict[str, Any] = {}
        for connector in self.memlets:
            dtype = self.sdfg.arrays[connector].dtype
            side = outputs if connector.startswith(OUT_PREFIX) else inputs
            side[_TASKLET_PREFIX + connector] = dace.pointer(dtype) if self._is_field(connector) else dtype
        tasklet = located(state.add_tasklet(self.node.label, inputs, outputs, code, dace.Language.CPP), info)
        needed = [Refusals, Strict] if self.kernel.strict else [Refusals]
        needed = needed if self.node.is_guarded else []
        tasklet.environments = {each.full_class_path() for each in needed}  # type: ignore[attr-defined]
        entries: list[Any] = []
        exits: list[Any] = []
        for index, size, schedule in maps:
            indices = {index: dace.subsets.Range([(0, size - 1, 1)])}
            entry, exit_ = state.add_map(self.node.label, indices, schedule)
            entry.map.debuginfo = info
            entries.append(entry)
            exits.insert(0, exit_)
        for connector in self.memlets:
            access, own = add_access(state, connector, info), _TASKLET_PREFIX + connector
            memlet = functools.partial(self._memlet, connector, worker, bool(maps))
            if connector.startswith(OUT_PREFIX):
                add_path(state, [tasklet, *exits, access], (own, None), connector, memlet)
            else:
                add_path(state, [access, *entries, tasklet], (None, own), connector, memlet)
        if not inputs:
            add_empty_path(state, [*entries, tasklet])
        if not outputs:  # a kernel that only looks for faults
            add_empty_path(state, [tasklet, *exits])
        return tasklet, exits

    def _memlet(self, connector: str, worker: Any, is_in_map: bool, is_inner: bool) -> dace.Memlet:
        """A memlet on the way to the tasklet. Of a buffer, the tasklet gets only its worker's part."""
        outer = self.memlets[connector]
        subset = copy.deepcopy(outer.subset)
        if is_inner and any(connector == self._connector(buffer.field.name) for buffer in self.buffers):
            subset = dace.subsets.Range([(worker, worker, 1), *subset[1:]])
        is_dynamic = outer.dynamic or (is_in_map and self._is_field(connector))
        return dace.Memlet(data=connector, subset=subset, dynamic=is_dynamic)

    def _is_field(self, connector: str) -> bool:
        return all(connector != self._connector(scalar.name) for scalar in self.kernel.scalars)
