"""The agents' books: transcripts, and a budget that is checked before each request."""

import uuid
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from sapwood.agents.roles import BudgetSpentError
from sapwood.engine.journal import Journal
from sapwood.lab.machines import Machines
from sapwood.search.budget import Spend

# The most of a limit that is kept back so that finished attempts can still be reviewed.
REVIEW_SHARE = 0.15


class Meter:
    def __init__(self, journal: Journal, machines: Machines, workers: int) -> None:
        self.journal = journal
        self.facts = journal.state.facts
        self._machines = machines
        self._workers = workers
        self._reserved: dict[int, Spend] = {}
        # Each model role's latest request, which is the best guess at its next.
        self._latest: dict[str, Spend] = {}
        self._largest = Spend()

    def open(self, role: str, node: str, name: str | None = None) -> "Account":
        return Account(self, role, node, f"{role}/{node}/{name or uuid.uuid4().hex[:12]}")

    def learn(self, fact: str) -> None:
        self.journal.emit("learned", fact=fact)

    def note(self, message: str) -> None:
        self.journal.note(message)

    def computing(self) -> AbstractAsyncContextManager[None]:
        return self._machines.shared()

    def short_of(self, role: str, estimate: Spend | None = None) -> str | None:
        """The limit that leaves no room for this role's next request."""
        ledger, estimate = self.journal.state.ledger, estimate or Spend()
        if role == "reviewer" and not estimate.tokens:
            return None
        wanted = {}
        for name in ("tokens", "usd"):
            request = max(getattr(each, name) for each in (estimate, self._latest.get(role, estimate)))
            if role == "reviewer":
                # Paid-for work gets its review within the overshoot that the workers are allowed anyway.
                wanted[name] = request - max(getattr(self._largest, name), request) * self._workers
            else:
                review = max((getattr(each, name) for each in self._latest.values()), default=0)
                wanted[name] = request + min(review * self._workers, (getattr(ledger.limits, name) or 0) * REVIEW_SHARE)
                # Scoring and gating an attempt takes about half as much as the final measurement.
                wanted[name] += ledger.kept(name) / 2
        return ledger.short_of(wanted["tokens"], wanted["usd"])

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
        self._largest = max(self._largest, actual, key=lambda each: each.tokens)
        if estimate.tokens and actual.tokens:
            self._latest[role] = actual


@dataclass(frozen=True)
class Account:
    meter: Meter
    role: str
    node: str
    conversation: str

    def history(self) -> list[dict[str, Any]]:
        return self.meter.journal.record.messages(self.conversation)

    def record(self, message: dict[str, Any]) -> None:
        self.meter.journal.add_message(self.conversation, self.node, message)

    def reserve(self, estimate: Spend) -> int:
        return self.meter.reserve(self.role, self.node, estimate)

    def settle(self, reservation: int, actual: Spend) -> None:
        self.meter.settle(self.role, self.node, reservation, actual)
