"""What the tasks in and around some files hide, for whoever reads files outside any run."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sapwood.errors import UsageError
from sapwood.task.files import FileRules
from sapwood.task.formats.recognise import recognise
from sapwood.task.load import TASK_FILE, build_task, load_task
from sapwood.task.schema import Task


class _PlacedTask(NamedTuple):
    folder: str
    task: Task


class _HiddenPaths:
    """All paths are absolute."""

    def __init__(self) -> None:
        # Each task's rules, by the highest folder that they reach.
        self._rules: dict[str, list[FileRules]] = {}
        # Real paths that are hidden whole: what lies outside a task's folder, or behind a link.
        self._hidden_whole: set[str] = set()
        self._rules_by_folder: dict[str, list[FileRules] | None] = {}

    def hide_whole(self, paths: Iterable[str]) -> None:
        self._hidden_whole.update(paths)
        self._rules_by_folder.clear()

    def add_task(self, folder: str, task: Task) -> None:
        reaches_up = any(pattern.startswith("../") for pattern in task.files.hide)
        top = "/" if reaches_up else folder
        self._rules.setdefault(top, []).append(FileRules(task, folder.lstrip("/"), None))
        self.hide_whole(_hidden_elsewhere(folder, task))

    def hides(self, path: str) -> bool:
        reaching = self._rules_over(os.path.dirname(path))
        if reaching is None or path in self._hidden_whole:
            return True
        return any(rules.hidden(path.lstrip("/")) for rules in reaching)

    def _rules_over(self, folder: str) -> list[FileRules] | None:
        """The rules that reach this folder, or None if it is hidden whole."""
        if folder not in self._rules_by_folder:
            parent = os.path.dirname(folder)
            inherited = [] if parent == folder else self._rules_over(parent)
            if inherited is None or folder in self._hidden_whole:
                self._rules_by_folder[folder] = None
            else:
                self._rules_by_folder[folder] = inherited + self._rules.get(folder, [])
        return self._rules_by_folder[folder]


def hidden_by_tasks(
    files: Collection[str], links: Collection[str], near: Iterable[Path], broken: Callable[[str, UsageError], None]
) -> Callable[[str], bool]:
    """Paths are absolute. A task that can't be read may hide anything, so `broken` is told and its folder is hidden."""
    hidden = _HiddenPaths()
    tasks = list(_tasks_under_other_names(files))
    for folder in _folders_around([*files, *links], near):
        try:
            if task := _task_in(folder):
                tasks.append(_PlacedTask(str(folder), task))
        except UsageError as error:
            broken(str(folder), error)
            hidden.hide_whole([str(folder)])
    for placed in tasks:
        hidden.add_task(placed.folder, placed.task)
    hidden_links = [link for link in links if hidden.hides(link) or hidden.hides(f"{link}/")]
    hidden.hide_whole(os.path.realpath(link) for link in hidden_links)
    return hidden.hides


def _folders_around(paths: list[str], near: Iterable[Path]) -> list[Path]:
    """The real folders that hold these paths, or are at or above `near`."""
    parents = {os.path.dirname(path) for path in paths}
    folders = set()
    for start in {*near, *map(Path, parents)}:
        folders.add(start)
        folders.update(start.parents)
    real_folders = {folder.resolve() for folder in folders}
    return [folder for folder in real_folders if os.path.isdir(folder)]


def _hidden_elsewhere(folder: str, task: Task) -> Iterator[str]:
    """The real paths that the task hides through a link or by an absolute path, which its patterns don't match."""
    patterns = [*task.files.hide, *task.files.inputs]
    if task.files.reference:
        patterns.append(task.files.reference)
    for pattern in patterns:
        inside = os.path.normpath(f"{folder}/{pattern}")
        meant = inside
        if not os.path.lexists(inside):
            meant = os.path.join(folder, os.path.expanduser(pattern))
        real_path = os.path.realpath(meant)
        if real_path != inside:
            yield real_path


def _task_in(folder: Path) -> Task | None:
    if os.path.isfile(folder / TASK_FILE):
        return load_task(folder / TASK_FILE)
    if not os.access(folder, os.R_OK | os.X_OK):
        return None
    recognised = recognise(folder)
    if not recognised:
        return None
    _, table = recognised
    # The folder may not give a direction, and any will do for telling what is hidden.
    table = {"direction": "maximize"} | table
    table.pop("new_files", None)
    return build_task(table, {}, f"the task in {folder}")


def _tasks_under_other_names(files: Iterable[str]) -> Iterator[_PlacedTask]:
    """Any TOML file may be a task. Such a task runs at its repository's root."""
    for file in files:
        if not file.endswith(".toml") or file.endswith(f"/{TASK_FILE}"):
            continue
        path = Path(file)
        try:
            task = load_task(path)
        except UsageError:
            continue
        yield _PlacedTask(str(_repository_root(path)), task)


def _repository_root(file: Path) -> Path:
    """Outside any repository, it is the file's own folder."""
    for folder in file.parents:
        if os.path.exists(folder / ".git"):
            return folder
    return file.parent
