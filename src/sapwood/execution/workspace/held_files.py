"""A checkout's ignored files, held unchanged for a run. A change to those that can't be held is noticed.

Commands see a held copy of each ignored folder, which `holding.py` makes at the start: small and recent files are
copies, and the rest are hard links. So nothing that is added, deleted or replaced later can show. A linked file can
still be written in place, and some folders are lent as they are; those are watched.
"""

import stat
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from sapwood.errors import OutageError
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.listing import Entry, digest_of, names_in
from sapwood.task.files import is_junk
from sapwood.text import list_some

# The most that are held, and the most that are watched.
MAX_FILES = 200_000
# Checking files for changes takes at most this share of the time, apart from the checks that precede a result.
WATCHING_SHARE = 0.02


class ChangedFilesError(OutageError):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(
            "Ignored files keep changing under the run, and are too large or too many to "
            f"hold still: {list_some(paths, 4)}. Let that end, or move them out of the repository."
        )
        self.paths = paths


@dataclass(frozen=True, slots=True)
class _WatchedFolder:
    entry: Entry
    names_hash: int

    def has_other_names(self) -> bool:
        # Its time is quicker to check, but a new cache changes that too.
        return self.entry.was_written() and hash(names_in(self.entry.source)) != self.names_hash


@dataclass
class HeldFiles:
    # For each borrowed path that has a held copy: where that lies.
    paths: dict[str, str] = field(default_factory=dict)
    # For each borrowed path: a digest of its state at the start.
    digests: dict[str, str] = field(default_factory=dict)
    # For each path that has a held copy of its own: lists it again, as it is in the checkout.
    listers: dict[str, Callable[[], Iterator[Entry]]] = field(default_factory=dict)
    _watched_files: list[Entry] = field(default_factory=list)
    _watched_folders: list[_WatchedFolder] = field(default_factory=list)
    _next_check: float = 0.0

    def changed_in_checkout(self) -> list[str]:
        """The paths that no longer are what their held copies show."""
        return [path for path, list_again in self.listers.items() if digest_of(list_again()) != self.digests[path]]

    def watch(self, entry: Entry) -> None:
        if is_junk(entry.path):
            return
        if stat.S_ISDIR(entry.mode):
            self._watched_folders.append(_WatchedFolder(entry, hash(names_in(entry.source))))
        elif len(self._watched_files) < MAX_FILES:
            self._watched_files.append(entry)

    async def require_no_new_files(self) -> None:
        """A new file may be a hidden one."""
        if not self._watched_folders:
            return
        if changed := await in_thread(self._changed_folders):
            raise ChangedFilesError(changed)

    async def require_unchanged(self, *, now: bool) -> None:
        """Folders are always checked. Files are checked when their turn has come, or else only if `now`."""
        await self.require_no_new_files()
        began = time.monotonic()
        if not now and began < self._next_check:
            return
        if self._watched_files:
            changed = await in_thread(self._changed_files)
            if changed:
                raise ChangedFilesError(changed)
        seconds = time.monotonic() - began
        self._next_check = began + seconds / WATCHING_SHARE

    def _changed_files(self) -> list[str]:
        return [entry.path for entry in self._watched_files if entry.was_written()]

    def _changed_folders(self) -> list[str]:
        return [folder.entry.path for folder in self._watched_folders if folder.has_other_names()]


def paths_that_differ(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The paths whose digests differ."""
    return sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
