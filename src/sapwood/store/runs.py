"""The runs under a repository's .sapwood folder: making, finding and locking them."""

import fcntl
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sapwood.errors import UsageError
from sapwood.store import events
from sapwood.store.documents import StoredTask
from sapwood.store.record import FILE, Record
from sapwood.store.run_kind import RunKind
from sapwood.store.state import RunState, fold
from sapwood.text import list_some

STATE_FOLDER = ".sapwood"
# How the names of temporary folders begin: any command's, and those that mark a live comparison or collection.
SCRATCH = "scratch-"
BATCH = "batch-"
# A name that is safe to look up as a folder.
PLAIN_NAME = re.compile(r"[\w-]{1,99}")
# A reader's glance holds a run's lock for an instant, so its owner tries more than once.
LOCK_TRIES = 10
LOCK_RETRY_SECONDS = 0.02


@dataclass(frozen=True)
class StoredRun:
    """A run as it stood when it was opened."""

    folder: Path
    record: Record
    state: RunState

    @property
    def root(self) -> Path:
        """The repository that it belongs to."""
        return self.folder.parents[2]


class Runs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / STATE_FOLDER / "runs"

    @classmethod
    def around(cls, folder: Path) -> "Runs":
        """The runs of the repository that `folder` is in. Reading them needs no git."""
        for place in (folder, *folder.parents):
            runs = cls(place)
            if runs.folder.is_dir() or (place / ".git").exists():
                return runs
        return cls(folder)

    def ids(self, kind: RunKind = RunKind.OWN) -> list[str]:
        """Oldest first."""
        # A folder whose name begins with a dot is a run that is still being made.
        names = (path.parent.name for path in self.folder.glob(f"[!.]*/{FILE}"))
        return sorted(name for name in names if RunKind.of(name) is kind)

    def find(self, run: str | None) -> Path:
        """The folder of the run whose id begins so, or of the latest."""
        # A whole id needs no listing, which would make reading every run take quadratic time.
        if run and PLAIN_NAME.fullmatch(run) and (self.folder / run / FILE).exists():
            return self.folder / run
        ids = self.ids(RunKind.of(run or ""))
        if not ids:
            raise UsageError(f"There is no run in {self.root} yet. Start one with `sapwood run`.")
        if not run:
            return self.folder / ids[-1]
        return self.folder / pick(run, ids)

    def open(self, run: str | None = None) -> StoredRun:
        folder = self.find(run)
        # Asked before and after reading, since the run may end or be resumed in between.
        was_live = is_live(folder)
        record = Record(folder)
        state = fold(record)
        if not was_live and not is_live(folder):
            if state.state == "running":
                state.state = "interrupted"
                state.stop_reason = "killed"
            state.set_aside_running()
        return StoredRun(folder, record, state)

    def state_folder(self) -> Path:
        """The state folder, made if need be."""
        self.folder.mkdir(parents=True, exist_ok=True)
        state_folder = self.folder.parent
        gitignore = state_folder / ".gitignore"
        if not gitignore.exists() or gitignore.stat().st_size == 0:
            gitignore.write_text("*\n")
        return state_folder

    @contextmanager
    def temporary(self, prefix: str = SCRATCH) -> Iterator[Path]:
        """A folder whose lock tells `sapwood clean` that it is in use. Whatever stays behind is that command's."""
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self.state_folder()))
        with owning(folder):
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def create(
        self,
        *,
        task: StoredTask,
        task_folder: str,
        task_file: str | None,
        baseline: str,
        baseline_git_tree: str,
        name: str | None = None,
    ) -> Path:
        """Returns the run's folder, which appears whole or not at all. `name` replaces the usual id."""
        self.state_folder()
        now = datetime.now(UTC)
        new_id = _new_id(now)
        created = events.Created(
            id=name or new_id,
            created=now.isoformat(timespec="seconds"),
            task=task,
            folder=task_folder,
            task_file=task_file,
            baseline=baseline,
            baseline_tree=baseline_git_tree,
        )
        draft = self.folder / f".{new_id}"
        draft.mkdir(mode=0o700)
        with closing(Record(draft, create=True)) as record:
            record.add_event(created.NAME, vars(created))
            record.commit()
        return draft.rename(self.folder / created.id)


def _new_id(now: datetime) -> str:
    """Milliseconds keep the ids in order, and the random part keeps clones' branches apart."""
    milliseconds = now.microsecond // 1000
    return f"{now:%Y%m%d-%H%M%S}-{milliseconds:03x}{secrets.token_hex(1)}"


def pick(name: str, ids: list[str]) -> str:
    """The one run whose id or branch begins so."""
    prefix = name.removeprefix("sapwood/")
    matches = [run for run in ids if prefix and run.startswith(prefix)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UsageError(f"Several runs begin with {name!r}. The latest are: {_list_latest(matches)}.")
    raise UsageError(f"There is no run {name!r}. The latest are: {_list_latest(ids)}.")


def _list_latest(ids: list[str]) -> str:
    return list_some(ids[::-1]) or "none"


@contextmanager
def batch(roots: Iterable[Path]) -> Iterator[str]:
    """Mark these repositories' compared runs as in use. They may be thousands, so all link to one lock.

    Yields the batch's name.
    """
    first, *others = [Runs(root) for root in set(roots)]
    with first.temporary(BATCH) as locked_folder, ExitStack() as stack:
        for runs in others:
            link = runs.state_folder() / locked_folder.name
            link.symlink_to(locked_folder)
            stack.callback(link.unlink, missing_ok=True)
        yield locked_folder.name


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Be the one process that drives a run. The kernel lets go of the lock however we end."""
    with open(folder / "lock", "a") as lock:
        if not _lock_exclusively(lock.fileno()):
            raise UsageError(f"Run {folder.name} is live in another process. Watch it with `sapwood status`.")
        yield


def is_live(folder: Path) -> bool:
    try:
        with open(folder / "lock") as lock:
            return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _lock_exclusively(descriptor: int) -> bool:
    for _ in range(LOCK_TRIES):
        if _try_lock(descriptor, fcntl.LOCK_EX):
            return True
        time.sleep(LOCK_RETRY_SECONDS)
    return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
