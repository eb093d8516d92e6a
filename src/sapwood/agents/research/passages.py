"""What every source gives: short passages of text, each with where it came from."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

PASSAGE_CHARACTERS = 700
SHORTEST_QUOTE = 12
# They make a question and say nothing of its subject. Ranking would reward them, since documents seldom ask.
QUESTION_WORDS = """a about an and any are as at be been by can could did do does for from has have how i if in
into is it its many much of on or should than that the their there these this to was we were what when where which
who whom whose why will with would you"""
# The best places to end a passage come first.
BREAKS = ("\n\n", ". ", "\n", "。", " ")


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


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sapwood", "research")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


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


def terms(query: str, limit: int | None = 24) -> list[str]:
    """Plain words, so that nothing in a query is taken for an operator."""
    found = dict.fromkeys(re.findall(r"\w*[^\W_]\w*", query[:4000].lower()))
    return ([word for word in found if word not in QUESTION_WORDS.split()] or list(found))[:limit]


def find_quote(quote: str, passages: Iterable[Passage]) -> Passage | None:
    """The source's own words for a quotation, which may differ from them in spacing, case and typography alone."""
    wanted = "".join(map(_plain, quote.strip(' \n.…"“”')))
    if len(wanted) < SHORTEST_QUOTE:
        return None
    for passage in passages:
        text, letters = passage.text, [_plain(character) for character in passage.text]
        positions = [index for index, plain in enumerate(letters) for _ in plain]
        for match in re.finditer(re.escape(wanted), "".join(letters)):
            start, end = positions[match.start()], positions[match.end() - 1] + 1
            if not (_inside_word(text, start) or _inside_word(text, end)):
                return Passage(passage.source, text[start:end], passage.title)
    return None


def _plain(character: str) -> str:
    if character.isspace() or character in "`\"“”'‘’":
        return ""
    return "-" if character in "‐–—−" else unicodedata.normalize("NFKD", character).casefold()


def _inside_word(text: str, at: int) -> bool:
    """A cut there could turn 300 or 30.5 into 30."""
    pattern = r"(?<=[a-z\d])[a-z\d]|(?<=\d)[.,]\d|(?<=\d[.,])\d"
    return bool(re.compile(pattern, re.IGNORECASE).match(text, at))
