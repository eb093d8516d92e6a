"""The two loops. The inner one searches, reads and drafts. The outer one accepts, sends back or starts again."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from typing import Any

from sapwood.agents.research.guided import Guided
from sapwood.agents.research.library import Library
from sapwood.agents.research.page import OpenPage
from sapwood.agents.research.passages import Passage, SourceError, find_quote
from sapwood.agents.research.turns import AnswerDraft, ModelLed, ResearchStep
from sapwood.errors import OutageError
from sapwood.models.client import Client, NoToolsError
from sapwood.models.conversation import Conversation
from sapwood.models.errors import BudgetSpentError
from sapwood.models.structured import UnusableReplyError
from sapwood.text import one_line

MAX_EVIDENCE, NOTE_CHARACTERS = 8, 1500
INNER_TURNS = 8
CONFIDENT = 0.5


class Inquiry:
    """One question. Each turn is a fresh request, so its size does not grow with the turns before it."""

    def __init__(
        self,
        question: str,
        subject: str,
        library: Library,
        client: Client,
        converse: Callable[[], Conversation],
        max_turns: int,
    ) -> None:
        """`subject` is what to search for first."""
        self.turns = 0
        self._subject, self._client, self._max_turns = subject, client, max_turns
        self._reading = OpenPage(library)
        self._led = ModelLed(question, self._reading, client, converse)
        self._guided = Guided(question, self._reading, client, converse, subject)
        self._draft = self._best = AnswerDraft()

    async def answer(self, deadline: AbstractAsyncContextManager[object]) -> dict[str, Any]:
        """The accepted answer or, if the budget ends first, the best so far."""
        try:
            async with deadline:
                await self._pursue()
            stop_reason = "accepted"
        except (BudgetSpentError, TimeoutError) as spent:
            stop_reason = str(spent) or "time"
        except UnusableReplyError:
            stop_reason = "unusable replies"
        except OutageError as outage:
            if not self._best.evidence:
                raise
            self._client.usage_log.note(str(outage))
            stop_reason = "error"
        best = self._best
        return {
            "answer": best.answer,
            "confidence": best.confidence if best.evidence else 0.0,
            "accepted": stop_reason == "accepted",
            "evidence": [{"source": each.source, "quote": each.text} for each in best.evidence],
            "turns": self.turns,
            "stop_reason": stop_reason,
        }

    async def _pursue(self) -> None:
        """The outer loop. It ends on acceptance, or by raising `BudgetSpentError`."""
        try:
            await self._reading.search(self._subject, self._mind.page_size)
        except SourceError as error:
            raise OutageError(f"No source can be searched: {error}") from None
        while True:
            await self._investigate()
            if await self._judge():
                return

    async def _judge(self) -> bool:
        """Whether the draft is accepted. If not, this sets up the next round."""
        # A guided model's verdict is code's: it costs no turn, and its doubt is already in the confidence.
        by_model, draft = self._mind is self._led, self._draft
        if by_model:
            self._check_turns()
        verdict = await self._mind.verdict(draft)
        self.turns += by_model
        decision, advice = verdict.verdict, one_line(verdict.check, 500)
        if decision == "accept" and (lack := _lack(draft)):
            decision, advice = "revise", f"{draft.advice}\n{lack}".strip()
        if decision == "accept":
            self._best = draft
        elif decision == "restart":
            self._draft = AnswerDraft(advice=advice)
            if by_model:
                self._best = replace(self._best, confidence=0)
                self._reading.forget_pages()
        else:
            kept = draft.evidence if verdict.quotes is None else tuple(self._checked(verdict.quotes)[0])
            self._draft = replace(
                draft, advice=advice, evidence=kept, notes=one_line(verdict.keep, NOTE_CHARACTERS) or draft.notes
            )
            if by_model and verdict.verdict == "revise" and self._best.answer == draft.answer:
                self._best = replace(self._draft, confidence=draft.confidence / 2)
        self._tell(decision)
        if decision != "accept" and verdict.query.strip():
            await self._act(ResearchStep(action="search", query=verdict.query))
        return decision == "accept"

    async def _investigate(self) -> None:
        """The inner loop. It leaves the budget's last turn for a verdict, if there is something to accept."""
        for left in reversed(range(INNER_TURNS)):
            self._check_turns()
            step = await self._step()
            self.turns += 1
            self._take_in(step)
            last_chance = self.turns == self._max_turns - 1 and not _lack(self._draft)
            if step.action == "finish" or last_chance or not left:
                return
            self._tell(f"{step.action} {step.query}".strip())
            await self._act(step)

    async def _step(self) -> ResearchStep:
        with suppress(NoToolsError):
            return await self._mind.step(self._draft)
        return await self._guided.step(self._draft)

    def _take_in(self, step: ResearchStep) -> None:
        old, (new, dropped) = self._draft, self._checked(step.quotes)
        kept = [each for each in old.evidence if not any(each.text in other.text for other in new)]
        answer, confidence = step.answer.strip(), step.confidence
        if not answer:
            answer, confidence = old.answer, old.confidence
        elif dropped and not new:
            # It rests on what is in no source, whatever was quoted for earlier answers.
            confidence = 0
        self._draft = AnswerDraft(
            answer,
            confidence,
            tuple(kept + new)[-MAX_EVIDENCE:],
            one_line(step.notes, NOTE_CHARACTERS) or old.notes,
            "\n".join(f"Dropped, as it is in no passage: {one_line(quote, 80)}" for quote in dropped),
        )
        corrected = self._mind is self._led and answer and new
        if corrected or _worth(self._draft) > _worth(self._best):
            self._best = self._draft

    def _checked(self, quotes: list[str]) -> tuple[list[Passage], list[str]]:
        """The quotations that are in what was fetched, and those that are not."""
        found = {quote: find_quote(quote, reversed(self._reading.fetched)) for quote in quotes[:MAX_EVIDENCE]}
        return list(dict.fromkeys(filter(None, found.values()))), [quote for quote in found if not found[quote]]

    async def _act(self, step: ResearchStep) -> None:
        self._check_turns()
        reading, query, size = self._reading, one_line(step.query, 300), self._mind.page_size
        try:
            if step.action == "read" and 0 < step.passage <= len(reading.shown):
                await reading.open(reading.shown[step.passage - 1], query, size)
            elif step.action == "search" and query:
                await reading.search(query, size)
            else:
                await reading.more(size)
        except SourceError as error:
            self._draft = replace(self._draft, advice=f"{self._draft.advice}\nThat failed: {one_line(str(error), 300)}")

    def _check_turns(self) -> None:
        if self.turns >= self._max_turns:
            raise BudgetSpentError("turns")

    def _tell(self, doing: str) -> None:
        so_far = one_line(self._best.answer, 200) or "no answer"
        self._client.usage_log.note(f"Turn {self.turns}: {one_line(doing, 100)}. So far: {so_far}")

    @property
    def _mind(self) -> ModelLed:
        return self._led if self._client.calls_tools else self._guided


def _lack(draft: AnswerDraft) -> str | None:
    """Why an answer can't be accepted, whatever a model says of it."""
    if not (draft.answer and draft.evidence):
        return "Answer, and quote a passage that shows it."
    return "Find what would make you sure." if draft.confidence < CONFIDENT else None


def _worth(draft: AnswerDraft) -> tuple[bool, bool, float]:
    return bool(draft.answer), bool(draft.evidence), draft.confidence
