"""Which files an attempt may change, may only read, or may not see. Paths are from the repository's root."""

import os
import posixpath
import re
import sys
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from sapwood.errors import UsageError
from sapwood.task.schema import Task
from sapwood.text import REPORT_MARK

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})
NEVER_COMMITTED = CACHES | {".git", ".sapwood"}
# They change how git checks other files out, and which server it asks for them.
GIT_SETTINGS = (".gitattributes", ".gitmodules", ".lfsconfig")
# What a tool runs without a command having to name it.
IMPLIED = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "npm": ("package.json",),
    "pytest": ("test_*.py", "*_test.py", "conftest.py", "pytest.ini"),
    "unittest": ("test*.py",),
}
HERE = re.compile(r'"?(\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`|\$\(dirname "?\$0"?\))"?')
SCRIPT = re.compile(r"(\.(py|sh|bash|js|mjs)|[Mm]akefile|package\.json)$")
EVALUATOR = re.compile(r"(^|[/_])(eval|grade|scor|bench|metric|judge|check|verif)", re.IGNORECASE)
SYSTEM = ("/usr", "/bin", "/dev", "/proc")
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


class Patterns:
    """Gitignore-style patterns, written in `folder`."""

    def __init__(self, key: str, patterns: Iterable[str], folder: str) -> None:
        self.written = list(patterns)
        self.anchored = [_anchor(pattern, folder) for pattern in self.written]
        try:
            self._spec = GitIgnoreSpec.from_lines(self.anchored)
        except (ValueError, re.error) as error:
            raise UsageError(f"files.{key} holds a bad pattern: {error}") from None

    def __contains__(self, path: str) -> bool:
        return bool(self.written) and self._spec.match_file(path)

    def each(self, paths: Collection[str]) -> Iterable[tuple[str, list[str]]]:
        """Each pattern that selects, as it was written, with the paths that it matches."""
        for written, anchored in zip(self.written, self.anchored, strict=True):
            if not written.startswith("!"):
                yield written, list(GitIgnoreSpec.from_lines([anchored]).match_files(paths))


def _anchor(pattern: str, folder: str) -> str:
    negation, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    body = re.sub(r"\\(?=[\w.])", "/", body)  # a Windows path, not an escape
    if "/" not in body.rstrip("/") and body.rstrip("/") != ".":
        body = f"**/{body}"
    base = re.sub(r"([][*?\\])", r"\\\1", folder)
    path = posixpath.normpath(posixpath.join(base, body.lstrip("/")))
    return negation + ("**" if path == "." else f"/{path}{'/' if body.endswith('/') else ''}")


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


def command_words(command: str) -> list[str]:
    """Whatever in a command line could be a path: its words, and its quoted strings."""
    quoted = [text for pair in re.findall(r"""'([^']*)'|"([^"]*)\"""", command) for text in pair if text]
    words = re.findall(r"""(?:\\ |[^\s;&|<>()'"`=,:])+""", command)
    return quoted + [word.replace("\\ ", " ") for word in words]


def reaching_out(texts: Iterable[str], place: Path) -> str | None:
    """A path outside `place` that these commands or patterns name. A task that names one gets to read it."""
    words = (word for text in texts for word in (text, *command_words(text)) if word.startswith(("/", "~", "../")))
    for word in words:
        path = Path(os.path.realpath(place / os.path.expanduser(word)))
        if os.path.exists(path) and not any(path.is_relative_to(top) for top in (str(place), *SYSTEM)):
            return word
    return None


def _named(command: str, folder: str, paths: Collection[str], root: str) -> set[str]:
    words = command_words(HERE.sub(".", command.replace(f"{root}/", "/") if root else command))
    homes, names = [folder], {*words, *(f"{word}/__main__.py" for word in words)}
    for before, word in zip(["", *words], words, strict=False):
        if before in ("cd", "-C") and len(homes) < 20:
            homes.append(posixpath.join(homes[-1], word))
        elif before in ("-m", "import", "from"):
            module = word.replace(".", "/")
            names |= {f"{module}.py", f"{module}/__main__.py"}
    found = {posixpath.normpath(posixpath.join(home, name)).lstrip("/") for home in homes for name in names}
    patterns = [f"/{name}" for name in found if re.fullmatch(r"[\w./-]*\*[\w.*-]*\.\w+", name)]
    implied = {pattern for word in words for pattern in IMPLIED.get(posixpath.basename(word), ())}
    globs, tools = Patterns("protect", patterns, ""), Patterns("protect", implied, folder)
    return {path for path in paths if path in found or path in globs or path in tools}
