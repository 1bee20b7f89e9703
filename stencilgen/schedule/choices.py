"""The schedulers' knobs. Every setting gives the same results; None leaves a choice to the scheduler."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CpuChoices:
    recompute_budget: int | None = None
    """Additions at each point that it is worth to avoid storing one temporary."""
    width: int | None = None
    levels: int | None = None
    prefetch: bool = True
    split_dear: bool = True
    """One library call a loop: short iterations overlap in the processor, where long ones wait."""
    stream_above: int | None = None
    parallel_work: int = 200_000
    """Additions in a call below which starting threads costs more than it saves."""


@dataclass(frozen=True)
class GpuChoices:
    recompute_budget: int = 200
    threads: tuple[int, int] | None = None
    levels: int | None = None
    level_threads: int | None = None
    unroll: int | None = None
    prefetch: int | None = None
    columns_on_chip: bool = True


@dataclass(frozen=True)
class Choices:
    cpu: CpuChoices = CpuChoices()
    gpu: GpuChoices = GpuChoices()


DEFAULTS = Choices()
