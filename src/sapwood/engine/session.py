"""The parts of a live run, which every step of the loop is given."""

import random
from dataclasses import dataclass, field
from functools import cached_property

from sapwood.agents.skills.skill_set import SkillSet
from sapwood.agents.team import Team
from sapwood.engine.budget_guard import BudgetGuard
from sapwood.engine.deadlines import Deadlines
from sapwood.engine.journal import Journal
from sapwood.engine.scorer import Scorer
from sapwood.execution.compute.machines import Machines
from sapwood.execution.git import Repository
from sapwood.execution.workspace.pool import Pool
from sapwood.search.policies import make_policy
from sapwood.search.policy import Policy
from sapwood.search.tree import Tree
from sapwood.store.state import RunState
from sapwood.task.schema import Task


def build_policy(task: Task, tree: Tree) -> Policy:
    search = task.search
    rng = random.Random(f"{search.seed}/{len(tree.finished)}")
    max_depth = None if search.tree else 1
    return make_policy(search.policy, tree, rng, alpha=search.alpha, max_depth=max_depth)


@dataclass(frozen=True)
class Session:
    task: Task
    journal: Journal
    pool: Pool
    machines: Machines
    scorer: Scorer
    budget_guard: BudgetGuard
    deadlines: Deadlines
    team: Team
    skills: SkillSet
    # The executor's latest failures, for as long as they are all alike.
    breakdowns: list[str] = field(default_factory=list)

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
