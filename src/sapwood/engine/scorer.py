"""Every score of a run comes from here: measured once, tried again if a failure may be chance, and stored."""

import asyncio
import hashlib
import textwrap
from collections import defaultdict, deque
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from weakref import WeakValueDictionary

from sapwood.engine.budget_guard import BudgetGuard
from sapwood.engine.costs import Costs
from sapwood.engine.evaluations import Evaluations
from sapwood.engine.gate_goal import goal_of, is_timed
from sapwood.engine.item_check import ItemCheck
from sapwood.engine.journal import Journal
from sapwood.engine.steady_trunk import SteadyTrunkCheck
from sapwood.errors import OutageError, UsageError
from sapwood.execution.compute.machine_lock import purpose
from sapwood.execution.evaluation.evaluator import Evaluator
from sapwood.execution.evaluation.reading import Reading
from sapwood.execution.workspace.settings import WorkspaceSettings
from sapwood.failure import Cause
from sapwood.search.gate.gate import Gate
from sapwood.search.gate.price import Price
from sapwood.search.gate.schedule import DEV_SEED_ATTEMPTS, TRIES
from sapwood.search.gate.stats import same
from sapwood.search.gate.trial import STEPS_REMEMBERED
from sapwood.search.timing import Timed
from sapwood.search.tree import ROOT, Node
from sapwood.store import events
from sapwood.text import clip

TIMINGS_KEPT = 6
ITEM_SETS_KEPT = 8
LOG_CHARACTERS = 2000
# What broke a candidate would break the trunk about as soon, so the trunk need not run to its end.
CONTROL_FACTOR = 2
CONTROL_SLACK_SECONDS = 10.0
# A broken connection or a lost GPU shows as one of these.
MAY_BE_CHANCE = (Cause.CRASHED, Cause.NO_VALUE)
TRIES_WHEN_FLAKY = 7
SCORES_TO_SEEM_RELIABLE = 20
LONG_WAIT_SECONDS = 60


class FailedReadingError(OutageError):
    def __init__(self, what: str, reading: Reading) -> None:
        assert reading.failure
        self.failure = reading.failure
        self.log = reading.log
        log = textwrap.indent(clip(reading.log, LOG_CHARACTERS), "  | ")
        screened = f"{what} {self.failure.screened}".strip() if self.failure.is_held_out else None
        super().__init__(f"{what} {self.failure}\n{log}".strip(), screened=screened)


class Scorer:
    """`sitting`, where a method takes one, names a stretch of measurements on one machine. It defaults to the node."""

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
        self._git_tree_of = settings.repository.git_tree_of
        self._machines = settings.machines
        self._score_channels = settings.score_channels
        self._stored_items = lru_cache(ITEM_SETS_KEPT)(self._read_items)
        self.gate = Gate(goal_of(task), self._items)
        self.costs = Costs(task, journal, self.gate)
        self.evaluations = Evaluations(journal, evaluator, budget_guard, self.costs, settings.held_files)
        self.behaviour = self.evaluations.behaviour
        self._item_check = ItemCheck()
        self._steady_trunk = SteadyTrunkCheck(journal, self.evaluations)
        self._splits_with_items: set[str] = set()
        # The latest evaluations of each git tree on each split.
        self._timings: defaultdict[tuple[str, str], deque[Timed]] = defaultdict(partial(deque, maxlen=TIMINGS_KEPT))
        self._measuring: WeakValueDictionary[tuple[str, str, int], asyncio.Lock] = WeakValueDictionary()
        # The standard deviation of one dev score, as of the latest judgement.
        self.noise = 0.0
        self._recall()

    def update_noise(self) -> None:
        state = self._journal.state
        self.noise = self.gate.seen_noise("dev", state.trunk_git_tree).sd
        looks = self.costs.final_looks()
        state.ledger.final = {name: looks * cost for name, cost in self.costs.at_server.items()}

    @property
    def timed(self) -> bool:
        return is_timed(self._task, varies=bool(self.noise))

    def turn(self) -> AbstractAsyncContextManager[None]:
        return self._machines.alone() if self.timed else self._machines.shared()

    def price(self) -> Price:
        return self.costs.price(blocks_workers=self.timed)

    def timings(self, commit: str, split: str) -> list[Timed]:
        return list(self._timings[self._git_tree_of(commit), split])

    def seed(self, label: str) -> int:
        digest = hashlib.blake2b(f"{self._task.search.seed}/{label}".encode(), digest_size=4).digest()
        return int.from_bytes(digest) >> 1

    def new_seed(self, split: str, *commits: str) -> int:
        """One that none of these commits has had. It follows from the record, so a resume draws the same."""
        history = self.gate.history
        used: set[int] = set()
        for commit in commits:
            used |= history.seeds_used(self._git_tree_of(commit), split)
        number = history.count
        while (seed := self.seed(f"look/{split}/{number}")) in used:
            number += 1
        return seed

    def dev_seed(self) -> int:
        """Attempts share a seed, so their scores compare. Moving it on ends any luck, and costs a look at the trunk."""
        state = self._journal.state
        era = (len(state.merged), state.since_merge // DEV_SEED_ATTEMPTS)
        if self.noise and any(era) and self.price().is_cheap:
            return self.seed(f"dev/{era}")
        scored = self.gate.history.of(state.trunk_git_tree, "dev")
        return scored[0].seed if scored else self.seed("baseline/dev/0")

    def link(self, node: Node, git_tree: str, parent: str) -> None:
        """Tell the gate that this node has made the git tree from the commit `parent`."""
        versions = {each.commit for each in node.rounds if each.dev is not None}
        is_own_round = bool(node.commit) and self._git_tree_of(node.commit or "") == git_tree
        self.gate.history.link(git_tree, self._git_tree_of(parent), len(versions) if is_own_round else 1)

    async def dev(self, node: str, commit: str, seed: int) -> Reading:
        """A candidate's dev reading, or the failure of its check."""
        if self._task.evaluate.check:
            checked = await self.candidate(node, commit, "check", self.seed("check"))
            if checked.failure:
                return checked
        reading = await self.candidate(node, commit, "dev", seed)
        state = self._journal.state
        start = state.tree[node].start or state.trunk
        if commit == start:
            return reading
        return await self.held_to_items(node, reading, start, "dev")

    async def candidate(self, node: str, commit: str, split: str, seed: int, sitting: str = "") -> Reading:
        """Measure code that may be broken. A failure is its own, once the trunk is known to work."""
        return await self._score(node, commit, split, seed, sitting or node, is_trusted=False)

    async def trusted(self, node: str, commit: str, split: str, seed: int, sitting: str = "") -> Reading:
        """Measure code that is known to work. If it keeps failing, the evaluator is at fault, and no hypothesis."""
        reading = await self._score(node, commit, split, seed, sitting or node, is_trusted=True)
        if reading.failure:
            raise self._broken(commit, reading)
        return reading

    async def baseline(self, split: str, seed: int) -> Reading:
        """Measure the baseline for the first time. A failure is not stored, since the user will mend it."""
        return await self._score(ROOT, self._journal.state.baseline, split, seed, ROOT, is_trusted=True)

    async def held_to_items(self, node: str, reading: Reading, reference: str, split: str) -> Reading:
        """The reading, or a failure if it leaves out items that `reference` reports on that seed."""
        if reading.failure or split not in self._splits_with_items:
            return reading
        record = self._journal.record
        git_tree = self._git_tree_of(reference)
        stored = record.measurement(git_tree, split, reading.seed) or record.measurement(git_tree, split)
        if stored and (stored["items"] or {}).keys() == (reading.items or {}).keys():
            return reading
        expected = await self.trusted(node, reference, split, reading.seed)
        # If the reference failed there by chance, its items are another seed's, and only their number compares.
        if expected.seed != reading.seed and len(reading.items or ()) >= len(expected.items or ()):
            return reading
        again = partial(self._unstored, node, reference, split, reading.seed)
        failure = await self._item_check.failure_of(reading, expected, split, again)
        return replace(reading, score=None, items=None, failure=failure) if failure else reading

    async def require_working_trunk(self, node: str) -> None:
        """Before an executor's failure is held against its hypothesis."""
        state = self._journal.state

        async def look() -> None:
            async with self.turn():
                await self._fails_too(node, state.trunk, "dev", state.attempts[node].seed, CONTROL_SLACK_SECONDS)

        if self.costs.spare_evaluations() >= 1:
            with purpose(f"an evaluation of the trunk for node {node}"):
                await self._machines.on_one_machine(look)

    async def trunk_has_moved(self) -> bool:
        """Whether a score that has never varied is no longer what it was, as after a change to outside data."""
        state = self._journal.state
        for split in self._task.evaluate.search_splits:
            usual = self._journal.record.median_score(state.trunk_git_tree, split)
            noise = self.gate.seen_noise(split, state.trunk_git_tree)
            if usual is None or noise.sd or not noise.df:
                continue
            reading = await self._unstored(ROOT, state.trunk, split, self.seed("resumed"))
            if reading.score is not None and not same(reading.score, usual):
                return True
        return False

    def _most_tries(self) -> int:
        """Where one evaluation in ten fails, four in a row will in the course of a long run."""
        return TRIES_WHEN_FLAKY if self._journal.state.flaky_splits else TRIES

    def _seeds_to_try(self, seed: int) -> list[int]:
        """A failure may follow from the seed, so each try has its own."""
        return [seed, *(self.seed(f"{seed}/{retry}") for retry in range(1, self._most_tries()))]

    def _stored(self, git_tree: str, split: str, seeds: list[int]) -> Reading | None:
        # Only a git tree that has failed by chance has a score on a later seed.
        for seed in seeds if self._journal.state.chance_failures[git_tree] else seeds[:1]:
            if stored := self._journal.record.measurement(git_tree, split, seed):
                if seed != seeds[0]:
                    self.gate.history.add_failure(split, git_tree, seeds[0])
                return replace(Reading.from_json(stored), seed=seed)
        return None

    async def _score(self, node: str, commit: str, split: str, seed: int, sitting: str, *, is_trusted: bool) -> Reading:
        git_tree = self._git_tree_of(commit)
        seeds = self._seeds_to_try(seed)

        async def measure() -> Reading:
            turn = self._machines.shared() if split == "check" else self.turn()
            async with turn, self._measuring.setdefault((git_tree, split, seed), asyncio.Lock()):
                if stored := self._stored(git_tree, split, seeds):
                    return stored
                reading = await self._try(node, commit, split, seeds, is_trusted=is_trusted)
                if reading.failure and is_trusted:
                    return reading
                return self._store(node, git_tree, split, replace(reading, sitting=sitting))

        if stored := self._stored(git_tree, split, seeds):
            return stored
        with purpose(f"the {split} evaluation of node {node}"):
            return await self._machines.on_one_machine(measure)

    async def _try(self, node: str, commit: str, split: str, seeds: list[int], *, is_trusted: bool) -> Reading:
        """The first score or, under the first seed, the last failure."""
        git_tree = self._git_tree_of(commit)
        has_asked_trunk = is_trusted
        tries = 0
        while True:
            reading = await self.evaluations.run(node, commit, split, seeds[tries])
            tries += 1
            if not reading.failure:
                break
            deserved = self._tries_deserved(git_tree, split, reading, is_trusted=is_trusted)
            if tries >= deserved and not has_asked_trunk:
                has_asked_trunk = True
                if await self._trunk_fails_too(node, commit, split, seeds[0], reading):
                    deserved = tries + 1
            if tries >= min(deserved, len(seeds)):
                return replace(reading, seed=seeds[0])
        if tries > 1:
            self._journal.emit(events.FailedByChance(git_tree, split, failures=tries - 1))
            self.gate.history.add_failure(split, git_tree, seeds[0])
        if reading.score is not None:
            noise = self.gate.seen_noise(split, self._journal.state.trunk_git_tree).sd
            await self._steady_trunk.require(node, git_tree, split, reading.seed, reading.score, noise)
        return reading

    def _tries_deserved(self, git_tree: str, split: str, failed: Reading, *, is_trusted: bool) -> int:
        """How many in all, before a failure stands."""
        assert failed.failure
        flaky_splits = self._journal.state.flaky_splits
        has_worked = bool(self.gate.history.of(git_tree, "dev"))
        may_be_chance = failed.failure.cause in MAY_BE_CHANCE
        if is_trusted and has_worked:
            return self._most_tries()
        if is_trusted and may_be_chance:
            # The baseline's first failure is most often a mistake in the task, which the user is waiting to hear of.
            return 2 if failed.seconds > LONG_WAIT_SECONDS else TRIES
        if failed.killed:
            return 2
        if not may_be_chance:
            return 1
        if split == "check":
            # A check that passes only now and then has found a fault, unless it does so on the trunk too.
            return TRIES if split in flaky_splits else 1
        if has_worked:
            return self._most_tries()
        if flaky_splits:
            return TRIES
        if not self.price().is_cheap:
            return 1
        return 3 if self.gate.history.count < SCORES_TO_SEEM_RELIABLE else 2

    async def _trunk_fails_too(self, node: str, commit: str, split: str, seed: int, failed: Reading) -> bool:
        state = self._journal.state
        known_good = state.baseline if commit == state.trunk else state.trunk
        patience = CONTROL_FACTOR * failed.wall_seconds + CONTROL_SLACK_SECONDS
        return await self._fails_too(node, known_good, split, seed, patience)

    async def _fails_too(self, node: str, commit: str, split: str, seed: int, patience: float) -> bool:
        """Whether code that is known to work fails within `patience` seconds. Raises if it does so on every try."""
        git_tree = self._git_tree_of(commit)
        timeout = min(patience, self._task.evaluate.timeout)
        for failures, each in enumerate(self._seeds_to_try(seed)):
            reading = await self.evaluations.run(node, commit, split, each, timeout)
            if not reading.failure and not self._journal.record.measurement(git_tree, split, each):
                self._store(node, git_tree, split, replace(reading, sitting=node))
            was_cut_short = reading.timed_out and timeout < self._task.evaluate.timeout
            if not reading.failure or was_cut_short:
                if failures:
                    self._journal.emit(events.FailedByChance(git_tree, split, failures))
                return failures > 0
        raise self._broken(commit, reading)

    def _broken(self, commit: str, reading: Reading) -> FailedReadingError:
        what = "baseline" if commit == self._journal.state.baseline else "trunk"
        return FailedReadingError(f"The {what} could not be scored in {self._most_tries()} tries.", reading)

    async def _unstored(self, node: str, commit: str, split: str, seed: int) -> Reading:
        async def look() -> Reading:
            async with self.turn():
                return await self.evaluations.run(node, commit, split, seed)

        return await self._machines.on_one_machine(look)

    def _store(self, node: str, git_tree: str, split: str, reading: Reading) -> Reading:
        if split in ("test", "final") and not reading.failure:
            reading = replace(reading, log="", feedback="")
        self._journal.record.add_measurement(node, git_tree, split, reading.seed, reading.to_json())
        self._observe(git_tree, split, reading)
        return reading

    def _recall(self) -> None:
        record = self._journal.record
        for git_tree, split, seed, stored in record.measurements():
            try:
                reading = Reading.from_json(stored)
            except (LookupError, TypeError, ValueError) as error:
                raise record.damaged(f"a measurement is not whole ({error!r})") from None
            self._observe(git_tree, split, replace(reading, seed=seed))
        state = self._journal.state
        recent = {
            *islice(reversed(state.attempts), STEPS_REMEMBERED),
            *(node.id for node in state.merged[-STEPS_REMEMBERED:]),
        }
        for node_id in state.attempts:
            if node_id in recent and (change := state.change_of(state.tree[node_id])):
                self.link(state.tree[node_id], self._git_tree_of(change[1]), change[0])
        self.update_noise()

    def _observe(self, git_tree: str, split: str, reading: Reading) -> None:
        if reading.failure:
            return
        if git_tree == self._journal.state.baseline_git_tree:
            self.behaviour.setdefault(split, reading.behaviour)
            if reading.behaviour.form:
                self._score_channels.add(reading.behaviour.form.channel)
            if reading.items:
                self._splits_with_items.add(split)
        self.costs.observe(git_tree, split, reading)
        if reading.score is None:
            return
        if reading.wall_seconds:
            self._timings[git_tree, split].append(Timed(reading.score, reading.wall_seconds, reading.cpu_seconds))
        self.gate.observe(split, git_tree, reading.seed, reading.score, reading.sitting)

    def _items(self, git_tree: str, split: str, seed: int) -> dict[str, float] | None:
        return self._stored_items(git_tree, split, seed) if split in self._splits_with_items else None

    def _read_items(self, git_tree: str, split: str, seed: int) -> dict[str, float] | None:
        stored = self._journal.record.measurement(git_tree, split, seed)
        items: dict[str, float] | None = stored["items"] if stored else None
        return items
