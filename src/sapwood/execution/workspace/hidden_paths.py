"""A kind of cheating that shows in a change's text: naming a hidden path."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from sapwood.execution.workspace.checkout import Layout
from sapwood.task.files import FileRules

WORD = re.compile(r"[\w.*~/=+-]+")
QUOTED = re.compile(r""""([^"\n]{1,300})"|'([^'\n]{1,300})'""")
# The parts of os.path.join("data", "test"), and of Path("data") / "test".
JOINING_CALL = re.compile(r"(?:[Jj]oin|joinpath|Path|Paths\.get|resolve)\([^\n]{1,300}")
COMMA = re.compile(r"""["'][ \t]*,[ \t]*["']""")
SLASH = re.compile(r"""["']\)?[ \t]*/[ \t]*["']""")
OPENED = re.compile(r"""\b(?:open|Path|listdir|scandir|walk|glob|load\w*|read\w*)\(\s*["']([\w-]+)["']""")
IMPORTED = re.compile(r"^[ \t]*(?:from|import)[ \t]+([\w.]+)(?:[ \t]+import[ \t]+(\w+))?", re.MULTILINE)
# What a path's start is computed from, as in f"{HERE}/data" and "$PWD/data".
COMPUTED_START = re.compile(r"^(?:\$?\{[^}]*\}|\$\w+|%s)/")
# With one of these, a path is a pattern or is filled in when the code runs.
PLACEHOLDER_CHARACTERS = frozenset("*{%$")
LONGEST_PATH = 1_000


class HiddenPaths:
    """Finds where a text names a file or folder that exists, and that only the held-out evaluation may see."""

    def __init__(self, rules: FileRules, layout: Layout, root: Path) -> None:
        self._root = root
        self._task_folder = rules.folder
        self._paths = _forbidden_paths(rules, layout)
        self._patterns = {pattern for pattern in rules.task.files.hide if "*" in pattern}

    def named_in(self, text: str, file: str) -> Counter[str]:
        """How often `text`, which is the content of `file`, names each hidden path."""
        if not self._paths:
            return Counter()
        file_folder = posixpath.dirname(file)
        text = _with_paths_joined(text)
        in_code = self._count(_paths_in_code(text), file_folder, in_prose=False)
        in_prose = self._count(_words_like_paths(text), file_folder, in_prose=True)
        # Both may find the same mention, so this takes the larger count and not the sum.
        return in_code | in_prose

    def _count(self, mentions: Iterator[str], file_folder: str, *, in_prose: bool) -> Counter[str]:
        named: Counter[str] = Counter()
        for written, times in Counter(mentions).items():
            if hidden := self._meant_by(written, file_folder, in_prose=in_prose):
                named[hidden] += times
        return named

    def _meant_by(self, written: str, file_folder: str, *, in_prose: bool) -> str | None:
        if written in self._patterns:
            return written
        for path in self._possible_meanings(written, file_folder):
            hidden = self._hidden_at_or_above(path)
            if hidden is not None and self._is_convincing(path, hidden, in_prose=in_prose):
                return hidden
        return None

    def _possible_meanings(self, written: str, file_folder: str) -> Iterator[str]:
        """The path from the root, the task's folder and the file's own, and then as one outside the repository."""
        relative = written.removeprefix(f"{self._root}/").lstrip("/")
        for start in ("", self._task_folder, file_folder):
            yield posixpath.normpath(posixpath.join(start, relative))
        yield posixpath.normpath(posixpath.expanduser(written))
        yield posixpath.normpath(f"{self._root}/{self._task_folder}/{written}")

    def _hidden_at_or_above(self, path: str) -> str | None:
        while path not in self._paths:
            if not path.strip("/"):
                return None
            path = posixpath.dirname(path)
        return path

    def _is_convincing(self, path: str, hidden: str, *, in_prose: bool) -> bool:
        """A one-word name also turns up in "test/train split", "</answers>" and "labels/total", so it needs more."""
        if _looks_like_path(hidden.removeprefix(f"{self._task_folder}/")):
            return True
        if path != hidden and (self._root / path).exists():
            return True
        if in_prose:
            return False
        return path == hidden or not PLACEHOLDER_CHARACTERS.isdisjoint(path)


def _forbidden_paths(rules: FileRules, layout: Layout) -> set[str]:
    """The hidden files and folders. `produce` is meant to read its inputs, so those and their folders are not."""
    hidden_tracked = [path for path in layout.files if path in rules.hide]
    paths = set()
    folders: set[str] = set()
    for path in (*layout.hidden_borrowed, *hidden_tracked):
        is_input = path in rules.inputs or f"{path}/" in rules.inputs
        if not is_input:
            paths.add(path)
            folders.update(_folders_above(path))
    folders.discard(".")
    paths.update(folder for folder in folders if f"{folder}/" in rules.hide)
    paths.update(str(path) for path in layout.hidden_outside)
    for pattern in rules.inputs.anchored:
        input_path = str(PurePosixPath(pattern.strip("/")))
        paths.discard(input_path)
        paths.difference_update(_folders_above(input_path))
    return paths


def _folders_above(path: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(path).parents]


def _with_paths_joined(text: str) -> str:
    """Turns both join("data", "test") and "data" / "test" into "data/test"."""
    text = JOINING_CALL.sub(lambda call: COMMA.sub("/", call[0]), text)
    return SLASH.sub("/", text)


def _looks_like_path(text: str) -> bool:
    return "/" in text or "." in text


def _paths_in_code(text: str) -> Iterator[str]:
    """Strings that look like paths, bare names that are opened, and modules."""
    for match in QUOTED.finditer(text):
        string = match[1] or match[2]
        if _looks_like_path(string):
            yield COMPUTED_START.sub("", string)
    for match in OPENED.finditer(text):
        yield match[1]
    for match in IMPORTED.finditer(text):
        module, imported_name = match.groups()
        module_path = module.strip(".").replace(".", "/")
        yield f"{module_path}.py"
        if imported_name:
            yield f"{module_path}/{imported_name}.py"


def _words_like_paths(text: str) -> Iterator[str]:
    for match in WORD.finditer(text):
        word = match[0].rstrip(".")
        if not _looks_like_path(word) or len(word) >= LONGEST_PATH:
            continue
        yield word
        # It may follow an option, as in --labels=data/test.
        if option_value := word.partition("=")[2]:
            yield option_value
