"""Free what can be rebuilt, and remove the runs that the user has chosen."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from sapwood.commands.clean.disk import delete, in_use, size_of
from sapwood.commands.clean.refs import BranchOutcome, Refs
from sapwood.errors import UsageError
from sapwood.execution.git import Repository
from sapwood.store.documents import Json
from sapwood.store.record import FILE, Record
from sapwood.store.run_kind import RunKind
from sapwood.store.runs import BATCH, SCRATCH, STATE_FOLDER, Runs, is_live, pick
from sapwood.store.state import fold
from sapwood.text import list_some

logger = logging.getLogger(__name__)

# Under the state folder: what a killed command leaves, and files that were never written to their end.
LEFTOVERS = (f"{SCRATCH}*", f"{BATCH}*", "runs/.[0-9]*", "runs/*/*.draft", "runs/*/inbox/*.draft", "admitted-*.[0-9]*")
# In a run's folder.
WORKSPACES = "work"


@dataclass(frozen=True)
class FoundRun:
    """If a run's folder was deleted by hand, only its refs are left."""

    id: str
    refs: Refs
    folder: Path
    last_used: float
    live: bool

    @property
    def recorded(self) -> bool:
        return (self.folder / FILE).exists()


def find_runs(root: Path) -> list[FoundRun]:
    """This repository's runs, and those of the examples that were compared from it."""
    found = []
    for runs in _run_stores(root):
        refs = Refs(runs.root)
        batch_is_live = any(map(is_live, runs.folder.parent.glob(f"{BATCH}*")))
        for run in (*runs.ids(), *runs.ids(RunKind.BATCH), *refs.unrecorded_runs()):
            folder = runs.folder / run
            in_live_batch = batch_is_live and RunKind.of(run) is RunKind.BATCH
            live = in_use(folder) or in_live_batch
            last_used = _last_ran(folder) or refs.last_attempt_time(run)
            found.append(FoundRun(run, refs, folder, last_used, live))
    return found


def named(runs: list[FoundRun], names: Sequence[str]) -> list[FoundRun]:
    """The runs that the names pick. Refuses if one is in use."""
    all_ids = [run.id for run in runs]
    chosen_ids = {pick(name, all_ids) for name in names}
    chosen = [run for run in runs if run.id in chosen_ids]
    live_ids = [run.id for run in chosen if run.live]
    if live_ids:
        raise UsageError(f"Run {list_some(live_ids)} is in use, so nothing was removed. `sapwood stop` ends a run.")
    return chosen


def old(runs: list[FoundRun], keep: int, age: float, *, compared: bool) -> list[FoundRun]:
    """The runs past the newest `keep` that were last used at least `age` seconds ago.

    A comparison's many runs never push the user's own out, since the two kinds are counted apart.
    """
    kind = RunKind.BATCH if compared else RunKind.OWN
    idle = [run for run in runs if RunKind.of(run.id) is kind and not run.live]
    newest_first = sorted(idle, key=lambda run: (run.recorded, run.last_used, run.id), reverse=True)
    return [run for run in newest_first[keep:] if run.last_used <= time.time() - age]


def sweep(root: Path, runs: list[FoundRun], chosen: set[FoundRun], *, branches: bool, dry_run: bool) -> Json:
    """Remove leftovers, the chosen runs, and the others' idle workspaces. With `branches`, results go too."""
    sweeper = _Sweeper(root, remove_results=branches, dry_run=dry_run)
    sweeper.remove_leftovers()
    for run in runs:
        removed = run in chosen and sweeper.remove_run(run)
        if not removed:
            sweeper.keep_run(run)
    # Refs go last, so that no run ever lacks its commits.
    sweeper.remove_attempt_refs()
    return sweeper.report()


class _Sweeper:
    """Removes things and lists them. In a dry run, it only lists them."""

    def __init__(self, root: Path, *, remove_results: bool, dry_run: bool) -> None:
        self._root = root
        self._remove_results = remove_results
        self._dry_run = dry_run
        self._removed_paths: list[Json] = []
        self._removed_runs: list[FoundRun] = []
        self._kept_runs: list[Json] = []
        self._branches: list[BranchOutcome] = []

    def remove_leftovers(self) -> None:
        for path in _leftovers(self._root):
            self._free(path, "leftover")
            holds_commits = path.name.startswith((SCRATCH, BATCH))
            if holds_commits and not self._dry_run:
                Repository(path.parents[1]).release(path.name)

    def remove_run(self, run: FoundRun) -> bool:
        """Returns whether it has gone."""
        # The plan needs the record, so it is made before the folder goes.
        outcomes = run.refs.plan_branches(run.id, _trunks(run), remove_results=self._remove_results)
        if run.recorded and not self._free(run.folder, "run", run.folder):
            return False
        self._removed_runs.append(run)
        if not self._dry_run:
            outcomes = [run.refs.carry_out(planned) for planned in outcomes]
        self._branches += outcomes
        return True

    def keep_run(self, run: FoundRun) -> None:
        """Its workspaces can be rebuilt, so they go unless it is live."""
        workspaces = run.folder / WORKSPACES
        if not run.live and os.path.lexists(workspaces):
            self._free(workspaces, "workspaces", run.folder)
        self._kept_runs.append({"run": run.id, "live": run.live, "bytes": size_of(run.folder, skipping=WORKSPACES)})

    def remove_attempt_refs(self) -> None:
        if self._dry_run:
            return
        for refs in {run.refs for run in self._removed_runs}:
            refs.delete_attempts(run.id for run in self._removed_runs if run.refs is refs)

    def report(self) -> Json:
        return {
            "dry_run": self._dry_run,
            "bytes": sum(removed["bytes"] for removed in self._removed_paths),
            "removed": self._removed_paths,
            "runs": [run.id for run in self._removed_runs],
            "branches": [asdict(outcome) for outcome in self._branches],
            "left": self._kept_runs,
        }

    def _free(self, path: Path, kind: str, run_folder: Path | None = None) -> bool:
        size = size_of(path)
        if not self._dry_run and not delete(path, run_folder):
            logger.debug("Left %s, since its run was resumed or removed meanwhile", path)
            return False
        self._removed_paths.append({"kind": kind, "path": str(path.relative_to(self._root)), "bytes": size})
        return True


def _trunks(run: FoundRun) -> list[str | None]:
    """The baseline and each merge, or nothing if the record can't be read."""
    try:
        with closing(Record(run.folder)) as record:
            state = fold(record)
    except UsageError:
        return []
    return list(state.trunks)


def _run_stores(root: Path) -> list[Runs]:
    """The repository's own, and one for each compared example."""
    stores = [Runs(root)]
    for git_folder in sorted(root.glob(f"{STATE_FOLDER}/compare/*/.git")):
        example = git_folder.parent
        if not example.is_symlink():
            stores.append(Runs(example))
    return stores


def _leftovers(root: Path) -> list[Path]:
    leftovers = []
    for runs in _run_stores(root):
        state_folder = runs.folder.parent
        for glob in LEFTOVERS:
            leftovers += [path for path in state_folder.glob(glob) if not in_use(path)]
    return sorted(leftovers)


def _last_ran(folder: Path) -> float:
    """For a record that can't be read, it is when the file last changed. With no record, it is 0."""
    with suppress(UsageError), closing(Record(folder)) as record:
        return record.last_ran()
    if (folder / FILE).exists():
        return os.path.getmtime(folder / FILE)
    return 0.0
