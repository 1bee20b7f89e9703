"""Decides, at each pause of a running plan, whether Python must take over."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.program import Pause
from stencilgen.programs.capture.exits import UNCHANGED, FinishedCall, WriteBack
from stencilgen.programs.capture.pauses import held
from stencilgen.programs.capture.segments import Captured
from stencilgen.programs.running.signals import Deferral
from stencilgen.runtime import cuda
from stencilgen.runtime.plans.executable import Finish
from stencilgen.runtime.recording import now

PERIODS = 0.04, 0.07
"""Seconds between pauses. An inner loop has the longer, so that a model stops between whole steps."""
_MOST_GROWTH = 8
_CHECKING_SHARE = 0.02
"""The most of a plan's time that may go on testing its guards again. A large model has thousands."""
_FEW_VALUES = 1000
_SECONDS_A_VALUE = 5e-7
"""About what it takes to read and test one of the guards' values."""

StateAt = Callable[[Finish], FinishedCall]
"""Gives the arrays and numbers of a plan that has paused."""


class Watch:
    """Follows one call of a plan. `trips` learns, from call to call, how many of each loop fill a period.

    A GPU's trips are counted as well as timed, because the host runs ahead of it.
    """

    def __init__(
        self,
        captured: Captured,
        values: Sequence[Any],
        state_at: StateAt,
        signals: Deferral | None,
        trips: dict[int, int],
    ) -> None:
        assert captured.watched is not None
        self._captured, self._watched, self._values = captured, captured.watched, values
        self._state_at, self._signals, self._trips = state_at, signals, trips
        self._checked_at = now()
        self._written: dict[tuple[int, Any], Any] = {}
        self._counts: dict[int, int] = {}
        # A GPU's host turns NumPy's warnings off while it runs a plan.
        self._numpy_errors: Any = np.geterr() if captured.program.device is Device.GPU else None
        self._restart()
        # Until a flag is seen to be cleared, nobody can be seen to set it.
        if any(values[first] is not value for first, value in self._watched.flags):
            self.deadlines = 0.0, 0.0

    def _restart(self) -> None:
        self._since = now()
        self.deadlines = self._since + PERIODS[0], self._since + PERIODS[1]
        self._counts.clear()

    def is_due(self, pause: Pause) -> bool:
        is_on_gpu = self._captured.program.device is Device.GPU
        return (is_on_gpu and self._count(pause)) or now() >= self.deadlines[pause.is_inner]

    def trips_until_due(self, pause: Pause) -> int:
        if now() >= self.deadlines[pause.is_inner]:
            return 0
        return self._trips.get(pause.exit, 1) - self._counts.get(pause.exit, 0)

    def count_trips(self, pause: Pause, trips: int) -> None:
        self._counts[pause.exit] = self._counts.get(pause.exit, 0) + trips

    def _count(self, pause: Pause) -> bool:
        self.count_trips(pause, 1)
        return self._counts[pause.exit] >= self._trips.get(pause.exit, 1)

    def must_leave(self, pause: Pause, finish: Finish) -> bool:
        has_news, seconds = self._agreed(self._has_news(), now() - self._since)
        if count := self._counts.get(pause.exit):
            growth = min(PERIODS[pause.is_inner] / max(seconds, 1e-9), _MOST_GROWTH)
            self._trips[pause.exit] = max(1, int(count * growth))
        if not has_news:
            self.write(self._captured.stops[pause.exit].shown, self._state_at(finish))
            self._restart()
        return has_news

    def call_back(self, finish: Finish) -> None:
        """Calls a declared function in the middle of the plan, once the attributes are current."""
        stop, state = self._captured.stops[finish.status], self._state_at(finish)
        assert stop.call is not None
        self.write(stop.shown, state)
        function, arguments, keywords = stop.call(state)
        if self._captured.waits and self._captured.program.device is Device.GPU:
            cuda.cupy().cuda.get_current_stream().synchronize()
        with np.errstate(**self._numpy_errors) if self._numpy_errors else contextlib.nullcontext():
            function(*arguments, **dict(keywords))

    def _agreed(self, has_news: bool, seconds: float) -> tuple[bool, float]:
        return has_news, seconds

    def _has_news(self) -> bool:
        if (self._signals and self._signals.pending) or self._has_guard_failed():
            return True
        return any(map(self._is_set_by_others, self._watched.places))

    def _has_guard_failed(self) -> bool:
        count, waited = len(self._values), now() - self._checked_at
        if count > _FEW_VALUES and count * _SECONDS_A_VALUE > _CHECKING_SHARE * waited:
            return False
        self._checked_at = now()
        return not self._watched.is_unchanged(self._values)

    def _is_set_by_others(self, place: tuple[int, Any]) -> bool:
        kind, first = self._watched.places[place]
        owner, key = place
        expected = self._written.get(place, self._values[first])
        return held(kind, self._values[owner], key) is not expected

    def write(self, writes: Iterable[WriteBack], state: FinishedCall) -> None:
        """Writes the plan's values to Python. What another thread has set stays, as if set just now."""
        for write, owner, key, make in writes:
            if (value := make(state)) is UNCHANGED:
                continue
            if (owner, key) not in self._watched.places or not self._is_set_by_others((owner, key)):
                write(self._values[owner], key, value)
                self._written[owner, key] = value
