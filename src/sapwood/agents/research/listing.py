"""Which files of a folder the researcher may read. What any task near it hides stays hidden, whoever asks."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.files import CACHES, is_secret
from sapwood.task.hiding import hidden_by_tasks

MAX_FILES = 200_000
# A folder with one of these holds installed packages.
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")

# Is told of a path that is left out, and why.
Skip = Callable[[str, str], None]
# Whether the file with this real path may be read.
Allowed = Callable[[str], bool]


@dataclass
class _Listing:
    files: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)


def readable_files(top: Path, near: Iterable[Path], allowed: Allowed, skip: Skip) -> dict[str, str]:
    """Each file's real path, with a stamp that changes when it does. Tasks at or above `near` count too."""

    def skip_broken_task(folder: str, error: UsageError) -> None:
        skip(folder, "its task has an error, so what it hides is unknown")

    listing = _walk(str(top), skip) if top.is_dir() else _Listing(files=[str(top)])
    hidden = hidden_by_tasks(listing.files, listing.links, near, skip_broken_task)
    for link in listing.links:
        # What a link shows of the inside is reached by its own name.
        if not hidden(link) and not Path(os.path.realpath(link)).is_relative_to(top):
            skip(link, "it links to a place that is not a named source")
    stamps = {}
    for path in listing.files:
        if not allowed(path) or is_secret(path) or hidden(path):
            continue
        try:
            stat = os.stat(path)
        except OSError as error:
            skip(path, str(error.strerror))
        else:
            stamps[path] = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    return stamps


def _walk(top: str, skip: Skip) -> _Listing:
    """Breadth first, in order of name, and without following links."""
    listing = _Listing()
    folders = [top]
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            skip(folder, str(error.strerror))
            continue
        if folder != top and any(entry.name in ENVIRONMENT_MARKERS for entry in entries):
            continue
        for entry in entries:
            if _is_ignored(entry.name):
                continue
            if entry.is_symlink():
                listing.links.append(entry.path)
            elif not _is_utf8(entry.name):
                skip(entry.path, "its name is not UTF-8")
            elif entry.is_dir():
                folders.append(entry.path)
            elif entry.is_file():
                listing.files.append(entry.path)
        if len(listing.files) > MAX_FILES:
            raise UsageError(f"{top} has over {MAX_FILES:,} files. Name the folders in it that matter.")
    return listing


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name in CACHES or name == "node_modules"


def _is_utf8(name: str) -> bool:
    return name == name.encode(errors="replace").decode()
