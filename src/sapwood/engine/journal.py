"""The one way in which a live run changes: an event is stored, folded into the state, and announced."""

import asyncio
import logging
import time
from contextlib import suppress

from sapwood.search.budget import Spend
from sapwood.store.documents import Json
from sapwood.store.events import Event, Notice
from sapwood.store.record import Record
from sapwood.store.state import Listener, fold

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0


class Journal:
    def __init__(self, record: Record, listener: Listener | None) -> None:
        self.record = record
        self.state = fold(record)
        self._listener = listener
        self._written = asyncio.Event()
        self.last_progress = time.monotonic()
        record.set_clock(running=True)

    def emit(self, event: Event) -> None:
        self.last_progress = time.monotonic()
        # Its name and node alone, since some events hold held-out scores.
        logger.debug("event %s %s", event.NAME, getattr(event, "node", ""))
        self.record.add_event(event.NAME, vars(event))
        self.state.apply(self.record.seconds, event)
        self._written.set()
        if self._listener:
            self._listener(self.state, event)

    def note(self, message: str) -> None:
        """Tell the user something that the record does not need."""
        if self._listener:
            self._listener(self.state, Notice(message))

    def charge(self, role: str, node: str, spend: Spend, *, replacing: tuple[int, Spend] | None = None) -> int:
        """Returns the entry's number. `replacing` is the number and spend of an earlier entry that this corrects."""
        replaced_entry = None
        if replacing:
            replaced_entry, replaced_spend = replacing
            self.state.ledger.charge(role, node, replaced_spend, -1)
        self.state.ledger.charge(role, node, spend)
        self._written.set()
        return self.record.add_spend(role, node, spend, replacing=replaced_entry)

    def add_message(self, conversation: str, node: str, message: Json) -> None:
        self.last_progress = time.monotonic()
        self.record.add_message(conversation, node, message)
        self._written.set()

    async def keep_committing(self) -> None:
        """This runs only while all else awaits, so whatever is written between two awaits is one transaction."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._written.wait()
            self._written.clear()
            self.record.commit()
