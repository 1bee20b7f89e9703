"""The format of a save, which is kept for ever: a group of Zarr 3.

- Its attribute `stencilgen-save` has the format's version, the grid's columns, and the names of the fields
  and of the ordinary arrays. Plain values are its other attributes.
- Each field and each ordinary array is an array of its name, with named dimensions and a checksum in each
  chunk. No chunk is left out.
- The halo beyond each wall is an array `wall-halos/NAME-SIDE`, whose attribute `corner` is the point of the
  grid at its first index.
"""

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stencilgen.distributed.chunks import Chunk, slices_of
from stencilgen.distributed.decomposition import Decomposition
from stencilgen.distributed.drafts import flush
from stencilgen.errors import SaveError
from stencilgen.ir.boxes import Box

FORMAT = 1
_MARK, _HALOS, _METADATA = "stencilgen-save", "wall-halos", "zarr.json"


class Contents(NamedTuple):
    """What a save holds. `fields` has each field's arrays: the interior, and then the halos."""

    columns: tuple[int, ...]
    fields: dict[str, list[str]]
    arrays: list[str]
    values: dict[str, Any]


def _zarr() -> Any:
    try:
        import zarr
    except ImportError as problem:
        raise SaveError(f"Zarr cannot be loaded: {problem}", hint='Install "stencilgen[io]".') from None
    return zarr


def field_boxes(grid: Decomposition, name: str, column: Sequence[int]) -> Iterator[tuple[str, Box]]:
    """The arrays that hold a field, each with its points."""
    rest = tuple(map(range, column))
    yield name, (*map(range, grid.shape), *rest)
    for side, columns in grid.walls():
        yield f"{_HALOS}/{name}-{side}", (*columns, *rest)


def start_save(folder: Path, contents: Contents) -> None:
    """Writes the group, without its arrays."""
    mark = {
        "format": FORMAT,
        "columns": contents.columns,
        "fields": contents.fields,
        "arrays": contents.arrays,
    }
    _zarr().create_group(folder, zarr_format=3, attributes={_MARK: mark, **contents.values})


def add_array(
    folder: Path, name: str, box: Box, chunks: tuple[int, ...], dtype: Any, dimensions: Sequence[str]
) -> None:
    """Describes an array, whose chunks are still to be written."""
    is_halo = name.startswith(f"{_HALOS}/")
    labels = [f"{name.partition('/')[2]}-{each}" for each in dimensions] if is_halo else dimensions
    _zarr().create_array(
        folder,
        name=name,
        shape=tuple(map(len, box)),
        chunks=chunks,
        dtype=dtype,
        compressors=_zarr().codecs.Crc32cCodec(),
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=labels,
        attributes={"corner": [each.start for each in box]} if is_halo else {},
    )


def finish_save(folder: Path) -> None:
    """Lists the arrays in the group's own file, where xarray looks first, and flushes all descriptions."""
    read_contents(folder)  # which fails if the draft was taken away meanwhile
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # is an extension of Zarr 3
        _zarr().consolidate_metadata(folder)
    for path in folder.rglob(_METADATA):
        flush(path)


def read_contents(folder: Path) -> Contents:
    values = dict(_zarr().open_group(folder, mode="r", use_consolidated=False).attrs)
    mark = values.pop(_MARK, None)
    if not isinstance(mark, Mapping):
        raise SaveError("`Grid.save` has not written this group")
    if mark["format"] > FORMAT:
        message = f"it has format {mark['format']}, and this release reads up to {FORMAT}"
        raise SaveError(message, hint="Upgrade stencilgen.")
    return Contents(tuple(mark["columns"]), mark["fields"], mark["arrays"], values)


def check_replaceable(folder: Path) -> None:
    """Refuses a folder that has anything which a save has not put there, since it would be deleted."""
    hint = "Choose another path, or remove this one yourself."
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if _METADATA in present:
        contents = read_contents(folder)
        present -= {_METADATA, _HALOS, *contents.fields, *contents.arrays}
    if present:
        raise SaveError(f"it holds `{min(present)}`, which is no part of a save", hint=hint)


class StoredArray:
    """One array of a save. `box` has the points of the grid that it holds."""

    def __init__(self, folder: Path, name: str, mode: str) -> None:
        self._folder, self._name = folder / name, name
        with _zarr().config.set({"array.write_empty_chunks": True}):
            self._array = array = _zarr().open_array(folder, path=name, mode=mode)
        self.dtype, self.chunk_shape = array.dtype, tuple(array.chunks)
        corner = array.attrs.get("corner", [0] * array.ndim)
        self.box: Box = tuple(range(at, at + size) for at, size in zip(corner, array.shape, strict=True))

    @functools.cached_property
    def only_chunk(self) -> Chunk:
        """That of an ordinary array."""
        return Chunk((0,) * len(self.box), self.box)

    def write(self, chunk: Chunk, values: Any) -> None:
        if all(chunk.box):
            self._array[slices_of(chunk.box, self.box)] = values
            flush(self._file(chunk))

    def read(self, chunk: Chunk) -> Any:
        if all(chunk.box) and not self._file(chunk).exists():  # Zarr would give zeros
            raise SaveError(f"the chunk {chunk.numbers} of `{self._name}` is missing")
        return self._array[slices_of(chunk.box, self.box)]

    def _file(self, chunk: Chunk) -> Path:
        key: str = self._array.metadata.encode_chunk_key(chunk.numbers)
        return self._folder / key
