from collections.abc import Sequence
from dataclasses import replace

from stencilgen.ir import views
from stencilgen.ir.boxes import Box, outside, volume, without
from stencilgen.ir.launches import effects, variables_read
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import (
    Branch,
    Callback,
    Combine,
    Compute,
    Copy,
    Exchange,
    LibraryCall,
    ProgramIR,
    Reduce,
    Repeat,
    Step,
    View,
    map_bodies,
    steps,
)
from stencilgen.programs.planning.liveness import Live, rewrite_backward

_MOST_PIECES = 8
_FEWEST_ELEMENTS = 256


def remove_dead_work(program: ProgramIR) -> ProgramIR:
    """t[...] = a; t[1:-1] = b; s = c.sum()  ->  t[:1] = a[:1]; t[-1:] = a[-1:]; t[1:-1] = b"""
    return _remove_dead_variables(rewrite_backward(_remove_dead_variables(program), _live_steps))


def _live_steps(straight: Sequence[Step], live: Live) -> Sequence[Step]:
    kept: list[Step] = []
    for step in reversed(straight):
        # Other ranks wait for an exchange, whatever this one reads.
        is_kept = isinstance(step, Compute | Reduce | Combine | Exchange | Callback)
        is_kept |= isinstance(step, LibraryCall) and step.succeeded is not None
        if is_kept or any(map(live.meeting, effects(step).writes)):
            for piece in _trimmed(step, live) if isinstance(step, Copy) else [step]:
                live.step_back(piece)
                kept.append(piece)
    return kept[::-1]


def _trimmed(copy: Copy, live: Live) -> list[Step]:
    """The copy without its largest dead box, if that saves half of it."""
    target = views.part_of(copy.target)
    needed = live.meeting(target)
    if volume(target.box) < _FEWEST_ELEMENTS or any(part.slot != target.slot for part in needed):
        return [copy]
    # Where steps interleave, a piece is left whole though some of it is needed.
    unneeded = outside([target.box], (part.box for part in needed))
    dead = [box for box in unneeded if not live.meeting(target._replace(box=box))]
    pieces = without(target.box, max(dead, key=volume)) if dead else [target.box]
    if len(pieces) > _MOST_PIECES or 2 * sum(map(volume, pieces)) > volume(target.box):
        return [copy]
    return [_restricted(copy, box) for box in pieces if live.meeting(target._replace(box=box))]


def _restricted(copy: Copy, box: Box) -> Copy:
    chosen = views.selection_within(copy.target, box)
    assert chosen is not None
    source = views.select(copy.source, chosen) if isinstance(copy.source, View) else copy.source
    return replace(copy, target=views.select(copy.target, chosen), source=source)


def _remove_dead_variables(program: ProgramIR) -> ProgramIR:
    sources: dict[Scalar, set[Scalar]] = {}
    pending = list(program.outputs)
    for step in steps(program.body):
        if isinstance(step, Compute):
            sources.setdefault(step.result, set()).update(variables_read(step))
        else:
            pending += variables_read(step)
            pending += step.pause.variables if isinstance(step, Repeat) and step.pause else ()
    needed: set[Scalar] = set()
    while pending:
        if (variable := pending.pop()) not in needed:
            needed.add(variable)
            pending += sources.get(variable, ())

    def clean(body: tuple[Step, ...]) -> tuple[Step, ...]:
        kept = []
        for step in body:
            step = map_bodies(step, clean)
            if isinstance(step, Branch):
                is_needed = bool(step.then or step.otherwise)
            elif isinstance(step, Repeat):
                is_needed = bool(step.body or (step.pause and program.is_share))  # ranks pause together
            else:
                is_needed = not isinstance(step, Compute | Reduce) or step.result in needed
            kept += [step] * is_needed
        return tuple(kept)

    inputs = tuple(variable for variable in program.inputs if variable in needed)
    return replace(program, inputs=inputs, body=clean(program.body))
