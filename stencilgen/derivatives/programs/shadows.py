"""Finds a program's active arrays and variables, and gives each a shadow."""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from stencilgen.compiler.analysis.buffer_overlap import overlap
from stencilgen.derivatives.activity import differentiable_leaves, flows_in, reachable, varied_by
from stencilgen.derivatives.programs.ruled_calls import RuledCall, all_steps
from stencilgen.derivatives.programs.writing import Allocator, StepWriter
from stencilgen.errors import DerivativeError
from stencilgen.ir import views
from stencilgen.ir.launches import effects, slots_used, variables_read, variables_set
from stencilgen.ir.nodes import Scalar
from stencilgen.ir.program import Atom, Callback, Compute, Routine, Run, Step, Swap, View, steps

Leaf = View | Atom
"""An array or a number, among the arguments or the results of what is differentiated."""
Holder = int | Scalar
"""A slot or a variable."""


def holder_of(leaf: Leaf) -> Holder | None:
    return leaf.slot if isinstance(leaf, View) else leaf if isinstance(leaf, Scalar) else None


@functools.lru_cache(maxsize=4096)
def dependences(routine: Routine) -> Mapping[str, frozenset[str]]:
    """For each output of a stencil, the parameters through which a change reaches it. It is among them."""
    stencil = routine.stencil
    flows = flows_in(stmt for block in stencil.blocks for stmt in block.body)
    parameters = {each.name for each in stencil.parameters}
    return {name: frozenset(reachable(flows, [name]) & parameters) for name in flows if name in parameters}


def arguments_of(run: Run) -> dict[str, Leaf]:
    return {each.field.name: each.view for each in run.operands} | dict(run.scalars)


class Shadows:
    """The shadows for the derivative of the `sinks` with respect to the `sources`, through some steps.

    A slot is active or not for the whole program. Its shadow is swapped along with it.
    """

    def __init__(
        self, body: Sequence[Step], sources: Sequence[Leaf], sinks: Sequence[Leaf], allocator: Allocator
    ) -> None:
        self.allocator = allocator
        flows: dict[Holder, set[Holder]] = {}
        for step in steps(body):
            for target, origins in _flows(step):
                if self._is_float(target):
                    flows.setdefault(target, set()).update(filter(self._is_float, origins))
        starts, ends = (
            [h for leaf in leaves if (h := holder_of(leaf)) is not None] for leaves in (sources, sinks)
        )
        self.ends = {*starts, *ends}
        self.varied = varied_by(flows, starts)
        self._refuse_aliases(body, ends)
        active = self.varied & reachable(flows, ends)
        self.slots = {
            slot: allocator.like(allocator.whole(slot), "d_{}").slot
            for slot in sorted(each for each in active if isinstance(each, int))
        }
        self.variables = {
            variable: allocator.variable(f"d_{variable.name}", variable.dtype)
            for variable in sorted(
                (each for each in active if isinstance(each, Scalar)), key=lambda v: v.name
            )
        }

    def _is_float(self, holder: Holder) -> bool:
        return (holder if isinstance(holder, Scalar) else self.allocator.buffers[holder]).dtype.is_float

    def _refuse_aliases(self, body: Sequence[Step], sinks: Iterable[Holder]) -> None:
        """Two slots in one memory would have shadows that lie apart."""
        spans = {slot: step.span for step in all_steps(body) for slot in slots_used(step)}
        used = spans.keys() | {each for each in sinks if isinstance(each, int)}
        buffers, by_memory = self.allocator.buffers, dict[int, list[int]]()
        for slot in used:
            by_memory.setdefault(buffers[slot].memory, []).append(slot)
        for slot in (each for each in self.varied if isinstance(each, int)):
            for other in by_memory.get(buffers[slot].memory, ()):
                parts = (views.part_of(self.allocator.whole(each)) for each in (slot, other))
                if other != slot and overlap(buffers, *parts):
                    raise DerivativeError(
                        f"`{buffers[slot].name}` is varied, and shares memory with `{buffers[other].name}`",
                        spans.get(other),
                        "Take the view within the function, or pass a copy.",
                    )

    def has(self, leaf: Leaf) -> bool:
        return leaf.slot in self.slots if isinstance(leaf, View) else leaf in self.variables

    def view(self, view: View) -> View:
        return view._replace(slot=self.slots[view.slot])

    def variable(self, atom: object) -> Scalar | None:
        return self.variables.get(atom) if isinstance(atom, Scalar) else None

    def are_changed_by(self, step: Step) -> bool:
        """Whether a step, or one within it, changes something active."""
        for each in all_steps([step]):
            slots = (
                slots_used(each) if isinstance(each, Swap) else {part.slot for part in effects(each).writes}
            )
            if not (
                self.slots.keys().isdisjoint(slots) and self.variables.keys().isdisjoint(variables_set(each))
            ):
                return True
        return False

    def clear(self, writer: StepWriter) -> None:
        for slot in self.slots.values():
            writer.clear(self.allocator.whole(slot))
        for variable in self.variables.values():
            writer.set(variable, 0)

    def chosen(self, run: Run) -> tuple[frozenset[str], frozenset[str]]:
        """A call's active outputs, and its active parameters that reach one."""
        active = {name for name, leaf in arguments_of(run).items() if self.has(leaf)}
        written = {each.field.name for each in run.operands if each.writes}
        outputs, found = frozenset(active & written), dependences(run.routine)
        return outputs, frozenset(active.intersection(itertools.chain(*(found[name] for name in outputs))))

    def for_rule(self, call: RuledCall, writer: StepWriter) -> list[View]:
        """The shadows that a user's rule is given. An array that is not active gets one of zeros."""
        own = {view.slot for view in call.arrays}
        used = {part.slot for part in (*call.reads, *call.writes)} - own
        names = [self.allocator.buffers[slot].name for slot in used & self.slots.keys()]
        for name in names + [each.name for each in call.variables if each in self.variables]:
            raise DerivativeError(
                f"`{call.name}` uses `{name}`, which is varied, and its rules have no shadow for that",
                call.span,
                "Pass it by position, as an array.",
            )
        given = []
        for view in (each for each in call.arrays if writer.dtype_of(each).is_float):
            given.append(self.view(view) if self.has(view) else self.allocator.like(view, "d_{}"))
            if not self.has(view):
                writer.clear(given[-1])
        return given


def refusal(step: Step, mode: str) -> DerivativeError:
    """The error for a step that changes something active, and has no rule for this mode."""
    if isinstance(step, Callback):
        kind = "" if isinstance(step, RuledCall) else "the callback "
        message = f"{kind}`{step.name}` is in the path of a derivative, and has no {mode} rule"
        hint = f"Give it one, with `stencilgen.differentiable(function, {mode}=...)`."
        return DerivativeError(message, step.span, hint)
    hint = "Put it in a function, and give that its rules with `stencilgen.differentiable`."
    name = getattr(step, "name", type(step).__name__)
    return DerivativeError(f"`{name}` is in the path of a derivative, and has no {mode}", step.span, hint)


def _flows(step: Step) -> Iterator[tuple[Holder, Collection[Holder]]]:
    """What a step changes, each with what it is computed from."""
    if isinstance(step, Run):
        holders = {name: holder_of(leaf) for name, leaf in arguments_of(step).items()}
        for output, names in dependences(step.routine).items():
            if (target := holders.get(output)) is not None:
                yield target, [holder for name in names if (holder := holders.get(name)) is not None]
    elif isinstance(step, Compute):
        yield step.result, [leaf for leaf in differentiable_leaves(step.value) if isinstance(leaf, Scalar)]
    elif isinstance(step, Swap):
        yield from ((target, [source]) for target, source in step.moves)
    else:
        reads, writes, _ = effects(step)
        origins: list[Holder] = [*(part.slot for part in reads), *variables_read(step)]
        inner = all_steps(step.body) if isinstance(step, RuledCall) else [step]
        targets: list[Holder] = [
            *(part.slot for part in writes),
            *(v for each in inner for v in variables_set(each)),
        ]
        yield from ((target, origins) for target in targets)
