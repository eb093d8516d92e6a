"""Keeps a cap on tokens or dollars at any number of workers.

While a request is out, the most that it can cost is set aside, and its reply is limited to that. A request for which
too little is left waits for the others to settle, since most of what they set aside comes back.
"""

import asyncio
import math
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from sapwood.models.errors import BudgetSpentError
from sapwood.models.usage import Quote
from sapwood.search.budget import Spend

RESOURCES = ("tokens", "usd")
# In tokens: a reply too short to be of use, one that is seldom passed, and about the longest of any model.
SHORTEST_REPLY = 256
ROOMY_REPLY = 16_000
LONGEST_REPLY = 128_000
# Once a role has given a few replies, a multiple of the longest so far will do, above a floor.
KNOWN_AFTER_REPLIES = 3
REPLY_GROWTH = 4
USUAL_REPLY = 2_000
# What a call is taken to cost until one has ended. If those under way hang, one more starts after ever longer waits.
UNKNOWN_CALL = {"tokens": 1_000_000.0, "usd": 5.0}
FIRST_WAIT_SECONDS = 10.0
WAIT_GROWTH = 4
# Input is estimated from its characters, and a cache write costs a quarter more than plain input.
INPUT_MARGIN = 1.25
CALL_MARGIN = 1.5
POLL_SECONDS = 0.02

Amounts = dict[str, float]


@dataclass(eq=False)
class Ticket:
    role: str
    # None for a call that can't be limited, such as a user's program. It is judged by its role's earlier calls.
    quote: Quote | None
    # The lowest goes first, so that what is left finishes some attempts and is not spread over all.
    rank: float = 0.0


@dataclass(frozen=True)
class _Grant:
    set_aside: Amounts
    reply_limit: int | None = None
    began: float = field(default_factory=time.monotonic)


class Allowance:
    """`left` gives what a role may still spend, infinite where there is no cap. Threads may share one."""

    def __init__(self, left: Callable[[str], Amounts], workers: int) -> None:
        self._left = left
        self._workers = workers
        self._lock = threading.Lock()
        self._out: dict[Ticket, _Grant] = {}
        self._longest_reply = 0
        self._latest_reply: dict[str, int] = {}
        self._replies: Counter[str] = Counter()
        self.dearest_call: dict[str, Amounts] = {}
        self.waiting: list[Ticket] = []

    def observe(self, role: str, spend: Spend) -> None:
        """Learn from what a request or call has cost."""
        dearest = self.dearest_call.get(role, {})
        self.dearest_call[role] = {name: max(getattr(spend, name), dearest.get(name, 0.0)) for name in RESOURCES}
        if spend.tokens:
            self._replies[role] += 1
            self._latest_reply[role] = spend.output_tokens
            self._longest_reply = max(self._longest_reply, spend.output_tokens)

    @asynccontextmanager
    async def admit(self, ticket: Ticket) -> AsyncIterator[int | None]:
        """Yields the most tokens that the reply may have, or None if the budget need not limit it."""
        with self._lock:
            self.waiting.append(ticket)
        try:
            while (grant := self._take(ticket)) is None:
                await asyncio.sleep(POLL_SECONDS)
        finally:
            with self._lock:
                self.waiting.remove(ticket)
        try:
            yield grant.reply_limit
        finally:
            with self._lock:
                del self._out[ticket]

    def _take(self, ticket: Ticket) -> _Grant | None:
        with self._lock:
            left = self._left(ticket.role)
            for grant in self._out.values():
                left = {name: left[name] - grant.set_aside.get(name, 0.0) for name in RESOURCES}
            if all(amount == math.inf for amount in left.values()):
                granted: _Grant | None = _Grant({})
            elif ticket.role == "evaluator":
                granted = self._for_evaluator(ticket, left)
            elif any(other.rank < ticket.rank for other in self.waiting):
                granted = None
            elif ticket.quote:
                granted = self._for_request(ticket.role, ticket.quote, left)
            else:
                granted = self._for_call(ticket.role, left)
            if granted:
                self._out[ticket] = granted
            return granted

    def _for_request(self, role: str, quote: Quote, left: Amounts) -> _Grant | None:
        sent = {name: getattr(quote.sent, name) * INPUT_MARGIN for name in RESOURCES}
        per_token = {"tokens": 1.0, "usd": quote.usd_per_reply_token}
        fitting = {name: (left[name] - sent[name]) / per_token[name] for name in RESOURCES if per_token[name]}
        scarcest = min(fitting, key=fitting.__getitem__)
        affordable = fitting[scarcest]
        longest = quote.longest_reply or LONGEST_REPLY
        floor = USUAL_REPLY if self._replies[role] >= KNOWN_AFTER_REPLIES else ROOMY_REPLY
        roomy = min(longest, max(floor, REPLY_GROWTH * self._longest_reply))
        if affordable >= roomy:
            reply = int(min(longest, max(roomy, affordable / self._workers)))
        elif self._out:
            return None
        elif affordable >= min(longest, max(SHORTEST_REPLY, self._latest_reply.get(role, 0))):
            reply = int(affordable)
        else:
            raise BudgetSpentError(scarcest)
        set_aside = {name: sent[name] + reply * per_token[name] for name in RESOURCES}
        return _Grant(set_aside, reply if reply < longest else None)

    def _for_call(self, role: str, left: Amounts) -> _Grant | None:
        if role not in self.dearest_call:
            return self._for_unknown_call(role, left)
        dearest = self.dearest_call[role]
        set_aside = {name: dearest[name] * CALL_MARGIN for name in RESOURCES}
        if self._out and _scarce(set_aside, left):
            return None
        if name := _scarce(dearest, left):
            raise BudgetSpentError(name)
        return _Grant(set_aside)

    def _for_unknown_call(self, role: str, left: Amounts) -> _Grant | None:
        starts = [grant.began for ticket, grant in self._out.items() if ticket.role == role]
        if not starts:
            return _Grant({})
        all_of_them = {name: cost * (len(starts) + 1) for name, cost in UNKNOWN_CALL.items()}
        patience = FIRST_WAIT_SECONDS * WAIT_GROWTH ** (len(starts) - 1)
        if not _scarce(all_of_them, left) or time.monotonic() - max(starts) >= patience:
            return _Grant({})
        return None

    def _for_evaluator(self, ticket: Ticket, left: Amounts) -> _Grant | None:
        """It waits for no agent, since a timed evaluation may be holding that agent still."""
        dearest = self.dearest_call.get(ticket.role)
        set_aside = {name: amount * CALL_MARGIN for name, amount in (dearest or {}).items()}
        if self._is_out(ticket.role) and (dearest is None or _scarce(set_aside, left)):
            return None
        return _Grant(set_aside)

    def _is_out(self, role: str) -> bool:
        return any(ticket.role == role for ticket in self._out)


def _scarce(wanted: Amounts, left: Amounts) -> str | None:
    return next((name for name, amount in wanted.items() if amount > max(left[name], 0.0)), None)
