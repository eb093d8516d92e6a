"""Where conversations and their cost are kept. A run has one such log, and so has a command outside any run."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from sapwood.models.capabilities import Capabilities
from sapwood.search.budget import Spend


@dataclass(frozen=True, slots=True)
class Quote:
    """What a request to a model may cost."""

    # The estimated cost of its input.
    sent: Spend
    usd_per_reply_token: float
    # The limit that the request has anyway, in tokens.
    longest_reply: int | None


class Account(Protocol):
    """One conversation's transcript and spend."""

    def history(self) -> list[dict[str, Any]]:
        """The messages so far, which only a resumed conversation has."""

    def record(self, message: dict[str, Any]) -> None:
        """Add a message to the transcript."""

    def admit(self, quote: Quote | None) -> AbstractAsyncContextManager[int | None]:
        """Wait until the budget has room, and hold it. Yields a limit for the reply; may raise `BudgetSpentError`."""

    def reserve(self, estimate: Spend) -> int:
        """Charge a request before it is sent, so that no crash forgets it. May raise `BudgetSpentError`."""

    def settle(self, reservation: int, actual: Spend) -> None:
        """Replace the estimate that `reserve` charged with the real cost. If this is never called, it stands."""


class UsageLog(Protocol):
    """All that a client needs from the run or command that it works for."""

    def open(self, role: str, node: str, name: str | None = None) -> Account:
        """A named conversation is taken up again after a resume. An unnamed one is always new."""

    def capabilities(self, model: str) -> Capabilities:
        """What has been learned of the model with this label."""

    def learn(self, model: str, capabilities: Capabilities) -> None:
        """Keep these in place of what was known of the model."""

    def note(self, message: str) -> None:
        """Tell the user."""

    def computing(self) -> AbstractAsyncContextManager[None]:
        """Hold this while loading the machine, so that no timed evaluation runs meanwhile."""
