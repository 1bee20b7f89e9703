"""`Grid.save` and `Grid.load`. Rank 0 describes the arrays, and each rank writes and reads its own share."""

import contextlib
import functools
import json
import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stencilgen.distributed import drafts, save_format
from stencilgen.distributed.chunks import chunk_bytes, chunk_shape, read_chunks, write_chunks
from stencilgen.distributed.communicator import Communicator
from stencilgen.distributed.fields import DistributedField, local_arrays_of, on_device
from stencilgen.distributed.save_format import Contents, StoredArray, field_boxes
from stencilgen.errors import ArgumentError, ArgumentTypeError, GTError, SaveError, shown
from stencilgen.ir import views
from stencilgen.ir.modes import Device
from stencilgen.ir.nodes import K
from stencilgen.runtime.arrays.foreign import is_on_gpu


class _Attempt:
    """Work on files that may fail on some ranks. Those keep in step with the others until all are told."""

    def __init__(self, communicator: Communicator, what: str) -> None:
        self._communicator, self._what = communicator, what
        self._problem: Exception | None = None

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `work`, unless something has failed on this rank already."""
        with self._communicator.together():  # for Ctrl-C
            try:
                return None if self._problem else work(*arguments)
            except Exception as problem:
                self._problem = problem
        return None

    def on_root(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `work` on rank 0, and gives its result to all."""
        result = self.run(work, *arguments) if self._communicator.rank == 0 else None
        return self.settle(result)

    def settle(self, result: Any = None) -> Any:
        """Waits for all ranks. Raises on each if any has failed, and else returns rank 0's `result`."""
        problem, comm = self._problem, self._communicator.comm
        if isinstance(problem, GTError):
            complaint = problem.message, problem.hint
        else:
            complaint = f"{type(problem).__name__}: {problem}", ""
        own = result, complaint if problem else None
        with self._communicator.together():
            outcomes = comm.allgather(own) if comm else [own]
        for rank, (_, failure) in enumerate(outcomes):
            if failure:
                reason, hint = failure
                where = f" on rank {rank}" if comm else ""
                raise SaveError(f"cannot {self._what}{where}: {reason}", hint=hint) from problem
        return outcomes[0][0]


def save(grid: Any, path: str | os.PathLike[str], given: Mapping[str, Any]) -> None:
    """Writes a draft, and puts it in place once every rank's share is on the disk."""
    folder, own = _folder(path), grid._own
    fields, arrays, values = _sorted_out(given)
    local_arrays = dict(enumerate(local_arrays_of(grid, fields.values())))
    dimensions = _dimensions(grid.shape, fields, arrays)
    views_saved = [f"{name}={views.format_view(field._view, '')}" for name, field in fields.items()]
    arrays_saved = [f"{name}=<array {zlib.crc32(array.tobytes()):08x}>" for name, array in arrays.items()]
    action = f"it saves {', '.join([*views_saved, *arrays_saved, json.dumps(values)])} to {os.fspath(path)}"
    with own.agreed(action, local_arrays):
        pass

    boxes = {name: dict(field_boxes(own.grid, name, field.shape[2:])) for name, field in fields.items()}
    share_bytes = sum(field.size * field.dtype.itemsize for field in fields.values()) // own.grid.size
    contents = Contents(
        own.grid.shape, {name: list(each) for name, each in boxes.items()}, list(arrays), values
    )

    def describe(draft: Path) -> None:
        save_format.start_save(draft, contents)
        for name, field in fields.items():
            for part, box in boxes[name].items():
                chunks = chunks_of(field, box)
                save_format.add_array(draft, part, box, chunks, field.dtype, dimensions[name])
        for name, array in arrays.items():
            box, chunks = tuple(map(range, array.shape)), tuple(max(size, 1) for size in array.shape)
            save_format.add_array(draft, name, box, chunks, array.dtype, dimensions[name])
            stored = StoredArray(draft, name, "r+")
            stored.write(stored.only_chunk, array)

    def chunks_of(field: DistributedField, box: tuple[range, ...]) -> tuple[int, ...]:
        return chunk_shape(own.grid, box, chunk_bytes(share_bytes) // field.dtype.itemsize)

    attempt = _Attempt(own.communicator, f"save to {folder}")
    with _drafted(folder, attempt, is_root=own.communicator.rank == 0) as draft:
        attempt.on_root(describe, draft)
        for name, field in fields.items():
            for part, box in boxes[name].items():
                stored = attempt.run(StoredArray, draft, part, "r+")
                write = functools.partial(attempt.run, StoredArray.write, stored)
                with own.communicator.together():
                    write_chunks(field, box, chunks_of(field, box), write)
        attempt.settle()


@contextlib.contextmanager
def _drafted(folder: Path, attempt: _Attempt, is_root: bool) -> Iterator[Path]:
    """A new folder for all ranks, which takes the place of `folder` if all goes well."""

    def start() -> Path:
        save_format.check_replaceable(folder)
        return drafts.new_draft(folder)

    def finish() -> None:
        save_format.finish_save(draft)
        save_format.check_replaceable(folder)
        drafts.commit(draft, folder)

    draft = attempt.on_root(start)
    try:
        yield draft
        attempt.on_root(finish)
    except BaseException:
        if is_root:
            drafts.discard(draft)
        raise


def load(grid: Any, path: str | os.PathLike[str], names: Sequence[str]) -> dict[str, Any]:
    """New fields with the values of a save, and its other contents."""
    communicator, wanted = grid._own.communicator, _folder(path)
    communicator.agree(f"it loads {list(names) or 'all'} from {os.fspath(path)}")
    attempt = _Attempt(communicator, f"load {wanted}")

    def look() -> tuple[Path, tuple[int, int], Contents]:
        folder = drafts.latest(wanted)
        return folder, _identity(folder), save_format.read_contents(folder)

    def check_unchanged() -> None:
        if _identity(folder) != identity:
            raise SaveError("another save has replaced it meanwhile", hint="Load it again.")

    folder, identity, contents = attempt.on_root(look)
    present = [*contents.fields, *contents.arrays, *contents.values]
    if missing := [name for name in names if name not in present]:
        raise ArgumentError(f"{wanted} has no {shown(missing[0])}", hint=f"It has: {', '.join(present)}.")
    if contents.columns != grid.shape[:2]:
        raise ArgumentError(f"{wanted} has {contents.columns} columns, and this grid has {grid.shape[:2]}")
    loaded = {}
    for name in names or present:
        if name in contents.fields:
            dtype, column = attempt.on_root(_field_form, folder, name)
            loaded[name] = grid.zeros(dtype, column=column)
            attempt.run(_read_field, loaded[name], folder, contents.fields[name])
        elif name in contents.arrays:
            loaded[name] = attempt.run(_read_array, folder, name)
        else:
            loaded[name] = contents.values[name]
    attempt.settle()
    attempt.on_root(check_unchanged)
    return loaded


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_ino, status.st_mtime_ns


def _field_form(folder: Path, name: str) -> tuple[Any, tuple[int, ...]]:
    """A field's element type, and its shape after I and J."""
    stored = StoredArray(folder, name, "r")
    return stored.dtype, tuple(map(len, stored.box[2:]))


def _read_field(field: DistributedField, folder: Path, parts: Sequence[str]) -> None:
    for part in parts:
        stored = StoredArray(folder, part, "r")
        read_chunks(field, stored.box, stored.chunk_shape, stored.read)


def _read_array(folder: Path, name: str) -> Any:
    stored = StoredArray(folder, name, "r")
    return np.asarray(stored.read(stored.only_chunk))[()]


def _folder(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"{shown(path)} is no path")
    return Path(path).resolve()


def _sorted_out(
    given: Mapping[str, Any],
) -> tuple[dict[str, DistributedField], dict[str, Any], dict[str, Any]]:
    """The fields, the ordinary arrays and the plain values."""
    fields, arrays, values = {}, {}, {}
    for name, value in given.items():
        if not name.isidentifier() or name.startswith("_"):
            raise ArgumentError(
                f"{shown(name)} cannot be saved", hint="Use an identifier, with no `_` first."
            )
        if isinstance(value, DistributedField):
            value._with_halo()
            fields[name] = value
        elif (isinstance(value, np.ndarray | np.generic) or is_on_gpu(value)) and value.dtype.kind in "biufc":
            arrays[name] = on_device(value, None, Device.CPU)
        elif _is_plain(value):
            values[name] = value
        elif type(value) is float:  # JSON has neither infinities nor NaN
            arrays[name] = np.asarray(value)
        else:
            hint = (
                "Give a field, an array of numbers, or a number, a string, None, or a list or dict of those."
            )
            raise ArgumentTypeError(f"`{name}` is {shown(value)}, which cannot be saved", hint=hint)
    return fields, arrays, values


def _is_plain(value: object) -> bool:
    """True for what comes back from JSON as it was."""
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)


def _dimensions(
    shape: tuple[int, ...], fields: Mapping[str, DistributedField], arrays: Mapping[str, Any]
) -> dict[str, list[str]]:
    """The names of each one's dimensions. xarray wants one size for each name."""
    sizes = dict(zip("IJK", shape, strict=False))
    found: dict[str, list[str]] = {}
    for name, field in fields.items():
        found[name] = []
        for axis, size in enumerate(field.shape):
            label = "IJK"[axis] if axis <= K else f"D{axis - K - 1}"
            if sizes.setdefault(label, size) != size:
                label = f"{label}_{size}"
                sizes[label] = size
            found[name].append(label)
    for name, value in (*fields.items(), *arrays.items()):
        if name in sizes and value.shape != (sizes[name],):
            hint = f"Rename it, or give the {sizes[name]} coordinates of that dimension."
            raise ArgumentError(f"`{name}` has shape {value.shape}, and is a dimension's name", hint=hint)
    for name, array in arrays.items():
        found[name] = [name] if name in sizes else [f"{name}-{axis}" for axis in range(array.ndim)]
    return found
