"""All the sources that the user named, as one."""

import logging
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from sapwood.agents.research.arxiv import Arxiv
from sapwood.agents.research.folder import FolderSource
from sapwood.agents.research.listing import Allowed
from sapwood.agents.research.passages import WEB_PREFIXES, Passage, Source, SourceError
from sapwood.errors import UsageError
from sapwood.task.secrets import Secrets

logger = logging.getLogger(__name__)

KINDS = "A source is a folder, a file, arxiv, mcp:COMMAND or mcp:URL."
SKIPS_SHOWN = 20
SOURCE_FAILURES = (SourceError, OSError, sqlite3.Error)


class _Origin(NamedTuple):
    source: Source
    # A result as the source gave it, before any secret was replaced.
    passage: Passage


def _any_file(path: str) -> bool:
    return True


class Library:
    def __init__(self, secrets: Secrets, tell: Callable[[str], None]) -> None:
        # Each source or document that could not be used, with the reason.
        self.skipped: dict[str, str] = {}
        self._secrets = secrets
        self._tell = tell
        self._sources: dict[str, Source] = {}
        self._closing = ExitStack()
        # Both by citation.
        self._documents: dict[str, list[Passage]] = {}
        self._origins: dict[str, _Origin] = {}

    async def open(self, written: Sequence[str], here: Path, allowed: Allowed = _any_file, scope: str = "") -> None:
        """Open the sources as the user wrote them. `allowed` is asked about each local file's real path."""
        if not written:
            raise UsageError(f"Name at least one source, with --source. {KINDS}")
        for name in dict.fromkeys(written):
            self._sources[name] = await self._open_source(name, here, allowed, scope)
        if len(self.skipped) > SKIPS_SHOWN:
            self._tell(f"Skipped {len(self.skipped) - SKIPS_SHOWN:,} more. `sapwood ask --json` names them all.")

    def close(self) -> None:
        self._closing.close()

    async def search(self, query: str, page: int, count: int) -> list[Passage]:
        """Each source's best, in turns. Raises `SourceError` only if none of them answers."""
        per_source = max(1, count // len(self._sources))
        rankings = []
        errors = {}
        for name, source in self._sources.items():
            try:
                results = await source.search(query, page * per_source, per_source)
            except SOURCE_FAILURES as error:
                errors[name] = self._secrets.redact(str(error))
                continue
            rankings.append(self._redacted(results))
            for result in results:
                self._origins[self._secrets.redact(result.source)] = _Origin(source, result)
        logger.debug("%d of %d sources answered a search for page %d", len(rankings), len(self._sources), page + 1)
        if not rankings:
            raise SourceError("; ".join(errors.values()))
        for name, reason in errors.items():
            self._skip(name, reason)
        return _interleaved(rankings)

    async def document(self, passage: Passage) -> list[Passage]:
        citation = passage.source
        if citation not in self._documents:
            origin = self._origins[citation]
            try:
                document = await origin.source.document(origin.passage)
            except SOURCE_FAILURES as error:
                reason = self._secrets.redact(str(error))
                self._skip(citation, reason)
                raise SourceError(reason) from None
            self._documents[citation] = self._redacted(document)
        return self._documents[citation]

    def _redacted(self, passages: list[Passage]) -> list[Passage]:
        redact = self._secrets.redact
        return [Passage(redact(each.source), redact(each.text), redact(each.title)) for each in passages]

    async def _open_source(self, written: str, here: Path, allowed: Allowed, scope: str) -> Source:
        kind, colon, address = written.partition(":")
        if kind.lower() == "arxiv":
            if address and not address.startswith(WEB_PREFIXES):
                raise UsageError(f"Write arxiv, or arxiv:URL for a mirror of its API, not {written!r}.")
            return Arxiv(address, self._tell)
        if kind.lower() == "mcp" and colon:
            return await self._open_mcp_server(address.strip(), here)
        return await self._open_folder(written, here, allowed, scope)

    async def _open_mcp_server(self, written: str, here: Path) -> Source:
        from sapwood.agents.research.mcp_search import McpSearch

        server = McpSearch(written, here)
        try:
            await server.choose_tool()
        except SourceError as error:
            raise UsageError(self._secrets.redact(f"A source can't be used: {error}")) from None
        return server

    async def _open_folder(self, written: str, here: Path, allowed: Allowed, scope: str) -> Source:
        if not written.strip() or not os.path.exists(here / os.path.expanduser(written)):
            raise UsageError(f"There is no folder or file {written!r}. {KINDS}")
        folder = self._closing.enter_context(closing(FolderSource(written, here)))
        try:
            file_count = await folder.open(allowed, scope, self._skip, self._tell)
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"The index can't be written ({error}). Set XDG_CACHE_HOME to another folder.") from None
        if not file_count:
            raise UsageError(f"The source {written!r} holds no text or PDF that is readable and not hidden.")
        return folder

    def _skip(self, name: str, reason: str) -> None:
        self.skipped[name] = reason
        if len(self.skipped) <= SKIPS_SHOWN:
            self._tell(f"Skipped {name}: {reason}.")


def _interleaved(rankings: list[list[Passage]]) -> list[Passage]:
    passages = []
    for same_rank in zip_longest(*rankings):
        passages += [passage for passage in same_rank if passage is not None]
    return passages
