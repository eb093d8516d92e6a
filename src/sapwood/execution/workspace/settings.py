"""What all the workspaces of a run share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from sapwood.execution.compute.machines import Machines
from sapwood.execution.git import Repository
from sapwood.execution.mentions import Channel
from sapwood.execution.sandbox import Permissions, Sandbox
from sapwood.execution.sandbox.paths import within
from sapwood.execution.workspace.checkout import Layout
from sapwood.execution.workspace.held_files import HeldFiles
from sapwood.execution.workspace.hidden_paths import HiddenPaths
from sapwood.task.files import FileRules
from sapwood.task.secrets import Secrets


@dataclass(frozen=True)
class WorkspaceSettings:
    """What all the workspaces of a run share."""

    repository: Repository
    # The commit that `rules` and `layout` were worked out for.
    baseline: str
    rules: FileRules
    layout: Layout
    sandbox: Sandbox
    machines: Machines
    secrets: Secrets
    permissions: Permissions
    held_files: HeldFiles = field(default_factory=HeldFiles)
    # The ways in which the baseline has reported its score.
    score_channels: set[Channel] = field(default_factory=set)

    def borrowed_at(self, path: str) -> Path:
        """Where the file or folder lies that commands see at this borrowed path."""
        for top, held_copy in self.held_files.paths.items():
            if within(path, [top]):
                return Path(held_copy + path.removeprefix(top))
        return self.repository.root / path

    @cached_property
    def editable(self) -> Callable[[str], bool]:
        """`rules.editable` with a memory, since every brief asks it of every file."""
        return cache(self.rules.editable)

    @cached_property
    def hidden_paths(self) -> HiddenPaths:
        return HiddenPaths(self.rules, self.layout, self.repository.root)
