"""arXiv as a source, by the rules of its API: one request at a time, three seconds apart, and none repeated."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree

from sapwood.agents.research.cache import locked_cache_file
from sapwood.agents.research.passages import Passage, SourceError, terms
from sapwood.agents.research.web import Page, fetch
from sapwood.text import duration, one_line

logger = logging.getLogger(__name__)

DEFAULT_ADDRESS = "https://export.arxiv.org"
GAP_SECONDS = 3.0
# Results are fetched and remembered in batches of this size.
BATCH_SIZE = 25
# The API gives no result beyond this rank.
MAX_RESULTS = 30_000
TRIES = 4
BUSY_STATUSES = (429, 502, 503, 504)
LONGEST_WAIT_SECONDS = 120
LONGEST_RETRY_AFTER_SECONDS = 86_400
MAX_FIELD_CHARACTERS = 2000
ATOM = "{http://www.w3.org/2005/Atom}"
PAPER_ID = re.compile(r"/abs/((?:[a-zA-Z.-]+/)?\d[\d.]*(?:v\d+)?)$")


class Arxiv:
    def __init__(self, mirror: str, tell: Callable[[str], None]) -> None:
        self._address = (mirror or DEFAULT_ADDRESS).rstrip("/").removesuffix("/api/query")
        self._tell = tell
        self._batches: dict[tuple[str, int], list[Passage]] = {}

    async def search(self, query: str, start: int, count: int) -> list[Passage]:
        # Its ranking puts the papers with most of the words first.
        expression = " OR ".join(f"all:{word}" for word in terms(query))
        if not expression:
            return []
        skipped = start % BATCH_SIZE
        end = min(start + count, MAX_RESULTS)
        papers = []
        for batch_start in range(start - skipped, end, BATCH_SIZE):
            batch = await self._batch(expression, batch_start)
            papers += batch
            if len(batch) < BATCH_SIZE:
                break
        return papers[skipped : skipped + count]

    async def document(self, passage: Passage) -> list[Passage]:
        paper_id = passage.source.partition("/abs/")[2]
        page = await self._get(f"/pdf/{paper_id}")
        return await page.passages(passage)

    async def _batch(self, expression: str, start: int) -> list[Passage]:
        if (expression, start) not in self._batches:
            parameters = {"search_query": expression, "start": start, "max_results": BATCH_SIZE, "sortBy": "relevance"}
            page = await self._get(f"/api/query?{urlencode(parameters)}")
            self._batches[expression, start] = _papers(page)
        return self._batches[expression, start]

    async def _get(self, path: str) -> Page:
        """The limit is on the user as a whole, so a file's time tells all their processes when the next may go."""
        for attempt in range(1, TRIES + 1):
            async with locked_cache_file(f"arxiv-{urlsplit(self._address).netloc}") as schedule:
                await self._wait_until_due(schedule)
                pause = 0.0
                try:
                    page = await fetch(self._address + path, named=[self._address])
                    if page.response.status_code not in BUSY_STATUSES:
                        break
                    pause = _seconds_before_retry(page, attempt)
                    logger.debug("arXiv answered HTTP %d on try %d", page.response.status_code, attempt)
                finally:
                    schedule.touch()
                    os.utime(schedule, (0, time.time() + max(pause, GAP_SECONDS)))
        return page

    async def _wait_until_due(self, schedule: Path) -> None:
        wait = 0.0
        if schedule.exists():
            wait = schedule.stat().st_mtime - time.time()
        if wait > LONGEST_WAIT_SECONDS:
            raise SourceError(f"arXiv has asked for no requests in the next {duration(wait)}")
        if wait > GAP_SECONDS:
            self._tell(f"arXiv is busy; trying again in {wait:.0f} s")
        await asyncio.sleep(wait)


def _seconds_before_retry(page: Page, attempt: int) -> float:
    retry_after = page.response.headers.get("retry-after", "")
    if retry_after.isdecimal():
        # Python refuses to convert a very long run of digits.
        return min(int(retry_after[:9]), LONGEST_RETRY_AFTER_SECONDS)
    return GAP_SECONDS * 2.0**attempt


def _papers(page: Page) -> list[Passage]:
    try:
        feed = ElementTree.fromstring(page.body)
    except ElementTree.ParseError:
        raise _unexpected_answer(page) from None
    papers = []
    for entry in feed.iterfind(f"{ATOM}entry"):
        link = _field(entry, "id")
        abstract = _field(entry, "summary")
        # An error comes as a feed of one entry.
        if "/api/errors" in link:
            raise SourceError(f"arXiv refused the query: {abstract}")
        if paper_id := PAPER_ID.search(link):
            papers.append(Passage(f"https://arxiv.org/abs/{paper_id[1]}", abstract, _field(entry, "title")))
    if feed.tag != f"{ATOM}feed" or not page.response.is_success:
        raise _unexpected_answer(page)
    return papers


def _field(entry: ElementTree.Element, name: str) -> str:
    return one_line(entry.findtext(ATOM + name), MAX_FIELD_CHARACTERS)


def _unexpected_answer(page: Page) -> SourceError:
    return SourceError(f"arXiv answered HTTP {page.response.status_code}: {one_line(repr(page.body[:100]), 100)}")
