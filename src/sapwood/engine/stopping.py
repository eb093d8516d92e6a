"""`sapwood stop` ends any wait. Work that is getting on may finish, and what is cut off is left to a resume."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from sapwood.engine.journal import Journal
from sapwood.engine.session import Session
from sapwood.store import inbox

POLL_SECONDS = 0.25
# Before and after the search: long enough for a quick measurement to end by itself.
GRACE_SECONDS = 5.0
# After a stop, how long a model or a reviewer may stay silent.
SILENT_SECONDS = 20.0
# And how long an evaluation may take: so many times the slowest so far, and some seconds more.
EVALUATION_FACTOR = 3
EVALUATION_SLACK_SECONDS = 8.0


class StoppedError(Exception):
    """Work was cut off after the user had asked for a stop."""


@asynccontextmanager
async def cut_off_when(is_due: Callable[[], bool]) -> AsyncIterator[None]:
    """Cancel the body, and raise `StoppedError`, once `is_due` says so."""

    async def watch() -> None:
        while not is_due():
            await asyncio.sleep(POLL_SECONDS)
        deadline.reschedule(asyncio.get_running_loop().time())

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise
        raise StoppedError from None


def stop_has_waited(journal: Journal) -> bool:
    """Outside the search nothing takes the user's acts, so a stop lies in the inbox."""
    stops = [path for path, act in inbox.waiting(journal.record.folder) if act["action"] == "stop"]
    if not stops:
        return False
    waited = time.time() - stops[0].stat().st_mtime
    return waited >= GRACE_SECONDS


def is_stuck_after_stop(session: Session) -> bool:
    if not session.state.steering.stopping:
        return False
    patience = SILENT_SECONDS
    if session.scorer.evaluations.running:
        patience = EVALUATION_FACTOR * session.scorer.costs.slowest + EVALUATION_SLACK_SECONDS
    silent_for = time.monotonic() - session.journal.last_progress
    return silent_for > patience
