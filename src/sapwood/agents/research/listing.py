"""Which files of a folder the researcher may read. What any task near it hides stays hidden, whoever asks."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.files import CACHES, is_secret
from sapwood.task.hiding import hidden_by_tasks

MAX_FILES = 200_000
Skip = Callable[[str, str], None]
Allowed = Callable[[str], bool]


def readable_files(top: Path, near: Iterable[Path], allowed: Allowed, skip: Skip) -> dict[str, str]:
    """Each file's real path, with a stamp that changes when it does. Tasks at or above `near` count too."""
    files, links = _walk(str(top), skip) if top.is_dir() else ([str(top)], [])
    unknown = "its task has an error, so what it hides is unknown"
    hidden = hidden_by_tasks(files, links, near, lambda folder, _: skip(folder, unknown))
    for link in links:
        # What a link shows of the inside is reached by its own name.
        if not hidden(link) and not Path(os.path.realpath(link)).is_relative_to(top):
            skip(link, "it links to a place that is not a named source")
    stamps = {}
    for path in files:
        if allowed(path) and not is_secret(path) and not hidden(path):
            try:
                stat = os.stat(path)
                stamps[path] = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            except OSError as error:
                skip(path, str(error.strerror))
    return stamps


def _walk(top: str, skip: Skip) -> tuple[list[str], list[str]]:
    files: list[str] = []
    links, folders = [], [top]
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            skip(folder, str(error.strerror))
            continue
        if folder != top and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in CACHES or entry.name == "node_modules":
                continue
            if entry.is_symlink():
                links.append(entry.path)
            elif entry.name != entry.name.encode(errors="replace").decode():
                skip(entry.path, "its name is not UTF-8")
            elif entry.is_dir() or entry.is_file():
                (folders if entry.is_dir() else files).append(entry.path)
        if len(files) > MAX_FILES:
            raise UsageError(f"{top} has over {MAX_FILES:,} files. Name the folders in it that matter.")
    return files, links
