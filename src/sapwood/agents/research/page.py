"""What the researcher has in front of it: one page of a search, or of a document."""

from dataclasses import dataclass, field

from sapwood.agents.research.library import Library
from sapwood.agents.research.passages import Passage, terms


@dataclass
class OpenPage:
    library: Library
    shown: list[Passage] = field(default_factory=list)
    # All that was ever shown, which is all that can be quoted.
    fetched: dict[Passage, None] = field(default_factory=dict)
    # Each query, newest last, with how many of its pages were shown.
    searches: dict[str, int] = field(default_factory=dict)
    # The rest of the open document.
    unread: list[Passage] = field(default_factory=list)

    async def search(self, query: str, size: int) -> None:
        """The same query again gives its next page."""
        page = self.searches.get(query, 0)
        self._show(await self.library.search(query, page, size))
        self.searches.pop(query, None)
        self.searches[query], self.unread = page + 1, []

    async def open(self, passage: Passage, query: str, size: int) -> None:
        """Its document, with the parts that match the query first, and otherwise from that passage on."""
        parts, wanted = await self.library.document(passage), terms(query)
        at = parts.index(passage) + 1 if passage in parts else 0
        parts = sorted(parts[at:] + parts[:at], key=lambda part: -sum(word in part.text.lower() for word in wanted))
        self._show(parts[:size])
        self.unread = parts[size:]

    async def more(self, size: int) -> None:
        if self.unread:
            self._show(self.unread[:size])
            del self.unread[:size]
        else:
            await self.search(next(reversed(self.searches)), size)

    def forget_pages(self) -> None:
        self.searches = dict.fromkeys(self.searches, 0)

    def _show(self, passages: list[Passage]) -> None:
        self.shown = passages
        self.fetched |= dict.fromkeys(passages)
