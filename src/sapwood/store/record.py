"""A run's SQLite file: an append-only journal of events, with its measurements, spend and transcripts."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from sapwood.errors import UnreadableRunError
from sapwood.search.budget import COLUMNS, Spend
from sapwood.store.documents import Json
from sapwood.store.events import BY_NAME, Created, Event, SessionBegan
from sapwood.store.released import upgrade_event, upgrade_reading

FORMAT_VERSION = 1
FILE = "run.db"
SCHEMA = f"""
CREATE TABLE events (id INTEGER PRIMARY KEY, seconds REAL, kind TEXT, data TEXT);
CREATE TABLE measurements (
    id INTEGER PRIMARY KEY, node TEXT, tree TEXT, split TEXT, seed INTEGER, score REAL, seconds REAL, reading TEXT
);
CREATE INDEX measurements_by_tree ON measurements (tree, split, seed);
CREATE TABLE spend (id INTEGER PRIMARY KEY, seconds REAL, role TEXT, node TEXT, {", ".join(COLUMNS)});
CREATE TABLE messages (id INTEGER PRIMARY KEY, conversation TEXT, node TEXT, message TEXT);
CREATE INDEX messages_by_conversation ON messages (conversation);
CREATE INDEX messages_by_node ON messages (node);
CREATE TABLE clock (seconds REAL);
INSERT INTO clock VALUES (0);
PRAGMA user_version = {FORMAT_VERSION};
"""

# SQLite's codes for trouble that lies with the machine, and not with the file.
MACHINE_FAULTS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
# An extended code holds its primary code in the lowest byte.
PRIMARY_CODE_MASK = 0xFF
ROWS_AT_A_TIME = 50
# How long to wait for another process that has the file locked.
BUSY_SECONDS = 30
# Before the split of a measurement that was made on data which has since changed.
OUTDATED = "outdated "


class Entry(NamedTuple):
    """An event, with its place in the record and the run's clock when it happened."""

    number: int
    seconds: float
    event: Event


class Record:
    """Writes gather until `commit`, so that facts which belong together survive a crash together."""

    def __init__(self, folder: Path, *, create: bool = False) -> None:
        self.folder = folder
        path = folder / FILE
        mode = "rwc" if create else "rw"
        try:
            self._db = sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, timeout=BUSY_SECONDS)
            if create:
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.executescript(SCHEMA)
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._require_known_format()
            # The clock's reading when it was last started or stopped.
            self._seconds_before: float = self._one("SELECT seconds FROM clock")
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if create:
                raise
            raise self.damaged(error) from None
        if not isinstance(self._seconds_before, float):
            raise self.damaged("it has no clock")
        # When that was, by `time.monotonic`. None while the clock stands still.
        self._running_since: float | None = None

    def _require_known_format(self) -> None:
        version = self._one("PRAGMA user_version")
        if version > FORMAT_VERSION:
            raise UnreadableRunError(
                f"Run {self.folder.name} is stored in format {version}, and this Sapwood reads up to format "
                f"{FORMAT_VERSION}. Upgrade Sapwood to open it."
            )

    def damaged(self, cause: object) -> UnreadableRunError:
        return UnreadableRunError(
            f"{self.folder / FILE} can't be opened as a run: {cause}. Its branch, if it has one, is still in git. "
            f"`sapwood runs` lists the other runs, and `sapwood clean --run {self.folder.name}` removes this one."
        )

    def verify(self) -> None:
        """Read every page, so that nothing is added to a file that is already damaged."""
        finding = self._one("PRAGMA quick_check(1)")
        if finding != "ok":
            raise self.damaged(" ".join(finding.split()))

    @property
    def seconds(self) -> float:
        """The run's own clock, which stands still while the run is not live, or is paused."""
        if self._running_since is None:
            return self._seconds_before
        return self._seconds_before + (time.monotonic() - self._running_since)

    def set_clock(self, *, running: bool) -> None:
        self._seconds_before = self.seconds
        self._running_since = time.monotonic() if running else None

    def commit(self) -> None:
        self._write("UPDATE clock SET seconds = ?", (self.seconds,))
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def add_event(self, name: str, fields: Json) -> None:
        self._write("INSERT INTO events VALUES (NULL, ?, ?, ?)", (self.seconds, name, json.dumps(fields)))

    def events(self, after: int = 0) -> Iterator[Entry]:
        for number, seconds, name, text in self._rows("SELECT * FROM events WHERE id > ?", (after,)):
            yield Entry(number, seconds, self._event(name, text))

    def last_ran(self) -> float:
        """As a Unix time. The file's own time won't do, since reading a killed run or copying it changes that."""
        query = "SELECT seconds, kind, data FROM events WHERE kind IN (?, ?) ORDER BY id"
        clock_began = 0.0
        for seconds, name, text in self._rows(query, (Created.NAME, SessionBegan.NAME)):
            match self._event(name, text):
                case Created(created=stamp) | SessionBegan(began=stamp) if stamp:
                    clock_began = datetime.fromisoformat(stamp).timestamp() - seconds
        return clock_began + self.seconds

    def add_measurement(self, node: str, git_tree: str, split: str, seed: int, reading: Json) -> None:
        row = (node, git_tree, split, seed, reading["score"], reading["seconds"], json.dumps(reading))
        self._write("INSERT INTO measurements VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)

    def measurement(self, git_tree: str, split: str, seed: int | None = None) -> Json | None:
        """The reading on this seed, or the first on any."""
        query = "SELECT reading FROM measurements WHERE tree = ? AND split = ? AND seed = coalesce(?, seed) ORDER BY id"
        found = self._one(query, git_tree, split, seed)
        return self._reading(found) if found else None

    def measurements(self) -> Iterator[tuple[str, str, int, Json]]:
        """The git tree, split, seed and reading of each that is not outdated."""
        query = "SELECT tree, split, seed, reading FROM measurements WHERE split NOT LIKE ?"
        for git_tree, split, seed, reading in self._rows(query, (f"{OUTDATED}%",)):
            yield git_tree, split, seed, self._reading(reading)

    def outdate_measurements(self) -> None:
        """They stay in the record, and are never used again."""
        self._write("UPDATE measurements SET split = ? || split WHERE split NOT LIKE ?", (OUTDATED, f"{OUTDATED}%"))

    def outdate_score(self, git_tree: str, split: str, score: float) -> None:
        query = "UPDATE measurements SET split = ? WHERE tree = ? AND split = ? AND score = ?"
        self._write(query, (OUTDATED + split, git_tree, split, score))

    def outdate_failures(self, git_tree: str) -> None:
        query = "UPDATE measurements SET split = ? || split WHERE tree = ? AND split NOT LIKE ?"
        self._write(f"{query} AND json_extract(reading, '$.failure') IS NOT NULL", (OUTDATED, git_tree, f"{OUTDATED}%"))

    def median_score(self, git_tree: str, split: str) -> float | None:
        query = "SELECT score FROM measurements WHERE tree = ? AND split = ? AND score IS NOT NULL"
        scores: list[float] = [score for (score,) in self._rows(query, (git_tree, split))]
        return median(scores) if scores else None

    def evaluations(self, split: str) -> int:
        """How many measurements there have been on this split, outdated ones too."""
        return int(self._one("SELECT count(*) FROM measurements WHERE split IN (?, ?)", split, OUTDATED + split))

    def add_spend(self, role: str, node: str, spend: Spend, *, replacing: int | None = None) -> int:
        """Returns the entry's number, which a later call may give as `replacing` to correct it."""
        row = (replacing, self.seconds, role, node, *spend.row())
        placeholders = ", ".join("?" for _ in row)
        return self._write(f"REPLACE INTO spend VALUES ({placeholders})", row)

    def spend(self) -> Iterator[tuple[str, str, Spend]]:
        """The total for each role and node."""
        sums = ", ".join(f"sum({column})" for column in COLUMNS)
        for role, node, *amounts in self._rows(f"SELECT role, node, {sums} FROM spend GROUP BY role, node"):
            yield role, node, Spend(*amounts)

    def spend_over_time(self) -> Iterator[tuple[float, int, float]]:
        """The second, tokens and dollars of each charge for a model's work, in order."""
        query = "SELECT seconds, input_tokens + output_tokens, usd FROM spend WHERE input_tokens + output_tokens"
        return self._rows(f"{query} ORDER BY seconds")

    def add_message(self, conversation: str, node: str, message: Json) -> None:
        self._write("INSERT INTO messages VALUES (NULL, ?, ?, ?)", (conversation, node, json.dumps(message)))

    def messages(self, conversation: str) -> list[Json]:
        rows = self._rows("SELECT message FROM messages WHERE conversation = ? ORDER BY id", (conversation,))
        return [self._json(message) for (message,) in rows]

    def conversations(self, node: str) -> list[str]:
        query = "SELECT conversation FROM messages WHERE node = ? GROUP BY conversation ORDER BY min(id)"
        return [name for (name,) in self._rows(query, (node,))]

    def _one(self, query: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        with self._noticing_damage():
            row = self._db.execute(query, values).fetchone()
        return row[0] if row else None

    def _rows(self, query: str, values: tuple[object, ...] = ()) -> Iterator[Any]:
        with self._noticing_damage():
            cursor = self._db.execute(query, values)
            while rows := cursor.fetchmany(ROWS_AT_A_TIME):
                yield from rows

    def _write(self, query: str, values: tuple[object, ...]) -> int:
        """Returns the number of the row that was last inserted."""
        with self._noticing_damage():
            return self._db.execute(query, values).lastrowid or 0

    def _event(self, name: str, text: str) -> Event:
        try:
            return BY_NAME[name](**upgrade_event(name, self._json(text)))
        except (LookupError, TypeError, StopIteration) as error:
            raise self.damaged(f"its events do not fit together ({error!r})") from None

    def _reading(self, text: str) -> Json:
        try:
            return upgrade_reading(self._json(text))
        except LookupError as error:
            raise self.damaged(f"a measurement is not whole ({error!r})") from None

    def _json(self, text: str) -> Json:
        try:
            return dict(json.loads(text))
        except (ValueError, TypeError) as error:
            raise self.damaged(f"an entry is not JSON ({error})") from None

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            primary_code = getattr(error, "sqlite_errorcode", 0) & PRIMARY_CODE_MASK
            if primary_code in MACHINE_FAULTS:
                raise
            raise self.damaged(error) from None
