"""The parts of a live run, and its deadlines."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property

from sapwood.agents.skills.skill_set import SkillSet
from sapwood.agents.team import Team
from sapwood.engine.budget_guard import BudgetGuard
from sapwood.engine.journal import Journal
from sapwood.engine.scorer import Scorer
from sapwood.execution.compute.machines import Machines
from sapwood.execution.git import Repository
from sapwood.execution.threads import in_thread
from sapwood.execution.workspace.pool import Pool
from sapwood.models.errors import BudgetSpentError
from sapwood.search.policies import make_policy
from sapwood.search.policy import Policy
from sapwood.search.tree import Node, Tree
from sapwood.store import events
from sapwood.store.run_kind import RunKind
from sapwood.store.state import RunState
from sapwood.task.schema import Task
from sapwood.text import one_line

# A typical trial, and the most of a time budget that is kept back for it and for the final measurement.
TRIAL_LOOKS = 6
TRIAL_SHARE, FINAL_SHARE = 0.2, 0.4


def build_policy(task: Task, tree: Tree) -> Policy:
    search = task.search
    rng = random.Random(f"{search.seed}/{len(tree.finished)}")
    return make_policy(search.policy, tree, rng, alpha=search.alpha, max_depth=None if search.tree else 1)


@dataclass(frozen=True)
class Session:
    task: Task
    journal: Journal
    pool: Pool
    machines: Machines
    scorer: Scorer
    budget_guard: BudgetGuard
    team: Team
    skills: SkillSet
    # The executor's latest failures, for as long as they are all alike.
    breakdowns: list[str] = field(default_factory=list)
    _deadlines: set[asyncio.Timeout] = field(default_factory=set)

    @cached_property
    def policy(self) -> Policy:
        """Built on first use, which is once the baseline has its score and before any attempt."""
        policy = build_policy(self.task, self.tree)
        for node in self.tree.finished:
            policy.tell(node)
        return policy

    @property
    def state(self) -> RunState:
        return self.journal.state

    @property
    def tree(self) -> Tree:
        return self.journal.state.tree

    @property
    def repository(self) -> Repository:
        return self.pool.settings.repository

    def seconds_left(self) -> float | None:
        limit = self.state.ledger.limits.time
        return None if limit is None else limit - self.journal.record.seconds

    def seconds_to_gate(self) -> float | None:
        """Until all work stops, so that the final measurement still fits."""
        split = self.task.evaluate.report_split
        return self._keeping(self.seconds_left(), self.scorer.gate.final_looks(split), split, FINAL_SHARE)

    def seconds_to_work(self) -> float | None:
        """Until agents stop, so that what they have done can still be scored and gated."""
        return self._keeping(self.seconds_to_gate(), TRIAL_LOOKS, self.task.evaluate.gate_split, TRIAL_SHARE)

    @asynccontextmanager
    async def agents_time(self) -> AsyncIterator[None]:
        """Cut an agent short, with `BudgetSpentError`, when time is up or the user stops the run."""
        try:
            async with asyncio.timeout(None) as deadline:
                self._deadlines.add(deadline)
                self.move_deadlines()
                yield
        except TimeoutError:
            raise BudgetSpentError("stopped" if self.state.steering.stopping else "time") from None
        finally:
            self._deadlines.discard(deadline)

    def move_deadlines(self) -> None:
        left = 0 if self.state.steering.stopping else self.seconds_to_work()
        for deadline in self._deadlines:
            if left is not None and not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + left)

    async def commit(self, tree: str, parent: str, node: Node) -> str:
        message = f"{one_line(node.hypothesis, 72)}\n\n{one_line(node.hypothesis, 2000)}\n\nSapwood-Node: {node.id}"
        return await in_thread(lambda: self.repository.commit(tree, parent, message, keep_under=self.state.id))

    async def on_trunk(self, node: Node) -> str | None:
        """The trunk with this node's change grafted onto it, or None on a conflict."""
        assert node.commit
        repository, trunk, change = self.repository, self.state.trunk, node.commit
        fork = trunk if node.start == trunk else await in_thread(lambda: repository.merge_base(trunk, change))
        if fork == trunk:
            return change
        tree = await in_thread(lambda: repository.graft(fork, change, trunk))
        return tree and (trunk if tree == repository.git_tree_of(trunk) else await self.commit(tree, trunk, node))

    async def move_branch(self) -> None:
        """Point the branch at the trunk. One that the user has checked out or added to is theirs now."""
        state, repository = self.state, self.repository
        self.journal.record.commit()
        if state.kind is RunKind.BATCH:
            await in_thread(lambda: repository.point(f"refs/{state.branch}", state.trunk))
            return

        # Git can't have both a branch `sapwood` and one under `sapwood/`.
        if state.trunk == state.baseline and "/" in state.branch and repository.resolve("refs/heads/sapwood"):
            self.journal.emit(events.Rebranched(branch=state.branch.replace("/", "-")))

        def move(branch: str, trunk: str) -> bool:
            now = repository.resolve(f"refs/heads/{branch}")
            ours = now == state.baseline or any(now == node.commit for node in reversed(state.merged))
            if now not in (None, trunk) and (not ours or repository.checked_out(branch)):
                return False
            repository.point(f"refs/heads/{branch}", trunk)
            return True

        while not await in_thread(lambda: move(state.branch, state.trunk)):
            self.journal.emit(events.Rebranched(branch=f"{state.branch}-next"))

    def _keeping(self, left: float | None, looks: int, split: str, share: float) -> float | None:
        if left is None or (limit := self.state.ledger.limits.time) is None:
            return None
        return left - min(1.2 * looks * self.scorer.seconds(split) + 0.3, share * limit)
