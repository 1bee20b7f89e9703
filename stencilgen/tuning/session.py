"""One search from its seeds to its record, with the budget and the progress that users see."""

import dataclasses
import math
import numbers
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stencilgen.building import records
from stencilgen.errors import ArgumentError, shown
from stencilgen.tuning.search import BeamSearch

DEFAULT_BUDGET = 30.0
LOCK = threading.RLock()
"""Two searches at once would time each other."""
_RESERVE = 0.03
"""The share of a budget that is kept for storing the result."""
_searched: set[tuple[Path, records.RecordKey]] = set()
_saved: dict[tuple[Path, records.RecordKey], dict[str, Any]] = {}


@dataclass(frozen=True)
class Tuning:
    """What `tune` has found: a call's `seconds`, its `speedup` over the default, and the `changes` made."""

    name: str
    seconds: float = 0.0
    speedup: float = 1.0
    changes: tuple[str, ...] = ()
    tried: int = 0

    def __str__(self) -> str:
        outcome = (
            f"{self.speedup:.2f}x with {', '.join(self.changes)}" if self.changes else "the default stays"
        )
        return f"{self.name}: {outcome}, of {self.tried} schedules"


def combined(name: str, results: Sequence[Tuning]) -> Tuning:
    """The result for several plans that each run once."""
    seconds = sum(each.seconds for each in results)
    speedup = sum(each.seconds * each.speedup for each in results) / seconds if seconds else 1.0
    changes = tuple(change for each in results for change in each.changes)
    return Tuning(name, seconds, speedup, changes, sum(each.tried for each in results))


def deadline_after(budget_s: object, seed: object = 0) -> float:
    """When a search with this budget must end. Checks the user's arguments."""
    if not isinstance(budget_s, numbers.Real) or not 0 < float(budget_s) < math.inf:
        raise ArgumentError(f"`budget_s` must be a positive number of seconds, not {shown(budget_s)}")
    if not isinstance(seed, int):
        raise ArgumentError(f"`seed` must be an int, not {shown(seed)}")
    return time.monotonic() + float(budget_s) * (1 - _RESERVE)


def automatic_budget() -> float:
    """The seconds that `STENCILGEN_TUNE` gives to whatever has no record."""
    text = os.environ.get("STENCILGEN_TUNE", "").strip() or "0"
    try:
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise ArgumentError(f"STENCILGEN_TUNE is {text!r}", hint="Set it to a number of seconds, or unset it.")


def changed(choices: Any, changes: Iterable[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The neighbours that a move's changes lead to, each with its label."""
    for change in changes:
        neighbour = dataclasses.replace(choices, **change)
        yield ", ".join(differences(neighbour, choices)), neighbour


def differences(choices: Any, other: Any) -> tuple[str, ...]:
    """The settings of `choices` that `other` does not have, as in `unroll=2`."""
    pairs = dataclasses.asdict(choices).items()
    return tuple(f"{name}={value}" for name, value in pairs if value != getattr(other, name))


def was_tuned(folder: Path, key: records.RecordKey, kind: type[Any]) -> bool:
    """Whether there is a record, or this process has made a search that was too short to leave one."""
    return (folder, key) in _searched or records.find(folder, lambda: key, kind) is not None


def take_new_records() -> dict[tuple[Path, records.RecordKey], dict[str, Any]]:
    """The records that this process has saved since it was last asked."""
    with LOCK:
        return {place: _saved.pop(place) for place in list(_saved)}


def run_search(
    search: BeamSearch[Any, Any],
    name: str,
    default: Any,
    folder: Path,
    key: records.RecordKey,
    deadline: float,
) -> Tuning:
    """Searches, and records the best, even if it is interrupted. An earlier record stays until beaten."""
    earlier = records.find(folder, lambda: key, type(default))
    is_complete = False
    _searched.add((folder, key))
    show = _progress(search, name, deadline) if sys.stderr and sys.stderr.isatty() else None
    try:
        search.run([default, *([earlier] if earlier else [])], deadline, show or (lambda: None))
        is_complete = len(search.measured) > 1 or search.is_exhausted
    finally:
        if show:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        state, speedup = (search.best.state, 1 / (search.best.time or 1)) if search.best else (default, 1.0)
        old = next((node.time for node in search.measured if node.state == earlier), None)
        if earlier and state == default and (old or 0) < 1:
            state, speedup = earlier, 1 / (old or 1)
        elif is_complete or state != default:
            _saved[folder, key] = records.save(folder, key, state, name, speedup)
    return Tuning(name, search.seconds / speedup, speedup, differences(state, default), len(search.measured))


def _progress(search: BeamSearch[Any, Any], name: str, deadline: float) -> Callable[[], None]:
    title = "".join(filter(str.isprintable, name))[:30]

    def show() -> None:
        speedup, left = 1 / ((search.best and search.best.time) or 1), deadline - time.monotonic()
        line = f"tuning {title}: {speedup:.2f}x, {len(search.measured)} tried, {left:.0f} s left"
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    return show
