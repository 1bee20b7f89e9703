"""The step that stands for a call of a function whose derivative the user has given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from stencilgen.ir.program import Atom, Callback, Step, View, map_bodies, steps

Capture = Callable[[Sequence[View], Sequence[Atom]], Sequence[Step]]
"""Gives the steps of a function on these arrays and numbers."""
RuleCapture = Callable[[Sequence[View], Sequence[Atom], Sequence[View]], Sequence[Step]]
"""The same for a rule, which also takes the shadows of the float arrays."""


@dataclass(frozen=True)
class CapturedRules:
    """A function and its rules, as far as they are given."""

    function: Capture
    tangent: RuleCapture | None
    adjoint: RuleCapture | None


@dataclass(frozen=True, slots=True, kw_only=True)
class RuledCall(Callback):
    """Runs `body`, which derivatives do not look into. To the planner it is as opaque as a callback.

    `arrays` and `numbers` are the arguments that may differ when it is run again, as it is if `is_repeated`.
    """

    body: tuple[Step, ...]
    arrays: tuple[View, ...]
    numbers: tuple[Atom, ...]
    rules: CapturedRules = field(compare=False, repr=False)
    is_repeated: bool = False

    @property
    def calls_python(self) -> bool:
        return any(isinstance(step, Callback) for step in steps(self.body))


def expanded(body: Iterable[Step]) -> Iterator[Step]:
    """The steps with each ruled call replaced by what it does."""
    for step in body:
        if not isinstance(step, RuledCall):
            yield map_bodies(step, expanded)
        elif step.is_repeated and step.calls_python:  # a callback's arrays are fixed when it is captured
            yield from expanded(step.rules.function(step.arrays, step.numbers))
        else:
            yield from expanded(step.body)


def all_steps(body: Iterable[Step]) -> Iterator[Step]:
    """The steps at every depth, with those within ruled calls."""
    for step in steps(body):
        yield step
        if isinstance(step, RuledCall):
            yield from all_steps(step.body)
