"""A turn of either loop, for a model that calls tools: what it is shown, and what it may reply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sapwood.agents.context.briefs import fenced, prompt, section
from sapwood.agents.research.page import OpenPage
from sapwood.agents.research.passages import Passage
from sapwood.models.client import Client
from sapwood.models.conversation import Conversation
from sapwood.models.reply_schema import terse_schema
from sapwood.models.structured import Question, by_tool
from sapwood.text import one_line

LISTED_SEARCHES = 12
QUERY_CHARACTERS = 100
QUOTATION_CHARACTERS = 700
ANSWER_CHARACTERS = 4000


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
    """A reply in the inner loop: what the passages showed, and what to do next."""

    model_config = ConfigDict(
        # What a request for a repair calls it.
        title="Step",
        # The model is asked for all of these, though a reply needs only an action.
        json_schema_extra={"required": ["quotes", "notes", "answer", "confidence", "action"]},
    )

    quotes: list[str] = []
    notes: str = ""
    answer: str = ""
    confidence: float = Field(default=0, ge=0, le=1, description="0 to 1")
    action: Literal["finish", "search", "more", "read"]
    query: str = ""
    passage: int = 1


class AnswerVerdict(BaseModel):
    """A reply in the outer loop: whether the draft will do."""

    model_config = ConfigDict(title="Verdict")

    verdict: Literal["accept", "revise", "restart"]
    keep: str = ""
    # None keeps all the evidence.
    quotes: list[str] | None = None
    check: str = ""
    query: str = ""


STEP_SCHEMA = terse_schema(ResearchStep)
VERDICT_SCHEMA = terse_schema(AnswerVerdict)


@dataclass(frozen=True)
class ModelLed:
    """The model chooses each step and gives each verdict, in a new conversation every turn."""

    question: str
    reading: OpenPage
    client: Client
    converse: Callable[[], Conversation]
    page_size = 8

    async def step(self, draft: AnswerDraft) -> ResearchStep:
        brief = self._progress(draft) + section("Check next", [draft.advice]) + self._passages()
        question = Question(
            system=prompt("researcher"), brief=brief, schema=STEP_SCHEMA, parse=ResearchStep.model_validate
        )
        return await by_tool(self.client, self.converse(), question)

    async def verdict(self, draft: AnswerDraft) -> AnswerVerdict:
        brief = self._progress(draft) + f"Confidence: {draft.confidence}\n{draft.advice}"
        question = Question(
            system=prompt("verdict"), brief=brief, schema=VERDICT_SCHEMA, parse=AnswerVerdict.model_validate
        )
        return await by_tool(self.client, self.converse(), question)

    def _passages(self) -> str:
        passages = []
        for number, passage in enumerate(self.reading.shown, 1):
            heading = f"[{number}] {passage.source} {passage.title}".strip()
            passages.append(f"{heading}\n{fenced(passage.text)}")
        return section("Passages", passages or ["Nothing was found. Try other words."])

    def _progress(self, draft: AnswerDraft) -> str:
        queries = list(self.reading.searches)[-LISTED_SEARCHES:]
        searches = [f"- {one_line(query, QUERY_CHARACTERS)}" for query in queries]
        quotations = [f"- {each.source}: {one_line(each.text, QUOTATION_CHARACTERS)}" for each in draft.evidence]
        return (
            section("Question", [self.question])
            + section("Searched so far", searches)
            + section("Notes", [draft.notes])
            + section("Checked quotations", quotations)
            + section("Answer so far", [one_line(draft.answer, ANSWER_CHARACTERS) or "(none)"])
        )
