"""Where commands run, and who may use that machine meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TypeVar

from sapwood.execution.compute.gpus import VISIBLE
from sapwood.execution.compute.machine_lock import Activity, MachineLock
from sapwood.execution.sandbox import Outcome, Permissions, Sandbox

T = TypeVar("T")


@dataclass(eq=False)
class Slot:
    gpus: str = ""


class Machines:
    """This machine alone. Each slot holds `each` of `gpus`, and a command outside any slot sees none."""

    def __init__(self, sandbox: Sandbox, gpus: Sequence[str] = (), each: int = 0) -> None:
        self._sandbox = sandbox
        self._turns = MachineLock()
        self._gpus, self._each = list(gpus), each
        self._has_gpus = bool(gpus)
        self.side_by_side = len(gpus) // each if each else None
        self._room = asyncio.Semaphore(len(gpus) // (each or 1))
        self._open: set[Slot] = set()
        self._mine: ContextVar[Slot | None] = ContextVar("slot", default=None)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Held for a whole attempt or comparison, whose commands then share their hardware.

        It nests, and covers the asyncio tasks that are started inside it.
        """
        if self._mine.get() in self._open:
            yield
            return
        async with self._new_slot() as slot:
            self._open.add(slot)
            token = self._mine.set(slot)
            try:
                yield
            finally:
                self._open.remove(slot)
                self._mine.reset(token)

    @asynccontextmanager
    async def _new_slot(self) -> AsyncIterator[Slot]:
        if not self._each:
            yield Slot()
            return
        async with self._turns.aside(), self._room:
            mine = [self._gpus.pop(0) for _ in range(self._each)]
            try:
                yield Slot(",".join(mine))
            finally:
                self._gpus[:0] = mine

    async def placed(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` in a slot and on one machine. If that is lost, it starts over on another. It nests."""
        async with self.slot():
            return await work()

    def place(self) -> str:
        """Inside `placed`, tells the machines of a cluster apart."""
        return ""

    def shared(self) -> AbstractAsyncContextManager[None]:
        return self._turns.take(alone=False)

    def aside(self) -> AbstractAsyncContextManager[None]:
        return self._turns.aside()

    def alone(self) -> AbstractAsyncContextManager[None]:
        """Under one's own shared turn, as when an agent's command asks for a score, it steps out of that first."""
        return self._turns.take(alone=True)

    async def run(self, command: str, permissions: Permissions, *, timeout: float, stdin: str = "") -> Outcome:
        if self._has_gpus:
            slot = self._mine.get()
            permissions = replace(
                permissions, env={**permissions.env, VISIBLE: slot.gpus if slot and slot in self._open else ""}
            )
        with (
            self._turns.holdable(lambda: self._sandbox.paused(permissions.pause_name))
            if permissions.holdable
            else nullcontext()
        ):
            return await self._sandbox.run(command, permissions, timeout=timeout, stdin=stdin)

    def activity(self) -> list[Activity]:
        return self._turns.activity()

    def close(self) -> None:
        """Give back whatever the run holds."""
