"""What the tasks in and around some files hide, for whoever reads files outside any run."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.task.files import FileRules
from sapwood.task.formats.recognise import recognise
from sapwood.task.load import TASK_FILE, build_task, load_task
from sapwood.task.schema import Task


def hidden_by_tasks(
    files: Collection[str], links: Collection[str], near: Iterable[Path], broken: Callable[[str, UsageError], None]
) -> Callable[[str], bool]:
    """Paths are absolute. A task that can't be read may hide anything, so `broken` is told and its folder is hidden."""
    rules: dict[str, list[FileRules]] = {}
    # Real paths that are hidden whole: what lies outside a task's folder, or behind a link.
    tops: set[str] = set()
    starts = {*near, *map(Path, {os.path.dirname(path) for path in (*files, *links)})}
    folders = {each.resolve() for each in {folder for start in starts for folder in (start, *start.parents)}}
    tasks = list(_under_other_names(files))
    for folder in filter(os.path.isdir, folders):
        try:
            tasks += [(str(folder), task) for task in filter(None, [_task_of(folder)])]
        except UsageError as error:
            broken(str(folder), error)
            tops.add(str(folder))
    for home, task in tasks:
        reach = "/" if any(pattern.startswith("../") for pattern in task.files.hide) else home
        rules.setdefault(reach, []).append(FileRules(task, home.lstrip("/"), None))
        for pattern in (*task.files.hide, *task.files.inputs, *filter(None, [task.files.reference])):
            inside = os.path.normpath(f"{home}/{pattern}")
            meant = inside if os.path.lexists(inside) else os.path.join(home, os.path.expanduser(pattern))
            tops |= {os.path.realpath(meant)} - {inside}

    @cache
    def over(folder: str) -> list[FileRules] | None:
        """The rules that reach this folder, or None if it is hidden whole."""
        parent = os.path.dirname(folder)
        reaching = [] if parent == folder else over(parent)
        return None if reaching is None or folder in tops else reaching + rules.get(folder, [])

    def hidden(path: str) -> bool:
        reaching = over(os.path.dirname(path))
        return reaching is None or path in tops or any(each.hidden(path.lstrip("/")) for each in reaching)

    tops |= {os.path.realpath(link) for link in links if hidden(link) or hidden(f"{link}/")}
    over.cache_clear()
    return hidden


def _task_of(folder: Path) -> Task | None:
    if os.path.isfile(folder / TASK_FILE):
        return load_task(folder / TASK_FILE)
    if not (os.access(folder, os.R_OK | os.X_OK) and (foreign := recognise(folder))):
        return None
    table = {key: value for key, value in foreign[1].items() if key != "new_files"}
    return build_task({"direction": "maximize"} | table, {}, f"the task in {folder}")


def _under_other_names(files: Iterable[str]) -> Iterator[tuple[str, Task]]:
    """Such a task runs at its repository's root."""
    for path in (Path(each) for each in files if each.endswith(".toml") and not each.endswith(f"/{TASK_FILE}")):
        with suppress(UsageError):
            root = next((folder for folder in path.parents if os.path.exists(folder / ".git")), path.parent)
            yield str(root), load_task(path)
