"""Paths outside the repository."""

import os
from collections.abc import Iterator
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.examples import originals_of
from sapwood.execution.git import is_program
from sapwood.execution.project import Project
from sapwood.execution.sandbox.host import toolchain
from sapwood.execution.workspace.checkout import located, outside
from sapwood.execution.workspace.untracked import is_environment
from sapwood.task.files import FileRules, command_words, is_secret

SCRIPTS = (".py", ".sh", ".js", ".mjs", ".rb", ".pl")
# ELF, and the two kinds of Mach-O.
COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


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
