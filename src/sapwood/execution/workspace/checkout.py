"""The user's checkout, as they see it now: as a commit, and as what a workspace holds beside that."""

import difflib
import os
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.git import SUBMODULE, Repository, paths_in
from sapwood.execution.workspace.untracked import survey
from sapwood.task.files import FileRules, is_secret
from sapwood.text import list_some

MAX_BORROWED = 2_000
# How `git ls-files -t` marks a file that a sparse checkout leaves out.
SPARSE_TAG = "S "
PATTERN_CHARACTERS = frozenset("*?![")
# A new file's name that is this like an existing one's is taken for a typing mistake.
TYPO_LIKENESS = 0.85
MAX_EXPLAINED_FILES = 5


@dataclass(frozen=True)
class Layout:
    """What a workspace holds beside a commit's files, and what it leaves out of them."""

    # The baseline's files, hidden ones too.
    files: frozenset[str]
    # Paths in the checkout that are in no commit, and that commands see but never change.
    borrowed: tuple[str, ...]
    # The same, for held-out evaluations alone.
    hidden_borrowed: tuple[str, ...]
    # Held-out data that lies outside the repository, where `sandbox.read` might otherwise show it.
    hidden_outside: tuple[Path, ...]
    empty_folders: tuple[str, ...]


def commit_checkout(repository: Repository, rules: FileRules) -> str:
    """A commit of the files as the user sees them: HEAD itself, unless they have uncommitted work."""
    head = repository.resolve("HEAD")
    new_files = survey(repository, rules, head).to_commit
    git_tree = repository.git_tree_with(head, _modified_files(repository, head) + new_files)
    if head and git_tree == repository.git_tree_of(head):
        return head
    return repository.commit(git_tree, head, "Uncommitted work at the start of a Sapwood run")


def _modified_files(repository: Repository, head: str | None) -> list[str]:
    """The tracked files that the user has changed or deleted, secrets apart."""
    # A sparse checkout's absent files are not deletions.
    tagged = paths_in(repository.run("ls-files", "-z", "-t"))
    absent = {line.removeprefix(SPARSE_TAG) for line in tagged if line.startswith(SPARSE_TAG)}
    with repository.scratch_index(head) as index:
        output = repository.run("ls-files", "-z", "--modified", index=index, settings=["core.fileMode=true"])
    return [path for path in paths_in(output) if not is_secret(path) and path not in absent]


def lay_out(repository: Repository, rules: FileRules, commit: str) -> Layout:
    """Settle the rules on a commit's files, and sort what the checkout holds beside them."""

    def read(path: str) -> str:
        return repository.text("cat-file", "blob", f"{commit}:{path}")

    files = frozenset(path for path, mode in repository.files(commit).items() if mode != SUBMODULE)
    rules.settle(files, read, str(repository.root))
    found = survey(repository, rules, commit)
    if len(found.borrowed) + len(found.hidden) > MAX_BORROWED:
        raise UsageError(
            f"The checkout has over {MAX_BORROWED:,} separate ignored or hidden files, such as "
            f"{list_some(found.hidden or found.borrowed, 3)}. Give the hidden ones a folder of their own, "
            "and the ignored ones another."
        )
    return Layout(
        files=files,
        borrowed=tuple(path for path in found.borrowed if not _holds_any(path, found.to_commit)),
        hidden_borrowed=tuple(found.hidden),
        hidden_outside=_hidden_outside(repository, rules, _all_hidden(rules, files, found.hidden)),
        empty_folders=tuple(found.empty_folders),
    )


def _holds_any(folder: str, files: Iterable[str]) -> bool:
    return any(file.startswith(f"{folder}/") for file in files)


def _all_hidden(rules: FileRules, tracked: Iterable[str], hidden_untracked: Iterable[str]) -> list[str]:
    hidden_tracked = [path for path in tracked if path in rules.hide]
    return [*hidden_untracked, *hidden_tracked]


def _hidden_outside(repository: Repository, rules: FileRules, hidden: list[str]) -> tuple[Path, ...]:
    """What lies outside the repository, and is the target of a hidden link or is listed in `files.hide`."""
    targets = set()
    for path in hidden:
        full = repository.root / path
        if full.is_symlink():
            targets.add(full.resolve())
    for pattern in rules.hide.written:
        if listed := outside(repository, rules.folder, pattern):
            targets.add(listed.resolve())
    return tuple(path for path in targets if path.exists() and not path.is_relative_to(repository.root))


def located(repository: Repository, folder: str, written: str) -> Path:
    """The path as a shell would read it in `folder`."""
    return Path(os.path.normpath(repository.root / folder / os.path.expanduser(written)))


def outside(repository: Repository, folder: str, written: str) -> Path | None:
    """Where the path leads, if something is there and it is no part of the repository."""
    path = located(repository, folder, written)
    is_anchored_pattern = written.startswith("/") and os.path.lexists(repository.root / folder / written.lstrip("/"))
    if is_anchored_pattern or not os.path.exists(path):
        return None
    real = path.resolve()
    if real.is_relative_to(repository.root) or repository.root.is_relative_to(real):
        return None
    return path


def check_patterns(repository: Repository, rules: FileRules, layout: Layout) -> None:
    """Refuse patterns that can't do what they were written for."""
    present = {*layout.files, *layout.hidden_borrowed}
    for path in layout.hidden_borrowed:
        if not (repository.root / path).is_file():
            present.add(f"{path}/")
    _check_hide_patterns(repository, rules, present)
    _check_hidden_links(repository, rules, layout)
    _check_protect_patterns(repository, rules, present)
    _check_something_is_editable(rules, layout)


def _check_hide_patterns(repository: Repository, rules: FileRules, present: set[str]) -> None:
    for pattern, matches in rules.hide.each(present):
        if matches or is_secret(pattern) or outside(repository, rules.folder, pattern):
            continue
        raise UsageError(
            f"files.hide lists {pattern!r}, which matches nothing, so it would hide nothing. "
            f"Write it as a path from {repository.root / rules.folder}, or take it out."
        )


def _check_hidden_links(repository: Repository, rules: FileRules, layout: Layout) -> None:
    for link in _hidden_links(repository, rules, layout):
        target = link.resolve()
        if not target.is_relative_to(repository.root):
            continue
        path = target.relative_to(repository.root).as_posix()
        as_matched = f"{path}/" if target.is_dir() else path
        if not rules.hidden(as_matched):
            raise UsageError(
                f"{link.relative_to(repository.root)} is hidden, but it is a link to {path}, which agents "
                "could read. Add that to files.hide too."
            )


def _hidden_links(repository: Repository, rules: FileRules, layout: Layout) -> Iterator[Path]:
    for path in _all_hidden(rules, layout.files, layout.hidden_borrowed):
        full = repository.root / path
        if full.is_symlink():
            yield full
        elif full.is_dir():
            yield from filter(Path.is_symlink, full.rglob("*"))


def _check_protect_patterns(repository: Repository, rules: FileRules, present: set[str]) -> None:
    task_folder = repository.root / rules.folder
    for pattern, matches in rules.protect.each(present):
        if matches or any(task_folder.glob(pattern.strip("/"))):
            continue
        raise UsageError(
            f"files.protect lists {pattern!r}, which matches nothing, so it would protect nothing. "
            "Correct it, or take it out."
        )


def _check_something_is_editable(rules: FileRules, layout: Layout) -> None:
    if any(rules.editable(path) for path in layout.files):
        return
    if _lists_file_to_create(rules, layout):
        return
    locked = sorted(path for path in layout.files if path in rules.edit and not rules.hidden(path))
    reasons = "".join(f"\n  {rules.explain(path)}" for path in locked[:MAX_EXPLAINED_FILES])
    raise UsageError(f"There is no file to edit. List at least one existing file in files.edit.{reasons}")


def _lists_file_to_create(rules: FileRules, layout: Layout) -> bool:
    """A file that an attempt is to create is fine, unless its name looks like a slip."""
    existing_names = [posixpath.basename(path) for path in layout.files]
    for written in rules.task.files.edit or ():
        is_plain_path = PATTERN_CHARACTERS.isdisjoint(written)
        name = posixpath.basename(written.rstrip("/"))
        if is_plain_path and not difflib.get_close_matches(name, existing_names, n=1, cutoff=TYPO_LIKENESS):
            return True
    return False
