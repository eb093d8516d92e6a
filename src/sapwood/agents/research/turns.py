"""A turn of either loop, for a model that calls tools: what it is shown, and what it may reply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from sapwood.agents.context.briefs import fenced, prompt, section
from sapwood.agents.research.page import OpenPage
from sapwood.agents.research.passages import Passage
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation
from sapwood.models.structured import SUBMIT, by_tool
from sapwood.models.tools import shape
from sapwood.text import one_line


@dataclass(frozen=True)
class AnswerDraft:
    """All that carries over from one turn to the next."""

    answer: str = ""
    confidence: float = 0.0
    evidence: tuple[Passage, ...] = ()
    notes: str = ""
    # From the outer loop, and from the code that checks quotations.
    advice: str = ""


class ResearchStep(BaseModel):
    quotes: list[str] = []
    notes: str = ""
    answer: str = ""
    confidence: float = Field(default=0, ge=0, le=1)
    action: Literal["finish", "search", "more", "read"]
    query: str = ""
    passage: int = 1


class AnswerVerdict(BaseModel):
    verdict: Literal["accept", "revise", "restart"]
    keep: str = ""
    # None keeps all the evidence.
    quotes: list[str] | None = None
    check: str = ""
    query: str = ""


QUOTES = {"type": "array", "items": {"type": "string"}}
ALWAYS: dict[str, Any] = {
    "quotes": QUOTES,
    "notes": str,
    "answer": str,
    "confidence": {"type": "number", "description": "0 to 1"},
}
ALWAYS |= {"action": {"type": "string", "enum": ["finish", "search", "more", "read"]}}
STEP = shape({**ALWAYS, "query": str, "passage": int}, list(ALWAYS))
VERDICTS = {"type": "string", "enum": ["accept", "revise", "restart"]}
VERDICT = shape({"verdict": VERDICTS, "keep": str, "quotes": QUOTES, "check": str, "query": str}, ["verdict"])


@dataclass(frozen=True)
class ModelLed:
    question: str
    reading: OpenPage
    client: Client
    converse: Callable[[], Conversation]
    page_size = 8

    async def step(self, draft: AnswerDraft) -> ResearchStep:
        passages = [
            f"[{number}] {each.source} {each.title}".strip() + f"\n{fenced(each.text)}"
            for number, each in enumerate(self.reading.shown, 1)
        ]
        shown = section("Passages", passages or ["Nothing was found. Try other words."])
        brief = self._standing(draft) + section("Check next", [draft.advice]) + shown
        return await by_tool(self.client, self._begin("researcher", brief), STEP, ResearchStep.model_validate, {})

    async def verdict(self, draft: AnswerDraft) -> AnswerVerdict:
        conversation = self._begin("verdict", self._standing(draft) + f"Confidence: {draft.confidence}\n{draft.advice}")
        return await by_tool(self.client, conversation, VERDICT, AnswerVerdict.model_validate, {})

    def _begin(self, role: str, brief: str) -> Conversation:
        conversation = self.converse()
        conversation.begin(f"{prompt(role)}\n\nAnswer by calling {SUBMIT}.", brief)
        return conversation

    def _standing(self, draft: AnswerDraft) -> str:
        return (
            section("Question", [self.question])
            + section("Searched so far", [f"- {one_line(query, 100)}" for query in list(self.reading.searches)[-12:]])
            + section("Notes", [draft.notes])
            + section("Checked quotations", [f"- {each.source}: {one_line(each.text, 700)}" for each in draft.evidence])
            + section("Answer so far", [one_line(draft.answer, 4000) or "(none)"])
        )
