"""Builds the graph that replaces a library node under the `pure` implementation.

It takes the kernel's statements, intervals, regions and halos, and none of its schedule: no tiles, leads,
shifts or rings. Each loop covers the whole domain before the next begins.
"""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import dace
from dace.sdfg.propagation import propagate_memlets_sdfg
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion
from dace.symbolic import issymbolic, symstr
from dace.transformation.helpers import get_parent_map

from stencilgen.compiler.codegen.names import Names
from stencilgen.compiler.schedule.kernel import GpuSchedule, Kernel, loops_of
from stencilgen.compiler.schedule.layout import find_layout
from stencilgen.errors import BuildError
from stencilgen.ir.nodes import I, J, K, Order, source_name
from stencilgen.ir.span import Span
from stencilgen.sdfg.descriptors import sample
from stencilgen.sdfg.elements import debug_info, located
from stencilgen.sdfg.expansion import IN_PREFIX, OUT_PREFIX, allocate_anew_if_it_varies
from stencilgen.sdfg.operands import unfollowable
from stencilgen.sdfg.pure import connectors
from stencilgen.sdfg.pure.checks import PureChecks
from stencilgen.sdfg.pure.containers import Container, operand_dimensions, temporary_container
from stencilgen.sdfg.pure.joining import join_loops
from stencilgen.sdfg.pure.ranges import SymbolicDomain
from stencilgen.sdfg.pure.stages import StageBuilder, append_block, append_state
from stencilgen.sdfg.pure.tasklets import KernelData

_TOO_MANY_ELEMENTS = 2**31


class PureExpansion:
    """Builds the nested graph for one node, and rewires the node to fit it. `stems` names its connectors."""

    def __init__(self, node: Any, kernel: Kernel, stems: Mapping[str, str], outer: dace.SDFGState) -> None:
        if not node.is_guarded:
            message = f"`{node.label}` is in a graph that stencilgen runs itself, so it cannot be pure"
            raise BuildError(message, kernel.span, "Take the graph from `to_sdfg()`.")
        self.node, self.kernel, self.stems, self.outer = node, join_loops(kernel), stems, outer
        self.scratch = [stems[buffer.field.name] for buffer in kernel.buffers]
        self.domain = SymbolicDomain(node.domain, node.smallest)
        self.sdfg = dace.SDFG(f"{node.label}_pure")
        self.symbol_types = outer.symbols_defined_at(node)
        self.names = Names(self.symbol_types)
        self.containers: dict[str, Container] = {}
        self.scalars: dict[str, Container] = {}

    def build(self, swept: Mapping[Span, Order], environments: Collection[str]) -> dace.SDFG:
        """`swept` has statements that are to stay in a sweep. Each tasklet gets the `environments`."""
        kernel = self.kernel
        self._add_arguments()
        order = self._axis_order()
        self._add_temporaries(order)
        self._check_sizes()
        fields = {operand.field.name: operand.field for operand in kernel.operands}
        fields |= {buffer.field.name: buffer.field for buffer in kernel.buffers}
        mailbox = self.names.fresh("fault")
        data = KernelData(kernel, self.domain.sizes, fields, self.containers, self.scalars, mailbox)

        checks = PureChecks(self.sdfg, self.node, data, self.stems)
        checks.add_before(is_one_tasklet=len(list(loops_of(kernel.sweeps))) == 1)
        stages = StageBuilder(
            self.node.label, data, self.domain, order, swept, environments, self.symbol_types
        )
        body = self._body()
        for sweep in kernel.sweeps if 0 not in self.domain.sizes else ():
            for stage in sweep.stages:
                stages.add(body, sweep, stage)
        if not body.nodes():
            append_state(body, "nothing")
        checks.add_after()

        for name in sorted(self.sdfg.free_symbols - self.sdfg.symbols.keys()):
            self.sdfg.add_symbol(name, self.symbol_types.get(name, dace.int64))
        self.sdfg.reset_cfg_list()
        propagate_memlets_sdfg(self.sdfg)
        return self.sdfg

    def _add_arguments(self) -> None:
        """Adds an array for each that the node is connected to, and finds the fields and scalars in them."""
        node, outer = self.node, self.outer
        for stem in self.scratch:
            connectors.disconnect_scratch(outer, node, stem)
        memlets = {edge.dst_conn: copy.deepcopy(edge.data) for edge in outer.in_edges(node)}
        memlets |= {edge.src_conn: copy.deepcopy(edge.data) for edge in outer.out_edges(node)}
        inner_names = connectors.join_connectors(outer, node, self.names)
        for outer_name, name in inner_names.items():
            allocate_anew_if_it_varies(outer.sdfg, outer_name)
            self.sdfg.add_datadesc(name, connectors.as_argument(outer.sdfg.arrays[outer_name]))

        def container(memlet: dace.Memlet, dimensions: Any) -> Container:
            name = inner_names[memlet.data]
            return Container(name, self.sdfg.arrays[name], memlet.subset, dimensions)

        starts = iter(node.starts)
        for operand in self.kernel.operands:
            field, stem = operand.field, self.stems[operand.field.name]
            own = [memlets[prefix + stem] for prefix in (OUT_PREFIX, IN_PREFIX) if prefix + stem in memlets]
            memlet = own[0]  # `starts` is about this one
            if own[-1].data != memlet.data:
                raise unfollowable(field)
            own_starts = [next(starts) for _ in field.axes]
            dimensions = operand_dimensions(operand, memlet.subset, own_starts, node.domain)
            self.containers[field.name] = container(memlet, dimensions)
        for scalar in self.kernel.scalars:
            self.scalars[scalar.name] = container(memlets[IN_PREFIX + self.stems[scalar.name]], ())

    def _axis_order(self) -> tuple[int, ...]:
        """The axes from the largest stride down. Where the strides do not tell, the schedule does."""
        schedule = self.kernel.schedule
        if isinstance(schedule, GpuSchedule):
            usual = schedule.order
        else:
            usual = (I, J, K) if schedule.march == I else (K, J, I)
        arrays = {}
        for operand in self.kernel.operands:
            container = self.containers[operand.field.name]
            shape = [sample(container.array.shape[each.place]) for each in container.dimensions]
            arrays[operand.field] = shape, [sample(container.stride(each)) for each in container.dimensions]
        return find_layout(arrays, usual).order

    def _add_temporaries(self, order: tuple[int, ...]) -> None:
        is_on_gpu = isinstance(self.kernel.schedule, GpuSchedule)
        for buffer in self.kernel.buffers:
            field = buffer.field
            name = self.names.fresh(self.stems[field.name])
            sizes = [size if issymbolic(size) else max(size, 1) for size in self.domain.sizes]
            container = temporary_container(name, field, self.kernel, sizes, order)
            array = container.array
            array.storage = dace.StorageType.GPU_Global if is_on_gpu else dace.StorageType.CPU_Heap
            array.lifetime = self._lifetime(array)
            self.sdfg.add_datadesc(name, located(array, debug_info(field.span)))
            self.containers[field.name] = container

    def _check_sizes(self) -> None:
        for name, container in self.containers.items():
            size = container.array.total_size
            if not issymbolic(size) and size >= _TOO_MANY_ELEMENTS:
                message = f"'{source_name(name)}' has {size} elements, and DaCe's maps index it with 32 bits"
                raise BuildError(message, self.kernel.span, "Use the `scheduled` implementation.")

    def _lifetime(self, array: dace.data.Array) -> dace.AllocationLifetime:
        """The mode's, unless that would share the array among threads, or fix a size that may vary."""
        if get_parent_map(self.outer, self.node) is not None:
            return dace.AllocationLifetime.Scope
        varies = {str(symbol) for symbol in array.free_symbols} - self.outer.sdfg.constants.keys()
        return dace.AllocationLifetime.SDFG if varies else self.node.lifetime

    def _body(self) -> Any:
        """The region that gets the stages. On an empty domain it is skipped, since halos would still run."""
        tests = [f"{symstr(size)} > 0" for size in self.domain.sizes if issymbolic(size)]
        if not tests:
            return self.sdfg
        choice = append_block(self.sdfg, ConditionalBlock("unless_empty", self.sdfg))
        body = ControlFlowRegion("stages", self.sdfg)
        choice.add_branch(dace.properties.CodeBlock(" and ".join(tests)), body)
        return body
