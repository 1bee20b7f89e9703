"""Fills the `exec_info` dict of a call."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def stamped(exec_info: dict[str, Any], *phases: str) -> Iterator[None]:
    """Records when each phase starts and ends; the first is the outermost."""
    for phase in phases:
        exec_info[f"{phase}_start_time"] = time.perf_counter()
    yield
    for phase in reversed(phases):
        exec_info[f"{phase}_end_time"] = time.perf_counter()


def aggregate(exec_info: dict[str, Any], key: str) -> None:
    """Adds the call that has just ended to the totals under `key`, if the caller asked for them."""
    if not exec_info.setdefault("__aggregate_data", False):
        return
    totals = exec_info.setdefault(key, {})
    totals["ncalls"] = totals.get("ncalls", 0) + 1
    totals["call_start_time"], totals["call_end_time"] = (
        exec_info["call_start_time"],
        exec_info["call_end_time"],
    )
    for phase in ("call", "run", "run_cpp"):
        seconds = exec_info[f"{phase}_end_time"] - exec_info[f"{phase}_start_time"]
        totals[f"{phase}_time"] = seconds
        totals[f"total_{phase}_time"] = totals.get(f"total_{phase}_time", 0.0) + seconds
