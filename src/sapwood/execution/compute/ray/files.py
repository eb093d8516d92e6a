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

MAX_BYTES, MAX_FILES, MAX_PATH = 10**9, 100_000, 2_000


class Entry(NamedTuple):
    """`data` is a link's target, and a file's content or its digest. A mode of 0 says that the path has gone."""

    mode: int = 0
    mtime_ns: int = 0
    data: bytes = b""


class TooMuchError(Exception):
    pass


def _entry(path: Path, stamp: Stamp, read: Callable[[Path], bytes]) -> Entry:
    mode, _, mtime_ns, _, _ = stamp
    if stat.S_ISLNK(mode):
        return Entry(mode, mtime_ns, os.readlink(bytes(path)))
    return Entry(mode, mtime_ns, read(path) if stat.S_ISREG(mode) else b"")


class Lister:
    """Lists one folder by digest, and reads again only the files that have changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: dict[tuple[str, Stamp], Entry] = {}

    def listing(self) -> dict[str, Entry]:
        self._seen = {
            (path, stamp): self._seen.get((path, stamp)) or _entry(self._root / path, stamp, _digest)
            for path, stamp in walk(self._root)
        }
        return {path: entry for (path, _), entry in self._seen.items()}


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def changes(root: Path, before: Mapping[str, Stamp], wanted: Callable[[str], bool]) -> dict[str, Entry]:
    """The paths that have gone, and the wanted ones that are new or were touched, with their content."""
    gone, found, size = dict.fromkeys(before, Entry()), {}, 0
    for path, stamp in walk(root):
        if gone.pop(path, None) is None and len(os.fsencode(path)) > MAX_PATH:
            raise TooMuchError(f"a path of over {MAX_PATH:,} bytes")
        if before.get(path) != stamp and wanted(path):
            found[path], size = stamp, size + stamp[1]
            if size > MAX_BYTES or len(found) > MAX_FILES:
                raise TooMuchError(f"over {MAX_BYTES // 10**9} GB or {MAX_FILES:,} files, {path} among them")
    # A path that has gone is cleared first, as what is put next may replace a folder above it.
    return dict(reversed(gone.items())) | {path: _entry(root / path, found[path], Path.read_bytes) for path in found}


def put(root: Path, entries: Mapping[str, Entry], write: Callable[[Path, bytes], object] = Path.write_bytes) -> None:
    """Every file gets a new inode, so that a scan sees it as touched even if its content is the same."""
    for path, (mode, mtime_ns, data) in entries.items():
        if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise OutageError(f"A node sent {path!r}, which is no path in a workspace.")
        if stat.S_ISDIR(mode):
            os.chmod(make_folder(str(root), path), mode & 0o777 | 0o700)
            continue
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
            return int(any(entries))
    except OSError:
        return 0
