"""Every score of a run comes from here: measured once, stored, charged, and shown to the gate."""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import asdict, replace
from typing import TypeVar
from weakref import WeakValueDictionary

from sapwood.agents.roles import BudgetSpentError
from sapwood.engine.journal import Journal
from sapwood.errors import OutageError, UsageError
from sapwood.lab.evaluator import Evaluator, Habits, Reading
from sapwood.lab.git import Repository
from sapwood.lab.machines import Machines
from sapwood.search.budget import Spend
from sapwood.search.gate import DEV_SEED_ATTEMPTS, Gate, Look, Sample
from sapwood.task.model import Task
from sapwood.text import clip

T = TypeVar("T")
TIMING = re.compile(r"time|sec|latency|duration|elapsed|throughput|speed|flops|(\b|_)([mnu]?s|fps|qps)\b", re.I)
TRIES = 4


class FailedReadingError(OutageError):
    def __init__(self, what: str, reading: Reading) -> None:
        super().__init__(f"{what} {reading.failure}\n{clip(reading.log, 2000)}".strip())
        self.reading = reading


class CandidateFailedError(FailedReadingError):
    pass


class Scorer:
    def __init__(
        self, task: Task, journal: Journal, evaluator: Evaluator, repository: Repository, machines: Machines
    ) -> None:
        if task.evaluate.server and not task.evaluate.server.price and task.budget.usd:
            raise UsageError(
                "The budget is in dollars, but evaluate.server has no price. Give it "
                "price = {input = 3, output = 15} in dollars per million tokens, or set a budget in tokens."
            )
        self._task = task
        self._journal = journal
        self._evaluator = evaluator
        self._tree_of = repository.tree_of
        self._machines = machines
        self._habits: dict[str, Habits] = {}
        self._measuring: WeakValueDictionary[tuple[str, str, int], asyncio.Lock] = WeakValueDictionary()
        # For each tree, the most that an evaluation has taken: seconds by split, and spend at the model server.
        self._seconds: dict[str, dict[str, float]] = {}
        self._spends: dict[str, dict[str, float]] = {}
        wanted = task.gate.min_gain
        self.gate = Gate(
            maximize=task.maximize,
            min_gain=float(wanted[:-1]) / 100 if isinstance(wanted, str) else wanted,
            relative=isinstance(wanted, str),
            max_repeats=task.gate.max_repeats,
        )
        self.noise = 0.0
        # The final measurement is never cut short, or a run would end with no result.
        self.finishing = False
        # Whether code that is known to work has ever failed.
        self._flaky = False
        for tree, split, seed, stored in journal.record.measurements():
            self._observe(tree, split, seed, Reading.from_json(stored))
        self.update_noise()

    def update_noise(self) -> None:
        self.noise = self.gate.noise("dev") or 0.0
        looks = self.gate.final_looks(self._task.evaluate.report_split) if any(self.dearest.values()) else 0
        self._journal.state.ledger.final = {name: looks * each for name, each in self.dearest.items()}

    @property
    def timed(self) -> bool:
        """Any score that varies may be a timing, so that is the safe guess."""
        chosen = self._task.evaluate.timed
        return bool(self.noise or TIMING.search(self._task.metric)) if chosen is None else chosen

    def seconds(self, split: str) -> float:
        """How long an evaluation takes: the slowest so far, so that enough time is kept."""
        slowest = self._of_both_sides(self._seconds)
        return slowest.get(split) or max(slowest.values(), default=0.0)

    @property
    def dearest(self) -> dict[str, float]:
        """The most that one evaluation of the final comparison may spend at the task's model server."""
        return {"tokens": 0.0, "usd": 0.0} | self._of_both_sides(self._spends)

    def _of_both_sides(self, costs: dict[str, dict[str, float]]) -> dict[str, float]:
        state = self._journal.state
        return _larger(costs.get(state.baseline_tree, {}), costs.get(state.trunk_tree, {}))

    def seed(self, label: str) -> int:
        digest = hashlib.blake2b(f"{self._task.search.seed}/{label}".encode(), digest_size=4).digest()
        return int.from_bytes(digest) >> 1

    def dev_seed(self) -> int:
        """Attempts share a seed, so their scores compare. It moves on, so that no luck on it lasts."""
        state = self._journal.state
        era = (len(state.merged), state.since_merge // DEV_SEED_ATTEMPTS)
        return self.seed(f"dev/{era}" if self.noise and any(era) else "baseline/dev/0")

    def turn(self) -> AbstractAsyncContextManager[None]:
        return self._machines.alone() if self.timed else self._machines.shared()

    async def dev(self, node: str, commit: str, seed: int) -> Reading:
        """A candidate's dev reading, or the failure of its check."""
        if self._task.evaluate.check:
            checked = await self.measure(node, commit, "check", self.seed("check"))
            if checked.failure:
                return checked
        return await self.measure(node, commit, "dev", seed)

    async def trusted(self, node: str, commit: str, split: str, seed: int) -> Reading:
        """Measure code that is known to work. If it fails, the evaluator is at fault, and no hypothesis."""
        for retry in range(TRIES):
            reading = await self.measure(
                node, commit, split, self.seed(f"{seed}/{retry}") if retry else seed, keep_failure=False
            )
            if not reading.failure:
                return reading
        what = "baseline" if commit == self._journal.state.baseline else "trunk"
        raise FailedReadingError(f"The {what} could not be scored in {TRIES} tries.", reading)

    async def compare(
        self,
        node: str,
        plan: Callable[[], Generator[Look, Sample, T]],
        split: str,
        trunk: str,
        candidate: str,
        label: str,
    ) -> tuple[T, dict[str, list[float]]]:
        """Take the measurements that the gate asks for. Seeds follow the label, so a resume pays for none again."""
        return await self._machines.placed(lambda: self._compare(node, plan, split, trunk, candidate, label))

    async def _compare(
        self,
        node: str,
        plan: Callable[[], Generator[Look, Sample, T]],
        split: str,
        trunk: str,
        candidate: str,
        label: str,
    ) -> tuple[T, dict[str, list[float]]]:
        # Each machine has its own seeds, so that no stored score from another is taken for one side.
        label += f"{self._machines.place()}/{self._tree_of(candidate)}"
        skips: Counter[int] = Counter()

        def seed_of(repeat: int) -> int:
            return self.seed(f"{label}/{repeat}" + "+" * skips[repeat])

        # One turn for the whole comparison, or each look would wait for the workers to drain.
        async with self._machines.alone() if self.timed else nullcontext():
            if split not in self._habits and trunk != candidate:
                await self.trusted(node, self._journal.state.baseline, split, seed_of(0))
            while True:
                scores: dict[str, list[float]] = {"trunk": [], "candidate": []}
                looks = plan()
                try:
                    look = next(looks)
                    while True:
                        commit, seed = trunk if look.side == "trunk" else candidate, seed_of(look.repeat)
                        reading = await self.measure(node, commit, split, seed, keep_failure=commit != trunk)
                        if reading.score is None:
                            break
                        scores[look.side].append(reading.score)
                        look = looks.send(Sample(reading.score, reading.items))
                except StopIteration as finished:
                    return finished.value, scores
                # An evaluator that fails on the trunk too says nothing of the candidate: both get another seed.
                skips[look.repeat] += 1
                ours = commit == trunk or (await self.measure(node, trunk, split, seed, keep_failure=False)).failure
                if skips[look.repeat] >= TRIES and ours:
                    raise FailedReadingError(f"The trunk could not be scored in {TRIES} tries.", reading)
                if skips[look.repeat] >= TRIES or not (ours or self._flaky):
                    raise CandidateFailedError("", reading)

    async def measure(self, node: str, commit: str, split: str, seed: int, *, keep_failure: bool = True) -> Reading:
        if stored := self._journal.record.measurement(self._tree_of(commit), split, seed):
            return Reading.from_json(stored)
        return await self._machines.placed(lambda: self._measure(node, commit, split, seed, keep_failure))

    async def _measure(self, node: str, commit: str, split: str, seed: int, keep_failure: bool) -> Reading:
        key, record = (self._tree_of(commit), split, seed), self._journal.record
        turn = self._machines.shared() if split == "check" else self.turn()
        async with turn, self._measuring.setdefault(key, asyncio.Lock()):
            if stored := record.measurement(*key):
                return Reading.from_json(stored)
            reading = await self._charged(node, commit, split, seed)
            if split in ("test", "final") and not reading.failure:
                reading = replace(reading, log="", feedback="")
            self._flaky |= bool(reading.failure and not keep_failure)
            if keep_failure or not reading.failure:
                record.add_measurement(node, *key, asdict(reading))
                self._observe(*key, reading)
        return reading

    async def _charged(self, node: str, commit: str, split: str, seed: int) -> Reading:
        """One evaluation is one entry on the ledger, which grows with each reply of the model server."""
        journal, started, spent = self._journal, self._journal.record.seconds, Spend()
        entry: tuple[int, Spend] | None = None

        def charge(more: Spend) -> None:
            nonlocal entry
            spent.add(more)
            entry = journal.charge("evaluator", node, spent, replacing=entry), replace(spent)
            if more.requests and not self.finishing and (limit := journal.state.ledger.short_of(0, 0)):
                raise BudgetSpentError(limit)

        try:
            reading = await self._evaluator.measure(commit, split, seed, self._habits.get(split), charge)
        finally:
            charge(Spend(evaluations=split != "check", evaluation_seconds=journal.record.seconds - started))
        return replace(reading, seconds=spent.evaluation_seconds, tokens=spent.tokens, usd=spent.usd)

    def _observe(self, tree: str, split: str, seed: int, reading: Reading) -> None:
        if reading.failure:
            return
        state = self._journal.state
        if tree == state.baseline_tree:
            self._habits.setdefault(split, reading.habits)
        self._seconds[tree] = _larger(self._seconds.get(tree, {}), {split: reading.seconds})
        if reading.tokens:
            self._spends[tree] = _larger(self._spends.get(tree, {}), {"tokens": reading.tokens, "usd": reading.usd})
        if reading.score is not None:
            self.gate.observe(split, tree, seed, Sample(reading.score, reading.items))


def _larger(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
    return {name: max(one.get(name, 0.0), other.get(name, 0.0)) for name in one | other}
