"""A field's storage and views, and the few collective operations from which all others are made."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from stencilgen.distributed.decomposition import Decomposition
from stencilgen.distributed.local_arrays import LocalArray
from stencilgen.distributed.reads import is_wide
from stencilgen.distributed.reductions import ReductionRunner
from stencilgen.distributed.stepwise import Subdomain
from stencilgen.errors import ArgumentError, ArgumentTypeError, shown
from stencilgen.ir import views
from stencilgen.ir.boxes import Box, shift
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import I, J, Scalar
from stencilgen.ir.program import Dim, ProgramBuffer, Reduce, View
from stencilgen.ir.types import DType, Op
from stencilgen.programs.distribution import DistributedArray
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.buffers import sliced
from stencilgen.runtime.arrays.foreign import check_unmasked, is_on_gpu
from stencilgen.runtime.arrays.memory import address

_PLAIN = (int, float, complex, np.generic, str, type, np.dtype, type(None))


def is_plain(value: object) -> bool:
    """True for an argument of NumPy's that is no array, such as a number or a type."""
    return isinstance(value, _PLAIN)


def with_halo(view: View, shape: Sequence[int], grid: Decomposition) -> View:
    """Widens a view of a field of this shape by the halo. Both must have all of the grid's I and J."""
    if view.dims[:2] != (Dim(0, 1, I), Dim(0, 1, J)) or not view.shape[:2] == shape[:2] == grid.shape:
        raise ArgumentError(
            "this needs a whole field of the grid, or a view that keeps all of I and J and is not `padded`",
            hint="Slice only K and the data dimensions. A stencil takes `origin` and `domain` for I and J.",
        )
    i, j = (range(-axis.halo, axis.size + axis.halo) for axis in grid.axes)
    return views.select(view, (i, j, *map(range, view.shape[2:])))


class DistributedField(DistributedArray):
    """A field or a view of one. `GridField` adds NumPy's protocols."""

    _whole: "DistributedField | None"

    def __init__(
        self, grid: Any, local_array: LocalArray, view: View, whole: "DistributedField | None" = None
    ):
        self.grid, self._local_array, self._view, self._whole = grid, local_array, view, whole
        self._own: Subdomain = grid._own
        self._layout = local_array.layout
        self._distribution = grid._distribution
        self._form = (grid, local_array.buffer, view, whole is None)
        self.shape, self.ndim, self.size = view.shape, len(view.shape), view.size
        self.dtype = local_array.array.dtype

    def __repr__(self) -> str:
        return f"<grid field of {self.dtype}{list(self.shape)}>"

    def _local_part(self) -> tuple[ProgramBuffer, int]:
        return self._local_array.buffer, address(self._local_array.array)

    def _viewed(self, view: View) -> Self:
        whole = self if self._whole is None else self._whole
        return type(self)(self.grid, self._local_array, view._replace(slot=0), whole)

    def _new(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Self:
        """Another field of this grid, of zeros. It may have other sizes along I and J."""
        local_array = self._own.new_array(element_type(dtype), tuple(shape))
        return type(self)(self.grid, local_array, views.whole(0, tuple(shape)))

    def _with_halo(self) -> View:
        return with_halo(self._view, self._layout.shape, self._own.grid)

    @property
    def padded(self) -> Self:
        """A view that includes the halo. What is written to a periodic halo is dropped."""
        return self._viewed(self._with_halo())

    @property
    def local(self) -> Any:
        """This rank's columns, as an ordinary array. No halo is trusted while any view of it lives."""
        return sliced(self._local_array.lend(), self._local_view())

    @local.setter
    def local(self, values: Any) -> None:
        self.local[...] = values

    def _local_view(self) -> View:
        """This rank's columns of the view, with the indices of its local array."""
        own, view = self._own, self._view
        rest = tuple(map(range, view.shape[2:]))
        halos = [axis.halo for axis in own.grid.axes]
        is_padded = [dim.start for dim in view.dims[:2]] == [-n for n in halos] and len(view.shape) >= 2
        margins = halos if is_padded else [0, 0]
        if is_padded:
            view = views.select(view, (*(range(n, view.shape[a] - n) for a, n in enumerate(halos)), *rest))
        with_halo(view, self._layout.shape, own.grid)
        i, j = (range(s.start - n, s.stop + n) for s, n in zip(own.slices, margins, strict=True))
        return self._layout.local(own.communicator.rank, views.select(view, (i, j, *rest)))

    def _owned_part(self, box: Box) -> Any:
        """Views these points of the grid, which this rank must own. Writing there makes no halo stale."""
        grid = self._own.grid
        i, j = (shift(points, axis.halo) for points, axis in zip(box, grid.axes, strict=False))
        view = views.select(self._with_halo(), (i, j, *box[2:]))
        return sliced(self._local_array.array, self._layout.local(self._own.communicator.rank, view))

    def __getitem__(self, key: Any) -> Any:
        view, is_element = views.indexed(self._view, key)
        return self._viewed(view)._reduce(Op.MAX) if is_element else self._viewed(view)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Assigns a number, a view of one of the grid's fields, or an array that each rank has whole."""
        target = self._viewed(views.indexed(self._view, key)[0])
        if not isinstance(value, DistributedField):
            value = on_device(value, self.dtype, self._own.device)
        elif (value._local_array, value._view) == (self._local_array, target._view):  # as after `+=`
            return
        target._fill("a copy", [value], lambda part, source: operator.setitem(part, ..., source))

    def _fill(
        self, name: str, operands: Sequence[Any], work: Callable[..., object], shared_axes: int | None = None
    ) -> None:
        """Has each rank call `work` with its part of this view, and with what goes with that of each operand.

        Those are fields, arrays on the device, or plain values. They are broadcast to this view, unless they
        share only its first axes.
        """
        fields = [self, *(each for each in operands if isinstance(each, DistributedField))]
        local_arrays = local_arrays_of(self.grid, fields)
        ordinary, sources = dict[int, Any](), []
        for operand in (each for each in operands if not is_plain(each)):
            if isinstance(operand, DistributedField):
                source = operand._view._replace(slot=local_arrays.index(operand._local_array))
            else:
                source = views.whole(len(local_arrays) + len(ordinary), operand.shape)
                ordinary[source.slot] = operand
            if not (shared_axes or views.can_broadcast(source.shape, self.shape)):
                raise ArgumentError(f"values of shape {source.shape} do not fit a part of shape {self.shape}")
            sources.append(source if shared_axes else views.broadcast(source, self.shape))
        if not self.size:
            return
        target, read = (
            self._view._replace(shape=self.shape[:shared_axes]),
            (each._view for each in fields[1:]),
        )
        names = [views.format_view(view, "") for view in (self._view, *read)]
        action = f"it sets {names[0]} by {name}{' from ' * (len(names) > 1)}{', '.join(names[1:])}"
        with self._own.reading(action, target, sources, dict(enumerate(local_arrays)), ordinary) as parts:
            self._local_array.fresh = frozenset()
            if (own := self._own_part()) and parts is not None:
                arrays = iter(parts)
                work(own[0], *(each if is_plain(each) else next(arrays) for each in operands))

    def _own_part(self) -> tuple[Any, list[range]] | None:
        """What this rank owns of the view, and the indices of that. None if it is nothing."""
        rank = self._own.communicator.rank
        if (chosen := self._layout.selection(rank, self._view)) is None:
            return None
        return sliced(
            self._local_array.array, self._layout.local(rank, views.select(self._view, chosen))
        ), chosen

    def _replicated(self) -> Any:
        """A view with one row or one column, as an ordinary array on every rank."""
        if is_wide(self._view) and self.size:
            raise ArgumentTypeError(
                "a grid's field is no array, since each rank holds only a part of it",
                hint="Take `local` for this rank's part, or `gather()` for the whole.",
            )
        result = on_device(np.empty(self.shape, self.dtype), None, self._own.device)
        if self.size:
            action, target = (
                f"it copies {views.format_view(self._view, '')} to all",
                views.whole(1, self.shape),
            )
            with self._own.reading(action, target, [self._view], {0: self._local_array}, {}) as parts:
                assert parts is not None
                result[...] = parts[0]
        return result

    def _from_all(
        self, name: str, function: Callable[[Any, list[range]], Any]
    ) -> list[tuple[list[range], Any]]:
        """The indices that each rank owns of the view, and the small array that `function` makes there."""
        self._layout.check_owned(self._view)
        comm = self._own.communicator.comm
        with self._own.agreed(
            f"it does {name} on {views.format_view(self._view, '')}", {0: self._local_array}
        ):
            own = self._own_part()
            result = own and (own[1], on_device(function(*own), None, Device.CPU))
            return list(filter(None, comm.allgather(result) if comm else [result]))

    def _reduce(self, op: Op) -> Any:
        if not self.size:
            raise ArgumentError("an empty part of a field cannot be reduced")
        dtype = self._local_array.buffer.dtype
        result = Scalar("result", max(dtype, DType.INT64) if op is Op.ADD else dtype)
        runner = ReductionRunner({0: self._local_array.array}, self._own.communicator)
        action = f"it reduces {views.format_view(self._view, '')} by {op.value}"
        self._own.do(action, Reduce(result, op, self._view), {0: self._local_array}, runner.run)
        return runner.values[result]

    def gather(self, root: int | None = 0) -> Any:
        """A NumPy array of the whole field on rank `root`, and None on the others. With None, all get it."""
        own, communicator = self._own, self._own.communicator
        self._layout.check_owned(self._view)
        collector = 0 if root is None else communicator.checked_root(root)
        with own.agreed(f"it gathers {views.format_view(self._view, '')} to {root}", {0: self._local_array}):
            whole: Any = np.empty(self.shape, self.dtype) if root in (None, communicator.rank) else None
            held = self._own_part()
            part = held and on_device(held[0], None, Device.CPU)
            if communicator.rank != collector and held:
                communicator.comm.Send(np.ascontiguousarray(part), collector)
            for rank in range(communicator.size) if communicator.rank == collector else ():
                if (chosen := self._layout.selection(rank, self._view)) is None:
                    continue
                place = whole[(*(slice(each.start, each.stop) for each in chosen), ...)]
                arriving: Any = part if rank == collector else np.empty(place.shape, self.dtype)
                if rank != collector:
                    communicator.comm.Recv(arriving, rank)
                place[...] = arriving
            if root is None and communicator.comm:
                communicator.comm.Bcast(whole, collector)
        return whole

    def __deepcopy__(self, memo: dict[int, Any]) -> "DistributedField":
        if self._whole is not None:
            if id(self._whole) not in memo:
                memo[id(self._whole)] = self._whole.__deepcopy__(memo)
            whole: DistributedField = memo[id(self._whole)]
            return whole._viewed(self._view)
        copied: DistributedField = self._new(self.dtype, self.shape)
        copied._local_array.array[...] = self._local_array.array
        return copied

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError("a grid's field cannot be pickled", hint="Use `Grid.save`.")


def element_type(dtype: np.dtype[Any]) -> DType:
    if (found := DType.of(dtype)) is None:
        raise ArgumentTypeError(f"Invalid dtype: a grid's field cannot hold {dtype}")
    return found


def local_arrays_of(grid: object, fields: Iterable[object]) -> list[LocalArray]:
    """This rank's arrays of the fields, each once. They must all belong to `grid`."""
    found = {}
    for field in fields:
        if not isinstance(field, DistributedField) or field.grid is not grid:
            raise ArgumentError(f"{shown(field)} is no field of this grid")
        found[field._local_array] = True
    return list(found)


def on_device(value: Any, dtype: Any, device: Device) -> Any:
    check_unmasked("The array", value)
    try:
        values: Any = value if is_on_gpu(value) else np.asarray(value, dtype)
    except (TypeError, ValueError, OverflowError) as problem:
        raise ArgumentTypeError(f"these values do not fit a field of {dtype}: {problem}") from None
    if device is Device.GPU:
        return cuda.cupy().asarray(values)
    return values.get() if is_on_gpu(values) else values
