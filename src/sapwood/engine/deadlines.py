"""Under a time limit, agents stop first and then the gate, so that the final measurement still fits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sapwood.engine.costs import Costs
from sapwood.engine.journal import Journal
from sapwood.models.errors import BudgetSpentError
from sapwood.task.schema import Task

# Kept back for the last attempts: one evaluation for each so many that the budget holds, within these bounds.
EVALUATIONS_PER_LOOK = 12
FEWEST_LOOKS = 2
MOST_LOOKS = 6
# The most of a time budget that those may take.
TRIAL_SHARE = 0.25


class Deadlines:
    """Each count of seconds is None if the run has no time limit, and negative once it has passed."""

    def __init__(self, task: Task, journal: Journal, costs: Costs) -> None:
        self._task = task
        self._journal = journal
        self._costs = costs
        self._agent_timeouts: set[asyncio.Timeout] = set()

    def seconds_to_gate(self) -> float | None:
        """Until all work stops, so that the final measurement still fits."""
        return self._costs.seconds_to_gate()

    def seconds_to_work(self) -> float | None:
        """Until agents stop, so that what they have done can still be scored and gated."""
        seconds = self.seconds_to_gate()
        if seconds is None:
            return None
        looks = int(max(FEWEST_LOOKS, min(self._costs.evaluations_in_budget() / EVALUATIONS_PER_LOOK, MOST_LOOKS)))
        return seconds - self._costs.seconds_kept(looks, self._task.evaluate.gate_split, TRIAL_SHARE)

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
