"""Replaces a folder so that its path always leads to a whole one, whenever the process is killed."""

import contextlib
import ctypes
import glob
import os
import secrets
import shutil
from pathlib import Path

_WORKING_DIRECTORY, _EXCHANGE = -100, 2  # Linux's AT_FDCWD and RENAME_EXCHANGE


def new_draft(folder: Path) -> Path:
    """Makes an empty folder beside `folder`, and clears up after writers that were killed."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if latest(folder) != folder:
        latest(folder).rename(folder)
    for leftover in (_set_aside(folder), *folder.parent.glob(f".{glob.escape(folder.name)}.draft-*")):
        # If its writer lives after all, that loses the whole draft at once, and so notices.
        with contextlib.suppress(FileNotFoundError):
            discard(leftover.rename(_draft_path(folder)))
    draft = _draft_path(folder)
    draft.mkdir()
    return draft


def commit(draft: Path, folder: Path) -> None:
    """Puts a draft in the folder's place. Its files must have been flushed."""
    for inner, _, _ in os.walk(draft):
        flush(Path(inner))
    if not folder.exists():
        draft.rename(folder)
    elif not _exchange(draft, folder):
        old = folder.rename(_set_aside(folder))
        try:
            draft.rename(folder)
        except BaseException:
            old.rename(folder)
            raise
        with contextlib.suppress(OSError):  # the next draft clears it up
            old.rename(draft)
    flush(folder.parent)
    discard(draft)


def latest(folder: Path) -> Path:
    """The folder itself, or where it is if a kill came between the two renames of `commit`."""
    old = _set_aside(folder)
    return old if old.exists() and not folder.exists() else folder


def discard(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)


def flush(path: Path) -> None:
    """Waits until a file is on the disk. A network's file system may report only now that it is full."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _draft_path(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.draft-{secrets.token_hex(8)}")


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.replaced")


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two paths in one step. False where the system cannot, as on NFS."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = _WORKING_DIRECTORY, os.fsencode(first), _WORKING_DIRECTORY, os.fsencode(second)
    return rename is not None and rename(*paths, _EXCHANGE) == 0
