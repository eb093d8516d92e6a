"""From a task and a commit to a place where commands can run."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.examples import originals_of
from sapwood.execution.compute.choose import open_machines
from sapwood.execution.compute.machines import Machines
from sapwood.execution.git import is_program
from sapwood.execution.project import Project
from sapwood.execution.sandbox import Permissions, choose_sandbox
from sapwood.execution.sandbox.host import toolchain
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.checkout import lay_out, located, outside
from sapwood.execution.workspace.held_files import hold_files
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.execution.workspace.setup import set_up
from sapwood.execution.workspace.untracked import is_environment
from sapwood.task.files import FileRules, command_words, is_secret
from sapwood.task.secrets import Secrets

SCRIPTS = (".py", ".sh", ".js", ".mjs", ".rb", ".pl")
# ELF, and the two kinds of Mach-O.
COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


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


def _asked_for(project: Project) -> Iterator[Path]:
    for written in project.task.sandbox.read:
        path = located(project.repository, project.folder, written)
        if not path.exists():
            raise UsageError(f"sandbox.read lists {written!r}, but there is nothing at {path}.")
        # The checkout is seen through workspaces alone, which keep its hidden files out.
        if not path.resolve().is_relative_to(project.repository.root):
            yield path


def _named_outside(project: Project) -> tuple[list[Path], list[Path]]:
    """Of the files outside the repository that commands name: what is lent to all, and what is held out."""

    def named_in(*commands: str | None) -> set[Path]:
        words = (word for each in commands for word in command_words(each or "") if word.startswith(("/", "~/", "../")))
        paths = (outside(project.repository, project.folder, word) for word in words)
        return {path for path in paths if path and path.is_file() and not is_secret(path.name)}

    task, evaluate = project.task, project.task.evaluate
    agents = (task.coordinator.command, task.executor.command)
    in_the_open = named_in(*agents, evaluate.dev, evaluate.check, evaluate.produce, evaluate.setup)
    held_out = named_in(evaluate.test, evaluate.final) - in_the_open
    # Naming a program lends it, and data needs sandbox.read. A held-out script may hold the answers.
    programs = {path for path in in_the_open if is_program(path, (*COMPILED, b"#!")) or path.suffix in SCRIPTS}
    programs |= {path for path in held_out if is_program(path, COMPILED)}
    folders = (path.parent for path in programs if is_environment(path.parent.parent))
    environments = {Path(part) for folder in folders for part in toolchain(str(folder), set())}
    return sorted(programs | environments), sorted(held_out - programs)


def _other_copies(project: Project, rules: FileRules) -> tuple[Path, ...]:
    """Where the hidden files or their scores lie outside the checkout, which is sealed anyway."""
    repository, root = project.repository, project.repository.root
    listing = repository.text("worktree", "list", "--porcelain").split("\n")
    worktrees = [Path(line.removeprefix("worktree ")) for line in listing if line.startswith("worktree ")]
    records = [repository.git_dir, repository.common_dir, (root / ".sapwood").resolve()]

    def hides(file: Path) -> bool:
        return os.path.isfile(root / project.folder / file) and rules.hidden(os.path.join(project.folder, file))

    copies = [path for path in (*worktrees, *originals_of(project.task.goal, hides)) if not root.is_relative_to(path)]
    return tuple({path for path in records if path.parent != root} | set(filter(Path.exists, copies)))
