"""The researcher at work for a run: prior work before the first ideas and at a plateau, and notes on novelty."""

import asyncio
import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sapwood.agents.context.briefs import prompt
from sapwood.engine.session import Session
from sapwood.errors import SapwoodError
from sapwood.models.conversation import Conversation
from sapwood.models.errors import NO_MORE_RESULTS, BudgetSpentError
from sapwood.search.budget import Spend
from sapwood.search.tree import ROOT
from sapwood.store import events
from sapwood.text import one_line

if TYPE_CHECKING:
    from sapwood.agents.research.library import Library

logger = logging.getLogger(__name__)

# Reading must leave the budget to the attempts.
BUDGET_SHARE = 0.2
# What a question quotes: the goal, the idea in hand, and the latest hypotheses that were tried.
GOAL_CHARACTERS = 1000
IDEA_CHARACTERS = 600
TRIED_CHARACTERS = 100
TRIED_QUOTED = 8


@dataclass(frozen=True)
class _Topic:
    # "prior", "plateau" or "novelty".
    kind: str
    # The node that it is about.
    node: str
    # What to search for first.
    query: str


class LiteratureSearch:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._library: Library | None = None
        self._closing = ExitStack()
        self._one_at_a_time = asyncio.Lock()
        self._asked = {(finding["kind"], finding["node"]) for finding in session.state.research}

    async def open(self) -> "Library":
        from sapwood.agents.research.library import Library

        if self._library:
            return self._library
        settings = self._session.pool.settings
        state = self._session.state
        library = Library(settings.secrets, self._session.journal.note)
        self._closing.callback(library.close)
        task_folder = settings.repository.root / state.folder
        task_key = f"{task_folder}\0{state.task_file}"
        await library.open(settings.rules.task.research.sources, task_folder, self._may_read, task_key)
        self._library = library
        return library

    def close(self) -> None:
        self._closing.close()

    async def catch_up(self, *, before_ideas: bool) -> None:
        """Answer each question that is due. A source or model that fails costs the answer, and never the run."""
        if not self._session.team.researcher:
            return
        async with self._one_at_a_time:
            for topic in self._topics_due(before_ideas=before_ideas):
                if (topic.kind, topic.node) in self._asked or self._has_spent_its_share():
                    continue
                self._asked.add((topic.kind, topic.node))
                try:
                    await self._research(topic)
                except SapwoodError as error:
                    self._session.journal.note(f"The run goes on without that research. {error}")

    def _topics_due(self, *, before_ideas: bool) -> list[_Topic]:
        state = self._session.state
        task = self._session.task
        topics = []
        if before_ideas:
            topics.append(_Topic("prior", ROOT, task.goal))
            # Once for each trunk: the same sources would give the same answer.
            if state.since_merge >= task.research.plateau:
                topics.append(_Topic("plateau", state.tree.trunk.id, task.goal))
        if task.research.novelty:
            for node in state.merged:
                topics.append(_Topic("novelty", node.id, node.hypothesis))
        return topics

    async def _research(self, topic: _Topic) -> None:
        from sapwood.agents.research.researcher import Inquiry

        session = self._session
        journal = session.journal
        logger.debug("researching %s for node %s", topic.kind, topic.node)
        question = self._question(topic)
        charged_until = journal.record.seconds

        def new_conversation() -> Conversation:
            nonlocal charged_until
            journal.charge("researcher", topic.node, Spend(busy_seconds=journal.record.seconds - charged_until))
            charged_until = journal.record.seconds
            if self._has_spent_its_share():
                raise BudgetSpentError("share")
            return Conversation(session.budget_guard.open("researcher", topic.node))

        assert session.team.researcher
        library = await self.open()
        max_turns = session.task.research.turns
        inquiry = Inquiry(question, topic.query, library, session.team.researcher, new_conversation, max_turns)
        answer = await inquiry.answer(session.deadlines.for_agent())

        # What a stop cut short is asked again after a resume.
        if answer["stop_reason"] == "stopped":
            return
        if inquiry.turns or answer["stop_reason"] == NO_MORE_RESULTS:
            asked = {"kind": topic.kind, "node": topic.node, "after": len(session.tree.finished), "question": question}
            journal.emit(events.Researched({**asked, **answer}))

    def _question(self, topic: _Topic) -> str:
        latest = self._session.tree.finished[-TRIED_QUOTED:]
        return prompt(
            f"research-{topic.kind}",
            goal=one_line(self._session.task.goal, GOAL_CHARACTERS),
            idea=one_line(topic.query, IDEA_CHARACTERS),
            tried="; ".join(one_line(node.hypothesis, TRIED_CHARACTERS) for node in latest),
        )

    def _has_spent_its_share(self) -> bool:
        ledger = self._session.state.ledger
        spent = ledger.by_role.get("researcher", Spend())
        shares = ledger.limits.shares(spent, spent.busy_seconds)
        return max(shares.values()) >= BUDGET_SHARE

    def _may_read(self, real_path: str) -> bool:
        """Of the checkout, it reads what a workspace shows. Outside, all but what is held out."""
        settings = self._session.pool.settings
        layout = settings.layout
        path = Path(real_path)
        if not path.is_relative_to(settings.repository.root):
            held_out = (*layout.hidden_outside, *settings.permissions.deny)
            return not any(path.is_relative_to(top.resolve()) for top in held_out)
        inside = path.relative_to(settings.repository.root)
        is_borrowed = any(each.as_posix() in layout.borrowed for each in (inside, *inside.parents))
        is_in_workspace = is_borrowed or inside.as_posix() in layout.files
        return is_in_workspace and not settings.rules.hidden(inside.as_posix())
