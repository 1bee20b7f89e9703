"""The dataflow in the states of a program's graph: kernels, copies, reductions and arithmetic on numbers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dace

from stencilgen.compiler.codegen import symbols, text
from stencilgen.compiler.codegen.names import identifier
from stencilgen.compiler.codegen.printing.scalar import scalar_call
from stencilgen.compiler.schedule.kernel import Kernel
from stencilgen.compiler.schedule.layout import needs_wide_indices
from stencilgen.compiler.schedule.lowered import Lowered
from stencilgen.ir.launches import Launch
from stencilgen.ir.modes import Device, Mode
from stencilgen.ir.nodes import Call, Expr, Literal, Scalar
from stencilgen.ir.program import Copy, Reduce, View
from stencilgen.ir.span import Span
from stencilgen.ir.types import DType, Op
from stencilgen.ir.views import part_of, strides_of
from stencilgen.runtime.plans.spans import find_spans
from stencilgen.sdfg import kernels
from stencilgen.sdfg.builder import STORAGE, scratch_descriptor, transient_descriptor
from stencilgen.sdfg.elements import add_empty_path, add_path, debug_info, located
from stencilgen.sdfg.kernels import Port, dace_type
from stencilgen.sdfg.node import Headers
from stencilgen.sdfg.program_data import ProgramData, subset_of
from stencilgen.sdfg.stacks import stored_buffers

_THREADED_ABOVE = 1 << 15
_GPU_BLOCK = 128
_PARTS = {Device.CPU: (256, 4096), Device.GPU: (8192, 8)}
"""The most parts that a reduction has, and the elements that are worth one."""


class End(NamedTuple):
    """What a tasklet's connector reaches: all of `whole`, and `each` at one point of a map."""

    data: str
    whole: Any = "0"
    each: Any = None
    is_pointer: bool = False
    connector: str | None = None

    def memlet(self, is_inner: bool) -> dace.Memlet:
        subset = self.each if is_inner and self.each is not None else self.whole
        return dace.Memlet(data=self.data, subset=str(subset))


class Tasks:
    """Adds a plan's work to the states that it is given."""

    def __init__(self, data: ProgramData, threads: int) -> None:
        self.data, self.threads, self.device = data, threads, data.program.device
        self._is_huge = any(needs_wide_indices(each.shape, each.strides) for each in data.buffers)

    def add_kernel(self, state: dace.SDFGState, launch: Launch, lowered: Lowered, kernel: Kernel) -> None:
        data, domain, span = self.data, launch.spec.domain, launch.span
        operands = {operand.field.name: operand for operand in launch.operands}
        atoms = dict(launch.scalars)
        ports = {scalar.name: Port(data.scalar(atoms[scalar.name])) for scalar in kernel.scalars}
        for field in (operand.field for operand in kernel.operands):
            if field in lowered.transients:
                array = transient_descriptor(field, lowered.target, domain, Mode.ORCHESTRATED)
                passing = ("transient", field.dtype, lowered.transients.index(field))
                name = data.borrow(passing, "transient", field.name, array, field.span)
                ports[field.name] = Port(name, array.shape, [0] * len(field.axes))
            else:
                ports[field.name] = data.port(operands[field.name].view, operands[field.name].origin, span)
        workers = kernels.count_workers(kernel.schedule, domain, lambda: self.threads)
        taken = Counter[DType]()
        for buffer in stored_buffers(kernel, is_guarded=True):
            field, order = buffer.field, kernel.schedule.buffer_order
            array = scratch_descriptor(buffer, order, domain, workers, self.device, Mode.ORCHESTRATED)
            # Kernels run one after another, so all can use the same few transients.
            key = ("scratch", field.dtype, taken[field.dtype])
            taken[field.dtype] += 1
            ports[field.name] = Port(data.borrow(key, "scratch", field.name, array, field.span), array.shape)
        names = symbols.graph_names(lowered.stencil)
        node = kernels.make_node(identifier(launch.spec.name), kernel, names, domain, (0, 0, 0), workers)
        located(node, debug_info(kernel.span or span))  # an array expression has no stencil to point to
        kernels.add_node(state, node, kernel, names, ports, data.access)

    def add_assignment(self, state: dace.SDFGState, target: End, value: Expr, span: Span | None) -> None:
        inputs: dict[str, End] = {}

        def spelled(expr: Expr) -> str:
            if isinstance(expr, Literal):
                return text.literal(expr)
            if isinstance(expr, Call):
                return scalar_call(expr.op, list(map(spelled, expr.args)), expr.args[-1].dtype, expr.dtype)
            assert isinstance(expr, Scalar)
            connector = f"__in{len(inputs)}"
            inputs[connector] = End(self.data.scalar(expr))
            return connector

        self._add_tasklet(state, "compute", f"__out = {spelled(value)};", inputs, target, span)

    def add_copy(self, state: dace.SDFGState, copy: Copy) -> None:
        target, source = copy.target, copy.source
        if not target.size:
            return
        strides = strides_of(target, self.data.buffers[target.slot])
        axes = sorted((n for n, size in enumerate(target.shape) if size > 1), key=lambda n: -abs(strides[n]))
        sizes, indices = self._iterate({axis: target.shape[axis] for axis in axes})

        def end(view: View) -> End:
            point = [dim.start + dim.step * indices.get(dim.axis, 0) for dim in view.dims]
            each = dace.subsets.Range([(index, index, 1) for index in point or [0]])
            return End(self.data.array(view.slot), subset_of(part_of(view)), each)

        if isinstance(source, Literal):
            label, value, inputs = "fill", text.literal(source), {}
        elif isinstance(source, Scalar):
            label, value, inputs = "fill", "__in", {"__in": End(self.data.scalar(source))}
        else:
            label, value, inputs = "copy", "__in", {"__in": end(source)}
        code = f"__out = {value};"
        self._add_tasklet(state, label, code, inputs, end(target), copy.span, sizes, target.size)

    def _iterate(self, lengths: Mapping[int, int]) -> tuple[dict[str, int], dict[int | None, Any]]:
        """The sizes of a map over these axes, of which the last is the fastest, and the index along each."""
        if lengths and self.device is Device.CPU:
            sizes = {f"__i{axis}": length for axis, length in lengths.items()}
            return sizes, {axis: dace.symbol(name) for axis, name in zip(lengths, sizes, strict=True)}
        # Only the first dimension of a GPU's grid may be long.
        indices: dict[int | None, Any] = {}
        faster = 1
        for axis, length in reversed(list(lengths.items())):
            indices[axis] = dace.symbolic.int_floor(dace.symbol("__i"), faster) % length
            faster *= length
        return {"__i": faster}, indices

    def add_pointing(
        self, state: dace.SDFGState, reference: str, array: str | None, span: Span | None
    ) -> None:
        """Points a reference at an array, or at nothing. On a GPU, DaCe takes a plain edge for a copy."""
        whole = dace.subsets.Range.from_array(self.data.sdfg.arrays[reference])
        inputs = {"__in": End(array, whole, is_pointer=True)} if array else {}
        code = f"__out = {'const_cast<decltype(__out)>(__in)' if array else 'nullptr'};"
        target = End(reference, whole, is_pointer=True, connector="set")
        self._add_tasklet(state, "point", code, inputs, target, span)

    def add_reduction(self, states: Sequence[dace.SDFGState], reduce: Reduce) -> None:
        """Reduces each part of the source in the first state, and combines them in the second."""
        data, source, span = self.data, reduce.source, reduce.span
        wide = DType.FLOAT64 if data.buffers[source.slot].dtype.is_float else DType.INT64
        most, worth = _PARTS[self.device]
        parts = min(most, -(-source.size // worth))

        def add_parts(like: str, storage: Any) -> str:
            array = dace.data.Array(dace_type(wide), [parts], storage=storage)
            return data.add_transient(f"{reduce.result.name}_{like}", array, span)

        name = add_parts("parts", STORAGE[self.device])
        if self.device is Device.GPU:  # neighbouring threads read neighbouring elements
            limits = "int64_t(__part)", str(source.size), parts
        else:
            first, stop = (f"int64_t({source.size}) * {n} / {parts}" for n in ("__part", "(__part + 1)"))
            limits = first, stop, 1
        code = _fold(reduce.op, wide, self._element(reduce), *limits, wide)
        inputs = {"__in": End(data.array(source.slot), subset_of(part_of(source)), is_pointer=True)}
        output = End(name, f"0:{parts}", "__part")
        self._add_tasklet(states[0], "reduce", code, inputs, output, span, {"__part": parts}, source.size)
        if self.device is Device.GPU:
            on_device, name = name, add_parts("parts_on_host", dace.StorageType.CPU_Heap)
            (written,) = states[0].sink_nodes()
            memlet = dace.Memlet(data=on_device, subset=f"0:{parts}", other_subset=f"0:{parts}")
            states[0].add_nedge(written, data.access(states[0], name, True, span), memlet)
        code = _fold(reduce.op, wide, "__in[__n]", "0", str(parts), 1, reduce.result.dtype)
        inputs = {"__in": End(name, f"0:{parts}", is_pointer=True)}
        self._add_tasklet(states[1], "combine", code, inputs, End(data.scalar(reduce.result)), span)

    def _element(self, reduce: Reduce) -> str:
        """Element `__n` of the source, in the order of memory. `__in` points to its lowest indices."""
        buffer = self.data.buffers[reduce.source.slot]
        spans = find_spans(self.data.buffers, reduce.source, None)
        corner = zip(part_of(reduce.source).box, buffer.strides, strict=True)
        lowest = sum(indices[0] * stride for indices, stride in corner)
        terms, faster = [str(spans.offsets[0] - lowest)], 1
        for size, stride, _ in spans.dimensions:
            index = f"__n / {faster}" if faster > 1 else "__n"
            if faster * size < reduce.source.size:
                index += f" % {size}"
            terms.append(f"({index}) * ({stride})")
            faster *= size
        element = f"__in[{' + '.join(terms)}]"
        return f"sg::abs({element})" if reduce.absolute and buffer.dtype is not DType.BOOL else element

    def _add_tasklet(
        self,
        state: dace.SDFGState,
        label: str,
        code: str,
        inputs: Mapping[str, End],
        output: End,
        span: Span | None,
        sizes: Mapping[str, int] | None = None,
        elements: int = 1,
    ) -> None:
        """Adds C++ and its edges. With `sizes` it is in a map, which works on so many `elements` in all."""
        data, info = self.data, debug_info(span or self.data.program.span)

        def kind(end: End) -> Any:
            dtype = data.sdfg.arrays[end.data].dtype
            return dace.pointer(dtype) if end.is_pointer else dtype

        kinds = {connector: kind(end) for connector, end in inputs.items()}
        tasklet = located(
            dace.nodes.Tasklet(label, kinds, {"__out": kind(output)}, code, dace.Language.CPP), info
        )
        tasklet.environments = {Headers.full_class_path()}  # type: ignore[attr-defined]
        state.add_node(tasklet)
        scope = self._add_map(state, label, sizes, elements, info) if sizes else ()
        entries, exits = scope[:1], scope[1:]
        for connector, end in inputs.items():
            path = [data.access(state, end.data, False, span), *entries, tasklet]
            add_path(state, path, (None, connector), connector, end.memlet)
        if not inputs:
            add_empty_path(state, [*entries, tasklet])
        path = [tasklet, *exits, data.access(state, output.data, True, span)]
        add_path(state, path, ("__out", output.connector), "__out", output.memlet)

    def _add_map(
        self, state: dace.SDFGState, label: str, sizes: Mapping[str, int], elements: int, info: Any
    ) -> tuple[Any, Any]:
        # DaCe gives an index the type of its bounds, and a plain 0 has 32 bits.
        first = self.data.constant("__zero", 0) if self._is_huge else 0
        ranges = {name: dace.subsets.Range([(first, size - 1, 1)]) for name, size in sizes.items()}
        entry, exit_ = state.add_map(label, ranges)
        entry.map.debuginfo = info
        if self.device is Device.GPU:
            entry.map.schedule = dace.ScheduleType.GPU_Device
            entry.map.gpu_block_size = [min(_GPU_BLOCK, [*sizes.values()][-1]), 1, 1]
        elif elements > _THREADED_ABOVE:
            entry.map.schedule = dace.ScheduleType.CPU_Multicore
        else:
            entry.map.schedule = dace.ScheduleType.Sequential
        return entry, exit_


def _fold(op: Op, dtype: DType, element: str, first: str, stop: str, step: int, result: DType) -> str:
    """Combines `element` for each `__n` of a range that is not empty."""
    ctype = text.value_type(dtype)
    combined = scalar_call(op, ["__total", f"{ctype}({element})"], dtype, dtype)
    return (
        f"int64_t __n = {first};\n"
        f"{ctype} __total = {0 if op is Op.ADD else element};\n"
        f"for (; __n < {stop}; __n += {step}) __total = {combined};\n"
        f"__out = static_cast<{text.value_type(result)}>(__total);"
    )
