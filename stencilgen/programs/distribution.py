"""What programs know of arrays that are spread over ranks. `distributed/` implements it for a `Grid`.

A capture sees such an array whole, so its program is the same on every rank.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import I, J
from stencilgen.ir.program import ProgramBuffer, Step, View
from stencilgen.ir.types import DType
from stencilgen.programs.arrays.expressions import Read
from stencilgen.runtime.checks.arguments import CheckedCall
from stencilgen.runtime.checks.interface import Interface

METHODS = {
    *(
        "sum",
        "min",
        "max",
        "mean",
        "var",
        "std",
        "any",
        "all",
        "prod",
        "cumsum",
        "cumprod",
        "argmin",
        "argmax",
    ),
    *("copy", "astype", "fill", "clip", "round", "dot", "take", "repeat"),
    *("transpose", "swapaxes", "squeeze", "reshape", "ravel", "flatten"),
}
"""Those of an array that a distributed one has too."""
_TURNS = """
    transpose swapaxes moveaxis squeeze expand_dims flip flipud fliplr rot90 atleast_1d atleast_2d atleast_3d
"""
TURNS = {getattr(np, name) for name in _TURNS.split()}
"""The functions that give a view with its axes moved, flipped, added or dropped."""
_FUNCTIONS = """
    sum min max amin amax mean var std any all count_nonzero prod cumsum cumprod ptp argmin argmax average
    allclose array_equal dot vdot einsum diff gradient roll pad repeat tile
    concatenate stack vstack hstack dstack append split array_split take take_along_axis putmask
    where nonzero select clip round around fix isclose sinc polyval nan_to_num isposinf isneginf
    empty_like zeros_like ones_like full_like copy copyto shape ndim size ravel reshape
"""
FUNCTIONS = TURNS | {getattr(np, name) for name in _FUNCTIONS.split()} | {np.linalg.norm}
"""Besides the universal functions, those of NumPy that take a distributed array."""


def keeps_columns(view: View) -> bool:
    """True if a distributed array's view has I and J first. What is computed from it is distributed too."""
    return (view.dims[I].axis, view.dims[J].axis) == (I, J) and view.size > 0


def is_at_points(read: Read) -> bool:
    """True if the I or the J of a distributed array's element is a run-time index."""
    first_index = len(read.view.shape) - len(read.index)
    return any(dim.axis is not None and dim.axis >= first_index for dim in read.view.dims[:2])


def roll_pieces(shape: Sequence[int], shifts: Mapping[int, int]) -> Iterator[tuple[Any, Any]]:
    """The keys of the target and of the source for each copy that a roll along these axes consists of."""

    def along(axis: int, size: int) -> list[tuple[slice, slice]]:
        if not (shift := shifts.get(axis, 0) % size):
            return [(slice(None), slice(None))]
        return [(slice(shift, None), slice(-shift)), (slice(shift), slice(-shift, None))]

    for pairs in itertools.product(*itertools.starmap(along, enumerate(shape))):
        yield tuple(target for target, _ in pairs), tuple(source for _, source in pairs)


class Distribution(Protocol):
    """One way to cut arrays among ranks. Each method raises `GTError` for what the ranks cannot do."""

    device: Device
    grid: Any
    field_type: type
    checkpoint_bytes: int
    """What a derivative's checkpoints may take on all ranks together. It is the same on each."""

    def with_halo(self, view: View, shape: tuple[int, ...]) -> View:
        """Widens a view of the interior of an array of this shape by the halo."""

    def local_buffer(self, dtype: DType, shape: tuple[int, ...]) -> ProgramBuffer:
        """What this rank holds of a new array."""

    def wall_halos(self, slot: int, shape: tuple[int, ...]) -> list[View]:
        """The halos beyond the walls of an array. Those of a new one are zeros."""

    def check_step(self, step: Step, fields: Mapping[int, ProgramBuffer]) -> None:
        """Checks that the ranks can share a step. `fields` has the distributed ones among its buffers."""

    def check_call(
        self,
        interface: Interface,
        samples: Mapping[str, Any],
        names: Collection[str],
        origin: Any,
        domain: Any,
        validate: bool,
    ) -> CheckedCall:
        """Checks a stencil's call. The samples in `names` are for distributed arrays, with their halos."""


class DistributedArray:
    """The base of an array, or a view of one, of which each rank holds a part."""

    grid: Any
    shape: tuple[int, ...]
    _distribution: Distribution
    _view: View
    _whole: "DistributedArray | None"
    """The array that it is a view of."""
    _form: object
    """Equal for two arrays if a captured program can take one in place of the other."""

    @property
    def padded(self) -> Any:
        """A view that includes the halo."""
        raise NotImplementedError

    def _local_part(self) -> tuple[ProgramBuffer, int]:
        """The layout and the address of what this rank holds."""
        raise NotImplementedError

    def _viewed(self, view: View) -> "DistributedArray":
        """Another view of the whole array."""
        raise NotImplementedError
