"""Answers a capture's questions about a grid's fields."""

from collections.abc import Collection, Mapping
from typing import Any

from stencilgen.distributed.calls import check_on_grid
from stencilgen.distributed.fields import with_halo
from stencilgen.distributed.stepwise import Subdomain
from stencilgen.ir.program import Step, View
from stencilgen.runtime.checks.arguments import CheckedCall
from stencilgen.runtime.checks.interface import Interface


class GridDistribution:
    """The `Distribution` of a grid's fields."""

    def __init__(self, own: Subdomain) -> None:
        self.device = own.device
        self.own = own

    def with_halo(self, view: View) -> View:
        return with_halo(view, self.own.grid)

    def check_step(self, step: Step, slots: Collection[int]) -> None:
        self.own.sharer(slots).share(step)

    def check_call(
        self,
        interface: Interface,
        samples: Mapping[str, Any],
        names: Collection[str],
        origin: Any,
        domain: Any,
        validate: bool,
    ) -> CheckedCall:
        return check_on_grid(interface, samples, names, self.own.grid, origin, domain, validate)
