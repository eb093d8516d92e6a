"""A turn for a model without tools. It is too small to quote or to judge itself, so it only answers in words.

Code finds the sentence that bears the answer out, and judges by how much of the question the evidence covers.
The confidence in an answer is the square of that coverage.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sapwood.agents.context.briefs import prompt
from sapwood.agents.research.passages import QUESTION_WORDS, Passage, terms
from sapwood.agents.research.turns import AnswerDraft, AnswerVerdict, ModelLed, ResearchStep
from sapwood.models.errors import NO_MORE_RESULTS, BudgetSpentError
from sapwood.models.reasoning import final_answer

# The share of a text's words that must be found for it to count as covered.
COVERED = 0.75
# What is left of the coverage of a sentence that may be about something else.
OFF_SUBJECT_FACTOR = 0.5
# A longer one is probably a list or a table, so each of its lines counts as a sentence.
LONG_SENTENCE = 300
MAX_ANSWER_TOKENS = 80
# A shorter sentence could be repeated by chance.
MIN_STEMS_IN_SUMMARY_QUOTE = 6
MAX_SUMMARY_QUOTES = 3

WORD = re.compile(r"\d+(?:[.,]\d+)*|[\u3040-\u9fff]|[^\W\d_]+")
ENDING = re.compile(r"(?<=\w{3})(ing|ed|es|e|s)$")
SENTENCE_BREAK = re.compile(r"(?<=[.!?。])\s+|\n\s*\n")


class Sentence(NamedTuple):
    text: str
    passage: Passage


class Support(NamedTuple):
    """A sentence that bears an answer out. Of two, the greater is the better."""

    coverage: float
    words_of_answer: int
    words_of_question: int
    text: str


def stems(text: str) -> set[str]:
    words = set(WORD.findall(text.lower())) - QUESTION_WORDS
    return {ENDING.sub("", word) for word in words}


def capitalised(text: str) -> set[str]:
    return stems(" ".join(re.findall(r"\b[A-Z][a-z]\w*", text)))


def sentences(passages: Iterable[Passage]) -> list[Sentence]:
    found = []
    for passage in passages:
        for text in SENTENCE_BREAK.split(passage.text):
            if len(text) > LONG_SENTENCE:
                found += [Sentence(line, passage) for line in text.splitlines()]
            else:
                found.append(Sentence(text, passage))
    return found


@dataclass(frozen=True)
class Guided(ModelLed):
    # The question's own words, without any instructions around them.
    subject: str
    page_size = 3

    async def step(self, draft: AnswerDraft) -> ResearchStep:
        if not self.reading.shown:
            raise BudgetSpentError(NO_MORE_RESULTS)
        answer = await self._ask_for_answer(draft)
        support = self._best_support(answer, draft)
        if support is None:
            # No one sentence proves a summary, but those that it repeats are worth citing.
            return ResearchStep(action="finish", answer=answer, quotes=self._repeated_in(answer))
        confidence = _confidence(support.coverage)
        return ResearchStep(action="finish", answer=answer, quotes=[support.text], confidence=confidence)

    async def verdict(self, draft: AnswerDraft) -> AnswerVerdict:
        if draft.confidence >= _confidence(COVERED):
            return AnswerVerdict(verdict="accept")
        lead = self._best_lead(draft)
        if lead is None:
            return AnswerVerdict(verdict="restart", query=self.subject)
        # The next search is for what the lead adds to the question, and what it leaves open.
        settled = stems(lead) & stems(self.subject)
        words = [word for word in terms(f"{lead} {self.subject}") if not stems(word).issubset(settled)]
        return AnswerVerdict(verdict="revise", quotes=[lead], query=" ".join(words))

    async def _ask_for_answer(self, draft: AnswerDraft) -> str:
        # The model heeds most what it read last.
        passages = [*reversed(self.reading.shown), *draft.evidence]
        paragraphs = [passage.text for passage in passages]
        paragraphs.append(f"Question: {self.question}")
        conversation = self.converse()
        conversation.begin(prompt("researcher-small"), "\n\n".join(paragraphs))
        reply = await self.client.ask(conversation, max_tokens=MAX_ANSWER_TOKENS)
        text = final_answer(reply["content"], []) or ""
        return text.strip().partition("\n\n")[0]

    def _best_support(self, answer: str, draft: AnswerDraft) -> Support | None:
        """A supporting sentence has all the answer's new numbers and names or, with none, half its new words."""
        question_words = stems(self.subject)
        new_words = stems(answer) - stems(self.question) - _stems_in(draft.evidence)
        facts = _numbers_and_names(answer, new_words)
        needed = 1 if facts else max(len(new_words) / 2, 1)
        candidates = []
        for sentence in sentences(self.reading.shown):
            words = stems(sentence.text)
            shared = len(new_words & words)
            if facts.issubset(words) and shared >= needed:
                coverage = self._coverage(sentence, draft, new_words)
                candidates.append(Support(coverage, shared, len(question_words & words), sentence.text))
        return max(candidates, default=None)

    def _repeated_in(self, answer: str) -> list[str]:
        answer_words = stems(answer)
        repeated = []
        for sentence in sentences(self.reading.shown):
            words = stems(sentence.text)
            if len(words) >= MIN_STEMS_IN_SUMMARY_QUOTE and len(words & answer_words) >= COVERED * len(words):
                repeated.append(sentence.text)
        return repeated[:MAX_SUMMARY_QUOTES]

    def _best_lead(self, draft: AnswerDraft) -> str | None:
        """A sentence with the question's names and what the evidence lacks may name the next thing to look up."""
        names = self._names_in_question()
        if not names:
            return None
        question_words = stems(self.subject)
        lacking = question_words - _stems_in(draft.evidence)
        leads = []
        for sentence in sentences(self.reading.shown):
            words = stems(sentence.text)
            if words & lacking and names.issubset(words):
                leads.append(sentence.text)
        return max(leads, key=lambda text: len(stems(text) & question_words), default=None)

    def _coverage(self, sentence: Sentence, draft: AnswerDraft, answer_words: set[str]) -> float:
        """The share of the question's words in the passage, and in evidence that it links to by a word of its own."""
        question_words = stems(self.subject)
        sentence_words = stems(sentence.text)
        own_words = sentence_words - question_words
        linked_words = _stems_in(quote for quote in draft.evidence if stems(quote.text) & own_words)
        passage = sentence.passage
        context_words = linked_words | stems(f"{passage.source} {passage.title} {passage.text}")
        share = len(question_words & context_words) / max(len(question_words), 1)

        # A sentence without the question's names may lean on its passage for them, unless it is about another name.
        other_names = capitalised(sentence.text) - question_words - answer_words
        available_words = sentence_words | linked_words if other_names else context_words
        if self._names_in_question().issubset(available_words) and question_words & sentence_words:
            return share
        return share * OFF_SUBJECT_FACTOR

    def _names_in_question(self) -> set[str]:
        return stems(" ".join(re.findall(r"(?<=\w )[A-Z]\w+", self.subject)))


def _confidence(coverage: float) -> float:
    return round(coverage**2, 2)


def _stems_in(passages: Iterable[Passage]) -> set[str]:
    return stems(" ".join(passage.text for passage in passages))


def _numbers_and_names(answer: str, among: set[str]) -> set[str]:
    numbers = {word for word in among if word[0].isdigit()}
    # Its first word may be capitalised and no name, as in "According to".
    names = capitalised(re.sub(r"^\w+ (?=[a-z])", "", answer))
    return numbers | (names & among)
