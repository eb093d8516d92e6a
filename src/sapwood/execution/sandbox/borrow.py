"""Makes what stands for a borrowed path in a workspace."""

import os
import shutil
import stat
from itertools import islice

from sapwood.execution.sandbox.paths import within
from sapwood.execution.sandbox.supervisor.tidy import remove

SMALL_FILE = 2**20
MIRRORED_ENTRIES, MIRRORED_COPIES = 256, 32


def make_folder(workspace: str, place: str) -> str:
    """Candidate code may have left links on the way to `place`, which are never followed."""
    path = workspace
    for name in filter(None, place.split("/")):
        path = os.path.join(path, name)
        if os.path.islink(path) or not os.path.isdir(path):
            remove(path)
            os.mkdir(path)
    return path


def clear(workspace: str, place: str) -> str:
    path = os.path.join(make_folder(workspace, os.path.dirname(place)), os.path.basename(place))
    remove(path)
    return path


def stamp(path: str) -> tuple[int, int] | None:
    """Changes with every write to the file."""
    if os.path.realpath(path) != path or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_ctime_ns


def mirror(source: str, over: str, path: str, denied: list[str], *, shallow: bool = False, prefix: str = "") -> None:
    """Shows `source`, and `over` on top of it if that is given, at `path` without mounting it.

    Its first few folders are real and its first few small files are copies, so that a command can write
    there. All else is a link to the original, whose path a command sees behind `prefix`.
    """
    entries_left, copies_left, bytes_left = MIRRORED_ENTRIES, MIRRORED_COPIES, SMALL_FILE
    queue = [(source, over, path)]
    for below, above, shown in queue:
        if below in denied:
            continue
        original = above if os.path.lexists(above) else below
        status = os.lstat(original)
        if original == above and stat.S_ISDIR(status.st_mode) and os.path.isdir(below) and not os.path.islink(below):
            os.mkdir(shown)
            names = sorted({*os.listdir(below), *os.listdir(above)})
            queue += [(f"{below}/{name}", f"{above}/{name}", f"{shown}/{name}") for name in names]
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(original), shown)
        elif stat.S_ISREG(status.st_mode) and copies_left and status.st_size <= bytes_left:
            shutil.copy2(original, shown)
            copies_left, bytes_left = copies_left - 1, bytes_left - status.st_size
        elif stat.S_ISDIR(status.st_mode) and os.access(original, os.R_OK | os.X_OK):
            # A folder with a secret in it cannot be listed through a link, so it is always real.
            limit = None if any(within(secret, [original]) for secret in denied) else entries_left + 1
            with os.scandir(original) as entries:
                names = [entry.name for entry in islice(entries, limit)]
            if len(names) == limit:
                os.symlink(prefix + original, shown)
                continue
            os.mkdir(shown)
            entries_left = 0 if shallow else max(0, entries_left - len(names))
            queue += [(f"{original}/{name}", "", f"{shown}/{name}") for name in names]
        else:
            os.symlink(prefix + original, shown)
