"""What evaluations cost, and so how many the budget has room for and what each is worth to the gate."""

import math
from collections import defaultdict

from sapwood.engine.journal import Journal
from sapwood.execution.evaluation.reading import Reading
from sapwood.search.gate.claim import pairs_for
from sapwood.search.gate.gate import Gate
from sapwood.search.gate.price import PATIENCE_SECONDS, Price, clamped, share_of_attempt
from sapwood.task.schema import Task

SERVER_RESOURCES = ("tokens", "usd")
# The most of a time budget that is kept back for the final measurement.
FINAL_SHARE = 0.4
# What is kept back is this many times what the evaluations should take, and a moment more.
MARGIN_FACTOR = 1.2
MARGIN_SECONDS = 0.3


class Costs:
    """An evaluation is expected to cost as much as the dearest so far of the baseline or the trunk."""

    def __init__(self, task: Task, journal: Journal, gate: Gate) -> None:
        self._task = task
        self._journal = journal
        self._gate = gate
        # By git tree: the most seconds on each split, and the most spent at the task's model server.
        self._seconds: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._spends: defaultdict[str, dict[str, float]] = defaultdict(dict)
        # Evaluations that have begun and are not on the ledger yet.
        self.under_way = 0

    def observe(self, git_tree: str, split: str, reading: Reading) -> None:
        _raise_to(self._seconds[git_tree], split, reading.seconds)
        if reading.tokens:
            _raise_to(self._spends[git_tree], "tokens", reading.tokens)
            _raise_to(self._spends[git_tree], "usd", reading.usd)

    def seconds(self, split: str) -> float:
        return self._of_both_sides(self._seconds).get(split) or self.slowest

    @property
    def slowest(self) -> float:
        return max(self._of_both_sides(self._seconds).values(), default=0.0)

    @property
    def at_server(self) -> dict[str, float]:
        return dict.fromkeys(SERVER_RESOURCES, 0.0) | self._of_both_sides(self._spends)

    def evaluations_in_budget(self) -> float:
        """How many the whole budget would hold, if it were spent on nothing else."""
        limits = self._journal.state.ledger.limits
        counts = [limits.evaluations or math.inf, _fitting(limits.time, self.seconds(self._task.evaluate.gate_split))]
        counts += [_fitting(getattr(limits, name), cost) for name, cost in self.at_server.items()]
        return min(counts)

    def final_looks(self) -> int:
        """How many evaluations are kept back for the final measurement."""
        return 2 * pairs_for(self._gate.history, self._gate.has_varied, self.evaluations_in_budget())

    def final_pairs_that_fit(self, split: str) -> float:
        """Now that the search is over."""
        ledger = self._journal.state.ledger
        looks = [ledger.left("evaluations"), _fitting(self.seconds_left(), self.seconds(split) * MARGIN_FACTOR)]
        looks += [_fitting(ledger.left(name), cost * MARGIN_FACTOR) for name, cost in self.at_server.items()]
        return min(looks) / 2

    def spare_evaluations(self) -> float:
        """What is left of `budget.evaluations` for the search."""
        left = self._journal.state.ledger.left("evaluations")
        return left if left == math.inf else left - self.under_way - self.final_looks()

    def evaluations_for_rounds(self) -> float:
        """The same, less the gate's first look or pair at each attempt under way."""
        spare = self.spare_evaluations()
        if spare == math.inf:
            return spare
        each = 2 if self._gate.needs_pairs() else 1
        running = len(self._journal.state.tree.running)
        # All but the first may have to be scored again, on a trunk that has moved.
        return spare - each * running - max(running - 1, 0)

    def seconds_left(self) -> float | None:
        limit = self._journal.state.ledger.limits.time
        return None if limit is None else limit - self._journal.record.seconds

    def seconds_to_gate(self) -> float | None:
        """Until all work stops, so that the final measurement still fits."""
        left = self.seconds_left()
        if left is None:
            return None
        return left - self.seconds_kept(self.final_looks(), self._task.evaluate.report_split, FINAL_SHARE)

    def seconds_kept(self, looks: int, split: str, most_share: float) -> float:
        """Of a time limit, for so many evaluations."""
        limit = self._journal.state.ledger.limits.time or 0.0
        return min(MARGIN_FACTOR * looks * self.seconds(split) + MARGIN_SECONDS, most_share * limit)

    def looks_left(self) -> dict[str, float]:
        """By limit: how many more looks the gate has room for."""
        ledger = self._journal.state.ledger
        seconds = self.seconds(self._task.evaluate.gate_split)
        looks = {"evaluations": self.spare_evaluations(), "time": _fitting(self.seconds_to_gate(), seconds)}
        for name, cost in self.at_server.items():
            looks[name] = _fitting(ledger.left(name) - ledger.kept_for_final(name), cost)
        return looks

    def price(self, *, blocks_workers: bool) -> Price:
        """A timed look has the machine to itself, and so `blocks_workers`."""
        ledger = self._journal.state.ledger
        workers = self._task.search.parallel
        attempts = max(ledger.total.attempts, 1)
        attempts_left = (ledger.limits.attempts or math.inf) - ledger.total.attempts
        look_seconds = self.seconds(self._task.evaluate.gate_split) * (workers if blocks_workers else 1)
        attempt_seconds = self._journal.record.seconds * workers / attempts
        # The user's own time counts for something, also without a limit on it.
        shares = [look_seconds / max(attempt_seconds, PATIENCE_SECONDS)]
        if (seconds := self.seconds_to_gate()) is not None:
            shares.append(share_of_attempt(look_seconds, attempt_seconds, seconds * workers, attempts_left))
        if ledger.limits.evaluations:
            each = ledger.total.evaluations / attempts
            shares.append(share_of_attempt(1, each, self.spare_evaluations(), attempts_left))
        for name, cost in self.at_server.items():
            if getattr(ledger.limits, name):
                each = getattr(ledger.total, name) / attempts
                shares.append(share_of_attempt(cost, each, ledger.left(name), attempts_left))
        return Price(clamped(max(shares)), max(min(self.looks_left().values()), 0))

    def _of_both_sides(self, costs: dict[str, dict[str, float]]) -> dict[str, float]:
        state = self._journal.state
        most = dict(costs.get(state.baseline_git_tree, {}))
        for name, cost in costs.get(state.trunk_git_tree, {}).items():
            _raise_to(most, name, cost)
        return most


def _raise_to(most: dict[str, float], name: str, cost: float) -> None:
    most[name] = max(most.get(name, 0.0), cost)


def _fitting(amount: float | None, each: float) -> float:
    return math.inf if amount is None or not each else amount / each
