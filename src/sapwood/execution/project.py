"""A repository together with its task."""

from dataclasses import dataclass

from sapwood.execution.git import Repository
from sapwood.task.files import FileRules
from sapwood.task.schema import Task


@dataclass(frozen=True)
class Project:
    repository: Repository
    task: Task
    # Where commands run, from the repository's root.
    folder: str
    # From the repository's root too, and None if it lies outside.
    task_file: str | None

    def rules(self) -> FileRules:
        return FileRules(self.task, self.folder, self.task_file, self.repository.root)
