"""One call of a hooked function: runs plans in place of its statements, and tells it which to skip."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable
from types import CellType, FunctionType
from typing import Any

from stencilgen.programs.capture.pauses import UNSET, set_cell
from stencilgen.programs.capture.positions import REST
from stencilgen.programs.running.compiled import Handover
from stencilgen.programs.running.hooks import Hooked
from stencilgen.programs.running.idle_loops import LoopHistory
from stencilgen.programs.running.signals import Deferral
from stencilgen.programs.running.sites import Match, ProgramContext, SegmentSite, try_segment

_NONE = range(0)
_PATIENCE = 16
_AT_ONCE = contextlib.nullcontext()


class FunctionSites:
    """The sites of one function, by the numbers of its statements. All its calls share them."""

    def __init__(self, hooked: Hooked, context: ProgramContext, is_outermost: bool) -> None:
        self.ends = hooked.ends
        self.names = hooked.starts[0].definition.names
        starts = (start._replace(is_outermost=is_outermost) for start in hooked.starts)
        self.usual = [SegmentSite(start, context) for start in starts]
        self.resumed: dict[int, SegmentSite] = {}
        self.context = context
        self.loops = collections.defaultdict[int, LoopHistory](LoopHistory)
        self.leads_to_plans = False
        """Whether a plan has ever run in it, or in a function that it has called."""
        self._callers: set[FunctionSites] = set()
        self._idle_calls = 0

    def is_worth_hooks(self, caller: "FunctionSites | None") -> bool:
        """Counts a call. A function that leads to no plan runs as it is, and is tried ever more rarely."""
        if self.leads_to_plans:
            if caller:
                caller.note_plan()
            return True
        if caller:
            self._callers.add(caller)
        self._idle_calls = count = self._idle_calls + 1
        return count <= _PATIENCE or count.bit_count() == 1

    def note_plan(self) -> None:
        if not self.leads_to_plans:
            self.leads_to_plans = True
            for caller in list(self._callers):
                caller.note_plan()

    def resumed_at(self, number: int) -> SegmentSite:
        """The site for the rest of a `for` loop that a plan has left half done."""
        site = self.usual[number]
        start = site.start._replace(is_resumed=True)
        return self.resumed.setdefault(number, SegmentSite(start, site.context))


class Activation:
    """The `frame` in the code from `hooks.py`. `variables` has the call's variables in its closure."""

    __slots__ = (
        *("_done", "_handover", "_plain", "_resume", "_sites", "_variables"),
        *("call", "has_returned", "is_seeking", "result", "sought"),
    )

    def __init__(
        self,
        sites: FunctionSites,
        resume: Callable[[FunctionType, Handover, int], Any],
        variables: FunctionType,
    ) -> None:
        self._sites = sites
        self._resume = resume
        self._variables = variables
        self._done = _NONE  # the coming statements that a plan has done
        self._plain = _NONE  # those that are known to be left to Python
        self.has_returned = False
        self.result: Any = None
        self.is_seeking = False
        self.call = -1

    def needs(self, number: int) -> bool:
        """Whether Python must run a statement. It need not if a plan has done it, or does it now."""
        self.has_returned = False
        self.call = -1
        if done := self._done:
            if number == done.start:
                self._done = range(self._sites.ends[number], done.stop)
                return False
            self._done = _NONE
        while True:
            if self.is_seeking:
                site = self._seek(number)
                if isinstance(site, bool):
                    return site
            elif number in self._plain:
                return True
            else:
                site = self._sites.usual[number]
                if site.trusted_calls > 0:
                    site.trusted_calls -= 1
                    self._plain = site.plain
                    return True
            outcome = self._attempt(number, site) if site.limit else True
            if isinstance(outcome, bool):
                return outcome
            self.take_over(outcome, 0)

    def is_plain(self, number: int) -> bool:
        """Whether all the statements within this loop are left to Python."""
        return not self.is_seeking and (number + 1 in self._plain or self._sites.loops[number].start())

    def is_plain_trip(self, number: int) -> bool:
        sites = self._sites
        return not self.is_seeking and sites.loops[number].start_trip(sites.context.plans_run)

    def _attempt(self, number: int, site: SegmentSite) -> bool | Handover:
        """Runs the site's segment for this call, which it captures and builds if need be. Answers as `needs`.

        No signal handler runs between the guards and the plan's end. One may during a capture or a build.
        """
        self._plain = _NONE
        with Deferral() if site.defers else _AT_ONCE as signals:
            found = site.match(self._variables)
            if not isinstance(found, int) and (found.compiled is None or found.compiled.is_built):
                return self._run(number, site, found, signals)

        if isinstance(found, int):
            found = site.add(self._variables, found)
        if isinstance(found, int):
            return True
        if found.compiled:
            if not site.is_due(found.compiled):
                site.obstacles[site.span, "its shapes keep changing, and these have seldom been used"] = None
                return True
            site.context.before_build(found.compiled, found.values)
            found.compiled.build()

        with Deferral() if site.defers else _AT_ONCE as signals:
            found = try_segment(found.segment, found.compiled, self._variables)
            return isinstance(found, int) or self._run(number, site, found, signals)

    def _run(self, number: int, site: SegmentSite, found: Match, signals: Deferral | None) -> bool | Handover:
        segment, compiled, values, addresses = found
        site.latest = compiled
        site.latest_obstacle = segment.obstacle
        ends = self._sites.ends
        if (end := site.ends.get(segment.count)) is None:
            end = number
            for _ in range(segment.count):
                end = ends[end]
            site.ends[segment.count] = end

        if compiled is None:
            self._plain = site.plain = range(number + 1, end)
            return True
        if objection := compiled.objection(values):
            site.obstacles[site.span, objection] = None
            return True

        self.is_seeking = False
        self._sites.note_plan()
        site.context.plans_run += 1
        result = compiled.run(values, addresses, signals)
        if isinstance(result, Handover):
            return result
        self.result = result
        self.has_returned = compiled.captured.returns
        self._done = _NONE if self.has_returned else range(ends[number], end)
        return False

    def take_over(self, handover: Handover, depth: int) -> None:
        """Starts to seek the place at which a plan has left this function, which was inlined `depth` deep."""
        resumption, ending = handover.resumptions[depth], handover.ending
        if depth:  # it has only just been called, so its variables come from the plan
            cells = {name: self._cell(name) for name in self._sites.names}
            ending.made.update({(depth, name): cell for name, cell in cells.items()})
            for name, cell in cells.items():
                make = resumption.variables.get(name)
                set_cell(cell, name, make(ending) if make else UNSET)
        rests = {number: make(ending) for number, make in resumption.rests.items()}
        self._handover = handover, depth, rests
        self.is_seeking = True
        self.sought = resumption.statement

    def _cell(self, name: str) -> CellType:
        cells = self._variables.__closure__ or ()
        return cells[self._variables.__code__.co_freevars.index(name)]

    def _seek(self, number: int) -> bool | SegmentSite:
        """Whether to enter a statement on the way, or else the site from which plans may run again."""
        handover, depth, rests = self._handover
        if number < self.sought:
            return self.sought < self._sites.ends[number]
        if number == self.sought and number in rests:
            self._cell(REST).cell_contents = rests[number]
            return self._sites.resumed_at(number)
        self.is_seeking = False
        if number == self.sought and (call := handover.resumptions[depth].call) is not None:
            self.call = call
            return True
        return self._sites.usual[number]

    def rest_of(self, number: int) -> Iterable[Any]:
        """What a `for` goes through. One that holds the sought place has a trip to finish first."""
        _, _, rests = self._handover
        rest: Iterable[Any] = rests[number]
        self.is_seeking = number != self.sought
        return itertools.chain([None], rest) if self.is_seeking else rest

    def resume_call(self) -> Any:
        """Goes on within the function that this one was calling when the plan stopped."""
        handover, depth, _ = self._handover
        self.call = -1
        make_function = handover.resumptions[depth + 1].function
        assert make_function is not None
        return self._resume(make_function(handover.ending), handover, depth + 1)
