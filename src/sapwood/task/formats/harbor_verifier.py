"""Which of the environment's files a Harbor verifier builds, runs or reads. Nothing is run to find out."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from fnmatch import fnmatchcase
from string import Template

from sapwood.task.formats.common import text_of
from sapwood.task.formats.harbor_image import BUILD_FILE, CODE, LARGEST_SOURCE_BYTES, Image, expanded, written_by

# A test runner that is pointed at something other than the verifier's own /tests.
UNIT_TESTS = r"(?m)^(?!.*(/tests|install|import|pytest[.=])).*\b(pytest|unittest)\b(?!.*\\$)"
# What a tool takes without the command having to name it.
TOOLS = {
    r"\bmake\b(?! (sure|a|an|the|it)\b)": r"/((GNUm|[Mm])akefile)$",
    r"\bcmake\b": r"/CMakeLists\.txt$",
    r"\bcargo\W+(\+\S+ )?(build|run|test|bench)": r"/Cargo\.(toml|lock)$|\.rs$",
    r"\bgo\W+(build|run|test)\b": r"\.go$|/go\.(mod|sum)$",
    r"\b(npm|yarn|pnpm)\W+(run|test|start)\b": r"/package\.json$",
    r"\b(mvn|gradlew?|javac)\b": r"\.java$|/pom\.xml$",
    UNIT_TESTS: r"/(test_\w*|\w*_test|conftest)\.py$",
}
# Where a file is named without its suffix.
MODULES = re.compile(r"(?:\b(?:import|from|mod|use|require\w*|import_module|run_module|__import__)\b|-m\b)([^\n;]*)")
OBJECT_FILE = re.compile(r"(\w+)\.o\b")
COMMENT = re.compile(r"(?m)^\s*(#(?!\s*include)|//).*$|\s# .*$")
# An interpreter whose script is named only at run time, as in `python3 "$f"` or `sh $(cat name)`.
COMPUTED_SCRIPT = re.compile(
    r"""(?<![\w.-])(?:python[\d.]*|(?:ba)?sh|node|perl|ruby|Rscript)(?: +-[A-Zabd-z]+)* +["']?(?!/tests/)"""
    r"""[^\s"']*(?:`|\$\((?!dirname)|\$\{?\w+\}?(?![\w}]*["']?/))"""
)
COMPILED_MAIN = re.compile(r"\b(int|void|func|fn)\s+main\s*\(")


class Verifier:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._modules: dict[str, set[str]] = defaultdict(set)
        for name, paths in image.by_base_name.items():
            for path in filter(CODE.search, paths):
                self._modules[_module_name(name, path)].add(path)
        self._uses: dict[str, set[str]] = {}
        self._aliases = _aliases(image)
        tests = [path for path in (image.folder / "tests").rglob("*") if path.is_file()]
        scripts = [path for path in tests if path.stat().st_size <= LARGEST_SOURCE_BYTES]
        self.text = "\n".join(self._resolved(text_of(path)) for path in scripts)
        # The verifier may run a program that the Dockerfile built.
        built = self._used_by_tools("\n".join(line for line in image.run_lines if "install" not in line))
        self._direct = self._named_in(self.text) | built
        shell = "\n".join(self._resolved(text_of(path)) for path in scripts if path.suffix == ".sh")
        self._run_by_shell = self._paths_in(shell) | self._modules_in(" ".join(re.findall(r"-m +\S+", shell)))
        if COMPUTED_SCRIPT.search(shell):
            # It could be any of them.
            code = set(filter(image.is_code, image.files))
            self._direct |= code
            self._run_by_shell |= code

    def reached(self, without: Collection[str] = ()) -> set[str]:
        """All that the verifier comes to, when it does not pass through the files in `without`."""
        found: set[str] = set()
        waiting = list(self._direct)
        while waiting:
            path = waiting.pop()
            if path not in found and path not in without:
                found.add(path)
                waiting += self.uses(path)
        return found

    def uses(self, path: str) -> set[str]:
        if path not in self._uses:
            text = self._resolved(self._image.text(path)) if self._image.is_code(path) else ""
            self._uses[path] = self._named_in(text) - {path}
        return self._uses[path]

    def is_driver(self, path: str) -> bool:
        """Whether it is a program that runs other code of the environment, as a harness does."""
        if BUILD_FILE.search(path):
            return True
        if COMPILED_MAIN.search(self._image.text(path)) and CODE.search(path):
            return any(CODE.search(other) for other in self._image.files - {path})
        started = path in self._run_by_shell or posixpath.basename(path).startswith(("main.", "run", "__main__."))
        return started and any(map(self._image.is_code, self.uses(path)))

    def is_run_by_shell(self, path: str) -> bool:
        return path in self._run_by_shell and self._image.is_code(path)

    def _resolved(self, script: str) -> str:
        """The script without its comments, and with what its variables and the image's own commands stand for."""
        script = expanded(COMMENT.sub("", script))
        words = set(re.findall(r"[\w.-]+", script))
        meanings = [meaning for alias, meaning in self._aliases if alias in words]
        return "\n".join([Template(script).safe_substitute(self._image.variables), *meanings])

    def _named_in(self, text: str) -> set[str]:
        return self._used_by_tools(text) | self._paths_in(text) | self._modules_in(text)

    def _paths_in(self, text: str) -> set[str]:
        """Errs towards too many: a name counts wherever it stands, and in whichever folder its file is."""
        found: set[str] = set()
        for word in set(re.findall(r"[\w./*+-]+", text)):
            name = posixpath.basename(word.rstrip("./"))
            found.update(self._image.by_base_name.get(name, ()))
            if re.fullmatch(r"[\w-]*\*[\w*-]*\.\w+", name):
                found.update(self._glob(name))
            elif re.search(r"\w/\*$", word) and (folder := self._image.find(word.removesuffix("*"))):
                found.update(folder.files)
            elif "/" in word:
                # As in `python /app/harness`, or `node ./harness`.
                found.update(self._modules.get(name, ()))
        return found

    def _modules_in(self, text: str) -> set[str]:
        words = re.findall(r"[\w-]+", " ".join(MODULES.findall(text))) + OBJECT_FILE.findall(text)
        return {path for word in words for path in self._modules.get(word, ())}

    def _glob(self, glob: str) -> set[str]:
        return {path for name, paths in self._image.by_base_name.items() if fnmatchcase(name, glob) for path in paths}

    def _used_by_tools(self, text: str) -> set[str]:
        taken = [files for command, files in TOOLS.items() if re.search(command, text)]
        return {path for files in taken for path in self._image.files if re.search(files, path)}


def _aliases(image: Image) -> list[tuple[str, str]]:
    """Names that lead to a file without being its name: variables, and links or wrappers that a RUN line makes."""
    found = list(image.variables.items())
    for line in image.run_lines:
        outside = [path for path in written_by(line) if not path.startswith((f"{image.workdir}/", "/dev/"))]
        found += [(posixpath.basename(path), line) for path in outside if path.startswith("/")]
    return found


def _module_name(name: str, path: str) -> str:
    stem = name.rpartition(".")[0]
    if stem in ("__init__", "__main__", "mod", "index"):
        return posixpath.basename(posixpath.dirname(path))
    return stem
