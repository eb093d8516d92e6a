"""Under a time limit, agents stop first and then the gate, so that the final measurement still fits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sapwood.engine.journal import Journal
from sapwood.engine.scorer import Scorer
from sapwood.models.errors import BudgetSpentError
from sapwood.task.schema import Task

# Evaluations in a typical trial.
TRIAL_LOOKS = 6
# The most of a time budget that is kept back: for a trial, and for the final measurement.
TRIAL_SHARE = 0.2
FINAL_SHARE = 0.4
# What is kept back is this many times what the evaluations should take, and a moment more.
MARGIN_FACTOR = 1.2
MARGIN_SECONDS = 0.3


class Deadlines:
    """Each count of seconds is None if the run has no time limit, and negative once it has passed."""

    def __init__(self, task: Task, journal: Journal, scorer: Scorer) -> None:
        self._task = task
        self._journal = journal
        self._scorer = scorer
        self._agent_timeouts: set[asyncio.Timeout] = set()

    def seconds_left(self) -> float | None:
        limit = self._journal.state.ledger.limits.time
        if limit is None:
            return None
        return limit - self._journal.record.seconds

    def seconds_to_gate(self) -> float | None:
        """Until all work stops, so that the final measurement still fits."""
        split = self._task.evaluate.report_split
        return self._less_reserve(self.seconds_left(), self._scorer.gate.final_looks(split), split, FINAL_SHARE)

    def seconds_to_work(self) -> float | None:
        """Until agents stop, so that what they have done can still be scored and gated."""
        split = self._task.evaluate.gate_split
        return self._less_reserve(self.seconds_to_gate(), TRIAL_LOOKS, split, TRIAL_SHARE)

    @asynccontextmanager
    async def for_agent(self) -> AsyncIterator[None]:
        """Cut an agent short, with `BudgetSpentError`, when time is up or the user stops the run."""
        try:
            async with asyncio.timeout(None) as timeout:
                self._agent_timeouts.add(timeout)
                self.update()
                yield
        except TimeoutError:
            limit = "stopped" if self._journal.state.steering.stopping else "time"
            raise BudgetSpentError(limit) from None
        finally:
            self._agent_timeouts.discard(timeout)

    def update(self) -> None:
        """The agents' deadline moves with the budget, with the time that evaluations take, and with a stop."""
        seconds = 0 if self._journal.state.steering.stopping else self.seconds_to_work()
        if seconds is None:
            return
        for timeout in self._agent_timeouts:
            if not timeout.expired():
                timeout.reschedule(asyncio.get_running_loop().time() + seconds)

    def _less_reserve(self, seconds: float | None, looks: int, split: str, max_share: float) -> float | None:
        """`seconds`, less the time for `looks` evaluations on `split`."""
        limit = self._journal.state.ledger.limits.time
        if seconds is None or limit is None:
            return None
        needed = MARGIN_FACTOR * looks * self._scorer.seconds(split) + MARGIN_SECONDS
        return seconds - min(needed, max_share * limit)
