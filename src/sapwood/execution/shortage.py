"""Whether this machine has run short. A command that fails then says nothing about a hypothesis."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from sapwood.errors import OutageError

MIN_FREE_BYTES = 4_000_000
MIN_FREE_FILES = 20
MIN_FREE_MEMORY_KB = 100_000


def require_room(folder: Path) -> None:
    """Call it once a command that worked in `folder` has failed, and its processes have gone."""
    for place in (folder, Path(tempfile.gettempdir())):
        if _is_full(place):
            raise OutageError(f"The disk that holds {place} is full. Free some space.")
    if _is_out_of_memory():
        raise OutageError("This machine has run out of memory. End what else is using it.")


def _is_full(place: Path) -> bool:
    disk = os.statvfs(place)
    # Some file systems set no limit on the number of files, and report none at all.
    out_of_files = disk.f_files > 0 and disk.f_favail < MIN_FREE_FILES
    return out_of_files or disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES


def _is_out_of_memory() -> bool:
    with suppress(OSError):
        if found := re.search(r"^MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text(), re.MULTILINE):
            return int(found[1]) < MIN_FREE_MEMORY_KB
    return False
