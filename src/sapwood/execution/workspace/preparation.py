"""From a task and a commit to a place where commands can run."""

import logging
import os
import time
from dataclasses import replace
from pathlib import Path

from sapwood.execution.compute.choose import open_machines
from sapwood.execution.compute.machines import Machines
from sapwood.execution.project import Project
from sapwood.execution.sandbox import Permissions, choose_sandbox
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.checkout import lay_out
from sapwood.execution.workspace.holding import hold_files
from sapwood.execution.workspace.outside_paths import copies_of_hidden_files, listed_as_readable, named_by_commands
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.execution.workspace.setup import set_up
from sapwood.task.files import FileRules
from sapwood.task.secrets import Secrets

logger = logging.getLogger(__name__)

HELD_COPIES_FOLDER = "stills"


async def prepare_workspaces(
    project: Project, commit: str, scratch: Path, *, hold_ignored_files: bool = False
) -> WorkspaceSettings:
    """With `hold_ignored_files`, commands see the ignored files as they are now, whatever becomes of them."""
    surveyed_at = time.time_ns()
    task = project.task
    rules = project.rules()
    layout = lay_out(project.repository, rules, commit)
    logger.debug("Workspaces hold %d files of %s, and borrow %d paths", len(layout.files), commit, len(layout.borrowed))
    named_files = named_by_commands(project)
    layout = replace(layout, hidden_outside=(*layout.hidden_outside, *named_files.held_out))
    permissions = _shared_permissions(project, rules, scratch, named_files.lent)
    scratch.mkdir(parents=True, exist_ok=True)
    sandbox = await choose_sandbox(task.sandbox.backend, scratch)
    settings = WorkspaceSettings(
        repository=project.repository,
        baseline=commit,
        rules=rules,
        layout=layout,
        sandbox=sandbox,
        # The setup command runs on this machine, wherever the others will.
        machines=Machines(sandbox),
        secrets=Secrets.of(task),
        permissions=permissions,
    )
    if hold_ignored_files:
        folder = None if task.resources.ray else scratch / HELD_COPIES_FOLDER
        settings = await _with_held_files(settings, folder, surveyed_at)
    if task.evaluate.setup:
        settings = await set_up(settings, task.evaluate.setup, scratch)
    widest = replace(settings.permissions, borrowed=settings.layout.borrowed + settings.layout.hidden_borrowed)
    machines = await open_machines(task, sandbox, widest)
    return replace(settings, machines=machines)


def _shared_permissions(project: Project, rules: FileRules, scratch: Path, programs: list[Path]) -> Permissions:
    """What every command may do. Each workspace adds its own folder and the paths that it borrows."""
    asked = project.task.sandbox
    mounts = {}
    for mount_point, folder in asked.mount.items():
        mounts[mount_point] = os.path.normpath(os.path.join(project.folder, folder))
    # `uv run` would take the workspace's new timestamps for a reason to build and download again.
    env = {"UV_NO_SYNC": "1"}
    env |= {name: os.environ[name] for name in asked.env if name in os.environ}
    memory = None
    if asked.memory_gb:
        memory = int(asked.memory_gb * 10**9)
    return Permissions(
        workspace=scratch,
        checkout=project.repository.root,
        cwd=project.folder,
        read=(*listed_as_readable(project), *programs),
        deny=copies_of_hidden_files(project, rules),
        mounts=mounts,
        network=asked.network,
        env=env,
        memory=memory,
    )


async def _with_held_files(settings: WorkspaceSettings, folder: Path | None, surveyed_at: int) -> WorkspaceSettings:
    held_files = await in_thread(
        lambda: hold_files(settings.rules, settings.layout, settings.permissions, folder, surveyed_at)
    )
    permissions = replace(settings.permissions, held_files=tuple(held_files.paths.items()))
    return replace(settings, held_files=held_files, permissions=permissions)


def ignored_digests(project: Project, commit: str) -> dict[str, str]:
    """As `HeldFiles.digests` would be, for a run that began now."""
    root = project.repository.root
    rules = project.rules()
    permissions = Permissions(workspace=root, checkout=root, deny=copies_of_hidden_files(project, rules))
    layout = lay_out(project.repository, rules, commit)
    held_files = hold_files(rules, layout, permissions, folder=None, surveyed_at=time.time_ns())
    return held_files.digests
