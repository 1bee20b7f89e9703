"""Program slicing: which steps, and which earlier values, some later values depend on."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.compiler.analysis.usage import find_usage, make_run
from stencilgen.derivatives.programs.ruled_calls import all_steps
from stencilgen.derivatives.programs.writing import with_stencil
from stencilgen.errors import DerivativeError
from stencilgen.ir import views
from stencilgen.ir.boxes import NO_HALO, Box, box_hull, covers, outside
from stencilgen.ir.launches import effects, variables_read, variables_set
from stencilgen.ir.nodes import ALL_LEVELS, Assign, Block, I, J, K, Order, Scalar
from stencilgen.ir.program import (
    Branch,
    BufferPart,
    Callback,
    Leave,
    ProgramBuffer,
    Repeat,
    Routine,
    Run,
    Step,
    Swap,
)
from stencilgen.ir.traversal import Temporaries, map_statements, renamed
from stencilgen.programs.planning.liveness import differing_parts, step_back_over

_MOST_BOXES = 16


@dataclass
class Data:
    """A set of array elements and variables, which errs on the side of holding more."""

    buffers: Sequence[ProgramBuffer]
    boxes: dict[int, tuple[Box, ...]] = field(default_factory=dict)
    variables: set[Scalar] = field(default_factory=set)

    def copy(self) -> "Data":
        return Data(self.buffers, dict(self.boxes), set(self.variables))

    def parts(self) -> list[BufferPart]:
        return [BufferPart(slot, box) for slot, boxes in self.boxes.items() for box in boxes]

    def slots(self) -> set[int]:
        return {slot for slot, boxes in self.boxes.items() if boxes}

    def whole(self, slot: int) -> BufferPart:
        return BufferPart(slot, tuple(map(range, self.buffers[slot].shape)))

    def meets(self, parts: Iterable[BufferPart]) -> bool:
        for part in parts:
            memory = self.buffers[part.slot].memory
            sharers = [slot for slot in self.boxes if self.buffers[slot].memory == memory]
            others = (BufferPart(slot, box) for slot in sharers for box in self.boxes[slot])
            if any(overlap(self.buffers, part, other) for other in others):
                return True
        return False

    def add(self, parts: Iterable[BufferPart] = (), variables: Iterable[Scalar] = ()) -> bool:
        """Adds to the set, and says whether it has grown."""
        count, has_grown = len(self.variables), False
        self.variables.update(variables)
        for slot, box in parts:
            known = self.boxes.get(slot, ())
            if box not in known and all(box) and not any(covers(other, box) for other in known):
                known = (*(other for other in known if not covers(box, other)), box)
                self.boxes[slot] = known if len(known) <= _MOST_BOXES else (box_hull(known),)
                has_grown = True
        return has_grown or len(self.variables) > count

    def join(self, other: "Data") -> bool:
        return self.add(differing_parts(other.boxes, self.boxes), other.variables)

    def remove(self, parts: Iterable[BufferPart]) -> None:
        for slot, box in parts:
            if len(rest := outside(self.boxes.get(slot, ()), [box])) <= _MOST_BOXES:
                self.boxes[slot] = rest

    def add_changes(self, body: Iterable[Step]) -> None:
        """Adds all that the steps may change. A swap changes what its slots hold."""
        for step in all_steps(body):
            moved = [self.whole(slot) for slot, _ in step.moves] if isinstance(step, Swap) else ()
            self.add([*effects(step).writes, *moved], variables_set(step))


def sliced(body: Sequence[Step], needed: Data) -> tuple[Step, ...]:
    """The steps on which the `needed` data depend. These then become what is needed before them."""
    return _Slicer(keeps_all=False).body(body, needed, None)


@dataclass(frozen=True)
class _Slicer:
    keeps_all: bool

    def body(self, body: Sequence[Step], needed: Data, after_loop: Data | None) -> tuple[Step, ...]:
        kept = [new for step in reversed(body) if (new := self._step(step, needed, after_loop))]
        return tuple(reversed(kept))

    def _step(self, step: Step, needed: Data, after_loop: Data | None) -> Step | None:
        if isinstance(step, Leave):
            assert after_loop is not None
            needed.boxes, needed.variables = dict(after_loop.boxes), set(after_loop.variables)
        elif isinstance(step, Branch):
            other = needed.copy()
            then, otherwise = (
                self.body(step.then, needed, after_loop),
                self.body(step.otherwise, other, after_loop),
            )
            needed.join(other)
            if not (then or otherwise):
                return None
            step = replace(step, then=then, otherwise=otherwise)
        elif not (self.keeps_all or _changes(step, needed)):
            return None
        elif isinstance(step, Swap):
            step_back_over(step, needed.boxes)
        elif isinstance(step, Repeat):
            step = self._loop(step, needed)
        elif type(step) is Callback and not self.keeps_all:
            raise DerivativeError(
                f"the callback `{step.name}` would have to run again, as a derivative needs what it writes",
                step.span,
                "If that does no harm, say so with `stencilgen.differentiable`. Or call it outside the loop.",
            )
        else:
            step = _without_unneeded(step, needed) if isinstance(step, Run) and not self.keeps_all else step
            needed.remove(effects(step).fills)
            needed.variables -= variables_set(step)
        needed.add(effects(step).reads, variables_read(step))
        return step

    def _loop(self, loop: Repeat, needed: Data) -> Repeat:
        after = needed.copy()
        while True:
            body = self.body(loop.body, before := needed.copy(), after)
            if not needed.join(before):
                return replace(loop, body=body)


def _without_unneeded(run: Run, needed: Data) -> Run:
    """A call that keeps to itself the outputs that are not needed, so that their old values need no copy."""
    usage, routine = find_usage(run.routine, run.domain).fields, run.routine
    for operand in (each for each in run.operands if each.writes):
        used, field = usage[operand.field.name], operand.field
        is_pointwise = used.reach == NO_HALO and not used.is_vertical and field.axes == (I, J, K)
        is_whole = used.touched == tuple((0, size) for size in run.domain) and not field.data_dims
        if is_pointwise and is_whole and not needed.meets([views.part_of(operand.view)]):
            routine = with_output_as_temporary(routine, field.name, operand.reads is not None)
    if routine is run.routine:
        return run
    kept = (each for each in run.operands if each.field.name in routine.stencil.arguments())
    arrays = {each.field.name: (each.view, each.origin) for each in kept}
    return make_run(routine, run.domain, arrays, dict(run.scalars), run.span)


@functools.lru_cache(maxsize=1024)
def with_output_as_temporary(routine: Routine, name: str, is_read: bool) -> Routine:
    """r = r - a; s = r * r  ->  r#1 = r; r#1 = r#1 - a; s = r#1 * r#1"""
    stencil, temporaries = routine.stencil, Temporaries(routine.stencil.temporaries)
    copy = temporaries.new(name, stencil.arguments()[name].dtype, stencil.span)
    stencil = map_statements(stencil, lambda stmt: renamed(stmt, {name: copy.name}))
    if is_read:
        start = Block(Order.PARALLEL, ALL_LEVELS, (Assign(copy, replace(copy, name=name)),))
        stencil = replace(stencil, blocks=(start, *stencil.blocks))
    else:
        stencil = replace(stencil, parameters=tuple(p for p in stencil.parameters if p.name != name))
    return with_stencil(routine, replace(stencil, temporaries=temporaries.declared()))


def _changes(step: Step, data: Data) -> bool:
    changes = Data(data.buffers)
    changes.add_changes([step])
    return bool(changes.variables & data.variables) or data.meets(changes.parts())


def inputs_of(body: Sequence[Step], buffers: Sequence[ProgramBuffer]) -> Data:
    """What some steps may read of the values from before them."""
    needed = Data(buffers)
    _Slicer(keeps_all=True).body(body, needed, None)
    return needed
