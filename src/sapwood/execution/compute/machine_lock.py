"""Who may use a machine. A timed evaluation has it alone, and everything else shares it.

A turn also covers the asyncio tasks that are started inside it. An agent's command can take hours, or never end, so
a timed evaluation does not wait for a long one: it holds that command still until it is done.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

Hold = Callable[[], AbstractAsyncContextManager[None]]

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
    away: int = 0
    hold: Hold | None = None
    held: bool = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since


class MachineLock:
    def __init__(self) -> None:
        self._door = asyncio.Lock()
        self._open: set[_Turn] = set()
        self._waiting: list[_Turn] = []
        self._changed = asyncio.Event()
        self._mine: ContextVar[_Turn | None] = ContextVar("turn", default=None)

    @asynccontextmanager
    async def take(self, *, alone: bool) -> AsyncIterator[None]:
        """Turns begin in the order asked for. One that is alone lets nobody in, and waits for those inside."""
        mine = self._mine.get()
        if mine and mine.alone and mine in self._open:
            yield
            return
        turn = _Turn(alone)
        async with self.aside(), AsyncExitStack() as stack:
            self._waiting.append(turn)
            try:
                if alone:
                    await stack.enter_async_context(self._door)
                    await self._clear_machine(stack)
                else:
                    await self._pass_door()
            finally:
                self._waiting.remove(turn)
            with self._holding(turn):
                yield

    @asynccontextmanager
    async def aside(self) -> AsyncIterator[None]:
        """Step out of one's own shared turn, to wait for something that it could hold up."""
        mine = self._mine.get()
        if not mine or mine.alone or mine not in self._open:
            yield
            return
        mine.away += 1
        self._changed.set()
        try:
            yield
            await self._pass_door()
        finally:
            mine.away -= 1
            mine.since = time.monotonic()

    @contextmanager
    def holdable(self, hold: Hold) -> Iterator[None]:
        """The command of one's own turn stands still inside `hold`."""
        mine = self._mine.get()
        assert mine
        mine.hold = hold
        try:
            yield
        finally:
            mine.hold = None

    def activity(self) -> list[Activity]:
        at_work = [turn.what for turn in self._at_work()]
        found = []
        for turn in self._open:
            if turn.held:
                found.append(Activity(turn.what, "held", turn.seconds, at_work))
            elif not turn.away:
                found.append(Activity(turn.what, "running", turn.seconds, []))
        return found + [Activity(turn.what, "waiting", turn.seconds, at_work) for turn in self._waiting]

    def _at_work(self) -> list[_Turn]:
        return [turn for turn in self._open if not turn.away and not turn.held]

    async def _clear_machine(self, until_done: AsyncExitStack) -> None:
        while at_work := self._at_work():
            self._changed.clear()
            for turn in at_work:
                if turn.hold and turn.seconds >= UNDISTURBED_SECONDS:
                    # The command may have just ended.
                    with suppress(OSError):
                        await until_done.enter_async_context(turn.hold())
                        turn.held = True
                        until_done.callback(setattr, turn, "held", False)
                        self._changed.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._changed.wait()

    async def _pass_door(self) -> None:
        async with self._door:
            pass

    @contextmanager
    def _holding(self, turn: _Turn) -> Iterator[None]:
        turn.since = time.monotonic()
        self._open.add(turn)
        token = self._mine.set(turn)
        try:
            yield
        finally:
            self._open.remove(turn)
            self._changed.set()
            self._mine.reset(token)
