"""Ask the coordinator, and enter into the tree what it may decide and no more."""

from collections import Counter
from dataclasses import replace

from sapwood.agents.interfaces import CoordinatorReply, CoordinatorRequest, Idea
from sapwood.engine.agent_workspace import SandboxedWorkspace
from sapwood.engine.session import Session
from sapwood.search.budget import Spend
from sapwood.search.novelty import Novelty
from sapwood.search.tree import ROOT, Node
from sapwood.store import events

# Calls in a row that bring only repeats, before a parent counts as exhausted.
DRY_CALLS = 3
REPEAT_PRIOR = 0.1


class Ideation:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._novelty = Novelty(session.tree)
        self._dry: Counter[str] = Counter()

    async def think(
        self,
        *,
        reflect_on: tuple[Node, ...] = (),
        parent: Node | None = None,
        count: int = 0,
        choices: tuple[Node, ...] = (),
    ) -> CoordinatorReply:
        session, journal = self._session, self._session.journal
        started = journal.record.seconds
        try:
            async with (
                session.agents_time(),
                session.pool.workspace(session.state.trunk) as workspace,
            ):
                desk = SandboxedWorkspace(session, workspace, session.task.coordinator.timeout, "the coordinator")
                agenda = CoordinatorRequest(session.tree, desk, reflect_on, parent, count, choices)
                thoughts = await session.team.coordinator.think(agenda)
        finally:
            journal.charge("coordinator", ROOT, Spend(busy_seconds=journal.record.seconds - started))
        known = session.tree.nodes
        if reflect_on:
            insights = {node: text for node, text in thoughts.insights.items() if node in known}
            journal.emit(events.Reflected(nodes=[node.id for node in reflect_on], insights=insights))
        if session.policy.coordinator_prunes:
            # Going on at a node and closing it contradict each other. Going on wins, or thinking need never end.
            chosen = next((node for node in choices if node.id == thoughts.choice), choices[0] if choices else None)
            goes_on = (parent if thoughts.ideas else chosen) or session.tree.root
            spared = {node.id for node in session.tree.path(goes_on)}
            for node, reason in thoughts.prune.items():
                if node in known and node not in spared:
                    journal.emit(events.Pruned(node=node, reason=reason))
        if parent and parent.id not in session.state.steering.vetoed:
            self._propose(parent, thoughts.ideas)
        return thoughts

    def _propose(self, parent: Node, ideas: list[Idea]) -> None:
        session, trunk, before = self._session, self._session.state.trunk, len(parent.children)
        for idea in ideas:
            repeat = self._novelty.repeat_of(idea.hypothesis, trunk)
            # A user's own program may mean to repeat itself, so its ideas are all kept.
            if repeat and session.team.combines_steps:
                continue
            if session.task.search.policy == "auto" and (
                twin := repeat or self._novelty.near_repeat_of(idea.hypothesis, trunk)
            ):
                rationale = f"{idea.rationale} Put back, as it is much like {twin.id}.".strip()
                idea = replace(idea, prior=idea.prior * REPEAT_PRIOR, rationale=rationale)
            session.journal.emit(
                events.Proposed(
                    parent=parent.id,
                    hypothesis=idea.hypothesis,
                    prior=idea.prior,
                    plan=idea.plan,
                    rationale=idea.rationale,
                )
            )
        self._dry[parent.id] = 0 if len(parent.children) > before else self._dry[parent.id] + 1
        if not ideas or self._dry[parent.id] >= DRY_CALLS:
            session.journal.emit(events.Exhausted(node=parent.id))
