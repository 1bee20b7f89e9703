"""Tells when a loop that Python runs should go without hooks, since none of its trips leads to a plan."""

_PATIENCE = 256
"""Trips in a row."""
_FIRST_RETRY = 32


class LoopHistory:
    """What the trips of one loop have led to. It counts and never times, so results do not vary by run."""

    __slots__ = ("_idle_trips", "_is_first_trip", "_leads_to_plans", "_plain_runs", "_plans")

    def __init__(self) -> None:
        self._idle_trips = self._plain_runs = self._plans = 0
        self._is_first_trip, self._leads_to_plans = True, False

    def start(self) -> bool:
        """Counts a run of the loop, and says whether it goes without hooks, which are retried rarely."""
        self._is_first_trip = True
        if self._idle_trips >= _PATIENCE:
            self._plain_runs = count = self._plain_runs + 1
            if count < _FIRST_RETRY or count.bit_count() > 1:
                return True
            self._idle_trips = 0
        return False

    def start_trip(self, plans: int) -> bool:
        """The same for a trip. `plans` is how many the program has run."""
        if self._idle_trips >= _PATIENCE:
            return True
        if plans != self._plans:  # before a first trip, they may have run outside the loop
            self._leads_to_plans |= not self._is_first_trip
            self._idle_trips, self._plans = 0, plans
        self._idle_trips += not self._leads_to_plans
        self._is_first_trip = False
        return False
