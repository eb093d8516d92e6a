"""Lists borrowed files."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sapwood.execution.workspace.untracked import own_output
from sapwood.task.files import NEVER_COMMITTED, FileRules, is_junk

CLOCK_SLACK_NS = 2 * 10**9


class _Entry(NamedTuple):
    # From the checkout's root, and as it really is.
    place: str
    source: str
    mode: int
    size: int
    modified: int


def _walk(place: str, source: str, denied: list[str], rules: FileRules | None, surveyed_at: int) -> Iterator[_Entry]:
    """Each folder before what it holds. `rules` keep out what was saved there since the survey of the checkout."""
    ours, left_out = own_output(), set(denied)
    waiting = [(place, source, False)]
    while waiting:
        place, source, is_recent = waiting.pop()
        try:
            status = os.lstat(source)
        except FileNotFoundError:
            continue
        kind = stat.S_IFMT(status.st_mode)
        if source in left_out or (status.st_dev, status.st_ino) in ours:
            continue
        if kind == stat.S_IFDIR:
            is_recent = is_recent or status.st_ctime_ns > surveyed_at - CLOCK_SLACK_NS
            waiting += [(f"{place}/{name}", f"{source}/{name}", is_recent) for name in _all_names_in(source)]
        elif kind not in (stat.S_IFREG, stat.S_IFLNK) or (is_recent and rules and rules.hidden(place)):
            continue
        if kind != stat.S_IFREG or status.st_mode & stat.S_IRUSR:
            yield _Entry(place, source, status.st_mode, status.st_size, status.st_mtime_ns)


def _entry(place: str, source: str) -> _Entry:
    status = os.stat(source)
    return _Entry(place, source, status.st_mode, status.st_size, status.st_mtime_ns)


def _all_names_in(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if name != ".sapwood")
    except OSError:
        return []


def _names_in(folder: str) -> tuple[str, ...]:
    """Without caches and git's own files, which change whenever the user works there."""
    return tuple(name for name in _all_names_in(folder) if name not in NEVER_COMMITTED)


def _was_written(entry: _Entry) -> bool:
    try:
        status = os.lstat(entry.source)
    except OSError:
        return True
    return (status.st_size, status.st_mtime_ns) != (entry.size, entry.modified)


def _digest(entries: Iterable[_Entry]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for entry in entries:
        if is_junk(entry.place):
            continue
        if stat.S_ISLNK(entry.mode) and os.path.isfile(entry.source):
            entry = _entry(entry.place, entry.source)
        state = _names_in(entry.source) if stat.S_ISDIR(entry.mode) else (entry.size, entry.modified)
        digest.update(ascii((entry.place, state)).encode())
    return digest.hexdigest()
