"""Tells what commands have changed in a folder. They may have left anything there, so no link is followed."""

import asyncio
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.task.files import is_junk

MAX_NEW_FILES = 100_000
DELETING_THREADS = 16
# Just over the coarsest step in which a disk keeps times.
CLOCK_TICK_SECONDS = 1.01

# Mode, size, mtime, ctime and inode; a folder has only its mode. No program can set ctime back, so this shows even
# a write that was undone. It is a plain tuple since every scan makes one for every file.
Stamp = tuple[int, int, int, int, int]


class RefusedChangeError(Exception):
    """The workspace can't become a commit. The message says why."""


class Changes(NamedTuple):
    touched: list[str]  # known paths that were written to or removed
    new: list[str]  # unknown ones, without what is inside them


class Folder:
    """Compares a folder with the stamps last recorded for it. All paths are relative to `root`.

    A subclass records the stamps once it has filled the folder, and drops `_changes` whenever that may have changed.
    """

    def __init__(self, root: Path, ignored: Collection[str]) -> None:
        self.root = root
        self._ignored = frozenset(ignored)
        self._known: dict[str, Stamp] = {}
        self._changes: Changes | None = None
        self._recorded_at = 0.0

    def files(self) -> list[str]:
        """The files and links that were recorded."""
        return sorted(filter(self._was_file, self._known))

    def changes(self) -> Changes:
        if self._changes is None:
            unmatched = dict(walk(self.root, enter=self._was_folder))
            touched = []
            for path, known in self._known.items():
                if unmatched.pop(path, None) != known:
                    touched.append(path)
            self._changes = Changes(touched, new=sorted(unmatched.keys() - self._ignored))
        return self._changes

    def touched_files(self) -> list[str]:
        return [path for path in self.changes().touched if self._was_file(path)]

    def new_files(self) -> list[str]:
        """Every new file and link, caches apart."""
        changes = self.changes()
        replaced = [path for path in changes.touched if self._has_changed_kind(path)]
        paths = list(islice(self._files_under(changes.new + replaced), MAX_NEW_FILES + 1))
        if len(paths) > MAX_NEW_FILES:
            raise RefusedChangeError(f"It left over {MAX_NEW_FILES:,} new files, such as {paths[-1]}.")
        return paths

    def is_plain_file(self, path: str) -> bool:
        return stat.S_ISREG(self._mode(path))

    def is_file_or_link(self, path: str) -> bool:
        return stat.S_IFMT(self._mode(path)) in (stat.S_IFREG, stat.S_IFLNK)

    def remove(self, path: str) -> None:
        if self._exists(path):
            remove(str(self.root / path))

    async def _let_clock_tick(self) -> None:
        """On a disk that keeps times in whole seconds, a write just after the stamps were taken would not show."""
        keeps_whole_seconds = os.stat(self.root).st_ctime_ns % 10**9 == 0
        if keeps_whole_seconds:
            await asyncio.sleep(self._recorded_at + CLOCK_TICK_SECONDS - time.monotonic())

    def _clear(self, paths: Iterable[str]) -> set[str]:
        """Remove these paths and the folders that this empties. Returns them, with the known ones inside them."""
        cleared = set(paths)
        folder_prefixes = tuple(f"{path}/" for path in cleared if self._was_folder(path))
        if folder_prefixes:
            cleared.update(path for path in self._known if path.startswith(folder_prefixes))
        for path in sorted(cleared):
            self.remove(path)
        for folder in reversed(with_parents(cleared)):
            # This fails for a folder that still holds something.
            with suppress(OSError):
                if self._exists(folder):
                    os.rmdir(self.root / folder)
        return cleared

    def _make_folders(self, paths: Iterable[str]) -> None:
        """As far as no file or link is in the way."""
        for path in with_parents(paths):
            if self._is_folder(os.path.dirname(path)) and not self._exists(path):
                os.mkdir(self.root / path)

    def _record(self, paths: Iterable[str]) -> None:
        """Take these paths, as they are now, for unchanged."""
        for path in with_parents(paths):
            self._known.pop(path, None)
            is_in_known_folder = "/" not in path or self._was_folder(os.path.dirname(path))
            if is_in_known_folder and path not in self._ignored:
                with suppress(FileNotFoundError):
                    self._known[path] = stamp(os.lstat(self.root / path))
        self._recorded_at = time.monotonic()

    def _record_all(self) -> None:
        found = walk(self.root, enter=lambda path: path not in self._ignored)
        self._known = {path: path_stamp for path, path_stamp in found if path not in self._ignored}
        self._recorded_at = time.monotonic()

    def _files_under(self, tops: Iterable[str]) -> Iterator[str]:
        """All but folders and caches, at or below these paths."""
        for top in tops:
            if is_junk(top):
                continue
            if self._is_folder(top):
                yield from self._files_in_folder(top)
            else:
                yield top

    def _files_in_folder(self, folder: str) -> Iterator[str]:
        try:
            for path, path_stamp in walk(self.root, folder, enter=lambda path: not is_junk(path)):
                if not stat.S_ISDIR(mode_in(path_stamp)) and not is_junk(path):
                    yield path
        except OSError as error:
            raise RefusedChangeError(f"What it left in {folder} can't be listed: {error.strerror}.") from None

    def _has_changed_kind(self, path: str) -> bool:
        """Whether a known file is now a folder, or the other way round."""
        mode = self._mode(path)
        if not mode:
            return False
        return stat.S_ISDIR(mode) != self._was_folder(path)

    def _was_file(self, path: str) -> bool:
        return path in self._known and not self._was_folder(path)

    def _was_plain_file(self, path: str) -> bool:
        return path in self._known and stat.S_ISREG(mode_in(self._known[path]))

    def _was_folder(self, path: str) -> bool:
        return path in self._known and stat.S_ISDIR(mode_in(self._known[path]))

    def _exists(self, path: str) -> bool:
        return self._mode(path) != 0

    def _is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self._mode(path))

    def _mode(self, path: str) -> int:
        """The path's own mode, or 0 if it is missing or lies behind a link."""
        full = self.root / path
        try:
            if full.parent.resolve() != full.parent:
                return 0
            return os.lstat(full).st_mode
        except (OSError, RuntimeError):
            return 0


def walk(root: Path, top: str = "", enter: Callable[[str], bool] = lambda folder: True) -> Iterator[tuple[str, Stamp]]:
    """Everything below `top`, each folder before what it holds. `enter` says which folders to look into.

    What a command has locked its owner out of is opened again.
    """
    folders = [top]
    # The list grows as folders are found.
    for folder in folders:
        entries = _list_folder(root, folder)
        for path, (mode, _, _, _, _) in entries:
            if stat.S_ISDIR(mode) and enter(path):
                folders.append(path)
            elif not mode & stat.S_IRUSR and stat.S_ISREG(mode):
                os.chmod(root / path, mode | stat.S_IRUSR)
        yield from entries


def _list_folder(root: Path, folder: str) -> list[tuple[str, Stamp]]:
    full = os.path.join(root, folder)
    prefix = f"{folder}/" if folder else ""
    if os.lstat(full).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(full, 0o755)
    # By descriptor, the kernel looks up one name for each file and not its whole path.
    descriptor = os.open(full, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return [(prefix + name, stamp(os.lstat(name, dir_fd=descriptor))) for name in os.listdir(descriptor)]
    finally:
        os.close(descriptor)


def discard(root: Path) -> None:
    """Delete a large folder. Some disks make each deletion wait a millisecond, so many wait at once."""
    # Whatever this can't reach is left to `remove`.
    with suppress(OSError):
        if not root.is_symlink():
            _unlink_files_in_parallel(root)
    remove(str(root))


def _unlink_files_in_parallel(root: Path) -> None:
    def unlink(paths: list[str]) -> None:
        for path in paths:
            os.unlink(f"{root}/{path}")

    files = [path for path, path_stamp in walk(root) if not stat.S_ISDIR(mode_in(path_stamp))]
    batch_size = len(files) // DELETING_THREADS + 1
    with ThreadPoolExecutor(DELETING_THREADS) as threads:
        for start in range(0, len(files), batch_size):
            threads.submit(unlink, files[start : start + batch_size])


def stamp(status: os.stat_result) -> Stamp:
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, 0, 0, 0, 0
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def mode_in(path_stamp: Stamp) -> int:
    return path_stamp[0]


def with_parents(paths: Iterable[str]) -> list[str]:
    """The paths and the folders above them, each folder before what it holds."""
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return sorted(found)
