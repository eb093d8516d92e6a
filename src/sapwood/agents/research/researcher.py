"""The two loops. The inner one searches, reads and drafts. The outer one accepts, sends back or starts again."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import NamedTuple, TypedDict

from sapwood.agents.research.guided import Guided
from sapwood.agents.research.library import Library
from sapwood.agents.research.page import OpenPage
from sapwood.agents.research.passages import Passage, SourceError, find_quote
from sapwood.agents.research.turns import AnswerDraft, AnswerVerdict, ModelLed, ResearchStep
from sapwood.errors import OutageError
from sapwood.models.client import Client, NoToolsError
from sapwood.models.conversation import Conversation
from sapwood.models.errors import BudgetSpentError
from sapwood.models.structured import UnusableReplyError
from sapwood.text import one_line

logger = logging.getLogger(__name__)

MAX_EVIDENCE = 8
NOTE_CHARACTERS = 1500
ADVICE_CHARACTERS = 500
QUERY_CHARACTERS = 300
INNER_TURNS = 8
# An answer with less confidence is never accepted.
CONFIDENT = 0.5


class Citation(TypedDict):
    source: str
    quote: str


class Finding(TypedDict):
    """The researcher's result. A run stores it, and `sapwood ask --json` prints it."""

    answer: str
    # From 0 to 1. It is 0 without evidence.
    confidence: float
    accepted: bool
    evidence: list[Citation]
    turns: int
    stop_reason: str


class _CheckedQuotes(NamedTuple):
    # In the source's own words.
    found: list[Passage]
    # Those that are in nothing that was fetched.
    dropped: list[str]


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
        self._subject = subject
        self._client = client
        self._max_turns = max_turns
        self._page = OpenPage(library)
        self._model_led = ModelLed(question, self._page, client, converse)
        self._guided = Guided(question, self._page, client, converse, subject)
        self._draft = AnswerDraft()
        self._best = self._draft

    async def answer(self, deadline: AbstractAsyncContextManager[object]) -> Finding:
        """The accepted answer or, if the budget ends first, the best so far."""
        accepted = False
        try:
            async with deadline:
                await self._outer_loop()
            accepted = True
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
        logger.debug("Research ended after %d turns: %s", self.turns, stop_reason)
        best = self._best
        return Finding(
            answer=best.answer,
            confidence=best.confidence if best.evidence else 0.0,
            accepted=accepted,
            evidence=[Citation(source=passage.source, quote=passage.text) for passage in best.evidence],
            turns=self.turns,
            stop_reason=stop_reason,
        )

    async def _outer_loop(self) -> None:
        """It ends on acceptance, or by raising `BudgetSpentError`."""
        try:
            await self._page.search(self._subject, self._mode.page_size)
        except SourceError as error:
            raise OutageError(f"No source can be searched: {error}") from None
        while True:
            await self._inner_loop()
            if await self._judge():
                return

    async def _judge(self) -> bool:
        """Whether the draft is accepted. If not, this sets up the next round."""
        # A guided model's verdict is code's: it costs no turn, and its doubt is already in the confidence.
        by_model = self._is_model_led
        if by_model:
            self._check_turns()
        verdict = await self._mode.verdict(self._draft)
        if by_model:
            self.turns += 1

        decision = verdict.verdict
        advice = one_line(verdict.check, ADVICE_CHARACTERS)
        if decision == "accept":
            objection = _objection_to(self._draft)
            if objection is None:
                self._best = self._draft
                self._report(decision)
                return True
            decision = "revise"
            advice = f"{self._draft.advice}\n{objection}".strip()

        if decision == "restart":
            self._restart(advice, by_model)
        else:
            self._revise(verdict, advice, by_model)
        self._report(decision)
        if verdict.query.strip():
            await self._act(ResearchStep(action="search", query=verdict.query))
        return False

    def _restart(self, advice: str, by_model: bool) -> None:
        self._draft = AnswerDraft(advice=advice)
        if by_model:
            self._best = replace(self._best, confidence=0)
            self._page.forget_pages()

    def _revise(self, verdict: AnswerVerdict, advice: str, by_model: bool) -> None:
        draft = self._draft
        evidence = draft.evidence
        if verdict.quotes is not None:
            evidence = tuple(self._check_quotes(verdict.quotes).found)
        notes = one_line(verdict.keep, NOTE_CHARACTERS) or draft.notes
        self._draft = replace(draft, advice=advice, evidence=evidence, notes=notes)
        model_doubts_best = by_model and verdict.verdict == "revise" and self._best.answer == draft.answer
        if model_doubts_best:
            self._best = replace(self._draft, confidence=draft.confidence / 2)

    async def _inner_loop(self) -> None:
        """It leaves the budget's last turn for a verdict, if there is something to accept."""
        for turn in range(1, INNER_TURNS + 1):
            self._check_turns()
            step = await self._next_step()
            self.turns += 1
            self._update_draft(step)
            last_chance = self.turns == self._max_turns - 1 and _objection_to(self._draft) is None
            if step.action == "finish" or last_chance or turn == INNER_TURNS:
                return
            self._report(f"{step.action} {step.query}".strip())
            await self._act(step)

    async def _next_step(self) -> ResearchStep:
        try:
            return await self._mode.step(self._draft)
        except NoToolsError:
            logger.debug("The researcher's model calls no tools, so code guides it")
        return await self._guided.step(self._draft)

    def _update_draft(self, step: ResearchStep) -> None:
        old = self._draft
        quotes = self._check_quotes(step.quotes)
        answer = step.answer.strip()
        confidence = step.confidence
        if not answer:
            answer = old.answer
            confidence = old.confidence
        elif quotes.dropped and not quotes.found:
            # It rests on what is in no source, whatever was quoted for earlier answers.
            confidence = 0
        warnings = [f"Dropped, as it is in no passage: {one_line(quote, 80)}" for quote in quotes.dropped]
        self._draft = AnswerDraft(
            answer=answer,
            confidence=confidence,
            evidence=_merged_evidence(old.evidence, quotes.found),
            notes=one_line(step.notes, NOTE_CHARACTERS) or old.notes,
            advice="\n".join(warnings),
        )
        # A model that answers from new evidence may be correcting itself, even if it is less sure than before.
        is_correction = self._is_model_led and bool(answer) and bool(quotes.found)
        if is_correction or _quality(self._draft) > _quality(self._best):
            self._best = self._draft

    def _check_quotes(self, quotes: list[str]) -> _CheckedQuotes:
        checked = _CheckedQuotes(found=[], dropped=[])
        for quote in dict.fromkeys(quotes[:MAX_EVIDENCE]):
            passage = find_quote(quote, reversed(self._page.fetched))
            if passage is None:
                checked.dropped.append(quote)
            elif passage not in checked.found:
                checked.found.append(passage)
        return checked

    async def _act(self, step: ResearchStep) -> None:
        self._check_turns()
        page = self._page
        query = one_line(step.query, QUERY_CHARACTERS)
        size = self._mode.page_size
        try:
            if step.action == "read" and 0 < step.passage <= len(page.shown):
                await page.open(page.shown[step.passage - 1], query, size)
            elif step.action == "search" and query:
                await page.search(query, size)
            else:
                await page.more(size)
        except SourceError as error:
            advice = f"{self._draft.advice}\nThat failed: {one_line(str(error), 300)}"
            self._draft = replace(self._draft, advice=advice)

    def _check_turns(self) -> None:
        if self.turns >= self._max_turns:
            raise BudgetSpentError("turns")

    def _report(self, action: str) -> None:
        so_far = one_line(self._best.answer, 200) or "no answer"
        self._client.usage_log.note(f"Turn {self.turns}: {one_line(action, 100)}. So far: {so_far}")

    @property
    def _is_model_led(self) -> bool:
        """It turns false if the client finds out that its model can't call tools."""
        return self._client.calls_tools

    @property
    def _mode(self) -> ModelLed:
        return self._model_led if self._is_model_led else self._guided


def _objection_to(draft: AnswerDraft) -> str | None:
    """Why an answer can't be accepted, whatever a model says of it."""
    if not (draft.answer and draft.evidence):
        return "Answer, and quote a passage that shows it."
    if draft.confidence < CONFIDENT:
        return "Find what would make you sure."
    return None


def _merged_evidence(old: tuple[Passage, ...], new: list[Passage]) -> tuple[Passage, ...]:
    """The newest quotations, without the old ones that are part of a new one."""
    kept = []
    for quote in old:
        if not any(quote.text in other.text for other in new):
            kept.append(quote)
    return tuple(kept + new)[-MAX_EVIDENCE:]


def _quality(draft: AnswerDraft) -> tuple[bool, bool, float]:
    """A key that orders drafts from worst to best."""
    return bool(draft.answer), bool(draft.evidence), draft.confidence
