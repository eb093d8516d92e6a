"""At the start of a run, makes a held copy of each borrowed path that can have one, and has the rest watched."""

import logging
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from sapwood.execution.sandbox import Permissions, host
from sapwood.execution.sandbox.paths import within
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.execution.sandbox.supervisor_client import supervisor
from sapwood.execution.sandbox.visible_paths import find_visible_paths
from sapwood.execution.workspace.checkout import Layout
from sapwood.execution.workspace.held_files import MAX_FILES, HeldFiles
from sapwood.execution.workspace.listing import Entry, digest_of, list_entries
from sapwood.execution.workspace.untracked import is_environment
from sapwood.task.files import FileRules

logger = logging.getLogger(__name__)

# Beyond these, files are hard-linked.
MAX_COPIED_BYTES = 256 * 2**20
MAX_COPIED_FILES = 5_000
MAX_SHARE_OF_FREE_DISK = 0.1
# Where an installer leaves its trace in an environment.
PACKAGE_LISTS = ". lib/*/site-packages conda-meta .package-lock.json */package.json @*/*/package.json"


def hold_files(
    rules: FileRules, layout: Layout, permissions: Permissions, folder: Path | None, surveyed_at: int
) -> HeldFiles:
    """Make the held copies in `folder`. `surveyed_at` is when the layout was made, in nanoseconds.

    With no `folder`, as for a cluster whose nodes read the files where they lie, all are only watched.
    """
    widest = permissions.widened(borrowed=(*layout.borrowed, *layout.hidden_borrowed))
    visible = find_visible_paths(widest, host.environment(permissions.env), supervisor().root)
    checkout = visible.checkout
    held_out = [os.path.realpath(path) for path in layout.hidden_outside]
    aliases = _aliases_among(visible.borrowed, checkout)
    held_files = HeldFiles()
    listers: dict[str, Callable[[], Iterator[Entry]]] = {}
    to_hold: dict[str, list[Entry]] = {}
    room = MAX_FILES

    for path, source in visible.borrowed.items():
        if path in aliases:
            continue
        if is_environment(Path(source)):
            entries = _package_lists(path, source)
            # Its programs name their own paths.
            must_stay_in_place = True
        else:
            hiding_rules = None if path in layout.hidden_borrowed else rules
            listers[path] = partial(list_entries, path, source, visible.denied, hiding_rules, surveyed_at)
            entries = list(listers[path]())
            # Held-out data is masked by its own path.
            must_stay_in_place = any(_overlap(source, hidden) for hidden in held_out)
        held_files.digests[path] = digest_of(entries)
        _watch_all(held_files, _linked_files_outside(entries, checkout))
        if folder is None or must_stay_in_place or len(entries) > room:
            _watch_all(held_files, entries)
        else:
            to_hold[path] = entries
            room -= len(entries)

    if folder:
        _make_held_copies(held_files, to_hold, folder, checkout)
        held_files.listers = {path: listers[path] for path in held_files.paths}
        _link_to_checkout(visible.borrowed.keys() - held_files.paths.keys() - aliases.keys(), folder, checkout)
        held_aliases = [alias for alias, target in aliases.items() if within(target, held_files.paths)]
        for alias in held_aliases:
            held_files.paths[alias] = str(folder / aliases[alias])
        logger.debug("%d of %d borrowed paths have a held copy", len(held_files.paths), len(visible.borrowed))
    return held_files


def _aliases_among(borrowed: dict[str, str], checkout: str) -> dict[str, str]:
    """The borrowed paths that lead to another path in the checkout, each with that path."""
    aliases = {}
    for path, source in borrowed.items():
        if within(source, [checkout]) and source != os.path.join(checkout, path):
            aliases[path] = os.path.relpath(source, checkout)
    return aliases


def _package_lists(path: str, environment: str) -> list[Entry]:
    sources = host.matching(PACKAGE_LISTS, environment)
    return [Entry.following_links(path, os.path.normpath(source)) for source in sources]


def _overlap(one: str, other: str) -> bool:
    return within(one, [other]) or within(other, [one])


def _linked_files_outside(entries: Iterable[Entry], checkout: str) -> Iterator[Entry]:
    for entry in entries:
        if stat.S_ISLNK(entry.mode):
            target = os.path.realpath(entry.source)
            if os.path.isfile(target) and not within(target, [checkout]):
                yield Entry.following_links(entry.path, target)


def _watch_all(held_files: HeldFiles, entries: Iterable[Entry]) -> None:
    for entry in entries:
        held_files.watch(entry)


def _make_held_copies(held_files: HeldFiles, to_hold: dict[str, list[Entry]], folder: Path, checkout: str) -> None:
    folder.mkdir()
    to_copy = _choose_files_to_copy(chain.from_iterable(to_hold.values()), folder)
    for path, entries in to_hold.items():
        held_copy = folder / path
        held_copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            for entry in entries:
                top = entries[0].source
                _reproduce(entry, f"{folder}/{entry.path}", top, checkout, copy=entry.path in to_copy)
        except OSError as error:
            # No hard link reaches another disk, or another user's file.
            logger.debug("A borrowed path can only be watched: %s", error.strerror)
            remove(str(held_copy))
            _watch_all(held_files, entries)
            continue
        held_files.paths[path] = str(held_copy)
        for entry in entries:
            is_hard_link = stat.S_ISREG(entry.mode) and entry.path not in to_copy
            if is_hard_link:
                held_files.watch(entry._replace(source=f"{folder}/{entry.path}"))


def _choose_files_to_copy(entries: Iterable[Entry], folder: Path) -> set[str]:
    """The files that changed last are the likeliest to change again."""
    room = min(MAX_COPIED_BYTES, shutil.disk_usage(folder).free * MAX_SHARE_OF_FREE_DISK)
    chosen: set[str] = set()
    for entry in sorted(entries, key=lambda entry: entry.modified_ns, reverse=True):
        if len(chosen) >= MAX_COPIED_FILES:
            break
        if stat.S_ISREG(entry.mode) and entry.size <= room:
            chosen.add(entry.path)
            room -= entry.size
    return chosen


def _reproduce(entry: Entry, destination: str, top: str, checkout: str, *, copy: bool) -> None:
    if stat.S_ISDIR(entry.mode):
        os.mkdir(destination)
    elif stat.S_ISLNK(entry.mode):
        os.symlink(_target_of(entry, top, checkout), destination)
    elif copy:
        shutil.copy2(entry.source, destination)
    else:
        os.link(entry.source, destination)


def _target_of(link: Entry, top: str, checkout: str) -> str:
    """What leads from the held copy, and from a workspace, to where this link leads. `top` is its borrowed folder."""
    link_folder = os.path.dirname(link.source)
    target = os.path.normpath(os.path.join(link_folder, os.readlink(link.source)))
    if within(target, [top]):
        return os.path.relpath(target, link_folder)
    if within(target, [checkout]):
        return os.path.relpath(target, os.path.dirname(f"{checkout}/{link.path}"))
    return target


def _link_to_checkout(paths: Iterable[str], folder: Path, checkout: str) -> None:
    """A relative link in a held copy may lead to one of these paths, which have none."""
    for path in paths:
        link = folder / path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(checkout, path))
