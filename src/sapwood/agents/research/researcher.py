"""The two loops. The inner one searches, reads and drafts. The outer one accepts, sends back or starts again."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from typing import Any

from sapwood.agents.client import Client, NoToolsError
from sapwood.agents.research.guided import Guided
from sapwood.agents.research.library import Library
from sapwood.agents.research.passages import Passage, SourceError, find_quote
from sapwood.agents.research.reading import Reading
from sapwood.agents.research.turns import Draft, ModelLed, Step
from sapwood.agents.roles import BudgetSpentError
from sapwood.agents.structured import UnusableReplyError
from sapwood.agents.transcript import Conversation
from sapwood.errors import OutageError
from sapwood.text import line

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
        self._reading = Reading(library)
        self._led = ModelLed(question, self._reading, client, converse)
        self._guided = Guided(question, self._reading, client, converse, subject)
        self._draft = Draft()
        # The best draft since the last restart, and the best of those that a restart threw away.
        self._standing = self._discarded = Draft()

    async def answer(self, deadline: AbstractAsyncContextManager[object]) -> dict[str, Any]:
        """The accepted answer or, if the budget ends first, the best so far."""
        try:
            async with deadline:
                await self._pursue()
            best, stop_reason = self._draft, "accepted"
        except (BudgetSpentError, TimeoutError) as spent:
            best, stop_reason = self._best, str(spent) or "time"
        except UnusableReplyError:
            best, stop_reason = self._best, "unusable replies"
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
            # A guided model's verdict is code's, and free.
            if self._mind is self._led:
                self._check_turns()
            draft, verdict = self._draft, await self._mind.verdict(self._draft)
            self.turns += self._mind is self._led
            decision, advice = verdict.verdict, line(verdict.check, 500)
            if decision == "accept" and (lack := _lack(draft)):
                decision, advice = "revise", lack
            if decision == "restart":
                self._discarded, self._standing, self._draft = self._best, Draft(), Draft(advice=advice)
            elif decision == "revise":
                kept = draft.evidence if verdict.quotes is None else tuple(self._checked(verdict.quotes)[0])
                notes = line(verdict.keep, NOTE_CHARACTERS) or draft.notes
                self._draft = replace(draft, advice=advice, evidence=kept, notes=notes)
            self._tell(decision)
            if decision == "accept":
                return
            await self._act(Step(action="search", query=verdict.query))

    async def _investigate(self) -> None:
        """The inner loop. It leaves the budget's last turn for a verdict, if there is something to accept."""
        for left in reversed(range(INNER_TURNS)):
            step = await self._step()
            self.turns += 1
            self._take_in(step)
            last_chance = self.turns == self._max_turns - 1 and not _lack(self._draft)
            if step.action == "finish" or last_chance or not left:
                return
            self._tell(f"{step.action} {step.query}".strip())
            await self._act(step)

    async def _step(self) -> Step:
        with suppress(NoToolsError):
            return await self._mind.step(self._draft)
        return await self._guided.step(self._draft)

    def _take_in(self, step: Step) -> None:
        old, (new, dropped) = self._draft, self._checked(step.quotes)
        kept = [each for each in old.evidence if not any(each.text in other.text for other in new)]
        answered = step if step.answer.strip() else old
        self._draft = Draft(
            answered.answer.strip(),
            answered.confidence,
            tuple(kept + new)[-MAX_EVIDENCE:],
            line(step.notes, NOTE_CHARACTERS) or old.notes,
            "\n".join(f"Dropped, as it is in no passage: {line(quote, 80)}" for quote in dropped),
        )
        self._standing = max(self._draft, self._standing, key=_worth)

    def _checked(self, quotes: list[str]) -> tuple[list[Passage], list[str]]:
        """The quotations that are in what was fetched, and those that are not."""
        found = {quote: find_quote(quote, reversed(self._reading.fetched)) for quote in quotes[:MAX_EVIDENCE]}
        return list(dict.fromkeys(filter(None, found.values()))), [quote for quote in found if not found[quote]]

    async def _act(self, step: Step) -> None:
        self._check_turns()
        reading, query, size = self._reading, line(step.query, 300), self._mind.page_size
        try:
            if step.action == "read" and 0 < step.passage <= len(reading.shown):
                await reading.open(reading.shown[step.passage - 1], query, size)
            elif step.action == "search" and query:
                await reading.search(query, size)
            else:
                await reading.more(size)
        except SourceError as error:
            self._draft = replace(self._draft, advice=f"{self._draft.advice}\nThat failed: {line(str(error), 300)}")
            self._client.books.note(f"Skipped: {error}.")

    def _check_turns(self) -> None:
        if self.turns >= self._max_turns:
            raise BudgetSpentError("turns")

    def _tell(self, doing: str) -> None:
        so_far = line(self._best.answer, 200) or "no answer"
        self._client.books.note(f"Turn {self.turns}: {line(doing, 100)}. So far: {so_far}")

    @property
    def _mind(self) -> ModelLed:
        return self._led if self._client.calls_tools else self._guided

    @property
    def _best(self) -> Draft:
        """A model's own restart says that what came before was wrong. Code's only says that it was unproven."""
        if self._mind is self._led:
            return max(self._standing, self._discarded, key=lambda draft: _worth(draft)[:2])
        return max(self._discarded, self._standing, key=_worth)


def _lack(draft: Draft) -> str | None:
    """Why an answer can't be accepted, whatever a model says of it."""
    if not (draft.answer and draft.evidence):
        return "Answer, and quote a passage that shows it."
    return "Find what would make you sure." if draft.confidence < CONFIDENT else None


def _worth(draft: Draft) -> tuple[bool, bool, float]:
    return bool(draft.answer), bool(draft.evidence), draft.confidence
