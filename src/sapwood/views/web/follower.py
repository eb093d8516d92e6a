"""Keeps a run's state up to date for the dashboard, which asks every second."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sapwood.search.budget import Ledger
from sapwood.store.record import Entry, Record
from sapwood.store.runs import Runs, StoredRun, is_live
from sapwood.store.state import RunState, fold

# Spend is no event, so a live run gets a new version this often even when nothing else has happened.
REFRESH_SECONDS = 5


class _TrackedRecord(Record):
    """A record that remembers the number of the last event that it gave."""

    last_event = 0

    def events(self, after: int = 0) -> Iterator[Entry]:
        for entry in super().events(after):
            self.last_event = entry.number
            yield entry


class Follower:
    """While the run is live, only the new events are folded."""

    def __init__(self, runs: Runs, folder: Path) -> None:
        self.folder = folder
        # It changes whenever the page should be sent the run again.
        self.version = ""
        self._runs = runs
        # Zero while the run is not being followed live.
        self._last_event = 0
        self._state: RunState

    @contextmanager
    def caught_up(self) -> Iterator[StoredRun]:
        live = is_live(self.folder)
        with closing(_TrackedRecord(self.folder)) as record:
            if live:
                self._follow(record)
            else:
                self._reopen_if_changed(record)
            yield StoredRun(self.folder, record, self._state)

    def _follow(self, record: _TrackedRecord) -> None:
        if self._last_event:
            for entry in record.events(self._last_event):
                self._state.apply(entry.seconds, entry.event)
        else:
            self._state = fold(record)
        self._last_event = max(self._last_event, record.last_event)
        version = f"{self._last_event}-{record.seconds // REFRESH_SECONDS}"
        if version != self.version:
            self._recount_spend(record)
            self.version = version

    def _recount_spend(self, record: Record) -> None:
        ledger = Ledger(self._state.ledger.limits)
        for role, node, spend in record.spend():
            ledger.charge(role, node, spend)
        self._state.ledger = ledger

    def _reopen_if_changed(self, record: Record) -> None:
        self._last_event = 0
        version = f"0-{record.seconds}"
        if version != self.version:
            stored = self._runs.open(self.folder.name)
            stored.record.close()
            self._state = stored.state
            self.version = version
