"""Tuning records: one JSON file each, in the cache's `tuning` folder."""

import dataclasses
import hashlib
import json
import math
import os
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from stencilgen.building import cache
from stencilgen.compiler.hardware import machine
from stencilgen.compiler.schedule.choices import Choices
from stencilgen.compiler.schedule.plan_choices import PlanChoices
from stencilgen.errors import ArgumentError, BuildError
from stencilgen.ir.modes import Device
from stencilgen.runtime import cuda

FORMAT_VERSION = 1
Stored = TypeVar("Stored", Choices, PlanChoices)
_KINDS = {"kernel": Choices, "plan": PlanChoices}


class RecordKey(NamedTuple):
    """What a record is for. `fingerprint` changes with what is computed, and with the order of axes."""

    kind: str
    fingerprint: str
    size_class: tuple[int, ...]
    device: str

    @property
    def file(self) -> str:
        return f"{self.kind}-{hashlib.sha256(json.dumps(self).encode()).hexdigest()[:32]}.json"


def make_key(kind: str, content: object, domain: Iterable[int], device: Device) -> RecordKey:
    """The key for `content` on this machine. Sizes that round to the same power of two share a record."""
    fingerprint = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return RecordKey(kind, fingerprint, tuple(2 ** round(math.log2(n)) for n in domain), capabilities(device))


def capabilities(device: Device) -> str:
    """The device, as a key describes it."""
    if device is Device.GPU:
        gpu = cuda.current_gpu()
        count, shared = gpu.machine.workers, gpu.machine.block_shared_bytes
        return f"sm_{gpu.architecture}, {count} multiprocessors, {shared // 1024} KB shared"
    caches = "/".join(str(size // 1024) for size in machine.cache_sizes())
    core = f"{machine.vendor()}, {machine.this_cpu().vector_bytes}-byte vectors, {caches} KB"
    return f"{core}, {machine.thread_count()} threads"


def folder_of(cache_settings: Mapping[str, Any]) -> Path:
    return cache.cache_folder(cache_settings) / "tuning"


class Follower(Protocol):
    """Something that runs code which was built from the records."""

    def forget(self) -> None:
        """Drops what was built from the records."""


followers: "weakref.WeakSet[Follower]" = weakref.WeakSet()
_known: dict[tuple[Path, RecordKey], Any] = {}


def find(folder: Path, key: Callable[[], RecordKey], kind: type[Stored]) -> Stored | None:
    """The record's choices, if there is one. Most users have none, and then `key` is not called."""
    if not (_known or os.path.isdir(folder)):
        return None
    if (place := (folder, key())) not in _known:
        _known[place] = _read(folder / place[1].file, place[1])
    found = _known[place]
    return found if isinstance(found, kind) else None


def save(
    folder: Path, key: RecordKey, choices: Choices | PlanChoices, name: str, speedup: float
) -> dict[str, Any]:
    """Stores a record, and returns it. One that cannot be written still serves this process."""
    usual, own = dataclasses.asdict(type(choices)()), dataclasses.asdict(choices)
    record = {"version": FORMAT_VERSION, "name": name, **key._asdict(), "speedup": round(speedup, 3)}
    record["choices"] = {field: value for field, value in own.items() if value != usual[field]}
    adopt(folder, record)
    return record


def adopt(folder: Path, record: dict[str, Any]) -> None:
    """Stores a record that `save` has made, here or in another process."""
    key, choices = _parse(record)
    try:
        _write(folder / key.file, record, is_private=True)
    except BuildError as problem:
        warnings.warn(
            f"{problem.message}. It lasts only as long as this process.", RuntimeWarning, stacklevel=1
        )
    _adopt({(folder, key): choices})


def export_tuning(file: str | os.PathLike[str]) -> int:
    """Writes all the records in the cache to one file, and returns their number."""
    paths = sorted(folder_of({}).glob("*.json"))
    records = [json.loads(path.read_bytes()) for path in paths if _read(path, None)]
    _write(Path(file), {"version": FORMAT_VERSION, "records": records}, is_private=False)
    return len(records)


def import_tuning(file: str | os.PathLike[str]) -> int:
    """Adds the records in an exported file to the cache, and returns their number."""
    records, parsed = read_exported(file)
    folder = folder_of({})
    for record, (key, _) in zip(records, parsed, strict=True):
        _write(folder / key.file, record, is_private=True)
    _adopt({(folder, key): choices for key, choices in parsed})
    return len(records)


def read_exported(
    file: str | os.PathLike[str],
) -> tuple[list[Any], list[tuple[RecordKey, Choices | PlanChoices]]]:
    """The records in an exported file: as they are stored, and parsed."""
    try:
        records = _versioned(json.loads(Path(file).read_bytes()))["records"]
        return records, [_parse(record) for record in records]
    except _DAMAGE as problem:
        raise ArgumentError(f"cannot import tuning records from {file}: {_reason(problem)}") from None


def _adopt(found: Mapping[tuple[Path, RecordKey], Any]) -> None:
    _known.update(found)
    for follower in list(followers):
        follower.forget()


_DAMAGE = (OSError, ValueError, KeyError, TypeError, RecursionError)


def _reason(problem: Exception) -> str:
    return f"it lacks {problem}" if isinstance(problem, KeyError) else str(problem)


def _read(path: Path, expected: RecordKey | None) -> Choices | PlanChoices | None:
    try:
        key, choices = _parse(json.loads(path.read_bytes()))
        if expected not in (None, key):
            raise ValueError("it is for something else")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except _DAMAGE as problem:
        message = f"The tuning record {path} is ignored: {_reason(problem)}. Tune again, or delete it."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
    return choices


def _versioned(document: Any) -> Any:
    if document["version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format {document['version']!r}, and this release reads up to {FORMAT_VERSION}"
        )
    return document


def _parse(record: Any) -> tuple[RecordKey, Choices | PlanChoices]:
    kind, fingerprint, sizes, device = (_versioned(record)[name] for name in RecordKey._fields)
    given = {name: tuple(v) if isinstance(v, list) else v for name, v in dict(record["choices"]).items()}
    choices: Choices | PlanChoices = _KINDS[kind](**given)
    if wrong := [name for name, value in given.items() if not choices.allows(name, value)]:
        raise ValueError(f"`{wrong[0]}` cannot be {given[wrong[0]]!r}")
    return RecordKey(kind, str(fingerprint), tuple(map(int, sizes)), str(device)), choices


def _write(path: Path, document: object, is_private: bool) -> None:
    """Writes JSON by a rename, so that no reader meets half a file."""
    try:
        for folder in (path.parent.parent, path.parent) if is_private else ():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as workspace:
            draft = Path(workspace, "record")
            draft.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")
            draft.replace(path)
    except OSError as problem:
        raise BuildError(f"cannot write tuning records to {path}: {problem.strerror}") from problem
