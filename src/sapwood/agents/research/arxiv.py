"""arXiv as a source, by the rules of its API: one request at a time, three seconds apart, and none repeated."""

import asyncio
import fcntl
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlencode
from xml.etree import ElementTree

from sapwood.agents.research.passages import Passage, SourceError, cache_folder, terms
from sapwood.agents.research.web import Page, fetch
from sapwood.text import line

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
        for attempt in range(1, TRIES + 1):
            async with _our_turn():
                page = await fetch(self._home + path, named=[self._home])
                status, asked = page.response.status_code, page.response.headers.get("retry-after", "")
                wait = int(asked) if asked.isdecimal() else GAP_SECONDS * 2**attempt
                if status not in (429, 502, 503, 504) or attempt == TRIES or wait > LONGEST_WAIT:
                    break
                self._tell(f"arXiv answered HTTP {status}; trying again in {max(wait, GAP_SECONDS):.0f} s")
                await asyncio.sleep(wait - GAP_SECONDS)
        return page


@asynccontextmanager
async def _our_turn() -> AsyncIterator[None]:
    """The limit is on the user as a whole, so all their processes share one lock and the time of its last use."""
    with (cache_folder() / "arxiv.lock").open("a") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.1)
        used = cache_folder() / "arxiv.used"
        if used.exists():
            await asyncio.sleep(min(GAP_SECONDS, used.stat().st_mtime + GAP_SECONDS + 0.02 - time.time()))
        try:
            yield
        finally:
            used.touch()


def _papers(page: Page) -> list[Passage]:
    papers, feed = [], None
    with suppress(ElementTree.ParseError):
        feed = ElementTree.fromstring(page.body)
    for entry in feed.iterfind(f"{ATOM}entry") if feed is not None else ():
        link, title, abstract = (line(entry.findtext(ATOM + name), 2000) for name in ("id", "title", "summary"))
        # An error comes as a feed of one entry.
        if "/api/errors" in link:
            raise SourceError(f"arXiv refused the query: {abstract}")
        if paper := re.search(r"/abs/((?:[a-zA-Z.-]+/)?\d[\d.]*(?:v\d+)?)$", link):
            papers.append(Passage(f"https://arxiv.org/abs/{paper[1]}", abstract, title))
    if feed is None or feed.tag != f"{ATOM}feed" or not page.response.is_success:
        raise SourceError(f"arXiv answered HTTP {page.response.status_code}: {line(repr(page.body[:100]), 100)}")
    return papers
