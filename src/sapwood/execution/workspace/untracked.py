"""Sorts what git does not track in a checkout into what is committed, borrowed and hidden."""

import os
import posixpath
import re
from contextlib import suppress
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.git import SUBMODULE, Repository, paths_in
from sapwood.execution.sandbox.paths import outermost
from sapwood.task.files import NEVER_COMMITTED, FileRules, Patterns, is_junk
from sapwood.text import list_some

# A larger untracked file is data or a checkpoint: it is borrowed, not committed.
MAX_UNTRACKED_BYTES = 5_000_000
MAX_BESIDE_ENVIRONMENT = 200
# The top of an environment that the user has not got round to ignoring, given a file in it.
ENVIRONMENT = re.compile(r".+?/(?=pyvenv\.cfg$|conda-meta/)|(.*?/)??node_modules/")


class Survey:
    def __init__(self, root: Path, rules: FileRules) -> None:
        self.to_commit: list[str] = []
        self.borrowed: list[str] = []
        self.hidden: list[str] = []
        self.empty_folders: list[str] = []
        self._root = root
        self._rules = rules
        # A build folder or a second worktree can hold a copy of the held-out files.
        self._copies = Patterns("hide", (f"**/{p.lstrip('/')}" for p in rules.hide.anchored if p[0] != "!"), "")
        self._own_output = own_output()

    def add_untracked(self, path: str) -> None:
        full = self._root / path
        status = full.lstat()
        is_link_to_data = full.is_symlink() and not full.resolve().is_relative_to(self._root)
        is_large = status.st_size > MAX_UNTRACKED_BYTES and not self._rules.listed(path)
        if path.endswith("/") or is_link_to_data or is_large or self._rules.hidden(path) or _is_built(full):
            self.borrow(path)
        elif not is_junk(path) and _identity(status) not in self._own_output:
            self.to_commit.append(path)

    def borrow(self, path: str) -> None:
        full = self._root / path
        if full.exists() and not is_junk(path) and _identity(full.stat()) not in self._own_output:
            self.borrowed += self._visible(path.rstrip("/"), is_folder=full.is_dir())

    def _visible(self, path: str, *, is_folder: bool) -> list[str]:
        """The fewest paths that show all of `path` that an agent may see."""
        if not is_folder and self._rules.sealed(path):
            return []
        hide = self._rules.hide
        if path + "/" * is_folder in hide and not (is_folder and any(each[0] == "!" for each in hide.written)):
            self.hidden.append(path)
            return []
        if not is_folder:
            if self._rules.listed(path) and self._is_source(path):
                self.to_commit.append(path)
                return []
            return [] if path in self._copies and self._is_copy(path) else [path]
        if is_environment(self._root / path):
            return [path]
        try:
            entries = {f"{path}/{entry.name}": entry for entry in os.scandir(self._root / path)}
        except PermissionError:
            return []
        whole = [inner for inner, entry in entries.items() if entry.name not in NEVER_COMMITTED]
        parts = [
            part
            for inner in whole
            for part in self._visible(inner, is_folder=entries[inner].is_dir(follow_symlinks=False))
        ]
        if parts != whole or f"{path}/.sapwood" in entries:
            return parts
        # An environment is lent where it lies, unlike the files beside it.
        folders = [inner for inner in whole if len(whole) <= MAX_BESIDE_ENVIRONMENT and entries[inner].is_dir()]
        return parts if any(is_environment(self._root / inner) for inner in folders) else [path]

    def _is_copy(self, path: str) -> bool:
        """Its path ends in a hidden file's. Where that is a bare name, such as test.csv, the sizes must agree too."""
        tails = (path.split("/", depth)[-1] for depth in range(1, path.count("/") + 1))
        twins = (tail for tail in tails if tail in self._rules.hide and (self._root / tail).is_file())
        size = (self._root / path).lstat().st_size
        return any("/" in twin or (self._root / twin).stat().st_size == size for twin in twins)

    def _is_source(self, path: str) -> bool:
        """`edit = ["*.py"]` does not mean the copies in an ignored build folder."""
        return posixpath.dirname(path) == self._rules.folder or f"/{path}" in self._rules.edit.anchored


def is_environment(folder: Path) -> bool:
    marks = (folder / "pyvenv.cfg", folder / "conda-meta")
    return folder.name == "node_modules" or any(map(os.path.exists, marks))


def own_output() -> set[tuple[int, int]]:
    """Our own output, redirected into the checkout, will hold held-out scores."""
    identities = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            identities.add(_identity(os.fstat(descriptor)))
    return identities


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _is_built(path: Path) -> bool:
    """A compiled program or object file, which the user has not got round to ignoring."""
    if not path.is_file() or not (os.access(path, os.X_OK) or path.suffix in (".o", ".a", ".so", ".class")):
        return False
    with path.open("rb") as file:
        return b"\0" in file.read(1024)


def survey(repository: Repository, rules: FileRules, commit: str | None) -> Survey:
    """Look at all that the checkout holds beyond `commit`."""
    found = Survey(repository.root, rules)
    tracked = repository.files(commit) if commit else {}
    with repository.scratch_index(commit) as index:
        untracked, folders, ignored = (
            paths_in(repository.run("ls-files", "-z", "--others", "--exclude-standard", *options, index=index))
            for options in ([], ["--directory"], ["--directory", "--ignored"])
        )
    # A file that the user staged is meant to be committed, even an ignored or a large one.
    staged = {path for path in paths_in(repository.run("ls-files", "-z")) if path not in tracked}
    staged = {path for path in staged if (repository.root / path).is_file() and not rules.hidden(path)}
    found.to_commit += sorted(staged)
    tops = {match[0] for match in map(ENVIRONMENT.match, untracked) if match}
    environments = tuple(top for top in tops if not any(path.startswith(top) for path in tracked))

    def is_unsorted(path: str) -> bool:
        return path not in staged and not path.startswith(environments)

    for path in filter(is_unsorted, untracked):
        found.add_untracked(path)
    # Git also lists what is inside a folder that holds nothing but ignored files.
    for path in (*environments, *outermost(filter(is_unsorted, ignored))):
        found.borrow(path)
    for path in (path for path, mode in tracked.items() if mode == SUBMODULE):
        found.borrow(path)
        if inside := [each for each in found.to_commit if each.startswith(f"{path}/")]:
            raise UsageError(
                f"files.edit lists {list_some(inside)}, in the submodule {path}. A run's branch can't hold a change "
                "there: run Sapwood inside the submodule, or take it out of files.edit."
            )
    for path in filter(is_unsorted, sorted(set(folders).difference(ignored))):
        if path.endswith("/") and not is_junk(path) and not rules.hidden(path):
            found.empty_folders.append(path.rstrip("/"))
    return found
