"""The arrays and numbers of a plan that has ended or paused, as its exits ask for them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from stencilgen.ir.nodes import Scalar
from stencilgen.programs.capture.segments import Captured
from stencilgen.runtime.plans.executable import Finish


class PlanEnding:
    """The `FinishedCall` of a real plan. `results` has what `allocate` has given for Python's new arrays."""

    def __init__(
        self,
        captured: Captured,
        values: Sequence[Any],
        results: dict[int, tuple[Any, Any]],
        allocate: Callable[[int], tuple[Any, Any]],
        began: float,
        finish: Finish,
    ) -> None:
        self.times = began, time.perf_counter()
        self.values, self.made = values, dict[object, Any]()
        self._captured, self._results, self._finish = captured, results, finish
        self._allocate = allocate

    def array(self, slot: int) -> Any:
        first = self._finish.slots.get(slot, slot)
        if first in self._captured.arrays:
            return self.values[self._captured.arrays[first]]
        if first not in self._results:
            self._results[first] = self._copy_of_local(first)
        return self._results[first][0]

    def _copy_of_local(self, slot: int) -> tuple[Any, Any]:
        """Copies one of the plan's own arrays, which may share memory, for Python to take over."""
        made, array = self._allocate(slot)
        if self._finish.local and (local := self._finish.local(slot)) is not None:
            array[...] = local
        return made, array

    def number(self, variable: Scalar) -> Any:
        stop = self._captured.stops.get(self._finish.status)
        variables = stop.variables if stop else self._captured.program.outputs
        return self._finish.outputs[variables.index(variable)]
