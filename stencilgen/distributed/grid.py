"""`Grid`, which cuts I and J among ranks and makes their fields."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from stencilgen import storage
from stencilgen.distributed import saves
from stencilgen.distributed.communicator import communicator_of, world
from stencilgen.distributed.decomposition import ROW_COST, decompose
from stencilgen.distributed.distribution import GridDistribution
from stencilgen.distributed.fields import element_type, local_arrays_of, on_device, with_halo
from stencilgen.distributed.grid_field import GridField
from stencilgen.distributed.links import make_link, start_device
from stencilgen.distributed.stepwise import Subdomain
from stencilgen.errors import ArgumentError, shown
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.program import BufferPart
from stencilgen.runtime.arrays.buffers import sliced
from stencilgen.runtime.arrays.foreign import unwrap
from stencilgen.runtime.backends import find_backend
from stencilgen.runtime.checks.arguments import integers


class Grid:
    """A domain whose I and J are cut among MPI ranks. It makes the fields that live on it.

    `shape` has I and J, and may have K, which is then every field's unless it asks for another column.
    With `strict`, sums have the same bits on any number of ranks and threads.
    `halo`, `periodic` and `parts` are for I and J. One halo or truth value stands for both.
    `comm` is a communicator of mpi4py. It is `COMM_WORLD` by default, and a run without mpi4py is one rank.
    """

    def __init__(
        self,
        shape: Sequence[int],
        halo: int | Sequence[int],
        periodic: bool | Sequence[bool] = False,
        comm: Any = None,
        *,
        parts: Sequence[int] | None = None,
        backend: str | None = None,
        strict: bool = False,
    ) -> None:
        self.shape, chosen = integers(shape, "shape"), find_backend(backend)
        start_device(chosen.device)
        self._comm = world() if comm is None else comm
        communicator = communicator_of(self._comm)
        if len(self.shape) not in (2, 3) or min(self.shape) < 1:
            hint = "Give positive sizes for I and J, and perhaps for K."
            raise ArgumentError(f"Invalid shape: {self.shape}", hint=hint)
        if not isinstance(strict, bool):
            raise ArgumentError(f"Invalid strict: {shown(strict)}", hint="Give True or False.")
        self.strict = strict
        wraps = tuple(periodic) if isinstance(periodic, Sequence) else (periodic, periodic)
        if len(wraps) != 2 or not all(isinstance(each, bool | np.bool_) for each in wraps):
            raise ArgumentError(f"Invalid periodic: {shown(periodic)}", hint="Give one truth value, or two.")
        self.halo = _pair((halo, halo) if isinstance(halo, int | np.integer) else halo, "halo", 0)
        self.periodic, self.backend = (bool(wraps[0]), bool(wraps[1])), chosen.name
        grid = decompose(
            (self.shape[0], self.shape[1]),
            self.halo,
            self.periodic,
            communicator.size,
            None if parts is None else _pair(parts, "parts", 1),
            ROW_COST if chosen.order[-1] == "I" else 1,
        )
        self.size, self.parts = communicator.size, tuple(axis.parts for axis in grid.axes)
        # Messages are packed in the order of the arrays' axes. Their device is each rank's own business.
        communicator.agree(f"it makes {self!r}, in the order {chosen.order}")
        link = make_link(communicator, chosen.device)
        self._own = Subdomain(grid, communicator, link, chosen, strict)
        self._distribution = GridDistribution(self)

    def __repr__(self) -> str:
        settings = f"halo={self.halo}, periodic={self.periodic}, parts={self.parts}"
        return f"Grid({self.shape}, {settings}{', strict=True' * self.strict})"

    def __deepcopy__(self, memo: Any) -> "Grid":
        return self

    # As properties, these three are never captured, so a program is the same on all ranks.
    @property
    def comm(self) -> Any:
        """The communicator, for your own MPI calls; None without mpi4py. The grid's messages use a copy."""
        return self._comm

    @property
    def rank(self) -> int:
        return self._own.communicator.rank

    @property
    def slices(self) -> tuple[slice, slice]:
        """This rank's columns: `whole[grid.slices]` has the shape of a field's `local`."""
        return self._own.slices

    def zeros(self, dtype: Any = np.float64, *, column: Sequence[int] | None = None) -> GridField:
        """A new field. `column` is its shape after I and J: `()` for 2D, or `(nk, 5)` for five tracers."""
        rest = self.shape[2:] if column is None else integers(column, "column")
        if min(rest, default=1) < 1:
            raise ArgumentError(f"Invalid column: {rest}", hint="Give positive sizes.")
        element = storage.empty((0,), dtype, backend="numpy")
        kind = element_type(element.dtype if element.ndim == 1 else np.dtype(dtype))
        communicator = self._own.communicator
        communicator.agree(f"it makes a field of {element.dtype}{list(rest)} on {self!r}")
        local_array = self._own.new_array(kind, self.shape[:2] + rest)
        local_array.number = communicator.next_field()
        return GridField(self, local_array, views.whole(0, self.shape[:2] + rest))

    def scatter(self, array: Any, root: int = 0) -> GridField:
        """A new field with the values of rank `root`'s array, which covers the grid. Others may pass None."""
        own, communicator = self._own, self._own.communicator
        root = communicator.checked_root(root)
        communicator.agree(f"it scatters an array from {root}")
        with communicator.together():
            whole = on_device(unwrap(array), None, Device.CPU) if self.rank == root else None
            form: Any = None if whole is None else (whole.shape, whole.dtype)
            shape, dtype = communicator.comm.bcast(form, root) if communicator.comm else form
        if shape[:2] != self.shape[:2]:
            message = f"an array of shape {shape} does not cover a grid of {self.shape[:2]} columns"
            raise ArgumentError(message)
        field = self.zeros(dtype, column=shape[2:])
        with communicator.together():
            target = sliced(field._local_array.array, field._local_view())
            if whole is None:
                communicator.comm.Recv(part := np.empty(target.shape, dtype), root)
            else:
                part = whole[self.slices]
                for rank, columns in own.others(whole):
                    communicator.comm.Send(np.ascontiguousarray(columns), rank)
            target[...] = on_device(part, dtype, own.device)
        return field

    def exchange(self, *fields: GridField) -> None:
        """Makes these fields' whole halos current, for code that reads `padded.local`."""
        local_arrays = dict(enumerate(local_arrays_of(self, fields)))
        for field in fields:
            with_halo(views.whole(0, field._layout.shape), field._layout.shape, self._own.grid)
        layers = [(range(-width, 0), range(1), range(1, width + 1)) for width in self.halo]
        needed = frozenset(
            BufferPart(slot, (i, j, *map(range, local_array.array.shape[2:])))
            for slot, local_array in local_arrays.items()
            for i, j in itertools.product(*layers)
            if i and j and (i.start or j.start)
        )
        with self._own.agreed("it exchanges halos", local_arrays):
            self._own.refresh(local_arrays, needed)

    def save(self, path: str | os.PathLike[str], /, **contents: Any) -> None:
        """Writes fields, ordinary arrays and plain values to a Zarr folder. Each rank writes its own share.

        An earlier save at `path` stays as it was until this one is complete.
        """
        saves.save(self, path, contents)

    def load(self, path: str | os.PathLike[str], /, *names: str) -> dict[str, Any]:
        """What `save` has written, or just these names, on any number of ranks. The fields are new ones."""
        return saves.load(self, path, names)


def _pair(value: Any, what: str, least: int) -> tuple[int, int]:
    given = integers(value, what)
    if len(given) != 2 or min(given) < least:
        raise ArgumentError(f"Invalid {what}: {given}", hint=f"Give {least} or more for each of I and J.")
    return given[0], given[1]
