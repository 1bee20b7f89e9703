"""The folder of built code. An entry appears whole, by a rename, or not at all."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from stencilgen.codegen.names import identifier
from stencilgen.errors import BuildError

Loaded = TypeVar("Loaded")

_MANIFEST = "manifest.json"

SETTINGS: dict[str, Any] = {"root_path": None, "dir_name": "stencilgen"}
"""The process's defaults. A `root_path` of None stands for the user's cache folder."""


def cache_folder(overrides: Mapping[str, Any]) -> Path:
    """The stencil's own `root_path`, else `STENCILGEN_CACHE`, else SETTINGS."""
    settings = SETTINGS | dict(overrides)
    if not overrides.get("root_path") and (chosen := os.environ.get("STENCILGEN_CACHE")):
        return Path(chosen).absolute()
    root = settings["root_path"] or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, settings["dir_name"]).absolute()


def entry_name(name: str, digest: str) -> str:
    return f"{identifier(name)[:60]}-{digest[:24]}"


def write_manifest(folder: Path, binary: str, content: Mapping[str, Any]) -> None:
    manifest = {**content, "sha256": hashlib.sha256((folder / binary).read_bytes()).hexdigest()}
    (folder / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def read_manifest(entry: Path, binary: str) -> dict[str, Any]:
    """Raises ValueError or OSError if the entry is damaged: loading a truncated library would crash."""
    manifest: dict[str, Any] = json.loads((entry / _MANIFEST).read_text(encoding="utf-8"))
    if manifest.get("sha256") != hashlib.sha256((entry / binary).read_bytes()).hexdigest():
        raise ValueError(f"{entry / binary} is damaged")
    return manifest


def fetch(entry: Path, load: Callable[[Path], Loaded], fill: Callable[[Path], None]) -> Loaded:
    """Loads an entry, which is built first if it is missing or damaged."""
    found = find(entry, load)
    return load_new(build(entry, fill), load) if found is None else found


def find(entry: Path, load: Callable[[Path], Loaded]) -> Loaded | None:
    try:
        return load(entry)
    except (OSError, ValueError, KeyError):
        return None


def load_new(entry: Path, load: Callable[[Path], Loaded]) -> Loaded:
    try:
        return load(entry)
    except OSError as problem:
        hint = "If that file system does not allow programs to run, set STENCILGEN_CACHE to another."
        raise BuildError(f"cannot load the code in {entry}: {problem}", hint=hint) from problem


def build(entry: Path, fill: Callable[[Path], None], again: bool = False) -> Path:
    """Has `fill` write a folder, and returns where that now is. Unless `again`, a whole entry may stay."""
    replace = entry.exists()
    try:
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".building-", dir=entry.parent) as workspace:
            draft = Path(workspace, "new")
            draft.mkdir()
            fill(draft)
            if replace:
                shutil.rmtree(entry, ignore_errors=True)
            try:
                draft.rename(entry)
            except OSError:
                if not entry.is_dir():
                    raise
    except OSError as problem:
        raise BuildError(
            f"cannot write to the cache in {entry.parent}: {problem}",
            hint="Set STENCILGEN_CACHE to a folder that is writable and has room.",
        ) from problem
    return entry
