"""Tells what commands have changed in a folder. They may have left anything there, so no link is followed."""

import asyncio
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import NamedTuple

from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.task.files import is_junk

MAX_NEW_FILES = 100_000
DELETERS = 16

# Mode, size, mtime, ctime and inode; a folder has only its mode. No program can set ctime back, so this shows even
# a write that was undone.
Stamp = tuple[int, int, int, int, int]


class RefusedChangeError(Exception):
    """The workspace can't become a commit. The message says why."""


class Changes(NamedTuple):
    touched: list[str]  # known paths that were written to or removed
    new: list[str]  # unknown ones, without what is inside them


class Folder:
    def __init__(self, root: Path, ignored: Collection[str]) -> None:
        self.root = root
        self._ignored = frozenset(ignored)
        self._known: dict[str, Stamp] = {}
        self._changes: Changes | None = None
        self._noted_at = 0.0

    def files(self) -> list[str]:
        return sorted(filter(self._was_file, self._known))

    def changes(self) -> Changes:
        if self._changes is None:
            now = dict(walk(self.root, enter=self._was_folder))
            touched = [path for path, known in self._known.items() if now.pop(path, None) != known]
            self._changes = Changes(touched, sorted(now.keys() - self._ignored))
        return self._changes

    def touched_files(self) -> list[str]:
        return list(filter(self._was_file, self.changes().touched))

    def new_files(self) -> list[str]:
        """Every new file and link, caches apart."""
        touched, new = self.changes()
        swapped = [
            path for path in touched if self._mode(path) and self._was_file(path) == stat.S_ISDIR(self._mode(path))
        ]
        paths = list(islice(self._files_under(new + swapped), MAX_NEW_FILES + 1))
        if len(paths) > MAX_NEW_FILES:
            raise RefusedChangeError(f"It left over {MAX_NEW_FILES:,} new files, such as {paths[-1]}.")
        return paths

    def is_plain_file(self, path: str) -> bool:
        return stat.S_ISREG(self._mode(path))

    def is_file_or_link(self, path: str) -> bool:
        return stat.S_IFMT(self._mode(path)) in (stat.S_IFREG, stat.S_IFLNK)

    def remove(self, path: str) -> None:
        if self._mode(path):
            remove(str(self.root / path))

    async def _let_clock_tick(self) -> None:
        """On a disk that keeps times in whole seconds, a write just after the last look would not show."""
        if os.stat(self.root).st_ctime_ns % 10**9 == 0:
            await asyncio.sleep(self._noted_at + 1.01 - time.monotonic())

    def _clear(self, paths: Iterable[str]) -> set[str]:
        """Remove these paths and the folders that this empties. Returns them, with the known ones inside them."""
        paths = set(paths)
        if folders := tuple(f"{path}/" for path in paths if self._was_folder(path)):
            paths.update(path for path in self._known if path.startswith(folders))
        for path in sorted(paths):
            self.remove(path)
        for folder in reversed(with_parents(paths)):
            with suppress(OSError):
                if self._mode(folder):
                    os.rmdir(self.root / folder)
        return paths

    def _make_folders(self, paths: Iterable[str]) -> None:
        """As far as no file or link is in the way."""
        for path in with_parents(paths):
            if stat.S_ISDIR(self._mode(os.path.dirname(path))) and not self._mode(path):
                os.mkdir(self.root / path)

    def _note(self, paths: Iterable[str]) -> None:
        """Take these paths, as they are now, for unchanged."""
        for path in with_parents(paths):
            self._known.pop(path, None)
            if path not in self._ignored and ("/" not in path or self._was_folder(os.path.dirname(path))):
                with suppress(FileNotFoundError):
                    self._known[path] = stamp(os.lstat(self.root / path))
        self._noted_at = time.monotonic()

    def _note_all(self) -> None:
        found = walk(self.root, enter=lambda path: path not in self._ignored)
        self._known = {path: each for path, each in found if path not in self._ignored}
        self._noted_at = time.monotonic()

    def _files_under(self, tops: Iterable[str]) -> Iterator[str]:
        for top in (top for top in tops if not is_junk(top)):
            if not stat.S_ISDIR(self._mode(top)):
                yield top
                continue
            try:
                found = walk(self.root, top, enter=lambda path: not is_junk(path))
                yield from (path for path, (mode, *_) in found if not stat.S_ISDIR(mode) and not is_junk(path))
            except OSError as error:
                raise RefusedChangeError(f"What it left in {top} can't be listed: {error.strerror}.") from None

    def _was_file(self, path: str) -> bool:
        return path in self._known and not self._was_folder(path)

    def _was_folder(self, path: str) -> bool:
        return path in self._known and stat.S_ISDIR(self._known[path][0])

    def _mode(self, path: str) -> int:
        """The path's own mode, or 0 if it is missing or lies behind a link."""
        full = self.root / path
        try:
            return os.lstat(full).st_mode if full.parent.resolve() == full.parent else 0
        except (OSError, RuntimeError):
            return 0


def walk(root: Path, top: str = "", enter: Callable[[str], bool] = bool) -> Iterator[tuple[str, Stamp]]:
    """Each folder comes before what it holds. What a command has locked its owner out of is opened again."""
    folders = [top]
    for folder in folders:
        full, prefix = os.path.join(root, folder), folder and f"{folder}/"
        if os.lstat(full).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(full, 0o755)
        # By descriptor, the kernel looks up one name for each file and not its whole path.
        descriptor = os.open(full, os.O_RDONLY | os.O_DIRECTORY)
        try:
            found = [(prefix + name, stamp(os.lstat(name, dir_fd=descriptor))) for name in os.listdir(descriptor)]
        finally:
            os.close(descriptor)
        for path, (mode, _, _, _, _) in found:
            if stat.S_ISDIR(mode) and enter(path):
                folders.append(path)
            elif not mode & stat.S_IRUSR and stat.S_ISREG(mode):
                os.chmod(root / path, mode | stat.S_IRUSR)
        yield from found


def discard(root: Path) -> None:
    """Delete a large tree. Some disks make each deletion wait a millisecond, so many wait at once."""

    def unlink(paths: list[str]) -> None:
        for path in paths:
            os.unlink(f"{root}/{path}")

    # Whatever this can't reach is left to `remove`.
    with suppress(OSError), ThreadPoolExecutor(DELETERS) as threads:
        found = () if root.is_symlink() else walk(root)
        files = [path for path, (mode, *_) in found if not stat.S_ISDIR(mode)]
        share = len(files) // DELETERS + 1
        threads.map(unlink, (files[start : start + share] for start in range(0, len(files), share)))
    remove(str(root))


def stamp(status: os.stat_result) -> Stamp:
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, 0, 0, 0, 0
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def with_parents(paths: Iterable[str]) -> list[str]:
    """The paths and the folders above them, each folder before what it holds."""
    return sorted({part for path in paths for part in accumulate(path.split("/"), "{}/{}".format) if part})
