"""A turn for a model without tools. It is too small to quote or to judge itself, so it only answers in words.

Code finds the sentence that bears the answer out, and judges by how much of the question the evidence covers.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sapwood.agents.context.briefs import prompt
from sapwood.agents.research.passages import QUESTION_WORDS, Passage, terms
from sapwood.agents.research.turns import AnswerDraft, AnswerVerdict, ModelLed, ResearchStep
from sapwood.models.errors import BudgetSpentError
from sapwood.models.reasoning import final_answer

COVERED = 0.75
LONG_SENTENCE = 300


def stems(text: str) -> set[str]:
    words = set(re.findall(r"\d+(?:[.,]\d+)*|[\u3040-\u9fff]|[^\W\d_]+", text.lower())) - QUESTION_WORDS
    return {re.sub(r"(?<=\w{3})(ing|ed|es|e|s)$", "", word) for word in words}


def capitalised(text: str) -> set[str]:
    return stems(" ".join(re.findall(r"\b[A-Z][a-z]\w*", text)))


def sentences(passages: Iterable[Passage]) -> list[tuple[str, Passage]]:
    return [
        (part, passage)
        for passage in passages
        for whole in re.split(r"(?<=[.!?。])\s+|\n\s*\n", passage.text)
        for part in (whole.splitlines() if len(whole) > LONG_SENTENCE else [whole])
    ]


@dataclass(frozen=True)
class Guided(ModelLed):
    # The question's own words, without any instructions around them.
    subject: str
    page_size = 3

    async def step(self, draft: AnswerDraft) -> ResearchStep:
        if not self.reading.shown:
            raise BudgetSpentError("no more results")
        # It heeds most what it read last.
        texts = [each.text for each in (*reversed(self.reading.shown), *draft.evidence)]
        conversation = self.converse()
        conversation.begin(prompt("researcher-small"), "\n\n".join([*texts, f"Question: {self.question}"]))
        reply = await self.client.ask(conversation, max_tokens=80)
        answer = (final_answer(reply["content"], []) or "").strip().partition("\n\n")[0]
        asked = stems(self.subject)
        news = stems(answer) - stems(self.question) - stems(" ".join(each.text for each in draft.evidence))
        # Its first word may be capitalised and no name, as in "According to".
        facts = {word for word in news if word[0].isdigit()} | news & capitalised(re.sub(r"^\w+ (?=[a-z])", "", answer))
        bearing = [
            (
                self._coverage(passage, sentence, draft, news),
                len(news & stems(sentence)),
                len(asked & stems(sentence)),
                sentence,
            )
            for sentence, passage in sentences(self.reading.shown)
            if facts <= stems(sentence) and len(news & stems(sentence)) >= (1 if facts else max(len(news) / 2, 1))
        ]
        if not bearing:
            # No one sentence proves a summary, but those that it repeats are worth citing.
            said, texts = stems(answer), [text for text, _ in sentences(self.reading.shown) if len(stems(text)) > 5]
            repeated = [text for text in texts if len(stems(text) & said) >= COVERED * len(stems(text))]
            return ResearchStep(action="finish", answer=answer, quotes=repeated[:3])
        coverage, *_, sentence = max(bearing)
        return ResearchStep(action="finish", answer=answer, quotes=[sentence], confidence=round(coverage**2, 2))

    async def verdict(self, draft: AnswerDraft) -> AnswerVerdict:
        if draft.confidence >= round(COVERED**2, 2):
            return AnswerVerdict(verdict="accept")
        # A sentence with what the evidence lacks may name the next thing to look up.
        asked = stems(self.subject)
        lacking = asked - stems(" ".join(each.text for each in draft.evidence))
        leads = [
            text for text, _ in sentences(self.reading.shown) if stems(text) & lacking and self._names <= stems(text)
        ]
        if not (leads and self._names):
            return AnswerVerdict(verdict="restart", query=self.subject)
        lead = max(leads, key=lambda text: len(stems(text) & asked))
        words = [word for word in terms(f"{lead} {self.subject}") if not stems(word) <= stems(lead) & asked]
        return AnswerVerdict(verdict="revise", quotes=[lead], query=" ".join(words))

    def _coverage(self, passage: Passage, sentence: str, draft: AnswerDraft, answered: set[str]) -> float:
        """The share of the question's words in the passage, and in evidence that it links to by a word of its own."""
        asked, said = stems(self.subject), stems(sentence)
        linked = stems(" ".join(each.text for each in draft.evidence if stems(each.text) & said - asked))
        near = linked | stems(f"{passage.source} {passage.title} {passage.text}")
        # A sentence without the question's names may lean on its passage for them, unless it is about another name.
        on_subject = self._names <= (said | linked if capitalised(sentence) - asked - answered else near)
        return len(asked & near) / max(len(asked), 1) * (1 if on_subject and asked & said else 0.5)

    @property
    def _names(self) -> set[str]:
        return stems(" ".join(re.findall(r"(?<=\w )[A-Z]\w+", self.subject)))
