"""Whether this machine has run short. A command that fails then says nothing about a hypothesis."""

import os
import re
import tempfile
from pathlib import Path

from sapwood.errors import OutageError

MIN_FREE_BYTES = 4_000_000
MIN_FREE_FILES = 20
MIN_FREE_MEMORY_KB = 100_000
AVAILABLE_MEMORY = re.compile(r"^MemAvailable:\s+(\d+)", re.MULTILINE)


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
    free_bytes = disk.f_bavail * disk.f_frsize
    return out_of_files or free_bytes < MIN_FREE_BYTES


def _is_out_of_memory() -> bool:
    try:
        memory_info = Path("/proc/meminfo").read_text()
    except OSError:
        return False
    found = AVAILABLE_MEMORY.search(memory_info)
    return found is not None and int(found[1]) < MIN_FREE_MEMORY_KB
