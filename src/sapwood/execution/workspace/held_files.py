"""Holds a checkout's ignored files still for a run, and notices a change to those that can't be held.

Commands see a still of each ignored folder, made at the start: small and recent files are copies, and the rest are
hard links. So nothing that is added, deleted or replaced later can show. A linked file can still be written in
place, and some folders are lent as they are; those are watched.
"""

import stat
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from sapwood.errors import OutageError
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.listing import _digest, _Entry, _names_in, _was_written
from sapwood.task.files import is_junk
from sapwood.text import list_some

MAX_FILES = 200_000
# Looking for changes takes at most this share of the time, apart from the looks that precede a result.
WATCHING_SHARE = 0.02


class ChangedFilesError(OutageError):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(
            f"Ignored files keep changing under the run, and are too large or too many to "
            f"hold still: {list_some(paths, 4)}."
            " Let that end, or move them out of the repository."
        )
        self.paths = paths


@dataclass
class HeldFiles:
    # For each borrowed path: what commands see of it, if that is a still, and a digest of its state at the start.
    paths: dict[str, str] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    _files: list[_Entry] = field(default_factory=list)
    # Each with the names that it held.
    _folders: list[tuple[_Entry, int]] = field(default_factory=list)
    _next_look: float = 0.0
    # Lists again, as it is in the checkout, each path that has a still.
    listers: dict[str, Callable[[], Iterator[_Entry]]] = field(default_factory=dict)

    def changed_in_checkout(self) -> list[str]:
        return [place for place, relist in self.listers.items() if _digest(relist()) != self.digests[place]]

    def watch(self, entry: _Entry) -> None:
        if is_junk(entry.place):
            return
        if stat.S_ISDIR(entry.mode):
            self._folders.append((entry, hash(_names_in(entry.source))))
        elif len(self._files) < MAX_FILES:
            self._files.append(entry)

    async def require_no_new_files(self) -> None:
        """A new file may be a hidden one."""
        if self._folders and (changed := await in_thread(self._changed_folders)):
            raise ChangedFilesError(changed)

    async def require_unchanged(self, *, now: bool) -> None:
        await self.require_no_new_files()
        began = time.monotonic()
        if not (now or began >= self._next_look):
            return
        if self._files and (changed := await in_thread(self._changed_files)):
            raise ChangedFilesError(changed)
        self._next_look = began + (time.monotonic() - began) / WATCHING_SHARE

    def _changed_files(self) -> list[str]:
        return [entry.place for entry in self._files if _was_written(entry)]

    def _changed_folders(self) -> list[str]:
        written = ((entry, names) for entry, names in self._folders if _was_written(entry))
        return [entry.place for entry, names in written if hash(_names_in(entry.source)) != names]


def differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The paths whose digests differ."""
    return sorted(path for path in {*before, *after} if before.get(path) != after.get(path))
