"""The agents' usage log in a live run: transcripts, and a budget that is checked before each request."""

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
# Scoring and gating an attempt takes about this share of what the final measurement takes.
GATING_SHARE = 0.5
# Of the random name of a conversation that is given none.
NAME_CHARACTERS = 12


class BudgetGuard:
    """`shared` is a second budget, which this run has in common with others."""

    def __init__(self, journal: Journal, machines: Machines, workers: int, shared: Allowance | None = None) -> None:
        self.journal = journal
        self.allowance = Allowance(self._left_for, workers)
        self._shared = shared
        self._machines = machines
        self._workers = workers
        # By reservation, the estimate that was charged for each request under way.
        self._estimates: dict[int, Spend] = {}
        # Each model role's latest request, which is the best guess at its next.
        self._latest_request: dict[str, Spend] = {}
        # By how much a call that could not be limited has passed each limit.
        self._overshoot = dict.fromkeys(RESOURCES, 0.0)

    def open(self, role: str, node: str, name: str | None = None) -> "RunAccount":
        name = name or uuid.uuid4().hex[:NAME_CHARACTERS]
        return RunAccount(self, role, node, f"{role}/{node}/{name}")

    def capabilities(self, model: str) -> Capabilities:
        return self.journal.state.capabilities.get(model, Capabilities())

    def learn(self, model: str, capabilities: Capabilities) -> None:
        known = asdict(self.capabilities(model))
        changed = {name: value for name, value in asdict(capabilities).items() if value != known[name]}
        self.journal.emit(events.CapabilitiesLearned(model, cast(StoredCapabilities, changed)))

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
        usual = self._usual_request(role)
        left = self._left_for(role)
        for resource in RESOURCES:
            needed = max(getattr(estimate, resource), usual.get(resource, 0.0))
            if left[resource] <= 0 or needed > left[resource]:
                return resource
        return None

    @asynccontextmanager
    async def admit(self, role: str, node: str, quote: Quote | None) -> AsyncIterator[int | None]:
        """Wait until both budgets have room. Yields the tighter of their limits on the reply, if they set any."""
        ticket = Ticket(role, quote, self._rank(role, node))
        shared = self._shared.admit(ticket) if self._shared else nullcontext(None)
        async with self.allowance.admit(ticket) as own_limit, shared as shared_limit:
            limits = [limit for limit in (own_limit, shared_limit) if limit]
            yield min(limits, default=None)

    def observe(self, role: str, spend: Spend) -> None:
        self.allowance.observe(role, spend)
        if self._shared:
            self._shared.observe(role, spend)

    def reserve(self, role: str, node: str, estimate: Spend) -> int:
        """Charge a request before it is sent, so that a crash can't lose its cost."""
        if limit := self.short_of(role, estimate):
            raise BudgetSpentError(limit)
        reservation = self.journal.charge(role, node, estimate)
        self._estimates[reservation] = estimate
        self.journal.record.commit()
        return reservation

    def settle(self, role: str, node: str, reservation: int, actual: Spend) -> None:
        estimate = self._estimates.pop(reservation)
        self.journal.charge(role, node, actual, replacing=(reservation, estimate))
        self.observe(role, actual)
        if role != "reviewer":
            ledger = self.journal.state.ledger
            self._overshoot = {resource: max(0.0, -ledger.left(resource)) for resource in RESOURCES}
        if estimate.tokens and actual.tokens:
            self._latest_request[role] = actual

    def _rank(self, role: str, node: str) -> float:
        """Waiting requests go in this order, lowest first: reviews, and then the oldest work."""
        if role == "reviewer":
            return -math.inf
        attempt = self.journal.state.attempts.get(node)
        if role == "executor" and attempt:
            return attempt.started_at
        return self.journal.record.seconds

    def _usual_request(self, role: str) -> Amounts:
        if role not in self._latest_request:
            return self.allowance.dearest_call.get(role, {})
        return {resource: getattr(self._latest_request[role], resource) for resource in RESOURCES}

    def _left_for(self, role: str) -> Amounts:
        """What this role may still spend, after what is kept for the steps that follow its work."""
        ledger = self.journal.state.ledger
        left = {}
        for resource in RESOURCES:
            limit = getattr(ledger.limits, resource) or 0
            kept_for_final = ledger.kept_for_final(resource)
            left[resource] = ledger.left(resource) - kept_for_final
            if role == "reviewer":
                left[resource] += self._overshoot[resource] + limit * REVIEW_OVERDRAFT
            elif role != "evaluator":
                left[resource] -= self._kept_for_reviews(resource, limit) + kept_for_final * GATING_SHARE
        return left

    def _kept_for_reviews(self, resource: str, limit: float) -> float:
        if "reviewer" in self._latest_request:
            like_a_review = [self._latest_request["reviewer"]]
        else:
            like_a_review = list(self._latest_request.values())
        review_cost: float = max((getattr(request, resource) for request in like_a_review), default=0.0)
        for_one = min(review_cost, limit * ONE_REVIEW_SHARE)
        for_all_workers = min(review_cost * self._workers, limit * REVIEWS_SHARE)
        return max(for_one, for_all_workers)


@dataclass(frozen=True)
class RunAccount:
    """One conversation's transcript and charges."""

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
