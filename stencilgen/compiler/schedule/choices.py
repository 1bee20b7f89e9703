"""The schedulers' knobs. Every setting is legal on every stencil; None leaves a choice to the scheduler.

Tuning records store these fields by name, so a name keeps its meaning.
"""

import math
from dataclasses import dataclass
from typing import Any

MOST_THREADS = 1024
"""In a GPU's block."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """One setting of the knobs, as the tuner tries it and a record keeps it."""

    recompute_budget: int | None = None
    """Additions at each point that it is worth to avoid storing one temporary."""
    stored: tuple[str, ...] = ()
    recomputed: tuple[str, ...] = ()
    """Temporaries, by the user's names, for which the budget does not decide."""
    levels: int | None = None
    """Of a CPU's tile, or of a GPU's thread."""
    unroll: int | None = None
    """Vectors in one trip of a CPU's inner loop, or levels that a GPU's thread loads at once."""
    prefetch: int | None = None
    """How many rows or levels ahead."""
    fma: bool = True
    split_kernels: bool = True
    """A stencil may become several kernels: see `splitting.py`."""

    # For a CPU.
    width: int | None = None
    block: int | None = None
    """Levels that one inner loop does together, so that they share loads in registers."""
    vector_bytes: int | None = None
    """With 8, it runs point by point."""
    vector_axis: int | None = None
    """The axis of the inner loop, which is then scheduled as if it had the smallest stride."""
    stage_inputs: bool = True
    """Where a vector's lanes lie apart, an input that is read several times is copied first."""
    skip_branches: bool = True
    """The library calls of a branch are skipped where no lane takes it."""
    split_expensive: bool = True
    """One library call a loop: short iterations overlap in the processor, where long ones wait."""
    merge_sweeps: bool = True
    merge_loops: bool = True
    stream: bool | None = None
    parallel_work: int = 200_000
    """Additions in a call below which starting threads costs more than it saves."""

    # For a GPU.
    threads: tuple[int, int] | None = None
    level_threads: int | None = None
    thread_columns: int | None = None
    """Neighbouring columns that one thread takes."""
    columns_on_chip: bool = True

    @staticmethod
    def allows(name: str, value: Any) -> bool:
        """Whether a record may give this value to a field."""
        usual = getattr(Choices, name)
        if name == "stream" or isinstance(usual, bool):
            return value is usual or isinstance(value, bool)
        if isinstance(usual, tuple):
            return isinstance(value, tuple) and all(isinstance(each, str) for each in value)
        if name == "threads" and isinstance(value, tuple):
            is_plane = len(value) == 2 and all(is_count(n, 1, MOST_THREADS) for n in value)
            return is_plane and math.prod(value) <= MOST_THREADS
        if name == "vector_bytes":
            return value is None or (is_count(value, 8, 64) and value.bit_count() == 1)
        return (value is None and usual is None) or is_count(value, *_LIMITS.get(name, (1, 0)))


def is_count(value: object, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


_LIMITS = {
    "recompute_budget": (0, 2000),
    "levels": (1, 1024),
    "unroll": (1, 16),
    "prefetch": (0, 64),
    "width": (1, 2**16),
    "block": (1, 8),
    "vector_axis": (0, 2),
    "parallel_work": (0, 2**40),
    "level_threads": (1, 32),
    "thread_columns": (1, 8),
}

DEFAULTS = Choices()
