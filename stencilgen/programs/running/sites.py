"""Keeps the segments that start at one statement, and finds or captures the one that fits a call."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from stencilgen.building.toolchain.compiler import find_compiler, warn_of_fallback
from stencilgen.ir.boxes import volume
from stencilgen.ir.launches import effects
from stencilgen.ir.modes import Device
from stencilgen.ir.program import Compute, Repeat, Run, steps
from stencilgen.ir.span import Span
from stencilgen.programs.capture import python_cost
from stencilgen.programs.capture.segments import Captured, Obstacle, Segment, Start, capture
from stencilgen.programs.capture.trace import IndexValues
from stencilgen.programs.running.compiled import CompiledSegment
from stencilgen.runtime.plans.cpu_plan import Workspace

_MOST_VARIANTS = 32
"""Of those that call the same stencils. A framework's wrapper has as many more as the model has stencils."""
_MOST_IN_ALL = 1024
_FEW_VARIANTS = 4
_STEADY_VARIANTS = 8
"""A site with more has shapes that keep changing, as an array of the particles that are left has."""
_BUILD = 0.5
"""Seconds that a small plan takes to build."""
_FEW_ELEMENTS = 2**21
"""Work on more takes some twenty times as long as it does to start a plan."""
_FEW_OPERATIONS = 4
"""Fewer in a helper, as when it packs a halo, are not worth a kernel."""
_TRUST = 16
"""Once a statement has been left to Python so often in a row, its guards run only once in so many calls."""
_CHEAP_GUARDS = 20_000
"""Bytes of code. Longer guards take so long that they are trusted from their second match."""
_RETRIES = 3
"""How often a capture that met a `Transient` obstacle is thrown away, to be tried again at the next call."""


@dataclass
class ProgramContext:
    """What all sites of one program share. The two functions bring in grids and the tuner, from above."""

    compile_segment: Callable[[Captured, Workspace], CompiledSegment]
    before_build: Callable[[CompiledSegment, Sequence[Any]], None]
    workspace: Workspace = field(default_factory=Workspace)
    lock: threading.RLock = field(default_factory=threading.RLock)
    plans_run: int = 0
    is_unsteady: bool = False
    """Whether some site has had more than `_STEADY_VARIANTS` without stencils."""


Variant = tuple[Segment, CompiledSegment | None]


class Match(NamedTuple):
    """A segment whose guards hold, with what they have read, and the addresses of its arrays."""

    segment: Segment
    compiled: CompiledSegment | None
    values: Any
    addresses: Any


def try_segment(segment: Segment, compiled: CompiledSegment | None, variables: FunctionType) -> Match | int:
    """Runs a segment's guards. If one fails, gives the number of its statement.

    `variables` is a function whose closure holds the variables of the running one.
    """
    values = segment.guards(variables.__closure__, variables)
    if type(values) is int:
        return values
    addresses = compiled.addresses(values) if compiled else ()
    return 0 if addresses is None else Match(segment, compiled, values, addresses)


class SegmentSite:
    """A statement at which segments start. There is one for each set of types and constants seen so far."""

    def __init__(self, start: Start, context: ProgramContext) -> None:
        self.start = start
        self.context = context
        self.limit = len(start.body)
        """The most statements that a segment may have."""
        self.variants: list[Variant] = []
        """From the longest. One that is not compiled is left to Python."""
        self.defers = False
        """Whether signals must wait while one of them runs."""
        self.ends: dict[int, int] = {}
        """For a count of its statements, the number of the first statement after them."""
        self._retries = _RETRIES
        self._indices: IndexValues = {}
        self._matched: Variant | None = None
        self._successors: dict[int, Variant] = {}
        """By the `id` of a segment, the variant that matched next. A model's calls come in the same order."""
        self._has_plans = False
        self._unpaid: dict[CompiledSegment, float] = {}
        """For a plan that may not recur, the seconds that NumPy must yet spend before it is built."""
        self.trusted_calls = 0
        """How many more calls leave it to Python without asking the guards. Python is never wrong."""
        self.plain = range(0)
        """The numbers of the later statements that its latest segment has left to Python too."""
        self._streak = 0
        """Calls in a row that have matched one variant, while none is compiled."""

        # For reports.
        self.obstacles: dict[Obstacle, None] = {}
        self.latest: CompiledSegment | None = None
        self.latest_obstacle: Obstacle | None = None

    @property
    def span(self) -> Span:
        return self.start.definition.source.span(self.start.body[0])

    def match(self, variables: FunctionType) -> Match | int:
        """The first segment whose guards hold, or else the last statement at which one has failed."""
        previous, variants = self._matched, self.variants
        if previous and len(variants) > _FEW_VARIANTS and (expected := self._successors.get(id(previous[0]))):
            variants = [expected, *variants]

        deepest = 0
        for variant in variants:
            found = try_segment(*variant, variables)
            if type(found) is not int:
                self._note(variant)
                return found
            deepest = max(deepest, found)
        self._streak = 0
        return deepest

    def _note(self, variant: Variant) -> None:
        """Remembers which variant has matched."""
        previous, self._matched = self._matched, variant
        if previous:
            self._successors[id(previous[0])] = variant
        self._streak = self._streak + 1 if variant is previous and not self._has_plans else 0
        is_expensive = len(variant[0].guards.__code__.co_code) > _CHEAP_GUARDS
        self.trusted_calls = _TRUST if self._streak >= (1 if is_expensive else _TRUST) else 0

    def is_due(self, compiled: CompiledSegment) -> bool:
        """Counts a use of a plan that is not built, and says whether to build it now."""
        if compiled not in self._unpaid:
            return True
        program = compiled.captured.program
        self._unpaid[compiled] -= python_cost.seconds_in_numpy(program.body, program.device)
        return self._unpaid[compiled] <= 0

    def _may_not_recur(self, captured: Captured) -> bool:
        """Whether a new variant is short array arithmetic, in a program whose shapes keep changing."""
        if captured.stencils or captured.distribution or not captured.needs_kernels:
            return False
        if any(isinstance(step, Repeat) for step in steps(captured.program.body)):
            return False
        self.context.is_unsteady |= len(self.variants) >= _STEADY_VARIANTS
        return self.context.is_unsteady and bool(self.variants)

    def _has_too_many(self) -> bool:
        kinds = Counter(segment.captured and segment.captured.stencils for segment, _ in self.variants)
        return len(self.variants) >= _MOST_IN_ALL or max(kinds.values(), default=0) >= _MOST_VARIANTS

    def add(self, variables: FunctionType, deepest: int) -> Match | int:
        """Captures the statements anew. A guard can fail at once where what it reads is new at each read."""
        with self.context.lock:
            if self._has_too_many():  # what keeps changing is left out from now on
                self.limit = min(deepest, self.limit - 1)
                self.variants, self._successors, self._matched, self._unpaid = [], {}, None, {}
            if not self.limit:
                return 0
            segment, compiled = self._capture(variables)
        self._has_plans |= bool(compiled)
        self.defers |= bool(compiled and compiled.defers)
        return try_segment(segment, compiled, variables)

    def _capture(self, variables: FunctionType) -> Variant:
        segment = capture(self.start, variables.__closure__ or (), variables, self.limit, True, self._indices)
        compiled = None
        if segment.captured and self._is_worth_compiling(segment.captured):
            compiled = self.context.compile_segment(segment.captured, self.context.workspace)
            if self._may_not_recur(segment.captured):
                self._unpaid[compiled] = _BUILD
        if segment.obstacle and not segment.captured and not segment.is_incidental:
            self.obstacles[segment.obstacle] = None
        if segment.is_transient and self._retries:
            self._retries -= 1
        else:
            variants = [(segment, compiled), *self.variants]
            self.variants = sorted(variants, key=lambda variant: -variant[0].count)
        return segment, compiled

    def _is_worth_compiling(self, captured: Captured) -> bool:
        if not captured.has_work:
            return False
        if captured.program.device is Device.CPU and find_compiler() is None:
            warn_of_fallback()
            return False
        if not captured.distribution and self._is_faster_alone(captured):
            return False
        if captured.stencils or not (captured.needs_kernels or self.start.is_outermost):
            return True
        return self._is_faster_than_numpy(captured)

    def _is_faster_than_numpy(self, captured: Captured) -> bool:
        """Whether array arithmetic that may be started very often pays for that, and for its kernels."""
        is_helper, program = not self.start.is_outermost, captured.program
        if not is_helper and (captured.distribution or not self.start.is_in_loop):
            return True
        if any(isinstance(step, Repeat) for step in steps(program.body)):
            return True
        operations = sum(isinstance(step, Run) for step in steps(program.body))
        if is_helper and operations < _FEW_OPERATIONS:
            return False
        return python_cost.seconds_in_numpy(program.body, program.device) > python_cost.PLAN_START

    def _is_faster_alone(self, captured: Captured) -> bool:
        """Whether it is one call or copy, with nothing to fuse, for which starting a plan costs too much."""
        only, *others = (step for step in steps(captured.program.body) if not isinstance(step, Compute))
        if others or not self.start.is_outermost:
            return not others
        reads, writes, _ = effects(only)
        return self.start.is_in_loop and sum(volume(part.box) for part in (*reads, *writes)) < _FEW_ELEMENTS
