"""Where commands run, and who may use that machine meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from sapwood.execution.compute.gpus import VISIBLE_DEVICES
from sapwood.execution.compute.machine_lock import Activity, MachineLock
from sapwood.execution.sandbox import Outcome, Permissions, Sandbox

T = TypeVar("T")


@dataclass(eq=False)
class Slot:
    """The hardware that one attempt or comparison has to itself."""

    gpus: str = ""  # as CUDA_VISIBLE_DEVICES lists them


class Machines:
    """This machine alone. Each slot holds `gpus_per_slot` of `gpus`, and a command outside any slot sees none.

    A subclass runs commands elsewhere, by overriding `on_one_machine`, `place`, `shared`, `alone`, `run`, `activity`
    and `close`.
    """

    def __init__(self, sandbox: Sandbox, gpus: Sequence[str] = (), gpus_per_slot: int = 0) -> None:
        self._sandbox = sandbox
        self._lock = MachineLock()
        self._has_gpus = bool(gpus)
        self._free_gpus = list(gpus)
        self._gpus_per_slot = gpus_per_slot
        # How many slots can be open at once, or None if slots hold no GPUs and so have no limit.
        self.max_slots = len(gpus) // gpus_per_slot if gpus_per_slot else None
        self._free_slots = asyncio.Semaphore(self.max_slots or 0)
        self._open_slots: set[Slot] = set()
        self._context_slot: ContextVar[Slot | None] = ContextVar("slot", default=None)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Held for a whole attempt or comparison, whose commands then share their hardware.

        It nests, and covers the asyncio tasks that are started inside it.
        """
        if self._own_open_slot():
            yield
            return
        async with self._new_slot() as slot:
            self._open_slots.add(slot)
            token = self._context_slot.set(slot)
            try:
                yield
            finally:
                self._open_slots.remove(slot)
                self._context_slot.reset(token)

    def _own_open_slot(self) -> Slot | None:
        """An asyncio task can outlive the slot that it was started in."""
        slot = self._context_slot.get()
        return slot if slot in self._open_slots else None

    @asynccontextmanager
    async def _new_slot(self) -> AsyncIterator[Slot]:
        if not self._gpus_per_slot:
            yield Slot()
            return
        async with self._lock.aside(), self._free_slots:
            gpus = [self._free_gpus.pop(0) for _ in range(self._gpus_per_slot)]
            try:
                yield Slot(",".join(gpus))
            finally:
                self._free_gpus = gpus + self._free_gpus

    async def on_one_machine(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` in a slot and on one machine. If that is lost, it starts over on another. It nests."""
        async with self.slot():
            return await work()

    def place(self) -> str:
        """Inside `on_one_machine`, tells the machines of a cluster apart."""
        return ""

    def shared(self) -> AbstractAsyncContextManager[None]:
        """A turn on the machine, beside any others that share it."""
        return self._lock.take(alone=False)

    def aside(self) -> AbstractAsyncContextManager[None]:
        """Steps out of one's own shared turn, to wait for something that it could hold up."""
        return self._lock.aside()

    def alone(self) -> AbstractAsyncContextManager[None]:
        """A turn with the machine to itself.

        Under one's own shared turn, as when an agent's command asks for a score, it steps out of that first.
        """
        return self._lock.take(alone=True)

    async def run(self, command: str, permissions: Permissions, *, timeout: float, stdin: str = "") -> Outcome:
        """Runs a command in the sandbox, with the GPUs of one's own slot."""
        if self._has_gpus:
            slot = self._own_open_slot()
            gpus = slot.gpus if slot else ""
            permissions = permissions.widened(env={VISIBLE_DEVICES: gpus})
        with ExitStack() as stack:
            if permissions.holdable:
                pause = partial(self._sandbox.paused, permissions.pause_name)
                stack.enter_context(self._lock.pausable(pause))
            return await self._sandbox.run(command, permissions, timeout=timeout, stdin=stdin)

    def activity(self) -> list[Activity]:
        """Every turn that is running, paused or waiting."""
        return self._lock.activity()

    def close(self) -> None:
        """Give back whatever the run holds."""
