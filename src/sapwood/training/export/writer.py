"""Stream the chosen trajectories of many runs into one file, which appears whole or not at all."""

import functools
import hashlib
import json
import logging
import os
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from sapwood.errors import SapwoodError, UsageError
from sapwood.execution.git import Repository
from sapwood.store.documents import Json
from sapwood.store.record import FILE, Record
from sapwood.store.run_kind import RunKind
from sapwood.store.runs import STATE_FOLDER, Runs, StoredRun
from sapwood.store.state import fold
from sapwood.text import one_line
from sapwood.training.export.atif import write_atif
from sapwood.training.export.lines import describe, lines_of
from sapwood.training.export.redaction import Redactor
from sapwood.training.export.selection import Selector
from sapwood.training.export.weights import TARGETS

logger = logging.getLogger(__name__)

Tell = Callable[[str], None]
# Each reason for dropping is told with this many of its cases, and counted after that.
NAMED_DROPS = 3
ERROR_CHARACTERS = 300
# The file that is about to be replaced may be anything, so no more of it is read than this.
FIRST_LINE_BYTES = 50_000_000
# A damaged record may hold any value in any place.
UNREADABLE = (SapwoodError, sqlite3.Error, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


def run_folders(sources: list[Path], repo: Path, run: str | None, tell: Tell) -> Iterator[Path]:
    """The runs under `sources`, or else of the repository around `repo`, whose ids start with `run`."""
    roots = set()
    if not sources:
        roots.add(Runs.around(repo).root)
    for source in sources:
        if not source.is_dir():
            raise UsageError(f"There is no folder {source}. Name repositories, or folders of environments.")
        found = list(_repositories_with_runs(source))
        if not found:
            tell(f"{source} holds no repository with runs or episodes.")
        roots.update(found)
    for root in sorted(roots):
        runs = Runs(root)
        for name in runs.ids() + runs.ids(RunKind.BATCH):
            if name.startswith(run or ""):
                yield runs.folder / name


def _repositories_with_runs(source: Path) -> Iterator[Path]:
    for folder, subfolders, _ in os.walk(source.resolve()):
        if STATE_FOLDER in subfolders:
            yield Path(folder)
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]


class Export:
    """One export, with its counts of what was kept and dropped."""

    def __init__(self, roles: tuple[str, ...], min_score: float, tell: Tell) -> None:
        self._roles = roles
        self._min_score = min_score
        self._tell = tell
        # A repository's runs come one after another.
        self._open_repository = functools.lru_cache(maxsize=1)(Repository)
        self._unreadable_runs = 0
        self._kept = 0
        self._secrets = 0
        self._dropped_by_reason = Counter[str]()
        self._turns_by_reason = Counter[str]()
        self._lines_by_environment = Counter[str]()

    def write(self, folders: Iterable[Path], output: Path, form: str, validation: float, wanted: list[str]) -> Json:
        """`validation` is the share of environments to set aside, and `wanted` are the splits to write."""
        with tempfile.TemporaryDirectory(prefix=".sapwood-export-", dir=output.resolve().parent) as scratch:
            draft = Path(scratch, "draft")
            # The split depends on which environments have anything left, so the lines wait on disk for it.
            with open(Path(scratch, "waiting"), "w+", encoding="utf-8") as waiting:
                for folder in folders:
                    waiting.writelines(f"{json.dumps(line)}\n" for line in self._read_run(folder))
                splits = _assign_splits(self._lines_by_environment, validation)
                if not any(split in wanted for split in splits.values()):
                    raise UsageError(f"There is no trajectory to export, so nothing was written. {self._why_empty()}")
                waiting.seek(0)
                WRITERS[form](_lines_in_splits(waiting, splits, wanted), draft)
            draft.replace(output.resolve())
        return {
            "path": str(output),
            "kept": self._kept,
            "dropped": dict(self._dropped_by_reason.most_common()),
            "splits": {split: self._size_of(split, splits) for split in wanted},
            "turns": self._turns_by_weight(),
            "secrets": self._secrets,
            "unreadable": self._unreadable_runs,
        }

    def _read_run(self, folder: Path) -> Iterator[Json]:
        logger.debug("Exporting from %s", folder)
        try:
            with closing(Record(folder)) as record:
                yield from self._chosen_lines(StoredRun(folder, record, fold(record)))
        except UNREADABLE as error:
            self._unreadable_runs += 1
            cause = one_line(str(error), ERROR_CHARACTERS)
            self._tell(f"{folder / FILE} can't be read, so the rest of it is skipped: {cause}")

    def _chosen_lines(self, run: StoredRun) -> Iterator[Json]:
        selector = Selector(run, self._open_repository(run.root), self._min_score)
        redactor = Redactor(selector.task)
        for trajectory in selector.trajectories(self._roles):
            lines = [] if trajectory.dropped else list(lines_of(trajectory))
            if not lines:
                title = f"{selector.environment}, run {run.state.id}, {trajectory.name}"
                self._drop(title, trajectory.dropped or "no turn of it moved the work on")
                continue
            self._kept += 1
            self._turns_by_reason.update(turn.why for turn in trajectory.turns)
            self._lines_by_environment[selector.environment] += len(lines)
            for part, line in enumerate(lines, 1):
                line["meta"] = describe(run, selector, trajectory, part, len(lines)) | line["meta"]
                yield redactor.clean(line)
        self._secrets += len(redactor.found)

    def _drop(self, title: str, why: str) -> None:
        self._dropped_by_reason[why] += 1
        if self._dropped_by_reason[why] <= NAMED_DROPS:
            self._tell(f"Dropped {title}: {why}.")
        else:
            logger.debug("Dropped %s: %s", title, why)

    def _size_of(self, split: str, splits: dict[str, str]) -> Json:
        environments = [name for name in splits if splits[name] == split]
        lines = sum(self._lines_by_environment[name] for name in environments)
        return {"lines": lines, "environments": len(environments)}

    def _turns_by_weight(self) -> Json:
        by_weight: Json = {"0": {}, "1": {}}
        for why, amount in self._turns_by_reason.most_common():
            weight = "1" if why in TARGETS else "0"
            by_weight[weight][why] = amount
        return by_weight

    def _why_empty(self) -> str:
        if self._kept:
            return "No environment falls in that split. It takes two or more, and --validation above 0."
        if self._dropped_by_reason:
            reasons = "; ".join(f"{why} ({amount:,})" for why, amount in self._dropped_by_reason.items())
            return f"Each was dropped: {reasons}."
        return "No run or episode that could be read holds a conversation with a model. The tune agent has none."


def _assign_splits(environments: Iterable[str], share: float) -> dict[str, str]:
    """By a hash of the name, so that an environment keeps its side as data grows. Neither side is left empty.

    The hash serves as a uniform draw: those in the lowest `share` of its range go to validation.
    """
    hashes = {name: hashlib.sha256(os.fsencode(name)).digest() for name in environments}
    threshold = share * 2**256
    set_aside = len([name for name in hashes if int.from_bytes(hashes[name]) < threshold])
    if share > 0:
        set_aside = max(set_aside, 1)
    set_aside = min(set_aside, len(hashes) - 1)
    splits = {}
    for rank, name in enumerate(sorted(hashes, key=lambda name: hashes[name])):
        splits[name] = "validation" if rank < set_aside else "train"
    return splits


def _lines_in_splits(texts: Iterable[str], splits: dict[str, str], wanted: list[str]) -> Iterator[Json]:
    for text in texts:
        line = json.loads(text)
        split = splits[line["meta"]["environment"]]
        if split in wanted:
            line["meta"]["split"] = split
            yield line


def _write_jsonl(lines: Iterable[Json], path: Path) -> None:
    with path.open("w") as file:
        file.writelines(f"{json.dumps(line)}\n" for line in lines)
        file.flush()
        os.fsync(file.fileno())


WRITERS = {"jsonl": _write_jsonl, "atif": write_atif}
"""By format's name, a function that writes lines to a path that does not exist yet."""


def check_output(output: Path, form: str, *, force: bool) -> None:
    """Refuse a place that can't be written, or where an export would destroy something else."""
    if not output.resolve().parent.is_dir():
        raise UsageError(f"{output} can't be written: there is no folder {output.parent}.")
    if not output.exists():
        return
    if form == "atif":
        if not output.is_dir() or any(output.iterdir()):
            raise UsageError(f"ATIF is a folder of trajectories, and {output} is in use. Name a new one.")
    elif not output.is_file():
        raise UsageError(f"{output} is not a plain file. Name one, such as -o data.jsonl.")
    elif not force and not _is_empty_or_an_export(output):
        raise UsageError(f"{output} is not an earlier export. Name another file, or replace it with --force.")


def _is_empty_or_an_export(path: Path) -> bool:
    with path.open("rb") as file:
        first_line = file.readline(FIRST_LINE_BYTES)
    if not first_line:
        return True
    return first_line.startswith(b'{"messages": [') and b'"meta": {"id": ' in first_line
