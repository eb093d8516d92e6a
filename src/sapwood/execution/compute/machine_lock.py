"""Who may use a machine. A timed evaluation has it alone, and everything else shares it.

A turn is one use of the machine. It also covers the asyncio tasks that are started inside it. An agent's command can
take hours, or never end, so a timed evaluation does not wait for a long one: it pauses that command until it is done.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

logger = logging.getLogger(__name__)

# Makes a context inside which a command is paused.
Pause = Callable[[], AbstractAsyncContextManager[None]]

# A command may run this long undisturbed, so that most timings which agents take for themselves stay true.
UNDISTURBED_SECONDS = 10.0
POLL_SECONDS = 0.25

_purpose: ContextVar[str] = ContextVar("purpose", default="a command")


@contextmanager
def purpose(what: str) -> Iterator[None]:
    """Names the turns that are taken inside, for `sapwood status`."""
    token = _purpose.set(what)
    try:
        yield
    finally:
        _purpose.reset(token)


@dataclass(frozen=True)
class Activity:
    """One turn, as `sapwood status` shows it."""

    what: str
    state: Literal["running", "waiting", "held"]
    seconds: float
    waits_for: list[str]


@dataclass(eq=False)
class _Turn:
    alone: bool
    what: str = field(default_factory=_purpose.get)
    # When it was asked for, and then when it began or went on.
    since: float = field(default_factory=time.monotonic)
    # How many calls have stepped out of it. It keeps others waiting only while none has.
    calls_aside: int = 0
    # Set while it runs a command that can be paused.
    pause: Pause | None = None
    is_paused: bool = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since

    @property
    def is_running(self) -> bool:
        return not self.calls_aside and not self.is_paused


class MachineLock:
    def __init__(self) -> None:
        # A turn that is alone holds this from start to end. A shared one only waits until it is free.
        self._entry_lock = asyncio.Lock()
        self._open_turns: set[_Turn] = set()
        self._waiting_turns: list[_Turn] = []
        self._changed = asyncio.Event()
        self._context_turn: ContextVar[_Turn | None] = ContextVar("turn", default=None)

    @asynccontextmanager
    async def take(self, *, alone: bool) -> AsyncIterator[None]:
        """Turns begin in the order asked for. One that is alone lets nobody in, and waits for those inside."""
        own_turn = self._own_open_turn()
        if own_turn and own_turn.alone:
            yield
            return
        turn = _Turn(alone)
        async with self.aside(), AsyncExitStack() as until_done:
            self._waiting_turns.append(turn)
            try:
                if alone:
                    await until_done.enter_async_context(self._entry_lock)
                    await self._wait_until_idle(until_done)
                else:
                    await self._wait_for_entry()
            finally:
                self._waiting_turns.remove(turn)
            with self._opened(turn):
                yield

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Step out of one's own shared turn, to wait for something that it could hold up."""
        turn = self._own_open_turn()
        if not turn or turn.alone:
            yield
            return
        turn.calls_aside += 1
        self._changed.set()
        try:
            yield
            await self._wait_for_entry()
        finally:
            turn.calls_aside -= 1
            turn.since = time.monotonic()

    @contextmanager
    def pausable(self, pause: Pause) -> Iterator[None]:
        """Inside, a turn that needs the machine alone may use `pause` on the command of one's own turn."""
        turn = self._context_turn.get()
        assert turn
        turn.pause = pause
        try:
            yield
        finally:
            turn.pause = None

    def activity(self) -> list[Activity]:
        running = [turn.what for turn in self._running_turns()]
        activities = []
        for turn in self._open_turns:
            if turn.is_paused:
                activities.append(Activity(turn.what, "held", turn.seconds, running))
            elif turn.is_running:
                activities.append(Activity(turn.what, "running", turn.seconds, []))
        for turn in self._waiting_turns:
            activities.append(Activity(turn.what, "waiting", turn.seconds, running))
        return activities

    def _own_open_turn(self) -> _Turn | None:
        """An asyncio task can outlive the turn that it was started in."""
        turn = self._context_turn.get()
        return turn if turn in self._open_turns else None

    def _running_turns(self) -> list[_Turn]:
        return [turn for turn in self._open_turns if turn.is_running]

    async def _wait_until_idle(self, until_done: AsyncExitStack) -> None:
        """Waits until no turn is running. Long commands are paused, and go on when `until_done` closes."""
        while running := self._running_turns():
            self._changed.clear()
            for turn in running:
                await self._pause_if_long(turn, until_done)
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._changed.wait()

    async def _pause_if_long(self, turn: _Turn, until_done: AsyncExitStack) -> None:
        if not turn.pause or turn.seconds < UNDISTURBED_SECONDS:
            return
        try:
            await until_done.enter_async_context(turn.pause())
        except OSError:  # The command may have just ended.
            return
        turn.is_paused = True
        until_done.callback(setattr, turn, "is_paused", False)
        self._changed.set()
        logger.debug("Paused %s after %.0f s, for work that needs the machine alone", turn.what, turn.seconds)

    async def _wait_for_entry(self) -> None:
        async with self._entry_lock:
            pass

    @contextmanager
    def _opened(self, turn: _Turn) -> Iterator[None]:
        turn.since = time.monotonic()
        self._open_turns.add(turn)
        token = self._context_turn.set(turn)
        try:
            yield
        finally:
            self._open_turns.remove(turn)
            self._changed.set()
            self._context_turn.reset(token)
