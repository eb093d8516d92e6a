"""Lists borrowed files with their sizes and times, which is how a change to them is noticed."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sapwood.execution.workspace.untracked import file_identity, own_output
from sapwood.task.files import NEVER_COMMITTED, FileRules, is_junk

# A disk's times can be this much coarser than the clock.
CLOCK_SLACK_NS = 2 * 10**9


class Entry(NamedTuple):
    """A file, link or folder, as it was when it was listed."""

    # Where commands see it, from the checkout's root.
    path: str
    # Where it really is.
    source: str
    mode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: str, source: str, status: os.stat_result) -> "Entry":
        return cls(path, source, status.st_mode, status.st_size, status.st_mtime_ns)

    @classmethod
    def following_links(cls, path: str, source: str) -> "Entry":
        return cls.of(path, source, os.stat(source))

    def was_written(self) -> bool:
        """Whether it has changed or gone since."""
        try:
            status = os.lstat(self.source)
        except OSError:
            return True
        return status.st_size != self.size or status.st_mtime_ns != self.modified_ns


def list_entries(
    top: str, top_source: str, denied: list[str], rules: FileRules | None, surveyed_at: int
) -> Iterator[Entry]:
    """Each folder before what it holds. `rules` keep out what was saved there since the survey of the checkout."""
    our_output = own_output()
    denied_sources = set(denied)
    # Each with whether a folder above it has changed since the survey.
    waiting = [(top, top_source, False)]
    while waiting:
        path, source, is_recent = waiting.pop()
        try:
            status = os.lstat(source)
        except FileNotFoundError:
            continue
        if source in denied_sources or file_identity(status) in our_output:
            continue
        if stat.S_ISDIR(status.st_mode):
            if status.st_ctime_ns > surveyed_at - CLOCK_SLACK_NS:
                is_recent = True
            for name in _all_names_in(source):
                waiting.append((f"{path}/{name}", f"{source}/{name}", is_recent))
            yield Entry.of(path, source, status)
        elif _is_link_or_readable_file(status.st_mode):
            is_newly_hidden = is_recent and rules is not None and rules.hidden(path)
            if not is_newly_hidden:
                yield Entry.of(path, source, status)


def _is_link_or_readable_file(mode: int) -> bool:
    if stat.S_ISREG(mode):
        return bool(mode & stat.S_IRUSR)
    return stat.S_ISLNK(mode)


def _all_names_in(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name != ".sapwood")
    except OSError:
        return []


def names_in(folder: str) -> tuple[str, ...]:
    """Without caches and git's own files, which change whenever the user works there."""
    return tuple(name for name in _all_names_in(folder) if name not in NEVER_COMMITTED)


def digest_of(entries: Iterable[Entry]) -> str:
    """A hash of the names in each folder, and of each file's size and time. It is stored in a run's record."""
    digest = hashlib.blake2b(digest_size=8)
    for entry in entries:
        if not is_junk(entry.path):
            digest.update(ascii((entry.path, _state_of(entry))).encode())
    return digest.hexdigest()


def _state_of(entry: Entry) -> tuple[str, ...] | tuple[int, int]:
    if stat.S_ISDIR(entry.mode):
        return names_in(entry.source)
    if stat.S_ISLNK(entry.mode) and os.path.isfile(entry.source):
        entry = Entry.following_links(entry.path, entry.source)
    return entry.size, entry.modified_ns
