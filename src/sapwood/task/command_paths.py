"""Which paths a shell command names. Nothing is run to find out."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from itertools import pairwise
from pathlib import Path

from sapwood.task.patterns import Patterns

# What a tool runs without a command having to name it.
IMPLIED = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "npm": ("package.json",),
    "pytest": ("test_*.py", "*_test.py", "conftest.py", "pytest.ini"),
    "unittest": ("test*.py",),
}
CURRENT_FOLDER = re.compile(r'"?(\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`|\$\(dirname "?\$0"?\))"?')
QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
WORD = re.compile(r"""(?:\\ |[^\s;&|<>()'"`=,:])+""")
FILE_GLOB = re.compile(r"[\w./-]*\*[\w.*-]*\.\w+")
SYSTEM_FOLDERS = ("/usr", "/bin", "/dev", "/proc")
# Every word is looked for in every folder that a command enters, so a long script needs a limit.
MAX_WORKING_FOLDERS = 20


def command_words(command: str) -> list[str]:
    """Whatever in a command line could be a path: its quoted strings, and its words."""
    words = []
    for single_quoted, double_quoted in QUOTED.findall(command):
        if text := single_quoted or double_quoted:
            words.append(text)
    return words + [word.replace("\\ ", " ") for word in WORD.findall(command)]


def path_outside(texts: Iterable[str], place: Path) -> str | None:
    """A path outside `place` that these commands or patterns name. A task that names one gets to read it."""
    for text in texts:
        for word in (text, *command_words(text)):
            if _leads_out(word, place):
                return word
    return None


def _leads_out(word: str, place: Path) -> bool:
    if not word.startswith(("/", "~", "../")):
        return False
    path = Path(os.path.realpath(place / os.path.expanduser(word)))
    if not os.path.exists(path):
        return False
    return not any(path.is_relative_to(top) for top in (str(place), *SYSTEM_FOLDERS))


def named_files(command: str, folder: str, paths: Collection[str], root: str) -> set[str]:
    """Those of `paths` that a command, run in `folder`, names or implies. `root` is the checkout's path, if known."""
    if root:
        command = command.replace(f"{root}/", "/")
    words = command_words(CURRENT_FOLDER.sub(".", command))
    names = _possible_file_names(words)
    candidates = set()
    for working_folder in _working_folders(words, folder):
        for name in names:
            candidates.add(posixpath.normpath(posixpath.join(working_folder, name)).lstrip("/"))
    globs = Patterns("protect", [f"/{name}" for name in candidates if FILE_GLOB.fullmatch(name)], "")
    implied = Patterns("protect", _implied_patterns(words), folder)
    return {path for path in paths if path in candidates or path in globs or path in implied}


def _working_folders(words: list[str], start: str) -> list[str]:
    folders = [start]
    for before, word in pairwise(words):
        if before in ("cd", "-C") and len(folders) < MAX_WORKING_FOLDERS:
            folders.append(posixpath.join(folders[-1], word))
    return folders


def _possible_file_names(words: list[str]) -> set[str]:
    """Each word as a file, as a Python package, and where it follows an import, as a module."""
    names = set(words)
    names.update(f"{word}/__main__.py" for word in words)
    for before, word in pairwise(words):
        if before in ("-m", "import", "from"):
            module = word.replace(".", "/")
            names |= {f"{module}.py", f"{module}/__main__.py"}
    return names


def _implied_patterns(words: list[str]) -> set[str]:
    patterns: set[str] = set()
    for word in words:
        patterns.update(IMPLIED.get(posixpath.basename(word), ()))
    return patterns
