"""`GridField`: to its user one array over the whole grid, of which each rank holds a part."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from stencilgen.distributed.decomposition import Decomposition
from stencilgen.distributed.local_arrays import LocalArray
from stencilgen.distributed.reductions import ReductionRunner
from stencilgen.distributed.stepwise import Subdomain, run_copy
from stencilgen.errors import ArgumentError, ArgumentTypeError, shown
from stencilgen.ir import build, views
from stencilgen.ir.boxes import Box, shift
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import I, J, Scalar
from stencilgen.ir.program import Copy, Dim, ProgramBuffer, Reduce, View
from stencilgen.ir.types import DType, Op
from stencilgen.programs.distribution import REDUCTIONS, DistributedArray
from stencilgen.runtime import cuda
from stencilgen.runtime.arrays.buffers import sliced
from stencilgen.runtime.arrays.foreign import check_unmasked, is_on_gpu
from stencilgen.runtime.arrays.memory import address


def with_halo(view: View, grid: Decomposition) -> View:
    """Widens a view by the halo. It must have all of I and J."""
    if view.dims[:2] != (Dim(0, 1, I), Dim(0, 1, J)) or view.shape[:2] != grid.shape:
        raise ArgumentError(
            "this needs a whole field of the grid, or a view that keeps all of I and J and is not `padded`",
            hint="Slice only K and the data dimensions. A stencil takes `origin` and `domain` for I and J.",
        )
    i, j = (range(-axis.halo, axis.size + axis.halo) for axis in grid.axes)
    return views.select(view, (i, j, *map(range, view.shape[2:])))


class GridField(DistributedArray):
    """A field or a view of one. All ranks must read and write it together, except through `local`."""

    __array_ufunc__ = None
    _whole: "GridField | None"

    def __init__(self, grid: Any, local_array: LocalArray, view: View, whole: "GridField | None" = None):
        self.grid, self._local_array, self._view, self._whole = grid, local_array, view, whole
        self._own: Subdomain = grid._own
        self._distribution = grid._distribution
        self._form = (grid, local_array.buffer, view, whole is None)
        self.shape, self.ndim, self.size = view.shape, len(view.shape), view.size
        self.dtype = local_array.array.dtype

    def __repr__(self) -> str:
        return f"<grid field of {self.dtype}{list(self.shape)}>"

    def _local_part(self) -> tuple[ProgramBuffer, int]:
        return self._local_array.buffer, address(self._local_array.array)

    def _viewed(self, view: View) -> "GridField":
        whole = self if self._whole is None else self._whole
        return GridField(self.grid, self._local_array, view._replace(slot=0), whole)

    @property
    def padded(self) -> "GridField":
        """A view that includes the halo. What is written to a periodic halo is dropped."""
        return self._viewed(with_halo(self._view, self._own.grid))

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
        with_halo(view, own.grid)
        i, j = (range(s.start - n, s.stop + n) for s, n in zip(own.slices, margins, strict=True))
        return own.sharer([0]).local(views.select(view, (i, j, *rest)))

    def _owned_part(self, box: Box) -> Any:
        """Views these points of the grid, which this rank must own. Writing there makes no halo stale."""
        grid = self._own.grid
        i, j = (shift(points, axis.halo) for points, axis in zip(box, grid.axes, strict=False))
        view = views.select(with_halo(self._view, grid), (i, j, *box[2:]))
        return sliced(self._local_array.array, self._own.sharer([0]).local(view))

    def _indexed(self, key: Any) -> tuple[View, bool]:
        try:
            return views.indexed(self._view, key)
        except TypeError as problem:
            raise ArgumentTypeError(str(problem), hint="A grid's field takes slices and integers.") from None

    def __getitem__(self, key: Any) -> Any:
        view, is_element = self._indexed(key)
        return self._viewed(view).max() if is_element else self._viewed(view)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Assigns a number, a view of one of the grid's fields, or an array that each rank has whole."""
        target = self._indexed(key)[0]
        fields = [self, value] if isinstance(value, GridField) else [self]
        local_arrays = dict(enumerate(local_arrays_of(self.grid, fields)))
        arrays = {slot: each.array for slot, each in local_arrays.items()}
        if isinstance(value, GridField):
            source = value._view._replace(slot=max(local_arrays))
        else:
            arrays[1] = on_device(value, self.dtype, self._own.device)
            source = views.whole(1, arrays[1].shape)
        if not views.can_broadcast(source.shape, target.shape):
            raise ArgumentError(f"values of shape {source.shape} do not fit a part of shape {target.shape}")
        if target.size:
            source = views.broadcast(source, target.shape)
            names = [views.format_view(view, "") for view in (target, source) if view.slot in local_arrays]
            action = f"it sets {' from '.join(names)}"
            self._own.do(action, Copy(target, source), local_arrays, lambda copy: run_copy(arrays, copy))

    def negate(self) -> None:
        """Changes the sign of each element, in place."""
        if self._local_array.buffer.dtype is DType.BOOL:
            raise ArgumentTypeError("a field of bools has no sign")

        def run(copy: Copy) -> None:
            part = sliced(self._local_array.array, copy.target)
            part[...] = -part

        if self.size:
            # It is shared as a fill is, since each rank needs only the points that it owns.
            step = Copy(self._view, build.literal(0, self._local_array.buffer.dtype))
            self._own.do(f"it negates {views.format_view(self._view, '')}", step, {0: self._local_array}, run)

    def sum(self) -> Any:
        """The sum over all ranks. Each gets the same number, as it does from `min`, `max` and `mean`."""
        return self._reduce(Op.ADD)

    def min(self) -> Any:
        return self._reduce(Op.MIN)

    def max(self) -> Any:
        return self._reduce(Op.MAX)

    def mean(self) -> Any:
        return self.sum() / self.size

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
        with_halo(self._view, own.grid)
        collector = 0 if root is None else communicator.checked_root(root)
        with own.agreed(f"it gathers {views.format_view(self._view, '')} to {root}", {0: self._local_array}):
            part = on_device(sliced(self._local_array.array, self._local_view()), None, Device.CPU)
            whole: Any = np.empty(self.shape, self.dtype) if root in (None, communicator.rank) else None
            if communicator.rank == collector:
                whole[own.slices] = part
                for rank, columns in own.others(whole):
                    communicator.comm.Recv(arriving := np.empty(columns.shape, self.dtype), rank)
                    columns[...] = arriving
            else:
                communicator.comm.Send(np.ascontiguousarray(part), collector)
            if root is None and communicator.comm:
                communicator.comm.Bcast(whole, collector)
        return whole

    def __deepcopy__(self, memo: dict[int, Any]) -> "GridField":
        if self._whole is not None:
            if id(self._whole) not in memo:
                memo[id(self._whole)] = self._whole.__deepcopy__(memo)
            whole: GridField = memo[id(self._whole)]
            return whole._viewed(self._view)
        copied: GridField = self.grid.zeros(self.dtype, column=self.shape[2:])
        copied._local_array.array[...] = self._local_array.array
        return copied

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError("a grid's field cannot be pickled", hint="Use `Grid.save`.")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in REDUCTIONS and len(args) == 1 and not kwargs:
            return getattr(self, REDUCTIONS[function])()
        return self.__array__()

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentTypeError(
            "a grid's field is no array, since each rank holds only a part of it",
            hint="Compute with a stencil, or take `local` for this rank's part, or `gather()` for the whole.",
        )

    # Otherwise `==` would give a silent False, and the others an error without advice.
    __eq__: Callable[..., Any] = __array__
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __neg__ = __abs__ = __lt__ = __gt__ = __array__
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __le__ = __ge__ = __array__
    __bool__: Callable[..., Any] = __array__
    __hash__ = object.__hash__


def local_arrays_of(grid: object, fields: Iterable[object]) -> list[LocalArray]:
    """This rank's arrays of the fields, each once. They must all belong to `grid`."""
    found = {}
    for field in fields:
        if not isinstance(field, GridField) or field.grid is not grid:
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
