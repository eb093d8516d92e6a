"""Find the repository and the task that a command is about."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sapwood.errors import UsageError
from sapwood.execution.git import Repository
from sapwood.execution.project import Project
from sapwood.store.record import Record
from sapwood.store.state import fold
from sapwood.task.formats import harbor
from sapwood.task.formats.common import Table
from sapwood.task.formats.recognise import recognise
from sapwood.task.load import TASK_FILE, build_task, load_task, with_default_model
from sapwood.text import list_some


def find_project(here: Path, task_file: Path | None, settings: Mapping[str, Any]) -> Project:
    """A task named sapwood.toml, or in another tool's format, runs in its own folder. Any other runs at the root."""
    path = _named_task(here, task_file) if task_file else here
    if not path.is_dir():
        return _project_from_file(Repository(here), path, settings)

    # A task in another tool's format may lie in another repository.
    repository = Repository(here if (path / TASK_FILE).exists() else path)
    if task_file:
        folders = [path]
    else:
        folders = [folder for folder in (here, *here.parents) if folder.is_relative_to(repository.root)]
    for folder in folders:
        if (folder / TASK_FILE).exists():
            return _project_from_file(repository, folder / TASK_FILE, settings)
        if found := recognise(folder):
            format_name, table = found
            return _foreign_project(repository, folder, format_name, table, settings)
    # There is no task, and loading says so.
    return _project_from_file(repository, folders[-1] / TASK_FILE, settings)


def _named_task(here: Path, task_file: Path) -> Path:
    """Another tool's task.toml stands for its folder."""
    path = (here / task_file).resolve()
    if path.name == "task.toml" and recognise(path.parent):
        return path.parent
    return path


def _project_from_file(repository: Repository, path: Path, settings: Mapping[str, Any]) -> Project:
    task = load_task(path, settings)
    if not path.is_relative_to(repository.root):
        return Project(repository, task, "", None)
    task_file = path.relative_to(repository.root).as_posix()
    folder = task_file.rpartition("/")[0] if path.name == TASK_FILE else ""
    return Project(repository, task, folder, task_file)


def project_in(repository: Repository, place: Path, table: Table, settings: Mapping[str, Any]) -> Project:
    """A task that has no file."""
    task = build_task(table, with_default_model(settings), f"the task in {place}")
    folder = "/".join(place.relative_to(repository.root).parts)
    return Project(repository, task, folder, None)


def _foreign_project(
    repository: Repository, place: Path, format_name: str, table: Table, settings: Mapping[str, Any]
) -> Project:
    if "direction" not in table:
        raise UsageError(
            f"This {format_name} task does not say whether a higher score is better, and that is never guessed. "
            f"Run `sapwood init --direction maximize`, or `minimize`, in {place}."
        )
    if missing := table.pop("new_files", None):
        raise UsageError(
            f"This {format_name} task has no {list_some(list(missing))} to improve. `sapwood init` writes a start."
        )
    if table["files"].get("edit") == []:
        raise UsageError(f"{harbor.edit_question(place)} Run `sapwood init --edit FILE` in {place}.")
    return project_in(repository, place, table, settings)


def stored_project(root: Path, record: Record, settings: Mapping[str, Any]) -> Project:
    """A run keeps the task that it began with, since its scores would not compare under another."""
    state = fold(record)
    task = build_task(state.task, settings, "the run's task")
    return Project(Repository(root), task, state.folder, state.task_file)
