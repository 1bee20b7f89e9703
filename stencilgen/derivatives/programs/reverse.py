"""Reverse mode for a program: a *forward sweep* that saves what will be needed, and a *backward sweep*.

A value is saved only if an adjoint reads it and a later step overwrites it. The backward sweep changes
only shadows and its own copies, so the program's effects happen once. A loop is reversed a trip at a time:
the trip's state comes from a checkpoint, and the trip is swept forward and backward like a small program.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.derivatives import rules
from stencilgen.derivatives.programs import library_rules, points
from stencilgen.derivatives.programs.adjoint_runs import RunTransposer
from stencilgen.derivatives.programs.budget import Budget
from stencilgen.derivatives.programs.checkpoints import Checkpoints, WorkingCopy, parts_to_keep
from stencilgen.derivatives.programs.reductions import at_extremes, count_ties, masked
from stencilgen.derivatives.programs.renaming import renamed
from stencilgen.derivatives.programs.ruled_calls import RuledCall, all_steps
from stencilgen.derivatives.programs.shadows import Shadows, refusal
from stencilgen.derivatives.programs.slicing import Data, sliced
from stencilgen.derivatives.programs.trips import without_leaving
from stencilgen.derivatives.programs.updates import find_passing, joined_adjoint
from stencilgen.derivatives.programs.writing import StepWriter
from stencilgen.errors import DerivativeError
from stencilgen.ir import views
from stencilgen.ir.boxes import volume
from stencilgen.ir.launches import slots_used
from stencilgen.ir.nodes import Call, Literal, Scalar
from stencilgen.ir.program import (
    Atom,
    Branch,
    Collect,
    Compute,
    Copy,
    LibraryCall,
    Reduce,
    Repeat,
    Run,
    Step,
    Swap,
    View,
    steps,
)
from stencilgen.ir.types import Op
from stencilgen.programs.capture.numbers.terms import Term


class Sweeps(NamedTuple):
    forward: tuple[Step, ...]
    backward: tuple[Step, ...]


def reverse(body: Sequence[Step], shadows: Shadows, changed_later: Data, budget: Budget) -> Sweeps:
    """The two sweeps of some steps. Between them, the data in `changed_later` may be overwritten.

    The checkpoints of all loops together take at most the `budget`.
    """
    loops = sum(isinstance(step, Repeat) and shadows.are_changed_by(step) for step in steps(body))
    reverser = _Reverser(shadows, find_passing(body, shadows), budget.share(loops), changed_later, None)
    forward, backward = reverser.sweeps(body)
    # A loop's first checkpoint may take variables that only its trips set.
    writer, looped = StepWriter(shadows.allocator), Data(changed_later.buffers)
    looped.add_changes(step for step in steps(body) if isinstance(step, Repeat))
    for variable in sorted(looped.variables, key=lambda each: each.name):
        writer.set(variable, 0)
    return Sweeps((*writer.steps, *forward), backward)


@dataclass
class _Reverser:
    """Goes through steps from the last to the first. `changed` has what the later ones overwrite.

    In a trip that is run again, only the steps that compute `needed` data are kept.
    """

    shadows: Shadows
    passing: set[int]
    budget: Budget
    changed: Data
    needed: Data | None
    copies: dict[View, View] = field(default_factory=dict)
    """The views that a later step saves, and that do not change until then."""

    def sweeps(self, body: Sequence[Step]) -> Sweeps:
        parts = [self._step(step) for step in reversed(body)]
        forward = (step for part in reversed(parts) for step in part.forward)
        adjoints: list[Sequence[Step]] = [part.backward for part in parts]
        for place, (copy, run) in enumerate(itertools.pairwise(reversed(body))):
            if joined := joined_adjoint(run, copy, adjoints[place + 1], self.passing, self.shadows):
                adjoints[place : place + 2] = (), joined
        return Sweeps(tuple(forward), tuple(itertools.chain(*adjoints)))

    def _writer(self, step: Step) -> StepWriter:
        return StepWriter(self.shadows.allocator, step.span)

    def _kept(self, body: Sequence[Step]) -> tuple[Step, ...]:
        """Passes backward over steps of the forward sweep, and gives those that it needs."""
        kept = tuple(body) if self.needed is None else sliced(body, self.needed)
        (changes := Data(self.changed.buffers)).add_changes(kept)
        self.changed.join(changes)
        self.copies = {
            view: copy for view, copy in self.copies.items() if not changes.meets([views.part_of(view)])
        }
        return kept

    def _saved_view(self, view: View, saves: StepWriter) -> View:
        """A view that will hold, in the backward sweep, what this one holds now."""
        part = views.part_of(view)
        if self.needed:
            self.needed.add([part])
        if not self.changed.meets([part]):
            return view
        if view not in self.copies:
            once = _without_repeats(view)
            saves.copy(saved := saves.allocator.like(once, "{}_saved"), once)
            self.copies[view] = views.broadcast(saved, view.shape)
        return self.copies[view]

    def _saved_atom(self, atom: Atom, saves: StepWriter) -> Atom:
        return atom if isinstance(atom, Literal) else self._saved_variable(atom, saves)

    def _saved_variable(self, atom: Scalar, saves: StepWriter) -> Scalar:
        if self.needed:
            self.needed.add(variables=[atom])
        return saves.variable(f"{atom.name}_saved", atom) if atom in self.changed.variables else atom

    def _step(self, step: Step) -> Sweeps:
        if not self.shadows.are_changed_by(step):
            return Sweeps(self._kept([step]), ())
        if isinstance(step, Branch):
            return self._branch(step)
        if isinstance(step, Repeat):
            return self._loop(step)
        if isinstance(step, RuledCall):
            return self._ruled_call(step)
        kept, saves, writer = self._kept([step]), self._writer(step), self._writer(step)
        saved_view = functools.partial(self._saved_view, saves=saves)
        saved_atom = functools.cache(functools.partial(self._saved_atom, saves=saves))
        match step:
            case Run() if points.is_scatter(step, writer.allocator):
                points.write_scatter_adjoint(step, self.shadows, writer, saved_view, saved_atom)
            case Collect(target, View() as source):
                changes = self.shadows.view(target)
                if self.shadows.has(source):
                    is_sum = step.op is Op.ADD
                    shares = changes if is_sum else at_extremes(step, saved_view(source), changes, writer)
                    writer.add(self.shadows.view(source), shares)
                writer.clear(_without_repeats(changes))
            case Run():
                RunTransposer(step, self.shadows, writer, saved_view, saved_atom).write()
            case Copy():
                self._copy(step, writer)
            case Compute(_, Call() as value):
                needs_values = value.op not in (Op.ADD, Op.SUB, Op.NEG, Op.CAST)
                self._operation(step, value, writer, saved_atom if needs_values else lambda atom: atom)
            case Compute(result, value):
                self._give(value, self._taken(result, writer), writer)
            case Reduce(result, op, source):
                adjoint = self._taken(result, writer)
                if self.shadows.has(source) and (op is Op.ADD or source.size == 1):
                    self._spread(adjoint, self.shadows.view(source), writer)
                elif self.shadows.has(source):
                    extreme = writer.reduce(op, values := saved_view(source))
                    share = writer.atom(Term(adjoint) / count_ties(writer, values, extreme))
                    shares = writer.allocator.like(values, "{}_shares")
                    writer.store("at_extreme", shares, masked, values, extreme, share)
                    writer.add(self.shadows.view(source), shares)
            case LibraryCall():
                library_rules.write_adjoint(step, self.shadows, writer, saved_view, saved_atom)
            case Swap(moves):
                back = tuple((source, target) for target, source in moves if target in self.shadows.slots)
                writer.emit(*renamed([replace(step, moves=back)], self.shadows.slots, {}))
            case _:
                raise refusal(step, "adjoint")
        return Sweeps((*saves.steps, *kept), tuple(writer.steps))

    def _taken(self, variable: Scalar, writer: StepWriter) -> Scalar:
        """The adjoint of a variable's new value. The value that it has replaced has none."""
        shadow = self.shadows.variables[variable]
        adjoint = writer.variable("adjoint", shadow)
        writer.set(shadow, 0)
        return adjoint

    def _give(self, atom: object, share: Atom, writer: StepWriter) -> None:
        if shadow := self.shadows.variable(atom):
            writer.increase(shadow, share)

    def _spread(self, adjoint: Scalar, target: View, writer: StepWriter) -> None:
        """Adds a number to each element of a view, as often as the view has it."""
        once = _without_repeats(target)
        repeats = target.size // once.size
        writer.add(once, writer.atom(Term(adjoint) * repeats) if repeats > 1 else adjoint)

    def _copy(self, copy: Copy, writer: StepWriter) -> None:
        adjoint = self.shadows.view(copy.target)
        if isinstance(copy.source, View) and self.shadows.has(copy.source):
            writer.add(self.shadows.view(copy.source), adjoint)
        elif self.shadows.has(copy.source):
            self._give(copy.source, writer.reduce(Op.ADD, adjoint), writer)
        writer.clear(adjoint)

    def _operation(
        self, step: Compute, value: Call, writer: StepWriter, saved: Callable[[Any], Atom]
    ) -> None:
        adjoint = self._taken(step.result, writer)
        for place in rules.differentiable_operands(value):
            if self.shadows.variable(value.args[place]):
                again = replace(value, args=tuple(map(saved, value.args)))
                share = rules.adjoint_share(again, again, place, adjoint)
                self._give(value.args[place], writer.atom(share), writer)

    def _ruled_call(self, call: RuledCall) -> Sweeps:
        """A user's rule is given the arguments as the call has left them."""
        if call.rules.adjoint is None:
            raise refusal(call, "adjoint")
        saves, writer = self._writer(call), self._writer(call)
        arrays = [self._saved_view(view, saves) for view in call.arrays]
        numbers = [self._saved_atom(atom, saves) for atom in call.numbers]
        writer.emit(*call.rules.adjoint(arrays, numbers, self.shadows.for_rule(call, writer)))
        return Sweeps((*self._kept([call]), *saves.steps), tuple(writer.steps))

    def _branch(self, branch: Branch) -> Sweeps:
        other = replace(self, changed=self.changed.copy(), needed=self.needed and self.needed.copy())
        other.copies = dict(self.copies)
        then, otherwise = self.sweeps(branch.then), other.sweeps(branch.otherwise)
        self.changed.join(other.changed)
        self.copies = {}  # an arm's own are not made on the other path
        if self.needed and other.needed:
            self.needed.join(other.needed)
        saves = self._writer(branch)
        condition = self._saved_atom(branch.condition, saves)
        forward = replace(branch, then=then.forward, otherwise=otherwise.forward)
        backward = Branch(condition, then.backward, otherwise.backward, span=branch.span)
        return Sweeps((*saves.steps, forward), (backward,))

    def _loop(self, loop: Repeat) -> Sweeps:
        buffers, before = self.changed.buffers, self._writer(loop)
        trip = without_leaving(loop.body, before)
        needed = Data(buffers)
        turn = _Reverser(self.shadows, self.passing, self.budget, Data(buffers), needed).sweeps(trip)
        while True:
            advance = sliced(trip, earlier := needed.copy())
            if not needed.join(earlier):
                break

        # What the trips need is the loop's state as far as they change it, and otherwise constant.
        changes = Data(buffers)
        changes.add_changes(trip)
        _refuse_aliases(loop, changes, needed)
        own = changes.slots()
        moving = {part.slot for part in needed.parts() if changes.meets([part])} & own
        state = Data(buffers, {s: needed.boxes[s] for s in moving}, needed.variables & changes.variables)
        checkpoints = self._checkpoints(loop, state, before) if state.slots() or state.variables else None
        count = checkpoints.count if checkpoints else before.variable("trips", 0)

        with (first_run := self._writer(loop)).repeat(loop.trips):
            if checkpoints:
                checkpoints.keep_some(first_run)
            first_run.set(count, Term(count) + 1)
            first_run.emit(*loop.body)
        if self.needed:
            self.needed.add(variables=[count])
            if checkpoints:
                self.needed.join(checkpoints.data(buffers))
        forward = self._kept(first_run.steps)

        allocator = before.allocator
        slots = {slot: allocator.like(allocator.whole(slot), "{}_again").slot for slot in sorted(own)}
        ordered = sorted(changes.variables, key=lambda each: each.name)
        variables = {each: allocator.variable(f"{each.name}_again", each.dtype) for each in ordered}
        for slot in sorted(needed.slots() - own):
            slots[slot] = self._saved_slot(slot, needed, before)
        for variable in sorted(needed.variables - changes.variables, key=lambda each: each.name):
            variables[variable] = self._saved_variable(variable, before)
        writer = self._writer(loop)
        for part in (each for each in needed.parts() if each.slot in own - moving):  # such as fixed edges
            saved = self._saved_view(views.of_box(*part), before)
            writer.copy(views.of_box(slots[part.slot], part.box), saved)
        if self.needed:
            self.needed.variables -= {each.result for each in before.steps if isinstance(each, Compute)}

        both = renamed([*turn.forward, *turn.backward], slots, variables)
        if checkpoints:
            checkpoints.reverse(
                writer, renamed(advance, slots, variables), both, WorkingCopy(slots, variables)
            )
        else:
            with writer.repeat(count):
                writer.emit(*both)
        return Sweeps((*before.steps, *forward), tuple(writer.steps))

    def _saved_slot(self, slot: int, needed: Data, saves: StepWriter) -> int:
        """A slot that will hold, in the backward sweep, what is needed of this one now."""
        parts = [part for part in needed.parts() if part.slot == slot]
        if self.needed:
            self.needed.add(parts)
        if not self.changed.meets(parts):
            return slot
        saves.copy(saved := saves.allocator.like(whole := saves.allocator.whole(slot), "{}_saved"), whole)
        if self.needed:
            self.needed.add([views.part_of(whole)])
        return saved.slot

    def _checkpoints(self, loop: Repeat, state: Data, writer: StepWriter) -> Checkpoints:
        size = sum(volume(part.box) * state.buffers[part.slot].dtype.size for part in parts_to_keep(state))
        if size > self.budget.bytes:
            raise DerivativeError(
                f"this loop's state takes {size} bytes, and its part of `memory` is {self.budget.bytes}",
                loop.span,
                "Allow more memory.",
            )
        capacity = min(self.budget.bytes // size, self.budget.states) if size else self.budget.states
        return Checkpoints(state, capacity, loop.trips, writer)


def _without_repeats(view: View) -> View:
    followed = {dim.axis for dim in view.dims}
    return view._replace(shape=tuple(size if n in followed else 1 for n, size in enumerate(view.shape)))


def _refuse_aliases(loop: Repeat, changes: Data, needed: Data) -> None:
    """Copies of two slots that share memory would no longer do so."""
    buffers = changes.buffers
    used = needed.slots() | {slot for step in all_steps(loop.body) for slot in slots_used(step)}
    for part in changes.parts():
        for other in used - {part.slot}:
            is_shared = buffers[other].memory == buffers[part.slot].memory
            if is_shared and overlap(buffers, part, changes.whole(other)):
                raise DerivativeError(
                    f"this loop changes `{buffers[part.slot].name}`, "
                    f"which shares memory with `{buffers[other].name}`",
                    loop.span,
                    "Take the view within the function, or pass a copy.",
                )
