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


@dataclass(frozen=True)
class Layout:
    """What a workspace holds beside a commit's files, and what it leaves out of them."""

    files: frozenset[str]
    borrowed: tuple[str, ...]
    hidden_borrowed: tuple[str, ...]
    # Held-out data that lies outside the repository, where `sandbox.read` might otherwise show it.
    hidden_outside: tuple[Path, ...]
    empty_folders: tuple[str, ...]


def commit_checkout(repository: Repository, rules: FileRules) -> str:
    """A commit of the files as the user sees them: HEAD itself, unless they have uncommitted work."""
    head = repository.resolve("HEAD")
    new = survey(repository, rules, head).to_commit
    # A sparse checkout's absent files are not deletions.
    sparse = {path[2:] for path in paths_in(repository.run("ls-files", "-z", "-t")) if path.startswith("S ")}
    with repository.scratch_index(head) as index:
        modified = paths_in(
            repository.run("ls-files", "-z", "--modified", index=index, settings=["core.fileMode=true"])
        )
    tree = repository.git_tree_with(
        head, [path for path in modified if not is_secret(path) and path not in sparse] + new
    )
    if head and tree == repository.git_tree_of(head):
        return head
    return repository.commit(tree, head, "Uncommitted work at the start of a Sapwood run")


def lay_out(repository: Repository, rules: FileRules, commit: str) -> Layout:
    """Settle the rules on a commit's files, and refuse patterns that can't do what they were written for."""
    files = frozenset(path for path, mode in repository.files(commit).items() if mode != SUBMODULE)
    rules.settle(files, lambda path: repository.text("cat-file", "blob", f"{commit}:{path}"), str(repository.root))
    found = survey(repository, rules, commit)
    if len(found.borrowed) + len(found.hidden) > MAX_BORROWED:
        raise UsageError(
            f"The checkout has over {MAX_BORROWED:,} separate ignored or hidden files, such as "
            f"{list_some(found.hidden or found.borrowed, 3)}. Give the hidden ones a folder of their own, "
            "and the ignored ones another."
        )
    borrowed = (path for path in found.borrowed if not any(f.startswith(f"{path}/") for f in found.to_commit))
    links = filter(Path.is_symlink, (repository.root / path for path in _hidden(rules, files, found.hidden)))
    listed = filter(None, (outside(repository, rules.folder, pattern) for pattern in rules.hide.written))
    targets = {path.resolve() for path in (*links, *listed)}
    hidden_outside = tuple(path for path in targets if path.exists() and not path.is_relative_to(repository.root))
    return Layout(files, tuple(borrowed), tuple(found.hidden), hidden_outside, tuple(found.empty_folders))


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
    return None if real.is_relative_to(repository.root) or repository.root.is_relative_to(real) else path


def _hidden(rules: FileRules, tracked: Iterable[str], untracked: Iterable[str]) -> list[str]:
    return [*untracked, *(path for path in tracked if path in rules.hide)]


def _hidden_links(repository: Repository, rules: FileRules, layout: Layout) -> Iterator[Path]:
    for path in _hidden(rules, layout.files, layout.hidden_borrowed):
        full = repository.root / path
        yield from filter(Path.is_symlink, full.rglob("*") if full.is_dir() and not full.is_symlink() else [full])


def check_patterns(repository: Repository, rules: FileRules, layout: Layout) -> None:
    folders = (f"{path}/" for path in layout.hidden_borrowed if not (repository.root / path).is_file())
    present = {*layout.files, *layout.hidden_borrowed, *folders}
    for pattern, matches in rules.hide.each(present):
        if not matches and not is_secret(pattern) and not outside(repository, rules.folder, pattern):
            raise UsageError(
                f"files.hide lists {pattern!r}, which matches nothing, so it would hide nothing. "
                f"Write it as a path from {repository.root / rules.folder}, or take it out."
            )
    for link in _hidden_links(repository, rules, layout):
        if (target := link.resolve()).is_relative_to(repository.root):
            path = target.relative_to(repository.root).as_posix()
            if not rules.hidden(path + "/" * target.is_dir()):
                raise UsageError(
                    f"{link.relative_to(repository.root)} is hidden, but it is a link to {path}, which agents "
                    "could read. Add that to files.hide too."
                )
    for pattern, matches in rules.protect.each(present):
        if not matches and not any((repository.root / rules.folder).glob(pattern.strip("/"))):
            raise UsageError(
                f"files.protect lists {pattern!r}, which matches nothing, so it would protect nothing. "
                "Correct it, or take it out."
            )
    if any(map(rules.editable, layout.files)):
        return
    # A file that an attempt is to create is fine, unless its name looks like a slip.
    names = [posixpath.basename(path) for path in layout.files]
    new = (posixpath.basename(each.rstrip("/")) for each in rules.task.files.edit or () if not set("*?![") & set(each))
    if all(difflib.get_close_matches(name, names, 1, 0.85) for name in new):
        locked = sorted(path for path in layout.files if path in rules.edit and not rules.hidden(path))
        reasons = "".join(f"\n  {rules.explain(path)}" for path in locked[:5])
        raise UsageError(f"There is no file to edit. List at least one existing file in files.edit.{reasons}")
