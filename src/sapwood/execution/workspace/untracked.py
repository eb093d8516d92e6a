"""Sorts what git does not track in a checkout into what is committed, borrowed and hidden."""

import os
import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.git import SUBMODULE, Repository, paths_in
from sapwood.execution.sandbox.paths import outermost
from sapwood.task.files import NEVER_COMMITTED, FileRules, is_junk
from sapwood.task.patterns import Patterns
from sapwood.text import list_some

# A larger untracked file is data or a checkpoint: it is borrowed, not committed.
MAX_UNTRACKED_BYTES = 5_000_000
# A folder with more entries is not split up for the sake of an environment in it.
MAX_BESIDE_ENVIRONMENT = 200
# The top of an environment that the user has not got round to ignoring, given a file in it.
ENVIRONMENT = re.compile(r".+?/(?=pyvenv\.cfg$|conda-meta/)|(.*?/)??node_modules/")
OBJECT_SUFFIXES = (".o", ".a", ".so", ".class")
# A file with a NUL this early on is not text.
SNIFFED_BYTES = 1024
STDOUT_AND_STDERR = (1, 2)


class Survey:
    """Sorts the paths that it is given into its four lists. All are relative to `root`."""

    def __init__(self, root: Path, rules: FileRules) -> None:
        self.to_commit: list[str] = []
        self.borrowed: list[str] = []
        self.hidden: list[str] = []
        self.empty_folders: list[str] = []
        self._root = root
        self._rules = rules
        # A build folder or a second worktree can hold a copy of the held-out files.
        at_any_depth = [f"**/{pattern.lstrip('/')}" for pattern in rules.hide.anchored if not _is_exception(pattern)]
        self._possible_copies = Patterns("hide", at_any_depth, "")
        self._own_output = own_output()

    def add_untracked(self, path: str) -> None:
        """Sort a path that is not ignored either. Small source files are committed."""
        status = (self._root / path).lstat()
        if self._is_unfit_to_commit(path, status):
            self.borrow(path)
        elif not self._is_left_out(path, status):
            self.to_commit.append(path)

    def borrow(self, path: str) -> None:
        """Borrow as much of the path as agents may see."""
        full = self._root / path
        if full.exists() and not self._is_left_out(path, full.stat()):
            self.borrowed += self._visible_parts(path.rstrip("/"), is_folder=full.is_dir())

    def _is_left_out(self, path: str, status: os.stat_result) -> bool:
        return is_junk(path) or file_identity(status) in self._own_output

    def _is_unfit_to_commit(self, path: str, status: os.stat_result) -> bool:
        full = self._root / path
        # Git lists a repository within this one as a folder.
        is_repository = path.endswith("/")
        is_link_to_data = full.is_symlink() and not full.resolve().is_relative_to(self._root)
        is_large = status.st_size > MAX_UNTRACKED_BYTES and not self._rules.listed(path)
        return is_repository or is_link_to_data or is_large or self._rules.hidden(path) or _is_built(full)

    def _visible_parts(self, path: str, *, is_folder: bool) -> list[str]:
        """The fewest paths that show all of `path` that an agent may see.

        What is hidden or is to be committed goes into those lists on the way.
        """
        if is_folder:
            return self._visible_parts_of_folder(path)
        if self._rules.sealed(path):
            return []
        if path in self._rules.hide:
            self.hidden.append(path)
            return []
        if self._rules.listed(path) and self._is_source(path):
            self.to_commit.append(path)
            return []
        if path in self._possible_copies and self._is_copy_of_hidden(path):
            return []
        return [path]

    def _visible_parts_of_folder(self, folder: str) -> list[str]:
        if self._is_wholly_hidden(folder):
            self.hidden.append(folder)
            return []
        if is_environment(self._root / folder):
            return [folder]
        try:
            entries = list(os.scandir(self._root / folder))
        except PermissionError:
            return []
        children = {f"{folder}/{entry.name}": entry for entry in entries if entry.name not in NEVER_COMMITTED}
        parts = []
        for path, entry in children.items():
            parts += self._visible_parts(path, is_folder=entry.is_dir(follow_symlinks=False))

        all_is_visible = parts == list(children)
        holds_records = any(entry.name == ".sapwood" for entry in entries)
        if not all_is_visible or holds_records:
            return parts
        # An environment is lent where it lies, unlike the files beside it.
        if len(children) <= MAX_BESIDE_ENVIRONMENT:
            for path, entry in children.items():
                if entry.is_dir() and is_environment(self._root / path):
                    return parts
        return [folder]

    def _is_wholly_hidden(self, folder: str) -> bool:
        """An exception among the patterns may show a part of a hidden folder."""
        hide = self._rules.hide
        return f"{folder}/" in hide and not any(_is_exception(pattern) for pattern in hide.written)

    def _is_copy_of_hidden(self, path: str) -> bool:
        """Its path ends in a hidden file's. Where that is a bare name, such as test.csv, the sizes must agree too."""
        size = (self._root / path).lstat().st_size
        tail = path
        while "/" in tail:
            tail = tail.partition("/")[2]
            original = self._root / tail
            if tail not in self._rules.hide or not original.is_file():
                continue
            if "/" in tail or original.stat().st_size == size:
                return True
        return False

    def _is_source(self, path: str) -> bool:
        """`edit = ["*.py"]` does not mean the copies in an ignored build folder."""
        return posixpath.dirname(path) == self._rules.folder or f"/{path}" in self._rules.edit.anchored


def _is_exception(pattern: str) -> bool:
    return pattern.startswith("!")


def is_environment(folder: Path) -> bool:
    """Whether it holds installed packages: those of Node, a virtual environment or conda."""
    if folder.name == "node_modules":
        return True
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")


def own_output() -> set[tuple[int, int]]:
    """Our own output, redirected into the checkout, will hold held-out scores."""
    identities = set()
    for descriptor in STDOUT_AND_STDERR:
        with suppress(OSError):
            identities.add(file_identity(os.fstat(descriptor)))
    return identities


def file_identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _is_built(path: Path) -> bool:
    """A compiled program or object file, which the user has not got round to ignoring."""
    if not path.is_file():
        return False
    if not os.access(path, os.X_OK) and path.suffix not in OBJECT_SUFFIXES:
        return False
    with path.open("rb") as file:
        return b"\0" in file.read(SNIFFED_BYTES)


def survey(repository: Repository, rules: FileRules, commit: str | None) -> Survey:
    """Look at all that the checkout holds beyond `commit`."""
    found = Survey(repository.root, rules)
    tracked = repository.files(commit) if commit else {}
    with repository.scratch_index(commit) as index:
        untracked = _list_untracked(repository, index)
        untracked_tops = _list_untracked(repository, index, "--directory")
        ignored = _list_untracked(repository, index, "--directory", "--ignored")
    staged = _staged_new_files(repository, rules, tracked)
    found.to_commit += sorted(staged)
    environments = _untracked_environments(untracked, tracked)

    def is_unsorted(path: str) -> bool:
        return path not in staged and not path.startswith(environments)

    for path in filter(is_unsorted, untracked):
        found.add_untracked(path)
    for path in environments:
        found.borrow(path)
    # Git also lists what is inside a folder that holds nothing but ignored files.
    for path in outermost(filter(is_unsorted, ignored)):
        found.borrow(path)
    for path, mode in tracked.items():
        if mode == SUBMODULE:
            _borrow_submodule(found, path)
    for path in sorted(set(untracked_tops).difference(ignored)):
        is_new_folder = path.endswith("/") and is_unsorted(path)
        if is_new_folder and not is_junk(path) and not rules.hidden(path):
            found.empty_folders.append(path.rstrip("/"))
    return found


def _list_untracked(repository: Repository, index: Path, *options: str) -> list[str]:
    return paths_in(repository.run("ls-files", "-z", "--others", "--exclude-standard", *options, index=index))


def _staged_new_files(repository: Repository, rules: FileRules, tracked: Collection[str]) -> set[str]:
    """A file that the user staged is meant to be committed, even an ignored or a large one."""
    staged = set()
    for path in paths_in(repository.run("ls-files", "-z")):
        if path not in tracked and (repository.root / path).is_file() and not rules.hidden(path):
            staged.add(path)
    return staged


def _untracked_environments(untracked: list[str], tracked: Collection[str]) -> tuple[str, ...]:
    """The environments that hold no tracked file. Each path ends in a slash."""
    tops = set()
    for path in untracked:
        if match := ENVIRONMENT.match(path):
            tops.add(match[0])
    environments = []
    for top in tops:
        if not any(path.startswith(top) for path in tracked):
            environments.append(top)
    return tuple(environments)


def _borrow_submodule(found: Survey, submodule: str) -> None:
    found.borrow(submodule)
    inside = [path for path in found.to_commit if path.startswith(f"{submodule}/")]
    if inside:
        raise UsageError(
            f"files.edit lists {list_some(inside)}, in the submodule {submodule}. A run's branch can't hold a change "
            "there: run Sapwood inside the submodule, or take it out of files.edit."
        )
