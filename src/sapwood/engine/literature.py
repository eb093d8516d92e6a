"""The researcher at work for a run: prior work before the first ideas and at a plateau, and notes on novelty."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from sapwood.agents.context.briefs import prompt
from sapwood.engine.session import Session
from sapwood.errors import SapwoodError
from sapwood.models.conversation import Conversation
from sapwood.models.errors import BudgetSpentError
from sapwood.search.budget import Spend
from sapwood.search.tree import ROOT
from sapwood.store import events
from sapwood.text import one_line

if TYPE_CHECKING:
    from sapwood.agents.research.library import Library

# Reading must leave the budget to the attempts.
BUDGET_SHARE = 0.2


class LiteratureSearch:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._library: Library | None = None
        self._closing = ExitStack()
        self._one_at_a_time = asyncio.Lock()
        self._tried = {(each["kind"], each["node"]) for each in session.state.research}

    async def open(self) -> "Library":
        from sapwood.agents.research.library import Library

        settings, state = self._session.pool.settings, self._session.state
        if not self._library:
            library, here = (
                Library(settings.secrets, self._session.journal.note),
                settings.repository.root / state.folder,
            )
            self._closing.callback(library.close)
            await library.open(settings.rules.task.research.sources, here, self._visible, f"{here}\0{state.task_file}")
            self._library = library
        return self._library

    def close(self) -> None:
        self._closing.close()

    async def catch_up(self, *, before_ideas: bool) -> None:
        """Answer each question that is due. A source or model that fails costs the answer, and never the run."""
        if not self._session.team.researcher:
            return
        async with self._one_at_a_time:
            for kind, node, query in list(self._due(before_ideas)):
                if (kind, node) not in self._tried and not self._over_share():
                    self._tried.add((kind, node))
                    try:
                        await self._consult(kind, node, query)
                    except SapwoodError as error:
                        self._session.journal.note(f"The run goes on without that research. {error}")

    def _due(self, before_ideas: bool) -> Iterator[tuple[str, str, str]]:
        """Each question's kind, the node that it is about, and what to search for first."""
        state, task = self._session.state, self._session.task
        if before_ideas:
            yield "prior", ROOT, task.goal
            # Once for each trunk: the same sources would give the same answer.
            if state.since_merge >= task.research.plateau:
                yield "plateau", state.tree.trunk.id, task.goal
        for node in state.merged if task.research.novelty else ():
            yield "novelty", node.id, node.hypothesis

    async def _consult(self, kind: str, node: str, query: str) -> None:
        from sapwood.agents.research.researcher import Inquiry

        session, journal, tree = self._session, self._session.journal, self._session.tree
        tried = "; ".join(one_line(each.hypothesis, 100) for each in tree.finished[-8:])
        question = prompt(
            f"research-{kind}", goal=one_line(session.task.goal, 1000), idea=one_line(query, 600), tried=tried
        )

        charged_to = journal.record.seconds

        def converse() -> Conversation:
            nonlocal charged_to
            journal.charge("researcher", node, Spend(busy_seconds=journal.record.seconds - charged_to))
            charged_to = journal.record.seconds
            if self._over_share():
                raise BudgetSpentError("share")
            return Conversation(session.budget_guard.open("researcher", node))

        assert session.team.researcher
        turns = session.task.research.turns
        inquiry = Inquiry(question, query, await self.open(), session.team.researcher, converse, turns)
        found = await inquiry.answer(session.agents_time())
        # What a stop cut short is asked again after a resume.
        if found["stop_reason"] != "stopped" and (inquiry.turns or found["stop_reason"] == "no more results"):
            asked = {"kind": kind, "node": node, "after": len(tree.finished), "question": question}
            journal.emit(events.Researched({**asked, **found}))

    def _over_share(self) -> bool:
        ledger = self._session.state.ledger
        spent = ledger.by_role.get("researcher", Spend())
        return max(ledger.limits.shares(spent, spent.busy_seconds).values()) >= BUDGET_SHARE

    def _visible(self, real_path: str) -> bool:
        """Of the checkout, it reads what a workspace shows. Outside, all but what is held out."""
        settings, path = self._session.pool.settings, Path(real_path)
        if not path.is_relative_to(settings.repository.root):
            return not any(
                path.is_relative_to(top.resolve())
                for top in (*settings.layout.hidden_outside, *settings.permissions.deny)
            )
        inside = path.relative_to(settings.repository.root)
        lent = any(each.as_posix() in settings.layout.borrowed for each in (inside, *inside.parents))
        return (lent or inside.as_posix() in settings.layout.files) and not settings.rules.hidden(inside.as_posix())
