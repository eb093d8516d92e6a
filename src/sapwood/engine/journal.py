"""The one way in which a live run changes: an event is stored, folded into the state, and announced."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sapwood.search.budget import Spend
from sapwood.store.record import Json, Record
from sapwood.store.state import RunState, fold

Listener = Callable[[RunState, str, Json], None]
HEARTBEAT_SECONDS = 1.0


class Journal:
    def __init__(self, record: Record, listener: Listener | None) -> None:
        self.record = record
        self.state = fold(record)
        self._listener = listener
        self._written = asyncio.Event()
        self.last_progress = time.monotonic()
        record.set_clock(running=True)

    def emit(self, kind: str, /, **data: Any) -> None:
        self.last_progress = time.monotonic()
        self.record.add_event(kind, data)
        self.state.apply(self.record.seconds, kind, data)
        self._written.set()
        if self._listener:
            self._listener(self.state, kind, data)

    def note(self, message: str) -> None:
        """Tell the user something that the record does not need."""
        if self._listener:
            self._listener(self.state, "note", {"message": message})

    def charge(self, role: str, node: str, spend: Spend, *, replacing: tuple[int, Spend] | None = None) -> int:
        if replacing:
            self.state.ledger.charge(role, node, replacing[1], -1)
        self.state.ledger.charge(role, node, spend)
        self._written.set()
        return self.record.add_spend(role, node, spend, replacing=replacing[0] if replacing else None)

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
