"""A usage log for conversations that belong to no run."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from sapwood.models.allowance import RESOURCES, Allowance, Amounts, Ticket
from sapwood.models.capabilities import Capabilities
from sapwood.models.errors import BudgetSpentError
from sapwood.models.usage import Quote
from sapwood.search.budget import Ledger, Limits, Spend

ROLE = "assistant"


class MemoryUsageLog:
    """Both a `UsageLog` and its one `Account`. It counts and limits what is spent, and keeps no transcript."""

    def __init__(self, note: Callable[[str], None], limits: Limits | None = None) -> None:
        self._capabilities: dict[str, Capabilities] = {}
        self.ledger = Ledger(limits or Limits())
        self._note = note
        # A reservation is an index into this list.
        self._reserved: list[Spend] = []
        self._allowance = Allowance(self._left, workers=1)

    def open(self, role: str, node: str, name: str | None = None) -> "MemoryUsageLog":
        return self

    def capabilities(self, model: str) -> Capabilities:
        return self._capabilities.get(model, Capabilities())

    def learn(self, model: str, capabilities: Capabilities) -> None:
        self._capabilities[model] = capabilities

    def note(self, message: str) -> None:
        self._note(message)

    def computing(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def history(self) -> list[dict[str, Any]]:
        return []

    def record(self, message: dict[str, Any]) -> None:
        pass

    def admit(self, quote: Quote | None) -> AbstractAsyncContextManager[int | None]:
        return self._allowance.admit(Ticket(ROLE, quote))

    def reserve(self, estimate: Spend) -> int:
        if limit := self.ledger.short_of(estimate.tokens, estimate.usd):
            raise BudgetSpentError(limit)
        self.ledger.total.add(estimate)
        self._reserved.append(estimate)
        return len(self._reserved) - 1

    def settle(self, reservation: int, actual: Spend) -> None:
        self.ledger.total.add(self._reserved[reservation], sign=-1)
        self.ledger.total.add(actual)
        self._allowance.observe(ROLE, actual)

    def _left(self, role: str) -> Amounts:
        return {name: self.ledger.left(name) for name in RESOURCES}
