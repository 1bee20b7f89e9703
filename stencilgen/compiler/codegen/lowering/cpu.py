"""Lowers a CPU kernel to the loops of one worker: over tiles, rows, the steps of each sweep, and lanes."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.definitions import plus
from stencilgen.compiler.analysis.ranges import is_thin
from stencilgen.compiler.codegen.binding import Binding
from stencilgen.compiler.codegen.loop_ir import (
    INFERRED,
    ONE,
    WIDTH,
    ZERO,
    BodyBuilder,
    Compound,
    Constant,
    Convert,
    Declare,
    Define,
    Element,
    ForLoop,
    IfElse,
    Intrinsic,
    Jump,
    LoopExpr,
    LoopStmt,
    Prefetch,
    Procedure,
    Variable,
    VectorLoop,
    WhileLoop,
    Write,
    apply,
    infix,
    intrinsic,
)
from stencilgen.compiler.codegen.lowering import bounds
from stencilgen.compiler.codegen.lowering.bounds import (
    POINT,
    ROW_START,
    ROW_STOP,
    SIZES,
    STEP,
    TILE_START,
    TILE_STOP,
)
from stencilgen.compiler.codegen.lowering.cpu_traffic import (
    find_first_touches,
    find_repeatable_stores,
    find_streamable,
)
from stencilgen.compiler.codegen.lowering.lanes import VectorRow
from stencilgen.compiler.codegen.lowering.parameters import Parameters, literal_subscripts
from stencilgen.compiler.codegen.lowering.points import PointLowering
from stencilgen.compiler.codegen.lowering.speculation import lower_with_fast_paths
from stencilgen.compiler.schedule.cpu import LANE_MULTIPLE
from stencilgen.compiler.schedule.interior import InteriorSteps, find_interior_steps, is_long
from stencilgen.compiler.schedule.kernel import (
    ONE_LANE,
    Buffer,
    CpuSchedule,
    Kernel,
    Loop,
    Stage,
    Sweep,
    loops_of,
)
from stencilgen.ir.nodes import Access, Call, I, J, K, Level, Order, source_name
from stencilgen.ir.traversal import expressions, uses
from stencilgen.ir.types import DType, Op

_WINDOW = Variable("window", type="sg::Window")
_WORKER, _WORKERS = Variable("worker", type="int64_t"), Variable("workers", type="int64_t")
_TILES = Variable("tiles", type="sg::Tiles")
_ROW = Variable("row")


def lower_for_cpu(kernel: Kernel, schedule: CpuSchedule, binding: Binding) -> Procedure:
    return _CpuLowering(kernel, schedule, binding).procedure()


class _CpuLowering:
    def __init__(self, kernel: Kernel, schedule: CpuSchedule, binding: Binding) -> None:
        self.kernel = kernel
        self.schedule = schedule
        self.out = BodyBuilder()
        self.parameters = Parameters(kernel, binding, "int64_t")
        self.buffers = {buffer.field.name: buffer for buffer in kernel.buffers}
        for name, buffer in self.buffers.items():
            self.parameters.add_array(buffer.field, binding.arrays[name], (I, J, K), is_input=False)
        self.registers = frozenset(field.name for field in kernel.registers)
        self.streams = {
            name: Variable(self.parameters.names.fresh(f"{name}_streams"), type=DType.BOOL)
            for name in find_streamable(kernel, schedule)
        }
        self.fetches = find_first_touches(kernel, schedule) if schedule.prefetch and schedule.width else {}
        self.is_long = is_long(kernel)
        self.has_one_row = binding.domain[schedule.march] == "1" and schedule.vector_bytes != ONE_LANE

    def procedure(self) -> Procedure:
        out = self.out
        PointLowering(self.parameters, self._rows(), out).define_invariants()
        for name, flag in self.streams.items():
            out.define(flag, self._may_stream(name))
        self._tiles()
        if self.streams:
            out.add(Intrinsic("simd::finish_streams"))
        share = [_WINDOW] if self.schedule.is_windowed else [_WORKER, _WORKERS]
        return self.parameters.procedure(out.statements, share)

    def _rows(self) -> "_RowPointers":
        return _RowPointers(self.parameters, self.buffers, self.schedule.vector)

    def _may_stream(self, name: str) -> LoopExpr:
        vector, output = self.schedule.vector, self.parameters.array(name)
        strides = dict(self.parameters.strides[name])
        tests = [
            SIZES[I] * SIZES[J] * SIZES[K] > self.schedule.stream_above,
            intrinsic("simd::can_stream", output, SIZES[vector], strides.pop(vector), *strides.values()),
        ]
        # An output that is also an input is in the cache already.
        return bounds.all_of([*tests, *self._apart_from_inputs(name)])

    def _apart_from_inputs(self, output: str) -> list[LoopExpr]:
        """The tests that a call is not in place."""
        inputs = (operand.field.name for operand in self.kernel.operands if operand.writes is None)
        pointers = (Convert(self.parameters.array(name), type="const void*") for name in inputs)
        return [infix("!=", pointer, self.parameters.array(output)) for pointer in pointers]

    def _shift(self, loop: Loop, rows: "_RowPointers") -> LoopExpr | None:
        """The lanes by which to move a row's vectors, so that its stores do not straddle cache lines."""
        vector, outputs = self.schedule.vector, find_repeatable_stores(self.kernel, loop)
        if not outputs or self.schedule.unroll > 1 or self.parameters.stride(outputs[0], vector) != ONE:
            return None
        element = rows.element(outputs[0], {})
        may_repeat = bounds.all_of(test for each in outputs for test in self._apart_from_inputs(each.name))
        return intrinsic(
            "simd::shift_to_align<W>", element.array + ROW_START, ROW_STOP - ROW_START, may_repeat
        )

    def _tiles(self) -> None:
        """Runs the worker's tiles, and marches through the rows of each."""
        out, schedule = self.out, self.schedule
        starts: Sequence[LoopExpr] = (ZERO, ZERO, ZERO)
        sizes: Sequence[LoopExpr] = SIZES
        share: Sequence[LoopExpr] = (_WORKER, _WORKERS)
        if schedule.is_windowed:
            starts = [Intrinsic(each.name, None, _WINDOW) for each in TILE_START]
            sizes = [Intrinsic(each.name, None, _WINDOW) - starts[n] for n, each in enumerate(TILE_STOP)]
            share = (ZERO, ONE)
        rows, columns, levels = sizes[schedule.march], sizes[schedule.cross], sizes[K]
        # A whole plane counts as one row, so that no two workers share it.
        shares_rows = schedule.width or schedule.band
        shape = (rows if shares_rows else rows > 0, columns, levels)
        multiple = LANE_MULTIPLE if schedule.vector == schedule.cross else 1
        width: LoopExpr | int = schedule.width or columns
        if schedule.width and self.has_one_row and not schedule.levels:  # which all the workers then share
            width = bounds.least(Constant(schedule.width), intrinsic("share_of", columns, share[1]))
        limits = (schedule.band or rows, width, multiple, schedule.levels or levels)
        out.add(Declare(_TILES, intrinsic("Tiles", *shape, *limits, *share)))
        with out.inside(WhileLoop(Intrinsic("next", (), _TILES))):
            for axis, role in ((schedule.march, "march"), (schedule.cross, "cross"), (K, "k")):
                is_whole = axis == schedule.march and not shares_rows
                stop = rows if is_whole else Intrinsic(f"{role}_stop", None, _TILES)
                out.define(TILE_START[axis], starts[axis] + Intrinsic(f"{role}_start", None, _TILES))
                out.define(TILE_STOP[axis], starts[axis] + stop)
            with out.inside(self._march() if schedule.width else Compound()):
                for number, sweep in enumerate(self.kernel.sweeps):
                    self._sweep(number, sweep)

    def _march(self) -> ForLoop:
        march, loops = self.schedule.march, [loop for _, _, loop in loops_of(self.kernel.sweeps)]
        before = min(loop.reach[march][0] - loop.lead for loop in loops)
        after = max(loop.reach[march][1] - loop.lead for loop in loops)
        return bounds.counting(_ROW, (TILE_START[march] + before, TILE_STOP[march] + after))

    def _sweep(self, number: int, sweep: Sweep) -> None:
        def lower_stage(stage: Stage) -> None:
            for loop in stage.loops:
                self._loop(loop, stage, sweep, self.fetches.get((number, stage.interval, loop), ()))

        if self.schedule.vector == K:
            for stage in sweep.stages:
                lower_stage(stage)
            return
        counting = bounds.counting_down if sweep.order is Order.BACKWARD else bounds.counting
        with self.out.inside(counting(STEP, bounds.sweep_steps(sweep))):
            for interior in find_interior_steps(self.kernel, sweep, self.schedule):
                self._interior(interior, number, sweep)
            for stage in sweep.stages:
                with self.out.inside(bounds.if_stage_runs(stage)):
                    lower_stage(stage)

    def _on_rows(self, loop: Loop) -> Compound:
        """Takes a loop to its current row, or through all those of a plane."""
        row, rows = POINT[self.schedule.march], bounds.loop_columns(loop, self.schedule.march)
        if self.schedule.width:
            return IfElse(bounds.within(row, rows), given=(Define(row, _ROW + loop.lead),))
        return bounds.counting(row, rows)

    def _interior(self, interior: InteriorSteps, number: int, sweep: Sweep) -> None:
        """Does an interior step in merged loops, which keep loads in flight while they compute."""
        skipped = (interior.block - 1) * (sweep.order or 1)
        further = (0, 0, skipped if self.schedule.levels != 1 else 0)
        tests = [bounds.within(POINT[K], bounds.interior_levels(interior.steps, *interior.shifts))]
        for busy in interior.busy:
            tests.append(bounds.within(_ROW + busy.lead, bounds.loop_columns(busy, self.schedule.march)))
        with self.out.inside(IfElse(bounds.all_of(tests), given=(Define(POINT[K], STEP),))):
            for loop, parts, own in interior.loops:
                fetches = [
                    replace(access, offset=plus(plus(access.offset, offset), further))
                    for stage, part, offset in parts
                    for access in self.fetches.get((number, stage.interval, part), ())
                    if access.name not in own
                ]
                self._loop(loop, parts[0][0], sweep, fetches, frozenset(own))
            if skipped:
                self.out.add(Write(STEP, STEP + skipped))
            self.out.add(Jump("continue"))

    def _loop(
        self,
        loop: Loop,
        stage: Stage,
        sweep: Sweep,
        fetches: Sequence[Access],
        own: frozenset[str] = frozenset(),
    ) -> None:
        """Runs a loop on the current row, or on all of a plane. Its `own` buffers stay in registers."""
        schedule, nest = self.schedule, [self._on_rows(loop)]
        ends, limits = bounds.loop_columns(loop, schedule.cross), [box[schedule.cross] for box in loop.boxes]
        if self.is_long:
            nest.append(Compound(is_outlined=True))
        if schedule.vector == K:
            nest.append(bounds.counting(POINT[schedule.cross], ends))
            ends, limits = bounds.stage_levels(stage), [stage.interval]
        nest.append(
            IfElse(ROW_START < ROW_STOP, given=(Define(ROW_START, ends[0]), Define(ROW_STOP, ends[1])))
        )
        with contextlib.ExitStack() as levels:
            for compound in nest:
                levels.enter_context(self.out.inside(compound))
            if schedule.vector_bytes == ONE_LANE or any(map(is_thin, limits)):
                self._scalar_row(loop, self.registers | own)
            else:
                self._vector_row(loop, self.registers | own, sweep, fetches)

    def _scalar_row(self, loop: Loop, registers: frozenset[str]) -> None:
        rows = self._rows()
        with self.out.apart() as body:
            PointLowering(self.parameters, rows, self.out, registers).loop_body(loop.body)
        points = bounds.counting(POINT[self.schedule.vector], (ROW_START, ROW_STOP))
        self.out.add(*rows.setup.statements, replace(points, body=tuple(body)))

    def _vector_row(
        self, loop: Loop, registers: frozenset[str], sweep: Sweep, fetches: Sequence[Access]
    ) -> None:
        schedule, rows, body = self.schedule, self._rows(), BodyBuilder()
        streams = {} if loop.boxes else self.streams
        row = VectorRow(self.parameters, rows, schedule.vector, registers, streams, rows.setup)
        body.add(*(self._prefetch(access, rows, sweep) for access in fetches))
        lower_with_fast_paths(row, loop.body, self.buffers, body)
        shift = self._shift(loop, rows)
        self.out.add(
            VectorLoop(
                POINT[schedule.vector],
                ROW_START,
                ROW_STOP,
                tuple(rows.setup.statements),
                _widest(loop),
                schedule.vector_bytes,
                schedule.unroll,
                self.kernel.strict and not self.kernel.vector_math,
                shift,
                body=tuple(body.statements),
            )
        )

    def _prefetch(self, access: Access, rows: "_RowPointers", sweep: Sweep) -> LoopStmt:
        """Asks for what this access will need in the next row that it visits."""
        schedule, stride = self.schedule, self.parameters.stride
        ahead = stride(access, schedule.march) * schedule.prefetch
        if schedule.vector != K and stride(access, K) == ONE:
            # A cache line serves many levels, so lanes take turns.
            ahead += POINT[K] % WIDTH * stride(access, schedule.vector)
        elif schedule.vector != K and schedule.levels != 1:
            next_level = stride(access, K) * (schedule.prefetch * (sweep.order or 1))
            ahead = apply(Op.SELECT, SIZES[K] > 1, next_level, ahead)
        element = rows.element(access, {})
        fetch = Prefetch(replace(element, offset=element.offset + ahead))
        if flag := self.streams.get(access.name):
            return IfElse(apply(Op.NOT, flag), body=(fetch,))
        return fetch


class _RowPointers:
    """The memory of one loop: a pointer for each row along `axis` that it touches, defined in `setup`."""

    def __init__(self, parameters: Parameters, buffers: Mapping[str, Buffer], axis: int) -> None:
        self.parameters = parameters
        self.buffers = buffers
        self.axis = axis
        self.setup = BodyBuilder()
        self._pointers: dict[LoopExpr, Variable] = {}

    def element(self, access: Access, subscripts: Mapping[int, LoopExpr]) -> Element:
        stride = self.parameters.stride
        terms = {n: self._index(access, n) * stride(access, n) for n in (I, J, K) if n not in subscripts}
        terms |= {n: index * stride(access, n) for n, index in literal_subscripts(access).items()}
        offset = terms.pop(self.axis, ZERO)
        address = sum(terms.values(), self.parameters.array(access.name))
        if address not in self._pointers:
            name = self.parameters.names.fresh(f"{source_name(access.name)}_row")
            self._pointers[address] = self.setup.define(Variable(name, type=INFERRED), address)
        offset = sum((index * stride(access, n) for n, index in subscripts.items()), offset)
        return Element(self._pointers[address], offset, type=access.dtype)

    def _index(self, access: Access, axis: int) -> LoopExpr:
        if buffer := self.buffers.get(access.name):
            return bounds.buffer_index(buffer.extents[axis], axis, access.offset[axis])
        return POINT[axis] + access.offset[axis]


def _widest(loop: Loop) -> int:
    """Bytes in the widest type that the loop holds in vectors; narrow integers count as 4."""
    dtypes = [use.access.dtype for use in uses(loop.body)]
    dtypes += (expr.dtype for expr in expressions(loop.body) if isinstance(expr, Call | Level))
    return max(dtype.size for dtype in (DType.INT32, *dtypes))
