"""The agents' books: transcripts, and a budget that is checked before each request."""

import math
import uuid
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any, cast

from sapwood.engine.journal import Journal
from sapwood.execution.compute.machine_lock import purpose
from sapwood.execution.compute.machines import Machines
from sapwood.models.allowance import RESOURCES, Allowance, Amounts, Ticket
from sapwood.models.capabilities import Capabilities
from sapwood.models.errors import BudgetSpentError
from sapwood.models.usage import Quote
from sapwood.search.budget import Spend
from sapwood.store import events
from sapwood.store.documents import StoredCapabilities

# The most of a limit that is kept back so that finished attempts can still be reviewed: for all, and for one.
REVIEWS_SHARE = 0.15
ONE_REVIEW_SHARE = 0.25
# How far a review of work that is already paid for may pass a limit.
REVIEW_OVERDRAFT = 0.04


class BudgetGuard:
    """`shared` is a second budget, which this run has in common with others."""

    def __init__(self, journal: Journal, machines: Machines, workers: int, shared: Allowance | None = None) -> None:
        self.journal = journal
        self.allowance = Allowance(self._left, workers)
        self._shared = shared
        self._machines = machines
        self._workers = workers
        self._reserved: dict[int, Spend] = {}
        # Each model role's latest request, which is the best guess at its next.
        self._latest: dict[str, Spend] = {}
        # By how much a call that could not be limited has passed each limit.
        self._overshoot = dict.fromkeys(RESOURCES, 0.0)

    def open(self, role: str, node: str, name: str | None = None) -> "RunAccount":
        return RunAccount(self, role, node, f"{role}/{node}/{name or uuid.uuid4().hex[:12]}")

    def capabilities(self, model: str) -> Capabilities:
        return self.journal.state.capabilities.get(model, Capabilities())

    def learn(self, model: str, capabilities: Capabilities) -> None:
        known = asdict(self.capabilities(model))
        news = {name: value for name, value in asdict(capabilities).items() if value != known[name]}
        self.journal.emit(events.CapabilitiesLearned(model, cast(StoredCapabilities, news)))

    def note(self, message: str) -> None:
        self.journal.note(message)

    @asynccontextmanager
    async def computing(self) -> AsyncIterator[None]:
        with purpose("a model on this machine"):
            async with self._machines.shared():
                yield

    def short_of(self, role: str, estimate: Spend | None = None) -> str | None:
        """The limit that leaves no room for this role's next request."""
        estimate = estimate or Spend()
        if role == "reviewer" and not estimate.tokens:
            return None
        if role in self._latest:
            usual = {name: getattr(self._latest[role], name) for name in RESOURCES}
        else:
            usual = self.allowance.dearest_call.get(role, {})
        left = self._left(role)
        for name in RESOURCES:
            if left[name] <= 0 or max(getattr(estimate, name), usual.get(name, 0.0)) > left[name]:
                return name
        return None

    def _left(self, role: str) -> Amounts:
        ledger = self.journal.state.ledger
        left = {}
        for name in RESOURCES:
            limit = getattr(ledger.limits, name) or 0
            left[name] = ledger.left(name) - ledger.kept(name)
            if role == "reviewer":
                left[name] += self._overshoot[name] + limit * REVIEW_OVERDRAFT
            elif role != "evaluator":
                # Scoring and gating an attempt takes about half as much as the final measurement.
                left[name] -= self._kept_for_reviews(name, limit) + ledger.kept(name) / 2
        return left

    def _kept_for_reviews(self, name: str, limit: float) -> float:
        known = [self._latest["reviewer"]] if "reviewer" in self._latest else self._latest.values()
        review: float = max((getattr(each, name) for each in known), default=0.0)
        return max(min(review, limit * ONE_REVIEW_SHARE), min(review * self._workers, limit * REVIEWS_SHARE))

    @asynccontextmanager
    async def admit(self, role: str, node: str, quote: Quote | None) -> AsyncIterator[int | None]:
        attempt = self.journal.state.attempts.get(node)
        if role == "reviewer":
            rank = -math.inf
        elif role == "executor" and attempt:
            rank = attempt.started_at
        else:
            rank = self.journal.record.seconds
        ticket = Ticket(role, quote, rank)
        shared = self._shared.admit(ticket) if self._shared else nullcontext(None)
        async with self.allowance.admit(ticket) as own_limit, shared as shared_limit:
            yield min(filter(None, (own_limit, shared_limit)), default=None)

    def observe(self, role: str, spend: Spend) -> None:
        for allowance in filter(None, (self.allowance, self._shared)):
            allowance.observe(role, spend)

    def reserve(self, role: str, node: str, estimate: Spend) -> int:
        if limit := self.short_of(role, estimate):
            raise BudgetSpentError(limit)
        reservation = self.journal.charge(role, node, estimate)
        self._reserved[reservation] = estimate
        self.journal.record.commit()
        return reservation

    def settle(self, role: str, node: str, reservation: int, actual: Spend) -> None:
        estimate = self._reserved.pop(reservation)
        self.journal.charge(role, node, actual, replacing=(reservation, estimate))
        self.observe(role, actual)
        if role != "reviewer":
            self._overshoot = {name: max(0.0, -self.journal.state.ledger.left(name)) for name in RESOURCES}
        if estimate.tokens and actual.tokens:
            self._latest[role] = actual


@dataclass(frozen=True)
class RunAccount:
    budget_guard: BudgetGuard
    role: str
    node: str
    conversation: str

    def history(self) -> list[dict[str, Any]]:
        return self.budget_guard.journal.record.messages(self.conversation)

    def record(self, message: dict[str, Any]) -> None:
        self.budget_guard.journal.add_message(self.conversation, self.node, message)

    def admit(self, quote: Quote | None) -> AbstractAsyncContextManager[int | None]:
        return self.budget_guard.admit(self.role, self.node, quote)

    def reserve(self, estimate: Spend) -> int:
        return self.budget_guard.reserve(self.role, self.node, estimate)

    def settle(self, reservation: int, actual: Spend) -> None:
        self.budget_guard.settle(self.role, self.node, reservation, actual)
