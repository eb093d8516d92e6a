"""Which files of a Harbor task's folder a name means, given where its Dockerfile puts them."""

import posixpath
import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from sapwood.task.files import is_junk
from sapwood.task.formats.common import pattern, text_of
from sapwood.task.formats.runners.run_harbor import Step

CODE_SUFFIXES = (
    "py|pyx|sh|bash|c|cc|cpp|cxx|cu|cuh|h|hpp|go|rs|js|mjs|cjs|ts|rb|pl|lua|java|jl|R|f90|hs|ml|zig|php|awk|jq|sed|tcl"
)
DATA_SUFFIXES = "txt|json|jsonl|csv|tsv|toml|yaml|yml|ini|cfg|conf|xml|md|sql|s|asm|npy|npz|pt|pth|pkl|bin|dat|out"
CODE = re.compile(rf"\.({CODE_SUFFIXES})$")
BUILD_FILE = re.compile(
    r"(^|/)((GNUm|[Mm])akefile|CMakeLists\.txt|Cargo\.(toml|lock)|go\.(mod|sum)|package\.json|pom\.xml)$|\.mk$"
)
# Tells the name of a file that is yet to be written from one like `np.sum`.
FILE_NAME = re.compile(rf"[\w./-]*\w\.({CODE_SUFFIXES}|{DATA_SUFFIXES})")
WRITES = (
    r"(?<![-=<])>>?[ \t]*([^\s;&|<>()]+)",
    r"\btee[ \t]+(?:-a[ \t]+)?([^\s;&|<>()]+)",
    r"[ \t]-o[ \t]+([^\s;&|<>()]+)",
    r"(?m)\b(?:cp|mv|install|ln)[ \t][^\n;&|]*[ \t]([^\s;&|]+)[ \t]*(?:$|[;&|])",
)
ASSIGNMENT = re.compile(r"""(?m)^\s*(?:export )?(\w+)=["']?(?:\$\{\w+:-)?([\w./-]+)\}?["']?\s*$""")
LARGEST_SOURCE_BYTES = 1_000_000


class Name(NamedTuple):
    """With no patterns, it names something that no attempt can change."""

    patterns: tuple[str, ...] = ()
    # Paths from the task's folder. An exact name has one, which may not exist yet.
    files: frozenset[str] = frozenset()
    exact: bool = False
    is_workdir: bool = False
    # For a path that the image does not have: the files of that name elsewhere.
    namesakes: frozenset[str] = frozenset()


def written_by(script: str) -> list[str]:
    """The paths that a shell script redirects, compiles or copies to."""
    return [word.strip("\"'") for way in WRITES for word in re.findall(way, script)]


def expanded(script: str) -> str:
    """A shell script with the paths that it assigns in place of their variables."""
    for name, value in ASSIGNMENT.findall(script):
        script = re.sub(rf"\$(?:{name}\b|\{{{name}\}})", value, script)
    return script


class Image:
    def __init__(
        self, folder: Path, steps: list[Step], source: str, workdir: str, hidden: list[str], variables: dict[str, str]
    ) -> None:
        self.folder = folder
        self.source = source
        self.workdir = workdir
        self.variables = variables
        self.run_lines = [step.text for step in steps if step.verb == "RUN"]
        found = (path.relative_to(folder).as_posix() for path in (folder / "environment").rglob("*") if path.is_file())
        left_out = tuple(f"{path}/" for path in ("environment/Dockerfile", *hidden))
        self.files = {path for path in found if not (is_junk(path) or f"{path}/".startswith(left_out))}
        # The file behind each absolute path in the container.
        self._places = {self._place_of(path): path for path in self.files if path.startswith(f"{source}/")}
        # A file that a RUN line writes has no copy in the folder, but an attempt could lay one over it.
        self.generated: dict[str, str] = {}
        for step in steps:
            if step.verb in ("COPY", "ADD"):
                self._copy(step)
            elif step.verb == "RUN":
                self._generate(step)
        self.files.update(self.generated)
        self.by_base_name: dict[str, set[str]] = defaultdict(set)
        for place, path in self._places.items():
            self.by_base_name[posixpath.basename(place)].add(path)

    def text(self, path: str) -> str:
        if path in self.generated:
            return self.generated[path]
        if path not in self.files or (self.folder / path).stat().st_size > LARGEST_SOURCE_BYTES:
            return ""
        try:
            return text_of(self.folder / path)
        except OSError:
            return ""

    def is_code(self, path: str) -> bool:
        if CODE.search(path) or BUILD_FILE.search(path):
            return True
        if "." in posixpath.basename(path):
            return False
        return path in self.generated or self.text(path).startswith(("#!", "\x7fELF"))

    def find(self, word: str) -> Name | None:
        """None if the word is no path."""
        place = posixpath.normpath(posixpath.join(self.workdir, word))
        if place in self._places:
            return _exactly(self._places[place])
        if word in self.files:
            return _exactly(word)
        if f"{self.workdir}/".startswith(f"{place.rstrip('/*')}/"):
            return Name(is_workdir=True)
        inside = place.startswith(f"{self.workdir}/")
        own = self.source + place.removeprefix(self.workdir)
        if files := self._matching(word):
            if len(files) == 1 and posixpath.basename(word) in self.by_base_name:
                return _exactly(*files)
            if inside and (self.folder / own).is_dir():
                return Name((pattern(own),), files)
            return Name(tuple(map(pattern, sorted(files))), files)
        if not (word.startswith("/") or word.endswith("/") or FILE_NAME.fullmatch(word)):
            return None
        if not inside or "*" in word:
            return Name(namesakes=frozenset(self.by_base_name.get(posixpath.basename(word), ())))
        if word.endswith("/"):
            return Name((pattern(own),))
        return _exactly(own)

    def _matching(self, word: str) -> frozenset[str]:
        """The files in a folder, under a glob, or whose paths end in the word."""
        wanted = posixpath.normpath(word)
        if not wanted.startswith("/"):
            wanted = f"*/{wanted}"
        places = (each for each in self._places if fnmatchcase(each, wanted) or fnmatchcase(each, f"{wanted}/*"))
        return frozenset(self._places[each] for each in places)

    def _place_of(self, path: str) -> str:
        return self.workdir + path.removeprefix(self.source)

    def _copy(self, step: Step) -> None:
        *sources, target = step.paths()
        into_folder = target.endswith(("/", "/.")) or target == self.workdir or len(sources) > 1
        for source in sources:
            origin = posixpath.normpath(f"environment/{source}")
            for path in self.files:
                if path.startswith(f"{origin}/"):
                    place = target + path.removeprefix(origin)
                elif not fnmatchcase(path, origin) or path.count("/") != origin.count("/"):
                    continue
                elif into_folder:
                    place = posixpath.join(target, posixpath.basename(path))
                else:
                    place = target
                self._places[posixpath.normpath(place)] = path

    def _generate(self, step: Step) -> None:
        for word in written_by(step.text):
            place = posixpath.normpath(posixpath.join(step.workdir, word))
            is_new = place.startswith(f"{self.workdir}/") and place not in self._places
            if is_new and re.fullmatch(r"[\w./-]*[A-Za-z]\w*", word) and not self._matching(place):
                path = self.source + place.removeprefix(self.workdir)
                self._places[place] = path
                self.generated[path] = step.text


def _exactly(path: str) -> Name:
    return Name((pattern(path),), frozenset([path]), exact=True)
