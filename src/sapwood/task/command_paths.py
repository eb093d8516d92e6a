"""Which paths a shell command names."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from sapwood.task.patterns import Patterns

# What a tool runs without a command having to name it.
IMPLIED = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "npm": ("package.json",),
    "pytest": ("test_*.py", "*_test.py", "conftest.py", "pytest.ini"),
    "unittest": ("test*.py",),
}
HERE = re.compile(r'"?(\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`|\$\(dirname "?\$0"?\))"?')
SYSTEM = ("/usr", "/bin", "/dev", "/proc")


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
