"""Tell the user what a live run has been doing or waiting for, once that has gone on for a while."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict

from sapwood.engine.session import Session
from sapwood.execution.compute.machine_lock import Activity
from sapwood.store import activity
from sapwood.text import count
from sapwood.views.terminal.phrases import describe_activity

REFRESH_SECONDS = 1.0
# In seconds: when `status` lists a thing, and when the progress lines tell of it.
LISTED_AFTER = 2.0
TOLD_AFTER = 300.0


@asynccontextmanager
async def reporting_activity(session: Session) -> AsyncIterator[None]:
    reporter = asyncio.create_task(_ActivityReporter(session).keep_reporting())
    try:
        yield
    finally:
        reporter.cancel()
        activity.write(session.journal.record.folder, [])


class _ActivityReporter:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._already_told: set[str] = set()
        self._budget_last_free = time.monotonic()

    async def keep_reporting(self) -> None:
        while True:
            activities = self._longest_first()
            self._list_for_status(activities)
            self._tell_of_long_ones(activities)
            await asyncio.sleep(REFRESH_SECONDS)

    def _longest_first(self) -> list[Activity]:
        activities = self._session.machines.activity()
        waiting_requests = len(self._session.budget_guard.allowance.waiting)
        if waiting_requests:
            seconds = time.monotonic() - self._budget_last_free
            waiting_for = "the cost of those under way, so that the budget holds"
            activities.append(Activity(count(waiting_requests, "request"), "waiting", seconds, [waiting_for]))
        else:
            self._budget_last_free = time.monotonic()
        return sorted(activities, key=lambda each: -each.seconds)

    def _list_for_status(self, activities: list[Activity]) -> None:
        listed = [asdict(each) for each in activities if each.seconds >= LISTED_AFTER]
        # A full disk is reported by whatever needs it.
        with suppress(OSError):
            activity.write(self._session.journal.record.folder, listed)

    def _tell_of_long_ones(self, activities: list[Activity]) -> None:
        long_ones = [each for each in activities if each.seconds >= TOLD_AFTER]
        for each in long_ones:
            if each.what not in self._already_told:
                self._session.journal.note(describe_activity(asdict(each)))
        self._already_told = {each.what for each in long_ones}
