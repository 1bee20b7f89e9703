"""Lowers a GPU kernel to what one thread does: it finds its columns, and runs each sweep down them."""

import contextlib
import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace

from stencilgen.compiler.codegen.binding import Binding
from stencilgen.compiler.codegen.loop_ir import (
    FALSE,
    INFERRED,
    ONE,
    TRUE,
    ZERO,
    Barrier,
    BodyBuilder,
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
    Prefetch,
    Procedure,
    Variable,
    Write,
    apply,
    infix,
    intrinsic,
)
from stencilgen.compiler.codegen.lowering import bounds
from stencilgen.compiler.codegen.lowering.barriers import find_barriers
from stencilgen.compiler.codegen.lowering.bounds import POINT, SIZES, STEP, TILE_START, TILE_STOP
from stencilgen.compiler.codegen.lowering.branches import restore_branches
from stencilgen.compiler.codegen.lowering.gpu_memory import (
    SHARED_MEMORY,
    ThreadMemory,
    declare_private,
    lay_out_buffers,
    newest_levels,
)
from stencilgen.compiler.codegen.lowering.parameters import Parameters
from stencilgen.compiler.codegen.lowering.points import PointLowering
from stencilgen.compiler.schedule.batches import Batch, find_batches, find_held
from stencilgen.compiler.schedule.kernel import GpuSchedule, Kernel, Loop, Place, Stage, Sweep, loops_of
from stencilgen.ir.nodes import Access, I, J, K, Order, source_name
from stencilgen.ir.traversal import uses
from stencilgen.ir.types import DType, Op

_BLOCK, _BLOCKS, _THREAD = (Variable(name, type="int") for name in ("worker", "workers", "thread"))
_TILE = Variable("tile", type="unsigned")
_TILE_COUNTS = tuple(Variable(f"tiles_{axis}", type="unsigned") for axis in "ijk")
_LANE = Variable("lane")
"""The thread's number among those that share a column."""
_CHUNK, _IN_CHUNK = Variable("chunk"), Variable("u", type="int")
"""The lowest of the steps that run together, and the place of the current one among them."""
_OWN, _FIRST_OWN = Variable("own", type="int"), Variable("first_own")
"""If a thread has several columns, the number of the current one, and where the first lies."""
_Preloaded = dict[int, dict[Access, LoopExpr]]
"""For the loops of a sweep, by number, the reads whose values are in registers."""


def lower_for_gpu(kernel: Kernel, schedule: GpuSchedule, binding: Binding) -> Procedure:
    return _GpuLowering(kernel, schedule, binding).procedure()


def _rolled(counter: Variable, ends: bounds.Ends, step: LoopExpr) -> ForLoop:
    """A loop that stays one. Its trip count, a maximum, could be miscompiled: see `sg::ordered`."""
    return bounds.counting(counter, ends, step, unrolls=False)


def _unrolled(count: int, is_backward: bool = False) -> ForLoop:
    counting = bounds.counting_down if is_backward else bounds.counting
    return counting(_IN_CHUNK, (ZERO, Constant(count)), unrolls=True)


class _GpuLowering:
    def __init__(self, kernel: Kernel, schedule: GpuSchedule, binding: Binding) -> None:
        self.kernel = kernel
        self.schedule = schedule
        self.out = BodyBuilder()
        self.parameters = Parameters(kernel, binding, "int64_t" if schedule.is_wide else "int")
        self.names = self.parameters.names
        self.shared_pointers = lay_out_buffers(self.parameters, schedule, binding)
        self.buffers = {buffer.field.name: buffer for buffer in kernel.buffers}
        self.column = _OWN if schedule.columns > 1 else ZERO
        self.memory = ThreadMemory(self.parameters, self.buffers, self.column, {})
        self.private = [buffer for buffer in kernel.buffers if buffer.place is Place.PRIVATE]
        self.registers = frozenset(field.name for field in kernel.registers)
        fields = [each.field for each in kernel.operands] + [each.field for each in kernel.buffers]
        self.has_levels = {field.name for field in fields if K in field.axes}
        self._flags: dict[LoopExpr, LoopExpr] = {}

    def procedure(self) -> Procedure:
        PointLowering(self.parameters, self.memory, self.out).define_invariants()
        self.out.add(*self.shared_pointers)
        self._tiles()
        return self.parameters.procedure(self.out.statements, (SHARED_MEMORY, _BLOCK, _BLOCKS, _THREAD))

    def _tiles(self) -> None:
        """Runs the block's tile, or each of them in turn."""
        out, schedule = self.out, self.schedule
        for axis, most in enumerate(schedule.most_tiles):
            count = self._all_tiles(axis)
            out.define(_TILE_COUNTS[axis], bounds.least(count, Constant(most)) if most else count)
        own_tile = IfElse(TRUE, given=(Define(_TILE, _BLOCK),))
        each_tile = _rolled(_TILE, (_BLOCK, math.prod(_TILE_COUNTS, start=ONE)), _BLOCKS)
        with out.inside(each_tile if schedule.most_blocks else own_tile):
            # Blocks that share halos should run at about the same time, so K counts slowest.
            order = schedule.order if schedule.levels and schedule.threads[K] > 1 else schedule.buffer_order
            tile: LoopExpr = _TILE
            thread: LoopExpr = Convert(_THREAD, type="unsigned")
            for axis in reversed(order):
                self._position(axis, tile, thread)
                tile //= _TILE_COUNTS[axis]
                thread //= schedule.threads[axis]
            self._column()

    def _all_tiles(self, axis: int) -> LoopExpr:
        span = self.schedule.spans[axis]
        return (SIZES[axis] + (span - 1)) // span if span else ONE

    def _position(self, axis: int, tile: LoopExpr, thread: LoopExpr) -> None:
        """Defines the tile's bounds along an axis, and the thread's point. Along K they are the thread's."""
        out, schedule = self.out, self.schedule
        span, threads = schedule.spans[axis], schedule.threads[axis]
        in_block = Convert(thread % threads) if threads > 1 else ZERO
        start: LoopExpr = ZERO
        stop: LoopExpr = SIZES[axis]
        if span:
            own_span = span if axis != K else schedule.levels or span
            start = self._tile_number(axis, tile) * span + (in_block * own_span if axis == K else 0)
            stop = bounds.least(TILE_START[axis] + own_span, stop)
        out.define(TILE_START[axis], start)
        out.define(TILE_STOP[axis], stop)
        if axis == K and schedule.splits_columns:
            out.define(_LANE, in_block)
        if axis == schedule.slow and schedule.columns > 1:
            out.define(_FIRST_OWN, TILE_START[axis] + in_block * schedule.columns + schedule.low[axis])
        elif axis != K and schedule.owns_column:
            out.define(POINT[axis], TILE_START[axis] + in_block + schedule.low[axis])

    def _tile_number(self, axis: int, tile: LoopExpr) -> LoopExpr:
        number = Convert(tile % _TILE_COUNTS[axis])
        if not self.schedule.most_tiles[axis]:
            return number
        without_block = self._all_tiles(axis) - Convert(_TILE_COUNTS[axis])  # the tiles between the edges
        is_at_start = number < self.schedule.edge_tiles[axis][0]
        return number + apply(Op.SELECT, is_at_start, ZERO, without_block)

    @contextlib.contextmanager
    def _each_column(self) -> Iterator[None]:
        """What is added meanwhile runs for each of the thread's columns."""
        if self.schedule.columns == 1:
            yield
            return
        with self.out.inside(bounds.counting(_OWN, (ZERO, Constant(self.schedule.columns)), unrolls=True)):
            self.out.define(POINT[self.schedule.slow], _FIRST_OWN + _OWN)
            yield

    def _define_for_columns(self, variable: Variable, value: LoopExpr) -> LoopExpr:
        """Keeps a value for each of the thread's columns. Returns that of the current one."""
        if self.schedule.columns == 1:
            return self.out.define(variable, value)
        self.out.add(Declare(variable, count=self.schedule.columns))
        element = Element(variable, _OWN, type=variable.type)
        with self._each_column():
            self.out.add(Write(element, value))
        return element

    def _column(self) -> None:
        out, schedule, sweeps = self.out, self.schedule, self.kernel.sweeps
        shares_data = self._shares_data()
        if schedule.owns_column:
            flags = dict.fromkeys(self._has_work(sweep, loop) for sweep, _, loop in loops_of(sweeps))
            if not shares_data:
                is_idle = apply(Op.NOT, self._in_any_column(functools.reduce(operator.or_, flags)))
                out.add(IfElse(is_idle, body=(Jump("continue" if schedule.most_blocks else "return"),)))
        out.add(*(declare_private(self.parameters, buffer, schedule.columns) for buffer in self.private))
        for number, sweep in enumerate(sweeps):
            self._sweep(sweep, schedule.unrolls[number] if schedule.unrolls else 0)
            if shares_data and (schedule.most_blocks or number < len(sweeps) - 1):
                out.add(Barrier())

    def _in_any_column(self, test: LoopExpr) -> LoopExpr:
        if self.schedule.columns == 1:
            return test
        found = Variable(self.names.fresh("has_work"), type=DType.BOOL)
        self.out.add(Declare(found, FALSE))
        with self._each_column():
            self.out.add(Write(found, found | test))
        return found

    def _shares_data(self) -> bool:
        """Whether a thread may read what another of its block has written."""
        if not self.schedule.owns_column or self.schedule.splits_columns:
            return True
        accesses = (use.access for _, _, loop in loops_of(self.kernel.sweeps) for use in uses(loop.body))
        return any(access.is_sideways and access.name in self.buffers for access in accesses)

    def _has_work(self, sweep: Sweep, loop: Loop) -> LoopExpr:
        """The flag that says whether the current column is one of a loop's. Its first use defines it."""
        tests = [bounds.within(POINT[axis], bounds.loop_columns(loop, axis)) for axis in (I, J)]
        if self.schedule.splits_columns and sweep.order is not Order.PARALLEL:
            tests.append(infix("==", _LANE, 0))
        test = bounds.all_of(tests)
        if test not in self._flags:
            flag = Variable(self.names.fresh("is_inside"), type=DType.BOOL)
            self._flags[test] = self._define_for_columns(flag, test)
        return self._flags[test]

    def _sweep(self, sweep: Sweep, unroll: int) -> None:
        """Runs the steps in chunks of `unroll`, whose operands are loaded first, or else one by one."""
        out, schedule = self.out, self.schedule
        steps = bounds.sweep_steps(sweep)
        preloaded: _Preloaded = {}
        if schedule.owns_column and schedule.levels != 1:
            for batch in find_held(self.kernel, sweep):
                self._hold(sweep, batch, preloaded)
        if schedule.splits_columns and sweep.order is Order.PARALLEL:
            with out.inside(_rolled(_CHUNK, steps, Constant(schedule.threads[K]))):
                out.define(STEP, _CHUNK + _LANE)
                self._step(sweep, preloaded)
            return
        batches = find_batches(sweep, self._columns_in_memory()) if unroll else []
        planned = [(batch, self._define_levels(batch)) for batch in batches]
        count, is_backward = max(unroll, 1), sweep.order is Order.BACKWARD
        rising = _rolled(_CHUNK, steps, Constant(count))
        falling = bounds.counting_down(_CHUNK, steps, count, unrolls=False)
        with out.inside(falling if is_backward else rising):
            fetched: set[str] = set()
            for batch, levels in sorted(planned, key=lambda pair: pair[0].sample.is_sideways):
                is_needed = self._has_work(sweep, batch.loop) & Intrinsic("has", (POINT[K],), levels)
                self._load(batch, is_needed, count, preloaded)
                if schedule.prefetch and batch.sample.name not in fetched:
                    fetched.add(batch.sample.name)
                    self._prefetch(batch, is_needed, count, sweep.order)
            with out.inside(_unrolled(count, is_backward)):
                out.define(STEP, _CHUNK + _IN_CHUNK)
                self._step(sweep, preloaded)

    def _columns_in_memory(self) -> set[str]:
        names = {operand.field.name for operand in self.kernel.operands}
        for name, buffer in self.buffers.items():
            if buffer.place is Place.MEMORY and not buffer.extents[K].is_ring:
                names.add(name)
        return names & self.has_levels

    def _define_levels(self, batch: Batch) -> Variable:
        """The levels that a batch reads. Outside them its array may have no memory."""
        levels = intrinsic("Levels<Index>")
        for ends, offset in dict.fromkeys(
            (bounds.stage_levels(x.stage), x.access.offset[K]) for x in batch.loads
        ):
            levels = Intrinsic("with", (*ends, Constant(offset)), levels)
        return self.out.define(Variable(self._name_for(batch, "levels"), type=INFERRED), levels)

    def _hold(self, sweep: Sweep, batch: Batch, preloaded: _Preloaded) -> None:
        """Loads, once for the sweep, a value that is the same on every level."""
        is_needed = self._has_work(sweep, batch.loop) & Intrinsic("any", (), self._define_levels(batch))
        held = Variable(self._name_for(batch, "held"), type=batch.sample.dtype)
        value = self._define_for_columns(held, self._read_if(is_needed, batch))
        for load in batch.loads:
            preloaded.setdefault(load.loop_number, {})[load.access] = value

    def _load(self, batch: Batch, is_needed: LoopExpr, count: int, preloaded: _Preloaded) -> None:
        """Loads all the levels that a chunk of steps reads, so that the loads are in flight together."""
        values = Variable(self._name_for(batch, "ahead"), type=batch.sample.dtype)
        size = count + batch.spread
        place = self.column * size + _IN_CHUNK
        self.out.add(Declare(values, count=size * self.schedule.columns))
        with self._each_column(), self.out.inside(_unrolled(size)):
            self.out.define(POINT[K], _CHUNK + _IN_CHUNK + batch.lowest)
            self.out.add(Write(Element(values, place), self._read_if(is_needed, batch)))
        for load in batch.loads:
            value = Element(values, place + (load.level - batch.lowest), type=values.type)
            preloaded.setdefault(load.loop_number, {})[load.access] = value

    def _prefetch(self, batch: Batch, is_needed: LoopExpr, count: int, direction: int) -> None:
        ahead = max(self.schedule.prefetch, count)  # nearer levels are being loaded already
        level = Define(POINT[K], _CHUNK + _IN_CHUNK + (batch.lowest + ahead * direction))
        with self._each_column(), self.out.inside(_unrolled(count)):
            fetch = Prefetch(self.memory.element(batch.sample, {}))
            self.out.add(IfElse(is_needed, given=(level,), body=(fetch,)))

    def _read_if(self, is_needed: LoopExpr, batch: Batch) -> LoopExpr:
        element = self.memory.element(batch.sample, {})
        return apply(Op.SELECT, is_needed, element, Convert(ZERO, type=element.type))

    def _name_for(self, batch: Batch, role: str) -> str:
        return self.names.fresh(f"{source_name(batch.sample.name)}_{role}")

    def _step(self, sweep: Sweep, preloaded: _Preloaded) -> None:
        barriers, newest = find_barriers(sweep, self.has_levels), newest_levels(sweep)
        for number, (_, stage, loop) in enumerate(loops_of((sweep,))):
            if number in barriers or not self.schedule.owns_column:
                self.out.add(Barrier())
            memory = replace(self.memory, newest=newest, direction=sweep.order, shift=stage.shift)
            point = PointLowering(
                self.parameters, memory, self.out, self.registers, self.kernel.strict, preloaded.get(number)
            )
            self._loop(sweep, stage, loop, point)
        for buffer in self.private:
            if buffer.field.name in newest and buffer.extents[K].size.offset > 1:
                level_size = math.prod(buffer.field.data_dims) * self.schedule.columns
                self.out.add(intrinsic(f"age<{level_size}>", self.parameters.array(buffer.field.name)))

    def _loop(self, sweep: Sweep, stage: Stage, loop: Loop, point: PointLowering) -> None:
        out, body = self.out, restore_branches(loop.body, self.registers)
        if self.schedule.owns_column:
            has_work = self._has_work(sweep, loop)
            with self._each_column(), out.inside(bounds.if_stage_runs(stage, has_work)):
                point.loop_body(body)
            return
        (i_start, i_stop), (j_start, j_stop) = (bounds.loop_columns(loop, axis) for axis in (I, J))
        along, across = map(Constant, self.schedule.threads[:K])
        rows = _rolled(POINT[J], (j_start + _THREAD // along, j_stop), across)
        columns = _rolled(POINT[I], (i_start + _THREAD % along, i_stop), along)
        with out.inside(bounds.if_stage_runs(stage)), out.inside(rows), out.inside(columns):
            point.loop_body(body)
