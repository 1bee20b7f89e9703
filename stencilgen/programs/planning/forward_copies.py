from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from stencilgen.compiler.analysis.buffer_overlap import any_overlap
from stencilgen.compiler.analysis.usage import find_usage, make_run
from stencilgen.ir import views
from stencilgen.ir.boxes import NO_HALO, covers
from stencilgen.ir.elementwise import RESULT, assignment
from stencilgen.ir.launches import effects, variables_set
from stencilgen.ir.nodes import Bound, Field, I, J, K, Range, Scalar
from stencilgen.ir.program import (
    BufferPart,
    Control,
    Copy,
    Dim,
    ProgramBuffer,
    ProgramIR,
    Run,
    RunOperand,
    Step,
    View,
    map_bodies,
    steps,
)

_MOST_REMEMBERED = 32


def forward_copies(program: ProgramIR, keeps_updates: bool = False) -> ProgramIR:
    """b[...] = a; f(src=b); g(inout=b)  ->  b[...] = a; f(src=a); b = a on the domain; g(inout=b)

    What is left of the copy is then mostly dead, and the new step fuses with the stencil after it. With
    `keeps_updates`, a copy into a part of an array is left alone if a call reads across its edge.
    """
    runs = [step for step in steps(program.body) if isinstance(step, Run)] if keeps_updates else []
    parts: dict[int, set[BufferPart]] = {}
    for part in (part for run in runs for part in effects(run).reads):
        parts.setdefault(part.slot, set()).add(part)
    return replace(program, body=_Forwarder(program.buffers, parts).body(program.body))


def _is_used_up(copy: Copy, operand: RunOperand) -> bool:
    """Whether it is a fill that a call overwrites or reads whole. Others would be left for the next call."""
    is_whole = views.part_of(operand.view) == views.part_of(copy.target)
    return not isinstance(copy.source, View) and (is_whole or operand.writes is not None)


class _Forwarder:
    def __init__(self, buffers: Sequence[ProgramBuffer], parts_read: Mapping[int, set[BufferPart]]) -> None:
        self.buffers, self.parts_read = buffers, parts_read
        self.copies: list[Copy] = []
        """Those whose target still equals their source."""

    def body(self, body: Sequence[Step]) -> tuple[Step, ...]:
        result: list[Step] = []
        self.copies = []
        for step in body:
            step = map_bodies(step, self.body)
            result += self._run(step) if isinstance(step, Run) and self.copies else [step]
            self._pass(step)
        return tuple(result)

    def _pass(self, step: Step) -> None:
        """Forgets the copies that a step outdates, and remembers the step if it is one."""
        writes, changed = effects(step).writes, variables_set(step)
        self.copies = [
            copy
            for copy in ([] if isinstance(step, Control) else self.copies[-_MOST_REMEMBERED:])
            if copy.source not in changed
            if not any_overlap(self.buffers, writes, sum(effects(copy)[:2], ()))
        ]
        if isinstance(step, Copy) and not self._is_read_across(step):
            self.copies.append(step)

    def _is_read_across(self, copy: Copy) -> bool:
        target = views.part_of(copy.target)
        wider = (each for each in self.parts_read.get(target.slot, ()) if not covers(target.box, each.box))
        return isinstance(copy.source, View) and any_overlap(self.buffers, wider, [target])

    def _run(self, run: Run) -> Iterator[Step]:
        writes, arrays = [views.part_of(operand.view) for operand in run.operands if operand.writes], {}
        for operand in run.operands:
            view, touched = operand.view, views.part_of(operand.view)
            held = (c for c in reversed(self.copies) if operand.reads and c.target.slot == view.slot)
            copy = next((c for c in held if covers(views.part_of(c.target).box, touched.box)), None)
            source = self._through(copy, view) if copy and isinstance(copy.source, View) else None
            if (
                source
                and not operand.writes
                and not any_overlap(self.buffers, [views.part_of(source)], writes)
            ):
                view = source
            elif copy and (source or _is_used_up(copy, operand)):
                yield from self._on_domain(run, operand, copy, source)
            arrays[operand.field.name] = (view, operand.origin)
        yield make_run(run.routine, run.domain, arrays, dict(run.scalars), run.span)

    def _through(self, copy: Copy, view: View) -> View | None:
        """The elements that `view` was copied from, if they are laid out in the same way."""
        assert isinstance(copy.source, View)
        along = {
            copied.axis: Dim((dim.start - copied.start) // copied.step, dim.step // copied.step, dim.axis)
            for copied, dim in zip(copy.target.dims, view.dims, strict=True)
            if copied.axis is not None
        }
        dims = tuple(
            Dim(dim.start + at.start * dim.step, at.step * dim.step, at.axis)
            if dim.axis is not None and (at := along.get(dim.axis))
            else Dim(dim.start)
            for dim in copy.source.dims
        )
        source = View(copy.source.slot, dims, view.shape)
        old, new = (views.strides_of(each, self.buffers[each.slot]) for each in (view, source))
        pairs = ((a, b) for a, b, size in zip(old, new, view.shape, strict=True) if a or b or size > 1)
        is_alike = all((a == 1) == (b == 1) and (a > 0) == (b > 0) and b for a, b in pairs)
        return source if is_alike else None

    def _on_domain(self, run: Run, operand: RunOperand, copy: Copy, source: View | None) -> Iterator[Run]:
        """The copy as a stencil on the call's domain, if that covers all that the call uses of it."""
        field, usage = operand.field, find_usage(run.routine, run.domain).fields[operand.field.name]
        levels = max(usage.touched[K][0], 0), min(usage.touched[K][1], run.domain[K])
        is_plain = field.axes == (I, J, K) and not field.data_dims and not usage.is_clamped
        is_whole = usage.touched[:K] == ((0, run.domain[I]), (0, run.domain[J])) and levels[0] < levels[1]
        if not (is_plain and is_whole and usage.reach == NO_HALO):
            return
        interval = Range(Bound(levels[0]), Bound(levels[1] - run.domain[K], from_end=True))
        name, arrays = f"{field.name}_before", {RESULT: (operand.view, operand.origin)}
        if isinstance(copy.source, View):
            assert source is not None
            routine = assignment(Field(name, field.dtype), field.dtype, interval)
            yield make_run(routine, run.domain, {name: (source, operand.origin)} | arrays, {}, copy.span)
        else:
            routine = assignment(Scalar(name, field.dtype), field.dtype, interval)
            yield make_run(routine, run.domain, arrays, {name: copy.source}, copy.span)
