"""Put a run's change into the user's working tree: all of it, or none."""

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


@dataclass(frozen=True)
class ApplyPlan:
    """Two git trees: the baseline with the run's files as the user has them, before and after the change."""

    before: str
    after: str
    files: list[str]


def plan_change(repository: Repository, trunks: list[str]) -> ApplyPlan:
    """`trunks` are the baseline and each merge. The change goes around the user's own edits."""
    baseline, best = trunks[0], trunks[-1]
    paths = sorted({path for trunk in trunks[1:] for path in repository.changed(baseline, trunk)})
    present = [path for path in paths if _is_file_or_link(repository.root / path)]
    before = repository.git_tree_with(baseline, present, gone=set(paths).difference(present))
    start = _trunk_in_place(repository, trunks, before)
    after = repository.graft(start, best, before)
    if after is None:
        edited = repository.changed(start, before)
        raise UsageError(
            f"The change conflicts with your edits since the run began, in {list_some(edited)}. Nothing was touched. "
            "Commit your work, then `git merge` the run's branch and settle the conflict."
        )
    return ApplyPlan(before, after, repository.changed(before, after))


def _trunk_in_place(repository: Repository, trunks: list[str], tree: str) -> str:
    """The user may have applied an earlier trunk. It counts only if all of it is there, or a step would be lost."""
    baseline = trunks[0]
    if tree == repository.git_tree_of(baseline):
        return baseline
    nearest_first = sorted(trunks, key=lambda trunk: len(repository.patch(trunk, tree, "--binary", "--unified=0")))
    return next(trunk for trunk in nearest_first if repository.graft(baseline, trunk, tree) == tree)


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
        copies = {path: Path(folder, str(number)) for number, path in enumerate(paths) if _is_file_or_link(root / path)}
        for path, copy in copies.items():
            shutil.copy2(root / path, copy, follow_symlinks=False)
        try:
            yield
        except BaseException:
            for path in paths:
                # What can't be removed was not changed either.
                with suppress(OSError):
                    (root / path).unlink()
            for path, copy in copies.items():
                if not _is_file_or_link(root / path):
                    _restore(copy, root / path)
            raise


def _restore(copy: Path, path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(copy, path, follow_symlinks=False)


def _is_file_or_link(path: Path) -> bool:
    return os.path.isfile(path) or os.path.islink(path)
