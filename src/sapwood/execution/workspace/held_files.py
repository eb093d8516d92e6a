"""Holds a checkout's ignored files still for a run, and notices a change to those that can't be held.

Commands see a still of each ignored folder, made at the start: small and recent files are copies, and the rest are
hard links. So nothing that is added, deleted or replaced later can show. A linked file can still be written in
place, and some folders are lent as they are; those are watched.
"""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sapwood.errors import OutageError
from sapwood.execution.sandbox import Permissions, host
from sapwood.execution.sandbox.paths import within
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import find_visible_paths
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.checkout import Layout
from sapwood.execution.workspace.untracked import is_environment, own_output
from sapwood.task.files import NEVER_COMMITTED, FileRules, is_junk
from sapwood.text import list_some

MAX_COPIED_BYTES = 256 * 2**20
MAX_COPIED_FILES = 5_000
MAX_DISK_SHARE = 0.1
MAX_FILES = 200_000
# Looking for changes takes at most this share of the time, apart from the looks that precede a result.
WATCHING_SHARE = 0.02
# Where an installer leaves its trace in an environment.
PACKAGE_LISTS = ". lib/*/site-packages conda-meta .package-lock.json */package.json @*/*/package.json"
CLOCK_SLACK_NS = 2 * 10**9


class ChangedFilesError(OutageError):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(
            f"Ignored files keep changing under the run, and are too large or too many to "
            f"hold still: {list_some(paths, 4)}."
            " Let that end, or move them out of the repository."
        )
        self.paths = paths


class _Entry(NamedTuple):
    # From the checkout's root, and as it really is.
    place: str
    source: str
    mode: int
    size: int
    modified: int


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


def hold_files(
    rules: FileRules, layout: Layout, permissions: Permissions, folder: Path | None, surveyed_at: int
) -> HeldFiles:
    """With no `folder`, as for a cluster whose nodes read the files where they lie, all are only watched."""
    widest = permissions.widened(borrowed=(*layout.borrowed, *layout.hidden_borrowed))
    view = find_visible_paths(widest, host.environment(permissions.env), supervisor().root)
    held_out = [os.path.realpath(path) for path in layout.hidden_outside]
    held_files = HeldFiles()
    listings, listers, aliases = {}, {}, {}
    room = MAX_FILES
    for place, source in view.borrowed.items():
        if within(source, [view.checkout]) and source != os.path.join(view.checkout, place):
            aliases[place] = os.path.relpath(source, view.checkout)
            continue
        is_packages = is_environment(Path(source))
        if is_packages:
            entries = [_entry(place, os.path.normpath(path)) for path in host.matching(PACKAGE_LISTS, source)]
        else:
            hides = rules if place not in layout.hidden_borrowed else None
            listers[place] = partial(_walk, place, source, view.denied, hides, surveyed_at)
            entries = list(listers[place]())
        held_files.digests[place] = _digest(entries)
        for target in _linked_files_outside(entries, view.checkout):
            held_files.watch(target)
        # An environment's programs name their own paths, and held-out data is masked by its own path.
        stays_live = is_packages or any(within(path, [source]) or within(source, [path]) for path in held_out)
        if folder is None or stays_live or len(entries) > room:
            for entry in entries:
                held_files.watch(entry)
        else:
            listings[place] = entries
            room -= len(entries)
    if folder:
        _make_stills(held_files, listings, folder, view.checkout)
        for place in view.borrowed.keys() - held_files.paths.keys() - aliases.keys():
            # A relative link in a still may lead to a folder that has none.
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / place).symlink_to(Path(view.checkout, place))
        held_files.listers = {place: listers[place] for place in held_files.paths}
        held_files.paths |= {place: str(folder / to) for place, to in aliases.items() if within(to, held_files.paths)}
    return held_files


def _make_stills(held_files: HeldFiles, listings: dict[str, list[_Entry]], folder: Path, checkout: str) -> None:
    folder.mkdir()
    copied = _chosen_for_copying([entry for entries in listings.values() for entry in entries], folder)
    for place, entries in listings.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        try:
            for entry in entries:
                _put(entry, f"{folder}/{entry.place}", entries[0].source, checkout, copy=entry.place in copied)
        except OSError:
            # No hard link reaches another disk, or another user's file.
            remove(str(folder / place))
            watched = entries
        else:
            held_files.paths[place] = str(folder / place)
            linked = (entry for entry in entries if stat.S_ISREG(entry.mode) and entry.place not in copied)
            watched = [entry._replace(source=f"{folder}/{entry.place}") for entry in linked]
        for entry in watched:
            held_files.watch(entry)


def _chosen_for_copying(entries: list[_Entry], folder: Path) -> set[str]:
    """The files that changed last are the likeliest to change again."""
    room = min(MAX_COPIED_BYTES, shutil.disk_usage(folder).free * MAX_DISK_SHARE)
    chosen: set[str] = set()
    for entry in sorted(entries, key=lambda entry: -entry.modified):
        if stat.S_ISREG(entry.mode) and entry.size <= room and len(chosen) < MAX_COPIED_FILES:
            chosen.add(entry.place)
            room -= entry.size
    return chosen


def _put(entry: _Entry, path: str, top: str, checkout: str, *, copy: bool) -> None:
    if stat.S_ISDIR(entry.mode):
        os.mkdir(path)
    elif stat.S_ISLNK(entry.mode):
        os.symlink(_target_of(entry, top, checkout), path)
    elif copy:
        shutil.copy2(entry.source, path)
    else:
        os.link(entry.source, path)


def _target_of(link: _Entry, top: str, checkout: str) -> str:
    """What leads from the still, and from a workspace, to where this link leads. `top` is its borrowed folder."""
    home = os.path.dirname(link.source)
    target = os.path.normpath(os.path.join(home, os.readlink(link.source)))
    if within(target, [top]):
        return os.path.relpath(target, home)
    if within(target, [checkout]):
        return os.path.relpath(target, os.path.dirname(f"{checkout}/{link.place}"))
    return target


def _linked_files_outside(entries: Iterable[_Entry], checkout: str) -> Iterator[_Entry]:
    for entry in entries:
        if stat.S_ISLNK(entry.mode):
            target = os.path.realpath(entry.source)
            if os.path.isfile(target) and not within(target, [checkout]):
                yield _entry(entry.place, target)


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
