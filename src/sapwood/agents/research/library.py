"""All the sources that the user named, as one."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

from sapwood.agents.research.arxiv import Arxiv
from sapwood.agents.research.folder import Folder
from sapwood.agents.research.listing import Allowed
from sapwood.agents.research.passages import Passage, Source, SourceError
from sapwood.errors import UsageError
from sapwood.task.secrets import Secrets

KINDS = "A source is a folder, a file, arxiv, mcp:COMMAND or mcp:URL."
SKIPS_SHOWN = 20


class Library:
    def __init__(self, secrets: Secrets, tell: Callable[[str], None]) -> None:
        self.skipped: dict[str, str] = {}
        self._secrets = secrets
        self._tell = tell
        self._sources: list[Source] = []
        self._homes: dict[str, Source] = {}

    async def open(self, written: Sequence[str], here: Path, allowed: Allowed = bool, scope: str = "") -> None:
        """`allowed` is asked about each local file's real path."""
        if not written:
            raise UsageError(f"Name at least one source, with --source. {KINDS}")
        for each in dict.fromkeys(written):
            self._sources.append(await self._open(each, here, allowed, scope))
        if len(self.skipped) > SKIPS_SHOWN:
            self._tell(f"Skipped {len(self.skipped) - SKIPS_SHOWN:,} more. `sapwood ask --json` names them all.")

    def close(self) -> None:
        for source in self._sources:
            if isinstance(source, Folder):
                source.close()

    async def search(self, query: str, page: int, count: int) -> list[Passage]:
        """Each source's best, in turns. Raises `SourceError` only if none of them answers."""
        share, ranked, errors = -(-count // len(self._sources)), [], []
        for source in self._sources:
            try:
                ranked.append(self._redacted(await source.search(query, page * share, share)))
            except SourceError as error:
                errors.append(self._secrets.redact(str(error)))
            else:
                self._homes |= dict.fromkeys((passage.source for passage in ranked[-1]), source)
        if not ranked:
            raise SourceError("; ".join(errors))
        for message in errors:
            self._tell(f"Left out of this search: {message}")
        return [passage for passage in chain(*zip_longest(*ranked)) if passage]

    async def document(self, passage: Passage) -> list[Passage]:
        return self._redacted(await self._homes[passage.source].document(passage))

    def _redacted(self, passages: list[Passage]) -> list[Passage]:
        return [replace(passage, text=self._secrets.redact(passage.text)) for passage in passages]

    async def _open(self, written: str, here: Path, allowed: Allowed, scope: str) -> Source:
        kind, colon, rest = written.partition(":")
        if kind.lower() == "arxiv":
            if rest and not rest.startswith(("http://", "https://")):
                raise UsageError(f"Write arxiv, or arxiv:URL for a mirror of its API, not {written!r}.")
            return Arxiv(rest, self._tell)
        if kind.lower() == "mcp" and colon:
            from sapwood.agents.research.mcp_search import McpSearch

            server = McpSearch(rest.strip(), here)
            try:
                await server.choose_tool()
            except SourceError as error:
                raise UsageError(self._secrets.redact(f"A source can't be used: {error}")) from None
            return server
        top = Path(os.path.realpath(here / os.path.expanduser(written)))
        if not written.strip() or not os.path.exists(top):
            raise UsageError(f"There is no folder or file {written!r}. {KINDS}")
        folder = Folder(written, top, scope)
        if not await asyncio.to_thread(folder.update, allowed, self._skip, self._tell):
            folder.close()
            raise UsageError(f"The source {written!r} holds no text or PDF that is readable and not hidden.")
        return folder

    def _skip(self, name: str, why: str) -> None:
        self.skipped[name] = why
        if len(self.skipped) <= SKIPS_SHOWN:
            self._tell(f"Skipped {name}: {why}.")
