"""Which files an attempt may change, may only read, or may not see. Paths are from the repository's root."""

import os
import posixpath
import re
import sys
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from sapwood.task.command_paths import named_files
from sapwood.task.patterns import Patterns
from sapwood.task.schema import Task
from sapwood.text import REPORT_MARK

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})
NEVER_COMMITTED = CACHES | {".git", ".sapwood"}
# They change how git checks other files out, and which server it asks for them.
GIT_SETTINGS = (".gitattributes", ".gitmodules", ".lfsconfig")
SCRIPT = re.compile(r"(\.(py|sh|bash|js|mjs)|[Mm]akefile|package\.json)$")
EVALUATOR = re.compile(r"(^|[/_])(eval|grade|scor|bench|metric|judge|check|verif)", re.IGNORECASE)
IMPORT = re.compile(r"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)

# What follows a module's name in the path of its source, its bytecode or its extension.
MODULE_SUFFIX = re.compile(r"(/__init__)?(\.[\w-]+)?\.(py|pyc|so)$")
# How far into a file the mark of Sapwood's own report is looked for.
REPORT_HEAD_BYTES = 2000


def is_secret(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.endswith(".env") or name.startswith(".env.") or name == ".envrc"


def _is_report(file: Path) -> bool:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as stream:
        return REPORT_MARK.encode() in stream.read(REPORT_HEAD_BYTES)


def is_junk(path: str) -> bool:
    return not NEVER_COMMITTED.isdisjoint(path.lower().split("/"))


class FileRules:
    """A task's `files` table, applied to paths. Call `settle` once the baseline's files are known."""

    def __init__(self, task: Task, folder: str, task_file: str | None, root: Path = Path("/")) -> None:
        self.task = task
        self._is_report = cache(lambda path: _is_report(root / path))
        self.folder = folder
        self.hide = Patterns("hide", [*task.files.hide, *task.files.inputs], folder)
        self.inputs = Patterns("inputs", task.files.inputs, folder)
        self._reference: str | None = None
        if task.files.reference:
            self._reference = posixpath.normpath(posixpath.join(folder, task.files.reference))
        self.protect = Patterns("protect", task.files.protect, folder)
        self.edit = Patterns("edit", ["."] if task.files.edit is None else task.files.edit, folder)
        self._task_files = {task_file, posixpath.join(folder, "sapwood.toml")}
        # Files that an evaluation command names, and that `edit` does not list.
        self.named: set[str] = set()
        # The files that agents can read of what scores them, the dev command's own scripts first.
        self.scoring: list[str] = []
        # The paths, without a suffix, where a new module would be imported in place of one that the evaluator uses.
        self._reserved_modules: set[str] = set()

    def sealed(self, path: str) -> bool:
        """Kept from the held-out evaluation too."""
        if path.lower().endswith((".html", ".md")) and self._is_report(path):
            return True
        if self._reference and path.startswith(f"{self._reference}/"):
            return True
        return is_secret(path)

    def hidden(self, path: str) -> bool:
        return self.sealed(path) or path in self.hide

    def protected(self, path: str) -> bool:
        return path in self._task_files or path in self.named or path in self.protect or path.endswith(GIT_SETTINGS)

    def editable(self, path: str) -> bool:
        return path in self.edit and not (self.protected(path) or self.hidden(path))

    def listed(self, path: str) -> bool:
        """Whether `edit` picks this file by its name, and not only by its folder."""
        name = path.rpartition("/")[2]
        for pattern in self.edit.anchored:
            name_pattern = pattern.rpartition("/")[2]
            if name_pattern.strip("*") and fnmatchcase(name, name_pattern):
                return self.editable(path)
        return False

    def shadows(self, path: str) -> bool:
        """Whether Python would import this new file in place of a module that the evaluator relies on."""
        module = MODULE_SUFFIX.sub("", path)
        if module == path or module not in self._reserved_modules:
            return False
        return f"/{path}" not in self.edit.anchored

    def explain(self, path: str) -> str:
        """Why a change to this file is refused."""
        if self.hidden(path):
            return f"{path} is hidden"
        if path in self.named:
            return f"{path} is protected, as an evaluation command names it and files.edit does not list it"
        if self.protected(path):
            return f"{path} is protected"
        return f"{path} is outside files.edit"

    def settle(self, paths: Collection[str], read: Callable[[str], str], root: str = "") -> None:
        """Work out what the evaluation commands rely on, given the baseline's files and the checkout's path."""
        self.named = self._without_listed(self._evaluation_files(paths, read, root), paths)
        self.scoring = self._scoring_files(paths, root)
        self._reserved_modules = self._modules_to_reserve(paths, read)

    def _evaluation_files(self, paths: Collection[str], read: Callable[[str], str], root: str) -> set[str]:
        """What the commands name, and the evaluators that those scripts name in turn."""
        found: set[str] = set()
        for command in self.task.evaluate.commands:
            found |= named_files(command, self.folder, paths, root)
        scripts = [path for path in sorted(found) if SCRIPT.search(path)]
        # The list grows as it is read.
        for script in scripts:
            used: set[str] = set()
            for folder in self._folders_for(script):
                used |= named_files(read(script), folder, paths, root)
            # A wrapper also runs the code under test, so only what is called like an evaluator is followed.
            evaluators = [path for path in used - found if EVALUATOR.search(path) and SCRIPT.search(path)]
            found.update(evaluators)
            scripts += evaluators
        return found

    def _without_listed(self, named: set[str], paths: Collection[str]) -> set[str]:
        """Take away the files that `edit` clearly means."""
        remaining = set(named)
        if not self.task.files.edit:
            return remaining
        for written, matches in self.edit.each(paths):
            # `*.py` is no licence to edit the evaluator, unless it could mean nothing else.
            if remaining.issuperset(matches):
                remaining.difference_update(matches)
            else:
                name = posixpath.basename(written)
                remaining.difference_update(path for path in matches if posixpath.basename(path) == name)
        return remaining

    def _scoring_files(self, paths: Collection[str], root: str) -> list[str]:
        evaluate = self.task.evaluate
        of_dev = named_files(evaluate.dev, self.folder, paths, root)
        held_out_commands = f"{evaluate.test or ''} {evaluate.final or ''}"
        only_held_out = named_files(held_out_commands, self.folder, paths, root) - of_dev
        visible = [path for path in self.named - only_held_out if not self.hidden(path)]
        return sorted(visible, key=lambda path: (not SCRIPT.search(path), path not in of_dev, path))

    def _modules_to_reserve(self, paths: Collection[str], read: Callable[[str], str]) -> set[str]:
        """The modules that can't be edited, and whatever an evaluation script may import from beside it."""
        fixed = [path for path in paths if path.endswith(".py") and not self.editable(path)]
        reserved = {path.removesuffix(".py") for path in fixed}
        for script in fixed:
            if script not in self.named:
                continue
            modules = {*sys.stdlib_module_names, "sitecustomize", *IMPORT.findall(read(script))}
            for folder in self._folders_for(script):
                reserved.update(posixpath.join(folder, module) for module in modules)
        editable = {path.removesuffix(".py") for path in paths if self.editable(path)}
        return reserved - editable

    def _folders_for(self, script: str) -> set[str]:
        """Where a name in a script may start from: the folder that it runs in, or its own."""
        return {self.folder, posixpath.dirname(script)}
