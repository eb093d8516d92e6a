"""All the sources that the user named, as one."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import astuple
from itertools import chain, zip_longest
from pathlib import Path

from sapwood.agents.research.arxiv import Arxiv
from sapwood.agents.research.folder import FolderSource
from sapwood.agents.research.listing import Allowed
from sapwood.agents.research.passages import Passage, Source, SourceError
from sapwood.errors import UsageError
from sapwood.task.secrets import Secrets

KINDS = "A source is a folder, a file, arxiv, mcp:COMMAND or mcp:URL."
SKIPS_SHOWN = 20
FAULTS = (SourceError, OSError, sqlite3.Error)


class Library:
    def __init__(self, secrets: Secrets, tell: Callable[[str], None]) -> None:
        self.skipped: dict[str, str] = {}
        self._secrets = secrets
        self._tell = tell
        self._sources: dict[str, Source] = {}
        self._documents: dict[str, list[Passage]] = {}
        self._closing = ExitStack()
        # For each citation: its source, and a result as that gave it, before any secret was replaced.
        self._homes: dict[str, tuple[Source, Passage]] = {}

    async def open(self, written: Sequence[str], here: Path, allowed: Allowed = bool, scope: str = "") -> None:
        """`allowed` is asked about each local file's real path."""
        if not written:
            raise UsageError(f"Name at least one source, with --source. {KINDS}")
        for each in dict.fromkeys(written):
            self._sources[each] = await self._open(each, here, allowed, scope)
        if len(self.skipped) > SKIPS_SHOWN:
            self._tell(f"Skipped {len(self.skipped) - SKIPS_SHOWN:,} more. `sapwood ask --json` names them all.")

    def close(self) -> None:
        self._closing.close()

    async def search(self, query: str, page: int, count: int) -> list[Passage]:
        """Each source's best, in turns. Raises `SourceError` only if none of them answers."""
        share, ranked, errors = max(1, count // len(self._sources)), [], {}
        for name, source in self._sources.items():
            try:
                found = await source.search(query, page * share, share)
            except FAULTS as error:
                errors[name] = self._secrets.redact(str(error))
            else:
                ranked.append(self._redacted(found))
                self._homes |= {self._secrets.redact(each.source): (source, each) for each in found}
        if not ranked:
            raise SourceError("; ".join(errors.values()))
        for name, why in errors.items():
            self._skip(name, why)
        return [passage for passage in chain(*zip_longest(*ranked)) if passage]

    async def document(self, passage: Passage) -> list[Passage]:
        if passage.source not in self._documents:
            source, original = self._homes[passage.source]
            try:
                self._documents[passage.source] = self._redacted(await source.document(original))
            except FAULTS as error:
                self._skip(passage.source, why := self._secrets.redact(str(error)))
                raise SourceError(why) from None
        return self._documents[passage.source]

    def _redacted(self, passages: list[Passage]) -> list[Passage]:
        return [Passage(*map(self._secrets.redact, astuple(passage))) for passage in passages]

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
        if not written.strip() or not os.path.exists(here / os.path.expanduser(written)):
            raise UsageError(f"There is no folder or file {written!r}. {KINDS}")
        folder = self._closing.enter_context(closing(FolderSource(written, here)))
        try:
            if not await folder.open(allowed, scope, self._skip, self._tell):
                raise UsageError(f"The source {written!r} holds no text or PDF that is readable and not hidden.")
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"The index can't be written ({error}). Set XDG_CACHE_HOME to another folder.") from None
        return folder

    def _skip(self, name: str, why: str) -> None:
        self.skipped[name] = why
        if len(self.skipped) <= SKIPS_SHOWN:
            self._tell(f"Skipped {name}: {why}.")
