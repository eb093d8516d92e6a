"""Which files an attempt may change, may only read, or may not see. Paths are from the repository's root."""

import os
import posixpath
import re
import sys
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from sapwood.task.command_paths import _named, command_words, reaching_out
from sapwood.task.patterns import Patterns
from sapwood.task.schema import Task
from sapwood.text import REPORT_MARK

__all__ = [
    "CACHES",
    "NEVER_COMMITTED",
    "FileRules",
    "Patterns",
    "command_words",
    "is_junk",
    "is_secret",
    "reaching_out",
]

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})
NEVER_COMMITTED = CACHES | {".git", ".sapwood"}
# They change how git checks other files out, and which server it asks for them.
GIT_SETTINGS = (".gitattributes", ".gitmodules", ".lfsconfig")
SCRIPT = re.compile(r"(\.(py|sh|bash|js|mjs)|[Mm]akefile|package\.json)$")
EVALUATOR = re.compile(r"(^|[/_])(eval|grade|scor|bench|metric|judge|check|verif)", re.IGNORECASE)
IMPORT = re.compile(r"^\s*(?:import|from)\s+(\w+)", re.MULTILINE)


def is_secret(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.endswith(".env") or name.startswith(".env.") or name == ".envrc"


def _is_report(file: Path) -> bool:
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as text:
        return REPORT_MARK.encode() in text.read(2000)


def is_junk(path: str) -> bool:
    return not NEVER_COMMITTED.isdisjoint(path.lower().split("/"))


class FileRules:
    def __init__(self, task: Task, folder: str, task_file: str | None, root: Path = Path("/")) -> None:
        self.task = task
        self._is_report = cache(lambda path: _is_report(root / path))
        self.folder = folder
        self.hide = Patterns("hide", [*task.files.hide, *task.files.inputs], folder)
        self.inputs = Patterns("inputs", task.files.inputs, folder)
        self._reference = task.files.reference and posixpath.normpath(posixpath.join(folder, task.files.reference))
        self.protect = Patterns("protect", task.files.protect, folder)
        self.edit = Patterns("edit", ["."] if task.files.edit is None else task.files.edit, folder)
        self._always = {task_file, posixpath.join(folder, "sapwood.toml")}
        # Files that an evaluation command names, and that `edit` does not list.
        self.named: set[str] = set()
        # The files that agents can read of what scores them, the dev command's own scripts first.
        self.scoring: list[str] = []
        self._shadows: set[str] = set()

    def sealed(self, path: str) -> bool:
        """Kept from the held-out evaluation too."""
        if path.lower().endswith((".html", ".md")) and self._is_report(path):
            return True
        return is_secret(path) or bool(self._reference and path.startswith(f"{self._reference}/"))

    def hidden(self, path: str) -> bool:
        return self.sealed(path) or path in self.hide

    def protected(self, path: str) -> bool:
        return path in self._always or path in self.named or path in self.protect or path.endswith(GIT_SETTINGS)

    def editable(self, path: str) -> bool:
        return path in self.edit and not (self.protected(path) or self.hidden(path))

    def listed(self, path: str) -> bool:
        """Whether `edit` picks this file by its name, and not only by its folder."""
        name = path.rpartition("/")[2]
        endings = (pattern.rpartition("/")[2] for pattern in self.edit.anchored)
        return any(end.strip("*") and fnmatchcase(name, end) for end in endings) and self.editable(path)

    def shadows(self, path: str) -> bool:
        """Whether Python would import this new file in place of a module that the evaluator relies on."""
        module = re.sub(r"(/__init__)?(\.[\w-]+)?\.(py|pyc|so)$", "", path)
        return module != path and module in self._shadows and f"/{path}" not in self.edit.anchored

    def explain(self, path: str) -> str:
        """Why a change to this file is refused."""
        if self.hidden(path):
            return f"{path} is hidden"
        if path in self.named:
            return f"{path} is protected, as an evaluation command names it and files.edit does not list it"
        return f"{path} is protected" if self.protected(path) else f"{path} is outside files.edit"

    def settle(self, paths: Collection[str], read: Callable[[str], str], root: str = "") -> None:
        """Work out what the evaluation commands rely on, given the baseline's files and the checkout's path."""
        named = {path for line in self.task.evaluate.commands for path in _named(line, self.folder, paths, root)}
        # A wrapper also runs the code under test, so only what is called like an evaluator is followed.
        unread = sorted(named)
        for wrapper in (path for path in unread if SCRIPT.search(path)):
            homes = {self.folder, posixpath.dirname(wrapper)}
            used = {path for home in homes for path in _named(read(wrapper), home, paths, root)} - named
            found = [path for path in used if EVALUATOR.search(path) and SCRIPT.search(path)]
            named.update(found)
            unread += found
        for written, matches in self.edit.each(paths) if self.task.files.edit else ():
            # `*.py` is no licence to edit the evaluator, unless it could mean nothing else.
            by_name = (path for path in matches if posixpath.basename(path) == posixpath.basename(written))
            named.difference_update(matches if named.issuperset(matches) else by_name)
        self.named = named
        self.scoring = self._scoring_files(paths, root)
        fixed = [path for path in paths if path.endswith(".py") and not self.editable(path)]
        self._shadows = {path.removesuffix(".py") for path in fixed}
        for script in filter(named.__contains__, fixed):
            modules = {*sys.stdlib_module_names, "sitecustomize", *IMPORT.findall(read(script))}
            for home in {self.folder, posixpath.dirname(script)}:
                self._shadows.update(posixpath.join(home, module) for module in modules)
        self._shadows -= {path.removesuffix(".py") for path in paths if self.editable(path)}

    def _scoring_files(self, paths: Collection[str], root: str) -> list[str]:
        evaluate = self.task.evaluate
        of_dev = _named(evaluate.dev, self.folder, paths, root)
        of_held_out = _named(f"{evaluate.test or ''} {evaluate.final or ''}", self.folder, paths, root) - of_dev
        visible = [path for path in self.named - of_held_out if not self.hidden(path)]
        return sorted(visible, key=lambda path: (not SCRIPT.search(path), path not in of_dev, path))
