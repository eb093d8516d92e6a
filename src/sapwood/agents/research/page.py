"""What the researcher has in front of it: one page of a search, or of a document."""

from dataclasses import dataclass, field

from sapwood.agents.research.library import Library
from sapwood.agents.research.passages import Passage, terms


@dataclass
class OpenPage:
    library: Library
    shown: list[Passage] = field(default_factory=list)
    # All that was ever shown, which is all that can be quoted, as an ordered set.
    fetched: dict[Passage, None] = field(default_factory=dict)
    # Each query, newest last, with how many of its pages were shown.
    searches: dict[str, int] = field(default_factory=dict)
    # The rest of the open document.
    unread: list[Passage] = field(default_factory=list)

    async def search(self, query: str, size: int) -> None:
        """The same query again gives its next page."""
        page = self.searches.get(query, 0)
        self._show(await self.library.search(query, page, size))
        # Taking it out first moves it to the end.
        self.searches.pop(query, None)
        self.searches[query] = page + 1
        self.unread = []

    async def open(self, passage: Passage, query: str, size: int) -> None:
        """Its document, with the parts that match the query first, and otherwise from that passage on."""
        parts = await self.library.document(passage)
        if passage in parts:
            following = parts.index(passage) + 1
            parts = parts[following:] + parts[:following]
        words = terms(query)
        self.unread = sorted(parts, key=lambda part: _count_found(words, part), reverse=True)
        self._show_unread(size)

    async def more(self, size: int) -> None:
        """The next page of the open document, or else of the newest search."""
        if self.unread:
            self._show_unread(size)
        else:
            newest_query = next(reversed(self.searches))
            await self.search(newest_query, size)

    def forget_pages(self) -> None:
        """Each search starts again from its first page."""
        self.searches = dict.fromkeys(self.searches, 0)

    def _show_unread(self, size: int) -> None:
        self._show(self.unread[:size])
        del self.unread[:size]

    def _show(self, passages: list[Passage]) -> None:
        self.shown = passages
        self.fetched |= dict.fromkeys(passages)


def _count_found(words: list[str], passage: Passage) -> int:
    text = passage.text.lower()
    return len([word for word in words if word in text])
