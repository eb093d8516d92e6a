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
from sapwood.store.documents import Json
from sapwood.store.record import FILE, Record
from sapwood.store.run_kind import RunKind
from sapwood.store.state import RunState, fold
from sapwood.text import list_some

STATE_FOLDER = ".sapwood"
# How the names of temporary folders begin: any command's, and those that mark a live comparison or collection.
SCRATCH, BATCH = "scratch-", "batch-"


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
        places = (folder, *folder.parents)
        marked = (place for place in places if (place / STATE_FOLDER / "runs").is_dir() or (place / ".git").exists())
        return cls(next(marked, folder))

    def ids(self, kind: RunKind = RunKind.OWN) -> list[str]:
        """Oldest first."""
        names = (path.parent.name for path in self.folder.glob(f"[!.]*/{FILE}"))
        return sorted(name for name in names if RunKind.of(name) is kind)

    def find(self, run: str | None) -> Path:
        # A whole id needs no listing, which would make reading every run take quadratic time.
        if run and re.fullmatch(r"[\w-]{1,99}", run) and (self.folder / run / FILE).exists():
            return self.folder / run
        ids = self.ids(RunKind.of(run or ""))
        if not ids:
            raise UsageError(f"There is no run in {self.root} yet. Start one with `sapwood run`.")
        return self.folder / (pick(run, ids) if run else ids[-1])

    def open(self, run: str | None = None) -> StoredRun:
        folder = self.find(run)
        live = is_live(folder)
        record = Record(folder)
        state = fold(record)
        if not (live or is_live(folder)):
            if state.state == "running":
                state.state, state.stop_reason = "interrupted", "killed"
            state.set_aside_running()
        return StoredRun(folder, record, state)

    def scratch(self) -> Path:
        """The state folder, made if need be."""
        self.folder.mkdir(parents=True, exist_ok=True)
        ignore = self.folder.parent / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
        return self.folder.parent

    @contextmanager
    def temporary(self, prefix: str = SCRATCH) -> Iterator[Path]:
        """A folder whose lock tells `sapwood clean` that it is in use. Whatever stays behind is that command's."""
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self.scratch()))
        with owning(folder):
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def create(self, facts: Json, name: str | None = None) -> Path:
        """A run appears whole or not at all."""
        self.scratch()
        now = datetime.now(UTC)
        # Milliseconds keep the ids in order, and the random part keeps clones' branches apart.
        run = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03x}{secrets.token_hex(1)}"
        draft = self.folder / f".{run}"
        draft.mkdir(mode=0o700)
        run = name or run
        with closing(Record(draft, create=True)) as record:
            record.add_event("created", {"id": run, "created": now.isoformat(timespec="seconds"), **facts})
            record.commit()
        return draft.rename(self.folder / run)


def pick(name: str, ids: list[str]) -> str:
    """The one run whose id or branch begins so."""
    start = name.removeprefix("sapwood/")
    matches = [each for each in ids if start and each.startswith(start)]
    if len(matches) != 1:
        what = "Several runs begin with" if matches else "There is no run"
        raise UsageError(f"{what} {name!r}. The latest are: {list_some((matches or ids)[::-1]) or 'none'}.")
    return matches[0]


@contextmanager
def batch(roots: Iterable[Path]) -> Iterator[str]:
    """Mark these repositories' compared runs as in use. They may be thousands, so all link to one lock.

    Yields the batch's name.
    """
    places = [Runs(root) for root in set(roots)]
    with places[0].temporary(BATCH) as held, ExitStack() as stack:
        for link in (runs.scratch() / held.name for runs in places[1:]):
            link.symlink_to(held)
            stack.callback(link.unlink, missing_ok=True)
        yield held.name


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Be the one process that drives a run. The kernel lets go of the lock however we end."""
    with open(folder / "lock", "a") as lock:
        # A reader's glance holds the lock for an instant.
        for _ in range(10):
            if _try_lock(lock.fileno(), fcntl.LOCK_EX):
                break
            time.sleep(0.02)
        else:
            raise UsageError(f"Run {folder.name} is live in another process. Watch it with `sapwood status`.")
        yield


def is_live(folder: Path) -> bool:
    try:
        with open(folder / "lock") as lock:
            return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
