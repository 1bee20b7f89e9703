"""The planner's knobs. Every setting is legal on every program; None leaves a choice to the planner.

Tuning records store these fields by name, so a name keeps its meaning.
"""

from dataclasses import dataclass
from typing import Any

from stencilgen.compiler.schedule.choices import is_count


@dataclass(frozen=True, kw_only=True)
class PlanChoices:
    fused: tuple[int, ...] = ()
    split: tuple[int, ...] = ()
    """Calls, numbered in the program's order, for which the cost model does not decide."""
    tile_steps: int = 0
    """Kernels that run on a time tile before it is at its widest. With 0, loops are not tiled."""
    tile_rows: int | None = None
    """The rows of a time tile where it is narrowest."""
    tile_levels: int | None = None
    """How far a time tile advances at once."""
    chain_levels: int | None = None
    """The most levels that a thread takes through a chain of kernels at once. With 0, there are no chains."""

    @staticmethod
    def allows(name: str, value: Any) -> bool:
        if name in ("fused", "split"):
            return isinstance(value, tuple) and all(is_count(n, 0, 2**31) for n in value)
        if name == "tile_steps":
            return is_count(value, 0, 64)
        return value is None or is_count(value, 0 if name == "chain_levels" else 1, 2**16)


DEFAULTS = PlanChoices()
