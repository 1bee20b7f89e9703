"""Answers a capture's questions about a grid's fields."""

from collections.abc import Collection, Mapping
from typing import Any

from stencilgen.derivatives.programs.budget import default_bytes
from stencilgen.distributed.calls import check_on_grid
from stencilgen.distributed.fields import with_halo
from stencilgen.distributed.grid_field import GridField
from stencilgen.distributed.layouts import FieldLayout
from stencilgen.distributed.stepwise import Subdomain
from stencilgen.ir import views
from stencilgen.ir.launches import slots_used
from stencilgen.ir.program import ProgramBuffer, Step, View
from stencilgen.ir.types import DType
from stencilgen.runtime.checks.arguments import CheckedCall
from stencilgen.runtime.checks.interface import Interface


class GridDistribution:
    """The `Distribution` of a grid's fields."""

    field_type: type = GridField

    def __init__(self, grid: Any) -> None:
        self.grid = grid
        self.own: Subdomain = grid._own
        self.device = self.own.device
        self.checkpoint_bytes = self.own.communicator.sum_over_nodes(default_bytes(self.device))

    def with_halo(self, view: View, shape: tuple[int, ...]) -> View:
        return with_halo(view, shape, self.own.grid)

    def local_buffer(self, dtype: DType, shape: tuple[int, ...]) -> ProgramBuffer:
        return self.own.local_buffer(self.own.layout(dtype, shape))

    def wall_halos(self, slot: int, shape: tuple[int, ...]) -> list[View]:
        walls = self.own.grid.walls() if shape[:2] == self.own.grid.shape else ()  # no other has a `padded`
        return [views.of_box(slot, (*columns, *map(range, shape[2:]))) for _, columns in walls]

    def layouts(self, fields: Mapping[int, ProgramBuffer]) -> dict[int, FieldLayout]:
        return {slot: self.own.layout(buffer.dtype, buffer.shape) for slot, buffer in fields.items()}

    def check_step(self, step: Step, fields: Mapping[int, ProgramBuffer]) -> None:
        self.own.sharer(self.layouts(fields), max(slots_used(step), default=0) + 1).share(step)

    def new_field(self, buffer: ProgramBuffer) -> GridField:
        return GridField(
            self.grid, self.own.new_array(buffer.dtype, buffer.shape), views.whole(0, buffer.shape)
        )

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
