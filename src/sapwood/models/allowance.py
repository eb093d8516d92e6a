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
# An amount of each of the RESOURCES.
Amounts = dict[str, float]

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
# A call may cost more than the dearest before it.
CALL_MARGIN = 1.5
POLL_SECONDS = 0.02


@dataclass(eq=False)
class Ticket:
    """One request or call that wants to spend."""

    role: str
    # None for a call that can't be limited, such as a user's program. It is judged by its role's earlier calls.
    quote: Quote | None
    # The lowest goes first, so that what is left finishes some attempts and is not spread over all.
    rank: float = 0.0


@dataclass(frozen=True)
class _Grant:
    set_aside: Amounts = field(default_factory=dict)
    reply_limit: int | None = None
    began: float = field(default_factory=time.monotonic)


class Allowance:
    """`left` gives what a role may still spend, infinite where there is no cap. Threads may share one."""

    def __init__(self, left: Callable[[str], Amounts], workers: int) -> None:
        self._left = left
        self._workers = workers
        self._lock = threading.Lock()
        self._under_way: dict[Ticket, _Grant] = {}
        # In tokens, of any role.
        self._longest_reply = 0
        # These three are by role.
        self._latest_reply: dict[str, int] = {}
        self._reply_count: Counter[str] = Counter()
        self.dearest_call: dict[str, Amounts] = {}
        self.waiting: list[Ticket] = []

    def observe(self, role: str, spend: Spend) -> None:
        """Learn from what a request or call has cost."""
        dearest = self.dearest_call.get(role, {})
        cost = _amounts(spend)
        self.dearest_call[role] = {name: max(cost[name], dearest.get(name, 0.0)) for name in RESOURCES}
        if spend.tokens:
            self._reply_count[role] += 1
            self._latest_reply[role] = spend.output_tokens
            self._longest_reply = max(self._longest_reply, spend.output_tokens)

    @asynccontextmanager
    async def admit(self, ticket: Ticket) -> AsyncIterator[int | None]:
        """Wait until the ticket may spend, or raise `BudgetSpentError` if it never can.

        Yields the most tokens that the reply may have, or None if the budget need not limit it.
        """
        with self._lock:
            self.waiting.append(ticket)
        try:
            while (grant := self._try_to_admit(ticket)) is None:
                await asyncio.sleep(POLL_SECONDS)
        finally:
            with self._lock:
                self.waiting.remove(ticket)
        try:
            yield grant.reply_limit
        finally:
            with self._lock:
                del self._under_way[ticket]

    def _try_to_admit(self, ticket: Ticket) -> _Grant | None:
        with self._lock:
            grant = self._grant(ticket, self._free(ticket.role))
            if grant:
                self._under_way[ticket] = grant
            return grant

    def _free(self, role: str) -> Amounts:
        """What the role has left, less all that is set aside."""
        free = self._left(role)
        for grant in self._under_way.values():
            free = {name: free[name] - grant.set_aside.get(name, 0.0) for name in RESOURCES}
        return free

    def _grant(self, ticket: Ticket, free: Amounts) -> _Grant | None:
        """None, here and in the methods below, means that the ticket must wait."""
        if all(amount == math.inf for amount in free.values()):
            return _Grant()
        if ticket.role == "evaluator":
            return self._grant_evaluation(ticket.role, free)
        if any(other.rank < ticket.rank for other in self.waiting):
            return None
        if ticket.quote:
            return self._grant_request(ticket.role, ticket.quote, free)
        if ticket.role in self.dearest_call:
            return self._grant_call(ticket.role, free)
        return self._grant_first_call(ticket.role, free)

    def _grant_request(self, role: str, quote: Quote, free: Amounts) -> _Grant | None:
        """A request costs its input plus a price for each token of the reply, so a limit on the reply bounds it."""
        input_cost = _scaled(_amounts(quote.sent), INPUT_MARGIN)
        token_cost = {"tokens": 1.0, "usd": quote.usd_per_reply_token}
        tokens_covered_by = {}
        for name in RESOURCES:
            if token_cost[name]:
                tokens_covered_by[name] = (free[name] - input_cost[name]) / token_cost[name]
        scarcest = min(tokens_covered_by, key=lambda name: tokens_covered_by[name])
        affordable = tokens_covered_by[scarcest]

        longest = quote.longest_reply or LONGEST_REPLY
        roomy = min(longest, self._roomy_reply(role))
        shortest_useful = min(longest, max(SHORTEST_REPLY, self._latest_reply.get(role, 0)))
        if affordable >= roomy:
            fair_share = affordable / self._workers
            reply_tokens = int(min(longest, max(roomy, fair_share)))
        elif self._under_way:
            return None
        elif affordable >= shortest_useful:
            reply_tokens = int(affordable)
        else:
            raise BudgetSpentError(scarcest)

        set_aside = {name: input_cost[name] + reply_tokens * token_cost[name] for name in RESOURCES}
        reply_limit = reply_tokens if reply_tokens < longest else None
        return _Grant(set_aside, reply_limit)

    def _roomy_reply(self, role: str) -> int:
        """A limit, in tokens, that the role's next reply is unlikely to reach."""
        is_known = self._reply_count[role] >= KNOWN_AFTER_REPLIES
        floor = USUAL_REPLY if is_known else ROOMY_REPLY
        return max(floor, REPLY_GROWTH * self._longest_reply)

    def _grant_call(self, role: str, free: Amounts) -> _Grant | None:
        dearest = self.dearest_call[role]
        set_aside = _scaled(dearest, CALL_MARGIN)
        if self._under_way and _lacking(set_aside, free):
            return None
        if resource := _lacking(dearest, free):
            raise BudgetSpentError(resource)
        return _Grant(set_aside)

    def _grant_first_call(self, role: str, free: Amounts) -> _Grant | None:
        """No call of this role has ended yet, so its cost is unknown."""
        starts = [grant.began for ticket, grant in self._under_way.items() if ticket.role == role]
        if not starts:
            return _Grant()
        cost_of_all = _scaled(UNKNOWN_CALL, len(starts) + 1)
        if not _lacking(cost_of_all, free):
            return _Grant()
        wait_seconds = FIRST_WAIT_SECONDS * WAIT_GROWTH ** (len(starts) - 1)
        if time.monotonic() - max(starts) >= wait_seconds:
            return _Grant()
        return None

    def _grant_evaluation(self, role: str, free: Amounts) -> _Grant | None:
        """It waits for no agent, since a timed evaluation may have paused that agent."""
        set_aside = _scaled(self.dearest_call.get(role, {}), CALL_MARGIN)
        another_is_under_way = any(ticket.role == role for ticket in self._under_way)
        is_known_to_fit = role in self.dearest_call and not _lacking(set_aside, free)
        if another_is_under_way and not is_known_to_fit:
            return None
        return _Grant(set_aside)


def _amounts(spend: Spend) -> Amounts:
    return {name: getattr(spend, name) for name in RESOURCES}


def _scaled(amounts: Amounts, factor: float) -> Amounts:
    return {name: amount * factor for name, amount in amounts.items()}


def _lacking(wanted: Amounts, free: Amounts) -> str | None:
    """The first resource of which too little is free."""
    for name, amount in wanted.items():
        if amount > max(free[name], 0.0):
            return name
    return None
