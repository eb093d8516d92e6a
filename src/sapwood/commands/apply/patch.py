"""Put a run's change into the user's working tree: all of it, or none."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.execution.git import GitError, Repository
from sapwood.text import list_some

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ApplyPlan:
    """Two git trees: the baseline with the run's files as the user has them, before and after the change."""

    before: str
    after: str
    files: list[str]


def plan_change(repository: Repository, trunks: list[str]) -> ApplyPlan:
    """`trunks` are the baseline and each merge. The change goes around the user's own edits."""
    baseline = trunks[0]
    best = trunks[-1]
    paths = _paths_ever_changed(repository, trunks)
    present = [path for path in paths if _is_file_or_link(repository.root / path)]
    before = repository.git_tree_with(baseline, present, gone=set(paths).difference(present))
    start = _trunk_in_place(repository, trunks, before)
    logger.debug("The working tree holds trunk %s; applying the change from there to %s", start, best)
    after = repository.graft(start, best, before)
    if after is None:
        edited = repository.changed(start, before)
        raise UsageError(
            f"The change conflicts with your edits since the run began, in {list_some(edited)}. Nothing was touched. "
            "Commit your work, then `git merge` the run's branch and settle the conflict."
        )
    return ApplyPlan(before, after, repository.changed(before, after))


def _paths_ever_changed(repository: Repository, trunks: list[str]) -> list[str]:
    baseline, *merges = trunks
    paths: set[str] = set()
    for merge in merges:
        paths.update(repository.changed(baseline, merge))
    return sorted(paths)


def _trunk_in_place(repository: Repository, trunks: list[str], git_tree: str) -> str:
    """The user may have applied an earlier trunk. It counts only if all of it is there, or a step would be lost."""
    baseline = trunks[0]
    if git_tree == repository.git_tree_of(baseline):
        return baseline

    def distance(trunk: str) -> int:
        return len(repository.patch(trunk, git_tree, "--binary", "--unified=0"))

    def is_applied(trunk: str) -> bool:
        return repository.graft(baseline, trunk, git_tree) == git_tree

    nearest_first = sorted(trunks, key=distance)
    return next(filter(is_applied, nearest_first))


def write_change(repository: Repository, plan: ApplyPlan) -> None:
    if not plan.files:
        return
    try:
        patch = repository.patch(plan.before, plan.after, "--binary")
        repository.run("apply", "--check", "--whitespace=nowarn", stdin=patch)
        with _undone_on_failure(repository.root, plan.files):
            repository.run("apply", "--whitespace=nowarn", stdin=patch)
    except GitError as error:
        raise UsageError(f"The change does not apply, and nothing was touched: {error}") from None


@contextmanager
def _undone_on_failure(root: Path, paths: list[str]) -> Iterator[None]:
    """Git can fail between two files, as at a folder that may not be written to."""
    with tempfile.TemporaryDirectory(prefix="sapwood-") as folder:
        files = [root / path for path in paths]
        backups = _back_up(files, Path(folder))
        try:
            yield
        except BaseException:
            _undo(files, backups)
            raise


def _back_up(files: list[Path], folder: Path) -> dict[Path, Path]:
    """Returns the copy of each file that exists."""
    backups = {}
    for number, file in enumerate(files):
        if _is_file_or_link(file):
            backups[file] = folder / str(number)
            shutil.copy2(file, backups[file], follow_symlinks=False)
    return backups


def _undo(files: list[Path], backups: dict[Path, Path]) -> None:
    for file in files:
        # What can't be removed was not changed either.
        with suppress(OSError):
            file.unlink()
    for file, backup in backups.items():
        if not _is_file_or_link(file):
            _restore(backup, file)


def _restore(backup: Path, path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(backup, path, follow_symlinks=False)


def _is_file_or_link(path: Path) -> bool:
    return os.path.isfile(path) or os.path.islink(path)
