"""Which files of a folder the researcher may read. What any task near it hides stays hidden, whoever asks."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.files import CACHES, FileRules, is_secret
from sapwood.task.load import TASK_FILE, load_task

MAX_FILES = 200_000
Skip = Callable[[str, str], None]
Allowed = Callable[[str], bool]


def readable_files(top: Path, near: Iterable[Path], allowed: Allowed, skip: Skip) -> dict[str, str]:
    """Each file's real path, with a stamp that changes when it does. Tasks at or above `near` count too."""
    files, links = _walk(str(top), skip) if top.is_dir() else ([str(top)], [])
    tasks = {os.path.dirname(path) for path in (*files, *links) if os.path.basename(path) == TASK_FILE}
    above = (folder.resolve() for path in (top, *near) for folder in (path, *path.parents))
    hidden = _hidden_by(tasks | {str(each) for each in above if os.path.isfile(each / TASK_FILE)}, links, skip)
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


def _hidden_by(task_folders: set[str], links: list[str], skip: Skip) -> Allowed:
    rules: dict[str, FileRules] = {}
    # Real paths that are hidden whole: what lies outside a task's folder, or behind a link.
    tops: set[str] = set()
    for folder in task_folders:
        try:
            task = load_task(Path(folder, TASK_FILE))
            rules[folder] = FileRules(task, folder.lstrip("/"), None)
        except UsageError:
            skip(folder, f"its {TASK_FILE} has an error, so what it hides is unknown")
            tops.add(folder)
            continue
        for pattern in (*task.files.hide, *task.files.inputs, *filter(None, [task.files.reference])):
            inside = os.path.normpath(f"{folder}/{pattern}")
            outside = os.path.join(folder, os.path.expanduser(pattern))
            tops |= {os.path.realpath(inside), os.path.realpath(outside)} - {inside}
    reaching_up = [each for each in rules.values() if any(p.startswith("../") for p in each.hide.written)]

    @cache
    def above(folder: str) -> list[FileRules] | None:
        """The rules that reach this folder, or None if it is hidden whole."""
        parent = os.path.dirname(folder)
        reaching = reaching_up if parent == folder else above(parent)
        return None if reaching is None or folder in tops else [*reaching, *filter(None, [rules.get(folder)])]

    def hidden(path: str) -> bool:
        reaching = above(os.path.dirname(path))
        return reaching is None or path in tops or any(each.hidden(path.lstrip("/")) for each in reaching)

    tops |= {os.path.realpath(link) for link in links if hidden(link) or hidden(f"{link}/")}
    above.cache_clear()
    return hidden
