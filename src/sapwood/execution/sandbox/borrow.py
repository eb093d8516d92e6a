"""Makes what stands for a borrowed path in a workspace."""

import os
import shutil
import stat
from collections import deque
from itertools import islice

from sapwood.execution.sandbox.paths import within
from sapwood.execution.sandbox.supervisor.tidy import remove

# The most that one mirror makes: entries in real folders, copied files, and the bytes of those copies.
MIRRORED_ENTRIES = 256
MIRRORED_COPIES = 32
MIRRORED_BYTES = 2**20


def make_folder(workspace: str, place: str) -> str:
    """Makes `place` a real folder. Candidate code may have left links on the way to it, which are never followed."""
    path = workspace
    for name in place.split("/"):
        if not name:
            continue
        path = os.path.join(path, name)
        if os.path.islink(path) or not os.path.isdir(path):
            remove(path)
            os.mkdir(path)
    return path


def clear(workspace: str, place: str) -> str:
    """Leaves nothing at `place`, and real folders above it. Returns its path."""
    parent, name = os.path.split(place)
    path = os.path.join(make_folder(workspace, parent), name)
    remove(path)
    return path


def stamp(path: str) -> tuple[int, int] | None:
    """Changes with every write to the file. It is None for anything but a file at its real path."""
    if os.path.realpath(path) != path or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_ctime_ns


def mirror(source: str, over: str, path: str, denied: list[str], *, shallow: bool = False, prefix: str = "") -> None:
    """Shows `source`, and `over` on top of it if that is given, at `path` without mounting it.

    Its first few folders are real and its first few small files are copies, so that a command can write
    there. All else is a link to the original, whose path a command sees behind `prefix`.
    """
    _Mirror(denied, shallow, prefix).build(source, over, path)


class _Mirror:
    """Works breadth first, so that the limits are spent on what lies nearest the top."""

    def __init__(self, denied: list[str], shallow: bool, prefix: str) -> None:
        self._denied = denied
        self._shallow = shallow
        self._prefix = prefix
        self._entries_left = MIRRORED_ENTRIES
        self._copies_left = MIRRORED_COPIES
        self._bytes_left = MIRRORED_BYTES
        # A path in the source, the one that may lie over it, and where to show them.
        self._queue: deque[tuple[str, str, str]] = deque()

    def build(self, source: str, over: str, path: str) -> None:
        self._queue.append((source, over, path))
        while self._queue:
            self._show(*self._queue.popleft())

    def _show(self, lower: str, upper: str, shown_at: str) -> None:
        if lower in self._denied:
            return
        original = upper if os.path.lexists(upper) else lower
        status = os.lstat(original)
        is_folder = stat.S_ISDIR(status.st_mode)
        if original == upper and is_folder and is_real_folder(lower):
            self._merge_folders(lower, upper, shown_at)
        elif stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(original), shown_at)
        elif stat.S_ISREG(status.st_mode) and self._can_copy(status.st_size):
            self._copy(original, status.st_size, shown_at)
        elif is_folder and os.access(original, os.R_OK | os.X_OK):
            self._show_folder(original, shown_at)
        else:
            self._link(original, shown_at)

    def _merge_folders(self, lower: str, upper: str, shown_at: str) -> None:
        os.mkdir(shown_at)
        for name in sorted({*os.listdir(lower), *os.listdir(upper)}):
            self._queue.append((f"{lower}/{name}", f"{upper}/{name}", f"{shown_at}/{name}"))

    def _show_folder(self, original: str, shown_at: str) -> None:
        # A folder with a secret in it cannot be listed through a link, so it is always real.
        holds_secret = any(within(secret, [original]) for secret in self._denied)
        most_to_list = None if holds_secret else self._entries_left + 1
        with os.scandir(original) as entries:
            names = [entry.name for entry in islice(entries, most_to_list)]
        if len(names) > self._entries_left and not holds_secret:
            self._link(original, shown_at)
            return
        os.mkdir(shown_at)
        if self._shallow:
            self._entries_left = 0
        else:
            self._entries_left = max(0, self._entries_left - len(names))
        for name in names:
            self._queue.append((f"{original}/{name}", "", f"{shown_at}/{name}"))

    def _can_copy(self, size: int) -> bool:
        return self._copies_left > 0 and size <= self._bytes_left

    def _copy(self, original: str, size: int, shown_at: str) -> None:
        shutil.copy2(original, shown_at)
        self._copies_left -= 1
        self._bytes_left -= size

    def _link(self, original: str, shown_at: str) -> None:
        os.symlink(self._prefix + original, shown_at)


def is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
