"""Ask the coordinator, and enter into the tree what it may decide and no more."""

import logging
from collections import Counter
from dataclasses import replace

from sapwood.agents.interfaces import CoordinatorReply, CoordinatorRequest, Idea
from sapwood.engine.agent_workspace import SandboxedWorkspace
from sapwood.engine.session import Session
from sapwood.search.budget import Spend
from sapwood.search.novelty import Novelty
from sapwood.search.tree import ROOT, Node
from sapwood.store import events

logger = logging.getLogger(__name__)

# Calls in a row that bring only repeats, before a parent counts as exhausted.
MAX_CALLS_WITHOUT_NEWS = 3
# What the prior of an idea is multiplied by if it is much like an earlier one.
REPEAT_PRIOR = 0.1


class Ideation:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._novelty = Novelty(session.tree)
        # By parent.
        self._calls_without_news: Counter[str] = Counter()

    async def think(
        self,
        *,
        reflect_on: tuple[Node, ...] = (),
        parent: Node | None = None,
        count: int = 0,
        choices: tuple[Node, ...] = (),
    ) -> CoordinatorReply:
        """One call to the coordinator. The parameters are those of `CoordinatorRequest`."""
        session = self._session
        journal = session.journal
        started = journal.record.seconds
        try:
            async with session.deadlines.for_agent(), session.pool.workspace(session.state.trunk) as workspace:
                files = SandboxedWorkspace(session, workspace, session.task.coordinator.timeout, "the coordinator")
                request = CoordinatorRequest(session.tree, files, reflect_on, parent, count, choices)
                reply = await session.team.coordinator.think(request)
        finally:
            journal.charge("coordinator", ROOT, Spend(busy_seconds=journal.record.seconds - started))
        logger.debug("the coordinator gave %d ideas and %d insights", len(reply.ideas), len(reply.insights))

        if reflect_on:
            self._record_insights(reflect_on, reply)
        if session.policy.coordinator_prunes:
            self._prune(reply, goes_on_at=self._where_it_goes_on(reply, parent, choices))
        if parent and parent.id not in session.state.steering.vetoed:
            self._propose(parent, reply.ideas)
        return reply

    def _record_insights(self, reflected_on: tuple[Node, ...], reply: CoordinatorReply) -> None:
        known = self._session.tree.nodes
        insights = {node_id: text for node_id, text in reply.insights.items() if node_id in known}
        self._session.journal.emit(events.Reflected(nodes=[node.id for node in reflected_on], insights=insights))

    def _where_it_goes_on(self, reply: CoordinatorReply, parent: Node | None, choices: tuple[Node, ...]) -> Node:
        root = self._session.tree.root
        if reply.ideas:
            return parent or root
        for node in choices:
            if node.id == reply.choice:
                return node
        return choices[0] if choices else root

    def _prune(self, reply: CoordinatorReply, goes_on_at: Node) -> None:
        """Going on at a node and closing it contradict each other. Going on wins, or thinking need never end."""
        tree = self._session.tree
        spared = {node.id for node in tree.path(goes_on_at)}
        for node_id, reason in reply.prune.items():
            if node_id in tree.nodes and node_id not in spared:
                self._session.journal.emit(events.Pruned(node=node_id, reason=reason))

    def _propose(self, parent: Node, ideas: list[Idea]) -> None:
        journal = self._session.journal
        children_before = len(parent.children)
        for offered in ideas:
            if idea := self._allowing_for_repeats(offered):
                journal.emit(
                    events.Proposed(
                        parent=parent.id,
                        hypothesis=idea.hypothesis,
                        prior=idea.prior,
                        plan=idea.plan,
                        rationale=idea.rationale,
                    )
                )

        if len(parent.children) > children_before:
            self._calls_without_news[parent.id] = 0
        else:
            self._calls_without_news[parent.id] += 1
        if not ideas or self._calls_without_news[parent.id] >= MAX_CALLS_WITHOUT_NEWS:
            journal.emit(events.Exhausted(node=parent.id))

    def _allowing_for_repeats(self, idea: Idea) -> Idea | None:
        """The idea as it enters the tree: unchanged, with a lower prior, or not at all."""
        session = self._session
        trunk = session.state.trunk
        repeated = self._novelty.repeat_of(idea.hypothesis, trunk)
        # A user's own program may mean to repeat itself, so its ideas are all kept.
        if repeated and session.team.combines_steps:
            logger.debug("an idea is dropped, as it repeats node %s", repeated.id)
            return None
        if session.task.search.policy != "auto":
            return idea
        similar = repeated or self._novelty.near_repeat_of(idea.hypothesis, trunk)
        if not similar:
            return idea
        rationale = f"{idea.rationale} Put back, as it is much like {similar.id}.".strip()
        return replace(idea, prior=idea.prior * REPEAT_PRIOR, rationale=rationale)
