"""arXiv as a source, by the rules of its API: one request at a time, three seconds apart, and none repeated."""

import asyncio
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree

from sapwood.agents.research.cache import alone_with
from sapwood.agents.research.passages import Passage, SourceError, terms
from sapwood.agents.research.web import Page, fetch
from sapwood.text import duration, one_line

HOME = "https://export.arxiv.org"
GAP_SECONDS = 3.0
SLICE, MAX_RESULTS = 25, 30_000
TRIES, LONGEST_WAIT = 4, 120
ATOM = "{http://www.w3.org/2005/Atom}"


class Arxiv:
    def __init__(self, home: str, tell: Callable[[str], None]) -> None:
        self._home = (home or HOME).rstrip("/").removesuffix("/api/query")
        self._tell = tell
        self._slices: dict[tuple[str, int], list[Passage]] = {}

    async def search(self, query: str, start: int, count: int) -> list[Passage]:
        # Its ranking puts the papers with most of the words first.
        wanted = " OR ".join(f"all:{word}" for word in terms(query))
        first, found = start - start % SLICE, []
        for at in range(first, min(start + count, MAX_RESULTS), SLICE) if wanted else ():
            if (wanted, at) not in self._slices:
                asked = {"search_query": wanted, "start": at, "max_results": SLICE, "sortBy": "relevance"}
                self._slices[wanted, at] = _papers(await self._get(f"/api/query?{urlencode(asked)}"))
            found += self._slices[wanted, at]
            if len(self._slices[wanted, at]) < SLICE:
                break
        return found[start - first :][:count]

    async def document(self, passage: Passage) -> list[Passage]:
        return await (await self._get(f"/pdf/{passage.source.partition('/abs/')[2]}")).passages(passage)

    async def _get(self, path: str) -> Page:
        """The limit is on the user as a whole, so a file's time tells all their processes when the next may go."""
        for attempt in range(1, TRIES + 1):
            async with alone_with(f"arxiv-{urlsplit(self._home).netloc}") as due:
                wait = due.stat().st_mtime - time.time() if due.exists() else 0
                if wait > LONGEST_WAIT:
                    raise SourceError(f"arXiv has asked for no requests in the next {duration(wait)}")
                if wait > GAP_SECONDS:
                    self._tell(f"arXiv is busy; trying again in {wait:.0f} s")
                await asyncio.sleep(wait)
                pause = 0.0
                try:
                    page = await fetch(self._home + path, named=[self._home])
                    if page.response.status_code not in (429, 502, 503, 504):
                        break
                    asked = page.response.headers.get("retry-after", "")
                    pause = min(int(asked[:9]), 86_400) if asked.isdecimal() else GAP_SECONDS * 2**attempt
                finally:
                    due.touch()
                    os.utime(due, (0, time.time() + max(pause, GAP_SECONDS)))
        return page


def _papers(page: Page) -> list[Passage]:
    papers, feed = [], None
    with suppress(ElementTree.ParseError):
        feed = ElementTree.fromstring(page.body)
    for entry in feed.iterfind(f"{ATOM}entry") if feed is not None else ():
        link, title, abstract = (one_line(entry.findtext(ATOM + name), 2000) for name in ("id", "title", "summary"))
        # An error comes as a feed of one entry.
        if "/api/errors" in link:
            raise SourceError(f"arXiv refused the query: {abstract}")
        if paper := re.search(r"/abs/((?:[a-zA-Z.-]+/)?\d[\d.]*(?:v\d+)?)$", link):
            papers.append(Passage(f"https://arxiv.org/abs/{paper[1]}", abstract, title))
    if feed is None or feed.tag != f"{ATOM}feed" or not page.response.is_success:
        raise SourceError(f"arXiv answered HTTP {page.response.status_code}: {one_line(repr(page.body[:100]), 100)}")
    return papers
