"""Measure and delete what lies under the state folder, while other commands may be using it."""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.store.runs import is_live, owning

# A newer thing that has no lock yet may belong to a command that is just starting.
SETTLED_SECONDS = 60
# The unit of `st_blocks`.
BLOCK_BYTES = 512


def in_use(path: Path) -> bool:
    try:
        if os.path.exists(path / "lock"):
            return is_live(path)
        return path.lstat().st_mtime > time.time() - SETTLED_SECONDS
    except FileNotFoundError:
        return False


def delete(path: Path, run_folder: Path | None) -> bool:
    """Returns whether it was deleted. It works on a full disk.

    A run's files are moved aside under its lock, so a resume finds all of them or none.
    """
    if run_folder:
        try:
            with owning(run_folder):
                path = path.rename(run_folder.with_name(f".{time.time_ns()}"))
        except (UsageError, FileNotFoundError):  # It was resumed or removed meanwhile.
            return False
    remove(str(path))
    return True


def size_of(top: Path, skipping: str = "") -> int:
    """The bytes that deleting it frees: no link is followed, and a file that has another name too is not counted."""
    total = 0
    waiting = [str(top)]
    while waiting:
        path = waiting.pop()
        # What can't be read, or has just gone, counts as nothing.
        with suppress(OSError):
            status = os.lstat(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            if is_folder or status.st_nlink == 1:
                total += status.st_blocks * BLOCK_BYTES
            if is_folder:
                waiting += [f"{path}/{name}" for name in os.listdir(path) if name != skipping]
    return total
