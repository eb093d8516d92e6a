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
from sapwood.views.terminal.text import describe_activity

REFRESH_SECONDS = 1.0
# In seconds: when `status` lists a thing, and when the progress lines tell of it.
LISTED_AFTER = 2.0
TOLD_AFTER = 300.0


@asynccontextmanager
async def reporting_activity(session: Session) -> AsyncIterator[None]:
    reporter = asyncio.create_task(_keep_reporting(session))
    try:
        yield
    finally:
        reporter.cancel()
        activity.write(session.journal.record.folder, [])


async def _keep_reporting(session: Session) -> None:
    told: set[str] = set()
    budget_was_free = time.monotonic()
    while True:
        current = session.machines.activity()
        if waiting := len(session.budget_guard.allowance.waiting):
            seconds = time.monotonic() - budget_was_free
            others = "the cost of those under way, so that the budget holds"
            current.append(Activity(count(waiting, "request"), "waiting", seconds, [others]))
        else:
            budget_was_free = time.monotonic()
        listed = [
            asdict(each) for each in sorted(current, key=lambda each: -each.seconds) if each.seconds >= LISTED_AFTER
        ]
        # A full disk is reported by whatever needs it.
        with suppress(OSError):
            activity.write(session.journal.record.folder, listed)
        long = [each for each in listed if each["seconds"] >= TOLD_AFTER]
        for each in long:
            if each["what"] not in told:
                session.journal.note(describe_activity(each))
        told = {each["what"] for each in long}
        await asyncio.sleep(REFRESH_SECONDS)
