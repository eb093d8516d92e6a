"""Finds hidden paths in a text."""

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
LONGEST_PATH = 1_000


class HiddenPaths:
    """Finds where a text names a file or folder that exists, and that only the held-out evaluation may see."""

    def __init__(self, rules: FileRules, layout: Layout, root: Path) -> None:
        self._root = root
        self._folder = rules.folder
        hidden = [*layout.hidden_borrowed, *(path for path in layout.files if path in rules.hide)]
        # `produce` is meant to read its inputs.
        files = {path for path in hidden if path not in rules.inputs and f"{path}/" not in rules.inputs}
        inputs = [PurePosixPath(pattern.strip("/")) for pattern in rules.inputs.anchored]
        leading_to_inputs = {str(folder) for path in inputs for folder in (path, *path.parents)}
        folders = {str(folder) for path in files for folder in PurePosixPath(path).parents} - {"."}
        hidden_folders = {folder for folder in folders if f"{folder}/" in rules.hide}
        self._paths = (files | hidden_folders | set(map(str, layout.hidden_outside))) - leading_to_inputs
        self._patterns = {pattern for pattern in rules.task.files.hide if "*" in pattern}

    def named_in(self, text: str, file: str) -> Counter[str]:
        if not self._paths:
            return Counter()
        home = posixpath.dirname(file)
        text = SLASH.sub("/", JOINING_CALL.sub(lambda call: COMMA.sub("/", call[0]), text))
        in_code = self._count(_paths_in_code(text), home, in_prose=False)
        return in_code | self._count(_words_like_paths(text), home, in_prose=True)

    def _count(self, written: Iterator[str], home: str, *, in_prose: bool) -> Counter[str]:
        named: Counter[str] = Counter()
        for each, times in Counter(written).items():
            if hidden := self._meant_by(each, home, in_prose=in_prose):
                named[hidden] += times
        return named

    def _meant_by(self, written: str, home: str, *, in_prose: bool) -> str | None:
        if written in self._patterns:
            return written
        inside = written.removeprefix(f"{self._root}/").lstrip("/")
        readings = [posixpath.join(start, inside) for start in ("", self._folder, home)]
        readings += [posixpath.expanduser(written), f"{self._root}/{self._folder}/{written}"]
        for path in map(posixpath.normpath, readings):
            hidden = path
            while hidden.strip("/") and hidden not in self._paths:
                hidden = posixpath.dirname(hidden)
            if hidden not in self._paths:
                continue
            # A one-word name also turns up in "test/train split", "</answers>" and "labels/total".
            is_one_word = not {"/", "."} & set(hidden.removeprefix(f"{self._folder}/"))
            if not is_one_word or (path != hidden and (self._root / path).exists()):
                return hidden
            if not in_prose and (path == hidden or {"*", "{", "%", "$"} & set(path)):
                return hidden
        return None


def _paths_in_code(text: str) -> Iterator[str]:
    """Strings that look like paths, bare names that are opened, and modules."""
    for match in QUOTED.finditer(text):
        string = match[1] or match[2]
        if "/" in string or "." in string:
            yield COMPUTED_START.sub("", string)
    for match in OPENED.finditer(text):
        yield match[1]
    for match in IMPORTED.finditer(text):
        module = match[1].strip(".").replace(".", "/")
        yield f"{module}.py"
        if match[2]:
            yield f"{module}/{match[2]}.py"


def _words_like_paths(text: str) -> Iterator[str]:
    for match in WORD.finditer(text):
        word = match[0].rstrip(".")
        if ("/" in word or "." in word) and len(word) < LONGEST_PATH:
            # It may follow an option, as in --labels=data/test.
            yield from {word, word.partition("=")[2]} - {""}
