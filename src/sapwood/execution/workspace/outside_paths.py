"""Which paths outside the repository commands may read, and which must be kept from them."""

import os
from dataclasses import dataclass
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.examples import originals_of
from sapwood.execution.git import is_program
from sapwood.execution.project import Project
from sapwood.execution.sandbox.host import toolchain
from sapwood.execution.workspace.checkout import located, outside
from sapwood.execution.workspace.untracked import is_environment
from sapwood.task.command_paths import command_words
from sapwood.task.files import FileRules, is_secret

SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".rb", ".pl")
# The first bytes of ELF, and of the two kinds of Mach-O.
COMPILED_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
OUTSIDE_PREFIXES = ("/", "~/", "../")


@dataclass(frozen=True)
class NamedFiles:
    """The files outside the repository that the task's commands name."""

    # Programs and their environments, which every command may read.
    lent: list[Path]
    held_out: list[Path]


def listed_as_readable(project: Project) -> list[Path]:
    """What `sandbox.read` lists."""
    paths = []
    for written in project.task.sandbox.read:
        path = located(project.repository, project.folder, written)
        if not path.exists():
            raise UsageError(f"sandbox.read lists {written!r}, but there is nothing at {path}.")
        # The checkout is seen through workspaces alone, which keep its hidden files out.
        if not path.resolve().is_relative_to(project.repository.root):
            paths.append(path)
    return paths


def named_by_commands(project: Project) -> NamedFiles:
    """Naming a program lends it, and data needs `sandbox.read`."""
    task = project.task
    evaluate = task.evaluate
    agent_commands = [task.coordinator.command, task.executor.command]
    open_commands = [evaluate.dev, evaluate.check, evaluate.produce, evaluate.setup]
    named_openly = _files_named_in(project, agent_commands + open_commands)
    held_out = _files_named_in(project, [evaluate.test, evaluate.final]) - named_openly

    programs = {path for path in named_openly if _is_script_or_program(path)}
    # A held-out script may hold the answers.
    programs |= {path for path in held_out if is_program(path, COMPILED_MARKS)}
    lent = set(programs)
    for program in programs:
        bin_folder = program.parent
        if is_environment(bin_folder.parent):
            lent.update(Path(part) for part in toolchain(str(bin_folder), set()))
    return NamedFiles(lent=sorted(lent), held_out=sorted(held_out - programs))


def _files_named_in(project: Project, commands: list[str | None]) -> set[Path]:
    files = set()
    for command in commands:
        for word in command_words(command or ""):
            if not word.startswith(OUTSIDE_PREFIXES):
                continue
            path = outside(project.repository, project.folder, word)
            if path and path.is_file() and not is_secret(path.name):
                files.add(path)
    return files


def _is_script_or_program(path: Path) -> bool:
    return is_program(path, (*COMPILED_MARKS, b"#!")) or path.suffix in SCRIPT_SUFFIXES


def copies_of_hidden_files(project: Project, rules: FileRules) -> tuple[Path, ...]:
    """Where the hidden files or their scores lie outside the checkout, which is sealed anyway."""
    repository = project.repository
    root = repository.root

    def hides(file: Path) -> bool:
        return os.path.isfile(root / project.folder / file) and rules.hidden(os.path.join(project.folder, file))

    records = (repository.git_dir, repository.common_dir, (root / ".sapwood").resolve())
    copies = {path for path in records if path.parent != root}
    for path in (*repository.worktrees(), *originals_of(project.task.goal, hides)):
        if not root.is_relative_to(path) and path.exists():
            copies.add(path)
    return tuple(copies)
