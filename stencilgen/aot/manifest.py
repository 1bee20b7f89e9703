"""A bundle's format: its manifest, and the words in which its library takes a call. Both are kept for ever.

An entry is `int symbol(void* stream, int64_t* words)`, and returns a `Status`. The words are:

- for a stencil, flags and the three sizes of the domain. On a GPU, the address of a pinned word may be added
  to the flags. A fault's number then goes there, and `int symbol_fault(int64_t)` explains it;
- for a program, in their place, the handle of a state that the library has made or 0, whether the call has
  settings, and two zeros;
- for each parameter that is a number, an integer or the bits of a double;
- for each array, its address, its shape, its strides in bytes, and its origin along each of its `axes`;
- for each member of a program's state and then each result, a word that the library fills. For an array, that
  is the first word of the parameter whose array it now holds;
- for each changeable setting, a number. Only a call that has settings needs these words.

A program's `create_symbol` takes the same words and four more. On a grid, the first two give it the host's
function for an `MpiAction`, and a communicator. It fills in the handle, the state's members, the settings,
and last this rank's first and last column. `free_symbol` takes the handle as its only word.
"""

import dataclasses
import enum
import hashlib
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stencilgen.errors import BuildError
from stencilgen.info import AccessKind
from stencilgen.ir.types import DType

FORMAT = 3
"""Format 1 lacks a program's `settings`, and format 2 all that follows them in an `Entry`."""
WORDS_FORMAT = 1
MANIFEST = "manifest.json"
HELPER = "lib/stencilgen-replay.so"
"""runtime/cpu/replay.cpp, for Python's repeated calls. It is no part of the format, and may be ignored."""
VALIDATE, HAS_DOMAIN = 1, 2
HEAD_WORDS = 4
STATE_WORD, HAS_SETTINGS_WORD = 0, 1
MOST_DIMENSIONS = 8
_REBUILD = "Copy the bundle again, or rebuild it."


class Status(enum.IntEnum):
    OK = 0
    BAD_ARGUMENT = 1
    OUT_OF_MEMORY = 2
    WRONG_PROCESSOR = 3
    DEVICE_FAILED = 4
    STOPPED = 5
    CHECK_FAILED = 6
    RANKS_FAILED = 7


class MpiAction(enum.IntEnum):
    """What the library asks of `int mpi(int action, int numbers[4], void* bytes)`, which returns MPI's code.

    The numbers are a communicator, a rank, a count of bytes and a request. Handles are Fortran's.
    """

    JOIN = 0  # duplicates the communicator, and gives the new one, this rank and the number of ranks
    LEAVE = 1  # frees the communicator
    SEND = 2  # starts to send, and gives the request
    RECEIVE = 3
    WAIT = 4
    GATHER = 5  # gathers so many bytes from each rank on all, in place
    ABORT = 6


@dataclass(frozen=True)
class Parameter:
    """An entry's array, or its number, which has no `rank`. `access` is an `AccessKind`; `default` is JSON.

    `origin` is a frozen one. A program's arrays have a `shape` and `strides`, in elements. A grid's field
    has the whole grid's shape, and no strides. Unless `has_values`, an array of a new state is zeros.
    """

    name: str
    dtype: str
    rank: int | None
    access: int
    is_positional: bool = True
    is_state: bool = False
    default: str | None = None
    axes: str = ""
    data_dims: tuple[int, ...] = ()
    boundary: tuple[tuple[int, int], ...] = ()
    origin: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    has_values: bool = False

    @property
    def is_on_grid(self) -> bool:
        return bool(self.shape) and not self.strides

    @property
    def type(self) -> DType:
        return DType[self.dtype.upper()]

    @property
    def words(self) -> int:
        return 1 if self.rank is None else 1 + 2 * self.rank + len(self.axes)


@dataclass(frozen=True)
class Setting:
    """A value that a program is built with, as text. `path` leads to it from a state, if one could hold it.

    One that a host can change has a `dtype`.
    """

    name: str
    path: tuple[str | int, ...]
    value: str
    dtype: str = ""

    @property
    def parameter(self) -> Parameter:
        return Parameter(self.name, self.dtype, None, int(AccessKind.READ))


@dataclass(frozen=True)
class Entry:
    """A stencil, which has a `backend`, or a program. `domain` is a frozen one.

    A program's `settings` are constants. One on a grid has a `halo`, and serves these numbers of `ranks`.
    """

    name: str
    doc: str
    parameters: tuple[Parameter, ...]
    symbol: str = ""
    backend: str | None = None
    strict: bool = False
    device_sync: bool = True
    min_levels: int = 0
    domain: tuple[int, ...] | None = None
    results: tuple[str, ...] = ()
    returns_tuple: bool = False
    settings: tuple[Setting, ...] = ()
    changeable: tuple[Setting, ...] = ()
    create_symbol: str = ""
    halo: tuple[int, ...] = ()
    ranks: tuple[int, ...] = ()

    @property
    def state(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.is_state]

    def places(self) -> list[int]:
        """The first word of each parameter, and then that of the outputs."""
        return list(itertools.accumulate((p.words for p in self.parameters), initial=HEAD_WORDS))

    def first_words(self) -> dict[str, int]:
        """The first word of each parameter, by its name."""
        return {p.name: place for p, place in zip(self.parameters, self.places(), strict=False)}

    @property
    def first_setting(self) -> int:
        return self.places()[-1] + len(self.state) + len(self.results)

    @property
    def words(self) -> int:
        return self.first_setting + len(self.changeable)


@dataclass(frozen=True)
class Manifest:
    """What manifest.json says. `files` has each file's SHA-256, and `replay` that of `HELPER`'s source."""

    name: str
    version: str
    system: str
    device: str
    target: str
    replay: str
    entries: tuple[Entry, ...]
    files: Mapping[str, str]


def fault_symbol(entry: Entry) -> str:
    """The function that explains a fault's number. Only a GPU's stencil that may report one has it."""
    return f"{entry.symbol}_fault"


def free_symbol(bundle: str) -> str:
    return f"sg_{bundle}_free"


def wait_function(bundle: str) -> str:
    """The C name of the function that waits for a GPU. No entry's function starts like this."""
    return f"stencilgen_{bundle}_wait"


def library_file(bundle: str) -> str:
    return f"lib/lib{bundle}.so"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    content = dataclasses.asdict(manifest)
    document = {"format": FORMAT, "checksum": _digest(content), "bundle": content}
    (folder / MANIFEST).write_text(json.dumps(document, indent=1) + "\n", encoding="ascii")


def read_manifest(folder: Path) -> Manifest:
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        if document["format"] > FORMAT:
            message = f"the bundle in {folder} has format {document['format']}, which is too new"
            raise BuildError(f"{message}: this release reads up to {FORMAT}", hint="Upgrade stencilgen.")
        if document["checksum"] != _digest(content := document["bundle"]):
            raise ValueError("its checksum is wrong")
        return Manifest(**content | {"entries": tuple(map(_entry, _tuples(content["entries"])))})
    except OSError as problem:
        raise BuildError(f"there is no bundle in {folder}: {problem}") from None
    except (KeyError, RecursionError, TypeError, ValueError) as problem:
        raise BuildError(f"{folder / MANIFEST} is damaged: {problem!r}", hint=_REBUILD) from None


def _entry(fields: dict[str, Any]) -> Entry:
    parameters = tuple(Parameter(**each) for each in fields["parameters"])
    settings, changeable = (
        tuple(Setting(**each) for each in fields.get(key, ())) for key in ("settings", "changeable")
    )
    return dataclasses.replace(
        Entry(**fields), parameters=parameters, settings=settings, changeable=changeable
    )


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(item) for key, item in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def verified(folder: Path, manifest: Manifest, file: str) -> Path:
    """The path of a bundle's file, if its checksum is right. Loading a truncated library would crash."""
    try:
        if checksum(folder / file) == manifest.files[file]:
            return folder / file
        problem = "its checksum is wrong"
    except OSError as error:
        problem = str(error)
    raise BuildError(f"{folder / file} is damaged: {problem}", hint=_REBUILD)
