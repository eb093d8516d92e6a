"""A local folder as a source: BM25 over its passages, in an SQLite index that is kept and brought up to date."""

import asyncio
import hashlib
import logging
import os
import re
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sapwood.agents.research.cache import locked_cache_file
from sapwood.agents.research.documents import MAX_BYTES, MAX_MEGABYTES, text_of
from sapwood.agents.research.listing import Allowed, Skip, readable_files
from sapwood.agents.research.passages import Passage, SourceError, split, terms

logger = logging.getLogger(__name__)

SCHEMA = """
pragma journal_mode = wal;
pragma synchronous = normal;
create table if not exists files (id integer primary key, path text unique, stamp text, problem text);
create virtual table if not exists passages using fts5(name, text, tokenize = 'porter unicode61');
"""
# A passage's row id is its file's id, and then its position in the file, in this many bits.
POSITION_BITS = 20
# Ranking costs by the match, so once rarer words have matched this many passages, commoner ones are left out.
MAX_MATCHES = 30_000
# Indexing more files than this takes long enough to be announced.
MAX_FILES_INDEXED_SILENTLY = 100
# Chinese and Japanese have no spaces, so the index gets a separator around each character.
UNSPACED = re.compile("([\u3040-\u30ff\u3400-\u9fff])")
SEPARATOR = "\x1f"


class _Content(NamedTuple):
    text: str = ""
    # Why there is no text.
    problem: str | None = None


class FolderSource:
    def __init__(self, written: str, here: Path) -> None:
        """`written` is the path as the user wrote it, from the folder `here`."""
        self._written = os.path.normpath(written)
        self._here = here
        self._path = here / os.path.expanduser(written)
        self._real_path = Path(os.path.realpath(self._path))
        # Each file that may be read: its real path, and how it is cited. Other processes share the index.
        self._citations: dict[str, str] = {}
        self._index = sqlite3.connect(":memory:")

    def close(self) -> None:
        self._index.close()

    async def open(self, allowed: Allowed, scope: str, skip: Skip, tell: Callable[[str], None]) -> int:
        """Count the files that can be searched. Each meaning of `allowed` needs a `scope` of its own."""

        def skip_path(path: str, reason: str) -> None:
            skip(self._citation(path), reason)

        near = (self._here, self._path)
        stamps = await asyncio.to_thread(readable_files, self._real_path, near, allowed, skip_path)
        index_name = hashlib.sha256(os.fsencode(f"{self._real_path}\0{scope}")).hexdigest()[:24]
        async with locked_cache_file(f"{index_name}.sqlite") as index_file:
            try:
                await self._update(index_file, stamps, tell)
            except sqlite3.DatabaseError:
                logger.debug("Rebuilding the damaged index %s", index_file)
                self.close()
                index_file.unlink(missing_ok=True)
                await self._update(index_file, stamps, tell)
            for path, problem in self._index.execute("select path, problem from files"):
                if problem:
                    skip_path(path, problem)
                else:
                    self._citations[path] = self._citation(path)
        return len(self._citations)

    async def search(self, query: str, start: int, count: int) -> list[Passage]:
        phrases = self._rarest_phrases(query)
        if not phrases:
            return []
        ranking = "select rowid from passages where passages match ? order by bm25(passages) limit ? offset ?"
        passages = []
        for (row_id,) in self._index.execute(ranking, (" OR ".join(phrases), count, start)).fetchall():
            passages += self._passages(row_id, row_id)
        return passages

    async def document(self, passage: Passage) -> list[Passage]:
        path = next(path for path, citation in self._citations.items() if citation == passage.source)
        row = self._index.execute("select id from files where path = ?", (path,)).fetchone()
        if not row:
            return []
        return self._passages(*_row_id_range(row[0]))

    def _rarest_phrases(self, query: str) -> list[str]:
        """The query's words, quoted for SQLite, rarest first and as far as MAX_MATCHES goes."""
        counted = []
        for word in terms(UNSPACED.sub(r" \1 ", query)):
            phrase = f'"{word}"'
            row = self._index.execute("select count(*) from passages where passages match ?", (phrase,)).fetchone()
            if row[0]:
                counted.append((row[0], phrase))
        phrases: list[str] = []
        total = 0
        for matches, phrase in sorted(counted):
            if phrases and total + matches > MAX_MATCHES:
                break
            phrases.append(phrase)
            total += matches
        return phrases

    def _passages(self, first_row_id: int, last_row_id: int) -> list[Passage]:
        """Those of one file, between these rows."""
        query = "select path, text from files, passages where files.id = ? and passages.rowid between ? and ?"
        file_id = first_row_id >> POSITION_BITS
        passages = []
        for path, text in self._index.execute(query, (file_id, first_row_id, last_row_id)):
            if path in self._citations:
                passages.append(Passage(self._citations[path], text.replace(SEPARATOR, "")))
        return passages

    def _citation(self, path: str) -> str:
        """A real path, from the folder as the user wrote it."""
        inside = path.removeprefix(str(self._real_path).rstrip("/"))
        if inside == path:
            return path
        return (self._written.rstrip("/") + inside).removeprefix("./")

    async def _update(self, index_file: Path, stamps: dict[str, str], tell: Callable[[str], None]) -> None:
        self.close()
        self._index = sqlite3.connect(index_file)
        self._index.executescript(SCHEMA)
        indexed = dict(self._index.execute("select path, stamp from files"))
        changed = [path for path in indexed | stamps if indexed.get(path) != stamps.get(path)]
        logger.debug("%s has %d readable files; %d changed since indexing", self._written, len(stamps), len(changed))
        if len(changed) > MAX_FILES_INDEXED_SILENTLY:
            tell(f"Indexing {len(changed):,} files of {self._written}")
        try:
            for path in changed:
                if path in stamps:
                    content = await asyncio.to_thread(_read, path)
                    self._remove(path)
                    self._add(path, stamps[path], content)
                else:
                    self._remove(path)
        except asyncio.CancelledError:
            # An interrupted first reading of many PDFs is not lost.
            self._index.commit()
            raise
        self._index.commit()

    def _remove(self, path: str) -> None:
        for (file_id,) in self._index.execute("delete from files where path = ? returning id", (path,)).fetchall():
            self._index.execute("delete from passages where rowid between ? and ?", _row_id_range(file_id))

    def _add(self, path: str, stamp: str, content: _Content) -> None:
        cursor = self._index.execute("insert into files values (null, ?, ?, ?)", (path, stamp, content.problem))
        assert cursor.lastrowid is not None
        first_row_id, _ = _row_id_range(cursor.lastrowid)
        name = Path(path).stem
        parts = (UNSPACED.sub(rf"{SEPARATOR}\1{SEPARATOR}", part) for part in split(content.text))
        rows = ((row_id, name, part) for row_id, part in enumerate(parts, first_row_id))
        self._index.executemany("insert into passages (rowid, name, text) values (?, ?, ?)", rows)


def _read(path: str) -> _Content:
    try:
        if os.path.getsize(path) > MAX_BYTES:
            return _Content(problem=f"it is over {MAX_MEGABYTES} MB")
        is_html = path.lower().endswith((".html", ".htm"))
        return _Content(text_of(Path(path).read_bytes(), html=is_html))
    except OSError as error:
        return _Content(problem=error.strerror or str(error))
    except SourceError as error:
        return _Content(problem=str(error))


def _row_id_range(file_id: int) -> tuple[int, int]:
    """The first and the last row id that a passage of this file can have."""
    first = file_id << POSITION_BITS
    return first, first + (1 << POSITION_BITS) - 1
