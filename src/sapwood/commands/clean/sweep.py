"""Free what can be rebuilt, and remove the runs that the user has chosen."""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sapwood.commands.clean.refs import Refs
from sapwood.errors import UsageError
from sapwood.execution.git import Repository
from sapwood.execution.sandbox.supervisor.tidy import remove
from sapwood.store.documents import Json
from sapwood.store.record import FILE, Record
from sapwood.store.run_kind import RunKind
from sapwood.store.runs import BATCH, SCRATCH, STATE_FOLDER, Runs, is_live, owning, pick
from sapwood.store.state import fold
from sapwood.text import list_some

# Under the state folder: what a killed command leaves, and files that were never written to their end.
LEFTOVERS = (f"{SCRATCH}*", f"{BATCH}*", "runs/.[0-9]*", "runs/*/*.draft", "runs/*/inbox/*.draft", "admitted-*.[0-9]*")
# A newer thing that has no lock yet may belong to a command that is just starting.
SETTLED_SECONDS = 60


@dataclass(frozen=True)
class Found:
    """A run. If its folder was deleted by hand, only its refs are left."""

    id: str
    refs: Refs
    folder: Path
    used: float
    live: bool

    @property
    def recorded(self) -> bool:
        return (self.folder / FILE).exists()


def find_runs(root: Path) -> list[Found]:
    """This repository's runs, and those of the examples that were compared from it."""
    found = []
    for runs in _places(root):
        refs, batched = Refs(runs.root), any(map(is_live, runs.folder.parent.glob(f"{BATCH}*")))
        for run in (*runs.ids(), *runs.ids(RunKind.BATCH), *refs.unrecorded()):
            folder = runs.folder / run
            live = _in_use(folder) or (batched and RunKind.of(run) is RunKind.BATCH)
            found.append(Found(run, refs, folder, _last_ran(folder) or refs.newest(run), live))
    return found


def named(runs: list[Found], names: Sequence[str]) -> list[Found]:
    ids = {pick(name, [run.id for run in runs]) for name in names}
    chosen = [run for run in runs if run.id in ids]
    if live := [run.id for run in chosen if run.live]:
        raise UsageError(f"Run {list_some(live)} is in use, so nothing was removed. `sapwood stop` ends a run.")
    return chosen


def old(runs: list[Found], keep: int, age: float, *, compared: bool) -> list[Found]:
    """A comparison's many runs never push the user's own out, since the two kinds are counted apart."""
    wanted = RunKind.BATCH if compared else RunKind.OWN
    kind = [run for run in runs if RunKind.of(run.id) is wanted and not run.live]
    kind.sort(key=lambda run: (run.recorded, run.used, run.id), reverse=True)
    return [run for run in kind[keep:] if run.used <= time.time() - age]


def sweep(root: Path, runs: list[Found], chosen: set[Found], *, branches: bool, dry_run: bool) -> Json:
    def free(path: Path, kind: str, owner: Path | None = None) -> bool:
        size = _size(path)
        if freed := dry_run or _delete(path, owner):
            removed.append({"kind": kind, "path": str(path.relative_to(root)), "bytes": size})
        return freed

    removed: list[Json] = []
    gone, left, fates = [], [], []
    for path in _leftovers(root):
        free(path, "leftover")
        if not dry_run and path.name.startswith((SCRATCH, BATCH)):
            Repository(path.parents[1]).release(path.name)
    for run in runs:
        plan = run.refs.plan(run.id, _trunks(run), winners=branches) if run in chosen else []
        if run in chosen and (not run.recorded or free(run.folder, "run", run.folder)):
            gone.append(run)
            fates += plan if dry_run else [run.refs.settle(fate) for fate in plan]
            continue
        if not run.live and os.path.lexists(run.folder / "work"):
            free(run.folder / "work", "workspaces", run.folder)
        left.append({"run": run.id, "live": run.live, "bytes": _size(run.folder, but="work")})
    # Refs go last, so that no run ever lacks its commits.
    for refs in set() if dry_run else {run.refs for run in gone}:
        refs.forget(run.id for run in gone if run.refs is refs)
    return {
        "dry_run": dry_run,
        "bytes": sum(each["bytes"] for each in removed),
        "removed": removed,
        "runs": [run.id for run in gone],
        "branches": [fate._asdict() for fate in fates],
        "left": left,
    }


def _delete(path: Path, owner: Path | None) -> bool:
    """A run's files are moved aside under its lock, so a resume finds all or none. It works on a full disk."""
    if owner:
        try:
            with owning(owner):
                path = path.rename(owner.with_name(f".{time.time_ns()}"))
        except (UsageError, FileNotFoundError):  # It was resumed or removed meanwhile.
            return False
    remove(str(path))
    return True


def _trunks(run: Found) -> list[str | None]:
    """The baseline and each merge, or nothing if the record can't be read."""
    try:
        with closing(Record(run.folder)) as record:
            state = fold(record)
    except UsageError:
        return []
    return [state.baseline, *(node.commit for node in state.merged)]


def _places(root: Path) -> list[Runs]:
    examples = (each.parent for each in sorted(root.glob(f"{STATE_FOLDER}/compare/*/.git")))
    return [Runs(root), *(Runs(example) for example in examples if not example.is_symlink())]


def _leftovers(root: Path) -> list[Path]:
    found = (path for runs in _places(root) for each in LEFTOVERS for path in runs.folder.parent.glob(each))
    return sorted(path for path in found if not _in_use(path))


def _in_use(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return is_live(path) if os.path.exists(path / "lock") else path.lstat().st_mtime > time.time() - SETTLED_SECONDS
    return False


def _last_ran(folder: Path) -> float:
    with suppress(UsageError), closing(Record(folder)) as record:
        return record.last_ran()
    return os.path.getmtime(folder / FILE) if (folder / FILE).exists() else 0.0


def _size(top: Path, but: str = "") -> int:
    """What deleting it frees: no link is followed, and a file that has another name too is not counted."""
    total, waiting = 0, [str(top)]
    while waiting:
        # What can't be read, or has just gone, counts as nothing.
        with suppress(OSError):
            found = os.lstat(path := waiting.pop())
            is_folder = stat.S_ISDIR(found.st_mode)
            total += found.st_blocks * 512 if is_folder or found.st_nlink == 1 else 0
            if is_folder:
                waiting += [f"{path}/{name}" for name in os.listdir(path) if name != but]
    return total
