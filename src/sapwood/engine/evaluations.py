"""One evaluation, within the budget and on the ledger."""

import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from sapwood.engine.budget_guard import BudgetGuard
from sapwood.engine.costs import Costs
from sapwood.engine.journal import Journal
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.evaluation.reading import BaselineBehaviour, Reading
from sapwood.execution.workspace.held_files import HeldFiles
from sapwood.models.errors import BudgetSpentError
from sapwood.search.budget import Spend


class Evaluations:
    def __init__(
        self, journal: Journal, evaluator: Evaluator, budget_guard: BudgetGuard, costs: Costs, held_files: HeldFiles
    ) -> None:
        self._journal = journal
        self._evaluator = evaluator
        self._budget_guard = budget_guard
        self._costs = costs
        self._held_files = held_files
        # By split, how the baseline behaved.
        self.behaviour: dict[str, BaselineBehaviour] = {}
        # Checks included.
        self.running = 0
        # The final measurement is never cut short, or a run would end with no result.
        self.finishing = False

    async def run(self, node: str, commit: str, split: str, seed: int, timeout: float | None = None) -> Reading:
        """It is one entry on the ledger, which grows with each reply of the model server. A check is no evaluation."""
        journal = self._journal
        counted = 0 if split == "check" else 1
        if counted and not self.finishing and self._costs.spare_evaluations() < 1:
            raise BudgetSpentError("evaluations")
        started = journal.record.seconds
        spent = Spend()
        entry: tuple[int, Spend] | None = None

        def charge(more: Spend) -> None:
            nonlocal entry
            spent.add(more)
            entry = (journal.charge("evaluator", node, spent, replacing=entry), replace(spent))
            if not more.requests:
                return
            self._budget_guard.observe("evaluator", more)
            if not self.finishing and (limit := journal.state.ledger.short_of(0, 0)):
                raise BudgetSpentError(limit)

        admit = nullcontext if self.finishing else partial(self._budget_guard.admit, "evaluator", node, None)
        expected = self.behaviour.get(split)
        self.running += 1
        self._costs.under_way += counted
        try:
            reading = await self._evaluator.measure(commit, split, seed, expected, charge, timeout=timeout, admit=admit)
        finally:
            self.running -= 1
            self._costs.under_way -= counted
            journal.last_progress = time.monotonic()
            charge(Spend(evaluations=counted, evaluation_seconds=journal.record.seconds - started))
        await self._held_files.require_unchanged(now=bool(reading.failure))
        return replace(reading, seconds=spent.evaluation_seconds, tokens=spent.tokens, usd=spent.usd, seed=seed)
