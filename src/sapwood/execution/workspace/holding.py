"""Makes the held copies."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from sapwood.execution.sandbox import Permissions, host
from sapwood.execution.sandbox.paths import within
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import find_visible_paths
from sapwood.execution.workspace.checkout import Layout
from sapwood.execution.workspace.held_files import MAX_FILES, HeldFiles
from sapwood.execution.workspace.listing import _digest, _Entry, _entry, _walk
from sapwood.execution.workspace.untracked import is_environment
from sapwood.task.files import FileRules

MAX_COPIED_BYTES = 256 * 2**20
MAX_COPIED_FILES = 5_000
MAX_DISK_SHARE = 0.1
# Where an installer leaves its trace in an environment.
PACKAGE_LISTS = ". lib/*/site-packages conda-meta .package-lock.json */package.json @*/*/package.json"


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
