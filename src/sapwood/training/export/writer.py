"""Stream the chosen trajectories of many runs into one file, which appears whole or not at all."""

import functools
import hashlib
import json
import os
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from sapwood.errors import SapwoodError, UsageError
from sapwood.execution.git import Repository
from sapwood.store.record import FILE, Json, Record
from sapwood.store.runs import STATE_FOLDER, Runs, StoredRun
from sapwood.store.state import fold
from sapwood.text import one_line
from sapwood.training.export.atif import write_atif
from sapwood.training.export.lines import _lines, _meta
from sapwood.training.export.redaction import Redactor
from sapwood.training.export.selection import Selector
from sapwood.training.export.weights import TARGETS

Tell = Callable[[str], None]
# Each reason for dropping is told with this many of its cases, and counted after that.
NAMED_DROPS = 3


def run_folders(sources: list[Path], repo: Path, run: str | None, tell: Tell) -> Iterator[Path]:
    roots: set[Path] = set() if sources else {Runs.around(repo).root}
    for source in sources:
        if not source.is_dir():
            raise UsageError(f"There is no folder {source}. Name repositories, or folders of environments.")
        found = []
        for folder, inside, _ in os.walk(source.resolve()):
            found += [Path(folder)] * (STATE_FOLDER in inside)
            inside[:] = [name for name in inside if not name.startswith(".")]
        if not found:
            tell(f"{source} holds no repository with runs or episodes.")
        roots.update(found)
    for runs in map(Runs, sorted(roots)):
        names = runs.ids() + runs.ids(compared=True)
        yield from (runs.folder / name for name in names if name.startswith(run or ""))


class Export:
    def __init__(self, roles: tuple[str, ...], min_score: float, tell: Tell) -> None:
        self._roles, self._min_score, self._tell = roles, min_score, tell
        self._repository = functools.lru_cache(maxsize=1)(Repository)
        self._unreadable = self._kept = self._secrets = 0
        # By reason, by reason, and by environment.
        self._dropped, self._turns, self._lines = Counter[str](), Counter[str](), Counter[str]()

    def write(self, folders: Iterable[Path], output: Path, form: str, validation: float, wanted: list[str]) -> Json:
        """`wanted` are the splits to write."""
        with tempfile.TemporaryDirectory(prefix=".sapwood-export-", dir=output.resolve().parent) as scratch:
            # The split depends on which environments have anything left, so the lines wait on disk for it.
            with open(Path(scratch, "waiting"), "w+", encoding="utf-8") as waiting:
                waiting.writelines(f"{json.dumps(each)}\n" for folder in folders for each in self._read(folder))
                splits = _splits(self._lines, validation)
                sizes = {name: [self._lines[each] for each in splits if splits[each] == name] for name in wanted}
                if not any(sizes.values()):
                    raise UsageError(f"There is no trajectory to export, so nothing was written. {self._why_empty()}")
                waiting.seek(0)
                WRITERS[form](_placed(waiting, splits, wanted), draft := Path(scratch, "draft"))
            draft.replace(output.resolve())
        turns = self._turns.most_common()
        return {
            "path": str(output),
            "kept": self._kept,
            "dropped": dict(self._dropped.most_common()),
            "splits": {name: {"lines": sum(lines), "environments": len(lines)} for name, lines in sizes.items()},
            "turns": {str(weight): {why: n for why, n in turns if (why in TARGETS) == weight} for weight in (0, 1)},
            "secrets": self._secrets,
            "unreadable": self._unreadable,
        }

    def _read(self, folder: Path) -> Iterator[Json]:
        try:
            with closing(Record(folder)) as record:
                yield from self._select(StoredRun(folder, record, fold(record)))
        except (SapwoodError, sqlite3.Error, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            self._unreadable += 1
            self._tell(f"{folder / FILE} can't be read, so the rest of it is skipped: {one_line(str(error), 300)}")

    def _select(self, run: StoredRun) -> Iterator[Json]:
        selector = Selector(run, self._repository(run.root), self._min_score)
        redactor = Redactor(selector.task)
        for found in selector.trajectories(self._roles):
            lines = [] if found.dropped else list(_lines(found))
            if not lines:
                self._dropped[why := found.dropped or "no turn of it moved the work on"] += 1
                if self._dropped[why] <= NAMED_DROPS:
                    self._tell(f"Dropped {selector.environment}, run {run.state.id}, {found.name}: {why}.")
                continue
            self._kept += 1
            self._turns.update(turn.why for turn in found.turns)
            self._lines[selector.environment] += len(lines)
            for part, each in enumerate(lines, 1):
                each["meta"] = _meta(run, selector, found, part, len(lines)) | each["meta"]
                yield redactor.clean(each)
        self._secrets += len(redactor.found)

    def _why_empty(self) -> str:
        if self._kept:
            return "No environment falls in that split. It takes two or more, and --validation above 0."
        if self._dropped:
            return f"Each was dropped: {'; '.join(f'{why} ({amount:,})' for why, amount in self._dropped.items())}."
        return "No run or episode that could be read holds a conversation with a model. The tune agent has none."


def _splits(environments: Iterable[str], share: float) -> dict[str, str]:
    """By a hash of the name, so that an environment keeps its side as data grows. Neither side is left empty."""
    draws = {name: hashlib.sha256(os.fsencode(name)).digest() for name in environments}
    order = sorted(draws, key=draws.__getitem__)
    drawn = sum(int.from_bytes(draw) < share * 2**256 for draw in draws.values())
    aside = min(max(drawn, share > 0), len(order) - 1)
    return {name: "validation" if rank < aside else "train" for rank, name in enumerate(order)}


def _placed(texts: Iterable[str], splits: dict[str, str], wanted: list[str]) -> Iterator[Json]:
    for each in map(json.loads, texts):
        each["meta"]["split"] = splits[each["meta"]["environment"]]
        if each["meta"]["split"] in wanted:
            yield each


def _write_lines(lines: Iterable[Json], path: Path) -> None:
    with path.open("w") as file:
        file.writelines(f"{json.dumps(each)}\n" for each in lines)
        file.flush()
        os.fsync(file.fileno())


WRITERS = {"jsonl": _write_lines, "atif": write_atif}


def check_output(output: Path, form: str, *, force: bool) -> None:
    if not output.resolve().parent.is_dir():
        raise UsageError(f"{output} can't be written: there is no folder {output.parent}.")
    if not output.exists():
        return
    if form == "atif":
        if not output.is_dir() or any(output.iterdir()):
            raise UsageError(f"ATIF is a folder of trajectories, and {output} is in use. Name a new one.")
    elif not output.is_file():
        raise UsageError(f"{output} is not a plain file. Name one, such as -o data.jsonl.")
    elif not force:
        with output.open("rb") as file:
            first = file.readline(50_000_000)
        if first and not (first.startswith(b'{"messages": [') and b'"meta": {"id": ' in first):
            raise UsageError(f"{output} is not an earlier export. Name another file, or replace it with --force.")
