"""What every source gives: short passages of text, each with where it came from."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

PASSAGE_CHARACTERS = 700
MIN_PASSAGE_CHARACTERS = PASSAGE_CHARACTERS // 3
MAX_QUERY_CHARACTERS = 4000
MAX_TERMS = 24
SHORTEST_QUOTE = 12
WEB_PREFIXES = ("http://", "https://")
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
    """A place to search. `Library` opens each kind, and takes secrets out of what it returns.

    Either method raises `SourceError` if it can't answer just now.
    """

    async def search(self, query: str, start: int, count: int) -> list[Passage]:
        """The best passages, from rank `start` on."""

    async def document(self, passage: Passage) -> list[Passage]:
        """The whole of what a search result came from, in order."""


def split(text: str) -> Iterator[str]:
    """Cut a text into pieces of a passage's size."""
    start = 0
    while start < len(text):
        end = _passage_end(text, start)
        if part := text[start:end].strip():
            yield part
        start = end


def _passage_end(text: str, start: int) -> int:
    limit = start + PASSAGE_CHARACTERS
    if limit < len(text):
        for mark in BREAKS:
            position = text.rfind(mark, start + MIN_PASSAGE_CHARACTERS, limit)
            if position > 0:
                return position + 1
    return limit


def terms(query: str) -> list[str]:
    """Plain words, so that nothing in a query is taken for an operator."""
    words = re.findall(r"\w*[^\W_]\w*", query[:MAX_QUERY_CHARACTERS].lower())
    distinct = list(dict.fromkeys(words))
    telling = [word for word in distinct if word not in QUESTION_WORDS]
    return (telling or distinct)[:MAX_TERMS]


def find_quote(quote: str, passages: Iterable[Passage]) -> Passage | None:
    """The source's own words for a quotation, which may differ from them in spacing, case and typography alone."""
    wanted = "".join(_normalised_characters(quote.strip(' \n.…"“”')))
    if len(wanted) < SHORTEST_QUOTE:
        return None
    for passage in passages:
        for text in (passage.text, passage.title):
            if original := _original_words(wanted, text):
                return Passage(passage.source, original, passage.title)
    return None


def _original_words(wanted: str, text: str) -> str | None:
    """The first run of whole words in the text that is `wanted` once it is normalised."""
    characters = _normalised_characters(text)
    # For each character of the normalised text, where it came from.
    origins = [index for index, normalised in enumerate(characters) for _ in normalised]
    for match in re.finditer(re.escape(wanted), "".join(characters)):
        start = origins[match.start()]
        end = origins[match.end() - 1] + 1
        if not _is_inside_word(text, start) and not _is_inside_word(text, end):
            return text[start:end]
    return None


def _is_inside_word(text: str, position: int) -> bool:
    return any(word.start() < position < word.end() for word in WORD.finditer(text))


def _normalised_characters(text: str) -> list[str]:
    """What each character counts as, which may be nothing, or several letters."""
    masked = IGNORED.sub(lambda match: "\0" * len(match[0]), text).translate(DASHES)
    return ["" if character == "\0" else unicodedata.normalize("NFKD", character).casefold() for character in masked]
