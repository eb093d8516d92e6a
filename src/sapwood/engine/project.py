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
    path = (here / task_file).resolve() if task_file else here
    if task_file and path.name == "task.toml" and recognise(path.parent):
        path = path.parent
    foreign = path.is_dir() and not (path / TASK_FILE).exists()
    repository = Repository(path if foreign else here)
    root = repository.root
    places = [path] if task_file else [place for place in (here, *here.parents) if place.is_relative_to(root)]
    if path.is_dir():
        for place in places:
            if (place / TASK_FILE).exists():
                break
            if found := recognise(place):
                return _foreign_project(repository, place, *found, settings)
        path = place / TASK_FILE
    inside = path.relative_to(root).as_posix() if path.is_relative_to(root) else None
    folder = inside.rpartition("/")[0] if inside and path.name == TASK_FILE else ""
    return Project(repository, load_task(path, settings), folder, inside)


def project_in(repository: Repository, place: Path, table: Table, settings: Mapping[str, Any]) -> Project:
    """A task that has no file."""
    task = build_task(table, with_default_model(settings), f"the task in {place}")
    return Project(repository, task, "/".join(place.relative_to(repository.root).parts), None)


def _foreign_project(
    repository: Repository, place: Path, name: str, table: Table, settings: Mapping[str, Any]
) -> Project:
    if "direction" not in table:
        raise UsageError(
            f"This {name} task does not say whether a higher score is better, and that is never guessed. "
            f"Run `sapwood init --direction maximize`, or `minimize`, in {place}."
        )
    if missing := table.pop("new_files", None):
        raise UsageError(
            f"This {name} task has no {list_some(list(missing))} to improve. `sapwood init` writes a start."
        )
    if table["files"].get("edit") == []:
        raise UsageError(f"{harbor.edit_question(place)} Run `sapwood init --edit FILE` in {place}.")
    return project_in(repository, place, table, settings)


def stored_project(root: Path, record: Record, settings: Mapping[str, Any]) -> Project:
    """A run keeps the task that it began with, since its scores would not compare under another."""
    state = fold(record)
    task = build_task(state.task, settings, "the run's task")
    return Project(Repository(root), task, state.folder, state.task_file)
