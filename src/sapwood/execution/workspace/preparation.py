"""From a task and a commit to a place where commands can run."""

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
from sapwood.execution.workspace.outside_paths import _asked_for, _named_outside, _other_copies
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.execution.workspace.setup import set_up
from sapwood.task.secrets import Secrets


async def prepare_workspaces(
    project: Project, commit: str, scratch: Path, *, hold_still: bool = False
) -> WorkspaceSettings:
    """With `hold_still`, commands see the ignored files as they are now, whatever becomes of them."""
    surveyed_at = time.time_ns()
    task, repository, rules = project.task, project.repository, project.rules()
    layout = lay_out(repository, rules, commit)
    programs, held_out = _named_outside(project)
    layout = replace(layout, hidden_outside=(*layout.hidden_outside, *held_out))
    permissions = Permissions(
        workspace=scratch,
        checkout=repository.root,
        cwd=project.folder,
        read=(*_asked_for(project), *programs),
        deny=_other_copies(project, rules),
        mounts={point: os.path.normpath(os.path.join(project.folder, to)) for point, to in task.sandbox.mount.items()},
        network=task.sandbox.network,
        # `uv run` would take the workspace's new timestamps for a reason to build and download again.
        env={"UV_NO_SYNC": "1"} | {name: os.environ[name] for name in task.sandbox.env if name in os.environ},
        memory=int(task.sandbox.memory_gb * 10**9) if task.sandbox.memory_gb else None,
    )
    scratch.mkdir(parents=True, exist_ok=True)
    sandbox = await choose_sandbox(task.sandbox.backend, scratch)
    settings = WorkspaceSettings(
        repository, commit, rules, layout, sandbox, Machines(sandbox), Secrets.of(task), permissions
    )
    if hold_still:
        folder = None if task.resources.ray else scratch / "stills"
        held_files = await in_thread(lambda: hold_files(rules, layout, permissions, folder, surveyed_at))
        settings = replace(
            settings,
            held_files=held_files,
            permissions=replace(permissions, held_files=tuple(held_files.paths.items())),
        )
    if task.evaluate.setup:
        settings = await set_up(settings, task.evaluate.setup, scratch)
    widest = replace(settings.permissions, borrowed=settings.layout.borrowed + settings.layout.hidden_borrowed)
    return replace(settings, machines=await open_machines(task, sandbox, widest))


def ignored_digests(project: Project, commit: str) -> dict[str, str]:
    """As `Stills.digests` would be, for a run that began now."""
    repository, rules = project.repository, project.rules()
    permissions = Permissions(workspace=repository.root, checkout=repository.root, deny=_other_copies(project, rules))
    return hold_files(rules, lay_out(repository, rules, commit), permissions, None, time.time_ns()).digests
