"""A folder's contents as plain data, to carry to a node and back. No link is ever followed."""

import hashlib
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from sapwood.errors import OutageError
from sapwood.execution.folder import Stamp, walk
from sapwood.execution.sandbox.borrow import clear, make_folder

# The most that a node sends back.
MAX_BYTES = 10**9
MAX_FILES = 100_000
MAX_PATH_BYTES = 2_000


class Entry(NamedTuple):
    """`data` is a link's target, and a file's content or its digest. A mode of 0 says that the path has gone."""

    mode: int = 0
    mtime_ns: int = 0
    data: bytes = b""


class TooMuchError(Exception):
    """A command left more than a node sends back."""


def _entry(path: Path, stamp: Stamp, read: Callable[[Path], bytes]) -> Entry:
    mode, _, mtime_ns, _, _ = stamp
    if stat.S_ISLNK(mode):
        return Entry(mode, mtime_ns, os.readlink(bytes(path)))
    if stat.S_ISREG(mode):
        return Entry(mode, mtime_ns, read(path))
    return Entry(mode, mtime_ns)


class Lister:
    """Lists one folder by digest, and reads again only the files that have changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._last_seen: dict[tuple[str, Stamp], Entry] = {}

    def listing(self) -> dict[str, Entry]:
        listing = {}
        seen = {}
        for path, stamp in walk(self._root):
            entry = self._last_seen.get((path, stamp))
            if entry is None:
                entry = _entry(self._root / path, stamp, _digest)
            seen[path, stamp] = entry
            listing[path] = entry
        self._last_seen = seen
        return listing


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def changes(root: Path, before: Mapping[str, Stamp], wanted: Callable[[str], bool]) -> dict[str, Entry]:
    """The paths that have gone, and the wanted ones that are new or were touched, with their content."""
    present = set()
    touched = {}
    total_bytes = 0
    for path, stamp in walk(root):
        present.add(path)
        if path not in before and len(os.fsencode(path)) > MAX_PATH_BYTES:
            raise TooMuchError(f"a path of over {MAX_PATH_BYTES:,} bytes")
        if before.get(path) == stamp or not wanted(path):
            continue
        touched[path] = stamp
        _, size, _, _, _ = stamp
        total_bytes += size
        if total_bytes > MAX_BYTES or len(touched) > MAX_FILES:
            raise TooMuchError(f"over {MAX_BYTES // 10**9} GB or {MAX_FILES:,} files, {path} among them")

    # A path that has gone is cleared first, as what is put next may replace a folder above it.
    gone = [path for path in before if path not in present]
    entries = dict.fromkeys(reversed(gone), Entry())
    for path, stamp in touched.items():
        entries[path] = _entry(root / path, stamp, Path.read_bytes)
    return entries


def put(root: Path, entries: Mapping[str, Entry], write: Callable[[Path, bytes], object] = Path.write_bytes) -> None:
    """Makes `entries` under `root`. `write` makes a file from an entry's data.

    Every file gets a new inode, so that a scan sees it as touched even if its content is the same.
    """
    for path, entry in entries.items():
        if not _is_plain_relative_path(path):
            raise OutageError(f"A node sent {path!r}, which is no path in a workspace.")
        _put_entry(root, path, entry, write)


def _is_plain_relative_path(path: str) -> bool:
    if "\0" in path:
        return False
    return all(name not in ("", ".", "..") for name in path.split("/"))


def _put_entry(root: Path, path: str, entry: Entry, write: Callable[[Path, bytes], object]) -> None:
    mode, mtime_ns, data = entry
    if stat.S_ISDIR(mode):
        folder = make_folder(str(root), path)
        os.chmod(folder, (mode & 0o777) | 0o700)
        return
    target = Path(clear(str(root), path))
    if stat.S_ISLNK(mode):
        os.symlink(data, target)
    elif stat.S_ISREG(mode):
        write(target, data)
        target.chmod(mode & 0o777)
        os.utime(target, ns=(mtime_ns, mtime_ns))
    elif mode:  # A pipe, a socket, or an overlay's mark for a deleted file, which is device 0.
        os.mknod(target, stat.S_IFMT(mode) | 0o600)


def measure(path: str) -> int:
    """Enough to tell data from an empty mount point or a part of a download: a file's size, or 1 for a full folder."""
    try:
        if not os.path.isdir(path):
            return os.path.getsize(path)
        with os.scandir(path) as entries:
            return 1 if any(entries) else 0
    except OSError:
        return 0
