"""What runs leave in git: a ref for each attempt's commit, and their branches."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sapwood.execution.git import GitError, Repository
from sapwood.store.run_kind import BATCH_ID_PREFIX
from sapwood.store.runs import Runs
from sapwood.text import one_line

RUN = rf"(\d{{8}}-\d{{6}}-[0-9a-f]+|{BATCH_ID_PREFIX}[0-9a-f]+)"
ATTEMPT = re.compile(rf"refs/sapwood/{RUN}/[0-9a-f]{{40,}}")
# A compared run has the ref `best` in place of a branch.
BRANCH = re.compile(rf"refs/(?:heads/)?sapwood[/-]{RUN}(?:/best|(?:-next)*)")


class Ref(NamedTuple):
    name: str
    commit: str
    time: str
    worktree: str


class Fate(NamedTuple):
    branch: str
    commit: str
    # Why it stays, if it does.
    kept: str | None


class Refs:
    def __init__(self, root: Path) -> None:
        self._repository = Repository(root)
        self._attempts: defaultdict[str, list[Ref]] = defaultdict(list)
        self._branches: defaultdict[str, list[Ref]] = defaultdict(list)
        fields = "--format=%(refname) %(objectname) %(committerdate:unix) %(if)%(worktreepath)%(then)yes%(end)"
        listed = self._repository.text("for-each-ref", fields, "refs/sapwood", "refs/heads")
        for ref in (Ref(*row.split(" ")) for row in listed.split("\n") if row):
            for pattern, by_run in ((ATTEMPT, self._attempts), (BRANCH, self._branches)):
                if found := pattern.fullmatch(ref.name):
                    by_run[found[1]].append(ref)

    def unrecorded(self) -> list[str]:
        """Runs whose folder has gone. All worktrees share the refs, but each has runs of its own."""
        listed = re.findall(r"^worktree (.*)", self._repository.text("worktree", "list", "--porcelain"), re.MULTILINE)
        homes = [Runs(Path(each)).folder for each in (self._repository.root, *listed)]
        return [run for run in self._attempts if not any((home / run).exists() for home in homes)]

    def newest(self, run: str) -> float:
        return max((float(ref.time) for ref in self._attempts.get(run, ())), default=0)

    def plan(self, run: str, trunks: list[str | None], *, winners: bool) -> list[Fate]:
        """What becomes of a removed run's branches. One that never left the baseline holds no result."""
        fates = []
        for ref in self._branches[run]:
            kept = None
            if ref.worktree:
                kept = "it is checked out"
            elif not trunks:
                kept = "its run has no record to show that it is unchanged"
            elif ref.commit not in trunks:
                kept = "you have changed it"
            elif ref.commit != trunks[0] and not winners:
                kept = "it holds the result"
            fates.append(Fate(ref.name.removeprefix("refs/").removeprefix("heads/"), ref.commit, kept))
        return fates

    def settle(self, fate: Fate) -> Fate:
        """Delete the branch unless it stays."""
        if fate.kept:
            return fate
        try:
            if fate.branch.endswith("/best"):
                self._repository.run("update-ref", "-d", f"refs/{fate.branch}", fate.commit)
            elif self._repository.resolve(f"refs/heads/{fate.branch}") == fate.commit:
                # Unlike plumbing, this also spares a branch that is being rebased or bisected.
                self._repository.run("branch", "-D", fate.branch)
            else:
                return fate._replace(kept="you have changed it")
        except GitError as error:
            return fate._replace(kept=one_line(str(error), 200))
        return fate

    def forget(self, runs: Iterable[str]) -> None:
        """Leave these runs' attempts to git's garbage collection."""
        orders = "".join(f"delete {ref.name} {ref.commit}\n" for run in runs for ref in self._attempts[run])
        self._repository.run("update-ref", "--stdin", stdin=orders.encode())
