"""What runs leave in git: a ref for each attempt's commit, and their branches."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from sapwood.execution.git import GitError, Repository
from sapwood.store.run_kind import BATCH_ID_PREFIX
from sapwood.store.runs import Runs
from sapwood.text import one_line

RUN_ID = rf"(\d{{8}}-\d{{6}}-[0-9a-f]+|{BATCH_ID_PREFIX}[0-9a-f]+)"
ATTEMPT_REF = re.compile(rf"refs/sapwood/{RUN_ID}/[0-9a-f]{{40,}}")
# A compared run has the ref `best` in place of a branch.
BRANCH_REF = re.compile(rf"refs/(?:heads/)?sapwood[/-]{RUN_ID}(?:/best|(?:-next)*)")
REF_FORMAT = "%(refname) %(objectname) %(committerdate:unix) %(if)%(worktreepath)%(then)yes%(end)"
WORKTREE_LINE = re.compile(r"^worktree (.*)", re.MULTILINE)
CHANGED_BY_USER = "you have changed it"
ERROR_CHARACTERS = 200


@dataclass(frozen=True)
class Ref:
    name: str
    commit: str
    # In Unix time. It is empty for a ref that points at no commit.
    committed_at: str
    checked_out: bool


@dataclass(frozen=True)
class BranchOutcome:
    """What becomes of a removed run's branch. The fields are keys of the document that `clean` returns."""

    branch: str
    commit: str
    # Why it stays, if it does.
    kept: str | None


class Refs:
    """One repository's refs, by run."""

    def __init__(self, root: Path) -> None:
        self._repository = Repository(root)
        self._attempts: defaultdict[str, list[Ref]] = defaultdict(list)
        self._branches: defaultdict[str, list[Ref]] = defaultdict(list)
        for ref in _list_refs(self._repository):
            if match := ATTEMPT_REF.fullmatch(ref.name):
                self._attempts[match[1]].append(ref)
            if match := BRANCH_REF.fullmatch(ref.name):
                self._branches[match[1]].append(ref)

    def unrecorded_runs(self) -> list[str]:
        """Runs whose folder has gone. All worktrees share the refs, but each has runs of its own."""
        listing = self._repository.text("worktree", "list", "--porcelain")
        roots = [self._repository.root, *WORKTREE_LINE.findall(listing)]
        runs_folders = [Runs(Path(root)).folder for root in roots]

        def has_folder(run: str) -> bool:
            return any((folder / run).exists() for folder in runs_folders)

        return [run for run in self._attempts if not has_folder(run)]

    def last_attempt_time(self, run: str) -> float:
        return max((float(ref.committed_at) for ref in self._attempts.get(run, ())), default=0)

    def plan_branches(self, run: str, trunks: list[str | None], *, remove_results: bool) -> list[BranchOutcome]:
        """`trunks` are the run's baseline and each merge, or empty if it has no record."""
        outcomes = []
        for ref in self._branches[run]:
            branch = ref.name.removeprefix("refs/").removeprefix("heads/")
            kept = _reason_to_keep(ref, trunks, remove_results=remove_results)
            outcomes.append(BranchOutcome(branch, ref.commit, kept))
        return outcomes

    def carry_out(self, planned: BranchOutcome) -> BranchOutcome:
        """Delete the branch unless it stays. Returns what really became of it."""
        if planned.kept:
            return planned
        try:
            if planned.branch.endswith("/best"):
                self._repository.run("update-ref", "-d", f"refs/{planned.branch}", planned.commit)
            elif self._repository.resolve(f"refs/heads/{planned.branch}") == planned.commit:
                # Unlike plumbing, this also spares a branch that is being rebased or bisected.
                self._repository.run("branch", "-D", planned.branch)
            else:
                return replace(planned, kept=CHANGED_BY_USER)
        except GitError as error:
            return replace(planned, kept=one_line(str(error), ERROR_CHARACTERS))
        return planned

    def delete_attempts(self, runs: Iterable[str]) -> None:
        """Leave these runs' attempts to git's garbage collection."""
        orders = []
        for run in runs:
            orders += [f"delete {ref.name} {ref.commit}\n" for ref in self._attempts[run]]
        self._repository.run("update-ref", "--stdin", stdin="".join(orders).encode())


def _list_refs(repository: Repository) -> list[Ref]:
    listing = repository.text("for-each-ref", f"--format={REF_FORMAT}", "refs/sapwood", "refs/heads")
    refs = []
    for row in filter(None, listing.split("\n")):
        name, commit, committed_at, in_worktree = row.split(" ")
        refs.append(Ref(name, commit, committed_at, bool(in_worktree)))
    return refs


def _reason_to_keep(ref: Ref, trunks: list[str | None], *, remove_results: bool) -> str | None:
    if ref.checked_out:
        return "it is checked out"
    if not trunks:
        return "its run has no record to show that it is unchanged"
    if ref.commit not in trunks:
        return CHANGED_BY_USER
    # A branch that never left the baseline holds no result.
    if ref.commit != trunks[0] and not remove_results:
        return "it holds the result"
    return None
