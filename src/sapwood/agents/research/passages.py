"""What every source gives: short passages of text, each with where it came from."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

PASSAGE_CHARACTERS = 700
MAX_TERMS = 24
SHORTEST_QUOTE = 12
# They make a question and say nothing of its subject. Ranking would reward them, since documents seldom ask.
_QUESTION_WORDS = """a about an and any are as at be been by can could did do does for from has have how i if in
into is it its many much of on or should than that the their there these this to was we were what when where which
who whom whose why will with would you"""
QUESTION_WORDS = frozenset(_QUESTION_WORDS.split())
# The best places to end a passage come first.
BREAKS = ("\n\n", ". ", "\n", "。", " ")
# Spacing, quotation marks, and a hyphen between letters, which may be a line's end in a PDF.
IGNORED = re.compile(r"""[\s`"“”'‘’]|(?<=[^\W\d])-(?=\s*[^\W\d])""")
DASHES = str.maketrans("‐–—−", "----")
# A quotation may not begin or end inside one of these: that could make 300 into 30, -5 into 5, or can't into can.
WORD = re.compile(
    r"""((?<!\w) [-−] (?=\d))?
    ( [^\W\u3040-\u9fff] | (?<=\w) ['’] (?=\w) | (?<=\d) [.,] (?=\d) | (?<=\d[eE]) [-+] (?=\d) )+""",
    re.VERBOSE,
)


class SourceError(Exception):
    """A source or a document can't be used just now. Research goes on without it."""


@dataclass(frozen=True, slots=True)
class Passage:
    # A path or an address, for the citation.
    source: str
    text: str
    title: str = ""


class Source(Protocol):
    async def search(self, query: str, start: int, count: int) -> list[Passage]:
        """The best passages, from rank `start` on."""

    async def document(self, passage: Passage) -> list[Passage]:
        """The whole of what a search result came from, in order."""


def split(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text):
            breaks = (text.rfind(mark, start + PASSAGE_CHARACTERS // 3, end) for mark in BREAKS)
            end = next((at + 1 for at in breaks if at > 0), end)
        if part := text[start:end].strip():
            yield part
        start = end


def terms(query: str) -> list[str]:
    """Plain words, so that nothing in a query is taken for an operator."""
    found = dict.fromkeys(re.findall(r"\w*[^\W_]\w*", query[:4000].lower()))
    return ([word for word in found if word not in QUESTION_WORDS] or list(found))[:MAX_TERMS]


def find_quote(quote: str, passages: Iterable[Passage]) -> Passage | None:
    """The source's own words for a quotation, which may differ from them in spacing, case and typography alone."""
    wanted = "".join(_plain(quote.strip(' \n.…"“”')))
    if len(wanted) < SHORTEST_QUOTE:
        return None
    for passage in passages:
        for text in (passage.text, passage.title):
            letters = _plain(text)
            positions = [index for index, plain in enumerate(letters) for _ in plain]
            for match in re.finditer(re.escape(wanted), "".join(letters)):
                start, end = positions[match.start()], positions[match.end() - 1] + 1
                if not any(word.start() < at < word.end() for word in WORD.finditer(text) for at in (start, end)):
                    return Passage(passage.source, text[start:end], passage.title)
    return None


def _plain(text: str) -> list[str]:
    """What each character counts as."""
    text = IGNORED.sub(lambda match: "\0" * len(match[0]), text).translate(DASHES)
    return ["" if character == "\0" else unicodedata.normalize("NFKD", character).casefold() for character in text]
