"""Which files of a folder the researcher may read."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.files import CACHES, FileRules, is_secret
from sapwood.task.load import TASK_FILE, load_task

MAX_FILES = 200_000
Skip = Callable[[str, str], None]
Allowed = Callable[[str], bool]


def readable_files(top: Path, allowed: Allowed, skip: Skip) -> dict[str, str]:
    """Each file's real path, with a stamp that changes when it does. `top` is a real path."""
    stamps = {}
    for folder in top.parents:
        allowed = _without_hidden(str(folder), allowed)
    for path in _walk(str(top), str(top), allowed, skip):
        try:
            stat = os.stat(path)
        except OSError as error:
            skip(path, str(error.strerror))
            continue
        stamps[path] = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        if len(stamps) > MAX_FILES:
            raise UsageError(f"{top} has over {MAX_FILES:,} files. Name the folders in it that matter.")
    return stamps


def _walk(top: str, folder: str, allowed: Allowed, skip: Skip) -> Iterator[str]:
    if os.path.isfile(folder):
        yield from [folder] * (allowed(folder) and not is_secret(folder))
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        allowed = _without_hidden(folder, allowed)
    except (OSError, UsageError) as error:
        skip(folder, getattr(error, "strerror", None) or "its task file has an error, so what it hides is unknown")
        return
    if folder != top and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in (*CACHES, "node_modules") or is_secret(entry.name):
            continue
        if entry.is_symlink():
            # What lies inside is reached by its own name, where the hiding rules apply.
            if not Path(os.path.realpath(entry.path)).is_relative_to(top):
                skip(entry.path, "it links to a place that is not a named source")
        elif not entry.name.isprintable() and entry.name != entry.name.encode(errors="replace").decode():
            skip(entry.path, "its name is not UTF-8")
        elif entry.is_dir():
            yield from _walk(top, entry.path, allowed, skip)
        elif entry.is_file() and allowed(entry.path):
            yield entry.path


def _without_hidden(folder: str, allowed: Allowed) -> Allowed:
    """What a task hides stays hidden, whoever asks."""
    if not os.path.isfile(task_file := os.path.join(folder, TASK_FILE)):
        return allowed
    rules = FileRules(load_task(Path(task_file)), folder.lstrip("/"), None)
    return lambda path: allowed(path) and not rules.hidden(path.lstrip("/"))
