"""Every score of a run comes from here: measured once, stored, charged, and shown to the gate."""

import asyncio
import hashlib
import re
import textwrap
import time
from collections import defaultdict, deque
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from sapwood.engine.budget_guard import BudgetGuard
from sapwood.engine.item_check import ItemCheck
from sapwood.engine.journal import Journal
from sapwood.errors import OutageError, UsageError
from sapwood.execution.compute.machine_lock import purpose
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.evaluation.reading import BaselineBehaviour, Reading
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.models.errors import BudgetSpentError
from sapwood.search.budget import Spend
from sapwood.search.gate.rule import DEV_SEED_ATTEMPTS, Gate, Sample
from sapwood.search.gate.stats import same
from sapwood.search.timing import Timed
from sapwood.search.tree import ROOT
from sapwood.text import clip

TIMING = re.compile(r"time|sec|latency|duration|elapsed|throughput|speed|flops|(\b|_)([mnu]?s|fps|qps)\b", re.I)
TRIES = 4
TIMINGS_KEPT = 6
# What broke a candidate would break the trunk about as soon, so the trunk need not run to its end.
CONTROL_FACTOR = 2
CONTROL_SLACK_SECONDS = 10.0
# Standard deviations by which noise does not move a score.
BEYOND_NOISE = 5


class FailedReadingError(OutageError):
    def __init__(self, what: str, reading: Reading) -> None:
        log = textwrap.indent(clip(reading.log, 2000), "  | ")
        assert reading.failure
        self.failure = reading.failure
        self.log = reading.log
        screened = f"{what} {self.failure.screened}".strip() if self.failure.is_held_out else None
        super().__init__(f"{what} {self.failure}\n{log}".strip(), screened=screened)


class Scorer:
    def __init__(
        self, journal: Journal, settings: WorkspaceSettings, evaluator: Evaluator, budget_guard: BudgetGuard
    ) -> None:
        task = settings.rules.task
        if task.evaluate.server and not task.evaluate.server.price and task.budget.usd:
            raise UsageError(
                "The budget is in dollars, but evaluate.server has no price. Give it "
                "price = {input = 3, output = 15} in dollars per million tokens, or set a budget in tokens."
            )
        self._task = task
        self._journal = journal
        self._evaluator = evaluator
        self._budget_guard = budget_guard
        self._git_tree_of = settings.repository.git_tree_of
        self._machines = settings.machines
        self._held_files = settings.held_files
        self._score_channels = settings.score_channels
        self._item_check = ItemCheck()
        self._splits_with_items: set[str] = set()
        self.behaviour: dict[str, BaselineBehaviour] = {}
        # The latest evaluations of each tree on each split.
        self._timings: defaultdict[tuple[str, str], deque[Timed]] = defaultdict(partial(deque, maxlen=TIMINGS_KEPT))
        # By split: the latest score, and the trees that have had it in a row.
        self._repeated: dict[str, tuple[float, set[str]]] = {}
        self.under_way = 0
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
        self.flaky = False
        for tree, split, seed, stored in journal.record.measurements():
            try:
                reading = Reading.from_json(stored)
            except (LookupError, TypeError, ValueError) as error:
                raise journal.record.damaged(f"a measurement is not whole ({error!r})") from None
            self._observe(tree, split, seed, reading)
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
    def slowest(self) -> float:
        """The longest that an evaluation of the baseline or the trunk has taken, on any split."""
        return max(self._of_both_sides(self._seconds).values(), default=0.0)

    def timings(self, commit: str, split: str) -> list[Timed]:
        return list(self._timings[self._git_tree_of(commit), split])

    @property
    def dearest(self) -> dict[str, float]:
        """The most that one evaluation of the final comparison may spend at the task's model server."""
        return {"tokens": 0.0, "usd": 0.0} | self._of_both_sides(self._spends)

    def _of_both_sides(self, costs: dict[str, dict[str, float]]) -> dict[str, float]:
        state = self._journal.state
        return _larger(costs.get(state.baseline_git_tree, {}), costs.get(state.trunk_git_tree, {}))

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
        reading = await self.measure(node, commit, "dev", seed)
        start = self._journal.state.tree[node].start or self._journal.state.trunk
        return await self.held_to_items(node, reading, start, "dev", seed) if commit != start else reading

    async def held_to_items(self, node: str, reading: Reading, reference: str, split: str, seed: int) -> Reading:
        """The reading, or a failure if it leaves out items that `reference` reports on that seed."""
        if reading.failure or split not in self._splits_with_items:
            return reading
        record, tree = self._journal.record, self._git_tree_of(reference)
        stored = record.measurement(tree, split, seed) or record.measurement(tree, split)
        if stored and (stored["items"] or {}).keys() == (reading.items or {}).keys():
            return reading
        expected = await self.measure(node, reference, split, seed, keep_failure=False)
        again = partial(self._unstored, node, reference, split, seed)
        failure = await self._item_check.failure_of(reading, expected, split, again)
        return replace(reading, score=None, items=None, failure=failure) if failure else reading

    async def require_working_trunk(self, node: str) -> None:
        """Before an executor's failure is held against its hypothesis."""
        seed = self._journal.state.attempts[node].seed

        async def look() -> None:
            async with self.turn():
                await self._fails_too(node, self._journal.state.trunk, "dev", seed, CONTROL_SLACK_SECONDS)

        with purpose(f"an evaluation of the trunk for node {node}"):
            await self._machines.on_one_machine(look)

    async def trusted(self, node: str, commit: str, split: str, seed: int) -> Reading:
        """Measure code that is known to work. If it fails, the evaluator is at fault, and no hypothesis."""
        for retry in range(TRIES):
            reading = await self.measure(
                node, commit, split, self.seed(f"{seed}/{retry}") if retry else seed, keep_failure=False
            )
            if not reading.failure:
                return reading
        raise self._broken(commit, reading)

    def _broken(self, commit: str, reading: Reading) -> FailedReadingError:
        what = "baseline" if commit == self._journal.state.baseline else "trunk"
        return FailedReadingError(f"The {what} could not be scored in {TRIES} tries.", reading)

    async def measure(self, node: str, commit: str, split: str, seed: int, *, keep_failure: bool = True) -> Reading:
        if stored := self._journal.record.measurement(self._git_tree_of(commit), split, seed):
            return Reading.from_json(stored)
        with purpose(f"the {split} evaluation of node {node}"):
            return await self._machines.on_one_machine(lambda: self._measure(node, commit, split, seed, keep_failure))

    async def _measure(self, node: str, commit: str, split: str, seed: int, keep_failure: bool) -> Reading:
        """With `keep_failure`, the commit is a candidate: a failure is its own, once the trunk is known to work."""
        key = (self._git_tree_of(commit), split, seed)
        turn = self._machines.shared() if split == "check" else self.turn()
        async with turn, self._measuring.setdefault(key, asyncio.Lock()):
            if stored := self._journal.record.measurement(*key):
                return Reading.from_json(stored)
            reading = await self._charged(node, commit, split, seed)
            if reading.score is not None:
                await self._require_steady_trunk(node, key, reading.score)
            elif reading.failure and keep_failure:
                reading = await self._second_look(node, commit, split, seed, reading)
            elif reading.failure:
                self.flaky = True
            if keep_failure or not reading.failure:
                reading = self._store(node, commit, split, seed, reading)
        return reading

    def _store(self, node: str, commit: str, split: str, seed: int, reading: Reading) -> Reading:
        if split in ("test", "final") and not reading.failure:
            reading = replace(reading, log="", feedback="")
        key = (self._git_tree_of(commit), split, seed)
        self._journal.record.add_measurement(node, *key, reading.to_json())
        self._observe(*key, reading)
        return reading

    async def _second_look(self, node: str, commit: str, split: str, seed: int, failed: Reading) -> Reading:
        """A candidate's failure stands if the trunk works, here and now. If the trunk stays broken, the run stops."""
        state = self._journal.state
        known_good = state.baseline if commit == state.trunk else state.trunk
        patience = CONTROL_FACTOR * failed.wall_seconds + CONTROL_SLACK_SECONDS
        trunk_failed = await self._fails_too(node, known_good, split, seed, patience)
        if trunk_failed or failed.killed:
            return await self._charged(node, commit, split, seed)
        return failed

    async def _fails_too(self, node: str, commit: str, split: str, seed: int, patience: float) -> bool:
        """Whether code that is known to work fails within `patience` seconds. Raises if it does so on every try."""
        timeout = min(patience, self._task.evaluate.timeout)
        for retry in range(TRIES):
            tried = self.seed(f"{seed}/{retry}") if retry else seed
            reading = await self._charged(node, commit, split, tried, timeout)
            if not reading.failure and not self._journal.record.measurement(self._git_tree_of(commit), split, tried):
                self._store(node, commit, split, tried, reading)
            if not reading.failure or (reading.timed_out and timeout < self._task.evaluate.timeout):
                return retry > 0
            self.flaky = True
        raise self._broken(commit, reading)

    async def _require_steady_trunk(self, node: str, key: tuple[str, str, int], score: float) -> None:
        """An evaluator that swallows its errors does not fail. It gives all code the same score, the trunk too."""
        tree, split, seed = key
        state, record = self._journal.state, self._journal.record
        latest, trees = self._repeated.get(split, (score, set()))
        if latest == score and tree in trees:
            return
        trees = trees | {tree} if latest == score else {tree}
        self._repeated[split] = (score, trees)
        # At 2, 4, 8 and so on, since a true plateau looks the same. Code that gained on dev seldom gets 0 elsewhere.
        is_due = len(trees).bit_count() == 1 and (len(trees) > 1 or (score == 0 and split != "dev"))
        if not is_due or score == record.median_score(tree, split):
            return
        usual = record.median_score(state.trunk_git_tree, split)
        if usual is None or abs(score - usual) <= BEYOND_NOISE * (self.gate.noise(split) or 0.0):
            return
        for _ in range(TRIES):
            if (await self._charged(node, state.trunk, split, seed)).score != score:
                return
        for each in trees:
            record.outdate_score(each, split, score)
        raise OutageError(
            f"The {split} command now gives the trunk the same score as all other code, and did not before. "
            "Something that it needs has changed or gone. Put that back, and resume."
        )

    async def trunk_has_moved(self) -> bool:
        """Whether a score that has never varied is no longer what it was, as after a change to outside data."""
        state = self._journal.state
        for split in self._task.evaluate.search_splits:
            usual = self._journal.record.median_score(state.trunk_git_tree, split)
            if usual is not None and self.gate.noise(split) == 0:
                now = (await self._unstored(ROOT, state.trunk, split, self.seed("resumed"))).score
                if now is not None and not same(now, usual):
                    return True
        return False

    async def _unstored(self, node: str, commit: str, split: str, seed: int) -> Reading:
        async def look() -> Reading:
            async with self.turn():
                return await self._charged(node, commit, split, seed)

        return await self._machines.on_one_machine(look)

    async def _charged(self, node: str, commit: str, split: str, seed: int, timeout: float | None = None) -> Reading:
        """One evaluation is one entry on the ledger, which grows with each reply of the model server."""
        journal, started, spent = self._journal, self._journal.record.seconds, Spend()
        entry: tuple[int, Spend] | None = None

        def charge(more: Spend) -> None:
            nonlocal entry
            spent.add(more)
            entry = journal.charge("evaluator", node, spent, replacing=entry), replace(spent)
            if more.requests:
                self._budget_guard.observe("evaluator", more)
            if more.requests and not self.finishing and (limit := journal.state.ledger.short_of(0, 0)):
                raise BudgetSpentError(limit)

        admit = nullcontext if self.finishing else partial(self._budget_guard.admit, "evaluator", node, None)
        behaviour = self.behaviour.get(split)
        self.under_way += 1
        try:
            reading = await self._evaluator.measure(
                commit, split, seed, behaviour, charge, timeout=timeout, admit=admit
            )
        finally:
            self.under_way -= 1
            journal.last_progress = time.monotonic()
            charge(Spend(evaluations=split != "check", evaluation_seconds=journal.record.seconds - started))
        await self._held_files.require_unchanged(now=bool(reading.failure))
        return replace(reading, seconds=spent.evaluation_seconds, tokens=spent.tokens, usd=spent.usd)

    def _observe(self, tree: str, split: str, seed: int, reading: Reading) -> None:
        if reading.failure:
            return
        state = self._journal.state
        if tree == state.baseline_git_tree:
            self.behaviour.setdefault(split, reading.behaviour)
            if reading.behaviour.form:
                self._score_channels.add(reading.behaviour.form.channel)
            if reading.items:
                self._splits_with_items.add(split)
        self._seconds[tree] = _larger(self._seconds.get(tree, {}), {split: reading.seconds})
        if reading.tokens:
            self._spends[tree] = _larger(self._spends.get(tree, {}), {"tokens": reading.tokens, "usd": reading.usd})
        if reading.score is not None and reading.wall_seconds:
            self._timings[tree, split].append(Timed(reading.score, reading.wall_seconds, reading.cpu_seconds))
        if reading.score is not None:
            self.gate.observe(split, tree, seed, Sample(reading.score, reading.items))


def _larger(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
    return {name: max(one.get(name, 0.0), other.get(name, 0.0)) for name in one | other}
